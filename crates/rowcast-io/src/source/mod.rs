//! From files, pipes and `live` sources to messages.
//!
//! A `stream` gives a file's text, the `splitter` cuts it into frames with the `framer`'s help, and
//! an `envelope` opens each frame. They only cut and unwrap: the mapper judges what is JSON.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod checks;
mod envelope;
mod framer;
mod input;
#[cfg(feature = "live")]
pub(crate) mod live;
mod splitter;
mod stream;
mod window;

pub(crate) use envelope::payload_as_json;
pub use envelope::{Envelope, Format, Opener, Reading, each_message};
pub use input::Input;
pub use splitter::{Frame, FrameKind, Splitter};
pub use stream::Charset;
pub use window::{Checkpoint, Chunk, HEAD_BYTES};

/// What is kept of a message that is over the size limit.
const KEPT_BYTES: usize = 64 << 10;

#[cfg(test)]
mod tests;
