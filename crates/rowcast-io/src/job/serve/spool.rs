//! Raw messages on disk, from their acknowledgement until their rows are durable.
//!
//! A position counts bytes from the first that was ever spooled, and each file is named by that of
//! its start. A record is its length, its xxh3, and then the message.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use rowcast::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::sink::disk;
use crate::source::live::{Form, Message};

const HEADER: usize = 12;
const FILE_BYTES: u64 = 16 << 20;
const READ_BYTES: u64 = 512 << 10;
const ABSENT: u32 = u32::MAX;

pub(super) struct Spool {
    folder: PathBuf,
    pub limit: u64,
    extent: Mutex<Extent>,
    has_grown: Condvar,
}

struct Extent {
    /// Where each file starts.
    starts: VecDeque<u64>,
    /// All before this is stored.
    released: u64,
    end: u64,
    is_closed: bool,
    needs_room: bool,
}

fn encode(message: &Message, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, HEADER);
    out.put_u8(message.form as u8);
    out.put_i64_le(message.received.as_micros());
    for text in [&message.topic].into_iter().chain(&message.routing) {
        out.put_u32_le(text.as_ref().map_or(ABSENT, |text| text.len() as u32));
        out.put(text.as_deref().unwrap_or_default().as_bytes());
    }
    out.put(&message.bytes[..]);
    let (mut header, body) = out[start..].split_at_mut(HEADER);
    header.put_u32_le(body.len() as u32);
    header.put_u64_le(xxh3_64(body));
}

/// Takes the first record, if it is whole and sound.
fn decode(bytes: &mut Bytes) -> Option<Message> {
    let mut rest = bytes.clone();
    let (length, hash) = (rest.try_get_u32_le().ok()? as usize, rest.try_get_u64_le().ok()?);
    let mut body = (length <= rest.len())
        .then(|| rest.split_to(length))
        .filter(|body| xxh3_64(body) == hash)?;
    let form = *[Form::Payload, Form::Body, Form::Cut].get(usize::from(body.try_get_u8().ok()?))?;
    let received = Timestamp::from_micros(body.try_get_i64_le().ok()?);
    let mut text = || match body.try_get_u32_le().ok()? {
        ABSENT => Some(None),
        length => (length as usize <= body.len())
            .then(|| String::from_utf8(body.split_to(length as usize).into()).ok()),
    };
    let (topic, routing) = (text()?, [text()?, text()?]);
    *bytes = rest;
    Some(Message { form, bytes: body, topic, received, routing, place: None })
}

impl Spool {
    pub fn is_in(state: &Path) -> bool {
        state.join("_rowcast.spool").is_dir()
    }

    /// `released` is the position that the store has committed.
    pub fn open(state: &Path, released: u64, limit: u64) -> Result<Self> {
        let folder = state.join("_rowcast.spool");
        let names = disk::make_folder(&folder)
            .and_then(|()| fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>());
        let names = names.map_err(|error| Error::io("use", &folder, error))?;
        let mut starts: Vec<u64> = names
            .iter()
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("_rowcast.")?.parse().ok())
            .collect();
        starts.sort_unstable();
        let released = released.max(starts.first().copied().unwrap_or(0));
        let extent = Mutex::new(Extent {
            starts: starts.clone().into(),
            released,
            end: released,
            is_closed: false,
            needs_room: false,
        });
        let spool = Self { folder, limit, extent, has_grown: Condvar::new() };
        if let Some(&last) = starts.last() {
            spool.extent().end = released.max(
                last + spool
                    .mend(last)
                    .map_err(|error| Error::io("use", spool.path(last), error))?,
            );
        }
        spool.release(released);
        Ok(spool)
    }

    /// Cuts off a record that a crash left half written, and so was never acknowledged. Gives the
    /// file's length.
    fn mend(&self, start: u64) -> io::Result<u64> {
        let mut rest = Bytes::from(fs::read(self.path(start))?);
        let length = rest.len();
        while decode(&mut rest).is_some() {}
        let stated = rest.clone().try_get_u32_le().map_or(usize::MAX, |length| length as usize);
        // More after a bad record means damage, which reading reports.
        let is_torn =
            stated.saturating_add(HEADER) >= rest.len() || rest.iter().all(|&byte| byte == 0);
        let sound = if is_torn { length - rest.len() } else { length } as u64;
        File::options().write(true).open(self.path(start))?.set_len(sound).map(|()| sound)
    }

    fn path(&self, start: u64) -> PathBuf {
        self.folder.join(format!("_rowcast.{start:020}"))
    }

    fn extent(&self) -> MutexGuard<'_, Extent> {
        self.extent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From the first message that is not stored to the end.
    pub fn span(&self) -> std::ops::Range<u64> {
        let extent = self.extent();
        extent.released..extent.end
    }

    pub fn length(&self) -> u64 {
        let span = self.span();
        span.end - span.start
    }

    pub fn is_closed(&self) -> bool {
        self.extent().is_closed
    }

    /// Asks that what it holds be stored now, though no file is full.
    pub fn ask_for_room(&self) {
        self.extent().needs_room = true;
    }

    pub fn take_need_for_room(&self) -> bool {
        std::mem::take(&mut self.extent().needs_room)
    }

    /// Says that no more will come.
    pub fn close(&self) {
        self.extent().is_closed = true;
        self.has_grown.notify_all();
    }

    /// Drops what lies before a position.
    pub fn release(&self, position: u64) {
        let mut extent = self.extent();
        extent.released = extent.released.max(position);
        while extent.starts.get(1).is_some_and(|&next| next <= position) {
            // One that stays goes at the next start.
            _ = extent.starts.pop_front().map(|start| fs::remove_file(self.path(start)));
        }
    }

    /// Removes all of a spool that is stored to its end.
    pub fn remove(&self) {
        self.extent().starts.iter().for_each(|&start| _ = fs::remove_file(self.path(start)));
        _ = fs::remove_dir(&self.folder);
    }

    /// The next messages, for which it waits a while. Moves `position` past them. What is damaged is
    /// set aside, passed over, and given as an error.
    pub fn read(&self, position: &mut u64, patience: Duration) -> Result<Vec<Message>> {
        let waited = self.has_grown.wait_timeout_while(self.extent(), patience, |own| {
            own.end <= *position && !own.is_closed
        });
        let extent = waited.unwrap_or_else(PoisonError::into_inner).0;
        let next = extent.starts.partition_point(|&start| start <= *position);
        let (start, end) = (
            next.checked_sub(1).map(|own| extent.starts[own]),
            extent.starts.get(next).copied().unwrap_or(extent.end),
        );
        drop(extent);
        let Some(start) = start.filter(|_| *position < end) else { return Ok(Vec::new()) };
        let (path, left) = (self.path(start), end - *position);
        let read = |most: u64| -> io::Result<Bytes> {
            let (mut file, mut bytes) =
                (File::open(&path)?, Vec::with_capacity(most.min(left) as usize));
            file.seek(SeekFrom::Start(*position - start))?;
            file.take(most.min(left)).read_to_end(&mut bytes).map(|_| bytes.into())
        };
        let whole = read(READ_BYTES).and_then(|bytes| {
            match bytes.clone().try_get_u32_le().map(|length| u64::from(length) + HEADER as u64) {
                Ok(length) if length > READ_BYTES => read(length),
                _ => Ok(bytes),
            }
        });
        let mut bytes = whole.map_err(|error| Error::io("read", &path, error))?;
        let (length, messages) =
            (bytes.len(), Vec::from_iter(std::iter::from_fn(|| decode(&mut bytes))));
        if !messages.is_empty() {
            *position += (length - bytes.len()) as u64;
            return Ok(messages);
        }
        let aside = self.folder.join(format!("damaged-{position}"));
        read(left)
            .and_then(|bytes| fs::write(&aside, bytes))
            .map_err(|error| Error::io("write", &aside, error))?;
        *position = end;
        Err(Error::new(
            format!("{left} bytes of the spool are damaged, and give no rows"),
            format!("check the disk; they are kept in {}", aside.display()),
        ))
    }
}

/// The one that adds to a spool.
pub(super) struct Appender<'s> {
    spool: &'s Spool,
    /// The last file and its start. Each run begins a new one.
    file: Option<(File, u64)>,
}

impl<'s> Appender<'s> {
    pub fn new(spool: &'s Spool) -> Self {
        Self { spool, file: None }
    }

    /// Makes all of the messages durable, or none. `false` if the spool is full.
    pub fn append<'m>(&mut self, messages: impl Iterator<Item = &'m Message>) -> Result<bool> {
        let (mut bytes, span) = (Vec::new(), self.spool.span());
        messages.for_each(|message| encode(message, &mut bytes));
        if !span.is_empty() && span.end - span.start + bytes.len() as u64 > self.spool.limit {
            return Ok(false);
        }
        if let Err(error) = self.write(&bytes, span.end) {
            // On a full disk, a file that is stored to its end must make way.
            self.file.take_if(|_| span.is_empty());
            return Err(Error::io("write to", &self.spool.folder, error));
        }
        self.spool.extent().end += bytes.len() as u64;
        self.spool.has_grown.notify_all();
        Ok(true)
    }

    fn write(&mut self, bytes: &[u8], end: u64) -> io::Result<()> {
        self.file.take_if(|(_, start)| end - *start >= FILE_BYTES.min(self.spool.limit / 4).max(1));
        let (file, start) = match &mut self.file {
            Some(open) => open,
            none => {
                let file = File::create(self.spool.path(end))?;
                disk::sync_folder(&self.spool.folder)?;
                let mut extent = self.spool.extent();
                extent.starts.retain(|&start| start != end);
                extent.starts.push_back(end);
                let released = extent.released;
                drop(extent);
                self.spool.release(released);
                none.insert((file, end))
            }
        };
        file.seek(SeekFrom::Start(end - *start))?;
        // What was refused must not be found after a restart.
        file.write_all(bytes)
            .and_then(|()| file.sync_data())
            .inspect_err(|_| _ = file.set_len(end - *start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(n: u8) -> Message {
        let (bytes, received) = (vec![n; 100].into(), Timestamp::from_micros(n.into()));
        Message {
            form: Form::Body,
            bytes,
            topic: Some("t".into()),
            received,
            routing: [None, Some(String::new())],
            place: None,
        }
    }

    fn all(spool: &Spool) -> Vec<Message> {
        let mut position = spool.span().start;
        std::iter::from_fn(|| {
            spool.read(&mut position, Duration::ZERO).ok().filter(|some| !some.is_empty())
        })
        .flatten()
        .collect()
    }

    #[test]
    fn it_is_bounded_and_survives_a_torn_end() {
        let state = tempfile::tempdir().unwrap();
        let spool = Spool::open(state.path(), 0, 1000).unwrap();
        let mut appender = Appender::new(&spool);
        let taken = (0..20).take_while(|&n| appender.append([message(n)].iter()).unwrap()).count();
        assert_eq!(taken, 1000 / 134);
        let last = spool.path(*spool.extent().starts.back().unwrap());
        File::options().append(true).open(last).unwrap().write_all(&[90, 0, 0, 0, 1]).unwrap();

        let spool = Spool::open(state.path(), 2 * 134, 1000).unwrap();
        assert!(Appender::new(&spool).append([message(7)].iter()).unwrap());
        assert_eq!(all(&spool), Vec::from_iter((2..8).map(message)));
        assert!(!spool.path(0).exists());
    }

    #[test]
    fn damage_is_set_aside_and_told() {
        let state = tempfile::tempdir().unwrap();
        let spool = Spool::open(state.path(), 0, 1 << 20).unwrap();
        Appender::new(&spool).append([message(1), message(2)].iter()).unwrap();
        let mut bytes = fs::read(spool.path(0)).unwrap();
        bytes[50] ^= 1;
        fs::write(spool.path(0), &bytes).unwrap();
        let spool = Spool::open(state.path(), 0, 1 << 20).unwrap();
        assert!(
            spool
                .read(&mut 0, Duration::ZERO)
                .unwrap_err()
                .to_string()
                .contains("268 bytes of the spool are damaged")
        );
        assert_eq!(fs::read(spool.folder.join("damaged-0")).unwrap(), bytes);
    }
}
