//! Where rows and blobs go.

mod blobs;
mod lines;
pub(crate) mod sqlite;

pub(crate) use blobs::BlobWriter;
pub use blobs::{Blobs, write_atomically};
pub use lines::JsonLines;
