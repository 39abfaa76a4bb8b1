//! The tables that some rows would make, without storing them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use rowcast::Row;
use rusqlite::Connection;

use super::database::Database;
use super::{BatchEncoder, Settings, database_name, table_name};
use crate::error::Result;

/// Tables in memory. They get their definitions as a store's would, and keep no rows.
#[derive(Default)]
pub struct Preview {
    databases: BTreeMap<String, Database>,
    encoder: BatchEncoder,
}

impl Preview {
    /// Fits the row's table to it.
    pub fn add(&mut self, row: &Row<'_>) -> Result<()> {
        let settings = Settings { indexes: false, ..Settings::default() };
        let is_full = self.databases.len() >= settings.max_databases;
        let database = match self.databases.entry(database_name(row.dbms()).into_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_full => return Ok(()),
            Entry::Vacant(new) => new.insert(Database::open(Path::new(":memory:"), true)?),
        };
        self.encoder.row(row, 0);
        let batch = self.encoder.take();
        batch
            .groups
            .iter()
            .try_for_each(|group| database.insert((group, &batch.text), 0, &settings).map(drop))?;
        let sql = format!("DELETE FROM {}", super::quoted(&table_name(row.table())));
        database.with(|connection| connection.prepare_cached(&sql)?.execute([]).map(drop))
    }

    /// Each table's database and `CREATE TABLE`, with its key.
    pub fn definitions(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT ?1, group_concat(sql, ';' || char(10)) FROM sqlite_schema WHERE tbl_name NOT GLOB '_rowcast*' GROUP BY tbl_name";
        let mut all = Vec::new();
        for (name, database) in &self.databases {
            let read = |connection: &Connection| {
                connection.prepare(sql)?.query_map([name], |row| row.try_into())?.collect()
            };
            all.append(&mut database.with(read)?);
        }
        Ok(all)
    }
}
