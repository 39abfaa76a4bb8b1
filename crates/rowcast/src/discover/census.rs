//! What has been heard on each topic, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::Arc;

use super::{Kind, ReadyPolicies, proposal, sorting};
use crate::Timestamp;
use crate::decode::{Format, Recorded, SparkplugTopic};

const MOST_TOPICS: usize = 200_000;
/// Any message is kept while all take less than the first, and one of a new shape up to the second.
const KEPT_BYTES: [usize; 2] = [24 << 20, 96 << 20];
const KEPT_OF_TOPIC: usize = 200;
const SHAPES_OF_TOPIC: usize = 64;
/// What a message takes beside its payload.
const MESSAGE_BYTES: usize = 160;

/// Takes in messages, and then tells their [`kinds`](Self::kinds).
#[derive(Default)]
pub struct Census {
    pub(super) topics: BTreeMap<Arc<str>, Heard>,
    /// No filter may take these.
    pub(super) foreign: BTreeSet<Arc<str>>,
    pub(super) taken_ids: BTreeSet<String>,
    messages: u64,
    left_out: u64,
    bytes: usize,
    span: Option<(Timestamp, Timestamp)>,
}

/// One topic's messages.
#[derive(Default)]
pub(super) struct Heard {
    pub count: u64,
    pub kept: Vec<Kept>,
    shapes: Vec<u64>,
}

#[derive(Clone)]
pub(super) struct Kept {
    /// Its place among all messages.
    pub number: u64,
    pub is_new_shape: bool,
    pub message: Arc<Recorded>,
}

/// It is the same for texts that differ only in their digits.
fn shape_of(payload: &[u8]) -> u64 {
    let mut hasher = twox_hash::XxHash3_64::new();
    for part in payload.split(u8::is_ascii_digit).filter(|part| !part.is_empty()) {
        hasher.write(part);
        hasher.write_u8(0);
    }
    hasher.finish()
}

impl Census {
    /// Takes in one message.
    pub fn add(&mut self, message: impl Into<Arc<Recorded>>) {
        let message = message.into();
        let has_room =
            |topic: &Arc<str>| self.topics.len() < MOST_TOPICS || self.topics.contains_key(topic);
        let Some(topic) = message.topic.clone().filter(has_room) else { return self.left_out += 1 };
        let time = message.received;
        self.span =
            Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        self.messages += 1;
        let is_lifecycle =
            SparkplugTopic::parse(&topic).is_some_and(|it| it.is_birth() || it.is_death());
        let heard = self.topics.entry(topic).or_default();
        heard.count += 1;
        let shape = shape_of(&message.payload);
        let is_new_shape = heard.shapes.len() < SHAPES_OF_TOPIC && !heard.shapes.contains(&shape);
        heard.shapes.extend(is_new_shape.then_some(shape));
        let is_kept = heard.kept.is_empty()
            || is_new_shape && self.bytes < KEPT_BYTES[1]
            || heard.kept.len() < KEPT_OF_TOPIC && self.bytes < KEPT_BYTES[0];
        if !is_kept {
            // Only a node's last birth or death says what its aliases mean now.
            let Some(replaced) = heard.kept.pop_if(|_| is_lifecycle) else { return };
            self.bytes -= MESSAGE_BYTES + replaced.message.payload.len();
        }
        self.bytes += MESSAGE_BYTES + message.payload.len();
        heard.kept.push(Kept { number: self.messages, is_new_shape, message });
    }

    /// Notes a topic or a filter that another policy has, so that no filter takes any of that.
    pub fn avoid_topic(&mut self, topic: Arc<str>) {
        self.foreign.insert(topic);
    }

    /// Notes an id that no draft may have.
    pub fn avoid_id(&mut self, id: &str) {
        self.taken_ids.insert(id.to_owned());
    }

    /// How many messages it has counted.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// How many it has not: those with no topic, and those on a topic past the 200,000th.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// The time from the first message to the last.
    pub fn duration(&self) -> std::time::Duration {
        let micros =
            self.span.map_or(0, |(first, last)| last.as_micros().abs_diff(first.as_micros()));
        std::time::Duration::from_micros(micros)
    }

    /// The Sparkplug births and deaths that were sent as bytes, in their order.
    pub fn births(&self) -> Vec<Arc<Recorded>> {
        let is_lifecycle = |topic: &str| {
            SparkplugTopic::parse(topic).is_some_and(|it| it.is_birth() || it.is_death())
        };
        let of_topics = self.topics.iter().filter(|(topic, _)| is_lifecycle(topic));
        let last = of_topics.filter_map(|(_, heard)| heard.kept.last());
        let mut all: Vec<_> =
            last.filter(|kept| kept.message.format() == Format::Sparkplug).collect();
        all.sort_by_key(|kept| kept.number);
        all.into_iter().map(|kept| Arc::clone(&kept.message)).collect()
    }

    /// Each topic is of one kind. They come in the order of their first filters.
    pub fn kinds(&self, ready: &ReadyPolicies<'_>) -> Vec<Kind> {
        let mut names = proposal::Names::new(ready, &self.taken_ids);
        let groups = sorting::groups(self, ready);
        let mut kinds: Vec<_> =
            groups.iter().map(|group| proposal::kind(self, group, ready, &mut names)).collect();
        kinds.sort_by(|a, b| {
            a.filters.first().map(|it| &it.filter).cmp(&b.filters.first().map(|it| &it.filter))
        });
        kinds
    }
}
