//! A failure that stops the work.

use std::fmt;
use std::path::Path;

/// Why input could not be read or a store could not be written.
///
/// What was committed before it is whole. A message that does not map is no error but a reject.
#[derive(Debug)]
pub struct Error {
    message: String,
    help: Option<String>,
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// Trying again may mend it.
    pub(crate) is_passing: bool,
    /// It is of one table and some rows, so that others may yet be stored.
    pub(crate) is_of_rows: bool,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

const MAKE_ROOM: &str = "make room, and run the same command again";
const PERMIT: &str = "check the permissions of the file and its folder";

impl Error {
    #[doc(hidden)]
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: Some(help.into()),
            cause: None,
            is_passing: false,
            is_of_rows: false,
        }
    }

    #[doc(hidden)]
    pub fn io(action: &str, path: impl AsRef<Path>, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let help = match cause.kind() {
            NotFound => Some("check the path"),
            PermissionDenied | ReadOnlyFilesystem => Some(PERMIT),
            StorageFull | QuotaExceeded | FileTooLarge => Some(MAKE_ROOM),
            AlreadyExists | NotADirectory => {
                Some("a file is in the way of a folder: choose another path")
            }
            InvalidData | InvalidInput => Some(
                "the file is damaged, so rows that it has given may be wrong: fetch it again, and \
                 load a new store",
            ),
            _ => None,
        };
        let reason = cause.to_string();
        let reason = reason.split(" (os error").next().unwrap_or_default();
        let message = format!("cannot {action} {}: {reason}", path.as_ref().display());
        Self::caused(message, help, cause.into())
    }

    fn caused(
        message: String,
        help: Option<&str>,
        cause: Box<dyn std::error::Error + Send + Sync>,
    ) -> Self {
        Self { help: help.map(str::to_owned), cause: Some(cause), ..Self::new(message, "") }
    }

    pub(crate) fn passing_if(self, is_passing: bool) -> Self {
        Self { is_passing, ..self }
    }

    pub(crate) fn of_rows_if(self, is_of_rows: bool) -> Self {
        Self { is_of_rows, ..self }
    }

    pub(crate) fn fault(message: &str) -> Self {
        Self::new(message, "this is a fault in rowcast: please report it")
    }

    pub(crate) fn thread_died() -> Self {
        Self::fault("a worker thread stopped")
    }

    pub(crate) fn sqlite(path: &Path, cause: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::*;
        let help = cause.sqlite_error_code().and_then(|code| match code {
            DiskFull => Some(MAKE_ROOM),
            SystemIoFailure => {
                Some("the disk may be full or failing: mend that, and run the same command again")
            }
            DatabaseBusy | DatabaseLocked => {
                Some("another program is in a transaction on it: end that, and run again")
            }
            ReadOnly | CannotOpen | PermissionDenied => Some(PERMIT),
            NotADatabase | DatabaseCorrupt => {
                Some("move the file away; running the same command again refills it")
            }
            ConstraintViolation => {
                Some("the table has a constraint of its own: drop it, or choose another table")
            }
            _ => None,
        });
        let message = format!("cannot use {}: {cause}", path.display());
        Self::caused(message, help, cause.into())
    }

    /// How to mend it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
