//! A service: the sockets on one thread, and a driver on one more for each destination.
//!
//! A lone SQLite store commits before a message is acknowledged. Otherwise a driver of its own puts
//! messages into the spool, and each destination reads that at its own pace.

mod members;
mod monitor;
mod prune;
mod sockets;
mod state;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::SystemTime;

use tokio::sync::watch;

use super::destination::Target;
use super::{Destination, Location, PlaceKind, Report};
use crate::driver::{Driver, LONGEST_WAIT, Observer, Options, Patience, Policies};
use crate::model::{Error, ErrorKind, Result};
use crate::sink::Role;
use crate::sink::blobs::Blobs;
use crate::sink::print::{PrintSink, Printer};
use crate::sink::spool::SpoolSink;
use crate::source::Source;
use crate::source::cluster::Cluster;
use crate::source::http::Http;
use crate::source::mqtt::{Broker, Filter};
use crate::source::recorder::Recorder;
use crate::source::spool::{Spool, SpoolReader};
use crate::system::metrics::Metrics;
use crate::system::{TICK, locked};
use monitor::Monitor;
use state::State;

/// Where a service's messages come from, and how they are taken in.
#[non_exhaustive]
pub struct Sources {
    /// Each with its filters.
    pub brokers: Vec<(Broker, Vec<Filter>)>,
    /// Where requests come.
    pub http: Option<Http>,
    /// In place of the other two. It needs the `kafka` feature.
    pub kafka: Option<Cluster>,
    /// Where `/metrics` and `/healthz` are served.
    pub metrics: Option<TcpListener>,
    /// The size limit of a message, and of a request.
    pub max_message_bytes: usize,
    /// The most that may wait on disk for its destination.
    pub spool_bytes: u64,
    /// A file that gets a copy of what arrives.
    pub record: Option<PathBuf>,
    /// Which service this is, where several write to one database or bucket.
    pub name: Option<String>,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            brokers: Vec::new(),
            http: None,
            kafka: None,
            metrics: None,
            max_message_bytes: 64 << 20,
            spool_bytes: 1 << 30,
            record: None,
            name: None,
        }
    }
}

/// Stores messages as they come, and acknowledges each once it is durable, as `rowcast serve` does.
///
/// It runs on threads of its own until it is [`stop`](Self::stop)ped or dropped.
pub struct Service {
    /// What all of its drivers share.
    options: Options,
    metrics: Arc<Metrics>,
    stop: watch::Sender<bool>,
    filters: Vec<watch::Sender<Vec<Filter>>>,
    targets: Vec<Target>,
    /// Those of the destinations give a report.
    threads: Vec<JoinHandle<Result<Option<Report>>>>,
    spool: Option<Arc<Spool>>,
    /// It holds the locks of the states' folders.
    _state: Option<State>,
}

impl Service {
    fn new(policies: Policies) -> Self {
        Self {
            options: Options::new(policies),
            metrics: Arc::default(),
            stop: watch::Sender::new(false),
            filters: Vec::new(),
            targets: Vec::new(),
            threads: Vec::new(),
            spool: None,
            _state: None,
        }
    }

    /// Opens the destinations, and starts to take messages. The observer hears of the first
    /// destination's work, and of the rows that the others refuse.
    ///
    /// # Errors
    /// If a source cannot be set up, or a destination cannot be opened. Where there are several, one
    /// that is only away is waited for.
    pub fn start(
        policies: impl Into<Policies>,
        mut sources: Sources,
        destinations: &[Destination],
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let policies = policies.into();
        let plan = policies.plan.clone();
        let mut service = Self::new(policies);
        let is_stopping = &service.options.is_stopping;
        let mut targets =
            Target::resolve_all(destinations, &plan, Role::Service, is_stopping, &*observer)?;
        let state = State::claim(&mut targets, &sources)?;
        let recorder =
            sources.record.as_deref().map(|path| Recorder::open(path, plan.input_kind()));
        let mut recorder = recorder.transpose()?;
        let mut lanes = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            let label = (targets.len() > 1).then(|| target.location.name.clone());
            let monitor = Monitor::new(&service.metrics, &observer, label, index == 0);
            let name = state.service_name(target)?;
            lanes.push((service.open(target, &monitor, targets.len() > 1)?, monitor, name));
        }

        let mut feeds = Vec::<Box<dyn Source>>::new();
        if let Some(cluster) = sources.kafka.take() {
            for (target, (_, _, name)) in targets.iter().zip(&lanes) {
                let suffix = (targets.len() > 1).then_some(&target.address);
                let reader = sockets::KafkaReader { cluster: &cluster, target, name, suffix };
                feeds.push(service.consumer(reader, &sources, recorder.take())?);
            }
            service.listen(sources, None, "", None)?;
        } else if state.needs_spool(&targets) {
            let backlog = service.metrics.spool_bytes.clone();
            let spool =
                Arc::new(Spool::open(&state.home, targets.len(), sources.spool_bytes, backlog)?);
            for (index, (_, monitor, name)) in lanes.iter().enumerate() {
                let spool_name = state.spool_name(&targets[index])?;
                feeds.push(Box::new(SpoolReader::new(&spool, index, &spool_name, name)));
                if !targets[index].location.has_files {
                    let watch = monitor.silence_watch(&spool, index);
                    service.spawn(move |options| watch.run(&options.is_stopping))?;
                }
            }
            service.take_in(sources, &state.home, recorder, spool)?;
        } else {
            feeds.push(Box::new(service.listen(
                sources,
                Some(&state.home),
                &lanes[0].2,
                recorder,
            )?));
        }
        for ((target, feed), (driver, monitor, _)) in targets.iter().zip(feeds).zip(lanes) {
            service.drive(driver, feed, monitor, Some(target.location.clone()))?;
        }
        service.targets = targets;
        service._state = Some(state);
        Ok(service)
    }

    /// Starts to give a printer the rows of messages. It stores nothing but any blobs, in the folder
    /// `blobs`, and keeps no session with a broker.
    ///
    /// # Errors
    /// If a source cannot be set up.
    pub fn print(
        policies: impl Into<Policies>,
        sources: Sources,
        printer: impl Printer + 'static,
        blobs: Option<PathBuf>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let mut service = Self::new(policies.into());
        let options = Options { blobs: blobs.map(Blobs::Folder), ..service.options.clone() };
        let monitor = Monitor::new(&service.metrics, &observer, None, true);
        let inbox = service.listen(sources, None, "", None)?;
        service.drive(Driver::once(PrintSink(printer), options), Box::new(inbox), monitor, None)?;
        Ok(service)
    }

    /// A destination's driver, and any thread that deletes what is old there.
    fn open(
        &mut self,
        target: &Target,
        monitor: &Monitor,
        may_be_away: bool,
    ) -> Result<Driver<'static>> {
        let keep = target.destination.keep;
        if keep.is_some() && target.location.kind != PlaceKind::Folder {
            let help = "give a bucket a lifecycle rule, or PostgreSQL a job that deletes";
            return Err(Error::new("--keep is for a local store", help));
        }
        let started = SystemTime::now();
        let mut driver = target.driver(Options {
            patience: Patience::Endless { subject: monitor.subject(), longest_wait: LONGEST_WAIT },
            keep,
            lends: (target.location.kind != PlaceKind::Postgres).then(|| target.state.clone()),
            ..target.options(&self.options)
        });
        match driver.open() {
            Err(error) if !may_be_away || error.kind() != ErrorKind::Transient => {
                return Err(error);
            }
            _ => {}
        }
        if let Some(keep) = keep {
            let pruner = prune::Pruner::new(target, keep, started, &self.options.is_stopping);
            self.spawn(move |_| pruner.run())?;
        }
        Ok(driver)
    }

    /// Starts the sources, and the driver that spools their messages.
    fn take_in(
        &mut self,
        sources: Sources,
        home: &Path,
        recorder: Option<Recorder>,
        spool: Arc<Spool>,
    ) -> Result<()> {
        let mut inbox = self.listen(sources, Some(home), "", recorder)?;
        let monitor = Monitor::of_spool(&self.metrics);
        let patience = Patience::Endless { subject: monitor.subject(), longest_wait: TICK };
        let same = Arc::clone(self.spool.insert(spool));
        self.spawn(move |options| {
            let open = || Ok(Box::new(SpoolSink::new(&same)) as _);
            // It fails only while the service stops, and then the senders keep their messages.
            _ = Driver::new(open, Options { patience, ..options }).run(&mut inbox, &monitor);
            same.close();
        })
    }

    fn drive(
        &mut self,
        mut driver: Driver<'static>,
        mut source: Box<dyn Source>,
        monitor: Monitor,
        location: Option<Location>,
    ) -> Result<()> {
        self.spawn_reporting(move |options| {
            match driver.run(&mut *source, &monitor).and_then(|_| driver.close(false)) {
                // What it could not store is in the spool, or still with its sender.
                Err(error)
                    if error.kind() != ErrorKind::Fatal
                        && location.is_some()
                        && options.is_stopping.load(Ordering::Relaxed) => {}
                other => other?,
            }
            Ok(Some(Report { was_stopped: true, ..Report::new(location, driver.totals) }))
        })
    }

    fn spawn(&mut self, work: impl FnOnce(Options) + Send + 'static) -> Result<()> {
        self.spawn_reporting(|options| {
            work(options);
            Ok(None)
        })
    }

    fn spawn_reporting(
        &mut self,
        work: impl FnOnce(Options) -> Result<Option<Report>> + Send + 'static,
    ) -> Result<()> {
        let options = self.options.clone();
        let thread = std::thread::Builder::new().spawn(move || work(options));
        self.threads.push(thread.map_err(Error::no_thread)?);
        Ok(())
    }

    /// Whether every source has been connected.
    pub fn is_ready(&self) -> bool {
        self.metrics.is_ready()
    }

    /// Whether a failure has ended a part of it. [`stop`](Self::stop) gives that failure.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Goes on with other policies, and for each broker with other filters.
    ///
    /// # Errors
    /// If a destination cannot serve the policies. The old ones then keep running.
    pub fn reload(&self, policies: impl Into<Policies>, filters: Vec<Vec<Filter>>) -> Result<()> {
        let policies = policies.into();
        for target in &self.targets {
            target.check(Some(&policies.plan))?;
        }
        *locked(&self.options.policies) = Arc::new(policies);
        for (sender, filters) in self.filters.iter().zip(filters) {
            sender.send_if_modified(|old| std::mem::replace(old, filters) != *old);
        }
        Ok(())
    }

    /// Stores and acknowledges what has come, and ends. Gives a report for each destination.
    ///
    /// # Errors
    /// If a failure had ended a part of it.
    pub fn stop(mut self) -> Result<Vec<Report>> {
        self.end()
    }

    fn end(&mut self) -> Result<Vec<Report>> {
        self.options.is_stopping.store(true, Ordering::Relaxed);
        self.stop.send_replace(true);
        let join =
            |thread: JoinHandle<_>| thread.join().unwrap_or_else(|_| Err(Error::thread_died()));
        let ended: Vec<_> = self.threads.drain(..).map(join).collect();
        let left = self.spool.take().map_or(0, |spool| spool.remove_if_stored());
        if left > 0 {
            tracing::info!("{left} bytes stay in the spool, and are stored at the next start");
        }
        ended.into_iter().filter_map(Result::transpose).collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Only `stop` has someone to tell of a failure.
        _ = self.end();
    }
}
