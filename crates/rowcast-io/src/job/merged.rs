//! One observer for the drivers that read the same input.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashMap;
use rowcast::{Diagnostic, Reject};

use crate::driver::Observer;
use crate::model::{Error, Origin, Tally};
use crate::system::locked;

pub(super) struct Merged<'o> {
    observer: &'o dyn Observer,
    drivers: usize,
    /// By a reject's hash: how often each driver has met it. It goes once all have met it as often.
    met: Mutex<HashMap<u64, Vec<u32>>>,
}

/// What one driver tells. The first speaks for all, except that any may have rejects of its own.
pub(super) struct Part<'m>(&'m Merged<'m>, usize);

impl<'o> Merged<'o> {
    pub fn new(observer: &'o dyn Observer, drivers: usize) -> Self {
        Self { observer, drivers, met: Mutex::default() }
    }

    pub fn part(&self, driver: usize) -> Part<'_> {
        Part(self, driver)
    }
}

impl Part<'_> {
    fn speaker(&self) -> &dyn Observer {
        if self.1 == 0 { self.0.observer } else { &() }
    }
}

impl Observer for Part<'_> {
    fn reject(&self, reject: &Reject, origin: Origin<'_>) {
        let Self(Merged { observer, drivers, met }, driver) = self;
        if *drivers > 1 {
            let mut met = locked(met);
            let key = met.hasher().hash_one((origin.line, reject.code(), reject.message()));
            let counts = met.entry(key).or_insert_with(|| vec![0; *drivers]);
            let is_told = counts.iter().any(|&count| count > counts[*driver]);
            counts[*driver] += 1;
            if counts.iter().all(|&count| count == counts[0]) {
                met.remove(&key);
            }
            if is_told {
                return;
            }
        }
        observer.reject(reject, origin);
    }

    fn warning(&self, warning: &Diagnostic, origin: Option<Origin<'_>>) {
        self.speaker().warning(warning, origin);
    }

    fn progress(&self, more: &Tally) {
        self.speaker().progress(more);
    }

    fn committed(&self, took: Duration, conflicts: u64) {
        self.speaker().committed(took, conflicts);
    }

    fn health(&self, failure: Option<&Error>) {
        self.speaker().health(failure);
    }
}
