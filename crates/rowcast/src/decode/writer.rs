//! The JSON text that a decoder makes, and why it cannot.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Format;
use crate::json::write_string;
use crate::{Code, Reject, Timestamp, limits};

/// Why some bytes give no document.
#[derive(Debug)]
pub(super) struct Flaw(Box<(Code, usize, Cow<'static, str>, &'static str)>);

pub(super) type Result<T = ()> = std::result::Result<T, Flaw>;

/// Where a record lies in its input.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// A line of a file, which its source names.
    Known,
    /// Of its payload, from 1.
    Line(usize),
    Offset(u64),
}

impl Flaw {
    /// `at` is a byte of the record, and `cause` a whole clause.
    #[cold]
    pub fn new(at: usize, cause: impl Into<Cow<'static, str>>) -> Self {
        let help =
            "mend the sender; if it writes another format, name that in the policy's \"payload\"";
        Self(Box::new((Code::InvalidPayload, at, cause.into(), help)))
    }

    pub fn with(mut self, code: Code, help: &'static str) -> Self {
        self.0.0 = code;
        self.0.3 = help;
        self
    }

    pub fn with_help(self, help: &'static str) -> Self {
        self.with(Code::InvalidPayload, help)
    }

    #[cold]
    pub fn too_large(at: usize, limit: usize) -> Self {
        Self::new(at, format!("its document would be over the limit of {limit} bytes"))
            .with(Code::TooLarge, "send less in one message, or raise --max-message-size")
    }

    #[cold]
    pub fn too_deep(at: usize) -> Self {
        Self::new(at, "it is nested more than 128 levels deep")
            .with(Code::TooDeep, "send a flatter message")
    }

    #[cold]
    pub fn not_utf8(bytes: &[u8]) -> Self {
        let at = bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
        let byte = bytes.get(at).copied().unwrap_or_default();
        Self::new(at, format!("the byte 0x{byte:02X} is not valid UTF-8")).with_help(
            "name the text's encoding when you load or replay it; for Excel's plain CSV, that is \
             --encoding windows-1252",
        )
    }

    pub fn code(&self) -> Code {
        self.0.0
    }

    pub fn reject(self, format: Format, place: Place) -> Reject {
        let (code, at, cause, help) = *self.0;
        let place = match place {
            Place::Known => String::new(),
            Place::Line(line) => format!(" at line {line} of the payload"),
            Place::Offset(start) => format!(" at byte {}", start + at as u64),
        };
        // With an offset, a reject is of all its payload.
        Reject::new(code, format!("cannot read {format}{place}: {cause}"), help).at(0)
    }
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Flaw::not_utf8(bytes))
}

pub(super) struct Writer {
    pub text: Vec<u8>,
    pub limit: usize,
}

impl Default for Writer {
    fn default() -> Self {
        Self { text: Vec::new(), limit: limits::USUAL_MESSAGE_BYTES }
    }
}

impl Writer {
    pub fn shrink(&mut self) {
        self.text.clear();
        self.text.shrink_to(limits::LARGE_BYTES);
    }

    /// Fails if the text is over the limit, or would be with so many more bytes.
    #[inline(always)]
    pub fn check(&self, more: usize, at: usize) -> Result {
        if self.text.len() + more > self.limit {
            Err(Flaw::too_large(at, self.limit))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub fn raw(&mut self, json: &str) {
        self.text.extend_from_slice(json.as_bytes());
    }

    /// Adds a comma, unless an object or a list has just begun.
    #[inline(always)]
    pub fn comma(&mut self) {
        if !matches!(self.text.last(), Some(b'{' | b'[') | None) {
            self.text.push(b',');
        }
    }

    /// Starts a member whose key needs no escape.
    #[inline(always)]
    pub fn plain_key(&mut self, key: &str) {
        self.comma();
        self.text.push(b'"');
        self.raw(key);
        self.raw("\":");
    }

    #[inline(always)]
    pub fn key(&mut self, key: &str, at: usize) -> Result {
        self.comma();
        self.string(key, at)?;
        self.text.push(b':');
        Ok(())
    }

    #[inline(always)]
    pub fn string(&mut self, text: &str, at: usize) -> Result {
        // A control character takes six bytes.
        if text.len() > limits::LONG_TEXT {
            self.check(text.len() + 5 * text.bytes().filter(|&byte| byte < b' ').count(), at)?;
        }
        write_string(&mut self.text, text);
        Ok(())
    }

    #[inline(always)]
    pub fn flag(&mut self, flag: bool) {
        self.raw(if flag { "true" } else { "false" });
    }

    #[inline(always)]
    pub fn integer(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    /// In the shortest spelling of its own width.
    #[inline(always)]
    pub fn float(&mut self, number: impl zmij::Float + Into<f64>) {
        match number.into().is_finite() {
            true => self.raw(zmij::Buffer::new().format(number)),
            false => self.raw("null"),
        }
    }

    pub fn base64(&mut self, bytes: &[u8], at: usize) -> Result {
        self.check(bytes.len() / 3 * 4, at)?;
        self.text.push(b'"');
        for piece in bytes.chunks(3 << 12) {
            self.raw(&STANDARD.encode(piece));
        }
        self.text.push(b'"');
        Ok(())
    }

    /// Nanoseconds since 1970 as RFC 3339.
    pub fn time(&mut self, nanos: i128, at: usize) -> Result {
        let instant = Timestamp::checked(nanos.div_euclid(1000))
            .map_err(|_| Flaw::new(at, "a time is outside the years 1 to 9999"))?;
        self.text.push(b'"');
        self.text.extend_from_slice(&instant.to_ascii()[..26]);
        if nanos % 1000 != 0 {
            self.raw(&format!("{:03}", nanos.rem_euclid(1000)));
        }
        self.raw("Z\"");
        Ok(())
    }
}
