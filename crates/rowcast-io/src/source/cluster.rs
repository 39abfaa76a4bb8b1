//! The settings of a Kafka source, which a build without Kafka has too.

/// A Kafka cluster, and what is read of it.
#[derive(Clone, Default)]
pub struct Cluster {
    /// `HOST:PORT`, with commas between several.
    pub servers: String,
    /// With `None`, the store has a group of its own.
    pub group: Option<String>,
    /// One that starts with `^` is a regular expression.
    pub topics: Vec<String>,
    /// Settings of librdkafka.
    pub options: Vec<(String, String)>,
}
