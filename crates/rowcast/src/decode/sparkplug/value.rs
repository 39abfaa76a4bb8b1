//! The values of metrics, properties and data sets, by their types.

use super::super::wire::{Message, Wire};
use super::super::writer::{Flaw, Result, Writer};
use crate::limits;

/// By their numbers, from 0.
const TYPES: [&str; 35] = [
    "Unknown",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Float",
    "Double",
    "Boolean",
    "String",
    "DateTime",
    "Text",
    "UUID",
    "DataSet",
    "Bytes",
    "File",
    "Template",
    "PropertySet",
    "PropertySetList",
    "Int8Array",
    "Int16Array",
    "Int32Array",
    "Int64Array",
    "UInt8Array",
    "UInt16Array",
    "UInt32Array",
    "UInt64Array",
    "FloatArray",
    "DoubleArray",
    "BooleanArray",
    "StringArray",
    "DateTimeArray",
];
const INT8: u32 = 1;
const INT64: u32 = 4;
const UINT64: u32 = 8;
const FLOAT: u32 = 9;
const DOUBLE: u32 = 10;
pub(super) const BOOLEAN: u32 = 11;
const STRING: u32 = 12;
const DATE_TIME: u32 = 13;
/// The types of arrays are in the order of their elements' types.
const ARRAY: u32 = 21;

#[derive(Clone, Copy)]
pub(super) enum Datum<'a> {
    Null,
    /// From the field of 32 bits, or that of 64.
    Int(u64),
    Long(u64),
    Float(f32),
    Double(f64),
    Bool(bool),
    Text(Message<'a>),
    Bytes(Message<'a>),
    DataSet(Message<'a>),
    Template(Message<'a>),
    Properties(Message<'a>),
    PropertyList(Message<'a>),
}

impl<'a> Datum<'a> {
    /// Wherever a value can be, its first six fields are in one order.
    #[inline(always)]
    pub fn scalar(place: u64, wire: Wire<'a>) -> Option<Self> {
        Some(match (place, wire) {
            (0, Wire::Varint(number)) => Self::Int(number),
            (1, Wire::Varint(number)) => Self::Long(number),
            (2, Wire::Fixed32(bits)) => Self::Float(f32::from_bits(bits)),
            (3, Wire::Fixed64(bits)) => Self::Double(f64::from_bits(bits)),
            (4, Wire::Varint(flag)) => Self::Bool(flag != 0),
            (5, Wire::Bytes(text)) => Self::Text(text),
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn write(self, datatype: Option<u32>, at: usize, depth: usize, out: &mut Writer) -> Result {
        match (self, datatype.unwrap_or(0)) {
            (Self::Null, _) => out.raw("null"),
            (Self::Int(bits), INT64) if bits >> 32 == 0 => out.integer(bits as i32),
            (Self::Int(bits) | Self::Long(bits), datatype) => integer(bits, datatype, at, out)?,
            (Self::Float(number), _) => out.float(number),
            (Self::Double(number), _) => out.float(number),
            (Self::Bool(flag), _) => out.flag(flag),
            (Self::Text(text), _) => out.string(text.text()?, at)?,
            (Self::Bytes(bytes), datatype @ 22..=34) => array(bytes, datatype - ARRAY, out)?,
            (Self::Bytes(bytes) | Self::Template(bytes), _) => out.base64(bytes.bytes, at)?,
            (Self::DataSet(set), _) => data_set(set, out)?,
            (Self::Properties(set), _) => properties(set, depth + 1, out)?,
            (Self::PropertyList(mut list), _) => {
                out.raw("[");
                while let Some(set) = list.next_of(1)? {
                    out.comma();
                    properties(set, depth + 1, out)?;
                }
                out.raw("]");
            }
        }
        Ok(())
    }
}

/// Whether a type's number says how to read an integer.
pub(super) fn is_known(datatype: u32) -> bool {
    (1..TYPES.len() as u32).contains(&datatype)
}

#[inline(always)]
pub(super) fn write_type(datatype: Option<u32>, out: &mut Writer) {
    let Some(datatype) = datatype else { return };
    out.plain_key("type");
    out.raw("\"");
    match TYPES.get(datatype as usize) {
        Some(name) => out.raw(name),
        None => out.integer(datatype),
    }
    out.raw("\"");
}

fn integer_bits(datatype: u32) -> u32 {
    8 << ((datatype - INT8) % 4)
}

/// Senders fill the bits above a type's width with zeros, or with ones up to 32 or 64.
#[inline(always)]
fn integer(bits: u64, datatype: u32, at: usize, out: &mut Writer) -> Result {
    match datatype {
        INT8..=UINT64 => {
            let width = integer_bits(datatype);
            let spare = 64 - width;
            let signed = (bits << spare).cast_signed() >> spare;
            let low = bits << spare >> spare;
            let extended = signed.cast_unsigned();
            match bits == low || bits == extended || bits == extended & u64::from(u32::MAX) {
                true if datatype <= INT64 => out.integer(signed),
                true => out.integer(low),
                // Cutting off more would give another number.
                false => out.integer(bits.cast_signed()),
            }
        }
        BOOLEAN => out.flag(bits != 0),
        DATE_TIME => out.time(i128::from(bits.cast_signed()) * 1_000_000, at)?,
        _ => out.integer(bits),
    }
    Ok(())
}

fn array(mut bytes: Message<'_>, element: u32, out: &mut Writer) -> Result {
    let at = bytes.at;
    let cut = |_| Flaw::new(at, "an array ends in the middle of an element");
    out.raw("[");
    if element == BOOLEAN && !bytes.bytes.is_empty() {
        let count = bytes.fixed(4).map_err(cut)? as usize;
        let bits = bytes.take(count.div_ceil(8)).map_err(cut)?.bytes;
        out.check(5 * count, at)?;
        for index in 0..count {
            out.comma();
            out.flag(bits[index / 8] << (index % 8) & 0x80 != 0);
        }
    }
    while element != BOOLEAN && !bytes.bytes.is_empty() {
        out.comma();
        match element {
            FLOAT => out.float(f32::from_bits(bytes.fixed(4).map_err(cut)? as u32)),
            DOUBLE => out.float(f64::from_bits(bytes.fixed(8).map_err(cut)?)),
            STRING => {
                let length = memchr::memchr(0, bytes.bytes).unwrap_or(bytes.bytes.len());
                out.string(bytes.take(length)?.text()?, at)?;
                bytes.take(bytes.bytes.len().min(1))?;
            }
            DATE_TIME => integer(bytes.fixed(8).map_err(cut)?, element, at, out)?,
            _ => {
                let bits = bytes.fixed(integer_bits(element) as usize / 8).map_err(cut)?;
                integer(bits, element, at, out)?
            }
        }
        out.check(0, at)?;
    }
    out.raw("]");
    Ok(())
}

fn data_set(set: Message<'_>, out: &mut Writer) -> Result {
    let mut names = Vec::new();
    let mut types = Vec::new();
    let mut fields = set;
    while let Some(field) = fields.field()? {
        match field {
            (2, Wire::Bytes(name)) => names.push(name.text()?),
            (3, Wire::Varint(datatype)) => types.push(datatype as u32),
            (3, Wire::Bytes(mut packed)) => {
                while !packed.bytes.is_empty() && types.len() <= limits::ROW_CELLS {
                    types.push(packed.varint()? as u32);
                }
            }
            _ => {}
        }
        if names.len().max(types.len()) > limits::ROW_CELLS {
            return Err(Flaw::new(set.at, "a data set has more than 100,000 columns"));
        }
    }
    let mut rows = set;
    out.raw("[");
    while let Some(mut row) = rows.next_of(4)? {
        let mut columns = names.iter().zip(&types);
        out.comma();
        out.raw("{");
        while let Some(mut element) = row.next_of(1)? {
            let at = element.at;
            let too_wide = || Flaw::new(at, "a data set has a value with no column or no type");
            let (name, &datatype) = columns.next().ok_or_else(too_wide)?;
            let mut datum = Datum::Null;
            while let Some((number, wire)) = element.field()? {
                datum = Datum::scalar(number - 1, wire).unwrap_or(datum);
            }
            out.key(name, at)?;
            datum.write(Some(datatype), at, 0, out)?;
            out.check(0, at)?;
        }
        out.raw("}");
    }
    out.raw("]");
    Ok(())
}

pub(super) fn properties(set: Message<'_>, depth: usize, out: &mut Writer) -> Result {
    if depth > limits::DEPTH {
        return Err(Flaw::too_deep(set.at));
    }
    let [mut keys, mut values] = [set; 2];
    out.raw("{");
    while let Some(key) = keys.next_of(1)? {
        let value = values.next_of(2)?;
        let mut value = value.ok_or_else(|| Flaw::new(key.at, "a property has no value"))?;
        let mut datatype = None;
        let mut is_null = false;
        let mut datum = Datum::Null;
        while let Some(field) = value.field()? {
            match field {
                (1, Wire::Varint(number)) => datatype = Some(number as u32),
                (2, Wire::Varint(flag)) => is_null = flag != 0,
                (9, Wire::Bytes(inner)) => datum = Datum::Properties(inner),
                (10, Wire::Bytes(inner)) => datum = Datum::PropertyList(inner),
                (number, wire) => {
                    datum = Datum::scalar(number.wrapping_sub(3), wire).unwrap_or(datum)
                }
            }
        }
        out.key(key.text()?, key.at)?;
        out.raw("{");
        write_type(datatype, out);
        out.plain_key("value");
        (if is_null { Datum::Null } else { datum }).write(datatype, key.at, depth, out)?;
        out.raw("}");
        out.check(0, key.at)?;
    }
    out.raw("}");
    Ok(())
}
