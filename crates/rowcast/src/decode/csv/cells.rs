//! The rows and cells of CSV, by RFC 4180.
//!
//! No crate has the rule that a quote which is never closed costs only its own line.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr3};

use super::super::lines::{self, QUOTE_BYTES, line_end};

enum Quote {
    /// At the first of these, and its cell ends at the second.
    Closed(usize, usize),
    Unclosed,
    Unknown,
}

fn spaces(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| byte == b' ').count()
}

fn closing(text: &[u8], open: usize, separator: u8, is_all: bool) -> Quote {
    let near = &text[..text.len().min(open + QUOTE_BYTES)];
    let mut from = open + 1;
    while let Some(quote) = near.get(from..).and_then(|rest| memchr(b'"', rest)).map(|at| from + at)
    {
        let end = quote + 1 + spaces(&text[quote + 1..]);
        return match text.get(end) {
            Some(b'"') if end == quote + 1 => {
                from = end + 1;
                continue;
            }
            Some(&byte) if [separator, b'\n', b'\r'].contains(&byte) => Quote::Closed(quote, end),
            Some(_) => Quote::Unclosed,
            None if is_all => Quote::Closed(quote, end),
            None => Quote::Unknown,
        };
    }
    if is_all || near.len() < text.len() { Quote::Unclosed } else { Quote::Unknown }
}

/// The end of a text's first row. `None` if that needs more input.
#[inline(always)]
pub(in crate::decode) fn row_end(text: &[u8], separator: u8, is_all: bool) -> Option<usize> {
    let mut from = 0;
    while let Some(at) = memchr3(b'\n', b'\r', b'"', &text[from..]).map(|at| from + at) {
        if text[at] != b'"' {
            return Some(at);
        }
        from = at + 1;
        if text[..at].iter().rfind(|&&byte| byte != b' ').is_none_or(|&byte| byte == separator) {
            match closing(text, at, separator, is_all) {
                Quote::Closed(_, end) => from = end,
                Quote::Unclosed => return line_end(text, at, is_all),
                Quote::Unknown => return None,
            }
        }
    }
    is_all.then_some(text.len())
}

/// The places of the whole rows of a text, from a byte on.
pub(super) fn rows(
    text: &[u8],
    mut at: usize,
    separator: u8,
    is_all: bool,
) -> impl Iterator<Item = Range<usize>> + Clone {
    std::iter::from_fn(move || {
        let start = Some(at).filter(|&at| at < text.len())?;
        let end = start + row_end(&text[start..], separator, is_all)?;
        at = end + lines::ending(&text[end..]);
        Some(start..end)
    })
}

/// Where a cell lies in its row, inside any quotes.
#[derive(Clone)]
pub(super) struct Cell {
    pub range: Range<usize>,
    pub is_quoted: bool,
}

impl Cell {
    #[inline(always)]
    pub fn text<'r>(&self, row: &'r str) -> Cow<'r, str> {
        let text = &row[self.range.clone()];
        if self.is_quoted && text.contains('"') {
            text.replace("\"\"", "\"").into()
        } else {
            text.into()
        }
    }
}

/// A row's cells. An error is the byte of a quote that is never closed, and ends them.
#[inline(always)]
pub(super) fn cells(
    row: &[u8],
    separator: u8,
) -> impl Iterator<Item = Result<Cell, usize>> + Clone {
    let mut next = Some(0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let start = next.take()?;
            let rest = &row[start..];
            let (cell, end) = match rest.first() {
                Some(b'"' | b' ') if rest.get(spaces(rest)) == Some(&b'"') => {
                    let open = start + spaces(rest);
                    let Quote::Closed(close, end) = closing(row, open, separator, true) else {
                        return Some(Err(open));
                    };
                    (Cell { range: open + 1..close, is_quoted: true }, end)
                }
                _ => {
                    let end = crate::json::find_near(row, start, separator);
                    (Cell { range: start..end, is_quoted: false }, end)
                }
            };
            next = (end < row.len()).then_some(end + 1);
            Some(Ok(cell))
        },
    )
}

/// A row's cells as trimmed texts, up to any quote that is never closed.
pub(super) fn trimmed(row: &str, separator: u8) -> impl Iterator<Item = Cow<'_, str>> + Clone {
    cells(row.as_bytes(), separator).flatten().map(|cell| match cell.text(row) {
        Cow::Borrowed(text) => text.trim().into(),
        Cow::Owned(text) => text.trim().to_owned().into(),
    })
}
