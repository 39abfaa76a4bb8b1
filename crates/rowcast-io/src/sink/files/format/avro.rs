//! Avro object container files.

use std::io;
use std::ops::Range;

use apache_avro::types::Value;
use apache_avro::{Schema as AvroSchema, Writer};
use foldhash::HashSet;
use rowcast::files::Codec;
use serde_json::json;

use super::{Groups, Out};
use crate::sink::files::cell::Cell;
use crate::sink::files::schema::{Column, Kind, Schema};
use crate::sink::files::types::{Type, Types};
use crate::sink::names::numbered;

/// A field of the record, and the columns that it holds.
struct Field<'s> {
    name: &'s str,
    columns: Range<usize>,
    nulls: Nulls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Nulls {
    Never,
    Blank,
    /// Null is the first branch of a union, and each column another.
    Union,
}

pub(super) fn write(
    out: &mut Out<'_>,
    schema: &Schema<'_>,
    codec: Codec,
    groups: Groups<'_>,
) -> io::Result<()> {
    let fields = fields(schema);
    let names = legal_names(&fields);
    let definitions =
        fields.iter().zip(&names).map(|(field, name)| definition(field, name, &schema.columns));
    let (namespace, name) = schema.record_schema.record.rsplit_once('.').unwrap_or_default();
    let definitions: Vec<_> = definitions.collect();
    let record =
        json!({"type": "record", "namespace": namespace, "name": name, "fields": definitions});
    let record = AvroSchema::parse(record).map_err(failed)?;
    let codec = match codec {
        Codec::Snappy => apache_avro::Codec::Snappy,
        Codec::Zstd => apache_avro::Codec::Zstandard(Default::default()),
        Codec::Gzip => apache_avro::Codec::Deflate(Default::default()),
        Codec::None => apache_avro::Codec::Null,
    };
    let mut file = Writer::builder()
        .schema(&record)
        .writer(out)
        .codec(codec)
        .block_size(256 << 10)
        .build()
        .map_err(failed)?;
    let mut row = Value::Record(names.into_iter().map(|name| (name, Value::Null)).collect());
    while let Some((group, _)) = groups(file.get_ref().bytes)? {
        schema.rows(&group, |cells, _| {
            if let Value::Record(values) = &mut row {
                for ((_, slot), field) in values.iter_mut().zip(&fields) {
                    *slot = value(field, &schema.columns, cells);
                }
            }
            file.unvalidated_append_value_ref(&row).map(drop).map_err(failed)
        })?;
        file.flush().map_err(failed)?;
    }
    file.into_inner().map(drop).map_err(failed)
}

pub(super) fn types_in(file: std::fs::File) -> Option<Types> {
    let record = json!(apache_avro::Reader::new(file).ok()?.writer_schema());
    let typed = |field: &serde_json::Value| {
        let branch = &field["type"][1];
        let found = match branch["logicalType"].as_str().or(branch.as_str())? {
            "boolean" => Type::Bool,
            "long" => Type::Int,
            "double" => Type::Float,
            "timestamp-micros" => Type::Timestamp,
            "date" => Type::Date,
            "time-micros" => Type::Time,
            _ => Type::Any,
        };
        Some((field["doc"].as_str().or(field["name"].as_str())?.to_owned(), found))
    };
    record["fields"].as_array()?.iter().map(typed).collect()
}

/// Keeps the kind of a failure to write, by which a full disk is known.
fn failed(error: apache_avro::Error) -> io::Error {
    let mut causes =
        std::iter::successors(Some(error.details() as &dyn std::error::Error), |cause| {
            cause.source()
        });
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
        None => io::Error::other(error.to_string()),
    }
}

fn fields<'s>(schema: &Schema<'s>) -> Vec<Field<'s>> {
    let mut fields = Vec::<Field<'s>>::new();
    for (index, column) in schema.columns.iter().enumerate() {
        let union =
            schema.record_schema.avro_union.filter(|(_, members)| members.contains(&column.name));
        match (union, fields.last_mut()) {
            (Some((name, _)), Some(last)) if last.name == name => last.columns.end += 1,
            _ => fields.push(Field {
                name: union.map_or(column.name, |(name, _)| name),
                columns: index..index + 1,
                nulls: match schema.record_schema.blank_in_avro.contains(&column.name) {
                    true => Nulls::Blank,
                    false if column.is_required => Nulls::Never,
                    false => Nulls::Union,
                },
            }),
        }
    }
    fields
}

/// Avro's names are ASCII letters, digits and `_`, and start with no digit.
fn legal_names(fields: &[Field<'_>]) -> Vec<String> {
    let adjusted = |name: &str| {
        let start = name.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
        start
            .into_iter()
            .chain(name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }))
            .collect::<String>()
    };
    let mut taken: HashSet<_> = fields.iter().map(|field| field.name.to_owned()).collect();
    let legal = |field: &Field<'_>| {
        let stem = adjusted(field.name);
        if stem == field.name {
            return stem;
        }
        numbered(&stem).find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    fields.iter().map(legal).collect()
}

fn definition(field: &Field<'_>, name: &str, columns: &[Column<'_>]) -> serde_json::Value {
    let mut types = columns[field.columns.clone()].iter().map(|column| match column.kind {
        Kind::Bool => json!("boolean"),
        Kind::Int => json!("long"),
        Kind::Float => json!("double"),
        Kind::Text => json!("string"),
        Kind::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Kind::Date => json!({"type": "int", "logicalType": "date"}),
        Kind::Time => json!({"type": "long", "logicalType": "time-micros"}),
    });
    let mut definition = match field.nulls {
        Nulls::Never => json!({"name": name, "type": types.next()}),
        Nulls::Blank => json!({"name": name, "type": types.next(), "default": ""}),
        Nulls::Union => {
            let branches: Vec<_> = [json!("null")].into_iter().chain(types).collect();
            json!({"name": name, "type": branches, "default": null})
        }
    };
    if name != field.name {
        definition["doc"] = field.name.into();
    }
    definition
}

fn value(field: &Field<'_>, columns: &[Column<'_>], cells: &[Cell<'_>]) -> Value {
    let filled =
        field.columns.clone().zip(1..).find(|&(index, _)| !matches!(cells[index], Cell::Null));
    let (index, branch) = filled.unwrap_or((field.columns.start, 0));
    let value = match (cells[index], columns[index].kind) {
        (Cell::Null, _) if field.nulls == Nulls::Union => Value::Null,
        (cell @ (Cell::Null | Cell::Text(..)), _) | (cell, Kind::Text) => {
            let mut text = Vec::new();
            cell.write_text(&mut text);
            Value::String(String::from_utf8(text).unwrap_or_default())
        }
        (Cell::Bool(flag), _) => Value::Boolean(flag),
        (Cell::Int(number), Kind::Float) => Value::Double(number as f64),
        (Cell::Int(number), _) => Value::Long(number),
        (Cell::Float(number, _), _) => Value::Double(number),
        (Cell::Timestamp(micros), _) => Value::TimestampMicros(micros),
        (Cell::Date(days), _) => Value::Date(days),
        (Cell::Time(micros), _) => Value::TimeMicros(micros),
    };
    if field.nulls == Nulls::Union { Value::Union(branch, Box::new(value)) } else { value }
}
