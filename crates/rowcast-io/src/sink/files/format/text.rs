//! CSV and JSON Lines. Few readers take Snappy around these, so it leaves them as they are.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use rowcast::files::{Codec, FileFormat};
use rowcast::text::write_string;

use super::{Groups, Out};
use crate::sink::csv::write_csv_text;
use crate::sink::files::Files;
use crate::sink::files::cell::{Cell, NO_ENTRY};
use crate::sink::files::schema::{Column, Kind, Schema};

const BUFFERED: usize = 64 << 10;

pub(super) fn write(
    out: &mut Out<'_>,
    schema: &Schema<'_>,
    files: &Files,
    groups: Groups<'_>,
) -> io::Result<()> {
    match files.file_settings.codec {
        Codec::Gzip => {
            let mut gzip = GzEncoder::new(out, flate2::Compression::default());
            lines(&mut gzip, |gzip| gzip.get_ref().bytes, schema, files, groups)?;
            gzip.try_finish()
        }
        Codec::Zstd => {
            let mut zstd = zstd::Encoder::new(out, 0)?;
            lines(&mut zstd, |zstd| zstd.get_ref().bytes, schema, files, groups)?;
            zstd.do_finish()
        }
        Codec::Snappy | Codec::None => lines(out, |out| out.bytes, schema, files, groups),
    }
}

fn lines<W: Write>(
    out: &mut W,
    size: fn(&W) -> u64,
    schema: &Schema<'_>,
    files: &Files,
    groups: Groups<'_>,
) -> io::Result<()> {
    let is_csv = files.file_settings.format == FileFormat::Csv;
    let mut text = Vec::new();
    if is_csv {
        let names: Vec<_> = schema
            .columns
            .iter()
            .map(|column| Cell::Text(column.name.as_bytes(), NO_ENTRY))
            .collect();
        csv_line(&mut text, &schema.columns, &names, files.raw_csv);
    }
    while let Some((group, _)) = groups(size(out))? {
        schema.rows(&group, |cells, line| {
            match line {
                _ if is_csv => csv_line(&mut text, &schema.columns, cells, files.raw_csv),
                Some(line) => text.extend(line.iter().chain(b"\n")),
                None => json_line(&mut text, &schema.columns, cells),
            }
            if text.len() >= BUFFERED {
                out.write_all(&text)?;
                text.clear();
            }
            io::Result::Ok(())
        })?;
        out.write_all(&text)?;
        out.flush()?;
        text.clear();
    }
    Ok(())
}

/// A cell in its column's kind, unless that is text.
fn widened<'a>(cell: Cell<'a>, kind: Kind) -> Cell<'a> {
    match (cell, kind) {
        (Cell::Int(number), Kind::Float) => Cell::Float(number as f64, &[]),
        (Cell::Float(number, _), Kind::Float) => Cell::Float(number, &[]),
        _ => cell,
    }
}

fn csv_line(out: &mut Vec<u8>, columns: &[Column<'_>], cells: &[Cell<'_>], is_raw: bool) {
    for (index, (column, &cell)) in columns.iter().zip(cells).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        match cell {
            Cell::Text(text, _) => write_csv_text(out, text, is_raw),
            _ => widened(cell, column.kind).write_text(out),
        }
    }
    out.extend_from_slice(b"\r\n");
}

fn json_line(out: &mut Vec<u8>, columns: &[Column<'_>], cells: &[Cell<'_>]) {
    for (index, (column, &cell)) in columns.iter().zip(cells).enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        write_string(out, column.name);
        out.push(b':');
        if column.kind == Kind::Text && !matches!(cell, Cell::Null | Cell::Text(..)) {
            out.push(b'"');
            cell.write_text(out);
            out.push(b'"');
        } else {
            widened(cell, column.kind).value().write_json(out);
        }
    }
    out.extend_from_slice(b"}\n");
}
