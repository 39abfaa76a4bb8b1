//! How far each source has come in the catalog and in each database, and what a commit must record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::model::{
    Checkpoint, Commit, DatabaseCommit, DatabaseRecords, FilePosition, Floor, Ledger, Position,
    Result, Stream,
};
use crate::sink::catalog::Catalog;

pub(super) struct Progress {
    pub ledger: Ledger,
    /// `None` if rows and catalog commit as one. Its loads go into the ledger when that is first used.
    records: Option<DatabaseRecords>,

    pub marks: Arc<HashSet<String>>,
    cursors: HashMap<Stream, Cursor>,
    changed_loads: BTreeSet<usize>,
    /// The databases that have changed since the last commit, each with the loads that did it.
    touched: BTreeMap<String, (BTreeSet<usize>, DatabaseCommit)>,
}

#[derive(Default)]
struct Cursor {
    /// What the catalog has.
    stored: Option<u64>,
    /// Where the uncommitted messages end.
    next: Option<u64>,
    floor: Option<Arc<Floor>>,
}

impl Progress {
    pub fn new(ledger: Ledger, mut records: Option<DatabaseRecords>) -> Self {
        let marks = records.as_mut().map(|records| std::mem::take(&mut records.marks));
        Self {
            ledger,
            records,

            marks: Arc::new(marks.unwrap_or_default()),
            cursors: HashMap::default(),
            changed_loads: BTreeSet::new(),
            touched: BTreeMap::new(),
        }
    }

    pub fn commits_databases_apart(&self) -> bool {
        self.records.is_some()
    }

    /// Takes in the loads that are new or changed.
    pub fn read_loads(&mut self, catalog: &mut dyn Catalog) -> Result<()> {
        for load in catalog.loads()? {
            self.ledger.add(None, load);
        }
        for (database, load) in self.records.iter_mut().flat_map(|records| records.loads.drain(..))
        {
            self.ledger.add(Some(&database), load);
        }
        Ok(())
    }

    pub fn offset(&mut self, catalog: &mut dyn Catalog, stream: &Stream) -> Result<Option<u64>> {
        let stored = catalog.offset(stream)?;
        self.cursors.entry(stream.clone()).or_default().stored = stored;
        Ok(stored)
    }

    /// A database is ahead if its offset is in what is `left` of the stream.
    pub fn floor(&mut self, stream: &Stream, left: RangeInclusive<u64>) -> Option<Arc<Floor>> {
        let key = stream.key();
        let mut floor = Floor { catalog: *left.start(), ..Floor::default() };
        for (database, of, next) in self.records.iter().flat_map(|all| &all.offsets) {
            if *of == key && left.contains(next) && *next > floor.catalog {
                floor.databases.insert(database.clone(), *next);
            }
        }
        let cursor = self.cursors.entry(stream.clone()).or_default();
        cursor.floor = (!floor.databases.is_empty()).then(|| Arc::new(floor));
        cursor.floor.clone()
    }

    /// What a database is to commit with its rows.
    pub fn database(&mut self, name: &str) -> &mut DatabaseCommit {
        &mut self.touched.entry(name.to_owned()).or_default().1
    }

    /// Notes that a database has changed, and that it has any load up to a checkpoint.
    pub fn touch(&mut self, database: &str, load: Option<(usize, &Checkpoint)>) {
        if !self.commits_databases_apart() {
            return;
        }
        let (loads, _) = self.touched.entry(database.to_owned()).or_default();
        if let Some((index, checkpoint)) = load {
            loads.insert(index);
            let reached = self.ledger.loads[index].reached.entry(database.to_owned()).or_default();
            if checkpoint.mark() >= reached.mark() {
                *reached = checkpoint.clone();
            }
        }
    }

    /// Notes that all up to `position` is written.
    pub fn advance(
        &mut self,
        catalog: Option<&mut dyn Catalog>,
        position: &Position,
    ) -> Result<()> {
        match position {
            Position::None => {}
            Position::Offsets(offsets) => {
                for (stream, next) in offsets {
                    self.cursors.entry(stream.clone()).or_default().next = Some(*next);
                }
            }
            Position::File(FilePosition { load, checkpoint, end, samples, messages }) => {
                self.ledger.advance(*load, checkpoint, *end);
                let state = &mut self.ledger.loads[*load];
                state.record.messages = state.record.messages.max(*messages);
                if let Some(catalog) = catalog.filter(|_| !samples.is_empty()) {
                    catalog.add_samples(state.number(), samples)?;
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
        let mut commit = Commit { databases: BTreeMap::new() };
        for (name, (loads, mut part)) in std::mem::take(&mut self.touched) {
            part.loads.extend(loads.into_iter().map(|load| self.ledger.stored(load, Some(&name))));
            for (stream, cursor) in &self.cursors {
                let ahead = cursor.floor.as_ref().map_or(0, |floor| floor.of(&name));
                part.offsets.extend(cursor.next.map(|next| (stream.key(), next.max(ahead))));
            }
            commit.databases.insert(name, part);
        }
        let mut offsets = Vec::new();
        for (stream, cursor) in &mut self.cursors {
            let Some(next) = cursor.next.take() else { continue };
            if let Some(catalog) = &mut catalog {
                catalog.set_offset(stream, cursor.stored.replace(next), next)?;
            }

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
