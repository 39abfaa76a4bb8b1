//! Counts of the rows and the messages that gave nothing.

/// Why a row was left out on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// The policy's `condition` was false.
    Condition,
    /// A script ignored the event.
    Script,
    /// The list of readings was empty.
    NoReadings,
    /// No column applied.
    NoColumns,
    /// A column's `on_error` said so.
    Error,
    /// No subscription has the message's topic, or the policy does not take it.
    Topic,
    /// An MQTT payload was empty.
    EmptyPayload,
    /// The policy's `where` was not true.
    Where,
    /// `on_change` found it too like the last row that was emitted.
    Unchanged,
}

impl Skip {
    const ALL: [Skip; 9] = [
        Skip::Condition,
        Skip::Script,
        Skip::NoReadings,
        Skip::NoColumns,
        Skip::Error,
        Skip::Topic,
        Skip::EmptyPayload,
        Skip::Where,
        Skip::Unchanged,
    ];

    /// The reason in a few words.
    pub fn as_str(self) -> &'static str {
        match self {
            Skip::Condition => "the condition is false",
            Skip::Script => "a script ignores it",
            Skip::NoReadings => "no readings",
            Skip::NoColumns => "no column applies",
            Skip::Error => "`on_error` is skip",
            Skip::Topic => "another topic",
            Skip::EmptyPayload => "empty payload",
            Skip::Where => "`where` is not true",
            Skip::Unchanged => "unchanged",
        }
    }
}

/// Skipped rows, counted by reason.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skips([u64; Skip::ALL.len()]);

impl Skips {
    /// Counts one more.
    pub fn count(&mut self, reason: Skip) {
        self.0[reason as usize] += 1;
    }

    /// Counts all of `other` too.
    #[inline]
    pub fn add(&mut self, other: &Skips) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum += count;
        }
    }

    /// The most telling reason that is counted more often than in `earlier`. Among several policies,
    /// most pass a message over for its topic or by their condition.
    pub(super) fn reason_since(&self, earlier: &Self) -> Skip {
        let by_weight = [
            Skip::Error,
            Skip::Unchanged,
            Skip::Where,
            Skip::Script,
            Skip::NoColumns,
            Skip::NoReadings,
            Skip::Condition,
        ];
        let has_grown = |reason: &Skip| self.0[*reason as usize] > earlier.0[*reason as usize];
        by_weight.into_iter().find(has_grown).unwrap_or(Skip::Topic)
    }

    /// The count for all reasons.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each reason that has a count.
    pub fn by_reason(&self) -> impl Iterator<Item = (Skip, u64)> {
        Skip::ALL.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
    }
}

/// The rows that were emitted, but left the memory of their series alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Untimely {
    /// Those that were older than their series' last row.
    pub late: u64,
    /// Those that were over a day ahead of their receive time.
    pub ahead: u64,
}

impl Untimely {
    /// Counts all of `other` too.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.late += other.late;
        self.ahead += other.ahead;
    }
}

/// The messages that gave no row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rowless {
    /// Those that gave no reject either, each under its most telling reason.
    pub skipped: Skips,
    /// Those that gave only rejects.
    pub rejected: u64,
}

impl Rowless {
    pub(crate) const NONE: Self = Self { skipped: Skips([0; Skip::ALL.len()]), rejected: 0 };

    /// Counts all of `other` too.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.skipped.add(&other.skipped);
        self.rejected += other.rejected;
    }

    /// The count of both kinds.
    pub fn total(&self) -> u64 {
        self.skipped.total() + self.rejected
    }
}
