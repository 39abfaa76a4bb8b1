//! The messages that the studio has seen, by topic, in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rowcast::decode::{Label, Recorded};
use rowcast::{Context, Plan, Timestamp};
use rowcast_io::Error;
use rowcast_io::input::{Input, Reading};

use crate::fates::Fate;

pub const SAMPLES: usize = 200;
const MOST_TOPICS: usize = 100_000;
/// Past the first, a topic keeps three messages, and past the second one.
const KEPT_BYTES: [usize; 2] = [64 << 20, 192 << 20];
/// What a message takes beside its payload.
const MESSAGE_BYTES: usize = 200;
const READ_OF_FILE: usize = 20_000;
/// A topic is silent after so many of its usual pauses, and no sooner than this.
const SILENT_PAUSES: f64 = 5.0;
const SILENT_SECONDS: f64 = 10.0;

#[derive(Default)]
pub struct Feed {
    /// A message with no topic is under the name of its file.
    pub topics: BTreeMap<Arc<str>, Topic>,
    /// The messages on topics that there was no room for.
    pub left_out: u64,
    bytes: usize,
}

#[derive(Default)]
pub struct Topic {
    pub count: u64,
    pub recent: VecDeque<Arc<Recorded>>,
    /// It comes from the broker, and not from a file.
    pub is_live: bool,
    /// With the revision of the policies, and the count of messages, that it was found at.
    pub fate: Option<(u64, u64, Arc<Fate>)>,
}

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    (to.as_micros() - from.as_micros()) as f64 / 1e6
}

impl Topic {
    /// The usual pause between its messages, and the time since the last.
    fn pauses(&self, now: Timestamp) -> Option<(f64, f64)> {
        let (first, last) =
            self.recent.front().zip(self.recent.back()).filter(|_| self.recent.len() > 1)?;
        let usual = seconds(first.received, last.received) / (self.recent.len() - 1) as f64;
        Some((usual, if self.is_live { seconds(last.received, now) } else { 0.0 }))
    }

    /// Messages a second. A burst counts as if it had taken a second.
    pub fn rate(&self, now: Timestamp) -> f64 {
        let Some((usual, since)) = self.pauses(now) else { return 0.0 };
        let pauses = (self.recent.len() - 1) as f64;
        let is_burst = self.count <= self.recent.len() as u64;
        let span = usual * pauses + (since - usual).max(0.0);
        if self.silence(now).is_some() || span <= 0.0 {
            0.0
        } else {
            pauses / span.max(f64::from(u8::from(is_burst)))
        }
    }

    /// Its usual pause and the time since its last message, if that is unusually long.
    pub fn silence(&self, now: Timestamp) -> Option<(f64, f64)> {
        let is_silent =
            |&(usual, since): &(f64, f64)| since > SILENT_SECONDS.max(SILENT_PAUSES * usual);
        self.pauses(now).filter(is_silent).filter(|_| self.recent.len() > 2)
    }

    pub fn has_name(&self) -> bool {
        self.recent.back().is_some_and(|message| message.topic.is_some())
    }
}

impl Feed {
    /// `origin` is the name of its file, or `None` for the broker.
    pub fn add(&mut self, message: Arc<Recorded>, origin: Option<&str>) {
        let name = message
            .topic
            .clone()
            .unwrap_or_else(|| origin.unwrap_or_default().replace('/', " ").into());
        if self.topics.len() >= MOST_TOPICS && !self.topics.contains_key(&name) {
            return self.left_out += 1;
        }
        let topic = self.topics.entry(name).or_default();
        topic.count += 1;
        topic.is_live = origin.is_none();
        self.bytes += MESSAGE_BYTES + message.payload.len();
        topic.recent.push_back(message);
        let kept = [SAMPLES, 3, 1][KEPT_BYTES.iter().filter(|&&limit| self.bytes > limit).count()];
        // Two at a time, so that every topic gives some up.
        for old in topic.recent.drain(..topic.recent.len().saturating_sub(kept).min(2)) {
            self.bytes -= MESSAGE_BYTES + old.payload.len();
        }
    }

    pub fn forget_live(&mut self) {
        self.topics.retain(|_, topic| !topic.is_live);
        let messages = self.topics.values().flat_map(|topic| &topic.recent);
        self.bytes = messages.map(|message| MESSAGE_BYTES + message.payload.len()).sum();
        self.left_out = 0;
    }

    /// The last Sparkplug births, in their order.
    pub fn births(&self) -> Vec<Arc<Recorded>> {
        let last = self
            .topics
            .iter()
            .filter(|(name, _)| name.contains("BIRTH/"))
            .filter_map(|(_, it)| it.recent.back());
        let mut births: Vec<_> = last.filter(|message| message.is_birth()).cloned().collect();
        // Those that came together are a node's, and then its devices'.
        births.sort_by_key(|birth| {
            (birth.received, birth.topic.as_deref().map(|it| it.contains("/DBIRTH/")))
        });
        births
    }

    /// The newest messages of some topics, oldest first. Each topic gives one in turn.
    pub fn samples(&self, is_wanted: impl Fn(&str, &Topic) -> bool) -> Vec<Arc<Recorded>> {
        let topics: Vec<_> = self
            .topics
            .iter()
            .filter(|(name, topic)| is_wanted(name, topic))
            .map(|(_, it)| it)
            .collect();
        let in_turn = (1..=SAMPLES).flat_map(|back| {
            topics
                .iter()
                .filter_map(move |topic| topic.recent.get(topic.recent.len().checked_sub(back)?))
        });
        let mut samples: Vec<_> = in_turn.take(SAMPLES).cloned().collect();
        samples.reverse();
        samples.sort_by_key(|sample| sample.received);
        samples
    }
}

/// The first messages of a file, in whatever format it shows.
pub fn read(input: &Input, reading: &Reading) -> Result<Vec<Arc<Recorded>>, Error> {
    let any = rowcast::edit::blank_policy("any", "any", "any", &[], Label::default().format);
    let plan = Plan::compile(any).map_err(|error| Error::new(error.to_string(), "report this"))?;
    let mut reading = reading.clone();
    reading.detects_format = true;
    let mut messages = Vec::new();
    let mut first_reject = None;
    let ended = reading.for_each_payload(input, &plan, |_, found| {
        let kept = |(payload, context): (_, Context<'_>)| Recorded::new(payload, &context);
        match found.and_then(kept) {
            Ok(message) => messages.push(Arc::new(message)),
            Err(reject) => _ = first_reject.get_or_insert(reject),
        }
        if messages.len() < READ_OF_FILE { Ok(()) } else { Err(Error::new("it has enough", "")) }
    });
    match first_reject {
        _ if messages.len() == READ_OF_FILE => Ok(messages),
        Some(reject) if messages.is_empty() => Err(Error::new(reject.message(), reject.help())),
        _ => ended.map(|()| messages),
    }
}
