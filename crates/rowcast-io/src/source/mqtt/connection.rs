//! One connection to a broker: it reads messages, and acknowledges those that are durable.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rowcast::decode::Format;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, interval_at, timeout};

use super::session::Subscriptions;
use super::wire::{self, Decoder, Malformed, Packet, Version};
use super::{Disconnect, FIRST_WAIT, Filter, LONGEST_WAIT, QUEUE_BYTES, Subscriber};
use crate::model::{Content, Error, Message};
use crate::source::inbox::{BROKER, Sender, memory_of, stopped};
use crate::system::{backoff, now};

const TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 128 << 10;
/// A connection that has lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(2);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

struct Connection {
    stream: Box<dyn Stream>,
    decoder: Decoder,
    version: Version,
    /// The filters of the request that awaits its answer, and all that are wanted then.
    asked: Option<(Vec<Filter>, Vec<Filter>)>,
}

impl From<io::Error> for Disconnect {
    fn from(error: io::Error) -> Self {
        let text = Error::reason(&error);
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(_) => Self::Permanent(
                text,
                "check the port, the broker's name, and --mqtt-ca, --mqtt-cert and --mqtt-key",
            ),
            None => Self::Transient(text),
        }
    }
}

impl From<Malformed> for Disconnect {
    fn from(_: Malformed) -> Self {
        Self::Permanent(
            "its answer is not MQTT".to_owned(),
            "check the port; for TLS, write mqtts://",
        )
    }
}

fn silence() -> Disconnect {
    Disconnect::Transient("it does not answer".to_owned())
}

impl Connection {
    async fn send(&mut self, bytes: &[u8]) -> Result<(), Disconnect> {
        let write = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        Ok(timeout(3 * TIMEOUT, write).await.map_err(|_| silence())??)
    }

    async fn read(&mut self) -> Result<(), Disconnect> {
        let buffer = &mut self.decoder.buffer;
        if buffer.capacity() - buffer.len() < READ_BYTES / 8 {
            buffer.reserve(READ_BYTES);
        }
        match self.stream.read_buf(buffer).await? {
            0 => Err(Disconnect::Transient("it has closed the connection".to_owned())),
            _ => Ok(()),
        }
    }

    async fn packet(&mut self) -> Result<Packet, Disconnect> {
        loop {
            match self.decoder.next()? {
                Some(packet) => return Ok(packet),
                None => self.read().await?,
            }
        }
    }

    /// Sends the last acknowledgements, and lets the broker read them before the socket closes.
    async fn close(
        mut self,
        mut acknowledgements: UnboundedReceiver<Vec<u8>>,
    ) -> Result<(), Disconnect> {
        while let Some(packets) = acknowledgements.recv().await {
            self.send(&packets).await?;
        }
        self.send(&wire::DISCONNECT).await?;
        _ = timeout(STEADY, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
        Ok(())
    }
}

impl Subscriber {
    /// Ends well only when the service stops.
    pub(super) async fn run_connection(&mut self, version: Version) -> Result<(), Disconnect> {
        let is_stopping = self.outlet.is_stopping.clone();
        let started = Instant::now();
        let (connection, keep_alive) = tokio::select! {
            opened = timeout(TIMEOUT, self.open(version)) => opened.map_err(|_| silence())??,
            () = stopped(&is_stopping) => return Ok(()),
        };
        let ended = self.relay(connection, Duration::from_secs(keep_alive.into())).await;
        if started.elapsed() > STEADY {
            self.waits = backoff(FIRST_WAIT, LONGEST_WAIT);
        }
        ended.or_else(|disconnect| if *is_stopping.borrow() { Ok(()) } else { Err(disconnect) })
    }

    fn remember(&mut self, filters: Vec<Filter>, is_sure: bool) {
        if let Err(error) = self.session.remember(Subscriptions { filters, is_sure }) {
            error.warn(error.fix().unwrap_or_default());
        }
    }

    /// Also gives the keep-alive in seconds.
    async fn open(&mut self, version: Version) -> Result<(Connection, u16), Disconnect> {
        let socket = TcpStream::connect((self.broker.host.as_str(), self.broker.port)).await?;
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => {
                let name = self.broker.host.clone().try_into().map_err(io::Error::other)?;
                Box::new(tls.connect(name, socket).await?)
            }
            None => Box::new(socket),
        };
        let decoder = Decoder::new(version, self.outlet.max_message_bytes);
        let mut connection = Connection { stream, decoder, version, asked: None };
        // The broker may now start an empty session, and a kill may come before it has the filters.
        let before = self.session.subscriptions.clone();
        self.remember(before.filters.clone(), false);
        connection
            .send(&wire::connect(
                version,
                &self.broker,
                &self.session.id,
                self.session.is_persistent(),
            ))
            .await?;
        let answer = connection.packet().await;
        if !matches!(answer, Ok(Packet::Connected { has_session: false, code: 0, .. })) {
            self.remember(before.filters, before.is_sure);
        }
        match answer {
            Ok(Packet::Connected { code: 0, keep_alive, .. }) => Ok((
                connection,
                keep_alive.filter(|&seconds| seconds > 0).unwrap_or(wire::KEEP_ALIVE_SECONDS),
            )),
            Ok(Packet::Connected { code: code @ (0x01 | 0x81 | 0x82 | 0x84), .. }) => {
                Err(Disconnect::Unanswered(wire::reason(code)))
            }
            Ok(Packet::Connected {
                code: code @ (0x02 | 0x04 | 0x05 | 0x85..=0x87 | 0x8a),
                ..
            }) => Err(Disconnect::Permanent(
                wire::reason(code),
                "check --mqtt-user, ROWCAST_MQTT_PASSWORD and --client-id",
            )),
            Ok(Packet::Connected { code, .. } | Packet::Disconnected(code)) => {
                Err(Disconnect::Transient(wire::reason(code)))
            }
            Ok(_) => Err(Malformed.into()),
            Err(Disconnect::Transient(reason)) => Err(Disconnect::Unanswered(reason)),
            Err(other) => Err(other),
        }
    }

    /// Brings the session's filters in line with those that are wanted.
    async fn subscribe(&mut self, connection: &mut Connection) -> Result<(), Disconnect> {
        let wanted = self.filters.borrow_and_update().clone();
        let Subscriptions { filters: had, is_sure } = self.session.subscriptions.clone();
        // Only MQTT 5 can subscribe again without getting the retained messages again.
        let is_new = |filter: &&Filter| {
            connection.version == Version::V5 || !is_sure || !had.contains(filter)
        };
        let new: Vec<_> = wanted.iter().filter(is_new).cloned().collect();
        let is_dropped = |filter: &&Filter| wanted.iter().all(|other| other.topic != filter.topic);
        let dropped: Vec<_> = had.iter().filter(is_dropped).cloned().collect();
        self.remember([wanted.as_slice(), &dropped].concat(), is_sure && had == wanted);
        if !dropped.is_empty() {
            let topics: Vec<_> = dropped.iter().map(|filter| filter.topic.as_str()).collect();
            connection.send(&wire::unsubscribe(connection.version, &topics)).await?;
        }
        if new.is_empty() {
            self.remember(wanted, true);
            self.note_ready();
            return Ok(());
        }
        connection.send(&wire::subscribe(connection.version, &new)).await?;
        connection.asked = Some((new, wanted));
        Ok(())
    }

    fn subscribed(
        &mut self,
        asked: &[Filter],
        wanted: Vec<Filter>,
        codes: &[u8],
    ) -> Result<(), Disconnect> {
        let mut is_sure = true;
        for (Filter { topic, qos }, &code) in
            asked.iter().zip(codes).filter(|(filter, code)| **code > 2 || **code < filter.qos)
        {
            if code < *qos {
                let reason = format!("it grants only QoS 0 for `{topic}`");
                self.warn(&reason, "messages are read, but a restart may lose some");
                continue;
            }
            let reason = format!("it refuses `{topic}`: {}", wire::reason(code));
            let help = "check the broker's access rules";
            if !self.was_ready {
                return Err(Disconnect::Permanent(reason, help));
            }
            self.warn(&reason, help);
            is_sure = false;
        }
        self.remember(wanted, is_sure);
        self.note_ready();
        Ok(())
    }

    /// Takes the whole packets that were read. Gives the messages, and what acknowledges them.
    fn take(&mut self, connection: &mut Connection) -> Result<(Vec<Message>, Vec<u8>), Disconnect> {
        let mut messages = Vec::new();
        let mut packets = Vec::new();
        let origin = BROKER.into();
        let received = now();
        while let Some(packet) = connection.decoder.next()? {
            match packet {
                Packet::Message { id, topic, payload: bytes, is_cut } => {
                    let content =
                        if is_cut { Content::Truncated } else { Content::Payload(Format::Mqtt) };
                    messages.push(Message {
                        topic: Some(String::from_utf8_lossy(&topic).into()),
                        ..Message::new(&origin, content, bytes, received)
                    });
                    if let Some(id) = id {
                        wire::acknowledge(&mut packets, id);
                    }
                }
                Packet::Subscribed(codes) => {
                    let (asked, wanted) = connection.asked.take().ok_or(Malformed)?;
                    self.subscribed(&asked, wanted, &codes)?;
                }
                Packet::Disconnected(code) => {
                    return Err(Disconnect::Transient(wire::reason(code)));
                }
                Packet::Connected { .. } => return Err(Malformed.into()),
                Packet::Unsubscribed | Packet::Pong => {}
            }
        }
        Ok((messages, packets))
    }

    async fn relay(
        &mut self,
        mut connection: Connection,
        keep_alive: Duration,
    ) -> Result<(), Disconnect> {
        self.subscribe(&mut connection).await?;
        // A packet id is good only on this connection, and so is this channel.
        let (receipts, mut acknowledgements) = unbounded_channel::<Vec<u8>>();
        let mut pings = interval_at(Instant::now() + keep_alive / 2, keep_alive / 2);
        let mut last_read = Instant::now();
        let mut waiting = None;
        let is_stopping = self.outlet.is_stopping.clone();
        let mut stop = std::pin::pin!(stopped(&is_stopping));
        loop {
            if waiting.is_none() {
                waiting =
                    Some(self.take(&mut connection)?).filter(|(messages, _)| !messages.is_empty());
            }
            let needed =
                waiting.as_ref().map(|(messages, _)| messages.iter().map(memory_of).sum::<usize>());
            let permit = Arc::clone(&self.budget)
                .acquire_many_owned(needed.unwrap_or(0).min(QUEUE_BYTES) as u32);
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(mut packets) = acknowledgements.recv() => {
                    while let Ok(mut more) = acknowledgements.try_recv() {
                        packets.append(&mut more);
                    }
                    connection.send(&packets).await?;
                }
                _ = pings.tick() => {
                    if needed.is_none() && last_read.elapsed() > keep_alive * 3 / 2 {
                        return Err(silence());
                    }
                    connection.send(&wire::PING).await?;
                }
                Ok(()) = self.filters.changed(), if connection.asked.is_none() => {
                    self.subscribe(&mut connection).await?;
                }
                Ok(permit) = permit, if needed.is_some() => {
                    let (messages, packets) = waiting.take().unwrap_or_default();
                    self.outlet.send(messages, Sender::Broker(receipts.clone(), packets), permit);
                    last_read = Instant::now();
                }
                read = connection.read(), if needed.is_none() => {
                    read?;
                    last_read = Instant::now();
                }
            }
        }
        drop(receipts);
        connection.close(acknowledgements).await
    }
}
