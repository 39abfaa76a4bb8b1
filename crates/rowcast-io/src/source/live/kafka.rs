//! A Kafka consumer that commits nothing by itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Cause};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

use super::{Cluster, Form, Log, Message, now};
use crate::error::{Error, Result};
use crate::job::Metrics;
use crate::source::KEPT_BYTES;

/// The messages of one commit.
const GROUP_BYTES: usize = 2 << 20;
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

/// A topic, and a number.
pub(crate) type Partition = (String, i32);

fn stream(cluster: Option<&str>, group: &str, (topic, number): &Partition) -> String {
    format!("{}/{group}/{topic}/{number}", cluster.unwrap_or_default())
}

struct Listener {
    name: String,
    source: usize,
    metrics: Arc<Metrics>,
    log: Arc<dyn Log>,
    has_moved: AtomicBool,
    has_joined: AtomicBool,
    is_failing: AtomicBool,
    refusal: Mutex<Option<String>>,
}

impl Listener {
    fn failure(&self, reason: &str, help: &str) -> Error {
        Error::new(format!("cannot read from {}: {reason}", self.name), help)
    }

    fn set_connected(&self) {
        self.metrics.set_connected(self.source, true);
        if self.is_failing.swap(false, Ordering::Relaxed) {
            self.log.note(&format!("connected to {}", self.name));
        }
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        if facility == "OFFSET" {
            let text = text.split_once("]: ").map_or(text, |(_, rest)| rest);
            let help = "records were deleted before they were read, or the topic was made anew: check its retention";
            self.log.setback(&Error::new(
                format!("{} no longer has an offset: {text}", self.name),
                help,
            ));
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
            *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.to_owned());
        } else if !self.is_failing.swap(true, Ordering::Relaxed) {
            self.log.setback(&self.failure(reason, "it is tried again"));
        }
        if cause == Some(Cause::AllBrokersDown) {
            self.metrics.set_connected(self.source, false);
        }
    }
}

impl ConsumerContext for Listener {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.has_moved.store(true, Ordering::Relaxed);
        if matches!(rebalance, Rebalance::Assign(_)) {
            self.has_joined.store(true, Ordering::Relaxed);
            self.set_connected();
        }
    }
}

/// A partition, its name as a stream, and the offset from which nothing is known to be stored. Where
/// no offset was ever committed, `auto.offset.reset` must not choose twice.
type Known = (Arc<Partition>, Arc<str>, Option<i64>);

pub(crate) struct Consumer {
    inner: BaseConsumer<Listener>,
    group: String,
    /// An offset means nothing in another cluster.
    cluster: Option<String>,
    max_message_bytes: usize,
    known: HashMap<Partition, Known>,
}

impl Consumer {
    pub fn join(
        cluster: &Cluster,
        group: String,
        max_message_bytes: usize,
        log: Arc<dyn Log>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let mut config = ClientConfig::new();
        DEFAULTS.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        for (key, value) in &cluster.options {
            let is_fixed = FIXED.iter().any(|(own, wanted)| own == key && wanted != value);
            if is_fixed || key == "partition.assignment.strategy" && value.contains("cooperative") {
                return Err(Error::new(
                    format!("the Kafka option `{key}` cannot be set to that"),
                    "leave it out: rowcast moves offsets itself, so that none passes its rows",
                ));
            }
            config.set(key, value);
        }
        FIXED.iter().for_each(|(key, value)| _ = config.set(*key, *value));
        config.set("bootstrap.servers", &cluster.servers).set("group.id", &group);
        config.set_log_level(RDKafkaLogLevel::Warning);
        let name = format!("kafka://{}", cluster.servers);
        let (source, (has_moved, has_joined, is_failing, refusal)) =
            (metrics.add_source(name.clone()), Default::default());
        let listener =
            Listener { name, source, metrics, log, has_moved, has_joined, is_failing, refusal };
        let unusable = |error| {
            // The value may be a password.
            let reason = if let KafkaError::ClientConfig(_, _, key, _) = &error {
                format!("`{key}` is not known, or its value is wrong")
            } else {
                error.to_string()
            };
            Error::new(
                format!("cannot set up the Kafka consumer: {reason}"),
                "--kafka-option takes the settings of librdkafka",
            )
        };
        let inner: BaseConsumer<_> = config.create_with_context(listener).map_err(unusable)?;
        inner
            .subscribe(&Vec::from_iter(cluster.topics.iter().map(String::as_str)))
            .map_err(unusable)?;
        Ok(Self { inner, group, cluster: None, max_message_bytes, known: HashMap::default() })
    }

    /// What the store calls a partition's offset.
    pub fn stream(&self, partition: &Partition) -> String {
        stream(self.cluster.as_deref(), &self.group, partition)
    }

    fn failed(&self, error: &KafkaError) -> Error {
        self.inner.context().failure(&error.to_string(), "see the brokers' logs")
    }

    /// Fails if the cluster has refused it for good.
    pub fn check(&self) -> Result<()> {
        let listener = self.inner.context();
        let refusal = listener.refusal.lock().unwrap_or_else(PoisonError::into_inner);
        refusal.iter().try_for_each(|reason| {
            Err(listener.failure(
                reason,
                "check the TLS and SASL settings in --kafka-option, and the group's rights",
            ))
        })
    }

    /// Whether partitions have come or gone since [`assignment`](Self::assignment).
    pub fn has_moved(&self) -> bool {
        self.inner.context().has_moved.load(Ordering::Relaxed)
    }

    pub fn assignment(&mut self) -> Result<Vec<Partition>> {
        self.inner.context().has_moved.store(false, Ordering::Relaxed);
        let list = self.inner.assignment().map_err(|error| self.failed(&error))?;
        if list.count() > 0 && self.cluster.is_none() {
            // It came with the metadata that the assignment needed.
            self.cluster = Some(
                self.inner.client().fetch_cluster_id(Duration::from_secs(5)).unwrap_or_default(),
            );
            for (partition, (_, name, _)) in &mut self.known {
                *name = stream(self.cluster.as_deref(), &self.group, partition).into();
            }
        }
        Ok(list.elements().iter().map(|own| (own.topic().to_owned(), own.partition())).collect())
    }

    /// Reads each partition from an offset; with none, from the group's.
    pub fn rewind<'p>(
        &mut self,
        offsets: impl Iterator<Item = (&'p Partition, Option<i64>)>,
    ) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let offset = offset
                .or_else(|| self.known.get(partition)?.2)
                .map_or(Offset::Stored, Offset::Offset);
            list.add_partition_offset(&partition.0, partition.1, offset)
                .map_err(|error| self.failed(&error))?;
        }
        if list.count() == 0 {
            Ok(())
        } else {
            self.inner.assign(&list).map_err(|error| self.failed(&error))
        }
    }

    /// All that has come, up to the size of a group. It waits a while for the first.
    pub fn poll(&mut self, mut patience: Duration) -> Vec<(Arc<Partition>, Message)> {
        let (mut records, mut bytes, listener) =
            (Vec::<(Arc<Partition>, Message)>::new(), 0, self.inner.context());
        while bytes < GROUP_BYTES && !self.has_moved() {
            let record = match self.inner.poll(std::mem::take(&mut patience)) {
                Some(Ok(record)) => record,
                Some(Err(error)) => {
                    let reason = error.to_string();
                    listener.error(error, &reason);
                    break;
                }
                None => break,
            };
            let key = (record.topic().to_owned(), record.partition());
            let (partition, stream, first) = self.known.entry(key).or_insert_with_key(|key| {
                (
                    Arc::new(key.clone()),
                    stream(self.cluster.as_deref(), &self.group, key).into(),
                    None,
                )
            });
            first.get_or_insert(record.offset());
            let payload = record.payload().unwrap_or_default();
            let is_cut = payload.len() > self.max_message_bytes;
            let message = Message {
                form: if is_cut { Form::Cut } else { Form::Payload },
                bytes: Bytes::copy_from_slice(if is_cut {
                    &payload[..payload.len().min(KEPT_BYTES)]
                } else {
                    payload
                }),
                topic: Some(partition.0.clone()),
                received: now(),
                routing: Default::default(),
                place: Some((Arc::clone(stream), record.offset())),
            };
            bytes += message.memory();
            records.push((Arc::clone(partition), message));
        }
        if !records.is_empty() {
            listener.set_connected();
            listener.metrics.arrived(0);
        }
        records
    }

    /// Tells the group how far partitions are stored. If that fails, rows may repeat, and none is lost.
    pub fn commit<'p>(&mut self, offsets: impl Iterator<Item = (&'p Partition, i64)>, waits: bool) {
        let mut list = TopicPartitionList::new();
        for (partition, next) in offsets {
            _ = list.add_partition_offset(&partition.0, partition.1, Offset::Offset(next));
            self.known.get_mut(partition).into_iter().for_each(|(_, _, first)| *first = Some(next));
        }
        if list.count() > 0 {
            _ = self.inner.commit(&list, if waits { CommitMode::Sync } else { CommitMode::Async });
        }
    }
}
