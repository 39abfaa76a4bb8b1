//! Notices a column that a topic's messages used to have, and have stopped having.

use foldhash::HashMap;

/// The rows without it after which a column has lapsed.
pub(super) const ROWS: u16 = 1000;
/// What all topics may take. Beyond that they are forgotten, and the watch starts anew.
const MOST_BYTES: usize = 8 << 20;
const TOPIC_BYTES: usize = 96;

#[derive(Clone, Default)]
pub(super) struct Lapses {
    /// Where each topic's countdowns start.
    topics: HashMap<Box<str>, usize>,
    /// For each topic and probe, the rows that may still lack it. 0 while it is not being found.
    countdowns: Vec<u16>,
    current: usize,
    bytes: usize,
    /// The probes that have lapsed in the current message.
    pub lapsed: Vec<u32>,
}

impl Lapses {
    #[inline(never)]
    pub fn start_message(&mut self, topic: &str, probes: usize) {
        if let Some(&start) = self.topics.get(topic) {
            self.current = start;
            return;
        } else if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += TOPIC_BYTES + topic.len() + probes * size_of::<u16>();
        self.current = self.countdowns.len();
        self.topics.insert(topic.into(), self.current);
        self.countdowns.resize(self.current + probes, 0);
    }

    #[inline(never)]
    pub fn note(&mut self, probe: u32, is_found: bool) {
        let left = &mut self.countdowns[self.current + probe as usize];
        if *left == 1 && !is_found {
            self.lapsed.push(probe);
        }
        *left = if is_found { ROWS } else { left.saturating_sub(1) };
    }
}
