//! The one writer of a store: it routes batches to databases, and commits them in a safe order.

mod loads;
mod rejects;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use rowcast::internal::{Code, Position, RejectExt, Route, RowExt};
use rowcast::{Reject, Row};

use super::batch::Batch;
use super::database::{self, Database};
use super::ledger::{self, Ledger};
use super::rejects::{create_table, to_json};
use super::{STATE, database_name, database_names, database_path, table_name};
use crate::error::{Error, Result};
use crate::sink::{BlobWriter, Blobs, blobs};
use crate::source::Chunk;
pub(crate) use loads::Standing;
use shelf::{Shelf, replayed_rows};

/// Each takes up to three file descriptors. Rows for the others wait for the next commit.
const OPEN_DATABASES: usize = 48;
const WAITING_BYTES: usize = 16 << 20;
/// Short enough that, with the commit itself, a row is durable within a second.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

/// How a store is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where blobs go, if not into the store's `blobs`.
    pub blobs: Option<PathBuf>,
    /// Whether each new table's first timestamp column is indexed.
    pub indexes: bool,
    /// The job has an end, so new databases and indexes may be made the quick way.
    pub is_bulk: bool,
    /// Past this many columns, a table's further `*` values go into `_extra`.
    pub max_columns: usize,
    /// Past this many tables in the store, rows for a new one are rejected.
    pub max_tables: usize,
    /// Likewise for databases.
    pub max_databases: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            blobs: None,
            indexes: true,
            is_bulk: false,
            max_columns: 1000,
            max_tables: 2000,
            max_databases: 256,
        }
    }
}

/// A store that is open for writing. What is not committed when it is dropped is rolled back.
pub struct Writer {
    folder: PathBuf,
    settings: Settings,
    state: Database,
    shelves: BTreeMap<String, Shelf>,
    ledger: Ledger,
    changed_loads: BTreeSet<usize>,
    /// The rows of replayed rejects that databases have committed, and whose rejects are still
    /// kept.
    replayed: HashSet<String>,
    written: BTreeMap<(String, String), u64>,
    tables: usize,
    open: usize,
    waiting_bytes: usize,
    dirty_since: Option<Instant>,
    /// A refill changes rejects that the state has had for long, so the state commits first. If a
    /// kill comes before the databases commit, they are behind it, and are refilled.
    has_refilled: bool,
    /// A write failed half way, so nothing more may be committed.
    is_broken: bool,
    _lock: File,
}

/// Keeps other writers out until the file is dropped, or the process ends.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let file =
        if cfg!(unix) { File::open(folder) } else { File::create(folder.join("_rowcast.lock")) };
    let file = file.map_err(|error| Error::io("open", folder, error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", folder, error)),
        Err(TryLockError::WouldBlock) => Err(Error::new(
            format!("another rowcast is writing to {}", folder.display()),
            "a store has one writer at a time: wait for that one to end, or choose another --out",
        )),
    }
}

impl Writer {
    /// Opens a store, or makes it. `identity` is that of the plan whose loads it continues.
    pub fn open(folder: &Path, identity: &str, settings: Settings) -> Result<Self> {
        blobs::make_folder(folder).map_err(|error| Error::io("make the folder", folder, error))?;
        let _lock = lock(folder)?;
        let mut state = Database::open(&database_path(folder, STATE), false)?;
        let (mut ledger, mut shelves, mut replayed) =
            (Ledger::new(identity), BTreeMap::new(), HashSet::default());
        ledger.add(STATE, state.with(ledger::records)?);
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
        state.change(create_table)?;
        state.commit()?;
        state.with(|connection| {
            let mut replays =
                connection.prepare("SELECT DISTINCT load, dbms FROM _rowcast_replays")?;
            let replays = replays.query_map([], |row| <(String, String)>::try_from(row))?;
            replays
                .into_iter()
                .try_for_each(|replay| replay.map(|(load, dbms)| ledger.add_replay(&load, dbms)))
        })?;
        Blobs(folder.join("blobs")).sweep();
        let tables = shelves.values().map(|shelf| shelf.tables.len()).sum();
        let (changed_loads, written, open, waiting_bytes, dirty_since, has_refilled, is_broken) =
            Default::default();
        let folder = folder.to_owned();
        Ok(Self {
            folder,
            settings,
            state,
            shelves,
            ledger,
            changed_loads,
            replayed,
            written,
            tables,
            open,
            waiting_bytes,
            dirty_since,
            has_refilled,
            is_broken,
            _lock,
        })
    }

    pub(crate) fn blobs(&self) -> Blobs {
        Blobs(self.settings.blobs.clone().unwrap_or_else(|| self.folder.join("blobs")))
    }

    /// The rows that were written, by database and table.
    pub fn written(&self) -> &BTreeMap<(String, String), u64> {
        &self.written
    }

    /// Runs a step that must be done whole or not at all.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if std::mem::replace(&mut self.is_broken, true) {
            let message = format!("an earlier write to {} failed", self.folder.display());
            return Err(Error::new(
                message,
                "open the store again, and repeat what was not committed",
            ));
        }
        self.dirty_since.get_or_insert_with(Instant::now);
        step(self).inspect(|_| self.is_broken = false)
    }

    fn change_state<T>(
        &mut self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.guarded(|writer| writer.state.change(work))
    }

    /// Readies the store for one row, and writes its blobs. Gives a reject if it cannot take the row.
    pub(crate) fn admit(
        &mut self,
        row: &Row<'_>,
        blobs: &mut BlobWriter,
    ) -> Result<Option<Reject>> {
        match self.refusal(row.route(), row.position()) {
            Some(reject) => Ok(Some(reject)),
            None => blobs.store(row).inspect_err(|_| self.is_broken = true),
        }
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Why a table cannot be made; `None` if it is there or can be.
    fn refusal(&mut self, route: &Route, position: Position) -> Option<Reject> {
        let (database, table) = (database_name(&route.dbms), table_name(&route.table));
        let shelf = self.shelves.get(&*database);
        let (what, limit, flag) = match shelf {
            Some(shelf) if shelf.tables.contains(&*table) => return None,
            None if self.shelves.len() >= self.settings.max_databases => {
                ("databases", self.settings.max_databases, "--max-databases")
            }
            _ if self.tables >= self.settings.max_tables => {
                ("tables", self.settings.max_tables, "--max-tables")
            }
            _ => {
                let is_new =
                    self.settings.is_bulk && !database_path(&self.folder, &database).exists();
                let new = || Shelf { has_rollback_journal: is_new, ..Shelf::default() };
                self.shelves
                    .entry(database.into_owned())
                    .or_insert_with(new)
                    .tables
                    .insert(table.into_owned());
                self.tables += 1;
                return None;
            }
        };
        let message = format!(
            "`{database}.{table}` would be new, and the store has its limit of {limit} {what}"
        );
        let help = format!(
            "if the policy routes by the right key, raise the limit with {flag} and replay the \
             rejects"
        );
        Some(Reject::made(Code::TooManyTables, message, &help, Some((position, &route.dbms))))
    }

    /// Writes a batch. With a load and the batch's chunk, each database drops the rows that it
    /// already has. Gives the number of rows written, and the rejects with their frames.
    pub(crate) fn write(
        &mut self,
        batch: &Arc<Batch>,
        of_load: Option<(usize, &Chunk)>,
    ) -> Result<(u64, Vec<(u32, Reject)>)> {
        self.guarded(|writer| writer.write_groups(batch, of_load))
    }

    fn write_groups(
        &mut self,
        batch: &Arc<Batch>,
        of_load: Option<(usize, &Chunk)>,
    ) -> Result<(u64, Vec<(u32, Reject)>)> {
        let (mut rows, mut refused, mut reached) = (0, Vec::new(), BTreeSet::new());
        for (index, group) in batch.groups.iter().enumerate() {
            let name = database_name(&group.route.dbms);
            let skipped = of_load.map_or(0, |(load, chunk)| {
                let floor = self.ledger.loads[load].floor(&name);
                group.rows.partition_point(|&(frame, _)| chunk.end_of(frame) <= floor)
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
            rows += count;
            *self
                .written
                .entry((name.to_string(), table_name(&group.route.table).into_owned()))
                .or_default() += count;
            let shelf = self.shelves.entry(name.to_string()).or_default();
            shelf.waiting.push((Arc::clone(batch), index, skipped));
            shelf.loads.extend(of_load.map(|(load, _)| load));
            if shelf.database.is_some() || self.open < OPEN_DATABASES {
                self.open += usize::from(shelf.database.is_none());
                shelf.flush(&database_path(&self.folder, &name), &self.settings)?;
            }
            reached.insert(name);
        }
        if Arc::strong_count(batch) > 1 {
            self.waiting_bytes += batch.bytes();
        }
        if let Some((load, chunk)) = of_load {
            reached.iter().for_each(|name| self.ledger.loads[load].reach(name, &chunk.checkpoint));
            self.ledger.loads[load].advance(&chunk.checkpoint);
            self.changed_loads.insert(load);
        }
        Ok((rows, refused))
    }

    /// Commits if enough has gathered, or it has waited long enough.
    pub(crate) fn commit_if_due(&mut self) -> Result<()> {
        let is_due = self.dirty_since.is_some_and(|since| since.elapsed() >= COMMIT_INTERVAL);
        if is_due || self.waiting_bytes > WAITING_BYTES { self.commit() } else { Ok(()) }
    }

    /// Makes all that was written durable.
    pub fn commit(&mut self) -> Result<()> {
        self.guarded(|writer| {
            if writer.has_refilled {
                writer.commit_state()?;
            }
            for (name, shelf) in &mut writer.shelves {
                shelf.commit(name, &writer.folder, &writer.settings, &mut writer.ledger)?;
            }
            writer.commit_state()
        })?;
        (self.dirty_since, self.waiting_bytes) = (None, 0);
        Ok(())
    }

    fn commit_state(&mut self) -> Result<()> {
        let Self { state, ledger, changed_loads, .. } = self;
        for load in std::mem::take(changed_loads) {
            state.change(|connection| {
                ledger.loads[load].save(connection, STATE, &ledger.identity)
            })?;
        }
        state.commit()
    }

    /// Commits, and leaves each database in WAL mode. Unless the job `is_done`, indexes stay owed.
    pub fn close(mut self, is_done: bool) -> Result<()> {
        self.commit()?;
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
                let needed = self.state.with(|c| c.prepare(sql)?.exists([to_json(&tokens)?]))?;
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
        if is_done {
            self.changed_loads.extend(self.ledger.end_run());
        }
        self.commit_state()
    }
}
