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
fn other_flags_and_pipes_are_other_loads() {
    let sandbox = sandbox(numbered(0..1));
    for arguments in [
        "in.jsonl",
        "in.jsonl --var a=1",
        "in.jsonl --table t",
        "< in.jsonl",
        "< in.jsonl",
        "<(cat in.jsonl)",
    ] {
        sandbox.run(&format!("run p.json {arguments}"), 0);
    }
    assert_holds(&sandbox, [0; 6].into_iter());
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
    let (lines, list) = (numbered(0..3), "[\n {\"n\": 0},\n {\"n\": 1},\n {\"n\": 2}\n]");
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
