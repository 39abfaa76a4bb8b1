//! The lines of an AnyLog script.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::take_till1;
use nom::character::complete::{char, multispace0, one_of};
use nom::combinator::{not, opt, rest};
use nom::sequence::{delimited, preceded, terminated};

use super::bring::{self, Path};
use super::expr::keyword;
use super::{Parsed, SyntaxError, expected, finish, taken, token};

pub(crate) enum Line<'a> {
    Assign {
        name: &'a str,
        value: &'a str,
        if_unset: bool,
    },
    Process(&'a str),
    /// `blockchain insert where policy = !name`
    Insert(&'a str),
    /// `set policy name`, and the edits that follow.
    Edit(&'a str, &'a str),
    /// `run msg client where`, or Kafka's form of it, and the options that follow.
    Subscribe {
        is_kafka: bool,
        options: &'a str,
    },
    Other,
}

/// Words that start AnyLog's commands, whose output a script can assign.
const COMMANDS: &[&str] = &[
    "blockchain",
    "create",
    "decr",
    "file",
    "from",
    "get",
    "id",
    "incr",
    "json",
    "python",
    "random",
    "rest",
    "run",
    "sql",
    "system",
];

/// Whether an assigned value is a command, and not text.
pub(crate) fn is_command(value: &str) -> bool {
    value.split_once(' ').is_some_and(|(first, _)| COMMANDS.contains(&first))
}

/// A no-break space before any quote of a command, which keeps it from being known.
pub(crate) fn no_break_space(line: &str) -> Option<&str> {
    let words = line
        .split(['"', '\''])
        .next()
        .filter(|words| !words.starts_with("print") && !words.starts_with("echo"))?;
    words.matches(['\u{a0}', '\u{202f}']).next()
}

pub(crate) struct Setting<'a> {
    pub key: &'a str,
    pub value: SettingValue<'a>,
}

pub(crate) enum SettingValue<'a> {
    /// With its quotes, if it has any.
    Text(&'a str),
    Group(Vec<Setting<'a>>),
}

/// `text` with its comments, the `<` and `>` that join lines, and the line ends between those,
/// all made spaces. Every other byte keeps its place.
pub(crate) fn joined(text: &str) -> Result<String, SyntaxError<'_>> {
    let mut out = String::with_capacity(text.len());
    let mut opener = None;
    for line in text.split_inclusive('\n') {
        let mut code = without_comment(line).trim_end();
        let mut indent = 0;
        if opener.is_none() && code.trim_start().starts_with('<') {
            indent = code.len() - code.trim_start().len() + 1;
            opener = Some(&line[indent - 1..indent]);
        }
        if opener.is_some() && code.len() > indent && code.ends_with('>') {
            code = &code[..code.len() - 1];
            opener = None;
        }
        let ending = if opener.is_none() && line.ends_with('\n') { "\n" } else { "" };
        out.extend(std::iter::repeat_n(' ', indent));
        out.push_str(&code[indent..]);
        out.extend(std::iter::repeat_n(' ', line.len() - code.len() - ending.len()));
        out.push_str(ending);
    }
    match opener {
        Some(at) => Err(SyntaxError::new(
            at,
            "this `<` is never closed",
            "end the command's last line with `>`; a `#` after a space starts a comment, unless \
             it is in quotes",
        )),
        None => Ok(out),
    }
}

fn without_comment(line: &str) -> &str {
    let mut quote = None;
    let mut previous = ' ';
    let mut is_escaped = false;
    for (at, c) in line.char_indices() {
        match (quote, c) {
            (Some(open), _) if c == open && !is_escaped => quote = None,
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(c),
            (None, '#') if previous.is_whitespace() => return &line[..at],
            (None, '/') if previous.is_whitespace() && line[at..].starts_with("//") => {
                return &line[..at];
            }
            _ => {}
        }
        previous = c;
        is_escaped = c == '\\' && !is_escaped;
    }
    line
}

fn equals(input: &str) -> Parsed<'_, char> {
    delimited(multispace0, char('='), (not(char('=')), multispace0)).parse(input)
}

fn assignment(input: &str) -> Parsed<'_, (&str, &str)> {
    let plain = || (delimited(multispace0, token::name, equals), rest);
    alt((preceded(keyword("set"), plain()), plain())).parse(input)
}

/// A line without its leading `do`, if it has one.
pub(crate) fn after_do(text: &str) -> Option<&str> {
    terminated(keyword("do"), not(equals)).parse(text).ok().map(|(rest, _)| rest)
}

/// Of `if not !NAME then …`, the name and what follows.
pub(crate) fn if_unset(text: &str) -> Option<(&str, &str)> {
    let mut start =
        delimited((keyword("if"), keyword("not"), multispace0), token::variable, keyword("then"));
    start.parse(text).ok().map(|(rest, (name, _))| (name, rest))
}

/// What one of the [`joined`] lines does.
pub(crate) fn line(text: &str) -> Line<'_> {
    let text = after_do(text).unwrap_or(text).trim();
    if let Some((tested, rest)) = if_unset(text)
        && let Ok((_, (name, value))) = assignment(after_do(rest).unwrap_or(rest))
        && tested == name
    {
        return Line::Assign { name, value, if_unset: true };
    }
    let client = alt((
        (alt((keyword("msg"), keyword("mqtt"))), keyword("client")).map(|_| false),
        (keyword("kafka"), keyword("consumer")).map(|_| true),
    ));
    let name = preceded((multispace0, opt(char('!'))), token::name);
    let parsed = alt((
        assignment.map(|(name, value)| Line::Assign { name, value, if_unset: false }),
        preceded((keyword("set"), keyword("policy")), (name, rest))
            .map(|(name, edits)| Line::Edit(name, edits)),
        preceded(keyword("process"), rest).map(|path: &str| Line::Process(path.trim())),
        (delimited(keyword("run"), client, opt(keyword("where"))), rest)
            .map(|(is_kafka, options)| Line::Subscribe { is_kafka, options }),
        preceded((keyword("blockchain"), keyword("insert"), opt(keyword("where"))), rest)
            .map(inserted),
        preceded((opt(keyword("else")), keyword("if")), rest).map(conditional),
    ))
    .parse(text);
    parsed.map_or(Line::Other, |(_, line)| line)
}

fn inserted(options: &str) -> Line<'_> {
    let policy =
        settings(options).unwrap_or_default().into_iter().find(|setting| setting.key == "policy");
    match policy.map(|setting| setting.value) {
        Some(SettingValue::Text(value)) => {
            value.strip_prefix('!').map_or(Line::Other, Line::Insert)
        }
        _ => Line::Other,
    }
}

/// Of what follows any other `if`, only a `process` counts.
fn conditional(text: &str) -> Line<'_> {
    let mut spaces = text.match_indices([' ', '\t']);
    let process = spaces.find_map(|(at, _)| {
        let after = &text[at + 1..];
        if !after.starts_with(['t', 'T']) {
            return None;
        }
        (keyword("then"), keyword("process")).parse(after).ok()
    });
    process.map_or(Line::Other, |(path, _)| Line::Process(path.trim()))
}

/// The start of one edit of `set policy`: its path, and whether it appends.
pub(crate) fn edit(input: &str) -> Parsed<'_, (Path<'_>, bool)> {
    const HELP: &str = "write `set policy NAME [mapping][table] = VALUE`";
    let path = alt((bring::path, |input| expected(input, "a path in brackets", HELP)));
    let sign =
        alt((one_of("=+"), |input| expected(input, "`=` or `+`", HELP))).map(|sign| sign == '+');
    (preceded(multispace0, path), delimited(multispace0, sign, multispace0)).parse(input)
}

/// A value, which unless it is in quotes runs up to white space after which `ends` holds.
pub(crate) fn value<'a>(input: &'a str, ends: impl Fn(&str) -> bool) -> Parsed<'a, &'a str> {
    if input.starts_with(['"', '\'']) {
        let (rest, _) = alt((token::string.map(drop), token::verbatim.map(drop)))
            .parse(input)
            .or_else(|_| token::verbatim.map(drop).parse(input))?;
        return Ok((rest, taken(input, rest)));
    }
    let mut rest = input;
    let mut depth = 0_usize;
    while let Some(c) = rest.chars().next() {
        let mut after = &rest[c.len_utf8()..];
        match c {
            '"' | '\''
                if taken(input, rest).ends_with(char::is_alphanumeric)
                    && !input.starts_with("bring") => {}
            '[' | '"' | '\'' => {
                let close = if c == '[' { ']' } else { c };
                after = after.split_once(close).map_or("", |(_, after)| after);
            }
            '(' => depth += 1,
            ')' if depth == 0 => break,
            ')' => depth -= 1,
            _ if c.is_whitespace() => {
                after = after.trim_start();
                if ends(after) {
                    break;
                }
            }
            _ => {}
        }
        rest = after;
    }
    Ok((rest, taken(input, rest).trim_end()))
}

/// `key = value and key = (key = value)`
pub(crate) fn settings(text: &str) -> Result<Vec<Setting<'_>>, SyntaxError<'_>> {
    match finish(group(text, 0))? {
        ("", settings) => Ok(settings),
        (rest, _) => Err(SyntaxError::new(&rest[..1], "this `)` has no `(`", "remove it")),
    }
}

fn key(input: &str) -> Parsed<'_, &str> {
    terminated(take_till1(|c: char| c.is_whitespace() || "=[\"'".contains(c)), equals).parse(input)
}

fn group(mut input: &str, depth: usize) -> Parsed<'_, Vec<Setting<'_>>> {
    let mut settings = Vec::new();
    loop {
        input = opt(keyword("and")).parse(input)?.0.trim_start();
        if input.is_empty() || input.starts_with(')') {
            return Ok((input, settings));
        }
        let no_key =
            |input| expected(input, "`OPTION =`", "put a value that holds spaces in quotes");
        let (rest, key) = alt((key, no_key)).parse(input)?;
        let (rest, value) = match rest.strip_prefix('(') {
            Some(inside) if depth < 2 => match group(inside, depth + 1)? {
                ("", _) => {
                    return SyntaxError::new(&rest[..1], "this `(` is never closed", "add `)`")
                        .fail();
                }
                (after, inner) => (&after[1..], SettingValue::Group(inner)),
            },
            _ => {
                let ends = |next: &str| {
                    next.starts_with(')') || alt((keyword("and"), self::key)).parse(next).is_ok()
                };
                value(rest, ends).map(|(rest, text)| (rest, SettingValue::Text(text)))?
            }
        };
        settings.push(Setting { key, value });
        input = rest;
    }
}
