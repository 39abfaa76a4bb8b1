//! An input's text: inflated, decoded, and with one kind of line end.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use super::Input;
use super::inflate::Inflated;
use crate::model::{Charset, Error, Form, Result};

pub(crate) type Stream = Box<dyn Read + Send>;
/// Tells from an input's first bytes whether it is no text, and is to be left as it is.
pub(crate) type IsBinary<'b> = &'b dyn Fn(&[u8]) -> bool;

/// An open input.
pub(crate) struct Opened {
    pub stream: Stream,
    pub is_compressed: bool,
    pub is_binary: bool,
}

pub(super) struct ReadWith<F>(pub F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for ReadWith<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer)
    }
}

pub(super) fn open(
    input: &Input,
    form: Form,
    scratch: Option<&Path>,
    is_binary: IsBinary<'_>,
    bytes_read: Arc<AtomicU64>,
) -> Result<Opened> {
    let unreadable = |error| Error::io("read", input.name(), error);

    let mut raw: Stream = match &input.path {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None => Box::new(io::stdin()),
    };
    let counted = Box::new(ReadWith(move |buffer: &mut [u8]| {
        raw.read(buffer).inspect(|&count| _ = bytes_read.fetch_add(count as u64, Ordering::Relaxed))
    }));
    decoded(counted, &input.name(), form, scratch, is_binary)
}

/// With a `scratch` folder, what is compressed waits there until its checksum is verified.
pub(crate) fn decoded(
    raw: Stream,
    name: &str,
    form: Form,
    scratch: Option<&Path>,
    is_binary: IsBinary<'_>,
) -> Result<Opened> {
    let unreadable = |error| Error::io("read", name, error);
    let refuse = |what: &str, help: &str| Err(Error::new(format!("{name} is {what}"), help));
    let (magic, raw) = peek(raw);
    let (inflated, is_compressed) = match magic.as_slice() {
        [0x1f, 0x8b, ..] => (Inflated::gzip(raw).into_stream(scratch), true),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            (Inflated::zstd(raw).map_err(unreadable)?.into_stream(scratch), true)
        }
        b"PK\x03\x04" | b"\xfd7zX" | b"7z\xbc\xaf" | [b'B', b'Z', b'h', b'1'..=b'9'] => {
            return refuse(
                "packed in a way that rowcast does not read",
                "unpack it first, or use gzip or zstd",
            );
        }
        _ => (raw, false),
    };
    let (start, mut stream) = peek(inflated);
    if is_binary(&start) {
        return Ok(Opened { stream, is_compressed, is_binary: true });
    }
    let encoding = match (start.as_slice(), form.charset) {
        (
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] | [1..=0x7f, 0, 0, 0] | [0, 0, 0, b'{' | b'['],
            _,
        ) => {
            return refuse("UTF-32", "convert it first: iconv -f UTF-32 -t UTF-8");
        }
        ([0xef, 0xbb, 0xbf, ..], _) => UTF_8,
        ([0xff, 0xfe, ..], _) => UTF_16LE,
        ([0xfe, 0xff, ..], _) => UTF_16BE,
        (_, Some(Charset(named))) => named,
        ([1..=0x7f, 0, 1..=0x7f, 0], None) => {
            return refuse("UTF-16 with no byte order mark", "pass --encoding utf-16le");
        }
        ([0, 1..=0x7f, 0, 1..=0x7f], None) => {
            return refuse("UTF-16 with no byte order mark", "pass --encoding utf-16be");
        }
        _ => UTF_8,
    };
    if encoding != UTF_8 {
        let decoder = Some(encoding.new_decoder_with_bom_removal());
        stream = Box::new(Decoded { stream, decoder, ready: Cursor::default() });
    } else if start.starts_with(b"\xef\xbb\xbf") && !form.is_verbatim {
        stream.read_exact(&mut [0; 3]).map_err(unreadable)?;
    }
    if !form.is_verbatim {
        stream = Box::new(LineFeeds { stream, follows_cr: false });
    }
    Ok(Opened { stream, is_compressed, is_binary: false })
}

/// The first four bytes, or those of a shorter first line, and the stream with them put back.
fn peek(mut stream: Stream) -> (Vec<u8>, Stream) {
    let mut start = Vec::new();
    let mut byte = [0];
    while start.len() < 4 && !(start.len() > 1 && start.ends_with(b"\n")) {
        match stream.read(&mut byte) {
            Ok(0) => return (start.clone(), Box::new(Cursor::new(start))),
            Ok(_) => start.push(byte[0]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => {
                let mut error = Some(error);
                let failing = ReadWith(move |_: &mut [u8]| error.take().map_or(Ok(0), Err));
                return (start.clone(), Box::new(Cursor::new(start).chain(failing)));
            }
        }
    }
    (start.clone(), Box::new(Cursor::new(start).chain(stream)))
}

/// Makes each line end a line feed, so that a file is the same text however it was saved.
struct LineFeeds {
    stream: Stream,
    follows_cr: bool,
}

impl Read for LineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.stream.read(buffer)?;
            let mut read = 0;
            let mut written = 0;
            while read < count {
                read += usize::from(std::mem::take(&mut self.follows_cr) && buffer[read] == b'\n');
                let cr = memchr::memchr(b'\r', &buffer[read..count]);
                let length = cr.map_or(count - read, |at| at + 1);
                if read > written {
                    buffer.copy_within(read..read + length, written);
                }
                read += length;
                written += length;
                if cr.is_some() {
                    buffer[written - 1] = b'\n';
                    self.follows_cr = true;
                }
            }
            if written > 0 || count == 0 {
                return Ok(written);
            }
        }
    }
}

/// Decodes to UTF-8. What is malformed becomes a byte that is no UTF-8, so that its message is
/// rejected, where the usual U+FFFD would pass for data.
struct Decoded {
    stream: Stream,
    decoder: Option<Decoder>,
    ready: Cursor<Vec<u8>>,
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() as usize == self.ready.get_ref().len() {
            let Some(decoder) = &mut self.decoder else { break };
            let mut raw = [0; 1 << 15];
            let mut piece = [0; 1 << 12];
            let mut text = Vec::new();
            let count = self.stream.read(&mut raw)?;
            let mut rest = &raw[..count];
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut piece, count == 0);
                text.extend_from_slice(&piece[..written]);
                rest = &rest[read..];
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => text.push(0xff),
                }
            }
            if count == 0 {
                self.decoder = None;
            }
            self.ready = Cursor::new(text);
        }
        self.ready.read(buffer)
    }
}
