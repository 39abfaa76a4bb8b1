//! Tests against real servers, which each test starts on loopback.

#[cfg(target_os = "linux")]
mod brokers;
mod destinations;
#[cfg(target_os = "linux")]
mod encoders;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(target_os = "linux")]
mod mqtt;
pub mod postgres;
mod postgres_rules;
mod stores;
#[cfg(target_os = "linux")]
mod tls;

use std::net::TcpStream;
use std::process::Child;

use rustix::process::Signal;

use crate::support::{Sandbox, signal, wait_until};

/// A server that ends with its test.
pub struct Server<'s> {
    sandbox: &'s Sandbox,
    line: String,
    pub port: u16,
    child: Option<Child>,
}

impl<'s> Server<'s> {
    /// Runs a line of shell, in which `$PORT` is a free port, until something listens there.
    pub fn start(sandbox: &'s Sandbox, line: &str) -> Self {
        let port = crate::service::free_port();
        let mut server = Self {
            sandbox,
            line: format!("PORT={port}; {line} >>server.log 2>&1"),
            port,
            child: None,
        };
        server.resume();
        server
    }

    pub fn resume(&mut self) {
        let child = self.child.insert(self.sandbox.shell(&self.line).spawn().unwrap());
        wait_until(|| {
            assert!(child.try_wait().unwrap().is_none(), "{}", self.sandbox.read("server.log"));
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    pub fn stop(&mut self, how: Signal) {
        if let Some(mut child) = self.child.take() {
            signal(&child, how);
            child.wait().unwrap();
        }
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        // After SIGKILL, their other processes would live on.
        self.stop(match &self.line {
            line if line.contains("postgres") => Signal::QUIT,
            line if line.contains("rabbitmq") => Signal::TERM,
            _ => Signal::KILL,
        });
    }
}

/// Makes `ca.pem`, and for `server` on loopback and `client` a `.pem` and a `.key`.
fn make_certificates(sandbox: &Sandbox) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    let ran = sandbox.sh(&format!(
        "{new} -subj /CN=ca -keyout ca.key -out ca.pem && for n in server client; do {new} {signed} -subj /CN=$n -keyout $n.key -out $n.pem; done"
    ));
    assert_eq!(ran.status, 0, "{ran:?}");
}

/// One of 200,000 messages. A column appears every 20,000, and `v` goes from integers to floats to text.
fn widening(n: u32) -> String {
    let value = match n {
        ..70_000 => n.to_string(),
        70_000..140_000 => format!("{n}.5"),
        _ => format!("\"x{n}\""),
    };
    format!(r#"{{"c{}":true,"v":{value},"n":{n}}}"#, n / 20_000)
}

/// Counts the rows of those messages in which PostgreSQL has another value.
const CHANGED: &str = "SELECT count(*) FROM (SELECT n, to_jsonb(t) AS r FROM t) t \
    WHERE r -> ('c' || n / 20000) IS DISTINCT FROM 'true' OR coalesce(r ->> 'v__number', r ->> 'v__text', r ->> 'v') IS DISTINCT FROM \
    CASE WHEN n < 70000 THEN n::text WHEN n < 140000 THEN n || '.5' ELSE 'x' || n END";
