//! Finds and deletes what is old in a store's databases, beside their writer.

use std::path::Path;

use foldhash::HashSet;
use rowcast::Timestamp;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::ages::Timed;
use super::database::{Database, table_names};
use super::{database_names, database_path, quoted, records};
use crate::model::{Holding, Result, TableName};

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

/// The holdings of all databases.
pub(crate) fn holdings(folder: &Path) -> Result<Vec<Holding>> {
    let mut all = Vec::new();
    for name in database_names(folder)? {
        let Some(database) = Database::inspect(&database_path(folder, &name))? else { continue };
        let named =
            |holding: Holding| Holding { table: (name.clone(), holding.table.1), ..holding };
        all.extend(database.with(records::holdings)?.into_iter().map(named));
    }
    Ok(all)
}

/// Deletes the rows that were stored before `cutoff`, and whose first timestamp is before it too. It
/// asks `should_continue` between steps. Gives their number.
pub(crate) fn delete_older(
    folder: &Path,
    (database, table): &TableName,
    cutoff: Timestamp,
    should_continue: &dyn Fn() -> bool,
) -> Result<u64> {
    let Some(database) = Database::inspect(&database_path(folder, database))? else { return Ok(0) };
    let mut deleted = 0;
    while let count @ 1.. = database.with(|connection| delete_some(connection, table, cutoff))? {
        deleted += count as u64;
        if !should_continue() {
            break;
        }
    }
    Ok(deleted)
}

fn delete_some(connection: &Connection, table: &str, cutoff: Timestamp) -> rusqlite::Result<usize> {
    let Some((timed, clock)) = Timed::read(connection, table)? else { return Ok(0) };
    let id = timed.row_id;
    let name = quoted(table);
    let is_old = format!(
        "t.{} < ?1 \
         AND t.{id} <= (SELECT last FROM _rowcast_stored WHERE tbl = ?2 AND second <= ?3 ORDER BY second DESC LIMIT 1) \
         AND NOT EXISTS (SELECT 1 FROM _rowcast_changed c WHERE c.tbl = ?2 AND c.row = t.{id} AND c.second > ?3)",
        quoted(&clock)
    );
    let time = cutoff.to_string();
    let second = cutoff.as_micros() / 1_000_000;
    // The search may be long, so it holds no lock.
    let sql = format!(
        "SELECT json_group_array(id) FROM (SELECT {id} id FROM {name} t WHERE {is_old} LIMIT {DELETED_ROWS})"
    );
    let old: String = connection.query_row(&sql, (&time, table, second), |row| row.get(0))?;
    if old == "[]" {
        return Ok(0);
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    timed.check_marks(connection)?;
    let listed = "IN (SELECT value FROM json_each(?4))";
    let sql = format!("DELETE FROM {name} AS t WHERE t.{id} {listed} AND +{is_old}");
    let deleted = connection.execute(&sql, (&time, table, second, &old))?;
    connection
        .execute("DELETE FROM _rowcast_changed WHERE tbl = ?1 AND second <= ?2", (table, second))?;
    timed.lower_marks(connection)?;
    if deleted == 0 {
        // Its marks may have been void.
        timed.mark(connection, &HashSet::default())?;
    }
    transaction.commit().map(|()| deleted)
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
