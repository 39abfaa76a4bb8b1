//! Messages, as sources give them.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashSet;
use rowcast::decode::{Format, InputKind, Label};
use rowcast::{Code, Context, Plan, Reject, Timestamp};

use super::{
    Charset, Coverage, Floor, Frame, FrameKind, Position, Receipt, Replay, StoredReject, Tag,
};

/// What a source gives at once. It is mapped by one worker, and committed whole.
#[derive(Clone, Default)]
pub(crate) struct Chunk {
    pub messages: Vec<Message>,
    pub position: Position,
    /// Rejects that these messages settle: each one's id, and what takes its place.
    pub settled: Vec<(i64, Option<StoredReject>)>,
    /// The source cannot hold more until what it has given is committed.
    pub needs_commit: bool,
    /// What the store holds of its file, if anything.
    pub coverage: Option<Arc<Coverage>>,
}

/// How large a sink wants the chunks of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChunkSize {
    /// No more messages than this.
    AtMost(usize),
    /// So many times the usual size.
    Times(usize),
}

impl From<Message> for Chunk {
    fn from(message: Message) -> Self {
        Self { messages: vec![message], ..Self::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Message {
    pub bytes: Bytes,
    pub content: Content,
    /// A file's name, or what stands for one.
    pub origin: Arc<str>,
    pub topic: Option<Arc<str>>,
    pub received: Timestamp,
    /// That time is only when it was read from a file or a pipe.
    pub is_load_time: bool,
    /// The JSON that `@record` reads.
    pub record: Option<Arc<str>>,
    pub routing: Routing,
    /// In its stream, the offset after it; for a text, that of its first byte.
    pub offset: u64,
    /// What the store has of that stream already.
    pub floor: Option<Arc<Floor>>,
    /// Gets what became of it, if its sender waits to hear that.
    pub reply: Option<Arc<Mutex<Receipt>>>,
    /// What tells it when its sender sends it again.
    pub tag: Option<Tag>,
}

/// How a message's bytes are read.
#[derive(Clone)]
pub(crate) enum Content {
    Payload(Format),
    /// The start of a payload that was over the size limit.
    Truncated,
    /// Any number of messages, as in a file.
    Body(Label),
    /// A part of a file or a pipe.
    Text(Box<Text>),
    Replayed(Box<Replayed>),
    /// No message: the windows that are over at the receive time close.
    Tick,
    /// No message: all windows close.
    Finish,
    /// No message: only its tag is for the spool.
    Note,
}

#[derive(Clone)]
pub(crate) struct Text {
    pub frames: Vec<Frame>,
    pub label: Label,
    /// A single-byte encoding, which is left for each frame to be decoded from.
    pub charset: Option<Charset>,
    pub max_message_bytes: usize,
    /// A list of messages had a comment or a trailing comma.
    pub is_repaired: bool,
    /// It starts its input.
    pub is_first: bool,
}

impl Text {
    /// Whether its frames are JSON values, and no other format's records.
    pub fn is_json(&self) -> bool {
        matches!(self.label.format, Format::Json | Format::Recording)
    }
}

/// A reject that is mapped again.
#[derive(Clone)]
pub(crate) struct Replayed {
    pub stored: StoredReject,
    pub plan: Plan,
    pub settings: Arc<Replay>,
    /// Those of the rows that a killed replay has stored.
    pub marks: Arc<HashSet<String>>,
}

/// Where a request asks its rows to go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routing {
    /// In place of the policies' database.
    pub dbms: Option<String>,
    /// In place of their table.
    pub table: Option<String>,
}

/// Where a message came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The input's name.
    pub file: &'a str,
    /// From 1.
    pub line: Option<u64>,
    /// From 1, where a fault has one.
    pub column: Option<usize>,
    /// The message's topic.
    pub topic: Option<&'a str>,
}

impl Message {
    pub fn new(origin: &Arc<str>, content: Content, bytes: Bytes, received: Timestamp) -> Self {
        Self {
            is_load_time: matches!(content, Content::Text(_)),
            record: None,
            bytes,
            content,
            origin: Arc::clone(origin),
            topic: None,
            received,
            routing: Routing::default(),
            offset: 0,
            floor: None,
            reply: None,
            tag: None,
        }
    }

    #[inline]
    pub fn context(&self) -> Context<'_> {
        let context = Context::at(self.received);
        let context = if self.is_load_time { context.loaded() } else { context };
        let context = self.record.as_deref().map_or(context, |record| context.with_record(record));
        self.topic.as_deref().map_or(context, |topic| context.with_topic(topic))
    }

    /// Only a text has any.
    pub fn frames(&self) -> &[Frame] {
        if let Content::Text(text) = &self.content { &text.frames } else { &[] }
    }

    /// How much input it stands for.
    pub fn size(&self) -> usize {
        match &self.content {
            Content::Text(text) => text.frames.last().map_or(0, |last| last.range.end),
            _ => self.bytes.len(),
        }
    }

    /// That of the payload in each of its frames, unless it is a body that is cut into JSON values.
    pub fn label(&self) -> Cow<'_, Label> {
        match &self.content {
            Content::Payload(format) => Cow::Owned((*format).into()),
            Content::Body(label) => Cow::Borrowed(label),
            Content::Text(text) => Cow::Borrowed(&text.label),
            _ => Cow::default(),
        }
    }

    /// The offset in its stream at which one of its frames ends.
    #[inline]
    pub fn end_of(&self, frame: &Frame) -> u64 {
        match self.content {
            Content::Text(_) => self.offset + frame.range.end as u64,
            _ => self.offset,
        }
    }

    /// The same as a mark of its file.
    #[inline]
    pub fn mark_of(&self, frame: &Frame) -> u64 {
        2 * self.end_of(frame) + u64::from(matches!(self.content, Content::Finish))
    }

    /// The payload in one of its frames; or why there is none, with what there is to keep.
    pub fn payload<'m>(
        &'m self,
        frame: &'m Frame,
        input_kind: InputKind,
    ) -> Result<Cow<'m, [u8]>, (Reject, &'m [u8])> {
        let bytes = &self.bytes[frame.range.clone()];
        let is_any_payload =
            input_kind == InputKind::Bytes && !bytes.is_empty() && !frame.is_unfinished;
        match (&frame.kind, &self.content) {
            (FrameKind::Fault(fault), content) if !is_any_payload => {
                let help = match content {
                    Content::Text(_) => "mend the file, or wait until it is written whole",
                    _ => "mend the body, and send what it lacked",
                };
                let code = match content {
                    Content::Text(text) if !text.is_json() => Code::InvalidPayload,
                    _ => Code::InvalidJson,
                };
                Err((Reject::new(code, &**fault, help), bytes))
            }
            (FrameKind::TooLarge(start), Content::Text(text)) => {
                let limit = text.max_message_bytes;
                let message = format!("the message is over the limit of {limit} bytes");
                let help = "raise it with --max-message-size; a store takes a file once, so give \
                            it this message in another";
                Err((Reject::new(Code::TooLarge, message, help), start))
            }
            (_, Content::Truncated) => {
                let message = "the message is over the size limit, and only its start is kept";
                let help = "raise it with --max-message-size";
                Err((Reject::new(Code::TooLarge, message, help), bytes))
            }
            (_, Content::Text(text)) => {
                let decoded = text.charset.and_then(|charset| charset.decode(bytes));
                Ok(decoded.map_or(bytes.into(), Cow::Owned))
            }
            _ => Ok(bytes.into()),
        }
    }
}
