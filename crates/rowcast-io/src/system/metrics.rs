//! What a service has done, and whether it is well.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, Once};
use std::time::Instant;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::locked;

const COMMIT_SECONDS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];

pub(crate) type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;

fn registered<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub(crate) struct Metrics {
    registry: Mutex<Registry>,
    pub messages: Counters,
    pub rows: Counters,
    pub skips: Counters,
    pub rejects: Counters,
    pub on_error: Counters,
    pub never_found: Counters,
    pub conflicts: Counters,
    pub untimely_rows: Counters,
    pub sequence_gaps: Counters,
    pub commit_seconds: Family<Labels, Histogram>,
    pub http_refusals: Counters,
    pub repeats: Counters,
    pub sessions_lost: Counters,
    pub sessions_shortened: Counters,
    pub spool_damages: Counter,
    pub rejects_dropped: Counters,
    pub queue_depth: Gauge,
    pub spool_bytes: Gauge,
    source_connected: Family<Labels, Gauge>,
    last_message: Mutex<Option<Instant>>,
    last_message_age: Gauge<f64, AtomicU64>,
    has_message: Once,
    sources: Mutex<Vec<SourceState>>,
    /// Why each part that is failing does so.
    failures: Mutex<BTreeMap<String, String>>,
}

struct SourceState {
    name: String,
    is_connected: bool,
    was_connected: bool,
    /// Why it is not connected.
    failure: Option<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("rowcast");
        let all = &mut registry;
        let commit_seconds: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(COMMIT_SECONDS));
        all.register("commit_seconds", "How long commits took", commit_seconds.clone());
        Self {
            messages: registered(all, "messages", "Messages that were mapped"),
            rows: registered(all, "rows", "Rows that were written"),
            skips: registered(all, "skips", "Rows and messages that were left out on purpose"),
            rejects: registered(all, "rejects", "Rows and messages that failed, and are kept"),
            on_error: registered(all, "on_error", "Values that on_error dealt with"),
            never_found: registered(all, "never_found", "Columns that a topic has stopped having"),
            conflicts: registered(all, "conflicts", "Rows whose key was already there"),
            untimely_rows: registered(
                all,
                "untimely_rows",
                "Rows that were late or ahead, and changed no memory",
            ),
            sequence_gaps: registered(all, "sequence_gaps", "Jumps in the seq of Sparkplug nodes"),
            commit_seconds,
            http_refusals: registered(all, "http_refusals", "Requests of which nothing was stored"),
            repeats: registered(all, "repeats", "Messages that came again, and were stored once"),
            sessions_lost: registered(all, "sessions_lost", "Sessions that a broker forgot"),
            sessions_shortened: registered(
                all,
                "sessions_shortened",
                "Connections whose session a broker will let expire",
            ),
            spool_damages: registered(all, "spool_damages", "Damaged stretches of the spool"),
            rejects_dropped: registered(
                all,
                "rejects_dropped",
                "Rejects that made room on a nearly full disk",
            ),
            queue_depth: registered(all, "queue_depth", "Messages that wait to be acknowledged"),
            spool_bytes: registered(
                all,
                "spool_bytes",
                "What is acknowledged, and not yet in every destination",
            ),
            source_connected: registered(all, "source_connected", "Whether a broker is connected"),
            registry: Mutex::new(registry),
            last_message: Mutex::default(),
            last_message_age: Gauge::default(),
            has_message: Once::new(),
            sources: Mutex::default(),
            failures: Mutex::default(),
        }
    }
}

impl Metrics {
    pub fn note_arrival(&self) {
        *locked(&self.last_message) = Some(Instant::now());
        self.has_message.call_once(|| {
            let age = self.last_message_age.clone();
            let help = "The time since a message came";
            locked(&self.registry).register("last_message_age_seconds", help, age);
        });
    }

    pub fn add_source(&self, name: String) -> usize {
        self.source_connected.get_or_create(&vec![("source", name.clone())]).set(0);
        let mut sources = locked(&self.sources);
        sources.push(SourceState {
            name,
            is_connected: false,
            was_connected: false,
            failure: None,
        });
        sources.len() - 1
    }

    pub fn set_connected(&self, source: usize, is_connected: bool) {
        let source = &mut locked(&self.sources)[source];
        source.is_connected = is_connected;
        source.was_connected |= is_connected;
        source.failure.take_if(|_| is_connected);
        let labels = vec![("source", source.name.clone())];
        self.source_connected.get_or_create(&labels).set(is_connected.into());
    }

    pub fn set_source_failure(&self, source: usize, cause: String) {
        locked(&self.sources)[source].failure = Some(cause);
    }

    pub fn source_failure(&self) -> Option<String> {
        locked(&self.sources).iter().find_map(|source| source.failure.clone())
    }

    /// Whether every source has been connected.
    pub fn is_ready(&self) -> bool {
        locked(&self.sources).iter().all(|source| source.was_connected)
    }

    pub fn set_failure(&self, part: &str, cause: Option<String>) {
        let mut failures = locked(&self.failures);
        match cause {
            Some(cause) => failures.insert(part.to_owned(), cause),
            None => failures.remove(part),
        };
    }

    pub fn is_failing(&self, part: &str) -> bool {
        locked(&self.failures).contains_key(part)
    }

    /// A line for each thing that is wrong.
    pub fn problems(&self) -> String {
        let sources = locked(&self.sources);
        let away = sources.iter().filter(|source| !source.is_connected);
        let mut lines: String =
            away.map(|away| format!("{} is not connected\n", away.name)).collect();
        lines.extend(locked(&self.failures).values().map(|cause| format!("{cause}\n")));
        lines
    }

    pub fn text(&self) -> String {
        if let Some(arrival) = *locked(&self.last_message) {
            self.last_message_age.set(arrival.elapsed().as_secs_f64());
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = encode(&mut text, &locked(&self.registry));
        text
    }
}
