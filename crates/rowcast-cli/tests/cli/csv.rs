//! CSV files as people save them, loaded once.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::kills::until_next_commit;
use crate::support::{Sandbox, gzip, policy};

const READINGS: &str =
    r#""time": {"type": "timestamp"}, "tag": {"type": "varchar"}, "value": {"type": "float"}"#;
const NUMBER: &str = r#""n": {"type": "float"}"#;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let sandbox = Sandbox::with(&policy(READINGS, ""), "");
    let english = "time,tag,value\n2026-03-10 08:00,007,1234.5\n2026-03-10 08:01,Kühler,-0.25\n";
    let german =
        "Time;Tag;Value\r\n10.03.2026 08:00;007;1.234,5\r\n10.03.2026 08:01;Kühler;-0,25\r\n";
    let saved: [(&str, Vec<u8>); 9] = [
        ("a.csv", english.into()),
        (
            "a.CSV",
            format!("\u{feff}{}", english.replace('\n', "\r\n").replace("1234.5", "\"1,234.5\""))
                .into(),
        ),
        ("mac.csv", english.trim_end().replace('\n', "\r").into()),
        ("a.tsv", utf16(&english.replace(',', "\t"))),
        ("a.txt --input-format csv", utf16(&german.replace(';', "\t"))),
        ("b.csv", format!("Export Halle 2;;\r\n;;\r\n{german};;\r\n\r\n").into()),
        ("c.csv --encoding windows-1252", german.chars().map(|c| c as u8).collect()),
        (
            "d.csv.gz",
            gzip(
                format!("sep=;\r\n{}", german.replacen("Time;Tag", "TIME ; \"tag\"", 1)).as_bytes(),
            ),
        ),
        ("e.csv", english.replace('\n', ",\n").into()),
    ];
    let wanted = [
        json!({"time": "2026-03-10T08:00:00.000000Z", "tag": "007", "value": 1234.5}),
        json!({"time": "2026-03-10T08:01:00.000000Z", "tag": "Kühler", "value": -0.25}),
    ];
    for (arguments, bytes) in saved {
        sandbox.write(arguments.split(' ').next().unwrap(), bytes);
        assert_eq!(
            sandbox.run(&format!("map p.json -f rows {arguments}"), 0).lines(),
            wanted,
            "{arguments}"
        );
        let draft = sandbox.run(&format!("infer {arguments}"), 0).stdout;
        let flags = arguments.split(' ').next().unwrap();
        let rows = sandbox
            .write("draft.json", draft)
            .run(&format!("map draft.json -f rows {flags}"), 0)
            .lines();
        assert_eq!(rows[0]["value"], 1234.5, "{arguments}");
    }
}

#[test]
fn what_cannot_be_told_refuses_the_file_and_names_the_cause() {
    let sandbox = Sandbox::with(&policy(NUMBER, r#""payload": "csv""#), "{\"n\":1}\n");
    sandbox
        .write("a.csv", "n;m\n1.234;a\n")
        .run("run p.json a.csv", 2)
        .says("`decimal`")
        .says("a.csv");
    sandbox.write("a.csv", b"n;\xb0C\n1;2\n").run("run p.json a.csv", 2).says("windows-1252");
    sandbox.write("a.csv", "x,y\n1,2\n").run("run p.json a.csv", 2).says("the policy's keys (n)");
    sandbox.run("run p.json in.jsonl", 2).says("it is JSON");
    sandbox.write("q.json", policy(NUMBER, "").replace("\"p\"", "\"q\""));
    sandbox
        .write("a.txt", "n\n1\n")
        .run("run p.json --policy q.json a.txt", 2)
        .says("`p` reads it as CSV, and `q` as JSON");
    sandbox.write("a.txt", "n,m\n1,2\n").run("map q.json a.txt", 1).says("it looks like CSV");
    assert_eq!(
        sandbox.write("json.csv", "{\"n\":1}").run("map q.json -f rows json.csv", 0).lines(),
        [json!({"n": 1.0})]
    );
}

#[test]
fn a_load_is_exactly_once_across_kills_and_its_rejects_replay() {
    const ROWS: u32 = 300_000;
    let line = |n: u32| match n {
        _ if n % 1000 == 999 => format!("x{n},5;\"two\r\nlines\"\r\n"),
        // The first mark comes late, and those after it cannot tell by themselves.
        5000 => "5000,0;a\r\n".to_owned(),
        ..5000 => format!("{n};a\r\n"),
        _ => format!("{}.{:03};a\r\n", n / 1000, n % 1000),
    };
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    sandbox
        .write("in.csv", format!("Title\r\nN;Note\r\n{}", String::from_iter((0..ROWS).map(line))));
    for _ in 0..2 {
        let mut child = until_next_commit(&sandbox, "run p.json in.csv --threads 1");
        child.kill().unwrap();
        child.wait().unwrap();
    }
    sandbox.run("run p.json in.csv", 1);
    let first = &sandbox.run("rejects list", 0).lines()[0];
    assert_eq!(
        (&first["line"], &first["payload"]),
        (&json!(1002), &json!("N;Note\nx999,5;\"two\nlines\""))
    );

    let mended =
        r#""n": {"type": "float", "bring": "[n]", "apply": [{"regex": "x(.*)"}, "truncate"]}"#;
    sandbox.write("p.json", policy(mended, "")).run("rejects replay p.json", 0);
    let totals = sandbox.sql("d", "SELECT count(*), count(DISTINCT n), min(n), max(n) FROM t");
    assert_eq!(totals, json!([[ROWS, ROWS, 0.0, f64::from(ROWS - 1)]]));
    assert_eq!(sandbox.reject_codes(), json!([]));
}

#[test]
fn a_file_that_grows_adds_only_its_new_rows() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    for (text, status) in
        [("n,m\n1,a", 0), ("n,m\n1,a\n2,\"b", 1), ("n,m\r\n1,a\r\n2,\"b\"\r\n3,c\r\n", 0)]
    {
        sandbox.write("a.csv", text).run("run p.json a.csv", status);
    }
    assert_eq!(
        (sandbox.column("d", "SELECT n FROM t"), sandbox.reject_codes()),
        (json!([1.0, 2.0, 3.0]), json!([]))
    );
    sandbox.write("a.csv", "n,m\n1,a\n2,\"b\"\n3,c\n4,d").run("run p.json a.csv", 0);
    sandbox
        .write("a.csv", "n,m\n1,a\n2,\"b\"\n3,c\n4,de\n5,f\n")
        .run("run p.json a.csv", 1)
        .says("this is the rest");
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1.0, 2.0, 3.0, 4.0, 5.0]));
}

#[test]
fn exports_with_one_long_header_are_different_files() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "");
    let header = String::from_iter((0..400).map(|n| format!(",Line 1/Tag {n}")));
    for day in 1..=2 {
        sandbox.write("a.csv", format!("n{header}\n{day}\n")).run("run p.json a.csv", 0);
    }
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1.0, 2.0]));
}

#[test]
fn a_file_that_was_taken_for_json_loads_when_its_format_is_named() {
    let sandbox = Sandbox::with(&policy(NUMBER, ""), "n,m\n1,a\n");
    sandbox.run("run p.json in.jsonl", 1);
    sandbox.run("run p.json in.jsonl --input-format csv", 0);
    sandbox.sh("mv in.jsonl in.csv");
    sandbox.run("run p.json in.csv", 0);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1.0]));
}

#[test]
fn a_pipe_gives_each_row_as_it_comes() {
    let sandbox = Sandbox::with(&policy(NUMBER, r#""payload": "csv""#), "");
    let mut child = sandbox.spawn("map p.json -f rows");
    let mut rows = BufReader::new(child.stdout.take().unwrap()).lines();
    for (text, row) in [("n;m\n1;a\n", "1.0"), ("2,5;b\n", "2.5")] {
        child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        assert_eq!(rows.next().unwrap().unwrap(), format!("{{\"n\":{row}}}"));
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(sandbox.sh(r"printf 'n;m\n1,5;a\nx;b\n' | rowcast run p.json").status, 1);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1.5]));
    assert_eq!(sandbox.run("rejects list", 0).lines()[0]["payload"], "n;m\nx;b");
}
