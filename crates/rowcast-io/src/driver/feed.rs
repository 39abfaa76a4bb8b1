//! How a source's chunks reach the driver: as they are, or mapped on worker threads and in order.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use super::mapped::Mapped;
use super::worker::Worker;
use crate::model::{Chunk, Error, Result, Stream};
use crate::source::{Next, Source};
use crate::system::locked;

/// The place of one result in the order of results.
type Ticket = Receiver<Result<Next<Work>>>;

/// The source, the queue of tickets, and what the source is yet to hear. One lock keeps them in step.
type Shared<'s> =
    Mutex<Option<(&'s mut dyn Source, SyncSender<Ticket>, Receiver<Vec<(Stream, u64)>>)>>;

#[expect(clippy::large_enum_variant, reason = "a chunk is moved once, and a box would cost more")]
pub(super) enum Work {
    Unmapped(Chunk),
    Mapped(Box<Mapped>),
}

pub(super) enum Feed<'f> {
    Inline(&'f mut dyn Source, &'f mut Worker),
    Parallel(Receiver<Ticket>, Sender<Vec<(Stream, u64)>>),
}

impl Feed<'_> {
    pub fn next(&mut self) -> Result<Next<Work>> {
        match self {
            Self::Inline(source, _) => source.next()?.try_map(|chunk| Ok(Work::Unmapped(chunk))),
            Self::Parallel(tickets, _) => {
                tickets.recv().and_then(|ticket| ticket.recv()).map_err(|_| Error::thread_died())?
            }
        }
    }

    pub fn map(&mut self, work: Work) -> Result<Mapped> {
        match (work, self) {
            (Work::Mapped(mapped), _) => Ok(*mapped),
            (Work::Unmapped(chunk), Self::Inline(_, worker)) => worker.map(chunk),
            (Work::Unmapped(_), Self::Parallel(..)) => Err(Error::bug("a chunk has no worker")),
        }
    }

    /// The worker, if one alone maps. Only then can it remember anything between messages.
    pub fn sole_worker(&mut self) -> Option<&mut Worker> {
        match self {
            Self::Inline(_, worker) => Some(worker),
            Self::Parallel(..) => None,
        }
    }

    pub fn ack(&mut self, offsets: &[(Stream, u64)]) {
        match self {
            Self::Inline(source, _) => source.ack(offsets),
            Self::Parallel(_, acks) => _ = acks.send(offsets.to_vec()),
        }
    }
}

/// Gives `consume` a feed that the workers fill, each on a thread of its own.
pub(super) fn on_workers<T>(
    source: &mut dyn Source,
    workers: &mut [Worker],
    consume: impl FnOnce(Feed<'_>) -> Result<T>,
) -> Result<T> {
    let (queue, tickets) = mpsc::sync_channel(workers.len() + 1);
    let (acks, unheard) = mpsc::channel();
    let shared: &Shared<'_> = &Mutex::new(Some((source, queue, unheard)));
    // The workers end when the tickets are dropped, so those are moved in.
    thread::scope(move |scope| {
        for worker in workers {
            let thread = thread::Builder::new().spawn_scoped(scope, move || work(worker, shared));
            thread.map_err(Error::no_thread)?;
        }
        consume(Feed::Parallel(tickets, acks))
    })
}

/// Each worker reads its own chunk, so that the text is in its core's cache.
fn work(worker: &mut Worker, shared: &Shared<'_>) {
    loop {
        let mut guard = locked(shared);
        let Some((source, queue, unheard)) = &mut *guard else { return };
        unheard.try_iter().for_each(|offsets| source.ack(&offsets));
        let next = source.next();
        let (result, ticket) = mpsc::sync_channel(1);
        if queue.send(ticket).is_err() || !matches!(next, Ok(Next::Chunk(_) | Next::Idle)) {
            *guard = None;
        }
        if let Ok(Next::Chunk(chunk)) = &next {
            worker.take_turn(chunk);
        }
        drop(guard);
        let map = |chunk| Ok(Work::Mapped(Box::new(worker.map(chunk)?)));
        _ = result.send(next.and_then(|next| next.try_map(map)));
    }
}
