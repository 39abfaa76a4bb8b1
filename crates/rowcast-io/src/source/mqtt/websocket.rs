//! The client's side of a WebSocket (RFC 6455), as a stream of bytes.
//!
//! The WebSocket crates give a frame only when it is whole, and a broker may put a message of any size
//! into one. Here a frame's bytes are passed on as they come, so a message over the limit is still cut.

use bytes::{Buf, BufMut, BytesMut};
use openssl::base64::encode_block;

use super::{Broker, Disconnect};

const ACCEPTANCE_SALT: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const LONGEST_ANSWER: usize = 64 << 10;
const LONGEST_CONTROL: u64 = 125;
const IS_FINAL: u8 = 0x80;
const IS_MASKED: u8 = 0x80;

const CONTINUATION: u8 = 0;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

pub(super) struct WebSocket {
    /// What has been read, and is not unwrapped yet.
    pub incoming: BytesMut,
    /// The frames that answer pings.
    pub owed: Vec<u8>,
    /// The key of the handshake, until that is answered.
    key: Option<String>,
    /// What is still to come of the current frame's data.
    left: u64,
}

fn random() -> [u8; 16] {
    uuid::Uuid::new_v4().into_bytes()
}

fn not_websocket(cause: String) -> Disconnect {
    Disconnect::Permanent(cause, "check the port and the path; for TLS, write wss://")
}

fn frame(kind: u8, data: &[u8]) -> Vec<u8> {
    let mut bytes = vec![IS_FINAL | kind];
    match data.len() {
        length @ ..126 => bytes.put_u8(IS_MASKED | length as u8),
        length @ 126..0x10000 => {
            bytes.put_u8(IS_MASKED | 126);
            bytes.put_u16(length as u16);
        }
        length => {
            bytes.put_u8(IS_MASKED | 127);
            bytes.put_u64(length as u64);
        }
    }
    let mask = &random()[..4];
    bytes.put(mask);
    bytes.extend(data.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    bytes
}

/// The kind and the length of the frame that starts here. `None` if more must be read.
fn header(bytes: &mut &[u8]) -> Option<(u8, u64)> {
    let kind = bytes.try_get_u8().ok()? & !IS_FINAL;
    let length = match bytes.try_get_u8().ok()? {
        126 => bytes.try_get_u16().ok()?.into(),
        127 => bytes.try_get_u64().ok()?,
        length @ ..126 => length.into(),
        // A server masks nothing.
        _ => return Some((u8::MAX, 0)),
    };
    Some((kind, length))
}

impl WebSocket {
    /// Also gives the request that opens it.
    pub fn new(broker: &Broker, path: &str) -> (Self, String) {
        let key = encode_block(&random());
        let usual_port = if broker.trust.is_some() { ":443" } else { ":80" };
        let address = broker.address();
        let host = address.strip_suffix(usual_port).unwrap_or(&address);
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"
        );
        (Self { incoming: BytesMut::new(), owed: Vec::new(), key: Some(key), left: 0 }, request)
    }

    pub fn is_open(&self) -> bool {
        self.key.is_none()
    }

    /// What is to be sent for some data, with the frames that it owes.
    pub fn wrap(&mut self, data: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.owed);
        if !data.is_empty() {
            bytes.extend(frame(BINARY, data));
        }
        bytes
    }

    fn take_answer(&mut self) -> Result<(), Disconnect> {
        let Some(key) = &self.key else { return Ok(()) };
        if self.incoming.len() > LONGEST_ANSWER
            || !self.incoming.iter().zip(b"HTTP/").all(|(a, b)| a == b)
        {
            return Err(not_websocket("its answer is not HTTP".to_owned()));
        }
        let Some(end) = memchr::memmem::find(&self.incoming, b"\r\n\r\n") else { return Ok(()) };
        let answer = self.incoming.split_to(end + 4);
        let answer = String::from_utf8_lossy(&answer);
        let proof = encode_block(&openssl::sha::sha1(format!("{key}{ACCEPTANCE_SALT}").as_bytes()));
        match answer.split_whitespace().nth(1).and_then(|status| status.parse().ok()).unwrap_or(0) {
            101 if answer.contains(&proof) => self.key = None,
            status @ (408 | 429 | 500..600) => {
                return Err(Disconnect::Transient(format!("it answers with HTTP {status}")));
            }
            status => {
                return Err(not_websocket(format!(
                    "it opens no WebSocket, and answers with HTTP {status}"
                )));
            }
        }
        Ok(())
    }

    /// Moves the data that has come to `out`.
    pub fn unwrap_into(&mut self, out: &mut BytesMut) -> Result<(), Disconnect> {
        self.take_answer()?;
        while self.is_open() {
            let passed = self.left.min(self.incoming.len() as u64);
            out.extend_from_slice(&self.incoming.split_to(passed as usize));
            self.left -= passed;
            let mut rest = &self.incoming[..];
            let Some((kind, length)) = header(&mut rest) else { break };
            match kind {
                CONTINUATION | BINARY => self.left = length,
                PING | PONG if length <= LONGEST_CONTROL => {
                    let Some(data) = rest.split_off(..length as usize) else { break };
                    if kind == PING {
                        self.owed = frame(PONG, data);
                    }
                }
                // What came before it is still read, and the socket's end follows.
                CLOSE if !out.is_empty() => break,
                CLOSE => {
                    return Err(Disconnect::Transient("it has closed the connection".to_owned()));
                }
                _ => return Err(not_websocket("its WebSocket does not carry MQTT".to_owned())),
            }
            self.incoming.advance(self.incoming.len() - rest.len());
        }
        Ok(())
    }
}

#[test]
fn data_comes_through_in_any_pieces_and_a_ping_is_answered() {
    // RFC 6455, 1.3 and 5.7.
    let answer = b"HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";
    let long = [&b"\x82\x7f\0\0\0\0\0\x01\0\0"[..], &[b'x'; 0x10000]].concat();
    let stream = [&answer[..], b"\x02\x03Hel\x89\x02hi\x80\x02lo", &long].concat();
    for step in [1, 7, 4096] {
        let key = Some("dGhlIHNhbXBsZSBub25jZQ==".to_owned());
        let mut socket = WebSocket { incoming: BytesMut::new(), owed: Vec::new(), key, left: 0 };
        let mut data = BytesMut::new();
        for piece in stream.chunks(step) {
            socket.incoming.extend_from_slice(piece);
            assert!(socket.unwrap_into(&mut data).is_ok());
        }
        assert_eq!(data, [&b"Hello"[..], &[b'x'; 0x10000]].concat());
        let pong = socket.wrap(&[]);
        assert_eq!([pong[0], pong[1], pong[6] ^ pong[2], pong[7] ^ pong[3]], *b"\x8a\x82hi");
    }
}
