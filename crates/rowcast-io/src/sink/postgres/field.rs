//! Values as COPY takes them. The server reads its binary format much faster than its text.

use rowcast::{Timestamp, Value};

use super::column::TIMESTAMP;
use crate::sink::rows::Cell;

pub(super) const BINARY_START: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const BINARY_END: &[u8] = b"\xff\xff";
/// Its instants count from 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// The types that are sent in binary.
#[derive(Clone, Copy)]
pub(super) enum Binary {
    Bool,
    Int,
    Float,
    Instant,
    Text,
}

impl Binary {
    pub fn of(type_name: &str) -> Option<Self> {
        Some(match type_name {
            "boolean" => Self::Bool,
            "bigint" => Self::Int,
            "double precision" => Self::Float,
            TIMESTAMP => Self::Instant,
            "text" => Self::Text,
            _ => return None,
        })
    }

    /// Appends a field. `None` if the value is not of this type.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>, cell: Cell, text: &[u8]) -> Option<()> {
        let mut put = |bytes: &[u8]| {
            out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            out.extend_from_slice(bytes);
        };
        match (self, cell) {
            (_, Cell::Null) => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            (Self::Bool, Cell::Bool(flag)) => put(&[flag.into()]),
            (Self::Int, Cell::Int(number)) => put(&number.to_be_bytes()),
            (Self::Float, Cell::Int(number)) => put(&(number as f64).to_be_bytes()),
            (Self::Float, Cell::Float(number)) => put(&number.to_be_bytes()),
            (Self::Instant, Cell::Text { .. }) => {
                let instant: Timestamp = str::from_utf8(cell.bytes(text)).ok()?.parse().ok()?;
                put(&(instant.as_micros() - EPOCH_MICROS).to_be_bytes());
            }
            (Self::Text, Cell::Text { .. }) => put(cell.bytes(text)),
            (Self::Text, _) => put(as_text(cell, text)?.as_bytes()),
            _ => return None,
        }
        Some(())
    }
}

/// `None` for NULL.
pub(super) fn as_text(cell: Cell, text: &[u8]) -> Option<String> {
    match cell {
        Cell::Null => None,
        Cell::Text { .. } => Some(String::from_utf8_lossy(cell.bytes(text)).into_owned()),
        _ => {
            let mut field = Vec::new();
            write_field(&mut field, cell, text);
            field.pop();
            String::from_utf8(field).ok()
        }
    }
}

/// Appends a field of COPY's text format, and a tab.
#[inline]
pub(super) fn write_field(out: &mut Vec<u8>, cell: Cell, text: &[u8]) {
    match cell {
        Cell::Null => out.extend_from_slice(br"\N"),
        Cell::Bool(flag) => Value::Bool(flag).write_json(out),
        Cell::Int(number) => Value::Int(number).write_json(out),
        Cell::Float(number) => Value::Float(number).write_json(out),
        Cell::Text { .. } => {
            let bytes = cell.bytes(text);
            if bytes
                .iter()
                .fold(true, |is_plain, &byte| is_plain & (byte != b'\\') & (byte >= b' '))
            {
                out.extend_from_slice(bytes);
            } else {
                for &byte in bytes {
                    out.extend_from_slice(match byte {
                        b'\\' => br"\\",
                        b'\t' => br"\t",
                        b'\n' => br"\n",
                        b'\r' => br"\r",
                        _ => std::slice::from_ref(&byte),
                    });
                }
            }
        }
    }
    out.push(b'\t');
}
