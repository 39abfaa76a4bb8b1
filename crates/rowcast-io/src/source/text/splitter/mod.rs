//! Cuts a stream into frames: messages, and the broken stretches between them.

mod between;
mod broken;
mod records;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use memchr::memchr2;
use rowcast::Plan;
use rowcast::decode::{self, Cutter, Format, InputKind, JsonReader, Label};

use super::framer::{Framer, Verdict, is_literal_byte};
use super::stream::{self, Stream};
use super::window::{Block, CHUNK_BYTES, Window};
use super::{Input, Reading};
use crate::model::{
    Charset, Checkpoint, ChunkSize, Error, Form, Frame, FrameKind, HEAD_BYTES, KEPT_BYTES, List,
    Place, Result,
};
use broken::Broken;

/// Bounds the memory of a chunk of tiny messages, each of which may be a reject.
const CHUNK_FRAMES: usize = 4096;

const CUT_OFF: &str = "the compressed stream is cut off here";

enum Phase {
    Between,
    Comment,
    Value(Framer),
    Broken(Broken),
}

/// Cuts an input into chunks of frames.
pub(crate) struct Splitter {
    name: String,
    window: Window,
    place: Place,
    phase: Phase,
    max_bytes: usize,
    most_frames: usize,
    input_kind: InputKind,
    /// `None` if the input is JSON values.
    cutter: Option<Cutter>,
    /// That of the frames, where there is no cutter.
    label: Label,
    /// The start and the place of a frame that is too large to hold.
    dropped: Option<(Box<[u8]>, Place)>,
    checkpoint: Checkpoint,
    is_repaired: bool,
    has_unfinished: bool,
    usual_frames: usize,
    pub(crate) undecoded: Option<Charset>,
    pub(crate) is_compressed: bool,
}

fn line_end(text: &[u8]) -> Option<usize> {
    memchr2(b'\n', b'\r', text)
}

impl Splitter {
    /// Opens an input. `bytes_read` grows by what is read of it, before inflating.
    pub(crate) fn open(
        input: &Input,
        reading: &Reading,
        form: Form,
        scratch: Option<&Path>,
        plan: &Plan,
        bytes_read: Arc<AtomicU64>,
    ) -> Result<Self> {
        let label = reading.label(input);
        let topic = reading.topic.as_deref();
        let is_binary = |start: &[u8]| decode::is_binary(plan, &label, topic, start);
        let opened = stream::open(input, form, scratch, &is_binary, bytes_read)?;
        let capacity =
            input.size.map_or(CHUNK_BYTES, |size| (size.min(CHUNK_BYTES as u64 - 1) + 1) as usize);
        let mut window = Window::new(opened.stream, input.size.is_some(), capacity);
        if input.size.is_some() {
            window.fill();
        }
        let name = input.name();
        let cutter = records::cutter(&mut window, plan, &label, topic, &name)?;
        let is_undecoded = form.charset.is_none() && !opened.is_binary;
        let label = cutter.label().clone();
        Ok(Self {
            // A file that was loaded before its encoding was named goes on as the same text.
            undecoded: reading.charset.filter(|named| is_undecoded && named.is_single_byte()),
            is_compressed: opened.is_compressed,
            // The records of a pack need each other.
            input_kind: if label.format == Format::Senml {
                InputKind::Lists
            } else {
                plan.input_kind()
            },
            label,
            cutter: (!cutter.is_json()).then_some(cutter),
            ..Self::new(name, window, reading.max_message_bytes)
        })
    }

    /// That of the frames so far.
    pub(crate) fn label(&self) -> &Label {
        self.cutter.as_ref().map_or(&self.label, Cutter::label)
    }

    /// The bytes before the first record, which are the same in many files.
    pub(crate) fn preamble(&self) -> u64 {
        self.cutter.as_ref().map_or(0, Cutter::preamble)
    }

    /// Spares the hashing, for a job that keeps no checkpoints.
    pub(crate) fn drop_checkpoints(&mut self) {
        self.window.hasher = None;
    }

    pub(crate) fn set_chunk_size(&mut self, size: ChunkSize) {
        match size {
            ChunkSize::AtMost(frames) => self.most_frames = self.most_frames.min(frames),
            ChunkSize::Times(factor) if self.window.is_file => {
                self.window.chunk_bytes = factor * CHUNK_BYTES;
                self.most_frames = factor * CHUNK_FRAMES;
            }
            ChunkSize::Times(_) => {}
        }
    }

    /// Where it has come to.
    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub(super) fn new(name: String, window: Window, max_bytes: usize) -> Self {
        Self {
            name,
            window,
            place: Place::default(),
            phase: Phase::Between,
            max_bytes,
            most_frames: CHUNK_FRAMES,
            input_kind: InputKind::Values,
            cutter: None,
            label: Label::JSON_RECORD,
            dropped: None,
            checkpoint: Checkpoint::default(),
            is_repaired: false,
            has_unfinished: false,
            usual_frames: 0,
            undecoded: None,
            is_compressed: false,
        }
    }

    fn over(text: &[u8]) -> Self {
        let stream: Stream = Box::new(io::Cursor::new(text.to_vec()));
        let mut splitter =
            Self::new(String::new(), Window::new(stream, true, text.len() + 1), usize::MAX);
        splitter.window.fill();
        splitter
    }

    /// The frames of a whole text.
    pub(crate) fn values_of(
        text: &[u8],
        input_kind: InputKind,
        reader: &mut JsonReader,
    ) -> impl Iterator<Item = Frame> + use<> {
        let bare = text.trim_ascii_end();
        let is_one = bare.starts_with(b"{") && line_end(bare).is_none() && reader.is_json(bare);
        let mut only = is_one.then(|| Frame { line: 1, ..Frame::whole(bare.len()) });
        let mut splitter = (!is_one).then(|| Self { input_kind, ..Self::over(text) });
        std::iter::from_fn(move || {
            let Some(splitter) = &mut splitter else { return only.take() };
            splitter.frame().inspect(|frame| splitter.has_unfinished |= frame.is_unfinished)
        })
    }

    /// The frames that reading a [`FrameKind::Line`] shows it to hold.
    pub(crate) fn split_line(text: &[u8], line: &Frame) -> Vec<Frame> {
        let mut splitter = Self::over(&text[line.range.clone()]);
        let placed = |frame: Frame| Frame {
            range: line.range.start + frame.range.start..line.range.start + frame.range.end,
            line: line.line,
            is_unfinished: false,
            ..frame
        };
        std::iter::from_fn(|| splitter.frame()).map(placed).collect()
    }

    /// A frame as it is; or if it is a line that holds several values, those.
    pub(crate) fn values_in(text: &[u8], frame: &Frame, reader: &mut JsonReader) -> Vec<Frame> {
        if !matches!(frame.kind, FrameKind::Line) || reader.is_json(&text[frame.range.clone()]) {
            return vec![frame.clone()];
        }
        Self::split_line(text, frame)
    }

    /// The first bytes of the text: [`HEAD_BYTES`] of a file that has them.
    pub(crate) fn head(&mut self) -> &[u8] {
        while self.window.head.len() < HEAD_BYTES && !self.window.is_at_end {
            self.window.fill();
        }
        &self.window.head
    }

    /// Passes over the text up to `offset`, or to its end. Gives the offset reached, and its hash.
    fn skip_to(&mut self, offset: u64) -> Result<(u64, u64)> {
        loop {
            let wanted = offset.saturating_sub(self.window.position());
            self.window.cursor += wanted.min(self.window.rest().len() as u64) as usize;
            if self.window.position() >= offset {
                break;
            } else if self.window.is_at_end {
                self.check_stream()?;
                break;
            }
            self.window.fill();
        }
        Ok((self.window.position(), self.window.hash_to(self.window.cursor)))
    }

    /// Passes over the rest of the text. Gives the length and the hash of all of it.
    pub(crate) fn end(&mut self) -> Result<(u64, u64)> {
        self.skip_to(u64::MAX)
    }

    /// Whether only white space is left. It may say no all the same.
    pub(crate) fn is_spent(&self) -> bool {
        self.window.is_at_end
            && self.window.error.is_none()
            && self.window.rest().trim_ascii().is_empty()
    }

    /// Skips to a checkpoint, and tells whether it is one of this text.
    pub(crate) fn reaches(&mut self, checkpoint: &Checkpoint) -> Result<bool> {
        let is_same = self.skip_to(checkpoint.offset)? == (checkpoint.offset, checkpoint.hash);
        if self.window.rest().is_empty() {
            self.window.fill();
        }
        let goes_on = self.window.rest().first().copied().is_some_and(is_literal_byte);
        let is_longer_payload = checkpoint.place.is_in_record
            && !self.window.rest().is_empty()
            && self.cutter.as_ref().is_some_and(|cutter| !cutter.has_lines());
        Ok(is_same && !(checkpoint.place.follows_word && goes_on) && !is_longer_payload)
    }

    /// Goes on from the checkpoint that was just skipped to.
    pub(crate) fn resume(&mut self, checkpoint: Checkpoint) {
        self.place = checkpoint.place;
        if let Some(cutter) = &mut self.cutter {
            cutter.resume(self.place.decimal);
        }
        self.checkpoint = checkpoint;
    }

    pub(crate) fn position(&self) -> u64 {
        self.window.position()
    }

    /// Whether all of the input is in memory or behind.
    pub(crate) fn is_all_read(&self) -> bool {
        self.window.is_at_end
    }

    /// A stream that is cut is a reject; any other failure stops the work.
    fn check_stream(&mut self) -> Result<()> {
        let error = self.window.error.take_if(|error| error.kind() != ErrorKind::UnexpectedEof);
        error.map_or(Ok(()), |error| Err(Error::io("read", &self.name, error)))
    }

    /// The next frames: all that are whole in what one read gives. `None` at the end.
    pub(crate) fn next_block(&mut self) -> Result<Option<Block>> {
        let mut frames = Vec::with_capacity(self.usual_frames);
        let mut settled = None;
        loop {
            while frames.len() < self.most_frames {
                let before = frames.len();
                if self.cutter.is_some() {
                    while frames.len() < self.most_frames
                        && self.plain_record(&mut frames).is_some()
                    {}
                } else {
                    self.plain_lines(&mut frames);
                }
                if frames.len() == before {
                    let frame = match self.cutter.is_some().then(|| self.record()) {
                        // What came before a refusal is given first.
                        Some(Err(_)) if before > 0 => None,
                        Some(record) => record?,
                        None => self.frame(),
                    };
                    let Some(frame) = frame else { break };
                    self.has_unfinished |= frame.is_unfinished;
                    frames.push(frame);
                }
                if !self.has_unfinished {
                    settled = Some((self.window.cursor, self.place));
                }
            }
            if !frames.is_empty() {
                break;
            } else if self.window.is_at_end {
                return self.check_stream().map(|()| None);
            }
            self.drop_if_too_large();
            self.window.fill();
        }
        self.usual_frames = frames.len() + frames.len() / 8;
        if let Some((end, place)) = settled {
            self.checkpoint = self.window.checkpoint(end, place);
        } else if self.checkpoint.offset == 0 {
            self.checkpoint = self.window.start();
        }
        Ok(Some(self.window.take(
            frames,
            self.checkpoint.clone(),
            std::mem::take(&mut self.is_repaired),
        )))
    }

    fn drop_if_too_large(&mut self) {
        if self.cutter.is_some() {
            return self.drop_record_if_too_large();
        }
        let read = match &mut self.phase {
            Phase::Value(Framer { read, .. }) | Phase::Broken(Broken { searched: read, .. }) => {
                read
            }
            Phase::Between | Phase::Comment => return,
        };
        // The slack keeps the lines after a cut one, however low the limit is.
        if *read > self.max_bytes.max(4 * CHUNK_BYTES) || self.dropped.is_some() {
            let length = std::mem::take(read);
            self.dropped
                .get_or_insert_with(|| (self.window.rest()[..KEPT_BYTES].into(), self.place));
            self.consume(length);
        }
    }

    fn consume(&mut self, length: usize) {
        let text = &self.window.rest()[..length];
        let place = &mut self.place;
        match memchr::memrchr2(b'\n', b'\r', text) {
            Some(last) => {
                let is_end = |&(&before, &byte): &(&u8, &u8)| {
                    (byte == b'\r') | (byte == b'\n') & (before != b'\r')
                };
                let first = is_end(&(if place.follows_cr { &b'\r' } else { &0 }, &text[0]));
                let later = text.iter().zip(&text[1..=last]).filter(is_end).count();
                place.lines += later as u64 + u64::from(first);
                place.column = length - last - 1;
            }
            None => place.column += length,
        }
        place.follows_cr = text.last().map_or(place.follows_cr, |&last| last == b'\r');
        self.window.cursor += length;
    }

    /// Consumes the next `length` bytes as a frame.
    fn cut(&mut self, length: usize, kind: FrameKind, is_unfinished: bool) -> Frame {
        let start = self.window.cursor;
        let rest = self.window.rest();
        let (kind, place) = match self.dropped.take() {
            Some((prefix, place)) => (FrameKind::TooLarge(prefix), place),
            None if length > self.max_bytes => {
                (FrameKind::TooLarge(rest[..length.min(KEPT_BYTES)].into()), self.place)
            }
            None => (kind, self.place),
        };
        // Where any bytes are a message, a cut end is one too, and what comes later is the next.
        // Only the end of a compressed stream that was cut is known to be no message.
        let is_cut_off = is_unfinished && self.window.error.is_some();
        let kind = if is_cut_off && self.input_kind == InputKind::Bytes {
            FrameKind::Fault(CUT_OFF.into())
        } else {
            kind
        };
        let is_final = self.input_kind == InputKind::Bytes && length > 0 && !is_cut_off;
        let is_unfinished = is_unfinished && !is_final;
        self.place.follows_word =
            !is_final && rest[..length].last().copied().is_some_and(is_literal_byte);
        self.consume(length);
        self.phase = Phase::Between;
        self.place.has_begun = true;
        Frame {
            range: start..start + length,
            line: place.lines + 1,
            column: place.column,
            kind,
            is_unfinished,
        }
    }

    /// The next frame, if what is read shows where it ends.
    #[inline]
    fn frame(&mut self) -> Option<Frame> {
        loop {
            let is_all = self.window.is_at_end;
            let frame = match self.phase {
                Phase::Between => self.between()?,
                Phase::Comment => {
                    let end = line_end(self.window.rest());
                    self.consume(end.unwrap_or(self.window.rest().len()));
                    self.phase = (end.is_some() || is_all).then_some(Phase::Between)?;
                    None
                }
                Phase::Value(ref mut framer) => {
                    match framer.advance(self.window.rest(), is_all && self.window.error.is_none())
                    {
                        Verdict::Complete(length) => self.complete(length)?,
                        Verdict::Broken(at) => self.broken(Some(at), None),
                        Verdict::NeedsMore if is_all => self.broken(None, None),
                        Verdict::NeedsMore => return None,
                    }
                }
                Phase::Broken(broken) => Some(self.recover(broken)?),
            };
            if frame.is_some() {
                return frame;
            }
        }
    }

    /// Takes each line from `{` to `}` that another `{` line follows. No value can go on from one to
    /// the other, so the line need not be read. (One can if that `}` ends a comment, and is then
    /// rejected.)
    fn plain_lines(&mut self, frames: &mut Vec<Frame>) {
        let mut rest = self.window.rest();
        let place = &mut self.place;
        if place.list.is_some()
            || !matches!(self.phase, Phase::Between)
            || place.follows_cr && rest.starts_with(b"\n")
        {
            return;
        }
        let end = self.window.cursor + rest.len();
        let before = frames.len();
        let mut line = place.lines + 1;
        while frames.len() < self.most_frames
            && let Some(text) = next_line(rest)
            && let Some(length) = line_end(text).filter(|&length| length <= self.max_bytes)
            && text[length - 1] == b'}'
            && next_line(&text[length..]).is_some()
        {
            let start = end - text.len();
            line += 1;
            frames.push(Frame {
                range: start..start + length,
                line,
                column: 0,
                kind: FrameKind::Line,
                is_unfinished: false,
            });
            rest = &text[length..];
        }
        let Some(last) = frames[before..].last() else { return };
        self.window.cursor = last.range.end;
        *place = Place {
            lines: line - 1,
            column: last.range.len(),
            follows_cr: false,
            follows_word: false,
            follows_element: false,
            value_line: line,
            has_begun: true,
            ..*place
        };
    }
}

/// What follows the line end that a text starts with, if that starts with `{`.
#[inline(always)]
fn next_line(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'\n', b'{', ..] => Some(&text[1..]),
        [b'\r', b'\n', b'{', ..] => Some(&text[2..]),
        _ => None,
    }
}
