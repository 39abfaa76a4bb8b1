//! Several destinations at once, each with its own position in the input.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::service::Service;
use crate::support::{Sandbox, numbered, policy, wait_until};

const NUMBER: &str = r#""n": {"type": "int"}"#;
const PROJECT: &str = r#"
    policy = "p.json"
    [[out]]
    to = "rowcast-data"
    [[out]]
    to = "lake"
    format = "jsonl"
"#;

fn project(file: &str, policy: &str, messages: &str) -> Sandbox {
    let sandbox = Sandbox::with(policy, messages);
    sandbox.write("rowcast.toml", file);
    sandbox
}

fn in_sqlite(sandbox: &Sandbox) -> Value {
    sandbox.column("d", "SELECT n FROM t ORDER BY n")
}

fn in_files(sandbox: &Sandbox, folder: &str) -> Value {
    let mut numbers: Vec<_> = sandbox.rows(folder).iter().map(|row| row["n"].as_u64()).collect();
    numbers.sort();
    json!(numbers)
}

#[test]
fn each_gets_what_it_lacks_of_a_file() {
    let sandbox = project(PROJECT, &policy(NUMBER, ""), &numbered(0..2));
    sandbox.run("run in.jsonl --out rowcast-data", 0);
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.run("run in.jsonl", 0).says("1 row from 1 message").says("3 rows from 3 messages");
    sandbox.run("run in.jsonl", 0).says("already loaded");
    assert_eq!(in_sqlite(&sandbox), json!([0, 1, 2]));
    assert_eq!(in_files(&sandbox, "lake"), json!([0, 1, 2]));
}

#[test]
fn each_gets_all_of_a_pipe() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..100_000));
    sandbox.run("run p.json - --out one --out two --format jsonl < in.jsonl", 0);
    assert_eq!(in_files(&sandbox, "one"), json!(Vec::from_iter(0..100_000)));
    assert_eq!(in_files(&sandbox, "two"), in_files(&sandbox, "one"));
}

#[test]
fn one_that_fails_holds_back_no_other_and_catches_up() {
    let sandbox = project(PROJECT, &policy(NUMBER, ""), &numbered(0..3));
    sandbox.open("d").execute_batch("CREATE TABLE t (n INT CHECK (n < 2))").unwrap();
    sandbox.run("run in.jsonl", 2).says("constraint");
    assert_eq!(in_files(&sandbox, "lake"), json!([0, 1, 2]));
    sandbox.open("d").execute_batch("DROP TABLE t").unwrap();
    sandbox.run("run in.jsonl", 0);
    assert_eq!(in_sqlite(&sandbox), json!([0, 1, 2]));
    assert_eq!(in_files(&sandbox, "lake"), json!([0, 1, 2]));
}

#[test]
fn tables_choose_rows_in_a_run_and_in_a_replay() {
    let file = PROJECT.replace("to = \"lake\"", "to = \"lake\"\ntables = [\"*.U\"]");
    let by_key = r#""table": "bring [to]""#;
    let messages = r#"{"to":"t","n":1} {"to":"u","n":2} {"to":"t","n":3.5} {"to":"u","n":4.5}"#;
    let sandbox = project(&file, &policy(NUMBER, by_key), messages);
    let ran = sandbox.run("run in.jsonl --diagnostics json", 1);
    assert_eq!(ran.diagnostics().iter().filter(|line| line["severity"] == "reject").count(), 2);
    let listed = sandbox.run("rejects list", 0).lines();
    let places: Vec<_> = listed.iter().map(|reject| &reject["destination"]).collect();
    assert_eq!(places, ["rowcast-data", "rowcast-data", "lake", "lake"]);

    sandbox.write("p.json", policy(r#""x": {"type": "float", "bring": "[n]"}"#, by_key));
    sandbox.run("rejects replay --out lake", 0);
    sandbox.run("rejects replay", 0);
    assert!(sandbox.run("rejects list", 0).lines().is_empty());
    assert_eq!(sandbox.column("d", "SELECT count(*) FROM t, u"), json!([2 * 2]));
    assert_eq!(sandbox.list("lake/d"), ["u"]);
    assert_eq!(sandbox.rows("lake"), [json!({"n": 2}), json!({"n": null, "x": 4.5})]);
}

#[test]
fn a_setting_that_would_lose_or_double_rows_is_refused() {
    let sandbox = project(&format!("{PROJECT}tables = [\"d\"]"), &policy(NUMBER, ""), "{}");
    sandbox.run("run in.jsonl", 2).says("can match no table");
    sandbox.run("run p.json in.jsonl --out a --out b -f csv --state s", 2).says("their state");
    let nested = "serve p.json --http 0 -o a -o a/b -f csv --keep 1d";
    sandbox.sh(&format!("timeout 20 rowcast {nested}")).says("would delete its files");
    assert_eq!(sandbox.list(""), ["in.jsonl", "p.json", "rowcast.toml"]);
}

#[test]
fn a_service_fills_both_across_a_kill_and_a_change_of_order() {
    let sandbox = project(PROJECT, &policy(NUMBER, ""), "");
    let mut service = Service::start(&sandbox, "--http 0 --metrics 0");
    assert_eq!(service.post("/", numbered(0..2)).0, 200);
    let stored = r#"rowcast_rows_total{destination="rowcast-data",policy="p"} 2"#;
    wait_until(|| service.get("/metrics").1.contains(stored));
    service.end(Signal::KILL);

    let mut service = Service::start(&sandbox, "--http 0 --out lake --out rowcast-data");
    assert_eq!(service.post("/", numbered(2..3)).0, 200);
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(in_sqlite(&sandbox), json!([0, 1, 2]));
    assert_eq!(in_files(&sandbox, "lake"), json!([0, 1, 2]));
    assert!(!sandbox.path("lake/_rowcast.spool").exists());
}

#[test]
fn a_destination_that_is_left_out_of_one_start_loses_nothing_of_the_spool() {
    let sandbox = project(PROJECT, &policy(NUMBER, ""), "");
    let mut service = Service::start(&sandbox, "--http 0");
    assert_eq!(service.post("/", numbered(0..2)).0, 200);
    service.end(Signal::KILL);

    for only in ["lake", "rowcast-data"] {
        let ran = sandbox.sh(&format!("timeout 20 rowcast serve --http 0 --out {only}"));
        assert_eq!(ran.says("may hold messages").status, 2);
    }
    assert_eq!(Service::start(&sandbox, "--http 0").end(Signal::TERM), Some(0));
    assert_eq!(in_files(&sandbox, "lake"), json!([0, 1]));
    assert_eq!(in_sqlite(&sandbox), json!([0, 1]));

    // With the spool stored, either may go on alone, and has the MQTT client id.
    let id = sandbox.read("lake/_rowcast.client");
    assert_eq!(Service::start(&sandbox, "--http 0 --out rowcast-data").end(Signal::TERM), Some(0));
    assert_eq!(sandbox.read("rowcast-data/_rowcast.client"), id);
}

#[test]
fn a_repeated_again_doubles_nothing_where_it_had_succeeded() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), numbered(0..2));
    // One cannot be opened, and one cannot publish.
    sandbox.write("closed", "").write("blocked/d", "");
    let again = "run p.json in.jsonl --again -f jsonl -o good -o closed -o blocked";
    sandbox.run(again, 2);
    assert_eq!(in_files(&sandbox, "good"), json!([0, 1]));
    sandbox.sh("rm closed blocked/d");
    sandbox.run(again, 0);
    for folder in ["good", "closed", "blocked"] {
        assert_eq!(in_files(&sandbox, folder), json!([0, 1]));
    }
    sandbox.run(again, 0);
    assert_eq!(in_files(&sandbox, "good"), json!([0, 0, 1, 1]));
}

#[test]
fn a_reject_that_only_a_later_one_meets_is_shown() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), r#"{"n":"x"} {"n":"x"}"#);
    sandbox.run("run p.json in.jsonl -o a", 1);
    let ran = sandbox.run("run p.json in.jsonl -o a -o b -o c --diagnostics json", 1);
    assert_eq!(ran.diagnostics().iter().filter(|line| line["severity"] == "reject").count(), 2);
}

#[test]
fn another_spelling_of_a_listed_place_has_its_keys() {
    let sandbox = project(&format!("{PROJECT}state = 's'"), &policy(NUMBER, ""), &numbered(0..2));
    sandbox.run("run in.jsonl", 0);
    sandbox.run("run in.jsonl --out \"$PWD/lake/\"", 0).says("already loaded");
}

#[test]
fn the_rejects_of_a_named_service_of_a_bucket_are_found() {
    let file = "name = 'plant'\npolicy = 'p.json'\nout = 's3://lake/raw'";
    let sandbox = project(file, &policy(NUMBER, ""), "");
    // With no row, nothing is uploaded.
    let cloud = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_ENDPOINT_URL=http://127.0.0.1:1";
    let mut service = Service::shell(&sandbox, &format!("{cloud} exec rowcast serve --http 0"));
    assert_eq!(service.post("/", r#"{"n":"x"}"#).0, 200);
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(sandbox.reject_codes(), json!(["type-mismatch"]));
}
