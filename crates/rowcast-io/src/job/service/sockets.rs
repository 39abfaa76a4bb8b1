//! Starts a service's sources.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::task::JoinSet;

use super::{Service, Sources, Target};
use crate::model::{Error, Result};
use crate::source::Source;
use crate::source::cluster::Cluster;
use crate::source::deliveries::Deliveries;
use crate::source::http::{Formats, answer};
use crate::source::inbox::Inbox;
use crate::source::mqtt::{MqttSession, Rebirths, Subscriber};
use crate::source::recorder::Recorder;
use crate::system::{TICK, locked};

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
        home: Option<(&Path, &Deliveries)>,
        recorder: Option<Recorder>,
    ) -> Result<Inbox> {
        let metrics = Arc::clone(&self.metrics);
        let (inbox, outlet) =
            Inbox::new(recorder, sources.max_message_bytes, metrics, self.stop.subscribe());
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.max_blocking_threads(4).enable_all().build().map_err(Error::no_thread)?;
        let mut tasks = JoinSet::new();
        for (number, (broker, filters)) in sources.brokers.into_iter().enumerate() {
            let session = match home {
                Some((home, _)) => MqttSession::of(home, &broker, number)?,
                None => MqttSession::temporary(),
            };
            let filters =
                self.filters.push_mut(tokio::sync::watch::Sender::new(filters)).subscribe();
            let unconfirmed = home.map(|(_, deliveries)| deliveries.unconfirmed(session.key));
            let mut subscriber = Subscriber::new(
                broker,
                session,
                unconfirmed.unwrap_or_default(),
                filters,
                outlet.clone(),
            )?;
            subscriber.leaves = sources.leaves;
            subscriber.has_peers = Arc::clone(&self.has_peers);
            subscriber.rebirths =
                self.rebirths.as_ref().map(|wanted| Rebirths::new(wanted.subscribe()));
            tasks.spawn_on(subscriber.run(), runtime.handle());
        }
        // Those that leave end one by one, and the rest then stops.
        let mut leaving = if sources.leaves { tasks.len() } else { 0 };
        if let Some(listener) = sources.metrics {
            let metrics = Arc::clone(&self.metrics);
            tasks.spawn_on(answer(listener, metrics, self.stop.subscribe()), runtime.handle());
        }
        if let Some(http) = sources.http {
            let policies = Arc::clone(&self.options.policies);
            let plan = Box::new(move || locked(&policies).plan.clone());
            let formats = Formats { plan, assumed: sources.format };
            tasks.spawn_on(http.run(outlet, formats), runtime.handle());
        }
        if tasks.is_empty() {
            return Ok(inbox);
        }
        let stop = self.stop.clone();
        self.threads.essential(move || {
            let mut ended = Ok(None);
            while let Some(result) = runtime.block_on(tasks.join_next()) {
                let result = result.unwrap_or_else(|_| Err(Error::thread_died()));
                leaving = leaving.saturating_sub(1);
                if leaving == 0 || result.is_err() {
                    stop.send_replace(true);
                }
                ended = ended.and_then(|_| result.map(|()| None));
            }
            // A look-up of a name may still be waiting.
            runtime.shutdown_timeout(TICK);
            ended
        })?;
        Ok(inbox)
    }

    /// Lets the members of an MQTT group see each other, if they write to PostgreSQL.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(super) fn join_group(
        &self,
        sources: &Sources,
        targets: &[Target],
    ) -> Result<Option<JoinHandle<()>>> {
        #[cfg(feature = "postgres")]
        {
            use std::sync::atomic::Ordering;

            let filters = sources.brokers.iter().flat_map(|(_, filters)| filters);
            let mut topics: Vec<_> = filters.map(|filter| filter.topic.as_str()).collect();
            topics.sort();
            let is_member =
                !topics.is_empty() && topics.iter().all(|topic| topic.starts_with("$share/"));
            let server =
                targets.iter().find_map(Target::server).filter(|_| is_member && !sources.leaves);
            if let Some(server) = server {
                let mut presence =
                    crate::sink::postgres::presence::Presence::new(server, &topics.join(" "));
                let is_stopping = Arc::clone(&self.options.is_stopping);
                let has_peers = Arc::clone(&self.has_peers);
                let work = move || {
                    for tick in (0..).take_while(|_| !is_stopping.load(Ordering::Relaxed)) {
                        if tick % 10_u64 == 0 {
                            presence.renew();
                        }
                        std::thread::sleep(TICK);
                    }
                    has_peers.store(presence.end(), Ordering::Relaxed);
                };
                return super::threads::spawn(work).map(Some);
            }
        }
        Ok(None)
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
            reader.suffix.map(|address| twox_hash::XxHash3_64::oneshot(address.as_bytes()) as u32);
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
