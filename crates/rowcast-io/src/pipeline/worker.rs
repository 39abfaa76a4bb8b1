//! Maps one chunk.

use rowcast::decode::{Payload, recording_warning, repaired_json};
use rowcast::internal::{MapperExt, from_utf8};
use rowcast::{Context, Diagnostic, Mapper, Plan, Reject, Row, Skip, Timestamp};

use super::{Observer, Origin, Tally};
use crate::error::Result;
use crate::sink::{BlobWriter, Blobs};
use crate::source::{Chunk, Envelope, Format, Frame, FrameKind, Opener, Splitter};

/// Turns rows into what a sink takes, on the worker's thread.
pub trait Encoder: Clone + Send + 'static {
    /// The rows of one chunk.
    type Batch: Send + 'static;

    /// Adds a row. `frame` is the index of its message among its chunk's frames.
    fn row(&mut self, row: &Row<'_>, frame: u32, received: Timestamp);

    /// The rows since the last batch.
    fn take(&mut self) -> Self::Batch;
}

/// A reject with its place in the input.
pub struct Rejected {
    /// The index of its message among its chunk's frames.
    pub frame: u32,
    /// What failed.
    pub reject: Reject,
    line: u64,
    column: Option<usize>,
    pub(crate) topic: Option<String>,
}

impl Rejected {
    pub(crate) fn new(
        reject: Reject,
        index: u32,
        frame: &Frame,
        message: &Envelope<'_>,
        is_frame: bool,
    ) -> Self {
        let before =
            reject.offset().filter(|_| is_frame).and_then(|offset| message.payload.get(..offset));
        let (mut line, mut column) = (frame.line, before.map(|_| frame.column + 1));
        for (at, &byte) in before.unwrap_or_default().iter().enumerate() {
            match byte {
                b'\r' if message.payload.get(at + 1) == Some(&b'\n') => {}
                b'\r' | b'\n' => (line, column) = (line + 1, Some(1)),
                0x80..0xc0 => {}
                _ => column = column.map(|column| column + 1),
            }
        }
        Self { frame: index, reject, line, column, topic: message.topic.map(str::to_owned) }
    }
}

/// What one chunk gave.
pub struct Mapped<B> {
    /// The chunk, for a sink that rejects rows or keeps checkpoints.
    pub chunk: Chunk,
    /// The receive time of its messages that carry none.
    pub received: Timestamp,
    /// Its rows.
    pub batch: B,
    /// In input order.
    pub rejects: Vec<Rejected>,
    /// Each with its line.
    pub warnings: Vec<(u64, Diagnostic)>,
    /// Its counts. Rejects are counted when they are reported.
    pub tally: Tally,
}

impl<B> Mapped<B> {
    /// Tells `observer` of all but the rows. Gives whether to go on.
    pub fn report(&mut self, file: &str, observer: &mut dyn Observer) -> bool {
        for (line, warning) in &self.warnings {
            observer
                .warning(warning, Origin { file, line: Some(*line), column: None, topic: None });
        }
        for Rejected { reject, line, column, topic, .. } in &self.rejects {
            self.tally.count(reject);
            observer.reject(
                reject,
                Origin { file, line: Some(*line), column: *column, topic: topic.as_deref() },
            );
        }
        observer.advance(&self.tally)
    }
}

type Taken<B> = (B, Vec<Rejected>, Vec<(u64, Diagnostic)>, Tally);

pub(crate) struct Worker<E> {
    pub mapper: Mapper,
    encoder: E,
    blobs: BlobWriter,
    rejects: Vec<Rejected>,
    warnings: Vec<(u64, Diagnostic)>,
    pub tally: Tally,
}

impl<E: Encoder> Worker<E> {
    pub fn new(plan: &Plan, encoder: E, blobs: Option<Blobs>) -> Self {
        let (rejects, warnings, tally) = Default::default();
        Self {
            mapper: plan.mapper(),
            encoder,
            blobs: BlobWriter::new(blobs),
            rejects,
            warnings,
            tally,
        }
    }

    pub fn map(&mut self, mut chunk: Chunk, opener: &mut Opener) -> Result<Mapped<E::Batch>> {
        opener.read_clock();
        if let (true, Some(first)) = (chunk.is_repaired, chunk.frames.first()) {
            self.warnings.push((first.line, repaired_json()));
        }
        let first =
            chunk.frames.first().filter(|_| chunk.offset == 0 && opener.format() == Format::Json);
        self.warnings.extend(first.and_then(|first| {
            Some((first.line, recording_warning(&chunk.text[first.range.clone()])?))
        }));
        let whole = self.whole_frames(&chunk, opener)?;
        // From the first line that holds several values on, frames are numbered anew.
        for frame in chunk.frames.split_off(whole) {
            if self.frame(&chunk.text, &frame, chunk.frames.len(), opener)? {
                chunk.frames.push(frame);
                continue;
            }
            for part in Splitter::split_line(&chunk.text, &frame) {
                self.frame(&chunk.text, &part, chunk.frames.len(), opener)?;
                chunk.frames.push(part);
            }
        }
        self.finish(chunk, opener)
    }

    /// Maps frames up to the first line that must be split, and counts them.
    fn whole_frames(&mut self, chunk: &Chunk, opener: &mut Opener) -> Result<usize> {
        let (mut shared, end) =
            (opener.clone(), chunk.frames.last().map_or(0, |last| last.range.end));
        shared.received = opener.received;
        // One check of the encoding is much quicker than one for each message.
        let bare = shared.bare_context().zip(from_utf8(&chunk.text[..end]).ok());
        for (frame, index) in chunk.frames.iter().zip(0..) {
            let is_whole = if let (Some((context, text)), FrameKind::Line) = (&bare, &frame.kind)
                && let Some(line) = text.get(frame.range.clone())
            {
                self.map_payload(Payload::Text(line), context, (index, frame), true)?
            } else {
                self.frame(&chunk.text, frame, index as usize, opener)?
            };
            if !is_whole {
                return Ok(index as usize);
            }
        }
        Ok(chunk.frames.len())
    }

    /// Hands over all that a chunk has given.
    pub fn finish(&mut self, chunk: Chunk, opener: &Opener) -> Result<Mapped<E::Batch>> {
        let (batch, rejects, warnings, tally) = self.take()?;
        Ok(Mapped { chunk, received: opener.received, batch, rejects, warnings, tally })
    }

    /// All that was mapped since the last call, once its blobs are durable.
    pub fn take(&mut self) -> Result<Taken<E::Batch>> {
        use std::mem::take;
        self.blobs.sync()?;
        Ok((
            self.encoder.take(),
            take(&mut self.rejects),
            take(&mut self.warnings),
            take(&mut self.tally),
        ))
    }

    /// Maps a frame; or tells that it is a line that must be split first.
    fn frame(
        &mut self,
        text: &[u8],
        frame: &Frame,
        index: usize,
        opener: &mut Opener,
    ) -> Result<bool> {
        let (at, is_bare) = ((index as u32, frame), opener.format() == Format::Json);
        match opener.open(text, frame) {
            Ok(message) if !message.payload.is_empty() => {
                self.message(message.payload, &message.context(), at, is_bare)
            }
            Err((reject, _)) if needs_split(frame, &reject) => Ok(false),
            other => {
                self.unmappable(other.err(), at);
                Ok(true)
            }
        }
    }

    /// Counts a frame that holds no message: it is a reject, or else empty.
    pub fn unmappable(
        &mut self,
        failure: Option<(Reject, Envelope<'_>)>,
        (index, frame): (u32, &Frame),
    ) {
        self.tally.messages += 1;
        match failure {
            Some((reject, kept)) => {
                self.rejects.push(Rejected::new(reject, index, frame, &kept, true))
            }
            None => self.tally.skips.count(Skip::EmptyPayload),
        }
    }

    /// Maps a message of a frame; or, if it `is_frame`, may tell that it must be split first.
    pub fn message(
        &mut self,
        payload: &[u8],
        context: &Context<'_>,
        at: (u32, &Frame),
        is_frame: bool,
    ) -> Result<bool> {
        self.map_payload(Payload::Bytes(payload), context, at, is_frame)
    }

    #[inline(always)]
    fn map_payload(
        &mut self,
        message: Payload<'_>,
        context: &Context<'_>,
        (index, frame): (u32, &Frame),
        is_frame: bool,
    ) -> Result<bool> {
        let (received, topic) = (context.received(), context.topic());
        let (payload, mut outcomes) = (message.bytes(), self.mapper.map_payload(message, context));
        self.blobs.start_message();
        for outcome in &mut outcomes {
            let reject = match outcome {
                Ok(row) => match self.blobs.store(&row)? {
                    None => {
                        self.tally.rows += 1;
                        self.encoder.row(&row, index, received);
                        continue;
                    }
                    Some(collision) => collision,
                },
                Err(reject) if is_frame && needs_split(frame, &reject) => return Ok(false),
                Err(reject) => reject,
            };
            self.rejects.push(Rejected::new(
                reject,
                index,
                frame,
                &Envelope { payload, topic, received },
                is_frame,
            ));
        }
        self.tally.messages += u64::from(outcomes.messages());
        self.tally.skips.add(outcomes.skips());
        for warning in outcomes.warnings() {
            self.warnings.push((frame.line, warning.clone()));
        }
        Ok(true)
    }
}

fn needs_split(frame: &Frame, reject: &Reject) -> bool {
    matches!(frame.kind, FrameKind::Line) && reject.offset().is_some()
}
