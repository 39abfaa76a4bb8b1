//! The service that the page starts, and the count of its work.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowcast_io::{Error, Observer, Service, Tally};

use crate::locked;

/// So many seconds of rates are kept.
pub const HISTORY: usize = 120;

#[derive(Default)]
pub struct Storing {
    pub service: Mutex<Option<Service>>,
    pub meter: Arc<Meter>,
}

#[derive(Default)]
pub struct Meter(pub Mutex<Readings>);

#[derive(Default)]
pub struct Readings {
    pub started: Option<Instant>,
    pub tally: Tally,
    /// For each second since the start in which there were any: its number, its messages and its rows.
    pub seconds: VecDeque<[u64; 3]>,
    pub last_commit: Option<Duration>,
    /// Why it has ended by itself.
    pub failure: Option<Error>,
}

impl Observer for Meter {
    fn progress(&self, more: &Tally) {
        let mut readings = locked(&self.0);
        readings.tally.add(more);
        let second = readings.started.map_or(0, |start| start.elapsed().as_secs());
        if readings.seconds.back().is_none_or(|[last, ..]| *last != second) {
            readings.seconds.push_back([second, 0, 0]);
        }
        if readings.seconds.len() > HISTORY + 1 {
            readings.seconds.pop_front();
        }
        if let Some([_, messages, rows]) = readings.seconds.back_mut() {
            *messages += more.messages;
            *rows += more.rows;
        }
    }

    fn committed(&self, took: Duration, _: u64) {
        locked(&self.0).last_commit = Some(took);
    }
}

impl Storing {
    /// Does nothing if it runs.
    pub fn start(
        &self,
        start: impl FnOnce(Arc<dyn Observer>) -> Result<Service, Error>,
    ) -> Result<(), Error> {
        let mut service = locked(&self.service);
        if service.is_none() {
            *locked(&self.meter.0) =
                Readings { started: Some(Instant::now()), ..Readings::default() };
            *service = Some(start(self.meter.clone())?);
        }
        Ok(())
    }

    /// Stores what has come, and ends it.
    pub fn stop(&self) -> Result<(), Error> {
        locked(&self.service).take().map_or(Ok(()), |service| service.stop().map(drop))
    }

    /// Also takes note of its end.
    pub fn is_running(&self) -> bool {
        let mut service = locked(&self.service);
        if let Some(ended) = service.take_if(|service| service.has_ended()) {
            locked(&self.meter.0).failure = ended.stop().err();
        }
        service.is_some()
    }
}
