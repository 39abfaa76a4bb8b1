//! No password reaches the state, a reject or anything that is printed.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::service::Service;
use crate::support::{Sandbox, policy};

const SCRIPT: &str = r#"run msg client where broker = local and user = ann and password = !pw and
    topic = (name = a and dbms = d and table = !place and column.n.int = "bring [n]")"#;

#[test]
fn a_variable_is_stored_only_where_it_went_into_rows() {
    let sandbox = Sandbox::with("", r#"{"n":1} {"n":"x"}"#);
    sandbox.write("c.al", format!("<{SCRIPT}>"));
    for flags in ["--out db", "--out lake --format csv"] {
        let ran = sandbox.run(
            &format!(
                "run c.al in.jsonl --var pw=hunter2 --var other=hunter3 --var place=t {flags}"
            ),
            1,
        );
        assert!(!ran.stderr.contains("hunter"));
    }
    assert_eq!(sandbox.sh("grep -r hunter db lake").status, 1);
    assert_eq!(
        sandbox.run("rejects list --out db", 0).lines()[0]["flags"]["vars"],
        serde_json::json!({"place": "t"})
    );
}

#[test]
fn what_is_quoted_or_repeated_hides_its_password() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "{}");
    sandbox.write("c.al", "run msg client where broker = mqtt://ann:hunter2@host and password = hunter3 and topic = (name = a");
    for arguments in [
        "check c.al",
        "run p.json in.jsonl --out ann:hunter2@host/db",
        "run p.json in.jsonl --out postgres//ann:hunter2@host/db",
        "run p.json in.jsonl --out ann:hunter/2@host/db",
        "run p.json postgres://ann:hunter2@host/db",
        "run postgres://ann:hunter2@host/db --diagnostics json",
        "run p.json in.jsonl --threads mqtt://ann:hunter2@host",
        "query postgres://ann:hunter2@host/db",
    ] {
        let ran = sandbox.sh(&format!("rowcast {arguments}"));
        assert!(ran.status > 0 && !ran.stderr.contains("hunter"), "{ran:#?}");
    }
    sandbox.run("run p.json in.jsonl --out localhost:5432/plant", 2).says("no scheme");
    assert_eq!(sandbox.list("."), ["c.al", "in.jsonl", "p.json"]);
}

#[test]
fn state_is_its_owners_alone_and_data_follows_the_umask() {
    let sandbox = Sandbox::with(&policy(r#""n": {"type": "int"}"#, ""), "");
    for flags in ["--out db", "--out lake --format csv --roll-every 1ms"] {
        let mut service = Service::shell(
            &sandbox,
            &format!("umask 022; exec rowcast serve p.json --http 0 {flags}"),
        );
        service.post("/\nIdempotency-Key: a", r#"{"n":1} {"n":"x"}"#);
        crate::support::wait_until(|| {
            sandbox.sh("find db/d.db lake/d -type f").stdout.lines().count()
                > flags.matches("lake").count()
        });
        service.end(Signal::KILL);
    }
    for path in sandbox.sh("find db lake -type f").stdout.lines() {
        let mode = sandbox.path(path).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.contains("_rowcast") { 0o600 } else { 0o644 }, "{path}");
    }
}
