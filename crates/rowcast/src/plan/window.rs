//! How messages are folded into windows before they are mapped.

use super::Reducer;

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
