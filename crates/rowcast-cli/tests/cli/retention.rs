//! What `--keep` deletes, and what a full disk does to rejects.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::place::{Place, in_each_place};
use crate::service::Service;
use crate::support::{Sandbox, gzip, policy, wait_until};

const TIMED: &str = r#""at": {"type": "timestamp"}, "n": {"type": "int"}"#;

in_each_place!(a_row_goes_only_if_it_is_old_was_stored_long_ago_and_is_the_services);

fn a_row_goes_only_if_it_is_old_was_stored_long_ago_and_is_the_services(place: &Place<'_>) {
    let messages =
        r#"{"at":"1970-01-02","n":1} {"at":"2999-01-01","n":2} {"at":"1970-01-02","n":"x"}"#;
    place.with(&policy(TIMED, ""), messages).run("run p.json in.jsonl --now 1970-01-02", 1);
    place.run("run p.json in.jsonl --table other", 1);
    place
        .write("q.json", policy(TIMED, r#""table": "u""#).replace("\"p\"", "\"q\""))
        .run("run q.json in.jsonl", 1);

    let start = |keep| {
        Service::start(place.sandbox, &format!("p.json --http 0 --keep {keep} {}", place.flags()))
    };
    let mut service = start("1h");
    sleep(Duration::from_millis(1500));
    assert_eq!(
        (service.end(Signal::TERM), place.numbers("t"), place.reject_count()),
        (Some(0), vec![1, 2], 3)
    );

    let _service = start("1s");
    let noun = if place.has_files() { "file" } else { "row" };
    wait_until(|| {
        place.sandbox.read("serve.log").contains(&format!("--keep deleted 1 {noun} of d.t\n"))
    });
    wait_until(|| place.reject_count() == 1);
    assert_eq!(
        ["t", "other", "u"].map(|table| place.numbers(table)),
        [vec![2], vec![1, 2], vec![1, 2]]
    );
}

/// Has all that a SQLite store holds count as stored in 1970.
fn age(sandbox: &Sandbox) {
    let sql = "UPDATE _rowcast_stored SET second = second - 1700000000; UPDATE _rowcast_changed SET second = 0";
    sandbox.open("d").execute_batch(sql).unwrap();
}

fn left_after_keep(sandbox: &Sandbox) -> serde_json::Value {
    sandbox.write("serve.log", "");
    let mut service = Service::start(sandbox, "p.json --http 0 --keep 30d");
    wait_until(|| sandbox.read("serve.log").contains("--keep deleted"));
    service.end(Signal::TERM);
    sandbox.column("d", "SELECT n FROM t ORDER BY n")
}

#[test]
fn a_row_that_was_just_replaced_or_has_an_old_rows_id_stays() {
    let sandbox = Sandbox::with(&policy(TIMED, r#""key": ["n"], "on_conflict": "replace""#), "");
    let load = |numbers: &[u32]| {
        let messages = numbers.iter().map(|n| json!({"at": "1970-01-02", "n": n}).to_string());
        sandbox.write("in.jsonl", String::from_iter(messages)).run("run p.json - < in.jsonl", 0);
    };
    load(&[1, 2, 3]);
    age(&sandbox);
    load(&[2]);
    assert_eq!(left_after_keep(&sandbox), json!([2]));
    age(&sandbox);
    load(&[4]);
    assert_eq!(left_after_keep(&sandbox), json!([4]));
}

#[test]
fn a_blob_goes_only_when_no_row_names_it() {
    let schema = format!(r#"{TIMED}, "f": {{"type": "blob"}}"#);
    let messages = r#"{"at":"2020-01-01","n":1,"f":"old"} {"at":"2020-01-01","n":2,"f":"both"} {"at":"2999-01-01","n":3,"f":"both"}"#;
    let sandbox = Sandbox::with(&policy(&schema, ""), messages);
    sandbox.run("run p.json in.jsonl", 0);
    age(&sandbox);
    sandbox.write("rowcast-data/blobs/mine.txt", "");
    let _service = Service::start(&sandbox, "p.json --http 0 --keep 30d");
    wait_until(|| sandbox.list("rowcast-data/blobs").len() == 2);
    let names = sandbox.column("d", "SELECT f FROM t");
    assert_eq!(sandbox.read(&format!("rowcast-data/blobs/{}", names[0].as_str().unwrap())), "both");

    // A file of rows from the future stays, and so do the blobs that it may name.
    for partition in ["day", "none"] {
        let flags = format!("--out {partition} --format csv --partition {partition}");
        sandbox.run(&format!("run p.json in.jsonl {flags}"), 0);
        sandbox
            .write("more", r#"{"at":"2020-01-01","n":4,"f":"old"}"#)
            .run(&format!("run p.json more {flags}"), 0);
        sandbox.write(&format!("{partition}/d/t/mine.csv"), "");
        sandbox.sh(&format!("find {partition} -type f -exec touch -d 2020-01-05 {{}} +"));
        let mut service = Service::start(&sandbox, &format!("p.json --http 0 --keep 30d {flags}"));
        wait_until(|| sandbox.files(&format!("{partition}/d")).len() == 2);
        service.end(Signal::TERM);
        assert_eq!(sandbox.list(&format!("{partition}/blobs")).len(), 2);
    }
}

#[test]
fn a_small_request_makes_a_small_reject() {
    let sandbox = Sandbox::with(&policy(TIMED, ""), "");
    let mut service = Service::start(&sandbox, "p.json --http 0");
    let (status, reply) = service.post("/", gzip(&b"xxxxx\n".repeat(100_000)));
    wait_until(|| !sandbox.run("rejects list", 0).stdout.is_empty());
    assert_eq!(
        (status, &reply["rejected"], service.end(Signal::TERM)),
        (400, &json!(100_000), Some(0))
    );
    let rejects = sandbox.run("rejects list", 0).lines();
    assert_eq!((rejects.len(), rejects[0]["payload"].as_str().unwrap().len()), (1, 599_999));
    assert!(sandbox.path("rowcast-data/_rowcast.db").metadata().unwrap().len() < 300_000);
}

/// Runs a script in which `disk` is a file system of 24 MiB, and `reject N` prints messages that fail.
#[cfg(target_os = "linux")]
fn on_a_small_disk(script: &str) -> crate::support::Ran {
    let sandbox = Sandbox::with(&policy(r#""n": {"type": "int"}"#, ""), "");
    let start = r#"set -e; mkdir disk; mount -t tmpfs -o size=24m none disk
        reject() { head -c $(($1 * 3000)) /dev/urandom | base64 -w 4000 | sed 's/.*/{"n":"&"}/'; }"#;
    let ran = sandbox
        .write("script", format!("{start}\n{script}"))
        .sh("unshare --map-root-user --mount bash script");
    assert_eq!(ran.status, 0, "{ran:#?}");
    ran
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs to mount a file system: run tests/services/run"]
fn rejects_are_cleared_on_a_full_disk() {
    let script = r#"
        reject 500 >bad; rowcast run p.json bad --out disk/s -q 2>/dev/null || true
        cat /dev/zero >disk/filler || true
        rowcast rejects clear --out disk/s
        echo '{"n":1}' | rowcast run p.json --out disk/s"#;
    on_a_small_disk(script).says("Dropped 500 rejects").says("1 row");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs to mount a file system: run tests/services/run"]
fn on_a_nearly_full_disk_the_commonest_rejects_make_way_for_rows() {
    let script = r#"
        rowcast serve p.json --http 0 --metrics 0 --out disk/s >ready 2>log & trap 'kill $!' EXIT
        until [ -s ready ]; do sleep 0.1; done
        read -r _ http metrics <ready
        post() { curl -sf --retry 20 --retry-delay 1 --data-binary @- "${http#*=}" >/dev/null; }
        echo '{}' | post
        for n in $(seq 120); do { reject 80; echo "{\"n\":$n}"; } >body; post <body; done
        until [ "$(rowcast query disk/s 'SELECT n FROM t' | wc -l)" = 120 ]; do sleep 0.1; done
        curl -s "${metrics#*=}/metrics"; rowcast rejects list --out disk/s --code missing-value; cat log >&2"#;
    let ran = on_a_small_disk(script);
    ran.says("the disk is nearly full")
        .prints("rowcast_rejects_dropped_total{code=\"type-mismatch\"}")
        .prints("missing-value\",\"message");
}
