//! How a store is written.

use std::path::PathBuf;

use crate::sink::lake::Files;
#[cfg(feature = "postgres")]
use crate::sink::postgres::Server;

/// What a store is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Input that has an end, so new databases and indexes may be made the quick way.
    Load,
    /// Input that may pause.
    Stream,
    /// Live sources. Nobody is there to mend a failure, so a row that a table refuses is a reject.
    Service,
    /// Rows go where the others went, and a service lends the store.
    Replay,
}

/// How a store is written.
#[derive(Clone, Debug)]
pub struct Settings {
    /// With this, rows go into files, and not into SQLite.
    pub files: Option<Files>,
    /// With this, they go into PostgreSQL, and so does the state.
    #[cfg(feature = "postgres")]
    pub postgres: Option<Server>,
    /// Where blobs go, if not into the store's `blobs`.
    pub blobs: Option<PathBuf>,
    /// Whether each new table's first timestamp column is indexed.
    pub indexes: bool,
    /// What the store is opened for.
    pub role: Role,
    /// Past this many columns, a table's further `*` values go into `_extra`.
    pub max_columns: usize,
    /// Past this many tables in the store, rows for a new one are rejected.
    pub max_tables: usize,
    /// Likewise for databases.
    pub max_databases: usize,
}

impl Settings {
    /// Whether other writers may have the same store at once.
    pub fn is_shared(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.postgres.is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            files: None,
            #[cfg(feature = "postgres")]
            postgres: None,
            blobs: None,
            indexes: true,
            role: Role::Stream,
            max_columns: 1000,
            max_tables: 2000,
            max_databases: 256,
        }
    }
}
