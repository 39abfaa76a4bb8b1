//! Requests and pipes give their rows once, and each service keeps to its own state.

use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::place::{Place, in_each_place};
use crate::service::Service;
use crate::support::{Ran, Sandbox, numbered, policy, signal, wait_until};

const NUMBER: &str = r#""n": {"type": "int"}"#;

in_each_place!(
    a_repeated_key_stores_nothing_and_gets_the_first_reply,
    a_pipe_outlasts_a_signal_and_a_kill
);

fn a_repeated_key_stores_nothing_and_gets_the_first_reply(place: &Place<'_>) {
    let start = || {
        Service::start(
            place.with(&policy(NUMBER, ""), "").sandbox,
            &format!("p.json --http 0 {}", place.flags()),
        )
    };
    let body = r#"{"n":1} {"n":"x"}"#;
    let mut service = start();
    let first = service.post("/\nIdempotency-Key: a", body);
    assert_eq!((first.0, &first.1["rows"], &first.1["rejected"]), (200, &json!(1), &json!(1)));
    for how in [Signal::KILL, Signal::TERM, Signal::KILL] {
        assert_eq!(service.post("/\nIdempotency-Key: a", body), first);
        assert_eq!(service.post("/\nIdempotency-Key: a", r#"{"n":2}"#).0, 422);
        service.end(how);
        service = start();
    }
    assert_eq!(service.post("/\nIdempotency-Key: b", body).0, 200);
    assert_eq!(
        (service.end(Signal::TERM), place.numbers("t"), place.reject_count()),
        (Some(0), vec![1, 1], 2)
    );
}

fn a_pipe_outlasts_a_signal_and_a_kill(place: &Place<'_>) {
    place.with(&policy(NUMBER, ""), "");
    for (first, how) in [(0, Signal::HUP), (600, Signal::TERM), (1200, Signal::KILL)] {
        let mut child = place.sandbox.spawn(&format!("run p.json {}", place.flags()));
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(numbered(first..first + 600).as_bytes()).unwrap();
        wait_until(|| {
            place
                .sandbox
                .sh(&format!("grep -rqsa '\"n\":{}}}' --include '_rowcast.*.2'", first + 599))
                .status
                == 0
        });
        signal(&child, how);
        assert_eq!(Ran::of(child).status, if how == Signal::KILL { -1 } else { 130 });
    }
    place.run("run p.json < /dev/null", 0);
    assert_eq!(place.numbers("t"), Vec::from_iter(0..1800));
}

#[test]
fn sighup_stops_the_load_of_a_file_unless_it_is_ignored() {
    for (wrapper, status) in [("", 130), ("nohup", 0)] {
        let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..400_000));
        let run = "run p.json in.jsonl --out lake --format jsonl --threads 1";
        let child = sandbox.shell(&format!("exec {wrapper} rowcast {run}")).spawn().unwrap();
        wait_until(|| sandbox.path("lake/_rowcast.db").exists());
        signal(&child, Signal::HUP);
        assert_eq!(Ran::of(child).status, status);
        sandbox.run(run, 0);
        assert_eq!(sandbox.rows("lake").len(), 400_000);
    }
}

#[test]
fn a_folder_that_cannot_be_written_delays_files_and_never_repeats_them() {
    let sandbox = Sandbox::with(&policy(NUMBER, r#""table": "bring [t]""#), "");
    sandbox.write("lake/d/b", "a file in the folder's place");
    let mut service = Service::start(
        &sandbox,
        "p.json --http 0 --metrics 0 --out lake --format jsonl --roll-every 50ms",
    );
    assert_eq!(service.post("/", r#"{"t":"a","n":1} {"t":"b","n":2} {"t":"c","n":3}"#).0, 200);
    wait_until(|| service.get("/healthz").0 == 503);
    std::thread::sleep(Duration::from_millis(500));
    sandbox.sh("rm lake/d/b");
    wait_until(|| sandbox.path("lake/d/b").exists() && service.get("/healthz").0 == 200);
    service.end(Signal::TERM);
    assert_eq!(sandbox.rows("lake"), [1, 2, 3].map(|n| json!({"n": n})));
}

#[test]
fn damage_in_the_spool_costs_one_record_and_is_said() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    let arguments = "p.json --http 0 --metrics 0 --out lake --format jsonl";
    let mut service = Service::start(&sandbox, arguments);
    for n in 0..3 {
        service.post("/", numbered(n..n + 1));
    }
    service.end(Signal::KILL);
    let path = format!("lake/_rowcast.spool/{}", sandbox.list("lake/_rowcast.spool")[0]);
    let mut bytes = std::fs::read(sandbox.path(&path)).unwrap();
    // The records are of one length, and each starts with that.
    let second = bytes.len() / 3;
    bytes[second + 2] ^= 1;
    let mut service = Service::start(sandbox.write(&path, bytes), arguments);
    wait_until(|| service.get("/metrics").1.contains("rowcast_spool_damages_total 1\n"));
    service.end(Signal::TERM);
    assert_eq!(sandbox.rows("lake"), [0, 2].map(|n| json!({"n": n})));
    assert!(sandbox.read("serve.log").contains("of the spool are damaged"));
}

#[test]
fn another_service_leaves_a_spool_alone_and_reports_it() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    sandbox.write("q.json", policy(NUMBER, r#""table": "u""#).replace("\"p\"", "\"q\""));
    let start =
        |policy| Service::start(&sandbox, &format!("{policy} --http 0 --out lake --format jsonl"));
    let mut service = start("p.json");
    service.post("/", numbered(0..1));
    service.end(Signal::KILL);
    start("q.json").end(Signal::TERM);
    assert!(
        sandbox.files("lake").is_empty()
            && sandbox.read("serve.log").contains("may hold messages that are not stored")
    );
    start("p.json").end(Signal::TERM);
    assert_eq!(
        (sandbox.list("lake/d"), sandbox.rows("lake")),
        (vec!["t".to_owned()], vec![json!({"n": 0})])
    );
}

#[test]
fn it_starts_and_stops_while_its_destination_hangs() {
    // It takes connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    let mut service = Service::start(
        &sandbox,
        &format!("p.json --http 0 --out postgres://ann@{}/a", silent.local_addr().unwrap()),
    );
    assert_eq!(service.post("/", numbered(0..1)).0, 200);
    let asked = Instant::now();
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert!(
        asked.elapsed() < Duration::from_secs(10)
            && sandbox.read("serve.log").contains("stay in the spool")
    );
}

#[test]
fn all_databases_are_served_and_replayed_with_few_file_descriptors() {
    let typed =
        |name| policy(&format!(r#""n": {{"type": "{name}"}}"#), r#""dbms": "bring db [n]""#);
    let sandbox = Sandbox::with(&typed("uuid"), numbered(0..120));
    sandbox.run("run p.json in.jsonl", 1);
    sandbox.open("db99").execute_batch("CREATE TABLE t (n INT CHECK (n < 99))").unwrap();
    let ran =
        sandbox.write("p.json", typed("int")).sh("ulimit -n 200; rowcast rejects replay p.json");
    assert_eq!(ran.says("119 rows").says("1 rejected: refused-row").status, 1);
    let service = Service::shell(&sandbox, "ulimit -n 200; exec rowcast serve p.json --http 0");
    assert_eq!(service.post("/", numbered(0..120)).0, 200);
    wait_until(|| sandbox.reject_codes() == json!(["refused-row", "refused-row"]));
    for n in (0..120).filter(|&n| n != 99) {
        assert_eq!(sandbox.column(&format!("db{n}"), "SELECT n FROM t"), json!([n, n]));
    }
}

#[test]
fn a_reload_is_checked_against_the_store() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..1));
    let mut service =
        Service::start(&sandbox, "p.json --http 0 --metrics 0 --out lake --format jsonl");
    service.post("/", numbered(0..1));
    wait_until(|| service.get("/metrics").1.contains("rowcast_messages_total 1\n"));
    sandbox.write("p.json", policy(r#""n": {"type": "varchar"}"#, ""));
    signal(&service.child, Signal::HUP);
    wait_until(|| sandbox.read("serve.log").contains("the old policies keep running"));
    service.post("/", numbered(1..2));
    service.end(Signal::TERM);
    assert_eq!(sandbox.rows("lake"), [0, 1].map(|n| json!({"n": n})));
}

#[test]
fn a_spool_that_may_be_anothers_is_refused_until_a_name_settles_it() {
    let port = crate::service::free_port();
    for out in ["--out lake", "--out lake --out more", "--out lake --state state"] {
        let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
        sandbox.write("q.json", policy(NUMBER, r#""table": "u""#).replace("\"p\"", "\"q\""));
        let flags = format!("--http {port} --format jsonl {out}");
        let mut service = Service::start(&sandbox, &format!("p.json {flags}"));
        service.post("/", numbered(0..1));
        service.end(Signal::KILL);
        let other = |more| sandbox.sh(&format!("timeout 20 rowcast serve q.json {flags} {more}"));
        assert_eq!(other("").says("--name service-1").status, 2);
        if out != "--out lake" {
            assert_eq!(other("--name b").says("--name service-1").status, 2);
        }
        Service::start(&sandbox, &format!("q.json {flags} --name service-1")).end(Signal::TERM);
        assert_eq!(sandbox.rows("lake/d/u"), [json!({"n": 0})]);
    }
}
