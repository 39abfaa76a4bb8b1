//! Maps many messages with one set-up, for a plan that only copies values into cells.
//!
//! It takes a message only if that gives rows and nothing else, into tables and layouts that are known. A
//! [`Run`](super::Run) takes every other, and so alone has the rules for rejects, skips and warnings.

mod cells;
mod picks;
mod recipe;

use std::ops::Range;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::cell::{blank_value, constant_value};
use super::{State, Tape};
use crate::json::{Document, Kind, Node, Span};
use crate::mapper::Context;
use crate::plan::{CellRule, Name, Policy, Program, Source};
use crate::row::Record;
use crate::value::{Raw, Value, name};
use cells::Converter;
use picks::{Picker, Picks};
use recipe::{NameAt, Recipe};

/// A batch ends at so many cells, so that it stays in the processor's cache.
const BATCH_CELLS: usize = 1024;
/// A message of up to so many bytes, whose rows have up to so much text, is far from every limit.
const MESSAGE_BYTES: usize = 32 << 10;
const TEXT_BYTES: usize = 1 << 20;
const MESSAGE_CELLS: usize = 1 << 15;
/// Credit counts messages. One that is not taken was read for nothing, and with no credit none is tried.
const MAX_CREDIT: i32 = 1024;
const WASTE: i32 = 16;

pub(crate) struct Batcher {
    recipe: Recipe,
    picks: Picks,
    credit: i32,
    /// The next message is for a run: it is unusual, or is to be searched for a misspelt key.
    passes: bool,
}

/// The rows so far, and what a batch's messages share.
struct Rows<'a, 'r> {
    recipe: &'r Recipe,
    converter: Converter<'a, 'r>,
    fixed_names: [&'a str; 3],
    /// That of every row, if both of its names are fixed.
    route: Option<u32>,
    records: ArenaVec<'a, Record<'a>>,
    cells: ArenaVec<'a, Value<'a>>,
}

fn rule_of(policy: &Policy, column: usize) -> Option<&CellRule> {
    policy.sets[0].columns[column].alternatives[0].action.rule()
}

impl Batcher {
    pub fn new(program: &Program) -> Option<Self> {
        let recipe = Recipe::of(program)?;
        Some(Self { recipe, picks: Picks::new(), credit: MAX_CREDIT, passes: false })
    }

    /// Maps some of the first messages. Gives their rows, those rows' cells, and how many messages they are.
    #[inline(never)]
    #[expect(clippy::too_many_arguments, reason = "they are the mapper's parts, borrowed apart")]
    pub fn map<'a>(
        &mut self,
        program: &'a Program,
        (text, messages): (&'a str, &[Range<usize>]),
        context: &Context<'_>,
        [arena, records, cells]: [&'a Bump; 3],
        Tape { nodes, shapes, .. }: &mut Tape,
        found: &mut [Vec<u32>; 2],
        state: &mut State,
    ) -> Option<(&'a [Record<'a>], &'a [Value<'a>], usize)> {
        let Self { recipe, picks, credit, passes } = self;
        *credit += 1;
        if std::mem::take(passes)
            || *credit < 0
            || !program.takes(&program.entries[0], context.topic)
        {
            return None;
        }
        let has_found_all = state.findings.has_found_all(&recipe.probes)?;
        let policy = &program.policies[recipe.policy as usize];
        // A filter's own topic stands in for a missing one, and the policy may not take that.
        (policy.gate.is_none() || program.entries[0].filter.is_none()).then_some(())?;
        let received = context.received;
        let default = |column| match rule_of(policy, column) {
            Some(rule @ CellRule { source: Source::Constant(constant), .. }) => {
                Some(constant_value(constant, rule, received, arena))
            }
            rule => blank_value(Raw::Absent, rule?, received, arena),
        };
        let columns = recipe.steps.len();
        let required = &*arena.alloc_slice_fill_with(columns, |column| default(column).is_none());
        let fixed = |name: Option<&'a Name>| {
            if let Some(Name::Fixed(text)) = name { text.as_str() } else { "" }
        };
        let fixed_names =
            [Some(&policy.dbms), Some(&policy.table), policy.source.as_ref()].map(fixed);
        let defaults =
            arena.alloc_slice_fill_with(columns, |it| default(it).unwrap_or(Value::Null));
        let mut rows = Rows {
            recipe,
            converter: Converter { steps: &recipe.steps, policy, received, arena, defaults },
            fixed_names,
            route: state.routes.known(fixed_names[0], fixed_names[1]),
            records: ArenaVec::with_capacity_in(BATCH_CELLS / 2, records),
            cells: ArenaVec::with_capacity_in(2 * BATCH_CELLS, cells),
        };
        let layout = state.layouts.known((recipe.policy, 0), &[]).filter(|_| !recipe.has_stars);

        let mut taken = 0;
        for span in messages {
            let mut take = || {
                let message =
                    Span::within(text, span.clone()).filter(|_| span.len() <= MESSAGE_BYTES)?;
                let pick = |picks: &mut Picks,
                            nodes: &[Node],
                            found: &mut _,
                            state: &mut State,
                            is_resolved| {
                    let notes_findings = !has_found_all;
                    let mut picker = Picker {
                        recipe,
                        policy,
                        state,
                        found,
                        picks,
                        required,
                        layout,
                        notes_findings,
                        is_resolved,
                    };
                    let picked = picker.message(Document::new(message.text, nodes).at(0), arena);
                    picked.or_else(|| {
                        picks.clear();
                        None
                    })
                };
                let mut notes;
                let picks = if let Some(place) = shapes.find(message, nodes) {
                    let shape = shapes.get(place);
                    notes = shape.selector_cache.notes.borrow_mut();
                    match notes.first() {
                        Some(&[known, 0, _]) if known == state.layouts.generation => {}
                        Some(&[known, ..]) if known == state.layouts.generation => {
                            shape.complete(nodes)
                        }
                        _ => {
                            shape.complete(nodes);
                            pick(&mut notes, nodes, found, state, false)?;
                            notes[0][1] = picks::reach_a_container(&notes, recipe, nodes).into();
                        }
                    }
                    &*notes
                } else {
                    policy.selector.scan(message, nodes, &mut found[0], arena)?;
                    shapes.learn(message.text, nodes);
                    pick(picks, nodes, found, state, true)?;
                    &*picks
                };
                rows.add(message, nodes, picks, state)
            };
            if take().is_none() {
                *credit -= WASTE;
                *passes = taken > 0;
                break;
            }
            taken += 1;
            if rows.cells.len() >= BATCH_CELLS {
                break;
            }
        }
        *credit = MAX_CREDIT.min(*credit + taken as i32);
        *passes |= !has_found_all && taken > 0;
        (taken > 0).then(|| (rows.records.into_bump_slice(), rows.cells.into_bump_slice(), taken))
    }
}

impl<'a> Rows<'a, '_> {
    /// Adds all of a message's rows, or none.
    #[inline(always)]
    fn add(
        &mut self,
        message: Span<'a>,
        nodes: &[Node],
        picks: &Picks,
        state: &mut State,
    ) -> Option<()> {
        let before = (self.records.len(), self.cells.len());
        let added = self.try_add(message, nodes, picks, state);
        if added.is_none() {
            self.records.truncate(before.0);
            self.cells.truncate(before.1);
        }
        added
    }

    #[inline(always)]
    fn try_add(
        &mut self,
        message: Span<'a>,
        nodes: &[Node],
        picks: &Picks,
        state: &mut State,
    ) -> Option<()> {
        let text = message.text;
        let mut text_bytes = 0;
        for (([layout, cells], names, own), reading) in picks::rows(picks).zip(0..) {
            let first = self.cells.len();
            if self.recipe.has_stars {
                self.cells.resize(first + cells as usize, Value::Null);
            } else {
                self.cells.extend_from_slice_copy(self.converter.defaults);
            }
            self.converter.fill(&mut self.cells[first..], own, text, nodes)?;
            if let Some(order) = state.layouts.order(layout) {
                self.arrange(first, order, &state.layouts.all[layout as usize])?;
            }
            let name = |place: usize| match self.recipe.names[place] {
                NameAt::Fixed => Some(self.fixed_names[place]),
                NameAt::Slots(..) => {
                    let token = nodes[names[place] as usize].token(text);
                    matches!(token.kind(), Kind::Plain | Kind::Integer).then(|| token.spelling())
                }
            };
            let word =
                |place: usize| self.recipe.names[place].word(message, nodes[names[place] as usize]);
            let route = if let Some(route) = self.route {
                route
            } else if let Some(dbms) = word(0)
                && let Some(table) = word(1)
            {
                state.routes.recall([dbms, table], || Some([name(0)?, name(1)?]))?
            } else {
                state.routes.known(name(0)?, name(1)?)?
            };
            let source = Some(name(2)?)
                .filter(|it| !it.is_empty())
                .map(|it| name::source(it, self.converter.arena));
            if reading > 0 || self.cells.len() - first > 32 {
                let length =
                    |value: &Value<'_>| if let Value::Text(it) = value { it.len() } else { 0 };
                text_bytes += self.cells[first..].iter().map(length).sum::<usize>();
                text_bytes += state.layouts.name_bytes(layout) + source.map_or(0, str::len);
                (text_bytes <= TEXT_BYTES && self.cells.len() <= MESSAGE_CELLS).then_some(())?;
            }
            self.records.push(Record {
                route,
                layout,
                cells_end: self.cells.len(),
                source,
                blobs: &[],
                element: 0,
                policy: (0, self.recipe.policy),
                row: (0, reading),
            });
        }
        Some(())
    }

    /// Puts the last row's cells into the order of their layout. `None` if it is left with none, or with no key.
    #[inline(never)]
    fn arrange(&mut self, first: usize, order: &[u32], layout: &crate::row::Layout) -> Option<()> {
        let made = self.converter.arena.alloc_slice_copy(&self.cells[first..]);
        self.cells.truncate(first);
        self.cells.extend(order.iter().map(|&place| made[place as usize]));
        (!order.is_empty() && layout.missing_key(&self.cells[first..]).is_none()).then_some(())
    }
}
