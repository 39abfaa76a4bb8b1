//! Writes what arrives as `--input-format mqtt` reads it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rowcast::decode::{Decoder, InputKind};
use rowcast::text::write_string;

use super::text::Splitter;
use crate::model::{Content, Error, Message, Result};

pub(crate) struct Recorder {
    path: PathBuf,
    /// `None` after a failure, which would leave a gap.
    file: Option<File>,
    input_kind: InputKind,
    decoder: Decoder,
}

impl Recorder {
    pub fn open(path: &Path, input_kind: InputKind) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = Some(file.map_err(|error| Error::io("write", path, error))?);
        Ok(Self { path: path.to_owned(), file, input_kind, decoder: Decoder::new(input_kind) })
    }

    pub fn add<'m>(&mut self, messages: impl IntoIterator<Item = &'m Message>) {
        let Some(file) = &mut self.file else { return };
        let mut text = Vec::new();
        for message in messages {
            if matches!(message.content, Content::Body) {
                for frame in Splitter::values_of(&message.bytes, self.input_kind, &mut self.decoder)
                {
                    write_line(&mut text, message, &message.bytes[frame.range]);
                }
            } else {
                write_line(&mut text, message, &message.bytes);
            }
        }
        if let Err(error) = file.write_all(&text) {
            self.file = None;
            let help = "the recording has ended, and the service goes on";
            Error::io("write", &self.path, error).warn(help);
        }
    }
}

fn write_line(text: &mut Vec<u8>, message: &Message, payload: &[u8]) {
    _ = write!(text, r#"{{"tst":"{}","#, message.received);
    if let Some(topic) = &message.topic {
        text.extend(br#""topic":"#);
        write_string(text, topic);
        text.push(b',');
    }
    if let Some(record) = &message.record {
        _ = write!(text, r#""record":{record},"#);
    }
    text.extend(br#""payload":""#);
    // Bytes that are no UTF-8 stay, so that they are a reject when they are read too.
    for piece in payload.utf8_chunks() {
        let quote = text.len();
        write_string(text, piece.valid());
        text.remove(quote);
        text.pop();
        text.extend(piece.invalid());
    }
    text.extend(b"\"}\n");
}
