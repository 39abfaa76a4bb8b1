//! Conditions and the statements of a policy's scripts.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1};
use nom::character::complete::{char, multispace0, satisfy};
use nom::combinator::{not, opt, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded, terminated};

use super::bring::{self, Path};
use super::{Cast, Parsed, SyntaxError, expected, finish, taken, token};
use crate::code::Code;
use crate::plan::{Comparison, Ignore};
use crate::value::JsonType;

const NESTING: usize = 64;
const OPERAND_HELP: &str = "an operand is a [path], a !variable, 'text' or a word";
const COMMAND_HELP: &str = "a script can set a variable, `streaming data ignore attribute`, \
                            `event` or `script`, and `streaming data change policy NAME`";

#[derive(Debug)]
pub(crate) enum Operand<'a> {
    Chain(Vec<Path<'a>>),
    Variable(&'a str, Option<Cast>),
    Quoted(&'a str),
    Word(&'a str, Option<Cast>),
}

#[derive(Debug)]
pub(crate) enum Condition<'a> {
    /// With its text where it mixes `and` with `or` and has no parentheses to say how.
    Any(Vec<Condition<'a>>, Option<&'a str>),
    All(Vec<Condition<'a>>),
    Not(Box<Condition<'a>>),
    Group(Box<Condition<'a>>),
    Present(Operand<'a>),
    Compare(Operand<'a>, Comparison, Operand<'a>),
    /// With the test's first word.
    Extended(Operand<'a>, &'a str, Extension<'a>),
}

#[derive(Debug)]
pub(crate) enum Extension<'a> {
    Matches(&'a str),
    In(Vec<Operand<'a>>),
    Is(JsonType),
}

#[derive(Debug)]
pub(crate) enum Command<'a> {
    Assign(&'a str, Vec<Operand<'a>>),
    Add { target: &'a str, from: &'a str, step: i64 },
    Ignore(Ignore),
    ChangePolicy(&'a str),
}

#[derive(Debug)]
pub(crate) struct Statement<'a> {
    pub condition: Option<Condition<'a>>,
    pub command: Command<'a>,
}

/// A `condition` attribute: `[if] COND`.
pub(crate) fn parse_condition(text: &str) -> Result<Condition<'_>, SyntaxError<'_>> {
    let mut whole =
        delimited(opt(keyword("if")), |input| any(input, 0), end("`and`, `or` or a comparison"));
    finish(whole.parse(text)).map(|(_, condition)| condition)
}

pub(crate) fn parse_statement(text: &str) -> Result<Statement<'_>, SyntaxError<'_>> {
    let no_then =
        |input| expected(str::trim_start(input), "`then`", "write `if CONDITION then COMMAND`");
    let guard = delimited(keyword("if"), |input| any(input, 0), alt((keyword("then"), no_then)));
    let mut whole = terminated((opt(guard), command), end("the end of the statement"));
    finish(whole.parse(text)).map(|(_, (condition, command))| Statement { condition, command })
}

/// A word of the language, after any white space.
pub(crate) fn keyword<'a>(word: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, &'a str> {
    move |input| {
        delimited(multispace0, tag_no_case(word), not(satisfy(token::is_name_char))).parse(input)
    }
}

fn symbol<'a>(text: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, &'a str> {
    move |input| preceded(multispace0, tag(text)).parse(input)
}

fn end<'a>(wanted: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, ()> {
    move |input| match input.trim_start() {
        rest if rest.is_empty() || rest.starts_with('#') => Ok(("", ())),
        rest => expected(rest, wanted, "put text that holds spaces in quotes"),
    }
}

fn any(input: &str, depth: usize) -> Parsed<'_, Condition<'_>> {
    let all = separated_list1(keyword("and"), |input| factor(input, depth))
        .map(|mut parts| if parts.len() == 1 { parts.remove(0) } else { Condition::All(parts) });
    let (rest, mut parts) = separated_list1(keyword("or"), all).parse(input)?;
    if parts.len() == 1 {
        return Ok((rest, parts.remove(0)));
    }
    let is_mixed = parts.iter().any(|part| matches!(part, Condition::All(_)));
    Ok((rest, Condition::Any(parts, is_mixed.then(|| taken(input, rest).trim_start()))))
}

fn factor(input: &str, depth: usize) -> Parsed<'_, Condition<'_>> {
    let input = input.trim_start();
    if depth > NESTING {
        return SyntaxError::new(token::next(input), "this is nested too deeply", "simplify it")
            .fail();
    }
    if let Ok((rest, _)) = keyword("not")(input) {
        let (rest, inner) = factor(rest, depth + 1)?;
        return Ok((rest, Condition::Not(Box::new(inner))));
    }
    if let Some(inside) = input.strip_prefix('(') {
        let (rest, inner) = any(inside, depth + 1)?;
        let Ok((rest, _)) = symbol(")")(rest) else {
            return SyntaxError::new(&input[..1], "this `(` is never closed", "add `)`").fail();
        };
        return Ok((rest, Condition::Group(Box::new(inner))));
    }
    let (rest, left) = operand(input)?;
    if let (after, Some((is_negated, test))) = opt(extension).parse(rest)? {
        let condition = Condition::Extended(left, token::next(rest.trim_start()), test);
        return Ok((
            after,
            if is_negated { Condition::Not(Box::new(condition)) } else { condition },
        ));
    }
    let (rest, test) = opt((comparison, operand)).parse(rest)?;
    Ok(match test {
        Some((comparison, right)) => (rest, Condition::Compare(left, comparison, right)),
        None => (rest, Condition::Present(left)),
    })
}

/// `[not] matches …`, `[not] in (…)` or `is [not] …`, and whether it has the `not`.
fn extension(input: &str) -> Parsed<'_, (bool, Extension<'_>)> {
    let negation = || opt(keyword("not")).map(|word| word.is_some());
    let missing = |wanted, help| move |input| expected(str::trim_start(input), wanted, help);
    let pattern = preceded(multispace0, token::verbatim).map(Extension::Matches);
    let pattern =
        alt((pattern, missing("a pattern in quotes", "for example: [id] matches '^Pump[0-9]+'")));
    let list = delimited(
        symbol("("),
        separated_list1(symbol(","), |input| operand_before(input, ",")),
        symbol(")"),
    );
    let list = alt((
        list.map(Extension::In),
        missing("a list in parentheses", "for example: [state] in (on, 'stand by', 3)"),
    ));
    let kind = alt((
        value(JsonType::Number, keyword("number")),
        value(JsonType::String, keyword("string")),
        value(JsonType::Bool, keyword("bool")),
        value(JsonType::Object, keyword("object")),
        value(JsonType::List, keyword("list")),
        value(JsonType::Null, keyword("null")),
    ));
    let kind = alt((
        kind.map(Extension::Is),
        missing("a type", "the types are number, string, bool, object, list and null"),
    ));
    alt((
        (negation(), preceded(keyword("matches"), pattern)),
        (negation(), preceded(keyword("in"), list)),
        preceded(keyword("is"), (negation(), kind)),
    ))
    .parse(input)
}

fn comparison(input: &str) -> Parsed<'_, Comparison> {
    let lone_equals = |input| {
        let (_, sign) = symbol("=")(input)?;
        SyntaxError::new(sign, "`=` assigns, and does not compare", "write `==`").fail()
    };
    alt((
        value(Comparison::Equal, symbol("==")),
        value(Comparison::NotEqual, symbol("!=")),
        value(Comparison::AtMost, symbol("<=")),
        value(Comparison::AtLeast, symbol(">=")),
        value(Comparison::Less, symbol("<")),
        value(Comparison::Greater, symbol(">")),
        value(Comparison::Contains, keyword("contains")),
        value(Comparison::StartsWith, keyword("startswith")),
        value(Comparison::EndsWith, keyword("endswith")),
        lone_equals,
    ))
    .parse(input)
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "()[]'\"=<>!".contains(c)
}

fn word(input: &str) -> Parsed<'_, &str> {
    take_till1(ends_word).parse(input)
}

fn operand(input: &str) -> Parsed<'_, Operand<'_>> {
    operand_before(input, " ")
}

/// A word also ends at `end`.
fn operand_before<'a>(input: &'a str, end: &str) -> Parsed<'a, Operand<'a>> {
    let word = take_till1(|c| ends_word(c) || end.contains(c));
    let reserved = alt((keyword("then"), keyword("and"), keyword("or")));
    alt((
        preceded((opt(keyword("bring")), multispace0), bring::chain).map(Operand::Chain),
        token::variable.map(|(name, cast)| Operand::Variable(name, cast)),
        token::verbatim.map(Operand::Quoted),
        preceded(not(reserved), word)
            .map(Cast::split)
            .map(|(word, cast)| Operand::Word(word, cast)),
        |input| expected(input, "an operand", OPERAND_HELP),
    ))
    .parse(input.trim_start())
}

fn command(input: &str) -> Parsed<'_, Command<'_>> {
    let input = input.trim_start();
    if input.is_empty() {
        return expected(input, "a command", COMMAND_HELP);
    }
    let streaming = preceded((keyword("streaming"), keyword("data")), streaming_data);
    alt((streaming, assignment, unsupported)).parse(input)
}

fn unsupported(input: &str) -> Parsed<'_, Command<'_>> {
    let message = "a mapping's script cannot run this command";
    let error = SyntaxError::new(input.trim(), message, COMMAND_HELP);
    SyntaxError { code: Some(Code::UnsupportedCommand), ..error }.fail()
}

fn streaming_data(input: &str) -> Parsed<'_, Command<'_>> {
    let malformed = |wanted| move |input| expected(str::trim_start(input), wanted, COMMAND_HELP);
    let scope = alt((
        value(Ignore::Attribute, keyword("attribute")),
        value(Ignore::Event, keyword("event")),
        value(Ignore::Script, keyword("script")),
    ));
    let name = preceded(multispace0, alt((token::verbatim, word)));
    alt((
        preceded(
            keyword("ignore"),
            alt((scope.map(Command::Ignore), malformed("`attribute`, `event` or `script`"))),
        ),
        preceded(
            (keyword("change"), keyword("policy")),
            alt((name.map(Command::ChangePolicy), malformed("the name of an import"))),
        ),
        malformed("`ignore` or `change policy`"),
    ))
    .parse(input)
}

fn assignment(input: &str) -> Parsed<'_, Command<'_>> {
    let target = || delimited(multispace0, token::name, (symbol("="), not(char('='))));
    let (right, target) = alt((preceded(keyword("set"), target()), target())).parse(input)?;
    if let Ok((rest, sign)) =
        alt((value(1, keyword("incr")), value(-1, keyword("decr")))).parse(right)
    {
        const HELP: &str = "write `n = incr !n`, or with a step, `n = incr !n 5`";
        let Ok((rest, (from, _))) = token::variable(rest.trim_start()) else {
            return expected(rest.trim_start(), "a !variable", HELP);
        };
        let (after, size) = opt(preceded(multispace0, token::word)).parse(rest)?;
        return match size
            .map_or(Some(1), |size| size.parse::<i64>().ok())
            .and_then(|n| n.checked_mul(sign))
        {
            Some(step) => Ok((after, Command::Add { target, from, step })),
            None => expected(rest.trim_start(), "an integer", HELP),
        };
    }
    let (rest, parts) = separated_list1(symbol("+"), operand).parse(right)?;
    // `x = get hostname` assigns what another command prints.
    if matches!(parts[..], [Operand::Word(..)]) && end("")(rest).is_err() {
        return unsupported(right);
    }
    Ok((rest, Command::Assign(target, parts)))
}
