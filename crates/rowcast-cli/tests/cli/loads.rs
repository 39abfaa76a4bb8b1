use serde_json::{Value, json};

use crate::support::{Sandbox, gzip, numbered, policy};

fn sandbox(messages: impl AsRef<[u8]>) -> Sandbox {
    Sandbox::with(&policy(r#""n": {"type": "int"}"#, ""), messages)
}

#[track_caller]
fn assert_holds(sandbox: &Sandbox, numbers: impl Iterator<Item = u32>) {
    assert!(sandbox.column("d", "SELECT n FROM t") == numbers.collect::<Value>());
}

#[test]
fn a_renamed_copied_or_compressed_file_is_the_same_load() {
    for count in [3, 1000] {
        let messages = numbered(0..count);
        let sandbox = sandbox(&messages);
        sandbox
            .write("copy.gz", gzip(messages.as_bytes()))
            .run("run p.json in.jsonl copy.gz", 0)
            .says("copy.gz: already loaded");
        sandbox.run("run p.json copy.gz in.jsonl", 0).says("2 files: already loaded");
        assert_holds(&sandbox, 0..count);
        sandbox.run("run p.json in.jsonl --again", 0);
        sandbox.run("run p.json in.jsonl", 0);
        assert_holds(&sandbox, (0..count).chain(0..count));
    }
}

#[test]
fn a_pipe_is_never_a_known_load() {
    let sandbox = sandbox(numbered(0..1));
    for input in ["in.jsonl", "< in.jsonl", "< in.jsonl", "<(cat in.jsonl)"] {
        sandbox.run(&format!("run p.json {input}"), 0);
    }
    assert_holds(&sandbox, [0; 4].into_iter());
}

#[test]
fn a_grown_file_adds_the_rest_and_its_older_copy_nothing() {
    for (old, new) in [(2, 4), (2, 1000), (1000, 1002)] {
        let sandbox = sandbox(numbered(0..old));
        sandbox.run("run p.json in.jsonl", 0);
        let grown = numbered(0..new) + "oops\n";
        sandbox
            .write("grown", grown)
            .run("run p.json grown", 1)
            .says(&format!("grown:{}:1", new + 1));
        sandbox.run("run p.json in.jsonl grown", 0);
        assert_holds(&sandbox, 0..new);
    }
}

#[test]
fn a_file_that_differs_before_its_checkpoint_is_refused() {
    let sandbox = sandbox(numbered(0..1000));
    sandbox.run("run p.json in.jsonl", 0);
    for other in [numbered(0..900) + &numbered(901..1100), numbered(0..900)] {
        sandbox.write("other", other).run("run p.json other", 2).says("--again");
    }
    assert_holds(&sandbox, 0..1000);
    sandbox.write("new", numbered(0..2) + &numbered(5000..5001)).run("run p.json new", 0);
    assert_holds(&sandbox, (0..1000).chain([0, 1, 5000]));
}

#[test]
fn a_longer_number_is_not_the_rest_of_a_shorter_one() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "1\n");
    sandbox.write("other", "12\n").run("run p.json in.jsonl other", 0);
    assert_eq!(sandbox.column("d", "SELECT value FROM t"), json!([1, 12]));
}

#[test]
fn an_unfinished_end_is_read_again_and_its_reject_dropped() {
    let lines = numbered(0..3);
    let list = "[\n {\"n\": 0},\n {\"n\": 1},\n {\"n\": 2}\n]";
    let packed = gzip(numbered(0..5000).as_bytes());
    let cuts = [
        (lines.as_bytes(), 4, 3),
        (lines.as_bytes(), 13, 3),
        (list.as_bytes(), 17, 3),
        (list.as_bytes(), list.len() - 1, 3),
        (&packed, 6000, 5000),
    ];
    for (whole, cut, count) in cuts {
        let sandbox = sandbox(&whole[..cut]);
        for _ in 0..2 {
            sandbox.run("run p.json in.jsonl", 1);
            assert_eq!(sandbox.reject_codes(), json!(["invalid-json"]));
        }
        sandbox.write("in.jsonl", whole).run("run p.json in.jsonl", 0);
        assert_eq!(sandbox.reject_codes(), json!([]));
        assert_holds(&sandbox, 0..count);
    }
}

#[test]
fn a_deleted_database_is_refilled_and_no_other_doubled() {
    let messages = r#"{"d":"a","n":1} {"d":"b","n":2} {"d":"a","n":"x"} {"d":"a","n":3}"#;
    let sandbox =
        Sandbox::with(&policy(r#""n": {"type": "int"}"#, r#""dbms": "bring [d]""#), messages);
    sandbox.run("run p.json in.jsonl", 1);
    for deleted in ["a.db", "b.db", "_rowcast.db", "[ab].db"] {
        sandbox.sh(&format!("rm rowcast-data/{deleted}; rowcast run p.json in.jsonl"));
        sandbox.run("run p.json in.jsonl", 0).says("already loaded");
        assert_eq!(
            ["a", "b"].map(|dbms| sandbox.column(dbms, "SELECT n FROM t")),
            [json!([1, 3]), json!([2])]
        );
        assert_eq!(sandbox.reject_codes(), json!(["type-mismatch"]));
    }
}

#[test]
fn a_full_disk_is_an_error_and_the_same_command_finishes() {
    let sandbox = sandbox(numbered(0..100_000));
    assert_eq!(
        sandbox
            .sh("ulimit -f 400; rowcast run p.json in.jsonl")
            .says("run the same command again")
            .status,
        2
    );
    sandbox.run("run p.json in.jsonl", 0);
    assert_holds(&sandbox, 0..100_000);
}

#[test]
fn refills_and_replays_in_any_order_leave_each_row_once() {
    let typed = |name| policy(&format!(r#""n": {{"type": "{name}"}}"#), r#""dbms": "bring [d]""#);
    let messages = r#"{"d":"a","n":1} {"d":"a","n":2.5} {"d":"b","n":3} {"d":"c","n":4.5}"#;
    let old = "rowcast run p.json in.jsonl;";
    let new = "rowcast run new.json in.jsonl;";
    let replay = "rowcast rejects replay new.json;";
    for deleted in ["a", "b", "c", "[ab]", "[abc]"] {
        for (before, refill) in [("", old), ("", new), (replay, old), (replay, new)] {
            let sandbox = Sandbox::with(&typed("int"), messages);
            let steps = format!(
                "{old} {before} rm -f rowcast-data/{deleted}.db; {refill} {refill} {replay} {new}"
            );
            sandbox.write("new.json", typed("float")).sh(&steps);
            let rows = ["a", "b", "c"]
                .map(|dbms| sandbox.column(dbms, "SELECT n + 0.0 FROM t ORDER BY n"));
            assert_eq!(
                (json!(rows), sandbox.reject_codes()),
                (json!([[1.0, 2.5], [3.0], [4.5]]), json!([])),
                "{steps}"
            );
        }
    }
}

#[test]
fn an_unfinished_end_stays_rejected_when_another_file_starts_the_same() {
    let sandbox = sandbox("{\"n\":0}\n{\"n\":1");
    sandbox.write("other", "{\"n\":0}\n{\"n\":2}\n").run("run p.json in.jsonl other", 1);
    assert_eq!(sandbox.run("rejects list", 0).lines()[0]["payload"], "{\"n\":1");
}

#[test]
fn neither_the_order_of_policies_nor_a_named_encoding_makes_another_load() {
    let sandbox = sandbox(b"{\"n\":0}\n{\"n\":1,\"day\":\"\x93\xfa\"}\n");
    sandbox.write(
        "q.json",
        sandbox.read("p.json").replace("\"p\"", "\"q\"").replace("\"t\"", "\"u\""),
    );
    sandbox.run("run p.json in.jsonl --policy q.json", 1);
    sandbox.run("run q.json in.jsonl --policy p.json", 0).says("already loaded");
    sandbox
        .run("run q.json in.jsonl --policy p.json --encoding shift_jis", 2)
        .says("rejects replay");
    sandbox.run("rejects replay p.json --encoding shift_jis", 1).says("of the policy `q`");
    sandbox.run("rejects replay p.json --policy q.json", 0);
    assert_eq!(
        sandbox.sql("d", "SELECT t.n, u.n FROM t JOIN u USING (n)"),
        json!([[0, 0], [1, 1]])
    );
}
