//! The one writer of a store: it gives batches to their tables, and commits in a safe order.

mod loads;
mod offsets;
mod rejects;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcast::internal::{Code, Position, RejectExt, Route, RowExt};
use rowcast::{Reject, Row};

use super::lake::{FileCounts, Files, Lake, Place};
use super::lock::{Lock, lock};
#[cfg(feature = "postgres")]
use super::postgres::{Postgres, Server};
use super::sqlite::{Database, Shelves, database_name, database_path, table_name};
use super::state::ledger::{self, Ledger};
use super::state::rejects::create_table;
use super::state::{STATE, meta};
use super::{Batch, BatchEncoder, BlobWriter, Blobs, disk};
use crate::error::{Error, Result};
use crate::source::Chunk;
pub(crate) use loads::Standing;
pub(crate) use offsets::Advance;

/// Short enough that, with the commit itself, a row is durable within a second.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

/// What a store is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Input that has an end, so new databases and indexes may be made the quick way.
    Load,
    /// Input that may pause.
    Stream,
    /// Live sources. Nobody is there to mend a failure, so a row that a table refuses is a reject.
    Service,
    /// Rows go where the others went, and a service lends the store.
    Replay,
}

/// How a store is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// With this, rows go into files, and not into SQLite.
    pub files: Option<Files>,
    /// With this, they go into PostgreSQL, and so does the state.
    #[cfg(feature = "postgres")]
    pub postgres: Option<Server>,
    /// Where blobs go, if not into the store's `blobs`.
    pub blobs: Option<PathBuf>,
    /// Whether each new table's first timestamp column is indexed.
    pub indexes: bool,
    /// What the store is opened for.
    pub role: Role,
    /// Past this many columns, a table's further `*` values go into `_extra`.
    pub max_columns: usize,
    /// Past this many tables in the store, rows for a new one are rejected.
    pub max_tables: usize,
    /// Likewise for databases.
    pub max_databases: usize,
}

impl Settings {
    /// Whether other writers may have the same store at once.
    pub fn is_shared(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.postgres.is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            files: None,
            #[cfg(feature = "postgres")]
            postgres: None,
            blobs: None,
            indexes: true,
            role: Role::Stream,
            max_columns: 1000,
            max_tables: 2000,
            max_databases: 256,
        }
    }
}

/// Rows, by database and table.
pub(crate) type Written = BTreeMap<(String, String), u64>;

/// Where the rows go.
enum Tables {
    Sqlite(Box<Shelves>),
    Files(Box<Lake>),
    #[cfg(feature = "postgres")]
    Postgres(Box<Postgres>),
}

/// A store that is open for writing. What is not committed when it is dropped is rolled back.
pub struct Writer {
    folder: PathBuf,
    settings: Settings,
    /// With PostgreSQL, which keeps the state itself, this is empty and in memory.
    state: Database,
    tables: Tables,
    ledger: Ledger,
    changed_loads: BTreeSet<usize>,
    written: Written,
    /// Of a shared store, what that was at the last commit.
    committed: Written,
    conflicts: u64,
    dirty_since: Option<Instant>,
    /// A refill changes rejects that the state has had for long, so the state commits first. If a
    /// kill comes before the databases commit, they are behind it, and are refilled.
    has_refilled: bool,
    /// A write failed half way, so nothing more may be committed.
    is_broken: bool,
    _lock: Option<Lock>,
}

pub(crate) fn too_many(what: &str, limit: usize, route: &Route, position: Position) -> Reject {
    let (database, table) = (database_name(&route.dbms), table_name(&route.table));
    let message =
        format!("`{database}.{table}` would be new, and the store has its limit of {limit} {what}");
    let help = format!(
        "if the policy routes by the right key, raise the limit with --max-{what} and replay the rejects"
    );
    Reject::made(Code::TooManyTables, message, &help, Some((position, &route.dbms)))
}

/// Records where the rows of a state go, and refuses it if they went elsewhere.
fn claim(state: &mut Database, folder: &Path, files: Option<&Files>) -> Result<()> {
    let destination = match files.map(|files| &files.place) {
        Some(Place::Bucket(bucket)) => bucket.address().to_string(),
        Some(Place::Folder(root)) if root.canonicalize().ok() != folder.canonicalize().ok() => {
            root.canonicalize().unwrap_or_else(|_| root.clone()).display().to_string()
        }
        _ => ".".to_owned(),
    };
    if let Some(other) = state
        .with(|connection| meta::get(connection, meta::DESTINATION))?
        .filter(|known| *known != destination)
    {
        let other = if other == "." { "the rows in that folder" } else { &other };
        let message = format!("the state in {} belongs to {other}", folder.display());
        return Err(Error::new(message, "give each destination a --state folder of its own"));
    }
    state.change(|connection| {
        meta::set(connection, meta::DESTINATION, Some(&destination))?;
        meta::set(connection, meta::FILES, files.map(|files| files.choice.as_str()))
    })
}

impl Writer {
    /// Opens a store, or makes it. `folder` holds its state, and any SQLite files. `identity` is
    /// that of the plan whose loads it continues.
    pub fn open(folder: &Path, identity: &str, settings: Settings) -> Result<Self> {
        #[cfg(feature = "postgres")]
        if let Some(server) = &settings.postgres {
            let tables = Tables::Postgres(Box::new(Postgres::open(server, &settings)?));
            let state = Database::open(Path::new(":memory:"), true)?;
            return Ok(Self::new(folder, settings, (state, tables), Ledger::new(identity), None));
        }
        disk::make_folder(folder).map_err(|error| Error::io("make the folder", folder, error))?;
        let lock = lock(folder, settings.role == Role::Replay)?;
        let mut state = Database::open(&database_path(folder, STATE), false)?;
        // The same input in another format is another load.
        let format =
            settings.files.as_ref().map(|files| serde_json::json!(files.filing.format).to_string());
        let mut ledger = Ledger::new(&(identity.to_owned() + &format.unwrap_or_default()));
        ledger.add(STATE, state.with(ledger::records)?);
        let tables = match &settings.files {
            Some(files) => {
                Tables::Files(Box::new(Lake::open(files, folder, &settings, &mut state)?))
            }
            None => Tables::Sqlite(Box::new(Shelves::open(folder, &settings, &mut ledger)?)),
        };
        claim(&mut state, folder, settings.files.as_ref())?;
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

        disk::sweep(&folder.join("blobs"), disk::TEMPORARY);
        Ok(Self::new(folder, settings, (state, tables), ledger, Some(lock)))
    }

    fn new(
        folder: &Path,
        settings: Settings,
        (state, tables): (Database, Tables),
        ledger: Ledger,
        _lock: Option<Lock>,
    ) -> Self {
        let (changed_loads, written, dirty_since, has_refilled, is_broken) = Default::default();
        let folder = folder.to_owned();
        Self {
            folder,
            settings,
            state,
            committed: Written::new(),
            tables,
            ledger,
            changed_loads,
            written,
            conflicts: 0,
            dirty_since,
            has_refilled,
            is_broken,
            _lock,
        }
    }

    /// Connects again to a shared store, and forgets what was not committed.
    pub(crate) fn reopen(&mut self) -> Result<()> {
        let mut new = Self::open(&self.folder, &self.ledger.identity, self.settings.clone())?;
        (new.written, new.conflicts) = (self.committed.clone(), self.conflicts);
        new.committed = std::mem::take(&mut self.committed);
        *self = new;
        Ok(())
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.settings.is_shared()
    }

    /// Whether all that was written is committed.
    pub(crate) fn is_clean(&self) -> bool {
        self.dirty_since.is_none()
    }

    pub(crate) fn blobs(&self) -> Blobs {
        match (&self.settings.blobs, self.settings.files.as_ref().map(|files| &files.place)) {
            (Some(folder), _) => Blobs::Folder(folder.clone()),
            (None, Some(Place::Bucket(bucket))) => Blobs::Bucket(Arc::clone(bucket)),
            (None, Some(Place::Folder(root))) => Blobs::Folder(root.join("blobs")),
            (None, None) => Blobs::Folder(self.folder.join("blobs")),
        }
    }

    pub(crate) fn encoder(&self) -> BatchEncoder {
        match &self.tables {
            Tables::Files(lake) => BatchEncoder::Files(lake.encoder()),
            _ => BatchEncoder::Sqlite(Default::default()),
        }
    }

    /// The most messages that a batch should be made of.
    pub(crate) fn most_frames(&self) -> Option<usize> {
        self.settings.files.as_ref()?.most_frames()
    }

    /// `None` for SQLite.
    pub fn file_counts(&self) -> Option<FileCounts> {
        if let Tables::Files(lake) = &self.tables { Some(lake.counts) } else { None }
    }

    /// The rows that were written, by database and table.
    pub fn written(&self) -> &BTreeMap<(String, String), u64> {
        &self.written
    }

    /// The committed rows whose key their table already had.
    pub fn conflicts(&self) -> u64 {
        self.conflicts
    }

    /// The databases that have the rows of a commit which then failed.
    pub(crate) fn passed_over(&self) -> BTreeSet<String> {
        if let Tables::Sqlite(shelves) = &self.tables {
            shelves.done.clone()
        } else {
            BTreeSet::new()
        }
    }

    /// Has those drop their rows until the next commit.
    pub(crate) fn pass_over(&mut self, databases: BTreeSet<String>) {
        if let Tables::Sqlite(shelves) = &mut self.tables {
            shelves.done = databases;
        }
    }

    pub(crate) fn value(&mut self, key: &str) -> Result<Option<String>> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            return postgres.value(key);
        }
        self.state.with(|connection| meta::get(connection, key))
    }

    pub(crate) fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        self.guarded(|writer| match &mut writer.tables {
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) => postgres.set_value(key, value),
            _ => writer.state.change(|connection| meta::set(connection, key, value)),
        })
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
        let refusal = match &mut self.tables {
            Tables::Sqlite(shelves) => shelves.refusal(row.route(), row.position()),
            Tables::Files(lake) => lake.refusal(row.route(), row.position()),
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) => postgres.refusal(row.route(), row.position()),
        };
        match refusal {
            Some(reject) => Ok(Some(reject)),
            None => blobs.store(row).inspect_err(|_| self.is_broken = true),
        }
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Writes a batch, which may be of a load's chunk. Gives the number of rows written, and the
    /// rejects with their frames.
    pub(crate) fn write(
        &mut self,
        batch: &Batch,
        of_load: Option<(usize, &Chunk)>,
    ) -> Result<(u64, Vec<(u32, Reject)>)> {
        self.guarded(|writer| {
            let mut written = Written::new();
            let refused = match (&mut writer.tables, batch) {
                (Tables::Sqlite(shelves), Batch::Sqlite(batch)) => {
                    let of_load =
                        of_load.map(|(load, chunk)| (&mut writer.ledger.loads[load], load, chunk));
                    shelves.write(batch, of_load, &mut written)?
                }
                (Tables::Files(lake), Batch::Files(batch)) => {
                    let before = |load: usize| writer.ledger.loads[load].floor(STATE);
                    let bytes = of_load.map_or(0, |(load, chunk)| {
                        chunk.checkpoint.offset.saturating_sub(before(load))
                    });
                    lake.write(batch, bytes, &mut written)?
                }
                #[cfg(feature = "postgres")]
                (Tables::Postgres(postgres), Batch::Sqlite(batch)) => {
                    postgres.write(batch, &mut written)?
                }
                _ => return Err(Error::fault("a batch is for another destination")),
            };
            if let Some((load, chunk)) = of_load {
                writer.ledger.loads[load].advance(&chunk.checkpoint);
                writer.changed_loads.insert(load);
            }
            let rows = written.values().sum();
            written
                .into_iter()
                .for_each(|(table, count)| *writer.written.entry(table).or_default() += count);
            Ok((rows, refused))
        })
    }

    /// Whether enough has gathered for a commit, or it has waited long enough.
    pub(crate) fn is_due(&self) -> bool {
        let has_waited = self.dirty_since.is_some_and(|since| since.elapsed() >= COMMIT_INTERVAL);
        match &self.tables {
            Tables::Sqlite(shelves) => has_waited || shelves.is_due(),
            Tables::Files(lake) => lake.is_due() || has_waited && lake.is_idle(),
            #[cfg(feature = "postgres")]
            Tables::Postgres(_) => {
                has_waited || self.settings.role == Role::Service && self.dirty_since.is_some()
            }
        }
    }

    /// Whether a commit may have to come before a batch, and not just after one.
    pub(crate) fn may_commit_early(&self) -> bool {
        self.is_shared() || self.settings.files.as_ref().is_some_and(Files::stops_when_full)
    }

    /// Commits if a batch would take the waiting rows past the limit on files, or would change a
    /// table that other writers may be waiting for.
    pub(crate) fn make_way(&mut self, batch: &Batch) -> Result<()> {
        let commits = match (&mut self.tables, batch) {
            (Tables::Files(lake), Batch::Files(batch)) => lake.would_overflow(batch),
            #[cfg(feature = "postgres")]
            (Tables::Postgres(postgres), Batch::Sqlite(batch)) => postgres.would_define(batch),
            _ => false,
        };
        if commits { self.commit() } else { Ok(()) }
    }

    /// Makes all that was written durable.
    pub fn commit(&mut self) -> Result<()> {
        self.guarded(|writer| {
            if writer.has_refilled {
                writer.commit_state()?;
            }
            match &mut writer.tables {
                Tables::Sqlite(shelves) => {
                    shelves.commit(&mut writer.ledger)?;
                    writer.conflicts += shelves.take_conflicts();
                }
                Tables::Files(lake) => lake.commit(&mut writer.state)?,
                #[cfg(feature = "postgres")]
                Tables::Postgres(_) => {}
            }
            writer.commit_state()?;
            match &mut writer.tables {
                Tables::Sqlite(shelves) => shelves.done.clear(),
                Tables::Files(lake) => lake.settle(),
                #[cfg(feature = "postgres")]
                Tables::Postgres(_) => writer.committed.clone_from(&writer.written),
            }
            Ok(())
        })?;
        self.dirty_since = None;
        Ok(())
    }

    fn commit_state(&mut self) -> Result<()> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            for load in std::mem::take(&mut self.changed_loads)
                .into_iter()
                .map(|load| &self.ledger.loads[load])
            {
                postgres.save_load(&load.id, &self.ledger.identity, &load.record)?;
            }
            return postgres.commit().map(|conflicts| self.conflicts += conflicts);
        }
        let Self { state, ledger, changed_loads, .. } = self;
        for load in std::mem::take(changed_loads) {
            state.change(|connection| {
                ledger.loads[load].save(connection, STATE, &ledger.identity)
            })?;
        }
        state.commit()
    }

    /// Commits for the last time. Unless the job `is_done`, indexes stay owed.
    pub fn close(&mut self, is_done: bool) -> Result<()> {
        self.commit()?;
        match &mut self.tables {
            Tables::Sqlite(shelves) => shelves.close(&self.state, is_done)?,
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) if is_done => postgres.build_indexes()?,
            _ => {}
        }
        if is_done {
            self.changed_loads.extend(self.ledger.end_run());
        }
        self.commit_state()
    }
}
