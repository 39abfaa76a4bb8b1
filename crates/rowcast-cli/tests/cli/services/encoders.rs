//! Other makers' encoders and clients, which `tests/services/encoders.py` drives.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::mqtt::{mosquitto, publish};
use super::postgres::Postgres;
use crate::service::Service;
use crate::support::{Sandbox, project, wait_until};

#[track_caller]
fn python(sandbox: &Sandbox, arguments: &str) {
    let script = project().join("tests/services/encoders.py");
    let modules = std::env::var("NODE_PATH").unwrap();
    let ran =
        sandbox.sh(&format!("NODE_PATH='{modules}' python3 '{}' {arguments}", script.display()));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
}

macro_rules! agree {
    ($($check:ident),*) => {$(
        #[test]
        #[ignore = "needs other makers' encoders: run tests/services/run"]
        fn $check() {
            python(&Sandbox::new(), stringify!($check));
        }
    )*};
}

agree!(check_cbor, check_msgpack, check_protobuf, check_pysparkplug, check_sparkplug_payload);

#[test]
#[ignore = "needs influxdb-client: run tests/services/run"]
fn influxdb_client_writes_with_only_another_address() {
    let sandbox = Sandbox::new();
    let service = Service::shell(
        &sandbox,
        "ROWCAST_TOKEN=secret exec rowcast serve telegraf --http 127.0.0.1:0",
    );
    python(&sandbox, &format!("check_influxdb_client http://{}", service.address("http")));
    let sql = "SELECT count(*), count(DISTINCT fields_n), min(fields_n), timestamp, tags_site, fields_note, \
               fields_cm, fields_ok FROM tank_level GROUP BY 4, 5, 6, 7, 8";
    let wanted = json!([[
        1000,
        1000,
        -999,
        "2026-03-10T08:00:00.000000Z",
        "a,b =c",
        "say \"hi\"\\\nbye",
        7.0,
        1
    ]]);
    assert_eq!(sandbox.sql("telegraf", sql), wanted);
}

/// The rows of a query, or none while it fails.
fn rows(sandbox: &Sandbox, destination: &str, sql: &str) -> Vec<Value> {
    sandbox.sh(&format!("rowcast query -f rows {destination} \"{sql}\"")).lines()
}

fn births_outlast_a_kill(sandbox: &Sandbox, destination: &str) {
    python(sandbox, "save_sparkplug_life");
    let broker = mosquitto(sandbox, "");
    let arguments =
        format!("sparkplug --mqtt mqtt://127.0.0.1:{} --out {destination}", broker.port);
    let send = |kind: &str, file: &str| {
        publish(sandbox, &broker, &format!("-t spBv1.0/g/{kind}/n -f {file}"))
    };
    let stored = |kind: &str| {
        let sql = format!(
            "SELECT name, value FROM sparkplug.metrics WHERE message_type = '{kind}' ORDER BY alias, value"
        );
        rows(sandbox, destination, &sql)
    };
    let mut service = Service::start(sandbox, &arguments);
    send("NBIRTH", "first-birth");
    wait_until(|| stored("NBIRTH").len() == 2);
    service.end(Signal::KILL);
    let _service = Service::start(sandbox, &arguments);
    for (kind, file) in [("NDATA", "data"), ("NBIRTH", "second-birth"), ("NDATA", "data")] {
        send(kind, file);
    }
    wait_until(|| stored("NDATA").len() == 4);
    let wanted = [("temp", -1.0), ("count", 65535.0), ("temp", -2.0), ("count", 65534.0)];
    assert_eq!(stored("NDATA"), wanted.map(|(name, value)| json!({"name": name, "value": value})));
}

#[test]
#[ignore = "needs mosquitto and pysparkplug: run tests/services/run"]
fn aliases_outlast_a_kill_and_follow_a_second_birth() {
    births_outlast_a_kill(&Sandbox::new(), "rowcast-data");
}

#[test]
#[ignore = "needs mosquitto, PostgreSQL and pysparkplug: run tests/services/run"]
fn so_they_do_in_postgres() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox, "");
    births_outlast_a_kill(&sandbox, &server.url());
}

#[test]
#[ignore = "needs mosquitto and pysparkplug: run tests/services/run"]
fn a_node_is_asked_for_its_birth_only_with_rebirth_and_once_a_minute() {
    let sandbox = Sandbox::new();
    python(&sandbox, "save_sparkplug_life");
    let broker = mosquitto(&sandbox, "");
    let listen =
        format!("mosquitto_sub -h 127.0.0.1 -p {} -t 'spBv1.0/+/NCMD/#' -F '%t %x'", broker.port);
    let mut listener = sandbox.shell(&format!("exec {listen} >commands")).spawn().unwrap();
    let rejected = || sandbox.run("rejects list", 0).lines().len();
    for (group, flag, before) in [("quiet", "", 0), ("g", "--rebirth", 4)] {
        let arguments = format!(
            "sparkplug --mqtt mqtt://127.0.0.1:{} --metrics 127.0.0.1:0 {flag}",
            broker.port
        );
        let mut service = Service::start(&sandbox, &arguments);
        for count in [2, 4] {
            publish(&sandbox, &broker, &format!("-t spBv1.0/{group}/NDATA/n -f data"));
            wait_until(|| rejected() == before + count);
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        wait_until(|| service.get("/metrics").1.contains("rowcast_sequence_gaps_total 1"));
        wait_until(|| flag.is_empty() || !sandbox.read("commands").is_empty());
        service.end(Signal::TERM);
    }
    listener.kill().unwrap();
    listener.wait().unwrap();
    let commands = sandbox.read("commands");
    let (topic, payload) = commands.trim().split_once(' ').unwrap();
    assert_eq!((topic, commands.lines().count()), ("spBv1.0/g/NCMD/n", 1));
    python(&sandbox, &format!("check_rebirth_command {payload}"));
}
