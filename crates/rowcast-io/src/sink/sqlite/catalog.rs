//! `_rowcast.db`: the catalog of SQLite files, and of a destination of files.

use std::path::Path;

use rowcast::Timestamp;
use rusqlite::{Connection, params};

use super::database::{Database, has_table};
use super::records::{self, from_json, to_json};
use super::{CATALOG, database_path};
use crate::model::{Error, RejectFilter, Result, StoredLoad, StoredReject};
use crate::sink::Role;
use crate::sink::catalog::{Catalog, ReplayLog, ReplayedRow};
use crate::system::lock::{Lock, lock};
use crate::system::{disk, failpoint, fresh_id};

/// The key of where the rows go; `.` for the catalog's own folder.
const DESTINATION: &str = "destination";
/// The key of how files were last written.
const FILES: &str = "files";

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _rowcast_rejects (
      id INTEGER PRIMARY KEY AUTOINCREMENT,
      token TEXT NOT NULL,
      load TEXT,
      unfinished INTEGER NOT NULL,
      file TEXT NOT NULL,
      line INTEGER,
      topic TEXT,
      received TEXT NOT NULL,
      policy TEXT,
      flags TEXT NOT NULL,
      code TEXT NOT NULL,
      message TEXT NOT NULL,
      failures TEXT NOT NULL,
      partly_stored INTEGER NOT NULL,
      replayable INTEGER NOT NULL,
      payload BLOB NOT NULL,
      offset INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS _rowcast_rejects_by_place ON _rowcast_rejects (load, offset);
    CREATE TABLE IF NOT EXISTS _rowcast_replays (
      load TEXT, dbms TEXT, offset INTEGER, row TEXT, PRIMARY KEY (load, dbms, offset, row)
    ) WITHOUT ROWID";

const FILTER: &str = "(?2 IS NULL OR received < ?2) AND (?1 = '[]' OR EXISTS (
    SELECT 1 FROM json_each(failures) f
    WHERE f.value ->> 'code' IN (SELECT value FROM json_each(?1))))";
const NO_OTHER_CODE: &str = "(?1 = '[]' OR NOT EXISTS (
    SELECT 1 FROM json_each(failures) f
    WHERE f.value ->> 'code' NOT IN (SELECT value FROM json_each(?1))))";
const PAGE_BYTES: usize = 4 << 20;

pub(crate) struct LocalCatalog {
    /// A sink may keep tables of its own in it.
    pub database: Database,
    has_given_loads: bool,
    _lock: Option<Lock>,
}

impl LocalCatalog {
    /// Opens or makes the one in a folder, and keeps other writers out. It refuses if its rows went to
    /// another `destination`. `file_choice` is kept for [`file_choice`](Self::file_choice).
    pub fn open(
        folder: &Path,
        role: Role,
        destination: &str,
        file_choice: Option<&str>,
    ) -> Result<Self> {
        disk::make_folder(folder).map_err(|error| Error::io("make the folder", folder, error))?;
        let mut catalog = Self::locked(folder, role == Role::Replay)?;
        if let Some(other) = catalog.value(DESTINATION)?.filter(|other| other != destination) {
            let other = if other == "." { "the rows in that folder" } else { &other };
            let message = format!("the state in {} belongs to {other}", folder.display());
            return Err(Error::new(message, "give each destination a --state folder of its own"));
        }
        catalog.set_value(DESTINATION, Some(destination))?;
        catalog.set_value(FILES, file_choice)?;
        catalog.database.commit()?;
        disk::sweep(&folder.join("blobs"), disk::TEMPORARY, |_| false);
        Ok(catalog)
    }

    /// Opens it to change it. One that `asks` gets it from a service too.
    pub fn locked(folder: &Path, asks: bool) -> Result<Self> {
        let lock = lock(folder, asks)?;
        let mut database = Database::open(&database_path(folder, CATALOG), false)?;
        database.change(|connection| connection.execute_batch(TABLES))?;
        Ok(Self { database, has_given_loads: false, _lock: Some(lock) })
    }

    /// Opens it to read it. A writer may be at work meanwhile.
    pub fn inspect(folder: &Path) -> Result<Self> {
        let path = database_path(folder, CATALOG);
        if path.is_file()
            && let Some(database) = Database::inspect(&path)?
        {
            return Ok(Self { database, has_given_loads: false, _lock: None });
        }
        if folder.to_string_lossy().contains("://") {
            let message = "only SQLite stores can be queried, and this is a URL";
            return Err(Error::new(message, "read PostgreSQL with psql, and a bucket with DuckDB"));
        }
        Err(Error::new(
            format!("there is no store at {}", folder.display()),
            "name the folder that `rowcast run` wrote, such as rowcast-data; in `query`, it comes \
             before the SQL",
        ))
    }

    /// How a folder's files were last written. `None` for SQLite, or where there is no catalog.
    pub fn file_choice(folder: &Path) -> Result<Option<String>> {
        if !database_path(folder, CATALOG).is_file() {
            return Ok(None);
        }
        Self::inspect(folder)?.value(FILES)
    }

    /// Makes its changes durable, as one step of a sink's commit.
    #[track_caller]
    pub fn commit(&mut self) -> Result<()> {
        failpoint::step(|| self.database.commit().map(drop))
    }

    fn execute(&mut self, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
        self.database.change(|connection| connection.prepare_cached(sql)?.execute(values))
    }

    fn select<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let select = |connection: &Connection| {
            connection.prepare_cached(sql)?.query_map(values, read)?.collect()
        };
        self.database.with(select)
    }
}

fn filter_values(filter: &RejectFilter) -> (String, Option<String>) {
    (to_json(&filter.codes), filter.before.map(|instant| instant.to_string()))
}

fn read_reject(row: &rusqlite::Row<'_>) -> rusqlite::Result<StoredReject> {
    let unreadable = |error| {
        rusqlite::Error::FromSqlConversionFailure(7, rusqlite::types::Type::Text, Box::new(error))
    };
    Ok(StoredReject {
        id: row.get(0)?,
        token: row.get(1)?,
        load: row.get(2)?,
        offset: row.get(16)?,
        is_unfinished: row.get(3)?,
        file: row.get(4)?,
        line: row.get(5)?,
        topic: row.get(6)?,
        received: row.get::<_, String>(7)?.parse().map_err(unreadable)?,
        policy: row.get(8)?,
        flags: from_json(row, 9)?,
        failures: from_json(row, 12)?,
        is_partly_stored: row.get(13)?,
        is_replayable: row.get(14)?,
        payload: row.get_ref(15)?.as_bytes()?.to_vec(),
    })
}

impl Catalog for LocalCatalog {
    fn value(&mut self, key: &str) -> Result<Option<String>> {
        self.database.with(|connection| records::value(connection, key))
    }

    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        self.database.change(|connection| records::set_value(connection, key, value))
    }

    fn claim_loads(&mut self, _: &str, _: &[u8]) -> Result<Vec<StoredLoad>> {
        if std::mem::replace(&mut self.has_given_loads, true) {
            return Ok(Vec::new());
        }
        self.database.with(records::loads)
    }

    fn save_load(&mut self, load: &StoredLoad) -> Result<()> {
        self.database.change(|connection| records::save_load(connection, load))
    }

    fn insert_reject(&mut self, reject: &StoredReject) -> Result<()> {
        let sql = "INSERT INTO _rowcast_rejects VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?, \
                   ?, ?, ?, ?, ?, ?, ?)";
        let first = reject.failures.first();
        let values = params![
            reject.id,
            if reject.token.is_empty() { fresh_id() } else { reject.token.clone() },
            reject.load,
            reject.is_unfinished,
            reject.file,
            reject.line,
            reject.topic,
            reject.received.to_string(),
            reject.policy,
            reject.flags.to_string(),
            first.map(|failure| &failure.code),
            first.map(|failure| &failure.message),
            to_json(&reject.failures),
            reject.is_partly_stored,
            reject.is_replayable,
            reject.payload,
            reject.offset,
        ];
        self.execute(sql, values).map(drop)
    }

    fn delete_reject(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM _rowcast_rejects WHERE id = ?1", [id]).map(drop)
    }

    fn rejects(&mut self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<StoredReject>> {
        let (codes, before) = filter_values(filter);
        let sql = format!(
            "SELECT * FROM _rowcast_rejects WHERE id > ?3 AND id <= ?4 AND {FILTER} ORDER BY id"
        );
        self.database.with(|connection| {
            let mut page = Vec::new();
            if !has_table(connection, "_rowcast_rejects")? {
                return Ok(page);
            }
            let mut statement = connection.prepare_cached(&sql)?;
            let mut rows = statement.query(params![codes, before, ids.0, ids.1])?;
            let mut bytes = 0;
            while let Some(row) = rows.next()?.filter(|_| bytes < PAGE_BYTES) {
                let reject = page.push_mut(read_reject(row)?);
                bytes += reject.payload.len() + 1024 * reject.failures.len();
            }
            Ok(page)
        })
    }

    fn last_reject(&mut self) -> Result<i64> {
        let sql = "SELECT ifnull(max(id), 0) FROM _rowcast_rejects";
        self.database.with(|connection| connection.query_row(sql, [], |row| row.get(0)))
    }

    fn rejects_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<StoredReject>> {
        let sql = "SELECT * FROM _rowcast_rejects WHERE load = ?1 AND offset > ?2 AND offset <= ?3";
        self.select(sql, params![load, span.0, span.1], read_reject)
    }

    fn clear_rejects(&mut self, filter: &RejectFilter) -> Result<usize> {
        let sql = format!("DELETE FROM _rowcast_rejects WHERE {FILTER} AND {NO_OTHER_CODE}");
        let count = self.execute(&sql, filter_values(filter))?;
        self.database.commit().map(|_| count)
    }

    fn expire_rejects(&mut self, cutoff: Timestamp) -> Result<bool> {
        let old = "SELECT id FROM (SELECT id, received FROM _rowcast_rejects ORDER BY id LIMIT 5000) \
                   WHERE received < ?1";
        let cutoff = cutoff.to_string();
        if !self.database.with(|connection| connection.prepare_cached(old)?.exists([&cutoff]))? {
            return Ok(false);
        }
        self.execute(&format!("DELETE FROM _rowcast_rejects WHERE id IN ({old})"), [&cutoff])?;
        Ok(true)
    }

    fn replay_log(&mut self) -> Option<&mut dyn ReplayLog> {
        Some(self)
    }
}

impl ReplayLog for LocalCatalog {
    fn add(&mut self, load: &str, row: &ReplayedRow) -> Result<String> {
        let sql = "INSERT OR IGNORE INTO _rowcast_replays VALUES (?1, ?2, ?3, ?4)";
        self.execute(sql, params![load, row.database, row.offset, row.name])?;
        let sql = "SELECT identity FROM _rowcast_loads WHERE load = ?1";
        Ok(self.select(sql, [load], |row| row.get(0))?.pop().unwrap_or_default())
    }

    fn rows_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<ReplayedRow>> {
        let sql = "SELECT dbms, offset, row FROM _rowcast_replays \
                   WHERE load = ?1 AND offset > ?2 AND offset <= ?3";
        self.select(sql, params![load, span.0, span.1], |row| {
            Ok(ReplayedRow { database: row.get(0)?, offset: row.get(1)?, name: row.get(2)? })
        })
    }

    fn databases(&mut self) -> Result<Vec<(String, String)>> {
        self.select("SELECT DISTINCT load, dbms FROM _rowcast_replays", [], |row| row.try_into())
    }

    fn forget_database(&mut self, load: &str, database: &str) -> Result<()> {
        let sql = "DELETE FROM _rowcast_replays WHERE load = ?1 AND dbms = ?2";
        self.execute(sql, [load, database]).map(drop)
    }

    fn forget_load(&mut self, load: &str) -> Result<()> {
        self.execute("DELETE FROM _rowcast_rejects WHERE load = ?1", [load])?;
        self.execute("DELETE FROM _rowcast_replays WHERE load = ?1", [load]).map(drop)
    }
}
