//! From payloads to the JSON documents that policies see. Each [`Format`] has a file here.

mod mqtt;
mod recording;

pub use crate::exec::{Payload, recording_warning, repaired_json};
pub use crate::plan::InputKind;

use crate::exec::Reader;
use crate::{Context, Reject};

/// What a payload is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One JSON value.
    #[default]
    Json,
    /// What a broker carries: JSON, or text such as `online`, which stands for a string.
    Mqtt,
    /// A line of `mosquitto_sub -F %j` or `%J`: such a payload, with its topic and receive time.
    Recording,
}

/// A message as policies see it.
#[derive(Clone, Copy, Debug)]
pub struct Document<'a> {
    /// JSON, or what should have been. It is empty for an MQTT message that is.
    pub text: &'a [u8],
    /// Its topic and receive time.
    pub context: Context<'a>,
}

/// One thread's buffers for decoding. A [`Session`](crate::Session) has its own.
pub struct Decoder {
    envelope: Reader,
    payloads: mqtt::Payloads,
}

impl Decoder {
    /// For a plan that takes this kind of input.
    pub fn new(input_kind: InputKind) -> Self {
        Self { envelope: Reader::default(), payloads: mqtt::Payloads::new(input_kind) }
    }

    /// The document in a payload. Whether that is sound JSON is left for the mapper to judge.
    ///
    /// # Errors
    /// If the payload is not in this format.
    pub fn decode<'a>(
        &'a mut self,
        payload: &'a [u8],
        format: Format,
        context: &Context<'a>,
    ) -> Result<Document<'a>, Reject> {
        match format {
            Format::Json => Ok(Document { text: payload, context: *context }),
            Format::Mqtt => Ok(Document { text: self.payloads.decode(payload), context: *context }),
            Format::Recording => {
                let Document { text, context } =
                    recording::open(payload, context, &mut self.envelope)?;
                Ok(Document { text: self.payloads.decode(text), context })
            }
        }
    }

    /// Gives back the memory that a large message has taken.
    pub fn shrink(&mut self) {
        self.envelope.shrink();
        self.payloads.shrink();
    }

    /// Whether a text is one JSON value, strict or not.
    pub fn is_json(&mut self, text: &[u8]) -> bool {
        self.envelope.read(text).is_ok()
    }

    /// A strict JSON text as the mapper reads it, without white space.
    pub fn compact<'a>(&'a mut self, text: &'a [u8]) -> Option<&'a str> {
        self.envelope.read_strict(text).map(|(json, arena)| json.compact(arena))
    }
}

/// Whether a bare word is a value in a message: `true`, `None` or `NaN`, for example.
pub fn is_literal(word: &str) -> bool {
    crate::syntax::repair::respelled(word).is_some()
}
