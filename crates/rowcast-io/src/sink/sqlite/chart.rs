//! Charts a table. Its rows are shared among threads by their ids.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use rowcast::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

use super::database::{connect, reading_uri};
use super::{database_names, database_path, quoted};
use crate::model::{Canvas, Chart, ChartQuery, Error, Result, SERIES_JOINT};
use crate::sink::names::quoted_list;

const MOST_THREADS: usize = 8;
/// Fewer rows than this are not worth a thread.
const ROWS_OF_THREAD: u64 = 50_000;

fn open(uri: &str) -> rusqlite::Result<Connection> {
    let connection = connect(uri)?;
    connection.pragma_update(None, "query_only", true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    Ok(connection)
}

fn instant(cell: ValueRef<'_>) -> Option<Timestamp> {
    cell.as_str().ok()?.parse().ok()
}

pub(crate) fn chart(folder: &Path, query: &ChartQuery) -> Result<Chart> {
    let help = "choose a table and columns that the store has";
    if !database_names(folder)?.contains(&query.dbms) {
        return Err(Error::new("there is no such database to chart", help));
    }
    gather(&reading_uri(&database_path(folder, &query.dbms)), query)
        .map_err(|error| Error::new(format!("cannot chart the table: {error}"), help))
}

fn gather(uri: &str, query: &ChartQuery) -> rusqlite::Result<Chart> {
    let connection = open(uri)?;
    let table = quoted(&query.table);
    let time = quoted(&query.time);
    let ends = || {
        let end = |function| {
            format!("(SELECT {function}({time}) FROM {table} WHERE {time} >= '0' AND {time} < ':')")
        };
        connection.query_row(&format!("SELECT {}, {}", end("min"), end("max")), [], |row| {
            Ok(instant(row.get_ref(0)?).zip(instant(row.get_ref(1)?)).map(<[_; 2]>::from))
        })
    };
    let Some(mut canvas) = Canvas::new(query, ends)? else { return Ok(Chart::EMPTY) };
    let columns =
        quoted_list(&[std::slice::from_ref(&query.time), &query.series, &query.values].concat());
    let select = format!("SELECT {columns} FROM {table}");
    // A view has no ids.
    let Ok(ids) = row_ids(&connection, query, &canvas) else {
        return scan(&connection, &select, query, &mut canvas).map(|()| canvas.finish());
    };
    let Some(ids) = ids else { return Ok(canvas.finish()) };
    let count = ids.end().abs_diff(*ids.start());
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let threads = (count / ROWS_OF_THREAD).clamp(1, cores as u64);
    let share = count / threads + 1;
    let part = |number: u64| {
        let [first, next] = [number, number + 1]
            .map(|it| ids.start().saturating_add_unsigned(it.saturating_mul(share)));
        let sql =
            format!("{select} WHERE _rowid_ BETWEEN {first} AND {}", (next - 1).min(*ids.end()));
        let mut own = canvas.clone();
        scan(&open(uri)?, &sql, query, &mut own).map(|()| own)
    };
    let parts = std::thread::scope(|scope| {
        let running: Vec<_> =
            (0..threads).map(|number| scope.spawn(move || part(number))).collect();
        let joined = running
            .into_iter()
            .map(|thread| thread.join().unwrap_or(Err(rusqlite::Error::UnwindingPanic)));
        joined.collect::<rusqlite::Result<Vec<_>>>()
    })?;
    parts.into_iter().for_each(|part| canvas.merge(part));
    Ok(canvas.finish())
}

/// The ids between which the rows of the span are. Reading all of those is quicker than following an index.
fn row_ids(
    connection: &Connection,
    query: &ChartQuery,
    canvas: &Canvas<'_>,
) -> rusqlite::Result<Option<RangeInclusive<i64>>> {
    let table = quoted(&query.table);
    let indexed = "SELECT 1 FROM pragma_index_list(?1) list, pragma_index_info(list.name) part WHERE seqno = 0 AND part.name = ?2";
    let is_indexed = connection
        .query_row(indexed, [&query.table, &query.time], |_| Ok(()))
        .optional()?
        .is_some();
    let sql = if is_indexed && query.span.is_some() {
        let [start, end] = [canvas.span.start, canvas.span.end].map(Timestamp::from_micros);
        format!(
            "SELECT min(_rowid_), max(_rowid_) FROM {table} WHERE {} BETWEEN '{start}' AND '{end}'",
            quoted(&query.time)
        )
    } else {
        format!("SELECT (SELECT min(_rowid_) FROM {table}), (SELECT max(_rowid_) FROM {table})")
    };
    let (first, last): (Option<i64>, Option<i64>) =
        connection.query_row(&sql, [], |row| row.try_into())?;
    Ok(first.zip(last).map(|(first, last)| first..=last))
}

fn scan(
    connection: &Connection,
    sql: &str,
    query: &ChartQuery,
    canvas: &mut Canvas<'_>,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.raw_query();
    let first_value = 1 + query.series.len();
    let mut name = Vec::new();
    let mut last_time = Vec::new();
    let mut last_pixel = None;
    while let Some(row) = rows.next()? {
        let ValueRef::Text(time) = row.get_ref(0)? else { continue };
        // Many series report at the same instant.
        if time != last_time {
            time.clone_into(&mut last_time);
            last_pixel =
                instant(ValueRef::Text(time)).and_then(|time| canvas.pixel(time.as_micros()));
        }
        let Some(pixel) = last_pixel else { continue };
        name.clear();
        for place in 1..first_value {
            name.extend_from_slice(if place > 1 { SERIES_JOINT.as_bytes() } else { b"" });
            match row.get_ref(place)? {
                ValueRef::Text(text) | ValueRef::Blob(text) => name.extend_from_slice(text),
                ValueRef::Integer(number) => _ = write!(name, "{number}"),
                ValueRef::Real(number) => _ = write!(name, "{number}"),
                ValueRef::Null => {}
            }
        }
        let extent = |place| match row.get_ref(place) {
            Ok(ValueRef::Real(number)) if number.is_finite() => Some([number; 2]),
            Ok(ValueRef::Integer(number)) => Some([number as f64; 2]),
            _ => None,
        };
        canvas.add(&name, pixel, 1, (first_value..first_value + query.values.len()).map(extent));
    }
    Ok(())
}
