//! What each database holds of each file, so that a file is loaded exactly once.
//!
//! No commit spans databases. Each records, with its rows, the checkpoint that it has reached. The
//! state database commits last, and also records where each of the others then was. So one that is
//! ahead of the state was committed just before a kill, and one that is behind has been deleted.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use rowcast::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::STATE;
use crate::error::{Error, Result};
use crate::sink::sqlite::has_table;
use crate::source::{Checkpoint, HEAD_BYTES, Splitter};

/// How many earlier, shorter versions of a growing file are recognised.
const KEPT_ENDS: usize = 64;

/// A row of `_rowcast_loads`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// For people: a load is never known by its path.
    pub file: String,
    fingerprint: String,
    /// In microseconds.
    pub received: i64,
    /// It is of a run with `--again` that has not yet ended, and that the same command continues.
    is_again: bool,
    pub checkpoint: Checkpoint,
    /// Only the state database has the rest.
    #[serde(default)]
    pub is_finished: bool,
    #[serde(default)]
    databases: BTreeMap<String, u64>,
    /// The length and hash of each version of the file that was read to its end.
    #[serde(default)]
    ends: Vec<(u64, u64)>,
}

/// A database's records, each with its load and its identity.
pub(crate) fn records(connection: &Connection) -> rusqlite::Result<Vec<(String, String, Record)>> {
    if !has_table(connection, "_rowcast_loads")? {
        return Ok(Vec::new());
    }
    let record = |row: &rusqlite::Row<'_>| {
        Ok((row.get(0)?, row.get(1)?, super::rejects::from_json(row, 2)?))
    };
    connection
        .prepare("SELECT load, identity, record FROM _rowcast_loads ORDER BY rowid")?
        .query_map([], record)?
        .collect()
}

/// Has a database say that it holds replayed rows of a load, if it holds no others.
pub(crate) fn note_presence(
    connection: &Connection,
    load: &str,
    identity: &str,
) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO _rowcast_loads VALUES (?1, ?2, ?3)";
    connection
        .execute(sql, [load, identity, &super::rejects::to_json(&Record::default())?])
        .map(drop)
}

#[derive(Default)]
pub(crate) struct Load {
    pub id: String,
    /// The state database's record.
    pub record: Record,
    reached: BTreeMap<String, Checkpoint>,
    /// The databases that lack rows from before the state's checkpoint.
    pub lagging: HashSet<String>,
    /// The databases that replays have given rows of this load.
    replayed_into: Vec<String>,
    is_of_this_run: bool,
}

impl Load {
    /// The offset up to which a database, or the state, already has all that is its.
    pub fn floor(&self, database: &str) -> u64 {
        let own = self.reached.get(database).map_or(0, |checkpoint| checkpoint.offset);
        if self.lagging.contains(database) { own } else { own.max(self.record.checkpoint.offset) }
    }

    /// Whether a database has the rows of the windows that were open at a file's end.
    pub fn has_closed(&self, database: &str, end: &Checkpoint) -> bool {
        self.reached.get(database).is_some_and(|own| own.closes_windows && own.offset >= end.offset)
    }

    /// Notes that a database has been given its rows up to `checkpoint`.
    pub fn reach(&mut self, database: &str, checkpoint: &Checkpoint) {
        self.reached.insert(database.to_owned(), checkpoint.clone());
    }

    /// Notes that all up to `checkpoint` has been given out.
    pub fn advance(&mut self, checkpoint: &Checkpoint) {
        self.record.is_finished = false;
        if checkpoint.offset >= self.record.checkpoint.offset {
            self.record.checkpoint = checkpoint.clone();
            self.lagging.clear();
        }
    }

    /// Writes the load's record for one database, inside its transaction.
    pub fn save(
        &mut self,
        connection: &Connection,
        database: &str,
        identity: &str,
    ) -> rusqlite::Result<()> {
        let record = match self.reached.get(database) {
            Some(checkpoint) => {
                let (is_finished, databases, ends) = Default::default();
                Record {
                    checkpoint: checkpoint.clone(),
                    is_finished,
                    databases,
                    ends,
                    ..self.record.clone()
                }
            }
            None => {
                self.record.databases.retain(|name, _| self.lagging.contains(name));
                for (name, checkpoint) in &self.reached {
                    self.record.databases.entry(name.clone()).or_insert(checkpoint.offset);
                }
                self.record.clone()
            }
        };
        let sql = "INSERT INTO _rowcast_loads VALUES (?1, ?2, ?3) ON CONFLICT (load) DO UPDATE \
                   SET record = ?3";
        connection
            .prepare_cached(sql)?
            .execute([&self.id, identity, &super::rejects::to_json(&record)?])
            .map(drop)
    }

    /// The databases that have less than they were given, each with what it has.
    fn behind(&self) -> impl Iterator<Item = (&String, Checkpoint)> {
        let own = |name| self.reached.get(name).cloned().unwrap_or_default();
        let loaded = self
            .record
            .databases
            .iter()
            .filter(move |(name, offset)| own(*name).offset < **offset)
            .map(|(name, _)| name);
        let replayed = self.replayed_into.iter().filter(|name| !self.reached.contains_key(*name));
        loaded.chain(replayed).map(move |name| (name, own(name)))
    }

    /// Whether it had rows, and all databases that held them are gone.
    fn is_emptied(&self) -> bool {
        self.reached.is_empty() && self.behind().next().is_some()
    }

    fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.reached.values().chain([&self.record.checkpoint])
    }

    fn furthest(&self) -> &Checkpoint {
        self.checkpoints()
            .max_by_key(|checkpoint| checkpoint.offset)
            .unwrap_or(&self.record.checkpoint)
    }
}

/// What a run makes of a file.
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
}

/// Where a file's load starts.
pub(crate) struct Start {
    pub load: usize,
    pub splitter: Splitter,
    pub outcome: Outcome,
    pub received: Timestamp,
    /// None of the load's rows is left, so its rejects are made anew with them.
    pub(crate) is_reset: bool,
}

/// The loads of one identity: the same policy ids and settings.
#[derive(Default)]
pub(crate) struct Ledger {
    pub identity: String,
    pub loads: Vec<Load>,
    by_id: HashMap<String, usize>,
    by_head: HashMap<(usize, u64), BTreeSet<usize>>,
    head_lengths: BTreeSet<usize>,
    ends: HashSet<(u64, u64)>,
}

impl Ledger {
    pub fn new(identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..Self::default() }
    }

    /// Takes in a database's records. The state's come first.
    pub fn add(&mut self, database: &str, records: Vec<(String, String, Record)>) {
        for (id, _, record) in
            records.into_iter().filter(|(_, identity, _)| *identity == self.identity)
        {
            let index = *self.by_id.entry(id.clone()).or_insert(self.loads.len());
            if index == self.loads.len() {
                self.loads.push(Load { id, ..Load::default() });
            }
            self.head_lengths.insert(record.checkpoint.head.0);
            self.by_head.entry(record.checkpoint.head).or_default().insert(index);
            let load = &mut self.loads[index];
            if database == STATE {
                self.ends.extend(&record.ends);
                load.record = record;
                continue;
            }
            load.reach(database, &record.checkpoint);
            if record.checkpoint.offset > load.record.checkpoint.offset {
                let state = std::mem::take(&mut load.record);
                load.record = Record {
                    checkpoint: state.checkpoint,
                    databases: state.databases,
                    ends: state.ends,
                    ..record
                };
            }
        }
    }

    /// Takes in that a replay gave a database rows of a load.
    pub fn add_replay(&mut self, id: &str, database: String) {
        self.by_id
            .get(id)
            .into_iter()
            .for_each(|&index| self.loads[index].replayed_into.push(database.clone()));
    }

    /// Notes that the run has ended, and gives the loads that this changes.
    pub fn end_run(&mut self) -> impl Iterator<Item = usize> {
        let ends = |load: &mut Load| {
            load.is_of_this_run
                && load.record.is_finished
                && std::mem::take(&mut load.record.is_again)
        };
        self.loads
            .iter_mut()
            .enumerate()
            .filter_map(move |(index, load)| ends(load).then_some(index))
    }

    fn candidates(&self, head: &[u8]) -> Vec<usize> {
        let heads = self
            .head_lengths
            .range(1..head.len() + 1)
            .map(|&length| (length, xxh3_64(&head[..length])));
        let mut candidates: Vec<usize> =
            heads.filter_map(|head| self.by_head.get(&head)).flatten().copied().collect();
        candidates.sort_by_key(|&index| (self.loads[index].furthest().offset, index));
        candidates
    }

    /// Those of `candidates` whose text so far is the splitter's.
    fn matching(&self, candidates: &[usize], splitter: &mut Splitter) -> Result<Vec<usize>> {
        let reaches = |&index: &usize| {
            splitter
                .reaches(self.loads[index].furthest())
                .map(|does| does.then_some(index))
                .transpose()
        };
        candidates.iter().filter_map(reaches).collect()
    }

    /// Whether this text has been loaded, wholly or in part.
    pub fn knows(&self, mut splitter: Splitter) -> Result<bool> {
        let candidates = self.candidates(splitter.head());
        Ok(self
            .matching(&candidates, &mut splitter)?
            .iter()
            .any(|&index| self.loads[index].furthest().offset > 0))
    }

    /// Notes that a file was read to its end, which has this length and hash.
    pub fn finish(&mut self, index: usize, end: (u64, u64)) {
        let Load { record, lagging, replayed_into, .. } = &mut self.loads[index];
        replayed_into.clear();
        record.is_finished = true;
        lagging.clear();
        if self.ends.insert(end) {
            record.ends.push(end);
            record.ends.drain(..record.ends.len().saturating_sub(KEPT_ENDS));
        }
        self.head_lengths.insert(record.checkpoint.head.0);
        self.by_head.entry(record.checkpoint.head).or_default().insert(index);
    }

    /// Finds the load that a file belongs to, and reads up to where that goes on. `None` for an
    /// earlier version of a file that has since been loaded further.
    pub fn start(
        &mut self,
        file: &str,
        open: &dyn Fn() -> Result<Splitter>,
        fingerprint: &str,
        now: Timestamp,
        is_again: bool,
    ) -> Result<Option<Start>> {
        let mut splitter = open()?;
        let head = splitter.head().to_vec();
        let mut candidates = self.candidates(&head);
        candidates.retain(|&index| {
            !is_again || self.loads[index].record.is_again && !self.loads[index].is_of_this_run
        });
        let has_work = |load: &Load| (!load.record.is_finished, load.behind().next().is_some());
        let known = self
            .matching(&candidates, &mut splitter)?
            .into_iter()
            .max_by_key(|&index| has_work(&self.loads[index]));
        if let (None, false) = (known, is_again) {
            let is_short = head.len() < HEAD_BYTES;
            let mut loads = candidates.iter().map(|&index| &self.loads[index]);
            let alike = loads.rfind(|load| {
                load.furthest().head == (HEAD_BYTES, xxh3_64(&head)) && !load.is_emptied()
            });
            if (is_short || alike.is_some()) && self.ends.contains(&splitter.skip_to(u64::MAX)?) {
                return Ok(None);
            } else if let Some(load) = alike {
                let (earlier, offset) = (&load.record.file, load.furthest().offset);
                let message = format!(
                    "{file} starts like {earlier}, which was loaded up to byte {offset}, but \
                     differs before that"
                );
                return Err(Error::new(
                    message,
                    "pass --again to load all of it regardless, which may double rows",
                ));
            }
        }

        let index = known.unwrap_or(self.loads.len());
        if known.is_none() {
            let record = Record { is_again, is_finished: true, ..Record::default() };
            self.loads.push(Load { id: super::fresh_id(), record, ..Load::default() });
        }
        let (from, outcome, is_reset) = self.loads[index].restart(file, fingerprint, now)?;
        if splitter.position() != from.offset {
            splitter = open()?;
            if from.offset > 0 && !splitter.reaches(&from)? {
                return Err(Error::new(
                    format!("{file} changed while it was read"),
                    "run the same command again",
                ));
            }
        }
        splitter.resume(from);
        let received = Timestamp::from_micros(self.loads[index].record.received);
        Ok(Some(Start { load: index, splitter, outcome, received, is_reset }))
    }
}

impl Load {
    /// Readies the load to go on. Gives the checkpoint to go on from, why, and whether it is reset.
    fn restart(
        &mut self,
        file: &str,
        fingerprint: &str,
        now: Timestamp,
    ) -> Result<(Checkpoint, Outcome, bool)> {
        self.lagging = self.behind().map(|(name, _)| name.clone()).collect();
        let lowest = self.behind().map(|(_, own)| own).min_by_key(|checkpoint| checkpoint.offset);
        let (is_reset, record) = (self.is_emptied(), &mut self.record);
        self.is_of_this_run = true;
        if record.is_finished || is_reset {
            (record.fingerprint, record.received) = (fingerprint.to_owned(), now.as_micros());
        } else if record.fingerprint != fingerprint {
            let message = format!(
                "the load of {file} is unfinished, and the policy has changed since it began"
            );
            let help = "finish it with the policy as it was, or pass --again to load all of the \
                        file anew, which doubles rows";
            return Err(Error::new(message, help));
        }
        record.file = file.to_owned();
        let from = lowest.clone().unwrap_or_else(|| record.checkpoint.clone());
        let outcome = match (record.is_finished, lowest, from.offset) {
            (true, Some(_), _) => Outcome::Refilled,
            (true, None, 0) => Outcome::New,
            (true, None, offset) => Outcome::Grown(offset),
            (false, _, offset) => Outcome::Resumed(offset),
        };
        if is_reset {
            (record.checkpoint, self.lagging, self.replayed_into) = Default::default();
        }
        Ok((from, outcome, is_reset))
    }
}
