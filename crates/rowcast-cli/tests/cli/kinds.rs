//! A column keeps its type, and a value of another kind goes to a sibling.

use serde_json::{Value, json};

use crate::place::{Place, in_each_place};
use crate::readers::read;
use crate::support::{Sandbox, policy};

const STAR: &str = r#""*": {}"#;

/// SQLite has 1 for `true`, and a database may have 2 for 2.0.
fn plain(rows: Vec<Value>) -> Value {
    let plain = |value: &Value| {
        value.as_f64().or(value.as_bool().map(f64::from)).map_or(value.clone(), Value::from)
    };
    let row = |row: Value| {
        Value::from_iter(
            row.as_object().unwrap().iter().map(|(name, value)| (name.clone(), plain(value))),
        )
    };
    rows.into_iter().map(row).collect()
}

in_each_place!(
    a_value_of_another_kind_goes_to_a_sibling,
    a_placeholder_sets_no_kind,
    a_key_that_is_named_like_a_sibling_is_kept_apart
);

fn a_value_of_another_kind_goes_to_a_sibling(place: &Place<'_>) {
    let messages = r#"{"v":20,"s":"on","b":true} {"v":"unavailable","s":1,"b":"x"} {"v":20.5,"s":false,"b":0} {"v":"off"}"#;
    let ran = place.with(&policy(STAR, ""), messages).run("run p.json in.jsonl", 0);
    assert_eq!(ran.stderr.matches("`v__text`").count(), 1, "{}", ran.stderr);
    let ran = place.write("more", r#"{"v":"7","s":2.5,"b":false}"#).run("run p.json more", 0);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(
        plain(place.rows("t")),
        json!([
            {"v": 20.0, "s": "on", "b": 1.0},
            {"v__text": "unavailable", "s__number": 1.0, "b__text": "x"},
            {"v": 20.5, "s__bool": 0.0, "b__number": 0.0},
            {"v__text": "off"},
            {"v__text": "7", "s__number": 2.5, "b": 0.0},
        ])
    );
}

fn a_placeholder_sets_no_kind(place: &Place<'_>) {
    let words = ["", " ", "unavailable", "Unknown", "N/A", "NaN"];
    let messages = String::from_iter(words.map(|word| json!({"v": word, "s": word}).to_string()));
    place.with(&policy(STAR, ""), messages).run("run p.json in.jsonl", 0);
    place.write("more", r#"{"v":1.5,"s":"a"} {"v":"n/a","s":"n/a"}"#).run("run p.json more", 0);
    let mut expected = Vec::from_iter(words.map(|word| json!({"v__text": word, "s__text": word})));
    expected.extend([json!({"v": 1.5, "s": "a"}), json!({"v__text": "n/a", "s": "n/a"})]);
    assert_eq!(place.rows("t"), expected);
}

fn a_key_that_is_named_like_a_sibling_is_kept_apart(place: &Place<'_>) {
    let messages = r#"{"v":1,"v__text":2} {"v":"a"} {"v":"b","v__text":3}"#;
    place.with(&policy(STAR, ""), messages).run("run p.json in.jsonl", 0);
    // The MD5 of `v` starts with 9e36.
    assert_eq!(
        plain(place.rows("t")),
        json!([{"v": 1.0, "v__text": 2.0}, {"v__text__text": "a"}, {"v_9e36__text": "b", "v__text": 3.0}])
    );
}

#[test]
fn every_file_has_the_columns_so_far_in_one_order() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    for message in [r#"{"b":1,"a":2}"#, r#"{"c":3}"#, r#"{"a":4.5,"b":9007199254740993}"#] {
        sandbox.write("in.jsonl", message).run("run p.json in.jsonl --out lake --format csv", 0);
        sandbox.sh("rm lake/_rowcast.db*");
    }
    let texts: Vec<_> =
        sandbox.files("lake").iter().map(|file| sandbox.read(&format!("lake/{file}"))).collect();
    assert_eq!(texts, ["b,a\r\n1,2\r\n", "b,a,c\r\n,,3\r\n", "b,a,c\r\n9007199254740993,4.5,\r\n"]);
}

#[test]
fn a_changed_declared_type_is_refused_before_any_file_is_written() {
    for more in ["", r#""table": "bring [to]""#] {
        let typed = |name| policy(&format!(r#""n": {{"type": "{name}"}}"#), more);
        let sandbox = Sandbox::with(&typed("int"), r#"{"to":"t","n":1}"#);
        sandbox.run("run p.json in.jsonl --out lake --format parquet", 0);
        sandbox.write("p.json", typed("float")).write("more", r#"{"to":"t","n":1.5}"#);
        for command in ["run p.json more", "serve p.json --http 0"] {
            let ran = sandbox.sh(&format!("timeout 20 rowcast {command} --out lake"));
            assert_eq!(ran.says("`n` is int in the files of `d.t`").says("a new name").status, 2);
        }
        assert_eq!(sandbox.files("lake").len(), 1);
        sandbox.run("run p.json more --out lake --table u", 0);
        sandbox.sh("rm -r lake/d/t");
        sandbox.run("run p.json in.jsonl more --out lake", 0).says("2 rows");
    }
}

#[test]
fn alternatives_of_several_types_lose_no_value_in_files() {
    let schema = r#""v": [{"type": "int", "condition": "[k] == i"}, {"type": "bool", "condition": "[k] == b"}]"#;
    let sandbox = Sandbox::with(&policy(schema, ""), r#"{"k":"i","v":1} {"k":"b","v":true}"#);
    for _ in 0..2 {
        sandbox.run("run p.json in.jsonl --out lake --format jsonl --again", 0);
    }
    let rows = [json!({"v": 1, "v__bool": null}), json!({"v": null, "v__bool": true})];
    assert_eq!(sandbox.rows("lake"), [rows.clone(), rows].concat());
}

#[test]
#[ignore = "needs Python's readers: run tests/services/run"]
fn readers_with_no_options_get_fractions_that_came_after_integers() {
    let sandbox = Sandbox::with(&policy(STAR, ""), "");
    let mut calls = Vec::new();
    for format in ["parquet", "csv", "jsonl"] {
        let runs = [
            r#"{"n":1,"v":20}"#,
            r#"{"n":2,"v":20.6}"#,
            r#"{"n":3,"v":"unavailable"} {"n":4,"v":9007199254740993}"#,
        ];
        for messages in runs {
            let ran = sandbox
                .write("in.jsonl", messages)
                .run(&format!("run p.json in.jsonl --out {format} --format {format}"), 0);
            calls.push(
                ran.stderr
                    .split_once("DuckDB with: ")
                    .unwrap()
                    .1
                    .lines()
                    .next()
                    .unwrap()
                    .to_owned(),
            );
        }
    }
    let values = json!([[20.0], [20.6], [null], [null]]);
    assert_eq!(
        read(&sandbox, "duckdb", "\"SELECT v FROM 'parquet/d/t/**/*.parquet' ORDER BY n\"")["rows"],
        values
    );
    assert_eq!(read(&sandbox, "dataset", "parquet/d/t")["v"], json!([20.0, 20.6, null, null]));
    let whole = read(
        &sandbox,
        "duckdb",
        &format!("\"SELECT v__text, v__int {} ORDER BY n OFFSET 2\"", calls[0]),
    );
    assert_eq!(whole["rows"], json!([["unavailable", null], [null, 9_007_199_254_740_993_i64]]));
    for call in calls {
        let found = read(
            &sandbox,
            "duckdb",
            &format!("\"SELECT max(v) FILTER (n = 2), max(v__text) {call}\""),
        );
        assert_eq!(found["rows"], json!([[20.6, "unavailable"]]), "{call}");
    }
}

#[test]
fn files_with_no_record_tell_their_own_types() {
    for format in ["parquet", "avro"] {
        let typed = |name| policy(&format!(r#""n": {{"type": "{name}"}}"#), "");
        let sandbox = Sandbox::with(&typed("int"), r#"{"n":1}"#);
        let run = format!("run p.json in.jsonl --out lake --format {format}");
        sandbox.run(&run, 0);
        sandbox.sh("rm lake/_rowcast*");
        sandbox.write("p.json", typed("float")).run(&run, 2).says("`n` is int in the files");
        sandbox
            .write("p.json", policy(STAR, ""))
            .write("in.jsonl", r#"{"n":1.5}"#)
            .run(&run, 0)
            .says("`n__number`");
    }
}
