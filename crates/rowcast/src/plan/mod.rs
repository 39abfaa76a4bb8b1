//! What every dialect compiles to. It is immutable, and holds no syntax.

mod blueprint;
mod client;
mod column;
mod expr;
mod function;
mod key;
mod key_table;
mod lookup;
mod path;
mod payload;
mod refinement;
mod rollup;
mod script;
mod selector;
mod series;
mod test;
mod topic;
mod window;

pub(crate) use crate::files::{
    Codec, FileFormat, FileLimit, FileSettings, Naming, PathPart, RecordSchema,
};
pub(crate) use blueprint::{Blueprint, Transfer};
pub use client::Client;
pub(crate) use column::{
    Action, Apply, BlobRule, CellRule, Column, Constant, Definition, Missing, Plain, Shortcut,
    Source, Star, StarNames, Way,
};
pub(crate) use expr::{Comparison, Condition, Expr, Formula, Operator, Recall, RecallKind};
pub(crate) use function::{Function, Math, Summary, TextFunction};
pub use key::{Key, OnConflict};
pub(crate) use lookup::{Lookup, LookupTable};
pub(crate) use path::{Base, Bring, Gives, Hop, Path, Place, Slot, Start, Term, Walk};
pub(crate) use payload::{CsvOptions, Decoding, HeaderOption, Needs, PayloadRule};
pub use payload::{Format, Precision};
pub(crate) use refinement::{Addition, Derived, Literal, OnError, Refinement, Step};
pub use rollup::Merge;
pub(crate) use rollup::{Measure, Reducer, Rollup, RollupShape};
pub(crate) use script::{Command, Ignore, Statement};
pub(crate) use selector::Selector;
pub(crate) use series::{
    CLOCK_SLOT, Computation, Deadband, INPUT_SLOT, MemoryRule, MemoryShape, OnChange,
};
pub(crate) use test::{Branch, Check, Form, Subject, Test, is_no_number};
pub(crate) use topic::TopicFilter;
pub use topic::{topic_filter, topic_matches};
pub(crate) use window::{Aggregate, Length};

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Diagnostic, Location};
use crate::value::unpack::ByteSpelling;

/// What counts as a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InputKind {
    /// Any JSON value, repaired if need be. A list of objects is a message for each.
    #[default]
    Values,
    /// The same, but some policy takes such a list whole.
    Lists,
    /// An object, repaired if need be.
    Objects,
    /// Any bytes, numbered in their order. What is not strict JSON has no value at any path.
    Bytes,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub input_kind: InputKind,
    /// What a `Stage` does before the policies get a message.
    pub aggregate: Option<Aggregate>,
    pub file_settings: Option<FileSettings>,
    pub clients: Vec<Client>,
    /// An imported policy is here once for each set of attributes that it can inherit.
    pub policies: Vec<Policy>,
    /// What runs on a message, in order.
    pub entries: Vec<Entry>,
    /// The parameter sets of all entries: at most this many rows for each value of a message.
    pub entry_sets: usize,
    pub has_stars: bool,
    pub memories: Vec<MemoryShape>,
    pub has_rollups: bool,
    /// Each `payload` that its policies state, once.
    pub decodings: Vec<Decoding>,
    /// A policy or a column says that its decimal mark is a comma.
    pub has_decimal_comma: bool,
    pub variables: Vec<Variable>,
    pub probes: Vec<Probe>,
    /// The [`Hop::pattern`]s from the message down to each value that is read.
    pub reads: BTreeSet<Vec<String>>,
    pub warnings: Vec<Diagnostic>,
    /// What is legal but surely wrong.
    pub lints: Vec<Diagnostic>,
    /// The MD5 of all the policy text that takes part, whatever its layout.
    pub fingerprint: String,
    /// The entries' keys and the caller's settings.
    pub identity: String,
    pub flags: serde_json::Value,
    /// One for each entry.
    pub signatures: Vec<Signature>,
    /// The variables whose values may be stored: they go into rows, or say which policies run.
    pub public_variables: BTreeSet<String>,
}

impl Program {
    /// Whether an entry is given the messages of a topic.
    pub fn takes(&self, entry: &Entry, topic: Option<&str>) -> bool {
        topic.is_none_or(|topic| {
            let gate = &self.policies[entry.policy as usize].gate;
            entry.filter.as_ref().is_none_or(|filter| filter.matches(topic))
                && gate.as_ref().is_none_or(|gate| gate.takes(topic))
        })
    }

    /// A policy, and those that it can switch to.
    pub fn reached_from(&self, first: u32) -> BTreeSet<u32> {
        let mut reached = BTreeSet::new();
        let mut open = vec![first];
        while let Some(index) = open.pop() {
            if reached.insert(index) {
                open.extend(&self.policies[index as usize].payload.imports);
            }
        }
        reached
    }

    /// Gives each policy that runs the needs of those that it can switch to.
    pub fn share_needs(&mut self) {
        for entry in 0..self.entries.len() {
            let first = self.entries[entry].policy;
            let mut needs = self.policies[first as usize].payload.needs.clone();
            for index in self.reached_from(first) {
                needs.add(&self.policies[index as usize].payload.needs);
            }
            self.policies[first as usize].payload.needs = needs;
        }
    }
}

/// What tells the rows of one of a plan's policies from those of another, whatever its text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// Its [`entry_key`](crate::Plan::entry_key).
    pub key: String,
    /// Its database and table, in words.
    pub destination: String,
    /// The MD5 of each variable that it uses, or that a policy which it imports does.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub policy: u32,
    /// The policy's id, with `#2` and so on where it is not the first entry to have it.
    pub key: String,
    pub filter: Option<TopicFilter>,
    /// The earlier entries that name the same policy. If one of them runs, this one does not.
    pub rivals: Vec<u32>,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub initial: String,
}

/// A column's bring, watched for never finding anything.
#[derive(Debug)]
pub(crate) struct Probe {
    pub policy: String,
    pub column: String,
    pub bring: String,
    pub location: Option<Location>,
    /// What becomes of a value that does not suit the column, where that is counted.
    pub fate: &'static str,
}

#[derive(Debug)]
pub(crate) struct Policy {
    pub id: String,
    /// The paths that start at the message.
    pub selector: Selector,
    /// The paths outside the columns.
    pub paths: Vec<Path>,
    pub script: Vec<Statement>,
    pub readings: Readings,
    pub condition: Option<Condition>,
    pub dbms: Name,
    pub table: Name,
    pub source: Option<Name>,
    /// One per parameter set.
    pub sets: Vec<ColumnSet>,
    /// False for a policy of control entries alone.
    pub has_columns: bool,
    /// The MD5 of what numbers a message's rows: the readings and the parameters.
    pub shape: String,
    pub record_schema: &'static RecordSchema,
    pub gate: Option<Box<Gate>>,
    /// Whether it is given each element of a list of objects, and not the list.
    pub splits_lists: bool,
    pub key: Option<Key>,
    pub payload: PayloadRule,
    pub lookups: Vec<Lookup>,
}

/// What comes before a policy looks at a message.
#[derive(Debug)]
pub(crate) struct Gate {
    /// With none, every topic.
    pub topics: Vec<TopicFilter>,
    pub excluded: Vec<TopicFilter>,
    pub decodes: Vec<Decode>,
}

impl Gate {
    pub fn takes(&self, topic: &str) -> bool {
        let any = |filters: &[TopicFilter]| filters.iter().any(|filter| filter.matches(topic));
        (self.topics.is_empty() || any(&self.topics)) && !any(&self.excluded)
    }
}

/// A string of the message that holds more of it.
#[derive(Debug)]
pub(crate) struct Decode {
    pub hops: Vec<Hop>,
    /// `None` for a string that is the JSON itself.
    pub spelling: Option<ByteSpelling>,
    pub decoding: Decoding,
    /// As the policy writes it.
    pub text: String,
}

#[derive(Debug)]
pub(crate) enum Readings {
    /// The message is the one reading.
    Message,
    At(Path),
    /// A list's elements. Where there is no list, one row has no reading.
    ListOrNone(Path),
    Built(Box<Blueprint>),
    /// What the first of these finds, of those whose start is there.
    Walks(Vec<Walk>),
    /// Top-level keys that match a pattern are cells, and gather into rows.
    Tags {
        pattern: regex::Regex,
        column: Name,
    },
}

impl Readings {
    /// The path of the list that they are the elements of.
    pub fn list(&self) -> Option<&Path> {
        if let Self::At(path) | Self::ListOrNone(path) = self { Some(path) } else { None }
    }
}

/// Where a database's, a table's or a tag's name comes from.
#[derive(Debug)]
pub(crate) enum Name {
    Fixed(String),
    Brought(Bring),
    Derived(Box<Derived>),
    Missing,
}

impl Name {
    pub fn bring(&self) -> Option<&Bring> {
        match self {
            Name::Brought(bring) => Some(bring),
            Name::Derived(derived) => Some(&derived.bring),
            Name::Fixed(_) | Name::Missing => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct ColumnSet {
    /// The paths that start at the reading. The policy's own have the same slots in every set.
    pub selector: Selector,
    pub columns: Vec<Column>,
    /// The paths that are written in them.
    pub paths: Vec<Path>,
    /// Whether an empty list of readings still gives a row.
    pub keeps_empty: bool,
    /// `None` where each cell is final as it is made.
    pub computation: Option<Box<Computation>>,
}
