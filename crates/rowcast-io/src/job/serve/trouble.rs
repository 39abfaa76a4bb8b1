//! A failure that lasts: it is said once, and tried again less and less often.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Context;
use crate::error::Error;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Successes between failures, as on a disk that is nearly full, are not yet a recovery.
const CALM: Duration = Duration::from_secs(3);

pub(super) struct Trouble {
    context: Arc<Context>,
    /// What fails.
    subject: &'static str,
    last_failure: Option<Instant>,
    wait: Duration,
}

impl Trouble {
    pub fn new(context: &Arc<Context>, subject: &'static str) -> Self {
        Self { context: Arc::clone(context), subject, last_failure: None, wait: FIRST_WAIT }
    }

    /// Gives how long to wait.
    pub fn failed(&mut self, error: &Error) -> Duration {
        if self.last_failure.replace(Instant::now()).is_none() {
            let fix = error.help().and_then(|help| help.split(", and run").next());
            let help = fix.map_or(String::new(), |fix| format!("{fix}; "))
                + "it is tried again, and nothing that was acknowledged is lost";
            self.context.log.setback(&Error::new(error.to_string(), help));
        }
        self.context.metrics.counts().troubles.insert(self.subject, error.to_string());
        let wait = self.wait;
        self.wait = (wait * 2).min(LONGEST_WAIT);
        wait
    }

    /// A step has gone well. If it `has_written`, the service is well again at once.
    pub fn passed(&mut self, has_written: bool) {
        let Some(failed) = self.last_failure else { return };
        let is_over = failed.elapsed() > CALM;
        if has_written || is_over {
            self.context.metrics.counts().troubles.remove(self.subject);
            self.wait = FIRST_WAIT;
        }
        if is_over && has_written {
            self.last_failure = None;
            self.context.log.note(&format!("{} takes messages again", self.subject));
        }
    }
}
