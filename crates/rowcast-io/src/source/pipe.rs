//! Standard input or a named pipe, which may pause, and cannot be read again.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};

use rowcast::decode::Format;

use super::file::Reader;
use super::{Next, Recovery, Source, Start};
use crate::model::{Chunk, Error, Result};
use crate::system::TICK;

pub(crate) struct Pipe {
    reader: Reader,
    chunks: Receiver<Result<Chunk>>,
    /// What it says once its windows are closed.
    ending: Option<Result<Next<Chunk>>>,
}

impl Pipe {
    /// Starts to read an input, of which each of so many sources gives all. The first one gives any
    /// failure to read.
    pub fn tee(reader: &Reader, count: usize) -> Result<Vec<Self>> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::sync_channel(2)).unzip();
        let same = reader.clone();
        // Nobody joins this thread, since it may wait for ever.
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(error) = read(&same, &senders) {
                _ = senders[0].send(Err(error));
            }
        });
        thread.map_err(Error::no_thread)?;
        let pipe = |chunks| Self { reader: reader.clone(), chunks, ending: None };
        Ok(receivers.into_iter().map(pipe).collect())
    }
}

fn read(reader: &Reader, senders: &[SyncSender<Result<Chunk>>]) -> Result<()> {
    let origin = reader.input.name().into();
    let mut splitter = reader.open()?;
    splitter.drop_checkpoints();
    splitter.set_chunk_size(reader.chunk_size);
    while let Some((message, _)) = reader.reading.next_message(&mut splitter, &origin)? {
        let copies = std::iter::repeat_n(Chunk::from(message), senders.len());
        let sent = senders.iter().zip(copies).filter_map(|(to, chunk)| to.send(Ok(chunk)).ok());
        if sent.count() == 0 || reader.is_stopping.load(Ordering::Relaxed) {
            break;
        }
    }
    Ok(())
}

impl Source for Pipe {
    fn seek(&mut self, _: &mut dyn Recovery) -> Result<Start> {
        let reading = &self.reader.reading;
        let follows_clock = reading.now.is_none() && reading.format == Format::Json;
        Ok(Start { is_parallel: true, follows_clock, ..Start::default() })
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        if let Some(ending) = self.ending.take() {
            return ending;
        }
        self.ending = Some(match self.chunks.recv_timeout(TICK) {
            Ok(Ok(chunk)) => return Ok(Next::Chunk(chunk)),
            Ok(Err(error)) => Err(error),
            Err(_) if self.reader.is_stopping.load(Ordering::Relaxed) => Ok(Next::Stopped),
            Err(RecvTimeoutError::Timeout) => return Ok(Next::Idle),
            Err(RecvTimeoutError::Disconnected) => Ok(Next::End),
        });
        // However it ends, nothing can go on with its windows.
        Ok(Next::Chunk(self.reader.finish().into()))
    }

    fn can_seek_again(&self) -> bool {
        false
    }
}
