//! A PostgreSQL server's URL, read as `psql` would, and the way to a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::config::{Host, SslMode};
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::model::{Error, ErrorKind, Result};
use crate::system::tls::Trust;

pub(super) const CHANGE_TABLE: &str =
    "change the table, declare the column's type in the policy, or pass --table";

/// A database, and how to get in. It shows no secret.
#[derive(Clone)]
pub(crate) struct Server {
    config: Arc<Config>,
    trust: Trust,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Server {
    /// `None` if the text is no such URL. Errors do not repeat it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let wrong = |why: String| {
            let help = "write it as postgres://USER@HOST:PORT/DATABASE?sslmode=verify-full; a \
                        password goes in PGPASSWORD";
            Error::new(format!("the PostgreSQL URL cannot be used: {why}"), help)
        };
        let is_keyword = |setting: &str| {
            ["host=", "dbname=", "password="].iter().any(|key| setting.starts_with(key))
        };
        match text.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {}
            Some(("postgres" | "postgresql", _)) => {
                return Err(wrong("it lacks a slash".to_owned()));
            }
            _ if text.contains(' ') && text.split(' ').any(is_keyword) => {
                return Err(wrong("it is a list of keywords".to_owned()));
            }
            _ => return Ok(None),
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let is_in_password = |start: &str| start.contains('@') && !start.contains('=');
        if base.matches('@').count() > 1
            || query.split_inclusive('@').next().is_some_and(is_in_password)
        {
            return Err(wrong(
                "`@` and `?` in a user or a password must be written %40 and %3F".to_owned(),
            ));
        }
        let (of_tls, others): (Vec<_>, Vec<_>) =
            query.split('&').filter(|pair| !pair.is_empty()).partition(|pair| {
                matches!(
                    pair.split('=').next(),
                    Some("sslmode" | "sslrootcert" | "sslcert" | "sslkey")
                )
            });
        let option = |name: &str| {
            let stated =
                of_tls.iter().rev().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            stated
                .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
                .or_else(|| variable(&format!("PG{}", name.to_uppercase())))
        };
        let whole = if others.is_empty() {
            base.to_owned()
        } else {
            format!("{base}?{}", others.join("&"))
        };
        let mut config: Config = whole.parse().map_err(|error| wrong(cause(&error)))?;
        let (mode, is_verified) = match option("sslmode").as_deref() {
            Some("disable") => (SslMode::Disable, false),
            None | Some("allow" | "prefer") => (SslMode::Prefer, false),
            Some("require") => (SslMode::Require, option("sslrootcert").is_some()),
            Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some(_) => {
                return Err(wrong(
                    "`sslmode` is none of disable, prefer, require and verify-full".to_owned(),
                ));
            }
        };
        config.ssl_mode(mode).keepalives_idle(Duration::from_secs(30));
        config.keepalives_interval(Duration::from_secs(10)).keepalives_retries(3);
        let timeout = config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(10));
        let name = config.get_application_name().unwrap_or("rowcast").to_owned();
        config.connect_timeout(timeout).application_name(&name);
        if config.get_hosts().is_empty() {
            config.host(&variable("PGHOST").unwrap_or_else(|| "localhost".to_owned()));
        }
        if let Some(port) = variable("PGPORT").filter(|_| config.get_ports().is_empty()) {
            config.port(port.parse().map_err(|_| wrong("PGPORT is no port".to_owned()))?);
        }
        if config.get_user().is_none()
            && let Some(user) = variable("PGUSER")
        {
            config.user(&user);
        }
        if config.get_dbname().is_none()
            && let Some(name) = variable("PGDATABASE")
        {
            config.dbname(&name);
        }
        if config.get_password().is_none()
            && let Some(password) = variable("PGPASSWORD")
        {
            config.password(&password);
        }
        let authority =
            option("sslrootcert").filter(|path| path != "system" && is_verified).map(Into::into);
        let identity = option("sslcert")
            .map(|path| (path.clone().into(), option("sslkey").unwrap_or(path).into()));
        Ok(Some(Self {
            config: Arc::new(config),
            trust: Trust { authority, identity, takes_any: !is_verified },
        }))
    }

    pub(super) fn connect(&self) -> Result<Client> {
        self.config
            .connect(MakeRustlsConnect::new(self.trust.config()?))
            .map_err(|error| self.failure(&error))
    }

    pub(super) fn failure(&self, error: &postgres::Error) -> Error {
        let failure = Error::unusable(self, &cause(error));
        let transient = |failure: Error, fix| {
            failure.with_help(fix).then_rerun().with_kind(ErrorKind::Transient)
        };
        let Some(state) = error.code().map(|code| code.code()) else {
            return match std::error::Error::source(error) {
                Some(cause) if !is_of_network(cause) => failure.with_help(
                    "check the password in PGPASSWORD, and `sslmode` and `sslrootcert` in the URL",
                ),
                _ => transient(failure, "check that the server is up"),
            };
        };
        match (state, state.get(..2).unwrap_or_default()) {
            ("3D000", _) => failure.with_help("make the database first, or check its name"),
            ("42501", _) => failure
                .with_help("grant the user CREATE on the database, and the use of its tables")
                .with_kind(ErrorKind::Refused),
            ("53100", _) => failure.with_help("make room on the server").then_rerun(),
            ("55P03" | "40P01" | "40001" | "25P03", _) => {
                transient(failure, "end what holds the table")
            }
            (_, "28") => failure.with_help("check the user, and the password in PGPASSWORD"),
            ("53300" | "57P01" | "57P02" | "57P03" | "57P04" | "57P05", _) | (_, "08") => {
                transient(failure, "check that the server is up")
            }
            // Unsupported, cardinality, data, constraints, dependents, definitions, limits and
            // triggers.
            (_, "0A" | "21" | "22" | "23" | "2B" | "42" | "44" | "54" | "P0") => {
                failure.with_help(CHANGE_TABLE).with_kind(ErrorKind::Refused)
            }
            _ => failure.with_help("see the server's log").then_rerun(),
        }
    }
}

/// Not of TLS, whose failures come wrapped as the socket's, nor of the settings.
fn is_of_network(cause: &(dyn std::error::Error + 'static)) -> bool {
    let is_of_tls =
        |error: &std::io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    cause.downcast_ref().is_some_and(|error| !is_of_tls(error))
}

pub(super) fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {}", Error::reason(source)),
        (None, None) => error.to_string(),
    }
}

impl Server {
    /// What tells the database from others, whoever the user is.
    pub fn address(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) if name.contains(':') => format!("[{name}]"),
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.to_string_lossy().replace('/', "%2F"),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!(
            "{host}:{port}/{}",
            self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
        )
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.config.get_user().map_or(String::new(), |user| format!("{user}@"));
        write!(f, "postgres://{user}{}", self.address())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
