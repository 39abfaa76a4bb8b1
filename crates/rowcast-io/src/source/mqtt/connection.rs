//! One connection to a broker, up to its CONNACK.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;

use super::websocket::WebSocket;
use super::wire::{self, Decoder, Malformed, Packet, READ_BYTES, Version};
use super::{Broker, Disconnect, Subscriber};
use crate::model::Error;
use crate::system::tls;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const TLS_HELP: &str =
    "check the port, the broker's name, and --mqtt-ca, --mqtt-cert and --mqtt-key";

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    websocket: Option<WebSocket>,
    pub decoder: Decoder,
    /// The broker can mark a message with the subscriptions that brought it.
    pub has_identifiers: bool,
    pub version: Version,
    pub keep_alive: Duration,
}

impl From<io::Error> for Disconnect {
    fn from(error: io::Error) -> Self {
        match tls::fault_in(&error) {
            Some(fault) => Self::Permanent(format!("TLS has failed: {fault}"), TLS_HELP),
            None => Self::Transient(Error::reason(&error)),
        }
    }
}

impl From<Malformed> for Disconnect {
    fn from(_: Malformed) -> Self {
        Self::Permanent(
            "its answer is not MQTT".to_owned(),
            "check the port; for TLS, write mqtts://, and for WebSockets ws://",
        )
    }
}

pub(super) fn silence() -> Disconnect {
    Disconnect::Transient("it does not answer".to_owned())
}

async fn connect(broker: &Broker) -> Result<Box<dyn Stream>, Disconnect> {
    let tls = broker.tls().map_err(|error| Disconnect::Permanent(error.to_string(), TLS_HELP))?;
    let socket = TcpStream::connect((broker.host.as_str(), broker.port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let mut settings = tls.connector.configure().map_err(io::Error::other)?;
    tls.prepare(&mut settings, &broker.host);
    let stream =
        settings.into_ssl(&broker.host).and_then(|session| SslStream::new(session, socket));
    let mut stream = stream.map_err(io::Error::other)?;
    let shaken = Pin::new(&mut stream).connect().await;
    if let Some(cause) = tls.take_refusal() {
        return Err(Disconnect::Permanent(cause, TLS_HELP));
    }
    shaken.map_err(|error| error.into_io_error().unwrap_or_else(io::Error::other))?;
    Ok(Box::new(stream))
}

impl Connection {
    pub async fn send(&mut self, packets: &[u8]) -> Result<(), Disconnect> {
        let frames = self.websocket.as_mut().map(|websocket| websocket.wrap(packets));
        self.write(frames.as_deref().unwrap_or(packets)).await
    }

    async fn upgrade(&mut self, broker: &Broker, path: &str) -> Result<(), Disconnect> {
        let (websocket, request) = WebSocket::new(broker, path);
        self.websocket = Some(websocket);
        self.write(request.as_bytes()).await?;
        while !self.websocket.as_ref().is_some_and(WebSocket::is_open) {
            self.read().await?;
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Disconnect> {
        let write = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        Ok(timeout(3 * TIMEOUT, write).await.map_err(|_| silence())??)
    }

    pub async fn read(&mut self) -> Result<(), Disconnect> {
        let buffer = match &mut self.websocket {
            Some(websocket) => &mut websocket.incoming,
            None => &mut self.decoder.buffer,
        };
        if buffer.capacity() - buffer.len() < READ_BYTES / 8 {
            buffer.reserve(READ_BYTES);
        }
        match self.stream.read_buf(buffer).await? {
            0 => Err(Disconnect::Transient("it has closed the connection".to_owned())),
            _ => self
                .websocket
                .as_mut()
                .map_or(Ok(()), |it| it.unwrap_into(&mut self.decoder.buffer)),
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
        let stream = connect(&self.broker).await?;
        let decoder = Decoder::new(version, self.outlet.max_message_bytes);
        let keep_alive = Duration::from_secs(wire::KEEP_ALIVE_SECONDS.into());
        let mut connection = Connection {
            stream,
            websocket: None,
            decoder,
            has_identifiers: false,
            version,
            keep_alive,
        };
        if let Some(path) = &self.broker.websocket_path {
            connection.upgrade(&self.broker, path).await?;
        }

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
            Ok(Packet::Connected { code: 0, has_session, keep_alive, expiry, has_identifiers }) => {
                connection.has_identifiers = has_identifiers;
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
