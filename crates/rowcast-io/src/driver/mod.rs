//! Drives a source into a sink: it maps, keeps order and limits, commits, retries and acknowledges.
//!
//! Every failure has one cure. The sink is dropped, which rolls it back, and opened again, and the
//! source seeks to what the sink then has.

mod columns;
mod feed;
mod holdings;
mod limits;
mod mapped;
mod memory;
mod names;
mod observer;
mod output;
mod policies;
mod progress;
mod pump;
mod refill;
mod rejects;
mod replay;
mod retry;
mod rollups;
mod session_state;
mod trial;
mod worker;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rowcast::decode::{BirthTrust, Format};
use rowcast::{Findings, Reject};

pub(crate) use limits::{Limits, is_selected};
pub use observer::Observer;
pub use policies::Policies;
#[cfg(feature = "live")]
pub(crate) use retry::LONGEST_WAIT;
pub(crate) use retry::Patience;

use crate::model::{Chunk, ChunkSize, Error, ErrorKind, Ledger, Result, Tally};
use crate::sink::Sink;
use crate::sink::blobs::Blobs;
use crate::source::{Source, Start};
use crate::system::{TICK, lock, locked};
use feed::Feed;
use pump::{Pump, Run};
use retry::Retry;
use session_state::SessionState;
use worker::Worker;
use writer::Writer;

#[derive(Clone)]
pub(crate) struct Options {
    /// A service may put others in at any time.
    pub policies: Arc<Mutex<Arc<Policies>>>,
    /// That of the sink's files, if it writes any.
    pub file_format: String,
    pub threads: usize,
    pub max_message_bytes: usize,
    pub max_series: usize,
    /// What payloads are to a policy that does not say, whatever their labels are.
    pub format: Option<Format>,
    /// The Sparkplug births that a service starts with.
    pub births: Arc<[(String, String)]>,
    /// Other services get a part of each topic's messages.
    pub shares_messages: bool,
    /// With `None`, blobs are dropped.
    pub blobs: Option<Blobs>,
    /// Patterns of the tables that the sink gets. With none, it gets all.
    pub tables: Vec<String>,
    pub limits: Limits,
    pub patience: Patience,
    /// Rejects that are older than this are dropped.
    pub keep: Option<Duration>,
    /// The folder of a store that is lent to any job that asks for it.
    pub lends: Option<PathBuf>,
    /// Once this is set, no failure is tried again.
    pub is_stopping: Arc<AtomicBool>,
}

impl Options {
    /// One thread, with no limit and no patience.
    pub fn new(policies: Policies) -> Self {
        Self {
            file_format: String::new(),
            policies: Arc::new(Mutex::new(Arc::new(policies))),
            threads: 1,
            max_message_bytes: rowcast::limits::USUAL_MESSAGE_BYTES,
            max_series: rowcast::limits::USUAL_SERIES,
            format: None,
            births: Arc::default(),
            shares_messages: false,
            blobs: None,
            tables: Vec::new(),
            limits: Limits { databases: usize::MAX, tables: usize::MAX },
            patience: Patience::Limited(Duration::ZERO),
            keep: None,
            lends: None,
            is_stopping: Arc::default(),
        }
    }
}

/// How a source has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Complete,
    Stopped,
}

type Opener<'s> = Box<dyn FnMut() -> Result<Box<dyn Sink + 's>> + Send + 's>;

/// One destination's driver. It takes one source after another.
pub(crate) struct Driver<'s> {
    open: Opener<'s>,
    options: Options,
    policies: Arc<Policies>,
    /// `None` before it is opened, and after a failure.
    writer: Option<Writer<'s>>,
    /// While there is a writer, there is at least one.
    workers: Vec<Worker>,
    /// The ledger's [`started`](Ledger::started), while there is no writer.
    started_loads: HashSet<String>,
    /// What is committed.
    pub totals: Tally,
}

impl<'s> Driver<'s> {
    pub fn new(
        open: impl FnMut() -> Result<Box<dyn Sink + 's>> + Send + 's,
        options: Options,
    ) -> Self {
        let policies = Arc::clone(&locked(&options.policies));
        Self {
            open: Box::new(open),
            options,
            policies,
            writer: None,
            workers: Vec::new(),
            started_loads: HashSet::default(),
            totals: Tally::default(),
        }
    }

    /// For a sink that cannot be opened again.
    pub fn once(sink: impl Sink + 's, options: Options) -> Self {
        let mut sink = Some(Box::new(sink) as Box<dyn Sink>);
        let failed = || {
            let help = "open the store again, and repeat what was not committed";
            Error::new("an earlier write has failed", help).with_kind(ErrorKind::Fatal)
        };
        Self::new(move || sink.take().ok_or_else(failed), options)
    }

    /// Opens the sink, unless it is open. Gives the size of chunks that suits it.
    pub fn open(&mut self) -> Result<ChunkSize> {
        self.parts().map(|(writer, _)| writer.traits.chunk_size)
    }

    fn parts(&mut self) -> Result<(&mut Writer<'s>, &mut Worker)> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.reopen()?,
        };
        Ok((self.writer.insert(writer), &mut self.workers[0]))
    }

    fn reopen(&mut self) -> Result<Writer<'s>> {
        let Options { lends, is_stopping, file_format, tables, limits, .. } = &self.options;
        while lends.as_deref().is_some_and(lock::is_asked_for)
            && !is_stopping.load(Ordering::Relaxed)
        {
            std::thread::sleep(TICK / 10);
        }
        let newest = Arc::clone(&locked(&self.options.policies));
        if !Arc::ptr_eq(&newest, &self.policies) {
            self.policies = newest;
            self.workers.clear();
        }
        let ledger = Ledger::new(file_format.clone(), tables.clone(), self.started_loads.clone());

        let state = SessionState::new(&self.policies.plan, Arc::clone(&self.options.births));
        let mut writer = Writer::new((self.open)()?, ledger, *limits, &self.policies.plan, state)?;
        writer.announce(tables)?;
        for worker in &mut self.workers {
            worker.use_writer(&writer);
        }
        if self.workers.is_empty() {
            self.workers.push(Worker::new(&self.policies, &self.options, &mut writer));
        }
        Ok(writer)
    }

    fn roll_back(&mut self) {
        if let Some(writer) = self.writer.take() {
            self.started_loads = writer.progress.ledger.started;
        }
    }

    /// Drives a source to its end. What it gave may stay uncommitted until the next one has given more.
    /// After an error, only one of the kind `Input` leaves the driver fit for another source.
    pub fn run(&mut self, source: &mut dyn Source, observer: &dyn Observer) -> Result<Ending> {
        let mut run = Run {
            observer,
            retry: Retry::new(&self.options.patience),
            reported: HashMap::default(),
            carries_over: self.writer.as_ref().is_some_and(|writer| writer.dirty_since.is_some()),
        };
        loop {
            let failure = match self.attempt(source, &mut run) {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => None,
                Err(error) if error.kind() == ErrorKind::Input => return Err(error),
                Err(error) if error.kind() == ErrorKind::Superseded => None,
                Err(error) => Some(error),
            };
            self.roll_back();
            let Some(error) = failure else { continue };
            let Some(wait) =
                (!run.carries_over).then(|| run.retry.after(&error, observer)).flatten()
            else {
                return Err(error);
            };
            let until = Instant::now() + wait;
            loop {
                source.pause(&error, until.saturating_duration_since(Instant::now()).min(TICK));
                if self.options.is_stopping.load(Ordering::Relaxed) {
                    return Err(error);
                } else if Instant::now() >= until {
                    break;
                }
            }
        }
    }

    fn attempt(&mut self, source: &mut dyn Source, run: &mut Run<'_>) -> Result<Option<Ending>> {
        self.open()?;
        let Self { writer: Some(writer), workers, options, policies, totals, .. } = self else {
            return Err(Error::bug("the sink is not open"));
        };
        writer.sink.publish(totals)?;
        let mut start = source.seek(writer)?;
        if start.is_trial {
            if !trial::run(source, &start, writer, policies, options)? {
                return Ok(Some(Ending::Stopped));
            }
            start = source.seek(writer)?;
        }
        workers[0].session.trust_births(match start.stream {
            _ if options.shares_messages => BirthTrust::Never,
            Some(_) if !start.is_live => BirthTrust::FromItsTime,
            _ => BirthTrust::Always,
        });
        writer.restore(&mut workers[0], &start)?;
        if start.is_file && !start.is_repeat && workers[0].session.has_series() {
            trial::survey(source, &mut workers[0], writer, policies, options)?;
            start = source.seek(writer)?;
        }
        if start.is_live && writer.traits.takes_rows {
            workers[0].session.watch_for_lapses();
        }
        let is_parallel = start.is_parallel && !workers[0].is_ordered(start.is_json);
        while is_parallel && workers.len() < options.threads {
            workers.push(Worker::new(policies, options, writer));
        }
        let mut pump = Pump { writer, options, policies, totals, run, start };
        if is_parallel {
            feed::on_workers(source, workers, |feed| pump.run(feed))
        } else {
            pump.run(Feed::Inline(source, &mut workers[0]))
        }
    }

    /// Runs a step outside any source's run. If it fails, all that is not committed is rolled back.
    fn step<T>(
        &mut self,
        step: impl FnOnce(&mut Writer<'s>, &mut Worker) -> Result<T>,
    ) -> Result<T> {
        let result = self.parts().and_then(|(writer, worker)| step(writer, worker));
        result.inspect_err(|_| self.roll_back())
    }

    /// Readies it for a caller that [`write`](Self::write)s a stream itself.
    pub fn resume(&mut self, stream: &str) -> Result<()> {
        let start = Start { stream: Some(stream.to_owned()), ..Start::default() };
        self.step(|writer, worker| writer.restore(worker, &start))
    }

    /// Writes a chunk, and commits nothing. Gives its rejects.
    pub fn write(&mut self, chunk: Chunk) -> Result<Vec<Reject>> {
        self.step(|writer, worker| {
            let mut mapped = worker.map(chunk)?;
            writer.admit(&mut mapped);
            let rejects = writer.write(mapped, false)?.notices.rejects;
            Ok(rejects.into_iter().map(|notice| notice.reject).collect())
        })
    }

    pub fn commit(&mut self) -> Result<()> {
        let tally = self.step(|writer, worker| {
            writer.save_memory(worker)?;
            let mut tally = Tally::default();
            if writer.dirty_since.is_some() {
                tally = writer.commit()?.tally;
            }
            writer.sink.publish(&mut tally).map(|()| tally)
        })?;
        self.totals.add(&tally);
        Ok(())
    }

    /// Commits the last rows. Unless the job `is_done`, work that can wait does.
    pub fn close(&mut self, is_done: bool) -> Result<()> {
        self.commit()?;
        self.step(|writer, _| writer.sink.close(is_done))
    }

    /// Until this, the same job goes on with the loads that this one has begun anew.
    pub fn end_run(&mut self) -> Result<()> {
        self.parts()?.0.end_run();
        self.commit()
    }

    /// The rows and rejects so far, committed or not.
    pub fn outcomes_written(&self) -> u64 {
        self.totals.rows
            + self.totals.rejected()
            + self.writer.as_ref().map_or(0, Writer::uncommitted_outcomes)
    }

    /// What the plan's columns have found in all that was mapped.
    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        for worker in &self.workers {
            findings.merge(worker.session.findings().clone());
        }
        findings
    }
}
