//! Sources that send messages as they happen, and hear when those are durable.

mod http;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
mod mqtt;

use std::sync::{Arc, mpsc};

use bytes::Bytes;
use rowcast::{Diagnostic, Reject, Timestamp};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

pub use http::Http;
pub(crate) use http::answer;
pub use mqtt::{Broker, Filter};
pub(crate) use mqtt::{Memory, Subscriber};

use crate::error::Error;
use crate::pipeline::{Origin, Tally};

/// What a message takes in memory beside its bytes.
const OVERHEAD_BYTES: usize = 256;

/// Hears of a service's work, from any thread.
pub trait Log: Send + Sync {
    /// A row or a message failed.
    fn reject(&self, reject: &Reject, origin: Origin<'_>);
    /// A message was doubtful.
    fn warning(&self, warning: &Diagnostic, origin: Origin<'_>);
    /// Something failed that the service gets over, or goes on without.
    fn setback(&self, error: &Error);
    /// Something has changed for the better.
    fn note(&self, text: &str);
}

/// A Kafka cluster, and what is read of it.
pub struct Cluster {
    /// `HOST:PORT`, with commas between several.
    pub servers: String,
    /// With `None`, the store has a group of its own.
    pub group: Option<String>,
    /// One that starts with `^` is a regular expression.
    pub topics: Vec<String>,
    /// Settings of librdkafka.
    pub options: Vec<(String, String)>,
}

/// How a message's bytes are read. The spool keeps these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// One message, or text that stands for a string.
    Payload = 0,
    /// Any number of messages, as in a file.
    Body = 1,
    /// The start of a payload that was over the size limit.
    Cut = 2,
}

/// The dbms and the table that a request asks for.
pub type Routing = [Option<String>; 2];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Message {
    pub form: Form,
    pub bytes: Bytes,
    pub topic: Option<String>,
    pub received: Timestamp,
    pub routing: Routing,
    /// Its partition and its offset there, if it is from Kafka.
    pub place: Option<(Arc<str>, i64)>,
}

impl Message {
    pub fn memory(&self) -> usize {
        self.bytes.len() + self.topic.as_ref().map_or(0, String::len) + OVERHEAD_BYTES
    }
}

/// What became of some messages.
#[derive(Default)]
pub(crate) struct Verdict {
    pub tally: Tally,
    /// The first rejects.
    pub reasons: Vec<Reject>,
}

/// Who hears that a parcel is durable. Dropping it says that it is not.
pub(crate) enum Receipt {
    /// A request, which may be refused.
    Reply(oneshot::Sender<Verdict>),
    /// Packets for the connection that the messages came by, if that is still there.
    Packets(tokio::sync::mpsc::UnboundedSender<Vec<u8>>, Vec<u8>),
}

/// Messages that are acknowledged together.
pub(crate) struct Parcel {
    pub messages: Vec<Message>,
    pub receipt: Receipt,
    /// Its part of its source's memory, which bounds the queue.
    pub _room: OwnedSemaphorePermit,
}

impl Parcel {
    pub fn awaits_reply(&self) -> bool {
        matches!(self.receipt, Receipt::Reply(_))
    }

    pub fn acknowledge(self, verdict: Verdict) {
        // A sender that has gone will send the messages again.
        match self.receipt {
            Receipt::Reply(reply) => _ = reply.send(verdict),
            Receipt::Packets(connection, packets) => _ = connection.send(packets),
        }
    }
}

/// What every source is given.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub parcels: mpsc::Sender<Parcel>,
    pub max_message_bytes: usize,
    pub log: Arc<dyn Log>,
    pub metrics: Arc<crate::job::Metrics>,
    pub is_stopping: watch::Receiver<bool>,
}

impl Outlet {
    fn send(&self, parcel: Parcel) {
        self.metrics.arrived(parcel.messages.len());
        _ = self.parcels.send(parcel);
    }
}

pub(crate) async fn stopped(is_stopping: &watch::Receiver<bool>) {
    _ = is_stopping.clone().wait_for(|is| *is).await;
}

pub(crate) fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}
