//! A consumer group, in the cluster that librdkafka has for tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Fixture, ROWS, Sequel, at_each_point, drive};
use crate::model::{Chunk, Error, Result, Stream};
use crate::sink::Role;
use crate::source::cluster::Cluster;
use crate::source::kafka::{Kafka, Membership};
use crate::source::{Next, Recovery, Source, Start};

struct Topic {
    producer: BaseProducer,
    records: AtomicU64,
}

impl Topic {
    /// Gives the offset after the record.
    fn produce(&self, payload: &str) -> u64 {
        self.producer.send(BaseRecord::<(), _>::to("plant").payload(payload)).unwrap();
        self.producer.flush(Duration::from_secs(60)).unwrap();
        self.records.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// A topic has no end, so each seek adds an empty record, and this ends after that one.
struct Bounded<'t> {
    kafka: Kafka,
    topic: &'t Topic,
    end: Option<u64>,
}

impl Source for Bounded<'_> {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        self.end = Some(self.topic.produce(""));
        self.kafka.seek(store)
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        let Some(end) = self.end else { return Ok(Next::End) };
        self.kafka.next()?.try_map(|chunk| {
            self.end.take_if(|_| chunk.messages.iter().any(|message| message.offset == end));
            Ok(chunk)
        })
    }

    fn ack(&mut self, offsets: &[(Stream, u64)]) {
        self.kafka.ack(offsets);
    }

    fn pause(&mut self, failure: &Error, time: Duration) {
        self.kafka.pause(failure, time);
    }
}

pub(crate) fn from_kafka<F: Fixture>() {
    at_each_point::<F>(&ROWS, Role::Service, &[Sequel::Retry, Sequel::Restart], |trial| {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("plant", 1, 1).unwrap();
        let servers = mock.bootstrap_servers();
        let producer = ClientConfig::new().set("bootstrap.servers", &servers).create().unwrap();
        let topic = Topic { producer, records: 0.into() };
        for message in ROWS.messages {
            topic.produce(message);
        }
        let options = [("session.timeout.ms", "4000"), ("heartbeat.interval.ms", "500")];
        let cluster = Cluster {
            servers,
            group: None,
            topics: vec!["plant".to_owned()],
            options: options.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        };
        trial.completes(|driver| {
            let membership = Membership {
                cluster: cluster.clone(),
                service: "test".to_owned(),
                group_suffix: String::new(),
                trusts_group: true,
                max_message_bytes: 1 << 10,
                recorder: None,
                is_stopping: Arc::default(),
            };
            let kafka = Kafka::new(membership, Arc::default());
            drive(driver, Bounded { kafka, topic: &topic, end: None })
        });
    });
}
