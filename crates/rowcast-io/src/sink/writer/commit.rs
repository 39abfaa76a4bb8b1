//! When a store commits, and in which order.

use std::time::Duration;

use super::{Role, Tables, Writer};
use crate::error::Result;
use crate::sink::Batch;
use crate::sink::lake::Files;
use crate::sink::state::STATE;

/// Short enough that, with the commit itself, a row is durable within a second.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

impl Writer {
    /// Whether enough has gathered for a commit, or it has waited long enough.
    pub(crate) fn is_due(&self) -> bool {
        let has_waited = self.dirty_since.is_some_and(|since| since.elapsed() >= COMMIT_INTERVAL);
        match &self.tables {
            Tables::Sqlite(shelves) => has_waited || shelves.is_due(),
            Tables::Files(lake) => lake.is_due() || has_waited && lake.is_idle(),
            #[cfg(feature = "postgres")]
            Tables::Postgres(_) => {
                has_waited || self.settings.role == Role::Service && self.dirty_since.is_some()
            }
        }
    }

    /// Whether a commit may have to come before a batch, and not just after one.
    pub(crate) fn may_commit_early(&self) -> bool {
        self.is_shared() || self.settings.files.as_ref().is_some_and(Files::stops_when_full)
    }

    /// Commits if a batch would take the waiting rows past the limit on files, or would change a
    /// table that other writers may be waiting for.
    pub(crate) fn make_way(&mut self, batch: &Batch) -> Result<()> {
        let commits = match (&mut self.tables, batch) {
            (Tables::Files(lake), Batch::Files(batch)) => lake.would_overflow(batch),
            #[cfg(feature = "postgres")]
            (Tables::Postgres(postgres), Batch::Sqlite(batch)) => postgres.would_define(batch),
            _ => false,
        };
        if commits { self.commit() } else { Ok(()) }
    }

    /// Makes all that was written durable.
    pub fn commit(&mut self) -> Result<()> {
        self.guarded(|writer| {
            if writer.has_refilled {
                writer.commit_state()?;
            }
            match &mut writer.tables {
                Tables::Sqlite(shelves) => {
                    shelves.commit(&mut writer.ledger)?;
                    writer.conflicts += shelves.take_conflicts();
                }
                Tables::Files(lake) => lake.commit(&mut writer.state)?,
                #[cfg(feature = "postgres")]
                Tables::Postgres(_) => {}
            }
            writer.commit_state()?;
            match &mut writer.tables {
                Tables::Sqlite(shelves) => shelves.done.clear(),
                Tables::Files(lake) => lake.settle(),
                #[cfg(feature = "postgres")]
                Tables::Postgres(_) => writer.committed.clone_from(&writer.written),
            }
            Ok(())
        })?;
        self.dirty_since = None;
        Ok(())
    }

    fn commit_state(&mut self) -> Result<()> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            for load in std::mem::take(&mut self.changed_loads)
                .into_iter()
                .map(|load| &self.ledger.loads[load])
            {
                postgres.save_load(&load.id, &self.ledger.identity, &load.record)?;
            }
            return postgres.commit().map(|conflicts| self.conflicts += conflicts);
        }
        let Self { state, ledger, changed_loads, .. } = self;
        for load in std::mem::take(changed_loads) {
            state.change(|connection| {
                ledger.loads[load].save(connection, STATE, &ledger.identity)
            })?;
        }
        state.commit()
    }

    /// Commits for the last time. Unless the job `is_done`, indexes stay owed.
    pub fn close(&mut self, is_done: bool) -> Result<()> {
        self.commit()?;
        match &mut self.tables {
            Tables::Sqlite(shelves) => shelves.close(&self.state, is_done)?,
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) if is_done => postgres.build_indexes()?,
            _ => {}
        }
        if is_done {
            self.changed_loads.extend(self.ledger.end_run());
        }
        self.commit_state()
    }
}
