//! `rowcast query`

use std::path::PathBuf;

use rowcast::Value;
use rowcast::text::write_string;
use rowcast_io::Destination;
use rowcast_io::query::QueryResult;

use crate::failure::{Error, Outcome, Status};
use crate::project::Settings;
use crate::render::{Cell, CsvFlags, RowFormat, Table, print, print_json};

/// Read a store with SQL, or list its tables and loads
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rowcast query plant-data 'select * from plant.boiler limit 10'"
)]
pub struct Args {
    /// A folder, or a postgres:// URL [default: the project's, else rowcast-data]
    #[arg(id = "dest", value_name = "DEST")]
    _dest: Option<PathBuf>,
    /// One statement that only reads, in the SQL of SQLite or PostgreSQL. A table is dbms.table
    #[arg(id = "sql", value_name = "SQL")]
    _sql: Option<String>,
    /// DEST, as the other commands take it
    #[arg(
        id = "dest_flag",
        short = 'o',
        long = "out",
        value_name = "DEST",
        conflicts_with = "sql"
    )]
    _out: Option<PathBuf>,
    /// How rows are printed [default: table on a terminal, else jsonl]
    #[arg(short, long, value_enum)]
    format: Option<RowFormat>,
    #[command(flatten)]
    csv: CsvFlags,
}

pub fn run(args: &Args, settings: &Settings) -> Outcome {
    let store = settings
        .destinations
        .iter()
        .find(|store| store.is_database())
        .or(settings.destinations.first());
    let store = store
        .ok_or_else(|| Error::new("there is no destination", "name one: rowcast query DEST"))?;
    let mut printer = Printer::new(RowFormat::or_default(args.format), args.csv);
    match &settings.sql {
        Some(sql) => store.query(sql, &mut printer)?,
        None => list(store, &mut printer)?,
    }
    Ok(printer.flush().map(|()| Status::Done)?)
}

fn list(store: &Destination, printer: &mut Printer) -> Result<(), Error> {
    let (tables, loads) = store.describe()?;
    let width = if tables.iter().any(|table| table.files.is_some()) { 5 } else { 4 };
    printer.columns(&["dbms", "table", "rows", "columns", "files"][..width])?;
    for table in tables {
        let columns = table.columns.join(", ");
        let [rows, files] =
            [table.rows, table.files].map(|count| count.map_or(Value::Null, Value::Int));
        printer.row(
            &[
                Value::Text(&table.dbms),
                Value::Text(&table.table),
                rows,
                Value::Text(&columns),
                files,
            ][..width],
        )?;
    }
    // CSV holds one table.
    if !loads.is_empty() && printer.format != RowFormat::Csv {
        printer.columns(&["file", "bytes", "received", "finished"])?;
        for load in loads {
            let bytes = Value::Int(load.bytes as i64);
            let received = Value::Timestamp(load.received);
            printer.row(&[
                Value::Text(&load.file),
                bytes,
                received,
                Value::Bool(load.is_finished),
            ])?;
        }
    }
    Ok(())
}

/// Prints rows whose columns are known in advance.
pub(super) struct Printer {
    format: RowFormat,
    csv: CsvFlags,
    table: Table,
    is_header_pending: bool,
    is_whole: bool,
    lines: Vec<u8>,
    json: Vec<u8>,
}

impl Printer {
    pub fn new(format: RowFormat, csv: CsvFlags) -> Self {
        Self {
            format,
            csv,
            table: Table::default(),
            is_header_pending: false,
            is_whole: false,
            lines: Vec::new(),
            json: Vec::new(),
        }
    }

    /// Has a table cut no cell and wrap no line, however narrow the terminal is.
    pub fn keep_whole(&mut self) {
        self.is_whole = true;
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.is_header_pending) || !self.table.rows.is_empty() {
            print(if self.is_whole { self.table.draw_plainly() } else { self.table.draw() })?;
        }
        CsvFlags::print(&mut self.lines)?;
        print_json(&std::mem::take(&mut self.json))
    }
}

impl QueryResult for Printer {
    fn columns(&mut self, names: &[&str]) -> Result<(), Error> {
        self.flush()?;
        self.table = Table::default();
        self.is_header_pending = self.format == RowFormat::Table;
        for name in names {
            // A JSON reader would keep only one of two equal keys.
            let mut unique = (*name).to_owned();
            for number in 2.. {
                if !self.table.header.contains(&unique) {
                    break;
                }
                unique = format!("{name}_{number}");
            }
            self.table.header.push(unique);
        }
        if self.format == RowFormat::Csv {
            self.csv.line(
                &mut self.lines,
                &names.iter().copied().map(Cell::from).collect::<Vec<_>>(),
                names.len(),
            );
        }
        Ok(())
    }

    fn row(&mut self, values: &[Value<'_>]) -> Result<(), Error> {
        let cells = || values.iter().map(Cell::from).collect::<Vec<_>>();
        match self.format {
            RowFormat::Table => self.table.rows.push(cells()),
            RowFormat::Csv => self.csv.line(&mut self.lines, &cells(), values.len()),
            RowFormat::Jsonl | RowFormat::Rows => {
                for (index, (name, value)) in self.table.header.iter().zip(values).enumerate() {
                    self.json.push(if index == 0 { b'{' } else { b',' });
                    write_string(&mut self.json, name);
                    self.json.push(b':');
                    value.write_json(&mut self.json);
                }
                self.json.extend(b"}\n");
            }
        }
        let is_full = self.table.rows.len() >= Table::PAGE_ROWS
            || self.lines.len() + self.json.len() > 1 << 16;
        if is_full { self.flush() } else { Ok(()) }
    }
}
