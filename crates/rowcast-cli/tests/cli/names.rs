//! Names and text that other programs must read as they were meant.

use serde_json::json;

use crate::support::{Sandbox, policy};

fn by_sensor(messages: &str) -> Sandbox {
    Sandbox::with(&policy(r#""v": {"type": "int"}"#, r#""table": "bring [s]""#), messages)
}

#[test]
fn names_that_differ_only_in_punctuation_get_a_table_each() {
    let sandbox = by_sensor(r#"{"s":"Temp +5","v":1} {"s":"Temp -5","v":2} {"s":"TEMP +5","v":3}"#);
    sandbox.write("later.jsonl", r#"{"s":"Temp -5","v":4} {"s":"Temp +5","v":5}"#);
    for input in ["in.jsonl", "later.jsonl"] {
        sandbox.run(&format!("run p.json {input}"), 0);
        sandbox.run(&format!("run p.json {input} --out lake --format jsonl"), 0);
    }
    let tables = sandbox.list("lake/d");
    assert_eq!((tables.len(), tables[0].as_str()), (2, "temp__5"));
    for (table, values) in tables.iter().zip([json!([1, 3, 5]), json!([2, 4])]) {
        assert_eq!(sandbox.column("d", &format!("SELECT v FROM {table}")), values);
        assert_eq!(
            sandbox.rows(&format!("lake/d/{table}")).len(),
            values.as_array().unwrap().len()
        );
    }
}

#[test]
fn no_folder_of_rows_starts_with_an_underscore() {
    let sandbox = by_sensor(r##"{"s":"#1 pump","v":1}"##);
    sandbox.run("run p.json in.jsonl --out lake --format jsonl --dbms '#east'", 0);
    assert_eq!(sandbox.rows("lake/t__east/t__1_pump"), [json!({"v": 1})]);
}

#[test]
fn csv_guards_formulas_and_leaves_numbers_in_text_alone() {
    let messages = ["-5", "+3.5", "-1e3", "-A1", "=1+1"].map(|v| json!({"v": v}).to_string());
    let sandbox = Sandbox::with(&policy(r#""v": {"type": "varchar"}"#, ""), messages.concat());
    let printed = sandbox.run("map p.json in.jsonl --format csv", 0).stdout;
    assert_eq!(printed, "v\r\n-5\r\n+3.5\r\n-1e3\r\n'-A1\r\n'=1+1\r\n");
    sandbox.run("run p.json in.jsonl --out lake --format csv", 0);
    assert_eq!(sandbox.read(&format!("lake/{}", sandbox.files("lake")[0])), printed);
}

/// Loads two tags that are cleaned to one name, and then both again in the other order.
pub fn load_tags_of_one_name(sandbox: &Sandbox, out: &str) {
    let schema = r#""k": {"type": "int"}, "*": {"name": "bring [tag]", "bring": "[v]"}"#;
    sandbox.write("p.json", policy(schema, r#""key": ["k"], "on_conflict": "merge""#));
    sandbox.write("1.jsonl", r#"{"k":1,"tag":"dP+","v":1} {"k":1,"tag":"dP-","v":2}"#);
    sandbox.write("2.jsonl", r#"{"k":2,"tag":"DP-","v":4} {"k":2,"tag":"dp+","v":3}"#);
    sandbox.run(&format!("run p.json 1.jsonl --out {out}"), 0).says("another key has made `dp_`");
    assert!(
        !sandbox.run(&format!("run p.json 2.jsonl --out {out}"), 0).stderr.contains("another key")
    );
}

#[test]
fn keys_that_differ_only_in_punctuation_get_a_column_each() {
    let sandbox = Sandbox::new();
    load_tags_of_one_name(&sandbox, "rowcast-data");
    assert_eq!(sandbox.sql("d", "SELECT * FROM t"), json!([[1, 1, 2], [2, 3, 4]]));
    load_tags_of_one_name(&sandbox, "lake --format jsonl");
    let mut plain =
        Vec::from_iter(sandbox.rows("lake").iter().filter_map(|row| row["dp_"].as_i64()));
    plain.sort_unstable();
    assert_eq!(plain, [1, 3]);
}
