//! A message in the spool: its length, its xxh3, and then the message.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes};
use rowcast::Timestamp;
use rowcast::decode::Format;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Content, Message, Routing};
use crate::source::{http, inbox};

pub(super) const HEADER: usize = 12;
const ABSENT: u32 = u32::MAX;
const PAYLOAD: u8 = 0;
const BODY: u8 = 1;
const TRUNCATED: u8 = 2;

static BROKER: LazyLock<Arc<str>> = LazyLock::new(|| inbox::BROKER.into());
static HTTP: LazyLock<Arc<str>> = LazyLock::new(|| http::ORIGIN.into());

pub(crate) fn encode(message: &Message, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, HEADER);
    out.put_u8(match message.content {
        Content::Body => BODY,
        Content::Truncated => TRUNCATED,
        _ => PAYLOAD,
    });
    out.put_i64_le(message.received.as_micros());
    let Routing { dbms, table } = &message.routing;
    for text in [message.topic.as_deref(), dbms.as_deref(), table.as_deref()] {
        out.put_u32_le(text.map_or(ABSENT, |text| text.len() as u32));
        out.put(text.unwrap_or_default().as_bytes());
    }
    out.put(&message.bytes[..]);
    let (mut header, body) = out[start..].split_at_mut(HEADER);
    header.put_u32_le(body.len() as u32);
    header.put_u64_le(xxh3_64(body));
}

/// The length that the first record says it has.
pub(super) fn stated_length(bytes: &[u8]) -> Option<usize> {
    Some(HEADER + u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

/// Takes the first record, if it is whole and sound.
pub(super) fn decode(bytes: &mut Bytes) -> Option<Message> {
    let length = stated_length(bytes).filter(|&length| length <= bytes.len())?;
    let mut body = bytes.slice(size_of::<u32>()..length);
    if body.get_u64_le() != xxh3_64(&body) {
        return None;
    }
    let (origin, content) = match body.try_get_u8().ok()? {
        PAYLOAD => (&BROKER, Content::Payload(Format::Mqtt)),
        BODY => (&HTTP, Content::Body),
        TRUNCATED => (&BROKER, Content::Truncated),
        _ => return None,
    };
    let received = Timestamp::from_micros(body.try_get_i64_le().ok()?);
    let topic = take_text(&mut body)?;
    let routing = Routing { dbms: take_text(&mut body)?, table: take_text(&mut body)? };
    bytes.advance(length);
    Some(Message { topic, routing, ..Message::new(origin, content, body, received) })
}

fn take_text<T: for<'t> From<&'t str>>(body: &mut Bytes) -> Option<Option<T>> {
    let length = match body.try_get_u32_le().ok()? {
        ABSENT => return Some(None),
        length => length as usize,
    };
    let text = str::from_utf8(body.get(..length)?).ok()?.into();
    body.advance(length);
    Some(Some(text))
}
