//! What any SQLite file of a store records of the messages that it holds.

use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::has_table;
use crate::model::{DatabaseCommit, DatabaseRecords, LoadRecord, StoredLoad};

pub(super) fn to_json(value: &impl Serialize) -> String {
    // Only a map whose keys are no text could fail, and no record has one.
    serde_json::to_string(value).unwrap_or_default()
}

pub(super) fn from_json<T: DeserializeOwned>(row: &rusqlite::Row<'_>, index: usize) -> Result<T> {
    serde_json::from_slice(row.get_ref(index)?.as_bytes()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, error.into()))
}

/// The rows of a table that need not be there.
fn rows_of<T>(
    connection: &Connection,
    table: &str,
    clauses: &str,
    read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    if !has_table(connection, table)? {
        return Ok(Vec::new());
    }
    connection.prepare(&format!("SELECT * FROM {table} {clauses}"))?.query_map([], read)?.collect()
}

pub(super) fn value(connection: &Connection, key: &str) -> Result<Option<String>> {
    if !has_table(connection, "_rowcast_meta")? {
        return Ok(None);
    }
    let sql = "SELECT value FROM _rowcast_meta WHERE key = ?1";
    connection.prepare_cached(sql)?.query_row([key], |row| row.get(0)).optional()
}

pub(super) fn set_value(connection: &Connection, key: &str, value: Option<&str>) -> Result<()> {
    let sql = match value {
        Some(_) => "REPLACE INTO _rowcast_meta VALUES (?1, ?2)",
        None => "DELETE FROM _rowcast_meta WHERE key = ?1 AND ?2 IS NULL",
    };
    connection.prepare_cached(sql)?.execute((key, value)).map(drop)
}

pub(super) fn loads(connection: &Connection) -> Result<Vec<StoredLoad>> {
    rows_of(connection, "_rowcast_loads", "ORDER BY rowid", |row| {
        Ok(StoredLoad { id: row.get(0)?, identity: row.get(1)?, record: from_json(row, 2)? })
    })
}

pub(super) fn save_load(connection: &Connection, load: &StoredLoad) -> Result<()> {
    let sql = "INSERT INTO _rowcast_loads VALUES (?1, ?2, ?3) \
               ON CONFLICT (load) DO UPDATE SET record = ?3";
    let values = [&load.id, &load.identity, &to_json(&load.record)];
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

pub(super) fn marks(connection: &Connection) -> Result<Vec<String>> {
    rows_of(connection, "_rowcast_replayed", "", |row| row.get(0))
}

/// Adds those of one database.
pub(super) fn read(connection: &Connection, name: &str, all: &mut DatabaseRecords) -> Result<()> {
    all.loads.extend(loads(connection)?.into_iter().map(|load| (name.to_owned(), load)));
    all.marks.extend(marks(connection)?);
    let steps = rows_of(connection, "_rowcast_meta", "WHERE value LIKE '[%'", |row| {
        Ok((name.to_owned(), row.get(0)?, from_json(row, 1)?))
    });
    all.steps.extend(steps?);
    Ok(())
}

pub(super) fn write(connection: &Connection, commit: &DatabaseCommit) -> Result<()> {
    for (id, identity) in &commit.replayed_loads {
        // It holds rows of that load now, if it held none.
        let sql = "INSERT OR IGNORE INTO _rowcast_loads VALUES (?1, ?2, ?3)";
        connection.execute(sql, [id, identity, &to_json(&LoadRecord::default())])?;
    }
    for load in &commit.loads {
        save_load(connection, load)?;
    }
    for (key, step) in &commit.steps {
        set_value(connection, key, Some(&to_json(step)))?;
    }
    if !commit.marks.is_empty() {
        connection
            .execute_batch("CREATE TABLE IF NOT EXISTS _rowcast_replayed (mark TEXT NOT NULL)")?;
    }
    for mark in &commit.marks {
        connection.prepare_cached("INSERT INTO _rowcast_replayed VALUES (?1)")?.execute([mark])?;
    }
    Ok(())
}
