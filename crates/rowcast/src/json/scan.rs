//! Checks that a text is strict JSON while filling its tape.

use super::search::{block_at, digit_run_end, other_than_digits, plain_run_end};
use super::tape::{Kind, Node};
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
    let bytes = text.as_bytes();
    let mut scanner = Scanner::new(nodes);
    let end = scanner.value(bytes, 0, 0).ok_or(scanner.error)?;
    match next_token(bytes, end) {
        (at, _) if at == bytes.len() => Ok(()),
        (at, _) => Err(ScanError::Expected("the end of the message", at)),
    }
}

/// If `text` is exactly a JSON number: [`Kind::Integer`] or [`Kind::Real`].
pub fn is_number(text: &str) -> Option<Kind> {
    number(text.as_bytes(), 0).ok().filter(|&(end, _)| end == text.len()).map(|(_, kind)| kind)
}

/// Each method takes the position of a token and returns the position after it. The error is kept
/// aside so that results fit in registers.
pub(super) struct Scanner<'t> {
    pub nodes: &'t mut Vec<Node>,
    error: ScanError,
}

impl<'t> Scanner<'t> {
    #[inline(always)]
    pub fn new(nodes: &'t mut Vec<Node>) -> Self {
        nodes.clear();
        Self { nodes, error: ScanError::Expected("a value", 0) }
    }

    #[cold]
    fn fail(&mut self, error: ScanError) -> Option<usize> {
        self.error = error;
        None
    }

    #[inline(always)]
    fn value(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        match next_token(bytes, at) {
            (at, b'{') => self.object(bytes, at, depth + 1),
            (at, b'[') => self.list(bytes, at, depth + 1),
            (at, _) => self.scalar(bytes, at),
        }
    }

    #[inline(always)]
    pub fn scalar(&mut self, bytes: &[u8], at: usize) -> Option<usize> {
        match bytes.get(at) {
            Some(b'"') => self.string(bytes, at),
            Some(b'0'..=b'9' | b'-') => match number(bytes, at) {
                Ok((end, kind)) => {
                    self.nodes.push(Node::new(kind, at, end));
                    Some(end)
                }
                Err(at) => self.fail(ScanError::Expected("a digit", at)),
            },
            _ => self.word(bytes, at),
        }
    }

    fn word(&mut self, bytes: &[u8], at: usize) -> Option<usize> {
        let (kind, length) = match bytes.get(at..).unwrap_or_default() {
            [b't', b'r', b'u', b'e', ..] => (Kind::True, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Kind::False, 5),
            [b'n', b'u', b'l', b'l', ..] => (Kind::Null, 4),
            _ => return self.fail(ScanError::Expected("a value", at)),
        };
        self.nodes.push(Node::new(kind, at, at + length));
        Some(at + length)
    }

    fn object(&mut self, bytes: &[u8], start: usize, depth: usize) -> Option<usize> {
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
                at = self.string(bytes, at)?;
                if bytes.get(at) != Some(&b':') {
                    (at, token) = next_token(bytes, at);
                    if token != b':' {
                        return self.fail(ScanError::Expected("`:`", at));
                    }
                }
                // Most values are strings, and most members are followed by a comma and a quote.
                at = match bytes.get(at + 1) {
                    Some(b'"') => self.string(bytes, at + 1)?,
                    _ => self.value(bytes, at + 1, depth)?,
                };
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

    #[inline(always)]
    fn string(&mut self, bytes: &[u8], quote: usize) -> Option<usize> {
        let end = plain_run_end(bytes, quote + 1);
        if bytes.get(end) != Some(&b'"') {
            return self.escaped_string(bytes, quote, end);
        }
        self.nodes.push(Node::new(Kind::Plain, quote + 1, end));
        Some(end + 1)
    }

    #[inline(never)]
    fn escaped_string(&mut self, bytes: &[u8], quote: usize, mut at: usize) -> Option<usize> {
        loop {
            at = match bytes.get(at..).unwrap_or_default() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at + 2,
                [b'\\', b'u', ..] => match (code_unit(bytes, at), code_unit(bytes, at + 6)) {
                    (None, _) => return self.fail(ScanError::Expected("four hex digits", at + 2)),
                    (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 12,
                    (Some(0xd800..=0xdfff), _) => return self.fail(ScanError::LoneSurrogate(at)),
                    _ => at + 6,
                },
                [b'\\', ..] => return self.fail(ScanError::Expected("an escape", at + 1)),
                [] => return self.fail(ScanError::Expected("a closing quote", at)),
                _ => return self.fail(ScanError::ControlCharacter(at)),
            };
            at = plain_run_end(bytes, at);
        }
        self.nodes.push(Node::new(Kind::Escaped, quote + 1, at));
        Some(at + 1)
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

/// Digits with at most a point, which one look at sixteen bytes shows whole.
#[inline(always)]
fn short_number(bytes: &[u8], at: usize) -> Option<(usize, Kind)> {
    let block = block_at(bytes, at)?;
    let others = other_than_digits(block) | 3 << 16;
    let whole = others.trailing_zeros() as usize;
    if whole == 0 || whole > 1 && block[0] == b'0' {
        return None;
    }
    let (end, kind) = match *block.get(whole)? {
        b'.' => {
            let end = (others & (others - 1)).trailing_zeros() as usize;
            if end <= whole + 1 {
                return None;
            }
            (end, Kind::Real)
        }
        _ => (whole, Kind::Integer),
    };
    (block.get(end)? | 0x20 != b'e').then_some((at + end, kind))
}

/// The end and kind of the number at `at`, or the position where a digit is missing.
#[inline(always)]
pub(super) fn number(bytes: &[u8], mut at: usize) -> Result<(usize, Kind), usize> {
    if let Some(found) = short_number(bytes, at) {
        return Ok(found);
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
