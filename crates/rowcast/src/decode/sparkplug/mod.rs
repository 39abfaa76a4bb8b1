//! Sparkplug B, by the Eclipse specification 3.0.

mod births;
mod metric;
mod topic;
mod value;

use std::io::Read;

use flate2::read::{GzDecoder, ZlibDecoder};

pub(crate) use births::Births;
pub use births::{BirthTrust, NodeEvents};
pub(crate) use topic::Topic;

use super::wire::{self, Message, Wire};
use super::writer::{Flaw, Result, Writer};
use crate::{Code, Context, Timestamp};
use births::Notice;
use metric::{Metrics, Parent};
use topic::Kind;

const TIMESTAMP: u64 = 1;
const METRICS: u64 = 2;
const SEQ: u64 = 3;
const COMPRESSED: &[u8] = b"SPBV1.0_COMPRESSED";

/// Whether some bytes start with one of the fields that senders put first. No JSON does.
pub(super) fn may_start(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08 | 0x12 | 0x18, ..] | [0x22, ..0x20, ..])
}

/// The payload that asks a Sparkplug node to send its births again, on its `NCMD` topic.
pub fn rebirth_command(now: Timestamp) -> Vec<u8> {
    let millis = (now.as_micros() / 1000).cast_unsigned();
    let mut metric = Vec::new();
    wire::put_bytes(&mut metric, metric::NAME, b"Node Control/Rebirth");
    wire::put_number(&mut metric, metric::TIMESTAMP, millis);
    wire::put_number(&mut metric, metric::DATATYPE, value::BOOLEAN.into());
    wire::put_number(&mut metric, metric::BOOLEAN_VALUE, 1);
    let mut payload = Vec::new();
    wire::put_number(&mut payload, TIMESTAMP, millis);
    wire::put_bytes(&mut payload, METRICS, &metric);
    payload
}

#[derive(Default)]
struct Envelope<'a> {
    timestamp: Option<u64>,
    seq: Option<u64>,
    uuid: Option<Message<'a>>,
    body: Option<Message<'a>>,
    has_metrics: bool,
}

impl<'a> Envelope<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut envelope = Self::default();
        let mut fields = Message::new(bytes);
        let mut is_known = false;
        while let Some((number, wire)) = fields.field()? {
            match (number, wire) {
                (TIMESTAMP, Wire::Varint(millis)) => envelope.timestamp = Some(millis),
                (METRICS, Wire::Bytes(_)) => envelope.has_metrics = true,
                (SEQ, Wire::Varint(seq)) => envelope.seq = Some(seq),
                (4, Wire::Bytes(uuid)) => envelope.uuid = Some(uuid),
                (5, Wire::Bytes(body)) => envelope.body = Some(body),
                (..=5, _) => return Err(Flaw::new(fields.at, "a field is not of its type")),
                _ => continue,
            }
            is_known = true;
        }
        is_known
            .then_some(envelope)
            .ok_or_else(|| Flaw::new(0, "it has none of a payload's fields"))
    }

    /// A payload with its times and its number, and only this metric.
    fn around(&self, metric: &[u8]) -> Vec<u8> {
        let mut payload = Vec::new();
        self.timestamp.into_iter().for_each(|it| wire::put_number(&mut payload, TIMESTAMP, it));
        wire::put_bytes(&mut payload, METRICS, metric);
        self.seq.into_iter().for_each(|it| wire::put_number(&mut payload, SEQ, it));
        payload
    }
}

fn inflated(body: Message<'_>, limit: usize) -> Result<Vec<u8>> {
    let stream: Box<dyn Read> = match body.bytes {
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(body.bytes)),
        _ => Box::new(ZlibDecoder::new(body.bytes)),
    };
    let mut bytes = Vec::new();
    let read = stream.take(limit as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Flaw::new(body.at, format!("its body cannot be inflated: {error}")))?;
    if bytes.len() > limit { Err(Flaw::too_large(body.at, limit)) } else { Ok(bytes) }
}

/// What a payload has come to, beside the document that was written.
pub(super) struct Transcoded {
    /// Not so if each metric of a data message has failed.
    pub has_document: bool,
    /// Each with a payload that has only its metric.
    pub failures: Vec<(Flaw, Vec<u8>)>,
}

pub(super) fn write(
    payload: &[u8],
    context: &Context<'_>,
    births: &mut Births,
    out: &mut Writer,
) -> Result<Transcoded> {
    let topic = context.topic.and_then(Topic::parse);
    let mut notice = Notice { received: context.received, seq: None, bd_seq: None, metrics: None };
    let written = transcode(payload, topic.as_ref(), births, &mut notice, out);
    if let Some(topic) = &topic {
        let mut failures = written.iter().flat_map(|written| &written.failures);
        if topic.kind == Kind::Data && failures.any(|(flaw, _)| flaw.code() == Code::UnknownAlias) {
            births.events.want_birth(topic);
        }
        // A birth that cannot be read has still ended the aliases before it.
        births.note(topic, notice);
    }
    written
}

fn transcode(
    payload: &[u8],
    topic: Option<&Topic<'_>>,
    births: &mut Births,
    notice: &mut Notice,
    out: &mut Writer,
) -> Result<Transcoded> {
    let outer = Envelope::parse(payload)?;
    let is_compressed = outer.uuid.is_some_and(|uuid| uuid.bytes == COMPRESSED);
    let body =
        outer.body.filter(|_| is_compressed).map(|body| inflated(body, out.limit)).transpose()?;
    let (payload, envelope) = match &body {
        Some(body) => {
            let inner = Envelope::parse(body)?;
            let timestamp = inner.timestamp.or(outer.timestamp);
            (&body[..], Envelope { timestamp, seq: inner.seq.or(outer.seq), ..inner })
        }
        None => (payload, outer),
    };
    notice.seq = envelope.seq;
    out.raw("{");
    for (key, number) in [("timestamp", envelope.timestamp), ("seq", envelope.seq)] {
        if let Some(number) = number {
            out.plain_key(key);
            out.integer(number);
        }
    }
    if let Some(uuid) = envelope.uuid {
        out.plain_key("uuid");
        out.string(uuid.text()?, uuid.at)?;
    }
    if let Some(body) = envelope.body {
        out.plain_key("body");
        out.base64(body.bytes, body.at)?;
    }
    if envelope.has_metrics {
        out.plain_key("metrics");
        out.raw("[");
    }
    let kind = topic.map(|topic| topic.kind);
    let mut metrics = Metrics {
        out,
        birth: topic.and_then(|topic| births.of(topic, notice.received)),
        known: (kind == Some(Kind::Birth)).then(Vec::new),
        bd_seq: None,
        failures: Vec::new(),
        noted_bytes: 0,
    };
    let mut fields = Message::new(payload);
    while let Some(metric) = fields.next_of(METRICS)? {
        metrics.add(metric, Parent::default())?;
    }
    let Metrics { known, bd_seq, mut failures, .. } = metrics;
    notice.metrics = known;
    notice.bd_seq = bd_seq;
    let is_event = matches!(kind, Some(Kind::Birth | Kind::Death));
    let has_document = failures.is_empty() || is_event || !out.text.ends_with(b"[");
    out.raw(if envelope.has_metrics { "]}" } else { "}" });
    for (_, metric) in &mut failures {
        *metric = envelope.around(metric);
    }
    Ok(Transcoded { has_document, failures })
}
