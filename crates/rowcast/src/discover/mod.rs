//! Sorts the messages of a broker into kinds, and finds or drafts a policy for each.
//!
//! ```
//! use rowcast::decode::{Format, Recorded};
//! use rowcast::discover::{Census, ReadyPolicies};
//! use rowcast::{Context, Timestamp};
//!
//! let mut census = Census::default();
//! for topic in ["hall/pump1/bar", "hall/pump2/bar"] {
//!     let context = Context::at(Timestamp::from_micros(0)).with_topic(topic);
//!     census.add(Recorded::of(b"2.5", Format::Mqtt.into(), &context));
//! }
//! let kinds = census.kinds(&ReadyPolicies::new(&[]));
//! assert_eq!((kinds[0].id.as_str(), kinds[0].filters[0].filter.as_str()), ("hall-bar", "hall/+/bar"));
//! ```

mod census;
mod filters;
mod proposal;
mod sorting;

use std::sync::Arc;

pub use census::Census;

use crate::Reject;
use crate::decode::{Format, Recorded};
pub use crate::infer::built_in::ReadyPolicies;

/// Messages that one policy stores.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kind {
    /// The policy's id. No other kind of its census has it.
    pub id: String,
    /// The policy's text. That of a draft has the filters, and a ready one must be given them.
    pub policy: String,
    /// Whether the policy is a ready one.
    pub is_ready: bool,
    /// That of most of its payloads.
    pub format: Format,
    /// Together they take all of its topics, and no other that was heard.
    pub filters: Vec<Share>,
    /// Some messages that differ from each other, in their order, with any births that they need.
    pub samples: Vec<Arc<Recorded>>,
    /// How many of the messages that were kept its policy rejects, and the first such reject.
    pub rejected: Option<(u64, Reject)>,
    /// The command topic of each Sparkplug node whose data came with no birth before it.
    pub unborn_nodes: Vec<String>,
}

/// The part of a kind that one filter takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Share {
    /// An MQTT filter.
    pub filter: String,
    /// That of its first topic.
    pub format: Format,
    /// How many topics it has taken.
    pub topics: usize,
    /// How many messages.
    pub messages: u64,
}
