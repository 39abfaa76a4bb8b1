//! The record of a store's own files, by which their number is limited.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rowcast::files::FileLimit;
use rusqlite::Connection;

use super::place::Publisher;
use crate::error::{Error, Result};
use crate::sink::sqlite::Database;

/// The names of files that are about to appear, and that the state has not committed. After a kill
/// they still count.
pub(super) struct Journal(PathBuf);

impl Journal {
    /// Also records what a killed run has left in it.
    pub fn open(folder: &Path, state: &mut Database) -> Result<Self> {
        let journal = Self(folder.join("_rowcast.files"));
        if let Ok(text) = std::fs::read_to_string(&journal.0) {
            record(state, &text.split_terminator('\0').map(str::to_owned).collect::<Vec<_>>())?;
            state.commit()?;
            journal.clear();
        }
        Ok(journal)
    }

    pub fn add(&self, name: &str) -> Result<()> {
        let append = || -> io::Result<()> {
            let mut file = File::options().append(true).create(true).open(&self.0)?;
            file.write_all(format!("{name}\0").as_bytes()).and_then(|()| file.sync_data())
        };
        append().map_err(|error| Error::io("write", &self.0, error))
    }

    /// If it stays, its names are only recorded once more.
    pub fn clear(&self) {
        _ = std::fs::remove_file(&self.0);
    }
}

pub(super) fn record(state: &mut Database, paths: &[String]) -> Result<()> {
    state.change(|connection| {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS _rowcast_files (path TEXT NOT NULL UNIQUE)",
        )?;
        let mut insert =
            connection.prepare_cached("INSERT OR IGNORE INTO _rowcast_files VALUES (?1)")?;
        paths.iter().try_for_each(|path| insert.execute([path]).map(drop))
    })
}

/// The files that are still there, oldest first. The others are forgotten. A bucket is asked only
/// where a file that is gone would make room for `more`.
pub(super) fn present(
    (cap, more): (FileLimit, usize),
    state: &mut Database,
    publisher: &Publisher,
) -> Result<VecDeque<String>> {
    record(state, &[])?;
    let read = |connection: &Connection| {
        connection
            .prepare_cached("SELECT path FROM _rowcast_files ORDER BY rowid")?
            .query_map([], |row| row.get(0))?
            .collect()
    };
    let all: Vec<String> = state.with(read)?;
    let asks = !cap.drops_oldest && all.len() + more > cap.files;
    let (present, gone): (VecDeque<_>, _) =
        all.into_iter().partition(|path| publisher.may_have(path, asks));
    gone.iter().try_for_each(|path| forget(state, path)).map(|()| present)
}

pub(super) fn forget(state: &mut Database, path: &str) -> Result<()> {
    state.change(|connection| {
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
    Error::new(message, format!("{fix}, and run the same command again"))
}
