//! What a store's tables hold of one text. It is in marks: see [`Checkpoint::mark`](super::Checkpoint::mark).

use std::sync::Arc;

use foldhash::HashMap;

use super::{Holding, TableName};

#[derive(Default)]
pub(crate) struct Coverage {
    pub tables: HashMap<TableName, Held>,
    /// The ids of the loads of this text, whose rejects a new pass may settle.
    pub loads: Vec<String>,
    /// The furthest that any of those has kept its rejects.
    pub read: u64,
    /// By entry, how far one has with the same policy, settings and destination.
    pub mapped: Vec<u64>,
    /// A table is gone, and the policies have changed, so a message that was a row may now fail before
    /// it is routed.
    pub may_fail_anew: bool,
}

/// What one table holds.
#[derive(Clone, Default)]
pub(crate) struct Held {
    /// By entry: from earlier loads, and from the one that goes on.
    pub earlier: Vec<u64>,
    pub own: Vec<u64>,
    /// A message up to here that fails now may have been replayed into it.
    pub replayed: u64,
    pub conflicts: Vec<Conflict>,
}

/// Rows from the same messages that cannot be told apart from new ones.
#[derive(Clone)]
pub(crate) struct Conflict {
    /// What follows the table's name in a sentence.
    pub cause: Arc<str>,
    pub until: u64,
    /// By entry, whether it was loaded beside them.
    pub exempt: Vec<bool>,
    /// It is of a similar text, which a key sorts out.
    pub yields_to_key: bool,
}

impl Coverage {
    pub fn of(&self, table: &TableName) -> Option<&Held> {
        let any = || self.tables.get(&(Holding::FORMAT_1.to_owned(), Holding::FORMAT_1.to_owned()));
        self.tables.get(table).or_else(any)
    }

    pub fn has_conflicts(&self) -> bool {
        self.tables.values().any(|held| !held.conflicts.is_empty())
    }
}

impl Held {
    /// Up to where it has the rows of an entry.
    pub fn floor(&self, entry: usize) -> u64 {
        self.earlier[entry].max(self.own[entry])
    }
}
