//! Whether a failure is tried again, and when. One that lasts is logged once.

use std::time::{Duration, Instant};

use backon::ExponentialBackoff;

use super::Observer;
use crate::model::{Error, ErrorKind};
use crate::system::backoff;

const FIRST_WAIT: Duration = Duration::from_millis(50);
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Successes between failures, as on a disk that is nearly full, are not yet a recovery.
const CALM: Duration = Duration::from_secs(3);

/// How long a job bears failures.
#[derive(Clone)]
pub(crate) enum Patience {
    /// Those that are transient, for so long.
    Limited(Duration),
    /// All but the fatal, for as long as it runs. `subject` is what the log calls the sink.
    #[cfg_attr(not(feature = "live"), expect(dead_code))]
    Endless { subject: String, longest_wait: Duration },
}

pub(super) struct Retry {
    patience: Patience,
    waits: ExponentialBackoff,
    /// The first failure since a commit.
    failing_since: Option<Instant>,
    /// `None` once the log has heard of the recovery.
    last_failure: Option<Instant>,
}

fn waits(patience: &Patience) -> ExponentialBackoff {
    match patience {
        Patience::Limited(_) => backoff(FIRST_WAIT, LONGEST_WAIT),
        Patience::Endless { longest_wait, .. } => backoff(FIRST_WAIT, *longest_wait),
    }
}

impl Retry {
    pub fn new(patience: &Patience) -> Self {
        let waits = waits(patience);
        Self { patience: patience.clone(), waits, failing_since: None, last_failure: None }
    }

    /// How long to wait. `None` to give up.
    pub fn after(&mut self, error: &Error, observer: &dyn Observer) -> Option<Duration> {
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let help = match (&self.patience, error.kind()) {
            (Patience::Limited(most), ErrorKind::Transient) if failing_for < *most => {
                "it is tried again, and nothing is lost meanwhile".to_owned()
            }
            (Patience::Limited(_), _) | (_, ErrorKind::Fatal) => return None,
            (Patience::Endless { .. }, _) => {
                let fix = error.fix().map(|fix| format!("{fix}; ")).unwrap_or_default();
                fix + "it is tried again, and nothing that was acknowledged is lost"
            }
        };
        if self.last_failure.replace(Instant::now()).is_none() {
            error.warn(&help);
        }
        observer.health(Some(error));
        self.waits.next()
    }

    /// A step has gone well. If it `has_committed`, the sink is well again at once.
    pub fn passed(&mut self, has_committed: bool, observer: &dyn Observer) {
        let Some(last_failure) = self.last_failure else { return };
        let is_calm = last_failure.elapsed() > CALM;
        if (has_committed || is_calm) && self.failing_since.take().is_some() {
            observer.health(None);
            self.waits = waits(&self.patience);
        }
        if has_committed && is_calm {
            self.last_failure = None;
            if let Patience::Endless { subject, .. } = &self.patience {
                tracing::info!("{subject} takes messages again");
            }
        }
    }
}
