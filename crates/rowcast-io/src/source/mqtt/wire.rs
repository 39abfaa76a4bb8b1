//! The packets that a subscriber sends and gets, in MQTT 5 and 3.1.1.
//!
//! A message over the size limit is cut as it passes, so that it can be rejected and acknowledged
//! without being held in memory. The codecs of `mqttbytes`, `rumqttc` and `mqtt-proto` decode whole
//! packets, and that of `ntex-mqtt`, which streams a payload, brings a runtime with it.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::Filter;
use crate::model::KEPT_BYTES;

pub(super) const PING: [u8; 2] = [PINGREQ << 4, 0];
pub(super) const DISCONNECT: [u8; 2] = [DISCONNECTION << 4, 0];
/// In MQTT 5, a DISCONNECT that sets the session's expiry to 0.
pub(super) const END_SESSION: [u8; 9] = [DISCONNECTION << 4, 7, 0, 5, SESSION_EXPIRY, 0, 0, 0, 0];
pub(super) const KEEP_ALIVE_SECONDS: u16 = 30;
/// One less than there are packet ids, so that the next id is never that of a message in flight.
pub(super) const MOST_IN_FLIGHT: u16 = u16::MAX - 1;
pub(super) const LAST_UNSUBSCRIBE: u16 = u16::MAX;
/// AWS IoT takes no more in one SUBSCRIBE or UNSUBSCRIBE.
pub(super) const MOST_FILTERS: usize = 8;
pub(super) const READ_BYTES: usize = 128 << 10;
/// Of any other packet than a message.
const LONGEST_CONTROL: usize = 1 << 20;

// The types of packet, which are the high half of the first byte.
const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const PUBREL: u8 = 6;
const PUBCOMP: u8 = 7;
const SUBSCRIBE: u8 = 8;
const SUBACK: u8 = 9;
const UNSUBSCRIBE: u8 = 10;
const UNSUBACK: u8 = 11;
const PINGREQ: u8 = 12;
const PINGRESP: u8 = 13;
const DISCONNECTION: u8 = 14;

// The ids of properties.
const IDENTIFIER: u8 = 0x0b;
const SESSION_EXPIRY: u8 = 0x11;
const SERVER_KEEP_ALIVE: u8 = 0x13;
const RECEIVE_MAXIMUM: u8 = 0x21;
const USER_PROPERTY: u8 = 0x26;
const IDENTIFIERS_AVAILABLE: u8 = 0x29;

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
        /// In seconds, where the broker has chosen it.
        expiry: Option<u32>,
        has_identifiers: bool,
    },
    Message(Publish),
    /// The end of a message at QoS 2, which only a session that another client began can have.
    Released(u16),
    /// The request's id, and a code for each filter.
    Subscribed(u16, Bytes),
    Unsubscribed(u16),
    Pong,
    Disconnected(u8),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Publish {
    /// `None` at QoS 0.
    pub id: Option<u16>,
    pub topic: Bytes,
    pub payload: Bytes,
    pub is_cut: bool,
    /// It may have been sent before.
    pub is_dup: bool,
    /// A subscription has brought it.
    pub is_retained: bool,
    pub is_qos_2: bool,
    /// That of the subscription which has brought it, if it has just one.
    pub identifier: Option<u32>,
}

impl Publish {
    /// The packet that says it is stored. At QoS 0 there is none.
    pub fn acknowledgement(&self) -> impl Iterator<Item = u8> + use<> {
        let kind = if self.is_qos_2 { PUBREC } else { PUBACK };
        self.id.into_iter().flat_map(move |id| answer(kind, id))
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

fn put_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number > 0x7f {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = vec![first];
    put_varint(&mut bytes, body.len());
    bytes.put(body);
    bytes
}

fn put_text(body: &mut Vec<u8>, text: &str) {
    body.put_u16(text.len() as u16);
    body.put(text.as_bytes());
}

pub(super) fn connect(
    version: Version,
    user: Option<&str>,
    password: Option<&str>,
    id: &str,
    is_persistent: bool,
) -> Vec<u8> {
    let mut body = Vec::new();
    put_text(&mut body, "MQTT");
    let flags = u8::from(user.is_some()) << 7
        | u8::from(password.is_some()) << 6
        | u8::from(!is_persistent) << 1;
    body.put(&[version as u8, flags][..]);
    body.put_u16(KEEP_ALIVE_SECONDS);
    if version == Version::V5 {
        // The session never expires.
        let mut properties = vec![SESSION_EXPIRY];
        properties.put_u32(if is_persistent { u32::MAX } else { 0 });
        properties.push(RECEIVE_MAXIMUM);
        properties.put_u16(MOST_IN_FLIGHT);
        body.push(properties.len() as u8);
        body.extend(properties);
    }
    put_text(&mut body, id);
    for credential in user.into_iter().chain(password) {
        put_text(&mut body, credential);
    }
    packet(CONNECT << 4, &body)
}

/// A packet id, and in MQTT 5 any subscription identifier.
fn request(version: Version, id: u16, identifier: Option<u32>) -> Vec<u8> {
    let mut body = id.to_be_bytes().to_vec();
    if version == Version::V5 {
        let mut properties = Vec::new();
        if let Some(identifier) = identifier {
            properties.push(IDENTIFIER);
            put_varint(&mut properties, identifier as usize);
        }
        put_varint(&mut body, properties.len());
        body.extend(properties);
    }
    body
}

pub(super) fn subscribe(
    version: Version,
    id: u16,
    filters: &[Filter],
    identifier: Option<u32>,
) -> Vec<u8> {
    const RETAINED_ONLY_IF_NEW: u8 = 0x10;
    let mut body = request(version, id, identifier);
    for Filter { topic, qos } in filters {
        put_text(&mut body, topic);
        body.push(if version == Version::V5 { qos | RETAINED_ONLY_IF_NEW } else { *qos });
    }
    packet(SUBSCRIBE << 4 | 2, &body)
}

/// The last of the packets has the id [`LAST_UNSUBSCRIBE`].
pub(super) fn unsubscribe(version: Version, topics: &[&str]) -> Vec<u8> {
    let mut packets = Vec::new();
    for (left, topics) in topics.chunks(MOST_FILTERS).enumerate().rev() {
        let mut body = request(version, LAST_UNSUBSCRIBE - left as u16, None);
        for topic in topics {
            put_text(&mut body, topic);
        }
        packets.extend(packet(UNSUBSCRIBE << 4 | 2, &body));
    }
    packets
}

/// At QoS 0, and not retained.
pub(super) fn publish(version: Version, topic: &str, payload: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    put_text(&mut body, topic);
    body.extend((version == Version::V5).then_some(0));
    body.put(payload);
    packet(PUBLISH << 4, &body)
}

fn answer(kind: u8, id: u16) -> [u8; 4] {
    let [high, low] = id.to_be_bytes();
    [kind << 4, 2, high, low]
}

pub(super) fn completion(id: u16) -> [u8; 4] {
    answer(PUBCOMP, id)
}

/// `None` if more must be read.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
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
    let length = if version == Version::V5 { varint(bytes)? } else { 0 };
    bytes.split_off(..length)
}

/// The properties from the value of one on.
fn property(mut properties: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        match properties.try_get_u8().ok()? {
            id if id == wanted => return Some(properties),
            // Any other is skipped, by the size of its type.
            IDENTIFIER => varint(&mut properties).map(|_| properties),
            0x01 | 0x24 | 0x25 | 0x28..=0x2a => properties.split_off(..1),
            SERVER_KEEP_ALIVE | RECEIVE_MAXIMUM | 0x22 | 0x23 => properties.split_off(..2),
            SESSION_EXPIRY | 0x02 | 0x27 => properties.split_off(..4),
            USER_PROPERTY => text(&mut properties).and_then(|_| text(&mut properties)),
            _ => text(&mut properties),
        }?;
    }
}

/// Takes the topic, any packet id and the properties off the body of a message.
fn message_header<'b>(
    body: &mut &'b [u8],
    qos: u8,
    version: Version,
) -> Option<(&'b [u8], Option<u16>, Option<u32>)> {
    let topic = text(body)?;
    let id = if qos == 0 { None } else { Some(body.try_get_u16().ok()?) };
    Some((topic, id, sole_identifier(properties(body, version)?)))
}

/// With several, the broker has sent one copy for all.
fn sole_identifier(properties: &[u8]) -> Option<u32> {
    let mut rest = property(properties, IDENTIFIER)?;
    let identifier = varint(&mut rest)? as u32;
    property(rest, IDENTIFIER).is_none().then_some(identifier)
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
        let Some(length) = varint(&mut rest) else { return Ok(None) };
        let start = self.buffer.len() - rest.len();
        match first >> 4 {
            PUBLISH => self.message(first, start, length),
            kind @ (CONNACK | PUBREL | SUBACK | UNSUBACK | PINGRESP | DISCONNECTION)
                if length <= LONGEST_CONTROL =>
            {
                if rest.len() < length {
                    return Ok(None);
                }
                let whole = self.buffer.split_to(start + length).freeze();
                self.control(kind, &whole.slice(start..)).map(Some).ok_or(Malformed)
            }
            _ => Err(Malformed),
        }
    }

    fn control(&self, kind: u8, body: &Bytes) -> Option<Packet> {
        Some(match (kind, &body[..]) {
            // A broker that refuses MQTT 5 answers in 3.1.1.
            (CONNACK, [flags, code, more @ ..]) => {
                let value = |id| property(properties(&mut &*more, self.version)?, id);
                Packet::Connected {
                    has_session: flags & 1 == 1,
                    code: *code,
                    keep_alive: value(SERVER_KEEP_ALIVE)
                        .and_then(|mut value| value.try_get_u16().ok()),
                    expiry: value(SESSION_EXPIRY).and_then(|mut value| value.try_get_u32().ok()),
                    has_identifiers: self.version == Version::V5
                        && !matches!(value(IDENTIFIERS_AVAILABLE), Some([0, ..])),
                }
            }
            (PUBREL, &[high, low, ..]) => Packet::Released(u16::from_be_bytes([high, low])),
            (SUBACK, [high, low, more @ ..]) => {
                let mut codes = more;
                properties(&mut codes, self.version)?;
                Packet::Subscribed(u16::from_be_bytes([*high, *low]), body.slice_ref(codes))
            }
            (UNSUBACK, &[high, low, ..]) => Packet::Unsubscribed(u16::from_be_bytes([high, low])),
            (PINGRESP, _) => Packet::Pong,
            (DISCONNECTION, reason) => Packet::Disconnected(reason.first().copied().unwrap_or(0)),
            _ => return None,
        })
    }

    fn message(
        &mut self,
        first: u8,
        start: usize,
        length: usize,
    ) -> Result<Option<Packet>, Malformed> {
        let qos = first >> 1 & 3;
        let end = start + length;
        let arrived = self.buffer.len().min(end);
        let mut rest = &self.buffer[start..arrived];
        let (topic, id, identifier) = match message_header(&mut rest, qos, self.version) {
            Some(header) if qos < 3 => header,
            None if arrived < end => return Ok(None),
            _ => return Err(Malformed),
        };
        let topic = start + 2..start + 2 + topic.len();
        let payload_start = arrived - rest.len();
        let is_cut = end - payload_start > self.max_payload;
        let taken = if is_cut { end.min(payload_start + KEPT_BYTES) } else { end };
        if self.buffer.len() < taken {
            // With room for the next read, the buffer need not grow again.
            self.buffer.reserve(taken - self.buffer.len() + READ_BYTES);
            return Ok(None);
        }
        let whole = self.buffer.split_to(taken).freeze();
        let message = Packet::Message(Publish {
            id,
            topic: whole.slice(topic),
            payload: whole.slice(payload_start..),
            is_cut,
            is_dup: first & 8 != 0,
            is_retained: first & 1 != 0,
            is_qos_2: qos == 2,
            identifier,
        });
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
        let mut decoder = Decoder::new(Version::V5, max_payload);
        let mut packets = Vec::new();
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
                Packet::Message(Publish {
                    id: Some(7),
                    topic: "t".into(),
                    payload: vec![b'x'; KEPT_BYTES].into(),
                    is_cut: true,
                    ..Publish::default()
                }),
                Packet::Message(Publish {
                    topic: "u".into(),
                    payload: "1".into(),
                    ..Publish::default()
                }),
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
