//! Checks that a text is strict JSON while filling its tape.

use std::ops::Range;

use super::search::{digit_run_end, plain_run_end};
use super::tape::{Kind, Node};
use super::window::{WINDOW, usual_number, usual_scalar, usual_string, window_at};
use crate::bytes::first_bytes;
use crate::limits;

/// Why a text is not JSON, and at which byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScanError {
    Expected(&'static str, usize),
    ControlCharacter(usize),
    LoneSurrogate(usize),
    TooDeep(usize),
}

impl ScanError {
    pub fn offset(&mut self) -> &mut usize {
        let (Self::Expected(_, at)
        | Self::ControlCharacter(at)
        | Self::LoneSurrogate(at)
        | Self::TooDeep(at)) = self;
        at
    }
}

/// Replaces `nodes` with the tape of `text`, which holds at most [`limits::MESSAGE_BYTES`].
#[inline]
pub(crate) fn scan(text: &str, nodes: &mut Vec<Node>) -> Result<(), ScanError> {
    scan_span(Span { text, bytes: text.as_bytes() }, nodes)
}

/// The same for a message that only zeros follow. Those may change its error.
pub(super) fn scan_span(
    Span { text, bytes }: Span<'_>,
    nodes: &mut Vec<Node>,
) -> Result<(), ScanError> {
    let mut scanner = Scanner::new(nodes);
    let end = scanner.value(bytes, 0, 0).ok_or(scanner.error)?;
    match next_token(bytes, end) {
        (at, _) if at == text.len() => Ok(()),
        (at, _) => Err(ScanError::Expected("the end of the message", at)),
    }
}

/// The same for a message that is an object from its first byte to its last. `member` hears of each of its
/// keys, with any [head](Node::head) and the index of the value.
#[inline(always)]
pub(crate) fn scan_object(
    message: Span<'_>,
    nodes: &mut Vec<Node>,
    member: impl FnMut(Node, Option<(usize, u128)>, u32),
) -> Option<()> {
    message.bytes.starts_with(b"{").then_some(())?;
    let end = Scanner::new(nodes).members(message.bytes, 0, 1, member)?;
    (end == message.text.len()).then_some(())
}

/// So many bytes after a message let it be read by windows up to its end.
pub(super) const SLACK: usize = 2 * WINDOW;

/// A message, and its bytes with any that follow it.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub text: &'a str,
    pub bytes: &'a [u8],
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub fn within(all: &'a str, range: Range<usize>) -> Option<Self> {
        let text = all.get(range.clone())?;
        Some(Self {
            text,
            bytes: all.as_bytes().get(range.start..all.len().min(range.end + SLACK))?,
        })
    }
}

/// If `text` is exactly a JSON number: [`Kind::Integer`] or [`Kind::Real`].
pub fn is_number(text: &str) -> Option<Kind> {
    number(text.as_bytes(), 0).ok().filter(|&(end, _)| end == text.len()).map(|(_, kind)| kind)
}

/// Each method takes the position of a token and returns the position after it. The error is kept
/// aside so that results fit in registers.
struct Scanner<'t> {
    nodes: &'t mut Vec<Node>,
    error: ScanError,
}

impl<'t> Scanner<'t> {
    #[inline(always)]
    fn new(nodes: &'t mut Vec<Node>) -> Self {
        nodes.clear();
        Self { nodes, error: ScanError::Expected("a value", 0) }
    }

    #[cold]
    fn fail<T>(&mut self, error: ScanError) -> Option<T> {
        self.error = error;
        None
    }

    #[inline(always)]
    fn value(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        let Some((node, end)) = window_at(bytes, at).and_then(|window| usual_scalar(window, at))
        else {
            return self.other_value(bytes, at, depth);
        };
        self.nodes.push(node);
        Some(end)
    }

    #[inline(never)]
    fn other_value(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        match next_token(bytes, at) {
            (at, b'{') => self.object(bytes, at, depth + 1),
            (at, b'[') => self.list(bytes, at, depth + 1),
            (at, _) => self.scalar(bytes, at).map(Node::after),
        }
    }

    #[inline(never)]
    fn scalar(&mut self, bytes: &[u8], at: usize) -> Option<Node> {
        match scalar(bytes, at) {
            Ok(node) => Some(*self.nodes.push_mut(node)),
            Err(error) => self.fail(error),
        }
    }

    #[inline(never)]
    fn object(&mut self, bytes: &[u8], start: usize, depth: usize) -> Option<usize> {
        self.members(bytes, start, depth, |_, _, _| {})
    }

    #[inline(always)]
    fn members(
        &mut self,
        bytes: &[u8],
        start: usize,
        depth: usize,
        mut member: impl FnMut(Node, Option<(usize, u128)>, u32),
    ) -> Option<usize> {
        if depth > limits::DEPTH {
            return self.fail(ScanError::TooDeep(start));
        }
        let index = self.nodes.len();
        self.nodes.push(Node::new(Kind::Object, start, 0));
        let (mut at, mut token) = next_token(bytes, start + 1);
        if token != b'}' {
            loop {
                if token != b'"' {
                    return self.fail(ScanError::Expected("a key in quotes", at));
                }
                let value = self.nodes.len() as u32 + 1;
                if let Some(window) = window_at(bytes, at)
                    && let Some((key, end)) = usual_string(window, at)
                {
                    self.nodes.push(key);
                    let length = end - at - 2;
                    let head =
                        window[1..].first_chunk().map(|block| (length, first_bytes(block, length)));
                    member(key, head, value);
                    at = end;
                } else {
                    let key = self.scalar(bytes, at)?;
                    member(key, None, value);
                    at = key.after();
                }
                if bytes.get(at) != Some(&b':') {
                    (at, token) = next_token(bytes, at);
                    if token != b':' {
                        return self.fail(ScanError::Expected("`:`", at));
                    }
                }
                at += 1;
                if bytes.get(at) == Some(&b' ') {
                    (at, _) = next_token(bytes, at);
                }
                at = self.value(bytes, at, depth)?;
                if bytes.get(at..at + 2) == Some(b",\"") {
                    at += 1;
                    token = b'"';
                    continue;
                }
                (at, token) = next_token(bytes, at);
                match token {
                    b',' => (at, token) = next_token(bytes, at + 1),
                    b'}' => break,
                    _ => return self.fail(ScanError::Expected("`,` or `}`", at)),
                }
            }
        }
        self.nodes[index] = Node::new(Kind::Object, start, self.nodes.len());
        Some(at + 1)
    }

    #[inline(never)]
    fn list(&mut self, bytes: &[u8], start: usize, depth: usize) -> Option<usize> {
        if depth > limits::DEPTH {
            return self.fail(ScanError::TooDeep(start));
        }
        let index = self.nodes.len();
        self.nodes.push(Node::new(Kind::List, start, 0));
        let (mut at, mut token) = next_token(bytes, start + 1);
        while token != b']' {
            (at, token) = next_token(bytes, self.value(bytes, at, depth)?);
            match token {
                b',' => at += 1,
                b']' => {}
                _ => return self.fail(ScanError::Expected("`,` or `]`", at)),
            }
        }
        self.nodes[index] = Node::new(Kind::List, start, self.nodes.len());
        Some(at + 1)
    }
}

/// Any scalar.
#[inline(never)]
pub(super) fn scalar(bytes: &[u8], at: usize) -> Result<Node, ScanError> {
    let (end, kind) = match bytes.get(at..).unwrap_or_default() {
        [b'"', ..] => {
            let end = plain_run_end(bytes, at + 1);
            return Ok(match bytes.get(end) {
                Some(b'"') => Node::new(Kind::Plain, at + 1, end),
                _ => Node::new(Kind::Escaped, at + 1, closing_quote(bytes, end)?),
            });
        }
        [b'0'..=b'9' | b'-', ..] => {
            number(bytes, at).map_err(|at| ScanError::Expected("a digit", at))?
        }
        [b't', b'r', b'u', b'e', ..] => (at + 4, Kind::True),
        [b'f', b'a', b'l', b's', b'e', ..] => (at + 5, Kind::False),
        [b'n', b'u', b'l', b'l', ..] => (at + 4, Kind::Null),
        _ => return Err(ScanError::Expected("a value", at)),
    };
    Ok(Node::new(kind, at, end))
}

/// The end of a string, from its first escape.
#[inline(never)]
fn closing_quote(bytes: &[u8], mut at: usize) -> Result<usize, ScanError> {
    loop {
        at = match bytes.get(at..).unwrap_or_default() {
            [b'"', ..] => return Ok(at),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at + 2,
            [b'\\', b'u', ..] => match (code_unit(bytes, at), code_unit(bytes, at + 6)) {
                (None, _) => return Err(ScanError::Expected("four hex digits", at + 2)),
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 12,
                (Some(0xd800..=0xdfff), _) => return Err(ScanError::LoneSurrogate(at)),
                _ => at + 6,
            },
            [b'\\', ..] => return Err(ScanError::Expected("an escape", at + 1)),
            [] => return Err(ScanError::Expected("a closing quote", at)),
            _ => return Err(ScanError::ControlCharacter(at)),
        };
        at = plain_run_end(bytes, at);
    }
}

/// The first byte at or after `at` that is not white space; 0 at the end.
#[inline(always)]
fn next_token(bytes: &[u8], mut at: usize) -> (usize, u8) {
    loop {
        match bytes.get(at) {
            Some(&byte) if byte > b' ' => return (at, byte),
            Some(b' ' | b'\n' | b'\r' | b'\t') => at += 1,
            _ => return (at, 0),
        }
    }
}

/// The value of a `\uXXXX` at `at`.
pub(super) fn code_unit(bytes: &[u8], at: usize) -> Option<u32> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
}

/// The position after a run of at least one digit.
#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Result<usize, usize> {
    let end = digit_run_end(bytes, start);
    if end > start { Ok(end) } else { Err(start) }
}

/// The end and kind of the number at `at`, or the position where a digit is missing.
#[inline(always)]
pub(super) fn number(bytes: &[u8], mut at: usize) -> Result<(usize, Kind), usize> {
    if let Some((kind, length)) = window_at(bytes, at).and_then(usual_number) {
        return Ok((at + length, kind));
    }
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits_end(bytes, at)? };
    let mut kind = Kind::Integer;
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(bytes, at + 1)?;
        kind = Kind::Real;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at += 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
        at = digits_end(bytes, at)?;
        kind = Kind::Real;
    }
    Ok((at, kind))
}

/// At least as many as the nodes of a text's tape: no node but the first lacks a sign before it.
pub(crate) fn count_values(text: &[u8]) -> usize {
    let mut count = 1;
    let mut is_in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b',' | b':' | b'[' | b'{' => count += usize::from(!is_in_string),
            _ => {}
        }
    }
    count
}
