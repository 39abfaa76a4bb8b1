//! Knows the formats that describe themselves by their content.

use super::cbor::Cbor;
use super::lines::{self, without_bom};
use super::msgpack::Msgpack;
use super::packed::{self, Skipper, Stop, Syntax};
use super::sparkplug::{self, Topic};
use super::writer::Writer;
use super::{Format, csv, influx, senml};
use crate::exec::Reader;
use crate::json::{ScanError, scan};
use crate::{Code, Reject};

/// No more of a payload is looked at.
const SAMPLE_BYTES: usize = 64 << 10;

fn sample(bytes: &[u8], is_all: bool) -> (&[u8], bool) {
    (&bytes[..bytes.len().min(SAMPLE_BYTES)], is_all && bytes.len() <= SAMPLE_BYTES)
}

/// Whether a text opens an object or a list.
pub(super) fn opens_json(bytes: &[u8]) -> bool {
    matches!(without_bom(bytes).trim_ascii_start(), [b'{' | b'[', ..])
}

/// Whether its first value is a whole object or list, or may yet become one.
pub(super) fn starts_with_json(bytes: &[u8], is_all: bool) -> bool {
    if !opens_json(bytes) {
        return false;
    }
    let (bytes, is_all) = sample(without_bom(bytes), is_all);
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_cut_short = |at: usize| !is_all && at + "\\uD800\\uDC00".len() >= bytes.len();
    match scan(text, &mut Vec::new()) {
        Ok(()) | Err(ScanError::TooDeep(_)) => true,
        // In `[1];[2]` and `[],a`, that value is a cell of a header.
        Err(ScanError::Expected("the end of the message", at)) => !b";|\t".contains(&bytes[at]),
        Err(mut error) => {
            is_cut_short(*error.offset()) || text.trim_ascii_start().starts_with("{\"")
        }
    }
}

/// Whether a payload is text, and not bytes that happen to be UTF-8.
pub(super) fn is_text(bytes: &[u8]) -> bool {
    let is_control = |c: char| c.is_control() && !c.is_ascii_whitespace();
    str::from_utf8(bytes).is_ok_and(|text| !text.trim_end_matches('\0').contains(is_control))
}

/// The first line that is neither blank nor a comment, if it is whole.
pub(super) fn first_line(mut text: &[u8], is_all: bool) -> Option<&[u8]> {
    loop {
        let end = lines::line_end(text, 0, is_all)?;
        if end == text.len() || !influx::is_passed_over(&text[..end]) {
            return Some(&text[..end]);
        }
        text = &text[end + 1..];
    }
}

/// The first document of some bytes, if they are nothing but lists and maps.
fn first_container<S: Syntax>(bytes: &[u8], is_all: bool) -> Option<Vec<u8>> {
    let mut first = Writer::default();
    packed::transcode::<S>(bytes, &mut first).ok()?;
    let mut rest = bytes;
    while !rest.is_empty() {
        match Skipper::default().advance::<S>(rest) {
            Ok(length) if packed::starts_container::<S>(rest) => rest = &rest[length..],
            Err(Stop::Cut) if !is_all && rest.len() < bytes.len() => break,
            _ => return None,
        }
    }
    Some(first.text)
}

fn is_senml(json: &[u8], is_cbor: bool) -> bool {
    let mut reader = Reader::default();
    reader.read_strict(json).is_some_and(|(pack, arena)| senml::Pack::is_one(pack, is_cbor, arena))
}

/// `None` for JSON, and for what cannot be told.
pub(super) fn format_of(bytes: &[u8], topic: Option<&str>, is_all: bool) -> Option<Format> {
    let whole = bytes;
    let (bytes, is_all) = sample(without_bom(bytes), is_all);
    if starts_with_json(bytes, is_all) {
        let has_pack = is_senml(whole, false) || is_senml(first_line(bytes, is_all)?, false);
        return has_pack.then_some(Format::Senml);
    } else if sparkplug::may_start(bytes) {
        return topic.and_then(Topic::parse).map(|_| Format::Sparkplug);
    } else if bytes.first().is_some_and(|&first| first >= 0x80) {
        // Most lists of CBOR start as a map of MessagePack does.
        if first_container::<Msgpack>(bytes, is_all).is_some() {
            return Some(Format::Msgpack);
        } else if let Some(first) = first_container::<Cbor>(bytes, is_all) {
            return Some(if is_senml(&first, true) { Format::Senml } else { Format::Cbor });
        }
    }
    if influx::write(first_line(bytes, is_all)?, None, &mut Writer::default()).is_ok() {
        return Some(Format::Influx);
    }
    (!bytes.contains(&0) && csv::is_table(bytes, is_all)).then_some(Format::Csv)
}

/// Has the reject of what is no JSON say which format it looks like.
#[cold]
pub(crate) fn with_likely_format(mut reject: Reject, payload: &[u8]) -> Reject {
    if reject.code() != Code::InvalidJson.as_str() || opens_json(payload) {
        return reject;
    }
    // It may be one line of a file, or a stretch between two bytes that look like line ends.
    let line = &payload[..payload.len().min(1024)];
    let is_row = || {
        let is_there = |separator| {
            line.trim_ascii_end().split_last().is_some_and(|(_, it)| it.contains(separator))
        };
        let is_prose = line.windows(2).any(|pair| pair == b", " || pair == b"\":");
        !is_prose && !line.contains(&0) && b",;\t".iter().any(is_there)
    };
    let format = match format_of(payload, None, true).or_else(|| format_of(payload, None, false)) {
        Some(format) => format,
        None if sparkplug::may_start(payload) && !is_text(payload) => Format::Sparkplug,
        None if is_row() => Format::Csv,
        None => return reject,
    };
    let reason = reject.reason();
    reason.message += &format!("; it looks like {format}");
    reason.help = format!(
        "if it is, add \"payload\": \"{}\" to the policy; otherwise, {}",
        format.name(),
        reason.help
    );
    reject
}
