use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::json;

use crate::service::{Service, free_port, keep_reading, request};
use crate::support::{Sandbox, distinct_numbers, gzip, numbered, policy, signal, wait_until};

const NUMBER: &str = r#""n": {"type": "int"}"#;
const WITH_TOPIC: &str =
    r#""n": {"type": "int"}, "topic": {"type": "varchar", "bring": "@topic", "default": null}"#;

pub fn serving(policy: &str, flags: &str) -> (Sandbox, Service) {
    let sandbox = Sandbox::with(policy, "");
    let service = Service::start(&sandbox, &format!("p.json --http 0 --metrics 0 {flags}"));
    (sandbox, service)
}

#[test]
fn a_reply_comes_when_rows_and_rejects_can_be_read() {
    let (sandbox, mut service) = serving(&policy(WITH_TOPIC, ""), "--record seen.jsonl");
    assert_eq!(
        service.post("/a/b%20c", r#"{"n":1}"#),
        (200, json!({"messages": 1, "rows": 1, "skipped": 0, "rejected": 0}))
    );
    assert_eq!(sandbox.sql("d", "SELECT * FROM t"), json!([[1, "a/b c"]]));

    let (status, reply) =
        service.post("/\ntopic: h", gzip(b"[{\"n\":2},\n{\"n\":\"x\"}]\nnonsense"));
    assert_eq!(
        (status, &reply["rows"], &reply["rejected"], &reply["reasons"][0]["field"]),
        (200, &json!(1), &json!(2), &json!("n"))
    );
    assert_eq!(sandbox.reject_codes(), json!(["type-mismatch", "invalid-json"]));
    assert_eq!(service.post("/x\ncommand: data where topic = ../c", "\u{feff}{\"n\":3}").0, 200);
    assert_eq!(service.post("/", r#"{"n":4}"#).0, 200);
    assert_eq!(sandbox.column("d", "SELECT topic FROM t"), json!(["a/b c", "h", "../c", null]));

    let (_, metrics) = service.get("/metrics");
    for line in [
        r#"rowcast_rows_total{policy="p"} 4"#,
        r#"rowcast_rejects_total{policy="p",code="type-mismatch"} 1"#,
        "rowcast_messages_total 6",
        "rowcast_queue_depth 0",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert_eq!((service.get("/healthz").0, service.end(Signal::TERM)), (200, Some(0)));
    let replayed = sandbox.run("map p.json seen.jsonl --input-format mqtt", 1).lines();
    assert_eq!((replayed.len(), &replayed[2]["row"]), (4, &json!({"n": 3, "topic": "../c"})));
}

#[test]
fn a_request_that_is_refused_stores_no_row() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    let service = Service::shell(
        &sandbox,
        "ROWCAST_TOKEN=s3cret exec rowcast serve p.json --http 0 --max-message-size 1KiB",
    );
    let allowed = "/\nAuthorization: Bearer s3cret";
    let many = numbered(0..100_000).into_bytes();
    for (head, body, status) in [
        ("/", &b"{\"n\":1}"[..], 401),
        ("/\nAuthorization: Bearer s3creT", b"{\"n\":1}", 401),
        (&format!("{allowed}\ntable: u"), b"{\"n\":1}", 400),
        (allowed, b"\xff\x00 no", 400),
        (allowed, b"", 400),
        (allowed, &gzip(b"{\"n\":1}\n{\"n\":2}")[..25], 400),
        (allowed, &many, 413),
        (allowed, &gzip(&b"{\"n\":1}".repeat(1000)), 413),
    ] {
        assert_eq!(service.post(head, body).0, status, "{head} {}", body.len());
    }
    assert_eq!(request(service.address("http"), "GET", allowed, b"").unwrap().0, 405);
    assert_eq!(service.post(allowed, r#"{"n":7}"#).0, 200);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([7]));
    assert!(!sandbox.sh("cat serve.log rowcast-data/_* | tr -cd a-z0-9").stdout.contains("s3cret"));
    sandbox.run("serve p.json --http 0", 2).says("another rowcast is writing");
    sandbox.run("serve p.json --http 0.0.0.0:0", 2).says("ROWCAST_TOKEN");
    sandbox.run("serve p.json", 2).says("--mqtt");
}

#[test]
fn headers_route_only_where_that_is_allowed() {
    for format in ["sqlite", "jsonl"] {
        let (sandbox, mut service) = serving(
            &policy(NUMBER, ""),
            &format!("--allow-routing-headers --format {format} --out o"),
        );
        for head in ["/\ndbms: e\ntable: ../U", "/"] {
            assert_eq!(service.post(head, r#"{"n":1}"#).0, 200);
        }
        service.end(Signal::TERM);
        let listed = if format == "sqlite" {
            sandbox.sh("rowcast query o -f csv | cut -d, -f1,2 --output-delimiter=/")
        } else {
            sandbox.sh("cd o; ls -d ?/*")
        };
        listed.prints("d/t\n").prints(if format == "sqlite" { "e/___u\n" } else { "e/t____u\n" });
    }
}

/// Sends 100,000 messages with a client that retries, and kills the service five times meanwhile.
fn send_through_kills(sandbox: &Sandbox, flags: &str) {
    let address = format!("127.0.0.1:{}", free_port());
    let next = AtomicU32::new(0);
    let start = || Service::start(sandbox, &format!("p.json --http {address} {flags}"));
    let mut service = start();
    let sent = || next.load(Ordering::Relaxed);
    std::thread::scope(|scope| {
        let client = || {
            while let first @ ..100_000 = next.fetch_add(50, Ordering::Relaxed) {
                wait_until(|| {
                    matches!(
                        request(
                            &address,
                            "PUT",
                            &format!("/\nIdempotency-Key: {first}"),
                            numbered(first..first + 50).as_bytes()
                        ),
                        Ok((200, _))
                    )
                });
            }
        };
        for _ in 0..4 {
            scope.spawn(client);
        }
        scope.spawn(|| keep_reading(sandbox, || sent() >= 100_000));
        for kill in 1..=5 {
            wait_until(|| sent() > kill * 15_000);
            service.end(Signal::KILL);
            service = start();
        }
    });
    assert_eq!(service.end(Signal::TERM), Some(0));
}

#[test]
fn kills_neither_lose_nor_double_a_request() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    send_through_kills(&sandbox, "");
    assert_eq!(
        sandbox.sql("d", "SELECT count(*), min(n), max(n) FROM t"),
        json!([[100_000, 0, 99_999]])
    );
}

#[test]
fn nor_do_they_in_files() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    send_through_kills(&sandbox, "--out lake --format jsonl --spool-size 512KiB");
    let rows = sandbox.rows("lake");
    assert!(rows.len() == 100_000 && distinct_numbers(&rows).into_iter().eq(0..100_000));
    assert!(!sandbox.path("lake/_rowcast.spool").exists());
}

pub fn limit_files(service: &Service, bytes: Option<u64>) {
    rustix::process::prlimit(
        Some(Pid::from_child(&service.child)),
        Resource::Fsize,
        Rlimit { current: bytes, maximum: None },
    )
    .unwrap();
}

#[test]
fn a_full_disk_stops_acknowledgements_until_there_is_room() {
    for flags in ["", "--format jsonl --out lake"] {
        let (sandbox, mut service) = serving(&policy(NUMBER, r#""dbms": "bring [d]""#), flags);
        let send = |n: u32| service.post("/", format!(r#"{{"n":{n},"d":"d"}}"#)).0;
        assert_eq!(send(0), 200);
        limit_files(&service, Some(10));
        assert_eq!((send(1), send(2), service.get("/healthz").0), (503, 503, 503));
        limit_files(&service, None);
        wait_until(|| send(3) == 200);
        assert_eq!(service.end(Signal::TERM), Some(0));
        let stored = if flags.is_empty() {
            sandbox.column("d", "SELECT n FROM t")
        } else {
            sandbox.rows("lake").iter().map(|row| row["n"].clone()).collect()
        };
        assert_eq!(stored, json!([0, 3]));
    }
}

#[test]
fn a_row_that_a_table_refuses_is_a_reject_and_can_be_replayed_meanwhile() {
    let (sandbox, service) = serving(&policy(NUMBER, ""), "");
    sandbox.open("d").execute_batch("CREATE TABLE t (n INTEGER CHECK (n <> 1))").unwrap();
    let (status, reply) = service.post("/", numbered(0..3));
    assert_eq!(
        (status, &reply["rows"], sandbox.reject_codes()),
        (200, &json!(2), json!(["refused-row"]))
    );
    sandbox.run("rejects replay p.json --table u", 0);
    assert_eq!(service.post("/", numbered(3..4)).0, 200);
    assert_eq!(
        sandbox.column("d", "SELECT n FROM t UNION ALL SELECT -n FROM u"),
        json!([0, 2, 3, -1])
    );
}

#[test]
fn sighup_reloads_only_policies_that_compile() {
    let (sandbox, service) = serving(&policy(NUMBER, ""), "");
    for (text, said) in [
        ("{".to_owned(), "the old policies keep running"),
        (policy(NUMBER, r#""table": "u""#), "reloaded"),
    ] {
        sandbox.write("p.json", text);
        signal(&service.child, Signal::HUP);
        wait_until(|| sandbox.read("serve.log").contains(said));
        assert_eq!(service.post("/", r#"{"n":1}"#).0, 200);
    }
    assert_eq!(sandbox.sql("d", "SELECT * FROM t, u"), json!([[1, 1]]));
}

#[test]
fn an_open_window_survives_a_kill() {
    for flags in ["--out rowcast-data", "--format jsonl"] {
        let settings =
            r#"{"sink": {"type": "file", "dir": "lake"}, "aggregate": {"window": 3, "fn": "sum"}}"#;
        let sandbox = Sandbox::with(settings, "");
        for (value, how) in [(1, Signal::KILL), (20, Signal::TERM), (300, Signal::TERM)] {
            let mut service = Service::start(&sandbox, &format!("p.json --http 0 {flags}"));
            assert_eq!(
                service.post("/", json!({"body": {"samples": [{"value": value}]}}).to_string()).0,
                200
            );
            service.end(how);
        }
        let sums = match flags {
            "--format jsonl" => {
                sandbox.rows("lake").iter().map(|row| row["valueDouble"].clone()).collect()
            }
            _ => sandbox.column("telemetry", "SELECT valueDouble FROM rows"),
        };
        assert_eq!(sums, json!([321.0]));
    }
}

#[test]
fn windows_close_and_files_roll_while_nothing_comes() {
    let settings = r#"{"sink": {"type": "file", "dir": "lake"}, "aggregate": {"window": "300ms", "fn": "sum"}}"#;
    let (sandbox, service) = serving(settings, "--format jsonl --roll-every 200ms");
    service.post("/", r#"{"body": {"samples": [{"value": 1}, {"value": 2}]}}"#);
    wait_until(|| sandbox.files("lake").iter().any(|name| name.starts_with("part-")));
    assert_eq!(sandbox.rows("lake")[0]["valueDouble"], 3.0);
}

#[test]
fn the_log_does_not_flood() {
    let (sandbox, mut service) = serving(&policy(NUMBER, ""), "--diagnostics json");
    for _ in 0..20 {
        assert_eq!(service.post("/", "{}".repeat(50)).1["rejected"], 50);
    }
    service.end(Signal::TERM);
    let log = sandbox.read("serve.log");
    assert!(log.lines().count() == 5 && log.contains("997 more"), "{log}");
}

#[test]
fn health_fails_while_a_table_refuses_all_of_a_policys_rows() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    sandbox.open("d").execute_batch("CREATE TABLE t (n INT CHECK (n > 999))").unwrap();
    let service = Service::start(&sandbox, "p.json --http 0 --metrics 0");
    service.post("/", numbered(0..100));
    wait_until(|| service.get("/healthz").0 == 503);
    service.post("/", numbered(1000..1001));
    wait_until(|| service.get("/healthz").0 == 200);
}

#[test]
fn a_field_that_a_device_stops_sending_is_logged_and_counted() {
    let (sandbox, service) = serving(&policy(r#""n": {"type": "int", "default": null}"#, ""), "");
    let renamed = r#"{"N":1}"#.repeat(1000);
    service.post("/never", &renamed);
    service.post("/pump", numbered(0..1));
    assert!(!sandbox.read("serve.log").contains("never-found"));
    service.post("/pump", &renamed);
    wait_until(|| service.get("/metrics").1.contains("rowcast_never_found_total{"));
    let log = sandbox.read("serve.log");
    assert!(log.contains("never-found") && log.contains("`[n]`") && log.contains("pump"), "{log}");
}
