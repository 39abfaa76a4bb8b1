//! Rows as RFC 4180 CSV.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Seek, Write};

use rowcast::text::printable;
use rowcast_io::output::write_csv_text;
use tempfile::SpooledTempFile;

use super::{Cell, print};
use crate::failure::Error;

#[derive(Clone, Copy, clap::Args)]
pub struct CsvFlags {
    /// In CSV, do not put ' before text that a spreadsheet would take for a formula
    #[arg(long)]
    raw_csv: bool,
}

impl CsvFlags {
    /// Appends a line of `width` fields. NULL is an empty field.
    pub fn line(self, out: &mut Vec<u8>, cells: &[Cell], width: usize) {
        for index in 0..width {
            if index > 0 {
                out.push(b',');
            }
            match cells.get(index) {
                None | Some(Cell::Null) => {}
                Some(Cell::Number(digits)) => out.extend(digits.bytes()),
                Some(Cell::Text(text)) => write_csv_text(out, text.as_bytes(), self.raw_csv),
            }
        }
        out.extend(b"\r\n");
    }

    /// Prints lines, and forgets them.
    pub fn print(lines: &mut Vec<u8>) -> Result<(), Error> {
        let text = std::mem::take(lines);
        if io::stdout().is_terminal() {
            print(
                String::from_utf8_lossy(&text)
                    .lines()
                    .map(|line| printable(line) + "\n")
                    .collect::<String>(),
            )
        } else {
            print(text)
        }
    }
}

/// Rows that wait until all of their columns are known. Most of them wait on disk.
pub struct Spool(BufWriter<SpooledTempFile>);

fn unspoolable(error: io::Error) -> Error {
    Error::io("use a temporary file in", std::env::temp_dir(), error)
}

impl Spool {
    pub fn new() -> Self {
        Self(BufWriter::new(SpooledTempFile::new(4 << 20)))
    }

    pub fn push(&mut self, row: &[Cell]) -> Result<(), Error> {
        serde_json::to_writer(&mut self.0, row)
            .map_err(io::Error::from)
            .and_then(|()| self.0.write_all(b"\n"))
            .map_err(unspoolable)
    }

    pub fn drain(self, mut each: impl FnMut(Vec<Cell>) -> Result<(), Error>) -> Result<(), Error> {
        let mut file = self.0.into_inner().map_err(|error| unspoolable(error.into_error()))?;
        file.rewind().map_err(unspoolable)?;
        let row = |line: io::Result<String>| Ok(serde_json::from_str(&line?)?);
        for line in BufReader::new(file).lines() {
            each(row(line).map_err(unspoolable)?)?;
        }
        Ok(())
    }
}
