//! Copies a load's write-ahead log into its database on a thread of its own, while the load goes on.

use std::path::Path;
use std::thread::JoinHandle;

use super::database::connect;
use crate::system::sqlite_uri;

/// With so many pages in its log, 128 MiB, the load stops to catch up, and the log starts anew.
pub(super) const MAX_PAGES: u32 = 8192;
const WORTHWHILE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Checkpoint(Option<JoinHandle<()>>);

impl Checkpoint {
    /// A failure needs no word: the log stays, and SQLite's own checkpoints try again.
    pub fn start(&mut self, database: &Path) {
        let log = database.with_extension("db-wal").metadata();
        if log.is_ok_and(|log| log.len() > WORTHWHILE_BYTES) {
            let uri = sqlite_uri(database, "mode=rw");
            let copy = move || {
                _ = connect(&uri).and_then(|it| it.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
            };
            self.0 = std::thread::Builder::new().stack_size(256 << 10).spawn(copy).ok();
        }
    }

    pub fn wait(&mut self) {
        if let Some(thread) = self.0.take() {
            _ = thread.join();
        }
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        self.wait();
    }
}
