//! Maps JSON messages into typed table rows, as AnyLog mapping policies say.
//!
//! A policy is compiled once into a [`Plan`]. Each thread takes a [`Mapper`] from it, and gets a
//! [`Row`] or a [`Reject`] for each reading of each message.
//!
//! ```
//! use rowcast::{Context, Plan, Value};
//!
//! let plan = Plan::compile(
//!     r#"{"mapping": {"id": "tanks", "dbms": "plant", "table": "bring [tank]", "readings": "data",
//!         "schema": {"level": {"type": "float", "bring": "[cm]"}}}}"#,
//! )?;
//! let mut mapper = plan.mapper();
//! let message = r#"{"tank": "North 1", "data": [{"cm": "71.5"}, {"cm": "full"}]}"#;
//! let mut outcomes = mapper.map(message, &Context::at(std::time::SystemTime::now()));
//!
//! let row = outcomes.next().unwrap()?;
//! assert_eq!((row.table(), row.get("level")), ("north_1", Some(Value::Float(71.5))));
//! assert_eq!(outcomes.next().unwrap().unwrap_err().code(), "type-mismatch");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library opens no file or socket, reads no clock and starts no thread. Time and topic come in
//! through a [`Context`], other files through a [`Loader`], and blobs go out with their rows. So
//! the same input always gives the same rows. To keep rows in SQLite, see the `rowcast-io` crate.
//!
//! The settings of an EdgeCommons file sink or a Signal destination compile to a plan too. For
//! EdgeCommons, whose rows are numbered and may be aggregated, put a [`Stage`] before the mapper.
//!
//! The `image` feature, on by default, lets `"apply": "opencv"` encode PNG, JPEG and BMP.

#![warn(missing_docs)]

mod bytes;
mod cache;
mod code;
mod compiler;
mod coverage;
mod describe;
mod diagnostic;
mod dialect;
mod exec;
mod json;
mod limits;
mod mapper;
mod plan;
mod reject;
mod row;
mod stage;
mod syntax;
mod value;
mod words;

#[doc(hidden)]
pub mod internal;

pub use cache::PlanCache;
pub use compiler::{Compiler, Loader, Plan};
pub use diagnostic::{CompileError, Diagnostic, Location};
pub use mapper::{Context, Mapper, Outcomes};
pub use reject::Reject;
pub use row::{Blob, Row};
pub use stage::Stage;
pub use value::{ParseTimestampError, Timestamp, Value};
