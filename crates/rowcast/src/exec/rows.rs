//! One row: its condition, its destination, and the alternative that each column takes.

use bumpalo::collections::Vec as ArenaVec;

use super::layout;
use super::message::{Run, Skip, Stop};
use super::script::Flow;
use super::tags::Tag;
use super::trace::Step;
use crate::code::Code;
use crate::json::{Json, Kind};
use crate::limits;
use crate::plan::{Action, Column, Definition, Ignore, Name, Policy, SourceRule, Start};
use crate::reject::Reject;
use crate::row::Record;
use crate::value::{self, Value, name};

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
        (self.frame.reading, self.frame.file_size) = (reading, None);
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
        if policy.condition.as_ref().is_some_and(|condition| !self.holds(&condition.test)) {
            self.skip(Skip::Condition);
            return Ok(());
        }

        let (route, mut failure) = match self.route(policy) {
            Ok(route) => (Some(route), None),
            Err(reject) => (None, policy.has_columns.then_some(reject)),
        };
        let first_cell = self.cells.len();
        self.state.signature.clear();
        self.row_blobs.clear();
        for column in &set.columns {
            if let (Some(plain), false) = (column.plain, is_traced)
                && let Some(json) = self.frame.slot(plain.slot)
                && let Some(value) = value::convert_usual(json, plain.class, plain.is_epoch)
            {
                self.state.findings.note_found(plain.probe);
                self.push(value);
                continue;
            }
            match self.column(column, route, tags, &mut failure) {
                Flow::Switch(next) => return Err(Stop::Switch(next)),
                Flow::Ignore(_) => {
                    self.cells.truncate(first_cell);
                    self.skip(Skip::Script);
                    return Ok(());
                }
                Flow::Next => {}
            }
        }

        match (failure, route) {
            (Some(mut reject), _) => {
                reject.reason().dbms =
                    route.map(|route| self.state.routes.all[route as usize].dbms.clone());
                self.cells.truncate(first_cell);
                self.reject(reject);
            }
            (None, Some(route)) if self.cells.len() > first_cell => {
                self.emit(policy, set_index, route, first_cell)?;
            }
            (None, _) => self.skip(Skip::NoColumns),
        }
        if self.frame.arena.allocated_bytes() > limits::OUTPUT_BYTES
            || self.text_bytes > limits::TEXT_BYTES
        {
            let message = "the rows of this message take more than 1 GiB";
            let help = "send smaller messages, or do not repeat a large value in every row";
            return Err(Stop::TooLarge(Reject::new(Code::TooLarge, message, help)));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, value: Value<'a>) {
        if let Value::Text(text) = value {
            self.text_bytes += text.len();
        }
        self.cells.push(value);
    }

    /// Adds the cells of the first alternative that applies. After a failure only scripts run,
    /// because a skip or a switch beats it.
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
                        failure.get_or_insert(reject.in_field(&column.name));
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
        let made = match column
            .alternatives
            .get(taken)
            .filter(|_| failure.is_none())
            .map(|taken| &taken.action)
        {
            None | Some(Action::Nothing) => Ok(()),
            Some(Action::Cell(rule)) => {
                let cell = self.cell(rule);
                self.trace(|run| run.traced_cell(column, taken, rule, &cell));
                cell.map(|value| self.push(value))
            }
            Some(Action::Note(rule)) => self.cell(rule).map(|value| self.push(value)),
            Some(Action::Star(star)) => self.star(star, tags),
        };
        if let Err(reject) = made {
            *failure = Some(reject.in_field(&column.name));
        }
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

    #[inline(always)]
    fn emit(
        &mut self,
        policy: &'a Policy,
        set: u32,
        route: u32,
        first_cell: usize,
    ) -> Result<(), Stop> {
        let (_, policy_index) = self.position.policy.unwrap_or_default();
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
                return Ok(());
            }
        }
        let blobs = if self.row_blobs.is_empty() {
            &[]
        } else {
            std::mem::replace(&mut self.row_blobs, ArenaVec::new_in(self.frame.arena))
                .into_bump_slice()
        };
        let source = policy.source.as_ref().and_then(|rule| self.source(rule));
        self.text_bytes += source.map_or(0, str::len);
        self.trace(|run| run.traced_row(route, layout, source, first_cell));
        let (cells_end, element) = (self.cells.len(), self.position.element);
        let (policy, row) =
            (self.position.policy.unwrap_or_default(), self.position.row.unwrap_or_default());
        self.records.push(Record { route, layout, cells_end, source, blobs, element, policy, row });
        Ok(())
    }

    fn source(&self, rule: &'a SourceRule) -> Option<&'a str> {
        let text = Some(self.name_text(&rule.name)).filter(|text| !text.is_empty());
        Some(name::source(text.or(rule.default.as_deref())?, self.frame.arena))
    }

    /// A name as the policy or the message spells it; `""` where there is none.
    #[inline(always)]
    pub(super) fn name_text(&self, name: &'a Name) -> &'a str {
        match name {
            Name::Fixed(text) => text,
            Name::Brought(bring) => {
                match bring.only_path().and_then(|path| self.frame.json(path)) {
                    Some(json) if json.is(Kind::Plain) => json.spelling(),
                    _ => self.frame.bring_text(bring),
                }
            }
            Name::Missing => "",
        }
    }
}
