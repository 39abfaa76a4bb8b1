//! Tests against real servers, which each test starts on loopback.

mod stores;

use std::net::{TcpListener, TcpStream};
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
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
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
        self.child.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }
}
