//! A service: live sources on one thread, and on others all that makes their messages durable.

mod direct;
#[cfg(feature = "kafka")]
mod kafka;
mod mapping;
mod metrics;
mod prune;
mod queue;
mod record;
mod report;
mod spool;
mod spooled;
mod storing;
mod trouble;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::task::JoinSet;

pub use mapping::Policies;
pub(crate) use metrics::Metrics;

use crate::error::{Error, Result};
use crate::pipeline::{Encoder, Tally};
use crate::sink::writer::Settings;
use crate::sink::{Blobs, lock};
use crate::source::live::{
    Broker, Cluster, Filter, Http, Log, Memory, Outlet, Subscriber, answer, now,
};
use mapping::Mapping;
use queue::Queue;
use record::Recorder;
use spool::Spool;
use storing::Storing;

/// How often a thread with nothing to do looks up.
const TICK: Duration = Duration::from_millis(100);

/// Where messages come from.
#[derive(Default)]
pub struct Sources {
    /// Each with its filters.
    pub brokers: Vec<(Broker, Vec<Filter>)>,
    /// In place of the other two.
    pub kafka: Option<Cluster>,
    /// Where requests come.
    pub http: Option<Http>,
    /// Where `/metrics` and `/healthz` are served.
    pub metrics: Option<TcpListener>,
    /// The size limit of a message, and of a request.
    pub max_message_bytes: usize,
}

/// Where they go.
#[derive(Default)]
pub struct Keeping {
    /// The folder of the store's state.
    pub state: PathBuf,
    /// If another service has that folder, the first free one of `-2`, `-3` and so on is taken.
    pub may_number_state: bool,
    /// How it is written.
    pub settings: Settings,
    /// The limit of the spool.
    pub spool_bytes: u64,
    /// What is older is deleted.
    pub keep: Option<Duration>,
    /// A file that gets a copy of what arrives.
    pub record: Option<PathBuf>,
}

impl Keeping {
    /// Locks the state's folder. Also gives what the store is to call the service.
    fn claim_state(&mut self, log: &dyn Log) -> Result<(std::fs::File, String)> {
        let numbered = |number| {
            let mut folder = self.state.clone();
            folder.as_mut_os_string().push(format!("-{number}"));
            folder
        };
        let others = (2..=256).take_while(|_| self.may_number_state).map(numbered);
        let mut folders = Vec::from_iter([self.state.clone()].into_iter().chain(others));
        // What an earlier service left in its spool comes first.
        folders.sort_by_cached_key(|folder| !Spool::is_in(folder));
        let mut free =
            folders.iter().filter_map(|folder| Some((folder, lock::lock_service(folder).ok()?)));
        let (folder, lock) = free
            .next()
            .map_or_else(|| lock::lock_service(&self.state).map(|lock| (&self.state, lock)), Ok)?;
        for left in folders
            .iter()
            .filter(|own| *own != folder && Spool::is_in(own) && !lock::has_service(own))
        {
            let message =
                format!("the spool in {} may hold messages that are not stored", left.display());
            log.setback(&Error::new(message, "start one more service, which will take it"));
        }
        let name =
            if self.settings.is_shared() { Memory::client_id(folder)? } else { "serve".to_owned() };
        self.state = folder.clone();
        Ok((lock, name))
    }
}

/// What a service's threads share.
struct Context {
    /// What the store calls this service.
    name: String,
    state: PathBuf,
    settings: Settings,
    keep: Option<Duration>,
    policies: Mutex<Arc<Policies>>,
    log: Arc<dyn Log>,
    metrics: Arc<Metrics>,
    stop: watch::Sender<bool>,
}

impl Context {
    fn policies(&self) -> Arc<Policies> {
        Arc::clone(&self.policies.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }
}

/// A service that is running.
pub struct Service {
    context: Arc<Context>,
    filters: Vec<watch::Sender<Vec<Filter>>>,
    threads: Vec<JoinHandle<Result<()>>>,
    _lock: Option<std::fs::File>,
}

impl Service {
    fn new(policies: Policies, (keeping, name): (&Keeping, String), log: Arc<dyn Log>) -> Self {
        let (state, settings, policies) =
            (keeping.state.clone(), keeping.settings.clone(), Mutex::new(Arc::new(policies)));
        let context = Context {
            name,
            state,
            settings,
            keep: keeping.keep,
            policies,
            log,
            metrics: Arc::default(),
            stop: watch::Sender::new(false),
        };
        Self { context: Arc::new(context), filters: Vec::new(), threads: Vec::new(), _lock: None }
    }

    /// Opens the store, and starts to take messages.
    pub fn start(
        policies: Policies,
        mut sources: Sources,
        mut keeping: Keeping,
        log: Arc<dyn Log>,
    ) -> Result<Self> {
        let (lock, name) = keeping.claim_state(&*log)?;
        let (mut service, started) = (
            Self { _lock: Some(lock), ..Self::new(policies, (&keeping, name), log) },
            SystemTime::now(),
        );
        let mut storing = Storing::new(&service.context);
        let position = storing.position()?;
        if let Some(keep) = keeping.keep {
            service.spawn(move |context| {
                prune::run(context, keep, started);
                Ok(())
            })?;
        }
        let recorder = keeping.record.as_deref().map(Recorder::open).transpose()?;
        if let Some(cluster) = sources.kafka.take() {
            let max_message_bytes = sources.max_message_bytes;
            service.consume(&cluster, max_message_bytes, storing, recorder)?;
            return service.listen(sources, |_, _| Ok(Memory::passing())).map(|_| service);
        }
        // What an earlier run has spooled is stored whatever the format is now.
        let spool = keeping.settings.files.is_some()
            || keeping.settings.is_shared()
            || Spool::is_in(&keeping.state);
        let spool = spool
            .then(|| Spool::open(&keeping.state, position, keeping.spool_bytes).map(Arc::new))
            .transpose()?;
        let arrivals =
            service.listen(sources, |broker, number| Memory::of(&keeping.state, broker, number))?;
        let queue = Queue::new(&service.context, arrivals, recorder);
        if let Some(spool) = spool {
            let same = Arc::clone(&spool);
            service.spawn(move |context| {
                spooled::take_in(context, queue, &same);
                Ok(())
            })?;
            service.spawn(move |context| {
                spooled::store(context, storing, &spool);
                Ok(())
            })?;
        } else {
            service.spawn(|context| {
                direct::run(context, queue, storing);
                Ok(())
            })?;
        }
        Ok(service)
    }

    /// Starts to give `show` the rows of messages, and `None` while none comes. It stores nothing, and
    /// takes no message from a service.
    pub fn preview<E: Encoder>(
        policies: Policies,
        sources: Sources,
        (encoder, blobs): (E, Option<Blobs>),
        log: Arc<dyn Log>,
        mut show: impl FnMut(Option<E::Batch>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let mut service = Self::new(policies, (&Keeping::default(), String::new()), log);
        let arrivals = service.listen(sources, |_, _| Ok(Memory::passing()))?;
        service.spawn(move |context| {
            let (mut queue, mut mapping) = (
                Queue::new(context, arrivals, None),
                Mapping::new(context.policies(), encoder, blobs),
            );
            while let Some(group) = queue.group() {
                let (stretch, mut report) = (
                    mapping.map(&queue::messages(&group), Some(now()))?,
                    report::Report::default(),
                );
                let has_rows = !group.is_empty() || stretch.closed.rows > 0;
                show(Some(report.add(stretch)).filter(|_| has_rows))?;
                queue.acknowledge(group, report.publish(context), false);
            }
            show(None)
        })?;
        Ok(service)
    }

    #[cfg(feature = "kafka")]
    fn consume(
        &mut self,
        cluster: &Cluster,
        max_message_bytes: usize,
        mut storing: Storing,
        recorder: Option<Recorder>,
    ) -> Result<()> {
        let group = cluster
            .group
            .clone()
            .map_or_else(|| storing.id().map(|id| format!("rowcast-{id}")), Ok)?;
        let (log, metrics) = (Arc::clone(&self.context.log), Arc::clone(&self.context.metrics));
        let consumer = crate::source::live::kafka::Consumer::join(
            cluster,
            group,
            max_message_bytes,
            log,
            metrics,
        )?;
        self.spawn(|context| {
            kafka::Member { context: Arc::clone(context), consumer, storing, recorder }.run()
        })
    }

    #[cfg(not(feature = "kafka"))]
    fn consume(&mut self, _: &Cluster, _: usize, _: Storing, _: Option<Recorder>) -> Result<()> {
        Err(Error::fault("this build has no Kafka"))
    }

    fn spawn(
        &mut self,
        work: impl FnOnce(&Arc<Context>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let context = Arc::clone(&self.context);
        let thread = std::thread::Builder::new().spawn(move || work(&context));
        self.threads.push(thread.map_err(|error| Error::io("start", "a thread", error))?);
        Ok(())
    }

    /// Starts the sources.
    fn listen(
        &mut self,
        sources: Sources,
        memory: impl Fn(&Broker, usize) -> Result<Memory>,
    ) -> Result<mpsc::Receiver<crate::source::live::Parcel>> {
        let (Context { log, metrics, stop, .. }, (parcels, arrivals)) =
            (&*self.context, mpsc::channel());
        let (log, metrics, is_stopping) = (Arc::clone(log), Arc::clone(metrics), stop.subscribe());
        let outlet = Outlet {
            parcels,
            max_message_bytes: sources.max_message_bytes,
            log,
            metrics,
            is_stopping,
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(4)
            .enable_all()
            .build();
        let (runtime, mut tasks) =
            (runtime.map_err(|error| Error::io("start", "a thread", error))?, JoinSet::new());
        for (number, (broker, filters)) in sources.brokers.into_iter().enumerate() {
            let (memory, filters) = (
                memory(&broker, number)?,
                self.filters.push_mut(watch::Sender::new(filters)).subscribe(),
            );
            tasks.spawn_on(
                Subscriber::new(broker, memory, filters, outlet.clone())?.run(),
                runtime.handle(),
            );
        }
        if let Some(listener) = sources.metrics {
            tasks.spawn_on(
                answer(listener, Arc::clone(&outlet.metrics).router(), outlet.is_stopping.clone()),
                runtime.handle(),
            );
        }
        if let Some(http) = sources.http {
            tasks.spawn_on(http.run(outlet), runtime.handle());
        }
        if tasks.is_empty() {
            return Ok(arrivals);
        }
        self.spawn(move |context| {
            let mut ended = Ok(());
            while let Some(result) = runtime.block_on(tasks.join_next()) {
                context.stop.send_replace(true);
                ended = ended.and(result.unwrap_or_else(|_| Err(Error::thread_died())));
            }
            // A look-up of a name may still be waiting.
            runtime.shutdown_timeout(TICK);
            ended
        })?;
        Ok(arrivals)
    }

    /// Whether every source has been connected.
    pub fn is_ready(&self) -> bool {
        self.context.metrics.is_ready()
    }

    /// Whether a failure has ended a part of it. [`stop`](Self::stop) gives that.
    pub fn has_failed(&self) -> bool {
        self.context.is_stopping() || self.threads.iter().any(JoinHandle::is_finished)
    }

    /// Goes on with other policies, and for each broker with other filters.
    pub fn reload(&self, policies: Policies, filters: Vec<Vec<Filter>>) {
        *self.context.policies.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(policies);
        for (sender, filters) in self.filters.iter().zip(filters) {
            sender.send_if_modified(|own| std::mem::replace(own, filters) != *own);
        }
    }

    /// Stores and acknowledges what has come, and ends. Gives the counts, and those of conflicts.
    pub fn stop(self) -> Result<(Tally, u64)> {
        self.context.stop.send_replace(true);
        let ended: Vec<_> = self
            .threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(Error::thread_died())))
            .collect();
        let counts = self.context.metrics.counts();
        ended.into_iter().collect::<Result<()>>().map(|()| (counts.tally.clone(), counts.conflicts))
    }
}
