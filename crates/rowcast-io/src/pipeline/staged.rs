//! Maps chunks one after another, for a plan that numbers or aggregates its messages.

use rowcast::internal::{Reader, StageExt};
use rowcast::{Context, Plan, Stage, Timestamp};

use super::{Encoder, Mapped, Worker};
use crate::error::Result;
use crate::source::{Checkpoint, Chunk, Frame, Opener, Splitter};

pub(crate) struct Staged<E> {
    pub stage: Stage,
    pub worker: Worker<E>,
    reader: Reader,
}

type Each<'e> = &'e mut dyn FnMut(&[u8], &Context<'_>);

impl<E: Encoder> Staged<E> {
    pub fn new(plan: &Plan, worker: Worker<E>) -> Self {
        Self { stage: plan.stage(), worker, reader: Reader::default() }
    }

    pub fn map(&mut self, mut chunk: Chunk, opener: &mut Opener) -> Result<Mapped<E::Batch>> {
        opener.read_clock();
        let values = |frame| Splitter::values_in(&chunk.text, frame, &mut self.reader);
        chunk.frames = chunk.frames.iter().flat_map(values).collect();
        for at in (0..).zip(&chunk.frames) {
            match opener.open(&chunk.text, at.1) {
                Ok(message) if !message.payload.is_empty() => {
                    self.worker.staged(&mut self.stage, at, |stage, each| {
                        stage.push(message.payload, &message.context(), each)
                    })?;
                    self.worker.tally.messages += 1;
                }
                other => self.worker.unmappable(other.err(), at),
            }
        }
        self.worker.finish(chunk, opener)
    }

    /// Closes the windows whose time is over at `now`, or else all. `None` if there is none.
    pub fn close(
        &mut self,
        now: Option<Timestamp>,
        at: &Checkpoint,
        opener: &Opener,
    ) -> Result<Option<Mapped<E::Batch>>> {
        let (chunk, before) = (Chunk::closing(at), self.stage.offset());
        self.worker.staged(&mut self.stage, (0, &chunk.frames[0]), |stage, each| match now {
            Some(now) => stage.advance(now, each),
            None => stage.finish(each),
        })?;
        (self.stage.offset() > before).then(|| self.worker.finish(chunk, opener)).transpose()
    }
}

impl<E: Encoder> Worker<E> {
    /// Maps what a step of a stage gives. Those are not the messages that were read.
    pub fn staged(
        &mut self,
        stage: &mut Stage,
        at: (u32, &Frame),
        step: impl FnOnce(&mut Stage, Each<'_>),
    ) -> Result<()> {
        let (read, mut result) = (self.tally.messages, Ok(true));
        step(stage, &mut |message, context| {
            if result.is_ok() {
                result = self.message(message, context, at, false);
            }
        });
        self.tally.messages = read;
        result.map(drop)
    }
}
