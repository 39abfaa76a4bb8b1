//! The formats of files. Each takes groups of rows for as long as its file has room.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use std::fs::File;
use std::io::{self, Seek, Write};

use rowcast::files::{Codec, FileFormat, FileSettings};

use super::schema::Schema;
use super::types::Types;
use super::{Files, Place, folder};
use crate::model::{Error, Result, TableName};

/// Given the size that the file would have if it ended now, gives its next rows, and their number.
pub(super) type Groups<'g> = &'g mut dyn FnMut(u64) -> io::Result<Option<(Vec<u8>, usize)>>;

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

/// The columns that a table's files have, where their format has types. Of a bucket's it reads the first,
/// whose types readers take.
pub(super) fn types_in_files(files: &Files, table: &TableName) -> Types {
    let format = files.file_settings.format;
    let ending = format!(".{}", extension(&files.file_settings));
    let found: Box<dyn Iterator<Item = Types>> = match &files.place {
        _ if matches!(format, FileFormat::Csv | FileFormat::Jsonl) => return Types::new(),
        Place::Folder(root) => {
            let paths = folder::files_below(&folder::of_table(root, table));
            let paths = paths.filter(|path| path.to_string_lossy().ends_with(&ending));
            Box::new(paths.filter_map(|path| types_in(File::open(path).ok()?, format)))
        }
        Place::Bucket(bucket) => {
            let copy = |bytes: bytes::Bytes| {
                let mut file = tempfile::tempfile().ok()?;
                file.write_all(&bytes).and_then(|()| file.rewind()).ok().map(|()| file)
            };
            let first = bucket.first_below(&format!("{}/{}", table.0, table.1), &ending);
            Box::new(first.and_then(copy).and_then(|file| types_in(file, format)).into_iter())
        }
    };
    let mut types = Types::new();
    for (name, found) in found.flatten() {
        match types.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = known.widened(found),
            None => types.push((name, found)),
        }
    }
    types
}

#[cfg_attr(not(any(feature = "avro", feature = "parquet")), expect(unused_variables))]
fn types_in(file: File, format: FileFormat) -> Option<Types> {
    match format {
        #[cfg(feature = "avro")]
        FileFormat::Avro => avro::types_in(file),
        #[cfg(feature = "parquet")]
        FileFormat::Parquet => parquet::types_in(&file),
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

/// How many rows a file has, if it tells that without being read.
#[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
pub(super) fn rows_in(path: &std::path::Path) -> Option<i64> {
    #[cfg(feature = "parquet")]
    if path.extension()? == "parquet" {
        let reader = ::parquet::file::metadata::ParquetMetaDataReader::new();
        return Some(
            reader.parse_and_finish(&File::open(path).ok()?).ok()?.file_metadata().num_rows(),
        );
    }
    None
}
