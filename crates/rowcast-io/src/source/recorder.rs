//! Writes what arrives as `--input-format mqtt` reads it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rowcast::Plan;
use rowcast::decode::{JsonReader, Label, is_json};
use rowcast::text::write_string;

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
                        write_line(&mut text, message, &bytes[frame.range], None);
                    }
                }
                Content::Body(label) if *label != Label::default() => {
                    write_line(&mut text, message, bytes, Some(label))
                }
                _ => write_line(&mut text, message, bytes, None),
            }
        }
        if let Err(error) = file.write_all(&text) {
            self.file = None;
            let help = "the recording has ended, and the service goes on";
            Error::io("write", &self.path, error).warn(help);
        }
    }
}

fn write_line(text: &mut Vec<u8>, message: &Message, payload: &[u8], label: Option<&Label>) {
    _ = write!(text, r#"{{"tst":"{}","#, message.received);
    if let Some(topic) = &message.topic {
        text.extend(br#""topic":"#);
        write_string(text, topic);
        text.push(b',');
    }
    if let Some(record) = &message.record {
        _ = write!(text, r#""record":{record},"#);
    }
    if let Some(label) = label {
        _ = write!(text, r#""label":{label},"#);
    }
    let is_control = |c: char| c.is_ascii_control() && !c.is_ascii_whitespace();
    match str::from_utf8(payload).ok().filter(|payload| !payload.contains(is_control)) {
        Some(payload) => {
            text.extend(br#""payload":"#);
            write_string(text, payload);
        }
        None => _ = write!(text, r#""payload_base64":"{}""#, STANDARD.encode(payload)),
    }
    text.extend(b"}\n");
}
