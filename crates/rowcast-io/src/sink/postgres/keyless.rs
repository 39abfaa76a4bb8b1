//! Which tables running services fill with no key. A key there would turn each of their rows away.
//!
//! A note counts while its session holds the advisory lock of its process id.

use super::connection::Connection;
use crate::model::{Error, ErrorKind, Result, TableName};

const RUNNING: &str =
    "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 8 AND objid = pid::oid";

/// Makes a service's notes count, and drops those of the services that have ended.
pub(super) fn enter(connection: &mut Connection) -> Result<()> {
    connection.run(&format!(
        "DELETE FROM _rowcast.keyless WHERE pid NOT IN ({RUNNING}); SELECT pg_advisory_lock(8, pg_backend_pid())"
    ))
}

pub(super) fn note(connection: &mut Connection, (schema, table): &TableName) -> Result<()> {
    let sql =
        "INSERT INTO _rowcast.keyless VALUES (pg_backend_pid(), $1, $2) ON CONFLICT DO NOTHING";
    connection.query(sql, &[schema, table]).map(drop)
}

/// Fails if another service fills a table that has no key yet.
pub(super) fn refuse_key(connection: &mut Connection, (schema, table): &TableName) -> Result<()> {
    let sql = format!(
        "SELECT FROM _rowcast.keyless WHERE (dbms, tbl) = ($1, $2) AND pid <> pg_backend_pid() AND pid IN ({RUNNING})
         AND NOT EXISTS (SELECT FROM pg_indexes
           WHERE (schemaname, tablename) = ($1, $2) AND indexdef LIKE 'CREATE UNIQUE %')"
    );
    if connection.query(&sql, &[schema, table])?.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "a running service fills `{schema}.{table}` with no key, and a key would turn its rows away"
    );
    let help = "stop that service and give its policy the same \"key\", or send these rows to another table";
    Err(Error::unusable(&connection.server, &cause).with_help(help).with_kind(ErrorKind::Refused))
}
