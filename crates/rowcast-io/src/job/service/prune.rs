//! Deletes what is older than a store is to keep, a little at a time, on a thread of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use chrono::{NaiveDate, TimeDelta};
use rowcast::files::Naming;

use super::Target;
use crate::model::{Error, Result};
use crate::sink::blobs::remove_blob_unless_used;
use crate::sink::files::{Files, Place};
use crate::sink::sqlite::prune::{blob_hash, delete_older, referenced_blobs};
use crate::system::{TICK, ago, lock};

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Between two steps, the store's writer has its turn.
const BREATH: Duration = Duration::from_millis(20);
/// A blob is written before its row, but no longer than this before.
const IN_FLIGHT: Duration = Duration::from_secs(15);
const DAY: Duration = Duration::from_secs(86_400);

pub(super) struct Pruner {
    state: PathBuf,
    files: Option<Files>,
    /// A folder that `--blobs` names may serve other stores too.
    has_own_blobs: bool,
    keep: Duration,
    /// When the service began to write.
    started: SystemTime,
    is_stopping: Arc<AtomicBool>,
}

impl Pruner {
    pub fn new(
        target: &Target,
        keep: Duration,
        started: SystemTime,
        is_stopping: &Arc<AtomicBool>,
    ) -> Self {
        Self {
            state: target.state.clone(),
            files: target.files().cloned(),
            has_own_blobs: target.destination.blobs.is_none(),
            keep,
            started,
            is_stopping: Arc::clone(is_stopping),
        }
    }

    fn goes_on(&self) -> bool {
        !self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn run(self) {
        let mut was_failing = false;
        while self.goes_on() {
            let result = match &self.files {
                Some(files) => self.prune_files(files),
                None => self.prune_databases(),
            };
            if let (Err(error), false) = (&result, was_failing) {
                error.warn("old data stays until that is mended");
            }
            was_failing = result.is_err();
            let until = Instant::now() + (self.keep / 10).clamp(5 * TICK, LONGEST_PAUSE);
            while Instant::now() < until && self.goes_on() {
                std::thread::sleep(TICK);
            }
        }
    }

    fn prune_databases(&self) -> Result<()> {
        let goes_on = || {
            std::thread::sleep(BREATH);
            self.goes_on()
        };
        delete_older(&self.state, ago(self.keep).into(), &goes_on)?;
        let blobs = self.state.join("blobs");
        if !self.has_own_blobs || !blobs.is_dir() || lock::is_asked_for(&self.state) {
            return Ok(());
        }
        let settled = ago(IN_FLIGHT).max(self.started);
        let Some(referenced) = referenced_blobs(&self.state, &goes_on)? else { return Ok(()) };
        prune_blobs(&blobs, settled, |hash| referenced.contains(&hash))
    }

    fn prune_files(&self, files: &Files) -> Result<()> {
        let Place::Folder(root) = &files.place else { return Ok(()) };
        self.prune_folder(files, root, root, ago(self.keep))?;
        if !self.has_own_blobs {
            return Ok(());
        }
        // A blob is touched whenever a row names it, and that row's file may stay for a day more.
        prune_blobs(&root.join("blobs"), ago(self.keep + DAY), |_| false)
    }

    fn prune_folder(
        &self,
        files: &Files,
        root: &Path,
        folder: &Path,
        cutoff: SystemTime,
    ) -> Result<()> {
        let end = span_end(folder.strip_prefix(root).unwrap_or(folder));
        let mut has_deleted = false;
        for entry in
            fs::read_dir(folder).into_iter().flatten().flatten().take_while(|_| self.goes_on())
        {
            let Ok(metadata) = entry.metadata() else { continue };
            let path = entry.path();
            let is_ours = match files.file_settings.naming {
                Naming::Noted => {
                    end.is_some() && folder.ends_with(files.file_settings.below.trim_matches('/'))
                }
                _ => is_part(&entry.file_name().to_string_lossy()),
            };
            let is_old = end.or(metadata.modified().ok()).is_some_and(|time| time <= cutoff);
            // A folder with a catalog is another store.
            if metadata.is_dir() && path != root.join("blobs") && !path.join("_rowcast.db").exists()
            {
                self.prune_folder(files, root, &path, cutoff)?;
            } else if metadata.is_file() && is_ours && is_old {
                fs::remove_file(&path).map_err(|error| Error::io("remove", &path, error))?;
                has_deleted = true;
            }
        }
        if has_deleted {
            // Only a folder that is empty goes.
            _ = folder.ancestors().take_while(|above| *above != root).try_for_each(fs::remove_dir);
            std::thread::sleep(BREATH / 10);
        }
        Ok(())
    }
}

/// Whether a file has a name that rowcast gives.
fn is_part(name: &str) -> bool {
    let parts = name.strip_prefix("part-").and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(millis, _)| millis.len() == 13 && millis.parse::<u64>().is_ok())
}

fn prune_blobs(
    folder: &Path,
    unused_since: SystemTime,
    is_referenced: impl Fn(u128) -> bool,
) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let hash = blob_hash(entry.file_name().as_encoded_bytes());
        if hash.is_some_and(|hash| !is_referenced(hash)) {
            remove_blob_unless_used(&entry.path(), unused_since)?;
        }
    }
    Ok(())
}

/// The end of the day or the hour that a folder holds, where its levels name one.
fn span_end(levels: &Path) -> Option<SystemTime> {
    let field = |key: &str| {
        levels.iter().rev().find_map(|level| level.to_str()?.strip_prefix(key)?.parse::<u32>().ok())
    };
    let day = NaiveDate::from_ymd_opt(field("yyyy=")? as i32, field("mm=")?, field("dd=")?)?;
    let hours = TimeDelta::hours(field("hh=").map_or(24, |hour| i64::from(hour) + 1));
    Some(day.and_time(Default::default()).checked_add_signed(hours)?.and_utc().into())
}
