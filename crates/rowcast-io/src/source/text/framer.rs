//! Finds where a value ends, or where it stops being one, a piece of text at a time.
//!
//! It follows the lenient grammar, because only the grammar shows that a line was cut: in
//! `{"a":1,` and `{"a":2}`, the second `{` stands where a key must.

use rowcast::decode::is_literal;
use rowcast::limits;

pub(super) enum Verdict {
    /// It ends before this byte.
    Complete(usize),
    /// This byte cannot follow.
    Broken(usize),
    NeedsMore,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Value,
    ValueOrClose,
    KeyOrClose,
    Colon,
    CommaOrClose,
}

#[derive(Clone, Copy, Default)]
enum Inside {
    #[default]
    Nothing,
    String(u8),
    Comment,
    /// A number, `true` or the like, with its length so far.
    Literal(usize),
}

#[derive(Default)]
pub(super) struct Framer {
    /// The bytes of the value that have been read.
    pub read: usize,
    depth: usize,
    /// A bit for each open container, the innermost lowest: 1 for an object.
    objects: u128,
    expect: Expect,
    inside: Inside,
}

pub(super) fn is_literal_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'+' | b'-' | b'.')
}

impl Framer {
    /// Reads on in `text`, which starts where the value does. With `is_all`, nothing follows it.
    pub fn advance(&mut self, text: &[u8], is_all: bool) -> Verdict {
        loop {
            let rest = &text[self.read..];
            let ends_token = match self.inside {
                Inside::Nothing => match *rest {
                    [] | [b'/'] => return Verdict::NeedsMore,
                    [byte, ..] => match self.token(byte, rest) {
                        Some(ends_token) => ends_token,
                        None => return Verdict::Broken(self.read),
                    },
                },
                Inside::String(quote) => {
                    let special =
                        rest.iter().position(|&b| b == quote || matches!(b, b'\\' | b'\n' | b'\r'));
                    self.read += special.unwrap_or(rest.len());
                    match text[self.read..] {
                        [] | [b'\\'] => return Verdict::NeedsMore,
                        [b'\n' | b'\r', ..] | [b'\\', b'\n' | b'\r', ..] => {
                            return Verdict::Broken(self.read);
                        }
                        [b'\\', ..] => self.read += 2,
                        _ => {
                            self.read += 1;
                            self.inside = Inside::Nothing;
                        }
                    }
                    matches!(self.inside, Inside::Nothing)
                }
                Inside::Comment => {
                    let Some(length) = memchr::memchr2(b'\n', b'\r', rest) else {
                        self.read = text.len();
                        return Verdict::NeedsMore;
                    };
                    self.read += length;
                    self.inside = Inside::Nothing;
                    false
                }
                Inside::Literal(before) => {
                    let more = rest.iter().take_while(|&&byte| is_literal_byte(byte)).count();
                    self.read += more;
                    if more == rest.len() && !(is_all && self.depth == 0) {
                        self.inside = Inside::Literal(before + more);
                        return Verdict::NeedsMore;
                    }
                    let start = self.read.saturating_sub(before + more);
                    if !self.is_valid_literal(&text[start..self.read]) {
                        return Verdict::Broken(start);
                    }
                    self.inside = Inside::Nothing;
                    true
                }
            };
            if ends_token && self.depth == 0 {
                return Verdict::Complete(self.read);
            }
        }
    }

    /// Takes the first byte of a token, and tells whether that ends a value. `None` if it is wrong.
    #[inline]
    fn token(&mut self, byte: u8, rest: &[u8]) -> Option<bool> {
        let takes_value = matches!(self.expect, Expect::Value | Expect::ValueOrClose);
        let in_object = self.objects & 1 == 1;
        let item = |is_object| if is_object { Expect::KeyOrClose } else { Expect::ValueOrClose };
        match (byte, self.expect) {
            (b' ' | b'\t' | b'\n' | b'\r', _) => {}
            (b'"' | b'\'', Expect::KeyOrClose) => {
                self.inside = Inside::String(byte);
                self.expect = Expect::Colon;
            }
            (b'"' | b'\'', _) if takes_value => {
                self.inside = Inside::String(byte);
                self.expect = Expect::CommaOrClose;
            }
            (b':', Expect::Colon) => self.expect = Expect::Value,
            (b',', Expect::CommaOrClose) => self.expect = item(in_object),
            (b'{' | b'[', _) if takes_value && self.depth < limits::DEPTH => {
                self.objects = self.objects << 1 | u128::from(byte == b'{');
                self.depth += 1;
                self.expect = item(byte == b'{');
            }
            (b'}' | b']', Expect::KeyOrClose | Expect::ValueOrClose | Expect::CommaOrClose)
                if in_object == (byte == b'}') =>
            {
                self.objects >>= 1;
                self.depth -= 1;
                self.expect = Expect::CommaOrClose;
                self.read += 1;
                return Some(true);
            }
            (b'#' | b'/', _) if self.depth > 0 && is_comment(rest) => self.inside = Inside::Comment,
            _ if takes_value && is_literal_byte(byte) => {
                self.inside = Inside::Literal(1);
                self.expect = Expect::CommaOrClose;
            }
            _ => return None,
        }
        self.read += 1;
        Some(false)
    }

    /// Inside a container, a number's spelling is left for the mapper to check.
    fn is_valid_literal(&self, literal: &[u8]) -> bool {
        let text = || std::str::from_utf8(literal).unwrap_or_default();
        match literal {
            [] => true,
            [b'0'..=b'9' | b'.', ..] | [b'-' | b'+', b'0'..=b'9' | b'.', ..] => {
                self.depth > 0 || text().parse::<f64>().is_ok()
            }
            _ => is_literal(text()),
        }
    }
}

pub(super) fn is_comment(text: &[u8]) -> bool {
    matches!(text, [b'#', ..] | [b'/', b'/', ..])
}
