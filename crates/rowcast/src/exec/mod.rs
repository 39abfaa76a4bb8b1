//! Runs a program over one message.

mod cell;
mod formula;
mod frame;
mod lapse;
mod layout;
mod message;
mod naming;
mod probe;
mod read;
mod refine;
mod route;
mod rows;
mod script;
mod size;
mod skip;
mod star;
mod tags;
mod trace;
mod walk;

pub(crate) use message::{Run, State};
pub use probe::{Findings, OnErrorCount};
pub use read::{Payload, Reader, recording_warning, repaired_json};
pub(crate) use read::{Tape, read, read_whole};
pub use skip::{Rowless, Skip, Skips};
pub use trace::Step;
