//! A row whose columns use each other: the value of a `compute`, and what follows the row's last cell.

use super::expr::{Failure, Operand};
use super::message::{Run, Stop};
use super::refine::Problem;
use super::script::Flow;
use super::skip::Skip;
use super::trace::Step;
use crate::code::Code;
use crate::plan::{CellRule, Column, Computation, Formula, Policy, Refinement, Source};
use crate::reject::Reject;
use crate::value::{Class, Raw, Value};

/// What a column has given in the current row.
#[derive(Clone, Copy)]
pub(super) enum Made<'a> {
    /// No alternative applies, or it is no declared column.
    Nothing,
    Value(Value<'a>),
    Failed,
    /// It waits for other columns, and a NULL keeps its place.
    Deferred {
        rule: &'a CellRule,
        alternative: u32,
    },
}

/// The row that is being made.
pub(super) struct Draft<'a> {
    pub policy: &'a Policy,
    pub set: u32,
    pub route: Option<u32>,
    pub first_cell: usize,
    pub failure: Option<Reject>,
}

pub(super) fn is_deferred(rule: &CellRule) -> bool {
    matches!(&rule.source, Source::Computed(formula) if formula.is_deferred)
}

impl<'a> Run<'a, '_> {
    /// The value of a `compute` in its column's type, through any refinement.
    #[inline(always)]
    pub(super) fn computed(
        &mut self,
        rule: &'a CellRule,
        formula: &'a Formula,
        refinement: Option<&'a Refinement>,
    ) -> Result<Value<'a>, Problem<'a>> {
        let result = self.value(&formula.value);
        if let (Ok(Operand::Number(number)), None) = (&result, rule.apply)
            && refinement.is_none_or(Refinement::leaves_numbers)
            && let Some(value) = match rule.column_type.map(|declared| declared.class) {
                Some(Class::Float) => {
                    Some(number.to_float()).filter(|it| it.is_finite()).map(Value::Float)
                }
                Some(Class::Integer) => {
                    number.to_integer().and_then(|it| it.try_into().ok()).map(Value::Int)
                }
                _ => None,
            }
        {
            formula.probe.into_iter().for_each(|probe| self.state.findings.note_found(probe));
            return Ok(value);
        }
        match result {
            Ok(operand) => self.typed(rule, formula, &operand),
            Err(failure) => Err(Problem::Failed(&formula.summary, failure)),
        }
    }

    #[inline(never)]
    fn typed(
        &mut self,
        rule: &'a CellRule,
        formula: &'a Formula,
        operand: &Operand<'a>,
    ) -> Result<Value<'a>, Problem<'a>> {
        let found = self.raw(operand);
        let is_absent = matches!(found, Raw::Absent);
        if let Some(probe) = formula.probe {
            self.state.findings.note(probe, !is_absent, formula.summary.paths(), &self.frame);
        }
        let lacking =
            || formula.value.brings().find(|bring| matches!(self.frame.bring(bring), Raw::Absent));
        let bring = is_absent.then(lacking).flatten().unwrap_or(&formula.summary);
        let mark = if let Operand::Cell(_, mark) = *operand { Some(mark) } else { None };
        match &rule.refinement {
            Some(refinement) => self.refine(found, mark, bring, rule, refinement),
            None => self.convert(found, mark, bring, rule).map_err(Problem::Other),
        }
    }

    /// Makes those of the deferred columns that an alternative has applied to.
    #[inline(always)]
    fn resolve(
        &mut self,
        places: &[u32],
        columns: &'a [Column],
        failure: &mut Option<Reject>,
    ) -> Flow {
        for &place in places {
            let Made::Deferred { rule, alternative } = self.made[place as usize] else { continue };
            let column = &columns[place as usize];
            if column.is_direct
                && self.state.trace.is_none()
                && let Some(value) = self.usual_cell(rule)
            {
                self.set_column(place, value);
                continue;
            }
            self.current_column = place;
            let cell = self.cell_or_skip(rule);
            self.trace(|run| {
                run.traced_cell(
                    column,
                    alternative as usize,
                    rule,
                    cell.as_ref().ok().copied().flatten(),
                )
            });
            match cell {
                Ok(Some(value)) => self.set_column(place, value),
                Ok(None) => return Flow::SkipRow,
                Err(reject) => self.fail_column(place, column, reject, failure),
            }
        }
        Flow::Next
    }

    /// Gives a column its final value, in its cell too if it has one.
    #[inline(always)]
    pub(super) fn set_column(&mut self, place: u32, value: Value<'a>) {
        self.made[place as usize] = Made::Value(value);
        if let Some(cell) = self.cell_places[place as usize] {
            self.cells[cell as usize] = value;
            if let Value::Text(text) = value {
                self.state.text_bytes += text.len();
            }
        }
    }

    #[cold]
    pub(super) fn fail_column(
        &mut self,
        place: u32,
        column: &Column,
        reject: Reject,
        failure: &mut Option<Reject>,
    ) {
        if let Some(made) = self.made.get_mut(place as usize) {
            *made = Made::Failed;
        }
        // One that has only inherited a failure has nothing to add to it.
        if failure.is_none() || !reject.message().is_empty() {
            reject.in_field(&column.name).add_to(failure);
        }
    }

    /// Ends a row whose columns have each had their turn.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        mut draft: Draft<'a>,
        computation: &'a Computation,
    ) -> Result<(), Stop> {
        let columns = &draft.policy.sets[draft.set as usize].columns;
        let (untimed, timed) = computation.order.split_at(computation.untimed);
        let mut flow = self.resolve(untimed, columns, &mut draft.failure);
        if let (Flow::Next, Some(rule)) = (&flow, &computation.memory) {
            self.find_series(computation, rule, draft.route);
            flow = self.resolve(timed, columns, &mut draft.failure);
        }
        let skip = match flow {
            Flow::Next => self.filter(computation, &mut draft.failure),
            _ => Some(Skip::Error),
        };
        if let Some(reason) = skip {
            self.cells.truncate(draft.first_cell);
            self.skip(reason);
            return Ok(());
        }
        if computation.memory.is_none() && computation.rollups.is_empty() {
            return self.end_row(draft);
        }
        self.end_row_of_series(draft, computation)
    }

    /// Why `where` leaves the row out, if it does. That beats the failure of a column that it does not use.
    #[inline(always)]
    fn filter(
        &mut self,
        computation: &'a Computation,
        failure: &mut Option<Reject>,
    ) -> Option<Skip> {
        let filter = computation.filter.as_ref()?;
        let holds = self.test(&filter.test.expr);
        self.trace(|run| Step::Tested {
            test: format!("where {}", filter.text),
            operands: run.traced_operands(&filter.test.expr),
            holds: holds.ok(),
        });
        match holds {
            Ok(true) | Err(Failure::Inherited) => None,
            Err(cause) if !computation.forgives_errors => {
                let reject = self.reject_for_failure(&format!("where {}", filter.text), cause);
                *failure = failure.take().or(reject);
                None
            }
            _ => Some(Skip::Where),
        }
    }
}

/// What stands for a failure that a column has only inherited.
pub(super) fn inherited() -> Reject {
    Reject::new(Code::MissingValue, "", "")
}
