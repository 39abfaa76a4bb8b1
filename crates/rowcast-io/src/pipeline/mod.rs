//! Maps an input's chunks on worker threads, and hands the results over in input order.

mod report;
mod staged;
mod worker;

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rowcast::decode::InputKind;
use rowcast::internal::MapperExt;
use rowcast::{Findings, Plan, Stage};

pub use report::{Observer, Origin, Tally};
pub(crate) use worker::Worker;
pub use worker::{Encoder, Mapped, Rejected};

use crate::error::{Error, Result};
use crate::sink::Blobs;
use crate::source::{Opener, Splitter};
use staged::Staged;

/// How long the consumer waits before it hears that nothing has come.
const PATIENCE: Duration = Duration::from_millis(100);

/// The place of one chunk's result in the order of results.
type Ticket<B> = Receiver<Result<Mapped<B>>>;

/// The input, and the queue of tickets. Taking both under one lock keeps them in step.
type Feed<B> = Mutex<Option<(Splitter, SyncSender<Ticket<B>>)>>;

/// Workers that last from one input to the next.
pub struct Pipeline<E> {
    plan: Plan,
    encoder: E,
    blobs: Option<Blobs>,
    threads: usize,
    workers: Vec<Worker<E>>,
    /// In their place, where the order of messages matters.
    staged: Option<Staged<E>>,
}

impl<E: Encoder> Pipeline<E> {
    /// With `threads` workers, each with its own copy of `encoder`.
    pub fn new(plan: &Plan, encoder: &E, blobs: Option<&Blobs>, threads: usize) -> Self {
        Self {
            plan: plan.clone(),
            encoder: encoder.clone(),
            blobs: blobs.cloned(),
            threads,
            workers: Vec::new(),
            staged: (plan.input_kind() == InputKind::Bytes)
                .then(|| Staged::new(plan, Worker::new(plan, encoder.clone(), blobs.cloned()))),
        }
    }

    /// The stage, if the plan needs one.
    pub(crate) fn stage(&mut self) -> Option<&mut Stage> {
        self.staged.as_mut().map(|staged| &mut staged.stage)
    }

    /// Maps all of an input. `consume` gets each result, and `None` now and then while none comes,
    /// with the stage as it then is. Gives the splitter back, unless `consume` breaks off.
    pub fn run(
        &mut self,
        mut splitter: Splitter,
        opener: &Opener,
        mut consume: impl FnMut(Option<Mapped<E::Batch>>, Option<&Stage>) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Splitter>> {
        if let Some(staged) = &mut self.staged {
            return run_staged(staged, splitter, opener.clone(), consume);
        }
        let mut consume = |mapped| consume(mapped, None);
        // An input that failed has taken its workers with it.
        self.workers.resize_with(self.threads.max(1), || {
            Worker::new(&self.plan, self.encoder.clone(), self.blobs.clone())
        });
        // A file that is already in memory is not worth threads.
        if splitter.is_all_read() {
            let mut worker = self.workers.remove(0);
            while let Some(chunk) = splitter.next_chunk()? {
                if consume(Some(worker.map(chunk, &mut opener.clone())?))?.is_break() {
                    return Ok(None);
                }
            }
            self.workers.insert(0, worker);
            return Ok(Some(splitter));
        }

        let (queue, tickets) = mpsc::sync_channel(self.workers.len() + 1);
        let feed = Arc::new(Mutex::new(Some((splitter, queue))));
        // Not scoped threads: one may be waiting on a pipe when the work is broken off.
        let start = |worker| {
            let (feed, opener) = (Arc::clone(&feed), opener.clone());
            thread::Builder::new().spawn(move || work(worker, &feed, opener))
        };
        let threads: std::io::Result<Vec<_>> = self.workers.drain(..).map(start).collect();
        let threads = threads.map_err(|error| Error::io("start", "a thread", error))?;
        loop {
            let ticket: Ticket<E::Batch> = match tickets.recv_timeout(PATIENCE) {
                Ok(ticket) => ticket,
                Err(RecvTimeoutError::Timeout) if consume(None)?.is_break() => return Ok(None),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            if consume(Some(ticket.recv().map_err(|_| Error::thread_died())??))?.is_break() {
                return Ok(None);
            }
        }
        let mut splitter = None;
        for thread in threads {
            let (worker, finished) = thread.join().map_err(|_| Error::thread_died())?;
            self.workers.push(worker);
            splitter = splitter.or(finished);
        }
        Ok(splitter)
    }

    /// What the plan's columns have found in all that was mapped.
    pub fn findings(self) -> Findings {
        let mut findings = Findings::default();
        let workers = self.workers.into_iter().chain(self.staged.map(|staged| staged.worker));
        workers.for_each(|worker| findings.merge(worker.mapper.into_findings()));
        findings
    }
}

/// One thread reads, and this one maps. Windows close at the input's end. If it is a pipe they also
/// close by the clock, and when the work stops early, since nothing can go on with them.
fn run_staged<E: Encoder>(
    staged: &mut Staged<E>,
    mut splitter: Splitter,
    mut opener: Opener,
    mut consume: impl FnMut(Option<Mapped<E::Batch>>, Option<&Stage>) -> Result<ControlFlow<()>>,
) -> Result<Option<Splitter>> {
    let (is_pipe, (queue, chunks)) = (!splitter.is_file(), mpsc::sync_channel(2));
    let reader = thread::Builder::new().spawn(move || {
        while splitter.next_chunk()?.is_some_and(|chunk| queue.send(chunk).is_ok()) {}
        Ok(splitter)
    });
    let reader = reader.map_err(|error| Error::io("start", "a thread", error))?;
    let ended = loop {
        let mapped = match chunks.recv_timeout(PATIENCE) {
            Ok(chunk) => Some(staged.map(chunk, &mut opener)?),
            Err(RecvTimeoutError::Timeout) if is_pipe && opener.follows_clock() => staged.close(
                Some(std::time::SystemTime::now().into()),
                &Default::default(),
                &opener,
            )?,
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                break reader.join().map_err(|_| Error::thread_died())?.map(Some);
            }
        };
        if consume(mapped, Some(&staged.stage))?.is_break() {
            break Ok(None);
        }
    };
    let end = match &ended {
        Ok(Some(splitter)) => Some(splitter.checkpoint().clone()),
        _ => is_pipe.then(Default::default),
    };
    if let Some(mapped) = end.map(|end| staged.close(None, &end, &opener)).transpose()?.flatten() {
        _ = consume(Some(mapped), Some(&staged.stage))?;
    }
    ended
}

/// Each worker reads its own chunk, so that the text is in its core's cache. The one that meets
/// the end gives the splitter back.
fn work<E: Encoder>(
    mut worker: Worker<E>,
    feed: &Feed<E::Batch>,
    mut opener: Opener,
) -> (Worker<E>, Option<Splitter>) {
    loop {
        let mut guard = feed.lock().ok();
        let Some((splitter, queue)) = guard.as_deref_mut().and_then(Option::as_mut) else {
            return (worker, None);
        };
        let (result, ticket) = mpsc::sync_channel(1);
        let chunk = splitter.next_chunk().transpose().filter(|_| queue.send(ticket).is_ok());
        let Some(chunk) = chunk else {
            return (worker, guard.and_then(|mut feed| Some(feed.take()?.0)));
        };
        drop(guard);
        // If nobody waits for it, the next ticket finds that out.
        _ = result.send(chunk.and_then(|chunk| worker.map(chunk, &mut opener)));
    }
}
