use serde_json::{Value, json};

use crate::support::{Sandbox, policy};

fn sandbox() -> Sandbox {
    let schema = r#""at": {"type": "timestamp", "bring": "[ts]:[time]", "root": true, "apply": "epoch_to_datetime"},
        "temp": {"type": "float", "default": -1},
        "v": [{"type": "bool", "condition": "[kind] == flag"}, {"type": "int", "script": "if [v] == 0 then streaming data ignore event"}],
        "*": {"bring": ["tags"]}"#;
    let message = r#"{"time":1773129600,"seq":1,"r":[{"Temp":3,"v":"7","tags":{"a":1.5}},{"v":0},{"v":"x"}]}"#;
    Sandbox::with(&policy(schema, r#""readings": "r""#), message)
}

#[test]
fn the_plan_is_shown_in_words_with_its_table() {
    let ran = sandbox().run("explain p.json --full", 0);
    ran.prints("a row for each element of [r]")
        .prints("[ts]:[time] of the message, through epoch_to_datetime; required");
    ran.prints("[temp]; -1.0 if missing")
        .prints("where [kind] == flag: [v]")
        .prints("CREATE TABLE \"t\"")
        .prints("\"at\" TIMESTAMP,");
}

#[test]
fn a_trace_says_where_each_value_came_from_and_what_was_left() {
    let sandbox = sandbox();
    let ran = sandbox.run("explain p.json in.jsonl --full", 1);
    ran.prints("[time] is 1773129600; epoch_to_datetime")
        .prints("[temp] is absent; default")
        .prints("alternative 2; [v] is \"7\"");
    ran.prints("skipped: a script ignores it")
        .prints("rejected, type-mismatch")
        .prints("\"tags_a\" FLOAT");
    ran.prints("`[temp]` was never found; did you mean `[Temp]`?")
        .prints("No column reads:\n  [r][][Temp]\n  [seq]\n");

    let json: Value =
        serde_json::from_str(&sandbox.run("explain p.json in.jsonl --format json", 1).stdout)
            .unwrap();
    let steps = json["messages"][0]["steps"].as_array().unwrap();
    let cell = steps.iter().find(|step| step["step"] == "cell" && step["column"] == "v").unwrap();
    assert_eq!(
        json!(["alternative", "path", "raw", "result"].map(|key| &cell[key])),
        json!([2, "[v]", "7", 7])
    );
    assert_eq!(
        (&json["unread"], &json["never_found"][0]["column"]),
        (&json!(["[r][][Temp]", "[seq]"]), &json!("temp"))
    );
}

#[test]
fn a_path_outside_the_columns_is_watched_too() {
    let sandbox = Sandbox::with(
        &policy(r#""v": {"type": "int"}"#, r#""condition": "[knd] == a""#),
        r#"{"kind":"a","v":1}"#,
    );
    sandbox
        .run("explain p.json in.jsonl", 0)
        .prints("`[knd]` was never found; did you mean `[kind]`?");
}

#[test]
fn without_full_it_has_a_line_for_each_column() {
    let sandbox = sandbox();
    let ran = sandbox.run("explain p.json in.jsonl", 1);
    let names = ran.stdout.lines().skip(1).map_while(|line| line.split_whitespace().next());
    assert_eq!(Vec::from_iter(names), ["at", "temp", "v", "*", "tags_a"]);
    ran.prints("bool or int").prints("is rejected, type-mismatch").prints("did you mean `[Temp]`?");
    let samples = crate::support::project().join("policies/samples/tasmota.jsonl");
    let lines = |flag: &str| {
        let ran = sandbox.run(&format!("explain tasmota '{}' {flag}", samples.display()), 0);
        ran.stdout.lines().count()
    };
    assert!(lines("") < 100 && lines("--full") > 100);
}
