//! Refuses a message whose rows would pass a limit, or take too much memory.
//!
//! Memory is reckoned, and not asked for, so a message has the same fate on every machine.

use super::message::{Run, State};
use super::walk;
use crate::code::Code;
use crate::json::{Kind, Node};
use crate::limits;
use crate::plan::{Path, Policy, Readings};
use crate::reject::Reject;
use crate::row::Record;
use crate::value::Value;

// What each takes here, and in the copies that whoever stores it makes.
const ROW_BYTES: usize = size_of::<Record<'_>>() + 48;
const CELL_BYTES: usize = size_of::<Value<'_>>() + 24;
const REJECT_BYTES: usize = 2000;
const LAYOUT_BYTES: usize = 1000;
const ROUTE_BYTES: usize = 2000;
const CONTRIBUTION_BYTES: usize = 400;
const TEXT_COPIES: usize = 3;

pub(super) fn too_many_rows(rows: u64) -> Reject {
    let message = format!("the message would give {rows} rows, and the limit is 1,000,000");
    Reject::new(Code::TooLarge, message, "send fewer readings in each message")
}

pub(super) fn too_many_cells() -> Reject {
    let help =
        "make a row of each value with \"readings\", or store the object as one varchar column";
    Reject::new(Code::TooLarge, "a row of this message would have over 100,000 columns", help)
}

pub(super) fn too_much_memory(limit: usize) -> Reject {
    let message = format!("the message and its rows would take over {} MiB of memory", limit >> 20);
    let help = "send smaller messages, or repeat no large value in every row; a higher --max-message-size \
                allows more, in `rejects replay` too";
    Reject::new(Code::TooLarge, message, help)
}

impl State {
    /// What so many rows and cells take, with the text and the rejects of the last message.
    #[inline(always)]
    pub(crate) fn row_bytes(&self, rows: usize, cells: usize) -> usize {
        rows * ROW_BYTES
            + cells * CELL_BYTES
            + self.rejects.len() * REJECT_BYTES
            + self.text_bytes * TEXT_COPIES
    }
}

impl<'a> Run<'a, '_> {
    fn readings_of(&self, policy: &'a Policy) -> usize {
        let message = self.frame.message;
        let arena = self.frame.arena;
        if let Readings::Walks(walks) = &policy.readings {
            let mut count = 0;
            walk::readings(walks, message, arena, &mut |_| count += 1);
            return count;
        }
        let Some(Path { keys, .. }) = policy.readings.list() else { return 1 };
        match message.below(keys, arena) {
            Some(list) if list.kind() == Kind::List => list.elements().count(),
            other => usize::from(other.is_some()),
        }
    }

    /// Counts the rows that policies would give, and makes room for them at once: lists that grow
    /// in an arena leave their old selves behind.
    #[cold]
    pub(super) fn check_rows(
        &mut self,
        policies: impl Iterator<Item = &'a Policy>,
    ) -> Result<(), Reject> {
        let mut rows = 0;
        let mut cells = 0;
        for policy in policies {
            let readings = self.readings_of(policy) as u64;
            rows += readings * policy.sets.len() as u64;
            cells += readings * policy.sets.iter().map(|set| set.columns.len() as u64).sum::<u64>();
        }
        if rows > limits::ROWS as u64 {
            return Err(too_many_rows(rows));
        }
        // Any member may be a cell of a `*`.
        let cells = (cells as usize).max(if self.program.has_stars {
            self.frame.message.descendants() / 2
        } else {
            0
        });
        let room = self.room()?;
        let rows = rows as usize;
        // Where not all fit, the message is refused once this share of them is made.
        let share = (room as f64 / (rows * ROW_BYTES + cells * CELL_BYTES + 1) as f64).min(1.0);
        let part = |all: usize| all.min((all as f64 * share) as usize + limits::ROW_CELLS);
        self.records.reserve(part(rows));
        self.cells.reserve(part(cells));
        Ok(())
    }

    #[inline(always)]
    fn taken_bytes(&self) -> usize {
        self.frame.arena.allocated_bytes()
            + self.payload.len()
            + self.nodes * size_of::<Node>()
            + self.state.signature.len()
            + self.contributions.len() * CONTRIBUTION_BYTES
            + self.state.layouts.bytes
            + self.state.layouts.all.len() * LAYOUT_BYTES
            + self.state.routes.all.len() * ROUTE_BYTES
            + self.state.row_bytes(self.records.len(), self.cells.len())
    }

    /// How much more memory the message may take.
    #[inline(always)]
    pub(super) fn room(&self) -> Result<usize, Reject> {
        let limit = self.state.memory_limit;
        limit.checked_sub(self.taken_bytes()).ok_or_else(|| too_much_memory(limit))
    }
}
