//! When rows were stored, with no column for that in their table.
//!
//! Row ids grow, so a mark says that all rows up to an id were stored by some time. A row that a key has
//! changed keeps its id, and so has a time of its own. Without a mark, rows only count as younger.

use foldhash::HashSet;
use rusqlite::{Connection, Result, params};

use super::database::table_names;
use super::quoted;
use super::table::MANAGED_MARK;
use crate::system::now;

pub(super) const TABLES: &str = "
CREATE TABLE IF NOT EXISTS _rowcast_stored (
  tbl TEXT COLLATE NOCASE, second INTEGER, last INTEGER NOT NULL, PRIMARY KEY (tbl, second)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS _rowcast_changed (
  tbl TEXT COLLATE NOCASE, row INTEGER, second INTEGER NOT NULL, PRIMARY KEY (tbl, row)
) WITHOUT ROWID";

/// Leaves the last mark of each stretch of time. A stretch is at most a sixteenth of its age.
const THIN: &str = "
DELETE FROM _rowcast_stored WHERE tbl = ?1 AND second NOT IN (
  SELECT max(second) FROM (
    SELECT second, CASE
      WHEN ?2 - second > 16 * 86400 THEN 86400
      WHEN ?2 - second > 16 * 3600 THEN 3600
      WHEN ?2 - second > 16 * 240 THEN 240
      WHEN ?2 - second > 16 * 15 THEN 15
      ELSE 1 END AS stretch
    FROM _rowcast_stored WHERE tbl = ?1)
  GROUP BY stretch, second / stretch)";

/// A name for a table's row id that none of its columns has taken.
pub(super) fn row_id(has_column: impl Fn(&str) -> bool) -> Option<&'static str> {
    ["_rowid_", "rowid", "oid"].into_iter().find(|name| !has_column(name))
}

/// A table that rowcast made, and that has a timestamp column.
pub(super) struct Timed {
    pub name: String,
    pub row_id: &'static str,
}

impl Timed {
    /// With the name of its first timestamp column.
    pub fn read(connection: &Connection, table: &str) -> Result<Option<(Self, String)>> {
        let sql = "SELECT c.name, c.type FROM sqlite_schema t, pragma_table_xinfo(t.name) c \
                   WHERE t.name = ?1 COLLATE NOCASE AND instr(t.sql, ?2) ORDER BY c.cid";
        let mut statement = connection.prepare_cached(sql)?;
        let columns = statement.query_map([table, MANAGED_MARK], |row| row.try_into())?;
        let columns: Vec<(String, String)> = columns.collect::<Result<_>>()?;
        let row_id =
            row_id(|name| columns.iter().any(|(column, _)| column.eq_ignore_ascii_case(name)));
        let clock = columns.into_iter().find(|(_, declared)| declared == "TIMESTAMP");
        Ok(row_id
            .zip(clock)
            .map(|(row_id, (clock, _))| (Self { name: table.to_owned(), row_id }, clock)))
    }

    fn last_row(&self) -> String {
        format!("(SELECT ifnull(max({}), 0) FROM {})", self.row_id, quoted(&self.name))
    }

    /// Comes before rows are added. If another program has deleted the last ones, or a `VACUUM` has
    /// numbered all anew, the marks are of other rows.
    pub fn check_marks(&self, connection: &Connection) -> Result<()> {
        let newest =
            "(SELECT last FROM _rowcast_stored WHERE tbl = ?1 ORDER BY second DESC LIMIT 1)";
        let sql = format!("SELECT 1 WHERE {newest} > {}", self.last_row());
        if connection.prepare_cached(&sql)?.exists([&self.name])? {
            forget(connection, &self.name)?;
        }
        Ok(())
    }

    /// Follows a deletion, after which the ids at the end are free again.
    #[cfg(feature = "live")]
    pub fn lower_marks(&self, connection: &Connection) -> Result<()> {
        let sql = format!(
            "UPDATE _rowcast_stored SET last = {0} WHERE tbl = ?1 AND last > {0}",
            self.last_row()
        );
        connection.execute(&sql, [&self.name]).map(drop)
    }

    /// Notes that all of its rows are stored by now, and that some have changed.
    pub fn mark(&self, connection: &Connection, changed: &HashSet<i64>) -> Result<()> {
        let second = now().as_micros() / 1_000_000 + 1;
        let sql = format!("REPLACE INTO _rowcast_stored VALUES (?1, ?2, {})", self.last_row());
        connection.prepare_cached(&sql)?.execute(params![self.name, second])?;
        let mut note =
            connection.prepare_cached("REPLACE INTO _rowcast_changed VALUES (?1, ?2, ?3)")?;
        changed.iter().try_for_each(|row| note.execute(params![self.name, row, second]).map(drop))
    }

    pub fn thin_marks(&self, connection: &Connection) -> Result<()> {
        connection
            .prepare_cached(THIN)?
            .execute(params![self.name, now().as_micros() / 1_000_000])
            .map(drop)
    }
}

/// Has all of a table's rows count as stored at its next mark.
pub(super) fn forget(connection: &Connection, table: &str) -> Result<()> {
    connection.prepare_cached("DELETE FROM _rowcast_stored WHERE tbl = ?1")?.execute([table])?;
    connection
        .prepare_cached("DELETE FROM _rowcast_changed WHERE tbl = ?1")?
        .execute([table])
        .map(drop)
}

pub(super) fn mark_all(connection: &Connection) -> Result<()> {
    for table in table_names(connection)? {
        if let Some((timed, _)) = Timed::read(connection, &table)? {
            timed.mark(connection, &HashSet::default())?;
        }
    }
    Ok(())
}
