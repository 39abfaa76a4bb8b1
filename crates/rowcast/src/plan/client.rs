//! What a script says of the broker that its subscriptions are for.

/// One `run msg client` or `run kafka consumer`.
#[derive(Clone)]
pub struct Client {
    /// It is the latter.
    pub is_kafka: bool,
    /// Each option but the topics, by its name in lower case: its text, or the variable that it
    /// lacks.
    pub options: Vec<(String, Result<String, String>)>,
    /// Each filter, with any `qos`.
    pub topics: Vec<(String, Option<String>)>,
}

/// An option may be a password.
impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("topics", &self.topics).finish_non_exhaustive()
    }
}
