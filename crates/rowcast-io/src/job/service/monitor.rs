//! From what a driver tells, to the service's metrics and health.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rowcast::{Code, Diagnostic, Reject};
use tokio::sync::broadcast;

use super::Service;
use crate::driver::Observer;
use crate::model::{Error, Origin, Tally};
use crate::source::spool::Spool;
use crate::system::metrics::{Labels, Metrics};
use crate::system::{TICK, locked};

const SILENCE: Duration = Duration::from_secs(30);
/// Fewer refusals than this among a policy's stored rows are taken for bad values.
const REFUSALS: u64 = 3;

/// Observes one driver.
pub(super) struct Monitor {
    metrics: Arc<Metrics>,
    /// `None` for the spool, whose messages are counted when they are stored.
    observer: Option<Arc<dyn Observer>>,
    /// Where there are several destinations, each has its name.
    destination: Option<String>,
    /// All destinations meet the same faults in messages, and the observer needs them once.
    is_first: bool,
    rebirths: Option<broadcast::Sender<String>>,
    /// For each policy, how many of its rows have been refused since one was stored.
    refusals: Mutex<HashMap<String, u64>>,
}

impl Monitor {
    pub fn new(
        service: &Service,
        observer: &Arc<dyn Observer>,
        destination: Option<String>,
        is_first: bool,
    ) -> Self {
        let metrics = &service.metrics;
        let observer = Some(Arc::clone(observer));
        let monitor = Self {
            metrics: Arc::clone(metrics),
            observer,
            destination,
            is_first,
            rebirths: service.rebirths.clone(),
            refusals: Mutex::default(),
        };
        // These are there from the start, with 0.
        let labels = monitor.labels([]);
        drop(metrics.messages.get_or_create(&labels));
        drop(metrics.conflicts.get_or_create(&labels));
        drop(metrics.commit_seconds.get_or_create(&labels));
        monitor
    }

    pub fn of_spool(metrics: &Arc<Metrics>) -> Self {
        Self {
            metrics: Arc::clone(metrics),
            observer: None,
            rebirths: None,
            destination: None,
            is_first: false,
            refusals: Mutex::default(),
        }
    }

    /// What the log calls its sink.
    pub fn subject(&self) -> String {
        let usual = if self.observer.is_some() { "the store" } else { "the spool" };
        self.destination.as_deref().unwrap_or(usual).to_owned()
    }

    fn labels<const N: usize>(&self, pairs: [(&'static str, &str); N]) -> Labels {
        let destination = self.destination.as_deref().map(|name| ("destination", name));
        destination.into_iter().chain(pairs).map(|(key, value)| (key, value.to_owned())).collect()
    }

    fn first_observer(&self) -> Option<&dyn Observer> {
        self.observer.as_deref().filter(|_| self.is_first)
    }

    /// Has the service count as failing while its destination refuses all of a policy's rows.
    fn judge_policies(&self, more: &Tally) {
        let part = |policy: &str| format!("{} for {policy}", self.subject());
        let mut refusals = locked(&self.refusals);
        for policy in more.policies.keys() {
            if refusals.insert(policy.clone(), 0) != Some(0) {
                self.metrics.set_failure(&part(policy), None);
            }
        }
        for (policy, count) in
            more.refused.iter().filter(|(policy, _)| !more.policies.contains_key(*policy))
        {
            let since = refusals.entry(policy.clone()).or_insert(REFUSALS);
            *since += count;
            if *since >= REFUSALS {
                let cause = format!("{} refuses all rows of the policy `{policy}`", self.subject());
                self.metrics.set_failure(&part(policy), Some(cause));
            }
        }
    }

    pub fn silence_watch(&self, spool: &Arc<Spool>, reader: usize) -> SilenceWatch {
        SilenceWatch {
            metrics: Arc::clone(&self.metrics),
            subject: self.subject(),
            database: self.destination.as_deref().unwrap_or("the database").to_owned(),
            spool: Arc::clone(spool),
            reader,
        }
    }
}

impl Observer for Monitor {
    fn reject(&self, reject: &Reject, origin: Origin<'_>) {
        let Some(observer) = &self.observer else { return };
        let policy = reject.policy().unwrap_or_default();
        let labels = self.labels([("policy", policy), ("code", reject.code())]);
        self.metrics.rejects.get_or_create(&labels).inc();
        let of_store = [Code::RefusedRow, Code::TooManyTables].map(Code::as_str);
        if self.is_first || of_store.contains(&reject.code()) {
            observer.reject(reject, origin);
        }
    }

    fn warning(&self, warning: &Diagnostic, origin: Option<Origin<'_>>) {
        if let Some(observer) = self.first_observer() {
            if warning.code() == Code::NeverFound.as_str() {
                let about = [("policy", warning.policy()), ("column", warning.field())];
                let labels =
                    about.map(|(label, name)| (label, name.unwrap_or_default().to_owned()));
                self.metrics.never_found.get_or_create(&labels.to_vec()).inc();
            }
            observer.warning(warning, origin);
        }
    }

    fn progress(&self, more: &Tally) {
        if self.observer.is_none() {
            return;
        }
        self.judge_policies(more);
        let Metrics { messages, rows, skips, on_error, .. } = &*self.metrics;
        messages.get_or_create(&self.labels([])).inc_by(more.messages);
        if more.sequence_gaps > 0 {
            self.metrics.sequence_gaps.get_or_create(&self.labels([])).inc_by(more.sequence_gaps);
        }
        for (kind, count) in [("late", more.untimely.late), ("ahead", more.untimely.ahead)] {
            if count > 0 {
                self.metrics
                    .untimely_rows
                    .get_or_create(&self.labels([("kind", kind)]))
                    .inc_by(count);
            }
        }
        if let Some(rebirths) = &self.rebirths {
            more.rebirth_topics.iter().for_each(|topic| _ = rebirths.send(topic.clone()));
        }
        for (policy, count) in &more.policies {
            rows.get_or_create(&self.labels([("policy", policy)])).inc_by(*count);
        }
        for (reason, count) in more.skips.by_reason() {
            skips.get_or_create(&self.labels([("reason", reason.as_str())])).inc_by(count);
        }
        for (code, count) in &more.rejects_dropped {
            self.metrics
                .rejects_dropped
                .get_or_create(&self.labels([("code", code)]))
                .inc_by(*count);
        }
        for values in &more.on_error {
            let labels = self.labels([("policy", &values.policy), ("column", &values.column)]);
            on_error.get_or_create(&labels).inc_by(values.count);
        }
        if let Some(observer) = self.first_observer() {
            observer.progress(more);
        }
    }

    fn committed(&self, took: Duration, conflicts: u64) {
        if self.observer.is_some() {
            let labels = self.labels([]);
            self.metrics.commit_seconds.get_or_create(&labels).observe(took.as_secs_f64());
            self.metrics.conflicts.get_or_create(&labels).inc_by(conflicts);
        }
        if let Some(observer) = self.first_observer() {
            observer.committed(took, conflicts);
        }
    }

    fn health(&self, failure: Option<&Error>) {
        self.metrics.set_failure(&self.subject(), failure.map(ToString::to_string));
        if let Some(observer) = self.first_observer() {
            observer.health(failure);
        }
    }
}

/// Notices a database that has stopped answering, which the thread that waits for it cannot.
pub(super) struct SilenceWatch {
    metrics: Arc<Metrics>,
    /// What its driver reports failures as.
    subject: String,
    database: String,
    spool: Arc<Spool>,
    reader: usize,
}

impl SilenceWatch {
    pub fn run(self, is_stopping: &AtomicBool) {
        let part = format!("the silence of {}", self.database);
        let mut waiting_at = None;
        let mut since = Instant::now();
        while !is_stopping.load(Ordering::Relaxed) {
            let before = std::mem::replace(&mut waiting_at, self.spool.waiting_at(self.reader));
            if waiting_at.is_none()
                || waiting_at != before
                || self.metrics.is_failing(&self.subject)
            {
                since = Instant::now();
                self.metrics.set_failure(&part, None);
            } else if since.elapsed() > SILENCE && !self.metrics.is_failing(&part) {
                let seconds = SILENCE.as_secs();
                let message =
                    format!("{} has committed nothing for {seconds} seconds", self.database);
                let help = "see what its sessions wait for; nothing that was acknowledged is lost";
                tracing::warn!(help, "{message}");
                self.metrics.set_failure(&part, Some(message));
            }
            std::thread::sleep(TICK);
        }
    }
}
