//! The rows that wait for a partition's next file: the first on disk, and the last in memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// A row starts with its shape and the length of its cells.
const HEADER: usize = 8;

/// One nameless file for what all queues hold beyond their memory.
pub(super) struct Spill {
    pub folder: PathBuf,
    file: Mutex<Option<File>>,
    pub length: u64,
}

impl Spill {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: Mutex::new(None), length: 0 }
    }

    fn at<T>(&self, offset: u64, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.seek(SeekFrom::Start(offset))?;
        work(file)
    }
}

#[derive(Clone, Default)]
pub(super) struct Queue {
    /// Each stretch of the spill is its offset and length, and holds whole rows.
    spilled: VecDeque<(u64, usize)>,
    memory: Vec<u8>,
    /// What is already taken of the memory.
    taken: usize,
    pub rows: u64,
    pub bytes: u64,
}

impl Queue {
    /// Gives by how much its memory has grown.
    #[inline]
    pub fn push(&mut self, shape: u32, cells: &[u8]) -> usize {
        let before = self.memory.capacity();
        self.memory
            .extend_from_slice(&(u64::from(shape) | (cells.len() as u64) << 32).to_le_bytes());
        self.memory.extend_from_slice(cells);
        self.rows += 1;
        self.bytes += (HEADER + cells.len()) as u64;
        self.memory.capacity() - before
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.memory.len()
    }

    /// Moves its memory's rows to disk. The memory stays, unless it `frees` that.
    pub fn spill(&mut self, spill: &mut Spill, frees: bool) -> io::Result<()> {
        let rows = &self.memory[std::mem::take(&mut self.taken)..];
        if !rows.is_empty() {
            spill.at(spill.length, |file| file.write_all(rows))?;
            self.spilled.push_back((spill.length, rows.len()));
            spill.length += rows.len() as u64;
        }
        self.memory.clear();
        self.memory.shrink_to(if frees { 0 } else { usize::MAX });
        Ok(())
    }

    /// Gives `each` the first rows, which stay.
    pub fn peek(
        &self,
        spill: &Spill,
        mut count: u64,
        mut each: impl FnMut(u32, &[u8]),
    ) -> io::Result<()> {
        let mut on_disk =
            Self { spilled: self.spilled.clone(), memory: Vec::new(), taken: 0, ..*self };
        while count > 0 && !on_disk.spilled.is_empty() {
            let (bytes, taken) = on_disk.take(spill, 1 << 20, count)?;
            for (shape, cells) in rows(&bytes) {
                each(shape, cells);
            }
            count -= taken;
        }
        for (shape, cells) in rows(&self.memory[self.taken..]).take(count as usize) {
            each(shape, cells);
        }
        Ok(())
    }

    /// Takes the first rows, and counts them: at least one, and no more than fit the two limits.
    pub fn take(
        &mut self,
        spill: &Spill,
        most_bytes: usize,
        most_rows: u64,
    ) -> io::Result<(Vec<u8>, u64)> {
        let mut bytes = Vec::with_capacity(most_bytes.min(self.bytes as usize));
        let mut count = 0;
        let fitting = |from: &[u8], room: usize, count: &mut u64| {
            let mut length = 0;
            for (_, cells) in rows(from) {
                if *count == most_rows || *count > 0 && length + HEADER + cells.len() > room {
                    break;
                }
                length += HEADER + cells.len();
                *count += 1;
            }
            length
        };
        while let Some((offset, left)) = self.spilled.front_mut() {
            let start = bytes.len();
            let room = most_bytes.saturating_sub(bytes.len());
            // A few rows must not cost a whole stretch, and a long one must be read whole.
            let usual = (self.bytes / self.rows.max(1) + 1)
                .saturating_mul(2)
                .saturating_mul(most_rows - count);
            let mut wanted = room.min(usual as usize).max(HEADER);
            let mut length = 0;
            while length == 0 && bytes.len() - start < *left {
                let read = bytes.len() - start;
                let more = (wanted.min(*left) - read) as u64;
                let append = |file: &mut File| file.take(more).read_to_end(&mut bytes);
                if spill.at(*offset + read as u64, append)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                length = fitting(&bytes[start..], room, &mut count);
                if count > 0 {
                    break;
                }
                wanted *= 2;
            }
            bytes.truncate(start + length);
            *offset += length as u64;
            *left -= length;
            if *left == 0 {
                self.spilled.pop_front();
            } else if length == 0 {
                break;
            }
        }
        if self.spilled.is_empty() {
            let rest = &self.memory[self.taken..];
            let length = fitting(rest, most_bytes.saturating_sub(bytes.len()), &mut count);
            bytes.extend_from_slice(&rest[..length]);
            self.taken += length;
        }
        if self.taken == self.memory.len() {
            self.memory.clear();
            self.taken = 0;
        }
        self.rows -= count;
        self.bytes -= bytes.len() as u64;
        Ok((bytes, count))
    }
}

/// The shape and the cells of each whole row.
#[inline]
pub(super) fn rows(bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    rows_with_tails(bytes).map(|(shape, cells, length)| (shape, &cells[..length]))
}

/// The same with all that follows those cells, so that whole words can be read; and their length.
#[inline]
pub(super) fn rows_with_tails(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8], usize)> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<HEADER>()?;
        let header = u64::from_le_bytes(*header);
        let length = (header >> 32) as usize;
        bytes = rest.get(length..)?;
        Some((header as u32, rest, length))
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    proptest::proptest! {
        #[test]
        fn rows_come_out_as_they_went_in(
            steps in vec((0..300_usize, 0..6_u8, 1..400_usize, 1..9_u64), 1..60),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut spill = Spill::new(folder.path());
            let mut queue = Queue::default();
            let mut pushed = Vec::new();
            let mut taken = Vec::new();
            let owned = |(shape, cells): (u32, &[u8])| (shape, cells.to_vec());
            for (n, &(length, action, most_bytes, most_rows)) in steps.iter().enumerate() {
                pushed.push((n as u32, vec![n as u8; length]));
                queue.push(n as u32, &pushed[n].1);
                if action < 2 {
                    queue.spill(&mut spill, action == 0).unwrap();
                } else if action == 2 {
                    let (bytes, count) = queue.take(&spill, most_bytes, most_rows).unwrap();
                    let fits = (2..=most_rows).contains(&count) && bytes.len() <= most_bytes;
                    assert!(count == 1 || fits);
                    taken.extend(rows(&bytes).map(owned));
                }
            }
            assert_eq!(queue.rows as usize, pushed.len() - taken.len());
            let collect = |shape, cells: &[u8]| taken.push(owned((shape, cells)));
            queue.peek(&spill, u64::MAX, collect).unwrap();
            assert_eq!(taken, pushed);
        }
    }
}
