//! What must hold of the splitter for any text.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use std::io::{self, Read};

use super::Splitter;
use super::window::Window;
use crate::model::{Checkpoint, FrameKind};

/// Gives a few bytes at a time, as a slow pipe does.
struct Trickle(io::Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

pub(super) fn splitter(text: impl AsRef<[u8]>, step: usize, max_bytes: usize) -> Splitter {
    let stream = Box::new(Trickle(io::Cursor::new(text.as_ref().into()), step));
    Splitter::new(String::new(), Window::new(stream, false, 1 << 12), max_bytes)
}

/// Each frame as its line and text.
type Frames = Vec<(u64, String)>;

/// The frames, and each chunk's checkpoint with the number of frames before it.
pub(super) fn read(mut splitter: Splitter) -> (Frames, Vec<(Checkpoint, usize)>) {
    let mut frames = Vec::new();
    let mut checkpoints = Vec::new();
    let mut settled = 0;
    while let Some(chunk) = splitter.next_block().unwrap() {
        for frame in &chunk.frames {
            let is_line = matches!(frame.kind, FrameKind::Line);
            for part in
                if is_line { Splitter::split_line(&chunk.text, frame) } else { vec![frame.clone()] }
            {
                let text = match part.kind {
                    FrameKind::Fault(_) => "fault".to_owned(),
                    FrameKind::TooLarge(prefix) => format!("too large, {} kept", prefix.len()),
                    _ => String::from_utf8_lossy(&chunk.text[part.range]).into_owned(),
                };
                settled += usize::from(!part.is_unfinished);
                frames.push((part.line, text));
            }
        }
        checkpoints.push((chunk.checkpoint.clone(), settled));
    }
    (frames, checkpoints)
}

/// Panics if a text's frames depend on the size of reads, or on where reading resumes.
pub fn check_splitting(text: &[u8], step: usize) {
    let (whole, _) = read(splitter(text, usize::MAX, usize::MAX));
    let (frames, checkpoints) = read(splitter(text, step, usize::MAX));
    assert_eq!(frames, whole);
    // Resuming from every one would take time by the square.
    let stride = checkpoints.len() / 16 + 1;
    for (checkpoint, before) in checkpoints.into_iter().step_by(stride) {
        let mut resumed = splitter(text, usize::MAX, usize::MAX);
        assert!(resumed.reaches(&checkpoint).unwrap());
        resumed.resume(checkpoint);
        assert_eq!(read(resumed).0, frames[before..]);
    }
    read(splitter(text, step, 8));
}
