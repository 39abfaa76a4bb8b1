//! How a row's cells are made.

use super::{Bring, Condition, Path, Start, Statement};
use crate::value::blob::Decoding;
use crate::value::{ColumnType, Value};

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// The first that applies is used.
    pub alternatives: Vec<Definition>,
    /// Whether rows can differ in the alternative that they take.
    pub varies: bool,
}

#[derive(Debug)]
pub(crate) struct Definition {
    pub dbms: Option<String>,
    pub table: Option<String>,
    pub condition: Option<Condition>,
    pub script: Vec<Statement>,
    pub action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// A control entry: it is there for its script.
    Nothing,
    Cell(CellRule),
    Star(Star),
}

#[derive(Debug)]
pub(crate) struct CellRule {
    pub source: Source,
    /// `None`: each value has the type that a listed key of `*` would.
    pub column_type: Option<ColumnType>,
    pub missing: Missing,
    pub apply: Option<Apply>,
    pub blob: Option<BlobRule>,
}

#[derive(Debug)]
pub(crate) enum Source {
    Bring { bring: Bring, probe: Option<u32> },
    Constant(Constant),
}

/// A value that already has its column's type.
#[derive(Clone, Debug)]
pub(crate) enum Constant {
    Value(Value<'static>),
    Text(String),
    /// The time at which the message was received.
    Now,
}

/// What a bring that finds nothing gives.
#[derive(Debug)]
pub(crate) enum Missing {
    Reject,
    Null,
    /// This also stands for null and `""`.
    Default(Constant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Apply {
    EpochToDatetime,
    JsonDump,
}

impl Apply {
    pub fn as_str(self) -> &'static str {
        match self {
            Apply::EpochToDatetime => "epoch_to_datetime",
            Apply::JsonDump => "json_dump",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BlobRule {
    pub decoding: Decoding,
    pub extension: Option<String>,
}

/// Columns that the data names.
#[derive(Debug)]
pub(crate) enum Star {
    /// Every key. Those in `listed` are typed as listed keys are.
    Every {
        start: Start,
        listed: Vec<String>,
    },
    Listed {
        paths: Vec<Path>,
        probe: u32,
    },
    /// The tags that were gathered for this row.
    Tags,
}
