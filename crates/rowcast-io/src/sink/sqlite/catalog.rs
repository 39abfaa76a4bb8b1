//! `_rowcast.db`: the catalog of SQLite files, and of a destination of files.

use std::path::{Path, PathBuf};

use rowcast::Timestamp;
use rusqlite::{Connection, params};

use super::database::{Database, has_table};
use super::records::{self, from_json, to_json};
use super::{CATALOG, database_path, upgrade};
use crate::model::{
    Error, Holding, RejectFilter, Result, Sample, StoredLoad, StoredReject, Stream, TableName,
};
use crate::sink::Role;
use crate::sink::catalog::Catalog;
use crate::system::lock::{Lock, lock};
use crate::system::{disk, failpoint, fresh_id, now};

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
      offset INTEGER NOT NULL,
      compressed INTEGER NOT NULL,
      stored INTEGER NOT NULL,
      load_time INTEGER NOT NULL,
      record TEXT,
      label TEXT
    );
    CREATE INDEX IF NOT EXISTS _rowcast_rejects_by_place ON _rowcast_rejects (load, offset);
    CREATE TABLE IF NOT EXISTS _rowcast_samples (
  hash INTEGER, load INTEGER, weight INTEGER NOT NULL, PRIMARY KEY (hash, load)
) WITHOUT ROWID";

const FILTER: &str = "(?2 IS NULL OR received < ?2) AND (?1 = '[]' OR EXISTS (
    SELECT 1 FROM json_each(failures) f
    WHERE f.value ->> 'code' IN (SELECT value FROM json_each(?1))))";
const NO_OTHER_CODE: &str = "(?1 = '[]' OR NOT EXISTS (
    SELECT 1 FROM json_each(failures) f
    WHERE f.value ->> 'code' NOT IN (SELECT value FROM json_each(?1))))";
const PAGE_BYTES: usize = 4 << 20;
/// Dropping rejects that take less than this would make no room worth having.
const SMALL_BYTES: u64 = 1 << 20;

pub(crate) struct LocalCatalog {
    /// A sink may keep tables of its own in it.
    pub database: Database,
    path: PathBuf,
    has_given_loads: bool,
    /// They are written with the next commit.
    offsets: Vec<(String, u64)>,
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
    fn locked(folder: &Path, asks: bool) -> Result<Self> {
        let lock = lock(folder, asks)?;
        let path = database_path(folder, CATALOG);
        // SQLite gives its journals the permissions of their database.
        if !path.exists() {
            disk::open_private(&path).map_err(|error| Error::io("write", &path, error))?;
        }
        let mut database = Database::open(&path)?;
        if database.upgrade(upgrade::catalog)? {
            for ending in ["db", "db-wal", "db-shm"] {
                _ = disk::make_private(&path.with_extension(ending), 0o600);
            }
            // Free pages may hold secrets too. With no room for this, they stay until they are used.
            _ = database.with(|connection| {
                connection.execute_batch(
                    "PRAGMA auto_vacuum = FULL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)",
                )
            });
        }
        // A small log gives the room of dropped rejects back soon.
        database.with(|connection| {
            connection.execute_batch(
                "PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 2200000",
            )
        })?;
        database.change(|connection| connection.execute_batch(TABLES))?;
        Ok(Self::over(database, path, Some(lock)))
    }

    fn over(database: Database, path: PathBuf, lock: Option<Lock>) -> Self {
        Self { database, path, has_given_loads: false, offsets: Vec::new(), _lock: lock }
    }

    /// Drops rejects from the one in a folder, even if its disk is full.
    pub fn clear(folder: &Path, filter: &RejectFilter) -> Result<usize> {
        let path = database_path(folder, CATALOG);
        if !path.is_file() {
            return Err(no_store(folder));
        }
        let cleared =
            Self::locked(folder, true).and_then(|mut catalog| catalog.clear_rejects(filter));
        if cleared.is_ok() || disk::last_room(folder).is_none() {
            return cleared;
        }
        let lock = lock(folder, true)?;
        Self::over(Database::open_in_place(&path)?, path, Some(lock)).clear_rejects(filter)
    }

    /// The loads and the holdings that it has.
    pub fn ledger(&self) -> Result<(Vec<StoredLoad>, Vec<Holding>)> {
        self.database
            .with(|connection| Ok((records::loads(connection)?, records::holdings(connection)?)))
    }

    /// Notes that a table has no rows of any load.
    pub fn release(&mut self, table: &TableName) -> Result<()> {
        self.database.change(|connection| records::release(connection, table))
    }

    /// Each key that starts with a prefix, without that, and its value.
    pub fn values_under(&self, prefix: &str) -> Result<Vec<(String, String)>> {
        let mut all = Vec::new();
        let take = |key: &str, value: &str| {
            all.push((key[prefix.len()..].to_owned(), value.to_owned()));
            true
        };
        self.database.with(|connection| records::each_value(connection, prefix, take)).map(|()| all)
    }

    /// When it was brought up from format 1, if ever.
    #[cfg(feature = "live")]
    pub fn upgraded(&mut self) -> Result<Option<Timestamp>> {
        Ok(self
            .value(upgrade::UPGRADED)?
            .and_then(|micros| micros.parse().ok())
            .map(Timestamp::from_micros))
    }

    /// Opens it to read it. A writer may be at work meanwhile.
    pub fn inspect(folder: &Path) -> Result<Self> {
        let path = database_path(folder, CATALOG);
        if path.is_file()
            && let Some(database) = Database::inspect(&path)?
        {
            return Ok(Self::over(database, path, None));
        }
        Err(no_store(folder))
    }

    /// How a folder's files were last written. `None` for SQLite, or where there is no catalog.
    pub fn file_choice(folder: &Path) -> Result<Option<String>> {
        if !database_path(folder, CATALOG).is_file() {
            return Ok(None);
        }
        Self::inspect(folder)?.own_file_choice()
    }

    pub fn own_file_choice(&self) -> Result<Option<String>> {
        self.database.with(|connection| records::value(connection, FILES))
    }

    /// Makes its changes durable, as one step of a sink's commit.
    #[track_caller]
    pub fn commit(&mut self) -> Result<()> {
        for (key, offset) in std::mem::take(&mut self.offsets) {
            self.set_value(&key, Some(&offset.to_string()))?;
        }
        failpoint::step(|| self.database.commit().map(drop))
    }

    /// Likewise, after databases that have committed the same offsets with their rows. If nothing else has
    /// changed, it does not wait for the disk: after a power cut, they would drop what is read again.
    #[track_caller]
    pub(super) fn commit_last(&mut self) -> Result<()> {
        if self.database.is_in_transaction() {
            return self.commit();
        }
        self.database.with(|connection| connection.execute_batch("PRAGMA synchronous = NORMAL"))?;
        self.commit()?;
        self.database.with(|connection| connection.execute_batch("PRAGMA synchronous = FULL"))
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

fn no_store(folder: &Path) -> Error {
    if folder.to_string_lossy().contains("://") {
        let message = "only SQLite stores can be queried, and this is a URL";
        return Error::new(message, "read PostgreSQL with psql, and a bucket with DuckDB");
    }
    Error::new(
        format!("there is no store at {}", folder.display()),
        "name the folder that `rowcast run` wrote, such as rowcast-data; in `query`, it comes \
             before the SQL",
    )
}

fn filter_values(filter: &RejectFilter) -> (String, Option<String>) {
    (to_json(&filter.codes), filter.before.map(|instant| instant.to_string()))
}

fn read_reject(row: &rusqlite::Row<'_>) -> rusqlite::Result<StoredReject> {
    let unreadable = |index, error| {
        rusqlite::Error::FromSqlConversionFailure(index, rusqlite::types::Type::Text, error)
    };
    // Format 1 lacks the columns from here on.
    let is_compressed = row.get(17).unwrap_or(false);
    let payload = StoredReject::unpack(row.get_ref(15)?.as_bytes()?, is_compressed);
    Ok(StoredReject {
        id: row.get(0)?,
        token: row.get(1)?,
        load: row.get(2)?,
        offset: row.get(16)?,
        is_unfinished: row.get(3)?,
        file: row.get(4)?,
        line: row.get(5)?,
        topic: row.get(6)?,
        received: row
            .get::<_, String>(7)?
            .parse()
            .map_err(|error| unreadable(7, Box::new(error)))?,
        is_load_time: row.get(19).unwrap_or(true),
        record: row.get(20).unwrap_or(None),
        label: row.get::<_, String>(21).ok().and_then(|label| label.parse().ok()),
        policy: row.get(8)?,
        flags: from_json(row, 9)?,
        failures: from_json(row, 12)?,
        is_partly_stored: row.get(13)?,
        is_replayable: row.get(14)?,
        payload: payload.map_err(|error| unreadable(15, error.into()))?,
    })
}

impl Catalog for LocalCatalog {
    fn value(&mut self, key: &str) -> Result<Option<String>> {
        self.database.with(|connection| records::value(connection, key))
    }

    fn each_value(
        &mut self,
        prefix: &str,
        each: &mut dyn FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let mut result = Ok(());
        let take = |key: &str, value: &str| {
            result = each(key, value);
            result.is_ok()
        };
        self.database.with(|connection| records::each_value(connection, prefix, take)).and(result)
    }

    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        self.database.change(|connection| records::set_value(connection, key, value))
    }

    fn set_offset(&mut self, stream: &Stream, _: Option<u64>, next: u64) -> Result<()> {
        self.offsets.push((stream.key(), next));
        Ok(())
    }

    fn loads(&mut self) -> Result<Vec<StoredLoad>> {
        if std::mem::replace(&mut self.has_given_loads, true) {
            return Ok(Vec::new());
        }
        self.database.with(records::loads)
    }

    fn hold(&mut self, holding: &Holding) -> Result<()> {
        self.database.change(|connection| records::hold(connection, holding))
    }

    fn holdings(&mut self, load: &str) -> Result<Vec<Holding>> {
        self.select(
            "SELECT * FROM _rowcast_holdings WHERE load = ?1",
            [load],
            records::read_holding,
        )
    }

    fn add_samples(&mut self, load: i64, samples: &[Sample]) -> Result<()> {
        self.database.change(|connection| {
            let mut insert = connection
                .prepare_cached("INSERT INTO _rowcast_samples VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET weight = min(weight, ?3)")?;
            samples.iter().try_for_each(|(hash, weight)| {
                insert.execute((hash.cast_signed(), load, weight)).map(drop)
            })
        })
    }

    fn find_samples(&mut self, hashes: &[u64], each: &mut dyn FnMut(i64, Sample)) -> Result<()> {
        let sql = "SELECT s.* FROM json_each(?1) j CROSS JOIN _rowcast_samples s ON hash = j.value";
        let hashes: Vec<_> = hashes.iter().map(|hash| hash.cast_signed()).collect();
        let read = |row: &rusqlite::Row<'_>| {
            each(row.get(1)?, (row.get::<_, i64>(0)?.cast_unsigned(), row.get(2)?));
            Ok(())
        };
        self.select(sql, [to_json(&hashes)], read).map(drop)
    }

    fn save_load(&mut self, load: &StoredLoad) -> Result<()> {
        self.database.change(|connection| records::save_load(connection, load))
    }

    fn insert_reject(&mut self, reject: &StoredReject) -> Result<()> {
        let sql = "INSERT INTO _rowcast_rejects VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?, \
                   ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let (payload, is_compressed) = reject.packed_payload();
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
            &*payload,
            reject.offset,
            is_compressed,
            now().as_micros(),
            reject.is_load_time,
            reject.record,
            reject.label.as_ref().map(ToString::to_string)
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

    fn expire_rejects(&mut self, cutoff: Timestamp, policies: &[String]) -> Result<bool> {
        let old = "SELECT id FROM (
      SELECT id, received, stored FROM _rowcast_rejects
      WHERE policy IS NULL OR policy IN (SELECT value FROM json_each(?3)) ORDER BY id LIMIT 5000
    ) WHERE received < ?1 AND stored < ?2";
        let values = params![cutoff.to_string(), cutoff.as_micros(), to_json(&policies)];
        if !self.database.with(|connection| connection.prepare_cached(old)?.exists(values))? {
            return Ok(false);
        }
        self.execute(&format!("DELETE FROM _rowcast_rejects WHERE id IN ({old})"), values)?;
        Ok(true)
    }

    fn make_room(&mut self) -> Result<Option<(String, u64)>> {
        let Some(room) = disk::last_room(&self.path) else { return Ok(None) };
        let sql = "SELECT code, count(*), sum(octet_length(payload) + octet_length(failures) + 200) \
               FROM _rowcast_rejects GROUP BY code ORDER BY 2 DESC";
        let kinds: Vec<(String, u64, u64)> = self.select(sql, [], |row| row.try_into())?;
        let bytes: u64 = kinds.iter().map(|(.., bytes)| bytes).sum();
        let Some((code, count, of_code)) = kinds.into_iter().next().filter(|_| bytes > SMALL_BYTES)
        else {
            return Ok(None);
        };
        let sql = "DELETE FROM _rowcast_rejects WHERE id IN \
               (SELECT id FROM _rowcast_rejects WHERE code = ?1 ORDER BY id LIMIT ?2)";
        // The journal needs about as much room as is given back.
        let most = (room / 4).max(SMALL_BYTES / 4) / of_code.div_ceil(count);
        let dropped = self.execute(sql, params![code, most.clamp(1, count.div_ceil(4))])?;
        Ok(Some((code, dropped as u64)))
    }
}
