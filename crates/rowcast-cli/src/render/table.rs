//! Rows drawn as a table.

use comfy_table::CellAlignment;
use rowcast::Value;
use rowcast::internal::printable;
use serde::{Deserialize, Serialize};

/// A value as text, and what a table or CSV must know about it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Cell {
    #[default]
    Null,
    Number(String),
    Text(String),
}

impl From<&Value<'_>> for Cell {
    fn from(value: &Value<'_>) -> Self {
        match value {
            Value::Null => Cell::Null,
            Value::Int(_) | Value::Float(_) => Cell::Number(value.to_string()),
            other => Cell::Text(other.to_string()),
        }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Cell::Text(text.to_owned())
    }
}

/// Rows that wait to be drawn. A row may be shorter than the header.
#[derive(Default)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table is drawn once this many rows have gathered, so that memory stays flat.
    pub const PAGE_ROWS: usize = 1000;
    const WIDEST_CELL: usize = 200;

    pub fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|name| (*name).to_owned()).collect(), rows: Vec::new() }
    }

    /// Draws the rows, and forgets them.
    pub fn draw(&mut self) -> String {
        let shown = |text: &str| match text.char_indices().nth(Self::WIDEST_CELL) {
            Some((end, _)) => printable(&text[..end]) + "…",
            None => printable(text),
        };
        let mut table = comfy_table::Table::new();
        table
            .load_preset("││──├─┼┤│    ┬┴┌┐└┘")
            .set_header(self.header.iter().map(|name| shown(name)));
        for mut row in self.rows.drain(..) {
            row.resize(self.header.len(), Cell::Null);
            table.add_row(row.iter().map(|cell| match cell {
                Cell::Null => comfy_table::Cell::new("NULL"),
                Cell::Number(digits) => {
                    comfy_table::Cell::new(digits).set_alignment(CellAlignment::Right)
                }
                Cell::Text(text) => comfy_table::Cell::new(shown(text)),
            }));
        }
        format!("{table}\n")
    }
}
