//! What PostgreSQL's own rules, and libpq's, ask of a writer.

use rustix::process::Signal;
use serde_json::{Map, json};

use super::postgres::Postgres;
use crate::service::Service;
use crate::support::{Sandbox, numbered, policy, wait_until};

const STAR: &str = r#""*": {}"#;
const NUMBER: &str = r#""n": {"type": "int"}"#;

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_publication_of_all_tables_stops_no_load_key_replay_or_service() {
    let sandbox = Sandbox::new();
    let postgres = Postgres::start(&sandbox, "echo 'wal_level = logical' >>pg/postgresql.conf");
    postgres.psql("CREATE PUBLICATION everything FOR ALL TABLES");
    crate::databases::replay_after_a_newer_row(&sandbox, &postgres.url(), |sql| postgres.sql(sql));
    sandbox.write("p.json", policy(r#""at": {"type": "timestamp"}"#, ""));
    let mut service =
        Service::start(&sandbox, &format!("p.json --http 0 --keep 1s --out {}", postgres.url()));
    service.post("/", r#"{"at":"2020-01-01"} {"at":"2999-01-01"}"#);
    wait_until(|| sandbox.read("serve.log").contains("eleted"));
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), json!([[1]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_row_that_is_wider_than_a_page_goes_on_in_extra() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let postgres = Postgres::start(&sandbox, "");
    let message =
        Map::from_iter((0..900).map(|n| (format!("c{n}"), json!(format!("the text of {n}")))));
    postgres.load(&json!(message).to_string(), 0);
    let whole = "SELECT jsonb_strip_nulls(to_jsonb(t) - '_extra') || _extra FROM t";
    assert_eq!(postgres.sql(whole), json!([[message]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn settings_come_from_where_libpq_takes_them() {
    let sandbox = Sandbox::with(&policy(STAR, ""), numbered(0..1));
    let mut postgres = Postgres::start(&sandbox, "");
    postgres.psql("ALTER USER ann PASSWORD 's3cret'");
    sandbox.write("pg/pg_hba.conf", "host all all all scram-sha-256\n");
    postgres.restart();
    let port = postgres.0.port;
    sandbox.write("home/.pgpass", "127.0.0.1:*:*:ann:s3cret\n").sh("chmod 600 home/.pgpass");
    let service = format!("[plant]\nhost=127.0.0.1\nport={port}\nuser=ann\ndbname=postgres\n");
    sandbox.write("home/.pg_service.conf", service);
    for (variables, url) in [
        (format!("PGPORT={port}"), "postgres://ann@127.0.0.1/postgres"),
        (format!("PGPORT={port} PGHOST=127.0.0.1 PGUSER=ann PGDATABASE=postgres"), "postgres://"),
        (String::new(), "postgresql:///?service=plant"),
    ] {
        let ran =
            sandbox.sh(&format!("{variables} rowcast run p.json in.jsonl --again --out '{url}'"));
        assert_eq!(ran.status, 0, "{ran:?}");
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), json!([[3]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn a_keyed_load_is_refused_while_a_keyless_service_fills_its_table() {
    let sandbox = Sandbox::with(&policy(NUMBER, r#""key": ["n"]"#), numbered(5..6));
    sandbox.write("live.json", policy(NUMBER, "").replace("\"p\"", "\"live\""));
    let postgres = Postgres::start(&sandbox, "");
    let mut service =
        Service::start(&sandbox, &format!("live.json --http 0 --out {}", postgres.url()));
    service.post("/", numbered(0..1));
    wait_until(|| postgres.sql("SELECT 1 FROM pg_tables WHERE tablename = 't'") == json!([[1]]));
    wait_until(|| postgres.sql("SELECT n FROM t") == json!([[0]]));
    postgres.load(&numbered(5..6), 2).says("a running service fills `d.t` with no key");
    service.post("/", numbered(0..1));
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(postgres.sql("SELECT n FROM t"), json!([[0], [0]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn query_reads_it_and_never_writes() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let postgres = Postgres::start(&sandbox, "");
    postgres.load(r#"{"n":9007199254740993,"f":0.5,"s":"007","b":true}"#, 0);
    let query = |sql: &str, status| sandbox.run(&format!("query {} {sql}", postgres.url()), status);
    assert_eq!(
        query("'select * from d.t'", 0).lines(),
        [json!({"n": 9007199254740993_i64, "f": 0.5, "s": "007", "b": true})]
    );
    assert_eq!(query("", 0).lines()[0]["table"], "t");
    for sql in ["'delete from d.t'", "'commit; delete from d.t'", "'drop table d.t'"] {
        query(sql, 2);
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), json!([[1]]));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services/run"]
fn keys_of_one_name_get_a_column_each_here_too() {
    let sandbox = Sandbox::new();
    let postgres = Postgres::start(&sandbox, "");
    crate::names::load_tags_of_one_name(&sandbox, &postgres.url());
    assert_eq!(postgres.sql("SELECT * FROM t ORDER BY k"), json!([[1, 1, 2], [2, 3, 4]]));
}
