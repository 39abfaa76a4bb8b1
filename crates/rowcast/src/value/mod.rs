//! Typed values, and the rules that turn what a message holds into them.

mod calendar;
mod convert;
mod decimal;
mod digits;
mod fault;
mod mark;
#[cfg(feature = "image")]
mod pixels;
mod raw;
pub(crate) mod short;
pub(crate) mod small;
mod timestamp;
mod types;

pub(crate) mod arithmetic;
pub(crate) mod blob;
pub(crate) mod clock;
pub(crate) mod name;
pub(crate) mod period;
pub(crate) mod scalar;
pub(crate) mod token;
pub(crate) mod unpack;

use std::fmt;

use chrono::{NaiveDate, NaiveTime, Timelike};

pub(crate) use convert::{
    Conversion, convert, convert_cell, epoch_to_datetime, infer, infer_fast, inferred,
    inferred_unlisted, not_a_number, spelled,
};
pub(crate) use decimal::Decimal;
pub(crate) use fault::Fault;
pub use mark::DecimalMark;
pub(crate) use mark::{pointed_epoch, without_thousands};
pub(crate) use raw::{JsonType, Raw};
pub use timestamp::{ParseTimestampError, Timestamp};
pub use types::{Class, ColumnType};

use crate::bytes::append_with;
use crate::json::{Room, short_string, write_string};

/// One cell of a row.
///
/// It displays, and serialises, as `rowcast map` prints it: instants as text that sorts in time
/// order, and floats always with a point or an exponent.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL's NULL.
    Null,
    /// From a `bool` column.
    Bool(bool),
    /// From an `int` or `bigint` column.
    Int(i64),
    /// From a `float` column. It is always finite.
    Float(f64),
    /// From a `varchar`, `char` or `uuid` column.
    Text(&'a str),
    /// From a `timestamp` column.
    Timestamp(Timestamp),
    /// From a `date` column.
    Date(NaiveDate),
    /// From a `time` column.
    Time(NaiveTime),
}

impl Value<'_> {
    /// False for values that have no order between them.
    pub(crate) fn is_below(self, other: Value<'_>) -> bool {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => a < b,
            (Value::Float(a), Value::Float(b)) => a < b,
            (Value::Timestamp(a), Value::Timestamp(b)) => a < b,
            (Value::Date(a), Value::Date(b)) => a < b,
            _ => false,
        }
    }

    /// Appends it as JSON.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        use std::io::Write;
        match *self {
            _ if append_with(out, |room| self.short_json(room)).is_some() => {}
            Value::Text(text) => write_string(out, text),
            Value::Int(n) => out.extend_from_slice(itoa::Buffer::new().format(n).as_bytes()),
            _ => _ = write!(out, "\"{self}\""),
        }
    }

    /// Writes the same, if that is quick. Gives the length.
    #[inline(always)]
    pub(crate) fn short_json(&self, room: &mut Room) -> Option<usize> {
        let mut put = |text: &[u8]| {
            room[..text.len()].copy_from_slice(text);
            Some(text.len())
        };
        match *self {
            Value::Null => put(b"null"),
            Value::Bool(true) => put(b"true"),
            Value::Bool(false) => put(b"false"),
            Value::Int(n) => digits::short_integer(room, n),
            Value::Float(x) => Some(digits::write_float(room, x)),
            Value::Text(text) => short_string(room, text.as_bytes()),
            Value::Timestamp(instant) => {
                let length = put(b"\"0000-00-00T00:00:00.000000Z\"");
                instant.fill_digits(room[1..].first_chunk_mut()?);
                length
            }
            Value::Date(_) | Value::Time(_) => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Value::Null => f.write_str("null"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Int(n) => n.fmt(f),
            Value::Float(x) => f.write_str(zmij::Buffer::new().format(x)),
            Value::Text(text) => text.fmt(f),
            Value::Timestamp(instant) => instant.fmt(f),
            Value::Date(date) => date.fmt(f),
            Value::Time(time) => {
                let hour = time.hour();
                let minute = time.minute();
                let second = time.second();
                write!(f, "{hour:02}:{minute:02}:{second:02}.{:06}", time.nanosecond() / 1000)
            }
        }
    }
}

impl serde::Serialize for Value<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Value::Null => serializer.serialize_none(),
            Value::Bool(flag) => serializer.serialize_bool(flag),
            Value::Int(n) => serializer.serialize_i64(n),
            Value::Float(x) => serializer.serialize_f64(x),
            Value::Text(text) => serializer.serialize_str(text),
            Value::Timestamp(_) | Value::Date(_) | Value::Time(_) => serializer.collect_str(self),
        }
    }
}
