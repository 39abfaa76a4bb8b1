//! What a job tells about its work.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use rowcast::{Diagnostic, Reject};

use crate::model::{Error, Origin, Tally};
use crate::source::text::Input;

/// Hears of a job's work as it goes, from any thread. `()` is one that ignores it all.
///
/// A failure that a job gets over is not told here, but logged with [`tracing`], as a warning with a
/// `help` field.
#[allow(unused_variables, reason = "the names are documentation")]
pub trait Observer: Send + Sync {
    /// A load begins an input. `bytes_read` grows as it is read.
    fn input(&self, input: &Input, bytes_read: &Arc<AtomicU64>) {}

    /// An input cannot be read.
    ///
    /// # Errors
    /// To end the load, which is the default. Otherwise it goes on with the next input.
    fn unreadable(&self, error: Error) -> Result<(), Error> {
        Err(error)
    }

    /// A row or a message failed.
    fn reject(&self, reject: &Reject, origin: Origin<'_>) {}

    /// A message was doubtful; or with no origin, a policy does not quite suit its destination.
    fn warning(&self, warning: &Diagnostic, origin: Option<Origin<'_>>) {}

    /// More is written, and may not be committed yet. It also comes now and then with nothing.
    fn progress(&self, more: &Tally) {}

    /// A commit took so long, and so many of its rows met their key.
    fn committed(&self, took: Duration, conflicts: u64) {}

    /// The destination is failing; or with `None`, it no longer is.
    fn health(&self, failure: Option<&Error>) {}
}

impl Observer for () {}
