//! Runs a program over one message.

mod cell;
mod frame;
mod layout;
mod message;
mod probe;
mod read;
mod route;
mod rows;
mod script;
mod star;
mod tags;
mod trace;

pub(crate) use message::{Run, State};
pub use message::{Skip, Skips};
pub use probe::Findings;
pub(crate) use read::read;
pub use read::{Reader, repaired_json};
pub use trace::Step;
