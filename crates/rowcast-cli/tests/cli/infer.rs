use serde_json::{Value, json};

use crate::support::Sandbox;

/// The mapping that is drafted from some messages. It must be sound, and map them with no reject.
fn drafted(messages: &str) -> (Value, String, usize) {
    let sandbox = Sandbox::with("", messages);
    let ran = sandbox.run("infer in.jsonl", 0);
    sandbox.write("p.json", &ran.stdout).run("check p.json --strict", 0);
    let rows = sandbox.run("map p.json in.jsonl", 0).stdout.lines().count();
    (mapping(&ran.stdout), ran.stderr, rows)
}

fn mapping(draft: &str) -> Value {
    let lines = draft.lines().filter(|line| !line.trim_start().starts_with("//"));
    serde_json::from_str::<Value>(&String::from_iter(lines)).unwrap()["mapping"].take()
}

#[test]
fn types_suit_all_samples_and_change_no_meaning() {
    let (mapping, ..) = drafted(
        r#"{"a":1,"b":"2.5","c":"007","deviceId":"12","e":"2026-03-10 08:00","ts":1773129600,"bytes":1773129600,"g":true,"h":1,"i":{"J k":null},"l":9007199254740993,"m":"2026-03-10"}
           {"a":2.5,"b":"3","c":"8","deviceId":"13","e":"2026-03-10T08:00:00Z","ts":1773129600045,"bytes":1773129601,"g":"false","h":"x","i":{"J k":2},"l":0.5,"m":"2026-03-11","n":[1]}"#,
    );
    let expected = [
        ("a", "float"),
        ("b", "varchar"),
        ("c", "varchar"),
        ("device_id", "varchar"),
        ("e", "timestamp"),
        ("ts", "timestamp"),
        ("bytes", "int"),
        ("g", "varchar"),
        ("h", "varchar"),
        ("i_j_k", "int"),
        ("l", "varchar"),
        ("m", "date"),
        ("n", "varchar"),
    ];
    for (name, type_name) in expected.iter() {
        assert_eq!(mapping["schema"][name]["type"], *type_name, "{name}");
    }
    assert_eq!(
        mapping["schema"]["n"],
        json!({"type": "varchar", "bring": "[n]", "optional": true})
    );
    assert_eq!(
        mapping["schema"]["ts"],
        json!({"type": "timestamp", "bring": "[ts]", "apply": "epoch_to_datetime"})
    );
}

#[test]
fn a_number_or_a_dotted_text_is_a_time_only_by_its_key_or_beside_a_time() {
    let message = r#"{"capacity":2000398934016,"barcode":"4006381333931","energy_mwh":1773129600,
        "a":"02.05.0017","b":"4.2/3100","c":"1.2.2024"}"#;
    let types = |message: &str| {
        let schema = drafted(message).0["schema"].take();
        ["capacity", "barcode", "energy_mwh", "a", "b", "c"].map(|key| schema[key]["type"].clone())
    };
    assert_eq!(types(message), ["int", "varchar", "int", "varchar", "varchar", "varchar"]);
    Sandbox::with("", message).run("infer in.jsonl", 0).prints("// ").prints("epoch_to_datetime");

    let (mapping, ..) = drafted(r#"{"sent":"2026-03-10T08:00:00Z","x":1773129000,"y":1573129000}"#);
    assert_eq!(["x", "y"].map(|key| &mapping["schema"][key]["type"]), ["timestamp", "int"]);
}

#[test]
fn a_duration_is_no_time() {
    let (mapping, ..) = drafted(
        r#"{"start_time":1773129600,"cycle_time_ns":1500000000,"motor_on_time":1234567890,"time_to_failure":1400000000}"#,
    );
    let keys = ["start_time", "cycle_time_ns", "motor_on_time", "time_to_failure"];
    assert_eq!(keys.map(|key| &mapping["schema"][key]["type"]), ["timestamp", "int", "int", "int"]);
}

#[test]
fn the_list_that_holds_the_substance_is_the_readings() {
    let (mapping, notes, rows) =
        drafted(r#"{"device":"a","r":[{"v":1,"q":0},{"v":2,"q":0}]} {"device":"b","r":[]}"#);
    assert_eq!(
        (&mapping["readings"], &mapping["schema"]["device"]["root"], rows),
        (&json!("r"), &json!(true), 3)
    );
    assert!(notes.contains(r#""table": "bring [device]""#), "{notes}");

    let (mapping, notes, rows) = drafted(
        r#"{"a":1,"b":2,"c":3,"image":"/9j/4AAQSkZJRg==","alarms":[{"code":1},{"code":2}]}"#,
    );
    assert_eq!((&mapping["readings"], rows), (&json!(""), 1));
    assert!(
        notes.contains(r#""apply": "base64decoding", "extension": "jpeg""#)
            && notes.contains(r#""readings": "alarms""#),
        "{notes}"
    );
}

#[test]
fn messages_without_the_readings_get_a_table_of_their_own() {
    let sandbox = Sandbox::with("", r#"{"ver":"1.10","r":[{"v":"12e3"},{"v":"45e2"}]} {"beat":1}"#);
    let ran = sandbox
        .sh("rowcast infer in.jsonl -q > p.json && rowcast map p.json in.jsonl --now 2026-03-10");
    let rows = ran.lines();
    let now = "2026-03-10T00:00:00.000000Z";
    assert_eq!(rows[1]["row"], json!({"timestamp": now, "v": "45e2", "ver": "1.10"}));
    assert_eq!(
        rows[2],
        json!({"dbms": "data", "table": "in_other", "row": {"received_at": now, "beat": 1}})
    );
    assert_eq!(ran.stderr, "");
}

#[test]
fn readings_may_be_nested_or_keyed_by_an_id() {
    let (mapping, _, rows) = drafted(
        r#"{"site":"a","body":{"lines":[{"n":1,"values":[{"v":1},{"v":2}]},{"n":2,"values":[{"v":3}]}]}}"#,
    );
    assert_eq!((&mapping["readings"], rows), (&json!("[body][lines][*][values][*]"), 3));
    assert_eq!(mapping["schema"]["n"]["bring"], "@parent[n]");
    assert_eq!(mapping["schema"]["site"]["root"], true);

    let (mapping, _, rows) =
        drafted(r#"{"t1":{"v":1,"q":0},"t2":{"v":2,"q":0}} {"t3":{"v":3,"q":1}}"#);
    assert_eq!(
        (&mapping["readings"], &mapping["schema"]["name"]["bring"], rows),
        (&json!("[*]"), &json!("@key"), 3)
    );
    let (mapping, _, rows) = drafted(r#"{"min":{"x":1,"y":0},"max":{"x":2,"y":0}}"#);
    assert_eq!((&mapping["readings"], rows), (&json!(""), 1));
}

#[test]
fn a_device_that_is_only_in_the_topic_gets_a_column() {
    let device = |payloads: [&str; 2]| {
        let line = |(name, payload)| {
            format!(r#"{{"topic":"plant/{name}/up","payload":{payload}}}"#) + "\n"
        };
        let sandbox =
            Sandbox::with("", String::from_iter(["a", "b"].into_iter().zip(payloads).map(line)));
        let draft = sandbox.run("infer in.jsonl --input-format mqtt", 0).stdout;
        mapping(&draft)["schema"]["device"]["bring"].clone()
    };
    assert_eq!(device([r#"{"v":1}"#, r#"{"v":2}"#]), "@topic[1]");
    assert_eq!(device([r#"{"id":"a"}"#, r#"{"id":"b"}"#]), Value::Null);
}

#[test]
fn a_built_in_policy_that_fits_is_named() {
    let sandbox = Sandbox::with("", r#"{"a":1,"time":"2026-03-10T08:00:00Z"}"#);
    assert!(!sandbox.run("infer in.jsonl", 0).stderr.contains("built-in"));
    let samples = crate::support::project().join("policies/samples/gateway.jsonl");
    sandbox
        .run(&format!("infer '{}'", samples.display()), 0)
        .says("built-in policy `gateway` fits");
}

#[test]
fn keys_without_end_are_left_to_a_star() {
    let (mapping, _, rows) =
        drafted(&(0..3000).map(|n| format!("{{\"k{n}\":1}}\n")).collect::<String>());
    assert!(
        mapping["schema"]["*"].is_object()
            && mapping["schema"].as_object().unwrap().len() < 1000
            && rows == 3000
    );
}
