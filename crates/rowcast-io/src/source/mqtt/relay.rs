//! A connection at work: it passes messages on, and acknowledges those that are durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use rowcast::decode::Format;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, interval};

use super::connection::{Connection, silence};
use super::inflight::Verdict;
use super::subscribe::Request;
use super::wire::{self, Malformed, Packet, Publish};
use super::{Disconnect, QUEUE_BYTES, Subscriber};
use crate::model::{Content, Message, Tag};
use crate::source::BROKER;
use crate::source::inbox::{Acks, CLOSING, OVERHEAD_BYTES, Sender, stopped};
use crate::system::{TICK, now};

/// A broker that has sent no message for this long has none for a session without filters.
const DRAINED: Duration = Duration::from_millis(500);
/// Nor has it more repeats after this long.
const NO_MORE_REPEATS: Duration = Duration::from_secs(3);
const RESUBSCRIBE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    /// The UNSUBACK is awaited.
    Unsubscribing,
    /// What the broker still holds is taken.
    Draining,
    /// No more is taken, and the last PUBACKs are sent.
    Closing,
}

pub(super) struct Relay<'r> {
    subscriber: &'r mut Subscriber,
    connection: &'r mut Connection,
    stage: Stage,
    /// When it ends, whatever is left.
    deadline: Option<Instant>,
    request: Option<Request>,
    /// Read, and waiting for room in the queue.
    waiting: Vec<Publish>,
    /// A packet id is good only on this connection, and so is this channel.
    receipts: UnboundedSender<Acks>,
    /// Deliveries whose PUBACKs are not sent yet.
    outstanding: usize,
    /// The number before which PUBACKs are sent, that before which they have arrived, and for each
    /// PINGREQ on its way what was sent before it.
    acknowledged: u64,
    confirmed: u64,
    pings: VecDeque<u64>,
    last_read: Instant,
    last_message: Instant,
    last_ping: Instant,
    last_subscribe: Instant,
}

impl Relay<'_> {
    /// Ends well when the service stops, or the subscriber has left.
    pub async fn run(
        subscriber: &mut Subscriber,
        connection: &mut Connection,
    ) -> Result<(), Disconnect> {
        let (receipts, mut acknowledgements) = unbounded_channel();
        let is_stopping = subscriber.outlet.is_stopping.clone();
        let mut stop = std::pin::pin!(stopped(&is_stopping));
        let mut ticks = interval(TICK);
        let started = Instant::now();
        let mut relay = Relay {
            subscriber,
            connection,
            stage: Stage::Running,
            deadline: None,
            request: None,
            waiting: Vec::new(),
            receipts,
            outstanding: 0,
            acknowledged: 0,
            confirmed: 0,
            pings: VecDeque::new(),
            last_read: started,
            last_message: started,
            last_ping: started,
            last_subscribe: started,
        };
        if relay.subscriber.leaves {
            relay.unsubscribe().await?;
            relay.subscriber.note_ready();
        } else {
            relay.subscribe().await?;
        }
        loop {
            if relay.waiting.is_empty() {
                relay.take_packets().await?;
            }
            if relay.has_ended() {
                return Ok(());
            }
            let is_waiting = !relay.waiting.is_empty();
            let memory = |one: &Publish| one.payload.len() + one.topic.len() + OVERHEAD_BYTES;
            let needed = relay.waiting.iter().map(memory).sum::<usize>().min(QUEUE_BYTES);
            let room = Arc::clone(&relay.subscriber.budget).acquire_many_owned(needed as u32);
            let may_subscribe = relay.stage == Stage::Running && relay.request.is_none();
            tokio::select! {
                biased;
                () = &mut stop, if relay.deadline.is_none() => relay.stop().await?,
                Some(acks) = acknowledgements.recv() => {
                    let more = std::iter::from_fn(|| acknowledgements.try_recv().ok());
                    relay.acknowledge([acks].into_iter().chain(more).collect()).await?;
                }
                _ = ticks.tick() => relay.tick().await?,
                Ok(()) = relay.subscriber.filters.changed(), if may_subscribe => relay.subscribe().await?,
                Ok(room) = room, if is_waiting => {
                    relay.deliver(room, false);
                    relay.last_read = Instant::now();
                    relay.last_message = relay.last_read;
                }
                read = relay.connection.read(), if !is_waiting => {
                    read?;
                    relay.last_read = Instant::now();
                }
            }
        }
    }

    async fn subscribe(&mut self) -> Result<(), Disconnect> {
        self.last_subscribe = Instant::now();
        self.request = self.subscriber.subscribe(self.connection).await?;
        Ok(())
    }

    async fn unsubscribe(&mut self) -> Result<(), Disconnect> {
        self.stage = Stage::Unsubscribing;
        self.request = None;
        self.subscriber.unsubscribe_all(self.connection).await
    }

    async fn stop(&mut self) -> Result<(), Disconnect> {
        self.deadline = Some(Instant::now() + CLOSING);
        match self.stage {
            Stage::Running if self.subscriber.has_peers.load(Ordering::Relaxed) => {
                self.unsubscribe().await?
            }
            Stage::Running => self.stage = Stage::Closing,
            _ => {}
        }
        Ok(())
    }

    fn has_ended(&mut self) -> bool {
        let is_settled =
            self.waiting.is_empty() && self.outstanding == 0 && self.confirmed == self.acknowledged;
        let is_drained = self.stage == Stage::Draining
            && self.last_message.elapsed() > DRAINED
            && !self.subscriber.in_flight.holds_messages();
        self.subscriber.is_drained = is_settled && is_drained;
        is_settled && (is_drained || self.stage == Stage::Closing)
            || self.deadline.is_some_and(|deadline| deadline < Instant::now())
    }

    async fn tick(&mut self) -> Result<(), Disconnect> {
        let keep_alive = self.connection.keep_alive;
        if self.waiting.is_empty() && self.last_read.elapsed() > keep_alive * 3 / 2 {
            return Err(silence());
        } else if self.last_ping.elapsed() >= keep_alive / 2 {
            self.ping(Vec::new()).await?;
        }
        let requests =
            self.subscriber.rebirths.as_mut().map(|it| it.packets(self.connection.version));
        // Even with none, a WebSocket may owe an answer to a ping.
        self.connection.send(&requests.unwrap_or_default()).await?;
        if self.subscriber.in_flight.holds_messages()
            && self.waiting.is_empty()
            && self.last_message.elapsed() > NO_MORE_REPEATS
        {
            self.deliver_nothing_new(true);
        }
        let is_refused = self.subscriber.refusal.is_some() && self.request.is_none();
        if is_refused && self.stage == Stage::Running && self.last_subscribe.elapsed() > RESUBSCRIBE
        {
            self.subscribe().await?;
        }
        Ok(())
    }

    /// Sends a PINGREQ after some packets. Its answer shows that the broker has all before it.
    async fn ping(&mut self, mut packets: Vec<u8>) -> Result<(), Disconnect> {
        self.pings.push_back(self.acknowledged);
        self.last_ping = Instant::now();
        packets.extend(wire::PING);
        self.connection.send(&packets).await
    }

    async fn acknowledge(&mut self, deliveries: Vec<Acks>) -> Result<(), Disconnect> {
        self.outstanding -= deliveries.len();
        let mut packets = Vec::new();
        for acks in deliveries {
            packets.extend(acks.packets);
            self.acknowledged = self.acknowledged.max(acks.through);
        }
        self.subscriber.in_flight.acknowledge(self.acknowledged);
        if !packets.is_empty() {
            // They may let the broker send more.
            self.last_message = Instant::now();
        }
        if self.pings.is_empty() && self.confirmed < self.acknowledged {
            self.ping(packets).await
        } else {
            self.connection.send(&packets).await
        }
    }

    /// Takes the whole packets that were read.
    async fn take_packets(&mut self) -> Result<(), Disconnect> {
        let confirmed = self.confirmed;
        while let Some(packet) = self.connection.decoder.next()? {
            match packet {
                Packet::Message(_) if self.stage == Stage::Closing => {}
                Packet::Message(publish) => self.waiting.push(publish),
                Packet::Released(id) => self.connection.send(&wire::completion(id)).await?,
                Packet::Subscribed(id, codes) => {
                    if let Some(request) = self.request.take_if(|request| request.answer(id, codes))
                    {
                        self.subscriber.subscribed(request)?;
                    }
                }
                Packet::Unsubscribed(wire::LAST_UNSUBSCRIBE)
                    if self.stage == Stage::Unsubscribing =>
                {
                    self.stage = Stage::Draining;
                    self.last_message = Instant::now();
                }
                Packet::Unsubscribed(_) => {}
                Packet::Pong => self.confirmed = self.pings.pop_front().unwrap_or(self.confirmed),
                Packet::Disconnected(code) => {
                    return Err(Disconnect::Transient(wire::reason(code)));
                }
                Packet::Connected { .. } => return Err(Malformed.into()),
            }
        }
        if self.confirmed == confirmed {
            return Ok(());
        }
        self.subscriber.in_flight.forget(self.confirmed);
        // A message that is waiting will tell the spool as much.
        if self.waiting.is_empty() {
            self.deliver_nothing_new(false);
        }
        self.acknowledge(Vec::new()).await
    }

    fn deliver_nothing_new(&mut self, ends_resumption: bool) {
        if let Ok(room) = Arc::clone(&self.subscriber.budget).try_acquire_many_owned(0) {
            self.deliver(room, ends_resumption);
        }
    }

    /// Passes on the waiting messages that are no repeats. Even a repeat's PUBACK goes through the
    /// queue, since what it repeats may not be durable yet.
    fn deliver(&mut self, room: OwnedSemaphorePermit, ends_resumption: bool) {
        let subscriber = &mut *self.subscriber;
        let origin = BROKER.into();
        let received = now();
        let session = subscriber.session.key;
        let message = |publish: Publish, tag| {
            let content =
                if publish.is_cut { Content::Truncated } else { Content::Payload(Format::Mqtt) };
            let topic = Some(String::from_utf8_lossy(&publish.topic).into());
            Message { topic, tag, ..Message::new(&origin, content, publish.payload, received) }
        };
        let mut messages = Vec::with_capacity(self.waiting.len());
        let mut acks = Acks::default();
        let mut judged = Vec::new();
        let mut repeats = 0;
        if ends_resumption {
            subscriber.in_flight.end_resumption(&mut judged);
        }
        for publish in self.waiting.drain(..).map(Some).chain([None]) {
            match publish.map(|publish| (publish.id, publish)) {
                Some((_, publish)) if subscriber.is_unwanted(&publish) => {
                    acks.packets.extend(publish.acknowledgement())
                }
                Some((_, publish)) if subscriber.is_covered(&publish) => {
                    repeats += 1;
                    acks.packets.extend(publish.acknowledgement());
                }
                Some((Some(id), publish)) => subscriber.in_flight.admit(id, publish, &mut judged),
                Some((None, publish)) => messages.push(message(publish, None)),
                None => {}
            }
            for (publish, verdict, through) in judged.drain(..) {
                acks.packets.extend(publish.acknowledgement());
                acks.through = through;
                match verdict {
                    Verdict::Repeat => repeats += 1,
                    Verdict::New(packet, unconfirmed) => {
                        let tag = Tag::Mqtt { session, packet: Some(packet), unconfirmed };
                        messages.push(message(publish, Some(tag)));
                    }
                }
            }
        }
        if messages.iter().all(|message| message.tag.is_none()) {
            let tag =
                Some(Tag::Mqtt { session, packet: None, unconfirmed: subscriber.in_flight.len() });
            messages.push(Message {
                tag,
                ..Message::new(&origin, Content::Note, Bytes::new(), received)
            });
        }
        if repeats > 0 {
            subscriber.outlet.metrics.repeats.get_or_create(&subscriber.labels()).inc_by(repeats);
        }
        self.outstanding += 1;
        subscriber.outlet.send(messages, Sender::Broker(self.receipts.clone(), acks), room);
    }
}
