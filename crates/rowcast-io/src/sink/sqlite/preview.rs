//! The tables that some rows would make, without storing them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use rowcast::explain::Outline;
use rowcast::{Row, Timestamp};
use rusqlite::Connection;

use super::database::Database;
use super::table::create_table_sql;
use crate::model::Result;
use crate::sink::names::{database_name, table_name};
use crate::sink::rows::RowEncoder;
use crate::sink::{Encoder, Role, Settings, Slot};

const SETTINGS: Settings = Settings { role: Role::Stream, indexes: false, max_columns: 1000 };
const MOST_DATABASES: usize = 256;

/// Tables in memory. They get their definitions as a store's would, and keep no rows.
#[derive(Default)]
pub struct TablePreview {
    databases: BTreeMap<String, Database>,
    encoder: RowEncoder,
}

impl TablePreview {
    /// The database and the `CREATE TABLE` of each table that a policy's declared columns alone make.
    pub fn declared(outline: &Outline) -> impl Iterator<Item = (String, String)> {
        let tables = outline.tables.iter().filter(|(_, _, columns)| !columns.is_empty());
        tables.map(|(dbms, table, columns)| {
            let has_source = outline.source.is_some();
            let sql = create_table_sql(table, columns, has_source, outline.key.as_deref());
            (database_name(dbms).into_owned(), sql)
        })
    }

    /// Fits the row's table to it.
    ///
    /// # Errors
    /// If a store would refuse the row.
    pub fn add(&mut self, row: &Row<'_>) -> Result<()> {
        let is_full = self.databases.len() >= MOST_DATABASES;
        let database = match self.databases.entry(database_name(row.dbms()).into_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_full => return Ok(()),
            Entry::Vacant(new) => new.insert(Database::open(Path::new(":memory:"))?),
        };
        self.encoder.row(
            row,
            Slot { index: 0, table: 0, leader: None, received: Timestamp::from_micros(0) },
        );
        let batch = self.encoder.take();
        for group in &batch.groups {
            database.insert(group, &batch.text, &SETTINGS)?;
        }
        let sql = format!("DELETE FROM {}", super::quoted(&table_name(row.table())));
        database.with(|connection| connection.prepare_cached(&sql)?.execute([]).map(drop))
    }

    /// Each table's database and `CREATE TABLE`, with its key.
    ///
    /// # Errors
    /// If SQLite runs out of memory.
    pub fn definitions(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT ?1, group_concat(sql, ';' || char(10)) FROM sqlite_schema \
                   WHERE tbl_name NOT GLOB '_rowcast*' GROUP BY tbl_name";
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
