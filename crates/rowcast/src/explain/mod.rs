//! What a plan does, and where each value came from.
//!
//! [`outlines`] describes a plan. After [`Session::trace`](crate::Session::trace), each message's
//! [`Outcomes::steps`](crate::Outcomes::steps) say what was done with it.

mod coverage;
pub(crate) mod outline;

pub use crate::exec::{Operand, Step};
pub use coverage::Coverage;
pub use outline::{ColumnOutline, Outline, outlines};
