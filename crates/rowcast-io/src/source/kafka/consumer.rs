//! A librdkafka consumer that commits nothing by itself, and what it hears beside records.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Cause};
use rdkafka::{ClientConfig, ClientContext};

use crate::model::{Error, ErrorKind, Result};
use crate::source::cluster::Cluster;
use crate::system::locked;
use crate::system::metrics::Metrics;

/// Settings that would let an offset move without its rows.
const FIXED: [(&str, &str); 3] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("group.protocol", "classic"),
];
const DEFAULTS: [(&str, &str); 5] = [
    ("auto.offset.reset", "earliest"),
    ("client.id", "rowcast"),
    ("queued.max.messages.kbytes", "16384"),
    // The default waits a second whenever that queue has been full.
    ("fetch.queue.backoff.ms", "10"),
    ("topic.metadata.refresh.interval.ms", "10000"),
];

pub(super) type Consumer = BaseConsumer<Listener>;

pub(super) struct Listener {
    name: String,
    /// Its place among the metrics' sources.
    source: usize,
    pub metrics: Arc<Metrics>,
    /// Partitions have come or gone.
    pub has_moved: AtomicBool,
    has_joined: AtomicBool,
    is_failing: AtomicBool,
    refusal: Mutex<Option<String>>,
}

impl Listener {
    pub fn new(cluster: &Cluster, metrics: Arc<Metrics>) -> Self {
        let name = format!("kafka://{}", cluster.servers);
        Self {
            source: metrics.add_source(name.clone()),
            name,
            metrics,
            has_moved: false.into(),
            has_joined: false.into(),
            is_failing: false.into(),
            refusal: Mutex::default(),
        }
    }

    fn failure(&self, reason: &str, help: &str) -> Error {
        Error::new(format!("cannot read from {}: {reason}", self.name), help)
    }

    pub fn failed(&self, error: KafkaError) -> Error {
        self.failure(&error.to_string(), "see the brokers' logs").with_kind(ErrorKind::Transient)
    }

    pub fn set_connected(&self) {
        self.metrics.set_connected(self.source, true);
        if self.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("connected to {}", self.name);
        }
    }

    /// Fails if the cluster has refused it for good.
    pub fn check(&self) -> Result<()> {
        let Some(reason) = &*locked(&self.refusal) else { return Ok(()) };
        let help = "check the TLS and SASL settings in --kafka-option, and the group's rights";
        Err(self.failure(reason, help).with_kind(ErrorKind::Fatal))
    }

    pub fn join(self, cluster: &Cluster, group: &str) -> Result<Consumer> {
        let mut config = ClientConfig::new();
        for (key, value) in DEFAULTS {
            config.set(key, value);
        }
        for (key, value) in &cluster.options {
            let is_fixed = FIXED.iter().any(|(fixed, wanted)| fixed == key && wanted != value);
            if is_fixed || key == "partition.assignment.strategy" && value.contains("cooperative") {
                return Err(Error::new(
                    format!("the Kafka option `{key}` cannot be set to that"),
                    "leave it out: rowcast moves offsets itself, so that none passes its rows",
                ));
            }
            config.set(key, value);
        }
        for (key, value) in FIXED {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &cluster.servers).set("group.id", group);
        config.set_log_level(RDKafkaLogLevel::Warning);
        let consumer: Consumer = config.create_with_context(self).map_err(unusable)?;
        let topics: Vec<_> = cluster.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(unusable)?;
        Ok(consumer)
    }
}

fn unusable(error: KafkaError) -> Error {
    let reason = match &error {
        // The value may be a password.
        KafkaError::ClientConfig(_, _, key, _) => {
            format!("`{key}` is not known, or its value is wrong")
        }
        other => other.to_string(),
    };
    let help = "--kafka-option takes the settings of librdkafka";
    Error::new(format!("cannot set up the Kafka consumer: {reason}"), help)
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        if facility == "OFFSET" {
            let text = text.split_once("]: ").map_or(text, |(_, rest)| rest);
            let help = "records were deleted before they were read, or the topic was made anew: \
                        check its retention";
            tracing::warn!(help, "{} no longer has an offset: {text}", self.name);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let cause = error.rdkafka_error_code();
        let is_refusal = matches!(
            cause,
            Some(
                Cause::Authentication
                    | Cause::SSL
                    | Cause::TopicAuthorizationFailed
                    | Cause::GroupAuthorizationFailed
            )
        );
        if is_refusal && !self.has_joined.load(Ordering::Relaxed) || cause == Some(Cause::Fatal) {
            *locked(&self.refusal) = Some(reason.to_owned());
        } else if !self.is_failing.swap(true, Ordering::Relaxed) {
            tracing::warn!(help = "it is tried again", "cannot read from {}: {reason}", self.name);
        }
        if cause == Some(Cause::AllBrokersDown) {
            self.metrics.set_connected(self.source, false);
        }
    }
}

impl ConsumerContext for Listener {
    fn post_rebalance(&self, _: &Consumer, rebalance: &Rebalance<'_>) {
        self.has_moved.store(true, Ordering::Relaxed);
        if matches!(rebalance, Rebalance::Assign(_)) {
            self.has_joined.store(true, Ordering::Relaxed);
            self.set_connected();
        }
    }
}
