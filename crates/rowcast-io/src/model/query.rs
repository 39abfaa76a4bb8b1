//! What reading a store gives.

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
