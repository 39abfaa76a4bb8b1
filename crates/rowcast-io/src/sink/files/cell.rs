//! Values as they wait for their file: a tag, and then a fixed size or a length.

use std::hint::{black_box, select_unpredictable};
use std::io::Write;

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use rowcast::schema::Class;
use rowcast::{Timestamp, Value};

use super::dictionary::{DictionaryCache, DictionaryEntry};
use crate::sink::classes::{Classes, EXACT_IN_DOUBLE, WIDE, bit};

pub(super) const NO_ENTRY: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// With its spelling, if a text column is to have that.
    Float(f64, &'a [u8]),
    /// With its number in the dictionary, or [`NO_ENTRY`].
    Text(&'a [u8], #[cfg_attr(not(feature = "parquet"), expect(dead_code))] u16),
    /// In microseconds since 1970.
    Timestamp(i64),
    /// In days since 1970.
    Date(i32),
    /// In microseconds since midnight.
    Time(i64),
}

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const TIMESTAMP: u8 = 6;
const DATE: u8 = 7;
const TIME: u8 = 8;
/// A float and a text follow.
const SPELLED: u8 = 9;
const ENTRY: u8 = 10;

#[inline(always)]
fn put(out: &mut Vec<u8>, tag: u8, number: i64) {
    let [a, b, c, d, e, f, g, h] = number.to_le_bytes();
    out.extend_from_slice(&[tag, a, b, c, d, e, f, g, h]);
}

/// Appends a length and the text, which is also Parquet's plain encoding.
#[inline(always)]
pub(super) fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text);
}

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

/// Takes what [`put_text`] appended off `bytes`.
#[inline(always)]
pub(super) fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(bytes)?);
    bytes.split_off(..length as usize)
}

/// Appends a value, and gives its class.
#[inline(always)]
pub(super) fn encode(
    out: &mut Vec<u8>,
    value: &Value<'_>,
    dictionary: &mut DictionaryCache,
) -> Classes {
    match *value {
        Value::Bool(flag) => {
            out.push(if flag { TRUE } else { FALSE });
            bit(Class::Bool)
        }
        Value::Int(number) => {
            put(out, INT, number);
            Cell::Int(number).classes()
        }
        Value::Float(number) => {
            put(out, FLOAT, number.to_bits().cast_signed());
            bit(Class::Float)
        }
        Value::Text(text) => {
            match dictionary.number(text.as_bytes()).map(u16::to_le_bytes) {
                Some([a, b]) => out.extend_from_slice(&[ENTRY, a, b]),
                None => {
                    out.push(TEXT);
                    put_text(out, text.as_bytes());
                }
            }
            bit(Class::Text)
        }
        Value::Timestamp(instant) => {
            put(out, TIMESTAMP, instant.as_micros());
            bit(Class::Timestamp)
        }
        Value::Date(date) => {
            put(out, DATE, (date - NaiveDate::default()).num_days());
            bit(Class::Date)
        }
        Value::Time(time) => {
            put(out, TIME, (time - NaiveTime::MIN).num_microseconds().unwrap_or(0));
            bit(Class::Time)
        }
        _ => {
            out.push(NULL);
            0
        }
    }
}

/// The same for a value of a float column. There is no branch on NULL, which comes and goes.
#[inline(always)]
pub(super) fn encode_float(out: &mut Vec<u8>, value: &Value<'_>) -> Option<Classes> {
    // The compiler would make branches of what it could see through.
    let is_float = black_box(matches!(value, Value::Float(_)));
    black_box(is_float | matches!(value, Value::Null)).then_some(())?;
    let bits = if let Value::Float(number) = value { number.to_bits() } else { 0 };
    let [tag, unused, classes] =
        select_unpredictable(is_float, [FLOAT.into(), 0, bit(Class::Float)], [NULL.into(), 8, 0]);
    put(out, tag as u8, bits.cast_signed());
    out.truncate(out.len() - usize::from(unused));
    Some(classes)
}

/// The tag of the values that a kind of column stores as their eight bytes; else that of NULL.
#[cfg(feature = "parquet")]
pub(super) fn word_tag(kind: super::schema::Kind) -> u8 {
    use super::schema::Kind;
    match kind {
        Kind::Int => INT,
        Kind::Float => FLOAT,
        Kind::Timestamp => TIMESTAMP,
        Kind::Time => TIME,
        Kind::Bool | Kind::Text | Kind::Date => NULL,
    }
}

/// Takes a value with this tag or NULL off `bytes`, with no branch between the two. Gives eight bytes, and
/// whether they are a value's.
#[cfg(feature = "parquet")]
#[inline(always)]
pub(super) fn take_word(bytes: &mut &[u8], wanted: u8) -> Option<([u8; 8], bool)> {
    let &[tag, ref word @ ..] = bytes.first_chunk::<9>()?;
    (tag.min(tag ^ wanted) == NULL).then_some(())?;
    *bytes = &bytes[select_unpredictable(tag == NULL, 1, 9)..];
    Some((*word, tag != NULL))
}

pub(super) fn encode_spelled(out: &mut Vec<u8>, number: f64, spelling: &str) -> Classes {
    put(out, SPELLED, number.to_bits().cast_signed());
    put_text(out, spelling.as_bytes());
    bit(Class::Float)
}

/// Takes the next value off `bytes`.
#[inline(always)]
pub(super) fn decode<'a>(
    bytes: &mut &'a [u8],
    dictionary: &'a [DictionaryEntry],
) -> Option<Cell<'a>> {
    Some(match *bytes.split_off_first()? {
        NULL => Cell::Null,
        tag @ (FALSE | TRUE) => Cell::Bool(tag == TRUE),
        INT => Cell::Int(i64::from_le_bytes(take(bytes)?)),
        FLOAT => Cell::Float(f64::from_le_bytes(take(bytes)?), &[]),
        TEXT => Cell::Text(take_text(bytes)?, NO_ENTRY),
        ENTRY => {
            let number = u16::from_le_bytes(take(bytes)?);
            Cell::Text(dictionary.get(usize::from(number))?, number)
        }
        TIMESTAMP => Cell::Timestamp(i64::from_le_bytes(take(bytes)?)),
        DATE => Cell::Date(i64::from_le_bytes(take(bytes)?) as i32),
        TIME => Cell::Time(i64::from_le_bytes(take(bytes)?)),
        _ => {
            let number = f64::from_le_bytes(take(bytes)?);
            Cell::Float(number, take_text(bytes)?)
        }
    })
}

pub(super) fn all<'a>(
    mut bytes: &'a [u8],
    dictionary: &'a [DictionaryEntry],
) -> impl Iterator<Item = Cell<'a>> {
    std::iter::from_fn(move || decode(&mut bytes, dictionary))
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn classes(self) -> Classes {
        match self {
            Cell::Null => 0,
            Cell::Bool(_) => bit(Class::Bool),
            Cell::Int(number) if number.unsigned_abs() > EXACT_IN_DOUBLE => {
                bit(Class::Integer) | WIDE
            }
            Cell::Int(_) => bit(Class::Integer),
            Cell::Float(..) => bit(Class::Float),
            Cell::Text(..) => bit(Class::Text),
            Cell::Timestamp(_) => bit(Class::Timestamp),
            Cell::Date(_) => bit(Class::Date),
            Cell::Time(_) => bit(Class::Time),
        }
    }

    pub fn value(self) -> Value<'a> {
        match self {
            Cell::Null => Value::Null,
            Cell::Bool(flag) => Value::Bool(flag),
            Cell::Int(number) => Value::Int(number),
            Cell::Float(number, _) => Value::Float(number),
            Cell::Text(text, _) => Value::Text(std::str::from_utf8(text).unwrap_or_default()),
            Cell::Timestamp(micros) => Value::Timestamp(Timestamp::from_micros(micros)),
            Cell::Date(days) => Value::Date(NaiveDate::default() + TimeDelta::days(days.into())),
            Cell::Time(micros) => Value::Time(NaiveTime::MIN + TimeDelta::microseconds(micros)),
        }
    }

    /// Appends it as a text column holds it.
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Cell::Null => {}
            Cell::Text(text, _) | Cell::Float(_, text @ [_, ..]) => out.extend_from_slice(text),
            Cell::Timestamp(micros) => out.extend(Timestamp::from_micros(micros).to_ascii()),
            Cell::Date(_) | Cell::Time(_) => _ = write!(out, "{}", self.value()),
            _ => self.value().write_json(out),
        }
    }
}
