//! One SQLite file: its settings, its format version, its transaction and its indexes.

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::ages::{self, Timed};
use super::insert::Inserter;
use super::key::Met;
use super::schema::Schema;
use super::table::Table;
use super::{Role, Settings, index, records, table_name};
use crate::model::{Conflicts, Error, ErrorKind, Result};
use crate::sink::Refusal;
use crate::sink::rows::Group;
use crate::system::{locked, sqlite_uri};

/// The version of the store's format that this release writes.
const FORMAT: i64 = 2;
const THINNING_INTERVAL: Duration = Duration::from_secs(60);
const BUSY_WAIT: Duration = Duration::from_secs(10);

const BOOKKEEPING: &str = "
    CREATE TABLE _rowcast_meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE _rowcast_loads (load TEXT PRIMARY KEY, identity TEXT NOT NULL, record TEXT NOT \
                           NULL);";

/// What goes wrong inside a database, before it is given the file's name.
pub(super) enum Fault {
    Sqlite(rusqlite::Error),
    /// With the fix.
    Refused(String, String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub(crate) struct Database {
    path: PathBuf,
    connection: Connection,
    tables: HashMap<String, Inserter>,
    /// `None` until it has the bookkeeping tables.
    format: Option<i64>,
    schema: Schema,
    met: Arc<Mutex<Met>>,
    /// By table, since they were last taken.
    pub(super) conflicts: HashMap<String, Conflicts>,
    /// The tables that have got rows in this transaction, each with the ids of the rows that were changed.
    filled: HashMap<String, HashSet<i64>>,
    last_thinning: Option<Instant>,
    /// A load has just made it, and it is not yet in WAL mode.
    is_new: bool,
}

/// How to open an existing database without changing what it holds. It is opened for writing where
/// that is allowed, because SQLite must be able to undo a killed writer's transaction.
pub(crate) fn reading_uri(path: &Path) -> String {
    let has_sidecar =
        ["db-wal", "db-journal"].iter().any(|ending| path.with_extension(ending).exists());
    let can_read = |uri: &str| {
        connect(uri).and_then(|c| c.query_row("PRAGMA schema_version", [], |_| Ok(()))).is_ok()
    };
    // In a read-only folder, SQLite cannot make the files that reading in WAL mode needs.
    let usual = sqlite_uri(path, "mode=rw");
    if has_sidecar || can_read(&usual) { usual } else { sqlite_uri(path, "mode=ro&immutable=1") }
}

pub(crate) fn connect(uri: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(uri, OpenFlags::default())?;
    connection.busy_timeout(BUSY_WAIT)?;
    Ok(connection)
}

pub(crate) fn has_table(connection: &Connection, name: &str) -> rusqlite::Result<bool> {
    connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?1")?.exists([name])
}

/// The names of the tables that hold rows.
pub(crate) fn table_names(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let sql = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB \
               'sqlite_*' AND name NOT GLOB '_rowcast*' ORDER BY name";
    connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

impl Database {
    /// Opens a database to look at it. `None` if the file is some other program's, and no database.
    pub fn inspect(path: &Path) -> Result<Option<Self>> {
        let is_foreign =
            |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::NotADatabase);
        match Self::connect(path, &reading_uri(path)) {
            Err(Fault::Sqlite(error)) if is_foreign(&error) => Ok(None),
            other => other.map(Some).map_err(|fault| fault_error(path, fault)),
        }
    }

    /// Opens or creates a database to write it.
    pub fn open(path: &Path) -> Result<Self> {
        let database = Self::open_as_it_is(path)?;
        database.use_wal().map(|()| database)
    }

    /// The same, but one that it creates is locked, and has a rollback journal, until [`share`](Self::share). There is
    /// nothing to read before its first commit, and a WAL would write each page twice.
    pub(super) fn open_for_load(path: &Path) -> Result<Self> {
        let mut database = Self::open_as_it_is(path)?;
        let pages: i64 =
            database.with(|it| it.pragma_query_value(None, "page_count", |row| row.get(0)))?;
        database.is_new = pages == 0;
        match database.is_new {
            // Without a WAL, a reader that got in could hold the load up for good.
            true => database
                .with(|it| it.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"))?,
            false => database.use_wal()?,
        }
        Ok(database)
    }

    /// Lets others read a new database during its next transactions, unless it is still in its first.
    pub(super) fn share(&mut self) -> Result<()> {
        if self.is_new && !self.is_in_transaction() {
            // The lock lasts until the end of the next access, which is the change of mode.
            self.with(|connection| connection.pragma_update(None, "locking_mode", "NORMAL"))?;
            self.use_wal()?;
            self.is_new = false;
        }
        Ok(())
    }

    fn open_as_it_is(path: &Path) -> Result<Self> {
        let database = Self::connect(path, &sqlite_uri(path, "mode=rwc"))
            .map_err(|fault| fault_error(path, fault))?;
        database.with(|connection| {
            connection.set_prepared_statement_cache_capacity(64);
            connection.execute_batch(
                "PRAGMA page_size = 16384; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY",
            )?;
            // The room of dropped rejects goes back to the disk. This can be set only on a new file.
            if database.format.is_none() && path.file_stem() == Some(super::CATALOG.as_ref()) {
                connection.execute_batch("PRAGMA auto_vacuum = FULL")?;
            }
            Ok(())
        })?;
        Ok(database)
    }

    /// Opens a database to change it with no room for a journal. A crash meanwhile may damage it.
    pub(super) fn open_in_place(path: &Path) -> Result<Self> {
        let opened = connect(&sqlite_uri(path, "mode=rw")).and_then(|connection| {
            let settings = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY; PRAGMA journal_mode = MEMORY";
            connection.execute_batch(settings).map(|()| connection)
        });
        opened
            .map_err(Fault::from)
            .and_then(|connection| Self::over(path, connection))
            .map_err(|fault| fault_error(path, fault))
    }

    fn connect(path: &Path, uri: &str) -> std::result::Result<Self, Fault> {
        Self::over(path, connect(uri)?)
    }

    fn over(path: &Path, connection: Connection) -> std::result::Result<Self, Fault> {
        let has_bookkeeping = has_table(&connection, "_rowcast_meta")?;
        let sql = "SELECT CAST(value AS INTEGER) FROM _rowcast_meta WHERE key = 'format'";
        let format = has_bookkeeping
            .then(|| connection.query_row(sql, [], |row| row.get(0)).optional())
            .transpose()?;
        if let Some(newer) = format.flatten().filter(|format: &i64| *format > FORMAT) {
            let message = format!(
                "it has format version {newer}, and this rowcast knows versions up to {FORMAT}"
            );
            return Err(Fault::Refused(message, "use the newer rowcast that wrote it".to_owned()));
        }
        let met = super::key::watch(&connection)?;
        super::rollup::add_functions(&connection)?;
        Ok(Self {
            path: path.to_owned(),
            connection,
            tables: HashMap::default(),
            format: format.map(|format| format.unwrap_or(1)),
            schema: Schema::default(),
            met,
            conflicts: HashMap::default(),
            filled: HashMap::default(),
            last_thinning: None,
            is_new: false,
        })
    }

    /// Runs `steps` and commits, if it has an earlier format. Tells whether it had.
    pub(super) fn upgrade(
        &mut self,
        steps: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<bool> {
        if self.format.is_none_or(|format| format == FORMAT) {
            return Ok(false);
        }
        // What is replaced may hold a secret.
        self.with(|connection| connection.execute_batch("PRAGMA secure_delete = ON"))?;
        self.change(|connection| {
            steps(connection)?;
            connection.execute("REPLACE INTO _rowcast_meta VALUES ('format', ?1)", [FORMAT])
        })?;
        self.commit()?;
        self.format = Some(FORMAT);
        self.with(|connection| connection.execute_batch("PRAGMA secure_delete = OFF"))
            .map(|()| true)
    }

    /// Runs SQL, and gives its error the file's name.
    pub fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|error| failure(&self.path, error))
    }

    /// Like [`with`](Self::with), inside the transaction that the next commit ends.
    pub fn change<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.begin()?;
        self.with(work)
    }

    fn begin(&mut self) -> Result<()> {
        if self.connection.is_autocommit() {
            self.with(|connection| connection.execute_batch("BEGIN IMMEDIATE"))?;
        }
        if self.format.is_none() {
            self.format = Some(FORMAT);
            self.with(|connection| {
                connection
                    .execute_batch(&[BOOKKEEPING, records::HOLDINGS, ages::TABLES].join(";"))?;
                connection.execute("INSERT INTO _rowcast_meta VALUES ('format', ?1)", [FORMAT])
            })?;
        }
        Ok(())
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    /// Tells whether there was a transaction to commit.
    pub fn commit(&mut self) -> Result<bool> {
        if self.connection.is_autocommit() {
            return Ok(false);
        }
        self.mark_ages()?;
        self.schema = Schema::default();
        self.with(|connection| connection.execute_batch("COMMIT")).map(|()| true)
    }

    fn mark_ages(&mut self) -> Result<()> {
        let thins = !self.filled.is_empty()
            && self.last_thinning.is_none_or(|last| last.elapsed() > THINNING_INTERVAL);
        if thins {
            self.last_thinning = Some(Instant::now());
        }
        for (name, changed) in std::mem::take(&mut self.filled) {
            if let Some(row_id) =
                self.tables.get(&name).and_then(|inserter| inserter.table.row_id())
            {
                let table = Timed { name, row_id };
                self.with(|connection| table.mark(connection, &changed))?;
            }
        }
        for (name, inserter) in self.tables.iter().filter(|_| thins) {
            if let Some(row_id) = inserter.table.row_id() {
                self.with(|connection| {
                    Timed { name: name.clone(), row_id }.thin_marks(connection)
                })?;
            }
        }
        Ok(())
    }

    /// Inserts a group's rows. Tells whether an index is now owed.
    pub(super) fn insert(
        &mut self,
        group: &Group,
        text: &[u8],
        settings: &Settings,
    ) -> Result<bool> {
        self.begin()?;
        self.insert_rows(group, text, settings).map_err(|fault| fault_error(&self.path, fault))
    }

    /// Inserts those of a group's rows that the table takes.
    pub(super) fn insert_what_fits(
        &mut self,
        group: &Group,
        text: &[u8],
        settings: &Settings,
    ) -> Result<Vec<Refusal>> {
        self.begin()?;
        let mut refusals = Vec::new();
        if self.attempt(group, text, settings)?.is_none() {
            return Ok(refusals);
        }
        for single in group.parts(1, text) {
            if let Some((cause, fix)) = self.attempt(&single, text, settings)? {
                let help = fix + "; then replay the rejects";
                refusals.push(Refusal { row: single.rows[0], cause, help });
            }
        }
        Ok(refusals)
    }

    /// Inserts all of some rows; or none, and gives the cause and the fix.
    fn attempt(
        &mut self,
        group: &Group,
        text: &[u8],
        settings: &Settings,
    ) -> Result<Option<(String, String)>> {
        let run =
            |connection: &Connection, sql| connection.prepare_cached(sql)?.execute([]).map(drop);
        self.with(|connection| run(connection, "SAVEPOINT attempt"))?;
        let refusal = match self.insert_rows(group, text, settings) {
            Ok(_) => None,
            Err(Fault::Refused(cause, fix)) => Some((cause, fix)),
            Err(Fault::Sqlite(error)) if is_caused_by_row(&error) => Some((
                format!("the table refuses the row: {error}"),
                "change the table or the policy".to_owned(),
            )),
            Err(other) => return Err(fault_error(&self.path, other)),
        };
        if refusal.is_some() {
            self.with(|connection| run(connection, "ROLLBACK TO attempt"))?;
            *locked(&self.met) = Met::default();
            self.schema = Schema::default();
            let name = table_name(&group.route.table).into_owned();
            match Table::read(&self.connection, &name, &mut self.schema) {
                Ok(table) => self.tables.insert(name, Inserter::new(table)),
                Err(_) => self.tables.remove(&name),
            };
        }
        self.with(|connection| run(connection, "RELEASE attempt")).map(|()| refusal)
    }

    fn insert_rows(
        &mut self,
        group: &Group,
        text: &[u8],
        settings: &Settings,
    ) -> std::result::Result<bool, Fault> {
        let connection = &self.connection;
        let name = table_name(&group.route.table);
        let inserter = match self.tables.entry(name.to_string()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Inserter::new(Table::read(connection, &name, &mut self.schema)?))
            }
        };
        if !self.filled.contains_key(&*name) {
            match inserter.table.row_id() {
                Some(row_id) => Timed { name: name.to_string(), row_id }.check_marks(connection)?,
                // Any marks are of a table that was dropped.
                None => ages::forget(connection, &name)?,
            }
        }
        inserter.insert(connection, group, text, settings)?;
        let Met { conflicts, changed } = std::mem::take(&mut *locked(&self.met));
        self.filled.entry(name.to_string()).or_default().extend(changed);
        if conflicts.met > 0 {
            let merged = Conflicts { merged: conflicts.met, ..Conflicts::default() };
            self.conflicts.entry(name.to_string()).or_default().add(if group.is_rollup() {
                merged
            } else {
                conflicts
            });
        }
        let Some(column) = inserter.table.to_index.take() else { return Ok(false) };
        if settings.role == Role::Load {
            index::put_off(connection, &name, &column)?;
        } else {
            index::create(connection, &name, &column)?;
        }
        Ok(settings.role == Role::Load)
    }

    /// What keys and windows have done to a group's table since the last commit.
    pub(super) fn conflicts_of(&mut self, group: &Group) -> &mut Conflicts {
        self.conflicts.entry(table_name(&group.route.table).into_owned()).or_default()
    }

    pub fn owes_indexes(&self) -> Result<bool> {
        self.with(index::are_owed)
    }

    /// Builds the indexes that a load put off. Unless it `may_spill`, it sorts in memory.
    pub fn build_indexes(&mut self, may_spill: bool) -> Result<()> {
        if may_spill {
            self.with(|connection| connection.pragma_update(None, "temp_store", "FILE"))?;
        }
        self.change(index::create_owed)?;
        self.commit().map(drop)
    }

    /// Whether rowcast has written it, and it is not in WAL mode.
    pub fn has_rollback_journal(&self) -> Result<bool> {
        let mode: String = self.with(|connection| {
            connection.pragma_query_value(None, "journal_mode", |row| row.get(0))
        })?;
        Ok(self.format.is_some() && mode != "wal")
    }

    pub fn use_wal(&self) -> Result<()> {
        self.with(|connection| connection.pragma_update(None, "journal_mode", "WAL"))
    }
}

impl Drop for Database {
    /// If this fails, the next opening mends it.
    fn drop(&mut self) {
        if self.is_new && self.is_in_transaction() {
            _ = self.connection.execute_batch("ROLLBACK");
        }
        _ = self.share();
    }
}

fn is_caused_by_row(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TypeMismatch | TooBig))
}

fn fault_error(path: &Path, fault: Fault) -> Error {
    match fault {
        Fault::Sqlite(error) => failure(path, error),
        Fault::Refused(message, help) => {
            Error::unusable(path.display(), &message).with_help(help).with_kind(ErrorKind::Refused)
        }
    }
}

fn failure(path: &Path, cause: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let code = cause.sqlite_error_code();
    let error = Error::caused(format!("cannot use {}: {cause}", path.display()), cause);
    match code {
        Some(DiskFull) => error.with_help(Error::MAKE_ROOM).then_rerun(),
        Some(SystemIoFailure) => {
            error.with_help("the disk may be full or failing: mend that").then_rerun()
        }
        Some(DatabaseBusy | DatabaseLocked) => {
            error.with_help("another program is in a transaction on it: end that").then_rerun()
        }
        Some(ReadOnly | CannotOpen | PermissionDenied) => error.with_help(Error::PERMIT),
        Some(NotADatabase | DatabaseCorrupt) => {
            error.with_help("move the file away; running the same command again refills it")
        }
        Some(ConstraintViolation) => error
            .with_help("the table has a constraint of its own: drop it, or choose another table")
            .with_kind(ErrorKind::Refused),
        _ => error,
    }
}
