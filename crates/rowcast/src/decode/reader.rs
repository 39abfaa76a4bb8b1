//! Looks at JSON as the mapper does, for code that cuts or keeps messages.

use super::{Document, Format, InputKind, mqtt, recording};
use crate::exec::Reader;
use crate::{Context, Reject};

/// One thread's buffers for looking at JSON.
pub struct JsonReader {
    reader: Reader,
    payloads: mqtt::Payloads,
}

impl JsonReader {
    /// For a plan that takes this kind of input.
    pub fn new(input_kind: InputKind) -> Self {
        Self { reader: Reader::default(), payloads: mqtt::Payloads::new(input_kind) }
    }

    /// What a policy that reads JSON is given for a payload. Whether that is sound is left for the
    /// mapper to judge.
    ///
    /// # Errors
    /// If the format is that of a recording, and the payload is no line of one.
    pub fn document<'a>(
        &'a mut self,
        payload: &'a [u8],
        format: Format,
        context: &Context<'a>,
    ) -> Result<Document<'a>, Reject> {
        let (document, format) = match format {
            Format::Recording => recording::open(payload, context, &mut self.reader)
                .map(|(document, label)| (document, label.format))?,
            _ => (Document { text: payload, context: *context }, format),
        };
        Ok(match format {
            Format::Mqtt => Document { text: self.payloads.decode(document.text), ..document },
            _ => document,
        })
    }

    /// Gives back the memory that a large message has taken.
    pub fn shrink(&mut self) {
        self.reader.shrink();
        self.payloads.shrink();
    }

    /// Whether a text is one JSON value, strict or not.
    pub fn is_json(&mut self, text: &[u8]) -> bool {
        self.reader.read(text).is_ok()
    }

    /// A JSON text, strict or not, as strict JSON without white space.
    ///
    /// # Errors
    /// If it is no JSON.
    pub fn repaired<'a>(&'a mut self, text: &'a [u8]) -> Result<&'a str, Reject> {
        let read = self.reader.read(text).map(|(json, arena)| json.compact(arena));
        read.map_err(|reject| super::with_likely_format(reject, text))
    }

    /// A strict JSON text as the mapper reads it, without white space.
    pub fn compact<'a>(&'a mut self, text: &'a [u8]) -> Option<&'a str> {
        self.reader.read_strict(text).map(|(json, arena)| json.compact(arena))
    }
}
