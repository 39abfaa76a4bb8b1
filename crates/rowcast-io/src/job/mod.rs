//! What the commands do with a source and a store.

mod load;
mod refill;
mod replay;
#[cfg(feature = "live")]
mod serve;

pub use load::{Loader, Loading};
pub use replay::{Replay, Replayed, Stay};
#[cfg(feature = "live")]
pub(crate) use serve::Metrics;
#[cfg(feature = "live")]
pub use serve::{Keeping, Policies, Service, Sources};
