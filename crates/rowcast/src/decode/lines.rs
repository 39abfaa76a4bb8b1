//! Where lines and quotes end, in texts that may be only the start of their input.

use memchr::memchr2;

/// How far a quote may be from the one that closes it.
pub(super) const QUOTE_BYTES: usize = 1 << 20;
pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

/// The end of the line that a byte is on. `None` if that needs more input.
#[inline(always)]
pub(super) fn line_end(text: &[u8], from: usize, is_all: bool) -> Option<usize> {
    memchr2(b'\n', b'\r', &text[from..]).map(|at| from + at).or(is_all.then_some(text.len()))
}

/// The length of the line end that a text starts with.
#[inline(always)]
pub(super) fn ending(text: &[u8]) -> usize {
    match text {
        [b'\r', b'\n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

pub(super) fn count_lines(text: &[u8]) -> usize {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| !text[at..].starts_with(b"\r\n")).count()
}

/// White space, or the end-of-file mark of DOS.
#[inline(always)]
pub(super) fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x1a))
}

pub(super) fn without_bom(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = text.strip_prefix(BOM) {
        text = rest;
    }
    text
}
