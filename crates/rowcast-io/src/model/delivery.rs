//! What the spool keeps with a message in order to know it again, and what its sender hears.

use std::sync::Arc;

use rowcast::Reject;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Tag {
    Mqtt {
        session: u64,
        /// `None` in a note, which only says how many are unconfirmed.
        packet: Option<Packet>,
        /// How many of the session's packets before this one its broker may still send again.
        unconfirmed: u16,
    },
    Request {
        /// The hash of its `Idempotency-Key`.
        key: u128,
        /// That of its body.
        body: u64,
        /// `None` until it is mapped.
        answer: Option<Answer>,
    },
}

/// A PUBLISH at QoS 1: its id, and the hash of its topic and payload.
pub(crate) type Packet = (u16, u64);

/// The status and the body of a reply.
pub(crate) type Answer = (u16, Arc<str>);

/// What became of one message, for its sender.
#[derive(Default)]
#[cfg_attr(not(feature = "live"), expect(dead_code))]
pub(crate) struct Receipt {
    pub messages: u64,
    pub rows: u64,
    /// Its rows would take too much memory, so it is refused.
    pub is_too_large: bool,
    pub skipped: u64,
    pub rejects: Vec<Reject>,
    /// How many of the messages were no JSON. They are one of the rejects.
    pub unreadable: u64,
    /// Where it has a key, the answer that this has for good.
    pub answer: Option<Answer>,
}
