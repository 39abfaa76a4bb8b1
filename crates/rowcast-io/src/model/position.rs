//! How far a source has come.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Checkpoint, Sample};

/// Where a source is after a chunk. The commit of the chunk's rows records it.
#[derive(Clone, Debug, Default)]
pub(crate) enum Position {
    /// The source cannot be read again.
    #[default]
    None,
    File(FilePosition),
    /// The next offset of each stream that has moved.
    Offsets(Vec<(Stream, u64)>),
}

#[derive(Clone, Debug)]
pub(crate) struct FilePosition {
    /// Its place in the ledger.
    pub load: usize,
    pub checkpoint: Checkpoint,
    /// The file's length and hash, once it is read to its end.
    pub end: Option<(u64, u64)>,
    /// Those that are new since the last chunk, and how many messages all so far are of.
    pub samples: Vec<Sample>,
    pub messages: u64,
}

/// A sequence of messages whose offsets grow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stream {
    /// The spool with this name.
    Spool(Arc<str>),
    /// A partition, which the members of a group may take from each other.
    #[cfg(feature = "kafka")]
    Partition(Arc<str>),
    /// The times, in microseconds, at which the clock has closed this service's windows.
    Clock(Arc<str>),
}

impl Stream {
    /// What a store calls its offset.
    pub fn key(&self) -> String {
        match self {
            Self::Spool(service) => format!("spool of {service}"),
            #[cfg(feature = "kafka")]
            Self::Partition(name) => format!("offset of {name}"),

            Self::Clock(service) => format!("clock of {service}"),
        }
    }
}

/// What a store already has of a stream that is read again: all from the messages that end at or before
/// an offset.
#[derive(Debug, Default)]
pub(crate) struct Floor {
    /// Of the catalog, which has the rejects, and of each database that is not named below.
    pub catalog: u64,
    /// Those that committed just before a kill, and so are ahead.
    pub databases: HashMap<String, u64>,
}

impl Floor {
    pub fn of(&self, database: &str) -> u64 {
        self.databases.get(database).copied().unwrap_or(self.catalog)
    }

    pub fn highest(&self) -> u64 {
        self.databases.values().copied().fold(self.catalog, u64::max)
    }
}
