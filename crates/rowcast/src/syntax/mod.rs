//! The grammars of policy text. Each is a nom parser whose results keep their place in the text.

pub(crate) mod bring;
pub(crate) mod command;
pub(crate) mod expr;
pub(crate) mod relaxed;
pub(crate) mod repair;
pub(crate) mod script;
pub(crate) mod token;
pub(crate) mod tree;

use std::ops::Range;

use nom::error::{ErrorKind, ParseError};

use crate::code::Code;
use crate::value::Class;

pub(crate) type Parsed<'a, T> = nom::IResult<&'a str, T, SyntaxError<'a>>;

/// A fault in a text. `at` is a slice of that text, so its place follows from its address.
#[derive(Debug)]
pub(crate) struct SyntaxError<'a> {
    pub at: &'a str,
    /// Where the fault is not the one that its grammar usually reports.
    pub code: Option<Code>,
    pub message: String,
    pub help: &'static str,
}

impl<'a> SyntaxError<'a> {
    pub fn new(at: &'a str, message: impl Into<String>, help: &'static str) -> Self {
        Self { at, code: None, message: message.into(), help }
    }

    /// Ends the parse: no other branch is tried.
    pub fn fail<T>(self) -> Parsed<'a, T> {
        Err(nom::Err::Failure(self))
    }
}

/// A branch that does not apply. Each grammar puts its own words to the one that matters.
impl<'a> ParseError<&'a str> for SyntaxError<'a> {
    fn from_error_kind(input: &'a str, _: ErrorKind) -> Self {
        Self::new(&input[..0], String::new(), "")
    }

    fn append(_: &'a str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

/// Fails at the next token of `input`, which is not what was `wanted`.
pub(crate) fn expected<'a, T>(input: &'a str, wanted: &str, help: &'static str) -> Parsed<'a, T> {
    let found = token::next(input);
    let message = match found {
        "" => format!("expected {wanted}, found the end"),
        _ => format!("expected {wanted}, found `{}`", crate::text::shorten(found)),
    };
    SyntaxError::new(found, message, help).fail()
}

/// A parser's value, or its error without nom's wrapping.
pub(crate) fn finish<'a, T>(parsed: Parsed<'a, T>) -> Result<(&'a str, T), SyntaxError<'a>> {
    parsed.map_err(|error| match error {
        nom::Err::Error(error) | nom::Err::Failure(error) => error,
        nom::Err::Incomplete(_) => SyntaxError::new("", "the text ends too early", ""),
    })
}

/// The part of `input` that a parser took in leaving `rest`.
pub(crate) fn taken<'a>(input: &'a str, rest: &str) -> &'a str {
    &input[..input.len() - rest.len()]
}

/// Where `part` lies in `whole`; all of it if `part` is not a slice of it.
pub(crate) fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr());
    if start <= whole.len() && part.len() <= whole.len() - start {
        start..start + part.len()
    } else {
        0..whole.len()
    }
}

/// A stretch of one of the texts being compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

/// One of the texts being compiled, which gives its slices their spans.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub file: u32,
    pub whole: &'a str,
}

impl Text<'_> {
    pub fn span(self, part: &str) -> Span {
        let range = range_in(self.whole, part);
        Span { file: self.file, start: range.start as u32, end: range.end as u32 }
    }
}

/// `.int`, `.float`, `.bool` or `.str` after a variable or a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cast {
    Int,
    Float,
    Bool,
    Str,
}

impl Cast {
    const SUFFIXES: [(&str, Cast); 4] =
        [(".int", Cast::Int), (".float", Cast::Float), (".bool", Cast::Bool), (".str", Cast::Str)];

    pub fn suffix(self) -> &'static str {
        Self::SUFFIXES[self as usize].0
    }

    pub fn class(self) -> Class {
        match self {
            Cast::Int => Class::Integer,
            Cast::Float => Class::Float,
            Cast::Bool => Class::Bool,
            Cast::Str => Class::Text,
        }
    }

    /// `word` without the cast that it ends in.
    pub fn split(word: &str) -> (&str, Option<Cast>) {
        let stem = |(suffix, cast)| Some((word.strip_suffix(suffix)?, Some(cast)));
        Self::SUFFIXES
            .into_iter()
            .find_map(stem)
            .filter(|(s, _)| !s.is_empty())
            .unwrap_or((word, None))
    }
}
