//! A folder of SQLite files, one for each dbms, and one for rejects and loads.

mod batch;
mod column;
mod database;
mod insert;
mod ledger;
mod preview;
mod query;
mod rejects;
mod table;
mod writer;

pub(crate) use batch::{Batch, BatchEncoder, RowCounts};
pub use ledger::Outcome;
pub use preview::Preview;
pub use query::{Answer, LoadInfo, TableInfo, catalog, query};
pub use rejects::{Failure, Kept, RejectFilter, clear_rejects, list_rejects};
pub(crate) use rejects::{Scope, row_name};
pub use table::create_table_sql;
pub(crate) use writer::Standing;
pub use writer::{Settings, Writer};

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The database that holds rejects and loads.
const STATE: &str = "_rowcast";

fn quoted(name: &str) -> String {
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

fn database_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.db"))
}

/// The names of the databases in a folder, in order, without the state.
fn database_names(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let files = entries.map_err(|error| Error::io("read", folder, error))?.into_iter();
    let names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".db")?.to_owned()));
    let mut names: Vec<_> =
        names.filter(|name| name != STATE && *name == rowcast::internal::lowered(name)).collect();
    names.sort();
    Ok(names)
}

/// A name that nothing else in any store has.
fn fresh_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    let half = || RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()));
    format!("{:016x}{:016x}", half(), half())
}
