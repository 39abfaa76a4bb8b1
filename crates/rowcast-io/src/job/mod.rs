//! What the commands do with a source and a store.

mod load;
mod refill;
mod replay;

pub use load::{Loader, Loading};
pub use replay::{Replay, Replayed, Stay};
