//! What a worker has made of a chunk, with the way back from each row to its message.

use std::sync::Arc;

use rowcast::decode::{Label, Part};
use rowcast::schema::Route;
use rowcast::{Diagnostic, Plan, Position, Reject, Timestamp};

use super::memory::Reservation;
use super::names::Claim;
use super::replay::Attempt;
use crate::model::{Chunk, Frame, Held, Message, TableName, Tally};
use crate::sink::Batch;

pub(super) struct Mapped {
    pub chunk: Chunk,
    pub batch: Batch,
    pub log: Log,
    /// Last, so that it outlasts the rest.
    pub reservation: Option<Reservation>,
}

#[derive(Default)]
pub(super) struct Log {
    /// That of each message.
    pub plans: Vec<Plan>,
    /// Only those that the rest refers to.
    pub units: Vec<Unit>,
    /// In order. For a sink that stores nothing, none is noted.
    pub rows: Vec<RowNote>,
    pub tables: Vec<TableNote>,
    /// In order, the units with rejects whose other rows have gone into rollups.
    pub rolled_up: Vec<u32>,
    /// Each of these three starts with the place of its unit.
    pub rejects: Vec<(u32, Reject)>,
    pub warnings: Vec<(u32, Diagnostic)>,
    pub replays: Vec<(u32, Attempt)>,
    /// Rejects are not counted yet.
    pub tally: Tally,
}

/// One document that the policies were given: a frame of a message, or a window that this closed.
pub(super) struct Unit {
    pub message: u32,
    pub extent: Extent,
}

/// Most units are a line of a text as the splitter cut it, and those must be cheap to note.
pub(super) enum Extent {
    /// The place of its frame among those of its message's text.
    Line(u32),
    Other(Box<(Frame, Option<Made>)>),
}

impl Unit {
    pub fn frame<'u>(&'u self, chunk: &'u Chunk) -> &'u Frame {
        match &self.extent {
            Extent::Line(place) => &chunk.messages[self.message as usize].frames()[*place as usize],
            Extent::Other(other) => &other.0,
        }
    }

    pub fn made(&self) -> Option<&Made> {
        if let Extent::Other(other) = &self.extent { other.1.as_ref() } else { None }
    }
}

/// A text that is no frame of its message.
pub(super) enum Made {
    Window {
        text: Vec<u8>,
        received: Timestamp,
    },
    Rollup(rowcast::Window),
    /// The messages of a request that cannot be read, a line each, and how many they are.
    Unreadable {
        text: Vec<u8>,
        count: u64,
        /// `None` if they should have been JSON.
        label: Option<Label>,
    },
    /// What gives one document of a payload again.
    Part {
        bytes: Vec<u8>,
        label: Label,
    },
}

impl Made {
    pub fn of(part: Part<'_>) -> Self {
        Self::Part { bytes: part.bytes.to_vec(), label: part.label.clone() }
    }
}

pub(super) struct RowNote {
    pub unit: u32,
    pub table: u32,
    pub position: Position,
    pub fate: Fate,
}

impl RowNote {
    #[inline]
    pub fn entry(&self) -> usize {
        self.position.policy.map_or(0, |(entry, _)| entry as usize)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is in the batch.
    New,
    /// Its database has it from an earlier commit.
    Stored,
    Refused,
}

pub(super) struct TableNote {
    pub name: TableName,
    /// What it holds of the chunk's file.
    pub held: Option<Held>,
    /// Of a file that is covered: whether any of its new rows has no key.
    pub has_keyless_rows: bool,
    pub route: Arc<Route>,
    /// That route has a suffix, which those of its rows lack.
    pub is_renamed: bool,
    /// Of its name, and of its columns'.
    pub claims: Vec<Claim>,
    /// Whether it is one that the destination is for.
    pub is_selected: bool,
    pub new_rows: u64,
    /// The label of the rollup whose rows it gets.
    pub rollup: Option<String>,
}

impl TableNote {
    /// Whether it has a row from an earlier commit. The row's message ends at `mark` in its file.
    #[inline(never)]
    pub fn holds(&mut self, position: Position, mark: u64, has_key: bool) -> bool {
        let entry = position.policy.map_or(0, |(entry, _)| entry as usize);
        let is_held = self.held.as_ref().is_some_and(|held| mark <= held.floor(entry));
        self.has_keyless_rows |= !is_held && !has_key;
        is_held
    }
}

impl Log {
    /// The rows of a unit that the store has, or has just taken.
    pub fn stored_rows(&self, unit: u32) -> impl Iterator<Item = &RowNote> {
        let rest = &self.rows[self.rows.partition_point(|row| row.unit < unit)..];
        let of_unit = rest.iter().take_while(move |row| row.unit == unit);
        of_unit.filter(|row| row.fate != Fate::Refused)
    }

    /// Whether a unit is the window of a rollup, which its message has only closed.
    pub fn is_rollup(&self, unit: u32) -> bool {
        matches!(self.units[unit as usize].made(), Some(Made::Rollup(_)))
    }

    pub fn plan(&self, unit: u32) -> &Plan {
        &self.plans[self.units[unit as usize].message as usize]
    }

    pub fn message<'c>(&self, chunk: &'c Chunk, unit: u32) -> &'c Message {
        &chunk.messages[self.units[unit as usize].message as usize]
    }

    /// The mark in its file at which a unit ends.
    pub fn mark(&self, chunk: &Chunk, unit: u32) -> u64 {
        self.message(chunk, unit).mark_of(self.units[unit as usize].frame(chunk))
    }

    /// Turns a row of the batch into a reject.
    pub fn refuse(&mut self, row: usize, reject: Reject) {
        let row = &mut self.rows[row];
        let table = &mut self.tables[row.table as usize];
        row.fate = Fate::Refused;
        table.new_rows -= 1;
        self.tally.rows -= 1;
        self.rejects.push((row.unit, reject.of_row(row.position, &table.route)));
    }
}
