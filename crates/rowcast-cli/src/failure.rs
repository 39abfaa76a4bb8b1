//! How a command ends.

use std::error::Error as _;
use std::io;

use rowcast::CompileError;
pub use rowcast_io::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Done = 0,
    /// It finished, with rejects, failed cases or policy errors.
    Faults = 1,
    Unable = 2,
    /// What shells report for Ctrl-C.
    Interrupted = 130,
}

impl Status {
    pub fn faults_if(has_faults: bool) -> Self {
        if has_faults { Self::Faults } else { Self::Done }
    }
}

#[derive(Debug)]
pub enum Failure {
    Policy(CompileError),
    Job(Error),
}

pub type Outcome = Result<Status, Failure>;

impl From<CompileError> for Failure {
    fn from(error: CompileError) -> Self {
        Self::Policy(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Job(error)
    }
}

pub fn unwritable(error: io::Error) -> Error {
    Error::io("write", "the output", error)
}

/// Whether the reader of the output has gone, as `head` does.
pub fn is_closed_pipe(error: &Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
