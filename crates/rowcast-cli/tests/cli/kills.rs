//! A load is slowed with SIGSTOP, so that it commits in mid-file however fast the build is.

use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Sandbox, policy, signal, wait_until};

const MESSAGES: u32 = 240_000;
const STATE: &str = "_rowcast";
const COMMAND: &str = "run p.json in.jsonl --threads 1";
const SCHEMA: &str = r#""at": {"type": "timestamp", "value": "now()"}, "n": {"type": "int"}"#;

/// Even numbers go to `a`, odd ones to `b`, and each thousandth is rejected.
fn sandbox() -> Sandbox {
    let line = |n| {
        format!(
            "{{\"d\":\"{}\",\"n\":{n}{}}}\n",
            ["a", "b"][n as usize % 2],
            if n % 1000 == 0 { ".5" } else { "" }
        )
    };
    Sandbox::with(
        &policy(SCHEMA, r#""dbms": "bring [d]""#),
        (0..MESSAGES).map(line).collect::<String>(),
    )
}

fn checkpoint(sandbox: &Sandbox, dbms: &str) -> i64 {
    let read = || {
        let state = Connection::open_with_flags(
            sandbox.path(&format!("rowcast-data/{dbms}.db")),
            OpenFlags::SQLITE_OPEN_READ_WRITE,
        )?;
        state.busy_timeout(Duration::ZERO)?;
        state.query_row(
            "SELECT max(record ->> '$.checkpoint.offset') FROM _rowcast_loads",
            [],
            |row| row.get(0),
        )
    };
    read().unwrap_or(0)
}

/// Lets a process run in short slices, and leaves it stopped once `holds`.
fn slowly(child: &Child, holds: impl Fn() -> bool) {
    wait_until(|| {
        signal(child, Signal::CONT);
        sleep(Duration::from_millis(2));
        signal(child, Signal::STOP);
        sleep(Duration::from_millis(30));
        holds()
    });
}

/// Starts a load, and leaves it stopped after it has committed more of the long file.
pub fn until_next_commit(sandbox: &Sandbox, command: &str) -> Child {
    let before = checkpoint(sandbox, STATE).max(1000);
    let child = sandbox.spawn(command);
    slowly(&child, || checkpoint(sandbox, STATE) > before);
    child
}

fn kill_after_commit(sandbox: &Sandbox, more_millis: u64) {
    let mut child = until_next_commit(sandbox, COMMAND);
    signal(&child, Signal::CONT);
    sleep(Duration::from_millis(more_millis));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "the load ended before the kill");
}

fn finish_and_check(sandbox: &Sandbox, status: i32) {
    sandbox.run(COMMAND, status).says("resumed at byte");
    has_everything_once(sandbox);
}

fn has_everything_once(sandbox: &Sandbox) {
    let counts = "SELECT count(*), count(DISTINCT n), count(DISTINCT at) FROM t";
    let half = MESSAGES / 2;
    let rejects = MESSAGES / 1000;
    assert_eq!(sandbox.sql("a", counts), json!([[half - rejects, half - rejects, 1]]));
    assert_eq!(sandbox.sql("b", counts), json!([[half, half, 1]]));
    let lines: Vec<_> = sandbox
        .run("rejects list", 0)
        .lines()
        .iter()
        .map(|reject| reject["line"].as_u64().unwrap())
        .collect();
    assert!(lines.into_iter().eq((1..u64::from(MESSAGES)).step_by(1000)));
    for dbms in ["a", "b"] {
        let health = "SELECT *, (SELECT count(*) FROM pragma_index_list('t')) FROM \
                      pragma_integrity_check, pragma_journal_mode";
        assert_eq!(sandbox.sql(dbms, health), json!([["ok", "wal", 1]]));
    }
    sandbox.run(COMMAND, 0).says("already loaded");
}

#[test]
fn after_several_kills_each_row_and_reject_is_there_once() {
    let sandbox = sandbox();
    for more_millis in [0, 2, 5, 9] {
        kill_after_commit(&sandbox, more_millis);
    }
    finish_and_check(&sandbox, 1);
}

#[test]
fn no_reader_holds_up_the_first_transaction_of_a_new_database_and_a_kill_undoes_it() {
    let sandbox = sandbox();
    let mut child = sandbox.spawn(COMMAND);
    slowly(&child, || sandbox.path("rowcast-data/b.db-journal").exists());
    let reader = Connection::open(sandbox.path("rowcast-data/b.db")).unwrap();
    reader.busy_timeout(Duration::ZERO).unwrap();
    let refusal = reader.execute_batch("BEGIN; SELECT 1 FROM sqlite_schema").unwrap_err();
    assert_eq!(refusal.sqlite_error_code(), Some(rusqlite::ErrorCode::DatabaseBusy));
    drop(reader);
    child.kill().unwrap();
    child.wait().unwrap();
    sandbox.run(COMMAND, 1);
    has_everything_once(&sandbox);
}

#[test]
fn a_new_database_can_be_read_during_its_later_transactions() {
    let sandbox = sandbox();
    let mut child = until_next_commit(&sandbox, COMMAND);
    let first = checkpoint(&sandbox, STATE);
    slowly(&child, || checkpoint(&sandbox, STATE) > first);
    for dbms in ["a", "b"] {
        let health = "SELECT *, (SELECT count(*) > 0 FROM t) FROM pragma_journal_mode";
        assert_eq!(sandbox.sql(dbms, health), json!([["wal", 1]]));
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

/// What a kill between the commits of `a`, `b` and the state leaves, made exactly.
#[test]
fn databases_that_are_ahead_drop_what_they_have() {
    let sandbox = sandbox();
    kill_after_commit(&sandbox, 0);
    assert_eq!(sandbox.sh("cp -r rowcast-data earlier").status, 0);
    kill_after_commit(&sandbox, 0);
    assert_eq!(
        sandbox
            .sh("rm rowcast-data/{b,_rowcast}.db*; cp earlier/{b,_rowcast}.db* rowcast-data")
            .status,
        0
    );
    finish_and_check(&sandbox, 1);
}

#[test]
fn ctrl_c_commits_and_the_unfinished_load_refuses_a_changed_policy() {
    let sandbox = sandbox();
    let child = until_next_commit(&sandbox, COMMAND);
    let text = sandbox.read("p.json");
    let committed = checkpoint(&sandbox, STATE);
    for sent in [Signal::INT, Signal::CONT] {
        signal(&child, sent);
    }
    assert_eq!(Ran::of(child).says("Interrupted").status, 130);
    assert!(checkpoint(&sandbox, STATE) > committed);

    sandbox
        .write("p.json", text.replace("\"int\"", "\"float\""))
        .run(COMMAND, 2)
        .says("the policy has changed");
    sandbox.write(
        "p.json",
        format!("// Layout and comments are no change.\n{}", text.replace(", ", ",\n")),
    );
    finish_and_check(&sandbox, 1);
}

#[test]
fn a_killed_run_with_again_does_not_repeat_the_files_that_it_finished() {
    let sandbox = sandbox();
    let command = "run p.json first in.jsonl --again --threads 1";
    let mut child = until_next_commit(sandbox.write("first", r#"{"d":"c","n":1}"#), command);
    child.kill().unwrap();
    child.wait().unwrap();
    sandbox.run(command, 1).says("resumed at byte");
    assert_eq!(sandbox.column("c", "SELECT n FROM t"), json!([1]));
    sandbox.run("run p.json first --again", 0);
    assert_eq!(sandbox.column("c", "SELECT n FROM t"), json!([1, 1]));
}

#[test]
fn a_killed_refill_goes_on() {
    let sandbox = sandbox();
    sandbox.run(COMMAND, 1);
    assert_eq!(sandbox.sh("rm rowcast-data/a.db").status, 0);
    let mut child = sandbox.spawn(COMMAND);
    slowly(&child, || checkpoint(&sandbox, "a") > 0);
    child.kill().unwrap();
    child.wait().unwrap();
    finish_and_check(&sandbox, 1);
}

#[test]
fn ctrl_c_ends_a_run_whose_pipe_is_silent() {
    let sandbox = Sandbox::with(&policy(SCHEMA, ""), r#"{"n":1}"#);
    let mut child = sandbox.spawn("run p.json in.jsonl -");
    let _open_pipe = child.stdin.take();
    wait_until(|| checkpoint(&sandbox, STATE) > 0);
    signal(&child, Signal::INT);
    assert_eq!((Ran::of(child).status, sandbox.column("d", "SELECT n FROM t")), (130, json!([1])));
}
