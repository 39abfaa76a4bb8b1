//! Single values that the state keeps by name.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;
use crate::sink::sqlite::{database_path, has_table};

/// Where the rows go; `.` for the state's own folder.
pub(crate) const DESTINATION: &str = "destination";
/// How files were last written.
pub(crate) const FILES: &str = "files";
/// How many messages have been numbered.
pub(crate) const OFFSET: &str = "offset";

/// What tells this store from any other.
pub(crate) const ID: &str = "id";

/// How far a service's spool is stored.
pub(crate) fn spool(service: &str) -> String {
    format!("spool of {service}")
}

/// How far a Kafka partition is stored.
pub(crate) fn offset(stream: &str) -> String {
    format!("offset of {stream}")
}

/// The open windows of a load, or of another stream of messages.
pub(crate) fn windows(stream: &str) -> String {
    format!("windows of {stream}")
}

pub(crate) fn get(connection: &Connection, key: &str) -> rusqlite::Result<Option<String>> {
    if !has_table(connection, "_rowcast_meta")? {
        return Ok(None);
    }
    let mut statement =
        connection.prepare_cached("SELECT value FROM _rowcast_meta WHERE key = ?1")?;
    statement.query_row([key], |row| row.get(0)).optional()
}

pub(crate) fn set(connection: &Connection, key: &str, value: Option<&str>) -> rusqlite::Result<()> {
    match value {
        Some(value) => connection
            .prepare_cached("REPLACE INTO _rowcast_meta VALUES (?1, ?2)")?
            .execute([key, value]),
        None => {
            connection.prepare_cached("DELETE FROM _rowcast_meta WHERE key = ?1")?.execute([key])
        }
    }
    .map(drop)
}

/// The [`Files::choice`](crate::sink::lake::Files::choice) with which a folder's state was last
/// written. `None` for SQLite, or where there is no state.
pub fn last_choice(folder: &Path) -> Result<Option<String>> {
    if !database_path(folder, super::STATE).is_file() {
        return Ok(None);
    }
    super::inspect(folder)?.with(|connection| get(connection, FILES))
}
