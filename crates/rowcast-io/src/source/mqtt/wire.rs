//! The packets that a subscriber sends and gets, in MQTT 5 and 3.1.1.
//!
//! The client crates hold every message whole, whatever its size. Here one that is over the limit is
//! cut as it passes.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{Broker, Filter};
use crate::model::KEPT_BYTES;

pub(super) const PING: [u8; 2] = [0xc0, 0];
pub(super) const DISCONNECT: [u8; 2] = [0xe0, 0];
pub(super) const KEEP_ALIVE_SECONDS: u16 = 30;
/// Of any other packet than a message.
const LONGEST_CONTROL: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V3 = 4,
    V5 = 5,
}

#[derive(Debug, PartialEq)]
pub(super) enum Packet {
    Connected {
        has_session: bool,
        code: u8,
        keep_alive: Option<u16>,
    },
    Message {
        id: Option<u16>,
        topic: Bytes,
        payload: Bytes,
        is_cut: bool,
    },
    /// A code for each filter.
    Subscribed(Bytes),
    Unsubscribed,
    Pong,
    Disconnected(u8),
}

#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![first], body.len());
    while length > 0x7f {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    [&bytes, body].concat()
}

fn put_text(body: &mut Vec<u8>, text: &str) {
    body.put_u16(text.len() as u16);
    body.put(text.as_bytes());
}

pub(super) fn connect(version: Version, broker: &Broker, id: &str, is_kept: bool) -> Vec<u8> {
    let mut body = Vec::new();
    put_text(&mut body, "MQTT");
    let flags = u8::from(broker.user.is_some()) << 7
        | u8::from(broker.password.is_some()) << 6
        | u8::from(!is_kept) << 1;
    body.put(&[version as u8, flags][..]);
    body.put_u16(KEEP_ALIVE_SECONDS);
    if version == Version::V5 {
        // The session never expires, and as many messages may be unacknowledged as there are ids.
        body.put(&[8, 0x11][..]);
        body.put_u32(if is_kept { u32::MAX } else { 0 });
        body.put(&[0x21, 0xff, 0xff][..]);
    }
    [Some(id), broker.user.as_deref(), broker.password.as_deref()]
        .into_iter()
        .flatten()
        .for_each(|text| put_text(&mut body, text));
    packet(0x10, &body)
}

/// A packet id, and in MQTT 5 no properties.
fn request(version: Version, id: u8) -> Vec<u8> {
    if version == Version::V5 { vec![0, id, 0] } else { vec![0, id] }
}

pub(super) fn subscribe(version: Version, filters: &[Filter]) -> Vec<u8> {
    const RETAINED_ONLY_IF_NEW: u8 = 0x10;
    let mut body = request(version, 1);
    for Filter { topic, qos } in filters {
        put_text(&mut body, topic);
        body.push(if version == Version::V5 { qos | RETAINED_ONLY_IF_NEW } else { *qos });
    }
    packet(0x82, &body)
}

pub(super) fn unsubscribe(version: Version, topics: &[&str]) -> Vec<u8> {
    let mut body = request(version, 2);
    topics.iter().for_each(|topic| put_text(&mut body, topic));
    packet(0xa2, &body)
}

pub(super) fn acknowledge(packets: &mut Vec<u8>, id: u16) {
    packets.put_u16(0x4002);
    packets.put_u16(id);
}

/// `None` if more must be read.
fn number(bytes: &mut &[u8]) -> Option<usize> {
    let mut sum = 0;
    for shift in [0, 7, 14, 21] {
        let byte = bytes.try_get_u8().ok()?;
        sum |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some(sum)
}

fn text<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
    let length = bytes.try_get_u16().ok()?;
    bytes.split_off(..usize::from(length))
}

fn properties<'b>(bytes: &mut &'b [u8], version: Version) -> Option<&'b [u8]> {
    let length = if version == Version::V5 { number(bytes)? } else { 0 };
    bytes.split_off(..length)
}

fn server_keep_alive(mut properties: &[u8]) -> Option<u16> {
    loop {
        match properties.try_get_u8().ok()? {
            0x13 => return properties.try_get_u16().ok(),
            0x24 | 0x25 | 0x28..=0x2a => properties.split_off(..1),
            0x21 | 0x22 => properties.split_off(..2),
            0x11 | 0x27 => properties.split_off(..4),
            0x26 => text(&mut properties).and_then(|_| text(&mut properties)),
            _ => text(&mut properties),
        }?;
    }
}

pub(super) struct Decoder {
    pub buffer: BytesMut,
    version: Version,
    max_payload: usize,
    /// A message that was cut, and how much more of it is to come.
    cut: Option<(Packet, usize)>,
}

impl Decoder {
    pub fn new(version: Version, max_payload: usize) -> Self {
        Self { buffer: BytesMut::new(), version, max_payload, cut: None }
    }

    /// `None` if more must be read.
    pub fn next(&mut self) -> Result<Option<Packet>, Malformed> {
        if let Some((_, left)) = &mut self.cut {
            let passed = self.buffer.len().min(*left);
            self.buffer.advance(passed);
            *left -= passed;
            return Ok(self.cut.take_if(|(_, left)| *left == 0).map(|(message, _)| message));
        }
        let Some((&first, mut rest)) = self.buffer.split_first() else { return Ok(None) };
        let Some(length) = number(&mut rest) else { return Ok(None) };
        let start = self.buffer.len() - rest.len();
        match first >> 4 {
            3 => self.message(first, start, length),
            2 | 9 | 11 | 13 | 14 if length <= LONGEST_CONTROL && rest.len() < length => Ok(None),
            2 | 9 | 11 | 13 | 14 if length <= LONGEST_CONTROL => {
                let whole = self.buffer.split_to(start + length).freeze();
                self.control(first >> 4, &whole.slice(start..)).map(Some).ok_or(Malformed)
            }
            _ => Err(Malformed),
        }
    }

    fn control(&self, kind: u8, body: &Bytes) -> Option<Packet> {
        Some(match (kind, &body[..]) {
            // A broker that refuses MQTT 5 answers in 3.1.1.
            (2, [flags, code, more @ ..]) => Packet::Connected {
                has_session: flags & 1 == 1,
                code: *code,
                keep_alive: properties(&mut &*more, self.version).and_then(server_keep_alive),
            },
            (9, [_, _, more @ ..]) => {
                let mut codes = more;
                properties(&mut codes, self.version)?;
                Packet::Subscribed(body.slice_ref(codes))
            }
            (11, _) => Packet::Unsubscribed,
            (13, _) => Packet::Pong,
            (14, reason) => Packet::Disconnected(reason.first().copied().unwrap_or(0)),
            _ => return None,
        })
    }

    fn message(
        &mut self,
        first: u8,
        start: usize,
        length: usize,
    ) -> Result<Option<Packet>, Malformed> {
        let (qos, body) =
            (first >> 1 & 3, &self.buffer[start..self.buffer.len().min(start + length)]);
        let mut rest = body;
        let mut head = || {
            let topic = text(&mut rest)?.len();
            let id = if qos == 0 { None } else { Some(rest.try_get_u16().ok()?) };
            properties(&mut rest, self.version).map(|_| (start + 2..start + 2 + topic, id))
        };
        let (topic, id) = match head() {
            Some(head) if qos < 2 => head,
            None if body.len() < length => return Ok(None),
            _ => return Err(Malformed),
        };
        let (payload_start, end) = (start + body.len() - rest.len(), start + length);
        let is_cut = end - payload_start > self.max_payload;
        let taken = if is_cut { end.min(payload_start + KEPT_BYTES) } else { end };
        if self.buffer.len() < taken {
            self.buffer.reserve(taken - self.buffer.len());
            return Ok(None);
        }
        let whole = self.buffer.split_to(taken).freeze();
        let message = Packet::Message {
            id,
            topic: whole.slice(topic),
            payload: whole.slice(payload_start..),
            is_cut,
        };
        if !is_cut {
            return Ok(Some(message));
        }
        self.cut = Some((message, end - taken));
        self.next()
    }
}

/// A reason code of either version, in words.
pub(super) fn reason(code: u8) -> String {
    let words = match code {
        0x01 | 0x84 => "it speaks neither MQTT 5 nor 3.1.1",
        0x02 | 0x85 => "it does not take the client id",
        0x03 | 0x88 | 0x89 | 0x8b => "it is not available",
        0x04 | 0x86 => "the user or the password is wrong",
        0x05 | 0x87 | 0x8a => "the client is not authorised",
        0x8d => "the client was silent for too long",
        0x8e => "another client has taken the client id",
        0x8f => "the filter is not valid",
        0x97 => "a quota is used up",
        0x9e => "it has no shared subscriptions",
        0xa2 => "it has no wildcards",
        _ => return format!("its reason is 0x{code:02x}"),
    };
    words.to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decoded(stream: &[u8], step: usize, max_payload: usize) -> Result<Vec<Packet>, Malformed> {
        let (mut decoder, mut packets) = (Decoder::new(Version::V5, max_payload), Vec::new());
        for piece in stream.chunks(step) {
            decoder.buffer.extend_from_slice(piece);
            while let Some(packet) = decoder.next()? {
                packets.push(packet);
            }
        }
        Ok(packets)
    }

    #[test]
    fn a_large_message_is_cut_however_it_arrives() {
        let large = packet(0x32, &[&[0, 1, b't', 0, 7, 2, 1, 1][..], &[b'x'; 70_000]].concat());
        let stream = [large, packet(0x30, &[0, 1, b'u', 0, b'1']), vec![0xd0, 0]].concat();
        for step in [1, 1000, stream.len()] {
            let expected = [
                Packet::Message {
                    id: Some(7),
                    topic: "t".into(),
                    payload: vec![b'x'; KEPT_BYTES].into(),
                    is_cut: true,
                },
                Packet::Message { id: None, topic: "u".into(), payload: "1".into(), is_cut: false },
                Packet::Pong,
            ];
            assert_eq!(decoded(&stream, step, 100).unwrap(), expected);
        }
    }

    proptest! {
        #[test]
        fn any_bytes_are_read_the_same_in_any_pieces(
            packets in prop::collection::vec((prop::sample::select(vec![0x20, 0x30, 0x32, 0x90, 0xe0]), prop::collection::vec(0..4_u8, 0..12)), 0..4),
        ) {
            let stream: Vec<_> = packets.iter().flat_map(|(first, body)| packet(*first, body)).collect();
            prop_assert_eq!(decoded(&stream, 1, 3), decoded(&stream, 100, 3));
        }
    }
}
