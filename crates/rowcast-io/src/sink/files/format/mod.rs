//! The formats of files. Each takes groups of rows for as long as its file has room.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use std::io::{self, Write};
use std::path::Path;

use rowcast::files::{Codec, FileFormat, FileSettings};

use super::Files;
use super::schema::Schema;
use super::types::Types;
use crate::model::{Error, Result};

/// Given the size that the file would have if it ended now, gives its next rows.
pub(super) type Groups<'g> = &'g mut dyn FnMut(u64) -> io::Result<Option<Vec<u8>>>;

/// Counts what is written through it.
pub(super) struct Counted<W> {
    pub inner: W,
    pub bytes: u64,
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write_all(bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(super) type Out<'o> = Counted<&'o mut (dyn Write + Send)>;

pub(super) fn check(format: FileFormat) -> Result<()> {
    let name = match format {
        FileFormat::Avro if !cfg!(feature = "avro") => "avro",
        FileFormat::Parquet if !cfg!(feature = "parquet") => "parquet",
        _ => return Ok(()),
    };
    Err(Error::new(
        format!("this build cannot write {name}"),
        format!("build rowcast-io with its `{name}` feature"),
    ))
}

pub(super) fn write(
    out: &mut Out<'_>,
    schema: &Schema<'_>,
    files: &Files,
    groups: Groups<'_>,
) -> io::Result<()> {
    match files.file_settings.format {
        #[cfg(feature = "avro")]
        FileFormat::Avro => avro::write(out, schema, files.file_settings.codec, groups),
        #[cfg(feature = "parquet")]
        FileFormat::Parquet => parquet::write(out, schema, files.file_settings.codec, groups),
        _ => text::write(out, schema, files, groups),
    }
}

/// The columns of a file, if it is of this format and that has types.
pub(super) fn types_in(path: &Path, format: FileFormat) -> Option<Types> {
    match (format, path.extension()?.to_str()?) {
        #[cfg(feature = "avro")]
        (FileFormat::Avro, "avro") => avro::types_in(std::fs::File::open(path).ok()?),
        #[cfg(feature = "parquet")]
        (FileFormat::Parquet, "parquet") => parquet::types_in(&std::fs::File::open(path).ok()?),
        _ => None,
    }
}

pub(super) fn extension(file_settings: &FileSettings) -> String {
    let text = match file_settings.format {
        FileFormat::Parquet => return "parquet".to_owned(),
        FileFormat::Avro => return "avro".to_owned(),
        FileFormat::Csv => "csv",
        FileFormat::Jsonl => file_settings.json_extension,
    };
    match file_settings.codec {
        Codec::Gzip => format!("{text}.gz"),
        Codec::Zstd => format!("{text}.zst"),
        Codec::Snappy | Codec::None => text.to_owned(),
    }
}
