//! One row: its condition, its destination, and the alternative that each column takes.

use bumpalo::collections::Vec as ArenaVec;

use super::computed::{Draft, Made, is_deferred};
use super::layout;
use super::message::{Run, Stop};
use super::script::Flow;
use super::size::too_many_cells;
use super::skip::Skip;
use super::tags::Tag;
use super::trace::Step;
use crate::json::{Json, Kind};
use crate::limits;
use crate::plan::{Action, CellRule, Column, Computation, Definition, Ignore, Name, Policy, Start};
use crate::reject::Reject;
use crate::row::Record;
use crate::value::{DecimalMark, Value, name};

impl<'a> Run<'a, '_> {
    /// Makes the row of one reading under one parameter set.
    pub(super) fn row(
        &mut self,
        policy: &'a Policy,
        (set_index, reading_index): (u32, u32),
        reading: Option<Json<'a>>,
        tags: &[Tag<'a>],
    ) -> Result<(), Stop> {
        let set = &policy.sets[set_index as usize];
        self.position.row = Some((set_index, reading_index));
        self.frame.reading = reading;
        self.frame.file_size = None;
        self.frame.forget_lookups();
        set.selector.resolve(
            reading,
            &mut self.frame.found[Start::Reading as usize],
            self.frame.arena,
        );
        self.trace(|_| Step::Row {
            set: (policy.sets.len() > 1).then_some(set_index),
            reading: reading_index,
        });
        let is_traced = self.state.trace.is_some();
        if is_traced {
            self.state.path_findings.note(
                &policy.id,
                policy.paths.iter().chain(&set.paths),
                &self.frame,
            );
        }
        if let Some(condition) = policy.condition.as_ref().filter(|it| !self.holds(&it.test)) {
            self.trace(|run| Step::Tested {
                test: condition.text.clone(),
                operands: run.traced_operands(&condition.test.expr),
                holds: Some(false),
            });
            self.skip(Skip::Condition);
            return Ok(());
        }

        let (route, failure) = match self.route(policy) {
            Ok(route) => (Some(route), None),
            Err(reject) => (None, policy.has_columns.then_some(reject)),
        };
        let mut draft =
            Draft { policy, set: set_index, route, first_cell: self.cells.len(), failure };
        self.state.signature.clear();
        self.row_blobs.clear();
        match &set.computation {
            None if self.columns::<false>(&set.columns, &mut draft, tags)? => {
                self.end_row(draft)?
            }
            None => {}
            Some(computation) => self.computed_row(draft, computation, tags)?,
        }
        self.room().map(drop).map_err(Stop::TooLarge)
    }

    #[inline(never)]
    fn computed_row(
        &mut self,
        mut draft: Draft<'a>,
        computation: &'a Computation,
        tags: &[Tag<'a>],
    ) -> Result<(), Stop> {
        let columns = &draft.policy.sets[draft.set as usize].columns;
        self.made.clear();
        self.made.reserve(columns.len());
        self.cell_places.clear();
        self.cell_places.reserve(columns.len());
        self.later_instants.clear();
        let made = match self.columns::<true>(columns, &mut draft, tags) {
            Ok(true) => self.conclude(draft, computation),
            other => other.map(drop),
        };
        self.made.clear();
        made
    }

    /// Gives each column its turn, and with `NOTES` notes what it has given. `false` if the row is skipped.
    #[inline(always)]
    fn columns<const NOTES: bool>(
        &mut self,
        columns: &'a [Column],
        draft: &mut Draft<'a>,
        tags: &[Tag<'a>],
    ) -> Result<bool, Stop> {
        let has_shortcut = self.has_shortcuts();
        for column in columns {
            if has_shortcut && self.push_plain(column.plain).is_some() {
                if NOTES {
                    self.made.push(Made::Value(self.cells[self.cells.len() - 1]));
                    self.cell_places.push(None);
                }
                continue;
            }
            if has_shortcut
                && column.is_direct
                && let Action::Cell(rule) = &column.alternatives[0].action
            {
                if NOTES && is_deferred(rule) {
                    self.made.push(Made::Deferred { rule, alternative: 0 });
                    self.cell_places.push(Some(self.cells.len() as u32));
                    self.cells.push(Value::Null);
                    continue;
                } else if let Some(value) = self.usual_cell(rule) {
                    if NOTES {
                        self.made.push(Made::Value(value));
                        self.cell_places.push(None);
                    }
                    self.push(value);
                    continue;
                }
            }
            if NOTES {
                self.current_column = self.made.len() as u32;
                self.made.push(Made::Nothing);
                self.cell_places.push(None);
            }
            let flow = if has_shortcut && column.has_only_conditions {
                let applies = |it: &'a Definition| {
                    it.condition.as_ref().is_none_or(|it| self.holds(&it.test))
                };
                let taken = column.alternatives.iter().position(applies);
                if column.varies {
                    layout::sign_number(
                        &mut self.state.signature,
                        taken.unwrap_or(column.alternatives.len()),
                    );
                }
                let Some(taken) = taken else { continue };
                if self.push_usual(column, taken).is_some() {
                    if NOTES {
                        let place = self.cells.len() - 1;
                        self.note(Made::Value(self.cells[place]), Some(place));
                    }
                    continue;
                }
                self.alternative(column, taken, tags, &mut draft.failure)
            } else {
                self.column(column, draft.route, tags, &mut draft.failure)
            };
            if self.payload.len() > limits::LARGE_BYTES / 64 {
                self.room().map_err(Stop::TooLarge)?;
            }
            match flow {
                Flow::Switch(next) => return Err(Stop::Switch(next)),
                ending @ (Flow::Ignore(_) | Flow::SkipRow) => {
                    self.cells.truncate(draft.first_cell);
                    self.skip(if matches!(ending, Flow::SkipRow) {
                        Skip::Error
                    } else {
                        Skip::Script
                    });
                    return Ok(false);
                }
                Flow::Next => {}
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn has_shortcuts(&self) -> bool {
        self.state.trace.is_none() && self.cell_mark != Some(DecimalMark::Comma)
    }

    /// Emits a row that has all of its cells, or rejects it.
    #[inline(always)]
    pub(super) fn end_row(&mut self, draft: Draft<'a>) -> Result<(), Stop> {
        let Draft { policy, set, route, first_cell, failure } = draft;
        match (failure, route) {
            (Some(reject), _) => {
                let of_source = match &policy.source {
                    Some(rule) if route.is_some() => self.source(rule).err(),
                    _ => None,
                };
                self.reject_row(of_source.unwrap_or(reject), route, first_cell);
            }
            (None, Some(route)) if self.cells.len() > first_cell => {
                if let Some(record) = self.assemble(policy, set, route, first_cell)? {
                    self.add_record(record, first_cell);
                }
            }
            (None, _) => self.skip(Skip::NoColumns),
        }
        Ok(())
    }

    /// Leaves a column for when the rest of its row is known.
    pub(super) fn defer(&mut self, rule: &'a CellRule, alternative: usize, is_stored: bool) {
        self.note(
            Made::Deferred { rule, alternative: alternative as u32 },
            is_stored.then_some(self.cells.len()),
        );
        if is_stored {
            self.cells.push(Value::Null);
        }
    }

    /// Notes what the current column has given, and the place of any cell, if its row keeps track of that.
    #[inline(always)]
    fn note(&mut self, made: Made<'a>, cell: Option<usize>) {
        if let Some((last, place)) = self.made.last_mut().zip(self.cell_places.last_mut()) {
            *last = made;
            *place = cell.map(|place| place as u32);
        }
    }

    #[cold]
    pub(super) fn reject_row(&mut self, mut reject: Reject, route: Option<u32>, first_cell: usize) {
        reject.reason().route = route.map(|route| self.state.routes.all[route as usize].clone());
        self.cells.truncate(first_cell);
        self.reject(reject);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, value: Value<'a>) {
        if let Value::Text(text) = value {
            self.state.text_bytes += text.len();
        }
        self.cells.push(value);
    }

    /// Adds the cells of the first alternative that applies. It goes on after a failure, because a skip or
    /// a switch beats that, and a reject names every column that fails.
    #[inline(never)]
    fn column(
        &mut self,
        column: &'a Column,
        route: Option<u32>,
        tags: &[Tag<'a>],
        failure: &mut Option<Reject>,
    ) -> Flow {
        let mut taken = column.alternatives.len();
        for (index, definition) in column.alternatives.iter().enumerate() {
            let reason = if !self.suits_route(definition, route) {
                "it is for another destination"
            } else if definition.condition.as_ref().is_some_and(|c| !self.holds(&c.test)) {
                "its condition is false"
            } else {
                match self.script(&definition.script) {
                    Ok(Flow::Next | Flow::Ignore(Ignore::Script)) => {
                        taken = index;
                        break;
                    }
                    Ok(Flow::Ignore(Ignore::Attribute)) => "its script ignores it",
                    Ok(ends_row) => return ends_row,
                    Err(reject) => {
                        self.fail_column(self.current_column, column, reject, failure);
                        return Flow::Next;
                    }
                }
            };
            self.trace(|_| Step::PassedOver {
                column: column.name.clone(),
                alternative: index + 1,
                reason,
            });
        }
        if column.varies {
            layout::sign_number(&mut self.state.signature, taken);
        }
        self.alternative(column, taken, tags, failure)
    }

    /// Adds the cells of a column's alternative, if it has one at this place.
    #[inline(never)]
    fn alternative(
        &mut self,
        column: &'a Column,
        taken: usize,
        tags: &[Tag<'a>],
        failure: &mut Option<Reject>,
    ) -> Flow {
        let action = column.alternatives.get(taken).map(|taken| &taken.action);
        let made = match action {
            None | Some(Action::Nothing) => Ok(Flow::Next),
            Some(Action::Cell(rule)) if is_deferred(rule) => {
                self.defer(rule, taken, column.alternatives[taken].is_stored);
                Ok(Flow::Next)
            }
            Some(Action::Cell(rule)) => {
                let cell = self.cell_or_skip(rule);
                self.trace(|run| {
                    run.traced_cell(column, taken, rule, cell.as_ref().ok().copied().flatten())
                });
                let is_stored = column.alternatives[taken].is_stored;
                cell.map(|value| {
                    self.note(
                        value.map_or(Made::Nothing, Made::Value),
                        is_stored.then_some(self.cells.len()),
                    );
                    if is_stored || value.is_none() { self.push_or_skip(value) } else { Flow::Next }
                })
            }
            Some(Action::Note(rule)) => self.cell(rule).map(|value| self.push_or_skip(Some(value))),
            Some(Action::Star(star)) => self.star(star, tags),
        };
        made.unwrap_or_else(|reject| {
            self.fail_column(self.current_column, column, reject, failure);
            Flow::Next
        })
    }

    /// A cell's value; `None` if its row is to be skipped.
    #[inline(always)]
    pub(super) fn cell_or_skip(&mut self, rule: &'a CellRule) -> Result<Option<Value<'a>>, Reject> {
        match &rule.refinement {
            None => self.cell(rule).map(Some),
            Some(refinement) => self.refined(rule, refinement),
        }
    }

    #[inline(always)]
    pub(super) fn push_or_skip(&mut self, value: Option<Value<'a>>) -> Flow {
        let Some(value) = value else { return Flow::SkipRow };
        self.push(value);
        Flow::Next
    }

    #[inline]
    fn suits_route(&self, definition: &Definition, route: Option<u32>) -> bool {
        if definition.dbms.is_none() && definition.table.is_none() {
            return true;
        }
        route.map(|route| &self.state.routes.all[route as usize]).is_some_and(|route| {
            definition.dbms.as_ref().is_none_or(|dbms| *dbms == route.dbms)
                && definition.table.as_ref().is_none_or(|table| *table == route.table)
        })
    }

    /// Puts a row's cells in order, and finds its source. `None` if that skips or rejects it.
    #[inline(always)]
    pub(super) fn assemble(
        &mut self,
        policy: &'a Policy,
        set: u32,
        route: u32,
        first_cell: usize,
    ) -> Result<Option<Record<'a>>, Stop> {
        let (_, policy_index) = self.position.policy.unwrap_or_default();
        if self.cells.len() - first_cell > limits::ROW_CELLS {
            return Err(Stop::TooLarge(too_many_cells()));
        }
        let state = &mut *self.state;
        let layout = state
            .layouts
            .find((policy_index, set), policy, &state.signature, &mut state.warnings)
            .map_err(Stop::TooLarge)?;
        if let Some(order) = state.layouts.order(layout) {
            let made = self.frame.arena.alloc_slice_copy(&self.cells[first_cell..]);
            self.cells.truncate(first_cell);
            self.cells.extend(order.iter().map(|&place| made[place as usize]));
            // The last of repeated keys can be an empty object.
            if order.is_empty() {
                self.skip(Skip::NoColumns);
                return Ok(None);
            }
            if let Some(reject) =
                state.layouts.all[layout as usize].missing_key(&self.cells[first_cell..])
            {
                self.reject_row(reject, Some(route), first_cell);
                return Ok(None);
            }
        }
        let source = match policy.source.as_ref().map_or(Ok(None), |rule| self.source(rule)) {
            Ok(source) => source,
            Err(reject) => {
                self.reject_row(reject, Some(route), first_cell);
                return Ok(None);
            }
        };
        let blobs = if self.row_blobs.is_empty() {
            &[]
        } else {
            std::mem::replace(&mut self.row_blobs, ArenaVec::new_in(self.frame.arena))
                .into_bump_slice()
        };
        let cells_end = self.cells.len();
        let element = self.position.element;
        let policy = self.position.policy.unwrap_or_default();
        let row = self.position.row.unwrap_or_default();
        Ok(Some(Record { route, layout, cells_end, source, blobs, element, policy, row }))
    }

    #[inline(always)]
    pub(super) fn add_record(&mut self, record: Record<'a>, first_cell: usize) {
        let Record { route, layout, source, .. } = record;
        self.state.text_bytes += self.state.layouts.name_bytes(layout) + source.map_or(0, str::len);
        self.trace(|run| run.traced_row(route, layout, source, first_cell));
        self.records.push(record);
    }

    fn source(&self, rule: &'a Name) -> Result<Option<&'a str>, Reject> {
        match self.checked_name(rule)? {
            "" => Ok(None),
            text => Ok(Some(name::source(text, self.frame.arena))),
        }
    }

    /// A name's text, or the failure of one of its steps.
    pub(super) fn checked_name(&self, name: &'a Name) -> Result<&'a str, Reject> {
        if let Name::Derived(derived) = name {
            self.derived(derived)
        } else {
            Ok(self.name_text(name))
        }
    }

    /// A name as the policy or the message spells it; `""` where there is none, or it fails.
    #[inline(always)]
    pub(super) fn name_text(&self, name: &'a Name) -> &'a str {
        match name {
            Name::Fixed(text) => text,
            Name::Brought(bring) => {
                if let Some(slot) = bring.slot
                    && let Some(json) = self.frame.slot(slot)
                    && json.is(Kind::Plain)
                {
                    return json.spelling();
                }
                self.frame.bring_text(bring)
            }
            Name::Derived(derived) => self.derived(derived).unwrap_or_default(),
            Name::Missing => "",
        }
    }
}
