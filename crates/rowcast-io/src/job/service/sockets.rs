//! Starts a service's sources.

use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::{Service, Sources, Target};
use crate::model::{Error, Result};
use crate::source::Source;
use crate::source::cluster::Cluster;
use crate::source::http::{answer, monitoring};
use crate::source::inbox::Inbox;
use crate::source::mqtt::{MqttSession, Subscriber};
use crate::source::recorder::Recorder;
use crate::system::TICK;

/// One destination's reading of a cluster.
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(super) struct KafkaReader<'r> {
    pub cluster: &'r Cluster,
    pub target: &'r Target,
    /// What the store calls the service.
    pub name: &'r str,
    /// What tells it from the service's other destinations, if there are any.
    pub suffix: Option<&'r String>,
}

impl Service {
    /// Starts the thread of all sockets. With a `home`, the MQTT sessions are kept there.
    pub(super) fn listen(
        &mut self,
        sources: Sources,
        home: Option<&Path>,
        name: &str,
        recorder: Option<Recorder>,
    ) -> Result<Inbox> {
        let metrics = Arc::clone(&self.metrics);
        let (inbox, outlet) =
            Inbox::new(name, recorder, sources.max_message_bytes, metrics, self.stop.subscribe());
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.max_blocking_threads(4).enable_all().build().map_err(Error::no_thread)?;
        let mut tasks = JoinSet::new();
        for (number, (broker, filters)) in sources.brokers.into_iter().enumerate() {
            let session = match home {
                Some(home) => MqttSession::of(home, &broker, number)?,
                None => MqttSession::temporary(),
            };
            let filters =
                self.filters.push_mut(tokio::sync::watch::Sender::new(filters)).subscribe();
            let subscriber = Subscriber::new(broker, session, filters, outlet.clone())?;
            tasks.spawn_on(subscriber.run(), runtime.handle());
        }
        if let Some(listener) = sources.metrics {
            let router = monitoring(Arc::clone(&self.metrics));
            tasks.spawn_on(answer(listener, router, self.stop.subscribe()), runtime.handle());
        }
        if let Some(http) = sources.http {
            tasks.spawn_on(http.run(outlet), runtime.handle());
        }
        if tasks.is_empty() {
            return Ok(inbox);
        }
        let stop = self.stop.clone();
        self.spawn_reporting(move |_| {
            let mut ended = Ok(None);
            while let Some(result) = runtime.block_on(tasks.join_next()) {
                stop.send_replace(true);
                let result = result.unwrap_or_else(|_| Err(Error::thread_died()));
                ended = ended.and_then(|_| result.map(|()| None));
            }
            // A look-up of a name may still be waiting.
            runtime.shutdown_timeout(TICK);
            ended
        })?;
        Ok(inbox)
    }

    #[cfg(feature = "kafka")]
    pub(super) fn consumer(
        &self,
        reader: KafkaReader<'_>,
        sources: &Sources,
        recorder: Option<Recorder>,
    ) -> Result<Box<dyn Source>> {
        use crate::source::kafka::{Kafka, Membership};

        if sources.http.is_some() || !sources.brokers.is_empty() {
            let message = "one service cannot read Kafka and another source";
            return Err(Error::new(message, "run one for each"));
        }
        let hash =
            reader.suffix.map(|address| xxhash_rust::xxh3::xxh3_64(address.as_bytes()) as u32);
        let membership = Membership {
            cluster: reader.cluster.clone(),
            service: reader.name.to_owned(),
            group_suffix: hash.map(|hash| format!("-{hash:08x}")).unwrap_or_default(),
            trusts_group: reader.target.location.has_files,
            max_message_bytes: sources.max_message_bytes,
            recorder,
            is_stopping: Arc::clone(&self.options.is_stopping),
        };
        Ok(Box::new(Kafka::new(membership, Arc::clone(&self.metrics))))
    }

    #[cfg(not(feature = "kafka"))]
    pub(super) fn consumer(
        &self,
        _: KafkaReader<'_>,
        _: &Sources,
        _: Option<Recorder>,
    ) -> Result<Box<dyn Source>> {
        Err(Error::new("this build has no Kafka", "build rowcast-io with its `kafka` feature"))
    }
}
