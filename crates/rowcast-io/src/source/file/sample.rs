//! Hashes of a text's messages, chosen by their content, by which another text that shares many is found.
//!
//! Single messages estimate how many two texts share: all of the first are taken, and then one in two,
//! one in four and so on, and at the end all again. Runs are chosen by winnowing: wherever two texts share
//! `WINDOW + RUN` messages in a row, both choose the least hash of that window, and so the same run from there.

use foldhash::HashSet;
use rowcast::decode::Format;
use twox_hash::XxHash3_64;

use crate::model::{FrameKind, Message, Sample};

const WINDOW: usize = 400;
const RUN: usize = 600;
/// Over half of any end that is too short for a run.
const TAIL: u64 = 512;
const RING: usize = 1024;
/// How many messages are all taken: for a store to keep, and to be looked up in it.
pub(super) const KEPT: u64 = 1 << 10;
pub(super) const PROBED: u64 = 1 << 15;
const LEAST_SHARED: u64 = 16;
/// An estimate needs so many matches.
const LEAST_MATCHES: u64 = 4;

pub(super) struct Sampler {
    base: u64,
    pub messages: u64,
    /// How many of them were loaded before.
    earlier: u64,
    /// The last hashes, by their number.
    ring: Box<[u64; RING]>,
    /// The number of the least in the last window that has a whole run after it.
    least: usize,
    seen: HashSet<u64>,
    pub samples: Vec<Sample>,
}

/// The hash of each frame of a text, with the offset at which it ends.
pub(super) fn hashes(text: &Message) -> impl Iterator<Item = (u64, u64)> {
    let whole = text.frames().iter().filter(|frame| !frame.is_unfinished);
    let label = text.label();
    let is_json = matches!(label.format, Format::Json | Format::Recording | Format::Senml);
    // The same cells under another header are other messages.
    let seed =
        label.header().map_or(0, |header| XxHash3_64::oneshot(header.to_lowercase().as_bytes()));
    whole.map(move |frame| {
        let bytes = &text.bytes[frame.range.clone()];
        let is_indented = is_json
            && !matches!(frame.kind, FrameKind::Line)
            && memchr::memchr(b'\n', bytes).is_some();
        let hash = if is_indented {
            XxHash3_64::oneshot(&compact(bytes))
        } else {
            XxHash3_64::oneshot(bytes)
        };
        (hash ^ seed, text.end_of(frame))
    })
}

/// JSON without the spaces between its tokens.
#[cold]
fn compact(json: &[u8]) -> Vec<u8> {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let stays = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(stays).collect()
}

impl Sampler {
    pub fn new(base: u64) -> Self {
        let ring = Box::new([0; RING]);
        Self {
            base,
            messages: 0,
            earlier: 0,
            ring,
            least: 0,
            seen: HashSet::default(),
            samples: Vec::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        let level = u64::BITS - (self.messages >> self.base.trailing_zeros()).leading_zeros();
        if hash.trailing_zeros() >= level && self.seen.insert(hash) {
            self.samples.push((hash, 1 << level.min(30)));
        }
        self.ring[self.messages as usize % RING] = hash;
        self.messages += 1;
        let Some(newest) = (self.messages as usize).checked_sub(RUN) else { return };
        let oldest = (newest + 1).saturating_sub(WINDOW);
        if self.least < oldest {
            self.choose(
                (oldest..=newest).rev().min_by_key(|&number| self.at(number)).unwrap_or(newest),
            );
        } else if newest == 0 || self.at(newest) < self.at(self.least) {
            self.choose(newest);
        }
    }

    #[inline]
    fn at(&self, number: usize) -> u64 {
        self.ring[number % RING]
    }

    #[inline(never)]
    fn choose(&mut self, least: usize) {
        self.least = least;
        let rest = (least + 1..least + RUN).map(|number| self.at(number));
        // A device that goes round a few states says the same in any file.
        if rest.clone().all(|hash| hash != self.at(least)) {
            self.samples.push((
                rest.fold(self.at(least), |run, hash| run.rotate_left(1).wrapping_add(hash)),
                0,
            ));
        }
    }

    /// Forgets the samples so far, which are of a part that was loaded before.
    pub fn start_here(&mut self) {
        self.samples.clear();
        self.earlier = self.messages;
    }

    /// Takes all of the last messages, which are what a trimmed text keeps. Of two samples with one hash,
    /// the lighter counts.
    pub fn finish(&mut self) {
        let first = self.messages.saturating_sub(TAIL).max(self.base).max(self.earlier);
        for number in first..self.messages {
            self.samples.push((self.at(number as usize), 1));
        }
    }
}

/// What two texts have in common.
#[derive(Default)]
pub(super) struct Overlap {
    has_run: bool,
    matches: u64,
    estimate: u64,
}

impl Overlap {
    /// Takes in a hash that both have, with its weight in each.
    pub fn add(&mut self, weights: (u32, u32)) {
        let weight = weights.0.max(weights.1);
        self.has_run |= weight == 0;
        self.matches += u64::from(weight > 0);
        self.estimate += u64::from(weight);
    }

    /// `shorter` counts the messages of the shorter text.
    pub fn is_large(&self, shorter: u64) -> bool {
        self.has_run
            || self.matches >= LEAST_MATCHES
                && self.estimate >= LEAST_SHARED
                && self.estimate > shorter / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_similar(old: impl Iterator<Item = u64>, new: impl Iterator<Item = u64>) -> bool {
        let hash = |number: u64| XxHash3_64::oneshot(&number.to_le_bytes());
        let mut kept = Sampler::new(KEPT);
        let mut probed = Sampler::new(PROBED);
        old.for_each(|number| kept.add(hash(number)));
        new.for_each(|number| probed.add(hash(number)));
        kept.finish();
        probed.finish();
        let weights: foldhash::HashMap<_, _> = kept.samples.into_iter().collect();
        let mut overlap = Overlap::default();
        for (hash, weight) in foldhash::HashMap::from_iter(probed.samples) {
            weights.get(&hash).into_iter().for_each(|&old| overlap.add((old, weight)));
        }
        overlap.is_large(kept.messages.min(probed.messages))
    }

    #[test]
    fn a_run_of_a_thousand_is_always_found_and_one_of_hundreds_never() {
        for start in (0..9000).step_by(97) {
            let around = |length| {
                (50_000..53_000 + start % 7).chain(start..start + length).chain(60_000..63_000)
            };
            assert!(is_similar(0..10_000, around(1000)), "from {start}");
            assert!(is_similar(around(1000), 0..10_000), "from {start}");
            assert!(!is_similar(0..10_000, around(500)), "from {start}");
        }
    }

    #[test]
    fn so_is_over_half_of_the_shorter_and_at_least_16() {
        assert!(is_similar(0..30, 14..44) && !is_similar(0..30, 15..45));
        assert!(
            !is_similar(0..15, 0..15)
                && !is_similar(0..100, 50..150)
                && is_similar(0..100, 49..149)
        );
        assert!(is_similar(0..100_000, (0..100_000).rev()));
        assert!(is_similar(
            0..100_000,
            (0..100_000).map(|n| if n % 10 == 0 { n + 500_000 } else { n })
        ));
        assert!(
            is_similar(0..100_000, 99_984..100_010) && !is_similar(0..100_000, 99_985..100_010)
        );
        assert!(
            is_similar(0..5000, 4900..5000) && is_similar(0..200, (1000..100_000).chain(0..200))
        );
    }

    #[test]
    fn recurring_messages_make_no_texts_alike() {
        assert!(!is_similar((0..9000).map(|n| n % 40), (3..9000).map(|n| n % 40)));
    }
}
