//! An MQTT subscriber, which connects again for as long as the service runs.

mod connection;
mod inflight;
mod overlap;
mod rebirth;
mod relay;
mod session;
mod subscribe;
mod websocket;
mod wire;

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use backon::ExponentialBackoff;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

pub(crate) use rebirth::Rebirths;
pub(crate) use session::MqttSession;

use super::inbox::{Outlet, stopped};
use crate::model::{Error, Packet, Result};
use crate::system::backoff;
use crate::system::metrics::Labels;
use crate::system::tls::{Check, Tls, Trust};
use connection::{TIMEOUT, silence};
use inflight::InFlight;
use relay::Relay;
use wire::Version;

/// Past this, the socket is not read until earlier messages are durable.
const QUEUE_BYTES: usize = 8 << 20;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A connection that has lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(2);

/// A broker, and how to get in.
#[derive(Clone, Default)]
pub struct Broker {
    /// A name or an address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// With this, TLS is used.
    pub trust: Option<Trust>,
    /// With this, MQTT goes over a WebSocket. It may have a query.
    pub websocket_path: Option<String>,
    /// The user's name.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<String>,
    /// A file that holds it, and wins. It is read again at each connection.
    pub password_file: Option<PathBuf>,
    /// In place of the store's own.
    pub client_id: Option<String>,
}

impl Broker {
    fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    fn tls(&self) -> Result<Option<Tls>> {
        self.trust.as_ref().map(|trust| trust.load(Check::HostAsMosquitto, &[], "")).transpose()
    }

    fn current_password(&self) -> Result<Option<String>> {
        let Some(path) = &self.password_file else { return Ok(self.password.clone()) };
        crate::system::read_secret(path).map(Some)
    }
}

/// Without any path, whose query may hold a secret.
impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.websocket_path.is_some() { "ws" } else { "mqtt" };
        write!(f, "{scheme}{}://{}", if self.trust.is_some() { "s" } else { "" }, self.address())
    }
}

/// One subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// With its wildcards.
    pub topic: String,
    /// 0 or 1.
    pub qos: u8,
}

/// Why a connection ended.
enum Disconnect {
    /// The other version of the protocol may be taken.
    Unanswered(String),
    Transient(String),
    /// Trying again does not mend it, but this may.
    Permanent(String, &'static str),
}

pub(crate) struct Subscriber {
    broker: Broker,
    session: MqttSession,
    in_flight: InFlight,
    /// It only takes what the broker holds, and then ends its session.
    pub leaves: bool,
    /// If this is set when the service stops, it leaves its share to the rest of its group.
    pub has_peers: Arc<AtomicBool>,
    pub rebirths: Option<Rebirths>,
    /// It has no filters, and its broker holds nothing for it.
    is_drained: bool,
    /// It subscribes to more than its filters take, and drops the rest.
    is_widened: bool,
    /// Why the broker refuses a filter.
    refusal: Option<String>,
    filters: watch::Receiver<Vec<Filter>>,
    outlet: Outlet,
    budget: Arc<Semaphore>,
    /// Its place among the metrics' sources.
    source: usize,
    was_ready: bool,
    /// What was last said of its failure.
    last_failure: Option<String>,
    waits: ExponentialBackoff,
}

impl Subscriber {
    pub fn new(
        broker: Broker,
        session: MqttSession,
        unconfirmed: VecDeque<Packet>,
        filters: watch::Receiver<Vec<Filter>>,
        outlet: Outlet,
    ) -> Result<Self> {
        broker.tls()?;
        let budget = Arc::new(Semaphore::new(QUEUE_BYTES));
        let source = outlet.metrics.add_source(broker.to_string());
        Ok(Self {
            broker,
            is_widened: false,
            session,
            filters,
            outlet,
            budget,
            source,
            in_flight: InFlight::new(unconfirmed),
            leaves: false,
            has_peers: Arc::default(),
            rebirths: None,
            is_drained: false,
            refusal: None,
            was_ready: false,
            last_failure: None,
            waits: backoff(FIRST_WAIT, LONGEST_WAIT),
        })
    }

    /// Ends when the service stops, or if the broker refuses it from the start.
    pub async fn run(mut self) -> Result<()> {
        loop {
            let ended = match self.run_connection(Version::V5).await {
                Err(Disconnect::Unanswered(_)) => self.run_connection(Version::V3).await,
                other => other,
            };
            self.outlet.metrics.set_connected(self.source, false);
            let (reason, help) = match ended {
                Ok(()) => return Ok(()),
                Err(Disconnect::Permanent(reason, help)) if !self.was_ready => {
                    return Err(self.failure(&reason, help));
                }
                Err(Disconnect::Permanent(reason, help)) => (reason, Some(help)),
                Err(Disconnect::Unanswered(reason) | Disconnect::Transient(reason)) => {
                    (reason, None)
                }
            };
            self.outlet
                .metrics
                .set_source_failure(self.source, self.failure(&reason, "").to_string());
            if self.last_failure.as_ref().is_none_or(|said| help.is_some() && *said != reason) {
                self.warn(&reason, help.unwrap_or("it is tried again"));
                self.last_failure = Some(reason);
            }
            let wait = self.waits.next().unwrap_or(LONGEST_WAIT);
            if timeout(wait, stopped(&self.outlet.is_stopping)).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Ends well only when the service stops, or it has left.
    async fn run_connection(&mut self, version: Version) -> std::result::Result<(), Disconnect> {
        let is_stopping = self.outlet.is_stopping.clone();
        let started = Instant::now();
        let opening = timeout(TIMEOUT, self.open(version, self.session.is_persistent()));
        let mut connection = tokio::select! {
            opened = opening => opened.map_err(|_| silence())??,
            () = stopped(&is_stopping) => return Ok(()),
        };
        let mut ended = Relay::run(self, &mut connection).await;
        if ended.is_ok() && self.leaves && self.is_drained {
            ended = self.end_session(connection).await;
        } else if ended.is_ok() {
            ended = connection.close(&wire::DISCONNECT).await;
        }
        if started.elapsed() > STEADY {
            self.waits = backoff(FIRST_WAIT, LONGEST_WAIT);
        }
        ended.or_else(|disconnect| if *is_stopping.borrow() { Ok(()) } else { Err(disconnect) })
    }

    async fn end_session(
        &mut self,
        connection: connection::Connection,
    ) -> std::result::Result<(), Disconnect> {
        if connection.version == Version::V5 {
            connection.close(&wire::END_SESSION).await?;
        } else {
            connection.close(&wire::DISCONNECT).await?;
            let clean =
                timeout(TIMEOUT, self.open(Version::V3, false)).await.map_err(|_| silence())??;
            clean.close(&wire::DISCONNECT).await?;
        }
        self.remember(|subscriptions| *subscriptions = Default::default());
        tracing::info!("ended the session at {}", self.broker);
        Ok(())
    }

    fn labels(&self) -> Labels {
        vec![("source", self.broker.to_string())]
    }

    fn failure(&self, reason: &str, help: &str) -> Error {
        Error::new(format!("cannot read from {}: {reason}", self.broker), help)
    }

    fn warn(&self, reason: &str, help: &str) {
        self.failure(reason, help).warn(help);
    }

    fn note_ready(&mut self) {
        self.was_ready = true;
        self.outlet.metrics.set_connected(self.source, true);
        if self.last_failure.take().is_some() {
            tracing::info!("connected to {}", self.broker);
        }
    }
}
