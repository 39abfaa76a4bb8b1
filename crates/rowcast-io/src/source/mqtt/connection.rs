//! One connection to a broker, up to its CONNACK.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::wire::{self, Decoder, Malformed, Packet, Version};
use super::{Disconnect, Subscriber};
use crate::model::Error;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 128 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    pub decoder: Decoder,
    pub version: Version,
    pub keep_alive: Duration,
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

pub(super) fn silence() -> Disconnect {
    Disconnect::Transient("it does not answer".to_owned())
}

impl Connection {
    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Disconnect> {
        let write = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        Ok(timeout(3 * TIMEOUT, write).await.map_err(|_| silence())??)
    }

    pub async fn read(&mut self) -> Result<(), Disconnect> {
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

    /// Lets the broker read a last packet before the socket closes.
    pub async fn close(mut self, farewell: &[u8]) -> Result<(), Disconnect> {
        self.send(farewell).await?;
        _ = timeout(TIMEOUT / 10, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
        Ok(())
    }
}

impl Subscriber {
    /// Unless it `keeps_session`, any session that the broker has is ended.
    pub(super) async fn open(
        &mut self,
        version: Version,
        keeps_session: bool,
    ) -> Result<Connection, Disconnect> {
        let password = self.broker.current_password().map_err(|error| {
            Disconnect::Permanent(error.to_string(), "check --mqtt-password-file")
        })?;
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
        let keep_alive = Duration::from_secs(wire::KEEP_ALIVE_SECONDS.into());
        let mut connection = Connection { stream, decoder, version, keep_alive };

        // The broker may now start an empty session, and a kill may come before it has the filters.
        let was_sure = self.session.subscriptions.is_sure;
        if version == Version::V3 {
            self.remember(|subscriptions| subscriptions.is_sure = false);
        }
        let user = self.broker.user.as_deref();
        let packet =
            wire::connect(version, user, password.as_deref(), &self.session.id, keeps_session);
        connection.send(&packet).await?;
        match connection.packet().await {
            Ok(Packet::Connected { code: 0, has_session, keep_alive, expiry }) => {
                if keeps_session {
                    self.resume(has_session, was_sure, expiry);
                }
                let seconds = keep_alive.filter(|&seconds| seconds > 0);
                connection.keep_alive = seconds
                    .map_or(connection.keep_alive, |seconds| Duration::from_secs(seconds.into()));
                Ok(connection)
            }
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

    /// Takes in what the broker has said of the session.
    fn resume(&mut self, has_session: bool, was_sure: bool, expiry: Option<u32>) {
        let metrics = &self.outlet.metrics;
        if !has_session && !self.session.subscriptions.granted.is_empty() {
            let help = "what was published while rowcast was away is lost: turn on the broker's \
                        persistence, and let sessions last";
            tracing::warn!(help, "{} has lost the session", self.broker);
            metrics.sessions_lost.get_or_create(&self.labels()).inc();
        }
        if let Some(seconds) = expiry.filter(|&seconds| seconds < u32::MAX)
            && metrics.sessions_shortened.get_or_create(&self.labels()).inc() == 0
        {
            let help =
                "a longer outage loses messages: raise the broker's limit on a session's expiry";
            tracing::warn!(help, "{} keeps the session for only {seconds} seconds", self.broker);
        }
        self.in_flight.resume(has_session);
        self.remember(|subscriptions| match has_session {
            true => subscriptions.is_sure = was_sure,
            false => *subscriptions = Default::default(),
        });
    }
}
