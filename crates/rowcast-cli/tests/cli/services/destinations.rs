//! One subscription into PostgreSQL and Parquet, from a project file.

#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use super::mqtt::mosquitto;
use super::postgres::Postgres;
use crate::service::Service;
use crate::support::{Sandbox, numbered, policy, wait_until};

const OUTAGE: Duration = Duration::from_secs(60);
const BURST: u32 = 100;

#[test]
#[ignore = "needs mosquitto, PostgreSQL and DuckDB: run tests/services/run"]
fn files_keep_coming_while_postgresql_is_away_and_both_end_with_every_row() {
    let sandbox = Sandbox::with(&policy(r#""n": {"type": "int"}"#, ""), "");
    let broker = mosquitto(&sandbox, "");
    let mut postgres = Postgres::start(&sandbox, "");
    let project = format!(
        "[mqtt]\nurl = 'mqtt://127.0.0.1:{}'\n\
         [[policy]]\nuse = 'p.json'\ntopic = 'plant/#'\n\
         [[out]]\nto = '{}'\n\
         [[out]]\nto = 'lake'\nformat = 'parquet'\nroll-every = '1s'",
        broker.port,
        postgres.url()
    );
    sandbox.write("rowcast.toml", project);
    let mut service = Service::start(&sandbox, "--metrics 0");
    let mut sent = 0;
    let mut publish_until_filed = || {
        let files = sandbox.files("lake").iter().filter(|name| name.ends_with(".parquet")).count();
        sandbox.write("burst", numbered(sent..sent + BURST));
        sent += BURST;
        let line =
            format!("mosquitto_pub -h 127.0.0.1 -p {} -q 1 -t plant/a -l <burst", broker.port);
        assert_eq!(sandbox.sh(&line).status, 0);
        wait_until(|| {
            sandbox.files("lake").iter().filter(|name| name.ends_with(".parquet")).count() > files
        });
    };
    publish_until_filed();

    postgres.stop();
    let stopped = Instant::now();
    while stopped.elapsed() < OUTAGE {
        publish_until_filed();
    }
    let (status, problems) = service.get("/healthz");
    assert!(status == 503 && problems.contains("postgres://"), "{problems}");
    // It starts while PostgreSQL is away, too.
    assert_eq!(service.end(Signal::TERM), Some(0));
    let mut service = Service::start(&sandbox, "--metrics 0");
    publish_until_filed();

    postgres.resume();
    wait_until(|| service.get("/metrics").1.contains("rowcast_spool_bytes 0\n"));
    assert_eq!(service.get("/healthz").0, 200);
    assert_eq!(service.end(Signal::TERM), Some(0));
    let counts = "SELECT count(*), count(DISTINCT n), max(n) FROM";
    let each_once = json!([[sent, sent, sent - 1]]);
    assert_eq!(postgres.sql(&format!("{counts} t").replace("(*)", "(*) AS rows")), each_once);
    let sql = format!("\"{counts} 'lake/**/*.parquet'\"");
    assert_eq!(crate::readers::read(&sandbox, "duckdb", &sql)["rows"], each_once);
}
