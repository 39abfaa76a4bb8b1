//! Deletes what is older than a store is to keep, a little at a time, on a thread of its own.

mod files;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use rowcast::explain::outlines;

use super::Target;
use crate::driver::Options;
use crate::model::{Holding, Result, TableName};
use crate::sink::Traits;
use crate::sink::blobs::remove_blob_unless_used;
use crate::sink::files::{Files, manifest};
#[cfg(feature = "postgres")]
use crate::sink::postgres::{self, Server, prune::Retention};
use crate::sink::sqlite::prune::{self, blob_hash, referenced_blobs};
use crate::system::{TICK, ago, lock, locked};

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Between two steps, the store's writer has its turn.
const BREATH: Duration = Duration::from_millis(20);
/// A blob is written before its row, but no longer than this before.
const IN_FLIGHT: Duration = Duration::from_secs(15);

/// How many rows or files have gone, by what the log calls their table.
type Deleted = BTreeMap<String, u64>;

pub(super) struct Pruner {
    state: PathBuf,
    files: Option<Files>,
    #[cfg(feature = "postgres")]
    server: Option<Server>,
    /// A folder that `--blobs` names may serve other stores too.
    has_own_blobs: bool,
    /// That of the destination. A rollup has its own.
    keep: Option<Duration>,
    /// When the service began to write.
    started: SystemTime,
    options: Options,
}

impl Pruner {
    pub fn new(
        target: &Target,
        keep: Option<Duration>,
        started: SystemTime,
        options: &Options,
    ) -> Self {
        Self {
            state: target.state.clone(),
            files: target.files().cloned(),
            #[cfg(feature = "postgres")]
            server: target.server().cloned(),
            has_own_blobs: target.destination.blobs.is_none(),
            keep,
            started,
            options: options.clone(),
        }
    }

    fn goes_on(&self) -> bool {
        !self.options.is_stopping.load(Ordering::Relaxed)
    }

    fn goes_on_after_a_breath(&self) -> bool {
        std::thread::sleep(BREATH);
        self.goes_on()
    }

    pub fn run(self) {
        let mut was_failing = false;
        while self.goes_on() {
            let mut deleted = Deleted::new();
            let result = if self.ages().is_empty() { Ok(()) } else { self.prune(&mut deleted) };
            self.log(&deleted);
            if let (Err(error), false) = (&result, was_failing) {
                error.warn("old data stays until that is mended");
            }
            was_failing = result.is_err();
            let ended = Instant::now();
            while ended.elapsed() < self.pause() && self.goes_on() {
                std::thread::sleep(TICK);
            }
        }
    }

    /// How long the rows of each of the service's [writers](Holding::writer) are kept, unless for good.
    fn ages(&self) -> BTreeMap<String, Duration> {
        let plan = locked(&self.options.policies).plan.clone();
        let mut ages = BTreeMap::new();
        for (entry, signature) in plan.signatures().iter().enumerate() {
            ages.extend(self.keep.map(|keep| (Holding::writer(signature, None), keep)));
            let of_rollups = plan.rollup_retentions(entry).into_iter();
            ages.extend(
                of_rollups.map(|(label, keep)| (Holding::writer(signature, Some(&label)), keep)),
            );
        }
        ages
    }

    fn pause(&self) -> Duration {
        self.ages()
            .into_values()
            .min()
            .map_or(LONGEST_PAUSE, |age| (age / 10).clamp(5 * TICK, LONGEST_PAUSE))
    }

    fn log(&self, deleted: &Deleted) {
        let noun = if self.files.is_some() { "file" } else { "row" };
        let counted = |(table, count): (&String, &u64)| {
            format!("{count} {noun}{} of {table}", if *count == 1 { "" } else { "s" })
        };
        let counts: Vec<_> = deleted.iter().filter(|(_, count)| **count > 0).map(counted).collect();
        if !counts.is_empty() {
            tracing::info!("--keep deleted {}", counts.join(", "));
        }
    }

    /// The tables that the service's policies have written, each with the age at which its rows go. For
    /// format 1, that is known only of a table that a policy names.
    fn own_tables(
        &self,
        holdings: &[Holding],
        table_name: fn(&str, &str) -> TableName,
    ) -> BTreeMap<TableName, Duration> {
        let plan = locked(&self.options.policies).plan.clone();
        let ages = self.ages();
        let outlines = outlines(&plan);
        let fixed = outlines.iter().filter_map(|outline| outline.fixed_destination());
        let named: Vec<_> = fixed.map(|(dbms, table)| table_name(dbms, table)).collect();
        let age = |holding: &Holding| match holding.load.as_str() {
            Holding::ANY_SOURCE => ages.get(&holding.policy).copied(),
            Holding::FORMAT_1 => self.keep.filter(|_| named.contains(&holding.table)),
            _ => None,
        };
        let mut tables: Vec<_> = holdings
            .iter()
            .filter_map(|holding| Some((holding.table.clone(), age(holding)?)))
            .collect();
        // Of a table's several, the longest comes last, and stays.
        tables.sort();
        tables.into_iter().collect()
    }

    fn prune(&self, deleted: &mut Deleted) -> Result<()> {
        let goes_on = || self.goes_on_after_a_breath();
        #[cfg(feature = "postgres")]
        if let Some(server) = &self.server {
            let Some(mut retention) = Retention::open(server)? else { return Ok(()) };
            let tables = self.own_tables(&retention.holdings()?, postgres::names);
            return self.prune_each(tables, deleted, |table, age| {
                retention.delete_older(table, ago(age).into(), &goes_on)
            });
        }
        if let Some(files) = &self.files {
            return self.prune_files(files, deleted);
        }
        let tables = self.own_tables(&prune::holdings(&self.state)?, Traits::default().table_name);
        self.prune_each(tables, deleted, |table, age| {
            prune::delete_older(&self.state, table, ago(age).into(), &goes_on)
        })?;

        let blobs = self.state.join("blobs");
        // The rows of files in the same folder may name them too.
        let is_shared = !self.has_own_blobs || self.state.join(manifest::FILE).exists();
        if self.keep.is_none() || is_shared || !blobs.is_dir() || lock::is_asked_for(&self.state) {
            return Ok(());
        }
        let settled = ago(IN_FLIGHT).max(self.started);
        let Some(referenced) = referenced_blobs(&self.state, &goes_on)? else { return Ok(()) };
        prune_blobs(&blobs, settled, |hash| referenced.contains(&hash))
    }

    /// A table that fails holds back no other.
    fn prune_each(
        &self,
        tables: BTreeMap<TableName, Duration>,
        deleted: &mut Deleted,
        mut prune: impl FnMut(&TableName, Duration) -> Result<u64>,
    ) -> Result<()> {
        let mut result = Ok(());
        for (table, age) in tables.iter().take_while(|_| self.goes_on()) {
            match prune(table, *age) {
                Ok(count) => _ = deleted.insert(format!("{}.{}", table.0, table.1), count),
                Err(error) => result = Err(error),
            }
        }
        result
    }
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
