use std::io::Write;

use serde_json::json;

use crate::support::{Ran, Sandbox, numbered, policy, wait_until};

const COLUMNS: &str = "SELECT name, type FROM pragma_table_info('t')";

#[test]
fn a_table_has_the_policys_columns_an_index_and_wal() {
    let schema = r#""Name": {"type": "character(8)"}, "at": {"type": "datetime"}, "later": {"type": "timestamp", "value": null},
                    "on": {"type": "boolean"}, "n": {"type": "int64"}, "day": {"type": "date", "bring": "[at]"}"#;
    let message = r#"{"Name":"007","at":1773129600,"on":"yes","n":"9007199254740993","s":"GW 1"}"#;
    let sandbox = Sandbox::with(&policy(schema, r#""source": "bring [s]""#), message);
    sandbox.run("run p.json in.jsonl", 0).says("d.t  1 row").says("rowcast query rowcast-data");
    assert_eq!(sandbox.list("rowcast-data"), ["_rowcast.db", "d.db"]);
    let types = json!([
        ["Name", "CHAR(8)"],
        ["at", "TIMESTAMP"],
        ["later", "TIMESTAMP"],
        ["on", "BOOL"],
        ["n", "BIGINT"],
        ["day", "DATE"],
        ["_source", "VARCHAR"]
    ]);
    assert_eq!(sandbox.sql("d", COLUMNS), types);
    let row = json!([[
        "007",
        "2026-03-10T08:00:00.000000Z",
        null,
        1,
        9_007_199_254_740_993_i64,
        "2026-03-10",
        "gw_1"
    ]]);
    assert_eq!(sandbox.sql("d", "SELECT * FROM t"), row);
    let indexed = |table| {
        format!("SELECT c.name FROM pragma_index_list('{table}') i, pragma_index_info(i.name) c")
    };
    assert_eq!(sandbox.column("d", &indexed("t")), json!(["at"]));
    assert_eq!(sandbox.column("d", "PRAGMA journal_mode"), json!(["wal"]));

    sandbox.run("run p.json --table piped < in.jsonl", 0);
    sandbox.run("run p.json in.jsonl --table bare --no-index", 0);
    assert_eq!(
        (sandbox.column("d", &indexed("piped")), sandbox.column("d", &indexed("bare"))),
        (json!(["at"]), json!([]))
    );
}

#[test]
fn mixed_types_relax_a_column_in_place_and_change_no_value() {
    let sandbox = Sandbox::with(
        &policy(r#""*": {}"#, ""),
        r#"{"a":9007199254740993,"b":1.5,"c":"007","late":null}"#,
    );
    sandbox.run("run p.json in.jsonl", 0);
    assert_eq!(
        sandbox.sql("d", COLUMNS),
        json!([["a", "BIGINT"], ["b", "FLOAT"], ["c", "VARCHAR"]])
    );
    sandbox.open("d").execute_batch("CREATE INDEX mine ON t (a, c)").unwrap();
    let pages = "SELECT name, rootpage FROM sqlite_schema WHERE tbl_name = 't'";
    let before = sandbox.sql("d", pages);

    sandbox
        .write("more", r#"{"a":0.5,"b":"1e3","c":7} {"late":true,"b":9007199254740993}"#)
        .run("run p.json more", 0);
    assert_eq!(
        sandbox.sql("d", COLUMNS),
        json!([
            ["a", "NUMERIC"],
            ["b", "NUMERIC"],
            ["c", "VARCHAR"],
            ["b__text", "VARCHAR"],
            ["c__number", "BIGINT"],
            ["late", "BOOL"]
        ])
    );
    let big = 9_007_199_254_740_993_i64;
    assert_eq!(
        sandbox.sql("d", "SELECT * FROM t"),
        json!([
            [big, 1.5, "007", null, null, null],
            [0.5, null, null, "1e3", 7, null],
            [null, big, null, null, null, 1]
        ])
    );

    sandbox
        .write("p.json", policy(r#""A": {"type": "varchar"}"#, ""))
        .write("last", r#"{"A":"01"}"#)
        .run("run p.json last", 0);
    assert_eq!(
        sandbox.column("d", "SELECT a FROM t ORDER BY rowid"),
        json!([big, 0.5, null, "01"])
    );
    assert_eq!(
        (sandbox.sql("d", pages), sandbox.column("d", "PRAGMA integrity_check")),
        (before, json!(["ok"]))
    );
}

#[test]
fn someone_elses_table_is_filled_but_never_relaxed() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), r#"{"n":1} {"n":"007"}"#);
    sandbox
        .open("d")
        .execute_batch("CREATE TABLE T (n INTEGER, note TEXT DEFAULT 'mine')")
        .unwrap();
    sandbox.run("run p.json in.jsonl", 2).says("`t.n` is INTEGER").says("--table");
    sandbox.write("fits", r#"{"n":2}"#).run("run p.json fits", 0);
    assert_eq!(sandbox.sql("d", "SELECT * FROM t"), json!([[2, "mine"]]));
    sandbox.open("d").execute_batch("DROP TABLE t").unwrap();
    sandbox.run("run p.json in.jsonl", 0);
    assert_eq!(sandbox.sql("d", "SELECT n, n__text FROM t"), json!([[1, null], [null, "007"]]));
}

#[test]
fn hostile_and_reserved_names_stay_inside_the_store() {
    let messages = r#"{"d":"../x","t":"a\"; DROP TABLE b;--","v":{"_source":1,"select":"'"}}
                      {"d":"blobs","t":"sqlite_master","v":1} {"d":"_rowcast","t":"_rowcast_loads","v":2}"#;
    let more = r#""dbms": "bring [d]", "table": "bring [t]""#;
    let sandbox =
        Sandbox::with(&policy(r#""_SOURCE": {"type": "varchar", "bring": "[v]"}"#, more), messages);
    sandbox.run("run p.json in.jsonl", 0);
    assert_eq!(sandbox.list("."), ["in.jsonl", "p.json", "rowcast-data"]);
    assert_eq!(
        sandbox.list("rowcast-data"),
        ["___x.db", "_rowcast.db", "t__rowcast.db", "t_blobs.db"]
    );
    assert_eq!(
        sandbox.column("___x", "SELECT * FROM a___drop_table_b___"),
        json!([r#"{"_source":1,"select":"'"}"#])
    );
    assert_eq!(sandbox.column("t__rowcast", "SELECT * FROM t__rowcast_loads"), json!(["2"]));
    let name = sandbox.column("t_blobs", "SELECT name FROM pragma_table_info('t_sqlite_master')");
    assert_eq!(name[0].as_str().map(|name| (&name[..8], name.len())), Some(("_SOURCE_", 12)));
}

#[test]
fn all_256_databases_load_with_256_file_descriptors() {
    let sandbox = Sandbox::with(
        &policy(r#""*": {}"#, r#""dbms": "bring db [n]""#),
        numbered(0..257).repeat(2),
    );
    for command in ["rowcast run p.json in.jsonl", "rowcast run p.json < in.jsonl"] {
        assert_eq!(
            sandbox
                .sh(&format!("ulimit -n 256; {command}"))
                .says("2 rejected: too-many-tables")
                .status,
            1
        );
    }
    for n in 0..256 {
        assert_eq!(sandbox.column(&format!("db{n}"), "SELECT n FROM t"), json!([n, n, n, n]));
    }
}

#[test]
fn a_piped_load_can_be_read_and_keeps_other_writers_out() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(5..6));
    let mut child = sandbox.spawn("run p.json");
    child.stdin.as_mut().unwrap().write_all(numbered(1..2).as_bytes()).unwrap();
    wait_until(|| {
        sandbox.sh("rowcast query rowcast-data 'select n from d.t'").stdout == numbered(1..2)
    });
    sandbox.run("run p.json in.jsonl", 2).says("another rowcast is writing");
    assert_eq!(Ran::of(child).status, 0);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for dbms in ["d", "_rowcast"] {
        let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1));
        sandbox.run("run p.json in.jsonl", 0);
        sandbox
            .open(dbms)
            .execute_batch("UPDATE _rowcast_meta SET value = 3 WHERE key = 'format'")
            .unwrap();
        for command in ["run p.json in.jsonl", "query rowcast-data"] {
            sandbox.run(command, 2).says(&format!("{dbms}.db: it has format version 3"));
        }
    }
}
