//! A message that is kept to be looked at, or mapped again.

use std::io::Write;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Format, Label, Labelled, detect, recording};
use crate::exec::Reader;
use crate::json::write_string;
use crate::{Context, Reject, Timestamp};

/// A payload that owns its bytes, with what came with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// Its topic.
    pub topic: Option<Arc<str>>,
    /// When it was received.
    pub received: Timestamp,
    /// What its source has said that it is.
    pub label: Label,
    /// Its bytes.
    pub payload: Box<[u8]>,
}

impl Recorded {
    /// A copy of a payload. A line of a recording gives the message in it, also where its label says only JSON.
    ///
    /// # Errors
    /// If its label says that it is a line of a recording, and it is none.
    pub fn new(payload: Labelled<'_>, context: &Context<'_>) -> Result<Self, Reject> {
        let format = payload.label.format;
        if format == Format::Recording
            || format == Format::Json && recording::is_line(payload.bytes)
        {
            let mut reader = Reader::default();
            let (document, label) = recording::open(payload.bytes, context, &mut reader)?;
            return Ok(Self::of(document.text, label, &document.context));
        }
        let (bytes, label) = payload.label.standalone(payload.bytes);
        Ok(Self::of(&bytes, label, context))
    }

    /// A copy of some bytes as they are.
    pub fn of(payload: &[u8], label: Label, context: &Context<'_>) -> Self {
        Self {
            topic: context.topic.map(Into::into),
            received: context.received,
            label,
            payload: payload.into(),
        }
    }

    /// Its payload, as a session takes it.
    pub fn labelled(&self) -> Labelled<'_> {
        Labelled { bytes: &self.payload, label: &self.label, offset: 0 }
    }

    /// Its topic and its time.
    pub fn context(&self) -> Context<'_> {
        let context = Context::at(self.received);
        self.topic.as_deref().map_or(context, |topic| context.with_topic(topic))
    }

    /// The format that its label or its content shows. Any text that shows none is JSON, and all else is bytes.
    pub fn format(&self) -> Format {
        if !matches!(self.label.format, Format::Json | Format::Mqtt) {
            return self.label.format;
        }
        let other = || if detect::is_text(&self.payload) { Format::Json } else { Format::Bytes };
        detect::format_of(&self.payload, self.topic.as_deref(), true).unwrap_or_else(other)
    }

    /// Whether it is the birth of a Sparkplug node or device, which later messages need.
    pub fn is_birth(&self) -> bool {
        self.topic
            .as_deref()
            .and_then(super::sparkplug::Topic::parse)
            .is_some_and(|topic| topic.is_birth())
    }

    /// Appends it to a recording.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let label =
            Some(&self.label).filter(|label| !matches!(label.format, Format::Json | Format::Mqtt));
        write_recorded(out, &self.payload, &self.context(), label);
    }
}

/// Appends a line that [`Format::Recording`] reads.
pub fn write_recorded(
    out: &mut Vec<u8>,
    payload: &[u8],
    context: &Context<'_>,
    label: Option<&Label>,
) {
    _ = write!(out, r#"{{"tst":"{}","#, context.received);
    if let Some(topic) = context.topic {
        out.extend(br#""topic":"#);
        write_string(out, topic);
        out.push(b',');
    }
    if let Some(record) = context.record {
        _ = write!(out, r#""record":{record},"#);
    }
    if let Some(label) = label {
        _ = write!(out, r#""label":{label},"#);
    }
    let is_control = |c: char| c.is_ascii_control() && !c.is_ascii_whitespace();
    match str::from_utf8(payload).ok().filter(|payload| !payload.contains(is_control)) {
        Some(payload) => {
            out.extend(br#""payload":"#);
            write_string(out, payload);
        }
        None => _ = write!(out, r#""payload_base64":"{}""#, STANDARD.encode(payload)),
    }
    out.extend(b"}\n");
}
