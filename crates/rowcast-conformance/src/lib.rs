//! Reads rowcast's case files, runs their cases through any implementation's `map` command, and
//! compares what it gives with what they expect.
//!
//! This crate is the engine of `rowcast test`. The case format and that command are stable; this
//! API is not.

#![doc(hidden)]
#![warn(missing_docs)]

mod case;
mod compare;
mod program;
mod update;

pub use case::{Case, CaseFile, is_case_file};
pub use compare::differences;
pub use program::{Observed, Program};
pub use update::updated;
