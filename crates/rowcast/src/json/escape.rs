//! JSON strings from and to plain text.

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use wide::u8x16;

use super::scan::code_unit;
use super::search::{needs_escape, plain_run_end};
use crate::bytes::append_with;

/// Decodes the inside of a string that the scanner has accepted.
#[inline(never)]
pub(crate) fn unescape<'a>(spelling: &str, arena: &'a Bump) -> &'a str {
    let bytes = spelling.as_bytes();
    let mut text = ArenaString::with_capacity_in(bytes.len(), arena);
    let mut at = 0;
    loop {
        let escape = plain_run_end(bytes, at);
        text.push_str(spelling.get(at..escape).unwrap_or_default());
        let Some(&letter) = bytes.get(escape + 1) else { return text.into_bump_str() };
        at = escape + 2;
        text.push(match letter {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let mut point = code_unit(bytes, escape).unwrap_or_default();
                at = escape + 6;
                if let (0xd800..=0xdbff, Some(low)) = (point, code_unit(bytes, at)) {
                    point = 0x10000 + ((point & 0x3ff) << 10 | low & 0x3ff);
                    at += 6;
                }
                char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
            }
            other => char::from(other),
        });
    }
}

/// Appends `text` as a JSON string, escaping only what JSON requires.
#[inline(always)]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    write_utf8(out, text.as_bytes());
}

/// The same for bytes that are known to be UTF-8.
#[inline(always)]
pub(crate) fn write_utf8(out: &mut Vec<u8>, text: &[u8]) {
    if append_with(out, |room| short_string(room, text)).is_none() {
        write_any_string(out, text);
    }
}

/// Enough for the JSON of most values.
pub(crate) type Room = [u8; 48];

/// Writes a string of 2 to 32 bytes by its two ends, unless it needs an escape. Gives the length.
#[inline(always)]
pub(crate) fn short_string(room: &mut Room, text: &[u8]) -> Option<usize> {
    #[inline(always)]
    fn by_ends<const N: usize>(room: &mut Room, text: &[u8]) -> Option<()> {
        let first = text.first_chunk::<N>()?;
        let last = text.last_chunk::<N>()?;
        room[1..=N].copy_from_slice(first);
        room[1 + text.len() - N..][..N].copy_from_slice(last);
        let mut ends = [[b' '; 16]; 2];
        ends.as_flattened_mut()[..N].copy_from_slice(first);
        ends.as_flattened_mut()[N.max(8)..][..N].copy_from_slice(last);
        let special = |place: usize| needs_escape(u8x16::from_array(ends[place]));
        ((special(0) | special(1)).to_bitmask() == 0).then_some(())
    }
    match text.len() {
        8..=16 => by_ends::<8>(room, text),
        4..8 => by_ends::<4>(room, text),
        17..=32 => by_ends::<16>(room, text),
        2..4 => by_ends::<2>(room, text),
        _ => None,
    }?;
    room[0] = b'"';
    room[text.len() + 1] = b'"';
    Some(text.len() + 2)
}

fn write_any_string(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    escape(text, |piece| out.extend_from_slice(piece));
    out.push(b'"');
}

/// Gives `emit` the inside of the JSON string for `text`, in pieces.
#[inline(always)]
pub(super) fn escape(mut text: &[u8], mut emit: impl FnMut(&[u8])) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    loop {
        let (plain, special) = text.split_at(plain_run_end(text, 0));
        emit(plain);
        let Some((&byte, after)) = special.split_first() else { return };
        match byte {
            b'"' | b'\\' => emit(&[b'\\', byte]),
            0x08 => emit(b"\\b"),
            0x0c => emit(b"\\f"),
            b'\n' => emit(b"\\n"),
            b'\r' => emit(b"\\r"),
            b'\t' => emit(b"\\t"),
            _ => emit(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
        text = after;
    }
}
