//! The way into a spool, which takes messages as they are.

use std::sync::Arc;

use rowcast::Row;

use super::catalog::Catalog;
use super::{AnyEncoder, Batch, Encoder, Refusal, Sink, Slot, Traits};
use crate::model::{Chunk, Commit, ErrorKind, Message, Result, Tally};

/// Makes all of some messages durable, or none.
pub(crate) type Append = Arc<dyn Fn(Vec<Message>) -> Result<()> + Send + Sync>;

pub(crate) struct SpoolSink {
    append: Append,
    /// Their receipts are whole only after they are written.
    messages: Vec<Message>,
}

impl SpoolSink {
    pub fn new(append: &Append) -> Self {
        Self { append: Arc::clone(append), messages: Vec::new() }
    }
}

/// For a reply's counts, the rows need only be made.
struct Discard;

impl Encoder for Discard {
    type Batch = ();

    fn row(&mut self, _: &Row<'_>, _: Slot) {}

    fn take(&mut self) {}
}

impl Sink for SpoolSink {
    fn catalog(&mut self) -> Option<&mut dyn Catalog> {
        None
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(Discard)
    }

    fn write(&mut self, _: Batch, chunk: &Chunk) -> Result<Vec<Refusal>> {
        self.messages.extend_from_slice(&chunk.messages);
        Ok(Vec::new())
    }

    /// Room may come, as the destinations catch up.
    fn commit(&mut self, _: &Commit, _: &mut Tally) -> Result<()> {
        let appended = (self.append)(std::mem::take(&mut self.messages));
        appended.map_err(|error| error.with_kind(ErrorKind::Transient))
    }

    fn traits(&self) -> Traits {
        Traits { takes_rows: false, ..Traits::default() }
    }
}
