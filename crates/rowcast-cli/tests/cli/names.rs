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
