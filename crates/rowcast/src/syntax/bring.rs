//! `bring` expressions: `[device][name] "-" [a]:[b]`.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_till1};
use nom::character::complete::{char, multispace0, one_of};
use nom::combinator::{consumed, eof, peek, recognize};
use nom::multi::{many0, many1, separated_list1};
use nom::sequence::{preceded, terminated};

use super::{Parsed, SyntaxError, finish, token};
use crate::code::Code;
use crate::limits;
use crate::text::shorten;

#[derive(Clone, Debug)]
pub(crate) enum Term<'a> {
    Text(&'a str),
    /// Paths of which the first that has a value counts.
    Chain(Vec<Path<'a>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Path<'a> {
    pub text: &'a str,
    pub anchor: Option<Anchor>,
    /// Each step with its brackets.
    pub steps: Vec<(&'a str, Step<'a>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Key(&'a str),
    /// An index of a list, or a key of an object.
    Digits(&'a str),
    /// `-1`: from the end of a list, or a key of an object.
    Back(&'a str),
    /// `[@key]`
    ReadingKey,
    /// `[@index]`
    ReadingIndex,
    /// `[*]`
    Every,
    /// `[]`
    Each,
}

/// What a path may start with, after `@`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    Root,
    Reading,
    Parent,
    ParentKey,
    Key,
    Index,
    Topic,
    Received,
    Record,
    Format,
    Lookup,
    Named,
}

const ANCHORS: [(&str, Anchor); 12] = [
    ("@root", Anchor::Root),
    ("@reading", Anchor::Reading),
    ("@parent", Anchor::Parent),
    ("@parent_key", Anchor::ParentKey),
    ("@key", Anchor::Key),
    ("@index", Anchor::Index),
    ("@topic", Anchor::Topic),
    ("@received", Anchor::Received),
    ("@record", Anchor::Record),
    ("@format", Anchor::Format),
    ("@lookup", Anchor::Lookup),
    ("@path", Anchor::Named),
];

pub(crate) fn anchors() -> impl Iterator<Item = &'static str> {
    ANCHORS.into_iter().map(|(word, _)| word)
}

/// The word that is `@` and a letter at the start of `input`. An `_` at its end is joined text.
fn at_word(input: &str) -> Option<&str> {
    let name = input.strip_prefix('@').filter(|name| name.starts_with(char::is_alphabetic))?;
    let length = name.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(name.len());
    Some(input[..=length].trim_end_matches('_'))
}

/// Whether `text` starts with one of the known words after `@`.
pub(crate) fn is_anchored(text: &str) -> bool {
    at_word(text).is_some_and(|word| ANCHORS.iter().any(|(known, _)| *known == word))
}

fn anchor(input: &str) -> Parsed<'_, Anchor> {
    let Some(word) = at_word(input) else { return nom::combinator::fail().parse(input) };
    match ANCHORS.iter().find(|(known, _)| *known == word) {
        Some(&(_, anchor)) => Ok((&input[word.len()..], anchor)),
        None => {
            let help = "a path may start with @root, @reading, @parent, @parent_key, @key, @index, @topic, @lookup, @path, @record or @received; \
                        a key goes in brackets, and text in quotes";
            let error =
                SyntaxError::new(word, format!("no path starts with `{}`", shorten(word)), help);
            SyntaxError { code: Some(Code::BadBring), ..error }.fail()
        }
    }
}

fn is_back(key: &str) -> bool {
    key.strip_prefix('-').is_some_and(|digits| {
        digits.starts_with(|c| matches!(c, '1'..='9'))
            && digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// Bare text. Punctuation alone ends before a path's start, so that `@key-@index` has three terms.
fn word(input: &str) -> Parsed<'_, &str> {
    let (_, word) = take_till1(|c: char| c.is_whitespace() || matches!(c, '[' | ']' | '\'' | '"'))
        .parse(input)?;
    let punctuation = &word[..word.find(char::is_alphanumeric).unwrap_or(word.len())];
    let joint = punctuation
        .strip_suffix('@')
        .filter(|joint| !joint.is_empty() && is_anchored(&word[joint.len()..]));
    let word = joint.unwrap_or(word);
    Ok((&input[word.len()..], word))
}

/// The step that finds `key`, in quotes if it needs them.
pub fn bracketed(key: &str) -> String {
    let is_plain = !matches!(key, "" | "*" | "@key" | "@index" | "@parent" | "@parent_key")
        && !is_back(key)
        && !key.contains(['[', ']'])
        && !key.starts_with(['\'', '"']);
    match (is_plain, key.contains('\'')) {
        (true, _) => format!("[{key}]"),
        (false, false) => format!("['{key}']"),
        (false, true) => format!("[\"{key}\"]"),
    }
}

/// What follows the word `bring`, if `text` starts with it.
pub(crate) fn after_keyword(text: &str) -> Option<&str> {
    let boundary = peek(alt((recognize(one_of(" \t\r\n['\"@")), eof)));
    let keyword: Parsed<'_, _> = (multispace0, tag("bring"), boundary).parse(text);
    keyword.ok().map(|(rest, _)| rest)
}

pub(crate) fn parse(text: &str) -> Result<Vec<Term<'_>>, SyntaxError<'_>> {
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
    let anchored = (anchor.map(Some), many0(consumed(step)));
    let bare = many1(consumed(step)).map(|steps| (None, steps));
    let (rest, (text, (anchor, steps))) = consumed(alt((anchored, bare))).parse(input)?;
    if let Some((extra, _)) = steps.get(limits::PATH_STEPS) {
        let help = "no message is nested so deep; put a space or a text between two paths";
        return SyntaxError::new(extra, "this path has more than 1,000 steps", help).fail();
    }
    Ok((rest, Path { text, anchor, steps }))
}

fn step(input: &str) -> Parsed<'_, Step<'_>> {
    let (inside, _) = char('[').parse(input)?;
    let (rest, step) = if inside.starts_with(['\'', '"']) {
        token::verbatim.map(Step::Key).parse(inside)?
    } else {
        let unquoted = |key| match key {
            "" => Step::Each,
            "*" => Step::Every,
            "@key" => Step::ReadingKey,
            "@index" => Step::ReadingIndex,
            _ if is_back(key) => Step::Back(key),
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
