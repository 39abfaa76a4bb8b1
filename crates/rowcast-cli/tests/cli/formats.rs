//! What a release with format version 1 stored. See tests/stores/README.md.

use rustix::process::Signal;
use serde_json::json;

use crate::service::Service;
use crate::services::postgres::Postgres;
use crate::support::{Sandbox, distinct_numbers, project};

const ROWS: &str = "SELECT n, v FROM t ORDER BY n";

fn unpacked() -> Sandbox {
    let sandbox = Sandbox::new();
    let archive = project().join("tests/stores/format-1.tar.gz");
    assert_eq!(sandbox.sh(&format!("tar -xzf '{}'", archive.display())).status, 0);
    sandbox
}

/// Its input had the messages 1 and 2, then 3 with a fraction for an integer, and the start of 4.
fn goes_on(sandbox: &Sandbox, out: &str, more: &str) {
    let flags = format!("--out {out} {more}");
    let codes = || {
        Vec::from_iter(
            sandbox
                .run(&format!("rejects list --out {out}"), 0)
                .lines()
                .iter()
                .map(|reject| reject["code"].clone()),
        )
    };
    assert_eq!(codes(), ["type-mismatch", "invalid-json"]);
    sandbox.write("in.jsonl", sandbox.read("in.jsonl") + "4,\"d\":\"a\",\"v\":40}\n");
    sandbox.run(&format!("run meters in.jsonl {flags}"), 0).says("1 row");
    sandbox.run("policy set meters '[mapping][schema][v][type]' float", 0);
    sandbox.run(&format!("rejects replay meters {flags}"), 0);
    sandbox.run(&format!("run meters in.jsonl {flags}"), 0).says("already loaded");
    assert!(codes().is_empty());
}

#[test]
fn a_sqlite_store_is_added_to_and_replayed() {
    let sandbox = unpacked();
    goes_on(&sandbox, "rowcast-data", "");
    assert_eq!(sandbox.sql("a", ROWS), json!([[1, 10], [3, 30.5], [4, 40]]));
    assert_eq!(sandbox.sql("b", ROWS), json!([[2, 20]]));
    let blob = sandbox.column("b", "SELECT photo FROM t");
    assert_eq!(sandbox.read(&format!("rowcast-data/blobs/{}", blob[0].as_str().unwrap())), "hay");
}

#[test]
fn a_folder_of_files_is_too() {
    let sandbox = unpacked();
    goes_on(&sandbox, "lake", "");
    let rows = [sandbox.rows("lake/a"), sandbox.rows("lake/b")].concat();
    assert_eq!((rows.len(), distinct_numbers(&rows)), (4, vec![1, 2, 3, 4]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_postgres_store_is_too() {
    let sandbox = unpacked();
    let postgres = Postgres::start(&sandbox, "");
    assert_eq!(
        sandbox
            .sh(&format!("psql -Xq -v ON_ERROR_STOP=1 -f postgres.sql {}", postgres.url()))
            .status,
        0
    );
    goes_on(&sandbox, &postgres.url(), "--blobs blobs");
    assert_eq!(
        postgres.sql("SELECT n, v FROM a.t ORDER BY n"),
        json!([[1, 10], [3, 30.5], [4, 40]])
    );
}

#[test]
fn a_spool_is_stored() {
    let sandbox = unpacked();
    assert_eq!(
        Service::start(&sandbox, "meters --http 0 --out spooled").end(Signal::TERM),
        Some(0)
    );
    assert_eq!(distinct_numbers(&sandbox.rows("spooled/a")), [5]);
}
