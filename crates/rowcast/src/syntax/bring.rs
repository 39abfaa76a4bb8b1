//! `bring` expressions: `[device][name] "-" [a]:[b]`.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_till1};
use nom::character::complete::{char, multispace0, one_of};
use nom::combinator::{consumed, eof, peek, recognize};
use nom::multi::{many0, many1, separated_list1};
use nom::sequence::{preceded, terminated};

use super::{Parsed, SyntaxError, finish, token};

#[derive(Clone, Debug)]
pub(crate) enum Term<'a> {
    Text(&'a str),
    /// Paths of which the first that has a value counts.
    Chain(Vec<Path<'a>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Path<'a> {
    pub text: &'a str,
    /// Each step with its brackets.
    pub steps: Vec<(&'a str, Step<'a>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Key(&'a str),
    /// An index of a list, or a key of an object.
    Digits(&'a str),
    /// `[*]`
    Every,
    /// `[]`
    Each,
}

/// The step that finds `key`, in quotes if it needs them.
pub fn bracketed(key: &str) -> String {
    let is_plain =
        !matches!(key, "" | "*") && !key.contains(['[', ']']) && !key.starts_with(['\'', '"']);
    match (is_plain, key.contains('\'')) {
        (true, _) => format!("[{key}]"),
        (false, false) => format!("['{key}']"),
        (false, true) => format!("[\"{key}\"]"),
    }
}

/// What follows the word `bring`, if `text` starts with it.
pub(crate) fn after_keyword(text: &str) -> Option<&str> {
    let boundary = peek(alt((recognize(one_of(" \t\r\n['\"")), eof)));
    let keyword: Parsed<'_, _> = (multispace0, tag("bring"), boundary).parse(text);
    keyword.ok().map(|(rest, _)| rest)
}

pub(crate) fn parse(text: &str) -> Result<Vec<Term<'_>>, SyntaxError<'_>> {
    let word = take_till1(|c: char| c.is_whitespace() || matches!(c, '[' | ']' | '\'' | '"'));
    let term = alt((chain.map(Term::Chain), token::verbatim.map(Term::Text), word.map(Term::Text)));
    let space = || take_till(|c: char| !c.is_whitespace());
    let mut terms = preceded(space(), many0(terminated(term, space())));
    match finish(terms.parse(after_keyword(text).unwrap_or(text)))? {
        ("", terms) if terms.is_empty() => Err(SyntaxError::new(
            text,
            "this bring is empty",
            "name a key in brackets: [temperature]",
        )),
        ("", terms) => Ok(terms),
        (rest, _) => Err(SyntaxError::new(
            token::next(rest),
            "this `]` has no `[`",
            "each key stands in its own brackets: [device][name]",
        )),
    }
}

pub(crate) fn chain(input: &str) -> Parsed<'_, Vec<Path<'_>>> {
    separated_list1(char(':'), path).parse(input)
}

pub(crate) fn path(input: &str) -> Parsed<'_, Path<'_>> {
    consumed(many1(consumed(step))).map(|(text, steps)| Path { text, steps }).parse(input)
}

fn step(input: &str) -> Parsed<'_, Step<'_>> {
    let (inside, _) = char('[').parse(input)?;
    let (rest, step) = if inside.starts_with(['\'', '"']) {
        token::verbatim.map(Step::Key).parse(inside)?
    } else {
        let unquoted = |key| match key {
            "" => Step::Each,
            "*" => Step::Every,
            _ if str::bytes(key).all(|byte| byte.is_ascii_digit()) => Step::Digits(key),
            _ => Step::Key(key),
        };
        take_till(|c| c == '[' || c == ']').map(unquoted).parse(inside)?
    };
    match rest.strip_prefix(']') {
        Some(rest) => Ok((rest, step)),
        None => SyntaxError::new(
            super::taken(input, rest),
            "this `[` is never closed",
            "add `]` after the key; a key that holds a bracket goes in quotes: ['tag[0]']",
        )
        .fail(),
    }
}
