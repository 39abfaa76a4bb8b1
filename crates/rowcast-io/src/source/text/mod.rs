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

use rowcast::decode::{Format, JsonReader, Label, Labelled};
use rowcast::{Context, Plan, Reject, Timestamp};

pub use input::Input;
pub(crate) use splitter::Splitter;

use crate::model::{Charset, Checkpoint, Content, Error, Form, Message, Result, Text};
use crate::system::now;

/// How inputs are read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// What they are to a policy that does not say. With `None`, a file's extension says it.
    pub format: Option<Format>,
    /// Where nothing says it, a format that describes itself is known by its content.
    pub detects_format: bool,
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
        Self {
            format: None,
            detects_format: false,
            charset: None,
            max_message_bytes,
            topic: None,
            now: None,
        }
    }
}

impl Reading {
    /// With the encoding that a plan's policies name, unless it has one itself.
    pub(crate) fn for_plan(&self, plan: &Plan) -> Self {
        let stated = plan.encoding().filter(|_| self.format != Some(Format::Recording));
        Self { charset: self.charset.or_else(|| stated?.parse().ok()), ..self.clone() }
    }

    pub(crate) fn label(&self, input: &Input) -> Label {
        let label = self.format.map_or_else(|| Label::of_file_name(&input.name()), Label::from);
        if self.detects_format && self.format != Some(Format::Json) {
            label.detecting()
        } else {
            label
        }
    }

    pub(crate) fn form(&self) -> Form {
        Form { charset: self.charset, is_verbatim: false }
    }

    /// Whether the clock gives its messages their receive time.
    pub(crate) fn follows_clock(&self) -> bool {
        self.now.is_none() && self.format != Some(Format::Recording)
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
            label: splitter.label().clone(),
            charset: splitter.undecoded,
            max_message_bytes: self.max_message_bytes,
            is_repaired: block.is_repaired,
            is_first: block.offset <= splitter.preamble(),
        }));
        let message = Message {
            topic: self.topic.as_deref().map(Into::into),
            offset: block.offset,
            ..Message::new(origin, content, block.text, self.now.unwrap_or_else(now))
        };
        Ok(Some((message, block.checkpoint)))
    }

    /// Gives `each` every payload of an input with its context, or why there is none, after its line if
    /// it has one. This is for code that looks at messages itself.
    ///
    /// # Errors
    /// If the input cannot be read, or `each` fails.
    pub fn for_each_payload(
        &self,
        input: &Input,
        plan: &Plan,
        mut each: impl FnMut(Option<u64>, Found<'_>) -> Result<()>,
    ) -> Result<()> {
        let reading = self.for_plan(plan);
        let mut splitter =
            Splitter::open(input, &reading, reading.form(), None, plan, Arc::default())?;
        let mut reader = JsonReader::new(plan.input_kind());
        let origin = input.name().into();
        while let Some((message, _)) = reading.next_message(&mut splitter, &origin)? {
            let label = &message.label();
            for whole in message.frames() {
                for frame in Splitter::values_in(&message.bytes, whole, &mut reader) {
                    let line = Some(frame.line).filter(|&line| line > 0);
                    let offset = message.offset + frame.range.start as u64;
                    match message.payload(&frame, plan.input_kind()) {
                        Ok(bytes) => each(
                            line,
                            Ok((Labelled { bytes: &bytes, label, offset }, message.context())),
                        )?,
                        Err((reject, _)) => each(line, Err(reject))?,
                    }
                }
            }
        }
        Ok(())
    }
}

type Found<'a> = std::result::Result<(Labelled<'a>, Context<'a>), Reject>;
