//! What is too much is refused within 512 MiB, and costs only its own message.

use rustix::process::Signal;
use serde_json::json;

use crate::service::Service;
use crate::support::{Sandbox, gzip, policy};

pub const CAP: &str = "ulimit -v 524288";
const TOO_MUCH_MEMORY: &str = "368 MiB of memory";

/// In `map`, `run` and `serve`, the input is followed by a message that gives rows.
#[track_caller]
fn refuses(policy: &str, input: &[u8], reason: &str) {
    let next = b"\n{\"b\":\"x\",\"r\":[{\"v\":1}]}\n";
    let last = if input.starts_with(b"\x1f") { gzip(next) } else { next.to_vec() };
    let sandbox = Sandbox::with(policy, [input, &last].concat());
    for command in ["map", "run"] {
        let ran = sandbox.sh(&format!("{CAP}; rowcast {command} p.json in.jsonl --threads 2"));
        assert_eq!(ran.says(reason).says("Messages: 1 gave rows, 1 rejected").status, 1);
    }
    let line = format!("{CAP}; exec rowcast serve p.json --http 0 --out live");
    let mut service = Service::shell(&sandbox, &line);
    let (status, reply) = service.post("/", input);
    assert!(status == 413 || (status, &reply["rejected"]) == (200, &json!(1)), "{status} {reply}");
    assert_eq!((service.post("/", next).0, service.end(Signal::TERM)), (200, Some(0)));
    assert!(!sandbox.run("query live 'select * from t'", 0).lines().is_empty());
}

fn readings(text_bytes: usize, count: usize) -> Vec<u8> {
    let list = vec!["{}"; count].join(",");
    format!(r#"{{"b":"{}","r":[{list}]}}"#, "x".repeat(text_bytes)).into_bytes()
}

fn column(bring: &str) -> String {
    policy(
        &format!(r#""b": {{"type": "varchar", "bring": "{bring}", "root": true}}"#),
        r#""readings": "r""#,
    )
}

#[test]
fn a_gzip_bomb_is_one_reject() {
    let bomb = [gzip(br#"{"b":""#), gzip(&vec![b'x'; 1 << 20]).repeat(520), gzip(br#""}"#)];
    refuses(&column("[b]"), &bomb.concat(), "over the limit of 67108864 bytes");
}

#[test]
fn nesting_is_bounded() {
    let deep = format!(r#"{{"b":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    refuses(&column("[b]"), deep.as_bytes(), "[too-deep]");
}

#[test]
fn params_times_readings_are_counted_first() {
    let more = format!(r#""readings": "r", "params": {}"#, json!(vec![["[v]"]; 2000]));
    let schema = r#""v": {"type": "int", "bring": "params.0", "default": 0}"#;
    refuses(&policy(schema, &more), &readings(1, 100_000), "200000000 rows");
}

#[test]
fn text_in_every_row_is_bounded() {
    for bring in ["[b]", "[b] '-' [b]"] {
        refuses(&column(bring), &readings(1 << 20, 5000), TOO_MUCH_MEMORY);
    }
}

#[test]
fn cells_are_bounded() {
    let columns =
        Vec::from_iter((0..50).map(|n| format!(r#""c{n}": {{"type": "int", "default": 0}}"#)));
    let wide = policy(&columns.join(","), r#""readings": "r""#);
    refuses(&wide, &readings(1, 1_000_000), TOO_MUCH_MEMORY);
    let keys = Vec::from_iter((0..200_000).map(|n| format!(r#""k{n}":1"#))).join(",");
    refuses(&policy(r#""*": {}"#, ""), format!("{{{keys}}}").as_bytes(), "100,000 columns");
}

#[test]
fn what_a_payload_decodes_to_is_bounded() {
    let maps = [&b"\x9a\x00\x3c\x00\x00"[..], &b"\xa1\x61a\x01".repeat(0x3c_0000)].concat();
    let names = Vec::from_iter((0..90_000).map(|n| format!("c{n}"))).join(",");
    let wide = names + &format!("\n{}1", "1,".repeat(89_999)).repeat(20);
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    sandbox.write("a.cbor", maps).write("a.csv", wide);
    for (file, reason) in [("a.cbor", "184 MiB of memory"), ("a.csv", "over 16,384 cells")] {
        let ran = sandbox.sh(&format!("{CAP}; rowcast run p.json {file} --threads 2"));
        assert!(matches!(ran.says(reason).status, 1..=3), "{ran:?}");
    }
}

#[test]
fn rejects_are_bounded() {
    let needy = policy(r#""v": {"type": "int"}"#, r#""readings": "r""#);
    refuses(&needy, &readings(1, 1_000_000), TOO_MUCH_MEMORY);
}

#[test]
fn a_policy_that_is_too_much_is_refused_before_it_is_made() {
    let columns = |count, definition: fn(usize) -> String| {
        Vec::from_iter((0..count).map(|n| format!(r#""c{n}": {}"#, definition(n)))).join(",")
    };
    let from_params = columns(1000, |_| json!({"type": "int", "bring": "params.0"}).to_string());
    let patterns = columns(500, |n| {
        json!({"type": "varchar", "apply": {"regex": format!("\\w{{100}}{n}")}}).to_string()
    });
    for (text, reason) in [
        (
            policy(&from_params, &format!(r#""params": {}"#, json!(vec![["[v]"]; 2000]))),
            "100,000 definitions",
        ),
        (policy(r#""*": {}"#, &format!(r#""nodes": [{}1]"#, "1,".repeat(7 << 20))), "2 MiB"),
        (policy(&patterns, ""), "64 MiB"),
        (column(&"[a]".repeat(500_000)), "1,000 steps"),
    ] {
        let sandbox = Sandbox::with(&text, "");
        for command in ["map p.json in.jsonl", "run p.json in.jsonl", "serve p.json --http 0"] {
            assert_eq!(sandbox.sh(&format!("{CAP}; rowcast {command}")).says(reason).status, 2);
        }
    }
}
