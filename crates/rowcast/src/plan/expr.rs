//! The one tree of all that is calculated: `compute`, `where`, conditions, scripts and the dialects' formulas.

use super::{Bring, Function, Path, Term, Test};
use crate::syntax::Cast;
use crate::value::JsonType;
use crate::value::arithmetic::Number;

#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Expr {
    /// A path, or the first of several that has a value.
    Bring(Bring),
    /// The final value of this one of the set's columns.
    Column(u32, String),
    Variable(u32, Option<Cast>),
    Text(String, Option<Cast>),
    Number(Number),
    /// A number of a script, which keeps its spelling.
    Numeral(String),
    Bool(bool),
    Null,
    /// The message's bytes, as lossy UTF-8.
    Payload,
    /// How many messages came before this one.
    Offset,
    Received,
    /// From left to right.
    Arithmetic(Box<Expr>, Vec<(Operator, Expr)>),
    /// Each test with its value, and the value where none holds.
    If(Vec<(Expr, Expr)>, Box<Expr>),
    Call(Function, Vec<Expr>),
    Recall(Recall),
    Any(Vec<Expr>),
    All(Vec<Expr>),
    Not(Box<Expr>),
    /// It is neither absent, null nor `""`.
    Present(Box<Expr>),
    Compare(Box<(Expr, Comparison, Expr)>),
    In(Box<Expr>, Vec<Expr>),
    Is(Box<Expr>, JsonType),
    Matches(Box<Expr>, regex::Regex),
    /// The reading is neither an object nor a list.
    IsScalar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Plus,
    Minus,
    Times,
    Over,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Contains,
    StartsWith,
    EndsWith,
}

impl Comparison {
    /// Whether it takes texts that spell numbers for those.
    pub fn reads_numbers(self, has_number: bool) -> bool {
        match self {
            Self::Equal | Self::NotEqual => has_number,
            Self::AtMost | Self::AtLeast | Self::Less | Self::Greater => true,
            Self::Contains | Self::StartsWith | Self::EndsWith => false,
        }
    }
}

/// A function of what a series remembers of a column.
#[derive(Clone, Debug)]
pub(crate) struct Recall {
    pub kind: RecallKind,
    pub column: u32,
    pub name: String,
    /// Its first among the slots of a series.
    pub slot: u32,
    pub wrap: Option<Number>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecallKind {
    Previous,
    Increase,
    Rate,
}

impl RecallKind {
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0.split('(').next().unwrap_or_default()
    }

    pub const NAMED: [(&str, Self); 3] = [
        ("previous(column)", Self::Previous),
        ("increase(column[, wrap])", Self::Increase),
        ("rate(column[, wrap])", Self::Rate),
    ];
}

impl Expr {
    pub fn path(path: Path) -> Self {
        Self::Bring(Bring::of(path))
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into(), None)
    }

    /// The first that is neither absent nor null.
    pub fn first(all: Vec<Expr>) -> Self {
        Self::Call(Function::Coalesce, all)
    }

    pub fn through(self, function: Function) -> Self {
        Self::Call(function, vec![self])
    }

    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Arithmetic(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|(_, operand)| operand)).collect()
            }
            Self::If(branches, otherwise) => branches
                .iter()
                .flat_map(|(test, value)| [test, value])
                .chain([&**otherwise])
                .collect(),
            Self::Call(_, all) | Self::Any(all) | Self::All(all) => all.iter().collect(),
            Self::Not(inner)
            | Self::Present(inner)
            | Self::Is(inner, _)
            | Self::Matches(inner, _) => {
                vec![inner]
            }
            Self::In(left, list) => [&**left].into_iter().chain(list).collect(),
            Self::Compare(sides) => vec![&sides.0, &sides.2],
            _ => Vec::new(),
        }
    }

    /// It and all below it, in the order of the text.
    pub fn descendants(&self) -> impl Iterator<Item = &Expr> {
        let mut open = vec![self];
        std::iter::from_fn(move || {
            let next = open.pop()?;
            open.extend(next.children().into_iter().rev());
            Some(next)
        })
    }

    pub fn brings(&self) -> impl Iterator<Item = &Bring> {
        self.descendants()
            .filter_map(|expr| if let Self::Bring(bring) = expr { Some(bring) } else { None })
    }
}

/// A condition or a `where`.
#[derive(Debug)]
pub(crate) struct Condition {
    pub test: Test,
    /// As the policy writes it.
    pub text: String,
}

impl Condition {
    pub fn new(test: Expr, text: &str) -> Self {
        Self { test: Test::new(test), text: text.to_owned() }
    }
}

/// The expression of a column.
#[derive(Debug)]
pub(crate) struct Formula {
    pub value: Expr,
    /// Its text and all of its paths, for what tells of a bring.
    pub summary: Bring,
    pub probe: Option<u32>,
    /// It needs a later column or the memory, and so waits for the rest of its row.
    pub is_deferred: bool,
}

impl Formula {
    pub fn new(value: Expr, text: &str, probe: Option<u32>) -> Self {
        let paths = value.brings().flat_map(Bring::paths).cloned().collect();
        let summary = Bring::new(vec![Term::Chain(paths)], text);
        Self { value, summary, probe, is_deferred: false }
    }
}
