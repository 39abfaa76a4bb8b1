//! From the text of files and pipes to frames.
//!
//! A `stream` gives an input's text, and the `splitter` cuts it with the `framer`'s help.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod checks;
mod framer;
mod inflate;
mod input;
mod splitter;
pub(crate) mod stream;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use rowcast::decode::{Decoder, Document, Format, InputKind};
use rowcast::{Reject, Timestamp};

pub use input::Input;
pub(crate) use splitter::Splitter;

use crate::model::{Charset, Checkpoint, Content, Error, Form, Message, Result, Text};
use crate::system::now;

/// How inputs are read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// What their values are.
    pub format: Format,
    /// Their encoding, where it is not UTF-8 and no byte order mark names it.
    pub charset: Option<Charset>,
    /// A message over this size is rejected.
    pub max_message_bytes: usize,
    /// The topic of messages that carry none.
    pub topic: Option<String>,
    /// The receive time of messages that carry none. With `None`, the clock is read.
    pub now: Option<Timestamp>,
}

impl Default for Reading {
    fn default() -> Self {
        let max_message_bytes = 64 << 20;
        Self { format: Format::Json, charset: None, max_message_bytes, topic: None, now: None }
    }
}

impl Reading {
    pub(crate) fn form(&self) -> Form {
        Form { charset: self.charset, is_verbatim: false }
    }

    /// Whether the clock gives its messages their receive time.
    pub(crate) fn follows_clock(&self) -> bool {
        self.now.is_none() && self.format == Format::Json
    }

    /// The next block of an input as a message, with the checkpoint after it.
    pub(crate) fn next_message(
        &self,
        splitter: &mut Splitter,
        origin: &Arc<str>,
    ) -> Result<Option<(Message, Checkpoint)>> {
        let Some(block) = splitter.next_block().map_err(Error::of_input)? else { return Ok(None) };
        let content = Content::Text(Box::new(Text {
            frames: block.frames,
            format: self.format,
            charset: splitter.undecoded,
            max_message_bytes: self.max_message_bytes,
            is_repaired: block.is_repaired,
            is_first: block.offset == 0,
        }));
        let message = Message {
            topic: self.topic.as_deref().map(Into::into),
            offset: block.offset,
            ..Message::new(origin, content, block.text, self.now.unwrap_or_else(now))
        };
        Ok(Some((message, block.checkpoint)))
    }

    /// Gives `each` the line of every message of an input, with its document or why it has none.
    /// This is for code that looks at messages itself.
    ///
    /// # Errors
    /// If the input cannot be read, or `each` fails.
    pub fn for_each_document(
        &self,
        input: &Input,
        input_kind: InputKind,
        mut each: impl FnMut(u64, std::result::Result<Document<'_>, Reject>) -> Result<()>,
    ) -> Result<()> {
        let mut splitter =
            Splitter::open(input, self, self.form(), None, input_kind, Arc::default())?;
        let mut decoder = Decoder::new(input_kind);
        let origin = input.name().into();
        while let Some((message, _)) = self.next_message(&mut splitter, &origin)? {
            for line in message.frames() {
                for frame in Splitter::values_in(&message.bytes, line, &mut decoder) {
                    match message.payload(&frame, input_kind) {
                        Ok(payload) => each(
                            frame.line,
                            decoder.decode(&payload, self.format, &message.context()),
                        )?,
                        Err((reject, _)) => each(frame.line, Err(reject))?,
                    }
                }
            }
        }
        Ok(())
    }
}
