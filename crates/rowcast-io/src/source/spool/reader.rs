//! One destination's way through the spool.

use std::io::Write;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use super::segment::{Segment, Stretch};
use super::{Event, Spool};
use crate::model::{Chunk, Content, Error, Floor, Message, Position, Result, Stream};
use crate::source::{Next, Recovery, Source, Start};
use crate::system::{TICK, disk, locked};

/// It ends when the spool is closed, and read to its end.
pub(crate) struct SpoolReader {
    spool: Arc<Spool>,
    /// The place of its cursor.
    index: usize,
    stream: Stream,
    start: Start,
    /// The most in a chunk.
    pub most_messages: usize,
    /// After what it has read.
    offset: u64,
    /// The position of its last chunk. Only notes lie between that and `offset`.
    given: u64,
    floor: Option<Arc<Floor>>,
}

impl SpoolReader {
    /// The store knows its offset by `name`.
    pub fn new(spool: &Arc<Spool>, index: usize, name: &str, start: Start) -> Self {
        Self {
            spool: Arc::clone(spool),
            index,
            stream: Stream::Spool(name.into()),
            start,
            most_messages: usize::MAX,
            offset: 0,
            given: 0,
            floor: None,
        }
    }

    fn release(&self, offset: u64) {
        let mut extent = locked(&self.spool.extent);
        let cursor = &mut extent.cursors[self.index];
        cursor.committed = if offset == self.given { self.offset } else { offset };
        self.spool.trim(&mut extent, 1);
        self.spool.has_advanced.notify_all();
    }

    /// Notes that all which it has given is committed.
    pub fn release_all(&self) {
        self.release(self.given);
    }

    /// `None` if it has only passed notes or damage.
    fn step(&mut self) -> Result<Option<Next<Chunk>>> {
        let spool = Arc::clone(&self.spool);
        let waited = spool.has_grown.wait_timeout_while(locked(&spool.extent), TICK, |extent| {
            extent.segment_after(self.offset).is_none() && !extent.is_closed
        });
        let mut extent = waited.unwrap_or_else(PoisonError::into_inner).0;
        let segment = extent.segment_after(self.offset);
        let committed = extent.cursors[self.index].committed;
        let held = extent.bytes_after(committed) - extent.bytes_after(self.offset);
        let is_pressed =
            segment.is_none() && std::mem::take(&mut extent.cursors[self.index].is_pressed);
        let needs_commit = held > spool.limit / 2 || held > 0 && is_pressed;
        let is_closed = extent.is_closed;
        let is_late = extent.deadline.is_some_and(|deadline| deadline <= Instant::now());
        drop(extent);
        let messages = match segment {
            Some(_) if is_late => return Ok(Some(Next::Stopped)),
            _ if needs_commit => Vec::new(),
            Some(segment) => self.read(segment)?,
            None if is_closed => return Ok(Some(Next::End)),
            None => return Ok(Some(Next::Idle)),
        };
        // Notes are worth no commit.
        if messages.is_empty() && !needs_commit {
            if committed >= self.given {
                self.release_all();
            }
            return Ok(None);
        }
        self.given = self.offset;
        let position = Position::Offsets(vec![(self.stream.clone(), self.offset)]);
        Ok(Some(Next::Chunk(Chunk { messages, position, needs_commit, ..Chunk::default() })))
    }

    /// The next messages of a segment. Damage is set aside, and passed over.
    fn read(&mut self, segment: Segment) -> Result<Vec<Message>> {
        let folder = &self.spool.folder;
        let start = self.offset.max(segment.start);
        let read = segment.read(folder, start, self.most_messages);
        let mut messages =
            match read.map_err(|error| Error::io("read", segment.path(folder), error))? {
                Stretch::Messages(messages) => messages,
                Stretch::Damage(bytes) => {
                    self.set_aside(start, &bytes);
                    self.offset = start + bytes.len() as u64;
                    return Ok(Vec::new());
                }
            };
        let mut extent = locked(&self.spool.extent);
        for message in &mut messages {
            self.offset = message.offset;
            message.floor.clone_from(&self.floor);
            // It stays, since the message is read again after a failure or a reload.
            let place = extent.receipts.binary_search_by_key(&message.offset, |(end, _)| *end);
            message.reply = place.ok().map(|place| Arc::clone(&extent.receipts[place].1));
            // A text's offset is that of its first byte, and its bytes end the record.
            if matches!(message.content, Content::Text(_)) {
                message.offset -= message.bytes.len() as u64;
            }
        }
        extent.cursors[self.index].read = self.offset;
        self.spool.has_advanced.notify_all();
        messages.retain(|message| !matches!(message.content, Content::Note));
        Ok(messages)
    }

    /// The file shows other readers, and later starts, that this has been said.
    fn set_aside(&self, offset: u64, bytes: &[u8]) {
        let _one_at_a_time = locked(&self.spool.extent);
        let aside = self.spool.folder.with_file_name(format!("_rowcast.damaged-{offset}"));
        if aside.exists() {
            return;
        }
        let help = match disk::open_private(&aside).and_then(|mut file| file.write_all(bytes)) {
            Ok(()) => format!("check the disk; they are kept in {}", aside.display()),
            Err(_) => "check the disk".to_owned(),
        };
        tracing::warn!(help, "{} bytes of the spool are damaged, and give no rows", bytes.len());
        (self.spool.tell)(Event::Damage);
    }
}

impl Source for SpoolReader {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        let stored = store.offset(&self.stream)?;
        let mut extent = locked(&self.spool.extent);
        self.offset = extent.resume(stored);
        self.given = self.offset;
        extent.cursors[self.index].read = self.offset;
        let end = extent.end;
        drop(extent);
        self.release_all();
        self.floor = store.floor(&self.stream, self.offset..=end);
        Ok(self.start.clone())
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        loop {
            if let Some(next) = self.step()? {
                return Ok(next);
            }
        }
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        for (_, offset) in offsets.iter().filter(|(stream, _)| *stream == self.stream) {
            locked(&self.spool.extent).cursors[self.index].is_failing = false;
            self.release(*offset);
        }
    }

    fn pause(&mut self, _: &Error, time: Duration) {
        locked(&self.spool.extent).cursors[self.index].is_failing = true;
        self.spool.has_advanced.notify_all();
        std::thread::sleep(time);
    }
}

impl Drop for SpoolReader {
    fn drop(&mut self) {
        let cursor = &mut locked(&self.spool.extent).cursors[self.index];
        cursor.is_gone = true;
        cursor.is_failing = true;
        self.spool.has_advanced.notify_all();
    }
}
