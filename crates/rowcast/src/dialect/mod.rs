//! From policy text to a program.
//!
//! `load` reads each text into declared policies and subscriptions, `link` decides which of them
//! run, and `anylog`, `edgecommons` or `signal` lowers each that does.

mod anylog;
mod attribute;
mod build;
mod deployment;
mod edgecommons;
mod edit;
mod inline;
mod link;
mod load;
mod named_files;
mod projection;
mod shorthand;
mod signal;
mod usage;

pub(crate) use anylog::vocabulary;
pub(crate) use build::Build;
pub use edit::edited;
pub(crate) use link::link;
pub(crate) use load::{Loaded, decoded};
pub use named_files::lookup_files;
