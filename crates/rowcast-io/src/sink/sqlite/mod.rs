//! A folder of SQLite files, one for each dbms.

mod batch;
mod column;
mod database;
mod insert;
mod key;
mod preview;
mod prune;
mod query;
mod shelf;
mod shelves;
mod table;

pub use batch::{Batch, BatchEncoder};
pub(crate) use batch::{Cell, Group};
pub(crate) use database::{Database, has_table};
pub(crate) use insert::extra_json;
pub(crate) use key::{other_key, repeats};
pub use preview::Preview;
pub(crate) use prune::{blob_hash, delete_older, referenced_blobs};
pub use query::{Answer, LoadInfo, TableInfo, catalog, query};
pub(crate) use shelves::Shelves;
pub use table::create_table_sql;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::state::STATE;
use super::writer::{Role, Settings};
use crate::error::{Error, Result};

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A table's name in the store, clear of the names that SQLite and rowcast reserve.
pub fn table_name(name: &str) -> Cow<'_, str> {
    if name.starts_with("sqlite_") || name.starts_with(STATE) {
        format!("t_{name}").into()
    } else {
        name.into()
    }
}

/// A database's name in the store.
pub fn database_name(name: &str) -> Cow<'_, str> {
    if name == "blobs" { "t_blobs".into() } else { table_name(name) }
}

pub(crate) fn database_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.db"))
}

/// The names of the databases in a folder, in order, without the state.
fn database_names(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let files = entries.map_err(|error| Error::io("read", folder, error))?.into_iter();
    let names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".db")?.to_owned()));
    let mut names: Vec<_> =
        names.filter(|name| name != STATE && *name == rowcast::schema::lowered(name)).collect();
    names.sort();
    Ok(names)
}

/// Whether a folder has SQLite files of rows.
pub fn has_databases(folder: &Path) -> bool {
    database_names(folder).is_ok_and(|names| !names.is_empty())
}
