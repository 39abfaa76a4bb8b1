//! Loads inputs into a store.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use rowcast::{Findings, Plan, Timestamp};

use super::refill;
use crate::error::{Error, Result};
use crate::pipeline::{Mapped, Observer, Origin, Pipeline, Rejected, Tally};
use crate::sink::state::{Kept, Outcome};
use crate::sink::writer::{Standing, Writer};
use crate::sink::{Batch, BatchEncoder, RowCounts};
use crate::source::{Charset, Chunk, Format, Input, Opener, Reading, Splitter};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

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
    /// How long a database that went away is waited for.
    pub retry_for: Duration,
    /// Grows by what is read of the current input.
    pub bytes_read: Arc<AtomicU64>,
}

/// Loads inputs into a store, one after another.
pub struct Loader<'w> {
    plan: Plan,
    writer: &'w mut Writer,
    loading: Loading,
    pipeline: Pipeline<BatchEncoder>,
    /// What the observer has heard of since the last commit.
    uncommitted: Tally,
}

impl<'w> Loader<'w> {
    /// For a writer that was opened with the plan's identity.
    pub fn new(plan: &Plan, writer: &'w mut Writer, loading: Loading) -> Self {
        let pipeline =
            Pipeline::new(plan, &writer.encoder(), Some(&writer.blobs()), loading.threads);
        Self { plan: plan.clone(), writer, loading, pipeline, uncommitted: Tally::default() }
    }

    /// Loads what the store lacks of an input. `None` if the observer broke off.
    /// A file goes on from its checkpoint if a database that went away comes back in time.
    pub fn load(&mut self, input: &Input, observer: &mut dyn Observer) -> Result<Option<Outcome>> {
        let (mut result, mut failing_since) = (self.attempt(input, observer), None);
        while let Err(error) = &result
            && error.is_passing
            && input.size.is_some()
            && failing_since
                .get_or_insert_with(|| {
                    observer.setback(error);
                    Instant::now()
                })
                .elapsed()
                < self.loading.retry_for
            && observer.advance(&Tally::default())
        {
            std::thread::sleep(RETRY_PAUSE);
            result = self.writer.reopen().and_then(|()| {
                observer.take_back(&std::mem::take(&mut self.uncommitted));
                failing_since = None;
                self.attempt(input, observer)
            });
        }
        result
    }

    fn attempt(&mut self, input: &Input, observer: &mut dyn Observer) -> Result<Option<Outcome>> {
        let (file, Loading { reading, now, is_again, bytes_read, .. }) =
            (input.name(), &self.loading);
        let open = || Splitter::open(input, reading, Arc::clone(bytes_read));
        let (load, mut splitter, received, outcome) = if input.size.is_some() {
            self.check_encoding(input)?;
            let now = now.unwrap_or_else(|| std::time::SystemTime::now().into());
            let start =
                self.writer.start(&file, &open, (self.plan.fingerprint(), now, *is_again))?;
            let Some(start) = start else { return Ok(Some(Outcome::Known)) };
            (Some(start.load), start.splitter, Some(start.received), start.outcome)
        } else {
            (None, open()?, *now, Outcome::New)
        };

        let began = load.map(|load| (load, self.writer.standing(load)));
        let stream = began.as_ref().map(|(_, standing)| standing.id.as_str());
        if let Some(stage) = self.pipeline.stage() {
            self.writer.resume_stage(stage, stream.filter(|_| splitter.position() > 0))?;
        }
        self.writer.size_chunks(&mut splitter);
        let mut opener = Opener::new(reading, &splitter, received);
        let (plan, writer, mut has_chunks, mut is_settled) =
            (&self.plan, &mut *self.writer, false, false);
        let ended = self.pipeline.run(splitter, &opener.clone(), |mapped, stage| {
            let goes_on = match mapped {
                Some(mut mapped) => {
                    has_chunks = true;
                    writer.make_way(&mapped.batch)?;
                    if writer.is_clean() {
                        self.uncommitted = Tally::default();
                    }
                    let is_past = |(_, began): &&(usize, Standing)| {
                        mapped.chunk.frames.last().is_some_and(|last| last.is_unfinished)
                            || mapped.chunk.checkpoint.offset > began.floor
                    };
                    if let Some((load, began)) = began
                        .as_ref()
                        .filter(is_past)
                        .filter(|_| !std::mem::replace(&mut is_settled, true))
                    {
                        writer.settle_unfinished(*load, |end| {
                            Some(goes_on_with(&mapped.chunk, began.floor, end))
                        })?;
                    }
                    store(writer, &mut mapped, load, (plan, &file, &mut opener))?;
                    let goes_on = mapped.report(&file, observer);
                    self.uncommitted.add(&mapped.tally);
                    goes_on
                }
                None => observer.advance(&Tally::default()),
            };
            let is_due = writer.is_due();
            if let Some(stage) = stage.filter(|_| is_due || writer.may_commit_early()) {
                writer.note_stage(stage, stream)?;
            }
            if is_due {
                writer.commit()?;
                self.uncommitted = Tally::default();
            }
            Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        if let Some(stage) = self.pipeline.stage().filter(|_| !self.writer.is_broken()) {
            self.writer.note_stage(stage, stream)?;
        }
        let Some(mut splitter) = ended? else { return Ok(None) };
        if let Some((load, began)) = began {
            if !is_settled {
                // What was unfinished, such as a list's `]`, may now be nothing at all.
                self.writer.settle_unfinished(load, |end| end.is_empty().then_some(true))?;
            }
            if has_chunks || matches!(outcome, Outcome::Resumed(_) | Outcome::Refilled) {
                self.writer.finish_load(load, splitter.skip_to(u64::MAX)?, &began.lagging)?;
            }
        }
        if self.writer.is_shared() {
            self.writer.commit()?;
            self.uncommitted = Tally::default();
        }
        Ok(Some(if has_chunks || outcome == Outcome::New { outcome } else { Outcome::Known }))
    }

    /// Refuses a file that was loaded as UTF-8 before: in a multi-byte encoding the same bytes are
    /// another text, and so would be another load.
    fn check_encoding(&self, input: &Input) -> Result<()> {
        let Loading { reading, is_again, bytes_read, .. } = &self.loading;
        if *is_again || !reading.charset.is_some_and(Charset::is_decoded_as_a_stream) {
            return Ok(());
        }
        let as_utf8 = Reading { charset: None, ..reading.clone() };
        let as_utf8 = Splitter::open(input, &as_utf8, Default::default());
        if as_utf8.is_ok_and(|text| self.writer.knows(text).unwrap_or(false))
            && !self.writer.knows(Splitter::open(input, reading, Arc::clone(bytes_read))?)?
        {
            let help = "to add the messages that were rejected then, pass this --encoding to \
                        `rowcast rejects replay`";
            return Err(Error::new(format!("{} was already loaded as UTF-8", input.name()), help));
        }
        Ok(())
    }

    /// Whether a failure was the store's, so that no other input can be loaded.
    pub fn is_broken(&self) -> bool {
        self.writer.is_broken()
    }

    /// What the plan's columns have found in all that was loaded.
    pub fn findings(self) -> Findings {
        self.pipeline.findings()
    }
}

/// Whether the text from `offset` on starts with what was an unfinished end there. That may have
/// been decoded, so only its first ASCII is compared.
fn goes_on_with(chunk: &Chunk, offset: u64, end: &[u8]) -> bool {
    let start = &end[..end.iter().take(4096).take_while(|byte| byte.is_ascii()).count()];
    let first = (0..chunk.frames.len() as u32).find(|&frame| chunk.end_of(frame) > offset);
    let until = first.map_or(0, |frame| chunk.frames[frame as usize].range.start + start.len());
    let text =
        chunk.text.get(offset.saturating_sub(chunk.offset) as usize..until.min(chunk.text.len()));
    memchr::memmem::find(text.unwrap_or_default(), start).is_some()
}

/// Writes a chunk's rows and rejects, and leaves in it only what was new.
fn store(
    writer: &mut Writer,
    mapped: &mut Mapped<Batch>,
    load: Option<usize>,
    (plan, file, opener): (&Plan, &str, &mut Opener),
) -> Result<()> {
    let Mapped { chunk, batch, rejects, tally, received, .. } = mapped;
    let standing = load.map(|load| writer.standing(load));
    let refused;
    (tally.rows, refused) = writer.write(batch, load.map(|load| (load, &*chunk)))?;

    if rejects.is_empty()
        && refused.is_empty()
        && standing.as_ref().is_none_or(|load| load.lagging.is_empty())
    {
        return Ok(());
    }
    opener.received = *received;
    let is_bare = opener.format() == Format::Json;
    let mut stored = RowCounts::of(batch);
    for (index, reject) in refused {
        stored.remove(index, reject.position());
        let frame = &chunk.frames[index as usize];
        let message = opener.open(&chunk.text, frame).unwrap_or_else(|(_, kept)| kept);
        rejects.push(Rejected::new(reject, index, frame, &message, is_bare));
    }
    rejects.sort_by_key(|rejected| rejected.frame);
    if let Some(standing) = &standing {
        refill::reconcile(writer, standing, (chunk, batch), rejects, plan)?;
    }

    for of_frame in rejects.chunk_by(|a, b| a.frame == b.frame) {
        let (index, frame) = (of_frame[0].frame, &chunk.frames[of_frame[0].frame as usize]);
        let opened = opener.open(&chunk.text, frame).map_err(|(_, kept)| kept);
        let origin = Origin { file, line: Some(frame.line), column: None, topic: None };
        let whole = Kept {
            load: standing.as_ref().map(|load| load.id.clone()),
            offset: chunk.end_of(index),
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
