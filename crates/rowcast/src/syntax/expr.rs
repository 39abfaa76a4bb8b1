//! Expressions: `if [b] == 0 then 0 else [a] / [b]`. A condition is one whose operands are plainer.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1, take_while1};
use nom::character::complete::{char, digit1, multispace0, one_of, satisfy};
use nom::combinator::{not, opt, recognize, value};
use nom::multi::{many0, separated_list0, separated_list1};
use nom::sequence::{delimited, preceded};

use super::bring::{self, Path};
use super::{Cast, Parsed, SyntaxError, expected, finish, taken, token};
use crate::plan::{Comparison, Operator};
use crate::value::JsonType;

const NESTING: usize = 64;

#[derive(Debug)]
pub(crate) enum Expr<'a> {
    /// With its text.
    Chain(Vec<Path<'a>>, &'a str),
    Variable(&'a str, Option<Cast>),
    Quoted(&'a str),
    /// Only a condition has this one, and only a formula the next six.
    Word(&'a str, Option<Cast>),
    Number(&'a str),
    Name(&'a str),
    Call(&'a str, Vec<Expr<'a>>),
    Negated(Box<Expr<'a>>),
    Arithmetic(Box<Expr<'a>>, Vec<(Operator, Expr<'a>)>),
    If(Vec<(Expr<'a>, Expr<'a>)>, Box<Expr<'a>>),
    /// With its text where it mixes `and` with `or` and has no parentheses to say how.
    Any(Vec<Expr<'a>>, Option<&'a str>),
    All(Vec<Expr<'a>>),
    Not(Box<Expr<'a>>),
    Group(Box<Expr<'a>>),
    Compare(Box<(Expr<'a>, Comparison, Expr<'a>)>),
    /// With the test's first word.
    Extended(Box<Expr<'a>>, &'a str, Extension<'a>),
}

#[derive(Debug)]
pub(crate) enum Extension<'a> {
    Matches(&'a str),
    In(Vec<Expr<'a>>),
    Is(JsonType),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grammar {
    /// That of `condition` and of scripts, in which a bare word is text.
    Condition,
    /// That of `compute` and `where`, in which it is a column.
    Formula,
}

/// A grammar, and how deep in a text it is.
#[derive(Clone, Copy)]
struct Level(Grammar, usize);

pub(crate) fn parse(text: &str, grammar: Grammar) -> Result<Expr<'_>, SyntaxError<'_>> {
    let (rest, expr) = finish(match grammar {
        Grammar::Condition => preceded(opt(keyword("if")), condition).parse(text),
        Grammar::Formula => Level(grammar, 0).expr(text),
    })?;
    finish(match grammar {
        Grammar::Condition if rest.trim_start().starts_with(['*', '/', '+', '%']) => {
            end(rest, "`and`, `or` or a comparison", "a condition cannot calculate, but \"where\" and \"compute\" can")
        }
        Grammar::Condition => end(rest, "`and`, `or` or a comparison", QUOTE),
        Grammar::Formula if rest.trim_start().starts_with('^') => end(rest, "an operator", "write pow(x, 2)"),
        Grammar::Formula => end(rest, "an operator", "the operators are + - * / %, the comparisons, `and` and `or`; to join texts, write concat(a, b)"),
    })
    .map(|_| expr)
}

pub(super) const QUOTE: &str = "put text that holds spaces in quotes";

pub(super) fn condition(input: &str) -> Parsed<'_, Expr<'_>> {
    Level(Grammar::Condition, 0).any(input)
}

/// A word of the language, after any white space.
pub(crate) fn keyword<'a>(word: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, &'a str> {
    move |input| {
        delimited(multispace0, tag_no_case(word), not(satisfy(token::is_name_char))).parse(input)
    }
}

pub(super) fn symbol<'a>(text: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, &'a str> {
    move |input| preceded(multispace0, tag(text)).parse(input)
}

pub(super) fn end<'a>(input: &'a str, wanted: &'static str, help: &'static str) -> Parsed<'a, ()> {
    match input.trim_start() {
        rest if rest.is_empty() || rest.starts_with('#') => Ok(("", ())),
        rest => expected(rest, wanted, help),
    }
}

fn missing<'a, T>(
    wanted: &'static str,
    help: &'static str,
) -> impl FnMut(&'a str) -> Parsed<'a, T> {
    move |input| expected(input.trim_start(), wanted, help)
}

fn name(input: &str) -> Parsed<'_, &str> {
    take_while1(|c: char| {
        c.is_alphanumeric()
            || c == '_'
            || !c.is_ascii() && !c.is_whitespace() && !"×÷−≤≥≠‘’“”".contains(c)
    })
    .parse(input)
}

impl Level {
    fn deeper(self, input: &str) -> Parsed<'_, Self> {
        if self.1 >= NESTING {
            let at = token::next(input.trim_start());
            return SyntaxError::new(at, "this is nested too deeply", "simplify it").fail();
        }
        Ok((input, Self(self.0, self.1 + 1)))
    }

    /// In a formula a `-` may follow a word, as in `else-1`.
    fn word<'a>(self, word: &'static str) -> impl FnMut(&'a str) -> Parsed<'a, &'a str> {
        move |input| match self.0 {
            Grammar::Condition => keyword(word)(input),
            Grammar::Formula => delimited(multispace0, tag_no_case(word), not(name)).parse(input),
        }
    }

    fn expr(self, mut input: &str) -> Parsed<'_, Expr<'_>> {
        const HELP: &str = "write `if TEST then VALUE else VALUE`; for no value, `else null`";
        let mut branches = Vec::new();
        while let (Grammar::Formula, Ok((rest, _))) = (self.0, self.word("if")(input)) {
            let (_, inner) = self.deeper(rest)?;
            let (rest, test) = inner.expr(rest)?;
            let (rest, _) = alt((self.word("then"), missing("`then`", HELP))).parse(rest)?;
            let (rest, value) = inner.expr(rest)?;
            (input, _) = alt((self.word("else"), missing("`else`", HELP))).parse(rest)?;
            branches.push((test, value));
        }
        let (rest, last) = self.any(input)?;
        Ok((rest, if branches.is_empty() { last } else { Expr::If(branches, Box::new(last)) }))
    }

    fn any(self, input: &str) -> Parsed<'_, Expr<'_>> {
        let all = separated_list1(self.word("and"), |input| self.factor(input))
            .map(|mut parts| if parts.len() == 1 { parts.remove(0) } else { Expr::All(parts) });
        let (rest, mut parts) = separated_list1(self.word("or"), all).parse(input)?;
        if parts.len() == 1 {
            return Ok((rest, parts.remove(0)));
        }
        let is_mixed = parts.iter().any(|part| matches!(part, Expr::All(_)));
        Ok((rest, Expr::Any(parts, is_mixed.then(|| taken(input, rest).trim_start()))))
    }

    fn group(self, input: &str) -> Parsed<'_, Expr<'_>> {
        let (inside, open) = symbol("(")(input)?;
        let (rest, inner) = self.deeper(inside)?.1.expr(inside)?;
        let Ok((rest, _)) = symbol(")")(rest) else {
            return SyntaxError::new(open, "this `(` is never closed", "add `)`").fail();
        };
        Ok((rest, Expr::Group(Box::new(inner))))
    }

    fn factor(self, input: &str) -> Parsed<'_, Expr<'_>> {
        let input = input.trim_start();
        if let Ok((rest, _)) = self.word("not")(input) {
            let (rest, inner) = self.deeper(rest)?.1.factor(rest)?;
            return Ok((rest, Expr::Not(Box::new(inner))));
        } else if self.0 == Grammar::Condition && input.starts_with('(') {
            return self.group(input);
        }
        let (rest, left) = self.side(input, " ")?;
        if let (after, Some((is_negated, test))) = opt(|input| self.extension(input)).parse(rest)? {
            let test = Expr::Extended(Box::new(left), token::next(rest.trim_start()), test);
            return Ok((after, if is_negated { Expr::Not(Box::new(test)) } else { test }));
        }
        Ok(match opt((comparison, |input| self.side(input, " "))).parse(rest)? {
            (rest, Some((how, right))) => (rest, Expr::Compare(Box::new((left, how, right)))),
            (rest, None) => (rest, left),
        })
    }

    /// `[not] matches …`, `[not] in (…)` or `is [not] …`, and whether it has the `not`.
    fn extension(self, input: &str) -> Parsed<'_, (bool, Extension<'_>)> {
        let negation = || opt(keyword("not")).map(|word| word.is_some());
        let pattern = alt((
            preceded(multispace0, token::verbatim).map(Extension::Matches),
            missing("a pattern in quotes", "for example: [id] matches '^Pump[0-9]+'"),
        ));
        let items = separated_list1(symbol(","), |input| self.deeper(input)?.1.side(input, ","));
        let list = alt((
            delimited(symbol("("), items, symbol(")")).map(Extension::In),
            missing("a list in parentheses", "for example: [state] in ('on', 'stand by', 3)"),
        ));
        let kind = alt((
            value(JsonType::Number, keyword("number")),
            value(JsonType::String, keyword("string")),
            value(JsonType::Bool, keyword("bool")),
            value(JsonType::Object, keyword("object")),
            value(JsonType::List, keyword("list")),
            value(JsonType::Null, keyword("null")),
            missing("a type", "the types are number, string, bool, object, list and null"),
        ));
        alt((
            (negation(), preceded(keyword("matches"), pattern)),
            (negation(), preceded(keyword("in"), list)),
            preceded(keyword("is"), (negation(), kind.map(Extension::Is))),
        ))
        .parse(input)
    }

    /// One side of a comparison. A condition's word also ends at `end`.
    fn side<'a>(self, input: &'a str, end: &str) -> Parsed<'a, Expr<'a>> {
        if self.0 == Grammar::Condition {
            return operand(input, end);
        }
        let product = |input| chained(input, "*/%", |input| self.atom(input));
        chained(input, "+-", product)
    }

    fn atom(self, input: &str) -> Parsed<'_, Expr<'_>> {
        const HELP: &str =
            "an operand is a [path], a number, 'text', a column, a !variable or a function";
        let input = input.trim_start();
        if let Some(rest) = input.strip_prefix('-') {
            let (rest, inner) = self.deeper(rest)?.1.atom(rest)?;
            return Ok((rest, Expr::Negated(Box::new(inner))));
        } else if self.word("if")(input).is_ok() {
            return self.deeper(input)?.1.expr(input);
        }
        // Not `digit0`: at the end of a text, nom 8.0 leaves a rest that `recognize` cannot measure.
        let digits = alt((
            recognize((digit1, opt((char('.'), opt(digit1))))),
            recognize((char('.'), digit1)),
        ));
        let number = recognize((digits, opt((one_of("eE"), opt(one_of("+-")), digit1)), not(name)));
        let reserved =
            alt((self.word("then"), self.word("else"), self.word("and"), self.word("or")));
        alt((
            |input| self.group(input),
            plain_operand,
            number.map(Expr::Number),
            preceded(not(reserved), |input| self.name_or_call(input)),
            missing("an operand", HELP),
        ))
        .parse(input)
    }

    fn name_or_call(self, input: &str) -> Parsed<'_, Expr<'_>> {
        let (rest, name) = name(input)?;
        let Ok((inside, _)) = symbol("(")(rest) else { return Ok((rest, Expr::Name(name))) };
        let (_, inner) = self.deeper(inside)?;
        let argument = preceded(not(symbol(")")), |input| inner.expr(input));
        let (rest, arguments) = separated_list0(symbol(","), argument).parse(inside)?;
        let close =
            missing("`)`", "commas stand between a function's arguments, and `)` after the last");
        let (rest, _) = alt((symbol(")"), close)).parse(rest)?;
        Ok((rest, Expr::Call(name, arguments)))
    }
}

/// Operands with any of some signs between them.
fn chained<'a>(
    input: &'a str,
    signs: &'static str,
    operand: impl Fn(&'a str) -> Parsed<'a, Expr<'a>>,
) -> Parsed<'a, Expr<'a>> {
    let operator = preceded(multispace0, one_of(signs)).map(|sign| match sign {
        '+' => Operator::Plus,
        '-' => Operator::Minus,
        '*' => Operator::Times,
        '/' => Operator::Over,
        _ => Operator::Remainder,
    });
    let (rest, (first, others)) = (&operand, many0((operator, &operand))).parse(input)?;
    Ok((rest, if others.is_empty() { first } else { Expr::Arithmetic(Box::new(first), others) }))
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

pub(super) fn ends_word(c: char) -> bool {
    c.is_whitespace() || "()[]'\"=<>!".contains(c)
}

/// The operands that both grammars have.
fn plain_operand(input: &str) -> Parsed<'_, Expr<'_>> {
    let chain =
        nom::combinator::consumed(bring::chain).map(|(text, paths)| Expr::Chain(paths, text));
    alt((
        preceded((opt(keyword("bring")), multispace0), chain),
        token::variable.map(|(name, cast)| Expr::Variable(name, cast)),
        token::verbatim.map(Expr::Quoted),
    ))
    .parse(input)
}

/// That of a condition or a script. A word also ends at `end`.
pub(super) fn operand<'a>(input: &'a str, end: &str) -> Parsed<'a, Expr<'a>> {
    let word = take_till1(|c| ends_word(c) || end.contains(c));
    let reserved = alt((keyword("then"), keyword("and"), keyword("or")));
    alt((
        plain_operand,
        preceded(not(reserved), word).map(Cast::split).map(|(word, cast)| Expr::Word(word, cast)),
        missing("an operand", "an operand is a [path], a !variable, 'text' or a word"),
    ))
    .parse(input.trim_start())
}
