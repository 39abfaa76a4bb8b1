//! The tokens that policies, scripts and repaired messages share.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_while1};
use nom::character::complete::{char, one_of, satisfy};
use nom::combinator::{not, opt, recognize};
use nom::multi::many0_count;
use nom::sequence::{preceded, terminated};

use super::{Cast, Parsed, SyntaxError, taken};

/// `input` after any white space and comments.
pub(crate) fn skip_blank(input: &str) -> &str {
    let comment = recognize((alt((tag("#"), tag("//"))), take_till(|c| c == '\n' || c == '\r')));
    let space = take_while1(|c| matches!(c, ' ' | '\t' | '\n' | '\r'));
    let skipped: Parsed<'_, usize> = many0_count(alt((space, comment))).parse(input);
    skipped.map_or(input, |(rest, _)| rest)
}

/// A bare word or a number.
pub(crate) fn word(input: &str) -> Parsed<'_, &str> {
    take_while1(|c: char| c.is_alphanumeric() || matches!(c, '_' | '+' | '-' | '.')).parse(input)
}

/// The next word, quoted text or character, to point at in an error.
pub(crate) fn next(input: &str) -> &str {
    let first = input.chars().next().map_or(0, char::len_utf8);
    alt((word, recognize(verbatim))).parse(input).map_or(&input[..first], |(_, token)| token)
}

/// JSON's spelling of `True`, `False`, `None` and `Null`, in any letter case.
pub(crate) fn constant(word: &str) -> Option<&'static str> {
    let spellings = [("true", "true"), ("false", "false"), ("null", "null"), ("none", "null")];
    spellings.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|(_, json)| json)
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// A variable's name.
pub(crate) fn name(input: &str) -> Parsed<'_, &str> {
    take_while1(is_name_char).parse(input)
}

/// `!name`, and any cast after it.
pub(crate) fn variable(input: &str) -> Parsed<'_, (&str, Option<Cast>)> {
    let cast = alt((tag(".int"), tag(".float"), tag(".bool"), tag(".str")));
    let cast = opt(terminated(cast, not(satisfy(is_name_char))));
    preceded(char('!'), recognize((name, cast))).map(Cast::split).parse(input)
}

/// Text in either kind of quotes, in which a backslash is an ordinary character.
pub(crate) fn verbatim(input: &str) -> Parsed<'_, &str> {
    let (rest, quote) = one_of("'\"").parse(input)?;
    match rest.split_once(quote) {
        Some((text, rest)) => Ok((rest, text)),
        None => {
            SyntaxError::new(&input[..1], "this quote is never closed", "add the closing quote")
                .fail()
        }
    }
}

/// A JSON string, in either kind of quotes.
pub(crate) fn string(input: &str) -> Parsed<'_, String> {
    let (mut rest, quote) = one_of("'\"").parse(input)?;
    let mut text = String::new();
    loop {
        let (special, plain) = take_till(|c| c == quote || c == '\\' || c < ' ').parse(rest)?;
        text.push_str(plain);
        match special.chars().next() {
            Some('\\') => {
                let (after, c) = escape(special)?;
                text.push(c);
                rest = after;
            }
            Some(c) if c == quote => return Ok((&special[1..], text)),
            None | Some('\n' | '\r') => {
                let help = "add the closing quote; a line break in a string is written \\n";
                return SyntaxError::new(taken(input, special), "this string is not closed", help)
                    .fail();
            }
            Some(_) => {
                let help = "write it as an escape, such as \\t";
                return SyntaxError::new(&special[..1], "a control character in a string", help)
                    .fail();
            }
        }
    }
}

/// The escape that `input` starts with.
fn escape(input: &str) -> Parsed<'_, char> {
    let unit = |at: usize| {
        let digits = input.get(at..at + 6)?.strip_prefix("\\u")?;
        if digits.starts_with('+') {
            return None;
        }
        u16::from_str_radix(digits, 16).ok()
    };
    let letter = input[1..].chars().next();
    let decoded = match letter {
        Some(c @ ('"' | '\'' | '\\' | '/')) => Some((c, 2)),
        Some('b') => Some(('\u{8}', 2)),
        Some('f') => Some(('\u{c}', 2)),
        Some('n') => Some(('\n', 2)),
        Some('r') => Some(('\r', 2)),
        Some('t') => Some(('\t', 2)),
        _ => unit(0)
            .and_then(|first| char::decode_utf16([first].into_iter().chain(unit(6))).next()?.ok())
            .map(|c| (c, 6 * c.len_utf16())),
    };
    match decoded {
        Some((c, length)) => Ok((&input[length..], c)),
        None if letter == Some('u') => {
            let help = "`\\u` takes four hex digits, and a surrogate needs its partner";
            SyntaxError::new(&input[..2], "this escape is not a character", help).fail()
        }
        None => {
            let at = &input[..1 + letter.map_or(0, char::len_utf8)];
            SyntaxError::new(at, "JSON has no such escape", "for a backslash itself, write `\\\\`")
                .fail()
        }
    }
}

/// Where in a string's `literal`, quotes and all, byte `offset` of its text is spelled.
pub(crate) fn offset_in_literal(literal: &str, offset: usize) -> usize {
    let mut rest = literal.get(1..).unwrap_or_default();
    let mut decoded = 0;
    while decoded < offset
        && let Some(first) = rest.chars().next()
    {
        let escaped = if first == '\\' { escape(rest).ok() } else { None };
        let (after, c) = escaped.unwrap_or((&rest[first.len_utf8()..], first));
        rest = after;
        decoded += c.len_utf8();
    }
    literal.len() - rest.len()
}
