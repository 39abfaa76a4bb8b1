//! Raw messages on disk, from their acknowledgement until every destination has their rows.
//!
//! An offset counts bytes, and each segment file is named by that of its start. A new spool starts at
//! a random offset, so that one which a store remembers from another spool falls outside it.

mod reader;
mod record;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};

use bytes::Bytes;
use prometheus_client::metrics::gauge::Gauge;

pub(crate) use reader::SpoolReader;
pub(crate) use record::encode;

use crate::model::{Error, Result};
use crate::system::{disk, locked};

const FOLDER: &str = "_rowcast.spool";
const SEGMENT_BYTES: u64 = 16 << 20;
/// Each run starts this far on, past any offset that a store may have in an end that was cut off.
const GAP: u64 = 1 << 32;

/// With room to grow, and within what SQL's integers hold.
pub(super) fn random_offset() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2)
}

pub(crate) struct Spool {
    folder: PathBuf,
    limit: u64,
    extent: Mutex<Extent>,
    has_grown: Condvar,
    /// The last segment, if this run has begun it.
    tail: Mutex<Option<(File, u64)>>,
    backlog: Gauge,
}

struct Extent {
    segments: VecDeque<Range<u64>>,
    /// Where the next message goes.
    end: u64,
    /// One for each destination.
    cursors: Vec<Cursor>,
    is_closed: bool,
}

#[derive(Clone, Default)]
struct Cursor {
    /// Its destination has all before this.
    committed: u64,
    /// The spool is full, so the destination is to commit what it holds.
    is_pressed: bool,
}

impl Extent {
    fn bytes_after(&self, offset: u64) -> u64 {
        let after = |segment: &Range<u64>| segment.end.saturating_sub(segment.start.max(offset));
        self.segments.iter().map(after).sum()
    }

    /// All before this is stored everywhere.
    fn released(&self) -> u64 {
        self.cursors.iter().map(|cursor| cursor.committed).min().unwrap_or(0)
    }

    fn backlog(&self) -> u64 {
        self.bytes_after(self.released())
    }
}

impl Spool {
    pub fn is_in(state: &Path) -> bool {
        state.join(FOLDER).is_dir()
    }

    /// For so many readers. `backlog` follows the bytes that some destination lacks.
    pub fn open(state: &Path, readers: usize, limit: u64, backlog: Gauge) -> Result<Self> {
        let folder = state.join(FOLDER);
        let segments = segments_in(&folder).map_err(|error| Error::io("use", &folder, error))?;
        let end = segments.back().map_or_else(random_offset, |last| last.end + GAP);
        let cursors = vec![Cursor::default(); readers];
        let extent = Extent { segments, end, cursors, is_closed: false };
        backlog.set(extent.backlog() as i64);
        Ok(Self {
            folder,
            limit,
            extent: Mutex::new(extent),
            has_grown: Condvar::new(),
            tail: Mutex::new(None),
            backlog,
        })
    }

    /// How far a reader's destination has come, if it lacks anything.
    pub fn waiting_at(&self, reader: usize) -> Option<u64> {
        let extent = locked(&self.extent);
        Some(extent.cursors[reader].committed).filter(|&offset| extent.bytes_after(offset) > 0)
    }

    /// Makes all of some records durable, or none.
    pub fn append(&self, records: &[u8]) -> Result<()> {
        let mut tail = locked(&self.tail);
        let extent = locked(&self.extent);
        let backlog = extent.backlog();
        let end = extent.end;
        drop(extent);
        let written = if backlog > 0 && backlog + records.len() as u64 > self.limit {
            let message =
                format!("the spool has its {} bytes, so no message is acknowledged", self.limit);
            Err(Error::new(message, "mend the destination, or raise --spool-size"))
        } else {
            self.write(&mut tail, records, end)
                .map_err(|error| Error::io("write to", &self.folder, error))
        };
        let mut extent = locked(&self.extent);
        match written {
            Ok(start) => {
                extent.segments.pop_back_if(|last| last.start == start);
                extent.end += records.len() as u64;
                let segment = start..extent.end;
                extent.segments.push_back(segment);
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
        written.map(drop)
    }

    /// Gives the start of the segment that it has written to.
    fn write(&self, tail: &mut Option<(File, u64)>, records: &[u8], end: u64) -> io::Result<u64> {
        tail.take_if(|(_, start)| end - *start >= SEGMENT_BYTES.min(self.limit / 4).max(1));
        let (file, start) = match tail {
            Some(open) => open,
            none => {
                let file = File::create(segment_path(&self.folder, end))?;
                disk::sync_folder(&self.folder)?;
                none.insert((file, end))
            }
        };
        file.seek(SeekFrom::Start(end - *start))?;
        let written = file.write_all(records).and_then(|()| file.sync_data());
        if written.is_err() {
            // What was refused must not be found after a restart.
            _ = file.set_len(end - *start);
        }
        written.map(|()| *start)
    }

    /// Deletes the segments that are stored everywhere, but leaves at least so many.
    fn trim(&self, extent: &mut Extent, least: usize) {
        let released = extent.released();
        while extent.segments.len() > least
            && let Some(first) = extent.segments.pop_front_if(|first| first.end <= released)
        {
            // One that stays goes at the next start.
            _ = fs::remove_file(segment_path(&self.folder, first.start));
        }
        self.backlog.set(extent.backlog() as i64);
    }

    /// Says that no more will come.
    pub fn close(&self) {
        locked(&self.extent).is_closed = true;
        self.has_grown.notify_all();
    }

    /// Removes it if it is stored to its end. Gives the bytes that stay.
    pub fn remove_if_stored(&self) -> u64 {
        let mut extent = locked(&self.extent);
        if extent.backlog() == 0 {
            self.trim(&mut extent, 0);
            _ = fs::remove_dir(&self.folder);
        }
        extent.backlog()
    }
}

fn segment_path(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("_rowcast.{start:020}"))
}

fn segments_in(folder: &Path) -> io::Result<VecDeque<Range<u64>>> {
    disk::make_folder(folder)?;
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let start = name.to_str().and_then(|name| name.strip_prefix("_rowcast.")?.parse().ok());
        if let Some(start) = start.filter(|start| *start <= i64::MAX as u64) {
            segments.push(start..start + entry.metadata()?.len());
        }
    }
    segments.sort_by_key(|segment| segment.start);
    if let Some(last) = segments.last_mut() {
        last.end = last.start + cut_torn_end(&segment_path(folder, last.start))?;
    }
    Ok(segments.into())
}

/// Cuts off a record that a crash left half written, and so was never acknowledged. Gives the file's
/// length.
fn cut_torn_end(path: &Path) -> io::Result<u64> {
    let mut rest = Bytes::from(fs::read(path)?);
    let length = rest.len();
    while record::decode(&mut rest).is_some() {}
    // More after a bad record means damage, which reading reports.
    let is_torn = record::stated_length(&rest).is_none_or(|stated| stated >= rest.len())
        || rest.iter().all(|&byte| byte == 0);
    let sound = if is_torn { length - rest.len() } else { length } as u64;
    File::options().write(true).open(path)?.set_len(sound)?;
    Ok(sound)
}
