//! The steps of a commit, around which the contract suite injects failures.

use crate::model::Result;

/// Runs a step that makes something durable. A test may make it fail before or after its work.
#[inline]
#[track_caller]
pub(crate) fn step<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cfg(test)]
    injection::pass()?;
    let done = work()?;
    #[cfg(test)]
    injection::pass()?;
    Ok(done)
}

#[cfg(test)]
pub(crate) mod injection {
    use std::cell::Cell;

    use crate::model::{Error, ErrorKind, Result};

    thread_local! {
        static POINTS_TO_PASS: Cell<Option<usize>> = const { Cell::new(None) };
    }

    /// Runs `work`, in which this thread fails once, after passing so many points. Also tells whether
    /// it came that far.
    pub(crate) fn failing_at<T>(point: usize, work: impl FnOnce() -> T) -> (T, bool) {
        POINTS_TO_PASS.set(Some(point));
        let result = work();
        (result, POINTS_TO_PASS.take().is_none())
    }

    #[track_caller]
    pub(super) fn pass() -> Result<()> {
        let Some(points) = POINTS_TO_PASS.get() else { return Ok(()) };
        POINTS_TO_PASS.set(points.checked_sub(1));
        if points > 0 {
            return Ok(());
        }
        println!(
            "point {} is at {}",
            std::thread::current().name().unwrap_or("?"),
            std::panic::Location::caller()
        );
        Err(Error::new("an injected failure", "nothing").with_kind(ErrorKind::Transient))
    }
}
