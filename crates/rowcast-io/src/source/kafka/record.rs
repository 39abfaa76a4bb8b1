//! What a Kafka record has beside its payload.

use std::sync::Arc;

use rdkafka::message::{BorrowedMessage, Headers, Message as _};
use rowcast::Timestamp;
use serde_json::{Map, Value, json};

use crate::system::now;

/// The last millisecond of the year 9999.
const LATEST: i64 = 253_402_300_799_999;

/// Its own timestamp, so that a backlog keeps its times.
pub(super) fn time(record: &BorrowedMessage<'_>) -> Timestamp {
    let millis = record.timestamp().to_millis().filter(|millis| (1..=LATEST).contains(millis));
    millis.map_or_else(now, |millis| Timestamp::from_micros(millis * 1000))
}

/// The JSON that `@record` reads.
pub(super) fn key_and_headers(record: &BorrowedMessage<'_>) -> Option<Arc<str>> {
    let headers = record.headers().into_iter().flat_map(|headers| headers.iter());
    let headers: Map<_, _> =
        headers.map(|header| (header.key.to_owned(), text(header.value))).collect();
    let is_bare = record.key().is_none() && headers.is_empty();
    (!is_bare).then(|| json!({"key": text(record.key()), "headers": headers}).to_string().into())
}

/// Bytes that are no text become `0x` and their hex digits.
fn text(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.into(),
        _ => format!("0x{}", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
            .into(),
    }
}
