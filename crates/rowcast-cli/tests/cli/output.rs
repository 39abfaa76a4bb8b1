use serde_json::json;

use crate::support::{Sandbox, numbered, policy};

#[test]
fn json_lines_have_the_documented_shape() {
    let schema = r#""at": {"type": "timestamp", "default": "now()"}, "v": {"type": "float"}"#;
    let sandbox = Sandbox::with(
        &policy(schema, r#""source": "bring [s]""#),
        "{\"v\":7,\"s\":\"Edge 17\"}\n{\"v\":1e300}",
    );
    let expected = [
        r#"{"dbms":"d","table":"t","source":"edge_17","row":{"at":"2026-03-10T08:00:00.000000Z","v":7.0}}"#,
        r#"{"dbms":"d","table":"t","row":{"at":"2026-03-10T08:00:00.000000Z","v":1e+300}}"#,
    ];
    assert!(
        sandbox
            .run("map p.json in.jsonl --now 2026-03-10T09:00+01:00", 0)
            .stdout
            .lines()
            .eq(expected)
    );
}

#[test]
fn csv_has_every_column_and_keeps_text_as_text() {
    let sandbox = Sandbox::with(
        &policy(r#""*": {}"#, ""),
        r#"{"a":"=1+1","b":-2} {"b":"","c":"x,\"y\"\nz"}"#,
    );
    assert_eq!(
        sandbox.run("map p.json in.jsonl -f csv", 0).stdout,
        "a,b,c\r\n'=1+1,-2,\r\n,\"\",\"x,\"\"y\"\"\nz\"\r\n"
    );
    sandbox.run("map p.json in.jsonl -f csv --raw-csv", 0).prints("\n=1+1,");
    sandbox.write("p.json", policy(r#""*": {}"#, r#""table": "bring t [b]""#));
    sandbox.run("map p.json in.jsonl -f csv", 2).says("--table");
}

#[test]
fn control_characters_from_messages_never_reach_the_terminal() {
    let hostile = r#"{"v":"\u001b[2J\u009b\u202e","k\u001b":"\u001b]0;x\u0007"}"#;
    let schemas =
        [(r#""v": {"type": "int"}"#, 1), (r#""k": {"type": "int"}"#, 1), (r#""*": {}"#, 0)];
    for (schema, status) in schemas {
        let sandbox = Sandbox::with(&policy(schema, ""), hostile);
        for command in [
            "map p.json in.jsonl -f table",
            "explain p.json in.jsonl",
            "run p.json in.jsonl --diagnostics json",
        ] {
            let ran = sandbox.run(command, status);
            let listed = sandbox.sh("rowcast rejects list -f table; rowcast query rowcast-data \
                                     'select * from t' -f table");
            assert!(
                ![ran.stdout, ran.stderr, listed.stdout]
                    .concat()
                    .contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}'])
            );
        }
    }
}

#[test]
fn people_see_a_few_rejects_and_json_has_them_all() {
    let messages = "{\"v\":\"x\"}\n".repeat(10) + "{\"v\":1}\n{\"v\":2,\"skip\":1}\n";
    let sandbox =
        Sandbox::with(&policy(r#""v": {"type": "int"}"#, r#""condition": "not [skip]""#), messages);
    let ran = sandbox.run("map p.json in.jsonl", 1);
    ran.says("`[v]` is \"x\"")
        .says("in.jsonl:1\n")
        .says("policy `p`, column `v`")
        .says("7 more not shown")
        .says("10 rejected: type-mismatch");

    let entries = sandbox.run("map p.json in.jsonl --diagnostics json", 1).diagnostics();
    let place =
        ["severity", "code", "file", "line", "policy", "field"].map(|key| entries[9][key].clone());
    assert_eq!(json!(place), json!(["reject", "type-mismatch", "in.jsonl", 10, "p", "v"]));
    assert_eq!(
        entries[10..],
        [json!({"severity": "summary", "messages": 12, "rows": 1, "skipped": 1, "rejected": 10})]
    );
}

#[test]
fn a_default_does_not_hide_a_misspelled_key() {
    let schema = r#""timestamp": {"type": "timestamp", "default": "now()"}, "site": {"type": "varchar", "default": null},
                    "rare": {"type": "int", "default": null}"#;
    let messages =
        "{\"site\":\"a\",\"r\":[{\"Timestamp\":1}]}\n".repeat(20_000) + "{\"r\":[{\"rare\":null}]}";
    let sandbox = Sandbox::with(&policy(schema, r#""readings": "r""#), messages);
    for command in ["map", "run"] {
        let ran = sandbox.run(&format!("{command} p.json in.jsonl --threads 3"), 0);
        ran.says("did you mean `[Timestamp]`?")
            .says("`[site]` is in the message: add \"root\": true");
        assert_eq!(ran.stderr.matches("never-found").count(), 2);
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..100_000));
    for command in ["map", "map -f csv", "map -f table", "explain --full"] {
        let ran =
            sandbox.sh(&format!("set -o pipefail; rowcast {command} p.json in.jsonl | head -1"));
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{command}");
    }
}

#[test]
fn a_reject_names_every_failing_column_of_its_row() {
    let schema = r#""a": {"type": "int"}, "ok": {"type": "int"}, "b": {"type": "bool"}, "c": {"type": "date"}"#;
    let sandbox = Sandbox::with(&policy(schema, ""), r#"{"a":"x","ok":1,"b":"y"}"#);
    sandbox
        .run("run p.json in.jsonl", 1)
        .says("`[a]`")
        .says("`[b]`")
        .says("`[c]`")
        .says("1 rejected");
    sandbox.run("rejects list", 0).prints("`[a]`").prints("`[b]`").prints("`[c]`");
}

#[test]
fn the_summary_accounts_for_each_message_and_counts_only_stored_rows() {
    let more = r#""readings": "r", "key": ["k"], "condition": "[k] != 0""#;
    let messages = r#"{"r":[{"k":1},{"k":1},{"k":0}]} {"r":[{"k":0}]} {"r":[]} {"r":[{"k":"x"}]}"#;
    let ran = Sandbox::with(&policy(r#""k": {"type": "int"}"#, more), messages)
        .run("run p.json in.jsonl", 1);
    ran.says("d.t  1 row\n")
        .says("1 row from 4 messages")
        .says("1 had a key that was already there");
    let fates = ran.stderr.lines().find_map(|line| line.strip_prefix("Messages: ")).unwrap();
    let fates = Vec::from_iter(fates.split(", ").map(|fate| fate.split(" (").next().unwrap()));
    assert_eq!(fates, ["1 gave rows", "1 skipped", "1 skipped", "1 rejected"]);
}
