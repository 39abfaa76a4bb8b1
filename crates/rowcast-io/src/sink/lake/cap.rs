//! The record of a store's own files, by which their number is limited.

use rowcast::internal::Cap;
use rusqlite::Connection;

use super::place::Publisher;
use crate::error::{Error, Result};
use crate::sink::sqlite::Database;

pub(super) fn record(state: &mut Database, paths: &[String]) -> Result<()> {
    state.change(|connection| {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS _rowcast_files (path TEXT NOT NULL UNIQUE)",
        )?;
        let mut insert = connection.prepare_cached("REPLACE INTO _rowcast_files VALUES (?1)")?;
        paths.iter().try_for_each(|path| insert.execute([path]).map(drop))
    })
}

/// Those that are still there, oldest first. The others are forgotten.
fn present(state: &mut Database, publisher: &Publisher) -> Result<Vec<String>> {
    record(state, &[])?;
    let read = |connection: &Connection| {
        connection
            .prepare_cached("SELECT path FROM _rowcast_files ORDER BY rowid")?
            .query_map([], |row| row.get(0))?
            .collect()
    };
    let all: Vec<String> = state.with(read)?;
    let (present, gone): (Vec<_>, _) = all.into_iter().partition(|path| publisher.may_have(path));
    forget(state, &gone).map(|()| present)
}

fn forget(state: &mut Database, paths: &[String]) -> Result<()> {
    state.change(|connection| {
        let mut delete = connection.prepare_cached("DELETE FROM _rowcast_files WHERE path = ?1")?;
        paths.iter().try_for_each(|path| delete.execute([path]).map(drop))
    })
}

/// Refuses `more` files that would pass a limit which drops none.
pub(super) fn check_room(
    cap: Cap,
    more: usize,
    state: &mut Database,
    publisher: &Publisher,
) -> Result<()> {
    let present = if cap.drops_oldest { return Ok(()) } else { present(state, publisher)?.len() };
    if present + more <= cap.files {
        return Ok(());
    }
    let message = format!(
        "the sink is full: it has {present} of its {} files, and needs {more} more",
        cap.files
    );
    Err(Error::new(message, "move files away or raise `maxFiles`, and run the same command again"))
}

/// Deletes the oldest files past the limit, and counts them.
pub(super) fn drop_oldest(cap: Cap, state: &mut Database, publisher: &Publisher) -> Result<u64> {
    let mut paths = present(state, publisher)?;
    paths.truncate(paths.len().saturating_sub(cap.files));
    paths.iter().try_for_each(|path| publisher.remove(path))?;
    forget(state, &paths).map(|()| paths.len() as u64)
}
