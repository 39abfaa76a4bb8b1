//! Mapped rows as tables or CSV, whose columns are those of all their rows together.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::Row;
use rowcast::schema::{Layout, Route, suffixed};
use rowcast_io::output::{Encoder, Printer, Slot};

use crate::failure::Error;
use crate::render::{Cell, CsvFlags, Spool, Table, print};

const SOURCE: &str = "_source";

type Rows = Vec<(Arc<Route>, Arc<Layout>, Vec<Cell>)>;

/// Turns each row into text. Its source comes last.
#[derive(Default)]
pub struct Cells(Rows);

impl Encoder for Cells {
    type Batch = Rows;

    fn row(&mut self, row: &Row<'_>, _: Slot) {
        let source = row.layout().has_source.then(|| row.source().map_or(Cell::Null, Cell::from));
        let cells = row.values().iter().map(Cell::from).chain(source).collect();
        self.0.push((Arc::clone(row.route()), Arc::clone(row.layout()), cells));
    }

    fn take(&mut self) -> Rows {
        std::mem::take(&mut self.0)
    }
}

#[derive(Default)]
struct Destination {
    name: String,
    table: Table,
    places: HashMap<String, usize>,
}

impl Destination {
    /// A row's cells in the order of the header, which grows as it must.
    fn arranged(&mut self, layout: &Layout, cells: Vec<Cell>) -> Vec<Cell> {
        let stored_name = |name: &String| {
            if name == SOURCE && layout.has_source { suffixed(name, name) } else { name.clone() }
        };
        let names =
            layout.fields.iter().map(|field| stored_name(&field.name)).chain([SOURCE.to_owned()]);
        let mut row = Vec::new();
        for (name, cell) in names.zip(cells) {
            let header = &mut self.table.header;
            let place = *self.places.entry(name).or_insert_with_key(|name| {
                header.push(name.clone());
                header.len() - 1
            });
            row.resize(row.len().max(place + 1), Cell::Null);
            row[place] = cell;
        }
        row
    }
}

pub struct Grid {
    csv: Option<CsvFlags>,
    destinations: Vec<Destination>,
    places: HashMap<String, usize>,
    waiting: usize,
    /// The CSV rows that wait for the header; `None` once that is printed.
    spool: Option<Spool>,
    lines: Vec<u8>,
}

impl Grid {
    pub fn new(csv: Option<CsvFlags>) -> Self {
        Self {
            csv,
            destinations: Vec::new(),
            places: HashMap::default(),
            waiting: 0,
            spool: Some(Spool::new()),
            lines: Vec::new(),
        }
    }
}

impl Printer for Grid {
    type Encoder = Cells;

    fn encoder(&self) -> Cells {
        Cells::default()
    }

    fn print(&mut self, rows: Rows) -> Result<(), Error> {
        for (route, layout, cells) in rows {
            let place = *self
                .places
                .entry(format!("{}.{}", route.dbms, route.table))
                .or_insert_with_key(|name| {
                    self.destinations
                        .push(Destination { name: name.clone(), ..Destination::default() });
                    self.destinations.len() - 1
                });
            let width = self.destinations[place].table.header.len();
            let row = self.destinations[place].arranged(&layout, cells);
            match (self.csv, &mut self.spool, self.destinations.as_mut_slice()) {
                (None, _, destinations) => destinations[place].table.rows.push(row),
                (Some(_), _, [first, second, ..]) => {
                    let message = format!(
                        "CSV holds one table, and rows go to both {} and {}",
                        first.name, second.name
                    );
                    return Err(Error::new(
                        message,
                        "send them to one with --dbms and --table, or use --format jsonl",
                    ));
                }
                (Some(_), Some(spool), _) => spool.push(&row)?,
                (Some(_), None, [only]) if row.len() > width => {
                    CsvFlags::print(&mut self.lines)?;
                    let message = format!(
                        "the column `{}` came after the CSV header was printed",
                        only.table.header[width]
                    );
                    return Err(Error::new(
                        message,
                        "read the messages from a file, or use --format jsonl",
                    ));
                }
                (Some(csv), None, _) => csv.line(&mut self.lines, &row, width),
            }
            self.waiting += 1;
            if self.csv.is_none() && self.waiting >= Table::PAGE_ROWS {
                self.flush()?;
            }
        }
        CsvFlags::print(&mut self.lines)
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.waiting = 0;
        let Some(csv) = self.csv else {
            self.places.clear();
            for Destination { name, mut table, .. } in self.destinations.drain(..) {
                print(format!("{name}\n{}", table.draw()))?;
            }
            return Ok(());
        };
        let Some(Destination { table: Table { header, .. }, .. }) = self.destinations.first()
        else {
            return Ok(());
        };
        let Some(spool) = self.spool.take() else { return Ok(()) };
        let lines = &mut self.lines;
        csv.line(
            lines,
            &header.iter().map(|name| name.as_str().into()).collect::<Vec<_>>(),
            header.len(),
        );
        spool.drain(|row| {
            csv.line(lines, &row, header.len());
            if lines.len() > 1 << 16 { CsvFlags::print(lines) } else { Ok(()) }
        })?;
        CsvFlags::print(lines)
    }
}
