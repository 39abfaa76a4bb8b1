//! Formats other than JSON and CSV, from files and requests.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::serve::serving;
use crate::service::{Service, request};
use crate::support::{Sandbox, gzip, policy};

const NUMBER: &str = r#""n": {"type": "int"}"#;
/// `{"n": 13}` and `{"n": 10}`, whose last bytes are line ends in a text.
const CBOR: &[u8] = b"\xa1\x61n\x0d\xa1\x61n\x0a";
/// A birth that calls the alias 1 `a`, an Int16; and -1 for that alias.
const BIRTH: &str = "12090a0161100120025000";
const DATA: &str = "1206100150ffff03";

fn numbers(sandbox: &Sandbox) -> Value {
    sandbox.column("d", "SELECT n FROM t")
}

#[test]
fn a_binary_file_is_read_as_it_is_and_goes_on_where_it_was_cut() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    sandbox.write("a.cbor", &CBOR[..7]).run("run p.json a.cbor", 1).says("from byte 4");
    sandbox.write("a.cbor.gz", gzip(CBOR)).run("run p.json a.cbor.gz", 0);
    assert_eq!((numbers(&sandbox), sandbox.reject_codes()), (json!([13, 10]), json!([])));
    sandbox
        .write("b.cbor", [CBOR, b"\x1c", CBOR].concat())
        .run("map p.json b.cbor", 1)
        .says("at byte 8");
    sandbox.write("unnamed", &CBOR[..4]).run("map p.json unnamed", 1).says("invalid-json");
}

#[test]
fn a_record_over_the_size_limit_costs_only_itself() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let long = vec![b'x'; 9 << 20];
    let files = [
        ("a.msgpack", [b"\x81\xa1n\xdb\x00\x90\x00\x00", &long[..], b"\x81\xa1n\x01"].concat()),
        ("a.csv", [b"n,m\n2,3\n", &long[..], b"\n1,\n"].concat()),
        ("a.lp", [&long[..], b"\nm n=1\n"].concat()),
    ];
    for (name, bytes) in files {
        let arguments = format!("map p.json {name} --max-message-size 1KiB --diagnostics json");
        let ran = sandbox.write(name, bytes).run(&arguments, 1);
        assert_eq!(ran.diagnostics()[0]["code"], "too-large", "{name}");
        assert_eq!(ran.diagnostics().last().unwrap()["rejected"], 1, "{name}");
        assert!(ran.stdout.lines().last().unwrap().contains("n\":1"), "{name}");
    }
}

#[test]
fn infer_and_decode_know_a_format_by_its_content() {
    let sandbox = Sandbox::new();
    let recording = format!(r#"{{"topic": "spBv1.0/g/NBIRTH/n", "payload_hex": "{BIRTH}"}}"#);
    let samples: [(&str, &[u8], &str); 6] = [
        ("cbor", CBOR, ""),
        ("msgpack", b"\x81\xa1n\x01", ""),
        ("influx", b"# note\nm,a=b n=1i 1773129600000000000\n", ""),
        ("csv", b"n;m\n1,5;a\n", ""),
        ("senml", br#"[{"bn":"d/","n":"a","v":1}]"#, ""),
        ("sparkplug", recording.as_bytes(), "--input-format mqtt"),
    ];
    for (format, bytes, flags) in samples {
        let draft = sandbox.write("sample", bytes).run(&format!("infer sample {flags}"), 0);
        draft.prints(&format!("\"payload\": \"{format}\""));
        let rows =
            sandbox.write("p.json", &draft.stdout).run(&format!("map p.json sample {flags}"), 0);
        assert_eq!(
            rows.lines().len(),
            sandbox.run(&format!("decode sample {flags}"), 0).lines().len(),
            "{format}"
        );
        sandbox.run(&format!("explain p.json sample {flags}"), 0);
    }
    sandbox.write("a.csv", "n;m\n1.234;007\n").run("decode a.csv", 2).says("--decimal");
    assert_eq!(
        sandbox.run("decode a.csv --decimal ,", 0).lines(),
        [json!({"n": 1234, "m": "007"})]
    );
}

#[test]
fn a_replay_decodes_with_the_policy_as_it_is_now_and_doubles_no_other_policys_rows() {
    let all =
        policy(r#""*": {}"#, r#""table": "raw", "payload": "bytes""#).replace("\"p\"", "\"raw\"");
    let messages = r#"{"topic": "a", "payload": "n\n1\nx\n3"}"#;
    let sandbox = Sandbox::with(&policy(NUMBER, r#""payload": "cbor""#), messages);
    sandbox
        .write("raw.json", all)
        .run("run p.json --policy raw.json in.jsonl --input-format mqtt", 1);
    sandbox
        .write("p.json", policy(NUMBER, r#""payload": "csv""#))
        .run("rejects replay p.json --policy raw.json", 1);
    assert_eq!(
        (numbers(&sandbox), sandbox.reject_codes()),
        (json!([1, 3]), json!(["type-mismatch"]))
    );
    sandbox.write(
        "p.json",
        policy(r#""n": {"type": "int", "apply": {"map": {"x": 2}}}"#, r#""payload": "csv""#),
    );
    sandbox.run("rejects replay p.json --policy raw.json", 0);
    assert_eq!(numbers(&sandbox), json!([1, 3, 2]));
    assert_eq!(sandbox.column("d", "SELECT count(*) FROM raw"), json!([1]));
}

#[test]
fn births_last_from_file_to_file_and_a_replay_uses_them() {
    let sandbox = Sandbox::new();
    let load = |day: u32, kind: &str, payload: &str, status| {
        let line = json!({"tst": format!("2026-03-{day}"), "topic": format!("spBv1.0/g/{kind}/n"), "payload_hex": payload});
        sandbox.write("in", line.to_string()).run("run sparkplug in --input-format mqtt", status)
    };
    load(10, "NDATA", DATA, 1).says("--rebirth");
    load(12, "NBIRTH", BIRTH, 0);
    load(13, "NDATA", DATA, 0);
    load(11, "NDATA", DATA, 1).says("unknown-alias");
    sandbox.run("rejects replay sparkplug", 0);
    let sql = "SELECT substr(timestamp, 9, 2), name, value FROM metrics WHERE message_type = 'NDATA' ORDER BY 1";
    assert_eq!(
        sandbox.sql("sparkplug", sql),
        json!([["10", "a", -1.0], ["11", "a", -1.0], ["13", "a", -1.0]])
    );
}

#[test]
fn a_request_says_its_format_and_a_recording_keeps_it() {
    let (sandbox, mut service) = serving(&policy(NUMBER, ""), "--record seen");
    assert_eq!(service.post("/\nContent-Type: application/cbor", CBOR).1["rows"], 2);
    assert_eq!(
        service.post("/\nContent-Type: application/cbor\nContent-Encoding: gzip", gzip(CBOR)).1["rows"],
        2
    );
    assert_eq!(service.post("/\nContent-Type: text/csv", r#"{"n":1}"#).1["rows"], 1);
    assert_eq!(service.post("/\nContent-Type: application/msgpack", b"\xc1").0, 400);
    let (status, reply) = service.post("/\nContent-Type: text/csv", "N\n2\n\"3\n4\n\"5");
    assert_eq!((status, &reply["rows"], &reply["rejected"]), (200, &json!(2), &json!(2)));
    service.end(Signal::TERM);
    assert_eq!(numbers(&sandbox), json!([13, 10, 13, 10, 1, 2, 4]));
    assert_eq!(sandbox.reject_codes(), json!(["invalid-payload", "invalid-payload"]));
    let again = sandbox.run("map p.json seen --input-format mqtt -f rows", 1).lines();
    assert_eq!(Value::from_iter(again.iter().map(|row| row["n"].clone())), numbers(&sandbox));
}

#[test]
fn a_service_answers_as_influxdb_does() {
    let sandbox = Sandbox::new();
    let line = "ROWCAST_TOKEN=secret exec rowcast serve telegraf --http 127.0.0.1:0";
    let mut service = Service::shell(&sandbox, line);
    let ask = |service: &Service, method, head: &str, body: &str| {
        request(service.address("http"), method, head, body.as_bytes()).unwrap()
    };
    let write = "/write?db=plant&precision=s&u=ann&p=secret";
    assert_eq!(ask(&service, "GET", "/ping", "").0, 204);
    assert!(ask(&service, "GET", "/health", "").1.contains(r#""status":"pass""#));
    let query = "/query\nContent-Type: application/x-www-form-urlencoded\nAuthorization: Basic YW5uOnNlY3JldA==";
    assert_eq!(ask(&service, "POST", query, "q=CREATE+DATABASE+%22plant%22").0, 200);
    assert_eq!(ask(&service, "POST", query, "q=SELECT+1").0, 400);
    assert_eq!(ask(&service, "POST", "/write?db=plant&p=wrong", "m n=0i").0, 401);
    assert_eq!(ask(&service, "POST", write, "m n=1i 5").0, 204);
    service.end(Signal::KILL);
    service = Service::shell(&sandbox, line);
    for body in ["m n=1i 5", "m n=2i", "m n=2i"] {
        assert_eq!(ask(&service, "POST", write, body).0, 204);
    }
    let (status, reply) = ask(&service, "POST", write, "m n=3i 6\nm n=\n");
    assert!(
        status == 400
            && reply.starts_with(r#"{"error":"partial write: "#)
            && reply.contains("line 2"),
        "{reply}"
    );
    ask(&service, "POST", write, "m n=3i 6\nm n=\n");
    assert_eq!(ask(&service, "POST", write, "m n=4i 7").0, 204);
    service.end(Signal::TERM);
    assert_eq!(sandbox.column("telegraf", "SELECT fields_n FROM m"), json!([1, 2, 2, 3, 4]));
    assert_eq!(
        sandbox.column("telegraf", "SELECT min(timestamp) FROM m"),
        json!(["1970-01-01T00:00:05.000000Z"])
    );
}
