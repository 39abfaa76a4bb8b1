//! Keeps the rows that [`rowcast`] maps in SQLite.
//!
//! ```
//! use rowcast::{Context, Plan};
//! use rowcast_io::Store;
//!
//! # let folder = tempfile::tempdir()?;
//! let plan = Plan::compile(
//!     r#"{"mapping": {"id": "all", "dbms": "plant", "table": "log", "schema": {"*": {}}}}"#,
//! )?;
//! let mut store = Store::open(&folder, &plan)?;
//! let rejects = store.add(r#"{"pump": 7, "bar": 2.5}"#, &Context::at(std::time::SystemTime::now()))?;
//! assert!(rejects.is_empty());
//! store.commit()?;
//! assert!(folder.path().join("plant.db").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]
// The store has steps that only a service, or only its Kafka consumer, takes.
#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports))]

mod error;
mod job;
mod pipeline;
mod sink;
mod source;
mod store;
#[cfg(any(feature = "live", feature = "postgres"))]
mod tls;

pub use error::Error;
pub use store::Store;

/// What the `rowcast` command needs beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "live")]
    pub use crate::job::{Keeping, Policies, Service, Sources};
    pub use crate::job::{Loader, Loading, Replay, Replayed, Stay};
    pub use crate::pipeline::{Encoder, Mapped, Observer, Origin, Pipeline, Tally};
    pub use crate::sink::bucket::{Access, Address, Bucket};
    pub use crate::sink::lake::{FileCounts, Files, Place};
    #[cfg(feature = "postgres")]
    pub use crate::sink::postgres::Server;
    pub use crate::sink::sqlite::{
        Answer, LoadInfo, Preview, TableInfo, catalog, create_table_sql, database_name,
        has_databases, query,
    };
    pub use crate::sink::state::meta::last_choice;
    pub use crate::sink::state::{
        Failure, Kept, Outcome, RejectFilter, clear_rejects, list_rejects,
    };
    pub use crate::sink::writer::{Role, Settings, Writer};
    pub use crate::sink::{Blobs, JsonLines, write_atomically, write_csv_text};
    #[cfg(any(test, feature = "fuzzing"))]
    pub use crate::source::checks::check_splitting;
    #[cfg(feature = "live")]
    pub use crate::source::live::{Broker, Cluster, Filter, Http, Log, Routing};
    pub use crate::source::{
        Charset, Envelope, Format, Input, Opener, Reading, Splitter, each_message,
    };
    #[cfg(feature = "live")]
    pub use crate::tls::Trust;
}
