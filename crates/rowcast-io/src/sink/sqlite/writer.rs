//! The one writer of a store: it routes batches to databases, and commits them in a safe order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use rowcast::internal::{Code, Position, RejectExt, Route};
use rowcast::{Reject, Timestamp};

use super::batch::Batch;
use super::database::{self, Database};
use super::ledger::{self, Ledger, Start};
use super::rejects::{self, Kept, RejectFilter};
use super::{STATE, database_name, database_names, database_path, table_name};
use crate::error::{Error, Result};
use crate::sink::{Blobs, blobs};
use crate::source::{Chunk, Splitter};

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

/// A database, open or not, and what its next commit must include.
#[derive(Default)]
struct Shelf {
    tables: HashSet<String>,
    database: Option<Database>,
    has_rollback_journal: bool,
    owes_indexes: bool,
    /// Each is a batch, one of its groups, and the rows of that to skip.
    waiting: Vec<(Arc<Batch>, usize, usize)>,
    loads: BTreeSet<usize>,
    replayed: Vec<String>,
}

/// A store that is open for writing. What is not committed when it is dropped is rolled back.
pub struct Writer {
    folder: PathBuf,
    settings: Settings,
    state: Database,
    shelves: BTreeMap<String, Shelf>,
    ledger: Ledger,
    changed_loads: BTreeSet<usize>,
    /// The rows of replayed rejects that databases have committed, and whose rejects are still kept.
    replayed: HashSet<String>,
    written: BTreeMap<(String, String), u64>,
    tables: usize,
    open: usize,
    waiting_bytes: usize,
    dirty_since: Option<Instant>,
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
        state.change(rejects::create_table)?;
        state.commit()?;
        Blobs(folder.join("blobs")).sweep();
        let tables = shelves.values().map(|shelf| shelf.tables.len()).sum();
        let (changed_loads, written, open, waiting_bytes, dirty_since, is_broken) =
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

    /// Sees to it that nothing more is committed.
    pub(crate) fn abandon(&mut self) {
        self.is_broken = true;
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Finds where a file's load starts. `None` if there is nothing to read.
    pub(crate) fn start(
        &mut self,
        file: &str,
        open: &dyn Fn() -> Result<Splitter>,
        (fingerprint, now, is_again): (&str, Timestamp, bool),
    ) -> Result<Option<Start>> {
        let Some(start) = self.ledger.start(file, open, fingerprint, now, is_again)? else {
            return Ok(None);
        };
        if start.is_reset {
            let (id, sql) = (
                self.ledger.loads[start.load].id.clone(),
                "DELETE FROM _rowcast_rejects WHERE load = ?1",
            );
            self.guarded(|writer| writer.state.change(|connection| connection.execute(sql, [id])))?;
            // Until the state knows of the reset, no database may hold the load again.
            self.changed_loads.insert(start.load);
            self.ledger.loads[start.load].record.is_finished = false;
            self.commit()?;
        }
        Ok(Some(start))
    }

    /// The load's id, and the offset up to which its rejects are kept already.
    pub(crate) fn load(&self, load: usize) -> (&str, u64) {
        (&self.ledger.loads[load].id, self.ledger.loads[load].floor(STATE))
    }

    /// Drops the reject of a file's unfinished end, which is about to be read again.
    pub(crate) fn drop_unfinished(&mut self, load: usize) -> Result<()> {
        let (id, sql) = (
            self.ledger.loads[load].id.clone(),
            "DELETE FROM _rowcast_rejects WHERE load = ?1 AND unfinished",
        );
        self.guarded(|writer| {
            writer
                .state
                .change(|connection| connection.prepare_cached(sql)?.execute([id]).map(drop))
        })
    }

    pub(crate) fn finish_load(&mut self, load: usize, end: (u64, u64)) {
        self.ledger.finish(load, end);
        self.changed_loads.insert(load);
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// Why a table cannot be made; `None` if it is there or can be.
    pub(crate) fn refusal(&mut self, route: &Route, position: Position) -> Option<Reject> {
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
            "if the policy routes by the right key, raise the limit with {flag} and replay the rejects"
        );
        Some(Reject::made(Code::TooManyTables, message, &help, Some(position)))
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

    /// Keeps rejects; and first drops the one with the id `replaced`.
    pub(crate) fn keep(&mut self, records: &[Kept], replaced: Option<i64>) -> Result<()> {
        let change = |connection: &rusqlite::Connection| {
            if let Some(id) = replaced {
                connection
                    .prepare_cached("DELETE FROM _rowcast_rejects WHERE id = ?1")?
                    .execute([id])?;
            }
            records.iter().try_for_each(|record| record.insert(connection))
        };
        self.guarded(|writer| writer.state.change(change))
    }

    /// The first rejects whose ids are above `ids.0` and at most `ids.1`.
    pub(crate) fn rejects(&self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<Kept>> {
        self.state.with(|connection| filter.page(connection, ids))
    }

    pub(crate) fn last_reject(&self) -> Result<i64> {
        self.state.with(|connection| {
            connection
                .query_row("SELECT ifnull(max(id), 0) FROM _rowcast_rejects", [], |row| row.get(0))
        })
    }

    /// Has `mark` committed with a replayed row, unless it already was: then the row is there.
    pub(crate) fn mark_replayed(&mut self, route: &Route, mark: String) -> bool {
        let is_new = !self.replayed.contains(&mark);
        if let Some(shelf) = self.shelves.get_mut(&*database_name(&route.dbms)).filter(|_| is_new) {
            shelf.replayed.push(mark);
        }
        is_new
    }

    /// Commits if enough has gathered, or it has waited long enough.
    pub(crate) fn commit_if_due(&mut self) -> Result<()> {
        let is_due = self.dirty_since.is_some_and(|since| since.elapsed() >= COMMIT_INTERVAL);
        if is_due || self.waiting_bytes > WAITING_BYTES { self.commit() } else { Ok(()) }
    }

    /// Makes all that was written durable.
    pub fn commit(&mut self) -> Result<()> {
        self.guarded(|writer| {
            let Self { folder, settings, state, shelves, ledger, changed_loads, .. } = writer;
            for (name, shelf) in shelves {
                shelf.commit(name, folder, settings, ledger)?;
            }
            for load in std::mem::take(changed_loads) {
                state.change(|connection| {
                    ledger.loads[load].save(connection, STATE, &ledger.identity)
                })?;
            }
            state.commit()
        })?;
        (self.dirty_since, self.waiting_bytes) = (None, 0);
        Ok(())
    }

    /// Commits, and leaves each database in WAL mode. Without `builds_indexes`, they stay owed.
    pub fn close(mut self, builds_indexes: bool) -> Result<()> {
        self.commit()?;
        let sql =
            "SELECT token FROM _rowcast_rejects WHERE token IN (SELECT value FROM json_each(?1))";
        for (name, mut shelf) in std::mem::take(&mut self.shelves) {
            let (path, builds) =
                (database_path(&self.folder, &name), builds_indexes && shelf.owes_indexes);
            if shelf.database.is_none() && !builds && !shelf.has_rollback_journal {
                continue;
            }
            let database = shelf.open(&path)?;
            // A mark has done its work once its reject is gone.
            let marks = database.with(replayed_rows)?;
            if !marks.is_empty() {
                let tokens: Vec<_> =
                    marks.iter().filter_map(|mark| mark.split('/').next()).collect();
                let needed =
                    self.state.with(|c| c.prepare(sql)?.exists([rejects::to_json(&tokens)?]))?;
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

fn replayed_rows(connection: &rusqlite::Connection) -> rusqlite::Result<Vec<String>> {
    if !database::has_table(connection, "_rowcast_replayed")? {
        return Ok(Vec::new());
    }
    connection
        .prepare("SELECT mark FROM _rowcast_replayed")?
        .query_map([], |row| row.get(0))?
        .collect()
}

impl Shelf {
    fn open(&mut self, path: &Path) -> Result<&mut Database> {
        let database = self
            .database
            .take()
            .map_or_else(|| Database::open(path, self.has_rollback_journal), Ok)?;
        Ok(self.database.insert(database))
    }

    fn flush(&mut self, path: &Path, settings: &Settings) -> Result<()> {
        for (batch, group, skipped) in std::mem::take(&mut self.waiting) {
            self.owes_indexes |=
                self.open(path)?.insert((&batch.groups[group], &batch.text), skipped, settings)?;
        }
        Ok(())
    }

    fn commit(
        &mut self,
        name: &str,
        folder: &Path,
        settings: &Settings,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let stays_open = self.database.is_some();
        if !stays_open && self.waiting.is_empty() {
            return Ok(());
        }
        let path = database_path(folder, name);
        self.flush(&path, settings)?;
        let (loads, marks) = (std::mem::take(&mut self.loads), std::mem::take(&mut self.replayed));
        let database = self.open(&path)?;
        for load in loads {
            database
                .change(|connection| ledger.loads[load].save(connection, name, &ledger.identity))?;
        }
        if !marks.is_empty() {
            database.change(|connection| {
                connection.execute_batch(
                    "CREATE TABLE IF NOT EXISTS _rowcast_replayed (mark TEXT NOT NULL)",
                )?;
                let mut insert = connection.prepare("INSERT INTO _rowcast_replayed VALUES (?1)")?;
                marks.iter().try_for_each(|mark| insert.execute([mark]).map(drop))
            })?;
        }
        database.commit()?;
        self.database.take_if(|_| !stays_open);
        Ok(())
    }
}
