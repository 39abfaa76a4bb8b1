//! What a store has loaded, so that a table gets the rows of a message once.
//!
//! A load is one pass of one plan over a text, from its start to a checkpoint. Each table that has
//! its rows is a [`Holding`], which is kept beside that table and goes with it.
//!
//! No commit spans SQLite's databases. Each records, with its rows, the checkpoint that it has
//! reached. The catalog commits last, and also records where each of the others then was. So one
//! that is ahead of the catalog committed just before a kill, and one that is behind was restored.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Checkpoint, Form, TableName};

/// How many earlier, shorter versions of a growing file are recognised.
const KEPT_ENDS: usize = 64;

/// What a load makes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is loaded from its start.
    New,
    /// An unfinished load goes on from this byte.
    Resumed(u64),
    /// It was loaded up to this byte, and the rest is added.
    Grown(u64),
    /// It is read again, for the tables and policies that lacked its rows.
    Refilled,
    /// All of it was loaded before.
    Known,
    /// It is what an earlier load read from a pipe, and left in its spool.
    Recovered,
    /// It could not be read to its end, or it would have doubled rows.
    Unreadable,
}

/// A table has the rows that a policy gave in a load.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub load: String,
    pub table: TableName,
    pub policy: String,
    /// The end of the last message whose reject a replay has mended into it.
    pub replayed: u64,
}

impl Holding {
    /// In place of a load: any source. Its policy is then that of [`writer`](Self::writer).
    pub const ANY_SOURCE: &str = "*";
    /// In place of a load and of a policy, or of a table too. Format 1 did not record which tables a
    /// load filled, so each table that was there at the upgrade may have rows of any.
    pub const FORMAT_1: &str = "";

    /// In place of a load. Its policy then tells the name that has made the table.
    pub const NAME: &str = "name";

    /// For a policy's own rows, or for those of its rollup with this label.
    pub fn writer(signature: &rowcast::Signature, rollup: Option<&str>) -> String {
        let rollup = rollup.map(|label| format!(", rolled up every {label}")).unwrap_or_default();
        format!("{} into {}{rollup}", signature.key, signature.destination)
    }

    pub fn of_format_1(table: TableName) -> Self {
        Self {
            load: Self::FORMAT_1.to_owned(),
            table,
            policy: Self::FORMAT_1.to_owned(),
            replayed: 0,
        }
    }
}

/// The hash of a message, with how many messages it stands for; or with 0, the hash of a long run.
pub(crate) type Sample = (u64, u32);

/// A row of `_rowcast_loads`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredLoad {
    pub id: String,
    /// A hash of its policies' signatures, and of the settings that choose its rows.
    pub identity: String,
    pub record: LoadRecord,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PolicyRecord {
    /// `None` in format 1.
    pub destination: Option<String>,
    /// The hash of each variable that it used, and of each flag that changes what a message is.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LoadRecord {
    /// For people: a load is never known by its path.
    pub file: String,
    pub fingerprint: String,
    /// In microseconds.
    pub received: i64,
    /// It is of a run with `--again` that has not yet ended, and that the same command continues.
    pub is_again: bool,
    pub checkpoint: Checkpoint,
    /// `None` in format 1.
    #[serde(default)]
    pub form: Option<Form>,
    /// That of its files. Each format has rows of its own.
    #[serde(default)]
    pub file_format: String,
    #[serde(default)]
    pub policies: BTreeMap<String, PolicyRecord>,
    /// The `--dbms` and the `--table` of a load of format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination_flags: Option<[Option<String>; 2]>,
    /// Only the catalog has the rest.
    #[serde(default)]
    pub is_finished: bool,
    #[serde(default)]
    pub databases: BTreeMap<String, u64>,
    /// The length and hash of each version of the file that was read to its end.
    #[serde(default)]
    pub ends: Vec<(u64, u64)>,
    /// By database, table and policy: the mark of the checkpoint after its last row.
    #[serde(default)]
    pub tables: BTreeMap<String, BTreeMap<String, BTreeMap<String, u64>>>,
    /// How many messages its sample is of.
    #[serde(default)]
    pub messages: u64,
}

#[derive(Default)]
pub(crate) struct LoadState {
    pub id: String,
    pub identity: String,
    /// The catalog's.
    pub record: LoadRecord,
    /// Each database's own checkpoint.
    pub reached: BTreeMap<String, Checkpoint>,
}

impl LoadState {
    /// What a store's samples know it by.
    pub fn number(&self) -> i64 {
        XxHash3_64::oneshot(self.id.as_bytes()).cast_signed()
    }

    /// The mark up to which a database has its rows, in any table that holds some.
    pub fn mark_in(&self, database: &str) -> u64 {
        let reached = self.reached.get(database).cloned().unwrap_or_default();
        let is_behind =
            self.record.databases.get(database).is_some_and(|&given| reached.offset < given);
        if is_behind { reached.mark() } else { reached.mark().max(self.record.checkpoint.mark()) }
    }

    pub fn furthest(&self) -> &Checkpoint {
        let catalog = &self.record.checkpoint;
        let all = self.reached.values().chain([catalog]);
        all.max_by_key(|checkpoint| checkpoint.offset).unwrap_or(catalog)
    }

    /// Each table and policy that it had rows for, with the mark after the last of them.
    pub fn given(&self) -> impl Iterator<Item = (TableName, &str, u64)> {
        self.record.tables.iter().flat_map(|(database, tables)| {
            tables.iter().flat_map(move |(table, policies)| {
                policies.iter().map(move |(policy, mark)| {
                    ((database.clone(), table.clone()), policy.as_str(), *mark)
                })
            })
        })
    }

    pub fn give(&mut self, (database, table): TableName, policy: String, mark: u64) {
        let given = self
            .record
            .tables
            .entry(database)
            .or_default()
            .entry(table)
            .or_default()
            .entry(policy)
            .or_default();
        *given = mark.max(*given);
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// That of the files which this job writes, if any.
    pub file_format: String,
    /// Of the tables that its destination is for.
    pub patterns: Vec<String>,
    pub loads: Vec<LoadState>,
    /// The ids of the loads that this run has worked on.
    pub started: HashSet<String>,
    by_id: HashMap<String, usize>,
    by_number: HashMap<i64, usize>,
    by_head: HashMap<(usize, u64), BTreeSet<usize>>,
    head_lengths: BTreeSet<usize>,
    /// Each that some load has.
    pub forms: Vec<Option<Form>>,
}

impl Ledger {
    pub fn new(file_format: String, patterns: Vec<String>, started: HashSet<String>) -> Self {
        Self { file_format, patterns, started, ..Self::default() }
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn find_number(&self, number: i64) -> Option<usize> {
        self.by_number.get(&number).copied().filter(|&index| self.is_of_this_format(index))
    }

    fn is_of_this_format(&self, index: usize) -> bool {
        self.loads[index].record.file_format == self.file_format
    }

    /// The place of a load, which is added if it is new.
    pub fn index_of(&mut self, id: &str, identity: &str) -> usize {
        *self.by_id.entry(id.to_owned()).or_insert_with(|| {
            let load = LoadState {
                id: id.to_owned(),
                identity: identity.to_owned(),
                ..LoadState::default()
            };
            self.by_number.insert(load.number(), self.loads.len());
            self.loads.push(load);
            self.loads.len() - 1
        })
    }

    /// Takes in a database's record, or with `None` the catalog's. The catalog's come first.
    pub fn add(&mut self, database: Option<&str>, StoredLoad { id, identity, record }: StoredLoad) {
        let index = self.index_of(&id, &identity);
        let head = record.checkpoint.head;
        let load = &mut self.loads[index];
        match database {
            None => load.record = record,
            Some(database) => {
                load.reached.insert(database.to_owned(), record.checkpoint.clone());
                if record.checkpoint.mark() > load.record.checkpoint.mark() {
                    let LoadRecord { checkpoint, databases, ends, tables, messages, .. } =
                        std::mem::take(&mut load.record);
                    load.record =
                        LoadRecord { checkpoint, databases, ends, tables, messages, ..record };
                }
            }
        }
        self.add_head(index, head);
    }

    fn add_head(&mut self, index: usize, head: (usize, u64)) {
        self.head_lengths.insert(head.0);
        self.by_head.entry(head).or_default().insert(index);
        if !self.forms.contains(&self.loads[index].record.form) {
            self.forms.push(self.loads[index].record.form);
        }
    }

    /// The loads whose files start like `head`, the shortest first.
    pub fn candidates(&self, head: &[u8]) -> Vec<usize> {
        let lengths = self.head_lengths.range(1..head.len() + 1);
        let heads = lengths.map(|&length| (length, XxHash3_64::oneshot(&head[..length])));
        let mut candidates: Vec<usize> =
            heads.filter_map(|head| self.by_head.get(&head)).flatten().copied().collect();
        candidates.retain(|&index| self.is_of_this_format(index));
        candidates.sort_by_key(|&index| (self.loads[index].furthest().offset, index));
        candidates.dedup();
        candidates
    }

    /// The loads of which a text with this length and hash was an earlier version.
    pub fn with_end(&self, end: (u64, u64)) -> impl Iterator<Item = usize> {
        let has_end = move |&index: &usize| {
            self.loads[index].record.ends.contains(&end) && self.is_of_this_format(index)
        };
        (0..self.loads.len()).filter(has_end)
    }

    /// Notes that all up to a checkpoint is written; and with an `end`, that a text of that length and
    /// hash was read whole.
    pub fn advance(&mut self, index: usize, checkpoint: &Checkpoint, end: Option<(u64, u64)>) {
        let record = &mut self.loads[index].record;
        record.checkpoint = checkpoint.clone();
        record.is_finished = end.is_some();
        let new = end.filter(|end| !record.ends.contains(end));
        record.ends.extend(new);
        record.ends.drain(..record.ends.len().saturating_sub(KEPT_ENDS));
        self.add_head(index, checkpoint.head);
    }

    /// Notes that the run has ended, and gives the loads that this changes.
    pub fn end_run(&mut self) -> Vec<usize> {
        let mut changed = Vec::new();
        for (index, LoadState { id, record, .. }) in self.loads.iter_mut().enumerate() {
            if record.is_again && record.is_finished && self.started.contains(id) {
                record.is_again = false;
                changed.push(index);
            }
        }
        changed
    }

    /// What a database is to record of a load, or with `None` the catalog.
    pub fn stored(&mut self, index: usize, database: Option<&str>) -> StoredLoad {
        let LoadState { id, identity, record, reached } = &mut self.loads[index];
        let record = match database.and_then(|name| reached.get(name)) {
            Some(checkpoint) => LoadRecord {
                file: record.file.clone(),
                fingerprint: record.fingerprint.clone(),
                received: record.received,
                is_again: record.is_again,
                checkpoint: checkpoint.clone(),
                form: record.form,
                policies: record.policies.clone(),
                destination_flags: record.destination_flags.clone(),
                ..LoadRecord::default()
            },
            None => {
                for (name, checkpoint) in &*reached {
                    let given = record.databases.entry(name.clone()).or_default();
                    *given = checkpoint.offset.max(*given);
                }
                record.clone()
            }
        };
        StoredLoad { id: id.clone(), identity: identity.clone(), record }
    }
}
