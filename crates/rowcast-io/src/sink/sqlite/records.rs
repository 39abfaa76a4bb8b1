//! What any SQLite file of a store records of the messages that it holds.

use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::has_table;
use crate::model::{DatabaseCommit, DatabaseRecords, Holding, StoredLoad};

pub(super) const HOLDINGS: &str = "
CREATE TABLE IF NOT EXISTS _rowcast_holdings (
  load TEXT, dbms TEXT, tbl TEXT, policy TEXT, replayed INTEGER NOT NULL,
  PRIMARY KEY (load, dbms, tbl, policy)
) WITHOUT ROWID";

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

/// Stops where `each` gives `false`.
pub(super) fn each_value(
    connection: &Connection,
    prefix: &str,
    mut each: impl FnMut(&str, &str) -> bool,
) -> Result<()> {
    if !has_table(connection, "_rowcast_meta")? {
        return Ok(());
    }
    let mut statement = connection
        .prepare_cached("SELECT key, value FROM _rowcast_meta WHERE key >= ?1 ORDER BY key")?;
    let mut rows = statement.query([prefix])?;
    while let Some(row) = rows.next()?
        && let key = row.get_ref(0)?.as_str()?
        && key.starts_with(prefix)
        && each(key, row.get_ref(1)?.as_str()?)
    {}
    Ok(())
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
               ON CONFLICT (load) DO UPDATE SET identity = ?2, record = ?3";
    let values = [&load.id, &load.identity, &to_json(&load.record)];
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

pub(super) fn read_holding(row: &rusqlite::Row<'_>) -> Result<Holding> {
    Ok(Holding {
        load: row.get(0)?,
        table: (row.get(1)?, row.get(2)?),
        policy: row.get(3)?,
        replayed: row.get(4)?,
    })
}

pub(super) fn holdings(connection: &Connection) -> Result<Vec<Holding>> {
    rows_of(connection, "_rowcast_holdings", "", read_holding)
}

pub(super) fn hold(
    connection: &Connection,
    Holding { load, table, policy, replayed }: &Holding,
) -> Result<()> {
    let sql = "INSERT INTO _rowcast_holdings VALUES (?1, ?2, ?3, ?4, ?5) \
               ON CONFLICT DO UPDATE SET replayed = max(replayed, ?5)";
    connection.prepare_cached(sql)?.execute((load, &table.0, &table.1, policy, replayed)).map(drop)
}

/// Notes that a table has no rows of any load.
pub(super) fn release(connection: &Connection, (database, table): &(String, String)) -> Result<()> {
    let sql = "DELETE FROM _rowcast_holdings WHERE dbms = ?1 AND tbl = ?2";
    connection.prepare_cached(sql)?.execute([database, table]).map(drop)
}

pub(super) fn marks(connection: &Connection) -> Result<Vec<String>> {
    rows_of(connection, "_rowcast_replayed", "", |row| row.get(0))
}

/// Adds those of one database.
pub(super) fn read(connection: &Connection, name: &str, all: &mut DatabaseRecords) -> Result<()> {
    all.loads.extend(loads(connection)?.into_iter().map(|load| (name.to_owned(), load)));
    all.marks.extend(marks(connection)?);
    // An offset is the last of a list, which in format 1 starts with the one before it.
    let offsets = rows_of(connection, "_rowcast_meta", "WHERE value LIKE '[%'", |row| {
        Ok((name.to_owned(), row.get(0)?, from_json::<Vec<u64>>(row, 1)?.pop().unwrap_or(0)))
    });
    all.offsets.extend(offsets?);
    Ok(())
}

pub(super) fn write(connection: &Connection, commit: &DatabaseCommit) -> Result<()> {
    for load in &commit.loads {
        save_load(connection, load)?;
    }
    for (key, offset) in &commit.offsets {
        set_value(connection, key, Some(&to_json(&[offset])))?;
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
