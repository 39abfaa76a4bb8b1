//! From a frame to the message in it, with its topic and receive time.

use rowcast::decode::InputKind;
use rowcast::internal::{Json, Kind, Reader};
use rowcast::text::{shorten, write_string};
use rowcast::{Code, Context, Reject, Timestamp};

use super::{Charset, Frame, FrameKind};

/// What an input's values are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Messages.
    #[default]
    Json,
    /// Messages with their topics, as `mosquitto_sub -F %j` or `%J` records them.
    Mqtt,
}

/// How to read inputs.
#[derive(Clone, Debug)]
pub struct Reading {
    /// What their values are.
    pub format: Format,
    /// Their encoding, where it is not UTF-8 and no byte order mark names it.
    pub charset: Option<Charset>,
    /// The size limit of a message.
    pub max_message_bytes: usize,
    /// What the plan takes for a message.
    pub input_kind: InputKind,
    /// The topic of messages that carry none.
    pub topic: Option<String>,
}

/// A message with what is known of its arrival.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    /// JSON, or what should have been. Empty for an MQTT message that is.
    pub payload: &'a [u8],
    /// Its topic.
    pub topic: Option<&'a str>,
    /// When it was received.
    pub received: Timestamp,
}

impl<'a> Envelope<'a> {
    /// What the mapper is told.
    #[inline]
    pub fn context(&self) -> Context<'a> {
        self.topic.into_iter().fold(Context::at(self.received), Context::with_topic)
    }
}

/// Opens the frames of one input.
pub struct Opener {
    reading: Reading,
    undecoded: Option<Charset>,
    /// The receive time of messages that carry none.
    pub(crate) received: Timestamp,
    follows_clock: bool,
    decoded: String,
    envelope: Reader,
    payload: Reader,
    quoted: Vec<u8>,
}

fn invalid(message: impl Into<String>, help: &str) -> Reject {
    Reject::new(Code::InvalidJson, message.into(), help)
}

impl Opener {
    /// For the frames of `splitter`, which count as received at `fixed`, or else when they are
    /// read.
    pub fn new(reading: &Reading, splitter: &super::Splitter, fixed: Option<Timestamp>) -> Self {
        Self::with(reading.clone(), splitter.undecoded, fixed)
    }

    fn with(reading: Reading, undecoded: Option<Charset>, fixed: Option<Timestamp>) -> Self {
        let (decoded, envelope, payload, quoted) = Default::default();
        let (received, follows_clock) =
            (fixed.unwrap_or(Timestamp::from_micros(0)), fixed.is_none());
        Self { reading, undecoded, received, follows_clock, decoded, envelope, payload, quoted }
    }

    /// Notes that more input has just come.
    pub(crate) fn read_clock(&mut self) {
        if self.follows_clock {
            self.received = std::time::SystemTime::now().into();
        }
    }

    /// Whether the clock gives every message its receive time.
    pub(crate) fn follows_clock(&self) -> bool {
        self.follows_clock && self.reading.format == Format::Json
    }

    /// That of every line, if a line of UTF-8 is its message as it stands.
    pub(crate) fn bare_context(&self) -> Option<Context<'_>> {
        let plain = Envelope {
            payload: &[],
            topic: self.reading.topic.as_deref(),
            received: self.received,
        };
        (self.reading.format == Format::Json && self.undecoded.is_none()).then(|| plain.context())
    }

    pub(crate) fn format(&self) -> Format {
        self.reading.format
    }

    /// The message in a frame of `text`; or why there is none, with what there is to keep.
    #[inline(always)]
    pub fn open<'a>(
        &'a mut self,
        text: &'a [u8],
        frame: &'a Frame,
    ) -> Result<Envelope<'a>, (Reject, Envelope<'a>)> {
        let Self { reading, undecoded, received, decoded, envelope, payload, quoted, .. } = self;
        let mut plain = Envelope {
            payload: &text[frame.range.clone()],
            topic: reading.topic.as_deref(),
            received: *received,
        };
        match &frame.kind {
            FrameKind::Line | FrameKind::Value => {}
            FrameKind::Fault(_)
                if reading.input_kind == InputKind::Bytes
                    && !plain.payload.is_empty()
                    && !frame.is_unfinished => {}
            FrameKind::Fault(fault) => {
                return Err((
                    invalid(*fault, "mend the file, or wait until it is written whole"),
                    plain,
                ));
            }
            FrameKind::TooLarge(start) => {
                let message =
                    format!("the message is over the limit of {} bytes", reading.max_message_bytes);
                let reject = Reject::new(
                    Code::TooLarge,
                    message,
                    "raise it with --max-message-size; a store takes a file once, so give it this \
                     message in another",
                );
                return Err((reject, Envelope { payload: start, ..plain }));
            }
        }
        if let Some(text) = undecoded.and_then(|charset| charset.decode(plain.payload)) {
            *decoded = text;
            plain.payload = decoded.as_bytes();
        }
        match reading.format {
            Format::Json => Ok(plain),
            Format::Mqtt => recorded(plain, reading.input_kind, envelope, payload, quoted)
                .map_err(|reject| (reject, plain)),
        }
    }
}

impl Clone for Opener {
    fn clone(&self) -> Self {
        Self::with(
            self.reading.clone(),
            self.undecoded,
            (!self.follows_clock).then_some(self.received),
        )
    }
}

impl Charset {
    pub(crate) fn is_decoded_as_a_stream(self) -> bool {
        !self.0.is_single_byte() && self.0 != encoding_rs::UTF_8
    }

    /// `bytes` as UTF-8; `None` if they are ASCII already, or are not in this encoding.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<String> {
        let bytes = Some(bytes).filter(|bytes| !bytes.is_ascii())?;
        self.0.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into)
    }
}

#[inline(never)]
fn recorded<'a>(
    line: Envelope<'a>,
    input_kind: InputKind,
    envelope: &'a mut Reader,
    checker: &mut Reader,
    quoted: &'a mut Vec<u8>,
) -> Result<Envelope<'a>, Reject> {
    const HELP: &str = "--input-format mqtt reads what `mosquitto_sub -F %j` records: {\"topic\": \
                        …, \"tst\": …, \"payload\": …}";
    let (json, arena) = envelope.read(line.payload)?;
    let field = |key| json.get(key, arena).filter(|value| value.kind() != Kind::Null);
    let is_string = |value: &Json<'_>| matches!(value.kind(), Kind::Plain | Kind::Escaped);
    let text_of =
        |value: Json<'a>| if is_string(&value) { value.text(arena) } else { value.compact(arena) };
    if json.get("payload", arena).is_none() {
        return Err(invalid("the record has no `payload`", HELP));
    }
    let received = match field("tst").map(text_of) {
        None => line.received,
        Some(text) => text.parse().map_err(|_| {
            let message = format!("`tst` is \"{}\", which is not a timestamp", shorten(text));
            Reject::new(Code::BadTimestamp, message, HELP)
        })?,
    };
    let text = field("payload").map_or("", text_of);
    let payload =
        payload_as_json(text, input_kind, checker, quoted).map_or(quoted.as_slice(), str::as_bytes);
    Ok(Envelope { payload, topic: field("topic").map(text_of).or(line.topic), received })
}

/// An MQTT payload as a message. `None` for text such as `online`, which is then in `quoted` as a
/// string.
pub(crate) fn payload_as_json<'t>(
    text: &'t str,
    input_kind: InputKind,
    checker: &mut Reader,
    quoted: &mut Vec<u8>,
) -> Option<&'t str> {
    let bare = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    let is_json = input_kind == InputKind::Bytes
        || bare.is_empty()
        || bare.trim_ascii_start().starts_with(['{', '['])
        || checker.is_strict(bare);
    quoted.clear();
    if !is_json {
        write_string(quoted, bare);
    }
    is_json.then_some(bare)
}

/// Reads an input on this thread, and gives `each` the line and the content of each message. For
/// code that looks at messages itself.
pub fn each_message(
    mut splitter: super::Splitter,
    opener: &mut Opener,
    mut each: impl FnMut(u64, Result<Envelope<'_>, Reject>) -> crate::error::Result<()>,
) -> crate::error::Result<()> {
    let mut reader = Reader::default();
    while let Some(chunk) = splitter.next_chunk()? {
        opener.read_clock();
        for frame in &chunk.frames {
            let parts = super::Splitter::values_in(&chunk.text, frame, &mut reader);
            parts.iter().try_for_each(|part| {
                each(part.line, opener.open(&chunk.text, part).map_err(|(reject, _)| reject))
            })?;
        }
    }
    Ok(())
}
