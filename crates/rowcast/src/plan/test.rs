//! A condition as a list of questions, each of which says where to go on.
//!
//! `[a] and not [b] > 5` is two branches. The first asks for `[a]`, and goes to the second or fails. The
//! second compares `[b]`, and fails or holds.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Bring, Comparison, Expr, Slot};
use crate::json::Kind;
use crate::value::short::Short;

#[derive(Debug)]
pub(crate) struct Test {
    pub expr: Expr,
    pub branches: Vec<Branch>,
    /// The place of the first branch. Past the last are the two ends.
    pub first: u32,
}

#[derive(Debug)]
pub(crate) struct Branch {
    pub subject: Subject,
    pub check: Check,
    /// Where to go if the answer is no, and if it is yes.
    pub next: [u32; 2],
    /// A bit for each form of the subject that settles the answer.
    settling: u32,
    /// For those that the evaluator has met: that bit, and 16 above it the answer.
    answers: AtomicU32,
    /// The question, for the evaluator.
    pub expr: Box<Expr>,
}

/// What a question is about.
#[derive(Debug)]
pub(crate) enum Subject {
    Slot(Slot),
    Bring(Box<Bring>),
    Variable(u32),
    Other,
}

/// What is asked of a text or a number, where that is quick to answer.
#[derive(Debug)]
pub(crate) enum Check {
    /// It equals one of the texts. `numbers` has those that spell one, unless some is too long for that.
    OneOf {
        texts: Vec<String>,
        numbers: Option<Vec<Short>>,
        has_numeral: bool,
    },
    Order(Comparison, Short),
    /// It contains this ASCII, or starts or ends with it.
    Part(Comparison, String),
    Matches(regex::Regex),
    Other,
}

/// All that is known of a value but its text: its [`Kind`], or one of three more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form(u32);

impl Form {
    pub const EMPTY: Self = Self(Kind::Object as u32 + 1);
    pub const ABSENT: Self = Self(Kind::Object as u32 + 2);
    pub const UNKNOWN: Self = Self(Kind::Object as u32 + 3);
    pub const TEXT: Self = Self::of(Kind::Plain);
    pub const INTEGER: Self = Self::of(Kind::Integer);
    pub const REAL: Self = Self::of(Kind::Real);

    #[inline(always)]
    pub const fn of(kind: Kind) -> Self {
        Self(kind as u32)
    }

    fn set<const N: usize>(forms: [Self; N]) -> u32 {
        forms.iter().map(|form| 1 << form.0).sum()
    }
}

impl Test {
    pub const FAILS: u32 = u32::MAX - 1;
    pub const HOLDS: u32 = u32::MAX;

    pub fn new(expr: Expr) -> Self {
        let mut branches = Vec::new();
        let first = add(&expr, [Self::FAILS, Self::HOLDS], &mut branches);
        Self { expr, branches, first }
    }
}

/// Adds the branches of an expression, the last first. Gives the place of its first.
fn add(expr: &Expr, [no, yes]: [u32; 2], branches: &mut Vec<Branch>) -> u32 {
    match expr {
        Expr::All(parts) => {
            parts.iter().rev().fold(yes, |next, part| add(part, [no, next], branches))
        }
        Expr::Any(parts) => {
            parts.iter().rev().fold(no, |next, part| add(part, [next, yes], branches))
        }
        Expr::Not(inner) => add(inner, [yes, no], branches),
        _ => {
            branches.push(Branch::new(expr, [no, yes]));
            branches.len() as u32 - 1
        }
    }
}

fn literal(expr: &Expr) -> Option<&str> {
    if let Expr::Text(text, None) | Expr::Numeral(text) = expr { Some(text) } else { None }
}

fn one_of(literals: &[Expr]) -> Option<Check> {
    let texts: Vec<_> =
        literals.iter().map(|it| literal(it).map(str::to_owned)).collect::<Option<_>>()?;
    let numbers =
        texts.iter().filter(|text| !is_no_number(text)).map(|text| Short::parse(text)).collect();
    let has_numeral = literals.iter().any(|it| matches!(it, Expr::Numeral(_)));
    Some(Check::OneOf { texts, numbers, has_numeral })
}

/// Whether its start shows that a text spells no number.
#[inline(always)]
pub(crate) fn is_no_number(text: &str) -> bool {
    text.bytes().next().is_none_or(|first| first.is_ascii_alphabetic())
}

impl Branch {
    fn new(expr: &Expr, mut next: [u32; 2]) -> Self {
        let mut expr = Box::new(expr.clone());
        let (subject, check) = question(&expr).unwrap_or((Subject::Other, Check::Other));
        if let (Expr::Compare(sides), Check::OneOf { .. }) = (&mut *expr, &check)
            && std::mem::replace(&mut sides.1, Comparison::Equal) == Comparison::NotEqual
        {
            next.reverse();
        }
        let words = [Kind::Null, Kind::False, Kind::True].map(Form::of);
        let settling = Form::set(words)
            | Form::set([Form::EMPTY, Form::ABSENT])
            | match (&*expr, &check) {
                (Expr::Present(_) | Expr::Is(..), _) => Form::set([Form::UNKNOWN]) - 1,
                (_, Check::OneOf { numbers: Some(numbers), .. }) if numbers.is_empty() => {
                    Form::set([Form::INTEGER, Form::REAL])
                }
                _ => 0,
            };
        Self { subject, check, next, settling, answers: AtomicU32::new(0), expr }
    }

    #[inline(always)]
    pub fn known_answer(&self, form: Form) -> Option<bool> {
        let bits = self.answers.load(Ordering::Relaxed) >> form.0;
        (bits & 1 == 1).then_some(bits >> 16 & 1 == 1)
    }

    /// Hears what the evaluator has answered for a value of this form.
    pub fn note_answer(&self, form: Form, holds: bool) {
        if self.settling >> form.0 & 1 == 1 {
            self.answers.fetch_or((1 | u32::from(holds) << 16) << form.0, Ordering::Relaxed);
        }
    }
}

/// `None` unless the answer depends on one value alone.
fn question(expr: &Expr) -> Option<(Subject, Check)> {
    use Comparison::{Contains, EndsWith, Equal, NotEqual, StartsWith};
    let (subject, check) = match expr {
        Expr::Present(subject) | Expr::Is(subject, _) => (&**subject, Check::Other),
        Expr::Matches(subject, pattern) => (&**subject, Check::Matches(pattern.clone())),
        Expr::In(subject, list) => (&**subject, one_of(list)?),
        Expr::Compare(sides) => {
            let (subject, how, other) = &**sides;
            let text = literal(other)?;
            let check = match how {
                Equal | NotEqual => one_of(std::slice::from_ref(other)),
                Contains | StartsWith | EndsWith => (text.is_ascii() && !text.is_empty())
                    .then(|| Check::Part(*how, text.to_owned())),
                _ => Short::parse(text).map(|number| Check::Order(*how, number)),
            };
            (subject, check.unwrap_or(Check::Other))
        }
        _ => return None,
    };
    let subject = match subject {
        Expr::Bring(Bring { slot: Some(slot), .. }) => Subject::Slot(*slot),
        Expr::Bring(bring) if !bring.has_lookup => Subject::Bring(Box::new(bring.clone())),
        Expr::Variable(index, None) => Subject::Variable(*index),
        _ => return None,
    };
    Some((subject, check))
}
