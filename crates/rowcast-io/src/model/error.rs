//! A failure of the work, and its kind, which decides what happens next.

use std::path::Path;

/// Why input could not be read or a store could not be written.
///
/// What was committed before it is whole. A message that does not map is no error but a reject.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Where the message, after naming a place, says what is wrong there.
    detail_start: usize,
    help: Option<String>,
    asks_for_rerun: bool,
    #[source]
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// What an [`Error`] calls for: to try again, to reject some rows, or to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Waiting may mend it, so every job tries again.
    Transient,
    /// Another writer has taken the same messages. The job goes on from where that one is.
    Superseded,
    /// A table does not take some rows. A service rejects them, and a load stops.
    Refused,
    /// One input cannot be read. A load may go on with the next.
    Input,
    /// Someone has to mend it. A load stops, and a service tries again until that is done.
    Blocked,
    /// Every job stops.
    Fatal,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

const RERUN: &str = ", and run the same command again";

impl Error {
    pub(crate) const MAKE_ROOM: &str = "make room";
    pub(crate) const PERMIT: &str = "check the permissions of the file and its folder";

    /// One of the kind [`Blocked`](ErrorKind::Blocked), with how to mend it.
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::bare(message.into()).with_help(help)
    }

    /// Says that `action`, such as `read`, failed on a path.
    pub fn io(action: &str, path: impl AsRef<Path>, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let kind = cause.kind();
        let path = path.as_ref().display();
        let message = format!("cannot {action} {path}: {}", Self::reason(&cause));
        let error = Self::caused(message, cause);
        match kind {
            NotFound => error.with_help("check the path"),
            PermissionDenied | ReadOnlyFilesystem => error.with_help(Self::PERMIT),
            StorageFull | QuotaExceeded | FileTooLarge => {
                error.with_help(Self::MAKE_ROOM).then_rerun()
            }
            AlreadyExists | NotADirectory => {
                error.with_help("a file is in the way of a folder: choose another path")
            }
            InvalidData | InvalidInput => error.with_help("the file is damaged: fetch it again"),
            _ => error,
        }
    }

    /// What it calls for.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How to mend it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    fn bare(message: String) -> Self {
        Self {
            kind: ErrorKind::Blocked,
            message,
            detail_start: 0,
            help: None,
            asks_for_rerun: false,

            cause: None,
        }
    }

    pub(crate) fn caused(
        message: String,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { cause: Some(Box::new(cause)), ..Self::bare(message) }
    }

    pub(crate) fn unusable(place: impl std::fmt::Display, detail: &str) -> Self {
        let start = format!("cannot use {place}: ");
        Self { detail_start: start.len(), ..Self::bare(start + detail) }
    }

    /// Its message, without the place that it names first.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) fn detail(&self) -> &str {
        &self.message[self.detail_start..]
    }

    pub(crate) fn bug(message: &str) -> Self {
        Self::new(message, "this is a fault in rowcast: please report it")
            .with_kind(ErrorKind::Fatal)
    }

    pub(crate) fn thread_died() -> Self {
        Self::bug("a worker thread stopped")
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::io("start", "a thread", cause)
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn of_input(self) -> Self {
        self.with_kind(ErrorKind::Input)
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), asks_for_rerun: false, ..self }
    }

    /// Ends its help with the advice to run the command again.
    pub(crate) fn then_rerun(self) -> Self {
        Self { help: self.help.map(|fix| fix + RERUN), asks_for_rerun: true, ..self }
    }

    /// Its help, for a job that tries again by itself.
    pub(crate) fn fix(&self) -> Option<&str> {
        let help = self.help()?;
        Some(if self.asks_for_rerun { &help[..help.len() - RERUN.len()] } else { help })
    }

    /// Logs it as a failure that the work gets over, or goes on without.
    pub(crate) fn warn(&self, help: &str) {
        tracing::warn!(help, "{self}");
    }

    /// What went wrong, without the system's number for it.
    pub(crate) fn reason(cause: &dyn std::error::Error) -> String {
        cause.to_string().split(" (os error").next().unwrap_or_default().to_owned()
    }
}
