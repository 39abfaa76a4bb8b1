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
use crate::model::{Chunk, Content, Error, Message, Result, Stream};
use crate::system::TICK;
use crate::system::metrics::Metrics;

/// What a message takes in memory beside its bytes.
pub(crate) const OVERHEAD_BYTES: usize = 256;
/// The messages of one chunk.
pub(crate) const CHUNK_BYTES: usize = 2 << 20;

/// How long a connection may take to end, once the service stops.
pub(crate) const CLOSING: Duration = Duration::from_secs(4);

pub(crate) fn memory_of(message: &Message) -> usize {
    message.bytes.len() + message.topic.as_deref().map_or(0, str::len) + OVERHEAD_BYTES
}

/// Who hears that a delivery is durable. Dropping it says that it is not.
pub(crate) enum Sender {
    /// It may be refused.
    Request(oneshot::Sender<()>),
    /// With the packets for the connection that the messages came by, if that is still there.
    Broker(UnboundedSender<Acks>, Acks),
}

/// The PUBACKs of a delivery.
#[derive(Default)]
pub(crate) struct Acks {
    pub packets: Vec<u8>,
    /// How many of its session's messages are acknowledged with them, counted from the first.
    pub through: u64,
}

/// Messages that are acknowledged together.
struct Delivery {
    messages: Vec<Message>,
    queued: Queued,
    sender: Sender,
    is_recorded: bool,
}

impl Delivery {
    fn record(&mut self, recorder: &mut Option<Recorder>) {
        if let Some(recorder) =
            recorder.as_mut().filter(|_| !std::mem::replace(&mut self.is_recorded, true))
        {
            recorder.add(
                self.messages.iter().filter(|message| !matches!(message.content, Content::Note)),
            );
        }
    }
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
        let real = messages.iter().filter(|message| !matches!(message.content, Content::Note));
        let queued = Queued { depth, messages: real.count() as i64, _room: room };
        queued.depth.inc_by(queued.messages);
        if queued.messages > 0 {
            self.metrics.note_arrival();
        }
        _ = self.deliveries.send(Delivery { messages, queued, sender, is_recorded: false });
    }
}

pub(crate) async fn stopped(is_stopping: &watch::Receiver<bool>) {
    _ = is_stopping.clone().wait_for(|is| *is).await;
}

/// It ends when all of its outlets are gone. Its sink must take a commit whole or not at all.
pub(crate) struct Inbox {
    arrivals: mpsc::Receiver<Delivery>,
    /// Those that are not acknowledged.
    held: VecDeque<Delivery>,
    /// How many of them it has given since the last seek.
    given: usize,
    recorder: Option<Recorder>,
}

impl Inbox {
    pub fn new(
        recorder: Option<Recorder>,
        max_message_bytes: usize,
        metrics: Arc<Metrics>,
        is_stopping: watch::Receiver<bool>,
    ) -> (Self, Outlet) {
        let (deliveries, arrivals) = mpsc::channel();
        let inbox = Self { arrivals, held: VecDeque::new(), given: 0, recorder };
        (inbox, Outlet { deliveries, max_message_bytes, metrics, is_stopping })
    }
}

impl Source for Inbox {
    fn seek(&mut self, _: &mut dyn Recovery) -> Result<Start> {
        self.given = 0;
        Ok(Start::live(""))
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
        while let Some(delivery) = self.held.get_mut(self.given).filter(|_| bytes < CHUNK_BYTES) {
            // Once it is spooled, a broker's message is not passed on again, even after a kill.
            if matches!(delivery.sender, Sender::Broker(..)) {
                delivery.record(&mut self.recorder);
            }
            self.given += 1;
            bytes += delivery.messages.iter().map(memory_of).sum::<usize>();
            messages.extend_from_slice(&delivery.messages);
        }
        Ok(Next::Chunk(Chunk { messages, ..Chunk::default() }))
    }

    fn ack(&mut self, _: &[(Stream, u64)]) {
        let count = std::mem::take(&mut self.given);
        for mut delivery in self.held.drain(..count) {
            delivery.record(&mut self.recorder);
            let Delivery { queued, sender, .. } = delivery;
            drop(queued);
            // A sender that has gone will send the messages again.
            match sender {
                Sender::Request(request) => _ = request.send(()),
                Sender::Broker(connection, acks) => _ = connection.send(acks),
            }
        }
    }

    /// Requests are refused meanwhile, and a broker's messages are held.
    fn pause(&mut self, _: &Error, time: Duration) {
        let is_held = |delivery: &Delivery| matches!(delivery.sender, Sender::Broker(..));
        self.given = 0;
        self.held.retain(is_held);
        match self.arrivals.recv_timeout(time) {
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(time),
            arrival => self.held.extend(arrival.ok().filter(is_held)),
        }
    }
}
