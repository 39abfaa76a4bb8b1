//! The way into a service's spool, which takes messages as they are.

use std::sync::Arc;

use rowcast::Row;

use super::catalog::Catalog;
use super::{AnyEncoder, Batch, Encoder, Refusal, Sink, Slot, Traits};
use crate::model::{Chunk, Commit, Error, Result, Tally};
use crate::source::spool::{Spool, encode};

pub(crate) struct SpoolSink {
    spool: Arc<Spool>,
    records: Vec<u8>,
}

impl SpoolSink {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self { spool: Arc::clone(spool), records: Vec::new() }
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
        for message in &chunk.messages {
            encode(message, &mut self.records);
        }
        Ok(Vec::new())
    }

    fn commit(&mut self, _: &Commit, _: &mut Tally) -> Result<()> {
        self.spool.append(&std::mem::take(&mut self.records)).map_err(Error::rolled_back)
    }

    fn traits(&self) -> Traits {
        Traits { takes_rows: false, ..Traits::default() }
    }
}
