//! The one writer of a store: it gives batches to their tables, and commits in a safe order.

mod commit;
mod loads;
mod offsets;
mod rejects;
mod settings;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rowcast::schema::Route;
use rowcast::{Code, Position, Reject, Row};

use super::lake::{FileCounts, Files, Lake, Place};
use super::lock::{Lock, lock};
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::sqlite::{Database, Shelves, database_name, database_path, table_name};
use super::state::ledger::{self, Ledger};
use super::state::rejects::create_table;
use super::state::{STATE, meta};
use super::{Batch, BatchEncoder, BlobWriter, Blobs, disk};
use crate::error::{Error, Result};
use crate::source::{Chunk, Splitter};
pub(crate) use loads::Standing;
pub(crate) use offsets::Advance;
pub use settings::{Role, Settings};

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
    Reject::new(Code::TooManyTables, message, &help).of_row(position, &route.dbms)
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
        let format = settings
            .files
            .as_ref()
            .map(|files| serde_json::json!(files.file_settings.format).to_string());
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

    /// Has an input come in chunks that suit the destination.
    pub(crate) fn size_chunks(&self, splitter: &mut Splitter) {
        if let Some(most) = self.settings.files.as_ref().and_then(Files::most_frames) {
            splitter.limit_frames(most);
        } else if self.is_shared() && splitter.is_file() {
            // Each table of a chunk may be a COPY, and more is mapped while one is sent.
            splitter.enlarge_chunks(4);
        }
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
}
