//! Parquet, with a row group for each group of rows.
//!
//! Columns are encoded here because the `parquet` crate's column writer counts references to,
//! hashes and compares every text, where a repeated one here is just a number. That saves from none
//! of a load's CPU time, on rows of numbers, to a quarter, on rows of mostly repeated text.

mod chunk;

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, Type};
use rowcast::files::Codec;

use super::{Groups, Out};
use crate::sink::files::schema::{Column, Kind, Schema};
use crate::sink::files::types::{self, Types};
use chunk::{Chunk, Pages};

/// About what the footer takes for each column, and again for each of its chunks.
const FOOTER_BYTES: usize = 100;

pub(super) fn write(
    out: &mut Out<'_>,
    schema: &Schema<'_>,
    codec: Codec,
    groups: Groups<'_>,
) -> io::Result<()> {
    write_groups(out, schema, codec, groups).map_err(|error| match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        other => io::Error::other(other),
    })
}

fn write_groups(
    out: &mut Out<'_>,
    schema: &Schema<'_>,
    codec: Codec,
    groups: Groups<'_>,
) -> Result<()> {
    let fields = schema.columns.iter().map(field).collect::<Result<_>>()?;
    let root = Type::group_type_builder("schema").with_fields(fields).build()?;
    let maker = concat!("rowcast version ", env!("CARGO_PKG_VERSION")).to_owned();
    let properties = WriterProperties::builder().set_created_by(maker).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(root), Arc::new(properties))?;
    let columns = file.schema_descr().columns().to_vec();
    let footer = |groups: usize| (groups + 1) * schema.columns.len() * FOOTER_BYTES;
    let mut chunks: Vec<_> = schema.columns.iter().map(|column| Chunk::new(column.kind)).collect();
    while let Some((rows, count)) =
        groups((file.bytes_written() + footer(file.flushed_row_groups().len())) as u64)?
    {
        gather(schema, &rows, count, &mut chunks);
        drop(rows);
        let mut group = file.next_row_group()?;
        for (chunk, column) in chunks.iter_mut().zip(&columns) {
            let pages = chunk.take(column.max_def_level() == 0);
            let (bytes, closed) = encoded(pages, column, codec)?;
            group.append_column(&bytes, closed)?;
        }
        group.close()?;
    }
    file.close().map(drop)
}

/// Turns so many rows into columns.
#[inline(never)]
fn gather(schema: &Schema<'_>, rows: &[u8], count: usize, chunks: &mut [Chunk]) {
    chunks.iter_mut().for_each(|chunk| chunk.begin(count));
    if schema
        .cells(rows, |[row, column], bytes| chunks[column].take_from(row, bytes, schema.dictionary))
        .is_some()
    {
        return;
    }
    let mut row = 0;
    let Ok(()) = schema.rows::<Infallible>(rows, |cells, _| {
        for (chunk, &cell) in chunks.iter_mut().zip(cells) {
            chunk.push(row, cell);
        }
        row += 1;
        Ok(())
    });
}

fn field(column: &Column<'_>) -> Result<Arc<Type>> {
    let (physical, logical) = match column.kind {
        Kind::Bool => (Physical::BOOLEAN, None),
        Kind::Int => (Physical::INT64, None),
        Kind::Float => (Physical::DOUBLE, None),
        Kind::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
    };
    let repetition = if column.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let builder = Type::primitive_type_builder(column.name, physical);
    builder.with_logical_type(logical).with_repetition(repetition).build().map(Arc::new)
}

pub(super) fn types_in(file: &File) -> Option<Types> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(file).ok()?;
    let typed = |column: &ColumnDescPtr| {
        let found = match (column.physical_type(), column.logical_type_ref()) {
            (_, Some(LogicalType::Timestamp { .. })) => types::Type::Timestamp,
            (_, Some(LogicalType::Date)) => types::Type::Date,
            (_, Some(LogicalType::Time { .. })) => types::Type::Time,
            (Physical::BOOLEAN, _) => types::Type::Bool,
            (Physical::INT64, _) => types::Type::Int,
            (Physical::DOUBLE, _) => types::Type::Float,
            _ => types::Type::Any,
        };
        (column.name().to_owned(), found)
    };
    Some(footer.file_metadata().schema_descr().columns().iter().map(typed).collect())
}

fn compressed(page: Vec<u8>, codec: Codec) -> io::Result<Bytes> {
    Ok(Bytes::from(match codec {
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(&page)?,
        Codec::Zstd => zstd::bulk::compress(&page, 0)?,
        Codec::Gzip => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(&page).and_then(|()| gzip.finish())?
        }
        Codec::None => page,
    }))
}

/// A chunk's bytes, and what the footer says of it.
fn encoded(
    pages: Pages,
    column: &ColumnDescPtr,
    codec: Codec,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut out = TrackedWrite::new(Vec::new());
    let mut plain_size = 0;
    let mut put = |content: Vec<u8>, page: &dyn Fn(Bytes) -> Page| -> Result<i64> {
        let size = content.len();
        let page = CompressedPage::new(page(compressed(content, codec)?), size);
        let written = SerializedPageWriter::new(&mut out).write_page(page)?;
        plain_size += written.uncompressed_size as i64;
        Ok(written.offset as i64)
    };
    let encoding =
        if pages.dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
    let dictionary = pages.dictionary.map(|(content, entries)| {
        put(content, &|buf| Page::DictionaryPage {
            buf,
            num_values: entries as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })
    });
    let data_offset = put(pages.data, &|buf| Page::DataPage {
        buf,
        num_values: pages.rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })?;
    let bytes = Bytes::from(out.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(Arc::clone(column))
        .set_compression(match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(Default::default()),
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::None => Compression::UNCOMPRESSED,
        })
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(plain_size)
        .set_num_values(pages.rows as i64)
        .set_dictionary_page_offset(dictionary.transpose()?)
        .set_data_page_offset(data_offset)
        .set_statistics(pages.statistics)
        .build()?;
    let closed = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: pages.rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok((bytes, closed))
}
