//! Gives each policy the documents of a payload, in the format that it reads.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use super::choice::{self, Choice, Sample};
use super::formats::{Formats, Job, Piece};
use super::sparkplug::Births;
use super::writer::Writer;
use super::{Document, Format, InputKind, Label, Labelled, mqtt, recording};
use crate::exec::Reader;
use crate::mapper::Provenance;
use crate::plan::{Decoding, Program};
use crate::value::Value;
use crate::{Context, Plan, Reject, Skip};

static NO_OPTIONS: LazyLock<Decoding> = LazyLock::new(Decoding::default);

/// One document of a payload, or a part of the payload that gives none.
#[non_exhaustive]
pub struct Decoded<'a> {
    /// With no document, its text is the bytes in question.
    pub document: Document<'a>,
    /// Whether there is one.
    pub verdict: Verdict,
    /// `None` if the payload is JSON, or is not read.
    pub part: Option<Part<'a>>,
    /// Whether it was taken out of the payload, and is not the payload's own text.
    pub is_inner: bool,
    /// By entry, whether it is for other policies. It is empty if it is for all.
    pub(crate) excluded: &'a [bool],
}

/// What has become of a part of a payload.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// It is a document, which may yet be no sound JSON.
    Document,
    /// No policy wants it, or it is empty.
    Skipped(Skip),
    /// It does not decode.
    Rejected(Reject),
}

/// What a reject must keep of a payload, in order to give one of its documents again.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Part<'a> {
    /// They need their label, and [`Label::standalone`].
    pub bytes: &'a [u8],
    /// What they are.
    pub label: &'a Label,
    /// Its place among the parts of the payload. `None` if there is no other.
    pub index: Option<u32>,
}

impl<'a> Document<'a> {
    /// The format that it was decoded from.
    pub fn format(&self) -> Format {
        self.context.provenance.format
    }

    /// Its text; for a CSV row, with each cell in the type that `*` gives it.
    pub fn typed(&self) -> Cow<'a, [u8]> {
        typed(self.text, self.context.provenance)
    }
}

pub(super) fn typed(text: &[u8], provenance: Provenance) -> Cow<'_, [u8]> {
    let Some(mark) = provenance.decimal else { return text.into() };
    let mut reader = Reader::default();
    let Some((row, arena)) = reader.read_strict(text) else { return text.into() };
    let mut out = Writer { text: vec![b'{'], limit: usize::MAX / 2 };
    for (key, value) in row.members() {
        _ = out.key(key.text(arena), 0);
        let cell = value.is_string().then(|| value.text(arena));
        match cell.map(|cell| (mark.exact_number(cell, arena), mark.typed(cell, arena))) {
            Some((Some(number), _)) => out.raw(number),
            Some((_, Value::Bool(flag))) => out.flag(flag),
            _ => out.raw(value.compact(arena)),
        }
    }
    out.raw("}");
    out.text.into()
}

/// It tells whether there is room for more of the payload.
type Each<'e> = &'e mut dyn FnMut(Decoded<'_>) -> bool;

/// One stream's buffers for decoding, and the Sparkplug births that it has had. A
/// [`Session`](crate::Session) has its own.
pub struct Decoder {
    envelope: Reader,
    pub(crate) payloads: Payloads,
}

/// All but the reading of a recording's lines, which the payloads borrow from.
pub(crate) struct Payloads {
    pub program: Arc<Program>,
    /// It stands for the labels of payloads.
    pub assumed: Option<Format>,
    /// The one entry that is given anything.
    pub only: Option<u32>,
    broker: mqtt::Payloads,
    pub(super) formats: Formats,
    /// By entry. `None` for one that does not take the topic.
    choices: Vec<Option<Choice>>,
    excluded: Vec<bool>,
}

impl Decoder {
    /// For the formats that a plan's policies name.
    pub fn new(plan: &Plan) -> Self {
        let payloads = Payloads {
            program: Arc::clone(&plan.program),
            assumed: None,
            only: None,
            broker: mqtt::Payloads::new(plan.input_kind()),
            formats: Formats::default(),
            choices: Vec::new(),
            excluded: Vec::new(),
        };
        Self { envelope: Reader::default(), payloads }
    }

    /// Sets the size limit of a document.
    pub fn set_max_message_bytes(&mut self, bytes: usize) {
        // A low limit is for what is sent, and its JSON may be much longer.
        self.payloads.formats.out.limit = bytes.max(crate::limits::USUAL_MESSAGE_BYTES);
    }

    /// Gives back the memory that a large message has taken.
    pub fn shrink(&mut self) {
        self.envelope.shrink();
        self.payloads.broker.shrink();
        self.payloads.formats.shrink();
    }

    pub(crate) fn births(&mut self) -> &mut Births {
        &mut self.payloads.formats.births
    }

    /// Gives `each` the documents of a payload, once for each format that a policy reads it in.
    pub fn decode(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        mut each: impl FnMut(Decoded<'_>),
    ) {
        self.decode_while(payload, context, &mut |decoded| {
            each(decoded);
            true
        });
    }

    #[inline]
    pub(crate) fn decode_while(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        each: Each<'_>,
    ) {
        if payload.label.format != Format::Recording {
            return self.payloads.decode(payload, context, false, each);
        }
        match recording::open(payload.bytes, context, &mut self.envelope) {
            Ok((Document { text: bytes, context }, label)) => {
                let label = &Label { detects: payload.label.detects, ..label };
                self.payloads.decode(Labelled { bytes, label, offset: 0 }, &context, true, each)
            }
            Err(reject) => {
                let document = Document { text: payload.bytes, context: *context };
                let verdict = Verdict::Rejected(reject);
                each(Decoded { document, verdict, part: None, is_inner: false, excluded: &[] });
            }
        }
    }
}

impl Payloads {
    fn decode(
        &mut self,
        payload: Labelled<'_>,
        context: &Context<'_>,
        is_inner: bool,
        each: Each<'_>,
    ) {
        let Self { program, broker, formats, choices, excluded, only, .. } = self;
        let program = &**program;
        let is_from_broker = payload.label.format == Format::Mqtt;
        let is_open = !payload.label.is_record && payload.label.precision.is_none();
        let assumed = self.assumed.filter(|_| is_open).map(Label::from);
        let payload = Labelled { label: assumed.as_ref().unwrap_or(payload.label), ..payload };
        let Labelled { bytes, label, .. } = payload;
        let sample = Sample { bytes, label, topic: context.topic, is_all: true, is_file: false };
        choices.clear();
        choices.extend(program.entries.iter().zip(0..).map(|(entry, index)| {
            let is_given =
                program.input_kind == InputKind::Bytes || program.takes(entry, context.topic);
            (is_given && only.is_none_or(|only| only == index))
                .then(|| sample.choice(program, entry))
        }));
        let whole = |verdict| {
            let document = Document { text: bytes, context: *context };
            Decoded { document, verdict, part: None, is_inner: true, excluded: &[] }
        };
        let Some(&first) = choices.iter().flatten().find(|choice| **choice != Choice::Skip) else {
            each(whole(Verdict::Skipped(Skip::Topic)));
            return;
        };
        let is_shared = only.is_some() || choices.iter().flatten().any(|choice| *choice != first);
        let mut index = 0;
        for (place, choice) in choices.iter().enumerate() {
            let Some(choice) = choice.filter(|_| !choices[..place].contains(choice)) else {
                continue;
            };
            excluded.clear();
            if is_shared {
                excluded.extend(choices.iter().map(|other| *other != Some(choice)));
            }
            let excluded = &excluded[..];
            let count = match choice {
                Choice::Skip => continue,
                Choice::Json => {
                    let text = if is_from_broker { broker.decode(bytes) } else { bytes };
                    let is_message = !text.is_empty() || !is_from_broker && !is_inner;
                    if is_message {
                        let document = Document { text, context: *context };
                        let is_inner = is_inner || is_shared;
                        each(Decoded {
                            document,
                            verdict: Verdict::Document,
                            part: None,
                            is_inner,
                            excluded,
                        });
                    }
                    usize::from(is_message)
                }
                Choice::Decode(format, _) if bytes.is_empty() && format != Format::Protobuf => 0,
                Choice::Decode(format, options) => {
                    let entries = program.entries.iter().zip(&*choices);
                    let readers = entries.filter(|(_, other)| **other == Some(choice));
                    let job = Job {
                        payload,
                        format,
                        decoding: options.map_or(&NO_OPTIONS, |it| &program.decodings[it as usize]),
                        needs: &|| {
                            choice::needs_of(program, readers.clone().map(|(entry, _)| entry))
                        },
                        has_decimal_comma: program.has_decimal_comma,
                        context,
                    };
                    formats.decode(&job, &mut |Piece {
                                                   document,
                                                   provenance,
                                                   source,
                                                   label,
                                                   is_only,
                                               }| {
                        let part =
                            Some(Part { bytes: source, label, index: (!is_only).then_some(index) });
                        index += 1;
                        let (text, verdict) = match document {
                            Ok(text) => (text, Verdict::Document),
                            Err(reject) => (source, Verdict::Rejected(reject)),
                        };
                        let document =
                            Document { text, context: Context { provenance, ..*context } };
                        each(Decoded { document, verdict, part, is_inner: true, excluded })
                    })
                }
            };
            // A file's blank lines and repeated headers are no messages.
            if count == 0 && !label.is_record {
                each(whole(Verdict::Skipped(Skip::EmptyPayload)));
            }
        }
    }
}
