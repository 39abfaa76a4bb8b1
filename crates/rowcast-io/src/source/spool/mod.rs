//! Raw messages on disk, from their arrival until every destination has their rows.
//!
//! An offset counts bytes, and each segment file is named by that of its start. A new spool starts at
//! a random offset, so that one which a store remembers from another spool falls outside it.

mod reader;
mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use reader::SpoolReader;

use crate::model::{Content, Error, Message, Receipt, Result};
use crate::system::{disk, locked};
use segment::{Segment, Version};

/// A service's, in its state folder.
#[cfg(feature = "live")]
pub(crate) const FOLDER: &str = "_rowcast.spool";
/// Mostly enough for what a record has beside its payload, so that a large one is not moved.
const FIELDS_BYTES: usize = 512;

pub(crate) const SEGMENT_BYTES: u64 = 4 << 20;
/// Each run starts this far on, past any offset that a store may have in an end that was cut off.
const GAP: u64 = 1 << 32;

/// With room to grow, and within what SQL's integers hold.
fn random_offset() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2)
}

/// What a spool tells its owner.
#[cfg_attr(not(feature = "live"), expect(dead_code))]
pub(crate) enum Event {
    /// So many bytes are not yet in every destination.
    Backlog(u64),
    Damage,
}

pub(crate) struct Spool {
    folder: PathBuf,
    limit: u64,
    extent: Mutex<Extent>,
    has_grown: Condvar,
    has_advanced: Condvar,
    /// The last segment, if this run has begun it.
    tail: Mutex<Option<(File, Segment)>>,
    tell: Box<dyn Fn(Event) + Send + Sync>,
}

struct Extent {
    segments: VecDeque<Segment>,
    /// Where the next message goes.
    end: u64,
    /// One for each destination.
    cursors: Vec<Cursor>,
    /// All from here on stays, whatever the destinations have.
    pinned: u64,
    /// For the first reader to fill, by the offset after their message.
    receipts: Vec<(u64, Arc<Mutex<Receipt>>)>,
    is_closed: bool,
    /// When the readers are to stop, even if there is more.
    deadline: Option<Instant>,
}

#[derive(Clone, Default)]
struct Cursor {
    /// Its destination has all before this.
    committed: u64,
    /// It has given all before this.
    read: u64,
    /// The spool is full, so the destination is to commit what it holds.
    is_pressed: bool,
    is_failing: bool,
    /// Its job has ended. What it lacks stays, and does not count against the limit.
    is_gone: bool,
}

impl Extent {
    fn bytes_after(&self, offset: u64) -> u64 {
        let after = |segment: &Segment| segment.end.saturating_sub(segment.start.max(offset));
        self.segments.iter().map(after).sum()
    }

    fn first(&self) -> u64 {
        self.segments.front().map_or(self.end, |segment| segment.start)
    }

    /// Where a reader that has all before `stored` goes on.
    fn resume(&self, stored: Option<u64>) -> u64 {
        stored.filter(|at| (self.first()..=self.end).contains(at)).unwrap_or(self.first())
    }

    fn segment_after(&self, offset: u64) -> Option<Segment> {
        self.segments.iter().find(|segment| segment.end > offset.max(segment.start)).copied()
    }

    /// All before this is stored everywhere.
    fn released(&self) -> u64 {
        self.cursors.iter().map(|cursor| cursor.committed).min().unwrap_or(0)
    }

    fn behind(&self, offset: impl Fn(&Cursor) -> u64) -> u64 {
        let present = self.cursors.iter().filter(|cursor| !cursor.is_gone);
        present.map(offset).min().map_or(0, |offset| self.bytes_after(offset))
    }

    fn backlog(&self) -> u64 {
        self.bytes_after(self.released())
    }
}

impl Spool {
    /// Whether a folder has a spool that may hold messages.
    pub fn is_in(folder: &Path) -> bool {
        Segment::list(folder).is_ok_and(|segments| segments.iter().any(|one| one.end > one.start))
    }

    /// For so many readers.
    pub fn open(
        folder: &Path,
        readers: usize,
        limit: u64,
        tell: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let unusable = |error| Error::io("use", folder, error);
        disk::make_private_folder(folder).map_err(unusable)?;
        let mut segments = Segment::list(folder).map_err(unusable)?;
        if let Some(last) = segments.last_mut() {
            last.cut_torn_end(folder).map_err(unusable)?;
        }
        let extent = Extent {
            end: segments.last().map_or_else(random_offset, |last| last.end + GAP),
            segments: segments.into(),
            cursors: vec![Cursor::default(); readers],
            pinned: u64::MAX,
            receipts: Vec::new(),
            is_closed: false,
            deadline: None,
        };
        tell(Event::Backlog(extent.backlog()));
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            limit,
            extent: Mutex::new(extent),
            has_grown: Condvar::new(),
            has_advanced: Condvar::new(),
            tail: Mutex::new(None),
            tell: Box::new(tell),
        }))
    }

    /// Adds all of some messages, or none. With `syncs` they outlast a power cut, and not just a kill.
    /// The first reader fills the receipt of each that has one. Gives the offset after them.
    pub fn append(&self, messages: &[Message], syncs: bool) -> Result<u64> {
        let mut tail = locked(&self.tail);
        let extent = locked(&self.extent);
        let backlog = extent.behind(|cursor| cursor.committed);
        let end = extent.end;
        drop(extent);
        if messages.is_empty() {
            return Ok(end);
        }
        let mut records =
            Vec::with_capacity(messages.iter().map(|message| message.size() + FIELDS_BYTES).sum());
        let mut receipts = Vec::new();
        for message in messages {
            segment::put(message, end + records.len() as u64, &mut records);
            receipts.extend(message.reply.clone().map(|reply| (end + records.len() as u64, reply)));
        }
        let syncs = syncs && messages.iter().any(|one| !matches!(one.content, Content::Note));
        let written = if backlog > 0 && backlog + records.len() as u64 > self.limit {
            let message =
                format!("the spool has its {} bytes, so no message is acknowledged", self.limit);
            Err(Error::new(message, "mend the destination, or raise --spool-size"))
        } else {
            self.write(&mut tail, &records, end, syncs)
                .map_err(|error| Error::io("write to", &self.folder, error))
        };
        let mut extent = locked(&self.extent);
        match written {
            Ok(segment) => {
                extent.segments.pop_back_if(|last| last.start == segment.start);
                extent.segments.push_back(segment);
                extent.end = segment.end;
                extent.receipts.extend(receipts);
                self.trim(&mut extent, 1);
                self.has_grown.notify_all();
            }
            // On a full disk, a segment that is stored to its end must make way.
            Err(_) if backlog == 0 => {
                *tail = None;
                self.trim(&mut extent, 0);
            }
            Err(_) => extent.cursors.iter_mut().for_each(|cursor| cursor.is_pressed = true),
        }
        written.map(|segment| segment.end)
    }

    /// Gives the segment that it has written to.
    fn write(
        &self,
        tail: &mut Option<(File, Segment)>,
        records: &[u8],
        end: u64,
        syncs: bool,
    ) -> io::Result<Segment> {
        tail.take_if(|(_, last)| end - last.start >= SEGMENT_BYTES.min(self.limit / 4).max(1));
        let (file, segment) = match tail {
            Some(open) => open,
            none => {
                let segment = Segment { start: end, end, version: Version::Two };
                let file = disk::open_private(&segment.path(&self.folder))?;
                disk::sync_folder(&self.folder)?;
                none.insert((file, segment))
            }
        };
        file.seek(SeekFrom::Start(end - segment.start))?;
        let written =
            file.write_all(records).and_then(|()| if syncs { file.sync_data() } else { Ok(()) });
        if written.is_err() {
            // What was refused must not be found after a restart.
            _ = file.set_len(end - segment.start);
        }
        written?;
        segment.end = end + records.len() as u64;
        Ok(*segment)
    }

    /// Deletes the segments that are stored everywhere, but leaves at least so many.
    fn trim(&self, extent: &mut Extent, least: usize) {
        let released = extent.released().min(extent.pinned);
        while extent.segments.len() > least
            && let Some(first) = extent.segments.pop_front_if(|first| first.end <= released)
        {
            // One that stays goes at the next start.
            _ = fs::remove_file(first.path(&self.folder));
        }
        (self.tell)(Event::Backlog(extent.backlog()));
    }

    fn wait_while(&self, patience: Duration, mut holds: impl FnMut(&Extent) -> bool) -> bool {
        let waited =
            self.has_advanced
                .wait_timeout_while(locked(&self.extent), patience, |extent| holds(extent));
        waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Waits until no reader has more than so many bytes to read.
    pub fn wait_for_readers(&self, most_unread: u64) {
        let is_behind = |extent: &Extent| extent.behind(|cursor| cursor.read) > most_unread;
        while self.wait_while(Duration::from_secs(60), is_behind) {}
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the job of every reader has ended.
    pub fn is_deserted(&self) -> bool {
        locked(&self.extent).cursors.iter().all(|cursor| cursor.is_gone)
    }

    /// Says that no more will come. After any `patience`, the readers leave the rest.
    pub fn close(&self, patience: Option<Duration>) {
        let mut extent = locked(&self.extent);
        extent.is_closed |= patience.is_none();
        extent.deadline = extent.deadline.or(patience.map(|patience| Instant::now() + patience));
        self.has_grown.notify_all();
    }

    /// Removes it if it is stored to its end. Gives the bytes that are not.
    pub fn remove_if_stored(&self) -> u64 {
        let mut extent = locked(&self.extent);
        if extent.backlog() == 0 {
            self.trim(&mut extent, 0);
            // A write that failed may have left an empty segment.
            for segment in Segment::list(&self.folder).into_iter().flatten() {
                if segment.end == segment.start {
                    _ = fs::remove_file(segment.path(&self.folder));
                }
            }
            _ = fs::remove_dir(&self.folder);
        }
        extent.backlog()
    }
}

#[cfg(feature = "live")]
impl Spool {
    /// How far a reader's destination has come, if it lacks anything.
    pub fn waiting_at(&self, reader: usize) -> Option<u64> {
        let extent = locked(&self.extent);
        Some(extent.cursors[reader].committed).filter(|&offset| extent.bytes_after(offset) > 0)
    }

    /// Tells whether the first destination has all before an offset within some time. One that has
    /// failed or been too slow is not waited for until it commits again.
    pub fn wait_until_stored(&self, offset: u64, patience: Duration) -> bool {
        let lacks = |extent: &Extent| extent.cursors[0].committed < offset;
        self.wait_while(patience, |extent| lacks(extent) && !extent.cursors[0].is_failing);
        let mut extent = locked(&self.extent);
        extent.receipts.clear();
        extent.cursors[0].is_failing |= lacks(&extent);
        !lacks(&extent)
    }

    /// Keeps all from an offset on, until this is called again.
    pub fn pin(&self, offset: u64) {
        let mut extent = locked(&self.extent);
        extent.pinned = offset;
        self.trim(&mut extent, 1);
    }

    /// Gives `each` the sound messages after an offset, and pins them. Gives where those start and end.
    pub fn scan(&self, after: Option<u64>, mut each: impl FnMut(Message)) -> Result<(u64, u64)> {
        let mut extent = locked(&self.extent);
        extent.pinned = extent.resume(after);
        let mut offset = extent.pinned;
        while let Some(segment) = extent.segment_after(offset) {
            offset = offset.max(segment.start);
            match segment.read(&self.folder, offset, usize::MAX) {
                Ok(segment::Stretch::Damage(bytes)) => offset += bytes.len() as u64,
                Ok(segment::Stretch::Messages(messages)) => {
                    offset = messages.last().map_or(offset, |last| last.offset);
                    messages.into_iter().for_each(&mut each);
                }
                Err(error) => return Err(Error::io("read", segment.path(&self.folder), error)),
            }
        }
        Ok((extent.pinned, extent.end))
    }
}
