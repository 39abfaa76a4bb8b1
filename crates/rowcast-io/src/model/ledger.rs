//! What a store holds of each file, so that a file is loaded exactly once.
//!
//! No commit spans SQLite's databases. Each records, with its rows, the checkpoint that it has
//! reached. The catalog commits last, and also records where each of the others then was. So one
//! that is ahead of the catalog committed just before a kill, and one that is behind was deleted.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Checkpoint, Floor};

/// How many earlier, shorter versions of a growing file are recognised.
const KEPT_ENDS: usize = 64;

/// What a load makes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is loaded from its start.
    New,
    /// An unfinished load goes on from this byte.
    Resumed(u64),
    /// It was loaded up to this byte, and the rest is added.
    Grown(u64),
    /// It is read again, for databases that were deleted.
    Refilled,
    /// All of it was loaded before.
    Known,
    /// It could not be read to its end.
    Unreadable,
}

/// A row of `_rowcast_loads`.
pub(crate) struct StoredLoad {
    pub id: String,
    /// That of the plan: its policies' ids and its settings.
    pub identity: String,
    pub record: LoadRecord,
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
    /// Only the catalog has the rest.
    #[serde(default)]
    pub is_finished: bool,
    #[serde(default)]
    pub databases: BTreeMap<String, u64>,
    /// The length and hash of each version of the file that was read to its end.
    #[serde(default)]
    pub ends: Vec<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct LoadState {
    pub id: String,
    /// The catalog's.
    pub record: LoadRecord,
    /// Each database's own checkpoint.
    pub reached: BTreeMap<String, Checkpoint>,
    /// The databases that lack rows from before the catalog's checkpoint.
    pub refilling: HashSet<String>,
    /// Those that did so when this run began the load.
    pub refilled: Vec<String>,
    /// The databases that replays have given rows of this load.
    pub replayed_into: Vec<String>,
}

impl LoadState {
    pub fn floor(&self) -> Floor {
        let catalog = self.record.checkpoint.offset;
        let reached = |name| self.reached.get(name).map_or(0, |checkpoint| checkpoint.offset);
        let ahead = self.reached.keys().filter(|name| reached(*name) > catalog);
        let databases = ahead.chain(&self.refilling).map(|name| (name.clone(), reached(name)));
        Floor { catalog, databases: databases.collect(), refilling: self.refilling.clone() }
    }

    /// Notes that all up to `checkpoint` has been written.
    pub fn advance(&mut self, checkpoint: &Checkpoint) {
        self.record.is_finished = false;
        if checkpoint.offset >= self.record.checkpoint.offset {
            self.record.checkpoint = checkpoint.clone();
            self.refilling.clear();
        }
    }

    /// The databases that have less than they were given, each with what it has.
    pub fn behind(&self) -> impl Iterator<Item = (&String, Checkpoint)> {
        let reached = |name| self.reached.get(name).cloned().unwrap_or_default();
        let given = self.record.databases.iter();
        let loaded = given.filter(move |(name, offset)| reached(*name).offset < **offset);
        let replayed = self.replayed_into.iter().filter(|name| !self.reached.contains_key(*name));
        loaded.map(|(name, _)| name).chain(replayed).map(move |name| (name, reached(name)))
    }

    /// Whether it had rows, and all databases that held them are gone.
    pub fn is_emptied(&self) -> bool {
        self.reached.is_empty() && self.behind().next().is_some()
    }

    pub fn furthest(&self) -> &Checkpoint {
        let catalog = &self.record.checkpoint;
        let all = self.reached.values().chain([catalog]);
        all.max_by_key(|checkpoint| checkpoint.offset).unwrap_or(catalog)
    }
}

/// The loads of one identity.
#[derive(Default)]
pub(crate) struct Ledger {
    pub identity: String,
    pub loads: Vec<LoadState>,
    /// The ids of the loads that this run has worked on.
    pub started: HashSet<String>,
    by_id: HashMap<String, usize>,
    by_head: HashMap<(usize, u64), BTreeSet<usize>>,
    head_lengths: BTreeSet<usize>,
    ends: HashSet<(u64, u64)>,
}

impl Ledger {
    pub fn new(identity: String, started: HashSet<String>) -> Self {
        Self { identity, started, ..Self::default() }
    }

    /// The place of a load, which is added if it is new.
    pub fn index_of(&mut self, id: &str) -> usize {
        *self.by_id.entry(id.to_owned()).or_insert_with(|| {
            self.loads.push(LoadState { id: id.to_owned(), ..LoadState::default() });
            self.loads.len() - 1
        })
    }

    /// Takes in a database's record, or with `None` the catalog's. The catalog's come first.
    pub fn add(&mut self, database: Option<&str>, StoredLoad { id, identity, record }: StoredLoad) {
        if identity != self.identity {
            return;
        }
        let index = self.index_of(&id);
        self.add_head(index, record.checkpoint.head);
        let load = &mut self.loads[index];
        let Some(database) = database else {
            self.ends.extend(&record.ends);
            load.record = record;
            return;
        };
        load.reached.insert(database.to_owned(), record.checkpoint.clone());
        if record.checkpoint.offset > load.record.checkpoint.offset {
            let LoadRecord { checkpoint, databases, ends, .. } = std::mem::take(&mut load.record);
            load.record = LoadRecord { checkpoint, databases, ends, ..record };
        }
    }

    fn add_head(&mut self, index: usize, head: (usize, u64)) {
        self.head_lengths.insert(head.0);
        self.by_head.entry(head).or_default().insert(index);
    }

    /// Takes in that a replay gave a database rows of a load.
    pub fn add_replay(&mut self, id: &str, database: String) {
        if let Some(&index) = self.by_id.get(id) {
            self.loads[index].replayed_into.push(database);
        }
    }

    /// The loads whose files start like `head`, the shortest first.
    pub fn candidates(&self, head: &[u8]) -> Vec<usize> {
        let lengths = self.head_lengths.range(1..head.len() + 1);
        let heads = lengths.map(|&length| (length, xxh3_64(&head[..length])));
        let mut candidates: Vec<usize> =
            heads.filter_map(|head| self.by_head.get(&head)).flatten().copied().collect();
        candidates.sort_by_key(|&index| (self.loads[index].furthest().offset, index));
        candidates
    }

    /// Whether a file of this length and hash was read to its end.
    pub fn has_end(&self, end: (u64, u64)) -> bool {
        self.ends.contains(&end)
    }

    /// Notes that a file was read to its end, which has this length and hash.
    pub fn finish(&mut self, index: usize, end: (u64, u64)) {
        let LoadState { record, refilling, replayed_into, .. } = &mut self.loads[index];
        replayed_into.clear();
        refilling.clear();
        record.is_finished = true;
        if self.ends.insert(end) {
            record.ends.push(end);
            record.ends.drain(..record.ends.len().saturating_sub(KEPT_ENDS));
        }
        let head = record.checkpoint.head;
        self.add_head(index, head);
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
        let LoadState { id, record, reached, refilling, .. } = &mut self.loads[index];
        record.databases.retain(|name, _| refilling.contains(name));
        for (name, checkpoint) in &*reached {
            record.databases.entry(name.clone()).or_insert(checkpoint.offset);
        }
        let record = match database.and_then(|name| reached.get(name)) {
            Some(checkpoint) => LoadRecord {
                checkpoint: checkpoint.clone(),
                is_finished: false,
                databases: BTreeMap::new(),
                ends: Vec::new(),
                ..record.clone()
            },
            None => record.clone(),
        };
        StoredLoad { id: id.clone(), identity: self.identity.clone(), record }
    }
}
