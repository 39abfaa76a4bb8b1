//! Which tables hold rows of which loads.

use super::catalog::without_nul;
use super::connection::Connection;
use crate::model::{Holding, Result, TableName};
use crate::sink::names::quoted;

/// Whether a table that seems empty is so. A trigger or a rule may pass its rows on.
const SHOWS_ITS_ROWS: &str = "
SELECT relkind IN ('r', 'p') AND NOT (relhastriggers OR relhasrules OR relrowsecurity)
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND relname = $2";

pub(super) fn read(connection: &mut Connection, load: &str) -> Result<Vec<Holding>> {
    let holding = |row: postgres::Row| Holding {
        load: row.get(0),
        table: (row.get(1), row.get(2)),
        policy: row.get(3),
        replayed: row.get::<_, i64>(4).cast_unsigned(),
    };
    let rows = connection.query("SELECT * FROM _rowcast.holdings WHERE load = $1", &[&load])?;
    Ok(rows.into_iter().map(holding).collect())
}

/// This comes last in a transaction, and in one order, since two writers may add the same.
pub(super) fn write(connection: &mut Connection) -> Result<()> {
    let sql = "INSERT INTO _rowcast.holdings AS h VALUES ($1, $2, $3, $4, $5) \
               ON CONFLICT (load, dbms, tbl, policy) DO UPDATE SET replayed = $5 WHERE h.replayed < $5";
    let mut holdings = std::mem::take(&mut connection.holdings);
    holdings.sort();
    for Holding { load, table, policy, replayed } in holdings {
        connection.query(
            sql,
            &[&load, &table.0, &table.1, &without_nul(&policy), &replayed.cast_signed()],
        )?;
    }
    Ok(())
}

/// If a table is gone or empty, notes that it has no rows of any load. Tells whether it had.
pub(super) fn release_if_empty(
    connection: &mut Connection,
    (schema, table): &TableName,
) -> Result<bool> {
    let is_empty = match connection.query(SHOWS_ITS_ROWS, &[schema, table])?.first() {
        None => {
            "NOT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ($1, $2))".to_owned()
        }
        Some(row) if row.get(0) => {
            format!("NOT EXISTS (SELECT FROM {}.{})", quoted(schema), quoted(table))
        }
        Some(_) => return Ok(false),
    };
    // A service that is running would not say again that it writes the table, nor under which name.
    let sql = format!(
        "DELETE FROM _rowcast.holdings WHERE dbms = $1 AND tbl = $2 AND load NOT IN ($3, $4) AND {is_empty} RETURNING 1"
    );
    Ok(!connection.query(&sql, &[schema, table, &Holding::ANY_SOURCE, &Holding::NAME])?.is_empty())
}
