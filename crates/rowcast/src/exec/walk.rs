//! Readings that a path walks to, and strings of a message that hold more of it.

use bumpalo::Bump;

use super::frame::{Frame, Walked, follow};
use super::message::{Run, Stop};
use super::size::too_many_rows;
use super::skip::Skip;
use crate::code::Code;
use crate::decode::embedded;
use crate::json::{Document, Json, Kind};
use crate::limits;
use crate::plan::{Decode, Format, Hop, Policy, Walk};
use crate::reject::Reject;
use crate::text::{optional, shorten};
use crate::value::Raw;
use crate::value::unpack::ByteSpelling;

/// Gives `each` the readings of the first path whose start is there. Tells whether one is.
pub(super) fn readings<'a>(
    walks: &[Walk],
    message: Json<'a>,
    arena: &'a Bump,
    each: &mut dyn FnMut(Walked<'a>),
) -> bool {
    let walk = |walk: &Walk| {
        let head = walk.hops.iter().position(Hop::is_walk).unwrap_or(walk.hops.len());
        let start = follow(message, &walk.hops[..head], None, arena)?;
        match &walk.hops[head..] {
            [] => each(Walked { reading: message, key: None, index: None, parent: None }),
            hops => descend(start, hops, None, each, arena),
        }
        Some(())
    };
    walks.iter().find_map(walk).is_some()
}

/// The hops end in a walk.
fn descend<'a>(
    json: Json<'a>,
    hops: &[Hop],
    parent: Option<&'a Walked<'a>>,
    each: &mut dyn FnMut(Walked<'a>),
    arena: &'a Bump,
) {
    let Some((hop, rest)) = hops.split_first() else { return };
    let mut choose = |index: usize, key, reading: Json<'a>| {
        let chosen = Walked { reading, key, index: Some(index), parent };
        match rest {
            [] => each(chosen),
            [Hop::Each, ..] => descend(reading, rest, Some(arena.alloc(chosen)), each, arena),
            _ if reading.is_container() => {
                descend(reading, rest, Some(arena.alloc(chosen)), each, arena)
            }
            _ => {}
        }
    };
    match (hop, json.kind()) {
        (Hop::Every | Hop::Each, Kind::List) => {
            for (index, element) in json.elements().enumerate() {
                choose(index, None, element);
            }
        }
        (Hop::Every, _) => {
            for (index, &(key, value)) in json.distinct_members(arena).iter().enumerate() {
                choose(index, Some(key), value);
            }
        }
        (Hop::Each, Kind::Null) => {}
        (Hop::Each, _) => choose(0, None, json),
        _ => {
            if let Some(inner) = follow(json, std::slice::from_ref(hop), None, arena) {
                descend(inner, rest, parent, each, arena);
            }
        }
    }
}

impl<'a> Run<'a, '_> {
    #[inline(never)]
    pub(super) fn walk(&mut self, policy: &'a Policy, walks: &'a [Walk]) -> Result<(), Stop> {
        let Frame { message, arena, .. } = self.frame;
        for (set, set_index) in policy.sets.iter().zip(0..) {
            let mut count = 0;
            let mut made = Ok(());
            let is_there = readings(walks, message, arena, &mut |walked| {
                if made.is_ok() && (count as usize) < limits::ROWS / policy.sets.len() {
                    self.frame.walked = Some(walked);
                    made = self.row(policy, (set_index, count), Some(walked.reading), &[]);
                }
                count += 1;
            });
            self.frame.walked = None;
            made?;
            let rows = u64::from(count) * policy.sets.len() as u64;
            match count {
                _ if rows > limits::ROWS as u64 => return Err(Stop::TooLarge(too_many_rows(rows))),
                0 if !is_there => {
                    self.missing_readings(policy, &walks[0].head);
                    break;
                }
                0 if set.keeps_empty => self.row(policy, (set_index, 0), None, &[])?,
                0 => self.skip(Skip::NoReadings),
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs a policy that takes only some topics, or that decodes a part of the message.
    #[inline(never)]
    pub(super) fn gated(&mut self, policy: &'a Policy) -> Result<(), Stop> {
        let Some(gate) = &policy.gate else { return self.policy(policy) };
        let message = self.frame.message;
        if self.frame.topic.is_some_and(|topic| !gate.takes(topic)) {
            self.skip(Skip::Topic);
            return Ok(());
        }
        match gate
            .decodes
            .iter()
            .try_fold(message, |json, decode| decoded(json, decode, &self.frame))
        {
            Ok(opened) => {
                self.frame.message = opened;
                self.frame.tapes = [opened; 2];
            }
            Err(reject) => {
                self.reject(reject);
                return Ok(());
            }
        }
        let made = self.policy(policy);
        self.frame.message = message;
        self.frame.tapes = [message; 2];
        made
    }
}

/// The message with the string at a path replaced by the document that it holds.
fn decoded<'a>(
    message: Json<'a>,
    decode: &Decode,
    frame: &Frame<'a, '_>,
) -> Result<Json<'a>, Reject> {
    let arena = frame.arena;
    let Some(string) = follow(message, &decode.hops, None, arena).filter(|json| json.is_string())
    else {
        return Ok(message);
    };
    let text = string.text(arena);
    let format = decode.decoding.format;
    let unsuitable = |cause: &str| {
        let spelling = optional(" in ", decode.spelling.map(ByteSpelling::name), "");
        let path = shorten(&decode.text);
        Reject::new(
            if format == Format::Json { Code::InvalidJson } else { Code::InvalidPayload },
            format!("`{path}` is \"{}\", which is not {format}{spelling}{cause}", shorten(text)),
            "if only some messages hold that, choose them with \"topic\", or switch to this policy in a script",
        )
    };
    let bytes = match decode.spelling {
        Some(spelling) => spelling.bytes(Raw::Text(text), arena).ok_or_else(|| unsuitable(""))?,
        None => text.as_bytes(),
    };
    let bytes = match format {
        Format::Json => bytes,
        _ => embedded(bytes, &decode.decoding, frame.context, arena)
            .map_err(|reject| unsuitable(&format!(": {}", reject.message())))?,
    };
    let inner = std::str::from_utf8(bytes).ok().and_then(|inner| {
        Document::embedded(inner.trim_start_matches('\u{feff}').trim_end_matches('\0'), arena)
    });
    let inner = inner.ok_or_else(|| unsuitable(""))?;
    let whole =
        Document::embedded(message.compact_with(string, inner.compact(arena), arena), arena);
    whole.map(|whole| whole.folding_like(message, arena)).ok_or_else(|| {
        Reject::new(
            Code::TooDeep,
            "the decoded message is nested more than 128 levels deep",
            "send a flatter message",
        )
    })
}
