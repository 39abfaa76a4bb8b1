//! A service's threads, of which one may hang for as long as its destination does.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Report;
use crate::model::{Error, Result};

#[derive(Default)]
pub(super) struct Threads {
    /// The service ends with any of these. Those of the destinations give a report.
    essential: Vec<JoinHandle<Result<Option<Report>>>>,
    /// These run until it stops.
    beside: Vec<JoinHandle<()>>,
}

pub(super) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    std::thread::Builder::new().spawn(work).map_err(Error::no_thread)
}

pub(super) fn joined<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| Err(Error::thread_died()))
}

/// Tells whether something has come about by a deadline.
pub(super) fn wait_until(deadline: Instant, holds: impl Fn() -> bool) -> bool {
    while !holds() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    holds()
}

impl Threads {
    pub fn essential(
        &mut self,
        work: impl FnOnce() -> Result<Option<Report>> + Send + 'static,
    ) -> Result<()> {
        spawn(work).map(|thread| self.essential.push(thread))
    }

    pub fn beside(&mut self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        spawn(work).map(|thread| self.beside.push(thread))
    }

    /// Whether any that is essential has ended; with `all`, whether each has.
    pub fn have_ended(&self, all: bool) -> bool {
        let mut threads = self.essential.iter();
        if all {
            threads.all(JoinHandle::is_finished)
        } else {
            threads.any(JoinHandle::is_finished)
        }
    }

    /// One that has not ended by the deadline is left to itself, which is as safe as a kill.
    pub fn join(&mut self, deadline: Instant) -> Result<Vec<Report>> {
        wait_until(deadline, || {
            self.have_ended(true) && self.beside.iter().all(JoinHandle::is_finished)
        });
        self.beside.clear();
        if !self.have_ended(true) {
            tracing::warn!(
                help = "nothing that was acknowledged is lost",
                "a destination does not answer, and is not waited for"
            );
        }
        let ended = self.essential.drain(..).filter(JoinHandle::is_finished).map(joined);
        ended.filter_map(Result::transpose).collect()
    }
}
