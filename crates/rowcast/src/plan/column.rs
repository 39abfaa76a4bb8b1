//! How a row's cells are made.

use super::{
    Bring, Command, Condition, Formula, Function, Gives, Ignore, Name, Path, Refinement, Slot,
    Start, Statement, Step,
};
use crate::value::blob::Decoding;
use crate::value::{Class, ColumnType, Conversion, Value};

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// The first that applies is used.
    pub alternatives: Vec<Definition>,
    /// Whether rows can differ in the alternative that they take.
    pub varies: bool,
    /// One for each alternative.
    pub shortcuts: Vec<Shortcut>,
    /// Conditions alone choose its alternative.
    pub has_only_conditions: bool,
    pub plain: Option<Plain>,
    /// It always takes its first alternative, which is stored and [has a shortcut](CellRule::has_shortcut).
    pub is_direct: bool,
}

/// The quick way to the cell of an alternative.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shortcut {
    None,
    Constant,
    Projected,
    /// With its probe.
    Brought(Way, u32),
}

/// What becomes of a value that is there and suits its column.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Way {
    Typed(Conversion),
    /// It is an epoch, in ten to this power of microseconds.
    Epoch(i64),
    /// Its only step is a pattern, and its column is text.
    Captured,
}

/// All that matters of a column that is one typed path, for a value that is there and suits it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain {
    pub slot: Slot,
    pub class: Class,
    pub is_epoch: bool,
    pub conversion: Conversion,
    pub probe: u32,
}

impl Column {
    /// A column that always does one thing.
    pub fn only(name: &str, action: Action) -> Self {
        let definition = Definition {
            dbms: None,
            table: None,
            condition: None,
            script: Vec::new(),
            action,
            names: StarNames::default(),
            is_stored: true,
        };
        Self::new(name, vec![definition])
    }

    /// The column, for only the rows where `condition` holds.
    pub fn when(mut self, condition: Condition) -> Self {
        self.alternatives[0].condition = Some(condition);
        Self::new(&self.name, self.alternatives)
    }

    pub fn new(name: &str, alternatives: Vec<Definition>) -> Self {
        let unconditional = alternatives.first().filter(|first| {
            first.dbms.is_none()
                && first.table.is_none()
                && first.condition.is_none()
                && !first.may_be_ignored()
        });
        let only_rule = unconditional
            .filter(|unconditional| unconditional.script.is_empty() && unconditional.is_stored)
            .and_then(|unconditional| match &unconditional.action {
                Action::Cell(rule) => Some(rule),
                _ => None,
            });
        let shortcut = |definition: &Definition| match &definition.action {
            Action::Cell(rule) if definition.is_stored => rule.shortcut().unwrap_or(Shortcut::None),
            _ => Shortcut::None,
        };
        Self {
            name: name.to_owned(),
            varies: unconditional.is_none(),
            shortcuts: alternatives.iter().map(shortcut).collect(),
            has_only_conditions: alternatives
                .iter()
                .all(|it| it.dbms.is_none() && it.table.is_none() && it.script.is_empty()),
            plain: only_rule.and_then(CellRule::plain),
            is_direct: only_rule.is_some_and(CellRule::has_shortcut),
            alternatives,
        }
    }

    /// The rules of its alternatives that make one cell with its name.
    pub fn rules(&self) -> impl Iterator<Item = &CellRule> {
        self.alternatives.iter().filter_map(|definition| match &definition.action {
            Action::Cell(rule) => Some(rule),
            _ => None,
        })
    }

    /// That of its first alternative, if it is a declared column.
    pub fn declared_type(&self) -> Option<ColumnType> {
        self.rules().next()?.column_type
    }

    pub fn is_stored(&self) -> bool {
        self.alternatives.iter().any(|definition| definition.is_stored)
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

impl Action {
    /// The rule of its one cell, if it has just one.
    pub fn rule(&self) -> Option<&CellRule> {
        match self {
            Action::Cell(rule) => Some(rule),
            Action::Star(Star::Named { rule, .. }) => Some(rule),
            _ => None,
        }
    }
}

impl CellRule {
    /// Whether it is computed or looked up, and a value that suits its type stays as it is.
    pub fn has_shortcut(&self) -> bool {
        let refinement = self.refinement.as_deref();
        self.blob.is_none()
            && self.apply.is_none()
            && match &self.source {
                Source::Computed(_) => refinement.is_none_or(Refinement::leaves_numbers),
                Source::Bring { bring, .. } => bring.has_lookup && refinement.is_none(),
                _ => false,
            }
    }

    fn shortcut(&self) -> Option<Shortcut> {
        let probe = match (&self.source, &self.refinement) {
            (Source::Constant(_), None) => return Some(Shortcut::Constant),
            (Source::Projected(..), None) => return Some(Shortcut::Projected),
            (Source::Bring { bring, probe }, _)
                if bring.gives != Gives::Any && self.blob.is_none() =>
            {
                (*probe)?
            }
            _ => return None,
        };
        let class = self.column_type?.class;
        let is_epoch = self.apply == Some(Apply::EpochToDatetime);
        let way = match self.refinement.as_deref() {
            None => Way::Typed(Conversion::to(class, is_epoch)),
            Some(refinement) if refinement.preserves_valid_values() => {
                Way::Typed(Conversion::to(class, is_epoch))
            }
            Some(refinement) if !refinement.has_only_steps_and_clock() => return None,
            Some(Refinement { steps, clock, .. }) => match (class, &steps[..], clock) {
                (Class::Text, [Step::Regex(_)], None) => Way::Captured,
                (
                    Class::Timestamp,
                    [Step::EpochToDatetime] | [Step::Long, Step::EpochToDatetime],
                    None,
                ) => Way::Typed(Conversion::Epoch),
                (Class::Timestamp, [], Some(clock)) => Way::Epoch(clock.unit?),
                _ => return None,
            },
        };
        Some(Shortcut::Brought(way, probe))
    }

    pub fn plain(&self) -> Option<Plain> {
        let Source::Bring { bring, probe } = &self.source else { return None };
        let changes_values =
            self.refinement.as_ref().is_some_and(|refinement| !refinement.preserves_valid_values());
        if self.blob.is_some() || changes_values {
            return None;
        }
        let class = self.column_type?.class;
        let is_epoch = self.apply == Some(Apply::EpochToDatetime);
        let conversion = Conversion::to(class, is_epoch);
        Some(Plain { slot: bring.slot?, class, is_epoch, conversion, probe: (*probe)? })
    }
}

#[derive(Debug)]
pub(crate) struct Definition {
    pub dbms: Option<String>,
    pub table: Option<String>,
    pub condition: Option<Condition>,
    pub script: Vec<Statement>,
    pub action: Action,
    pub names: StarNames,
    /// If not, its value is only for other columns to use.
    pub is_stored: bool,
}

/// How the columns of a `*` are named, and which are left out.
#[derive(Debug, Default)]
pub(crate) struct StarNames {
    pub prefix: Option<String>,
    pub excluded: Option<regex::Regex>,
    /// For people.
    pub text: String,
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
    /// With one, `apply` is among its steps.
    pub refinement: Option<Box<Refinement>>,
}

#[derive(Debug)]
pub(crate) enum Source {
    Bring {
        bring: Bring,
        probe: Option<u32>,
    },
    Constant(Constant),
    Computed(Box<Formula>),
    /// A dialect's, with what makes it fit its column. It never fails: what does not fit is NULL.
    Projected(Box<Formula>, Option<Function>),
}

impl Source {
    /// The bring that it is, or that stands for its expression.
    pub fn bring(&self) -> Option<&Bring> {
        match self {
            Self::Bring { bring, .. } => Some(bring),
            Self::Computed(formula) => Some(&formula.summary),
            Self::Constant(_) | Self::Projected(..) => None,
        }
    }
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

#[derive(Debug)]
pub(crate) struct BlobRule {
    /// Of pixels, the extension decides the format.
    pub decoding: Decoding,
    pub extension: Name,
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
    /// One column, whose name the data gives.
    Named {
        name: Name,
        rule: Box<CellRule>,
    },
    /// The reading's own keys as they are spelled, sorted. Each number is a float, and each value
    /// has its spelling as a note.
    Fields {
        except: Vec<String>,
    },
}
