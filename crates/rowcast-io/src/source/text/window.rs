//! The part of a stream that is in memory, and the hash of all before it.

use std::hash::Hasher;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::stream::Stream;
use crate::model::{Checkpoint, Frame, HEAD_BYTES, Place};
use crate::system::locked;

/// How much is read at once, and so about how much a worker maps at once.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

type BufferPool = Arc<Mutex<Vec<Vec<u8>>>>;

/// Some whole frames of an input, with their text.
pub(crate) struct Block {
    /// What the frames' ranges index.
    pub text: Bytes,
    /// Where `text` starts in the input.
    pub offset: u64,
    pub frames: Vec<Frame>,
    /// After the last frame that more input could not change.
    pub checkpoint: Checkpoint,
    /// A list of messages had a comment or a trailing comma.
    pub is_repaired: bool,
}

/// A buffer that goes back to its window when its block is done with.
struct PooledBuffer {
    buffer: Vec<u8>,
    /// The length of a buffer that is worth using again.
    usual_bytes: usize,
    pool: BufferPool,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if self.buffer.len() == self.usual_bytes {
            locked(&self.pool).push(std::mem::take(&mut self.buffer));
        }
    }
}

pub(super) struct Window {
    stream: Stream,
    /// A file is read until the buffer is full. A pipe may pause, so each read of it counts.
    pub is_file: bool,
    pub chunk_bytes: usize,
    buffer: Vec<u8>,
    filled: usize,
    /// The first byte that is not yet consumed.
    pub cursor: usize,
    /// Where the buffer starts in the stream.
    offset: u64,
    /// `None` where no checkpoint is kept.
    pub hasher: Option<XxHash3_64>,
    /// The bytes of the buffer that the hasher has had.
    hashed: usize,
    pub head: Vec<u8>,
    pub is_at_end: bool,
    /// What ended the stream early.
    pub error: Option<io::Error>,
    pool: BufferPool,
}

impl Window {
    pub fn new(stream: Stream, is_file: bool, capacity: usize) -> Self {
        Self {
            stream,
            is_file,
            chunk_bytes: CHUNK_BYTES,
            buffer: vec![0; capacity],
            filled: 0,
            cursor: 0,
            offset: 0,
            hasher: Some(XxHash3_64::new()),
            hashed: 0,
            head: Vec::new(),
            is_at_end: false,
            error: None,
            pool: BufferPool::default(),
        }
    }

    /// What is read and not yet consumed.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.cursor..self.filled]
    }

    pub fn position(&self) -> u64 {
        self.offset + self.cursor as u64
    }

    /// The hash of the stream up to this byte of the buffer.
    pub fn hash_to(&mut self, end: usize) -> u64 {
        let unhashed = &self.buffer[std::mem::replace(&mut self.hashed, end)..end];
        let Some(hasher) = &mut self.hasher else { return 0 };
        hasher.write(unhashed);
        hasher.finish()
    }

    pub fn checkpoint(&mut self, end: usize, place: Place) -> Checkpoint {
        let offset = self.offset + end as u64;
        let head = &self.head[..offset.min(HEAD_BYTES as u64) as usize];
        let head = (head.len(), XxHash3_64::oneshot(head));
        Checkpoint { offset, hash: self.hash_to(end), head, place, closes_windows: false }
    }

    /// For a file that has no whole message yet. It is known by the start of its unfinished one.
    pub fn start(&self) -> Checkpoint {
        Checkpoint {
            hash: XxHash3_64::oneshot(&[]),
            head: (self.head.len(), XxHash3_64::oneshot(&self.head)),
            ..Checkpoint::default()
        }
    }

    /// Forgets what is consumed, once the rest has been moved to the front.
    fn rebase(&mut self) {
        self.offset += self.cursor as u64;
        self.filled -= self.cursor;
        self.cursor = 0;
        self.hashed = 0;
    }

    /// Reads more.
    pub fn fill(&mut self) {
        if self.cursor > 0 {
            self.hash_to(self.cursor);
            self.buffer.copy_within(self.cursor..self.filled, 0);
            self.rebase();
        }
        if self.filled == self.buffer.len() {
            let more = CHUNK_BYTES.max(self.filled / 8);
            self.buffer.reserve_exact(more);
            self.buffer.resize(self.filled + more, 0);
        }
        while !self.is_at_end && self.filled < self.buffer.len() {
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.is_at_end = true,
                Ok(count) => {
                    let for_head = count.min(HEAD_BYTES - self.head.len());
                    self.head.extend_from_slice(&self.buffer[self.filled..][..for_head]);
                    self.filled += count;
                    if !self.is_file {
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.is_at_end = true;
                    self.error = Some(error);
                }
            }
        }
    }

    /// Hands over the buffer with the frames that were cut from it.
    pub fn take(&mut self, frames: Vec<Frame>, checkpoint: Checkpoint, is_repaired: bool) -> Block {
        self.hash_to(self.cursor);
        let mut next = locked(&self.pool).pop().unwrap_or_default();
        next.resize(self.rest().len().max(if self.is_at_end { 0 } else { self.chunk_bytes }), 0);
        next[..self.rest().len()].copy_from_slice(self.rest());
        let text = Bytes::from_owner(PooledBuffer {
            buffer: std::mem::replace(&mut self.buffer, next),
            usual_bytes: self.chunk_bytes,
            pool: Arc::clone(&self.pool),
        });
        let offset = self.offset;
        self.rebase();
        Block { text, offset, frames, checkpoint, is_repaired }
    }
}
