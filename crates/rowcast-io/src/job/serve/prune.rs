//! Deletes what is older than a store is to keep, a little at a time, on a thread of its own.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use chrono::{NaiveDate, TimeDelta};
use rowcast::Timestamp;
use rowcast::files::Naming;

use super::{Context, TICK};
use crate::error::{Error, Result};
use crate::sink::lake::{Files, Place};
use crate::sink::sqlite::{blob_hash, delete_older, referenced_blobs};
use crate::sink::{lock, remove_blob_unless_used};

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Between two steps, the store's writer has its turn.
const BREATH: Duration = Duration::from_millis(20);
/// A blob is written before its row, but no longer than this before.
const IN_FLIGHT: Duration = Duration::from_secs(15);
const DAY: Duration = Duration::from_secs(86_400);

pub(super) fn cutoff(keep: Duration) -> Timestamp {
    ago(keep).into()
}

fn ago(age: Duration) -> SystemTime {
    SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH)
}

/// `started` is when the service began to write.
pub(super) fn run(context: &Context, keep: Duration, started: SystemTime) {
    let mut is_failing = false;
    while !context.is_stopping() {
        let result = match &context.settings.files {
            Some(files) => prune_files(context, files, keep),
            None => prune_databases(context, keep, started),
        };
        if let (Err(error), false) = (&result, std::mem::replace(&mut is_failing, result.is_err()))
        {
            context
                .log
                .setback(&Error::new(error.to_string(), "old data stays until that is mended"));
        }
        let until = Instant::now() + (keep / 10).clamp(5 * TICK, LONGEST_PAUSE);
        while Instant::now() < until && !context.is_stopping() {
            std::thread::sleep(TICK);
        }
    }
}

fn prune_databases(context: &Context, keep: Duration, started: SystemTime) -> Result<()> {
    let goes_on = || {
        std::thread::sleep(BREATH);
        !context.is_stopping()
    };
    delete_older(&context.state, cutoff(keep), &goes_on)?;
    // A folder that --blobs names may serve other stores too.
    let blobs = context.state.join("blobs");
    if context.settings.blobs.is_some() || !blobs.is_dir() || lock::is_asked_for(&context.state) {
        return Ok(());
    }
    let settled = ago(IN_FLIGHT).max(started);
    let Some(referenced) = referenced_blobs(&context.state, &goes_on)? else { return Ok(()) };
    prune_blobs(&blobs, settled, |hash| referenced.contains(&hash))
}

fn prune_blobs(
    folder: &Path,
    unused_since: SystemTime,
    is_referenced: impl Fn(u128) -> bool,
) -> Result<()> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut unreferenced = entries.filter(|entry| {
        blob_hash(entry.file_name().as_encoded_bytes()).is_some_and(|hash| !is_referenced(hash))
    });
    unreferenced.try_for_each(|entry| remove_blob_unless_used(&entry.path(), unused_since))
}

fn prune_files(context: &Context, files: &Files, keep: Duration) -> Result<()> {
    let Place::Folder(root) = &files.place else { return Ok(()) };
    prune_folder(context, files, root, root, ago(keep))?;
    // A blob is touched whenever a row names it, and that row's file may stay for a day more.
    if context.settings.blobs.is_some() {
        return Ok(());
    }
    prune_blobs(&root.join("blobs"), ago(keep + DAY), |_| false)
}

/// The end of the day or the hour that a folder holds, where its levels name one.
fn span_end(levels: &Path) -> Option<SystemTime> {
    let field = |key: &str| {
        levels.iter().rev().find_map(|level| level.to_str()?.strip_prefix(key)?.parse::<u32>().ok())
    };
    let day = NaiveDate::from_ymd_opt(field("yyyy=")? as i32, field("mm=")?, field("dd=")?)?
        .and_time(Default::default());
    Some(
        (day.checked_add_signed(TimeDelta::hours(
            field("hh=").map_or(24, |hour| i64::from(hour) + 1),
        ))?)
        .and_utc()
        .into(),
    )
}

fn prune_folder(
    context: &Context,
    files: &Files,
    root: &Path,
    folder: &Path,
    cutoff: SystemTime,
) -> Result<()> {
    let (end, mut has_deleted) = (span_end(folder.strip_prefix(root).unwrap_or(folder)), false);
    for entry in
        fs::read_dir(folder).into_iter().flatten().flatten().take_while(|_| !context.is_stopping())
    {
        let (path, name, Ok(metadata)) = (entry.path(), entry.file_name(), entry.metadata()) else {
            continue;
        };
        let name = name.to_string_lossy();
        let is_ours = match files.file_settings.naming {
            Naming::Noted => {
                end.is_some() && folder.ends_with(files.file_settings.below.trim_matches('/'))
            }
            _ => name
                .strip_prefix("part-")
                .and_then(|rest| rest.split_once('-'))
                .is_some_and(|(millis, _)| millis.len() == 13 && millis.parse::<u64>().is_ok()),
        };
        if metadata.is_dir() && path != root.join("blobs") {
            prune_folder(context, files, root, &path, cutoff)?;
        } else if metadata.is_file()
            && is_ours
            && end.or(metadata.modified().ok()).is_some_and(|time| time <= cutoff)
        {
            fs::remove_file(&path).map_err(|error| Error::io("remove", &path, error))?;
            has_deleted = true;
        }
    }
    if has_deleted {
        // Only a folder that is empty goes.
        _ = folder.ancestors().take_while(|own| *own != root).try_for_each(fs::remove_dir);
        std::thread::sleep(BREATH / 10);
    }
    Ok(())
}
