//! One file of the spool: records, each behind a header with which it can be checked and found again.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use twox_hash::XxHash3_64;

use super::record;
use crate::model::Message;

const PREFIX: &str = "_rowcast.";
const READ_BYTES: u64 = 512 << 10;

/// That of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    /// Its headers have no checksum of their own.
    One,
    Two,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub start: u64,
    pub end: u64,
    pub version: Version,
}

/// What is at an offset.
pub(super) enum Stretch {
    /// At least one, each with the offset after it.
    Messages(Vec<Message>),
    /// All up to the next sound record.
    Damage(Bytes),
}

/// The offset is in the checksum, so that a payload which holds a record is never taken for one.
fn header_checksum(length: u32, offset: u64) -> u32 {
    XxHash3_64::oneshot_with_seed(offset, &length.to_le_bytes()) as u32
}

/// Appends the record of a message that will be at `offset`.
pub(super) fn put(message: &Message, offset: u64, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, Version::Two.header_bytes());
    record::encode(message, out);
    let (mut header, body) = out[start..].split_at_mut(Version::Two.header_bytes());
    header.put_u32_le(body.len() as u32);
    header.put_u32_le(header_checksum(body.len() as u32, offset));
    header.put_u64_le(XxHash3_64::oneshot(body));
}

impl Version {
    fn header_bytes(self) -> usize {
        if self == Self::One { 12 } else { 16 }
    }

    /// The length and the hash that the record at `offset` says it has, unless its header is damaged.
    fn header(self, mut bytes: &[u8], offset: u64) -> Option<(usize, u64)> {
        let length = bytes.try_get_u32_le().ok()?;
        if self == Self::Two && bytes.try_get_u32_le().ok()? != header_checksum(length, offset) {
            return None;
        }
        Some((self.header_bytes() + length as usize, bytes.try_get_u64_le().ok()?))
    }

    /// The length of the record at `offset`, if it is whole and sound.
    fn sound_length(self, bytes: &[u8], offset: u64) -> Option<usize> {
        let (length, hash) = self.header(bytes, offset)?;
        (XxHash3_64::oneshot(bytes.get(self.header_bytes()..length)?) == hash).then_some(length)
    }

    /// Where the next sound record after a damaged one starts.
    fn next_sound(self, bytes: &[u8], offset: u64) -> Option<usize> {
        (1..bytes.len()).find(|&at| self.sound_length(&bytes[at..], offset + at as u64).is_some())
    }
}

impl Segment {
    /// Those in a folder, in order.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) else {
                continue;
            };
            let (start, version) =
                name.strip_suffix(".2").map_or((name, Version::One), |start| (start, Version::Two));
            if let Some(start) = start.parse().ok().filter(|start| *start <= i64::MAX as u64) {
                segments.push(Self { start, end: start + entry.metadata()?.len(), version });
            }
        }
        segments.sort_by_key(|segment| segment.start);
        Ok(segments)
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        let suffix = if self.version == Version::One { "" } else { ".2" };
        folder.join(format!("{PREFIX}{:020}{suffix}", self.start))
    }

    fn bytes(&self, folder: &Path, offset: u64, most: u64) -> io::Result<Bytes> {
        let most = most.min(self.end - offset);
        let mut file = File::open(self.path(folder))?;
        let mut bytes = Vec::with_capacity(most as usize);
        file.seek(SeekFrom::Start(offset - self.start))?;
        file.take(most).read_to_end(&mut bytes)?;
        // What was cut off the file since is damage like any other.
        bytes.resize(most as usize, 0);
        Ok(bytes.into())
    }

    /// Reads at an offset before its end, at most so many messages.
    pub fn read(&self, folder: &Path, start: u64, most: usize) -> io::Result<Stretch> {
        let mut bytes = self.bytes(folder, start, READ_BYTES)?;
        if let Some((length, _)) =
            self.version.header(&bytes, start).filter(|(length, _)| *length > bytes.len())
        {
            bytes = self.bytes(folder, start, length as u64)?;
        }
        let mut messages = Vec::new();
        let mut offset = start;
        while messages.len() < most
            && let Some(length) = self.version.sound_length(&bytes, offset)
            && let Some(message) =
                record::decode(bytes.slice(self.version.header_bytes()..length), self.version)
        {
            bytes.advance(length);
            offset += length as u64;
            messages.push(Message { offset, ..message });
        }
        if !messages.is_empty() {
            return Ok(Stretch::Messages(messages));
        }
        let rest = self.bytes(folder, start, u64::MAX)?;
        let length = self.version.next_sound(&rest, start).unwrap_or(rest.len());
        Ok(Stretch::Damage(rest.slice(..length)))
    }

    /// Cuts off a record that a crash left half written, and so was never acknowledged. What stays is
    /// made durable, since a repeat of it may be acknowledged now.
    pub fn cut_torn_end(&mut self, folder: &Path) -> io::Result<()> {
        let mut rest = self.bytes(folder, self.start, u64::MAX)?;
        let version = self.version;
        let end = self.end;
        let offset = |rest: &Bytes| end - rest.len() as u64;
        while let Some(length) = version
            .sound_length(&rest, offset(&rest))
            .or_else(|| version.next_sound(&rest, offset(&rest)))
        {
            rest.advance(length);
        }
        let is_short =
            version.header(&rest, offset(&rest)).is_some_and(|(length, _)| length > rest.len());
        if is_short || rest.len() < version.header_bytes() || rest.iter().all(|&byte| byte == 0) {
            self.end = offset(&rest);
        }
        let file = File::options().write(true).open(self.path(folder))?;
        file.set_len(self.end - self.start)?;
        file.sync_data()
    }
}
