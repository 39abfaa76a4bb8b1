//! The usual values of computed and looked-up columns, without the evaluator's copies.
//!
//! Each function gives `None` for anything else, and the whole way is then taken. Tracing always takes
//! that, so tests compare the two.

use super::message::Run;
use crate::json::Kind;
use crate::plan::{CellRule, Expr, Hop, Operator, Source};
use crate::value::short::Short;
use crate::value::small::Small;
use crate::value::{Class, Conversion, DecimalMark, Value};

impl<'a> Run<'a, '_> {
    /// The cell of a rule that [`CellRule::has_shortcut`].
    #[inline(always)]
    pub(super) fn usual_cell(&mut self, rule: &'a CellRule) -> Option<Value<'a>> {
        let class = rule.column_type?.class;
        let (value, probe) = match &rule.source {
            Source::Computed(formula) => {
                let value = match class {
                    Class::Float => Value::Float(self.usual_float(&formula.value)?),
                    Class::Integer => Value::Int(self.small(&formula.value)?.to_integer()?),
                    Class::Bool => Value::Bool(self.usual_test(&formula.value)?),
                    _ => return None,
                };
                (value, formula.probe)
            }
            Source::Bring { bring, probe } => {
                let path = bring.only_path()?;
                let lookup = path.lookup()? as usize;
                let [Hop::Cell(place)] = path.hops[..] else { return None };
                if class != Class::Text
                    && self.frame.lookups[lookup].table.mark == Some(DecimalMark::Comma)
                {
                    return None;
                }
                let mut value = Value::Null;
                Conversion::to(class, false)
                    .apply(self.frame.row_of(lookup)?.cell(place)?.token(), &mut value)?;
                (value, *probe)
            }
            _ => return None,
        };
        probe.into_iter().for_each(|probe| self.state.findings.note_found(probe));
        Some(value)
    }

    #[inline(never)]
    fn usual_float(&self, expr: &Expr) -> Option<f64> {
        match expr {
            Expr::Arithmetic(first, rest) => match &rest[..] {
                [before @ .., (Operator::Over, last)] => {
                    self.small_chain(first, before)?.float_over(self.small(last)?)
                }
                _ => self.small_chain(first, rest)?.to_float(),
            },
            // By itself, -0 keeps its sign.
            Expr::Bring(_) => None,
            _ => self.small(expr)?.to_float(),
        }
    }

    #[inline(never)]
    fn usual_test(&self, test: &Expr) -> Option<bool> {
        let Expr::Compare(sides) = test else { return None };
        super::compare::holds_in(self.small(&sides.0)?.compare(self.small(&sides.2)?)?, sides.1)
    }

    #[inline(always)]
    fn small(&self, expr: &Expr) -> Option<Small> {
        match expr {
            Expr::Number(number) => Small::of_number(number),
            Expr::Column(place, _) => self.small_column(*place),
            Expr::Bring(bring) => {
                let json = self
                    .frame
                    .slot(bring.slot?)
                    .filter(|it| matches!(it.kind(), Kind::Integer | Kind::Real))?;
                Small::of_short(Short::parse(json.spelling())?)
            }
            _ => self.small_compound(expr),
        }
    }

    #[inline(never)]
    fn small_compound(&self, expr: &Expr) -> Option<Small> {
        match expr {
            Expr::Arithmetic(first, rest) => self.small_chain(first, rest),
            Expr::Recall(recall) => self.usual_increase(recall),
            _ => None,
        }
    }

    #[inline(always)]
    fn small_chain(&self, first: &Expr, rest: &[(Operator, Expr)]) -> Option<Small> {
        let mut left = self.small(first)?;
        for (operator, expr) in rest {
            let right = self.small(expr)?;
            left = match operator {
                Operator::Plus => left.plus(right),
                Operator::Minus => left.minus(right),
                Operator::Times => left.times(right),
                Operator::Over => left.over(right),
                Operator::Remainder => None,
            }?;
        }
        Some(left)
    }

    #[inline(always)]
    pub(super) fn small_column(&self, place: u32) -> Option<Small> {
        match *self.made.get(place as usize)? {
            super::computed::Made::Value(Value::Float(float)) => Small::of_float(float),
            super::computed::Made::Value(Value::Int(integer)) => Some(integer.into()),
            _ => None,
        }
    }
}
