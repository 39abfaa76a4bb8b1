//! The store's tables and rows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use http_body_util::channel::{Channel, Sender};
use rowcast::Value as Cell;
use rowcast::schema::Class;
use rowcast_io::output::{quoted_name, write_csv_text};
use rowcast_io::query::{QueryResult, TableInfo};
use rowcast_io::{Destination, Error, PlaceKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::preview::{is_number, shown};
use super::{Answer, Nothing};
use crate::app::App;

const PAGE_ROWS: usize = 100;
const SQL_ROWS: usize = 1000;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 << 10;

/// Whether anything may have been stored there. Looking must not make a store.
pub(super) fn exists(store: &Destination) -> Result<bool, Error> {
    let has_entries = |name: String| {
        Path::new(&name).read_dir().is_ok_and(|mut entries| entries.next().is_some())
    };
    Ok(store.kind()? != PlaceKind::Folder || has_entries(store.name()?))
}

fn role(class: Option<Class>) -> &'static str {
    match class {
        Some(Class::Timestamp) => "time",
        Some(Class::Integer | Class::Float | Class::Bool) | None => "value",
        Some(_) => "label",
    }
}

pub(super) fn tables(app: &App, _: Nothing) -> Answer {
    let store = app.store();
    let tables = if exists(&store)? { store.describe()?.0 } else { Vec::new() };
    let described = |table: &TableInfo| {
        let columns =
            table.columns.iter().zip(&table.classes).filter(|(name, _)| !name.starts_with('_'));
        let column = |(name, class): (&String, &Option<Class>)| json!({"name": name, "role": role(*class), "isFloat": *class == Some(Class::Float)});
        json!({
            "dbms": table.dbms,
            "table": table.table,
            "sqlName": table.sql_name,
            "rows": table.rows,
            "files": table.files,
            "columns": Value::from_iter(columns.map(column)),
        })
    };
    Ok(json!({"store": store.name()?, "tables": Value::from_iter(tables.iter().map(described))}))
}

/// The first rows of a query.
struct Page {
    names: Vec<String>,
    are_numbers: Vec<bool>,
    rows: Vec<Vec<Option<String>>>,
    limit: usize,
    has_more: bool,
}

impl QueryResult for Page {
    fn columns(&mut self, names: &[&str]) -> Result<(), Error> {
        self.names = names.iter().map(|name| (*name).to_owned()).collect();
        self.are_numbers = vec![false; names.len()];
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<(), Error> {
        self.has_more = self.rows.len() == self.limit;
        if self.has_more {
            return Err(Error::new("the page is full", ""));
        }
        self.are_numbers.iter_mut().zip(cells).for_each(|(is, cell)| *is |= is_number(*cell));
        self.rows.push(cells.iter().copied().map(shown).collect());
        Ok(())
    }

    fn time_limit(&self) -> Option<Duration> {
        Some(TIME_LIMIT)
    }
}

fn page(app: &App, sql: &str, limit: usize) -> Answer {
    let started = Instant::now();
    let mut page = Page {
        names: Vec::new(),
        are_numbers: Vec::new(),
        rows: Vec::new(),
        limit,
        has_more: false,
    };
    app.store()
        .query(sql, &mut page)
        .or_else(|error| if page.has_more { Ok(()) } else { Err(error) })?;
    let columns = page
        .names
        .iter()
        .zip(&page.are_numbers)
        .map(|(name, is)| json!({"name": name, "isNumber": is}));
    Ok(
        json!({"columns": Value::from_iter(columns), "rows": page.rows, "hasMore": page.has_more, "millis": started.elapsed().as_millis()}),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rows {
    sql_name: String,
    sort: Option<String>,
    is_descending: bool,
    page: u32,
}

pub(super) fn rows(app: &App, request: Rows) -> Answer {
    let direction = if request.is_descending { " DESC" } else { "" };
    let order = request
        .sort
        .map(|column| format!(" ORDER BY {}{direction}", quoted_name(&column)))
        .unwrap_or_default();
    let select = format!("SELECT * FROM {}{order}", request.sql_name);
    let skipped = request.page as usize * PAGE_ROWS;
    let mut answer =
        page(app, &format!("{select} LIMIT {} OFFSET {skipped}", PAGE_ROWS + 1), PAGE_ROWS)?;
    answer["sql"] = select.into();
    answer["first"] = skipped.into();
    Ok(answer)
}

#[derive(Deserialize)]
pub(super) struct Sql {
    sql: String,
}

pub(super) fn sql(app: &App, request: Sql) -> Answer {
    page(app, &request.sql, SQL_ROWS)
}

/// Sends a query's rows while they are read.
struct Download {
    sender: Sender<Bytes, Error>,
    runtime: tokio::runtime::Handle,
    text: Vec<u8>,
}

impl Download {
    fn flush(&mut self) -> Result<(), Error> {
        let sent =
            self.runtime.block_on(self.sender.send_data(std::mem::take(&mut self.text).into()));
        sent.map_err(|_| Error::new("the download was cancelled", ""))
    }
}

impl QueryResult for Download {
    fn columns(&mut self, names: &[&str]) -> Result<(), Error> {
        self.row(&Vec::from_iter(names.iter().map(|name| Cell::Text(name))))
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<(), Error> {
        for (place, cell) in cells.iter().enumerate() {
            self.text.extend((place > 0).then_some(b','));
            match cell {
                Cell::Null => {}
                Cell::Text(text) => write_csv_text(&mut self.text, text.as_bytes(), false),
                other => self.text.extend(other.to_string().bytes()),
            }
        }
        self.text.extend(b"\r\n");
        if self.text.len() < CHUNK_BYTES { Ok(()) } else { self.flush() }
    }
}

/// A failure cuts the download off, so that no browser takes a part for the whole.
pub(super) async fn csv(State(app): State<Arc<App>>, Query(request): Query<Sql>) -> Response {
    let (sender, body) = Channel::new(4);
    // With the mark, a spreadsheet knows that it is UTF-8.
    let mut download =
        Download { sender, runtime: tokio::runtime::Handle::current(), text: "\u{feff}".into() };
    tokio::task::spawn_blocking(move || {
        if let Err(error) =
            app.store().query(&request.sql, &mut download).and_then(|()| download.flush())
        {
            download.sender.abort(error);
        }
    });
    (
        [
            (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
            (header::CONTENT_DISPOSITION, "attachment"),
        ],
        Body::new(body),
    )
        .into_response()
}
