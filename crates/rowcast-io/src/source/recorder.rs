//! Writes what arrives as `--input-format mqtt` reads it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rowcast::Plan;
use rowcast::decode::{JsonReader, Label, is_json, write_recorded};

use super::text::Splitter;
use crate::model::{Content, Error, Message, Result};

pub(crate) struct Recorder {
    path: PathBuf,
    /// `None` after a failure, which would leave a gap.
    file: Option<File>,
    plan: Plan,
    reader: JsonReader,
}

impl Recorder {
    pub fn open(path: &Path, plan: &Plan) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = Some(file.map_err(|error| Error::io("write", path, error))?);
        let reader = JsonReader::new(plan.input_kind());
        Ok(Self { path: path.to_owned(), file, plan: plan.clone(), reader })
    }

    pub fn add<'m>(&mut self, messages: impl IntoIterator<Item = &'m Message>) {
        let Some(file) = &mut self.file else { return };
        let mut text = Vec::new();
        for message in messages {
            let bytes = &message.bytes;
            match &message.content {
                Content::Body(label)
                    if is_json(&self.plan, label, message.topic.as_deref(), bytes) =>
                {
                    for frame in
                        Splitter::values_of(bytes, self.plan.input_kind(), &mut self.reader)
                    {
                        write_recorded(&mut text, &bytes[frame.range], &message.context(), None);
                    }
                }
                Content::Body(label) if *label != Label::default() => {
                    write_recorded(&mut text, bytes, &message.context(), Some(label))
                }
                _ => write_recorded(&mut text, bytes, &message.context(), None),
            }
        }
        if let Err(error) = file.write_all(&text) {
            self.file = None;
            let help = "the recording has ended, and the service goes on";
            Error::io("write", &self.path, error).warn(help);
        }
    }
}
