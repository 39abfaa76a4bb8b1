//! A file, which is known by its content and goes on from its checkpoint.

mod cover;
mod relatives;
mod resume;
mod sample;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use rowcast::Plan;
use rowcast::decode::{InputKind, Label};

use super::text::{Input, Reading, Splitter};
use super::{Next, Recovery, Source, Start};
use crate::model::{
    Checkpoint, Chunk, ChunkSize, Content, Coverage, Error, FilePosition, Form, Message, Outcome,
    Position, Result, StoredReject,
};
use crate::system::now;
use sample::Sampler;

/// What it takes to read an input.
#[derive(Clone)]
pub(crate) struct Reader {
    pub input: Input,
    pub reading: Reading,
    pub plan: Plan,
    pub chunk_size: ChunkSize,
    /// Grows by what is read of the input.
    pub bytes_read: Arc<AtomicU64>,
    pub is_stopping: Arc<AtomicBool>,
}

impl Reader {
    /// With a `scratch` folder, what is compressed waits there until its checksum is verified.
    pub fn open(&self, form: Form, scratch: Option<&Path>) -> Result<Splitter> {
        let bytes_read = Arc::clone(&self.bytes_read);
        Splitter::open(&self.input, &self.reading, form, scratch, &self.plan, bytes_read)
            .map_err(Error::of_input)
    }

    /// For a reading that is no progress.
    pub fn quietly(&self) -> Self {
        Self { bytes_read: Arc::default(), ..self.clone() }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// The message that closes all windows.
    pub fn finish(&self) -> Message {
        Message::new(&self.input.name().into(), Content::Finish, Bytes::new(), now())
    }
}

pub(crate) struct FileSource {
    reader: Reader,
    origin: Arc<str>,
    /// It is loaded from its start, even if it is known.
    is_again: bool,
    /// `None` before the first seek, and after the end.
    splitter: Option<Splitter>,
    /// `None` where nothing is stored.
    load: Option<Load>,
    /// What the first seek found.
    outcome: Option<Outcome>,
    has_messages: bool,
    /// It was mapped to its end with no row that would be doubled.
    has_passed_trial: bool,
}

struct Load {
    index: usize,
    id: String,
    /// `None` if the store has nothing of the text.
    coverage: Option<Arc<Coverage>>,
    sampler: Sampler,
    is_sampled: bool,

    /// The rejects of what was the file's unfinished end, until it is known what became of that. Each
    /// has the offset before it.
    unfinished: Vec<(u64, StoredReject)>,
    is_incomplete: bool,
    /// The end of the last whole message.
    offset: u64,
}

impl FileSource {
    pub fn new(reader: Reader, is_again: bool) -> Self {
        Self {
            origin: reader.input.name().into(),
            reader,
            is_again,
            splitter: None,
            load: None,
            outcome: None,
            has_messages: false,
            has_passed_trial: false,
        }
    }

    /// `has_added` tells whether the store has got a row or a reject from it.
    pub fn outcome(&self, has_added: bool) -> Outcome {
        let coverage =
            self.load.as_ref().and_then(|load| Some((load.coverage.as_ref()?, load.offset)));
        let mapped = coverage.and_then(|(coverage, offset)| {
            coverage
                .mapped
                .iter()
                .min()
                .map(|mark| mark / 2)
                .filter(|&mapped| 0 < mapped && mapped < offset)
        });
        match self.outcome {
            Some(Outcome::Refilled) if let Some(offset) = mapped => Outcome::Grown(offset),
            Some(Outcome::Refilled) if !has_added => Outcome::Known,
            Some(outcome) if self.has_messages || outcome == Outcome::New => outcome,
            _ => Outcome::Known,
        }
    }

    /// The chunk that records the end. A file that had nothing new keeps its record as it is.
    fn end(&mut self, mut splitter: Splitter) -> Result<Chunk> {
        let Some(load) = &mut self.load else { return Ok(self.reader.finish().into()) };
        self.has_passed_trial = true;
        // What was unfinished, such as a list's `]`, may now be nothing at all.
        let settled = load.unfinished.drain(..).filter(|(_, stored)| stored.payload.is_empty());
        let settled = settled.map(|(_, stored)| (stored.id, None)).collect();
        if !self.has_messages && !load.is_incomplete {
            return Ok(Chunk { settled, ..Chunk::default() });
        }
        if !load.is_sampled {
            load.sampler.finish();
        }
        let closes_windows = self.reader.plan.input_kind() == InputKind::Bytes;
        let checkpoint = Checkpoint { closes_windows, ..splitter.checkpoint().clone() };
        let finish = Message { offset: checkpoint.offset, ..self.reader.finish() };
        let end = Some(splitter.end().map_err(Error::of_input)?);
        Ok(Chunk { settled, ..load.chunk(finish, checkpoint, end) })
    }
}

impl Load {
    fn chunk(
        &mut self,
        message: Message,
        checkpoint: Checkpoint,
        end: Option<(u64, u64)>,
    ) -> Chunk {
        if !self.is_sampled {
            sample::hashes(&message).for_each(|(hash, _)| self.sampler.add(hash));
        }
        self.offset = checkpoint.offset;
        let samples = std::mem::take(&mut self.sampler.samples);
        let messages = self.sampler.messages;
        let position =
            Position::File(FilePosition { load: self.index, checkpoint, end, samples, messages });
        Chunk { position, coverage: self.coverage.clone(), ..message.into() }
    }

    /// The reject of an unfinished end goes if its text is read again. If not, it was of another file
    /// that starts the same, and it stays for good.
    fn settle(&mut self, message: &Message, end: &Checkpoint) -> Vec<(i64, Option<StoredReject>)> {
        let frames = message.frames();
        let is_cut = frames.last().is_some_and(|last| last.is_unfinished);
        let settle = |(old_end, stored): (u64, StoredReject)| {
            let first = frames.iter().find(|frame| message.end_of(frame) > old_end);
            // It may have been decoded, so only its first ASCII is compared.
            let header = stored.label.as_ref().and(message.label().header().map(str::len));
            let text =
                stored.payload.get(header.map_or(0, |length| length + 1)..).unwrap_or_default();
            let ascii = text.iter().take(4096).take_while(|byte| byte.is_ascii()).count();
            let from = old_end.saturating_sub(message.offset) as usize;
            let until = first.map_or(0, |frame| frame.range.start + ascii);
            let around = message.bytes.get(from..until.min(message.bytes.len()));
            let found = memchr::memmem::find(around.unwrap_or_default(), &text[..ascii]);
            let detached = StoredReject { load: None, is_unfinished: false, ..stored };
            (detached.id, found.is_none().then_some(detached))
        };
        self.unfinished
            .extract_if(.., |(old_end, _)| is_cut || end.offset > *old_end)
            .map(settle)
            .collect()
    }
}

impl Source for FileSource {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        self.splitter = None;
        self.reader.bytes_read.store(0, Ordering::Relaxed);
        let mut splitter = self.reader.open(self.reader.reading.form(), None)?;
        let mut start = Start::default();
        if store.claim_loads(splitter.head())? {
            let earlier = self.load.as_ref().map(|load| load.id.as_str());
            let Some(found) = resume::find(store, &self.reader, splitter, self.is_again, earlier)?
            else {
                return Ok(start);
            };
            let resume::Found { load: index, coverage, outcome, sampler, is_sampled, .. } = found;
            splitter = found.splitter;
            let mut unfinished = Vec::new();
            for id in &coverage.loads {
                let ledger = store.ledger();
                let end =
                    ledger.find(id).map_or(0, |index| ledger.loads[index].record.checkpoint.offset);
                let rejects = store.rejects_of(id, (end.saturating_sub(1), i64::MAX as u64))?;
                unfinished.extend(
                    rejects
                        .into_iter()
                        .filter(|stored| stored.is_unfinished)
                        .map(|stored| (end, stored)),
                );
            }
            let state = &store.ledger().loads[index];
            self.reader.reading.now = Some(rowcast::Timestamp::from_micros(state.record.received));
            self.outcome.get_or_insert(outcome);
            start.stream = Some(state.id.clone());
            start.is_repeat = self.is_again || coverage.loads.iter().any(|id| *id != state.id);
            start.is_trial = coverage.has_conflicts() && !self.has_passed_trial;
            self.load = Some(Load {
                index,
                id: state.id.clone(),
                coverage: (start.is_trial || !coverage.loads.is_empty())
                    .then(|| Arc::new(coverage)),
                sampler,
                is_sampled,

                unfinished,
                is_incomplete: matches!(outcome, Outcome::Resumed(_)),
                offset: 0,
            });
        } else {
            self.reader.reading.now.get_or_insert_with(now);
            self.outcome = Some(Outcome::New);
            splitter.drop_checkpoints();
        }
        splitter.set_chunk_size(self.reader.chunk_size);
        start.is_file = true;
        start.is_fresh = splitter.position() == 0;
        // A file that is already in memory is not worth threads.
        start.is_parallel = !splitter.is_all_read();
        start.is_json = *splitter.label() == Label::JSON_RECORD;
        self.splitter = Some(splitter);
        Ok(start)
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        let Some(mut splitter) = self.splitter.take() else { return Ok(Next::End) };
        if self.reader.is_stopping() {
            return Ok(Next::Stopped);
        }
        let next = self.reader.reading.next_message(&mut splitter, &self.origin)?;
        let Some((message, checkpoint)) = next else {
            return self.end(splitter).map(Next::Chunk);
        };
        self.splitter = Some(splitter);
        self.has_messages = true;
        let Some(load) = &mut self.load else { return Ok(Next::Chunk(message.into())) };
        let settled = load.settle(&message, &checkpoint);
        Ok(Next::Chunk(Chunk { settled, ..load.chunk(message, checkpoint, None) }))
    }
}
