//! What the births of nodes and devices have said of their metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::topic::{Kind, Topic};
use crate::Timestamp;

/// Past this much memory, no further birth is remembered.
const BIRTH_BYTES: usize = 128 << 20;
/// About what a metric or a device takes beside its name.
const ENTRY_BYTES: usize = 128;
const REBIRTH_REQUESTS: usize = 10_000;

/// When a remembered birth may name the metrics of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BirthTrust {
    /// The session is given all of a node's messages, in order.
    #[default]
    Always,
    /// One that was restored names no message that was received before it, as those of an older file were.
    FromItsTime,
    /// Other readers share the messages, so a later birth may have gone to one of them.
    Never,
}

/// What has gone wrong with Sparkplug nodes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NodeEvents {
    /// How often a node's `seq` has jumped.
    pub gaps: u64,
    /// The command topic of each node whose `seq` has jumped, or whose aliases are not known.
    pub rebirth_topics: BTreeSet<String>,
}

impl NodeEvents {
    pub(super) fn want_birth(&mut self, topic: &Topic<'_>) {
        if self.rebirth_topics.len() < REBIRTH_REQUESTS && !topic.is_copy() {
            self.rebirth_topics.insert(topic.node_command());
        }
    }
}

/// A metric's name, its alias and its type.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Known(pub Arc<str>, pub Option<u64>, pub Option<u32>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Known>", into = "Vec<Known>")]
pub(super) struct Birth {
    metrics: Vec<Known>,
    by_alias: HashMap<u64, usize>,
    by_name: HashMap<Arc<str>, usize>,
    bytes: usize,
}

impl From<Vec<Known>> for Birth {
    fn from(metrics: Vec<Known>) -> Self {
        let mut birth = Self { bytes: ENTRY_BYTES, ..Self::default() };
        let mut shared = Vec::new();
        for (place, Known(name, alias, _)) in metrics.iter().enumerate() {
            birth.bytes += ENTRY_BYTES + name.len();
            birth.by_name.insert(Arc::clone(name), place);
            let earlier = alias.and_then(|alias| birth.by_alias.insert(alias, place));
            shared.extend(alias.filter(|_| earlier.is_some_and(|it| metrics[it].0 != *name)));
        }
        // An alias that two metrics have names neither.
        for alias in shared {
            birth.by_alias.remove(&alias);
        }
        Self { metrics, ..birth }
    }
}

impl From<Birth> for Vec<Known> {
    fn from(birth: Birth) -> Self {
        birth.metrics
    }
}

impl Birth {
    pub fn by_alias(&self, alias: u64) -> Option<&Known> {
        self.by_alias.get(&alias).map(|&place| &self.metrics[place])
    }

    pub fn by_name(&self, name: &str) -> Option<&Known> {
        self.by_name.get(name).map(|&place| &self.metrics[place])
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Node {
    /// When its first birth was received, in microseconds.
    born: i64,
    bd_seq: Option<u64>,
    /// By device. The node's own has the empty name.
    births: BTreeMap<String, Birth>,
    #[serde(skip)]
    is_restored: bool,
    #[serde(skip)]
    last_seq: Option<u64>,
}

impl Node {
    fn bytes(&self, key: &str) -> usize {
        let births = self.births.iter().map(|(device, birth)| device.len() + birth.bytes);
        ENTRY_BYTES + key.len() + births.sum::<usize>()
    }
}

/// What one message says of its node.
pub(super) struct Notice {
    pub received: Timestamp,
    pub seq: Option<u64>,
    pub bd_seq: Option<u64>,
    /// Only a birth that could be read has them.
    pub metrics: Option<Vec<Known>>,
}

#[derive(Default)]
pub(crate) struct Births {
    nodes: HashMap<String, Node>,
    changed: BTreeSet<String>,
    bytes: usize,
    key: String,
    pub trust: BirthTrust,
    pub events: NodeEvents,
}

impl Births {
    /// The birth that names the metrics of a message.
    pub(super) fn of(&mut self, topic: &Topic<'_>, received: Timestamp) -> Option<&Birth> {
        topic.write_node(&mut self.key);
        let node = self.nodes.get(&self.key).filter(|node| match self.trust {
            BirthTrust::Always => true,
            BirthTrust::FromItsTime => !node.is_restored || node.born <= received.as_micros(),
            BirthTrust::Never => false,
        })?;
        node.births.get(topic.device).filter(|_| topic.kind != Kind::Birth)
    }

    pub(super) fn note(&mut self, topic: &Topic<'_>, notice: Notice) {
        if topic.is_copy() || topic.kind == Kind::Command {
            return;
        }
        topic.write_node(&mut self.key);
        let is_of_node = topic.device.is_empty();
        let born = notice.received.as_micros();
        let known = self.nodes.get(&self.key);
        // The will of an earlier connection can come after the birth of the next.
        let is_late_will =
            || known.and_then(|it| it.bd_seq).zip(notice.bd_seq).is_some_and(|(a, b)| a != b);
        let is_of_later_life = known.is_some_and(|node| {
            self.trust == BirthTrust::FromItsTime && node.is_restored && born < node.born
        });
        match topic.kind {
            Kind::Death if is_of_later_life || is_of_node && is_late_will() => return,
            Kind::Death if is_of_node => return self.forget(),
            Kind::Birth if is_of_node || is_of_later_life => self.forget(),
            _ => {}
        }
        if !self.nodes.contains_key(&self.key) && self.bytes < BIRTH_BYTES {
            let bd_seq = notice.bd_seq.filter(|_| is_of_node && topic.kind == Kind::Birth);
            let node = Node { born, bd_seq, ..Node::default() };
            self.bytes += node.bytes(&self.key);
            self.nodes.insert(self.key.clone(), node);
        }
        let Some(node) = self.nodes.get_mut(&self.key) else { return };
        if let Some(seq) = notice.seq
            && node.last_seq.replace(seq).is_some_and(|last| seq.wrapping_sub(last) % 256 != 1)
            && self.trust != BirthTrust::Never
        {
            self.events.gaps += 1;
            self.events.want_birth(topic);
        }
        if topic.kind == Kind::Data {
            return;
        }
        self.changed.insert(self.key.clone());
        self.bytes -=
            node.births.remove(topic.device).map_or(0, |old| topic.device.len() + old.bytes);
        let birth = notice.metrics.map(Birth::from);
        if let Some(birth) = birth.filter(|birth| self.bytes + birth.bytes < BIRTH_BYTES) {
            self.bytes += topic.device.len() + birth.bytes;
            node.births.insert(topic.device.to_owned(), birth);
        }
    }

    fn forget(&mut self) {
        if let Some(node) = self.nodes.remove(&self.key) {
            self.bytes -= node.bytes(&self.key);
            self.changed.insert(self.key.clone());
        }
    }

    /// Each node that has changed since the last call, with its births as JSON if it has any.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (String, Option<String>)> {
        std::mem::take(&mut self.changed).into_iter().map(|key| {
            let node = self.nodes.get(&key).filter(|node| !node.births.is_empty());
            let saved = node.and_then(|node| serde_json::to_string(node).ok());
            (key, saved)
        })
    }

    pub fn clear(&mut self) {
        *self = Self { trust: self.trust, ..Self::default() };
    }

    /// Of several that were saved for one node, the latest counts.
    pub fn restore(&mut self, key: &str, saved: &str) -> serde_json::Result<()> {
        let node = Node { is_restored: true, ..serde_json::from_str(saved)? };
        if self.nodes.get(key).is_none_or(|other| other.born <= node.born) {
            self.bytes += node.bytes(key);
            self.bytes -= self.nodes.insert(key.to_owned(), node).map_or(0, |old| old.bytes(key));
        }
        Ok(())
    }
}
