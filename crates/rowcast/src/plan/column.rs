//! How a row's cells are made.

use super::{Bring, Command, Condition, Formula, Ignore, Path, Slot, Start, Statement};
use crate::value::blob::Decoding;
use crate::value::{Class, ColumnType, Value};

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// The first that applies is used.
    pub alternatives: Vec<Definition>,
    /// Whether rows can differ in the alternative that they take.
    pub varies: bool,
    pub plain: Option<Plain>,
}

/// All that matters of a column that is one typed path, for a value that is there and suits it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain {
    pub slot: Slot,
    pub class: Class,
    pub is_epoch: bool,
    pub probe: u32,
}

impl Column {
    /// A column that always does one thing.
    pub fn only(name: &str, action: Action) -> Self {
        let (dbms, table, condition, script) = Default::default();
        Self::new(name, vec![Definition { dbms, table, condition, script, action }])
    }

    /// The column, for only the rows where `condition` holds.
    pub fn when(mut self, condition: Condition) -> Self {
        self.alternatives[0].condition = Some(condition);
        Self::new(&self.name, self.alternatives)
    }

    pub fn new(name: &str, alternatives: Vec<Definition>) -> Self {
        let sure = alternatives.first().filter(|first| {
            first.dbms.is_none()
                && first.table.is_none()
                && first.condition.is_none()
                && !first.may_be_ignored()
        });
        let plain =
            sure.filter(|sure| sure.script.is_empty()).and_then(|sure| match &sure.action {
                Action::Cell(rule) => rule.plain(),
                _ => None,
            });
        Self { name: name.to_owned(), varies: sure.is_none(), plain, alternatives }
    }
}

impl Definition {
    /// Whether its script can pass it over.
    pub fn may_be_ignored(&self) -> bool {
        self.script
            .iter()
            .any(|statement| matches!(statement.command, Command::Ignore(Ignore::Attribute)))
    }
}

impl CellRule {
    pub fn plain(&self) -> Option<Plain> {
        let Source::Bring { bring, probe } = &self.source else { return None };
        let (class, is_epoch) =
            (self.column_type?.class, self.apply == Some(Apply::EpochToDatetime));
        self.blob.is_none().then_some(Plain {
            slot: bring.slot?,
            class,
            is_epoch,
            probe: (*probe)?,
        })
    }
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
    /// A value that goes with the row to its file, and is no column.
    Note(CellRule),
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
    Formula(Box<Formula>),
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
    /// The reading's own keys as they are spelled, sorted. Each number is a float, and each value
    /// has its spelling as a note.
    Fields {
        except: Vec<String>,
    },
}
