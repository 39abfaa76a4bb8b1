//! A SQLite store for programs that embed rowcast.

use std::fmt;
use std::path::Path;

use rowcast::decode::InputKind;
use rowcast::{Context, Mapper, Plan, Reject, Stage};

use crate::error::Error;
use crate::pipeline::{Encoder, Origin};
use crate::sink::state::Kept;
use crate::sink::writer::{Settings, Writer};
use crate::sink::{BatchEncoder, BlobWriter};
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
    stage: Option<Stage>,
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
        let mut writer = Writer::open(folder.as_ref(), plan.identity(), Settings::default())?;
        let (blobs, encoder) = (BlobWriter::new(Some(writer.blobs())), writer.encoder());
        let mut stage = (plan.input_kind() == InputKind::Bytes).then(|| plan.stage());
        stage.iter_mut().try_for_each(|stage| writer.resume_stage(stage, Some(plan.identity())))?;
        Ok(Self {
            plan: plan.clone(),
            mapper: plan.mapper(),
            stage,
            writer,
            encoder,
            blobs,
            gathered: 0,
        })
    }

    /// Maps a message, and adds its rows and blobs. Gives its rejects, which the store also keeps.
    /// Under an EdgeCommons `aggregate`, a window's rows are added with the message that ends it,
    /// and a commit keeps the windows that are open.
    ///
    /// # Errors
    /// If the store cannot be written. Drop it then, and repeat all since the last commit.
    pub fn add(
        &mut self,
        message: impl AsRef<[u8]>,
        context: &Context<'_>,
    ) -> Result<Vec<Reject>, Error> {
        let Some(mut stage) = self.stage.take() else { return self.map(message.as_ref(), context) };
        let mut mapped = Vec::new();
        stage.push(message, context, |message, context| mapped.push(self.map(message, context)));
        self.stage = Some(stage);
        Ok(mapped.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn map(&mut self, payload: &[u8], context: &Context<'_>) -> Result<Vec<Reject>, Error> {
        let ((received, topic), mut rejects, mut stored) =
            ((context.received(), context.topic()), Vec::new(), Vec::new());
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
                    self.encoder.row(&row, 0, received);
                    stored.extend(row.position().policy.map(|(entry, _)| entry));
                }
            }
        }
        if !rejects.is_empty() {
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
        self.stage
            .iter()
            .try_for_each(|stage| self.writer.note_stage(stage, Some(self.plan.identity())))?;
        self.writer.commit()
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.gathered = 0;
        self.blobs.sync()?;
        self.writer.write(&self.encoder.take(), None).map(drop)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("plan", &self.plan).finish_non_exhaustive()
    }
}
