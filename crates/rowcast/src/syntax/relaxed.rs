//! JSON as people write it: comments, trailing commas, single quotes, Python's constants and
//! `!variables`.

use std::collections::hash_map::Entry;

use nom::Parser;
use nom::branch::alt;

use super::token::{self, skip_blank};
use super::tree::{Data, Member, Node};
use super::{Cast, Parsed, Span, SyntaxError, Text, expected, taken};
use crate::{json, limits};

pub(crate) struct Reader<'a, 'v> {
    text: Text<'a>,
    variable: &'v dyn Fn(&str, Option<Cast>) -> Data,
    /// The keys that repeat an earlier one of their object.
    pub repeated: Vec<(String, Span)>,
}

impl<'a, 'v> Reader<'a, 'v> {
    pub fn new(text: Text<'a>, variable: &'v dyn Fn(&str, Option<Cast>) -> Data) -> Self {
        Self { text, variable, repeated: Vec::new() }
    }

    /// The one value that is all of `input`.
    pub fn document(&mut self, input: &'a str) -> Parsed<'a, Node> {
        let (rest, node) = self.value(input, 0)?;
        match skip_blank(rest) {
            "" => Ok(("", node)),
            rest if rest.starts_with(['}', ']']) => {
                expected(rest, "the end", "remove this bracket, or one that closes too early")
            }
            rest if !node.is_policy() => expected(
                rest,
                "the end",
                "is this a file of messages? The policy comes first, and then the input",
            ),
            rest => expected(rest, "the end", "put several policies in a list: [{…}, {…}]"),
        }
    }

    pub fn value(&mut self, input: &'a str, depth: usize) -> Parsed<'a, Node> {
        let input = skip_blank(input);
        let (rest, data) = match input.as_bytes().first() {
            Some(b'{' | b'[') if depth == limits::DEPTH => {
                let message = "this is nested more than 128 levels deep";
                return SyntaxError::new(&input[..1], message, "flatten it").fail();
            }
            Some(b'{') => self.object(input, depth + 1)?,
            Some(b'[') => self.list(input, depth + 1)?,
            _ => alt((
                token::string.map(Data::String),
                token::variable.map(|(name, cast)| (self.variable)(name, cast)),
                literal,
            ))
            .parse(input)?,
        };
        Ok((rest, Node { span: self.text.span(taken(input, rest)), data }))
    }

    fn list(&mut self, input: &'a str, depth: usize) -> Parsed<'a, Data> {
        let mut items = Vec::new();
        let (rest, ()) = separated(input, ']', |input| {
            let (rest, item) = self.value(input, depth)?;
            items.push(item);
            Ok((rest, ()))
        })?;
        Ok((rest, Data::List(items)))
    }

    fn object(&mut self, input: &'a str, depth: usize) -> Parsed<'a, Data> {
        let mut members: Vec<Member> = Vec::new();
        let mut places = foldhash::HashMap::default();
        let (rest, ()) = separated(input, '}', |input| {
            let no_key = |input| expected(input, "a key in quotes", quoting_help(input));
            let (rest, key) = alt((token::string, no_key)).parse(input)?;
            let key_span = self.text.span(taken(input, rest));
            let Some(rest) = skip_blank(rest).strip_prefix(':') else {
                return expected(
                    skip_blank(rest),
                    "`:`",
                    "put a colon between a key and its value",
                );
            };
            let (rest, value) = self.value(rest, depth)?;
            match places.entry(key.clone()) {
                Entry::Occupied(place) => {
                    self.repeated.push((key.clone(), key_span));
                    members[*place.get()] = Member { key, key_span, value };
                }
                Entry::Vacant(place) => {
                    place.insert(members.len());
                    members.push(Member { key, key_span, value });
                }
            }
            Ok((rest, ()))
        })?;
        Ok((rest, Data::Object(members)))
    }
}

/// The items between the bracket that `input` starts with and `close`.
fn separated<'a>(
    input: &'a str,
    close: char,
    mut item: impl FnMut(&'a str) -> Parsed<'a, ()>,
) -> Parsed<'a, ()> {
    let mut rest = skip_blank(&input[1..]);
    loop {
        if let Some(rest) = rest.strip_prefix(close) {
            return Ok((rest, ()));
        }
        if rest.is_empty() {
            let message = format!("this `{}` is never closed", &input[..1]);
            return SyntaxError::new(&input[..1], message, "add its closing bracket").fail();
        }
        rest = skip_blank(item(rest)?.0);
        match rest.chars().next() {
            Some(',') => rest = skip_blank(&rest[1..]),
            Some(found) if found != close => {
                let help = match found {
                    '}' | ']' => "the brackets do not match",
                    _ => "add a comma before this",
                };
                return expected(rest, &format!("`,` or `{close}`"), help);
            }
            _ => {}
        }
    }
}

fn literal(input: &str) -> Parsed<'_, Data> {
    let (rest, word) = token::word(input).unwrap_or((input, ""));
    match token::constant(word) {
        Some("null") => Ok((rest, Data::Null)),
        Some(flag) => Ok((rest, Data::Bool(flag == "true"))),
        None if json::is_number(word).is_some() => Ok((rest, Data::Number(word.to_owned()))),
        None => expected(input, "a value", quoting_help(input)),
    }
}

fn quoting_help(input: &str) -> &'static str {
    match input.chars().next() {
        Some('“' | '”' | '‘' | '’' | '„') => {
            "this is a typographic quote: type a plain \" instead"
        }
        Some('\u{a0}' | '\u{200b}' | '\u{feff}') => "this is not a plain space: delete it",
        Some('/') => "a comment starts with # or //",
        Some(',') => "remove this comma, or put a value before it",
        Some('0'..='9' | '+' | '-' | '.') => "write a number like -0.5 or 1e3, and text in quotes",
        Some(c) if c.is_alphabetic() || c == '_' => "put text in double quotes",
        _ => "something is missing before this",
    }
}
