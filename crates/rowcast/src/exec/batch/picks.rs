//! Which nodes of a message go to which cells. That depends only on its shape, so a shape keeps it.
//!
//! The list starts with the generation of the layouts, and whether a pick is of a container. Each row then has
//! two entries, `[layout, cells, picks]` and the nodes of its names, and after those a `[node, cell, column]` for each pick.

use bumpalo::Bump;

use super::MESSAGE_CELLS;
use super::recipe::{NameAt, Recipe, Step};
use crate::exec::State;
use crate::exec::layout::{self, Token};
use crate::json::{Json, Kind, Node};
use crate::plan::{Action, Place, Policy, Slot, Star, Start};

pub(super) type Picks = Vec<[u32; 3]>;

/// In the place of a column: a value below a `*`, and one that a `*` lists by its key.
pub(super) const INFERRED: u32 = u32::MAX;
pub(super) const LISTED: u32 = u32::MAX - 1;

/// A row's layout and its number of cells, the nodes of its names, and its picks.
pub(super) type PickedRow<'p> = ([u32; 2], &'p [u32; 3], &'p [[u32; 3]]);

#[inline(always)]
pub(super) fn rows(picks: &[[u32; 3]]) -> impl Iterator<Item = PickedRow<'_>> {
    let mut rest = picks.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let [[layout, cells, count], names] = rest.split_off(..2)? else { return None };
        Some(([*layout, *cells], names, rest.split_off(..*count as usize)?))
    })
}

/// Whether they need more of a tape than its scalars.
pub(super) fn reach_a_container(picks: &Picks, recipe: &Recipe, nodes: &[Node]) -> bool {
    rows(picks).any(|(_, names, own)| {
        let names = names.iter().zip(recipe.names).filter(|(_, at)| !matches!(at, NameAt::Fixed));
        let cells = own.iter().map(|[node, ..]| node).filter(|&&node| node != 0);
        names.map(|(node, _)| node).chain(cells).any(|&node| nodes[node as usize].is_container())
    })
}

pub(super) struct Picker<'p> {
    pub recipe: &'p Recipe,
    pub policy: &'p Policy,
    pub state: &'p mut State,
    pub found: &'p mut [Vec<u32>; 2],
    pub picks: &'p mut Picks,
    /// For each column, whether it is a reject if it is absent.
    pub required: &'p [bool],
    /// That of every row, if there is no `*`.
    pub layout: Option<u32>,
    pub notes_findings: bool,
    /// The scan has resolved the message's selector.
    pub is_resolved: bool,
}

impl Picker<'_> {
    #[inline(always)]
    fn node(&self, slot: Slot) -> u32 {
        self.found[slot.start as usize][slot.index as usize]
    }

    /// `None` if the message is unusual.
    #[inline(always)]
    pub fn message<'a>(&mut self, message: Json<'a>, arena: &'a Bump) -> Option<()> {
        self.picks.clear();
        self.picks.push([self.state.layouts.generation, 0, 0]);
        message.is(Kind::Object).then_some(())?;
        if !self.is_resolved {
            self.policy.selector.resolve(Some(message), &mut self.found[0], arena);
        }
        let readings = match self.recipe.readings.map(|slot| self.node(slot)) {
            None => return self.row(message, message, arena),
            Some(0) => return None,
            Some(node) => message.at(node),
        };
        // Anything else may be null in the next message of this shape.
        readings.elements().next()?;
        readings.elements().try_for_each(|reading| self.row(message, reading, arena))
    }

    #[inline(always)]
    fn row<'a>(&mut self, message: Json<'a>, reading: Json<'a>, arena: &'a Bump) -> Option<()> {
        let set = &self.policy.sets[0];
        set.selector.resolve(Some(reading), &mut self.found[1], arena);
        let mut names = [0; 3];
        for (node, name) in names.iter_mut().zip(&self.recipe.names) {
            if let &NameAt::Slots(first, second) = name {
                *node = self.node(if self.node(first) == 0 { second } else { first });
            }
        }
        let start = self.picks.len();
        self.picks.extend_from_slice(&[[0; 3], names]);
        if let Some(layout) = self.layout.filter(|_| !self.notes_findings) {
            return self.plain_row(start, layout);
        }
        self.state.signature.clear();
        let mut cells = 0;
        let mut lacks_one = false;
        for (step, column) in self.recipe.steps.iter().zip(0..) {
            match *step {
                Step::Plain(plain) => {
                    let node = self.node(plain.slot);
                    lacks_one |= (node == 0) & self.required[column as usize];
                    if self.notes_findings && node != 0 {
                        self.state.findings.note_found(plain.probe);
                    }
                    self.picks.extend(
                        (node != 0 || self.recipe.has_stars).then_some([node, cells, column]),
                    );
                    cells += 1;
                }
                Step::Constant => {
                    self.picks.extend(self.recipe.has_stars.then_some([0, cells, column]));
                    cells += 1;
                }
                Step::Star => {
                    let action = &set.columns[column as usize].alternatives[0].action;
                    self.star(action, [message, reading], &mut cells, arena)?;
                }
            }
        }
        let owner = (self.recipe.policy, 0);
        let layout =
            self.layout.or_else(|| self.state.layouts.known(owner, &self.state.signature))?;
        self.picks[start] = [layout, cells, (self.picks.len() - start - 2) as u32];
        (!lacks_one && cells > 0 && self.picks.len() <= MESSAGE_CELLS).then_some(())
    }

    /// With no `*`, a row starts from its defaults, so what is absent has no pick. Leaving that out takes no branch.
    #[inline(always)]
    fn plain_row(&mut self, start: usize, layout: u32) -> Option<()> {
        let Recipe { steps, slots, .. } = self.recipe;
        let found = [&self.found[0][..], &self.found[1][..]];
        self.picks.resize(start + 2 + slots.len(), [0; 3]);
        let own = &mut self.picks[start + 2..];
        let mut count = 0;
        let mut lacks_one = false;
        for &(slot, column) in slots {
            let node = found[slot.start as usize][slot.index as usize];
            lacks_one |= (node == 0) & self.required[column as usize];
            own[count] = [node, column, column];
            count += usize::from(node != 0);
        }
        self.picks.truncate(start + 2 + count);
        self.picks[start] = [layout, steps.len() as u32, count as u32];
        (!lacks_one && !steps.is_empty() && self.picks.len() <= MESSAGE_CELLS).then_some(())
    }

    /// It signs as [`Run::star`](crate::exec::Run::star) does.
    #[inline(never)]
    fn star<'a>(
        &mut self,
        action: &Action,
        starts: [Json<'a>; 2],
        cells: &mut u32,
        arena: &'a Bump,
    ) -> Option<()> {
        match action {
            Action::Star(Star::Every { start, .. }) if starts[*start as usize].is(Kind::Object) => {
                self.members(starts[*start as usize], cells, arena);
            }
            Action::Star(Star::Listed { paths, probe }) => {
                for (index, path) in paths.iter().enumerate() {
                    let Place::At(slot) = path.place else { return None };
                    if self.node(slot) != 0 {
                        self.state.findings.note_found(*probe);
                        self.state.signature.push(Token::Listed as u8);
                        layout::sign_number(&mut self.state.signature, index);
                        let value = starts[Start::Message as usize].at(self.node(slot));
                        self.flatten(value, LISTED, cells, arena);
                    }
                }
            }
            _ => return None,
        }
        self.state.signature.push(Token::Close as u8);
        Some(())
    }

    fn members<'a>(&mut self, object: Json<'a>, cells: &mut u32, arena: &'a Bump) {
        for (key, value) in object.members() {
            layout::sign_key(&mut self.state.signature, key.bytes_with_tail(arena));
            self.flatten(value, INFERRED, cells, arena);
        }
    }

    #[inline(always)]
    fn flatten<'a>(&mut self, json: Json<'a>, column: u32, cells: &mut u32, arena: &'a Bump) {
        if json.is(Kind::Object) {
            self.state.signature.push(Token::Open as u8);
            self.members(json, cells, arena);
            self.state.signature.push(Token::Close as u8);
        } else {
            self.picks.push([json.index(), *cells, column]);
            *cells += 1;
        }
    }
}
