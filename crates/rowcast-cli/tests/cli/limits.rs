//! What is too much is refused within 512 MiB, and costs only its own message.

use serde_json::json;

use crate::support::{Sandbox, gzip, policy};

/// The input is followed by a message that gives one row.
#[track_caller]
fn refuses(policy: &str, input: &[u8], reason: &str) {
    let next = b"\n{\"b\":\"x\",\"r\":[{\"v\":1}]}\n";
    let next = if input.starts_with(b"\x1f") { gzip(next) } else { next.to_vec() };
    let ran = Sandbox::with(policy, [input, &next].concat())
        .sh("ulimit -v 524288; rowcast map p.json in.jsonl --threads 2");
    assert_eq!((ran.says(reason).says("1 rejected").status, ran.lines().is_empty()), (1, false));
}

fn readings(text_bytes: usize, count: usize) -> Vec<u8> {
    json!({"b": "x".repeat(text_bytes), "r": vec![json!({}); count]}).to_string().into_bytes()
}

fn column(bring: &str) -> String {
    policy(
        &format!(r#""b": {{"type": "varchar", "bring": "{bring}", "root": true}}"#),
        r#""readings": "r""#,
    )
}

#[test]
fn a_gzip_bomb_is_one_reject() {
    refuses(
        &column("[b]"),
        &gzip(&vec![b'['; 1 << 20]).repeat(600),
        "over the limit of 67108864 bytes",
    );
}

#[test]
fn params_times_readings_are_counted_first() {
    let more = format!(r#""readings": "r", "params": {}"#, json!(vec![["[v]"]; 2000]));
    let schema = r#""v": {"type": "int", "bring": "params.0", "default": 0}"#;
    refuses(&policy(schema, &more), &readings(1, 100_000), "200000000 rows");
}

#[test]
fn text_in_every_row_is_bounded() {
    for bring in ["[b]", "[b] '-' [b]"] {
        refuses(&column(bring), &readings(1 << 20, 5000), "[too-large]");
    }
}

#[test]
fn rows_that_memory_cannot_hold_are_a_reject() {
    let columns =
        Vec::from_iter((0..50).map(|n| format!(r#""c{n}": {{"type": "int", "default": 0}}"#)));
    refuses(
        &policy(&columns.join(","), r#""readings": "r""#),
        &readings(1, 1_000_000),
        "more memory than can be had",
    );
    refuses(
        &policy(
            r#""v": {"type": "int"}, "b": {"type": "varchar", "root": true}"#,
            r#""readings": "r""#,
        ),
        &readings(1, 1_000_000),
        "more memory than can be had",
    );
}

#[test]
fn definitions_are_counted_before_they_are_made() {
    let columns = Vec::from_iter(
        (0..1000).map(|n| format!(r#""c{n}": {{"type": "int", "bring": "params.0"}}"#)),
    );
    let sandbox = Sandbox::with(
        &policy(&columns.join(","), &format!(r#""params": {}"#, json!(vec![["[v]"]; 2000]))),
        "",
    );
    assert_eq!(
        sandbox.sh("ulimit -v 524288; rowcast check p.json").says("500,000 definitions").status,
        1
    );
}
