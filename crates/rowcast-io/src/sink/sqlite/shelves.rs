//! The databases of a store that is being written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use rowcast::schema::Route;
use rowcast::{Code, Position, Reject};

use super::database::{self, Database};
use super::shelf::{Shelf, replayed_rows};
use super::{
    Batch, Group, Role, Settings, database_name, database_names, database_path, table_name,
};
use crate::error::Result;
use crate::sink::state::ledger::{self, Ledger, Load};
use crate::sink::state::meta;
use crate::sink::state::rejects::to_json;
use crate::sink::writer::{Advance, Written, too_many};
use crate::source::Chunk;

/// Each takes up to three file descriptors. Rows for the others wait for the next commit.
const OPEN_DATABASES: usize = 48;
const WAITING_BYTES: usize = 16 << 20;

pub(crate) struct Shelves {
    folder: PathBuf,
    settings: Settings,
    shelves: BTreeMap<String, Shelf>,
    /// The rows of replayed rejects that databases have committed, and whose rejects are still
    /// kept.
    replayed: HashSet<String>,
    /// The databases that have committed since the state last did.
    pub done: BTreeSet<String>,
    tables: usize,
    open: usize,
    waiting_bytes: usize,
}

impl Shelves {
    /// Also tells `ledger` what each database has.
    pub fn open(folder: &Path, settings: &Settings, ledger: &mut Ledger) -> Result<Self> {
        let (mut shelves, mut replayed) = (BTreeMap::new(), HashSet::default());
        for name in database_names(folder)? {
            let Some(database) = Database::inspect(&database_path(folder, &name))? else {
                continue;
            };
            ledger.add(&name, database.with(ledger::records)?);
            replayed.extend(database.with(replayed_rows)?);
            let tables = database
                .with(database::table_names)?
                .iter()
                .map(|name| name.to_ascii_lowercase())
                .collect();
            // A killed load may have left both of these behind.
            if database.has_rollback_journal()? {
                database.use_wal()?;
            }
            let owes_indexes = database.owes_indexes()?;
            shelves.insert(name, Shelf { tables, owes_indexes, ..Shelf::default() });
        }

        let tables = shelves.values().map(|shelf| shelf.tables.len()).sum();
        let (folder, settings) = (folder.to_owned(), settings.clone());
        Ok(Self {
            folder,
            settings,
            shelves,
            replayed,
            done: BTreeSet::new(),
            tables,
            open: 0,
            waiting_bytes: 0,
        })
    }

    /// Why a table cannot be made; `None` if it is there or can be.
    pub fn refusal(&mut self, route: &Route, position: Position) -> Option<Reject> {
        let (database, table) = (database_name(&route.dbms), table_name(&route.table));
        let Settings { max_databases, max_tables, role, .. } = self.settings;
        match self.shelves.get(&*database) {
            Some(shelf) if shelf.tables.contains(&*table) => None,
            None if self.shelves.len() >= max_databases => {
                Some(too_many("databases", max_databases, route, position))
            }
            _ if self.tables >= max_tables => Some(too_many("tables", max_tables, route, position)),
            _ => {
                let is_new = role == Role::Load && !database_path(&self.folder, &database).exists();
                let new = || Shelf { has_rollback_journal: is_new, ..Shelf::default() };
                self.shelves
                    .entry(database.into_owned())
                    .or_insert_with(new)
                    .tables
                    .insert(table.into_owned());
                self.tables += 1;
                None
            }
        }
    }

    /// Writes a batch. With a load, its place and the batch's chunk, each database drops the rows
    /// that it already has. Gives the rejects with their frames.
    pub fn write(
        &mut self,
        batch: &Arc<Batch>,
        of_load: Option<(&mut Load, usize, &Chunk)>,
        written: &mut Written,
    ) -> Result<Vec<(u32, Reject)>> {
        let (mut refused, mut reached) = (Vec::new(), BTreeSet::new());
        for (index, group) in batch.groups.iter().enumerate() {
            let name = database_name(&group.route.dbms);
            let skipped = of_load.as_ref().map_or(0, |(load, _, chunk)| {
                let floor = load.floor(&name);
                match chunk.checkpoint.closes_windows && chunk.text.is_empty() {
                    true if load.has_closed(&name, &chunk.checkpoint) => group.rows.len(),
                    true => 0,
                    false => group.rows.partition_point(|&(frame, _)| chunk.end_of(frame) <= floor),
                }
            });
            let Some(&(_, first)) = group.rows.get(skipped) else { continue };
            if self.refusal(&group.route, first).is_some() {
                let rows = group.rows[skipped..].iter();
                refused.extend(rows.filter_map(|&(frame, position)| {
                    Some((frame, self.refusal(&group.route, position)?))
                }));
                continue;
            }
            let count = (group.rows.len() - skipped) as u64;
            *written
                .entry((name.to_string(), table_name(&group.route.table).into_owned()))
                .or_default() += count;
            let shelf = self.shelves.entry(name.to_string()).or_default();
            if self.settings.role == Role::Service {
                if !self.done.contains(&*name) {
                    shelf.has_rows = true;
                    let database = shelf.open(&database_path(&self.folder, &name))?;
                    for (place, cause, fix) in
                        database.insert_what_fits((group, &batch.text), &self.settings)?
                    {
                        let ((frame, position), fix) =
                            (group.rows[place], fix + "; then replay the rejects");
                        refused.push((
                            frame,
                            Reject::new(Code::RefusedRow, cause, &fix)
                                .of_row(position, &group.route.dbms),
                        ));
                    }
                }
                continue;
            }
            shelf.waiting.push((Arc::clone(batch), index, skipped));
            shelf.loads.extend(of_load.as_ref().map(|(_, place, _)| *place));
            if shelf.database.is_some() || self.open < OPEN_DATABASES {
                self.open += usize::from(shelf.database.is_none());
                shelf.flush(&database_path(&self.folder, &name), &self.settings)?;
            }
            reached.insert(name);
        }
        if Arc::strong_count(batch) > 1 {
            self.waiting_bytes += batch.bytes();
        }

        if let Some((load, _, chunk)) = of_load {
            reached.iter().for_each(|name| load.reach(name, &chunk.checkpoint));
        }
        Ok(refused)
    }

    /// Has a mark committed with a replayed row, unless it already was: then the row is there.
    pub fn mark_replayed(&mut self, route: &Route, mark: String) -> bool {
        let is_new = !self.replayed.contains(&mark);
        if let Some(shelf) = self.shelves.get_mut(&*database_name(&route.dbms)).filter(|_| is_new) {
            shelf.replayed.push(mark);
        }
        is_new
    }

    /// Has a database say, with its next commit, that it holds replayed rows of a load.
    pub fn note_replay(&mut self, database: &str, load: &str, identity: String) {
        if let Some(shelf) = self.shelves.get_mut(database) {
            shelf.replayed_loads.insert((load.to_owned(), identity));
        }
    }

    /// The committed rows that have met their key since this was last asked.
    pub fn take_conflicts(&mut self) -> u64 {
        self.shelves.values_mut().map(|shelf| std::mem::take(&mut shelf.conflicts)).sum()
    }

    /// Notes the databases whose last step in a partition went past the state's offset.
    pub fn note_ahead(&mut self, stream: &str, stored: Option<i64>) -> Result<()> {
        for (name, shelf) in &mut self.shelves {
            let database = shelf.open(&database_path(&self.folder, name))?;
            let step = database.with(|connection| meta::get(connection, &meta::offset(stream)))?;
            let step = step.and_then(|text| serde_json::from_str::<(Option<i64>, i64)>(&text).ok());
            shelf.ahead.extend(
                step.filter(|&(from, next)| from <= stored && stored < Some(next))
                    .map(|(_, next)| (stream.to_owned(), next)),
            );
        }
        Ok(())
    }

    /// Has each database that has new rows commit these steps with them.
    pub fn advance(&mut self, steps: &[Advance]) -> Result<()> {
        for shelf in self.shelves.values_mut() {
            for Advance { stream, from, next } in steps {
                if shelf.ahead.get(stream).is_some_and(|own| own > next) {
                    continue;
                }
                shelf.ahead.remove(stream);
                let step = serde_json::json!([from, next]).to_string();
                if let Some(database) = shelf.database.as_mut().filter(|_| shelf.has_rows) {
                    database.change(|connection| {
                        meta::set(connection, &meta::offset(stream), Some(&step))
                    })?;
                }
            }
        }
        Ok(())
    }

    pub fn drop_stored<'p>(
        &self,
        batch: &mut Batch,
        place: impl Fn(u32) -> Option<(&'p str, i64)>,
    ) {
        let ahead = |group: &Group| {
            Some(&self.shelves.get(&*database_name(&group.route.dbms))?.ahead)
                .filter(|ahead| !ahead.is_empty())
        };
        for group in batch.groups.extract_if(.., |group| ahead(group).is_some()).collect::<Vec<_>>()
        {
            let is_stored = |row: &Group| {
                place(row.rows[0].0).is_some_and(|(stream, offset)| {
                    ahead(row).and_then(|own| own.get(stream)).is_some_and(|&next| offset < next)
                })
            };
            batch.groups.extend(group.parts(1).filter(|row| !is_stored(row)));
        }
    }

    pub fn is_due(&self) -> bool {
        self.waiting_bytes > WAITING_BYTES
    }

    pub fn commit(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.waiting_bytes = 0;
        for (name, shelf) in &mut self.shelves {
            shelf.commit(name, &self.folder, &self.settings, ledger)?;
            self.done.extend(std::mem::take(&mut shelf.has_rows).then(|| name.clone()));
        }
        Ok(())
    }

    /// After the last commit, leaves each database in WAL mode. Unless the job `is_done`, indexes
    /// stay owed.
    pub fn close(&mut self, state: &Database, is_done: bool) -> Result<()> {
        let sql =
            "SELECT token FROM _rowcast_rejects WHERE token IN (SELECT value FROM json_each(?1))";
        for (name, mut shelf) in std::mem::take(&mut self.shelves) {
            let (path, builds) =
                (database_path(&self.folder, &name), is_done && shelf.owes_indexes);
            if shelf.database.is_none() && !builds && !shelf.has_rollback_journal {
                continue;
            }
            let database = shelf.open(&path)?;
            // A mark has done its work once its reject is gone.
            let marks = database.with(replayed_rows)?;
            if !marks.is_empty() {
                let tokens: Vec<_> =
                    marks.iter().filter_map(|mark| mark.split('/').next()).collect();
                let needed = state.with(|c| c.prepare(sql)?.exists([to_json(&tokens)?]))?;
                if !needed {
                    database.change(|connection| {
                        connection.execute_batch("DROP TABLE _rowcast_replayed")
                    })?;
                    database.commit()?;
                }
            }
            if builds {
                database.build_indexes()?;
            }
            database.use_wal()?;
        }
        Ok(())
    }
}
