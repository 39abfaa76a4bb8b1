//! How far each source has come in the catalog and in each database, and what a commit must record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::model::{
    Commit, DatabaseCommit, DatabaseRecords, FilePosition, Floor, Ledger, OffsetStep, Position,
    Result, Stream,
};
use crate::sink::catalog::Catalog;

pub(super) struct Progress {
    pub ledger: Ledger,
    /// `None` if rows and catalog commit as one. Its loads go into the ledger when that is first used.
    records: Option<DatabaseRecords>,
    has_read_databases: bool,
    pub marks: Arc<HashSet<String>>,
    cursors: HashMap<Stream, Cursor>,
    changed_loads: BTreeSet<usize>,
    /// The databases that have changed since the last commit, each with the loads that did it.
    touched: BTreeMap<String, (BTreeSet<usize>, DatabaseCommit)>,
    is_catalog_first: bool,
    /// Rejects or the session's memory have changed since the last commit.
    pub has_catalog_changes: bool,
}

#[derive(Default)]
struct Cursor {
    /// What the catalog has.
    stored: Option<u64>,
    /// Where the uncommitted messages begin and end.
    start: Option<u64>,
    next: Option<u64>,
    floor: Option<Arc<Floor>>,
}

impl Progress {
    pub fn new(ledger: Ledger, mut records: Option<DatabaseRecords>) -> Self {
        let marks = records.as_mut().map(|records| std::mem::take(&mut records.marks));
        Self {
            ledger,
            records,
            has_read_databases: false,
            marks: Arc::new(marks.unwrap_or_default()),
            cursors: HashMap::default(),
            changed_loads: BTreeSet::new(),
            touched: BTreeMap::new(),
            is_catalog_first: false,
            has_catalog_changes: false,
        }
    }

    pub fn commits_databases_apart(&self) -> bool {
        self.records.is_some()
    }

    pub fn claim_loads(&mut self, catalog: &mut dyn Catalog, head: &[u8]) -> Result<()> {
        for load in catalog.claim_loads(&self.ledger.identity, head)? {
            self.ledger.add(None, load);
        }
        let Some(records) = self.records.as_mut().filter(|_| !self.has_read_databases) else {
            return Ok(());
        };
        self.has_read_databases = true;
        for (database, load) in std::mem::take(&mut records.loads) {
            self.ledger.add(Some(&database), load);
        }
        for (load, database) in
            catalog.replay_log().map_or(Ok(Vec::new()), |log| log.databases())?
        {
            self.ledger.add_replay(&load, database);
        }
        Ok(())
    }

    pub fn offset(&mut self, catalog: &mut dyn Catalog, stream: &Stream) -> Result<Option<u64>> {
        let stored = catalog.offset(stream)?;
        self.cursors.entry(stream.clone()).or_default().stored = stored;
        Ok(stored)
    }

    /// A database is ahead if its last commit began by `start`, and ended after it.
    pub fn floor(&mut self, stream: &Stream, start: Option<u64>) -> Option<Arc<Floor>> {
        let key = stream.key();
        let mut floor = Floor { catalog: start.unwrap_or(0), ..Floor::default() };
        for (database, of, OffsetStep(from, next)) in self.records.iter().flat_map(|all| &all.steps)
        {
            if *of == key && *from <= start && start < Some(*next) {
                floor.databases.insert(database.clone(), *next);
            }
        }
        let cursor = self.cursors.entry(stream.clone()).or_default();
        cursor.start = start;
        cursor.floor = (!floor.databases.is_empty()).then(|| Arc::new(floor));
        cursor.floor.clone()
    }

    /// What a database is to commit with its rows.
    pub fn database(&mut self, name: &str) -> &mut DatabaseCommit {
        &mut self.touched.entry(name.to_owned()).or_default().1
    }

    /// Notes that all up to `position` is written, and which databases have got rows of its chunk.
    pub fn advance(
        &mut self,
        catalog: Option<&mut dyn Catalog>,
        position: &Position,
        mut databases: Vec<String>,
    ) -> Result<()> {
        if !self.commits_databases_apart() {
            databases.clear();
        }
        for name in &databases {
            self.database(name);
        }
        match position {
            Position::None => {}
            Position::Offsets(offsets) => {
                for (stream, next) in offsets {
                    self.cursors.entry(stream.clone()).or_default().next = Some(*next);
                }
            }
            Position::File(FilePosition { load, checkpoint, end }) => {
                let state = &mut self.ledger.loads[*load];
                self.is_catalog_first |= !state.refilling.is_empty();
                for name in databases {
                    state.reached.insert(name.clone(), checkpoint.clone());
                    self.touched.entry(name).or_default().0.insert(*load);
                }
                if let Some(log) = catalog.and_then(Catalog::replay_log).filter(|_| end.is_some()) {
                    for name in &state.refilled {
                        log.forget_database(&state.id, name)?;
                    }
                }
                state.advance(checkpoint);
                if let Some(end) = end {
                    self.ledger.finish(*load, *end);
                }
                self.changed_loads.insert(*load);
            }
        }
        Ok(())
    }

    pub fn change_loads(&mut self, loads: impl IntoIterator<Item = usize>) {
        self.changed_loads.extend(loads);
    }

    /// Puts the positions into the catalog's transaction. Gives the rest of the commit, and the
    /// offsets that it will have reached.
    pub fn record(
        &mut self,
        mut catalog: Option<&mut dyn Catalog>,
    ) -> Result<(Commit, Vec<(Stream, u64)>)> {
        let is_catalog_first = std::mem::take(&mut self.is_catalog_first);
        let mut commit = Commit { is_catalog_first, databases: BTreeMap::new() };
        for (name, (loads, mut part)) in std::mem::take(&mut self.touched) {
            part.loads.extend(loads.into_iter().map(|load| self.ledger.stored(load, Some(&name))));
            for (stream, cursor) in &self.cursors {
                let ahead = cursor.floor.as_ref().map_or(0, |floor| floor.of(&name));
                let step = cursor.next.map(|next| OffsetStep(cursor.start, next.max(ahead)));
                part.steps.extend(step.map(|step| (stream.key(), step)));
            }
            commit.databases.insert(name, part);
        }
        // Where the catalog would commit for nothing else, that would double the wait for the disk.
        let is_free = std::mem::take(&mut self.has_catalog_changes) || self.records.is_none();
        let mut offsets = Vec::new();
        for (stream, cursor) in &mut self.cursors {
            let Some(next) = cursor.next.take() else { continue };
            if let Some(catalog) = catalog.as_mut().filter(|_| is_free || stream.is_durable()) {
                catalog.set_offset(stream, cursor.stored.replace(next), next)?;
            }
            cursor.start = Some(next);
            offsets.push((stream.clone(), next));
        }
        if let Some(catalog) = catalog {
            for load in std::mem::take(&mut self.changed_loads) {
                catalog.save_load(&self.ledger.stored(load, None))?;
            }
        }
        Ok((commit, offsets))
    }
}
