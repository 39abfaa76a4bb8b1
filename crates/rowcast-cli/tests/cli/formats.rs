//! What the releases of each format have stored. See tests/stores/README.md.

use rustix::process::Signal;
use serde_json::json;

use crate::service::Service;
use crate::services::postgres::Postgres;
use crate::support::{Sandbox, distinct_numbers, project, wait_until};

const FORMATS: [u32; 2] = [1, 2];
const ROWS: &str = "SELECT n, coalesce(v, w) FROM t ORDER BY n";

fn unpacked(format: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    let archive = project().join(format!("tests/stores/format-{format}.tar.gz"));
    assert_eq!(sandbox.sh(&format!("tar -xzf '{}'", archive.display())).status, 0);
    sandbox
}

/// Its input had the messages 1 and 2, then 3 with a fraction for an integer, and the start of 4.
fn goes_on(sandbox: &Sandbox, out: &str, more: &str) {
    let flags = format!("--out {out} {more}");
    let codes = || {
        let rejects = sandbox.run(&format!("rejects list --out {out}"), 0).lines();
        Vec::from_iter(rejects.iter().map(|reject| reject["code"].clone()))
    };
    assert_eq!(codes(), ["type-mismatch", "invalid-json"]);
    sandbox.write("in.jsonl", sandbox.read("in.jsonl") + "4,\"d\":\"a\",\"v\":40}\n");
    sandbox.run(&format!("run meters in.jsonl {flags}"), 0).says("1 row");
    sandbox.write("other.json", sandbox.read("registry/meters.json").replace("meters", "other"));
    sandbox.run(&format!("run other.json in.jsonl {flags}"), 2).says("--again");
    sandbox.run("policy set meters '[mapping][schema][v][on_error]' '\"null\"'", 0);
    sandbox
        .run(r#"policy set meters '[mapping][schema][w]' '{"type": "float", "bring": "[v]"}'"#, 0);
    sandbox.run(&format!("rejects replay meters {flags}"), 0);
    sandbox.run(&format!("run meters in.jsonl {flags}"), 0).says("already loaded");
    assert!(codes().is_empty());
}

#[test]
fn a_sqlite_store_is_added_to_and_replayed() {
    for sandbox in FORMATS.map(unpacked) {
        goes_on(&sandbox, "rowcast-data", "");
        assert_eq!(sandbox.sql("a", ROWS), json!([[1, 10], [3, 30.5], [4, 40]]));
        assert_eq!(sandbox.sql("b", "SELECT n, v FROM t"), json!([[2, 20]]));
        let blob = sandbox.column("b", "SELECT photo FROM t");
        assert_eq!(
            sandbox.read(&format!("rowcast-data/blobs/{}", blob[0].as_str().unwrap())),
            "hay"
        );
    }
}

#[test]
fn a_folder_of_files_is_too() {
    for sandbox in FORMATS.map(unpacked) {
        goes_on(&sandbox, "lake", "");
        let rows = [sandbox.rows("lake/a"), sandbox.rows("lake/b")].concat();
        assert_eq!((rows.len(), distinct_numbers(&rows)), (4, vec![1, 2, 3, 4]));
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_postgres_store_is_too() {
    for sandbox in FORMATS.map(unpacked) {
        let postgres = Postgres::start(&sandbox, "");
        let restored =
            sandbox.sh(&format!("psql -Xq -v ON_ERROR_STOP=1 -f postgres.sql {}", postgres.url()));
        assert_eq!(restored.status, 0);
        goes_on(&sandbox, &postgres.url(), "--blobs blobs");
        assert_eq!(
            postgres.sql(&ROWS.replace(" t ", " a.t ")),
            json!([[1, 10], [3, 30.5], [4, 40]])
        );
    }
}

#[test]
fn a_spool_is_stored() {
    for sandbox in FORMATS.map(unpacked) {
        assert_eq!(
            Service::start(&sandbox, "meters --http 0 --out spooled").end(Signal::TERM),
            Some(0)
        );
        assert_eq!(distinct_numbers(&sandbox.rows("spooled/a")), [5]);
    }
}

#[test]
fn a_table_of_format_1_that_is_dropped_is_loaded_again() {
    let sandbox = unpacked(1);
    sandbox.open("b").execute_batch("DROP TABLE t").unwrap();
    sandbox.sh("rm -r lake/b");
    for out in ["rowcast-data", "lake"] {
        sandbox
            .run(&format!("run meters in.jsonl --out {out}"), 1)
            .says("b.t  1 row")
            .says("1 row from");
    }
}

#[test]
fn a_column_that_format_1_has_relaxed_takes_what_it_took_and_its_rows_age_from_the_upgrade() {
    let sandbox = unpacked(1);
    let old = "CREATE TABLE \"u\" ( /* rowcast */\n  \"at\" TIMESTAMP,\n  \"v\"\n); INSERT INTO u VALUES ('2020-01-01T00:00:00.000000Z', 1)";
    sandbox.open("a").execute_batch(old).unwrap();
    let schema = r#""at": {"type": "timestamp"}, "*": {}"#;
    sandbox.write("p.json", crate::support::policy(schema, r#""dbms": "a", "table": "u""#));
    let mut service = Service::start(&sandbox, "p.json --http 0 --keep 1h");
    service.post("/", r#"{"at":"2999-01-01","v":"x"} {"at":"2999-01-01","v":2}"#);
    service.end(Signal::TERM);
    assert_eq!(sandbox.column("a", "SELECT v FROM u"), json!([1, "x", 2]));
    let _service = Service::start(&sandbox, "p.json --http 0 --keep 1s");
    wait_until(|| sandbox.column("a", "SELECT v FROM u") == json!(["x", 2]));
}

#[test]
fn a_load_of_format_1_is_not_taken_to_have_filled_a_table_of_other_flags() {
    let sandbox = unpacked(1);
    sandbox.run("run meters in.jsonl --dbms b", 2).says("`b.t` may have rows").says("--again");
    sandbox.run("run meters in.jsonl --table new", 1).says("2 rows from");
}
