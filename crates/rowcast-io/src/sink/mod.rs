//! Where rows and blobs go.
//!
//! A `writer` gives rows to `sqlite` or to a `lake` of files, and keeps its `state` beside them.

mod batch;
mod blobs;
pub(crate) mod bucket;
mod csv;
mod disk;
pub(crate) mod lake;
mod lines;
mod names;
pub(crate) mod sqlite;
pub(crate) mod state;
pub(crate) mod writer;

pub(crate) use batch::{Batch, BatchEncoder, RowCounts};
pub(crate) use blobs::BlobWriter;
pub use blobs::Blobs;
pub use csv::write_csv_text;
pub use disk::write_atomically;
pub use lines::JsonLines;
