//! Standard input or a named pipe, which may pause, and cannot be read again.

use std::sync::Arc;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::file::Reader;
use super::spool::Spool;

use super::{Next, Recovery, Source, Start};
use crate::model::{Chunk, Error, Result, Stream};
use crate::system::TICK;

/// The pipe is not read while a destination has more than this to read in the spool.
const READ_AHEAD_BYTES: u64 = 16 << 20;
/// After a stop, what is already in the pipe is read for at most this long.
const DRAINING: Duration = Duration::from_millis(300);

pub(crate) struct Pipe {
    reader: Reader,
    spool: Option<Arc<Spool>>,
    chunks: Receiver<Result<Chunk>>,
    /// The chunk that the spool has not taken yet, and whether it is to be given again.
    unacknowledged: Option<(Chunk, bool)>,
    /// What it says once its windows are closed.
    ending: Option<Result<Next<Chunk>>>,
}

impl Pipe {
    /// Starts to read an input, no faster than the readers of any spool that it goes into.
    pub fn new(reader: &Reader, spool: Option<Arc<Spool>>) -> Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(2);
        let same_spool = spool.clone();
        let same = reader.clone();
        // Nobody joins this thread, since it may wait for ever.
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(error) = read(&same, same_spool.as_deref(), &sender) {
                _ = sender.send(Err(error));
            }
        });
        thread.map_err(Error::no_thread)?;
        Ok(Self { reader: reader.clone(), spool, chunks, unacknowledged: None, ending: None })
    }

    fn is_stopping(&self) -> bool {
        is_stopping(&self.reader, self.spool.as_deref())
    }

    fn give(&mut self, chunk: Chunk) -> Result<Next<Chunk>> {
        self.unacknowledged = self.spool.is_some().then(|| (chunk.clone(), false));
        Ok(Next::Chunk(chunk))
    }
}

fn is_stopping(reader: &Reader, spool: Option<&Spool>) -> bool {
    reader.is_stopping() || spool.is_some_and(Spool::is_deserted)
}

fn read(reader: &Reader, spool: Option<&Spool>, sender: &SyncSender<Result<Chunk>>) -> Result<()> {
    let origin = reader.input.name().into();
    let mut splitter = reader.open(reader.reading.form(), spool.map(Spool::folder))?;
    let mut stopped_at = None;
    splitter.drop_checkpoints();
    splitter.set_chunk_size(reader.chunk_size);
    while let Some((message, _)) = reader.reading.next_message(&mut splitter, &origin)? {
        let is_stopping = is_stopping(reader, spool);
        if sender.send(Ok(message.into())).is_err()
            || is_stopping && stopped_at.get_or_insert_with(Instant::now).elapsed() > DRAINING
        {
            break;
        }
        if let Some(spool) = spool {
            spool.wait_for_readers(READ_AHEAD_BYTES);
        }
    }
    Ok(())
}

impl Source for Pipe {
    fn seek(&mut self, _: &mut dyn Recovery) -> Result<Start> {
        if let Some((_, is_due)) = &mut self.unacknowledged {
            *is_due = true;
        }
        Ok(Start {
            is_live: self.spool.is_some(),
            is_parallel: self.spool.is_none(),
            follows_clock: self.reader.reading.follows_clock(),
            ..Start::default()
        })
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        if let Some((chunk, _)) = self.unacknowledged.take_if(|(_, is_due)| *is_due) {
            return self.give(chunk);
        } else if let Some(ending) = self.ending.take() {
            return ending;
        }
        // A stop ends it only after a whole tick of silence.
        let was_stopping = self.is_stopping();
        self.ending = Some(match self.chunks.recv_timeout(TICK) {
            Ok(Ok(chunk)) => return self.give(chunk),
            Ok(Err(error)) => Err(error),
            Err(RecvTimeoutError::Timeout) if !was_stopping => return Ok(Next::Idle),
            Err(_) if self.is_stopping() => Ok(Next::Stopped),
            Err(_) => Ok(Next::End),
        });
        // However it ends, nothing can go on with its windows.
        self.give(self.reader.finish().into())
    }

    fn ack(&mut self, _: &[(Stream, u64)]) {
        self.unacknowledged = None;
    }
}
