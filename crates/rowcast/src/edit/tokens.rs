//! Cuts any text into the tokens of a policy, whether or not it is one yet.

use std::ops::Range;

use crate::syntax::{bring, token};

/// The attributes whose strings hold paths and expressions.
pub(super) const CODE: [&str; 10] = [
    "bring",
    "compute",
    "where",
    "condition",
    "script",
    "readings",
    "by",
    "paths",
    "decode",
    "times",
];

/// A part of a text that has a colour of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// Its bytes.
    pub span: Range<usize>,
    /// What it is.
    pub kind: TokenKind,
}

/// What a [`Token`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are as plain as their names")]
pub enum TokenKind {
    Comment,
    Attribute,
    Column,
    String,
    Number,
    Constant,
    Variable,
    Path,
    Function,
}

/// A string, with where it stands.
pub(super) struct Quoted<'t> {
    /// With its quotes. The closing one may be missing.
    pub span: Range<usize>,
    pub is_key: bool,
    /// The keys that lead to it.
    pub keys: &'t [&'t str],
}

fn string_length(text: &str) -> usize {
    let quote = text.as_bytes()[0];
    let mut is_escaped = false;
    for (at, byte) in text.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return at,
            _ if byte == quote && !is_escaped => return at + 1,
            _ => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    text.len()
}

/// Gives `other` each token that is no string, and `string` the rest.
pub(super) fn scan(text: &str, mut each: impl FnMut(Result<Quoted<'_>, Token>)) {
    let mut keys = Vec::new();
    // For each open bracket: whether it is an object's, and how many keys lead to it.
    let mut open = Vec::<(bool, usize)>::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let mut length = first.len_utf8();
        let mut kind = None;
        match first {
            '#' | '/' if first == '#' || rest.starts_with("//") => {
                length = rest.find('\n').unwrap_or(rest.len());
                kind = Some(TokenKind::Comment);
            }
            '"' | '\'' => {
                length = string_length(rest);
                let is_key =
                    open.last().is_some_and(|&(is_object, depth)| is_object && keys.len() == depth);
                each(Ok(Quoted { span: at..at + length, is_key, keys: &keys }));
                keys.extend(is_key.then(|| rest[1..length].trim_end_matches(first)));
            }
            '{' | '[' => open.push((first == '{', keys.len())),
            '}' | ']' => keys.truncate(open.pop().map_or(0, |(_, depth)| depth)),
            ',' => keys.truncate(open.last().map_or(0, |&(_, depth)| depth)),
            _ if let Ok((after, _)) = token::variable(rest) => {
                length = rest.len() - after.len();
                kind = Some(TokenKind::Variable);
            }
            _ if let Ok((_, word)) = token::word(rest) => {
                length = word.len();
                let number = crate::json::is_number(word).map(|_| TokenKind::Number);
                kind = number.or(token::constant(word).map(|_| TokenKind::Constant));
            }
            _ => {}
        }
        if let Some(kind) = kind {
            each(Err(Token { span: at..at + length, kind }));
        }
        at += length;
    }
}

impl Quoted<'_> {
    /// The keys below its column's name, if it is inside a column.
    pub fn in_column(&self) -> Option<&[&str]> {
        let schema = self.keys.iter().position(|key| *key == "schema")?;
        self.keys.get(schema + 2..)
    }

    pub fn holds_code(&self, text: &str) -> bool {
        let attributes = self.in_column().unwrap_or(self.keys);
        !self.is_key
            && (attributes.iter().any(|key| CODE.contains(key))
                || bring::after_keyword(&text[self.span.start + 1..self.span.end]).is_some())
    }
}

/// The paths, variables and functions in a string, and the string between them.
fn cut_code(text: &str, span: Range<usize>, tokens: &mut Vec<Token>) {
    let mut plain = span.start;
    let mut at = span.start + 1;
    while let Some(first) = text[at..span.end].chars().next() {
        let rest = &text[at..span.end];
        let (length, kind) = match first {
            '[' | '@' if let Ok((_, path)) = bring::path(rest) => {
                (path.text.len(), Some(TokenKind::Path))
            }
            '!' if let Ok((after, _)) = token::variable(rest) => {
                (rest.len() - after.len(), Some(TokenKind::Variable))
            }
            '\'' if let Ok((after, _)) = token::verbatim(rest) => (rest.len() - after.len(), None),
            _ if let Ok((after, name)) = token::name(rest) => {
                (name.len(), after.starts_with('(').then_some(TokenKind::Function))
            }
            _ => (first.len_utf8(), None),
        };
        if let Some(kind) = kind {
            tokens
                .extend((plain < at).then_some(Token { span: plain..at, kind: TokenKind::String }));
            tokens.push(Token { span: at..at + length, kind });
            plain = at + length;
        }
        at += length;
    }
    tokens.extend(
        (plain < span.end).then_some(Token { span: plain..span.end, kind: TokenKind::String }),
    );
}

/// In order. They do not overlap, and what is between them is plain.
pub fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    scan(text, |found| match found {
        Ok(string) if string.holds_code(text) => cut_code(text, string.span, &mut tokens),
        Ok(Quoted { span, is_key, keys }) => {
            let kind = match is_key {
                true if keys.last() == Some(&"schema") => TokenKind::Column,
                true => TokenKind::Attribute,
                false => TokenKind::String,
            };
            tokens.push(Token { span, kind });
        }
        Err(token) => tokens.push(token),
    });
    tokens
}
