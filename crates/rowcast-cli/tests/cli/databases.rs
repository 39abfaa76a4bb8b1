//! What holds in every database. Each test runs against SQLite, and against PostgreSQL.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::services::postgres::Postgres;
use crate::support::{Ran, Sandbox, numbered, policy, signal, wait_until};

const TAGS: &str = r#"{"k":1,"a":1,"b":1} {"k":2,"a":2} {"k":1,"a":null,"c":"x"} {"k":1,"b":3}"#;
const STAR: &str = r#""*": {}"#;

struct Database<'s> {
    sandbox: &'s Sandbox,
    postgres: Option<Postgres<'s>>,
}

impl Database<'_> {
    fn with(&self, policy: &str, messages: &str) -> &Self {
        self.sandbox.write("p.json", policy).write("in.jsonl", messages);
        self
    }

    fn out(&self) -> String {
        self.postgres.as_ref().map_or(String::new(), |postgres| format!("--out {}", postgres.url()))
    }

    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> Ran {
        self.sandbox.run(&format!("{arguments} {}", self.out()), status)
    }

    /// A query's rows in the dbms `d`, as a list of lists.
    #[track_caller]
    fn sql(&self, sql: &str) -> Value {
        self.postgres
            .as_ref()
            .map_or_else(|| self.sandbox.sql("d", sql), |postgres| postgres.sql(sql))
    }

    fn reject_codes(&self) -> Value {
        self.run("rejects list", 0).lines().iter().map(|reject| reject["code"].clone()).collect()
    }

    /// The JSON in the one cell of a query.
    fn json(&self, sql: &str) -> Value {
        serde_json::from_str(self.sql(sql)[0][0].as_str().unwrap()).unwrap()
    }
}

macro_rules! in_each_database {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn sqlite() {
                $test(&Database { sandbox: &Sandbox::new(), postgres: None });
            }

            #[test]
            #[ignore = "needs PostgreSQL: run tests/services/run"]
            fn postgres() {
                let sandbox = &Sandbox::new();
                $test(&Database { sandbox, postgres: Some(Postgres::start(sandbox, "")) });
            }
        }
    )*};
}

in_each_database!(
    a_row_is_ignored_replaces_or_merges_in_input_order,
    a_replacing_row_clears_a_column_that_came_after_its_own,
    values_past_the_last_column_are_merged_too,
    repeats_and_another_key_are_refused_with_the_query_that_finds_them,
    past_the_limits_values_go_to_extra_and_new_tables_are_rejected,
    a_row_of_nulls_is_still_a_row,
    text_and_numbers_come_back_as_they_were,
    a_file_is_loaded_once_however_it_grows,
    a_killed_load_goes_on_where_it_was,
    rejects_are_listed_replayed_and_cleared,
);

fn keyed(more: &str) -> String {
    policy(r#""k": {"type": "int"}, "*": {"bring": ["*"], "exclude": ["k"]}"#, more)
}

fn a_row_is_ignored_replaces_or_merges_in_input_order(database: &Database<'_>) {
    for (rule, first) in [
        ("ignore", json!([1, 1, 1, null])),
        ("replace", json!([1, null, 3, null])),
        ("merge", json!([1, 1, 3, "x"])),
    ] {
        let more = format!(r#""table": "t_{rule}", "key": ["k"], "on_conflict": "{rule}""#);
        database.with(&keyed(&more), TAGS);
        for conflicts in [2, 4] {
            database
                .run("run p.json in.jsonl --again", 0)
                .says(&format!("{conflicts} had a key that was already there"));
            assert_eq!(
                database.sql(&format!("SELECT k, a, b, c FROM t_{rule} ORDER BY k")),
                json!([first, [2, 2, null, null]]),
                "{rule}"
            );
        }
    }
}

fn a_replacing_row_clears_a_column_that_came_after_its_own(database: &Database<'_>) {
    let messages = r#"{"k":1,"a":1} {"k":1,"b":2} {"k":1,"a":3}"#;
    database
        .with(&keyed(r#""key": ["k"], "on_conflict": "replace""#), messages)
        .run("run p.json in.jsonl", 0);
    assert_eq!(database.sql("SELECT a, b FROM t"), json!([[3, null]]));
}

fn values_past_the_last_column_are_merged_too(database: &Database<'_>) {
    database
        .with(&keyed(r#""key": ["k"], "on_conflict": "merge""#), TAGS)
        .run("run p.json in.jsonl --max-columns 2", 0);
    assert_eq!(
        database.json("SELECT CAST(_extra AS text) FROM t WHERE k = 1 AND a = 1"),
        json!({"b": 3, "c": "x"})
    );
}

fn repeats_and_another_key_are_refused_with_the_query_that_finds_them(database: &Database<'_>) {
    let again = "run p.json in.jsonl --again";
    database.with(&keyed(""), TAGS).run(again, 0);
    let refusal = database.with(&keyed(r#""key": ["k"]"#), TAGS).run(again, 2).stderr;
    let query = &refusal[refusal.find("SELECT").unwrap()..refusal.find("> 1").unwrap() + 3];
    assert_eq!(database.sql(query), json!([[1, 3]]));

    database.sql("DELETE FROM t RETURNING k");
    database.run(again, 0);
    database.with(&keyed(""), TAGS).run(again, 2).says("the policy has none");
    let other = policy(r#""b": {"type": "int", "default": 0}"#, r#""key": ["b"]"#);
    database.with(&other, TAGS).run(again, 2).says(r#"has the key ("k")"#).says(r#"GROUP BY "b""#);
}

fn past_the_limits_values_go_to_extra_and_new_tables_are_rejected(database: &Database<'_>) {
    let messages = r#"{"t":"a","x":1,"y":true,"z":"é"} {"t":"b"} {"t":"c"} {"t":"a","x":2}"#;
    database.with(&policy(STAR, r#""table": "bring [t]""#), messages);
    database.run("run p.json in.jsonl --max-columns 2 --max-tables 2", 1).says("--max-tables");
    assert_eq!(
        database.json("SELECT CAST(_extra AS text) FROM a WHERE x = 1"),
        json!({"y": true, "z": "é"})
    );
    assert_eq!(database.sql("SELECT t, x FROM a WHERE _extra IS NULL"), json!([["a", 2]]));
    assert_eq!(database.reject_codes(), json!(["too-many-tables"]));
    database.run("rejects replay p.json", 0);
    assert_eq!(database.sql("SELECT t FROM c"), json!([["c"]]));
}

fn a_row_of_nulls_is_still_a_row(database: &Database<'_>) {
    database
        .with(&policy(STAR, ""), r#"{"a":null} {"a":null} {"b":null} {"a":1}"#)
        .run("run p.json in.jsonl", 0);
    assert_eq!(database.sql("SELECT count(*), sum(a) FROM t"), json!([[4, 1]]));
}

fn text_and_numbers_come_back_as_they_were(database: &Database<'_>) {
    let texts =
        ["\\N", "\\.", "a\tb\r\n\\", "'); DROP TABLE t;--", "", " 007 ", "é\u{1f600}\u{1b}"];
    let floats = [0.1, 1e-310, f64::MAX, -1.5e300, 0.300_000_000_000_000_04, 5e-324, 2.5];
    let rows = Vec::from_iter(
        texts
            .iter()
            .zip(floats)
            .zip(0..)
            .map(|((text, float), k)| json!([i64::MIN + k, text, float])),
    );
    let messages = String::from_iter(
        rows.iter().map(|row| json!({"k": row[0], "select": row[1], "f": row[2]}).to_string()),
    );
    for (table, key) in [("plain", ""), ("keyed", r#""key": ["k"]"#)] {
        let schema =
            r#""k": {"type": "bigint"}, "select": {"type": "varchar"}, "f": {"type": "float"}"#;
        database
            .with(&policy(schema, &format!(r#""table": "{table}", {key}"#)), &messages)
            .run("run p.json in.jsonl --again", 0);
        assert_eq!(database.sql(&format!("SELECT * FROM {table} ORDER BY k")), json!(rows));
    }
}

const COUNTS: &str = "SELECT count(*), count(DISTINCT n) FROM t";

fn a_file_is_loaded_once_however_it_grows(database: &Database<'_>) {
    let star = policy(STAR, "");
    database.with(&star, &(numbered(0..2000) + "{\"n\":20")).run("run p.json in.jsonl", 1);
    assert_eq!(database.reject_codes(), json!(["invalid-json"]));
    database.with(&star, &numbered(0..3000)).run("run p.json in.jsonl", 0);
    database.sandbox.sh("gzip <in.jsonl >other.gz");
    database.run("run p.json other.gz", 0).says("already loaded");
    assert_eq!((database.sql(COUNTS), database.reject_codes()), (json!([[3000, 3000]]), json!([])));
}

fn a_killed_load_goes_on_where_it_was(database: &Database<'_>) {
    database.with(&policy(STAR, ""), &numbered(0..1)).run("run p.json in.jsonl", 0);
    database.with(&policy(STAR, ""), &numbered(1..600_000));
    let child = database.sandbox.spawn(&format!("run p.json in.jsonl {}", database.out()));
    wait_until(|| database.sql("SELECT n FROM t LIMIT 1 OFFSET 1") != json!([]));
    signal(&child, Signal::KILL);
    Ran::of(child);
    database.run("run p.json in.jsonl", 0);
    assert_eq!(database.sql(COUNTS), json!([[600_000, 600_000]]));
}

fn rejects_are_listed_replayed_and_cleared(database: &Database<'_>) {
    let typed = |name| policy(&format!(r#""n": {{"type": "{name}"}}"#), "");
    database
        .with(&typed("int"), "{\"n\":1}\n{\"n\":2.5}\n{\"n\":\"\\u0000x\"}\nnot JSON\n")
        .run("run p.json in.jsonl", 1);
    assert_eq!(database.reject_codes(), json!(["type-mismatch", "type-mismatch", "invalid-json"]));
    database.sandbox.write("p.json", typed("float"));
    for _ in 0..2 {
        database.run("rejects replay p.json", 1);
        assert_eq!(database.sql("SELECT max(n) FROM t"), json!([[2.5]]));
        assert_eq!(database.sql(COUNTS), json!([[2, 2]]));
    }
    database.run("rejects clear --code type-mismatch", 0);
    assert_eq!(database.reject_codes(), json!(["invalid-json"]));
}

#[test]
fn files_keep_every_row_and_say_so_once() {
    let sandbox = Sandbox::with(&keyed(r#""key": ["k"]"#), TAGS);
    let ran = sandbox.run("run p.json in.jsonl --out lake --format jsonl", 0);
    assert_eq!((ran.stderr.matches("[key-not-kept]").count(), sandbox.rows("lake").len()), (1, 4));
}

#[test]
fn explain_shows_the_key_and_its_index() {
    let sandbox = Sandbox::with(&keyed(r#""key": ["k"]"#), TAGS);
    for input in ["", "in.jsonl"] {
        let ran = sandbox.run(&format!("explain p.json {input}"), 0);
        ran.prints("key k; on conflict, ignore")
            .prints(r#"CREATE UNIQUE INDEX "_rowcast_key_t" ON "t" ("k");"#);
    }
}

/// A reject of 08:00 is replayed after the row of 09:00 has been stored. `rows` reads `k`, `v` and `note`.
pub fn replay_after_a_newer_row(sandbox: &Sandbox, out: &str, rows: impl Fn(&str) -> Value) {
    for (rule, note) in [("replace", Value::Null), ("merge", json!("old"))] {
        let write = |v_type: &str| {
            let schema = format!(
                r#""k": {{"type": "int"}}, "at": {{"type": "timestamp"}}, "v": {{"type": "{v_type}"}},
                   "note": {{"type": "varchar", "default": null}}"#
            );
            let more = format!(r#""table": "by_{rule}", "key": ["k"], "on_conflict": "{rule}""#);
            sandbox.write("p.json", policy(&schema, &more));
        };
        write("int");
        sandbox.write(
            "in.jsonl",
            r#"{"k":1,"at":"2026-03-10 08:00","v":1.5,"note":"old"} {"k":1,"at":"2026-03-10 09:00","v":2}
               {"k":2,"at":"2026-03-10 08:00","v":3} {"k":2,"at":"2026-03-10 09:00","v":4.5}"#,
        );
        sandbox.run(&format!("run p.json in.jsonl --out {out}"), 1);
        write("float");
        sandbox.run(&format!("rejects replay p.json --out {out}"), 0);
        let sql = format!("SELECT k, CAST(v * 10 AS int) AS v, note FROM by_{rule} ORDER BY k");
        assert_eq!(rows(&sql), json!([[1, 20, note], [2, 45, null]]), "{rule}");
    }
}

#[test]
fn a_replay_leaves_a_newer_row_in_place() {
    let sandbox = Sandbox::new();
    replay_after_a_newer_row(&sandbox, "rowcast-data", |sql| sandbox.sql("d", sql));
}

#[test]
fn policies_with_and_without_a_key_cannot_share_a_table() {
    let sandbox = Sandbox::with(&keyed(r#""key": ["k"]"#), TAGS);
    sandbox.write("q.json", keyed("").replace("\"p\"", "\"q\""));
    sandbox.run("run p.json in.jsonl --policy q.json", 2).says("`p`").says("`q`").says("key");
}
