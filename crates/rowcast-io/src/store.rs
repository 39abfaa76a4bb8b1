//! A SQLite store for programs that embed rowcast.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rowcast::internal::{PlanExt, RowExt, context_parts};
use rowcast::{Context, Mapper, Plan, Reject};

use crate::error::Error;
use crate::pipeline::{Encoder, Origin};
use crate::sink::BlobWriter;
use crate::sink::sqlite::{BatchEncoder, Kept, Settings, Writer};
use crate::source::Envelope;

/// Rows are inserted once this many have gathered.
const BATCH_ROWS: usize = 1024;

/// A folder of SQLite files that takes the rows of one [`Plan`].
///
/// It is the store that `rowcast run` writes, so `rowcast query` and `rowcast rejects` work on it.
/// Nothing is durable until [`commit`](Self::commit): dropping a store rolls back the rest.
pub struct Store {
    plan: Plan,
    mapper: Mapper,
    writer: Writer,
    encoder: BatchEncoder,
    blobs: BlobWriter,
    gathered: usize,
}

impl Store {
    /// Opens the store in `folder`, or makes it.
    ///
    /// # Errors
    /// If the folder cannot be written, another writer has it, or a newer rowcast wrote it.
    pub fn open(folder: impl AsRef<Path>, plan: &Plan) -> Result<Self, Error> {
        let writer = Writer::open(folder.as_ref(), plan.identity(), Settings::default())?;
        let (blobs, encoder) = (BlobWriter::new(Some(writer.blobs())), BatchEncoder::default());
        Ok(Self { plan: plan.clone(), mapper: plan.mapper(), writer, encoder, blobs, gathered: 0 })
    }

    /// Maps a message, and adds its rows and blobs. Gives its rejects, which the store also keeps.
    ///
    /// # Errors
    /// If the store cannot be written. Drop it then, and repeat all since the last commit.
    pub fn add(
        &mut self,
        message: impl AsRef<[u8]>,
        context: &Context<'_>,
    ) -> Result<Vec<Reject>, Error> {
        let (payload, mut rejects, mut stored) = (message.as_ref(), Vec::new(), Vec::new());
        self.blobs.start_message();
        for outcome in self.mapper.map(payload, context) {
            let row = match outcome {
                Ok(row) => row,
                Err(reject) => {
                    rejects.push(reject);
                    continue;
                }
            };
            match self.writer.admit(&row, &mut self.blobs)? {
                Some(reject) => rejects.push(reject),
                None => {
                    self.encoder.row(&row, 0);
                    stored.extend(row.position().policy.map(|(entry, _)| entry));
                }
            }
        }
        if !rejects.is_empty() {
            let (received, topic) = context_parts(context);
            let origin = Origin { file: "<program>", line: None, column: None, topic };
            let whole = Kept::new(&Envelope { payload, topic, received }, origin, &self.plan);
            let has_rows = |entry: Option<u32>| {
                stored.iter().any(|&own| entry.is_none_or(|entry| entry == own))
            };
            self.writer.keep(&whole.split(rejects.iter(), &self.plan, has_rows), None)?;
        }
        self.gathered += stored.len();
        if self.gathered >= BATCH_ROWS {
            self.flush()?;
        }
        Ok(rejects)
    }

    /// Makes all that was added durable, and visible to readers.
    ///
    /// # Errors
    /// If the store cannot be written. Each database is committed by itself, so after a failure
    /// some may have their rows and others not.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.writer.commit()
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.gathered = 0;
        self.blobs.sync()?;
        self.writer.write(&Arc::new(self.encoder.take()), None).map(drop)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("plan", &self.plan).finish_non_exhaustive()
    }
}
