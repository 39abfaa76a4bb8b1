//! The index on a table's first timestamp column. A load puts it off until its end, since sorting once
//! is far quicker than keeping order.

use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};

use super::database::has_table;
use super::quoted;

/// From so many indexes on, searching the schema for each takes longer than building it.
const MANY: usize = 256;

pub(super) fn create(connection: &Connection, table: &str, column: &str) -> Result<()> {
    let index = quoted(&format!("_rowcast_index_{table}"));
    let (table, column) = (quoted(table), quoted(column));
    connection.execute_batch(&format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({column})"))
}

pub(super) fn put_off(connection: &Connection, table: &str, column: &str) -> Result<()> {
    connection
        .execute_batch("CREATE TABLE IF NOT EXISTS _rowcast_indexes_owed (tbl TEXT, col TEXT)")?;
    connection.execute("INSERT INTO _rowcast_indexes_owed VALUES (?1, ?2)", [table, column])?;
    Ok(())
}

pub(super) fn are_owed(connection: &Connection) -> Result<bool> {
    has_table(connection, "_rowcast_indexes_owed")
}

/// Needs a transaction, which must not be committed after an error.
pub(super) fn create_owed(connection: &Connection) -> Result<()> {
    let sql = "SELECT tbl, col FROM _rowcast_indexes_owed \
               WHERE col IN (SELECT name FROM pragma_table_info(tbl))";
    let owed: Vec<(String, String)> =
        connection.prepare(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_>>()?;
    // After each CREATE, SQLite reads all rows of its schema table to find the new one. It works from
    // its copy in memory, so the other rows can wait outside meanwhile.
    let mut set_aside = Vec::new();
    for part in owed.chunks(MANY) {
        if owed.len() > MANY {
            connection.pragma_update(None, "writable_schema", "ON")?;
            set_aside.append(&mut take_schema(connection)?);
        }
        part.iter().try_for_each(|(table, column)| create(connection, table, column))?;
    }
    if !set_aside.is_empty() {
        set_aside.append(&mut take_schema(connection)?);
        let mut insert = connection.prepare("INSERT INTO sqlite_schema VALUES (?, ?, ?, ?, ?)")?;
        set_aside.iter().try_for_each(|row| insert.execute(params_from_iter(row)).map(drop))?;
        connection.pragma_update(None, "writable_schema", "RESET")?;
    }
    connection.execute_batch("DROP TABLE _rowcast_indexes_owed")
}

fn take_schema(connection: &Connection) -> Result<Vec<Vec<Value>>> {
    let rows = connection
        .prepare("SELECT type, name, tbl_name, rootpage, sql FROM sqlite_schema ORDER BY rowid")?
        .query_map([], |row| (0..5).map(|place| row.get(place)).collect())?
        .collect::<Result<_>>()?;
    connection.execute_batch("DELETE FROM sqlite_schema WHERE rowid > 0").map(|()| rows)
}
