//! Refuses a message whose rows would pass a limit, or take more memory than can be had.

use super::message::Run;
use super::walk;
use crate::code::Code;
use crate::json::Kind;
use crate::limits;
use crate::plan::{Path, Policy, Readings};
use crate::reject::Reject;
use crate::value::Value;

/// About what a reject takes on its way into a store.
const REJECT_BYTES: usize = 1000;

pub(super) fn too_many_rows(rows: u64) -> Reject {
    let message = format!("the message would give {rows} rows, and the limit is 1,000,000");
    Reject::new(Code::TooLarge, message, "send fewer readings in each message")
}

pub(super) fn out_of_memory() -> Reject {
    let help = "send smaller messages, or allow the process more memory and replay the rejects";
    Reject::new(Code::TooLarge, "the message needs more memory than can be had", help)
}

/// A failed allocation ends the process, so a large one is tried first.
pub(super) fn check_memory(bytes: usize) -> Result<(), Reject> {
    let mut trial = Vec::<u8>::new();
    std::hint::black_box(&mut trial).try_reserve_exact(bytes).map_err(|_| out_of_memory())?;
    std::hint::black_box(&trial);
    Ok(())
}

fn too_much(what: &str) -> Reject {
    let help = "send smaller messages, or do not repeat a large value in every row";
    Reject::new(Code::TooLarge, format!("the rows of this message {what}"), help)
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
        // Any key may be a cell of a `*`.
        let is_first = self.records.is_empty() && self.position.element == 0;
        let keys =
            if is_first { self.payload.iter().filter(|&&byte| byte == b':').count() } else { 0 };
        let cells = (cells as usize).min(limits::OUTPUT_BYTES / size_of::<Value<'_>>());
        if rows < (keys / 1000) as u64 {
            self.state
                .signature
                .try_reserve(self.payload.len() + 4 * keys)
                .map_err(|_| out_of_memory())?;
        }
        self.records.try_reserve(rows as usize).map_err(|_| out_of_memory())?;
        self.cells.try_reserve(cells.max(keys)).map_err(|_| out_of_memory())
    }

    #[inline(always)]
    fn listed_bytes(&self) -> usize {
        size_of_val(self.cells.as_slice()) + self.state.rejects.len() * REJECT_BYTES
    }

    #[inline(always)]
    pub(super) fn check_size(&mut self) -> Result<(), Reject> {
        let made = self.frame.arena.allocated_bytes();
        let bytes = made + self.text_bytes + self.listed_bytes();
        if bytes > self.unchecked_bytes { self.check_large_size(made, bytes) } else { Ok(()) }
    }

    #[cold]
    fn check_large_size(&mut self, made: usize, bytes: usize) -> Result<(), Reject> {
        if self.text_bytes > limits::TEXT_BYTES || bytes > limits::OUTPUT_BYTES {
            return Err(too_much("take more than 1 GiB"));
        } else if made > limits::MADE_BYTES + 8 * self.payload.len() {
            return Err(too_much("need more than 256 MiB of new text"));
        }
        self.unchecked_bytes =
            bytes + (bytes / 4).min(limits::TEXT_BYTES.saturating_sub(self.text_bytes));
        // Whoever takes the rows makes a copy of them, in a buffer that doubles.
        check_memory(2 * self.text_bytes + self.listed_bytes())
    }
}
