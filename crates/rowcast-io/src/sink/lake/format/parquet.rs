//! Parquet, with a row group for each group of rows.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{ColumnPath, Type};
use rowcast::internal::Codec;

use super::{Groups, Out};
use crate::sink::lake::cell::Cell;
use crate::sink::lake::schema::{Column, Kind, Schema};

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
    let mut file =
        SerializedFileWriter::new(out, Arc::new(root), Arc::new(properties(schema, codec)))?;
    let footer = |groups: usize| (groups + 1) * schema.columns.len() * FOOTER_BYTES;
    let mut chunks: Vec<_> = schema.columns.iter().map(|column| Chunk::new(column.kind)).collect();
    while let Some(rows) =
        groups((file.bytes_written() + footer(file.flushed_row_groups().len())) as u64)?
    {
        let rows = Bytes::from(rows);
        let Ok(()) = schema.rows::<Infallible>(&rows, |cells, _| {
            chunks.iter_mut().zip(cells).for_each(|(chunk, &cell)| chunk.push(cell, &rows));
            Ok(())
        });
        let mut group = file.next_row_group()?;
        for (chunk, column) in chunks.iter_mut().zip(&schema.columns) {
            group
                .next_column()?
                .map_or(Ok(()), |writer| chunk.write(writer, column.is_required))?;
        }
        group.close()?;
    }
    file.close().map(drop)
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

fn properties(schema: &Schema<'_>, codec: Codec) -> WriterProperties {
    let builder = WriterProperties::builder()
        .set_created_by(concat!("rowcast version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_page_size_limit(128 << 10)
        .set_dictionary_enabled(false)
        .set_compression(match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(Default::default()),
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::None => Compression::UNCOMPRESSED,
        });
    // Readings and times seldom repeat, so only text is worth a dictionary.
    let texts = schema.columns.iter().filter(|column| column.kind == Kind::Text);
    let paths = texts.map(|column| ColumnPath::new(vec![column.name.to_owned()]));
    paths.fold(builder, |builder, path| builder.set_column_dictionary_enabled(path, true)).build()
}

/// One column of a row group.
struct Chunk {
    /// 0 for NULL, and 1 for the next of the values.
    levels: Vec<i16>,
    values: Values,
}

enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Double(Vec<f64>),
    Text(Vec<ByteArray>),
}

impl Chunk {
    fn new(kind: Kind) -> Self {
        let values = match kind {
            Kind::Bool => Values::Bool(Vec::new()),
            Kind::Date => Values::Int32(Vec::new()),
            Kind::Int | Kind::Timestamp | Kind::Time => Values::Int64(Vec::new()),
            Kind::Float => Values::Double(Vec::new()),
            Kind::Text => Values::Text(Vec::new()),
        };
        Self { levels: Vec::new(), values }
    }

    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>, rows: &Bytes) {
        match (&mut self.values, cell) {
            (_, Cell::Null) => return self.levels.push(0),
            (Values::Bool(values), Cell::Bool(flag)) => values.push(flag),
            (Values::Int32(values), Cell::Date(days)) => values.push(days),
            (Values::Int64(values), Cell::Int(n) | Cell::Timestamp(n) | Cell::Time(n)) => {
                values.push(n)
            }
            (Values::Double(values), Cell::Float(number, _)) => values.push(number),
            (Values::Double(values), Cell::Int(number)) => values.push(number as f64),
            (Values::Text(values), Cell::Text(text))
                if rows.as_ptr_range().contains(&text.as_ptr()) =>
            {
                values.push(rows.slice_ref(text).into());
            }
            (Values::Text(values), _) => {
                let mut text = Vec::new();
                cell.write_text(&mut text);
                values.push(text.into());
            }
            // The schema rules this out. The writer would refuse a level with no value.
            _ => {}
        }
        self.levels.push(1);
    }

    fn write(&mut self, mut writer: SerializedColumnWriter<'_>, is_required: bool) -> Result<()> {
        fn drain<T: parquet::data_type::DataType>(
            writer: &mut SerializedColumnWriter<'_>,
            values: &mut Vec<T::T>,
            levels: Option<&[i16]>,
        ) -> Result<()> {
            writer.typed::<T>().write_batch(values, levels, None).map(|_| values.clear())
        }
        let levels = Some(self.levels.as_slice()).filter(|_| !is_required);
        match &mut self.values {
            Values::Bool(values) => drain::<BoolType>(&mut writer, values, levels),
            Values::Int32(values) => drain::<Int32Type>(&mut writer, values, levels),
            Values::Int64(values) => drain::<Int64Type>(&mut writer, values, levels),
            Values::Double(values) => drain::<DoubleType>(&mut writer, values, levels),
            Values::Text(values) => drain::<ByteArrayType>(&mut writer, values, levels),
        }?;
        self.levels.clear();
        writer.close()
    }
}
