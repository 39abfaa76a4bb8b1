//! A PostgreSQL server's URL, read as `psql` would, and the way to a connection.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use postgres::config::{Host, SslMode};
use postgres::{Client, Config, NoTls};
use postgres_openssl::MakeTlsConnector;

use super::security::Security;
use super::settings::{Settings, in_home, password_in};
use crate::model::{Error, ErrorKind, Result};
use crate::system::tls;

const LOGIN_HELP: &str =
    "check the password in PGPASSWORD, and `sslmode` and `sslrootcert` in the URL";
const DEFAULTS: [(&str, &str); 5] = [
    ("application_name", "rowcast"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "30"),
    ("keepalives_interval", "10"),
    ("keepalives_retries", "3"),
];

pub(super) const CHANGE_TABLE: &str =
    "change the table, declare the column's type in the policy, or pass --table";

/// A database, and how to get in. It shows no secret.
#[derive(Clone)]
pub(crate) struct Server {
    config: Arc<Config>,
    security: Arc<Security>,
    password_file: Option<PathBuf>,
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
        let url = match text.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => &rest[2..],
            Some(("postgres" | "postgresql", _)) => {
                return Err(wrong("it lacks a slash".to_owned()));
            }
            _ if text.contains(' ') && text.split(' ').any(is_keyword) => {
                return Err(wrong("it is a list of keywords".to_owned()));
            }
            _ => return Ok(None),
        };
        let mut settings = Settings::read(url).map_err(wrong)?;
        let security = Security::take(&mut settings).map_err(|why| wrong(why.to_owned()))?;
        let password_file =
            settings.take("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
        if !settings.has("hostaddr") {
            settings.set_if_unset("host", "localhost");
        }
        if let Some(count) = settings.take("keepalives_count") {
            settings.set_if_unset("keepalives_retries", &count);
        }
        for (keyword, value) in DEFAULTS {
            settings.set_if_unset(keyword, value);
        }
        let config = settings.to_text().parse().map_err(|error| wrong(cause(&error)))?;
        Ok(Some(Self { config: Arc::new(config), security: Arc::new(security), password_file }))
    }

    /// From a file that only its owner may read. It is read for each connection, and so may change.
    fn stored_password(&self) -> Option<String> {
        let file = self.password_file.as_ref()?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
            return None;
        }
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name,
            _ => "localhost",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432).to_string();
        let user =
            self.config.get_user().map(str::to_owned).or_else(|| std::env::var("USER").ok())?;
        let database = self.config.get_dbname().unwrap_or(&user);
        password_in(&std::fs::read_to_string(file).ok()?, [host, &port, database, &user])
    }

    pub(super) fn connect(&self) -> Result<Client> {
        let mut config = Config::clone(&self.config);
        if config.get_password().is_none()
            && let Some(password) = self.stored_password()
        {
            config.password(password);
        }
        let hosts = config.get_hosts();
        let is_local = !hosts.is_empty() && !hosts.iter().any(|host| matches!(host, Host::Tcp(_)));
        let mut first_failure = None;
        for &mode in if is_local { &[SslMode::Disable] } else { self.security.attempts() } {
            match self.attempt(config.ssl_mode(mode)) {
                Ok(client) => return Ok(client),
                Err(error) if error.kind() == ErrorKind::Transient => {
                    return Err(first_failure.unwrap_or(error));
                }
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        Err(first_failure.unwrap_or_else(|| Error::bug("no way to connect was tried")))
    }

    fn attempt(&self, config: &Config) -> Result<Client> {
        if config.get_ssl_mode() == SslMode::Disable {
            return config.connect(NoTls).map_err(|error| self.failure(&error));
        }
        let tls = self.security.tls()?;
        let mut connector = MakeTlsConnector::new(tls.connector.clone());
        let same = tls.clone();
        let names_server = self.security.names_server;
        connector.set_callback(move |connection, host| {
            connection.set_use_server_name_indication(names_server);
            same.prepare(connection, host);
            Ok(())
        });
        config.connect(connector).map_err(|error| match tls.take_refusal() {
            Some(cause) => Error::unusable(self, &cause)
                .with_help("check the host, `sslrootcert` and `sslmode` in the URL"),
            None => self.failure(&error),
        })
    }

    pub(super) fn failure(&self, error: &postgres::Error) -> Error {
        let failure = Error::unusable(self, &cause(error));
        let transient = |failure: Error, fix| {
            failure.with_help(fix).then_rerun().with_kind(ErrorKind::Transient)
        };
        let Some(state) = error.code().map(|code| code.code()) else {
            return match (std::error::Error::source(error), tls::fault_in(error)) {
                (_, Some(fault)) => {
                    Error::unusable(self, &format!("TLS has failed: {fault}")).with_help(LOGIN_HELP)
                }
                (Some(cause), _) if !is_of_network(cause) => failure.with_help(LOGIN_HELP),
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

/// Not of the settings.
fn is_of_network(cause: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(cause), |cause| cause.source());
    causes.any(|cause| cause.is::<std::io::Error>() || cause.is::<openssl::ssl::Error>())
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
