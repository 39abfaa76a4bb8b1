//! InfluxDB's line protocol, as the JSON that Telegraf writes.
//!
//! The `influxdb-line-protocol` crate takes longer for a line than all the rest of a load does.

use memchr::{memchr2, memchr3};

use super::Precision;
use super::lines::{self, QUOTE_BYTES, line_end};
use super::writer::{Flaw, Result, Writer, utf8};
use crate::json::{Kind, is_number};
use crate::text::shorten;

/// Each costs another reading of its record.
const BROKEN_STRINGS: usize = 64;

pub(super) fn is_passed_over(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"#") || lines::is_blank(line)
}

/// The end of a text's first record, which is a line unless a string has a line break. `None` if that
/// needs more input.
#[inline]
pub(super) fn record_end(text: &[u8], is_all: bool) -> Option<usize> {
    match memchr3(b'\n', b'\r', b'"', text) {
        Some(at) if text[at] != b'"' => Some(at),
        Some(at) => quoted_record_end(text, at, is_all),
        None => is_all.then_some(text.len()),
    }
}

fn quoted_record_end(text: &[u8], quote: usize, is_all: bool) -> Option<usize> {
    let first = line_end(text, quote, is_all)?;
    let (quotes, escapes) = text[..first].iter().fold((0, 0), |(quotes, escapes), &byte| {
        (quotes + usize::from(byte == b'"'), escapes + usize::from(byte == b'\\'))
    });
    if quotes % 2 == 0 && escapes == 0 || is_passed_over(&text[..first]) {
        return Some(first);
    }
    let mut end = first;
    let mut scratch = Writer::default();
    for _ in 0..BROKEN_STRINGS {
        let Ok(text_so_far) = utf8(&text[..end]) else { break };
        let mut line = Line { text: text_so_far, at: 0, out: &mut scratch, open_string: None };
        let is_sound = line.write(None).is_ok();
        let Some(open) = line.open_string else { return Some(if is_sound { end } else { first }) };
        let near = &text[..text.len().min(QUOTE_BYTES)];
        match closing_quote(near, open) {
            Some(close) => end = line_end(text, close, is_all)?,
            None if is_all || near.len() == QUOTE_BYTES => break,
            None => return None,
        }
    }
    Some(first)
}

fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// Whether a text has lines, and each sound one ends in a timestamp. InfluxDB stores such a write once, however
/// often it comes.
pub fn has_all_timestamps(mut text: &[u8]) -> bool {
    let mut has_lines = false;
    let mut scratch = Writer { text: Vec::new(), limit: usize::MAX / 2 };
    while let Some(end) = record_end(text, true).filter(|_| !text.is_empty()) {
        let line = text[..end].trim_ascii();
        text = &text[end + lines::ending(&text[end..])..];
        if is_passed_over(line) {
            continue;
        }
        let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        if digits > 0 && matches!(line[..line.len() - digits], [.., b' '] | [.., b' ', b'-']) {
            has_lines = true;
        } else if write(line, None, &mut scratch).is_ok() {
            return false;
        }
    }
    has_lines
}

pub(super) fn write(record: &[u8], precision: Option<Precision>, out: &mut Writer) -> Result {
    Line { text: utf8(record)?, at: 0, out, open_string: None }.write(precision)
}

struct Line<'l> {
    text: &'l str,
    at: usize,
    out: &'l mut Writer,
    /// The quote of a string that the text does not close.
    open_string: Option<usize>,
}

impl<'l> Line<'l> {
    #[cold]
    fn flaw(&self, cause: impl Into<std::borrow::Cow<'static, str>>) -> Flaw {
        Flaw::new(self.at, cause).with_help(
            "a line is `measurement,tag=value field=1.5,count=3i,text=\"a\" timestamp`, and a space, \
             comma or = in a name needs a backslash",
        )
    }

    #[inline(always)]
    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.text.as_bytes().get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn until(&mut self, ends: impl Fn(u8) -> bool) -> &'l str {
        let start = self.at;
        let rest = &self.text.as_bytes()[start..];
        self.at += rest.iter().position(|&byte| ends(byte)).unwrap_or(rest.len());
        &self.text[start..self.at]
    }

    /// Writes the text up to a byte that `ends` it. A backslash makes one that `is_special` plain.
    /// Tells whether there was any.
    #[inline(always)]
    fn escaped(&mut self, ends: impl Fn(u8) -> bool, is_special: fn(u8) -> bool) -> Result<bool> {
        let plain = self.until(|byte| ends(byte) || byte == b'\\');
        if !self.text[self.at..].starts_with('\\') {
            return self.out.string(plain, self.at).map(|()| !plain.is_empty());
        }
        let mut text = plain.to_owned();
        while self.takes(b'\\') {
            let next = self.text.as_bytes().get(self.at).copied();
            let special = next.filter(|&byte| is_special(byte) || byte == b'\\');
            text.push(special.unwrap_or(b'\\').into());
            self.at += usize::from(special.is_some());
            text += self.until(|byte| ends(byte) || byte == b'\\');
        }
        self.out.string(&text, self.at).map(|()| true)
    }

    #[inline(always)]
    fn key(&mut self, kind: &str) -> Result {
        let start = self.at;
        let is_special = |byte| matches!(byte, b',' | b' ' | b'=');
        self.out.comma();
        if !self.escaped(is_special, is_special)? {
            return Err(self.flaw(format!("a {kind} has no name")));
        } else if !self.takes(b'=') {
            let name = shorten(&self.text[start..self.at]);
            return Err(self.flaw(format!("the {kind} `{name}` has no `=`")));
        }
        self.out.raw(":");
        Ok(())
    }

    fn write(&mut self, precision: Option<Precision>) -> Result {
        let ends_name = |byte| matches!(byte, b',' | b' ');
        self.out.text.clear();
        self.until(|byte| !byte.is_ascii_whitespace());
        // By itself, as its reject would keep it, such a line is read as JSON.
        if super::detect::opens_json(self.text.as_bytes()) {
            return Err(self.flaw("the line starts as JSON does, and not with a measurement"));
        }
        self.out.raw("{\"name\":");
        if !self.escaped(ends_name, ends_name)? {
            return Err(self.flaw("the line has no measurement"));
        }
        self.out.raw(",\"tags\":{");
        while self.takes(b',') {
            self.key("tag")?;
            if !self.escaped(ends_name, |byte| matches!(byte, b',' | b' ' | b'='))? {
                return Err(self.flaw("a tag has no value"));
            }
            self.out.check(0, 0)?;
        }
        self.out.raw("},\"fields\":{");
        self.until(|byte| byte != b' ');
        if self.at == self.text.len() {
            return Err(self.flaw("the line has no field"));
        }
        loop {
            self.key("field")?;
            self.value()?;
            self.out.check(0, 0)?;
            if !self.takes(b',') {
                break;
            }
        }
        self.out.raw("}");
        self.timestamp(precision)?;
        self.out.raw("}");
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self) -> Result {
        if self.takes(b'"') {
            return self.string();
        }
        let text = self.until(|byte| matches!(byte, b',' | b' ' | b'\t' | 0));
        match (text.as_bytes(), is_number(text)) {
            (bytes, Some(kind))
                if bytes.len() < 300 && !bytes.iter().any(|byte| byte | 32 == b'e') =>
            {
                self.out.raw(text);
                if kind == Kind::Integer {
                    self.out.raw(".0");
                }
            }
            ([.., b'i'], _) if let Ok(n) = text[..text.len() - 1].parse::<i64>() => {
                self.out.integer(n)
            }
            ([.., b'u'], _) if let Ok(n) = text[..text.len() - 1].parse::<u64>() => {
                self.out.integer(n)
            }
            (b"t" | b"T" | b"true" | b"True" | b"TRUE", _) => self.out.flag(true),
            (b"f" | b"F" | b"false" | b"False" | b"FALSE", _) => self.out.flag(false),
            _ if let Some(x) = text.parse::<f64>().ok().filter(|x| x.is_finite()) => {
                self.out.float(x)
            }
            _ => {
                let wanted = "no 64-bit number, boolean or string in double quotes";
                return Err(self.flaw(format!("the value `{}` is {wanted}", shorten(text))));
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result {
        let open = self.at - 1;
        self.escaped(|byte| byte == b'"', |byte| byte == b'"')?;
        if !self.takes(b'"') {
            self.open_string = Some(open);
            return Err(self.flaw("a string has no closing quote"));
        } else if !matches!(self.text.as_bytes().get(self.at), None | Some(b',' | b' ' | b'\t' | 0))
        {
            return Err(self.flaw("a string goes on after its closing quote"));
        }
        Ok(())
    }

    fn timestamp(&mut self, precision: Option<Precision>) -> Result {
        let text = self.text[self.at..].trim_end_matches('\0').trim_ascii();
        if text.is_empty() {
            return Ok(());
        }
        let count = text.parse::<i64>().map_err(|_| {
            self.flaw(format!("the timestamp `{}` is no integer of 64 bits", shorten(text)))
        })?;
        self.out.raw(",\"timestamp\":");
        match precision {
            None | Some(Precision(1)) => self.out.integer(count),
            Some(Precision(nanos)) => self.out.integer(i128::from(count) * i128::from(nanos)),
        }
        Ok(())
    }
}
