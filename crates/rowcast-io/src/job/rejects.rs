//! The messages that a destination has rejected.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rowcast::Plan;

use super::destination::Target;
use super::{Destination, Report};
use crate::driver::{Observer, Options};
use crate::model::{Error, RejectFilter, Replay, StoredReject, Tally};
use crate::sink::Role;
use crate::source::replay::ReplaySource;

/// Lists, drops or replays a destination's rejects, as `rowcast rejects` does. All three work while a
/// service writes to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejects {
    /// Whose rejects.
    pub destination: Destination,
    /// Which of them.
    pub filter: RejectFilter,
    /// Set it, from any thread, to have a replay commit what it has done and stop.
    pub stop: Arc<AtomicBool>,
}

impl Rejects {
    /// All of a destination's.
    pub fn of(destination: &Destination) -> Self {
        Self {
            destination: destination.clone(),
            filter: RejectFilter::default(),
            stop: Arc::default(),
        }
    }

    /// Likewise, for each store that has some: every service on this machine that writes to a bucket
    /// keeps its rejects in a state folder of its own.
    ///
    /// # Errors
    /// If the destination is a URL that cannot be used.
    pub fn in_each_state(destination: &Destination) -> Result<Vec<Self>, Error> {
        Ok(destination.with_each_state()?.iter().map(Self::of).collect())
    }

    /// Gives them to `each`, oldest first.
    ///
    /// # Errors
    /// If there is no store, it cannot be read, or `each` fails.
    pub fn list<E: From<Error>>(
        &self,
        mut each: impl FnMut(StoredReject) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut catalog = self.destination.catalog()?;
        let mut after = 0;
        loop {
            let page = catalog.rejects(&self.filter, (after, i64::MAX))?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.id;
            page.into_iter().try_for_each(&mut each)?;
        }
    }

    /// Drops them for good, and tells how many. A message goes only if the filter has all its codes.
    ///
    /// # Errors
    /// If there is no store, or it cannot be written.
    pub fn clear(&self) -> Result<usize, Error> {
        self.destination.clear_rejects(&self.filter)
    }

    /// Maps their failed rows again, and drops each reject that now succeeds.
    ///
    /// `compile` gives the plan for rejects that were mapped with these [`Plan::flags`]. See
    /// [`Compiler::defaults_from`](rowcast::Compiler::defaults_from).
    ///
    /// # Errors
    /// If `compile` fails, and then nothing has changed; or if the store cannot be written.
    pub fn replay<E: From<Error>>(
        &self,
        settings: &Replay,
        mut compile: impl FnMut(&serde_json::Value) -> Result<Plan, E>,
        observer: &dyn Observer,
    ) -> Result<Report, E> {
        let mut plans = Vec::<(serde_json::Value, Plan)>::new();
        self.list(|StoredReject { flags, .. }| {
            if plans.iter().all(|(known, _)| *known != flags) {
                let plan = compile(&flags)?;
                plans.push((flags, plan));
            }
            Ok::<_, E>(())
        })?;
        let Some((_, plan)) = plans.first() else {
            let target = Target::resolve(&self.destination, None, Role::Replay, &self.stop)?;
            return Ok(Report::new(Some(target.location), Tally::default()));
        };
        let destinations = std::slice::from_ref(&self.destination);
        let target =
            Target::resolve_all(destinations, plan, Role::Replay, &Arc::default(), observer)?
                .remove(0);
        let options = Options {
            is_stopping: Arc::clone(&self.stop),
            max_message_bytes: settings.max_message_bytes,
            max_series: settings.max_series.unwrap_or(rowcast::limits::USUAL_SERIES),
            ..Options::new(plan.clone().into())
        };
        let mut driver = target.driver(target.options(&options));
        driver.open()?;
        let mut source = ReplaySource::new(self.filter.clone(), settings.clone(), plans);
        let was_stopped = loop {
            driver.run(&mut source, observer)?;
            let is_stopping = self.stop.load(Ordering::Relaxed);
            if !source.turn_page() || is_stopping {
                break is_stopping;
            }
        };
        driver.close(true)?;
        Ok(Report { was_stopped, ..Report::new(Some(target.location), driver.totals) })
    }
}
