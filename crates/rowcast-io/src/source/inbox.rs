//! What MQTT and HTTP have delivered, in memory until it is committed and can be acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::recorder::Recorder;
use super::{Next, Recovery, Source, Start};
use crate::model::{Chunk, Error, Floor, Message, Position, Result, Stream};
use crate::system::TICK;
use crate::system::metrics::Metrics;

/// What stands for a file's name in the rejects of a broker's messages.
pub(crate) const BROKER: &str = "<broker>";
/// What a message takes in memory beside its bytes.
pub(crate) const OVERHEAD_BYTES: usize = 256;
/// The messages of one chunk.
pub(crate) const CHUNK_BYTES: usize = 2 << 20;

pub(crate) fn memory_of(message: &Message) -> usize {
    message.bytes.len() + message.topic.as_deref().map_or(0, str::len) + OVERHEAD_BYTES
}

/// Who hears that a delivery is durable. Dropping it says that it is not.
pub(crate) enum Sender {
    /// It may be refused.
    Request(oneshot::Sender<()>),
    /// With the packets for the connection that the messages came by, if that is still there.
    Broker(UnboundedSender<Vec<u8>>, Vec<u8>),
}

/// Messages that are acknowledged together.
struct Delivery {
    messages: Vec<Message>,
    queued: Queued,
    sender: Sender,
}

/// A delivery's part of the queue's depth, and of its source's memory, which bounds the queue.
struct Queued {
    depth: Gauge,
    messages: i64,
    _room: OwnedSemaphorePermit,
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.depth.dec_by(self.messages);
    }
}

/// What each connection is given.
#[derive(Clone)]
pub(crate) struct Outlet {
    deliveries: mpsc::Sender<Delivery>,
    pub max_message_bytes: usize,
    pub metrics: Arc<Metrics>,
    pub is_stopping: watch::Receiver<bool>,
}

impl Outlet {
    pub fn send(&self, messages: Vec<Message>, sender: Sender, room: OwnedSemaphorePermit) {
        let depth = self.metrics.queue_depth.clone();
        let queued = Queued { depth, messages: messages.len() as i64, _room: room };
        queued.depth.inc_by(queued.messages);
        self.metrics.note_arrival();
        _ = self.deliveries.send(Delivery { messages, queued, sender });
    }
}

pub(crate) async fn stopped(is_stopping: &watch::Receiver<bool>) {
    _ = is_stopping.clone().wait_for(|is| *is).await;
}

/// It ends when all of its outlets are gone.
pub(crate) struct Inbox {
    service: String,
    arrivals: mpsc::Receiver<Delivery>,
    /// Those that are not acknowledged.
    held: VecDeque<Delivery>,
    /// Offsets count deliveries. This is the one before the first that is held.
    offset: u64,
    /// How many of them it has given since the last seek.
    given: usize,
    /// How many were in a commit that may have stored them, so that they can no longer be refused.
    in_doubt: usize,
    floor: Option<Arc<Floor>>,
    recorder: Option<Recorder>,
}

impl Inbox {
    pub fn new(
        service: &str,
        recorder: Option<Recorder>,
        max_message_bytes: usize,
        metrics: Arc<Metrics>,
        is_stopping: watch::Receiver<bool>,
    ) -> (Self, Outlet) {
        let (deliveries, arrivals) = mpsc::channel();
        let inbox = Self {
            service: service.to_owned(),
            arrivals,
            held: VecDeque::new(),
            offset: super::spool::random_offset(),
            given: 0,
            in_doubt: 0,
            floor: None,
            recorder,
        };
        (inbox, Outlet { deliveries, max_message_bytes, metrics, is_stopping })
    }

    fn acknowledge_until(&mut self, offset: u64) {
        let count = (offset - self.offset) as usize;
        self.offset = offset;
        self.given = self.given.saturating_sub(count);
        self.in_doubt = self.in_doubt.saturating_sub(count);
        if let Some(recorder) = &mut self.recorder {
            recorder.add(self.held.range(..count).flat_map(|delivery| &delivery.messages));
        }
        for Delivery { queued, sender, .. } in self.held.drain(..count) {
            drop(queued);
            // A sender that has gone will send the messages again.
            match sender {
                Sender::Request(request) => _ = request.send(()),
                Sender::Broker(connection, packets) => _ = connection.send(packets),
            }
        }
    }
}

impl Source for Inbox {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        let doubtful = self.offset..=self.offset + self.in_doubt as u64;
        if let Some(stored) = store.offset(&Stream::Inbox)?.filter(|at| doubtful.contains(at)) {
            self.acknowledge_until(stored);
        }
        self.given = 0;
        self.floor = store.floor(&Stream::Inbox, Some(self.offset));
        Ok(Start::live(&self.service))
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        if self.given == self.held.len() {
            match self.arrivals.recv_timeout(TICK) {
                Ok(delivery) => self.held.push_back(delivery),
                Err(RecvTimeoutError::Timeout) => return Ok(Next::Idle),
                Err(RecvTimeoutError::Disconnected) => return Ok(Next::End),
            }
        }
        self.held.extend(self.arrivals.try_iter());
        let mut messages = Vec::new();
        let mut bytes = 0;
        while let Some(delivery) = self.held.get(self.given).filter(|_| bytes < CHUNK_BYTES) {
            self.given += 1;
            let offset = self.offset + self.given as u64;
            for message in &delivery.messages {
                bytes += memory_of(message);
                messages.push(Message { offset, floor: self.floor.clone(), ..message.clone() });
            }
        }
        let position = Position::Offsets(vec![(Stream::Inbox, self.offset + self.given as u64)]);
        Ok(Next::Chunk(Chunk { messages, position, ..Chunk::default() }))
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        for (_, offset) in offsets.iter().filter(|(stream, _)| *stream == Stream::Inbox) {
            self.acknowledge_until(*offset);
        }
    }

    /// Requests are refused meanwhile, and a broker's messages are held.
    fn pause(&mut self, failure: &Error, time: Duration) {
        if failure.is_in_doubt() {
            self.in_doubt = self.in_doubt.max(self.given);
        }
        self.given = 0;
        let is_held = |delivery: &Delivery| matches!(delivery.sender, Sender::Broker(..));
        let mut undecided = self.held.split_off(self.in_doubt);
        undecided.retain(is_held);
        self.held.append(&mut undecided);
        match self.arrivals.recv_timeout(time) {
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(time),
            arrival => self.held.extend(arrival.ok().filter(is_held)),
        }
    }
}
