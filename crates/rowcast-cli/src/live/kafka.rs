//! Which Kafka cluster is read, and which of its topics.

use rowcast::Plan;
use rowcast_io::live::Cluster;

use super::mqtt::option;
use crate::failure::Error;

/// `ROWCAST_KAFKA_SASL_PASSWORD` sets `sasl.password`.
const VARIABLES: &str = "ROWCAST_KAFKA_";

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaFlags {
    /// The brokers to start from, with commas between several. Topics are as for --subscribe
    #[arg(long, value_name = "HOST:PORT")]
    kafka: Option<String>,
    /// A setting of librdkafka. Give a secret in the environment, as ROWCAST_KAFKA_SASL_PASSWORD
    #[arg(long, value_name = "KEY=VALUE")]
    kafka_option: Vec<String>,
}

/// A filter with wildcards becomes a regular expression. A Kafka topic has one level.
fn topic(filter: &str) -> String {
    match filter {
        "#" | "+" => "^([^_]|_[^_]).*".to_owned(),
        _ => filter.strip_suffix("/#").unwrap_or(filter).to_owned(),
    }
}

impl KafkaFlags {
    /// Whether only a script names the cluster, and names another kind of source too.
    pub fn is_scripted_beside_others(&self, plan: &Plan) -> bool {
        self.kafka.is_none() && plan.clients().iter().any(|client| !client.is_kafka)
    }

    /// A script's consumer counts unless flags name another source.
    pub fn cluster(
        &self,
        plan: &Plan,
        subscriptions: &[String],
        group: Option<&str>,
        has_other_source: bool,
    ) -> Result<Option<Cluster>, Error> {
        let clients =
            plan.clients().iter().filter(|client| client.is_kafka || self.kafka.is_some());
        let client = clients.clone().find(|client| client.is_kafka);
        let scripted = |name| client.map_or(Ok(None), |client| option(client, name));
        let servers = match (&self.kafka, client) {
            (Some(servers), _) => servers.replace("kafka://", ""),
            (None, Some(_)) if !has_other_source => {
                let no_host =
                    || Error::new("the script's consumer has no `ip`", "pass --kafka HOST:PORT");
                let host = scripted("ip")?.or(scripted("broker")?).ok_or_else(no_host)?;
                let host = if host == "local" { "127.0.0.1" } else { host };
                scripted("port")?.map_or(host.to_owned(), |port| format!("{host}:{port}"))
            }
            _ => return Ok(None),
        };
        if !cfg!(feature = "kafka") {
            let help = "build it with `cargo install --locked --path crates/rowcast-cli \
                        --features kafka`, which needs make, a C++ compiler and OpenSSL's headers";
            return Err(Error::new("this build of rowcast has no Kafka", help));
        }
        let of_policies = clients
            .flat_map(|client| &client.topics)
            .map(|(name, _)| name.as_str())
            .chain(plan.topics().into_iter().filter(|topic| *topic != "#"));
        let mut topics: Vec<_> = if subscriptions.is_empty() {
            of_policies.map(topic).collect()
        } else {
            subscriptions.iter().map(|filter| topic(filter)).collect()
        };
        topics.sort();
        topics.dedup();
        if topics.is_empty() || topics.iter().any(|topic| topic.contains('/')) {
            return Err(Error::new(
                "the policies name no topic that Kafka could have",
                "pass --subscribe TOPIC, and give a policy's `topic` no `/`",
            ));
        }
        let mut options = Vec::from_iter(
            scripted("reset")?.map(|reset| ("auto.offset.reset".to_owned(), reset.to_lowercase())),
        );
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((
                name.to_str()?.strip_prefix(VARIABLES)?.to_lowercase().replace('_', "."),
                value.into_string().ok()?,
            ))
        });
        options.extend(variables);
        for text in &self.kafka_option {
            let (key, value) = text.split_once('=').ok_or_else(|| {
                Error::new("a --kafka-option has no `=`", "write it as KEY=VALUE")
            })?;
            options.push((key.trim().to_owned(), value.to_owned()));
        }
        let stated = options
            .iter()
            .rev()
            .find(|(key, _)| key == "group.id")
            .map(|(_, group)| group.as_str());
        let group = group.or(stated).or(scripted("group_id").ok().flatten()).map(str::to_owned);
        Ok(Some(Cluster { servers, group, topics, options }))
    }
}
