//! What a commit records, for a sink whose databases commit one by one.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::StoredLoad;

/// A database and a table, as a sink calls them.
pub(crate) type TableName = (String, String);

/// The positions, the rejects and the session's memory are in the catalog's transaction already.
/// This is the rest, which only a sink that recovers [`DatabaseRecords`] gets.
pub(crate) struct Commit {
    pub databases: BTreeMap<String, DatabaseCommit>,
}

/// What one database commits with its rows.
#[derive(Default)]
pub(crate) struct DatabaseCommit {
    pub loads: Vec<StoredLoad>,
    /// By their stream's key.
    pub offsets: Vec<(String, u64)>,
    /// One for each row that answers a reject.
    pub marks: Vec<String>,
}

/// What a sink's databases have committed, each by itself. Entries start with their database.
#[derive(Default)]
pub(crate) struct DatabaseRecords {
    pub loads: Vec<(String, StoredLoad)>,
    pub offsets: Vec<(String, String, u64)>,
    pub marks: HashSet<String>,
}
