//! Has the drivers of a process take turns at large messages, so that together they need about as much
//! memory as one.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rowcast::limits;

use crate::model::Chunk;
use crate::system::locked;

/// A chunk whose messages are all smaller than this takes no turn.
const LARGE_BYTES: usize = 256 << 10;
/// Each comma may stand for a row, as may a line's end or a byte that is no text.
const COMMA_BYTES: usize = 256;
/// A destination that hangs holds the others up no longer than this.
const PATIENCE: Duration = Duration::from_secs(20);

static RESERVED: Mutex<usize> = Mutex::new(0);
static HAS_SHRUNK: Condvar = Condvar::new();

/// Memory for one chunk, until this is dropped.
pub(super) struct Reservation(usize);

impl Reservation {
    /// Waits until there is room. `None` for a chunk of small messages.
    pub fn for_chunk(chunk: &Chunk) -> Option<Self> {
        let sizes = chunk.messages.iter().map(|message| match message.frames() {
            _ if message.size() < LARGE_BYTES => 0,
            [] => message.size(),
            frames => frames.iter().map(|frame| frame.range.len()).max().unwrap_or(0),
        });
        sizes.max().filter(|&largest| largest >= LARGE_BYTES)?;
        let texts = chunk.messages.iter().map(|message| &message.bytes[..message.size()]);
        let may_part = |byte: &&u8| matches!(byte, b',' | ..b' ' | 0x80..);
        let bytes = texts
            .map(|text| 4 * text.len() + COMMA_BYTES * text.iter().filter(may_part).count())
            .sum();
        let is_full =
            |reserved: &mut usize| *reserved > 0 && *reserved + bytes > limits::memory_for(0) / 2;
        let waited = HAS_SHRUNK.wait_timeout_while(locked(&RESERVED), PATIENCE, is_full);
        *waited.unwrap_or_else(PoisonError::into_inner).0 += bytes;
        Some(Self(bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *locked(&RESERVED) -= self.0;
        HAS_SHRUNK.notify_all();
    }
}
