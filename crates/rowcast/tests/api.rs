//! The library as a program that embeds it sees it.

#![cfg(test)]

use rowcast::{CompileError, Context, Mapper, Plan, PlanCache, Reject, Timestamp, Value};
use serde_json::json;

fn plan(schema: &str) -> Plan {
    Plan::compile(format!(r#"{{"mapping": {{"id": "p", "dbms": "d", "table": "t", "readings": "r", "schema": {{{schema}}}}}}}"#)).unwrap()
}

fn context() -> Context<'static> {
    Context::at("2026-03-10T08:00:00Z".parse::<Timestamp>().unwrap())
}

#[test]
fn plans_cross_threads_and_failures_are_errors() {
    fn shared<T: Send + Sync + 'static>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    shared::<(Plan, PlanCache)>();
    error::<CompileError>();
    error::<Reject>();
    let mut mapper: Mapper = plan(r#""*": {}"#).mapper();
    assert_eq!(
        std::thread::spawn(move || mapper.map(r#"{"r": [1, 2]}"#, &context()).count())
            .join()
            .unwrap(),
        2
    );
}

#[test]
fn bytes_and_values_give_the_same_typed_cells() {
    let mut mapper =
        plan(r#""at": {"type": "timestamp", "value": "now()"}, "v": {"type": "float"}, "*": {}"#)
            .mapper();
    let message = json!({"r": {"n": i64::MAX, "v": "7"}});
    let expected = json!({"at": "2026-03-10T08:00:00.000000Z", "v": 7.0, "n": i64::MAX});
    let row = mapper.map_value(&message, &context()).next().unwrap().unwrap();
    let at = Value::Timestamp(Timestamp::from_micros(1_773_129_600_000_000));
    assert!(row.cells().eq([("at", at), ("v", Value::Float(7.0)), ("n", Value::Int(i64::MAX))]));
    assert_eq!(serde_json::to_value(row).unwrap(), expected);
    let printed =
        mapper.map(message.to_string().as_bytes(), &context()).next().unwrap().unwrap().to_string();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), expected);
}

#[test]
fn a_root_blob_is_decoded_once_for_all_of_its_rows() {
    let mut mapper =
        plan(r#""f": {"type": "blob", "root": true, "apply": "base64decoding"}"#).mapper();
    let message = json!({"f": "aGF5".repeat(200), "r": vec![0; 1000]}).to_string();
    let blobs: Vec<_> =
        mapper.map(&message, &context()).map(|row| row.unwrap().blobs()[0].bytes()).collect();
    assert!(
        blobs.len() == 1000
            && blobs
                .iter()
                .all(|bytes| *bytes == b"hay".repeat(200) && std::ptr::eq(*bytes, blobs[0]))
    );
}

#[test]
fn what_a_mapper_has_seen_never_changes_a_result() {
    let plan = plan(r#""*": {}"#);
    let mut used = plan.mapper();
    for n in 0..30_000 {
        let message = format!(r#"{{"r": [{{"k{n}": 1, "a": {{"b": 2}}}}, {{"a": {n}}}]}}"#);
        let rows: Vec<_> =
            used.map(&message, &context()).map(|row| row.unwrap().to_string()).collect();
        assert_eq!(rows, [format!(r#"{{"k{n}":1,"a_b":2}}"#), format!(r#"{{"a":{n}}}"#)]);
    }
}

#[test]
fn long_values_are_worked_on_once_and_never_mixed_up() {
    let mut mapper = plan(r#""all": {"type": "varchar", "root": true}, "own": {"type": "varchar", "condition": "[own] contains 77"}"#).mapper();
    let readings: Vec<_> = (0..200).map(|n| json!({"own": vec![n; 300]})).collect();
    let message = json!({"all": vec![0; 300], "r": readings}).to_string();
    let rows: Vec<_> = mapper.map(&message, &context()).map(Result::unwrap).collect();
    let address = |row: &rowcast::Row<'_>| {
        if let Some(Value::Text(text)) = row.get("all") { text.as_ptr() } else { panic!("{row}") }
    };
    assert_eq!(address(&rows[0]), address(&rows[1]));
    let matching: Vec<_> =
        rows.iter().filter_map(|row| Some(row.get("own")?.to_string())).collect();
    assert_eq!(matching, [77, 177].map(|n| json!(vec![n; 300]).to_string()));
}
