//! Where rows and blobs go.
//!
//! A `writer` gives rows to `sqlite` or to a `lake` of files, with its `state` beside them; or both
//! to `postgres`.

mod batch;
mod blobs;
pub(crate) mod bucket;
mod csv;
pub(crate) mod disk;
pub(crate) mod lake;
mod lines;
pub(crate) mod lock;
mod names;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod sqlite;
pub(crate) mod state;
pub(crate) mod writer;

pub(crate) use batch::{Batch, BatchEncoder, RowCounts};
pub use blobs::Blobs;
pub(crate) use blobs::{BlobWriter, remove_blob_unless_used};
pub use csv::write_csv_text;
pub use disk::write_atomically;
pub(crate) use disk::write_durably;
pub use lines::JsonLines;
