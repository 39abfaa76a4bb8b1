//! What a job tells about its work.

use std::collections::BTreeMap;

use rowcast::{Diagnostic, Reject, Skips};

/// Counts of what became of messages.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Messages read.
    pub messages: u64,
    /// Rows printed or stored.
    pub rows: u64,
    /// Rows left out on purpose.
    pub skips: Skips,
    /// Rejects, by code.
    pub rejects: BTreeMap<&'static str, u64>,
}

impl Tally {
    /// Counts all of `other` too.
    pub fn add(&mut self, other: &Tally) {
        self.messages += other.messages;
        self.rows += other.rows;
        self.skips.add(&other.skips);
        other
            .rejects
            .iter()
            .for_each(|(code, count)| *self.rejects.entry(code).or_default() += count);
    }

    /// Counts a reject.
    pub fn count(&mut self, reject: &Reject) {
        *self.rejects.entry(reject.code()).or_default() += 1;
    }

    /// The rejects of all codes.
    pub fn rejected(&self) -> u64 {
        self.rejects.values().sum()
    }
}

/// Where a message came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The input's name.
    pub file: &'a str,
    /// From 1.
    pub line: Option<u64>,
    /// From 1, where a fault has one.
    pub column: Option<usize>,
    /// The message's topic.
    pub topic: Option<&'a str>,
}

/// Hears of a job's work as it goes.
pub trait Observer {
    /// A row or a message failed.
    fn reject(&mut self, reject: &Reject, origin: Origin<'_>);
    /// A message was doubtful.
    fn warning(&mut self, warning: &Diagnostic, origin: Origin<'_>);
    /// The store has gone away, and is waited for.
    fn setback(&mut self, error: &crate::Error);
    /// Some of what was done is lost, and is done again.
    fn take_back(&mut self, lost: &Tally);
    /// More is done. Tells whether to go on.
    fn advance(&mut self, more: &Tally) -> bool;
}
