//! A pipe cannot be read again, so a load puts it into a spool, and each destination reads that.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowcast::Plan;
use twox_hash::XxHash3_64;

use super::PlaceKind;
use super::destination::Target;
use crate::driver::{Driver, Ending, Options, Patience};
use crate::model::{Error, Result};
use crate::sink::spool::{Append, SpoolSink};
use crate::source::Start;
use crate::source::file::Reader;
use crate::source::pipe::Pipe;
use crate::source::spool::{Spool, SpoolReader};
use crate::system::{disk, fresh_id, lock};

const PREFIX: &str = "_rowcast.pipe-";
const LIMIT_BYTES: u64 = 1 << 30;

/// Where the spools of one command are: one with the same policies, settings and destinations.
pub(super) struct Spools {
    home: PathBuf,
    stem: String,
    readers: usize,
    /// Several such commands may run at once, here and on other machines.
    is_shared: bool,
    has_database_server: bool,
    retry_for: Duration,
}

pub(super) struct PipeSpool {
    spool: Arc<Spool>,
    /// What the stores call it.
    name: String,
    retry_for: Duration,
    _lock: Option<File>,
}

fn lock_name(folder: &Path) -> String {
    format!("{}.lock", folder.file_name().unwrap_or_default().display())
}

/// Reports what killed or failed loads have left of their pipes in a state folder.
pub(super) fn warn_of_spools(state: &Path) {
    for folder in disk::named_like(state, PREFIX) {
        if Spool::is_in(&folder) && !lock::is_held(&state.join(lock_name(&folder))) {
            let help = "to store them, run the command that read that pipe again, with any input";
            tracing::warn!(
                help,
                "the spool in {} may hold messages that are not stored",
                folder.display()
            );
        }
    }
}

impl Spools {
    /// There is at least one target.
    pub fn of(targets: &[Target], plan: &Plan) -> Self {
        let is_server = |target: &Target| target.location.kind == PlaceKind::Postgres;
        let mut sorted: Vec<_> = targets.iter().collect();
        sorted.sort_by_key(|target| (is_server(target), &target.address));
        // A store that is moved keeps its spool.
        let others: Vec<_> = sorted[1..].iter().map(|target| &target.address).collect();
        let destinations: Vec<_> = plan.signatures().iter().map(|one| &one.destination).collect();
        let command = serde_json::json!([plan.identity(), destinations, others]).to_string();
        Self {
            home: sorted[0].state.clone(),
            stem: format!("{PREFIX}{:016x}-", XxHash3_64::oneshot(command.as_bytes())),
            readers: targets.len(),
            is_shared: is_server(sorted[0]),
            has_database_server: targets.iter().any(is_server),
            retry_for: sorted[0].destination.retry_for,
        }
    }

    /// `None` if another load has it.
    fn open(&self, folder: &Path) -> Result<Option<PipeSpool>> {
        disk::make_folder(&self.home)
            .map_err(|error| Error::io("make the folder", &self.home, error))?;
        let lock =
            self.is_shared.then(|| lock::try_claim(&self.home, &lock_name(folder))).transpose()?;
        if matches!(lock, Some(None)) {
            return Ok(None);
        }
        let mut name = folder.file_name().unwrap_or_default().display().to_string();
        if self.has_database_server {
            name += &disk::id_in(&self.home.join("_rowcast.id"), fresh_id())?;
        }
        let spool = Spool::open(folder, self.readers, LIMIT_BYTES, |_| {})?;
        Ok(Some(PipeSpool { spool, name, retry_for: self.retry_for, _lock: lock.flatten() }))
    }

    /// Those that earlier loads have left, closed.
    pub fn left_over(&self, reader: &Reader) -> Result<Vec<PipeSpool>> {
        let mut left = Vec::new();
        for folder in
            disk::named_like(&self.home, &self.stem).iter().filter(|folder| folder.is_dir())
        {
            let Some(pipe) = self.open(folder)? else { continue };
            // A kill may have left windows open.
            pipe.spool.append(&[reader.finish()], false)?;
            pipe.spool.close(None);
            left.push(pipe);
        }
        Ok(left)
    }

    /// A new one. It keeps all for a destination that is not `is_open`, and does not wait for that.
    pub fn create(&self, is_open: impl Fn(usize) -> bool) -> Result<PipeSpool> {
        let mut number = 0;
        loop {
            number += 1;
            let folder = self.home.join(format!("{}{number}", self.stem));
            if !folder.exists()
                && let Some(pipe) = self.open(&folder)?
            {
                for index in (0..self.readers).filter(|&index| !is_open(index)) {
                    drop(pipe.reader(index, false));
                }
                return Ok(pipe);
            }
        }
    }
}

impl PipeSpool {
    pub fn reader(&self, index: usize, follows_clock: bool) -> SpoolReader {
        let start = Start {
            stream: Some(self.name.clone()),
            is_parallel: true,
            follows_clock,
            commits_at_end: true,
            ..Start::default()
        };
        SpoolReader::new(&self.spool, index, &self.name, start)
    }

    /// Fills it from a pipe, until that ends or its readers `have_ended`.
    pub fn fill(&self, reader: &Reader, have_ended: &Arc<AtomicBool>) -> Result<Ending> {
        let spool = Arc::clone(&self.spool);
        // A power cut ends the pipe's writer too, so only a kill needs to be outlasted.
        let append: Append = Arc::new(move |messages| spool.append(&messages, false).map(drop));
        let options = Options {
            patience: Patience::Limited(self.retry_for),
            is_stopping: Arc::clone(have_ended),
            ..Options::new(reader.plan.clone().into())
        };
        let mut driver = Driver::new(|| Ok(Box::new(SpoolSink::new(&append)) as _), options);
        let pipe = Pipe::new(reader, Some(Arc::clone(&self.spool)));
        let ended = pipe.and_then(|mut pipe| driver.run(&mut pipe, &()));
        self.spool.close(None);
        ended
    }

    /// Removes it, or says that it stays.
    pub fn close(self) {
        let left = self.spool.remove_if_stored();
        if left > 0 {
            let help = "they are stored when the same command runs again, with any input";
            tracing::warn!(help, "{left} bytes that were read from a pipe stay in its spool");
        }
    }
}
