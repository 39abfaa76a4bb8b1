//! A cell that outlasts its message.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::arithmetic::Number;
use super::{Timestamp, Value};

/// A million series have several each, so it is two words. Stores keep it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Scalar {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A date or a time too.
    Text(Box<Box<str>>),
    /// In microseconds.
    Timestamp([i64; 1]),
}

impl From<Value<'_>> for Scalar {
    #[inline(always)]
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Float(number),
            Value::Timestamp(instant) => Self::Timestamp([instant.as_micros()]),
            Value::Text(text) => Self::Text(Box::new(text.into())),
            other => Self::Text(Box::new(other.to_string().into())),
        }
    }
}

impl Scalar {
    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        match *self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Text(ref text) => Value::Text(text),
            Self::Timestamp([micros]) => Value::Timestamp(Timestamp::from_micros(micros)),
        }
    }

    #[inline(always)]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline(always)]
    pub fn integer(&self) -> Option<i64> {
        if let Self::Int(number) = *self { Some(number) } else { None }
    }

    /// How it stands to a cell. `None` for values of different kinds.
    #[inline(always)]
    pub fn compare(&self, other: Value<'_>) -> Option<Ordering> {
        match (self.value(), other) {
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(&b),
            (Value::Int(a), Value::Int(b)) => Some(a.cmp(&b)),
            (Value::Null, Value::Null) => Some(Ordering::Equal),
            (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(&b)),
            (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            (Value::Text(a), Value::Date(_) | Value::Time(_)) => Some(a.cmp(&other.to_string())),
            (Value::Timestamp(a), Value::Timestamp(b)) => Some(a.cmp(&b)),
            (own @ (Value::Int(_) | Value::Float(_)), Value::Int(_) | Value::Float(_)) => {
                Some(Number::of_value(own)?.compare(&Number::of_value(other)?))
            }
            _ => None,
        }
    }
}
