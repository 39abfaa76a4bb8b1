//! What SQLite's own rules ask of a writer.

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::support::{Ran, Sandbox, numbered, policy, wait_until};

#[test]
fn the_bundled_release_is_past_the_wal_reset_race() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1));
    sandbox.run("run p.json in.jsonl", 0);
    let row = &sandbox.run("query rowcast-data 'select sqlite_version() as v'", 0).lines()[0];
    let parts = row["v"].as_str().unwrap().split('.').map(|part| part.parse::<u32>().unwrap());
    assert!(parts.ge([3, 51, 3]), "{row}");
}

#[test]
fn an_any_column_takes_text_only_in_a_strict_table() {
    for (ending, status, stored) in [("STRICT", 0, json!(["007"])), ("", 2, json!([]))] {
        let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), r#"{"v":"007"}"#);
        sandbox.open("d").execute_batch(&format!("CREATE TABLE t (v ANY) {ending}")).unwrap();
        sandbox.run("run p.json in.jsonl", status);
        assert_eq!(sandbox.column("d", "SELECT v FROM t"), stored);
    }
}

#[test]
fn a_reader_is_never_locked_out_of_a_first_load() {
    let schema = r#""n": {"type": "int"}, "at": {"type": "timestamp", "default": "now()"}"#;
    let sandbox = Sandbox::with(&policy(schema, ""), numbered(0..500_000));
    sandbox.sh("mkfifo more");
    // The second input keeps the run going, since closing a database locks it for a moment.
    let child = sandbox.spawn("run p.json in.jsonl more");
    wait_until(|| sandbox.path("rowcast-data/d.db-shm").exists());
    let reader = sandbox.open("d");
    reader.busy_timeout(Duration::from_millis(100)).unwrap();
    let count = |sql| reader.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
    wait_until(|| {
        count("SELECT count(*) FROM sqlite_schema WHERE name = 't'") == 1
            && count("SELECT count(*) FROM t") == 500_000
    });
    std::fs::File::create(sandbox.path("more")).unwrap().write_all(b"{\"n\":-1}").unwrap();
    assert_eq!(Ran::of(child).status, 0);
}

#[test]
fn hundreds_of_tables_each_get_their_index_beside_what_was_there() {
    let schema = r#""at": {"type": "timestamp", "default": "now()"}"#;
    let sandbox = Sandbox::with(&policy(schema, r#""table": "bring t [n]""#), numbered(0..700));
    let own = "CREATE TABLE mine (a UNIQUE); CREATE VIEW seen AS SELECT a FROM mine; \
               CREATE TRIGGER twice AFTER INSERT ON mine BEGIN UPDATE mine SET a = 2 * a; END";
    sandbox.open("d").execute_batch(own).unwrap();
    sandbox.run("run p.json in.jsonl", 0);
    let indexes = "SELECT count(*) FROM sqlite_schema WHERE name = '_rowcast_index_' || tbl_name";
    assert_eq!(sandbox.column("d", indexes), json!([700]));
    assert_eq!(sandbox.column("d", "PRAGMA integrity_check"), json!(["ok"]));
    sandbox.sql("d", "INSERT INTO mine VALUES (4)");
    assert_eq!(sandbox.column("d", "SELECT a FROM seen"), json!([8]));
}
