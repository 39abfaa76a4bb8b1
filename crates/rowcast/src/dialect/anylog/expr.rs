//! Lowers expressions: those of `compute`, `where`, `condition` and scripts.

use super::path::Origin;
use super::{Lowering, all};
use crate::code::Code;
use crate::json;
use crate::plan::{Bring, Condition, Expr, Function, Operator, RecallKind};
use crate::syntax::expr::{self as syntax, Grammar};
use crate::syntax::tree::Node;
use crate::text::{nearest, shorten};
use crate::value::Raw;
use crate::value::arithmetic::Number;
use crate::value::period::{self, Period};

/// Where an expression stands.
#[derive(Clone, Copy)]
pub(super) struct Site<'n> {
    pub node: &'n Node,
    pub origin: Origin,
    pub grammar: Grammar,
}

impl Site<'_> {
    fn code(self) -> Code {
        if self.grammar == Grammar::Formula { Code::BadExpression } else { Code::BadScript }
    }
}

pub(super) const FLOOR_TIME: &str = "floor_time(time, '15m'[, 'Europe/Berlin'])";

pub(super) fn name_of(usage: &str) -> &str {
    usage.split('(').next().unwrap_or(usage)
}

impl Lowering<'_, '_> {
    pub(super) fn condition(&mut self, owner: &Node, origin: Origin) -> Option<Condition> {
        let node = owner.get("condition")?;
        let text = self.build.text(node, "condition", "\"condition\": \"[kind] == data\"")?.trim();
        if text.is_empty() {
            return None;
        }
        let site = Site { node, origin, grammar: Grammar::Condition };
        let parsed = self.parsed(site, text)?;
        Some(Condition::new(self.test(site, &parsed)?, text))
    }

    /// That of `compute` or `where`, with its text.
    pub(super) fn formula<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
        origin: Origin,
    ) -> Option<(Expr, &'n str)> {
        let example = format!(
            "\"{attribute}\": \"[volts] * [amps]{}\"",
            if attribute == "where" { " > 0" } else { "" }
        );
        let text = self.build.text(node, attribute, &example)?.trim();
        let site = Site { node, origin, grammar: Grammar::Formula };
        let parsed = self.parsed(site, text)?;
        Some((self.expr(site, &parsed)?, text))
    }

    fn parsed<'t>(&mut self, site: Site<'_>, text: &'t str) -> Option<syntax::Expr<'t>> {
        syntax::parse(text, site.grammar)
            .map_err(|error| self.build.error_inside::<()>(site.node, site.code(), error))
            .ok()
    }

    pub(super) fn fault<T>(
        &mut self,
        site: Site<'_>,
        at: &str,
        message: String,
        help: impl Into<String>,
    ) -> Option<T> {
        self.build.error(site.code(), self.build.span_inside(site.node, at), message, help)
    }

    /// In a condition, an operand that stands alone asks whether it is there.
    pub(super) fn test(&mut self, site: Site<'_>, parsed: &syntax::Expr<'_>) -> Option<Expr> {
        self.warn_of_column_as_text(site, parsed);
        Some(match self.expr(site, parsed)? {
            operand @ (Expr::Bring(_)
            | Expr::Variable(..)
            | Expr::Text(..)
            | Expr::Numeral(_)
            | Expr::Null)
                if site.grammar == Grammar::Condition =>
            {
                Expr::Present(Box::new(operand))
            }
            test => test,
        })
    }

    fn tests(&mut self, site: Site<'_>, parts: &[syntax::Expr<'_>]) -> Option<Vec<Expr>> {
        all(parts.iter().map(|part| self.test(site, part)))
    }

    pub(super) fn exprs(
        &mut self,
        site: Site<'_>,
        parts: &[syntax::Expr<'_>],
    ) -> Option<Vec<Expr>> {
        all(parts.iter().map(|part| self.expr(site, part)))
    }

    fn expr(&mut self, site: Site<'_>, parsed: &syntax::Expr<'_>) -> Option<Expr> {
        use syntax::Expr as Parsed;
        Some(match parsed {
            Parsed::Chain(paths, text) => {
                Expr::Bring(Bring::new(vec![self.chain(site.node, paths, site.origin)?], text))
            }
            Parsed::Variable(name, cast) => Expr::Variable(self.build.variable(name), *cast),
            Parsed::Quoted(text) => Expr::text(*text),
            Parsed::Word(word, None) if word.eq_ignore_ascii_case("null") => Expr::Null,
            Parsed::Word(word, None) if json::is_number(word).is_some() => {
                Expr::Numeral((*word).to_owned())
            }
            Parsed::Word(word, cast) => Expr::Text((*word).to_owned(), *cast),
            Parsed::Number(text) => Expr::Number(self.number(site, text)?),
            Parsed::Name(name) => match name.to_ascii_lowercase().as_str() {
                "null" => Expr::Null,
                "true" => Expr::Bool(true),
                "false" => Expr::Bool(false),
                _ => Expr::Column(self.reference(site, name)?, (*name).to_owned()),
            },
            Parsed::Call(name, arguments) => self.call(site, name, arguments)?,
            Parsed::Negated(inner) => match self.expr(site, inner)? {
                Expr::Number(number) => Expr::Number(number.negated()),
                other => Expr::Arithmetic(
                    Box::new(other),
                    vec![(Operator::Times, Expr::Number((-1).into()))],
                ),
            },
            Parsed::Arithmetic(first, rest) => {
                let first = self.expr(site, first);
                let rest = all(rest
                    .iter()
                    .map(|(operator, operand)| Some((*operator, self.expr(site, operand)?))));
                Expr::Arithmetic(Box::new(first?), rest?)
            }
            Parsed::If(branches, otherwise) => {
                let branches = all(branches
                    .iter()
                    .map(|(test, value)| self.expr(site, test).zip(self.expr(site, value))));
                let otherwise = self.expr(site, otherwise);
                Expr::If(branches?, Box::new(otherwise?))
            }
            Parsed::Any(parts, mixed) => {
                if let Some(text) = mixed.filter(|_| site.grammar == Grammar::Condition) {
                    let message = "`and` and `or` are mixed without parentheses";
                    let help = "`and` binds tighter here, which AnyLog may not do: add parentheses";
                    self.build.warn(
                        Code::MixedAndOr,
                        self.build.span_inside(site.node, text),
                        message,
                        help,
                    );
                }
                Expr::Any(self.tests(site, parts)?)
            }
            Parsed::All(parts) => Expr::All(self.tests(site, parts)?),
            Parsed::Not(inner) => Expr::Not(Box::new(self.test(site, inner)?)),
            Parsed::Group(inner) => self.expr(site, inner)?,
            Parsed::Compare(sides) => {
                self.warn_of_column_as_text(site, &sides.0);
                let left = self.expr(site, &sides.0);
                let right = self.expr(site, &sides.2);
                Expr::Compare(Box::new((left?, sides.1, right?)))
            }
            Parsed::Extended(left, word, extension) => {
                self.extended(site, left, word, extension)?
            }
        })
    }

    /// In a condition a bare word is a text, so `temp > 3` gives the same for every message.
    fn warn_of_column_as_text(&mut self, site: Site<'_>, operand: &syntax::Expr<'_>) {
        if let syntax::Expr::Word(word, None) = operand
            && self.place_of(word).is_ok()
        {
            self.build.lint(
                Code::LikelyMistake,
                self.build.span_inside(site.node, word),
                "here this is a text, and not the column of that name",
                format!(
                    "for the message's key, write [{}]; to test columns, use \"where\"",
                    shorten(word)
                ),
            );
        }
    }

    fn number(&mut self, site: Site<'_>, text: &str) -> Option<Number> {
        let message = || "this number is too large or too small to calculate with".to_owned();
        Number::of(Raw::Text(text))
            .ok()
            .or_else(|| self.fault(site, text, message(), "its exponent may be up to 400"))
    }

    fn extended(
        &mut self,
        site: Site<'_>,
        left: &syntax::Expr<'_>,
        word: &str,
        extension: &syntax::Extension<'_>,
    ) -> Option<Expr> {
        if site.grammar == Grammar::Condition {
            self.not_portable(self.build.span_inside(site.node, word), "this test");
        }
        let left = self.expr(site, left).map(Box::new);
        Some(match extension {
            syntax::Extension::Is(wanted) => Expr::Is(left?, *wanted),
            syntax::Extension::Matches(text) => {
                let pattern =
                    self.pattern(text, self.build.span_inside(site.node, text), site.code());
                Expr::Matches(left?, pattern?)
            }
            syntax::Extension::In(list) => {
                let list = self.exprs(site, list);
                Expr::In(left?, list?)
            }
        })
    }

    fn call(&mut self, site: Site<'_>, name: &str, arguments: &[syntax::Expr<'_>]) -> Option<Expr> {
        let is_named = |usage: &str| name_of(usage).eq_ignore_ascii_case(name);
        let mut has_count = |usage: &str, counts: std::ops::RangeInclusive<usize>| {
            let count = arguments.len();
            let message = format!(
                "`{name}` cannot take {count} argument{}",
                if count == 1 { "" } else { "s" }
            );
            if counts.contains(&count) {
                Some(())
            } else {
                self.fault(site, name, message, format!("write {usage}"))
            }
        };
        if let Some((usage, function, counts)) =
            Function::NAMED.into_iter().find(|(usage, ..)| is_named(usage))
        {
            has_count(usage, counts)?;
            return Some(Expr::Call(function, self.exprs(site, arguments)?));
        } else if let Some((usage, kind)) =
            RecallKind::NAMED.into_iter().find(|(usage, _)| is_named(usage))
        {
            has_count(usage, 1..=if kind == RecallKind::Previous { 1 } else { 2 })?;
            let wrap = match arguments.get(1) {
                None => None,
                Some(syntax::Expr::Number(text))
                    if let Some(wrap) = self.number(site, text).filter(|it| !it.is_zero()) =>
                {
                    Some(wrap)
                }
                Some(_) => {
                    let message =
                        format!("the second argument of `{name}` must be a number above 0");
                    return self.fault(
                        site,
                        name,
                        message,
                        "write where the counter wraps, such as 65536",
                    );
                }
            };
            return self.recall(site, name, kind, &arguments[0], wrap).map(Expr::Recall);
        } else if is_named(FLOOR_TIME) {
            has_count(FLOOR_TIME, 2..=3)?;
            let time = self.expr(site, &arguments[0]);
            let period = self.period(site, name, &arguments[1..]);
            return Some(time?.through(Function::FloorTime(period?)));
        }
        let names: Vec<_> = super::vocabulary::functions().collect();
        let help = match nearest(name, &names) {
            _ if name.eq_ignore_ascii_case("now") => "the receive time is @received".to_owned(),
            Some(other) => format!("did you mean `{other}`?"),
            None => format!("the functions are {}", names.join(", ")),
        };
        self.fault(site, name, format!("there is no function `{}`", shorten(name)), help)
    }

    /// The length and the zone of `floor_time`, which are known before it runs.
    fn period(
        &mut self,
        site: Site<'_>,
        function: &str,
        arguments: &[syntax::Expr<'_>],
    ) -> Option<Period> {
        const HELP: &str =
            "write a whole number with s, m, h or d, in quotes: floor_time(ts, '15m')";
        let syntax::Expr::Quoted(length) = arguments[0] else {
            return self.fault(
                site,
                function,
                "the second argument must be a length in quotes".to_owned(),
                HELP,
            );
        };
        let micros = period::duration(length)
            .or_else(|| self.fault(site, length, "this is no length of time".to_owned(), HELP))?;
        let zone = match arguments.get(1) {
            None => None,
            Some(syntax::Expr::Quoted(name)) => {
                Some(self.named_zone(name, self.build.span_inside(site.node, name), site.code())?)
            }
            Some(syntax::Expr::Variable(variable, None)) => {
                match self.build.optional_variable(variable) {
                    Some(name) => Some(self.named_zone(
                        name,
                        self.build.span_inside(site.node, variable),
                        site.code(),
                    )?),
                    None => None,
                }
            }
            Some(_) => {
                let message = "the third argument must be a zone in quotes".to_owned();
                return self.fault(site, function, message, "for example: 'Europe/Berlin'");
            }
        };
        Some(Period { micros, zone })
    }
}
