//! What must hold of every source with every sink: whichever step of a commit fails, before or after
//! its work, each row and each reject ends up stored once.
//!
//! A sink takes part with a [`Fixture`] and one use of [`suite!`], both in its own folder. A source
//! takes part with a function here, and a line in that macro.

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
#[cfg(feature = "live")]
pub(crate) mod live;
pub(crate) mod text;

use std::panic::resume_unwind;
use std::path::Path;
use std::time::Duration;

use rowcast::Plan;

use crate::driver::{Driver, Limits, Options, Patience};
use crate::model::{Chunk, Error, RejectFilter, Result, Stream};
use crate::sink::{Role, Settings, Sink};
use crate::source::{Next, Recovery, Source, Start};
use crate::system::failpoint::injection::failing_at;

/// Most of a trial is waiting, for a disk or a broker.
const TRIALS_AT_ONCE: usize = 12;

/// An empty destination of one kind.
pub(crate) trait Fixture: Sync {
    /// `folder` is empty, and is the fixture's to use.
    fn new(folder: &Path) -> Self;

    /// It is opened again after each failure.
    fn open(&self, settings: &Settings) -> Result<Box<dyn Sink>>;

    /// The numbers in a column, from all tables and in any order, as another program would read them.
    /// There are none before anything is stored.
    fn numbers(&self, column: &str) -> Vec<f64>;
}

/// Makes a test of a [`Fixture`] for each source. Any attributes go on each test.
macro_rules! suite {
    ($(#[$attribute:meta])* $fixture:ty) => {
        $crate::contract::suite! { @tests [$(#[$attribute])*] $fixture;
            text::from_a_file
            text::windows_from_a_file
            text::within_a_limit
            text::from_a_pipe
            text::from_a_replay

            #[cfg(feature = "live")] live::from_the_spool
            #[cfg(feature = "live")] live::windows_from_the_spool
            #[cfg(feature = "kafka")] kafka::from_kafka
        }
    };
    (@tests $all:tt $fixture:ty; $($(#[$one:meta])? $module:ident::$name:ident)*) => {
        $($crate::contract::suite! { @test $all $fixture; $(#[$one])? $module::$name })*
    };
    (@test [$($all:tt)*] $fixture:ty; $(#[$one:meta])? $module:ident::$name:ident) => {
        #[test]
        $($all)*
        $(#[$one])?
        fn $name() {
            $crate::contract::$module::$name::<$fixture>();
        }
    };
}
pub(crate) use suite;

/// Messages, and what they must come to.
struct Case {
    policy: &'static str,
    messages: &'static [&'static str],
    column: &'static str,
    /// In order.
    numbers: &'static [f64],
    rejected: &'static [&'static str],
    max_tables: usize,
}

/// Two databases, two messages that are equal, and a reject in each of two commits.
const ROWS: Case = Case {
    policy: r#"{"mapping": {"id": "p", "dbms": "bring [d]", "table": "t", "schema": {"n": {"type": "float"}}}}"#,
    messages: &[
        r#"{"d":"a","n":1}"#,
        r#"{"d":"b","n":2}"#,
        r#"{"d":"a","n":"x"}"#,
        r#"{"d":"b","n":3}"#,
        r#"{"d":"b","n":3}"#,
        r#"{"d":"a","n":4}"#,
        r#"{"d":"b","n":"y"}"#,
    ],
    column: "n",
    numbers: &[1.0, 2.0, 3.0, 3.0, 4.0],
    rejected: &[r#"{"d":"a","n":"x"}"#, r#"{"d":"b","n":"y"}"#],
    max_tables: 2,
};

/// Sums of three values, so that a window is open at each commit.
const WINDOWS: Case = Case {
    policy: r#"{"sink": {"type": "file"}, "aggregate": {"window": 3, "fn": "sum"}}"#,
    messages: &[
        r#"{"body":{"samples":[{"value":1}]}}"#,
        r#"{"body":{"samples":[{"value":2}]}}"#,
        r#"{"body":{"samples":[{"value":4}]}}"#,
        r#"{"body":{"samples":[{"value":8}]}}"#,
        r#"{"body":{"samples":[{"value":16}]}}"#,
        r#"{"body":{"samples":[{"value":32}]}}"#,
        r#"{"body":{"samples":[{"value":64}]}}"#,
    ],
    column: "valueDouble",
    numbers: &[7.0, 56.0, 64.0],
    rejected: &[],
    max_tables: 1,
};

/// What follows the failure.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sequel {
    /// The driver tries again, with the same source.
    Retry,
    /// The process ends, and the job is started anew.
    Restart,
}

/// One run of a case into a new destination, with one failure.
struct Trial<'t, F> {
    fixture: F,
    /// For the source's files.
    folder: &'t Path,
    case: &'t Case,
    role: Role,
    sequel: Sequel,
    point: usize,
    has_failed: std::cell::Cell<bool>,
}

impl<F: Fixture> Trial<'_, F> {
    fn plan(&self) -> Plan {
        Plan::compile(self.case.policy).unwrap()
    }

    fn settings(&self) -> Settings {
        Settings { role: self.role, indexes: true, max_columns: 100 }
    }

    fn driver(&self, plan: Plan) -> Driver<'_> {
        let patience = Duration::from_secs(if self.sequel == Sequel::Retry { 60 } else { 0 });
        let options = Options {
            patience: Patience::Limited(patience),
            limits: Limits { databases: 2, tables: self.case.max_tables },
            ..Options::new(plan.into())
        };
        let settings = self.settings();
        let fixture = &self.fixture;
        Driver::new(move || fixture.open(&settings).map(|sink| sink as _), options)
    }

    /// Runs a job with the failure.
    fn disturbed(&self, job: impl FnOnce(&mut Driver<'_>) -> Result<()>) -> Result<()> {
        let (result, has_failed) = failing_at(self.point, || self.undisturbed(self.plan(), job));
        self.has_failed.set(has_failed);
        assert!(has_failed || result.is_ok(), "{result:?}");
        result
    }

    fn undisturbed(
        &self,
        plan: Plan,
        job: impl FnOnce(&mut Driver<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut driver = self.driver(plan);
        job(&mut driver)?;
        driver.close(true)
    }

    /// Runs a job with the failure, and again if that has ended it. All must then be stored once.
    fn completes(&self, job: impl Fn(&mut Driver<'_>) -> Result<()>) {
        if self.disturbed(&job).is_err() {
            self.undisturbed(self.plan(), &job).unwrap();
        }
        self.check();
    }

    fn numbers(&self) -> Vec<f64> {
        let mut numbers = self.fixture.numbers(self.case.column);
        numbers.sort_by(f64::total_cmp);
        numbers
    }

    fn check(&self) {
        let when = format!("{:?} after a failure at point {}", self.sequel, self.point);
        assert_eq!(self.numbers(), self.case.numbers, "the rows, with {when}");
        let mut sink = self.fixture.open(&self.settings()).unwrap();
        let catalog = sink.catalog().expect("a sink that stores rows has a catalog");
        let rejects = catalog.rejects(&RejectFilter::default(), (0, i64::MAX)).unwrap();
        let mut payloads: Vec<_> = rejects
            .into_iter()
            .map(|reject| String::from_utf8(reject.payload.into()).unwrap())
            .collect();
        payloads.sort();
        assert_eq!(payloads, self.case.rejected, "the rejects, with {when}");
    }
}

/// Runs a trial for each point at which a commit can fail, and for each sequel.
fn at_each_point<F: Fixture>(
    case: &Case,
    role: Role,
    sequels: &[Sequel],
    run: impl Fn(&Trial<'_, F>) + Sync,
) {
    let has_failed = |sequel, point| {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("store");
        std::fs::create_dir(&store).unwrap();
        let fixture = F::new(&store);
        let has_failed = false.into();
        let trial = Trial { fixture, folder: folder.path(), case, role, sequel, point, has_failed };
        run(&trial);
        trial.has_failed.get()
    };
    for &sequel in sequels {
        let mut failures = 0;
        let mut trials = 0;
        while failures == trials {
            failures += std::thread::scope(|scope| {
                let start = |point: usize| {
                    let thread = std::thread::Builder::new().name(point.to_string());
                    thread.spawn_scoped(scope, move || has_failed(sequel, point)).unwrap()
                };
                let threads: Vec<_> = (trials..trials + TRIALS_AT_ONCE).map(start).collect();
                let results = threads.into_iter().map(|thread| thread.join());
                results
                    .map(|result| usize::from(result.unwrap_or_else(|panic| resume_unwind(panic))))
                    .sum::<usize>()
            });
            trials += TRIALS_AT_ONCE;
        }
        assert!(failures >= 2, "the sink's commit has no `failpoint::step`");
    }
}

/// Has each chunk of a source committed, and lets the clock have its turn before the end.
struct Stepwise<S> {
    source: S,
    has_idled: bool,
}

fn drive(driver: &mut Driver<'_>, source: impl Source) -> Result<()> {
    driver.run(&mut Stepwise { source, has_idled: false }, &()).map(drop)
}

impl<S: Source> Source for Stepwise<S> {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        self.has_idled = false;
        self.source.seek(store)
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        Ok(match self.source.next()? {
            Next::Chunk(chunk) => Next::Chunk(Chunk { needs_commit: true, ..chunk }),
            Next::End if !std::mem::replace(&mut self.has_idled, true) => Next::Idle,
            other => other,
        })
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        self.source.ack(offsets);
    }

    fn pause(&mut self, failure: &Error, time: Duration) {
        self.source.pause(failure, time);
    }
}
