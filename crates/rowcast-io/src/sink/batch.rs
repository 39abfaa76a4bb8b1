//! Rows as workers hand them to the writer, in the form that its destination takes.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::schema::{Class, Route};
use rowcast::{Position, Row, Timestamp};

use super::{lake, sqlite};
use crate::pipeline::Encoder;

/// A set of classes.
pub(super) type Classes = u16;

/// Beside the classes: an integer that no float holds exactly.
pub(super) const WIDE: Classes = 1 << 15;
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;

pub(super) const fn bit(class: Class) -> Classes {
    1 << class as u8
}

/// The rows of one chunk.
pub enum Batch {
    Sqlite(Arc<sqlite::Batch>),
    Files(lake::Batch),
}

impl Batch {
    /// Each row's destination, frame and position.
    pub(crate) fn rows(&self) -> Box<dyn Iterator<Item = (&Route, u32, Position)> + '_> {
        match self {
            Self::Sqlite(batch) => Box::new(batch.rows()),
            Self::Files(batch) => Box::new(batch.rows()),
        }
    }
}

/// Makes batches.
#[derive(Clone)]
pub enum BatchEncoder {
    Sqlite(sqlite::BatchEncoder),
    Files(lake::BatchEncoder),
}

impl Encoder for BatchEncoder {
    type Batch = Batch;

    #[inline]
    fn row(&mut self, row: &Row<'_>, frame: u32, received: Timestamp) {
        match self {
            Self::Sqlite(encoder) => encoder.row(row, frame),
            Self::Files(encoder) => encoder.row(row, frame, received),
        }
    }

    fn take(&mut self) -> Batch {
        match self {
            Self::Sqlite(encoder) => Batch::Sqlite(Arc::new(encoder.take())),
            Self::Files(encoder) => Batch::Files(encoder.take()),
        }
    }
}

/// How many rows each message has under each policy.
#[derive(Default)]
pub(crate) struct RowCounts(HashMap<(u32, Option<u32>), u32>);

impl RowCounts {
    pub fn of(batch: &Batch) -> Self {
        let mut counts = Self::default();
        for (_, frame, position) in batch.rows() {
            counts.both(frame, position, |count| *count += 1);
        }
        counts
    }

    fn both(&mut self, frame: u32, position: Position, change: impl Fn(&mut u32)) {
        for entry in [position.policy.map(|(entry, _)| entry), None] {
            change(self.0.entry((frame, entry)).or_default());
        }
    }

    pub fn remove(&mut self, frame: u32, position: Position) {
        self.both(frame, position, |count| *count -= 1);
    }

    /// Whether a message has rows under a policy; with `None`, under any.
    pub fn has(&self, frame: u32, entry: Option<u32>) -> bool {
        self.0.get(&(frame, entry)).is_some_and(|&count| count > 0)
    }
}
