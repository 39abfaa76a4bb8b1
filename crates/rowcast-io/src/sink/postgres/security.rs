//! Whether a connection is encrypted, and what is checked, by libpq's rules for `sslmode`.

use std::path::PathBuf;

use postgres::config::SslMode;

use super::settings::{Settings, in_home};
use crate::model::{Error, Result};
use crate::system::tls::{Check, Tls, Trust};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(super) struct Security {
    mode: Mode,
    /// `None` for the system's.
    authority: Option<PathBuf>,
    revocations: Vec<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    passphrase: String,
    pub names_server: bool,
}

impl Security {
    /// Takes its own out of the settings. An error is the end of a sentence.
    pub fn take(settings: &mut Settings) -> std::result::Result<Self, &'static str> {
        let named = settings.take("sslrootcert");
        let is_system = named.as_deref() == Some("system");
        let mode = match settings.take("sslmode").as_deref() {
            Some("verify-full") => Mode::VerifyFull,
            None if is_system => Mode::VerifyFull,
            _ if is_system => return Err("`sslrootcert=system` needs `sslmode=verify-full`"),
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            None | Some("prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some(_) => {
                return Err(
                    "`sslmode` is none of disable, allow, prefer, require, verify-ca and verify-full",
                );
            }
        };
        if settings.take("gssencmode").is_some_and(|mode| mode == "require") {
            return Err("it requires GSSAPI, which rowcast lacks");
        }
        let usual = |name: &str| in_home(&format!(".postgresql/{name}"));
        let authority = named.map(PathBuf::from).or_else(|| usual("root.crt")).unwrap_or_default();
        let mut file = |keyword| settings.take(keyword).map(PathBuf::from);
        let mut revocations = Vec::from_iter(file("sslcrl").into_iter().chain(file("sslcrldir")));
        if revocations.is_empty() {
            revocations.extend(usual("root.crl"));
        }
        Ok(Self {
            mode,
            authority: (!is_system).then_some(authority),
            revocations,
            certificate: file("sslcert").or_else(|| usual("postgresql.crt")),
            key: file("sslkey").or_else(|| usual("postgresql.key").filter(|key| key.exists())),
            passphrase: settings.take("sslpassword").unwrap_or_default(),
            names_server: settings.take("sslsni").is_none_or(|value| value != "0"),
        })
    }

    /// The ways to connect, in the order in which they are tried.
    pub fn attempts(&self) -> &'static [SslMode] {
        match self.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        }
    }

    /// A file that is not there is passed over. If that of the authorities is, every mode checks them.
    pub fn tls(&self) -> Result<Tls> {
        let absent = self.authority.as_ref().filter(|file| !file.exists());
        let check = match (absent, self.mode) {
            (Some(file), Mode::VerifyCa | Mode::VerifyFull) => {
                let message = format!(
                    "there is no {} to check the server's certificate with",
                    file.display()
                );
                let help = "name its authority's file in `sslrootcert`, or for a public one add `sslrootcert=system`";
                return Err(Error::new(message, help));
            }
            (Some(_), _) => Check::Nothing,
            (None, Mode::VerifyFull) => Check::HostAsLibpq,
            (None, _) => Check::Authority,
        };
        let certificate = self.certificate.clone().filter(|file| file.exists());
        let identity = certificate.map(|file| (file.clone(), self.key.clone().unwrap_or(file)));
        let revocations =
            Vec::from_iter(self.revocations.iter().filter(|path| path.exists()).cloned());
        Trust { authority: self.authority.clone(), identity, alpn: None }.load(
            check,
            &revocations,
            &self.passphrase,
        )
    }
}
