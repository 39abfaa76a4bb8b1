//! The one evaluator of expressions.

use super::computed::Made;
use super::message::Run;
use super::script::Variable;
use crate::code::Code;
use crate::plan::{Bring, Expr, Operator};
use crate::reject::Reject;
use crate::syntax::Cast;
use crate::text::shorten;
use crate::value::arithmetic::Number;
use crate::value::{self, DecimalMark, Fault, Raw, Timestamp, Value};

/// What an expression gives.
#[derive(Clone, Debug)]
pub(super) enum Operand<'a> {
    Raw(Raw<'a>),
    Number(Number),
    /// A text of a CSV, which spells a number with this mark.
    Cell(&'a str, DecimalMark),
}

/// Why an expression has no value. It is put into words only if it is rejected.
pub(super) enum Failure<'a> {
    /// An operand, with its value.
    Unsuitable(&'a Expr, Raw<'a>, Fault),
    Cast(&'a str, Cast),
    /// A column that it needs has failed, and with that the row.
    Inherited,
}

pub(super) type Evaluated<'a, T = Operand<'a>> = Result<T, &'a Failure<'a>>;

impl<'a> Operand<'a> {
    pub const NULL: Self = Self::Raw(Raw::Null);

    /// What it makes of any result that it is an operand of: absent, or null. `None` if it has a value.
    #[inline(always)]
    pub fn nothing(&self) -> Option<Raw<'a>> {
        if let Self::Raw(raw @ (Raw::Absent | Raw::Null)) = *self { Some(raw) } else { None }
    }
}

/// The same for several operands.
#[inline(always)]
pub(super) fn nothing_among<'a>(operands: &[&Operand<'a>]) -> Option<Operand<'a>> {
    let all = operands.iter().filter_map(|operand| operand.nothing());
    all.reduce(|a, b| if matches!(b, Raw::Absent) { b } else { a }).map(Operand::Raw)
}

impl<'a> Run<'a, '_> {
    /// Most operands are leaves, which need no call.
    #[inline(always)]
    pub(super) fn value(&self, expr: &'a Expr) -> Evaluated<'a> {
        match expr {
            Expr::Bring(bring) => Ok(self.brought(bring)),
            Expr::Number(number) => Ok(Operand::Number(number.clone())),
            Expr::Column(place, _) => Ok(self
                .column_value(*place)?
                .map_or(Operand::Raw(Raw::Absent), |it| self.operand_of(it))),
            _ => self.compound(expr),
        }
    }

    #[inline(never)]
    fn compound(&self, expr: &'a Expr) -> Evaluated<'a> {
        Ok(Operand::Raw(match expr {
            Expr::Bring(_) | Expr::Number(_) | Expr::Column(..) => return self.value(expr),
            Expr::Arithmetic(first, rest) => return self.arithmetic(first, rest),
            Expr::If(branches, otherwise) => {
                for (test, value) in branches {
                    if self.test(test)? {
                        return self.value(value);
                    }
                }
                return self.value(otherwise);
            }
            Expr::Call(function, arguments) => return self.call(function, arguments),
            Expr::Recall(recall) => return self.recalled(expr, recall),
            Expr::Variable(index, cast) => return self.variable_value(*index, *cast),
            Expr::Text(text, cast) => self.cast(text, *cast)?,
            Expr::Numeral(text) => Raw::Number(text),
            Expr::Bool(flag) => Raw::Bool(*flag),
            Expr::Null => Raw::Null,
            Expr::Payload => Raw::Text(match std::str::from_utf8(self.payload) {
                Ok(text) => text,
                Err(_) => self.frame.arena.alloc_str(&String::from_utf8_lossy(self.payload)),
            }),
            Expr::Offset => Raw::Number(self.frame.digits(self.offset.cast_signed())),
            Expr::Received => Raw::Instant(self.frame.context.received),
            Expr::Any(_)
            | Expr::All(_)
            | Expr::Not(_)
            | Expr::Present(_)
            | Expr::Compare(_)
            | Expr::In(..)
            | Expr::Is(..)
            | Expr::Matches(..)
            | Expr::IsScalar => Raw::Bool(self.test(expr)?),
        }))
    }

    #[inline(always)]
    fn brought(&self, bring: &Bring) -> Operand<'a> {
        match self.frame.bring(bring) {
            Raw::Text(text) if let Some(mark) = self.mark_of(bring) => Operand::Cell(text, mark),
            raw => Operand::Raw(raw),
        }
    }

    /// `None` if no alternative has applied.
    #[inline(always)]
    pub(super) fn column_value(&self, place: u32) -> Evaluated<'a, Option<Value<'a>>> {
        match self.made.get(place as usize) {
            Some(Made::Value(value)) => Ok(Some(*value)),
            Some(Made::Nothing) | None => Ok(None),
            Some(Made::Failed | Made::Deferred { .. }) => Err(&Failure::Inherited),
        }
    }

    #[inline(always)]
    pub(super) fn operand_of(&self, value: Value<'a>) -> Operand<'a> {
        Operand::Raw(match value {
            Value::Int(number) => return Operand::Number(number.into()),
            Value::Float(number) => {
                return Number::of_float(number).map_or(Operand::NULL, Operand::Number);
            }
            Value::Null => Raw::Null,
            Value::Bool(flag) => Raw::Bool(flag),
            Value::Text(text) => Raw::Text(text),
            Value::Timestamp(instant) => Raw::Instant(instant),
            other => Raw::Text(self.frame.arena.alloc_str(&other.to_string())),
        })
    }

    fn variable_value(&self, index: u32, cast: Option<Cast>) -> Evaluated<'a> {
        // What the caller has set is no cell.
        let initial = self.program.variables[index as usize].initial.as_str();
        match (self.variables[index as usize], self.cell_mark, cast) {
            (Variable::Text(text), Some(mark), None) if !std::ptr::eq(text, initial) => {
                Ok(Operand::Cell(text, mark))
            }
            _ => self.cast(self.variable(index), cast).map(Operand::Raw),
        }
    }

    fn cast(&self, text: &'a str, cast: Option<Cast>) -> Evaluated<'a, Raw<'a>> {
        let Some(cast) = cast else { return Ok(Raw::Text(text)) };
        let arena = self.frame.arena;
        match value::convert(Raw::Text(text), cast.class(), arena) {
            Ok(Value::Text(text)) => Ok(Raw::Text(text)),
            Ok(Value::Int(number)) => Ok(Raw::Number(self.frame.digits(number))),
            Ok(Value::Float(x)) => Ok(Raw::Number(arena.alloc_str(zmij::Buffer::new().format(x)))),
            Ok(Value::Bool(flag)) => Ok(Raw::Bool(flag)),
            Ok(_) if !text.is_empty() => Ok(Raw::Null),
            _ => Err(arena.alloc(Failure::Cast(text, cast))),
        }
    }

    /// An operand as a bring would have found it.
    #[inline(always)]
    pub(super) fn raw(&self, operand: &Operand<'a>) -> Raw<'a> {
        match *operand {
            Operand::Raw(raw) => raw,
            Operand::Cell(text, _) => Raw::Text(text),
            Operand::Number(ref number) => Raw::Number(self.frame.arena.alloc_str(&number.text())),
        }
    }

    #[cold]
    pub(super) fn failure(
        &self,
        expr: &'a Expr,
        operand: &Operand<'a>,
        fault: Fault,
    ) -> &'a Failure<'a> {
        self.frame.arena.alloc(Failure::Unsuitable(expr, self.raw(operand), fault))
    }

    /// The number that the value of `expr` is, or spells.
    #[inline(always)]
    pub(super) fn number(&self, expr: &'a Expr, operand: Operand<'a>) -> Evaluated<'a, Number> {
        match operand {
            Operand::Number(number) => Ok(number),
            Operand::Raw(raw @ Raw::Number(_)) if let Ok(number) = Number::of(raw) => Ok(number),
            other => self.spelled_number(expr, &other),
        }
    }

    #[inline(never)]
    fn spelled_number(&self, expr: &'a Expr, operand: &Operand<'a>) -> Evaluated<'a, Number> {
        let arena = self.frame.arena;
        let raw = self.raw(operand);
        let pointed = match (operand, self.stated_mark) {
            (Operand::Raw(Raw::Bool(flag)), _) => return Ok(i64::from(*flag).into()),
            (Operand::Raw(Raw::Instant(_)), _) => Err(Fault::NotInstant),
            (Operand::Cell(_, DecimalMark::Point), Some(DecimalMark::Point)) => {
                DecimalMark::Point.number(value::without_thousands(raw, arena), arena)
            }
            (Operand::Cell(_, mark), _) => mark.number(raw, arena),
            // Neither the policy's own texts nor columns are in the sender's locale.
            (_, Some(DecimalMark::Comma)) if expr.brings().next().is_some() => {
                DecimalMark::Comma.number(raw, arena)
            }
            _ => Ok(raw),
        };
        pointed.and_then(Number::of).map_err(|fault| {
            let fault = match (fault, raw) {
                (Fault::StepNeedsNumber, Raw::Text(text)) => {
                    value::not_a_number(text, Fault::NotOperand)
                }
                (Fault::StepNeedsNumber, _) => Fault::NotOperand,
                _ => fault,
            };
            self.failure(expr, operand, fault)
        })
    }

    #[inline(always)]
    fn arithmetic(&self, first: &'a Expr, rest: &'a [(Operator, Expr)]) -> Evaluated<'a> {
        let mut left = self.value(first)?;
        let mut left_expr = first;
        for (operator, expr) in rest {
            let right = self.value(expr)?;
            left = match (left, right) {
                (Operand::Number(a), Operand::Number(b)) => self.operate(&a, *operator, expr, b)?,
                (left, right) => {
                    self.operate_on_any((left_expr, left), *operator, (expr, right))?
                }
            };
            left_expr = &Expr::Null;
        }
        Ok(left)
    }

    #[inline(always)]
    fn operate(
        &self,
        left: &Number,
        operator: Operator,
        expr: &'a Expr,
        right: Number,
    ) -> Evaluated<'a> {
        let result = match operator {
            Operator::Plus => left.plus(&right),
            Operator::Minus => left.minus(&right),
            Operator::Times => left.times(&right),
            _ if right.is_zero() => {
                return Err(self.failure(expr, &Operand::Number(right), Fault::NotDivisor));
            }
            Operator::Over => left.over(&right),
            Operator::Remainder => left.remainder(&right),
        };
        result
            .bounded()
            .map(Operand::Number)
            .map_err(|_| self.failure(expr, &Operand::Number(right), Fault::NotFinite))
    }

    #[inline(never)]
    fn operate_on_any(
        &self,
        (left_expr, left): (&'a Expr, Operand<'a>),
        operator: Operator,
        (right_expr, right): (&'a Expr, Operand<'a>),
    ) -> Evaluated<'a> {
        if let Some(nothing) = nothing_among(&[&left, &right]) {
            return Ok(nothing);
        }
        let moved = |instant: Timestamp, expr, seconds: Operand<'a>| {
            let number = self.number(expr, seconds.clone())?;
            let number = if operator == Operator::Minus { number.negated() } else { number };
            let moved = number.floor_scaled(6).and_then(|micros| instant.plus(micros));
            moved
                .map(|it| Operand::Raw(Raw::Instant(it)))
                .ok_or_else(|| self.failure(expr, &seconds, Fault::MovedRange))
        };
        match (left, operator, right) {
            (Operand::Raw(Raw::Instant(a)), Operator::Minus, Operand::Raw(Raw::Instant(b))) => {
                Ok(Operand::Number(Number::scaled(a.as_micros() - b.as_micros(), 6)))
            }
            (Operand::Raw(Raw::Instant(instant)), Operator::Plus | Operator::Minus, seconds) => {
                moved(instant, right_expr, seconds)
            }
            (seconds, Operator::Plus, Operand::Raw(Raw::Instant(instant))) => {
                moved(instant, left_expr, seconds)
            }
            (left, _, right) => {
                let left = self.number(left_expr, left)?;
                self.operate(&left, operator, right_expr, self.number(right_expr, right)?)
            }
        }
    }

    /// `None` where the row has failed already.
    #[cold]
    pub(super) fn reject_for_failure(&self, text: &str, failure: &Failure<'a>) -> Option<Reject> {
        let (code, cause, help) = match *failure {
            Failure::Inherited => return None,
            Failure::Cast(_, cast) => (
                Code::TypeMismatch,
                format!("a variable does not suit `{}`", cast.suffix()),
                "set it with --var, or remove the cast",
            ),
            Failure::Unsuitable(expr, raw, fault) => {
                let (code, reason, help) = fault.explain();
                let name = self
                    .label(expr)
                    .map_or("a value".to_owned(), |label| format!("`{}`", shorten(&label)));
                let shown = if self.is_secret(expr) {
                    "a secret".to_owned()
                } else {
                    raw.shown(self.frame.arena)
                };
                (code, format!("{name} is {shown}, which {reason}"), help)
            }
        };
        Some(Reject::new(code, format!("in `{}`, {cause}", shorten(text)), help))
    }

    /// What a policy calls an operand that is no result of others.
    pub(super) fn label(&self, expr: &Expr) -> Option<String> {
        match expr {
            Expr::Bring(bring) => Some(bring.text.clone()),
            Expr::Column(_, name) => Some(name.clone()),
            Expr::Variable(index, _) => {
                Some(format!("!{}", self.program.variables[*index as usize].name))
            }
            Expr::Recall(recall) => Some(format!("{}({})", recall.kind.name(), recall.name)),
            _ => None,
        }
    }

    pub(super) fn is_secret(&self, expr: &Expr) -> bool {
        expr.descendants().any(|expr| {
            matches!(expr, Expr::Variable(index, _) if crate::text::is_secret_name(&self.program.variables[*index as usize].name))
        })
    }
}
