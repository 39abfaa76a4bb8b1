//! One SQLite file: its settings, its format version, its transaction and its indexes.

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::insert::Inserter;
use super::table::Table;
use super::{Role, Settings, quoted, table_name};
use crate::model::{Error, ErrorKind, Result};
use crate::sink::Refusal;
use crate::sink::rows::Group;

/// The version of the store's format that this release writes.
const FORMAT: i64 = 1;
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
    /// It has the bookkeeping tables.
    has_bookkeeping: bool,
    conflicts: Arc<AtomicU64>,
}

/// A path as a URI, so that SQLite reads nothing into its characters.
pub(crate) fn uri(path: &Path, options: &str) -> String {
    let escaped = |&byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'-' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    format!(
        "file:{}?{options}",
        path.as_os_str().as_encoded_bytes().iter().map(escaped).collect::<String>()
    )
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
    let usual = uri(path, "mode=rw");
    if has_sidecar || can_read(&usual) { usual } else { uri(path, "mode=ro&immutable=1") }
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

    /// Opens or creates a database to write it. With `is_bulk` it gets a rollback journal, which
    /// writes each page once, but keeps readers waiting.
    pub fn open(path: &Path, is_bulk: bool) -> Result<Self> {
        let database = Self::connect(path, &uri(path, "mode=rwc"))
            .map_err(|fault| fault_error(path, fault))?;
        database.with(|connection| {
            connection.set_prepared_statement_cache_capacity(64);
            connection.execute_batch(
                "PRAGMA page_size = 16384; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY",
            )?;
            connection.pragma_update(None, "journal_mode", if is_bulk { "TRUNCATE" } else { "WAL" })
        })?;
        Ok(database)
    }

    fn connect(path: &Path, uri: &str) -> std::result::Result<Self, Fault> {
        let connection = connect(uri)?;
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
        let conflicts = super::key::counter(&connection)?;
        Ok(Self {
            path: path.to_owned(),
            connection,
            tables: HashMap::default(),
            has_bookkeeping,
            conflicts,
        })
    }

    /// The rows that have met their key since this was last asked.
    pub(super) fn take_conflicts(&self) -> u64 {
        self.conflicts.swap(0, Ordering::Relaxed)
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
        if !std::mem::replace(&mut self.has_bookkeeping, true) {
            self.with(|connection| {
                connection.execute_batch(BOOKKEEPING)?;
                connection.execute("INSERT INTO _rowcast_meta VALUES ('format', ?1)", [FORMAT])
            })?;
        }
        Ok(())
    }

    /// Tells whether there was a transaction to commit.
    pub fn commit(&mut self) -> Result<bool> {
        if self.connection.is_autocommit() {
            return Ok(false);
        }
        self.with(|connection| connection.execute_batch("COMMIT")).map(|()| true)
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
        for single in group.parts(1) {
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
        let conflicts = self.conflicts.load(Ordering::Relaxed);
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
            self.tables.remove(&*table_name(&group.route.table));
            self.conflicts.store(conflicts, Ordering::Relaxed);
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
            Entry::Vacant(new) => new.insert(Inserter::new(Table::read(connection, &name)?)),
        };
        inserter.insert(connection, group, text, settings)?;
        let Some(column) = inserter.table.to_index.take() else { return Ok(false) };
        if settings.role == Role::Load {
            connection.execute_batch(
                "CREATE TABLE IF NOT EXISTS _rowcast_indexes_owed (tbl TEXT, col TEXT)",
            )?;
            connection
                .execute("INSERT INTO _rowcast_indexes_owed VALUES (?1, ?2)", [&*name, &column])?;
        } else {
            create_index(connection, &name, &column)?;
        }
        Ok(settings.role == Role::Load)
    }

    pub fn owes_indexes(&self) -> Result<bool> {
        self.with(|connection| has_table(connection, "_rowcast_indexes_owed"))
    }

    /// Builds the indexes that a load put off: sorting once is far quicker than keeping order.
    pub fn build_indexes(&mut self) -> Result<()> {
        // A large sort spills into temporary files, which must stay inside the store.
        let folder = self.path.parent().and_then(Path::to_str).filter(|folder| !folder.is_empty());
        let spill = |connection: &Connection, folder: &str, store: &str| {
            connection.pragma_update(None, "temp_store_directory", folder)?;
            connection.pragma_update(None, "temp_store", store)
        };
        if let Some(folder) = folder {
            self.with(|connection| spill(connection, folder, "FILE"))?;
        }
        self.change(|connection| {
            let sql = "SELECT tbl, col FROM _rowcast_indexes_owed WHERE col IN (SELECT name FROM \
                       pragma_table_info(tbl))";
            let owed: rusqlite::Result<Vec<(String, String)>> =
                connection.prepare(sql)?.query_map([], |row| row.try_into())?.collect();
            for (table, column) in owed? {
                create_index(connection, &table, &column)?;
            }
            connection.execute_batch("DROP TABLE _rowcast_indexes_owed")
        })?;
        self.commit()?;
        self.with(|connection| spill(connection, "", "MEMORY"))
    }

    /// Whether rowcast has written it, and it is not in WAL mode.
    pub fn has_rollback_journal(&self) -> Result<bool> {
        let mode: String = self.with(|connection| {
            connection.pragma_query_value(None, "journal_mode", |row| row.get(0))
        })?;
        Ok(self.has_bookkeeping && mode != "wal")
    }

    /// Ends a bulk load.
    pub fn use_wal(&self) -> Result<()> {
        self.with(|connection| connection.pragma_update(None, "journal_mode", "WAL"))
    }
}

fn is_caused_by_row(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TypeMismatch | TooBig))
}

fn create_index(connection: &Connection, table: &str, column: &str) -> rusqlite::Result<()> {
    let index = quoted(&format!("_rowcast_index_{table}"));
    connection.execute_batch(&format!(
        "CREATE INDEX IF NOT EXISTS {index} ON {} ({})",
        quoted(table),
        quoted(column)
    ))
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
