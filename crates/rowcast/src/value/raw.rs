//! A value as a bring finds it, before a column gives it a type.

use bumpalo::Bump;

use super::{Decimal, Timestamp};
use crate::json::{Json, Kind};
use crate::text::shorten;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Raw<'a> {
    Absent,
    Null,
    Bool(bool),
    /// A JSON number, as it is spelled.
    Number(&'a str),
    Text(&'a str),
    /// A list or an object.
    Nested(Json<'a>),
    Instant(Timestamp),
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub fn of(json: Json<'a>, arena: &'a Bump) -> Self {
        match json.kind() {
            Kind::Null => Raw::Null,
            Kind::False => Raw::Bool(false),
            Kind::True => Raw::Bool(true),
            Kind::Integer | Kind::Real => Raw::Number(json.spelling()),
            Kind::Plain | Kind::Escaped => Raw::Text(json.text(arena)),
            Kind::List | Kind::Object => Raw::Nested(json),
        }
    }

    /// Absent or null.
    #[inline]
    pub fn is_nothing(self) -> bool {
        matches!(self, Raw::Absent | Raw::Null)
    }

    /// Absent, null or `""`.
    #[inline]
    pub fn is_blank(self) -> bool {
        matches!(self, Raw::Absent | Raw::Null | Raw::Text(""))
    }

    /// The value as a text column holds it; `""` for nothing.
    #[inline]
    pub fn text(self, arena: &'a Bump) -> &'a str {
        match self {
            Raw::Absent | Raw::Null => "",
            Raw::Bool(true) => "true",
            Raw::Bool(false) => "false",
            Raw::Number(text) | Raw::Text(text) => text,
            Raw::Nested(json) => json.compact(arena),
            Raw::Instant(instant) => instant.text(arena),
        }
    }

    /// The number that this is, or that this string spells.
    #[inline]
    pub fn decimal(self) -> Option<Decimal<'a>> {
        match self {
            Raw::Number(text) | Raw::Text(text) => Decimal::parse(text),
            _ => None,
        }
    }

    /// The value for a diagnostic: short, and in quotes if it is a string.
    pub fn shown(self, arena: &'a Bump) -> String {
        match self {
            Raw::Absent => "absent".to_owned(),
            Raw::Null => "null".to_owned(),
            Raw::Text(text) => format!("\"{}\"", shorten(text)),
            other => shorten(other.text(arena)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonType {
    Null,
    Bool,
    Number,
    String,
    List,
    Object,
}

impl JsonType {
    #[inline(always)]
    pub fn of_kind(kind: Kind) -> Self {
        match kind {
            Kind::Null => Self::Null,
            Kind::False | Kind::True => Self::Bool,
            Kind::Integer | Kind::Real => Self::Number,
            Kind::Plain | Kind::Escaped => Self::String,
            Kind::List => Self::List,
            Kind::Object => Self::Object,
        }
    }

    /// What is absent has none.
    pub fn of(raw: Raw<'_>) -> Option<Self> {
        Some(match raw {
            Raw::Absent => return None,
            Raw::Null => Self::Null,
            Raw::Bool(_) => Self::Bool,
            Raw::Number(_) => Self::Number,
            Raw::Text(_) | Raw::Instant(_) => Self::String,
            Raw::Nested(json) => Self::of_kind(json.kind()),
        })
    }
}
