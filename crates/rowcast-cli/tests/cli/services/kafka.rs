//! Consumer groups, against the cluster that librdkafka has for tests.

use std::ops::Range;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rustix::process::Signal;
use serde_json::json;

use super::mqtt::distinct_in_parquet;
use super::postgres::Postgres;
use super::stores::minio;
use crate::service::Service;
use crate::support::{Sandbox, policy, signal, wait_until};

const PARTITIONS: u32 = 6;
const SESSION: Duration = Duration::from_secs(6);

struct Kafka {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Kafka {
    fn start() -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("plant", PARTITIONS as i32, 1).unwrap();
        let producer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .create()
            .unwrap();
        Self { producer, cluster }
    }

    fn produce(&self, numbers: Range<u32>) {
        for n in numbers {
            let payload = super::widening(n);
            self.producer
                .send(
                    BaseRecord::<(), _>::to("plant")
                        .partition((n % PARTITIONS) as i32)
                        .payload(&payload),
                )
                .unwrap();
        }
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn options() -> String {
        format!(
            "--kafka-option session.timeout.ms={} --kafka-option heartbeat.interval.ms=500",
            SESSION.as_millis()
        )
    }

    fn serve(&self, variables: &str, flags: &str) -> String {
        let servers = self.cluster.bootstrap_servers();
        let options = Self::options();
        format!(
            "{variables} exec rowcast serve p.json --kafka {servers} --subscribe plant --group g {options} {flags}"
        )
    }
}

/// Three services share 200,000 messages. One joins late, one is killed, one is paused past its
/// session, and the destination is restarted: each while messages flow. Gives those that live.
fn share_through_failures(
    sandbox: &Sandbox,
    kafka: &Kafka,
    line: &str,
    mut restart: impl FnMut(),
) -> Vec<Service> {
    let start = || Service::shell(sandbox, line);
    let mut services = Vec::from_iter(std::thread::scope(|scope| {
        [scope.spawn(start), scope.spawn(start)].map(|thread| thread.join().unwrap())
    }));
    for step in 0..100 {
        kafka.produce(2000 * step..2000 * (step + 1));
        match step {
            10 => services.push(start()),
            30 => _ = services.remove(0).end(Signal::KILL),
            50 => signal(&services[0].child, Signal::STOP),
            // With a step at a time, this is three sessions later.
            80 => signal(&services[0].child, Signal::CONT),
            95 => restart(),
            _ => {}
        }
        std::thread::sleep(if step < 30 { SESSION / 100 } else { SESSION / 10 });
    }
    services
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_group_stores_each_row_in_postgres_exactly_once() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let kafka = Kafka::start();
    let mut postgres = Postgres::start(&sandbox, "");
    let line = kafka.serve("", &format!("--out {}", postgres.url()));
    let mut services = share_through_failures(&sandbox, &kafka, &line, || postgres.restart());
    wait_until(|| postgres.sql("SELECT sum(next) FROM _rowcast.offsets") == json!([[200_000]]));
    for service in &mut services {
        assert_eq!(service.end(Signal::TERM), Some(0));
    }
    assert_eq!(
        postgres.sql("SELECT count(*), count(DISTINCT n) FROM t"),
        json!([[200_000, 200_000]])
    );
    assert_eq!(postgres.sql(super::CHANGED), json!([[0]]));
}

#[test]
#[ignore = "needs MinIO and DuckDB: run tests/services/run"]
fn a_group_stores_each_row_in_a_bucket_and_overwrites_nothing() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let kafka = Kafka::start();
    let mut store = minio(&sandbox);
    store.keep_versions(&sandbox);
    let line = kafka.serve(&store.variables, "--out s3://lake/all --roll-every 3s");
    let mut services = share_through_failures(&sandbox, &kafka, &line, || {
        store.server.stop(Signal::TERM);
        store.server.resume();
    });
    wait_until(|| {
        sandbox.sh(&store.fetch).status == 0 && distinct_in_parquet(&sandbox, "copy") == 200_000
    });
    for service in &mut services {
        assert_eq!(service.end(Signal::TERM), Some(0));
    }
    let versions = store.versions(&sandbox);
    let files: Vec<_> =
        versions.split("<Version>").filter(|one| one.contains(".parquet<")).collect();
    assert!(!files.is_empty() && files.iter().all(|file| file.contains("<IsLatest>true")));
}

#[test]
fn a_script_s_consumer_stores_each_row_in_sqlite_exactly_once() {
    let sandbox = Sandbox::new();
    let kafka = Kafka::start();
    let servers = kafka.cluster.bootstrap_servers();
    let port = servers.rsplit(':').next().unwrap();
    sandbox.write(
        "client.al",
        format!(r#"run kafka consumer where ip = 127.0.0.1 and port = {port} and reset = earliest and topic = (name = plant and dbms = d and table = t and column.n.int = "bring [n]")"#),
    );
    let arguments = format!("client.al {}", Kafka::options());
    let counts = || {
        sandbox
            .sh("rowcast query rowcast-data 'SELECT count(*) AS a, count(DISTINCT n) AS b FROM t'")
            .lines()
    };
    kafka.produce(0..30_000);
    let mut service = Service::start(&sandbox, &arguments);
    wait_until(|| !counts().is_empty());
    service.end(Signal::KILL);
    kafka.produce(30_000..40_000);
    let mut service = Service::start(&sandbox, &arguments);
    wait_until(|| counts()[0]["b"] == 40_000);
    assert_eq!((service.end(Signal::TERM), counts()[0]["a"].as_u64()), (Some(0), Some(40_000)));
}

#[test]
fn options_that_would_lose_rows_are_refused_and_secrets_not_shown() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let kafka = Kafka::start();
    let refusal = |flags| sandbox.sh(&kafka.serve("", flags));
    assert_eq!(
        refusal("--kafka-option enable.auto.commit=true").says("moves offsets itself").status,
        2
    );
    assert!(
        !refusal("--kafka-option sasl.pasword=s3cret")
            .says("`sasl.pasword` is not known")
            .stderr
            .contains("s3cret")
    );
    refusal("--kafka-option security.protocol=ssl --kafka-option ssl.ca.location=none.pem")
        .says("ssl.ca.location failed");
    refusal(
        "--kafka-option security.protocol=sasl_ssl --kafka-option sasl.mechanism=SCRAM-SHA-512",
    )
    .says("sasl.username");
}

#[test]
fn an_offset_counts_in_its_own_cluster_and_one_that_is_gone_is_said() {
    let sandbox = Sandbox::with(&policy(r#""n": {"type": "int"}"#, ""), "");
    let read = |kafka: &Kafka, group: &str, rows: u64| {
        let mut service =
            Service::shell(&sandbox, &kafka.serve("", "").replace("--group g", group));
        wait_until(|| {
            sandbox.sh("rowcast query rowcast-data 'SELECT n FROM t'").lines().len() as u64 == rows
        });
        assert_eq!(service.end(Signal::TERM), Some(0));
    };
    let first = Kafka::start();
    let second = Kafka::start();
    first.produce(0..12);
    second.produce(0..18);
    read(&first, "--group g", 12);
    read(&second, "--group g", 30);
    let far = "UPDATE _rowcast_meta SET key = replace(key, '/g/', '/h/'), value = '99' WHERE key LIKE 'offset of %'";
    sandbox.open("_rowcast").execute_batch(far).unwrap();
    read(&second, "--group h", 48);
    assert!(sandbox.read("serve.log").contains("no longer has an offset"));
}

#[test]
fn a_records_time_key_and_headers_are_read_and_kept_for_a_replay() {
    let schema = r#""at": {"type": "timestamp", "default": "now()"}, "key": {"type": "varchar", "bring": "@record[key]"},
        "site": {"type": "varchar", "bring": "@record[headers][site]"}, "v": {"type": "int"}"#;
    let sandbox = Sandbox::with(&policy(schema, ""), "");
    let kafka = Kafka::start();
    for (key, payload) in [(&b"pump"[..], r#"{"v":1}"#), (b"\x00\xff", r#"{"v":1.5}"#)] {
        let headers = OwnedHeaders::new().insert(Header { key: "site", value: Some("north") });
        let record = BaseRecord::to("plant").partition(0).key(key).payload(payload);
        kafka.producer.send(record.timestamp(1_773_129_600_045).headers(headers)).unwrap();
    }
    kafka.producer.flush(Duration::from_secs(60)).unwrap();
    let mut service = Service::shell(&sandbox, &kafka.serve("", ""));
    wait_until(|| sandbox.reject_codes() == json!(["type-mismatch"]));
    service.end(Signal::TERM);
    sandbox.write("p.json", policy(&schema.replace("\"int\"", "\"float\""), ""));
    sandbox.run("rejects replay p.json", 0);
    let at = "2026-03-10T08:00:00.045000Z";
    assert_eq!(
        sandbox.sql("d", "SELECT at, key, site FROM t"),
        json!([[at, "pump", "north"], [at, "0x00ff", "north"]])
    );
}
