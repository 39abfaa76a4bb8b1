//! The database that every destination has for its rejects, its loads and its settings.

pub(crate) mod ledger;
pub(crate) mod meta;
pub(crate) mod rejects;

pub use ledger::Outcome;
pub use rejects::{Failure, Kept, RejectFilter, clear_rejects, list_rejects};
pub(crate) use rejects::{Scope, row_name};

use std::path::Path;

use super::sqlite::{Database, database_path};
use crate::error::{Error, Result};

/// Its name among a store's databases.
pub(crate) const STATE: &str = "_rowcast";

/// Opens it to read it.
pub(crate) fn inspect(folder: &Path) -> Result<Database> {
    let path = database_path(folder, STATE);
    let found = if path.is_file() { Database::inspect(&path)? } else { None };
    found.ok_or_else(|| {
        if folder.to_string_lossy().contains("://") {
            let message = "only SQLite stores can be queried, and this is a URL";
            return Error::new(message, "read PostgreSQL with psql, and a bucket with DuckDB");
        }
        Error::new(
            format!("there is no store at {}", folder.display()),
            "name the folder that `rowcast run` wrote, such as rowcast-data; in `query`, it comes \
             before the SQL",
        )
    })
}

/// A name that nothing else in any store has.
pub(crate) fn fresh_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    let half = || RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()));
    format!("{:016x}{:016x}", half(), half())
}
