//! The type that a column has in every file of its table.

use rowcast::files::FileFormat;
use rowcast::schema::Class;
use serde::{Deserialize, Serialize};

use super::schema::Kind;
use crate::sink::classes::{ANY, Classes, NUMBERS, WIDE, bit};

/// A table's columns, in order. Stores keep them.
pub(super) type Types = Vec<(String, Type)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    Bool,
    Int,
    Float,
    /// In a format of text, each number keeps its own spelling.
    Number,
    Text,
    Timestamp,
    Date,
    Time,
    /// Text that an earlier release may have widened, and so takes any value.
    Any,
}

/// What a `*` column of numbers takes. Readers give all typed files the type of the first, so there it
/// is DOUBLE from the start.
pub(super) fn numbers_in(format: FileFormat) -> Classes {
    match format {
        FileFormat::Parquet | FileFormat::Avro => Type::Float.takes(),
        FileFormat::Csv | FileFormat::Jsonl => NUMBERS,
    }
}

impl Type {
    /// The narrowest first.
    const ALL: [Self; 8] = [
        Self::Bool,
        Self::Int,
        Self::Float,
        Self::Number,
        Self::Text,
        Self::Timestamp,
        Self::Date,
        Self::Time,
    ];

    pub fn declared(class: Class) -> Self {
        match class {
            Class::Uuid | Class::Null => Self::Text,
            _ => Self::taking(bit(class)),
        }
    }

    /// The narrowest that takes these classes.
    pub fn taking(classes: Classes) -> Self {
        Self::ALL.into_iter().find(|one| classes & !one.takes() == 0).unwrap_or(Self::Any)
    }

    /// The one for a column that has both in different files.
    pub fn widened(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Int | Self::Float, Self::Int | Self::Float) => Self::Float,
            _ => Self::Any,
        }
    }

    /// Whether a column that is declared so may go on in it.
    pub fn serves(self, declared: Self) -> bool {
        self == declared
            || matches!(
                (self, declared),
                (Self::Number, Self::Int | Self::Float) | (Self::Any, Self::Text)
            )
    }

    pub fn takes(self) -> Classes {
        match self {
            Self::Bool => bit(Class::Bool),
            Self::Int => bit(Class::Integer) | WIDE,
            Self::Float => bit(Class::Integer) | bit(Class::Float),
            Self::Number => NUMBERS,
            Self::Text => bit(Class::Text),
            Self::Timestamp => bit(Class::Timestamp),
            Self::Date => bit(Class::Date),
            Self::Time => bit(Class::Time),
            Self::Any => ANY,
        }
    }

    /// How its cells are written. Text formats leave a number in a column of integers as it is.
    pub fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Int | Self::Number => Kind::Int,
            Self::Float => Kind::Float,
            Self::Text | Self::Any => Kind::Text,
            Self::Timestamp => Kind::Timestamp,
            Self::Date => Kind::Date,
            Self::Time => Kind::Time,
        }
    }

    /// What a policy calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float | Self::Number => "float",
            Self::Text | Self::Any => "varchar",
            Self::Timestamp => "timestamp",
            Self::Date => "date",
            Self::Time => "time",
        }
    }
}
