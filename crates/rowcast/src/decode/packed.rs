//! What CBOR and MessagePack have in common: values that say their own type and length.

use std::borrow::Cow;
use std::marker::PhantomData;

use super::writer::{Flaw, Result, Writer};
use crate::limits;

/// The start of a value. A length of `None` lasts until a `Break`.
#[derive(Clone, Copy)]
pub(super) enum Head {
    Null,
    Bool(bool),
    Unsigned(u64),
    /// Minus one, less this.
    Negative(u64),
    Single(f32),
    Double(f64),
    Text(Option<usize>),
    Bytes(Option<usize>),
    List(Option<usize>),
    Map(Option<usize>),
    /// It says what the next value means.
    Tag(u64),
    /// The same for so many bytes.
    Extension(i8, usize),
    Break,
}

pub(super) enum Stop {
    Cut,
    Malformed,
}

pub(super) trait Syntax: Sized {
    /// The head at the start of some bytes, and its length.
    fn head(bytes: &[u8]) -> std::result::Result<(Head, usize), Stop>;

    /// Writes the value after a `Tag` or an `Extension`.
    fn tagged(transcoder: &mut Transcoder<'_, Self>, head: Head, depth: usize) -> Result;
}

#[inline(always)]
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    match bytes.try_into() {
        Ok(whole) => u64::from_be_bytes(whole),
        Err(_) => bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

pub(super) struct Transcoder<'t, S> {
    bytes: &'t [u8],
    pub at: usize,
    pub out: &'t mut Writer,
    is_in_key: bool,
    syntax: PhantomData<S>,
}

/// Writes the first value of some bytes as JSON. Gives its length.
pub(super) fn transcode<S: Syntax>(bytes: &[u8], out: &mut Writer) -> Result<usize> {
    let mut transcoder =
        Transcoder::<S> { bytes, at: 0, out, is_in_key: false, syntax: PhantomData };
    transcoder.value(0)?;
    transcoder.out.check(0, 0).map(|()| transcoder.at)
}

pub(super) fn starts_container<S: Syntax>(mut bytes: &[u8]) -> bool {
    while let Ok((Head::Tag(_), length)) = S::head(bytes) {
        bytes = &bytes[length..];
    }
    matches!(S::head(bytes), Ok((Head::List(_) | Head::Map(_), _)))
}

impl<'t, S: Syntax> Transcoder<'t, S> {
    #[cold]
    fn cut(&self) -> Flaw {
        Flaw::new(self.bytes.len(), "it ends in the middle of a value")
    }

    #[inline(always)]
    pub fn head(&mut self) -> Result<Head> {
        match S::head(&self.bytes[self.at..]) {
            Ok((head, length)) => {
                self.at += length;
                Ok(head)
            }
            Err(Stop::Cut) => Err(self.cut()),
            Err(Stop::Malformed) => Err(self.no_value(self.at)),
        }
    }

    #[cold]
    fn no_value(&self, at: usize) -> Flaw {
        Flaw::new(at, format!("no value starts with the byte 0x{:02X}", self.bytes[at]))
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Result<&'t [u8]> {
        let taken = self.bytes[self.at..].get(..length).ok_or_else(|| self.cut())?;
        self.at += length;
        Ok(taken)
    }

    /// A string's bytes, which may come in pieces.
    pub fn string(&mut self, length: Option<usize>) -> Result<Cow<'t, [u8]>> {
        if let Some(length) = length {
            return self.take(length).map(Cow::Borrowed);
        }
        let mut joined = Vec::new();
        loop {
            let at = self.at;
            match self.head()? {
                Head::Text(Some(length)) | Head::Bytes(Some(length)) => {
                    joined.extend_from_slice(self.take(length)?)
                }
                Head::Break => return Ok(joined.into()),
                _ => return Err(Flaw::new(at, "a piece of a string is no string")),
            }
        }
    }

    #[inline(always)]
    fn text(&mut self, bytes: &[u8]) -> Result {
        if bytes.len() < limits::LONG_TEXT && bytes.is_ascii() {
            crate::json::write_utf8(&mut self.out.text, bytes);
            return Ok(());
        }
        let at = self.at.saturating_sub(bytes.len());
        let text = str::from_utf8(bytes).map_err(|_| Flaw::new(at, "a string is not UTF-8"))?;
        self.out.string(text, at)
    }

    #[inline(always)]
    pub fn value(&mut self, depth: usize) -> Result {
        let head = self.head()?;
        self.after(head, depth)
    }

    /// Writes the value whose head was just read.
    #[inline(always)]
    pub fn after(&mut self, head: Head, depth: usize) -> Result {
        match head {
            Head::Text(Some(length)) => {
                let bytes = self.take(length)?;
                self.text(bytes)?;
            }
            Head::Null => self.out.raw("null"),
            Head::Bool(flag) => self.out.flag(flag),
            Head::Unsigned(number) => self.out.integer(number),
            Head::Single(number) => self.out.float(number),
            Head::Double(number) => self.out.float(number),
            _ => self.other(head, depth + 1)?,
        }
        Ok(())
    }

    fn other(&mut self, head: Head, depth: usize) -> Result {
        match head {
            Head::List(_) | Head::Map(_) | Head::Tag(_) if depth > limits::DEPTH => {
                Err(Flaw::too_deep(self.at))
            }
            Head::List(length) => {
                self.container(length, ["[", "]"], |this, head| this.after(head, depth))
            }
            Head::Map(length) => self.container(length, ["{", "}"], |this, head| {
                match head {
                    Head::Text(_) => this.after(head, depth)?,
                    _ => this.other_key(head, depth)?,
                }
                this.out.raw(":");
                this.value(depth)
            }),
            Head::Negative(below) => {
                self.out.integer(-1 - i128::from(below));
                Ok(())
            }
            Head::Text(length) => self.string(length).and_then(|bytes| self.text(&bytes)),
            Head::Bytes(length) => {
                self.string(length).and_then(|bytes| self.out.base64(&bytes, self.at))
            }
            Head::Tag(_) | Head::Extension(..) => S::tagged(self, head, depth),
            _ => Err(self.no_value(self.at - 1)),
        }
    }

    /// Writes a key that is no string as its text. Each such key in another would double the escapes.
    fn other_key(&mut self, head: Head, depth: usize) -> Result {
        let is_in_key = std::mem::replace(&mut self.is_in_key, true);
        if is_in_key && matches!(head, Head::List(_) | Head::Map(_) | Head::Tag(_)) {
            return Err(Flaw::new(self.at, "a key has a map whose own key is no plain value"));
        }
        let start = self.out.text.len();
        self.after(head, depth)?;
        self.is_in_key = is_in_key;
        if self.out.text[start] != b'"' {
            let key = self.out.text.split_off(start);
            self.text(&key)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn container(
        &mut self,
        length: Option<usize>,
        [open, close]: [&str; 2],
        mut each: impl FnMut(&mut Self, Head) -> Result,
    ) -> Result {
        self.out.raw(open);
        for index in 0..length.unwrap_or(usize::MAX) {
            let head = self.head()?;
            if length.is_none() && matches!(head, Head::Break) {
                break;
            } else if index > 0 {
                self.out.raw(",");
            }
            each(self, head)?;
            self.out.check(0, self.at)?;
        }
        self.out.raw(close);
        Ok(())
    }
}

/// Finds the end of a value as its bytes come, and needs none of them twice.
#[derive(Clone, Debug, Default)]
pub(super) struct Skipper {
    /// Where the next head is, which may be past the bytes so far.
    pub read: usize,
    /// The values that are still to come, but for the very first.
    owed: usize,
    has_begun: bool,
    /// What is owed outside each container that lasts until a `Break`.
    outer: Vec<usize>,
}

impl Skipper {
    /// A value that ends at a byte which is known, as one of protobuf does.
    pub fn over(length: usize) -> Self {
        Self { read: length, has_begun: true, ..Self::default() }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// The value's length, if it ends within these bytes.
    pub fn advance<S: Syntax>(&mut self, bytes: &[u8]) -> std::result::Result<usize, Stop> {
        loop {
            let rest = bytes.get(self.read..).ok_or(Stop::Cut)?;
            if self.has_begun && self.owed == 0 && self.outer.is_empty() {
                return Ok(std::mem::take(self).read);
            }
            let (head, length) = S::head(rest)?;
            let is_due = self.owed > 0;
            self.owed -= usize::from(is_due);
            match head {
                Head::Text(Some(more)) | Head::Bytes(Some(more)) | Head::Extension(_, more) => {
                    self.read = self.read.saturating_add(more)
                }
                Head::List(Some(count)) => self.owed = self.owed.saturating_add(count),
                Head::Map(Some(count)) => {
                    self.owed = self.owed.saturating_add(count.saturating_mul(2))
                }
                Head::Tag(_) => self.owed = self.owed.saturating_add(1),
                Head::Text(None) | Head::Bytes(None) | Head::List(None) | Head::Map(None) => {
                    if self.outer.len() > limits::DEPTH * limits::DEPTH {
                        return Err(Stop::Malformed);
                    }
                    self.outer.push(std::mem::take(&mut self.owed));
                }
                Head::Break => {
                    self.owed = self.outer.pop().filter(|_| !is_due).ok_or(Stop::Malformed)?
                }
                _ => {}
            }
            self.has_begun = true;
            self.read = self.read.saturating_add(length);
        }
    }
}
