//! What sources and sinks both need of the machine.

pub(crate) mod disk;
pub(crate) mod failpoint;
pub(crate) mod lock;
#[cfg(feature = "live")]
pub(crate) mod metrics;
#[cfg(any(feature = "live", feature = "postgres"))]
pub(crate) mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rowcast::Timestamp;

/// How often a thread with nothing to do looks up.
pub(crate) const TICK: Duration = Duration::from_millis(100);

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(crate) fn ago(age: Duration) -> SystemTime {
    SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH)
}

/// 32 hexadecimal digits that nothing else in any store has.
pub(crate) fn fresh_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Waits that double from the first to the longest, without end.
pub(crate) fn backoff(first: Duration, longest: Duration) -> ExponentialBackoff {
    let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
    builder.without_max_times().build()
}

/// How many threads are worth having.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

/// Locks a mutex whose content is whole at any moment, so that a panic cannot have spoiled it.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
