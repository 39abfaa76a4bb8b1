//! A running `rowcast serve`, and a plain HTTP client for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Sandbox, signal};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Its log is appended to `serve.log`.
pub struct Service {
    pub child: Child,
    ready: String,
}

impl Service {
    pub fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        Self::shell(sandbox, &format!("exec rowcast serve {arguments}"))
    }

    /// Runs a line of shell until it says that it is ready.
    #[track_caller]
    pub fn shell(sandbox: &Sandbox, line: &str) -> Self {
        let mut child = sandbox.shell(&format!("{line} 2>>serve.log")).spawn().unwrap();
        let mut ready = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut ready).unwrap();
        assert!(ready.starts_with("ready "), "{}", sandbox.read("serve.log"));
        Self { child, ready }
    }

    pub fn address(&self, name: &str) -> &str {
        self.ready
            .split_whitespace()
            .find_map(|field| field.strip_prefix(name)?.strip_prefix("=http://"))
            .unwrap()
    }

    /// `head` is a path, and any headers after it, a line each.
    pub fn post(&self, head: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        let (status, reply) = request(self.address("http"), "POST", head, body.as_ref()).unwrap();
        (status, serde_json::from_str(&reply).unwrap())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        request(self.address("metrics"), "GET", path, b"").unwrap()
    }

    /// Gives its exit status.
    pub fn end(&mut self, how: Signal) -> Option<i32> {
        signal(&self.child, how);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn request(address: &str, method: &str, head: &str, body: &[u8]) -> io::Result<(u16, String)> {
    let mut socket = TcpStream::connect(address)?;
    let mut lines = head.lines();
    let mut reply = String::new();
    let path = lines.next().unwrap();
    let length = body.len();
    let headers: String = lines.map(|line| format!("{line}\r\n")).collect();
    let head = format!(
        "{method} {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n"
    );
    socket.write_all(&[head.as_bytes(), body].concat())?;
    socket.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let status = head[9..12].parse().unwrap();
    assert!(status != 503 || path == "/healthz" || head.contains("retry-after: "), "{head}");
    Ok((status, body.to_owned()))
}

/// Reads a database until `is_done`, as another program would. Any failure fails the test.
pub fn keep_reading(sandbox: &Sandbox, is_done: impl Fn() -> bool) {
    while !is_done() {
        if sandbox.path("rowcast-data/d.db").exists() {
            sandbox.sql("d", "SELECT count(*) FROM sqlite_schema");
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
