//! What EdgeCommons and Signal policies do in a store. Their rows are in the conformance cases.

use std::io::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Sandbox, numbered, signal, wait_until};

fn sample(n: u32) -> String {
    format!(
        "{{\"body\":{{\"signal\":{{\"id\":\"s{}\"}},\"samples\":[{{\"value\":{n}}}]}}}}\n",
        n % 7
    )
}

fn samples(numbers: std::ops::Range<u32>) -> String {
    numbers.map(sample).collect()
}

#[test]
fn a_sink_writes_its_own_folder_and_names() {
    let sink = r#"{"type": "file", "dir": "arc", "format": "avro", "partitionBy": "dt={yyyy-MM-dd}/h{HH}"}"#;
    let sandbox = Sandbox::with(sink, sample(1) + "link down");
    sandbox.run("run p.json in.jsonl --now 2026-01-02T03:04:05Z", 0);
    let shape = |file: &String| {
        let (folder, name) = file.rsplit_once('/').unwrap();
        (folder.to_owned(), name.replace(|c: char| c.is_ascii_digit(), ""))
    };
    let mut files: Vec<_> = sandbox.files("arc").iter().map(shape).collect();
    files.sort();
    assert_eq!(
        files,
        ["part--.avro", "part--_unmapped.avro"]
            .map(|name| ("dt=2026-01-02/h03".to_owned(), name.to_owned()))
    );
    sandbox.write("p.json", r#"{"type": "file"}"#).run("run p.json in.jsonl", 2).says("no `dir`");
}

#[test]
fn offsets_go_on_across_inputs_and_runs_in_any_destination() {
    let sandbox = Sandbox::with(r#"{"type": "file", "mode": "raw"}"#, numbered(0..20_000));
    sandbox.write("more.jsonl", numbered(20_000..20_002) + "{\"n\":");
    for out in ["--out rowcast-data", "--out lake --format jsonl"] {
        for input in ["in.jsonl", "more.jsonl", "more.jsonl"] {
            sandbox.run(&format!("run p.json {input} {out} --threads 4"), 0);
        }
    }
    let sql = "select count(*), sum(payload = '{\"n\":' || offset || '}'), max(offset) from raw";
    assert_eq!(sandbox.sql("telemetry", sql), json!([[20_003, 20_002, 20_002]]));
    assert!(sandbox.rows("lake").iter().map(|row| row["offset"].as_u64().unwrap()).eq(0..20_003));
}

#[test]
fn windows_survive_a_kill_with_each_value_counted_once() {
    let policy = r#"{"sink": {"type": "file"}, "aggregate": {"window": 1000, "fn": "sum"}}"#;
    let sandbox = Sandbox::with(policy, samples(0..200_000));
    let run = "run p.json in.jsonl --out rowcast-data";
    let child = sandbox.spawn(run);
    let has_checkpoint = || {
        sandbox.open("_rowcast").query_row("select 1 from _rowcast_loads", [], |_| Ok(())).is_ok()
    };
    wait_until(|| sandbox.path("rowcast-data/telemetry.db").exists() && has_checkpoint());
    signal(&child, Signal::KILL);
    Ran::of(child);
    sandbox.run(run, 0);
    sandbox.run(run, 0).says("already loaded");
    // Each of 7 signals has 28,571 or 28,572 values, and so 29 windows.
    let sql = "select count(*), count(distinct offset), sum(valueDouble) from rows";
    assert_eq!(sandbox.sql("telemetry", sql), json!([[203, 203, 19_999_900_000.0]]));
}

#[test]
fn a_pipes_window_closes_by_the_clock() {
    let sandbox = Sandbox::with(
        r#"{"sink": {"type": "file"}, "aggregate": {"window": "200ms", "fn": "max"}}"#,
        "",
    );
    let mut child = sandbox.spawn("map p.json > out.jsonl");
    child.stdin.as_mut().unwrap().write_all(sample(5).as_bytes()).unwrap();
    wait_until(|| {
        std::fs::read_to_string(sandbox.path("out.jsonl"))
            .is_ok_and(|text| text.contains("\"valueDouble\":5.0"))
    });
    assert_eq!(Ran::of(child).status, 0);
}

fn capped(on_full: &str) -> Sandbox {
    let sink = json!({"type": "file", "dir": "arc", "mode": "raw", "maxFileBytes": 4000, "maxFiles": 3, "onFull": on_full});
    let sandbox = Sandbox::with(&sink.to_string(), numbered(0..400));
    sandbox.write("arc/part-1-0.parquet", "not ours");
    sandbox
}

#[test]
fn a_full_sink_drops_only_its_own_oldest_files() {
    let sandbox = capped("dropOldest");
    sandbox.run("run p.json in.jsonl --format jsonl", 0).says("deleted, to stay within maxFiles");
    assert_eq!(sandbox.sh("rm arc/part-1-0.parquet").status, 0);
    let offsets = sandbox.rows("arc").iter().map(|row| row["offset"].as_u64().unwrap()).max();
    assert_eq!((sandbox.files("arc").len(), offsets), (3, Some(399)));
}

#[test]
fn a_full_sink_that_stops_goes_on_when_there_is_room() {
    let sandbox = capped("stop");
    let run = "rowcast run p.json in.jsonl --format jsonl";
    sandbox.sh(run).says("the sink is full");
    assert_eq!(sandbox.files("arc").len(), 4);
    sandbox.sh(&format!("mkdir moved; for n in $(seq 9); do mv arc/*.jsonl moved; {run}; done"));
    let mut offsets: Vec<_> =
        sandbox.rows("moved").iter().map(|row| row["offset"].as_u64().unwrap()).collect();
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq(0..400));
}

/// A sink of three files, and two messages for each of nine days.
fn daily(on_full: &str) -> Sandbox {
    let sink = json!({"type": "file", "dir": "arc", "mode": "raw", "partitionBy": "{dd}", "maxFiles": 3, "onFull": on_full});
    let line = |n: u32| json!({"topic": "t", "tst": format!("2026-01-0{}T00:00:00Z", n / 2 + 1), "payload": {"n": n}});
    Sandbox::with(&sink.to_string(), (0..18).map(|n| format!("{}\n", line(n))).collect::<String>())
}

#[test]
fn a_limit_on_files_holds_across_partitions() {
    let run = "run p.json in.jsonl --format jsonl --input-format mqtt";
    let sandbox = daily("dropOldest");
    sandbox.run(run, 0);
    assert_eq!(
        (sandbox.rows("arc").len(), &sandbox.list("arc")[..3]),
        (6, &["07", "08", "09"].map(String::from)[..])
    );

    let sandbox = daily("stop");
    for (first, status) in [(0, 2), (6, 2), (12, 0)] {
        sandbox.run(run, status);
        assert!(
            sandbox
                .rows("arc")
                .iter()
                .map(|row| row["offset"].as_u64().unwrap())
                .eq(first..first + 6)
        );
        sandbox.sh("rm -r arc/0*");
    }
}

#[test]
fn files_of_a_killed_run_count_toward_the_limit() {
    let sandbox = daily("dropOldest");
    sandbox.write("arc/00/part-1-0.jsonl", "{}").write("arc/_rowcast.files", "00/part-1-0.jsonl\0");
    sandbox.run("run p.json in.jsonl --format jsonl --input-format mqtt", 0);
    assert_eq!(sandbox.files("arc").len(), 3);
}

#[test]
fn a_broken_line_is_one_payload_and_a_cut_gzip_is_none() {
    let sandbox =
        Sandbox::with(r#"{"type": "file", "mode": "raw"}"#, "[2026] boot\n{\"a\":1} tail\n{} {}\n");
    let payloads: Vec<_> = sandbox
        .run("map p.json in.jsonl", 0)
        .lines()
        .iter()
        .map(|line| line["row"]["payload"].clone())
        .collect();
    assert_eq!(payloads, ["[2026] boot", r#"{"a":1} tail"#, "{}", "{}"]);

    let whole = crate::support::gzip(numbered(0..3000).as_bytes());
    sandbox.write("in.gz", &whole[..whole.len() / 2]).run("run p.json in.gz --out rowcast-data", 1);
    sandbox.write("in.gz", &whole).run("run p.json in.gz --out rowcast-data", 0);
    let sql = "SELECT count(*), sum(payload ->> 'n' = \"offset\") FROM raw";
    assert_eq!(sandbox.sql("telemetry", sql), json!([[3000, 3000]]));
}

#[test]
fn names_that_differ_in_case_keep_their_columns() {
    let events = event("a", 10, r#""Total": 1, "total": 2"#) + &event("b", 10, r#""total": 7"#);
    let sandbox =
        Sandbox::with(r#"{"signal": {"pipeline_id": "p", "schema_mode": "blueprint"}}"#, events);
    sandbox.run("run p.json in.jsonl --format sqlite", 0);
    assert_eq!(sandbox.column("signal", "SELECT Total FROM events"), json!([1.0, null]));
}

fn event(id: &str, hour: u32, properties: &str) -> String {
    format!(
        r#"{{"messageId": {id:?}, "event": "E", "timestamp": "2026-09-15T{hour}:00:00Z", "properties": {{{properties}}}}}"#
    ) + "\n"
}

#[test]
fn signal_batches_events_of_one_hour_under_their_first_id() {
    let events = [("a", 10), ("../x", 11), ("b", 10), ("c", 10), ("_", 12)]
        .map(|(id, hour)| event(id, hour, ""));
    let settings = r#"{"signal": {"pipeline_id": "../p", "prefix": "/pre/", "format": "json", "batch_size": 2}}"#;
    let sandbox = Sandbox::with(settings, events.concat());
    sandbox.run("run p.json in.jsonl --out lake", 0);
    let path = |(hour, name)| format!("pre/yyyy=2026/mm=09/dd=15/hh={hour}/x___p/{name}.json");
    assert_eq!(sandbox.files("lake"), [(10, "a"), (10, "c"), (11, "x___x"), (12, "x_")].map(path));
    assert_eq!(
        sandbox.read(&format!("lake/{}", path((10, "a")))),
        (events[0].clone() + &events[2]).replace(' ', "")
    );
    sandbox.run("run p.json in.jsonl --out lake --again", 0);
    assert_eq!(sandbox.files("lake").len(), 8);
}

#[test]
fn signal_infers_columns_and_types_for_each_file() {
    let events = [
        event("a", 10, r#""z": 4.50, "b": 1"#),
        event("b", 10, r#""z": "x", "B": true"#),
        event("c", 10, r#""z": 3"#),
    ];
    let settings = r#"{"signal": {"pipeline_id": "p", "format": "csv", "batch_size": 2, "schema_mode": "blueprint"}}"#;
    let sandbox = Sandbox::with(settings, events.concat());
    sandbox.run("run p.json in.jsonl --out lake", 0);
    let texts: Vec<_> =
        sandbox.files("lake").iter().map(|file| sandbox.read(&format!("lake/{file}"))).collect();
    let fixed = "message_id,event_name,event_timestamp";
    let at = "E,2026-09-15T10:00:00.000000Z";
    assert_eq!(
        texts,
        [
            format!("{fixed},B,b,z\r\na,{at},,1.0,4.50\r\nb,{at},true,,x\r\n"),
            format!("{fixed},z\r\nc,{at},3.0\r\n")
        ]
    );
}

#[test]
fn any_names_that_a_dialect_spells_are_kept_apart_in_sqlite() {
    let events = event("a", 10, r#""k": 1, "K": 2, "x\"k": 3, "": 4"#)
        + &event("b", 10, r#""k": "007", "K": 5"#);
    let sandbox =
        Sandbox::with(r#"{"signal": {"pipeline_id": "p", "schema_mode": "blueprint"}}"#, events);
    sandbox.run("run p.json in.jsonl --format sqlite", 0);
    // The MD5s of `k` and of nothing start with 8ce4 and d41d.
    let sql = r#"select K, k_8ce4, "x""k", _d41d from events"#;
    assert_eq!(sandbox.sql("signal", sql), json!([[2.0, 1, 3.0, 4.0], [5.0, "007", null, null]]));
}

#[test]
fn values_that_became_null_and_paths_never_found_are_told() {
    let settings = r#"{"signal": {"pipeline_id": "p", "schema_mode": "blueprint", "schema_columns": "n:int64\nto::ship.twon"}}"#;
    let sandbox = Sandbox::with(settings, event("a", 10, r#""n": 19.99, "ship": {"town": "Ely"}"#));
    sandbox
        .run("map p.json in.jsonl", 0)
        .says("1 value did not suit `n`")
        .says("did you mean `ship.town`?");
}

#[test]
fn explain_and_the_registry_take_both() {
    let sandbox = Sandbox::with(
        r#"{"sink": {"type": "file"}, "aggregate": {"window": "1h", "fn": "avg"}}"#,
        samples(7..8),
    );
    sandbox
        .run("explain p.json in.jsonl --full", 0)
        .prints("windows of 1h")
        .prints("→ 7.0")
        .prints("\"valueDouble\" FLOAT");
    sandbox
        .run("explain signal --full", 0)
        .prints("for Basket Paid also total from properties.sum");
    let id = sandbox.run("policy add p.json", 0).stdout;
    assert_eq!(
        sandbox.run(&format!("map {} in.jsonl", id.trim()), 0).lines()[0]["row"]["valueDouble"],
        7.0
    );
}
