//! Finds and deletes what is old in a store's databases, beside their writer.

use std::path::Path;

use foldhash::HashSet;
use rowcast::Timestamp;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

use super::database::{Database, table_names};
use super::table::MANAGED_MARK;
use super::{database_names, database_path, quoted};
use crate::model::Result;

const DELETED_ROWS: usize = 2000;
const SCANNED_ROWS: usize = 20_000;

/// Runs `step` on each table until it is false, and asks `should_continue` between steps. A step is
/// given a cursor. Tells whether it came to the end.
fn for_tables(
    folder: &Path,
    should_continue: &dyn Fn() -> bool,
    mut step: impl FnMut(&Connection, &str, &mut i64) -> rusqlite::Result<bool>,
) -> Result<bool> {
    for name in database_names(folder)? {
        let Some(database) = Database::inspect(&database_path(folder, &name))? else { continue };
        for table in database.with(table_names)? {
            let mut cursor = i64::MIN;
            while database.with(|connection| step(connection, &table, &mut cursor))? {
                if !should_continue() {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

/// From the tables that rowcast made, deletes the rows whose first timestamp is before `cutoff`.
pub(crate) fn delete_older(
    folder: &Path,
    cutoff: Timestamp,
    should_continue: &dyn Fn() -> bool,
) -> Result<()> {
    let step = |connection: &Connection, table: &str, _: &mut i64| {
        let sql = "SELECT c.name FROM sqlite_schema t, pragma_table_info(t.name) c \
                   WHERE t.name = ?1 AND instr(t.sql, ?2) AND c.type = 'TIMESTAMP' ORDER BY c.cid";
        let Some(column) = connection
            .query_row(sql, [table, MANAGED_MARK], |row| row.get::<_, String>(0))
            .optional()?
        else {
            return Ok(false);
        };
        // The search may be long, so it holds no lock.
        let table = quoted(table);
        let column = quoted(&column);
        let cutoff = cutoff.to_string();
        let sql = format!(
            "SELECT json_group_array(id) \
             FROM (SELECT _rowid_ id FROM {table} WHERE {column} < ?1 LIMIT {DELETED_ROWS})"
        );
        let old: String = connection.query_row(&sql, [&cutoff], |row| row.get(0))?;
        let sql = format!(
            "DELETE FROM {table} \
             WHERE _rowid_ IN (SELECT value FROM json_each(?1)) AND +{column} < ?2"
        );
        Ok(old != "[]" && connection.execute(&sql, [&old, &cutoff])? > 0)
    };
    for_tables(folder, should_continue, step).map(drop)
}

/// The MD5 in what may be a blob's name.
pub(crate) fn blob_hash(name: &[u8]) -> Option<u128> {
    let (hash, _) =
        name.split_at_checked(32).filter(|(_, rest)| matches!(rest, [] | [b'.', ..]))?;
    u128::from_str_radix(std::str::from_utf8(hash).ok()?, 16).ok()
}

/// Every blob that any cell may name. `None` if the search was broken off.
pub(crate) fn referenced_blobs(
    folder: &Path,
    should_continue: &dyn Fn() -> bool,
) -> Result<Option<HashSet<u128>>> {
    let mut hashes = HashSet::default();
    let step = |connection: &Connection, table: &str, cursor: &mut i64| {
        let sql = "SELECT type = 'table' AND NOT wr FROM pragma_table_list(?1)";
        let has_ids: bool = connection.query_row(sql, [table], |row| row.get(0))?;
        let mut statement = connection.prepare(&match has_ids {
            true => format!(
                "SELECT _rowid_, * FROM {} WHERE _rowid_ > ?1 ORDER BY 1 LIMIT {SCANNED_ROWS}",
                quoted(table)
            ),
            false => format!("SELECT ?1, * FROM {}", quoted(table)),
        })?;
        let width = statement.column_count();
        let mut count = 0;
        let mut rows = statement.query([*cursor])?;
        while let Some(row) = rows.next()? {
            *cursor = row.get(0)?;
            count += 1;
            hashes.extend((1..width).filter_map(|index| match row.get_ref(index) {
                Ok(ValueRef::Text(text)) => blob_hash(text),
                _ => None,
            }));
        }
        Ok(has_ids && count == SCANNED_ROWS)
    };
    Ok(for_tables(folder, should_continue, step)?.then_some(hashes))
}
