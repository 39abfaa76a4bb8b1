//! Reads the usual scalars from a window of fixed size, inside which no place needs a check.

use wide::u8x16;

use super::search::{needs_escape, other_than_digits};
use super::tape::{Kind, Node};

pub(super) const WINDOW: usize = 64;
pub(super) type Window = [u8; WINDOW];

#[inline(always)]
pub(super) fn window_at<const N: usize>(bytes: &[u8], at: usize) -> Option<&[u8; N]> {
    // No message is longer, and a sum that cannot overflow needs one check less.
    let at = at as u32 as usize;
    bytes.get(at..at + N)?.first_chunk()
}

/// The scalar that a window starts with, which is at `at` in its text; and the position after it. `None` if it is
/// long, has an escape or an exponent, or is no scalar.
#[inline(always)]
pub(super) fn usual_scalar(window: &Window, at: usize) -> Option<(Node, usize)> {
    let (kind, length) = match window[0] {
        b'"' => return usual_string(window, at),
        b'0'..=b'9' | b'-' => usual_number(window)?,
        _ if window.starts_with(b"null") => (Kind::Null, 4),
        _ if window.starts_with(b"true") => (Kind::True, 4),
        _ if window.starts_with(b"false") => (Kind::False, 5),
        _ => return None,
    };
    Some((Node::new(kind, at, at + length), at + length))
}

/// The same for a window that starts with a quote.
#[inline(always)]
pub(super) fn usual_string(window: &Window, at: usize) -> Option<(Node, usize)> {
    for (place, block) in window[1..].as_chunks().0.iter().enumerate() {
        let hits = needs_escape(u8x16::from_array(*block)).to_bitmask() as u16;
        if hits != 0 {
            let end = 1 + 16 * place + hits.trailing_zeros() as usize;
            return (window[end] == b'"')
                .then(|| (Node::new(Kind::Plain, at + 1, at + end), at + end + 1));
        }
    }
    None
}

#[inline(always)]
pub(super) fn usual_number(window: &Window) -> Option<(Kind, usize)> {
    let [first, second, ..] = window.as_chunks().0 else { return None };
    let sign = usize::from(window[0] == b'-');
    let others = u64::from(other_than_digits(first) | other_than_digits(second) << 16)
        & !(sign as u64)
        | 3 << 32;
    let whole = others.trailing_zeros() as usize % WINDOW;
    if whole == sign || (window[sign] == b'0') & (whole > sign + 1) {
        return None;
    }
    let (kind, end) = match window[whole] {
        b'.' => (Kind::Real, (others & (others - 1)).trailing_zeros() as usize % WINDOW),
        _ => (Kind::Integer, whole),
    };
    (end != whole + 1 && end < 32 && window[end] | 0x20 != b'e').then_some((kind, end))
}
