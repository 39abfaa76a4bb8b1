//! A member of a Kafka consumer group, whose offsets move only with its rows.
//!
//! Whatever goes wrong, a rebalance too, has one cure: drop what is not committed, and read each
//! partition again from the store's offset.

mod consumer;
mod record;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use rowcast::decode::Format;

use super::cluster::Cluster;
use super::inbox::{CHUNK_BYTES, memory_of};
use super::recorder::Recorder;
use super::{BROKER, Next, Recovery, Source, Start};
use crate::model::{
    Chunk, Content, Error, ErrorKind, Floor, KEPT_BYTES, Message, Position, Result, Stream,
};
use crate::system::TICK;
use crate::system::metrics::Metrics;
use consumer::{Consumer, Listener};

const PATIENCE: Duration = Duration::from_secs(5);

/// How one destination reads a cluster.
pub(crate) struct Membership {
    pub cluster: Cluster,
    pub service: String,
    /// Each of several destinations gets every record, and so needs a group of its own.
    pub group_suffix: String,
    /// Other members write to the same place with catalogs of their own, so the group's offsets may
    /// be ahead of this one's.
    pub trusts_group: bool,
    pub max_message_bytes: usize,
    pub recorder: Option<Recorder>,
    pub is_stopping: Arc<AtomicBool>,
}

pub(crate) struct Kafka {
    membership: Membership,
    /// Until the first seek, which may have to ask the store for the group's name.
    listener: Option<Listener>,
    joined: Option<(Consumer, String)>,
    /// An offset means nothing in another cluster.
    cluster_id: Option<String>,
    /// By topic and number.
    partitions: HashMap<(String, i32), Partition>,
}

struct Partition {
    topic: Arc<str>,
    stream: Stream,
    floor: Option<Arc<Floor>>,
    /// Where no offset was ever committed, `auto.offset.reset` must not choose twice.
    first_read: Option<u64>,
    /// The least offset that the next record may have.
    next: u64,
    /// After the last record that was ever given.
    given: u64,
}

impl Kafka {
    pub fn new(membership: Membership, metrics: Arc<Metrics>) -> Self {
        let listener = Some(Listener::new(&membership.cluster, metrics));
        Self {
            membership,
            listener,
            joined: None,
            cluster_id: None,
            partitions: HashMap::default(),
        }
    }

    fn join(&mut self, store: &mut dyn Recovery) -> Result<()> {
        let Membership { cluster, group_suffix, .. } = &self.membership;
        let (group, suffix) = match &cluster.group {
            Some(group) => (group.clone(), group_suffix.as_str()),
            None => (format!("rowcast-{}", store.store_id()?), ""),
        };
        if let Some(listener) = self.listener.take() {
            let consumer = listener.join(cluster, &format!("{group}{suffix}"));
            self.joined =
                Some((consumer.map_err(|error| error.with_kind(ErrorKind::Fatal))?, group));
        }
        Ok(())
    }
}

fn not_joined() -> Error {
    Error::bug("the Kafka consumer has not joined its group")
}

impl Source for Kafka {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        if self.joined.is_none() {
            self.join(store)?;
        }
        let (consumer, group) = self.joined.as_ref().ok_or_else(not_joined)?;
        let listener = consumer.context();
        let failed = |error| listener.failed(error);
        listener.check()?;
        listener.has_moved.store(false, Ordering::Relaxed);
        let mut assigned = consumer.assignment().map_err(failed)?;
        if assigned.count() == 0 {
            return Ok(Start::live(&self.membership.service));
        }
        if self.membership.trusts_group {
            assigned = consumer.committed_offsets(assigned, PATIENCE).map_err(failed)?;
        }
        // It came with the metadata that the assignment needed.
        let fetch_id = || consumer.client().fetch_cluster_id(PATIENCE).unwrap_or_default();
        let cluster_id = self.cluster_id.get_or_insert_with(fetch_id);
        let mut starts = TopicPartitionList::new();
        for element in assigned.elements() {
            let topic = element.topic();
            let number = element.partition();
            let new = || Partition {
                topic: topic.into(),
                stream: Stream::Partition(format!("{cluster_id}/{group}/{topic}/{number}").into()),
                floor: None,
                first_read: None,
                next: 0,
                given: 0,
            };
            let partition = self.partitions.entry((topic.to_owned(), number)).or_insert_with(new);
            let stored = store.offset(&partition.stream)?;
            partition.floor = store.floor(&partition.stream, stored.unwrap_or(0)..=u64::MAX);
            let of_group = match element.offset() {
                Offset::Offset(offset) if self.membership.trusts_group => Some(offset as u64),
                _ => None,
            };
            let start = stored.max(of_group).or(partition.first_read);
            partition.next = start.unwrap_or(0);
            let start = start.map_or(Offset::Stored, |offset| Offset::Offset(offset as i64));
            starts.add_partition_offset(topic, number, start).map_err(failed)?;
        }
        consumer.assign(&starts).map_err(failed)?;
        Ok(Start::live(&self.membership.service))
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        let (consumer, _) = self.joined.as_ref().ok_or_else(not_joined)?;
        let Membership { max_message_bytes, recorder, is_stopping, .. } = &mut self.membership;
        if is_stopping.load(Ordering::Relaxed) {
            return Ok(Next::End);
        }
        let listener = consumer.context();
        let has_moved = || listener.has_moved.load(Ordering::Relaxed);
        let origin = BROKER.into();
        let mut messages = Vec::new();
        let mut unrecorded = Vec::new();
        let mut offsets = HashMap::default();
        let mut bytes = 0;
        let mut patience = TICK;
        while bytes < CHUNK_BYTES && !has_moved() {
            let record = match consumer.poll(std::mem::take(&mut patience)) {
                Some(Ok(record)) => record,
                Some(Err(error)) => {
                    let reason = error.to_string();
                    listener.error(error, &reason);
                    break;
                }
                None => break,
            };
            let key = (record.topic().to_owned(), record.partition());
            let Some(partition) = self.partitions.get_mut(&key) else {
                return Ok(Next::Moved);
            };
            if (record.offset() as u64) < partition.next {
                // An earlier assignment's reset can land after a seek. Only a topic that was made anew goes back.
                let marks = consumer.fetch_watermarks(&key.0, key.1, PATIENCE);
                if marks.map_err(|error| listener.failed(error))?.1 as u64 >= partition.next {
                    return Ok(Next::Moved);
                }
            }
            partition.next = record.offset() as u64 + 1;
            partition.first_read.get_or_insert(record.offset() as u64);
            let (content, payload) = match record.payload().unwrap_or_default() {
                whole if whole.len() <= *max_message_bytes => {
                    (Content::Payload(Format::Mqtt), whole)
                }
                large => (Content::Truncated, &large[..large.len().min(KEPT_BYTES)]),
            };
            let message = messages.push_mut(Message {
                topic: Some(Arc::clone(&partition.topic)),
                offset: record.offset() as u64 + 1,
                floor: partition.floor.clone(),
                record: record::key_and_headers(&record),
                ..Message::new(
                    &origin,
                    content,
                    Bytes::copy_from_slice(payload),
                    record::time(&record),
                )
            });
            if recorder.is_some() && message.offset > partition.given {
                partition.given = message.offset;
                unrecorded.push(message.clone());
            }
            bytes += memory_of(message);
            offsets.insert(partition.stream.clone(), message.offset);
        }
        if let Some(recorder) = recorder {
            recorder.add(&unrecorded);
        }
        listener.check()?;
        if has_moved() {
            return Ok(Next::Moved);
        } else if messages.is_empty() {
            return Ok(Next::Idle);
        }
        listener.set_connected();
        listener.metrics.note_arrival();
        let position = Position::Offsets(offsets.into_iter().collect());
        Ok(Next::Chunk(Chunk { messages, position, ..Chunk::default() }))
    }

    /// Tells the group. If that fails, another member may repeat rows in files, and none is lost.
    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        let Some((consumer, _)) = &self.joined else { return };
        let mut list = TopicPartitionList::new();
        for ((topic, number), partition) in &self.partitions {
            if let Some((_, next)) = offsets.iter().find(|(stream, _)| *stream == partition.stream)
            {
                _ = list.add_partition_offset(topic, *number, Offset::Offset(*next as i64));
            }
        }
        let Membership { trusts_group, is_stopping, .. } = &self.membership;
        let waits = *trusts_group || is_stopping.load(Ordering::Relaxed);
        if list.count() > 0 {
            _ = consumer.commit(&list, if waits { CommitMode::Sync } else { CommitMode::Async });
        }
    }

    /// A member that does not poll is put out of its group.
    fn pause(&mut self, _: &Error, time: Duration) {
        if let Some((consumer, _)) = &self.joined
            && let Some(Ok(record)) = consumer.poll(Duration::ZERO)
        {
            let key = (record.topic().to_owned(), record.partition());
            if let Some(partition) = self.partitions.get_mut(&key) {
                partition.first_read.get_or_insert(record.offset() as u64);
            }
        }
        std::thread::sleep(time);
    }
}
