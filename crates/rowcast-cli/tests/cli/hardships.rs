//! Hostile text stays text, and a store that cannot be written says why and loses nothing.

use serde_json::json;

use crate::service::Service;
use crate::support::{Sandbox, numbered, policy};

const HOSTILE: [&str; 7] = [
    "../../../x",
    "/tmp/x",
    "..\\x",
    "a\"; DROP TABLE t;--'",
    "=1+1",
    "\u{1b}[2Jx\u{202e}",
    "a\"} 1\nb{c=\"\0",
];
const DEEP: &str = "a/b/c/out";

#[test]
fn hostile_text_stays_inside_every_destination() {
    let schema = r#""*": {}, "topic": {"type": "varchar", "bring": "@topic"},
        "f": {"type": "blob", "bring": "[t]", "extension": {"bring": "[e]"}}"#;
    let record = |text: &str, extension: &str| {
        let payload = json!({"t": text, "e": extension, text: text, "messageId": text});
        json!({"topic": text, "payload": payload}).to_string() + "\n"
    };
    let messages = String::from_iter(HOSTILE.map(|text| record(text, "bin") + &record(text, text)));
    let sandbox =
        Sandbox::with(&policy(schema, r#""dbms": "bring [t]", "table": "bring [t]""#), messages);
    for (policy, format, status) in [
        ("p.json", "sqlite", 1),
        ("p.json", "csv", 1),
        ("p.json", "parquet", 1),
        ("p.json", "avro", 1),
        ("signal", "csv", 0),
    ] {
        let ran = sandbox.run(&format!("run {policy} in.jsonl --input-format mqtt --out {DEEP}/{policy}-{format} --format {format}"), status);
        ran.says(if status == 1 { "7 rejected: bad-blob" } else { "14 rows" });
        assert!(!ran.stderr.contains(['\u{1b}', '\u{202e}', '\0']), "{}", ran.stderr);
    }
    let outside =
        Vec::from_iter(sandbox.files(".").into_iter().filter(|file| !file.starts_with(DEEP)));
    assert_eq!(outside, ["in.jsonl", "p.json"]);
    assert_eq!(
        sandbox.sh(&format!("grep -rE '(^|,)\"?=1' {DEEP}/p.json-csv --include '*.csv'")).status,
        1
    );
    let stored = sandbox
        .run(&format!("query {DEEP}/p.json-sqlite 'SELECT topic FROM a___drop_table_t____'"), 0);
    assert_eq!(stored.lines(), [json!({"topic": HOSTILE[3]})]);
}

#[test]
fn hostile_text_stays_inside_a_metric_s_label() {
    let text =
        json!({"mapping": {"id": "a\"} 1\nb\\", "dbms": "d", "table": "t", "schema": {"*": {}}}});
    let sandbox = Sandbox::with(&text.to_string(), "");
    let service = Service::start(&sandbox, "p.json --http 0 --metrics 0");
    service.post("/", numbered(0..1));
    assert!(
        service.get("/metrics").1.contains("\nrowcast_rows_total{policy=\"a\\\"} 1\\nb\\\\\"} 1\n")
    );
}

fn loaded_once() -> Sandbox {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1));
    sandbox.run("run p.json in.jsonl", 0);
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox
}

#[test]
fn a_read_only_folder_is_named_and_then_loaded() {
    let sandbox = loaded_once();
    // Root may write anywhere, unless it gives that up.
    let user = if rustix::process::geteuid().is_root() {
        "setpriv --bounding-set=-dac_override"
    } else {
        ""
    };
    for flags in ["", "--out rowcast-data/new", "--format parquet"] {
        let ran = sandbox
            .sh(&format!("chmod -R a-w rowcast-data; {user} rowcast run p.json in.jsonl {flags}"));
        assert_eq!(ran.says("rowcast-data").says("check the permissions").status, 2);
    }
    assert_eq!(sandbox.sh("chmod -R u+w rowcast-data; rowcast run p.json in.jsonl").status, 0);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([0, 1, 2]));
}

#[test]
fn a_locked_database_is_named_and_then_loaded() {
    let sandbox = loaded_once();
    let other = sandbox.open("d");
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    sandbox.run("run p.json in.jsonl", 2).says("d.db").says("another program is in a transaction");
    drop(other);
    sandbox.run("run p.json in.jsonl", 0);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([0, 1, 2]));
}
