//! A service's log, which shows a few of each kind in a minute and counts the rest.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rowcast::{Diagnostic, Reject};
use rowcast_io::internal::{Log, Observer, Origin};

use crate::args::Global;
use crate::failure::Error;
use crate::render::Reporter;

const PERIOD: Duration = Duration::from_secs(60);

pub struct LiveLog(Mutex<(Reporter, Instant)>);

impl LiveLog {
    pub fn new(global: &Global) -> Self {
        let mut reporter = Reporter::new(global.diagnostics, global.quiet);
        reporter.is_endless = true;
        Self(Mutex::new((reporter, Instant::now())))
    }

    fn held(&self) -> MutexGuard<'_, (Reporter, Instant)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints what has gathered, and starts a new period if one is over, or if it `is_last`.
    pub fn flush(&self, is_last: bool) {
        let (reporter, since) = &mut *self.held();
        if is_last || since.elapsed() >= PERIOD {
            reporter.end_period();
            *since = Instant::now();
        }
        reporter.flush();
    }
}

impl Log for LiveLog {
    fn reject(&self, reject: &Reject, origin: Origin<'_>) {
        self.held().0.reject(reject, origin);
    }

    fn warning(&self, warning: &Diagnostic, origin: Origin<'_>) {
        self.held().0.warning(warning, origin);
    }

    fn setback(&self, error: &Error) {
        self.held().0.setback(error);
    }

    fn note(&self, text: &str) {
        let reporter = &mut self.held().0;
        if reporter.has_room("note") {
            reporter.note(text);
        }
    }
}
