//! Rows drawn as a table.

use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, LineStyle, TableStyle};
use rowcast::Value;
use rowcast::text::shorten_to;
use serde::{Deserialize, Serialize};

const BORDERS: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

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
    const NARROWEST_COLUMN: usize = 13;

    pub fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|name| (*name).to_owned()).collect(), rows: Vec::new() }
    }

    /// Draws the rows in columns with no frame, a line each, and forgets them.
    pub fn draw_plainly(&mut self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(&self.header);
        for row in self.rows.drain(..) {
            table.add_row(row.iter().map(drawn));
        }
        table.trim_fmt() + "\n"
    }

    /// Draws the rows so that they fit any terminal that shows them, and forgets them.
    pub fn draw(&mut self) -> String {
        let terminal = terminal_size::terminal_size_of(std::io::stdout());
        self.draw_within(terminal.map(|(terminal_size::Width(width), _)| width))
    }

    fn draw_within(&mut self, width: Option<u16>) -> String {
        let mut rows = std::mem::take(&mut self.rows);
        for row in &mut rows {
            row.resize(self.header.len(), Cell::Null);
        }
        let mut table = grid(
            self.header.iter().map(|name| shown(name)),
            rows.iter().map(|row| row.iter().map(drawn).collect()),
        );
        let needed: usize =
            table.column_max_content_widths().iter().map(|&width| usize::from(width) + 3).sum();
        let Some(width) = width.filter(|&width| needed >= usize::from(width)) else {
            return format!("{table}\n");
        };
        if self.header.len() * Self::NARROWEST_COLUMN <= usize::from(width) || rows.is_empty() {
            return format!(
                "{}\n",
                table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width)
            );
        }
        // With no room for a column each, a row gets a table of its own, with a line for each cell.
        let record = |row: &Vec<Cell>| {
            let lines = self.header.iter().zip(row).map(|(name, cell)| {
                vec![shown(name).into(), drawn(cell).set_alignment(CellAlignment::Left)]
            });
            format!(
                "{}\n",
                grid(["column", "value"].map(str::to_owned).into_iter(), lines)
                    .set_content_arrangement(ContentArrangement::Dynamic)
                    .set_width(width)
            )
        };
        rows.iter().map(record).collect()
    }
}

fn grid(
    header: impl Iterator<Item = String>,
    rows: impl Iterator<Item = Vec<comfy_table::Cell>>,
) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(BORDERS).set_header(header).add_rows(rows);
    table
}

fn shown(text: &str) -> String {
    shorten_to(text, Table::WIDEST_CELL)
}

fn drawn(cell: &Cell) -> comfy_table::Cell {
    match cell {
        Cell::Null => "NULL".into(),
        Cell::Number(digits) => comfy_table::Cell::new(digits).set_alignment(CellAlignment::Right),
        Cell::Text(text) => shown(text).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::Table;

    #[test]
    fn a_table_of_any_width_fits_the_terminal_with_every_value() {
        for columns in [2, 40] {
            let mut table = Table::new(&vec!["name"; columns]);
            table.rows.push(vec!["word ".repeat(20).as_str().into(); columns]);
            let text = table.draw_within(Some(60));
            assert!(text.lines().all(|line| line.chars().count() <= 60), "{text}");
            assert_eq!(text.matches("word").count(), 20 * columns);
        }
    }
}
