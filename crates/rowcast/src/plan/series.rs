//! What a policy does once a row has its cells: it computes, filters, remembers and rolls up.

use super::{Condition, Recall, Rollup};
use crate::value::arithmetic::Number;

/// The slots that every series has: the time of its last row, and the input that this came from.
pub(crate) const CLOCK_SLOT: usize = 0;
pub(crate) const INPUT_SLOT: usize = 1;

/// All that is done with the columns of one set by their places in it.
#[derive(Debug, Default)]
pub(crate) struct Computation {
    /// The columns that may be deferred, each after those that it needs. The first `untimed` need no
    /// memory.
    pub order: Vec<u32>,
    pub untimed: usize,
    pub filter: Option<Condition>,
    /// A `where` that fails skips its row.
    pub forgives_errors: bool,
    pub series: Vec<u32>,
    pub clock: Option<u32>,
    pub memory: Option<MemoryRule>,
    pub rollups: Vec<Rollup>,
    pub keeps_raw: bool,
    /// One of its rollups does.
    pub reads_star: bool,
}

#[derive(Debug, Default)]
pub(crate) struct MemoryRule {
    /// Its place among the program's [`MemoryShape`]s.
    pub shape: u32,
    /// One for each thing that is remembered.
    pub recalls: Vec<Recall>,
    /// The timestamp columns whose repeated hour is settled by order, each with the slot of its last value.
    pub ordered: Vec<(u32, u32)>,
    pub on_change: Option<OnChange>,
}

/// What the series of one policy remember.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemoryShape {
    pub policy: String,
    /// The name under which each slot is saved.
    pub slots: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct OnChange {
    /// With none, the slot after `emitted` has a hash of the whole row.
    pub columns: Vec<Deadband>,
    pub heartbeat: Option<i64>,
    /// The slot of the time of the last row that was emitted.
    pub emitted: u32,
}

#[derive(Debug)]
pub(crate) struct Deadband {
    pub column: u32,
    pub slot: u32,
    pub width: Number,
    pub is_percent: bool,
}
