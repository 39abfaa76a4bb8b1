//! Writes what arrives as `--input-format mqtt` reads it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rowcast::decode::InputKind;
use rowcast::internal::Reader;
use rowcast::text::write_string;

use super::Context;
use super::mapping::split;
use crate::error::{Error, Result};
use crate::source::live::{Form, Message};

pub(super) struct Recorder {
    path: PathBuf,
    /// `None` after a failure, which would leave a gap.
    file: Option<File>,
    reader: Reader,
}

impl Recorder {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| Error::io("write", path, error))?;
        Ok(Self { path: path.to_owned(), file: Some(file), reader: Reader::default() })
    }

    pub fn add(&mut self, messages: &[&Message], context: &Context) {
        let (Some(file), mut units, mut text) = (&mut self.file, Vec::new(), Vec::new()) else {
            return;
        };
        let input_kind = context.policies().plan.input_kind();
        for message in messages {
            // A payload is kept as it came.
            split(
                message,
                if message.form == Form::Body { input_kind } else { InputKind::Bytes },
                &mut self.reader,
                &mut units,
            );
        }
        for unit in units {
            _ = write!(text, r#"{{"tst":"{}","#, unit.of.received);
            if let Some(topic) = &unit.of.topic {
                text.extend(br#""topic":"#);
                write_string(&mut text, topic);
                text.push(b',');
            }
            text.extend(br#""payload":""#);
            // Bytes that are no UTF-8 stay, so that they are a reject when they are read too.
            for chunk in unit.bytes.utf8_chunks() {
                let quote = text.len();
                write_string(&mut text, chunk.valid());
                text.remove(quote);
                text.pop();
                text.extend(chunk.invalid());
            }
            text.extend(b"\"}\n");
        }
        if let Err(error) = file.write_all(&text) {
            self.file = None;
            context.log.setback(&Error::new(
                Error::io("write", &self.path, error).to_string(),
                "the recording has ended, and the service goes on",
            ));
        }
    }
}
