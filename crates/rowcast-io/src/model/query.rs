//! What reading a store gives.

use std::time::Duration;

use rowcast::schema::{Class, ColumnType};
use rowcast::{Timestamp, Value};

use super::{Result, StoredLoad};

/// A table of a store.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its database.
    pub dbms: String,
    /// Its name.
    pub table: String,
    /// How many rows it has. Of files, only Parquet tells that.
    pub rows: Option<i64>,
    /// How many files it has, if it is a folder of them.
    pub files: Option<i64>,
    /// Its columns' names.
    pub columns: Vec<String>,
    /// What each of those holds, as far as its declared type says. Files have none.
    pub classes: Vec<Option<Class>>,
    /// What a query calls it.
    pub sql_name: String,
}

/// A file that was loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoadInfo {
    /// Its name when it was last read.
    pub file: String,
    /// How much of its text is loaded.
    pub bytes: u64,
    /// When that was.
    pub received: Timestamp,
    /// Whether it was read to its end.
    pub is_finished: bool,
}

/// Takes the result of a query.
pub trait QueryResult {
    /// The columns' names. They come first.
    fn columns(&mut self, names: &[&str]) -> Result<()>;
    /// One row.
    fn row(&mut self, values: &[Value<'_>]) -> Result<()>;
    /// After how long the query fails.
    fn time_limit(&self) -> Option<Duration> {
        None
    }
}

impl TableInfo {
    /// From the name and the declared type of each column.
    pub(crate) fn of_database(
        name: (String, String),
        sql_name: String,
        rows: Option<i64>,
        columns: Vec<(String, String)>,
    ) -> Self {
        let class = |declared: String| match declared.to_ascii_lowercase().as_str() {
            "numeric" | "real" | "double precision" => Some(Class::Float),
            other if other.starts_with("timestamp") => Some(Class::Timestamp),
            other => ColumnType::parse(other).map(|known| known.class),
        };
        let (columns, classes) =
            columns.into_iter().map(|(name, declared)| (name, class(declared))).unzip();
        Self { dbms: name.0, table: name.1, rows, files: None, columns, classes, sql_name }
    }
}

pub(crate) fn too_slow(limit: Duration) -> super::Error {
    let message = format!("the query was stopped after {} seconds", limit.as_secs());
    super::Error::new(message, "narrow it down, or run it with `rowcast query`, which has no limit")
}

impl From<StoredLoad> for LoadInfo {
    fn from(StoredLoad { record, .. }: StoredLoad) -> Self {
        Self {
            file: record.file,
            bytes: record.checkpoint.offset,
            received: Timestamp::from_micros(record.received),
            is_finished: record.is_finished,
        }
    }
}
