use serde_json::json;

use crate::support::{Sandbox, policy};

const TAGS: &str = r#"{"k":1,"a":1,"b":1} {"k":2,"a":2} {"k":1,"a":null,"c":"x"} {"k":1,"b":3}"#;

fn keyed(more: &str) -> String {
    policy(r#""k": {"type": "int"}, "*": {"bring": ["*"], "exclude": ["k"]}"#, more)
}

#[test]
fn a_row_is_ignored_replaces_or_merges_in_input_order() {
    for (rule, first) in [
        ("ignore", json!([1, 1, 1, null])),
        ("replace", json!([1, null, 3, null])),
        ("merge", json!([1, 1, 3, "x"])),
    ] {
        let sandbox =
            Sandbox::with(&keyed(&format!(r#""key": ["k"], "on_conflict": "{rule}""#)), TAGS);
        for (flag, conflicts) in [("", 2), ("--again", 4)] {
            sandbox
                .run(&format!("run p.json in.jsonl {flag}"), 0)
                .says(&format!("{conflicts} had a key that was already there"));
            assert_eq!(
                sandbox.sql("d", "SELECT k, a, b, c FROM t ORDER BY k"),
                json!([first, [2, 2, null, null]]),
                "{rule}"
            );
        }
    }
}

#[test]
fn a_replacing_row_clears_a_column_that_came_after_its_own() {
    let messages = r#"{"k":1,"a":1} {"k":1,"b":2} {"k":1,"a":3}"#;
    let sandbox = Sandbox::with(&keyed(r#""key": ["k"], "on_conflict": "replace""#), messages);
    sandbox.run("run p.json in.jsonl", 0);
    assert_eq!(sandbox.sql("d", "SELECT a, b FROM t"), json!([[3, null]]));
}

#[test]
fn values_past_the_last_column_are_merged_too() {
    let sandbox = Sandbox::with(&keyed(r#""key": ["k"], "on_conflict": "merge""#), TAGS);
    sandbox.run("run p.json in.jsonl --max-columns 2", 0);
    assert_eq!(
        sandbox.sql("d", "SELECT a, _extra FROM t WHERE k = 1"),
        json!([[1, r#"{"b":3,"c":"x"}"#]])
    );
}

#[test]
fn repeats_and_another_key_are_refused_with_the_query_that_finds_them() {
    let sandbox = Sandbox::with(&keyed(""), TAGS);
    sandbox.run("run p.json in.jsonl", 0);
    let query = r#"SELECT "k", count(*) FROM "t" GROUP BY "k" HAVING count(*) > 1"#;
    sandbox
        .write("p.json", keyed(r#""key": ["k"]"#))
        .run("run p.json in.jsonl --again", 2)
        .says(query);
    assert_eq!(sandbox.sql("d", query), json!([[1, 3]]));

    sandbox.open("d").execute_batch("DELETE FROM t").unwrap();
    sandbox.run("run p.json in.jsonl --again", 0);
    sandbox
        .write("p.json", keyed(""))
        .run("run p.json in.jsonl --again", 2)
        .says("the policy has none");
    let other = policy(r#""b": {"type": "int", "default": 0}"#, r#""key": ["b"]"#);
    sandbox
        .write("p.json", other)
        .run("run p.json in.jsonl --again", 2)
        .says(r#"has the key ("k")"#)
        .says(r#"GROUP BY "b""#);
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
