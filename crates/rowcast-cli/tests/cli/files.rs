//! Folders of files, through the formats that can be read as text.

use std::io::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Sandbox, distinct_numbers, numbered, policy, signal, wait_until};

const TIMED: &str = r#""at": {"type": "timestamp", "default": null}, "*": {}"#;
const RUN: &str = "run p.json in.jsonl --out lake --format jsonl --now 2026-01-02T03:04:05Z";

fn folders(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    sandbox.files(folder).iter().map(|file| file.rsplit_once('/').unwrap().0.to_owned()).collect()
}

#[test]
fn rows_are_filed_by_their_first_timestamp_or_else_their_arrival() {
    let messages =
        "{\"at\": \"2026-09-15T23:30:00-02:00\"}\n{\"at\": \"1969-12-31T23:00:00Z\"}\n{\"n\": 1}";
    let sandbox = Sandbox::with(&policy(TIMED, ""), messages);
    sandbox.run(RUN, 0).says("3 new files");
    assert_eq!(
        folders(&sandbox, "lake"),
        ["d/t/yyyy=1969/mm=12/dd=31", "d/t/yyyy=2026/mm=01/dd=02", "d/t/yyyy=2026/mm=09/dd=16"]
    );
    sandbox.run(&(RUN.replace("lake", "hours") + " --partition hour"), 0);
    assert_eq!(folders(&sandbox, "hours")[2], "d/t/yyyy=2026/mm=09/dd=16/hh=01");
    sandbox.run(&(RUN.replace("lake", "flat") + " --partition none"), 0);
    assert_eq!(folders(&sandbox, "flat"), ["d/t"]);
}

#[test]
fn names_that_are_taken_get_a_suffix_and_columns_past_the_limit_go_into_extra() {
    let sandbox = Sandbox::with(
        &policy(r#""*": {}"#, r#""source": "s""#),
        r#"{"mm": 4, "hh": 5, "a": 1.5, "b": "x"}"#,
    );
    sandbox.run(&format!("{RUN} --max-columns 2"), 0);
    // The MD5 of `mm` starts with b3cd.
    assert_eq!(
        sandbox.rows("lake"),
        [json!({"mm_b3cd": 4, "hh": 5, "_source": "s", "_extra": r#"{"a":1.5,"b":"x"}"#})]
    );
}

#[test]
fn csv_tells_null_from_empty_and_guards_only_text() {
    let messages =
        r#"{"=a": "=1+1", "b": -1, "c": ""} {"=a": "say \"hi\",\n", "b": "-x", "c": null}"#;
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), messages);
    for (out, flag, guard) in [("safe", "", "'"), ("raw", "--raw-csv", "")] {
        sandbox.run(&format!("run p.json in.jsonl --out {out} --format csv {flag}"), 0);
        let text = sandbox.read(&format!("{out}/{}", sandbox.files(out)[0]));
        assert_eq!(
            text,
            format!(
                "_a,b,c__text,b__text\r\n{guard}=1+1,-1,\"\",\r\n\"say \"\"hi\"\",\n\",,,{guard}-x\r\n"
            )
        );
    }
}

#[test]
fn files_roll_at_about_their_size_and_a_rerun_adds_nothing() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..100_000));
    for format in ["jsonl", "csv", "parquet", "avro"] {
        let run = format!("run p.json in.jsonl --out {format} --format {format} --roll-size 64KiB");
        sandbox.run(&run, 0);
        let files = sandbox.files(format);
        let sizes: Vec<_> = files
            .iter()
            .map(|file| sandbox.path(format).join(file).metadata().unwrap().len())
            .collect();
        assert!(
            sizes.len() > 3 && sizes.iter().all(|&size| size < 72 << 10),
            "{format}: {sizes:?}"
        );
        assert!(sizes.iter().filter(|&&size| size < 40 << 10).count() <= 1, "{format}: {sizes:?}");
        sandbox.run(&run, 0).says("already loaded");
        assert_eq!(sandbox.files(format), files);
    }
    let numbers = sandbox.rows("jsonl").into_iter().map(|row| row["n"].as_u64().unwrap());
    assert!(numbers.eq(0..100_000));
}

#[test]
fn a_killed_load_shows_only_whole_files_and_the_same_command_finishes_it() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..400_000));
    let run = format!("{RUN} --roll-size 32KiB");
    let child = sandbox.spawn(&run);
    wait_until(|| sandbox.sh("ls lake/.rowcast-tmp-*").status == 0);
    signal(&child, Signal::KILL);
    assert_eq!(Ran::of(child).status, -1);
    assert!(sandbox.rows("lake/d").len() < 400_000);
    sandbox.run(&run, 0);
    let rows = sandbox.rows("lake");
    assert!(rows.len() == 400_000 && distinct_numbers(&rows).into_iter().eq(0..400_000));
    assert!(sandbox.files("lake").iter().all(|file| file.starts_with("d/t/")));
}

#[test]
fn a_full_disk_stops_the_load_and_loses_nothing() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..100_000));
    let ran = sandbox.sh(&format!("ulimit -f 400; rowcast {RUN}"));
    assert_eq!((ran.says("make room").status, sandbox.files("lake").len()), (2, 0));
    sandbox.run(RUN, 0);
    assert_eq!(sandbox.rows("lake").len(), 100_000);
}

#[test]
fn many_shuffled_partitions_get_one_file_each_from_few_descriptors() {
    let line =
        |n: u32| format!("{{\"at\": {}, \"n\": {n}}}\n", 1_700_000_000 + n * 7919 % 600 * 3600);
    let sandbox = Sandbox::with(&policy(TIMED, ""), (0..30_000).map(line).collect::<String>());
    assert_eq!(sandbox.sh(&format!("ulimit -n 40; rowcast {RUN} --partition hour")).status, 0);
    assert_eq!((sandbox.files("lake").len(), sandbox.rows("lake").len()), (600, 30_000));
}

#[test]
fn rows_of_an_idle_pipe_get_their_file_in_time() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let mut child = sandbox.spawn("run p.json --out lake --format jsonl --roll-every 200ms");
    child.stdin.as_mut().unwrap().write_all(numbered(0..2).as_bytes()).unwrap();
    wait_until(|| sandbox.rows("lake/d").len() == 2);
    assert_eq!(Ran::of(child).status, 0);
}

#[test]
fn blobs_and_replayed_rejects_go_where_the_rows_went() {
    let schema = |column| policy(&format!(r#"{column}, "f": {{"type": "blob"}}"#), "");
    let sandbox = Sandbox::with(
        &schema(r#""n": {"type": "int"}"#),
        r#"{"n": 1, "f": "a"} {"n": 1.5, "f": "a"}"#,
    );
    sandbox
        .run(&format!("{RUN} --partition none --state state"), 1)
        .says("rejects list --out lake --state state");
    assert_eq!(sandbox.read("lake/blobs/0cc175b9c0f1b6a831c399e269772661"), "a");
    sandbox
        .write("p.json", schema(r#""x": {"type": "float", "bring": "[n]"}"#))
        .run("rejects replay p.json --out lake --state state", 0);
    assert_eq!(folders(&sandbox, "lake"), ["blobs", "d/t", "d/t"]);
    assert_eq!(sandbox.rows("lake/d")[1]["x"], 1.5);
    sandbox.run("run p.json in.jsonl --out other --format csv --state state", 2).says("belongs to");
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1));
    sandbox.run("run p.json in.jsonl --partition hour", 2).says("--partition is for files");
    sandbox.run("run p.json in.jsonl --out s3://b --format sqlite", 2).says("a URL is for files");
    sandbox
        .run("run p.json . --out . --format jsonl", 2)
        .says("both the input and the destination");
    let ran = sandbox.run("run p.json in.jsonl --out s3://me:hunter2@b/x", 2);
    assert!(!ran.says("just a bucket").stderr.contains("hunter2"));
    sandbox.run(RUN, 0);
    sandbox.run("query lake 'select 1'", 2).says("holds files");
}

#[test]
fn rows_go_into_sqlite_neither_by_surprise_nor_past_it() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1));
    sandbox.run("run p.json in.jsonl --out rows.parquet", 2).says("--format parquet");
    sandbox.run("serve p.json --http 0 --keep 0d", 2).says("would delete everything");
    sandbox.run("run p.json in.jsonl", 0);
    sandbox.run("run p.json in.jsonl --format csv", 0);
    sandbox.write("in.jsonl", numbered(0..2)).run("run p.json in.jsonl", 0);
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([0, 1]));
}
