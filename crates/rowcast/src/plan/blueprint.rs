//! A reading that is put together from parts of its message.

use super::{Expr, Path};

/// Builds a message's one reading by copying values into a new object.
#[derive(Debug)]
pub(crate) struct Blueprint {
    /// The reading as it stands. With one, nothing is copied.
    pub whole: Option<Path>,
    pub always: Vec<Transfer>,
    /// Its text chooses among `by_key`.
    pub key: Expr,
    pub by_key: foldhash::HashMap<String, Vec<Transfer>>,
    /// Keys of the reading that no column can hold, and that are warned of.
    pub shadowed: &'static [&'static str],
}

#[derive(Debug)]
pub(crate) struct Transfer {
    pub from: Path,
    pub to: Vec<String>,
}
