//! Rows that are shown, and not stored.

use rowcast::Row;

use super::catalog::Catalog;
use super::{AnyEncoder, Batch, Encoder, Refusal, Sink, Slot};
use crate::model::{Chunk, Commit, Error, Result, Tally};

/// Takes the rows of a job that stores nothing, in the order of their messages.
pub trait Printer: Send {
    /// What gathers the rows, on the workers' threads.
    type Encoder: Encoder;

    /// One for each worker.
    fn encoder(&self) -> Self::Encoder;

    /// Shows some rows.
    ///
    /// # Errors
    /// Any error ends the job.
    fn print(&mut self, batch: <Self::Encoder as Encoder>::Batch)
    -> std::result::Result<(), Error>;

    /// Shows what it has held back, since the input pauses or has ended.
    ///
    /// # Errors
    /// Any error ends the job.
    fn flush(&mut self) -> std::result::Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct PrintSink<P>(pub P);

impl<P: Printer> Sink for PrintSink<P> {
    fn catalog(&mut self) -> Option<&mut dyn Catalog> {
        None
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(self.0.encoder())
    }

    fn write(&mut self, batch: Batch, _: &Chunk) -> Result<Vec<Refusal>> {
        self.0.print(batch.into_parts()?.0).map(|()| Vec::new())
    }

    fn commit(&mut self, _: &Commit, _: &mut Tally) -> Result<()> {
        Ok(())
    }

    fn idle(&mut self) -> Result<()> {
        self.0.flush()
    }

    fn close(&mut self, _: bool) -> Result<()> {
        self.0.flush()
    }
}

/// Writes a line of JSON for each row.
#[derive(Debug)]
pub struct JsonLines {
    with_destination: bool,
    text: Vec<u8>,
    /// The size of the last batch, and so about that of the next.
    expected: usize,
}

impl JsonLines {
    /// Each line is the row's cells; `with_destination`, inside an object that says where they go.
    pub fn new(with_destination: bool) -> Self {
        Self { with_destination, text: Vec::new(), expected: 0 }
    }
}

impl Encoder for JsonLines {
    type Batch = Vec<u8>;

    fn row(&mut self, row: &Row<'_>, _: Slot) {
        if self.text.is_empty() {
            self.text.reserve((self.expected + self.expected / 8).min(4 << 20));
        }
        if self.with_destination {
            row.write_record(&mut self.text);
        } else {
            row.write_cells(&mut self.text);
        }
        self.text.push(b'\n');
    }

    fn take(&mut self) -> Vec<u8> {
        self.expected = self.text.len();
        std::mem::take(&mut self.text)
    }
}
