//! Deletes the files whose rows are all old.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use chrono::{NaiveDate, TimeDelta};
use rowcast::files::Naming;

use super::{Deleted, Pruner, prune_blobs};
use crate::model::{Error, Result};
use crate::sink::files::{Files, Place, UNTIL, folder};
use crate::sink::sqlite::{LocalCatalog, has_databases};
use crate::system::{ago, disk};

/// A row that names a blob is in a file within this time, or within `--roll-every` more.
const GATHERING: Duration = Duration::from_secs(86_400);

impl Pruner {
    pub(super) fn prune_files(&self, files: &Files, deleted: &mut Deleted) -> Result<()> {
        let Place::Folder(root) = &files.place else { return Ok(()) };
        let mut catalog = LocalCatalog::inspect(&self.state)?;
        let upgraded = catalog.upgraded()?;
        // The files of format 1 count as written then.
        let is_due = |age| upgraded.is_none_or(|time| time <= ago(age).into());
        let keep = self.keep.filter(|&keep| is_due(keep));
        let (_, holdings) = catalog.ledger()?;
        if files.has_table_folders() {
            let mut tables = self.own_tables(&holdings, folder::names);
            tables.retain(|_, age| is_due(*age));
            self.prune_each(tables, deleted, |table, age| {
                self.prune_folder(files, root, &folder::of_table(root, table), age, &|_| true)
            })?;
        } else if let Some(keep) = keep {
            // Another dialect's files are known by their names, and may lie beside other policies' tables.
            let is_apart = |path: &Path| {
                holdings.iter().all(|held| {
                    held.table.0.is_empty()
                        || !path.starts_with(folder::of_table(root, &held.table))
                })
            };
            deleted.insert(
                root.display().to_string(),
                self.prune_folder(files, root, root, keep, &is_apart)?,
            );
        }

        let blobs = root.join("blobs");
        let Some(keep) = keep else { return Ok(()) };
        if !self.has_own_blobs || !blobs.is_dir() || has_databases(root) {
            return Ok(());
        }
        // A blob is touched whenever a row names it, so no file that was written long after that does.
        let written = folder::files_below(root).filter(|path| !path.starts_with(&blobs));
        let all = written.chain(disk::named_like(root, disk::TEMPORARY));
        let oldest = all
            .filter_map(|path| path.metadata().ok()?.modified().ok())
            .fold(ago(keep), SystemTime::min);
        let gathering = GATHERING + files.file_settings.roll_every.unwrap_or_default();
        prune_blobs(&blobs, oldest.checked_sub(gathering).unwrap_or(SystemTime::UNIX_EPOCH), |_| {
            false
        })
    }

    /// Gives the number of files that it has deleted.
    fn prune_folder(
        &self,
        files: &Files,
        root: &Path,
        top: &Path,
        age: Duration,
        may_go: &dyn Fn(&Path) -> bool,
    ) -> Result<u64> {
        let cutoff = ago(age);
        let mut count = 0;
        for path in
            folder::files_below(top).take_while(|_| self.goes_on()).filter(|path| may_go(path))
        {
            let levels =
                path.parent().and_then(|folder| folder.strip_prefix(root).ok()).unwrap_or(root);
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_ours = match files.file_settings.naming {
                Naming::Noted => {
                    span_end(levels).is_some()
                        && levels.ends_with(files.file_settings.below.trim_matches('/'))
                }
                _ => is_part(&name),
            };
            let written = path.metadata().and_then(|metadata| metadata.modified());
            let is_old = written.is_ok_and(|time| time <= cutoff)
                && span_end(levels).or(until(&name)).is_none_or(|end| end <= cutoff);
            let folders = || path.ancestors().skip(1).take_while(|folder| *folder != root);
            // A folder with a catalog is another store.
            if is_ours && is_old && folders().all(|folder| !folder.join("_rowcast.db").exists()) {
                fs::remove_file(&path).map_err(|error| Error::io("remove", &path, error))?;
                // Only a folder that is empty goes.
                _ = folders().try_for_each(fs::remove_dir);
                count += 1;
            }
        }
        Ok(count)
    }
}

/// Whether a file has a name that rowcast gives.
fn is_part(name: &str) -> bool {
    let parts = name.strip_prefix("part-").and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(millis, _)| millis.len() == 13 && millis.parse::<u64>().is_ok())
}

fn until(name: &str) -> Option<SystemTime> {
    let millis = name.split_once(UNTIL)?.1.split('.').next()?.parse().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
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
