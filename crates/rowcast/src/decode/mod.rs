//! From payloads to the JSON documents that policies see. Each [`Format`] has a file here.
//!
//! A [`Session`](crate::Session) decodes what it is given. A [`Decoder`] gives the documents
//! themselves, and a [`Cutter`] finds the records of a file.
//!
//! ```
//! use rowcast::decode::Format;
//! use rowcast::{Context, Plan, Timestamp};
//!
//! let plan = Plan::compile(
//!     r#"{"mapping": {"id": "m", "dbms": "plant", "table": "tanks", "payload": "csv",
//!         "schema": {"level": {"type": "float"}}}}"#,
//! )?;
//! let mut rows = Vec::new();
//! let context = Context::at(Timestamp::from_micros(0));
//! plan.session().push("Tank;Level\nA;71,5\nB;3", Format::Mqtt, &context, |mapped| {
//!     rows.extend(mapped.outcomes.flatten().map(|row| row.to_string()));
//! });
//! assert_eq!(rows, [r#"{"level":71.5}"#, r#"{"level":3.0}"#]);
//! # Ok::<(), rowcast::CompileError>(())
//! ```

mod batch;
mod cbor;
mod choice;
mod csv;
mod cutter;
mod decoder;
mod detect;
mod formats;
mod influx;
mod label;
mod lines;
mod mqtt;
mod msgpack;
mod packed;
#[cfg(feature = "protobuf")]
pub(crate) mod protobuf;
mod reader;
mod recorded;
mod recording;
mod senml;
mod sparkplug;
mod viewer;
mod wire;
mod writer;

pub(crate) use batch::Batch;
pub use choice::{is_binary, is_json};
pub(crate) use csv::CsvTable;
pub use cutter::{Cut, Cutter, Extent};
pub use decoder::{Decoded, Decoder, Part, Verdict};
pub(crate) use detect::with_likely_format;
pub(crate) use formats::embedded;
pub use influx::has_all_timestamps;
pub use label::{Label, Labelled};
pub use reader::JsonReader;
pub use recorded::{Recorded, write_recorded};
pub(crate) use sparkplug::Topic as SparkplugTopic;
pub use sparkplug::{BirthTrust, NodeEvents, rebirth_command};
pub use viewer::Viewer;

pub use crate::exec::{Payload, recording_warning, repaired_json};
pub use crate::plan::{Format, InputKind, Precision};
pub use crate::value::DecimalMark;

use crate::Context;

/// A message as policies see it.
#[derive(Clone, Copy, Debug)]
pub struct Document<'a> {
    /// JSON, or what should have been. It is empty for an MQTT message that is.
    pub text: &'a [u8],
    /// Its topic and receive time.
    pub context: Context<'a>,
}

/// Whether a bare word is a value in a message: `true`, `None` or `NaN`, for example.
pub fn is_literal(word: &str) -> bool {
    crate::syntax::repair::respelled(word).is_some()
}
