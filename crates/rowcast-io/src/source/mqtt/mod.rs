//! An MQTT subscriber, which connects again for as long as the service runs.

mod connection;
mod session;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBackoff;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsConnector;

pub(crate) use session::MqttSession;

use super::inbox::{Outlet, stopped};
use crate::model::{Error, Result};
use crate::system::backoff;
use crate::system::tls::Trust;
use wire::Version;

/// Past this, the socket is not read until earlier messages are durable.
const QUEUE_BYTES: usize = 8 << 20;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A broker, and how to get in.
#[derive(Clone, Default)]
pub struct Broker {
    /// A name or an address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// With this, TLS is used.
    pub trust: Option<Trust>,
    /// The user's name.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<String>,
    /// In place of the store's own.
    pub client_id: Option<String>,
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = if self.trust.is_some() { "mqtts" } else { "mqtt" };
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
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
    tls: Option<TlsConnector>,
    session: MqttSession,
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
        filters: watch::Receiver<Vec<Filter>>,
        outlet: Outlet,
    ) -> Result<Self> {
        let config = broker.trust.as_ref().map(Trust::config).transpose()?;
        let tls = config.map(|config| Arc::new(config).into());
        let budget = Arc::new(Semaphore::new(QUEUE_BYTES));
        let source = outlet.metrics.add_source(broker.to_string());
        Ok(Self {
            broker,
            tls,
            session,
            filters,
            outlet,
            budget,
            source,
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
            if self.last_failure.as_ref().is_none_or(|said| help.is_some() && *said != reason) {
                self.warn(&reason, help.unwrap_or("it is tried again"));
                self.last_failure = Some(reason);
            }
            let wait = self.waits.next().unwrap_or(LONGEST_WAIT);
            if tokio::time::timeout(wait, stopped(&self.outlet.is_stopping)).await.is_ok() {
                return Ok(());
            }
        }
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
