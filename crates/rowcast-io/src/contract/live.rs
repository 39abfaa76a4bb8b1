//! The inbox of MQTT and HTTP, and the spool.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rowcast::Timestamp;
use rowcast::decode::Format;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Semaphore, oneshot, watch};

use super::{Case, Fixture, ROWS, Sequel, WINDOWS, at_each_point, drive};
use crate::model::{Chunk, Content, Error, Message, Result, Stream};
use crate::sink::Role;
use crate::source::inbox::{Inbox, Outlet, Sender};
use crate::source::spool::{Spool, SpoolReader, encode};
use crate::source::{Next, Recovery, Source, Start};

/// Messages come a second apart, long ago.
fn message(text: &'static str, second: i64) -> Message {
    let received = Timestamp::from_micros(second * 1_000_000);
    Message::new(&"test".into(), Content::Payload(Format::Mqtt), text.into(), received)
}

/// An inbox with its senders: a broker, and clients that send a refused request again.
struct Peers {
    inbox: Inbox,
    outlet: Option<Outlet>,
    unsent: VecDeque<&'static str>,
    requests: Vec<(&'static str, oneshot::Receiver<()>)>,
    publishes: Vec<UnboundedReceiver<Vec<u8>>>,
}

impl Peers {
    fn send(&mut self, as_request: bool) {
        let Some((outlet, text)) = self.outlet.as_ref().zip(self.unsent.pop_front()) else {
            return;
        };
        let sender = if as_request {
            let (sender, reply) = oneshot::channel();
            self.requests.push((text, reply));
            Sender::Request(sender)
        } else {
            let (sender, acknowledgement) = unbounded_channel();
            self.publishes.push(acknowledgement);
            Sender::Broker(sender, Vec::new())
        };
        let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        outlet.send(vec![message(text, 0)], sender, room);
    }
}

impl Source for Peers {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        self.inbox.seek(store)
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        self.requests.retain_mut(|(text, reply)| match reply.try_recv() {
            Ok(()) => false,
            Err(TryRecvError::Empty) => true,
            Err(TryRecvError::Closed) => {
                self.unsent.push_back(text);
                false
            }
        });
        self.publishes.retain_mut(|acknowledgement| {
            let is_unanswered = acknowledgement.try_recv().is_err();
            assert!(
                !is_unanswered || !acknowledgement.is_closed(),
                "a broker's message is dropped"
            );
            is_unanswered
        });
        for as_request in [true, false, true, true] {
            self.send(as_request);
        }
        if self.requests.is_empty() && self.publishes.is_empty() {
            self.outlet = None;
        }
        self.inbox.next()
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        self.inbox.ack(offsets);
    }

    fn pause(&mut self, failure: &Error, time: Duration) {
        self.inbox.pause(failure, time);
    }
}

/// The inbox is in memory, so it is the spool's part to outlast a restart.
pub(crate) fn from_mqtt_and_http<F: Fixture>() {
    at_each_point::<F>(&ROWS, Role::Service, &[Sequel::Retry], |trial| {
        let (inbox, outlet) =
            Inbox::new("test", None, 1 << 10, Arc::default(), watch::channel(false).1);
        let peers = Peers {
            inbox,
            outlet: Some(outlet),
            unsent: ROWS.messages.iter().copied().collect(),
            requests: Vec::new(),
            publishes: Vec::new(),
        };
        trial.disturbed(|driver| drive(driver, peers)).unwrap();
        trial.check();
    });
}

fn unspool<F: Fixture>(case: &Case) {
    at_each_point::<F>(case, Role::Service, &[Sequel::Retry, Sequel::Restart], |trial| {
        let open = || Spool::open(trial.folder, 1, 1 << 20, Default::default()).unwrap();
        let messages: Vec<_> = case.messages.iter().zip(0..).collect();
        // Each opening begins a segment, and so a chunk.
        for some in messages.chunks(4) {
            let mut records = Vec::new();
            for (text, second) in some {
                encode(&message(text, *second), &mut records);
            }
            open().append(&records).unwrap();
        }
        trial.completes(|driver| {
            let spool = Arc::new(open());
            spool.close();
            drive(driver, SpoolReader::new(&spool, 0, "test", "test"))
        });
    });
}

pub(crate) fn from_the_spool<F: Fixture>() {
    unspool::<F>(&ROWS);
}

/// The clock closes the last one.
pub(crate) fn windows_from_the_spool<F: Fixture>() {
    let policy = r#"{"sink": {"type": "file"}, "aggregate": {"window": "3s", "fn": "sum"}}"#;
    unspool::<F>(&Case { policy, ..WINDOWS });
}
