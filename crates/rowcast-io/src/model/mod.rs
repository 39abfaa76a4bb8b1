//! Plain data, which sources, sinks and the driver pass to each other.

mod commit;
mod error;
mod frame;
mod ledger;
mod message;
mod position;
mod reject;
mod tally;

pub(crate) use commit::{Commit, DatabaseCommit, DatabaseRecords, OffsetStep, TableName};
pub(crate) use error::Result;
pub use error::{Error, ErrorKind};
pub use frame::Charset;
pub(crate) use frame::{Checkpoint, Frame, FrameKind, HEAD_BYTES, KEPT_BYTES, List, Place};
pub use ledger::Outcome;
pub(crate) use ledger::{Ledger, LoadRecord, LoadState, StoredLoad};
pub(crate) use message::{Chunk, ChunkSize, Content, Message, Replayed, Text};
pub use message::{Origin, Routing};
pub(crate) use position::{FilePosition, Floor, Position, Stream};
pub use reject::{Failure, RejectFilter, Replay, Stay, StoredReject};
pub(crate) use reject::{Scope, row_name};
pub(crate) use tally::Receipt;
pub use tally::Tally;
