//! How messages are folded into windows before they are mapped.

#[derive(Debug)]
pub(crate) struct Aggregate {
    pub length: Length,
    /// The keys down to what groups the messages.
    pub by: Vec<String>,
    /// At least one, each once.
    pub reducers: Vec<Reducer>,
    /// For people.
    pub text: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Length {
    Millis(i64),
    Values(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reducer {
    Avg,
    Sum,
    Min,
    Max,
    Count,
    First,
    Last,
}

impl Reducer {
    pub const ALL: [(&str, Reducer); 7] = [
        ("avg", Self::Avg),
        ("sum", Self::Sum),
        ("min", Self::Min),
        ("max", Self::Max),
        ("count", Self::Count),
        ("first", Self::First),
        ("last", Self::Last),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}
