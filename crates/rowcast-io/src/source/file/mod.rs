//! A file, which is known by its content and goes on from its checkpoint.

mod resume;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use rowcast::Plan;
use rowcast::decode::InputKind;

use super::text::{Input, Reading, Splitter};
use super::{Next, Recovery, Source, Start};
use crate::model::{
    Checkpoint, Chunk, ChunkSize, Content, Error, FilePosition, Floor, LoadState, Message, Outcome,
    Position, Result, StoredReject,
};
use crate::system::now;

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
    pub fn open(&self) -> Result<Splitter> {
        let bytes_read = Arc::clone(&self.bytes_read);
        Splitter::open(&self.input, &self.reading, self.plan.input_kind(), bytes_read)
            .map_err(Error::of_input)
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
}

struct Load {
    index: usize,
    id: String,
    floor: Arc<Floor>,
    /// The offset at which each database has the rows of the windows that were open.
    closed_at: Vec<(String, u64)>,
    /// The rejects of what was the file's unfinished end, until it is known what became of that.
    unfinished: Vec<StoredReject>,
    is_incomplete: bool,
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
        }
    }

    pub fn outcome(&self) -> Outcome {
        let is_news = |outcome: &Outcome| self.has_messages || *outcome == Outcome::New;
        self.outcome.filter(is_news).unwrap_or(Outcome::Known)
    }

    /// The chunk that records the end. A file that had nothing new keeps its record as it is.
    fn end(&mut self, mut splitter: Splitter) -> Result<Chunk> {
        let Some(load) = &mut self.load else { return Ok(self.reader.finish().into()) };
        // What was unfinished, such as a list's `]`, may now be nothing at all.
        let settled = load.unfinished.drain(..).filter(|stored| stored.payload.is_empty());
        let settled = settled.map(|stored| (stored.id, None)).collect();
        if !self.has_messages && !load.is_incomplete {
            return Ok(Chunk { settled, ..Chunk::default() });
        }
        let closes_windows = self.reader.plan.input_kind() == InputKind::Bytes;
        let checkpoint = Checkpoint { closes_windows, ..splitter.checkpoint().clone() };
        let closed = load.closed_at.iter().filter(|(_, offset)| *offset >= checkpoint.offset);
        let databases = closed.map(|(name, _)| (name.clone(), u64::MAX)).collect();
        let finish = Message {
            offset: checkpoint.offset,
            floor: Some(Arc::new(Floor { databases, ..Floor::default() })),
            ..self.reader.finish()
        };
        let end = Some(splitter.skip_to(u64::MAX).map_err(Error::of_input)?);
        let position = Position::File(FilePosition { load: load.index, checkpoint, end });
        Ok(Chunk { position, settled, ..finish.into() })
    }
}

impl Load {
    fn new(index: usize, state: &LoadState, outcome: Outcome) -> Self {
        let closed = state.reached.iter().filter(|(_, checkpoint)| checkpoint.closes_windows);
        Self {
            index,
            id: state.id.clone(),
            floor: Arc::new(state.floor()),
            closed_at: closed.map(|(name, checkpoint)| (name.clone(), checkpoint.offset)).collect(),
            unfinished: Vec::new(),
            is_incomplete: matches!(outcome, Outcome::Resumed(_) | Outcome::Refilled),
        }
    }

    /// The reject of an unfinished end goes if its text is read again. If not, it was of another file
    /// that starts the same, and it stays for good.
    fn settle(&mut self, message: &Message, end: &Checkpoint) -> Vec<(i64, Option<StoredReject>)> {
        let Content::Text(text) = &message.content else { return Vec::new() };
        let old_end = self.floor.catalog;
        if end.offset <= old_end && !text.frames.last().is_some_and(|last| last.is_unfinished) {
            return Vec::new();
        }
        let first = text.frames.iter().find(|frame| message.end_of(frame) > old_end);
        let settle = |stored: StoredReject| {
            // It may have been decoded, so only its first ASCII is compared.
            let ascii = stored.payload.iter().take(4096).take_while(|byte| byte.is_ascii()).count();
            let from = old_end.saturating_sub(message.offset) as usize;
            let until = first.map_or(0, |frame| frame.range.start + ascii);
            let around = message.bytes.get(from..until.min(message.bytes.len()));
            let found = memchr::memmem::find(around.unwrap_or_default(), &stored.payload[..ascii]);
            let detached = StoredReject { load: None, is_unfinished: false, ..stored };
            (detached.id, found.is_none().then_some(detached))
        };
        self.unfinished.drain(..).map(settle).collect()
    }
}

impl Source for FileSource {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        self.splitter = None;
        let mut splitter = self.reader.open()?;
        let mut start = Start::default();
        if let Some(ledger) = store.ledger(splitter.head())? {
            let earlier = self.load.as_ref().map(|load| load.id.as_str());
            let found = resume::find(ledger, &self.reader, &mut splitter, self.is_again, earlier);
            let Some(found) = found.map_err(Error::of_input)? else { return Ok(start) };
            let state = &ledger.loads[found.load];
            self.reader.reading.now = Some(rowcast::Timestamp::from_micros(state.record.received));
            self.outcome.get_or_insert(found.outcome);
            let mut load = Load::new(found.load, state, found.outcome);
            if found.is_reset {
                start.reset_load = Some(found.load);
            } else {
                let span = (load.floor.catalog.saturating_sub(1), i64::MAX as u64);
                load.unfinished = store.rejects_of(&load.id, span)?;
                load.unfinished.retain(|stored| stored.is_unfinished);
            }
            start.stream = Some(load.id.clone());
            self.load = Some(load);
        } else {
            self.reader.reading.now.get_or_insert_with(now);
            self.outcome = Some(Outcome::New);
            splitter.drop_checkpoints();
        }
        splitter.set_chunk_size(self.reader.chunk_size);
        start.is_fresh = splitter.position() == 0;
        // A file that is already in memory is not worth threads.
        start.is_parallel = !splitter.is_all_read();
        self.splitter = Some(splitter);
        Ok(start)
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        let Some(mut splitter) = self.splitter.take() else { return Ok(Next::End) };
        if self.reader.is_stopping.load(Ordering::Relaxed) {
            return Ok(Next::Stopped);
        }
        let next = self.reader.reading.next_message(&mut splitter, &self.origin)?;
        let Some((mut message, checkpoint)) = next else {
            return self.end(splitter).map(Next::Chunk);
        };
        self.splitter = Some(splitter);
        self.has_messages = true;
        let Some(load) = &mut self.load else { return Ok(Next::Chunk(message.into())) };
        message.floor = Some(Arc::clone(&load.floor));
        let settled = load.settle(&message, &checkpoint);
        let position = Position::File(FilePosition { load: load.index, checkpoint, end: None });
        Ok(Next::Chunk(Chunk { position, settled, ..message.into() }))
    }
}
