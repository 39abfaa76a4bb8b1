//! A folder of SQLite files, one for each dbms.

mod ages;
mod catalog;
pub(crate) mod chart;
mod column;
#[cfg(test)]
mod contract;
mod database;
mod index;
mod insert;
mod key;
mod pool;
mod preview;
#[cfg(feature = "live")]
pub(crate) mod prune;
pub(crate) mod query;
mod records;
mod rollup;
mod schema;
mod table;
mod upgrade;

use std::path::{Path, PathBuf};

pub(crate) use catalog::LocalCatalog;
pub(crate) use database::Database;
#[cfg(feature = "postgres")]
pub(crate) use insert::extra_json;
#[cfg(feature = "postgres")]
pub(crate) use key::{duplicates_refusal, other_key_refusal};
pub(crate) use pool::Sqlite;
pub use preview::TablePreview;

use super::names::{quoted, table_name};
use super::{Role, Settings};
use crate::model::{Error, Result};

/// The catalog's name among a store's databases.
const CATALOG: &str = "_rowcast";

fn database_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.db"))
}

/// The names of the databases in a folder, in order, without the catalog.
fn database_names(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let files = entries.map_err(|error| Error::io("read", folder, error))?.into_iter();
    let names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".db")?.to_owned()));
    let mut names: Vec<_> =
        names.filter(|name| name != CATALOG && *name == rowcast::schema::lowered(name)).collect();
    names.sort();
    Ok(names)
}

/// Whether a folder has SQLite files of rows.
pub(crate) fn has_databases(folder: &Path) -> bool {
    database_names(folder).is_ok_and(|names| !names.is_empty())
}
