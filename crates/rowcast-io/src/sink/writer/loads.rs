//! The writer's work on loads: where each starts, and what its end changes.

use std::time::Instant;

use foldhash::HashSet;
use rowcast::Timestamp;

use super::Writer;
use crate::error::Result;
use crate::sink::state::ledger::Start;
use crate::sink::state::{Kept, STATE};
use crate::source::Splitter;

/// How far a load has come.
pub(crate) struct Standing {
    pub id: String,
    /// The offset up to which its rejects have been kept.
    pub floor: u64,
    /// The databases that are being refilled up to there.
    pub lagging: HashSet<String>,
}

impl Writer {
    /// Finds where a file's load starts. `None` if there is nothing to read.
    pub(crate) fn start(
        &mut self,
        file: &str,
        open: &dyn Fn() -> Result<Splitter>,
        (fingerprint, now, is_again): (&str, Timestamp, bool),
    ) -> Result<Option<Start>> {
        #[cfg(feature = "postgres")]
        if self.is_shared() {
            self.commit()?;
            let head = xxhash_rust::xxh3::xxh3_64(
                &[self.ledger.identity.as_bytes(), open()?.head()].concat(),
            );
            if let super::Tables::Postgres(postgres) = &mut self.tables {
                self.ledger.add(STATE, postgres.claim_file(&self.ledger.identity, head)?);
            }
        }
        let Some(start) = self.ledger.start(file, open, fingerprint, now, is_again)? else {
            return Ok(None);
        };
        let Standing { id, lagging, .. } = self.standing(start.load);
        self.has_refilled |= !lagging.is_empty();
        if start.is_reset {
            for table in ["_rowcast_rejects", "_rowcast_replays"] {
                self.change_state(|connection| {
                    connection.execute(&format!("DELETE FROM {table} WHERE load = ?1"), [&id])
                })?;
            }
            // Until the state knows of the reset, no database may hold the load again.
            self.changed_loads.insert(start.load);
            self.ledger.loads[start.load].record.is_finished = false;
            self.commit()?;
        }
        Ok(Some(start))
    }

    /// Whether this text has been loaded, wholly or in part.
    pub(crate) fn knows(&self, splitter: Splitter) -> Result<bool> {
        self.ledger.knows(splitter)
    }

    pub(crate) fn standing(&self, load: usize) -> Standing {
        let load = &self.ledger.loads[load];
        Standing { id: load.id.clone(), floor: load.floor(STATE), lagging: load.lagging.clone() }
    }

    /// Settles the reject of a file's unfinished end: it is dropped if its text `is_read_again`.
    /// If not, it was of another file that starts the same, and it stays for good. `None` leaves it
    /// open.
    pub(crate) fn settle_unfinished(
        &mut self,
        load: usize,
        is_read_again: impl Fn(&[u8]) -> Option<bool>,
    ) -> Result<()> {
        let Standing { id, floor, .. } = self.standing(load);
        for kept in self
            .rejects_of(&id, (floor.saturating_sub(1), i64::MAX as u64))?
            .into_iter()
            .filter(|kept| kept.is_unfinished)
        {
            let (id, Some(stays)) = (kept.id, is_read_again(&kept.payload).map(|is| !is)) else {
                continue;
            };
            self.keep(
                stays.then_some(Kept { load: None, is_unfinished: false, ..kept }).as_slice(),
                Some(id),
            )?;
        }
        Ok(())
    }

    /// Notes that a file was read to its end, which has this length and hash.
    pub(crate) fn finish_load(
        &mut self,
        load: usize,
        end: (u64, u64),
        refilled: &HashSet<String>,
    ) -> Result<()> {
        let (id, sql) =
            (self.standing(load).id, "DELETE FROM _rowcast_replays WHERE load = ?1 AND dbms = ?2");
        refilled.iter().try_for_each(|name| {
            self.change_state(|connection| connection.execute(sql, [&id, name]).map(drop))
        })?;
        self.ledger.finish(load, end);
        self.changed_loads.insert(load);
        self.dirty_since.get_or_insert_with(Instant::now);
        Ok(())
    }
}
