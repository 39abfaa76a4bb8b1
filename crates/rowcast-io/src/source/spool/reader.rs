//! One destination's way through the spool.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use bytes::Bytes;

use super::{Spool, record, segment_path};
use crate::model::{Chunk, Error, Floor, Message, Position, Result, Stream};
use crate::source::{Next, Recovery, Source, Start};
use crate::system::{TICK, locked};

const READ_BYTES: u64 = 512 << 10;

/// It ends when the spool is closed, and read to its end.
pub(crate) struct SpoolReader {
    spool: Arc<Spool>,
    /// The place of its cursor.
    index: usize,
    stream: Stream,
    service: String,
    /// After what it has given.
    offset: u64,
    floor: Option<Arc<Floor>>,
}

impl SpoolReader {
    /// The store knows its offset by `name`, and its open windows by `service`.
    pub fn new(spool: &Arc<Spool>, index: usize, name: &str, service: &str) -> Self {
        let stream = Stream::Spool(name.into());
        Self {
            spool: Arc::clone(spool),
            index,
            stream,
            service: service.to_owned(),
            offset: 0,
            floor: None,
        }
    }

    fn release(&self, offset: u64) {
        let mut extent = locked(&self.spool.extent);
        extent.cursors[self.index].committed = offset;
        self.spool.trim(&mut extent, 1);
    }

    /// The next messages of a segment. What is damaged is set aside, and passed over.
    fn read(&mut self, segment: Range<u64>) -> Result<Vec<Message>> {
        let path = segment_path(&self.spool.folder, segment.start);
        let start = self.offset.max(segment.start);
        let left = segment.end - start;
        let read = |most: u64| -> io::Result<Bytes> {
            let mut file = File::open(&path)?;
            let mut bytes = Vec::with_capacity(most.min(left) as usize);
            file.seek(SeekFrom::Start(start - segment.start))?;
            file.take(most.min(left)).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        let whole = read(READ_BYTES).and_then(|bytes| match record::stated_length(&bytes) {
            Some(length) if length as u64 > READ_BYTES => read(length as u64),
            _ => Ok(bytes),
        });
        let mut bytes = whole.map_err(|error| Error::io("read", &path, error))?;
        let end = start + bytes.len() as u64;
        let mut messages = Vec::new();
        while let Some(message) = record::decode(&mut bytes) {
            self.offset = end - bytes.len() as u64;
            messages.push(Message { offset: self.offset, floor: self.floor.clone(), ..message });
        }
        if messages.is_empty() {
            let aside = self.spool.folder.join(format!("damaged-{start}"));
            let copied = read(left).and_then(|bytes| fs::write(&aside, bytes));
            copied.map_err(|error| Error::io("write", &aside, error))?;
            self.offset = segment.end;
            let help = format!("check the disk; they are kept in {}", aside.display());
            tracing::warn!(help, "{left} bytes of the spool are damaged, and give no rows");
        }
        Ok(messages)
    }
}

impl Source for SpoolReader {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        let stored = store.offset(&self.stream)?;
        let extent = locked(&self.spool.extent);
        let first = extent.segments.front().map_or(extent.end, |segment| segment.start);
        self.offset = stored.filter(|at| (first..=extent.end).contains(at)).unwrap_or(first);
        drop(extent);
        self.release(self.offset);
        self.floor = store.floor(&self.stream, Some(self.offset));
        Ok(Start::live(&self.service))
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        let spool = Arc::clone(&self.spool);
        let waited = spool.has_grown.wait_timeout_while(locked(&spool.extent), TICK, |extent| {
            extent.bytes_after(self.offset) == 0 && !extent.is_closed
        });
        let mut extent = waited.unwrap_or_else(PoisonError::into_inner).0;
        let is_unread = |segment: &&Range<u64>| segment.end > self.offset.max(segment.start);
        let segment = extent.segments.iter().find(is_unread).cloned();
        let committed = extent.cursors[self.index].committed;
        let held = extent.bytes_after(committed) - extent.bytes_after(self.offset);
        let is_pressed =
            segment.is_none() && std::mem::take(&mut extent.cursors[self.index].is_pressed);
        let needs_commit = held > spool.limit / 2 || held > 0 && is_pressed;
        let is_closed = extent.is_closed;
        drop(extent);
        let messages = match segment {
            _ if needs_commit => Vec::new(),
            Some(segment) => self.read(segment)?,
            None if is_closed => return Ok(Next::End),
            None => return Ok(Next::Idle),
        };
        let position = Position::Offsets(vec![(self.stream.clone(), self.offset)]);
        Ok(Next::Chunk(Chunk { messages, position, needs_commit, ..Chunk::default() }))
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        for (_, offset) in offsets.iter().filter(|(stream, _)| *stream == self.stream) {
            self.release(*offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use rowcast::Timestamp;

    use super::*;
    use crate::model::{Content, Routing};

    const RECORD_BYTES: u64 = 134;

    fn open(state: &Path, limit: u64) -> Arc<Spool> {
        Arc::new(Spool::open(state, 1, limit, Default::default()).unwrap())
    }

    fn append(spool: &Spool, numbers: &[u8]) -> Result<()> {
        let mut records = Vec::new();
        for &number in numbers {
            let received = Timestamp::from_micros(number.into());
            let message = Message {
                topic: Some("t".into()),
                routing: Routing { dbms: None, table: Some(String::new()) },
                ..Message::new(&"".into(), Content::Body, vec![number; 100].into(), received)
            };
            record::encode(&message, &mut records);
        }
        spool.append(&records)
    }

    /// The number of each message after an offset.
    fn read(spool: &Arc<Spool>, offset: u64) -> Vec<u8> {
        let mut reader = SpoolReader { offset, ..SpoolReader::new(spool, 0, "", "") };
        let mut numbers = Vec::new();
        reader.release(offset);
        while let Next::Chunk(chunk) = reader.next().unwrap() {
            for message in chunk.messages {
                assert_eq!(message.bytes, vec![message.received.as_micros() as u8; 100]);
                assert_eq!(message.routing.table.as_deref(), Some(""));
                numbers.push(message.bytes[0]);
            }
            reader.release(reader.offset);
        }
        numbers
    }

    #[test]
    fn it_is_bounded_and_survives_a_torn_end() {
        let state = tempfile::tempdir().unwrap();
        let spool = open(state.path(), 1000);
        let taken = (0..20).take_while(|&number| append(&spool, &[number]).is_ok()).count();
        assert_eq!(taken as u64, 1000 / RECORD_BYTES);
        let segments = locked(&spool.extent).segments.clone();
        let last = segment_path(&spool.folder, segments.back().unwrap().start);
        File::options().append(true).open(last).unwrap().write_all(&[90, 0, 0, 0, 1]).unwrap();

        let spool = open(state.path(), 2000);
        append(&spool, &[7]).unwrap();
        assert_eq!(read(&spool, segments[0].start + 2 * RECORD_BYTES), [2, 3, 4, 5, 6, 7]);
        assert!(!segment_path(&spool.folder, segments[0].start).exists());
    }

    #[test]
    fn damage_is_set_aside_and_passed_over() {
        let state = tempfile::tempdir().unwrap();
        let spool = open(state.path(), 1 << 20);
        append(&spool, &[1, 2]).unwrap();
        let start = locked(&spool.extent).segments[0].start;
        let path = segment_path(&spool.folder, start);
        let mut bytes = fs::read(&path).unwrap();
        bytes[50] ^= 1;
        fs::write(&path, &bytes).unwrap();
        let spool = open(state.path(), 1 << 20);
        append(&spool, &[3]).unwrap();
        assert_eq!(read(&spool, start), [3]);
        assert_eq!(fs::read(spool.folder.join(format!("damaged-{start}"))).unwrap(), bytes);
    }
}
