//! A value's type as its JSON token shows it: `2` is a long, and `2.0` a double.

use super::Raw;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Null,
    Double,
    Long,
    Boolean,
    /// A list, an object, and a number beyond a double too: only text can keep them.
    String,
}

impl Token {
    pub fn of(raw: Raw<'_>) -> Self {
        match raw {
            Raw::Absent | Raw::Null => Self::Null,
            Raw::Bool(_) => Self::Boolean,
            Raw::Number(text) if integer(text).is_some() => Self::Long,
            Raw::Number(text) if text.parse().is_ok_and(f64::is_finite) => Self::Double,
            _ => Self::String,
        }
    }

    pub fn name(self) -> &'static str {
        ["null", "double", "long", "boolean", "string"][self as usize]
    }
}

fn integer(text: &str) -> Option<i64> {
    text.parse().or_else(|_| text.parse().map(u64::cast_signed)).ok()
}

/// An unsigned integer wraps, and any other number is cut toward zero and saturates.
pub(crate) fn long(number: &str) -> Option<i64> {
    integer(number).or_else(|| Some(number.parse::<f64>().ok()? as i64))
}
