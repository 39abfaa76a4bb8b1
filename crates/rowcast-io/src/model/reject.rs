//! Rejected messages, as a store keeps them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use rowcast::decode::Label;
use rowcast::{Plan, Position, Reject, Timestamp};
use serde::{Deserialize, Serialize};

use super::Charset;

/// A message's further failures are kept with their codes and places, but without their words.
const WORDED_FAILURES: usize = 100;
/// A shorter payload would gain little by compression, and stays readable in SQL.
const SMALL_BYTES: usize = 200;

/// A rejected message, for one policy.
#[derive(Clone, Debug)]
pub struct StoredReject {
    /// Its number, which no other reject of the store ever has. 0 until it is stored.
    pub id: i64,
    /// What a replay commits with its rows. Unlike the number, it outlives the catalog.
    pub(crate) token: String,
    pub(crate) load: Option<String>,
    /// Where the message ends in its load's text.
    pub(crate) offset: u64,
    pub(crate) is_unfinished: bool,
    /// The input that it came from.
    pub file: String,
    /// Its line there.
    pub line: Option<u64>,
    /// Its topic.
    pub topic: Option<String>,
    /// When it was received.
    pub received: Timestamp,
    pub(crate) is_load_time: bool,
    /// The key and the headers of its Kafka record, as JSON.
    pub record: Option<String>,
    /// `None` where it failed before any policy had it.
    pub policy: Option<String>,
    /// The [`Plan::flags`] that it was mapped with.
    pub flags: serde_json::Value,
    /// At least one.
    pub failures: Vec<Failure>,
    /// Some of its rows under this policy are stored.
    pub is_partly_stored: bool,
    /// The payload is the whole message.
    pub is_replayable: bool,
    /// What its bytes are, unless they were read as JSON.
    pub label: Option<Label>,
    /// Its bytes.
    pub payload: Bytes,
}

impl StoredReject {
    /// A record like this one for each policy that `rejects` are of. `has_rows` tells whether a
    /// policy, by its place, stored rows of the message; with `None`, whether any did.
    pub(crate) fn for_each_policy<'r>(
        &self,
        rejects: impl Iterator<Item = &'r Reject>,
        plan: &Plan,
        has_rows: impl Fn(Option<u32>) -> bool,
    ) -> Vec<Self> {
        let mut records = BTreeMap::new();
        let of_entries = rejects.flat_map(|reject| {
            let own = reject.position().policy.map(|(entry, _)| entry);
            let owed = reject.entries().iter().copied().map(Some);
            owed.chain(reject.entries().is_empty().then_some(own)).map(move |entry| (entry, reject))
        });
        for (entry, reject) in of_entries {
            let record = records.entry(entry).or_insert_with(|| Self {
                policy: entry.map(|entry| plan.entry_key(entry).to_owned()),
                failures: Vec::new(),
                is_partly_stored: self.is_partly_stored || has_rows(entry),
                ..self.clone()
            });
            let is_worded = record.failures.len() < WORDED_FAILURES;
            record.failures.push(Failure::of(reject, plan, is_worded));
        }
        records.into_values().collect()
    }

    /// Its payload as a store keeps it, and whether that is compressed with zstd.
    pub(crate) fn packed_payload(&self) -> (Cow<'_, [u8]>, bool) {
        let packed = (self.payload.len() >= SMALL_BYTES)
            .then(|| zstd::bulk::compress(&self.payload, 0).ok());
        match packed.flatten().filter(|packed| packed.len() < self.payload.len()) {
            Some(packed) => (packed.into(), true),
            None => (self.payload[..].into(), false),
        }
    }

    pub(crate) fn unpack(payload: &[u8], is_compressed: bool) -> std::io::Result<Bytes> {
        if is_compressed {
            zstd::decode_all(payload).map(Bytes::from)
        } else {
            Ok(Bytes::copy_from_slice(payload))
        }
    }

    /// What a database commits with a row that answers it. `part` counts the payload's documents, if it
    /// has several.
    pub(crate) fn mark(&self, part: Option<u32>, position: Position, plan: &Plan) -> String {
        let part = part.map(|index| format!("{index}:")).unwrap_or_default();
        format!("{}/{part}{}", self.token, row_name(position, plan))
    }
}

/// One failed row of a rejected message, or its failure as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The stable code.
    pub code: String,
    /// What was wrong.
    pub message: String,
    /// How to mend it.
    pub help: String,
    /// The column.
    pub field: Option<String>,
    /// Which message of a list of them. `None` where none could be read.
    pub element: Option<u32>,
    /// The parameter set. `None` where the policy failed as a whole.
    pub set: Option<u32>,
    /// The reading, likewise.
    pub reading: Option<u32>,
    /// What numbered the rows.
    pub(crate) shape: Option<String>,
    /// The database and the table that its row was for, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) route: Option<(String, String)>,
}

/// The element, and the parameter set and reading, that a failure is of. `None` stands for all.
pub(crate) type Scope = (Option<u32>, Option<(u32, u32)>);

/// What tells a row from its message's others.
fn row_name(position: Position, plan: &Plan) -> String {
    let (set, reading) = position.row.unwrap_or_default();
    let policy = position.policy.map_or("", |(entry, _)| plan.entry_key(entry));
    format!("{}/{set}/{reading}/{policy}", position.element)
}

impl Failure {
    pub(crate) fn scope(&self) -> Scope {
        (self.element, self.set.zip(self.reading))
    }

    /// The scopes of the failures that an outcome at `position` may answer.
    pub(crate) fn scopes(position: Position) -> [Scope; 3] {
        [(Some(position.element), position.row), (Some(position.element), None), (None, None)]
    }

    fn of(reject: &Reject, plan: &Plan, is_worded: bool) -> Self {
        let position = reject.position();
        let worded = |text: &str| if is_worded { text.to_owned() } else { String::new() };
        Self {
            code: reject.code().to_owned(),
            message: worded(reject.message()),
            help: worded(reject.help()),
            field: reject.field().map(str::to_owned),
            element: reject.offset().is_none().then_some(position.element),
            set: position.row.map(|(set, _)| set),
            reading: position.row.map(|(_, reading)| reading),
            shape: position.policy.map(|(_, policy)| plan.shape(policy).to_owned()),
            route: reject.route().map(|route| (route.dbms.clone(), route.table.clone())),
        }
    }
}

/// Which rejects a job is about. By default, all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RejectFilter {
    /// Those with one of these codes.
    pub codes: Vec<String>,
    /// Those that were received before this.
    pub before: Option<Timestamp>,
}

/// How rejects are replayed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// Where the rows are numbered anew, map all of a partly stored message.
    pub whole: bool,
    /// Drop those that now give no row.
    pub drop_skipped: bool,
    /// Map the rejects of the policy with this id, which the plan lacks.
    pub for_policy: Option<String>,
    /// The encoding of payloads that are not UTF-8.
    pub charset: Option<Charset>,
    /// A size limit above the usual one lets a message's rows take more memory.
    pub max_message_bytes: usize,
    /// How many series the policies may remember, if not the usual number.
    pub max_series: Option<usize>,
    /// Of the rejects that the filter has, only those with these ids.
    pub only: Option<std::collections::BTreeSet<i64>>,
}

/// Why a rejected message is still kept after a replay.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stay {
    /// It fails again.
    Fails,
    /// It now gives no row.
    Skipped,
    /// It is partly stored, and the policy's `readings` or `params` have changed.
    Renumbered,
    /// It was not kept whole.
    Incomplete,
    /// It is of a policy with this id, which the plan lacks.
    OtherPolicy(String),
}
