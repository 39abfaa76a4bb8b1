//! `discover` on recordings, and the guards of `studio`. `tests/studio/` has what needs a broker or a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Sandbox, policy};

fn recording(messages: &[(&str, Value)]) -> String {
    let line = |(topic, payload): &(&str, Value)| {
        format!("{}\n", json!({"tst": "2026-03-10T08:00:00Z", "topic": topic, "payload": payload}))
    };
    messages.iter().map(line).collect()
}

#[test]
fn a_discovered_project_stores_what_was_heard_and_what_is_like_it() {
    let heard = recording(&[
        ("hall/a/temp", json!(21)),
        ("hall/b/temp", json!(22)),
        ("hall/a/state", json!({"Line Speed": 3, "mode": "auto"})),
        ("hall/b/state", json!({"Line Speed": 4, "mode": "hand"})),
        (
            "tele/fan/SENSOR",
            json!({"Time": "2026-03-10T09:00:00", "AM2301": {"Temperature": 20.5}, "TempUnit": "C"}),
        ),
    ]);
    let sandbox = Sandbox::with("", heard);
    let lines = sandbox.run("discover in.jsonl --write plant --format jsonl", 0).lines();
    let kinds = Value::from_iter(
        lines.iter().map(|it| json!([it["filter"], it["topics"], it["ready_policy"]])),
    );
    assert_eq!(
        kinds,
        json!([["hall/+/state", 2, ""], ["hall/+/temp", 2, ""], ["tele/fan/SENSOR", 1, "tasmota"]])
    );
    sandbox.run("test --config plant/rowcast.toml", 0).prints("3 passed, 0 failed");
    sandbox.run("discover in.jsonl --write plant", 2).says("is there already");

    sandbox.write(
        "later.jsonl",
        recording(&[("hall/c/state", json!({"Line Speed": 2.5, "shift": 1}))]),
    );
    sandbox
        .run("run --config plant/rowcast.toml in.jsonl later.jsonl --input-format mqtt", 0)
        .says("6 rows from 6 messages");
    let rows = sandbox.run("query plant/rowcast-data 'SELECT line_speed, mode, shift FROM hall.state WHERE device > char(98)'", 0);
    assert_eq!(rows.lines(), [json!({"line_speed": 2.5, "mode": null, "shift": 1})]);
}

#[test]
fn each_product_is_known_by_its_samples() {
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policies/samples");
    for id in [
        "aws-shadow",
        "chirpstack",
        "shelly",
        "sparkplug",
        "tasmota",
        "things-stack",
        "zigbee2mqtt",
    ] {
        let sandbox = Sandbox::with(
            "",
            std::fs::read_to_string(samples.join(format!("{id}.jsonl"))).unwrap(),
        );
        // These two are samples of bare payloads.
        let topic = match id {
            "chirpstack" => "--topic application/1/device/0a/event/up",
            "things-stack" => "--topic v3/farm/devices/silo-2/up",
            _ => "",
        };
        let lines = sandbox.run(&format!("discover in.jsonl --format jsonl {topic}"), 0).lines();
        let ready = std::collections::BTreeSet::from_iter(
            lines.iter().filter_map(|it| it["ready_policy"].as_str()).filter(|it| !it.is_empty()),
        );
        assert_eq!(Vec::from_iter(ready), [id]);
    }
}

struct Studio {
    child: Child,
    host: String,
    token: String,
}

impl Studio {
    fn start(sandbox: &Sandbox, more: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowcast"));
        command
            .args(["studio", "--no-open", "--policy", "p.json"])
            .args(more)
            .current_dir(sandbox.path(""));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (host, token) = line
            .strip_prefix("ready http://")
            .unwrap()
            .trim_end_matches('/')
            .split_once('/')
            .unwrap();
        Self { host: host.to_owned(), token: token.to_owned(), child }
    }

    /// Its status and its body.
    fn post(&self, path: &str, headers: &str, body: &Value) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let body = body.to_string();
        let head = format!(
            "content-type: application/json\r\ncontent-length: {}\r\nconnection: close",
            body.len()
        );
        stream
            .write_all(
                format!("POST {path} HTTP/1.1\r\n{headers}\r\n{head}\r\n\r\n{body}").as_bytes(),
            )
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn call(&self, name: &str, body: Value) -> Value {
        let (_, answer) = self.post(
            &format!("/{}/api/{name}", self.token),
            &format!("host: {}", self.host),
            &body,
        );
        serde_json::from_str(&answer).unwrap()
    }
}

impl Drop for Studio {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn the_studio_refuses_strangers_other_folders_and_sql_that_writes() {
    let text = policy(r#""v": {"type": "int"}"#, "");
    let sandbox = Sandbox::with(&text, r#"{"v": 1}"#);
    sandbox.run("run p.json in.jsonl", 0);
    let studio = Studio::start(&sandbox, &[]);
    let own = format!("host: {}", studio.host);
    let path = format!("/{}/api/tables", studio.token);
    let requests = [
        (&*path, own.clone()),
        ("/api/tables", own.clone()),
        (&path, "host: plant.example".to_owned()),
        (&path, format!("{own}\r\norigin: http://plant.example")),
    ];
    assert_eq!(
        requests.map(|(path, headers)| studio.post(path, &headers, &json!({})).0),
        [200, 403, 403, 403]
    );

    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(&elsewhere, sandbox.path("link")).unwrap();
    let save = |path: &str| {
        let document =
            json!({"name": null, "path": path, "text": "{}", "version": null, "filters": []});
        studio.call("save", json!({"document": document, "overwrites": false}))
    };
    for path in ["../x.json", "link/x.json", elsewhere.path().join("x.json").to_str().unwrap()] {
        assert!(
            save(path)["error"].as_str().unwrap().contains("outside the project's folder"),
            "{path}"
        );
    }
    assert_eq!((save("p.json"), sandbox.read("p.json")), (json!({"conflict": "changed"}), text));
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);

    assert!(
        studio.call("sql", json!({"sql": "DELETE FROM d.t"}))["error"]
            .as_str()
            .unwrap()
            .contains("only reads")
    );
    assert_eq!(studio.call("sql", json!({"sql": "SELECT v FROM d.t"}))["rows"], json!([["1"]]));
}

#[test]
fn a_new_project_keeps_the_flags_and_no_suggestion_takes_another_policys_topics() {
    let own = policy(r#""v": {"type": "int"}"#, r#""topic": "hall/c/#""#);
    let sandbox = Sandbox::with(
        &own,
        recording(&[("hall/a/t", json!({"v": 1})), ("hall/b/t", json!({"v": 2}))]),
    );
    let studio = Studio::start(&sandbox, &["in.jsonl", "--out", "data", "--var", "site=north"]);
    sandbox.write("p.json", "{");
    assert!(studio.call("adopt", json!({}))["error"].as_str().unwrap().contains("has an error"));
    sandbox.write("p.json", &own);
    assert_eq!(studio.call("adopt", json!({}))["files"], json!(["policies/hall-t.json"]));

    sandbox.write("more.jsonl", recording(&[("hall/c/t", json!({"v": 3}))]));
    sandbox.run("run in.jsonl more.jsonl --input-format mqtt", 0).says("3 rows from 3 messages");
    assert_eq!(sandbox.run("query data 'SELECT v FROM d.t'", 0).lines(), [json!({"v": 3})]);
}

#[test]
fn a_draft_always_has_a_time_and_loses_no_first_line() {
    let sandbox = Sandbox::with(
        "",
        recording(&[("a/up", json!({"timestamp": 12345})), ("b/csv", json!("a;1;2\nb;3;4"))]),
    );
    sandbox.run("discover in.jsonl --write .", 0);
    sandbox.run("run in.jsonl --input-format mqtt", 0);
    let rows = |sql: &str| Value::from(sandbox.run(&format!("query '{sql}'"), 0).lines());
    assert_eq!(
        rows("SELECT * FROM a.up"),
        json!([{"received_at": "2026-03-10T08:00:00.000000Z", "timestamp": 12345.0}])
    );
    assert_eq!(rows("SELECT value FROM b.csv"), json!([{"value": "a;1;2"}, {"value": "b;3;4"}]));
}
