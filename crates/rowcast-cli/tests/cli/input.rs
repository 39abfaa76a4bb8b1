use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::support::{Sandbox, gzip, numbered, policy};

fn star() -> String {
    policy(r#""*": {}"#, "")
}

#[test]
fn a_file_as_people_save_it_gives_the_same_rows() {
    let clean = "{\"a\":\"é€\"}\n{\"a\":2}\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let (first, second) = clean.as_bytes().split_at(9);
    let forms = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', "").into_bytes(),
        "[\n  {\n    \"a\": \"é€\"\n  },\n  {\"a\": 2}\n]".into(),
        utf16(u16::to_le_bytes),
        gzip(&utf16(u16::to_be_bytes)),
        [gzip(first), gzip(second), vec![0; 512]].concat(),
        zstd::encode_all(clean.as_bytes(), 1).unwrap(),
    ];
    for form in forms {
        let sandbox = Sandbox::with(&star(), form);
        assert_eq!(sandbox.run("map p.json in.jsonl -f rows", 0).stdout, clean);
        assert_eq!(sandbox.run("map p.json -f rows < in.jsonl", 0).stdout, clean);
    }
}

#[test]
fn other_encodings_are_named_and_never_guessed() {
    let sandbox = Sandbox::with(&star(), b"{\"a\":\"\xe9\"}\n{\"a\":1}\n");
    assert_eq!(
        sandbox
            .run("map p.json in.jsonl -f rows", 1)
            .says("--encoding")
            .says("in.jsonl:1:7")
            .lines(),
        [json!({"a": 1})]
    );
    assert_eq!(
        sandbox.run("map p.json in.jsonl -f rows --encoding latin-1", 0).lines()[0],
        json!({"a": "é"})
    );
    assert_eq!(
        sandbox.run("map p.json -f rows --encoding latin-1 < in.jsonl", 0).lines()[0],
        json!({"a": "é"})
    );
    // The second byte of this character is a backslash.
    sandbox.write("in.jsonl", b"{\"a\":\"\x95\x5c\"}\n");
    assert_eq!(
        sandbox.run("map p.json in.jsonl -f rows --encoding shift_jis", 0).lines(),
        [json!({"a": "表"})]
    );
    sandbox.write("in.jsonl", b"{\0}\0").run("map p.json in.jsonl", 2).says("--encoding utf-16le");
    sandbox.run("map p.json < in.jsonl", 2).says("--encoding utf-16le");
}

#[test]
fn rows_keep_their_order_on_any_number_of_threads() {
    let messages = numbered(0..80_000);
    let sandbox = Sandbox::with(&star(), &messages);
    for threads in [1, 5] {
        assert!(
            sandbox.run(&format!("map p.json in.jsonl -f rows --threads {threads}"), 0).stdout
                == messages
        );
    }
}

#[test]
fn a_folder_is_its_files_in_name_order_without_what_is_not_input() {
    let sandbox = Sandbox::new();
    sandbox
        .write("p.json", star())
        .write("b/1", numbered(2..3))
        .write("a", numbered(1..2))
        .write("c", numbered(3..4));
    sandbox
        .write(".hidden", numbered(9..10))
        .write("b/.git/x", numbered(9..10))
        .sh("ln -s .. b/up");
    for _ in 0..2 {
        sandbox.run("run p.json .", 0);
        assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1, 2, 3]));
    }
}

#[test]
fn a_file_that_cannot_be_read_does_not_stop_the_others() {
    let sandbox = Sandbox::with(&star(), numbered(1..2));
    sandbox
        .write("a.zip", b"PK\x03\x04")
        .run("run p.json a.zip in.jsonl", 2)
        .says("unpack it first");
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1]));
    sandbox.run("run p.json nowhere.jsonl --out other", 2).says("cannot read nowhere.jsonl");
    assert!(!sandbox.path("other").exists());
}

#[test]
fn rows_come_while_a_pipe_stays_open() {
    for (format, sent, last) in [
        ("rows", "{\"n\":1}\n", "{\"n\":1}"),
        ("rows", "[{\"n\":1},", "{\"n\":1}"),
        ("csv", "{\"n\":1}", "1"),
    ] {
        let sandbox = Sandbox::with(&star(), "");
        let mut child = sandbox.spawn(&format!("map p.json -f {format}"));
        child.stdin.as_mut().unwrap().write_all(sent.as_bytes()).unwrap();
        assert!(
            BufReader::new(child.stdout.as_mut().unwrap())
                .lines()
                .any(|line| line.unwrap() == last)
        );
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[test]
fn each_limit_is_inclusive_and_named() {
    let nested = |depth: usize| format!("{}1{}\n", "{\"a\":".repeat(depth), "}".repeat(depth));
    let sandbox =
        Sandbox::with(&star(), nested(128) + &nested(129) + &nested(100_000) + &nested(1));
    assert_eq!(sandbox.run("map p.json in.jsonl", 1).says("2 rejected: too-deep").lines().len(), 2);

    sandbox.write("in.jsonl", "{\"n\":1}\n{\"n\":12}\n{\"n\":3}");
    assert_eq!(
        sandbox
            .run("map p.json in.jsonl --max-message-size 7", 1)
            .says("--max-message-size")
            .lines()
            .len(),
        2
    );

    let params =
        format!(r#""readings": "r", "condition": "[x]", "params": [{}]"#, "[1],".repeat(1000));
    let readings = |count: usize| format!("{{\"r\":[{}0]}}\n", "0,".repeat(count - 1));
    sandbox
        .write("p.json", policy(r#""*": {}"#, &params))
        .write("in.jsonl", readings(1001) + &readings(1000));
    sandbox.run("map p.json in.jsonl", 1).says("1 rejected: too-large").says("1,000,000 skipped");
}

#[test]
fn a_broken_message_is_blamed_on_its_fault_and_not_on_a_leniency() {
    let sandbox = Sandbox::with(&star(), "{'a':NaN, \"b\":1 \"c\":2}\n{'a':\"\\ud800\"}\n");
    sandbox
        .run("map p.json in.jsonl", 1)
        .says("found `\"c\"`\n --> in.jsonl:1:17")
        .says("surrogate pair\n --> in.jsonl:2:7");
}

#[test]
fn a_recording_or_a_comment_that_is_taken_for_a_message_is_named() {
    let sandbox =
        Sandbox::with(&star(), "{\"tst\":1773129600,\"topic\":\"a\",\"payload\":\"{}\"}\n");
    sandbox.run("map p.json in.jsonl", 0).says("--input-format mqtt");
    assert!(!sandbox.run("map p.json in.jsonl --input-format mqtt", 0).stderr.contains("warning"));
    sandbox
        .write("in.jsonl", "// exported\n{\"a\":1}\n")
        .run("map p.json in.jsonl", 1)
        .says("this is a comment");
    sandbox.write("c.al", "run\u{a0}msg client where broker = local and topic = (name = a and dbms = d and table = t)");
    sandbox.run("check c.al", 1).says("no-break space");
}

#[test]
fn a_recording_from_a_pipe_is_stored_as_from_a_file() {
    let schema = r#""at": {"type": "timestamp", "bring": "@received"}, "topic": {"type": "varchar", "bring": "@topic"}, "*": {}"#;
    let line = r#"{"topic":"a/b","tst":"2026-03-10T08:00:00Z","payload":{"v":1}}"#;
    let sandbox = Sandbox::with(&policy(schema, ""), line);
    sandbox.sh("cat in.jsonl | rowcast run p.json --input-format mqtt");
    assert_eq!(
        sandbox.sql("d", "SELECT * FROM t"),
        json!([["2026-03-10T08:00:00.000000Z", "a/b", 1]])
    );
}
