//! CSV: each row is an object, keyed by the header.

mod cells;
mod decimal;
mod layout;
mod table;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

pub(super) use cells::row_end;
pub(super) use decimal::Marks;
pub(super) use layout::{Layout, is_table};
pub(crate) use table::CsvTable;

use super::lines;
use super::writer::{Flaw, Result, Writer, utf8};
use crate::json::{self, Kind, RowTape, write_string};
use crate::text::shorten;
use crate::value::DecimalMark;
use crate::{Code, Diagnostic};

/// How one CSV is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Dialect {
    separator: char,
    /// `None` while no number has had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalMark>,
    /// With `None`, it is the payload's first row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// The row under it, if that was taken for one of units.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    units: Option<String>,
}

impl Dialect {
    pub fn separator(&self) -> u8 {
        u8::try_from(self.separator).ok().filter(u8::is_ascii).unwrap_or(b',')
    }

    pub fn mark(&self) -> DecimalMark {
        self.decimal.unwrap_or(DecimalMark::Point)
    }

    /// Whether every column reads a point as a decimal one.
    pub fn trusts_points(&self, has_decimal_comma: bool) -> bool {
        self.mark() == DecimalMark::Point && !has_decimal_comma
    }

    pub fn without_header(&self) -> Self {
        Self { header: None, units: None, ..*self }
    }

    pub fn warning(&self) -> Option<Diagnostic> {
        let row = shorten(self.units.as_ref()?);
        let message =
            format!("the row `{row}` under the header is taken for units, and passed over");
        let help =
            r#"write "payload": {"format": "csv", "skip": 1} to say so, or "skip": 0 to store it"#;
        Some(Diagnostic::warning(Code::UnitsRow, message).with_help(help))
    }
}

/// The keys that a header gives its rows.
fn names(header: &str, separator: u8) -> Vec<String> {
    let written: Vec<_> = cells::trimmed(header, separator).collect();
    let stated: HashSet<&str> = written.iter().map(|name| &**name).collect();
    let mut counts = foldhash::HashMap::<String, usize>::default();
    let name = |(written, place): (&std::borrow::Cow<'_, str>, usize)| {
        let stem = if written.is_empty() { format!("column_{place}") } else { written.to_string() };
        let count = counts.entry(stem.clone()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { stem.clone() } else { format!("{stem}_{count}") };
            if name == *written || !stated.contains(name.as_str()) {
                return name;
            }
        }
    };
    written.iter().zip(1..).map(name).collect()
}

/// Whether a row has nothing but separators, blanks and empty quotes.
#[inline]
pub(super) fn is_empty(row: &[u8], separator: u8) -> bool {
    let is_filler = |&byte: &u8| byte == separator || byte == b'"' || lines::is_blank(&[byte]);
    let is_empty = |cell: std::result::Result<cells::Cell, _>| {
        cell.is_ok_and(|cell| lines::is_blank(&row[cell.range]))
    };
    row.iter().all(is_filler) && cells::cells(row, separator).all(is_empty)
}

/// Whether a row's last quote is never closed.
pub(super) fn is_cut(row: &[u8], separator: u8) -> bool {
    cells::cells(row, separator).any(|cell| cell.is_err())
}

/// What the rows under one header have in common.
#[derive(Default)]
pub(super) struct Header {
    text: String,
    separator: u8,
    /// Each key as JSON, with what comes before it and after.
    keys: Vec<crate::bytes::Padded<32>>,
    names: Vec<String>,
    first_name: String,
    has_numbers: bool,
    /// The spaces around a cell with no quotes are no part of it.
    trims: bool,
}

impl Header {
    #[inline]
    fn prepare(&mut self, text: &str, separator: u8) {
        if self.text == text && self.separator == separator {
            return;
        }
        let key = |(place, name): (usize, &String)| {
            let mut key = vec![if place == 0 { b'{' } else { b',' }];
            write_string(&mut key, name);
            key.push(b':');
            crate::bytes::Padded::new(key)
        };
        let names = names(text, separator);
        let has_numbers = names.iter().any(|name| json::is_number(name).is_some());
        let keys = names.iter().enumerate().map(key).collect();
        let first_name = cells::trimmed(text, separator).next().unwrap_or_default().into_owned();
        *self = Self {
            text: text.to_owned(),
            separator,
            keys,
            names,
            first_name,
            has_numbers,
            ..*self
        };
    }

    /// As where one export follows another.
    #[inline]
    fn is_repeated_by(&self, row: &str) -> bool {
        let lower = |row| cells::trimmed(row, self.separator).map(|name| name.to_lowercase());
        let is_filled = |name: &String| !name.is_empty();
        let first = row.trim_start_matches([' ', '"']).bytes().zip(self.first_name.bytes());
        first
            .take_while(|(_, byte)| byte.is_ascii_alphanumeric())
            .all(|(a, b)| a.eq_ignore_ascii_case(&b))
            && row.len() <= 3 * self.text.len() + 8
            && lower(row).filter(is_filled).eq(lower(&self.text).filter(is_filled))
    }

    /// Readies a tape for some rows. Tells whether it can take them.
    pub fn begin(
        &mut self,
        rows: &str,
        dialect: &Dialect,
        trusts_points: bool,
        tape: &mut RowTape,
    ) -> bool {
        self.prepare(dialect.header.as_deref().unwrap_or_default(), dialect.separator());
        // A separator that can be a part of a number would be read as one.
        b",;|\t".contains(&self.separator)
            && tape.begin(rows, &self.names, self.separator, trusts_points)
    }

    /// Whether a row is surely one of data.
    #[inline(always)]
    pub fn is_data(&self, row: &str, has_number: bool, dialect: &Dialect) -> bool {
        has_number && !self.has_numbers
            || !is_empty(row.as_bytes(), self.separator)
                && !self.is_repeated_by(row)
                && dialect.units.as_deref() != Some(row)
    }

    /// Writes a row as an object. Tells whether it is one of data.
    ///
    /// A cell that is a JSON number stays one, since that keeps its spelling. But where a comma may be
    /// the decimal mark, one with a point is left for its column to read.
    #[inline]
    pub fn write(
        &mut self,
        row: &[u8],
        dialect: &Dialect,
        trusts_points: bool,
        out: &mut Writer,
    ) -> Result<bool> {
        let separator = dialect.separator();
        self.prepare(dialect.header.as_deref().unwrap_or_default(), separator);
        let row = utf8(lines::without_bom(row))?;
        if !self.is_data(row, false, dialect) {
            return Ok(false);
        }
        let mut keys = self.keys.iter();
        for cell in cells::cells(row.as_bytes(), separator) {
            let cell = cell.map_err(|at| {
                Flaw::new(at, "a quote is not closed just before a separator or a line's end")
                    .with_help("close it; inside quotes, a quote is written twice")
            })?;
            let text = match self.trims && !cell.is_quoted {
                true => row[cell.range.clone()].trim_matches(' ').into(),
                false => cell.text(row),
            };
            let is_empty = text.is_empty() || !cell.is_quoted && lines::is_blank(text.as_bytes());
            match keys.next() {
                Some(key) => key.append_to(&mut out.text),
                None if is_empty => continue,
                None => return Err(self.too_wide(row, cell.range.start)),
            }
            match (text.as_bytes(), json::is_number(&text)) {
                _ if is_empty => out.raw("null"),
                (_, Some(Kind::Integer)) | (b"true" | b"false", _) => out.raw(&text),
                (_, Some(_)) if trusts_points => out.raw(&text),
                _ => out.string(&text, 0)?,
            }
        }
        out.raw("}");
        out.check(0, 0).map(|()| true)
    }

    #[cold]
    fn too_wide(&self, row: &str, at: usize) -> Flaw {
        let count = cells::cells(row.as_bytes(), self.separator).count();
        Flaw::new(at, format!("the row has {count} cells, and the header {}", self.keys.len()))
            .with_help("put quotes around a cell that holds the separator, or name every column in the header")
    }
}
