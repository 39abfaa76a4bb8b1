//! What a service has done, and whether it is well.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::pipeline::Tally;

const COMMIT_SECONDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, f64::INFINITY];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Default)]
pub(super) struct Counts {
    pub tally: Tally,
    pub rows: BTreeMap<String, u64>,
    /// By policy and code.
    pub rejects: BTreeMap<(String, &'static str), u64>,
    /// By policy and column.
    pub on_error_counts: BTreeMap<(String, String), u64>,
    pub conflicts: u64,
    refusals: BTreeMap<u16, u64>,
    commits: [u64; COMMIT_SECONDS.len()],
    commit_time: Duration,
    pub queued: usize,
    pub spooled_bytes: u64,
    last_message: Option<Instant>,
    /// Each is its name, whether it is connected, and whether it has ever been.
    sources: Vec<(String, bool, bool)>,
    /// What is failing, of the spool and the destination.
    pub troubles: BTreeMap<&'static str, String>,
}

/// A label, in which any text stays text.
fn label(name: &str, value: impl ToString) -> String {
    format!(
        "{name}=\"{}\"",
        value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
    )
}

impl Metrics {
    pub(super) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn arrived(&self, messages: usize) {
        let mut counts = self.counts();
        (counts.queued, counts.last_message) = (counts.queued + messages, Some(Instant::now()));
    }

    pub fn refused(&self, status: u16) {
        *self.counts().refusals.entry(status).or_default() += 1;
    }

    pub fn add_source(&self, name: String) -> usize {
        let sources = &mut self.counts().sources;
        sources.push((name, false, false));
        sources.len() - 1
    }

    pub fn set_connected(&self, source: usize, is_connected: bool) {
        let (_, is, was) = &mut self.counts().sources[source];
        (*is, *was) = (is_connected, *was || is_connected);
    }

    pub(super) fn is_ready(&self) -> bool {
        self.counts().sources.iter().all(|(_, _, was)| *was)
    }

    pub(super) fn committed(&self, took: Duration) {
        let mut counts = self.counts();
        counts.commit_time += took;
        counts.commits[COMMIT_SECONDS.partition_point(|&most| most < took.as_secs_f64())..]
            .iter_mut()
            .for_each(|count| *count += 1);
    }

    pub(super) fn router(self: Arc<Self>) -> Router {
        let text = async |State(metrics): State<Arc<Self>>| {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.counts().text())
        };
        let health = async |State(metrics): State<Arc<Self>>| {
            let counts = metrics.counts();
            let away = counts
                .sources
                .iter()
                .filter(|(_, is, _)| !is)
                .map(|(name, ..)| format!("{name} is not connected\n"));
            match String::from_iter(
                away.chain(counts.troubles.values().map(|trouble| format!("{trouble}\n"))),
            ) {
                none if none.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
                troubles => (StatusCode::SERVICE_UNAVAILABLE, troubles),
            }
        };
        Router::new().route("/metrics", get(text)).route("/healthz", get(health)).with_state(self)
    }
}

impl Counts {
    fn text(&self) -> String {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
            let kind = match name {
                "commit_seconds" => "histogram",
                _ if name.ends_with("_total") => "counter",
                _ => "gauge",
            };
            _ = writeln!(text, "# HELP rowcast_{name} {help}\n# TYPE rowcast_{name} {kind}");
            samples
                .iter()
                .for_each(|(rest, value)| _ = writeln!(text, "rowcast_{name}{rest} {value}"));
        };
        let one = |value: f64| vec![(String::new(), value)];
        let by =
            |labels: &[String], count: u64| (format!("{{{}}}", labels.join(",")), count as f64);
        family("messages_total", "Messages that were mapped.", one(self.tally.messages as f64));
        family(
            "rows_total",
            "Rows that were written.",
            self.rows
                .iter()
                .map(|(policy, &count)| by(&[label("policy", policy)], count))
                .collect(),
        );
        let skips = self
            .tally
            .skips
            .by_reason()
            .map(|(reason, count)| by(&[label("reason", reason.as_str())], count));
        family("skips_total", "Rows and messages that were left out on purpose.", skips.collect());
        let rejects = self.rejects.iter().map(|((policy, code), &count)| {
            by(&[label("policy", policy), label("code", code)], count)
        });
        family("rejects_total", "Rows and messages that failed, and are kept.", rejects.collect());
        let on_error_counts = self.on_error_counts.iter().map(|((policy, column), &count)| {
            by(&[label("policy", policy), label("column", column)], count)
        });
        family("on_error_total", "Values that on_error dealt with.", on_error_counts.collect());
        family("conflicts_total", "Rows whose key was already there.", one(self.conflicts as f64));
        let refusals =
            self.refusals.iter().map(|(status, &count)| by(&[label("status", status)], count));
        family("http_refusals_total", "Requests of which nothing was stored.", refusals.collect());
        let bucket = |(most, &count): (&f64, &u64)| {
            (
                format!("_bucket{{{}}}", label("le", most.to_string().replace("inf", "+Inf"))),
                count as f64,
            )
        };
        let totals = [
            ("_sum".to_owned(), self.commit_time.as_secs_f64()),
            ("_count".to_owned(), self.commits[COMMIT_SECONDS.len() - 1] as f64),
        ];
        family(
            "commit_seconds",
            "How long commits took.",
            COMMIT_SECONDS.iter().zip(&self.commits).map(bucket).chain(totals).collect(),
        );
        family("queue_depth", "Messages that wait to be acknowledged.", one(self.queued as f64));
        family(
            "spool_bytes",
            "What is acknowledged, and not yet in the destination.",
            one(self.spooled_bytes as f64),
        );
        let age = self.last_message.map(|at| one(at.elapsed().as_secs_f64()));
        family(
            "last_message_age_seconds",
            "The time since a message came.",
            age.unwrap_or_default(),
        );
        let sources =
            self.sources.iter().map(|(name, is, _)| by(&[label("source", name)], (*is).into()));
        family("source_connected", "Whether a broker is connected.", sources.collect());
        text
    }
}
