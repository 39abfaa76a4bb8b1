use serde_json::json;

use crate::support::{Sandbox, policy};

fn typed(type_name: &str, more: &str) -> String {
    let schema =
        format!(r#""v": {{"type": "{type_name}"}}, "at": {{"type": "date", "value": "now()"}}"#);
    policy(&schema, &format!(r#""readings": "r", {more}"#))
}

/// One row is stored, and two wait.
fn partly_stored() -> Sandbox {
    let sandbox = Sandbox::with(&typed("int", ""), r#"{"r":[{"v":1},{"v":2.5},{"v":"x"}]}"#);
    sandbox.run("run p.json in.jsonl --now 2020-01-02 --topic a/b", 1).says("rowcast rejects list");
    sandbox
}

#[test]
fn a_message_is_kept_whole_with_the_rows_that_failed() {
    let sandbox = partly_stored();
    let [reject] = sandbox.run("rejects list", 0).lines().try_into().unwrap();
    let facts = ["code", "policy", "file", "line", "topic", "received", "payload"]
        .map(|key| reject[key].clone());
    assert_eq!(
        json!(facts),
        json!([
            "type-mismatch",
            "p",
            "in.jsonl",
            1,
            "a/b",
            "2020-01-02T00:00:00.000000Z",
            sandbox.read("in.jsonl")
        ])
    );
    assert_eq!([&reject["failures"][0]["reading"], &reject["failures"][1]["reading"]], [1, 2]);
}

#[test]
fn replaying_adds_each_failed_row_once_with_its_first_receive_time() {
    let sandbox = partly_stored();
    sandbox.run("rejects replay p.json", 1);
    sandbox
        .write("p.json", typed("float", ""))
        .run("rejects replay p.json --now 2030-01-01", 1)
        .says("1 still kept: failing again");
    sandbox
        .write("p.json", typed("varchar", ""))
        .run("rejects replay p.json", 0)
        .says("1 rejected message mended");
    sandbox.run("rejects replay p.json", 0);
    assert_eq!(
        sandbox.sql("d", "SELECT v, at FROM t"),
        json!([[1, "2020-01-02"], [2.5, "2020-01-02"], ["x", "2020-01-02"]])
    );
    assert_eq!(sandbox.reject_codes(), json!([]));
}

#[test]
fn a_replay_that_dies_after_its_rows_are_committed_does_not_double_them() {
    let sandbox = Sandbox::with(
        &typed("int", r#""dbms": "bring [d]""#),
        r#"{"r":[{"d":"a","v":1.5},{"d":"b","v":2.5}]}"#,
    );
    sandbox.run("run p.json in.jsonl", 1);
    // `a` commits first, and then the commit of `b` fails as it writes its mark.
    let trap = "CREATE TABLE _rowcast_replayed (mark TEXT CHECK (mark IS NULL))";
    sandbox.open("b").execute_batch(trap).unwrap();
    sandbox
        .write("p.json", typed("float", r#""dbms": "bring [d]""#))
        .run("rejects replay p.json", 2);
    assert_eq!(
        (sandbox.column("a", "SELECT v FROM t"), sandbox.reject_codes()),
        (json!([1.5]), json!(["type-mismatch"]))
    );

    sandbox.open("b").execute_batch("DROP TABLE _rowcast_replayed").unwrap();
    sandbox.run("rejects replay p.json", 0);
    assert_eq!(
        ["a", "b"].map(|dbms| sandbox.column(dbms, "SELECT v FROM t")),
        [json!([1.5]), json!([2.5])]
    );
}

#[test]
fn renumbered_rows_wait_for_whole_unless_none_is_stored() {
    let sandbox = partly_stored();
    sandbox.write("more", r#"{"r":[{"v":"y"}]}"#).run("run p.json more", 1);
    sandbox
        .write("p.json", typed("varchar", r#""params": [[1], [2]]"#))
        .run("rejects replay p.json", 1)
        .says("--whole");
    assert_eq!(sandbox.column("d", "SELECT v FROM t"), json!([1, "y", "y"]));
    sandbox.run("rejects replay p.json --whole", 0);
    assert_eq!(sandbox.column("d", "SELECT count(*) FROM t"), json!([9]));
}

#[test]
fn a_row_that_is_now_skipped_stays_until_it_is_dropped() {
    let sandbox = partly_stored();
    sandbox.write("p.json", typed("float", r#""condition": "[v] != x""#));
    for _ in 0..2 {
        sandbox.run("rejects replay p.json", 1).says("--drop-skipped");
    }
    sandbox.run("rejects replay p.json --drop-skipped", 0);
    assert_eq!(
        (sandbox.column("d", "SELECT v FROM t"), sandbox.reject_codes()),
        (json!([1, 2.5]), json!([]))
    );
}

#[test]
fn a_replay_keeps_to_the_policy_and_the_flags_of_each_reject() {
    let sandbox = Sandbox::with(&typed("int", r#""table": !name"#), r#"{"r":[{"v":1.5}]}"#);
    sandbox.write("q.json", typed("float", "").replace("\"p\"", "\"q\""));
    sandbox.run("run p.json in.jsonl --policy q.json --dbms own --var name=first", 1);
    sandbox.run("rejects replay q.json", 1).says("--for-policy p");
    sandbox
        .write("p.json", typed("float", r#""table": !name"#))
        .run("rejects replay q.json --policy p.json", 0);
    assert_eq!(
        sandbox.column("own", "SELECT v FROM first UNION ALL SELECT v FROM t"),
        json!([1.5, 1.5])
    );

    sandbox.write("p.json", typed("int", "")).run("run p.json in.jsonl", 1);
    sandbox.run("rejects replay q.json --for-policy p", 0);
    assert_eq!(sandbox.column("d", "SELECT v FROM t"), json!([1.5]));
}

#[test]
fn bytes_in_another_encoding_are_kept_exactly_and_can_be_replayed() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), b"{\"v\":\"\xe9\"}\n{\"v\":\"a\"}\n");
    sandbox.run("run p.json in.jsonl", 1);
    assert_eq!(sandbox.run("rejects list", 0).lines()[0]["payload_base64"], "eyJ2Ijoi6SJ9");
    sandbox.run("run p.json in.jsonl --encoding latin1", 0).says("already loaded");
    sandbox.run("rejects replay p.json --encoding latin1", 0);
    assert_eq!(sandbox.column("d", "SELECT v FROM t"), json!(["a", "é"]));
}

#[test]
fn an_oversize_message_keeps_its_start_and_is_never_replayed() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "7".repeat(100_000) + "\n");
    sandbox.run("run p.json in.jsonl --max-message-size 80KiB", 1);
    assert_eq!(sandbox.run("rejects list", 0).lines()[0]["payload"], "7".repeat(65_536));
    sandbox.run("rejects replay p.json", 1).says("cannot be replayed");
}

#[test]
fn clearing_goes_by_code_or_age() {
    let sandbox = partly_stored();
    sandbox.write("more", "oops\n{}\n").run("run p.json more", 1);
    sandbox.run("rejects clear --code invalid-jsn", 2).says("did you mean invalid-json?");
    sandbox.run("rejects clear --code invalid-json", 0);
    assert_eq!(sandbox.reject_codes(), json!(["type-mismatch", "missing-readings"]));
    sandbox.run("rejects clear --older-than 30d", 0);
    assert_eq!(sandbox.reject_codes(), json!(["missing-readings"]));
    sandbox.run("rejects clear", 0);
    assert_eq!(sandbox.reject_codes(), json!([]));
    sandbox.run("rejects clear --out nowhere", 2).says("there is no store");
}

#[test]
fn clearing_by_code_spares_a_message_that_also_has_another() {
    let sandbox = Sandbox::with(&typed("int", ""), r#"{"r":[{"v":1.5},{}]}"#);
    sandbox.run("run p.json in.jsonl", 1);
    sandbox.run("rejects clear --code type-mismatch", 0).says("Dropped 0");
    assert_eq!(sandbox.run("rejects list --code missing-value", 0).lines().len(), 1);
    sandbox.run("rejects clear --code type-mismatch --code missing-value", 0).says("Dropped 1");
}
