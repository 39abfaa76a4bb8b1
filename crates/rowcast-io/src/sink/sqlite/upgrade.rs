//! Brings a store's files from format 1 to format 2, inside one transaction each.

use rusqlite::{Connection, Result};

use super::database::{has_table, table_names};
use super::{ages, records};
use crate::model::{Holding, upgrade};
use crate::system::now;

/// The catalog's key of the time of its upgrade, in microseconds.
pub(super) const UPGRADED: &str = "upgraded";

fn upgrade_loads(connection: &Connection) -> Result<()> {
    connection.execute_batch(records::HOLDINGS)?;
    for mut load in records::loads(connection)? {
        load.upgrade();
        records::save_load(connection, &load)?;
    }
    Ok(())
}

pub(super) fn database(connection: &Connection, name: &str) -> Result<()> {
    upgrade_loads(connection)?;
    for table in table_names(connection)? {
        records::hold(
            connection,
            &Holding::of_format_1((name.to_owned(), table.to_ascii_lowercase())),
        )?;
    }
    connection.execute_batch(ages::TABLES)?;
    ages::mark_all(connection)
}

fn texts(connection: &Connection, sql: &str) -> Result<Vec<String>> {
    connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

pub(super) fn catalog(connection: &Connection) -> Result<()> {
    let now = now().as_micros();
    upgrade_loads(connection)?;
    records::hold(connection, &Holding::of_format_1(Default::default()))?;
    records::set_value(connection, UPGRADED, Some(&now.to_string()))?;
    for key in texts(connection, "SELECT key FROM _rowcast_meta")? {
        if let Some(new) = upgrade::windows_key(&key) {
            connection.execute(
                "UPDATE OR REPLACE _rowcast_meta SET key = ?2 WHERE key = ?1",
                [key, new],
            )?;
        }
    }
    if !has_table(connection, "_rowcast_rejects")? {
        return Ok(());
    }
    connection.execute_batch(&format!(
        "DROP TABLE IF EXISTS _rowcast_replays;
         ALTER TABLE _rowcast_rejects ADD COLUMN compressed INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE _rowcast_rejects ADD COLUMN stored INTEGER NOT NULL DEFAULT {now};
         ALTER TABLE _rowcast_rejects ADD COLUMN load_time INTEGER NOT NULL DEFAULT 1;
         ALTER TABLE _rowcast_rejects ADD COLUMN record TEXT;
         ALTER TABLE _rowcast_rejects ADD COLUMN label TEXT"
    ))?;
    for flags in texts(connection, "SELECT DISTINCT flags FROM _rowcast_rejects")? {
        if let Some(new) = upgrade::flags_without_secrets(&flags) {
            connection
                .execute("UPDATE _rowcast_rejects SET flags = ?2 WHERE flags = ?1", [flags, new])?;
        }
    }
    Ok(())
}
