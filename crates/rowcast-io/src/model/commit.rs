//! What a commit records, for a sink whose databases commit one by one.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::StoredLoad;

/// A database and a table, as a sink calls them.
pub(crate) type TableName = (String, String);

/// The positions, the rejects and the session's memory are in the catalog's transaction already.
/// This is the rest, which only a sink that recovers [`DatabaseRecords`] gets.
pub(crate) struct Commit {
    pub databases: BTreeMap<String, DatabaseCommit>,
    /// A refill changes rejects that the catalog has had for long, so the catalog commits first. If
    /// a kill comes before the databases commit, they are behind it, and are refilled.
    pub is_catalog_first: bool,
}

/// What one database commits with its rows.
#[derive(Default)]
pub(crate) struct DatabaseCommit {
    pub loads: Vec<StoredLoad>,
    /// By their stream's key.
    pub steps: Vec<(String, OffsetStep)>,
    /// One for each row that answers a reject.
    pub marks: Vec<String>,
    /// The id and the identity of each load that such rows are of.
    pub replayed_loads: BTreeSet<(String, String)>,
}

/// The offset at which a commit began, and that at which it ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OffsetStep(pub Option<u64>, pub u64);

/// What a sink's databases have committed, each by itself. Entries start with their database.
#[derive(Default)]
pub(crate) struct DatabaseRecords {
    pub loads: Vec<(String, StoredLoad)>,
    pub steps: Vec<(String, String, OffsetStep)>,
    pub marks: HashSet<String>,
}
