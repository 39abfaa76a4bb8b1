//! Which values are times. Many a counter, barcode and version can be read as one.

use bumpalo::Bump;

use super::names;
use crate::json::{Json, Kind};
use crate::value::{Class, Raw, convert, epoch_to_datetime};
use crate::{Timestamp, Value};

/// The years 2000 to 2099, in microseconds.
const PLAUSIBLE: std::ops::Range<i64> = 946_684_800_000_000..4_102_444_800_000_000;
/// A day and a half: a date alone, or a local time, may be that far from its instant.
const NEAR_MICROS: u64 = 36 * 3600 * 1_000_000;
const MOST_TIMES: usize = 32;

/// Whether a text that can be read as a time is nothing else: it has a date in ISO 8601's order, or a
/// date and a time of day.
pub(super) fn is_unmistakable(text: &str) -> bool {
    let text = text.trim().as_bytes();
    let is_iso = matches!(
        text,
        [_, _, _, _, b'-', _, _, b'-', _, _, ..] | [_, _, _, _, _, _, _, _, b'T', ..]
    );
    is_iso || text.iter().position(|&byte| byte == b':').is_some_and(|colon| colon > 2)
}

/// The instant that a value can be read as, unless that is far-fetched.
pub(super) fn of<'a>(json: Json<'a>, arena: &'a Bump) -> Option<Timestamp> {
    let raw = Raw::of(json, arena);
    let read = epoch_to_datetime(raw).and_then(|raw| convert(raw, Class::Timestamp, arena));
    let Ok(Value::Timestamp(time)) = read else { return None };
    let is_sure = matches!(raw, Raw::Text(text) if is_unmistakable(text));
    (is_sure || PLAUSIBLE.contains(&time.as_micros())).then_some(time)
}

pub(super) fn is_near(time: Timestamp, others: &[Timestamp]) -> bool {
    others.iter().any(|other| other.as_micros().abs_diff(time.as_micros()) < NEAR_MICROS)
}

/// Adds the first times that a value is sure to hold, by their spelling or their key.
pub(super) fn gather<'a>(json: Json<'a>, key: &str, times: &mut Vec<Timestamp>, arena: &'a Bump) {
    match json.kind() {
        _ if times.len() >= MOST_TIMES => {}
        Kind::Object => {
            json.members().for_each(|(key, value)| gather(value, key.text(arena), times, arena))
        }
        Kind::List => {
            json.elements().take(MOST_TIMES).for_each(|element| gather(element, key, times, arena))
        }
        _ => times.extend(
            of(json, arena).filter(|_| is_unmistakable(json.spelling()) || names::is_time(key)),
        ),
    }
}
