//! The reporter that a job's threads share: as their observer, and for what they log.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rowcast::{Diagnostic, Reject};
use rowcast_io::input::Input;
use rowcast_io::{Observer, Origin, Tally};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::Reporter;
use crate::args::{Diagnostics, Global};
use crate::failure::Error;

static LOG: LazyLock<Arc<Log>> =
    LazyLock::new(|| Arc::new(Log(Mutex::new(Reporter::new(Diagnostics::Human, false)))));

pub struct Log(Mutex<Reporter>);

impl Log {
    /// Has it take the library's events from now on.
    pub fn install(global: &Global) {
        *LOG.reporter() = Reporter::new(global.diagnostics, global.quiet);
        // It fails only if it has been done before.
        _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Events));
    }

    /// Runs a job that reports through a command's own reporter.
    pub fn during<T>(reporter: &mut Reporter, job: impl FnOnce(&dyn Observer) -> T) -> T {
        std::mem::swap(reporter, &mut LOG.reporter());
        let result = job(&**LOG);
        std::mem::swap(reporter, &mut LOG.reporter());
        reporter.untrack();
        result
    }

    /// That of a service, which shows a few of each kind in a period and counts the rest.
    pub fn rate_limited() -> Arc<Self> {
        LOG.reporter().is_rate_limited = true;
        Arc::clone(&LOG)
    }

    pub fn reporter(&self) -> MutexGuard<'_, Reporter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Log {
    fn input(&self, input: &Input, bytes_read: &Arc<AtomicU64>) {
        self.reporter().track(input, bytes_read);
    }

    fn unreadable(&self, error: Error) -> Result<(), Error> {
        self.reporter().error(&error);
        Ok(())
    }

    fn reject(&self, reject: &Reject, origin: Origin<'_>) {
        self.reporter().reject(reject, origin);
    }

    fn warning(&self, warning: &Diagnostic, origin: Option<Origin<'_>>) {
        match origin {
            Some(origin) => self.reporter().warning(warning, origin),
            None => self.reporter().diagnostics(std::slice::from_ref(warning)),
        }
    }

    fn progress(&self, more: &Tally) {
        self.reporter().advance(more);
    }
}

struct Events;

#[derive(Default)]
struct Fields {
    message: String,
    help: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "help" {
            value.clone_into(&mut self.help);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}

impl<S: Subscriber> Layer<S> for Events {
    /// What other crates log is not worded for users, and may hold a secret.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("rowcast") && *metadata.level() <= Level::INFO
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut reporter = LOG.reporter();
        if *event.metadata().level() < Level::INFO {
            reporter.warn(&Error::new(fields.message, fields.help));
        } else if reporter.has_room("note") {
            reporter.note(fields.message);
        }
    }
}
