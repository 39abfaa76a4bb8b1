//! The project file.

use serde_json::{Value, json};

use crate::support::{Sandbox, numbered, policy};

const COLUMN: &str = r#""n": {"type": "int", "bring": "[n]"}"#;

/// With the policy `p.json`, two messages in `in.jsonl`, and this project file.
fn project(file: &str) -> Sandbox {
    let sandbox = Sandbox::with(&policy(COLUMN, ""), numbered(1..3));
    sandbox.write("rowcast.toml", file);
    sandbox
}

/// A policy whose table is `!place`.
fn placed(id: &str, more: &str) -> String {
    policy(COLUMN, &format!(r#""table": !place, {more}"#)).replace(r#""p""#, &format!("\"{id}\""))
}

fn recorded(topics: &[&str]) -> String {
    topics
        .iter()
        .map(|topic| format!("{}\n", json!({"topic": topic, "payload": {"n": 1}})))
        .collect()
}

#[track_caller]
fn tables(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(arguments, 0).lines().iter().map(|line| line["table"].clone()).collect()
}

#[test]
fn every_command_works_with_no_policy() {
    let sandbox = project(
        "out = \"store\"\n[[policy]]\nuse = \"p.json\"\n[mqtt]\nurl = \"mqtt://127.0.0.1:1\"\nsubscribe = \"a\"\n",
    );
    let case = json!([{"name": "one", "policy_file": "../p.json", "input": [{"n": 1}],
        "rows": [{"dbms": "d", "table": "t", "row": {"n": 1}}]}]);
    sandbox.write("tests/cases.json", case.to_string()).write("bad.jsonl", "{\"n\": \"x\"}\n");

    sandbox.run("check", 0).says("Checked 1 file");
    sandbox.run("explain", 0).prints("CREATE TABLE");
    sandbox.run("explain in.jsonl --full", 0).prints("in.jsonl:2");
    sandbox.run("test", 0).prints("1 passed");
    for line in ["map in.jsonl", "map < in.jsonl", "map - < in.jsonl", "map -- in.jsonl"] {
        assert_eq!(tables(&sandbox, line), json!(["t", "t"]), "{line}");
    }
    sandbox.run("run in.jsonl bad.jsonl", 1);
    assert_eq!(sandbox.run("query 'select sum(n) s from d.t'", 0).lines(), [json!({"s": 3})]);
    sandbox.run("query", 0).prints("in.jsonl");
    assert_eq!(sandbox.reject_codes(), json!(["type-mismatch"]));
    sandbox.run("rejects replay", 1);
    sandbox.run("rejects clear", 0).says("Dropped 1 reject");
    assert!(!sandbox.path("rowcast-data").exists());
}

#[test]
fn serve_is_a_whole_command_line() {
    use std::io::{BufRead, BufReader, Read, Write};

    let sandbox = project(
        "name = \"plant\"\npolicy = \"p.json\"\n[http]\nurl = \"127.0.0.1:0\"\ntoken-file = \"token\"\n[[out]]\nto = \"rowcast-data\"\nkeep = \"90d\"\n",
    );
    sandbox.write("token", "sesame");
    let mut service = sandbox.spawn("serve");
    let mut ready = String::new();
    BufReader::new(service.stdout.as_mut().unwrap()).read_line(&mut ready).unwrap();
    let address = ready.trim().strip_prefix("ready http=http://").unwrap();
    let post = |token: &str| {
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        let request = format!(
            "POST / HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nConnection: close\r\nContent-Length: 7\r\n\r\n{{\"n\":7}}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut status = [0; 10];
        stream.read_exact(&mut status).unwrap();
        char::from(status[9])
    };
    let statuses = [post("wrong"), post("sesame")];
    crate::support::signal(&service, rustix::process::Signal::TERM);
    crate::support::Ran::of(service).says("--keep deletes");
    assert_eq!(statuses, ['4', '2']);
    assert_eq!(sandbox.column("d", "select n from t"), json!([7]));
}

#[test]
fn a_command_line_with_a_policy_does_not_read_the_file() {
    let sandbox = project("this is not TOML");
    sandbox.write("odd.jsonl", policy(COLUMN, "")).write("folder/p.json", policy(COLUMN, ""));
    for policy in ["p.json", "odd.jsonl", "folder", "<(cat p.json)", "- < p.json"] {
        assert_eq!(
            tables(&sandbox, &format!("map {policy} in.jsonl")),
            json!(["t", "t"]),
            "{policy}"
        );
    }
    sandbox.run("explain tasmota", 0);
    sandbox.run("run p.json in.jsonl", 0);
    sandbox.run("rejects list --out rowcast-data", 0);
    sandbox.run("query rowcast-data", 0);
    sandbox.run("check", 2).says("rowcast.toml:1");
    sandbox.run("check --no-config", 2).says("no POLICY");
}

#[test]
fn messages_are_told_from_a_policy_by_their_content() {
    let sandbox = project("policy = \"p.json\"");
    sandbox.write("one.json", r#"{"n": 1, "file": "x"}"#).write("list.json", r#"[{"n": 1}]"#);
    sandbox.write("logs/a.jsonl", r#"{"n": 1, "signal": {"id": 4}}"#).write("logs/b.json", "");
    for input in ["one.json", "list.json", "logs", "logs/a.jsonl"] {
        assert_eq!(tables(&sandbox, &format!("map {input}")), json!(["t"]), "{input}");
    }
    sandbox.write("broken.json", policy(COLUMN, "").trim_end_matches('}'));
    sandbox.run("run broken.json in.jsonl", 2).says("error[syntax]");
    sandbox.run("run missing.jsonl", 2).says("missing.jsonl");
    sandbox.run("map tasmotta", 2).says("did you mean `tasmota`?");
}

#[test]
fn a_folder_of_input_leaves_out_the_files_of_the_project() {
    let sandbox =
        project("policy = \"p.json\"\nout = \"store\"\n[mqtt]\npassword-file = \"secret\"");
    sandbox.write("secret", "sesame");
    sandbox.run("run .", 0).says("2 rows from 2 messages");
    assert_eq!(tables(&sandbox, "map ."), json!(["t", "t"]));
}

#[test]
fn a_flag_wins_over_its_key() {
    let sandbox = project(
        "policy = \"p.json\"\ntable = \"key\"\nthreads = 1\nquiet = true\n[[out]]\nto = \"lake\"\nformat = \"csv\"\npartition = \"none\"",
    );
    assert_eq!(tables(&sandbox, "map in.jsonl"), json!(["key", "key"]));
    assert_eq!(tables(&sandbox, "map in.jsonl --table flag"), json!(["flag", "flag"]));
    assert_eq!(sandbox.run("run in.jsonl --format jsonl", 0).stderr, "");
    assert_eq!(sandbox.rows("lake/d/key"), [json!({"n": 1}), json!({"n": 2})]);
    assert!(!sandbox.files("lake/d/key")[0].contains('/'));
    sandbox.run("run in.jsonl --out rowcast-data", 0);
    assert_eq!(sandbox.column("d", "select n from key"), json!([1, 2]));
}

#[test]
fn paths_start_at_the_folder_of_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("site/p.json", policy(COLUMN, "")).write("in.jsonl", numbered(1..3));
    sandbox.write(
        "site/a.toml",
        "\u{feff}[[policy]]\r\nuse = \"p.json\"\r\n[[out]]\r\nto = \"store\"\r\n",
    );
    sandbox.write("site/b.toml", "policy = [\"p.json\"]");
    sandbox.run("run --config site/a.toml in.jsonl", 0);
    sandbox.run("--config site/b.toml run in.jsonl", 0);
    assert!(sandbox.path("site/store/d.db").exists());
    assert!(sandbox.path("site/rowcast-data/d.db").exists());
    sandbox.run("run --config nowhere.toml", 2).says("nowhere.toml");
    sandbox.run("serve", 2).says("rowcast.toml");
}

#[test]
fn a_topic_and_variables_are_for_one_policy() {
    let sandbox = project(
        r#"input-format = "mqtt"
        vars = { place = "shared" }
        policy = [
            { use = "a.json", topic = "north/#", vars = { place = "north" } },
            { use = "a.json", topic = ["south/#", "west"], vars = { place = "south" } },
            { use = "b.json" },
        ]"#,
    );
    sandbox
        .write("a.json", placed("a", r#""topic": "old""#))
        .write("b.json", placed("b", r#""topic": "old""#));
    sandbox.write("in.jsonl", recorded(&["north/1", "west", "old"]));
    assert_eq!(tables(&sandbox, "map in.jsonl"), json!(["north", "south", "shared"]));
    assert_eq!(tables(&sandbox, "map in.jsonl --var place=flag"), json!(["flag", "flag", "flag"]));
}

#[test]
fn variables_reach_the_conditions_and_the_imports_of_their_policy() {
    let sandbox = project(
        r#"policy = [
            { use = "a.json", vars = { place = "one", mode = "on" } },
            { use = "a.json", vars = { place = "two", mode = "on" } },
            { use = "a.json", vars = { place = "three" } },
        ]"#,
    );
    let importer = r#""import": {"next": "b"}, "script": ["if !mode == on then streaming data change policy next"]"#;
    sandbox.write("a.json", policy(COLUMN, importer)).write("registry/b.json", placed("b", ""));
    sandbox.write("in.jsonl", numbered(1..2));
    assert_eq!(tables(&sandbox, "map in.jsonl"), json!(["one", "two", "t"]));
}

#[test]
fn a_replay_maps_with_the_settings_of_each_policy() {
    let file = r#"policy = [
        { use = "p.json", topic = "north", vars = { place = "north" } },
        { use = "p.json", topic = "south", vars = { place = "south" } },
    ]"#;
    for replay in ["rejects replay", "rejects replay p.json"] {
        let sandbox = project(file);
        let mended = placed("p", r#""topic": "old""#);
        sandbox
            .write("p.json", mended.replace("[n]", "[m]"))
            .write("in.jsonl", recorded(&["south", "north", "south"]));
        sandbox.run("run in.jsonl --input-format mqtt", 1);
        sandbox.write("p.json", mended);
        sandbox.run(replay, 0);
        assert_eq!(
            sandbox.sql("d", "select count(*), (select count(*) from south) from north"),
            json!([[1, 2]])
        );
    }
}

#[test]
fn a_project_with_no_settings_for_a_policy_makes_the_same_load() {
    let sandbox = project("policy = \"p.json\"\nvar = [\"a=b\"]");
    sandbox.write("in.jsonl", "{\"n\": 1}\n{\"n\": \"x\"}\n");
    sandbox.run("run in.jsonl", 1);
    sandbox.run("run p.json in.jsonl --var a=b", 0).says("already loaded");
    let flags = json!({"policies": ["p"], "dbms": null, "table": null, "vars": {}});
    assert_eq!(sandbox.run("rejects list", 0).lines()[0]["flags"], flags);
}

#[test]
fn a_mistake_is_reported_at_its_place() {
    for (file, line, column, help) in [
        ("thraeds = 2", 1, 1, "did you mean `threads`?"),
        ("\u{feff}# é\r\n[mqtt]\r\npassword_file = \"x\"", 3, 1, "did you mean `password-file`?"),
        ("[mqt]\nurl = \"x\"", 1, 2, "did you mean `mqtt`?"),
        ("[[out]]\nto = \"x\"\n  fromat = \"csv\"", 3, 3, "did you mean `format`?"),
        ("[[out]]\nto = \"x\"\nformat = \"parqet\"", 3, 10, "did you mean `parquet`?"),
        ("[[out]]\nto = \"x\"\nkeep = 90", 3, 8, "such as 30s or 7d"),
        ("[[out]]\nto = \"x\"\nthreads = 2", 3, 1, "above the first table"),
        ("[[out]]\nto = \"x\"\ntables = [\"boiler\"]", 3, 11, "dbms.table"),
        ("[[out]]\nkeep = \"1d\"", 1, 1, "add to ="),
        ("out = [\"x\", \"./x\"]", 1, 13, "in one [[out]]"),
        ("[[policy]]\nuse = \"tasmotta\"", 2, 7, "did you mean `tasmota`?"),
        ("[[policy]]\nuse = \"p.json\"\ntopic = \"a/#/b\"", 3, 9, "whole levels"),
        ("[[policy]]\nuse = \"p.json\"\nvar = {}", 3, 1, "did you mean `vars`?"),
        ("[http]\nno-auth = \"yes\"", 2, 11, "no-auth = true"),
        ("[http]\nno-auth = true\ntoken-file = \"t\"", 3, 1, "remove one"),
        ("[mqtt]\nurl = \"ftp://broker\"", 2, 7, "mqtt://HOST:PORT"),
        ("dbms = [\"a\"]", 1, 8, "dbms ="),
        ("dbms = plant", 1, 8, "TOML"),
    ] {
        let ran = project(file).run("check --diagnostics json", 2);
        let error = &ran.diagnostics()[0];
        assert_eq!(
            json!([error["file"], error["line"], error["column"]]),
            json!(["rowcast.toml", line, column]),
            "{file}"
        );
        assert!(error["help"].as_str().unwrap().contains(help), "{file}: {error}");
    }
}

#[test]
fn no_secret_is_shown() {
    for file in [
        "[mqtt]\nurll = \"mqtt://me:hunter2@broker\"",
        "[mqtt]\nurl = \"mqtt://me:hunter2@broker:x\"",
        "[mqtt]\nurl = mqtt://me:hunter2@broker",
        "[mqtt]\nurl = \"mqtt://me:hunter2@broker",
        "[mqtt]\npasword = \"hunter2\"",
        "mqtt = { password = \"hunter2\", usr = \"me\" }",
        "[http]\ntoken = \"\"\"\nhunter2=\\q\n\"\"\"",
        "[kafka]\noption = [\"sasl.password=hunter2\", \"hunter2\"]",
        "out = [{ to = \"postgres://me:hunter2@db/x\", keep = 1 }]",
        "out = [{ tables = \"*\", state = \"hunter2\" }]",
        "out = \"postgres://me:hunter2@x@db/x\"",
        "out = \"ftp://me:hunter2@host/x\"",
        "policy = \"https://me:hunter2@host/p.json\"",
        "now = \"postgres://me:hunter2@db\"",
        "threads = 0 # hunter2",
        "hunter2",
    ] {
        let ran = project(file).run("check", 2);
        assert!(!ran.says("rowcast.toml:").stderr.contains("hunter"), "{}", ran.stderr);
    }
}
