//! A service: the sockets on one thread, and a driver on one more for each destination.
//!
//! A driver of its own puts messages into the spool, and each destination reads that at its own pace.
//! Kafka keeps messages itself, so each destination has a consumer instead.

mod intake;
mod listener;
mod members;
mod monitor;
mod owner;
mod prune;
mod sockets;
mod state;
mod threads;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use rowcast::decode::{Format, Recorded};
use tokio::sync::{broadcast, watch};

use super::destination::Target;
use super::{Destination, Location, PlaceKind, Report};
use crate::driver::{Driver, LONGEST_WAIT, Observer, Options, Patience, Policies};
use crate::model::{Error, ErrorKind, Result};
use crate::sink::Role;
use crate::sink::blobs::Blobs;
use crate::sink::files::manifest;
use crate::sink::print::{PrintSink, Printer};
use crate::sink::spool::{Append, SpoolSink};
use crate::source::cluster::Cluster;
use crate::source::deliveries::Deliveries;
use crate::source::http::Http;
use crate::source::mqtt::{Broker, Filter};
use crate::source::recorder::Recorder;
use crate::source::spool::{self, Event, Spool, SpoolReader};
use crate::source::{Source, Start};
use crate::system::metrics::Metrics;
use crate::system::{TICK, lock, locked};
use intake::Intake;
pub use listener::Listener;
use monitor::Monitor;
use owner::Owner;
use state::State;
use threads::{Threads, joined, spawn, wait_until};

/// How long a start waits to hear whether its destinations can be opened.
const OPENING: Duration = Duration::from_secs(3);
/// After a stop: when the group's other members are no longer looked for, when what is left stays in
/// the spool, and when a destination that hangs is left behind.
const PARTING: Duration = Duration::from_secs(1);
const DRAINING: Duration = Duration::from_secs(6);
const ENDING: Duration = Duration::from_secs(9);
const WANTED_BIRTHS: usize = 4096;

/// Gives a driver, once it has first tried to open its destination.
type Opening = Box<dyn FnOnce() -> Result<Driver<'static>> + Send>;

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
    /// How many series the policies may remember.
    pub max_series: usize,
    /// The most that may wait on disk for its destination.
    pub spool_bytes: u64,
    /// A file that gets a copy of what arrives.
    pub record: Option<PathBuf>,
    /// Which service this is, where several write to one database or bucket.
    pub name: Option<String>,
    /// Unsubscribe, store what the brokers still hold, end the MQTT sessions, and then end.
    pub leaves: bool,
    /// What payloads are to a policy that does not say. With `None`, a request's `Content-Type` says it.
    pub format: Option<Format>,
    /// Ask a Sparkplug node for its births if its aliases are not known, or its `seq` has jumped.
    pub asks_for_births: bool,
    /// Sparkplug births that were sent before it first started, in their order. It takes those of the nodes that
    /// it knows nothing of, once.
    pub births: Vec<Recorded>,
}

/// How a [`Service`] is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// A sentence for each thing that is wrong.
    pub problems: Vec<String>,
    /// How much is acknowledged, and not yet in every destination.
    pub backlog_bytes: u64,
}

/// What a session remembers of some births.
fn remembered(plan: &rowcast::Plan, births: &[Recorded]) -> Arc<[(String, String)]> {
    let mut session = plan.session();
    for birth in births {
        session.push_labelled(birth.labelled(), &birth.context(), |_| {});
    }
    let mut all = Vec::new();
    session.take_changes(|key, value| {
        all.extend(
            value
                .filter(|_| key.starts_with(rowcast::Session::BIRTHS))
                .map(|it| (key.to_owned(), it.to_owned())),
        );
    });
    all.into()
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            brokers: Vec::new(),
            http: None,
            kafka: None,
            metrics: None,
            max_message_bytes: rowcast::limits::USUAL_MESSAGE_BYTES,
            max_series: rowcast::limits::USUAL_SERIES,
            spool_bytes: 1 << 30,
            record: None,
            name: None,
            leaves: false,
            format: None,
            asks_for_births: false,
            births: Vec::new(),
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
    /// The subscribers hear from it which nodes to ask for their births.
    rebirths: Option<broadcast::Sender<String>>,
    targets: Vec<Target>,
    threads: Threads,
    /// It tells `has_peers` when the service stops.
    presence: Option<JoinHandle<()>>,
    has_peers: Arc<AtomicBool>,
    leaves: bool,
    has_kafka_group: bool,
    spool: Option<Arc<Spool>>,
    /// It holds the locks of the states' folders.
    state: Option<State>,
}

impl Service {
    fn new(policies: Policies, sources: &Sources) -> Self {
        let mut filters = sources.brokers.iter().flat_map(|(_, filters)| filters);
        Self {
            rebirths: sources.asks_for_births.then(|| broadcast::Sender::new(WANTED_BIRTHS)),
            options: Options {
                format: sources.format,
                births: remembered(&policies.plan, &sources.births),
                shares_messages: filters.any(|filter| filter.topic.starts_with("$share/")),
                max_message_bytes: sources.max_message_bytes,
                max_series: sources.max_series,
                ..Options::new(policies)
            },
            metrics: Arc::default(),
            stop: watch::Sender::new(false),
            filters: Vec::new(),
            targets: Vec::new(),
            threads: Threads::default(),
            presence: None,
            has_peers: Arc::default(),
            leaves: false,
            has_kafka_group: sources.kafka.as_ref().is_some_and(|cluster| cluster.group.is_some()),
            spool: None,
            state: None,
        }
    }

    /// Opens the destinations, and starts to take messages. The observer hears of the first
    /// destination's work, and of the rows that the others refuse.
    ///
    /// # Errors
    /// If a source cannot be set up, or a destination cannot be opened. One that is only away is
    /// waited for.
    pub fn start(
        policies: impl Into<Policies>,
        mut sources: Sources,
        destinations: &[Destination],
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let policies = policies.into();
        let plan = policies.plan.clone();
        let mut service = Self::new(policies, &sources);
        let is_stopping = &service.options.is_stopping;
        let mut targets =
            Target::resolve_all(destinations, &plan, Role::Service, is_stopping, &*observer)?;
        service.check_memory(&plan, &targets)?;
        let state = State::claim(&mut targets, &sources, &Owner::new(&plan, &sources))?;
        let recorder = sources.record.as_deref().map(|path| Recorder::open(path, &plan));
        let mut recorder = recorder.transpose()?;
        service.leaves = sources.leaves;
        let mut lanes = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            // Its state folder is known only now.
            target.check(Some(&plan))?;
            super::pipes::warn_of_spools(&target.state);
            let label = (targets.len() > 1).then(|| target.location.name.clone());
            let monitor = Monitor::new(&service, &observer, label, index == 0);
            let name = state.service_name(target)?;
            lanes.push((service.open(target, &monitor)?, monitor, name));
        }

        let mut feeds = Vec::<Box<dyn Source>>::new();
        if let Some(cluster) = sources.kafka.take() {
            for (target, (_, _, name)) in targets.iter().zip(&lanes) {
                let suffix = (targets.len() > 1).then_some(&target.address);
                let reader = sockets::KafkaReader { cluster: &cluster, target, name, suffix };
                feeds.push(service.consumer(reader, &sources, recorder.take())?);
            }
            service.listen(sources, None, None)?;
        } else {
            let metrics = Arc::clone(&service.metrics);
            let tell = move |event| match event {
                Event::Backlog(bytes) => _ = metrics.spool_bytes.set(bytes as i64),
                Event::Damage => _ = metrics.spool_damages.inc(),
            };
            let spool = Spool::open(
                &state.home.join(spool::FOLDER),
                targets.len(),
                sources.spool_bytes,
                tell,
            )?;
            for (index, (_, monitor, name)) in lanes.iter().enumerate() {
                let spool_name = state.spool_name(&targets[index])?;
                feeds.push(Box::new(SpoolReader::new(
                    &spool,
                    index,
                    &spool_name,
                    Start::live(name),
                )));
                if !targets[index].location.has_files {
                    let watch = monitor.silence_watch(&spool, index);
                    let is_stopping = Arc::clone(&service.options.is_stopping);
                    service.threads.beside(move || watch.run(&is_stopping))?;
                }
            }
            service.presence = service.join_group(&sources, &targets)?;
            let intake = Intake {
                deliveries: Deliveries::open(&state.home, &spool)?,
                spool,
                metrics: Arc::clone(&service.metrics),
                waits_for_rows: matches!(&targets[..], [only] if only.location.is_sqlite()),
            };
            service.take_in(sources, &state, recorder, intake)?;
        }
        for ((target, feed), (driver, monitor, _)) in targets.iter().zip(feeds).zip(lanes) {
            service.drive(driver, feed, monitor, Some(target.location.clone()))?;
        }
        service.targets = targets;
        service.state = Some(state);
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
        let mut service = Self::new(policies.into(), &sources);
        let options = Options { blobs: blobs.map(Blobs::Folder), ..service.options.clone() };
        let monitor = Monitor::new(&service, &observer, None, true);
        let inbox = service.listen(sources, None, None)?;
        let driver = Driver::once(PrintSink(printer), options);
        service.drive(Box::new(|| Ok(driver)), Box::new(inbox), monitor, None)?;
        Ok(service)
    }

    /// Memory needs all rows of a series, and the other members of a group get some.
    fn check_memory(&self, plan: &rowcast::Plan, targets: &[Target]) -> Result<()> {
        let is_local = |target: &Target| target.location.kind != PlaceKind::Postgres;
        let (cause, help) = if self.options.shares_messages {
            (
                "a broker deals a group's messages out whatever their series",
                "leave out --group, and give each service topics of its own",
            )
        } else if self.has_kafka_group && targets.iter().any(is_local) {
            (
                "only in PostgreSQL does that memory move with a partition",
                "write to PostgreSQL, or leave out --group",
            )
        } else {
            return Ok(());
        };
        let message =
            format!("the policies remember their series, which a group would split: {cause}");
        if plan.has_memory() { Err(Error::new(message, help)) } else { Ok(()) }
    }

    /// A destination's driver, and any thread that deletes what is old there.
    fn open(&mut self, target: &Target, monitor: &Monitor) -> Result<Opening> {
        let keep = target.destination.keep;
        if keep.is_some() && target.location.kind == PlaceKind::Bucket {
            return Err(Error::new("--keep is not for a bucket", "give it a lifecycle rule"));
        }
        let started = SystemTime::now();
        let mut driver = target.driver(Options {
            patience: Patience::Endless { subject: monitor.subject(), longest_wait: LONGEST_WAIT },
            keep,
            lends: (target.location.kind != PlaceKind::Postgres).then(|| target.state.clone()),
            ..target.options(&self.options)
        });
        let opening = spawn(move || Ok((driver.open().err(), driver)))?;
        let opening: Opening = if wait_until(Instant::now() + OPENING, || opening.is_finished()) {
            match joined(opening)? {
                (Some(error), _) if error.kind() != ErrorKind::Transient => return Err(error),
                (_, driver) => Box::new(|| Ok(driver)),
            }
        } else {
            Box::new(|| joined(opening).map(|(_, driver)| driver))
        };
        // A reload may bring a rollup with a `keep` of its own.
        if target.location.kind != PlaceKind::Bucket {
            let pruner = prune::Pruner::new(target, keep, started, &self.options);
            self.threads.beside(move || pruner.run())?;
        }
        Ok(opening)
    }

    /// Starts the sources, and the driver that spools their messages.
    fn take_in(
        &mut self,
        sources: Sources,
        state: &State,
        recorder: Option<Recorder>,
        intake: Intake,
    ) -> Result<()> {
        let mut inbox = self.listen(sources, Some((&state.home, &intake.deliveries)), recorder)?;
        let monitor = Monitor::of_spool(&self.metrics);
        let patience = Patience::Endless { subject: monitor.subject(), longest_wait: TICK };
        let options = Options { patience, ..self.options.clone() };
        let spool = Arc::clone(self.spool.insert(Arc::clone(&intake.spool)));
        let intake = Arc::new(Mutex::new(intake));
        let same = Arc::clone(&intake);
        let append: Append = Arc::new(move |messages| locked(&same).append(messages));
        self.threads.essential(move || {
            let open = || Ok(Box::new(SpoolSink::new(&append)) as _);
            // It fails only while the service stops, and then the senders keep their messages.
            _ = Driver::new(open, options).run(&mut inbox, &monitor);
            spool.close(None);
            locked(&intake).deliveries.close();
            Ok(None)
        })
    }

    fn drive(
        &mut self,
        opening: Opening,
        mut source: Box<dyn Source>,
        monitor: Monitor,
        location: Option<Location>,
    ) -> Result<()> {
        let is_stopping = Arc::clone(&self.options.is_stopping);
        self.threads.essential(move || {
            let mut driver = opening()?;
            match driver.run(&mut *source, &monitor).and_then(|_| driver.close(false)) {
                // What it could not store is in the spool, or still with its sender.
                Err(error)
                    if error.kind() != ErrorKind::Fatal
                        && location.is_some()
                        && is_stopping.load(Ordering::Relaxed) => {}
                other => other?,
            }
            Ok(Some(Report { was_stopped: true, ..Report::new(location, driver.totals) }))
        })
    }

    /// Whether every source has been connected.
    pub fn is_ready(&self) -> bool {
        self.metrics.is_ready()
    }

    /// What `/healthz` and `/metrics` say of it.
    pub fn health(&self) -> Health {
        let problems = self.metrics.problems().lines().map(str::to_owned).collect();
        Health { problems, backlog_bytes: self.metrics.spool_bytes.get().max(0) as u64 }
    }

    /// Whether it has left its brokers as it was asked to, or a failure has ended a part of it.
    /// [`stop`](Self::stop) gives that failure.
    pub fn has_ended(&self) -> bool {
        self.threads.have_ended(self.leaves)
    }

    /// Goes on with other policies, and for each broker with other filters.
    ///
    /// # Errors
    /// If a destination cannot serve the policies. The old ones then keep running.
    pub fn reload(&self, policies: impl Into<Policies>, filters: Vec<Vec<Filter>>) -> Result<()> {
        let policies = policies.into();
        self.check_memory(&policies.plan, &self.targets)?;
        let has_other_types =
            manifest::has_other_types(&policies.plan, &locked(&self.options.policies).plan);
        let mut lent = Vec::new();
        for target in &self.targets {
            // The types of the rows that wait for their file are known once its driver has committed.
            if has_other_types && target.location.has_files {
                lent.push(lock::lock(&target.state, true)?);
            }
            target.check(Some(&policies.plan))?;
        }
        for (folder, owner) in self.state.iter().flat_map(|state| &state.owned) {
            let mut owner = owner.clone();
            owner.update(&policies.plan, &filters);
            owner.save(folder)?;
        }
        *locked(&self.options.policies) = Arc::new(policies);
        for (sender, filters) in self.filters.iter().zip(filters) {
            sender.send_if_modified(|old| std::mem::replace(old, filters) != *old);
        }
        Ok(())
    }

    /// Stores and acknowledges what has come, and ends within 10 seconds. What a destination has not
    /// taken by then stays in the spool. Gives a report for each destination that has ended.
    ///
    /// # Errors
    /// If a failure had ended a part of it.
    pub fn stop(mut self) -> Result<Vec<Report>> {
        self.end()
    }

    fn end(&mut self) -> Result<Vec<Report>> {
        self.options.is_stopping.store(true, Ordering::Relaxed);
        let stopped = Instant::now();
        if let Some(presence) = self.presence.take() {
            wait_until(stopped + PARTING, || presence.is_finished());
        }
        self.stop.send_replace(true);
        if let Some(spool) = &self.spool {
            spool.close(Some(DRAINING));
        }
        let ended = self.threads.join(stopped + ENDING);
        let left = self.spool.take().map_or(0, |spool| spool.remove_if_stored());
        if left > 0 {
            tracing::info!("{left} bytes stay in the spool, and are stored at the next start");
        }
        ended
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Only `stop` has someone to tell of a failure.
        _ = self.end();
    }
}
