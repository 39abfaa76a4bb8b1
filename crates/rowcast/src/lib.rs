//! Maps devices' messages into typed table rows, as AnyLog mapping policies say.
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
//! The settings of an EdgeCommons file sink or a Signal destination compile to a plan too. A
//! [`Session`] maps with any plan: it also [`decode`]s payloads, and remembers what lasts from one
//! message to the next.
//!
//! The `image` feature, on by default, lets `"apply": "opencv"` encode PNG, JPEG and BMP.

#![warn(missing_docs)]

pub mod decode;
pub mod discover;
pub mod edit;
pub mod explain;
pub mod files;
pub mod infer;
pub mod limits;
pub mod schema;
pub mod text;

mod bytes;
mod cache;
mod code;
mod compiler;
mod diagnostic;
mod dialect;
mod exec;
mod json;
mod key_index;
mod mapper;
mod plan;
mod reject;
mod rollup;
mod row;
mod secret;
mod session;
mod source;
mod syntax;
mod value;

pub use cache::PlanCache;
pub use code::Code;
pub use compiler::{Compiler, Loader, Plan};
pub use diagnostic::{CompileError, Diagnostic, Location};
pub use dialect::{edited, lookup_files};
pub use exec::{Contribution, Findings, OnErrorCount, Rowless, Skip, Skips, Untimely};
pub use mapper::{Context, Mapper, Outcomes};
pub use plan::{Client, Signature, topic_filter, topic_matches};
pub use reject::{Position, Reject};
pub use rollup::{Window, Windows};
pub use row::{Blob, Row};
pub use session::{Mapped, Session, Stage, State, StateError};
pub use source::SourceSettings;
pub use value::{ParseTimestampError, Timestamp, Value};
