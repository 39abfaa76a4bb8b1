//! The record of a store's own files, by which their number is limited.

use std::collections::VecDeque;
use std::path::Path;

use rowcast::files::FileLimit;
use rusqlite::Connection;

use super::publisher::Publisher;
use crate::model::{Error, Result};
use crate::sink::sqlite::Database;

/// Takes in the names that a killed run of format 1 left in a file beside the catalog.
pub(super) fn migrate_journal(state: &Path, catalog: &mut Database) -> Result<()> {
    let path = state.join("_rowcast.files");
    let Ok(text) = std::fs::read_to_string(&path) else { return Ok(()) };
    record(catalog, &Vec::from_iter(text.split_terminator('\0').map(str::to_owned)))?;
    catalog.commit()?;
    std::fs::remove_file(&path).map_err(|error| Error::io("remove", path, error))
}

pub(super) fn record(catalog: &mut Database, paths: &[String]) -> Result<()> {
    catalog.change(|connection| {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS _rowcast_files (path TEXT NOT NULL UNIQUE)",
        )?;
        let mut insert =
            connection.prepare_cached("INSERT OR IGNORE INTO _rowcast_files VALUES (?1)")?;
        for path in paths {
            insert.execute([path])?;
        }
        Ok(())
    })
}

/// The files that are still there, oldest first. The others are forgotten. A bucket is asked only
/// where a file that is gone would make room for `more`.
pub(super) fn present(
    cap: FileLimit,
    more: usize,
    catalog: &mut Database,
    publisher: &Publisher,
) -> Result<VecDeque<String>> {
    record(catalog, &[])?;
    let read = |connection: &Connection| {
        connection
            .prepare_cached("SELECT path FROM _rowcast_files ORDER BY rowid")?
            .query_map([], |row| row.get(0))?
            .collect()
    };
    let all: Vec<String> = catalog.with(read)?;
    let asks = !cap.drops_oldest && all.len() + more > cap.files;
    let (present, gone): (VecDeque<_>, _) =
        all.into_iter().partition(|path| publisher.may_have(path, asks));
    for path in &gone {
        forget(catalog, path)?;
    }
    Ok(present)
}

pub(super) fn forget(catalog: &mut Database, path: &str) -> Result<()> {
    catalog.change(|connection| {
        connection
            .prepare_cached("DELETE FROM _rowcast_files WHERE path = ?1")?
            .execute([path])
            .map(drop)
    })
}

pub(super) fn full(cap: FileLimit, present: usize, more: usize) -> Error {
    let message = format!(
        "the sink is full: it has {present} of its {} files, and needs {more} more",
        cap.files
    );
    let fix =
        if more > cap.files { "raise `maxFiles`" } else { "move files away or raise `maxFiles`" };
    Error::new(message, fix).then_rerun()
}
