//! Loads inputs into a store.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rowcast::internal::{PlanExt, RejectExt};
use rowcast::{Diagnostic, Plan, Timestamp};

use crate::error::Result;
use crate::pipeline::{Mapped, Observer, Origin, Pipeline, Rejected, Tally};
use crate::sink::sqlite::{Batch, BatchEncoder, Kept, Outcome, RowCounts, Writer};
use crate::source::{Format, Input, Opener, Reading, Splitter};

/// How inputs are loaded.
#[derive(Clone, Debug)]
pub struct Loading {
    /// How they are read.
    pub reading: Reading,
    /// The receive time of messages that carry none. With `None`, the clock is read.
    pub now: Option<Timestamp>,
    /// How many threads map.
    pub threads: usize,
    /// Load each file from its start, even if it is known.
    pub is_again: bool,
    /// Grows by what is read of the current input.
    pub bytes_read: Arc<AtomicU64>,
}

/// Loads inputs into a store, one after another.
pub struct Loader<'w> {
    plan: Plan,
    writer: &'w mut Writer,
    loading: Loading,
    pipeline: Pipeline<BatchEncoder>,
}

impl<'w> Loader<'w> {
    /// For a writer that was opened with the plan's identity.
    pub fn new(plan: &Plan, writer: &'w mut Writer, loading: Loading) -> Self {
        let pipeline =
            Pipeline::new(plan, &BatchEncoder::default(), Some(&writer.blobs()), loading.threads);
        Self { plan: plan.clone(), writer, loading, pipeline }
    }

    /// Loads what the store lacks of an input. `None` if the observer broke off.
    pub fn load(&mut self, input: &Input, observer: &mut dyn Observer) -> Result<Option<Outcome>> {
        let (file, Loading { reading, now, is_again, bytes_read, .. }) =
            (input.name(), &self.loading);
        let open = || Splitter::open(input, reading, Arc::clone(bytes_read));
        let (load, splitter, received, outcome) = if input.size.is_some() {
            let now = now.unwrap_or_else(|| std::time::SystemTime::now().into());
            let start =
                self.writer.start(&file, &open, (self.plan.fingerprint(), now, *is_again))?;
            let Some(start) = start else { return Ok(Some(Outcome::Known)) };
            (Some(start.load), start.splitter, Some(start.received), start.outcome)
        } else {
            (None, open()?, *now, Outcome::New)
        };

        let mut opener = Opener::new(reading, &splitter, received);
        let (plan, writer, mut has_chunks) = (&self.plan, &mut *self.writer, false);
        let ended = self.pipeline.run(splitter, &opener.clone(), |mapped| {
            let goes_on = match mapped {
                Some(mut mapped) => {
                    if let (Some(load), false) = (load, std::mem::replace(&mut has_chunks, true)) {
                        writer.drop_unfinished(load)?;
                    }
                    store(writer, &mut mapped, load, (plan, &file, &mut opener))?;
                    mapped.report(&file, observer)
                }
                None => observer.advance(&Tally::default()),
            };
            writer.commit_if_due()?;
            Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let Some(mut splitter) = ended else { return Ok(None) };
        if let Some(load) = load.filter(|_| has_chunks || matches!(outcome, Outcome::Resumed(_))) {
            self.writer.finish_load(load, splitter.skip_to(u64::MAX)?);
        } else if let (Some(load), Outcome::Grown(_)) = (load, outcome) {
            // What was unfinished at the file's end, such as a list's `]`, may now be nothing at all.
            self.writer.drop_unfinished(load)?;
        }
        Ok(Some(if has_chunks || outcome == Outcome::New { outcome } else { Outcome::Known }))
    }

    /// Whether a failure was the store's, so that no other input can be loaded.
    pub fn is_broken(&self) -> bool {
        self.writer.is_broken()
    }

    /// The `never-found` warnings for all that was loaded.
    pub fn never_found(self) -> Vec<Diagnostic> {
        self.pipeline.never_found()
    }
}

/// Writes a chunk's rows and rejects, and leaves in it only what was new.
fn store(
    writer: &mut Writer,
    mapped: &mut Mapped<Batch>,
    load: Option<usize>,
    (plan, file, opener): (&Plan, &str, &mut Opener),
) -> Result<()> {
    let Mapped { chunk, batch, rejects, tally, received, .. } = mapped;
    let (id, floor) =
        load.map(|load| writer.load(load)).map(|(id, floor)| (id.to_owned(), floor)).unzip();
    let batch = Arc::new(std::mem::take(batch));
    let refused;
    (tally.rows, refused) = writer.write(&batch, load.map(|load| (load, &*chunk)))?;

    if rejects.is_empty() && refused.is_empty() {
        return Ok(());
    }
    opener.received = *received;
    let is_bare = opener.format() == Format::Json;
    let mut stored = RowCounts::of(&batch);
    for (index, reject) in refused {
        stored.remove(index, reject.position());
        let frame = &chunk.frames[index as usize];
        let message = opener.open(&chunk.text, frame).unwrap_or_else(|(_, kept)| kept);
        rejects.push(Rejected::new(reject, index, frame, &message, is_bare));
    }
    rejects.sort_by_key(|rejected| rejected.frame);
    rejects.retain(|r| {
        chunk.frames[r.frame as usize].is_unfinished || Some(chunk.end_of(r.frame)) > floor
    });

    for of_frame in rejects.chunk_by(|a, b| a.frame == b.frame) {
        let (index, frame) = (of_frame[0].frame, &chunk.frames[of_frame[0].frame as usize]);
        let opened = opener.open(&chunk.text, frame).map_err(|(_, kept)| kept);
        let origin = Origin { file, line: Some(frame.line), column: None, topic: None };
        let whole = Kept {
            load: id.clone(),
            is_unfinished: frame.is_unfinished,
            is_replayable: opened.is_ok(),
            ..Kept::new(&opened.unwrap_or_else(|kept| kept), origin, plan)
        };
        let records =
            whole.split(of_frame.iter().map(|r| &r.reject), plan, |entry| stored.has(index, entry));
        writer.keep(&records, None)?;
    }
    Ok(())
}
