//! Which format each policy reads a payload in.

use std::borrow::Cow;

use super::sparkplug::{self, Topic};
use super::{Format, InputKind, Label, detect};
use crate::Plan;
use crate::plan::{Decoding, Entry, Needs, Program};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    Json,
    /// It is not for this policy, whatever its topic filter says.
    Skip,
    /// With the place of its options among the program's decodings.
    Decode(Format, Option<u32>),
}

/// A payload, or the start of a file.
#[derive(Clone, Copy)]
pub(super) struct Sample<'s> {
    pub bytes: &'s [u8],
    pub label: &'s Label,
    pub topic: Option<&'s str>,
    pub is_all: bool,
    pub is_file: bool,
}

fn stated<'p>(program: &'p Program, entry: &Entry) -> Option<(u32, &'p Decoding)> {
    let index = program.policies[entry.policy as usize].payload.decoding?;
    Some((index, &program.decodings[index as usize]))
}

/// The format that an entry reads, unless a payload shows otherwise.
pub(super) fn expected(program: &Program, entry: &Entry, label: &Label) -> Format {
    match (stated(program, entry), label.format) {
        (Some((_, decoding)), _) => decoding.format,
        // Those policies take any bytes as they are.
        _ if program.input_kind == InputKind::Bytes => Format::Json,
        (None, Format::Mqtt | Format::Recording) => Format::Json,
        (None, labelled) => labelled,
    }
}

/// The entries that read a file. If its topic is for none, all do, and skip its messages.
pub(super) fn readers<'p>(
    program: &'p Program,
    topic: Option<&'p str>,
) -> impl Iterator<Item = &'p Entry> + Clone {
    let has_takers = program.entries.iter().any(|entry| program.takes(entry, topic));
    program.entries.iter().filter(move |entry| !has_takers || program.takes(entry, topic))
}

/// What some entries read of a CSV row.
pub(super) fn needs_of<'p>(
    program: &'p Program,
    entries: impl Iterator<Item = &'p Entry>,
) -> Cow<'p, Needs> {
    let mut all = entries.map(|entry| &program.policies[entry.policy as usize].payload.needs);
    let mut needs = all.next().map_or_else(Cow::default, Cow::Borrowed);
    for more in all {
        needs.to_mut().add(more);
    }
    needs
}

impl Sample<'_> {
    pub fn choice(self, program: &Program, entry: &Entry) -> Choice {
        let stated = stated(program, entry);
        let format = match expected(program, entry, self.label) {
            _ if self.label.is_record => self.label.format,
            Format::Json if self.label.detects && stated.is_none() => {
                detect::format_of(self.bytes, self.topic, self.is_all).unwrap_or_default()
            }
            Format::Sparkplug => match self.of_sparkplug(program, entry) {
                Some(other) => return other,
                None => Format::Sparkplug,
            },
            Format::Influx
                if self.is_no_line_protocol(stated.is_some_and(|(_, it)| it.has_fallback)) =>
            {
                Format::Json
            }
            Format::Csv | Format::Cbor | Format::Msgpack | Format::Protobuf
                if stated.is_none() && detect::starts_with_json(self.bytes, self.is_all) =>
            {
                Format::Json
            }
            other => other,
        };
        if format == Format::Json {
            return Choice::Json;
        }
        // One that says nothing shares the work, and the options, of one that names its format.
        let takers = program.entries.iter().filter(|entry| program.takes(entry, self.topic));
        let mut all =
            stated.into_iter().chain(takers.filter_map(|entry| self::stated(program, entry)));
        Choice::Decode(format, all.find(|(_, it)| it.format == format).map(|(index, _)| index))
    }

    fn is_no_line_protocol(self, has_fallback: bool) -> bool {
        let has_field = || {
            let first = detect::first_line(self.bytes, true).unwrap_or_default();
            self.label.format == Format::Influx || first.contains(&b'=')
        };
        detect::opens_json(self.bytes) || has_fallback && !has_field()
    }

    /// `None` if the payload is to be decoded.
    fn of_sparkplug(self, program: &Program, entry: &Entry) -> Option<Choice> {
        if self.is_file {
            return (!sparkplug::may_start(self.bytes)).then_some(Choice::Json);
        }
        let gate = &program.policies[entry.policy as usize].gate;
        let has_filter =
            entry.filter.is_some() || gate.as_ref().is_some_and(|it| !it.topics.is_empty());
        match self.topic {
            Some(topic) if Topic::is_state(topic) => Some(Choice::Skip),
            _ if detect::opens_json(self.bytes) => Some(Choice::Json),
            Some(topic) if Topic::parse(topic).is_some() => None,
            _ if detect::is_text(self.bytes) => Some(Choice::Json),
            // It is another device's, on the same broker.
            Some(topic) if topic.contains('/') && !has_filter => Some(Choice::Skip),
            _ => None,
        }
    }
}

/// Whether an input that starts with these bytes is no text, so that it has no encoding and no line ends.
/// Only the first four count.
pub fn is_binary(plan: &Plan, label: &Label, topic: Option<&str>, start: &[u8]) -> bool {
    let program = &*plan.program;
    let start = &start[..start.len().min(4)];
    let has_bom = matches!(start, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let is_binary_to = |entry| match (expected(program, entry, label), start) {
        (Format::Protobuf | Format::Bytes, _) => true,
        (Format::Cbor | Format::Msgpack, _) => {
            !has_bom
                && !matches!(start.trim_ascii_start(), [b'{' | b'[', ..] | [] if !start.is_empty())
        }
        (Format::Senml, [0x80..0xc0 | 0xd9, ..]) => true,
        (Format::Sparkplug, _) => sparkplug::may_start(start),
        (Format::Json, [0x80..0xc0 | 0xd9..0xe0 | 0x08 | 0x12 | 0x18, ..]) => label.detects,
        _ => false,
    };
    label.format != Format::Recording && readers(program, topic).any(is_binary_to)
}

/// Whether some policy takes a payload, and each that does reads it as JSON.
pub fn is_json(plan: &Plan, label: &Label, topic: Option<&str>, payload: &[u8]) -> bool {
    let program = &*plan.program;
    let sample = Sample { bytes: payload, label, topic, is_all: true, is_file: false };
    let mut takers = program.entries.iter().filter(|entry| program.takes(entry, topic)).peekable();
    let is_taken = takers.peek().is_some() || program.input_kind == InputKind::Bytes;
    is_taken && takers.all(|entry| sample.choice(program, entry) == Choice::Json)
}
