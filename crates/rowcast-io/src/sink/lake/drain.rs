//! Which queues become files, and on which threads.

use std::sync::{Mutex, PoisonError};

use rowcast::files::{FileLimit, Naming};

use super::queue::Queue;
use super::roll::Rolled;
use super::{Files, Lake, Partition, Place, Table, cap};
use crate::error::{Error, Result};
use crate::sink::sqlite::Database;

/// An upload mostly waits.
const UPLOADS: usize = 4;

impl Lake {
    /// Writes the files that are full; with `all`, every row that waits.
    pub(super) fn roll(&mut self, all: bool) -> Result<()> {
        let (roller, tables, files) = (&self.roller, &self.tables, &self.roller.files);
        let is_due = |own: &Partition| {
            own.queue.rows > 0 && (all || is_full(files, &tables[own.table], &own.queue))
        };
        let mut due: Vec<_> =
            self.gathered.partitions.iter_mut().filter(|own| is_due(own)).collect();
        due.sort_by_key(|partition| partition.queue.bytes);
        let most_bytes = files.roll_bytes();
        let threads = if matches!(files.place, Place::Folder(_)) { files.threads } else { UPLOADS }
            .min(due.len());
        let due = Mutex::new(due);
        let due = || due.lock().unwrap_or_else(PoisonError::into_inner);
        let work = || -> Result<Vec<Rolled>> {
            let mut rolled = Vec::new();
            while let Some(partition) = { || due().pop() }() {
                while is_due(partition) {
                    rolled.push(
                        roller
                            .roll(&tables[partition.table], partition, most_bytes)
                            .inspect_err(|_| due().clear())?,
                    );
                }
            }
            Ok(rolled)
        };
        let rolled = std::thread::scope(|scope| {
            // Where no thread can be started, this one does all.
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let theirs = helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|_| Err(Error::thread_died())));
            [own].into_iter().chain(theirs.collect::<Vec<_>>()).collect::<Result<Vec<_>>>()
        })?;
        let is_recorded = files.file_settings.naming == Naming::Numbered;
        for Rolled { path, table, ratio } in rolled.into_iter().flatten() {
            // What is left over at a commit says little about a full file.
            if !all {
                self.tables[table].ratio = Some(ratio);
            }
            self.gathered.paths.extend(is_recorded.then_some(path));
            self.counts.made += 1;
        }
        Ok(())
    }

    /// Writes every row that waits, the oldest first, and keeps to a limit on files all the while.
    pub(super) fn roll_within(&mut self, cap: FileLimit, state: &mut Database) -> Result<()> {
        let Self { roller, tables, gathered, .. } = self;
        let more = gathered.partitions.len();
        let mut present = cap::present((cap, more), state, &roller.publisher)?;
        if !cap.drops_oldest && present.len() + more > cap.files {
            return Err(cap::full(cap, present.len(), more));
        }
        gathered.partitions.sort_by_key(|partition| partition.last_row);
        for partition in &mut gathered.partitions {
            let Rolled { path, table, ratio } =
                roller.roll(&tables[partition.table], partition, u64::MAX)?;
            if gathered.has_full_file {
                // Rows that shrink well must not make a far too large file of those that do not.
                tables[table].ratio = Some(ratio.max(0.25));
            }
            cap::record(state, std::slice::from_ref(&path))?;
            present.push_back(path);
            self.counts.made += 1;
            for oldest in present.drain(..present.len().saturating_sub(cap.files)) {
                roller.publisher.sync()?;
                roller.publisher.remove(&oldest)?;
                cap::forget(state, &oldest)?;
                self.counts.dropped += 1;
            }
        }
        if !cap.drops_oldest {
            self.room = cap.files - present.len();
        }
        Ok(())
    }
}

/// Whether a queue is likely to fill a file.
pub(super) fn is_full(files: &Files, table: &Table, queue: &Queue) -> bool {
    // A file that is cut to size may wait for too many rows, and one that takes all for too few.
    let ratio = table.ratio.unwrap_or(if files.file_settings.cap.is_some() { 1.0 } else { 0.25 });
    queue.rows >= files.file_settings.roll_rows.unwrap_or(u64::MAX)
        || queue.bytes as f64 * ratio >= files.roll_bytes() as f64
}
