//! Deletes old rows, on a connection of its own.

use rowcast::Timestamp;

use super::column::TIMESTAMP;
use super::connection::Connection;
use super::table::MANAGED_MARK;
use super::{Server, ages, holdings, schema};
use crate::model::{Holding, Result, TableName};
use crate::sink::names::quoted;

const DELETED_ROWS: usize = 5000;

/// The first timestamp column of a table that rowcast made.
const CLOCK: &str = "
SELECT attname::text FROM pg_attribute
JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND relname = $2 AND relkind = 'r' AND starts_with(obj_description(c.oid, 'pg_class'), $3)
  AND attnum > 0 AND NOT attisdropped AND format_type(atttypid, NULL) = $4
ORDER BY attnum LIMIT 1";

/// How many transactions ago the last one was that had ended by a time. A mark that was restored from a
/// dump has another `xmin`, and its horizon says nothing here.
const AGE: &str = "
SELECT txid_current() - max(horizon) FROM _rowcast.clock
WHERE at <= $1::text::timestamptz AND xmin::text::bigint = writer";

pub(crate) struct Retention(Connection);

impl Retention {
    /// `None` until a writer has made the store, or upgraded it.
    pub fn open(server: &Server) -> Result<Option<Self>> {
        let mut connection = Connection::open(server)?;
        if schema::format(&mut connection)? != Some(schema::FORMAT) {
            return Ok(None);
        }
        connection.run("SET lock_timeout = '5s'")?;
        ages::mark(&mut connection).map(|()| Some(Self(connection)))
    }

    /// Those that say who has written which table.
    pub fn holdings(&mut self) -> Result<Vec<Holding>> {
        let mut all = holdings::read(&mut self.0, Holding::ANY_SOURCE)?;
        all.extend(holdings::read(&mut self.0, Holding::FORMAT_1)?);
        Ok(all)
    }

    /// Deletes the rows that were stored before `cutoff`, and whose first timestamp is before it too. It
    /// asks `should_continue` between steps. Gives their number.
    pub fn delete_older(
        &mut self,
        (schema, table): &TableName,
        cutoff: Timestamp,
        should_continue: &dyn Fn() -> bool,
    ) -> Result<u64> {
        let connection = &mut self.0;
        let Some(clock) =
            connection.query(CLOCK, &[schema, table, &MANAGED_MARK, &TIMESTAMP])?.pop()
        else {
            return Ok(0);
        };
        let path = format!("{}.{}", quoted(schema), quoted(table));
        let sql = format!(
            "WITH gone AS (DELETE FROM ONLY {path} WHERE ctid = ANY (ARRAY(\
             SELECT ctid FROM ONLY {path} WHERE {} < $1::text::timestamptz AND age(xmin) > $2::bigint LIMIT {DELETED_ROWS}\
             )) RETURNING 1) SELECT count(*) FROM gone",
            quoted(clock.get(0))
        );
        let cutoff = cutoff.to_string();
        let mut deleted = 0;
        loop {
            let age: Option<i64> =
                connection.change(AGE, &[&cutoff])?.first().and_then(|row| row.get(0));
            let count: i64 =
                connection.query(&sql, &[&cutoff, &age])?.first().map_or(0, |row| row.get(0));
            connection.commit()?;
            deleted += count.cast_unsigned();
            if count == 0 || !should_continue() {
                return Ok(deleted);
            }
        }
    }
}
