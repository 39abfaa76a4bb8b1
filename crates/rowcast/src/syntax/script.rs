//! The statements of a policy's scripts.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::take_till1;
use nom::character::complete::{char, multispace0};
use nom::combinator::{not, opt, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded, terminated};

use super::expr::{Expr, QUOTE, condition, end, ends_word, keyword, operand, symbol};
use super::{Parsed, SyntaxError, expected, finish, token};
use crate::code::Code;
use crate::plan::Ignore;

const COMMAND_HELP: &str = "a script can set a variable, `streaming data ignore attribute`, \
                            `event` or `script`, and `streaming data change policy NAME`";

#[derive(Debug)]
pub(crate) enum Command<'a> {
    Assign(&'a str, Vec<Expr<'a>>),
    Add { target: &'a str, from: &'a str, step: i64 },
    Ignore(Ignore),
    ChangePolicy(&'a str),
}

#[derive(Debug)]
pub(crate) struct Statement<'a> {
    pub condition: Option<Expr<'a>>,
    pub command: Command<'a>,
}

pub(crate) fn parse_statement(text: &str) -> Result<Statement<'_>, SyntaxError<'_>> {
    let no_then =
        |input| expected(str::trim_start(input), "`then`", "write `if CONDITION then COMMAND`");
    let guard = delimited(keyword("if"), condition, alt((keyword("then"), no_then)));
    let mut whole =
        terminated((opt(guard), command), |rest| end(rest, "the end of the statement", QUOTE));
    finish(whole.parse(text)).map(|(_, (condition, command))| Statement { condition, command })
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
    let name = preceded(multispace0, alt((token::verbatim, take_till1(ends_word))));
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
    let (rest, parts) = separated_list1(symbol("+"), |input| operand(input, " ")).parse(right)?;
    // `x = get hostname` assigns what another command prints.
    if matches!(parts[..], [Expr::Word(..)]) && end(rest, "", "").is_err() {
        return unsupported(right);
    }
    Ok((rest, Command::Assign(target, parts)))
}
