//! One database of a store that is being written.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::Settings;
use crate::error::Result;
use crate::sink::sqlite::database::{self, Database};
use crate::sink::sqlite::{Batch, database_path};
use crate::sink::state::ledger::{self, Ledger};

/// A database, open or not, and what its next commit must include.
#[derive(Default)]
pub(super) struct Shelf {
    pub tables: HashSet<String>,
    pub database: Option<Database>,
    pub has_rollback_journal: bool,
    pub owes_indexes: bool,
    pub conflicts: u64,
    /// A service has written to it since its last commit.
    pub has_rows: bool,
    /// The partitions of which it has rows past the state's offset, each with its own.
    pub ahead: foldhash::HashMap<String, i64>,
    /// Each is a batch, one of its groups, and the rows of that to skip.
    pub waiting: Vec<(Arc<Batch>, usize, usize)>,
    pub loads: BTreeSet<usize>,
    /// The marks of replayed rows, and the loads that those are of, each with its identity.
    pub replayed: Vec<String>,
    pub replayed_loads: BTreeSet<(String, String)>,
}

pub(super) fn replayed_rows(connection: &rusqlite::Connection) -> rusqlite::Result<Vec<String>> {
    if !database::has_table(connection, "_rowcast_replayed")? {
        return Ok(Vec::new());
    }
    connection
        .prepare("SELECT mark FROM _rowcast_replayed")?
        .query_map([], |row| row.get(0))?
        .collect()
}

impl Shelf {
    pub fn open(&mut self, path: &Path) -> Result<&mut Database> {
        let database = self
            .database
            .take()
            .map_or_else(|| Database::open(path, self.has_rollback_journal), Ok)?;
        Ok(self.database.insert(database))
    }

    pub fn flush(&mut self, path: &Path, settings: &Settings) -> Result<()> {
        for (batch, group, skipped) in std::mem::take(&mut self.waiting) {
            self.owes_indexes |=
                self.open(path)?.insert((&batch.groups[group], &batch.text), skipped, settings)?;
        }
        Ok(())
    }

    pub fn commit(
        &mut self,
        name: &str,
        folder: &Path,
        settings: &Settings,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let stays_open = self.database.is_some();
        if !stays_open && self.waiting.is_empty() {
            return Ok(());
        }
        let path = database_path(folder, name);
        self.flush(&path, settings)?;
        let (loads, marks) = (std::mem::take(&mut self.loads), std::mem::take(&mut self.replayed));
        let replayed_loads = std::mem::take(&mut self.replayed_loads);
        let database = self.open(&path)?;
        for (load, identity) in replayed_loads {
            database.change(|connection| ledger::note_presence(connection, &load, &identity))?;
        }
        for load in loads {
            database
                .change(|connection| ledger.loads[load].save(connection, name, &ledger.identity))?;
        }
        if !marks.is_empty() {
            database.change(|connection| {
                connection.execute_batch(
                    "CREATE TABLE IF NOT EXISTS _rowcast_replayed (mark TEXT NOT NULL)",
                )?;
                let mut insert = connection.prepare("INSERT INTO _rowcast_replayed VALUES (?1)")?;
                marks.iter().try_for_each(|mark| insert.execute([mark]).map(drop))
            })?;
        }
        database.commit()?;
        self.conflicts += database.take_conflicts();
        self.database.take_if(|_| !stays_open);
        Ok(())
    }
}
