//! From rows to what a sink takes, on the workers' threads.

use std::any::Any;

use rowcast::{Row, Timestamp};

use crate::model::{Error, Result};

/// Gathers rows into batches. Each worker thread has its own.
pub trait Encoder: Send + 'static {
    /// The rows of one chunk of input.
    type Batch: Send + 'static;

    /// Adds a row.
    fn row(&mut self, row: &Row<'_>, slot: Slot);

    /// The rows since the last batch.
    fn take(&mut self) -> Self::Batch;
}

/// Where a row stands in its chunk.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// What the driver knows it by.
    pub(crate) index: u32,
    /// The number of its table. Those of a chunk count from 0.
    pub(crate) table: u32,
    /// For the row of a rollup: the index of the row whose key may drop it.
    pub(crate) leader: Option<u32>,
    /// When its message was received.
    pub received: Timestamp,
}

/// An [`Encoder`] of any type.
pub(crate) trait AnyEncoder: Send {
    fn add(&mut self, row: &Row<'_>, slot: Slot);
    fn batch(&mut self) -> Batch;
}

impl<E: Encoder> AnyEncoder for E {
    fn add(&mut self, row: &Row<'_>, slot: Slot) {
        self.row(row, slot);
    }

    fn batch(&mut self) -> Batch {
        Batch { rows: Box::new(self.take()), admitted: Vec::new() }
    }
}

/// What a sink's own encoder has made.
pub(crate) struct Batch {
    rows: Box<dyn Any + Send>,
    /// By [`Slot::table`]. A sink passes over the rows of a table that is beyond the limits.
    pub admitted: Vec<bool>,
}

fn foreign() -> Error {
    Error::bug("a batch is for another sink")
}

impl Batch {
    pub fn rows<T: 'static>(&self) -> Result<&T> {
        self.rows.downcast_ref().ok_or_else(foreign)
    }

    /// The rows, and which tables are admitted.
    pub fn into_parts<T: 'static>(self) -> Result<(T, Vec<bool>)> {
        Ok((*self.rows.downcast().map_err(|_| foreign())?, self.admitted))
    }
}
