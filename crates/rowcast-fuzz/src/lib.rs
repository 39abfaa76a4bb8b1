//! A function for each fuzz target. Each panics if something does not hold for its input.

mod payloads;

use std::sync::LazyLock;

use rowcast::decode::{JsonReader, Payload};
use rowcast::{Context, Mapper, Outcomes, Plan, Timestamp};
use serde_json::{Map, Value, json};

pub use payloads::{cbor, csv, influx, msgpack, protobuf, senml, sparkplug, text};

/// Between them, they use most of the language.
pub const POLICIES: [&str; 4] = [
    include_str!("../seeds/policy/mapping"),
    include_str!("../seeds/policy/transform"),
    include_str!("../seeds/policy/extensions"),
    include_str!("../seeds/deployment/client"),
];
const MESSAGES: [&str; 4] = [
    include_str!("../seeds/scanner/readings"),
    include_str!("../seeds/scanner/list"),
    include_str!("../seeds/scanner/lenient"),
    include_str!("../seeds/scanner/signal"),
];

/// What a message gives: rows, and rejects.
fn outcomes(plan: &Plan, mapper: &mut Mapper, message: &[u8]) -> Vec<Result<String, String>> {
    let mut stage = plan.stage();
    let mut outcomes = Vec::new();
    let mut map = |message: &[u8], context: &Context<'_>| {
        for outcome in mapper.map(message, context) {
            let row = outcome.map(|row| {
                let text = row.to_string();
                assert_eq!(
                    serde_json::from_str::<Map<_, _>>(&text).unwrap().len(),
                    row.cells().len()
                );
                text
            });
            outcomes.push(row.map_err(|reject| reject.to_string()));
        }
    };
    stage.push(message, &Context::at(Timestamp::from_micros(0)).with_topic("a/b"), &mut map);
    stage.finish(&mut map);
    outcomes
}

/// It takes the general rules for every cell, and so checks the quick ones.
fn tracing(plan: &Plan) -> Mapper {
    let mut mapper = plan.mapper();
    mapper.trace();
    mapper
}

/// Counts a message's rows.
fn mapped(plan: &Plan, message: &[u8]) -> usize {
    let quick = outcomes(plan, &mut plan.mapper(), message);
    assert_eq!(quick, outcomes(plan, &mut tracing(plan), message));
    quick.iter().flatten().count()
}

/// Compiles a text, whose diagnostics must point into it, and counts the rows of some messages.
pub fn rows(policy: &[u8]) -> usize {
    let compiled = Plan::compile(policy);
    for diagnostic in compiled.as_ref().map_or_else(|error| error.diagnostics(), Plan::warnings) {
        assert!(
            diagnostic.location().is_some_and(|at| at.text().get(at.span()).is_some()),
            "{diagnostic}"
        );
    }
    let Ok(plan) = compiled else { return 0 };
    assert!(!rowcast::explain::outlines(&plan).is_empty());
    MESSAGES.iter().map(|message| mapped(&plan, message.as_bytes())).sum()
}

fn mapping(schema: Value, more: Value) -> Vec<u8> {
    let mut policy = json!({"id": "p", "dbms": "d", "table": "t", "schema": schema});
    policy.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({"mapping": policy}).to_string().into_bytes()
}

/// Messages, with the byte 1 between them. Each reads as in serde_json and maps as it does alone,
/// whatever shapes the others have taught.
pub fn scanner(bytes: &[u8]) {
    static PLANS: LazyLock<[Plan; 4]> =
        LazyLock::new(|| POLICIES.map(|text| Plan::compile(text).unwrap()));
    let plan = &PLANS[bytes.len() % PLANS.len()];
    let mut reader = JsonReader::new(plan.input_kind());
    let mut mapper = plan.mapper();
    let messages = bytes.split(|&byte| byte == 1).take(12);
    for message in messages.clone().chain(messages) {
        let ours = reader.compact(message).and_then(|text| text.parse::<Value>().ok());
        assert_eq!(ours, serde_json::from_slice(message).ok());
        assert_eq!(
            outcomes(plan, &mut mapper, message),
            outcomes(plan, &mut tracing(plan), message)
        );
    }
    let texts = bytes.split(|&byte| byte == 1).take(12).filter_map(|it| str::from_utf8(it).ok());
    let texts = Vec::from_iter(texts).repeat(3);
    assert_eq!(in_batches(&texts, false), in_batches(&texts, true));
}

/// What messages give under a plan that maps the usual ones a batch at a time, which a trace forbids.
fn in_batches(texts: &[&str], is_traced: bool) -> Vec<String> {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| {
        let column = |kind, bring| json!({"type": kind, "bring": bring, "default": null});
        let schema =
            json!({"v": column("float", "[v]"), "s": column("varchar", "[a][b]"), "*": {}});
        Plan::compile(mapping(schema, json!({}))).unwrap()
    });
    let mut session = PLAN.session();
    assert!(session.has_usual_messages());
    if is_traced {
        session.trace();
    }
    let context = Context::at(Timestamp::from_micros(0));
    let mut found = Vec::new();
    let mut keep = |outcomes: Outcomes<'_>| {
        found.extend(outcomes.map(|it| it.map_or_else(|it| it.to_string(), |row| row.to_string())));
    };
    // With nothing between them, each is followed by bytes that must not count.
    let mut all = String::new();
    let spans = Vec::from_iter(texts.iter().map(|text| {
        all += text;
        all.len() - text.len()..all.len()
    }));
    let mut rest = &spans[..];
    while let [first, ..] = rest {
        let mut taken = 1;
        if let Some(outcomes) = session.push_usual(&all, rest, &context) {
            taken = outcomes.messages() as usize;
            keep(outcomes);
        } else {
            session.push_json(Payload::Text(&all[first.clone()]), &context, |it| keep(it.outcomes));
        }
        rest = &rest[taken..];
    }
    found
}

/// The first byte is the size of reads.
pub fn splitter(bytes: &[u8]) {
    if let [step, text @ ..] = bytes {
        // Only the very first value of a pipe is passed on before the end of its line is seen.
        rowcast_io::input::check_splitting(&[b"{}\n", text].concat(), usize::from(*step).max(1));
    }
}

/// The text of a policy file.
pub fn policy(bytes: &[u8]) {
    rows(bytes);
}

/// The text of an `.al` script.
pub fn deployment(bytes: &[u8]) {
    rows(&[b"set fuzzed = 1\n", bytes].concat());
}

/// A bring, as that of a column, a name, a `*` and the readings.
pub fn bring(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let column = json!({"v": {"type": "varchar", "bring": text, "default": null}});
    rows(&mapping(column, json!({"table": format!("bring {text}"), "readings": "[r][*]"})));
    rows(&mapping(json!({"*": {"bring": [text]}}), json!({})));
    rows(&mapping(json!({"*": {}}), json!({"readings": text})));
}

/// Statements, a line each; and a condition.
pub fn script(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let column =
        json!({"v": {"type": "varchar", "default": null, "script": Vec::from_iter(text.lines())}});
    rows(&mapping(column, json!({"readings": "r"})));
    rows(&mapping(json!({"*": {}}), json!({"condition": text})));
}

/// An expression, as a `compute` of each kind of column and as a `where`. A session that is saved and resumed
/// after each message gives what an unbroken one does.
pub fn expression(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let column = |kind| json!({"type": kind, "compute": text, "on_error": "null"});
    let schema = json!({
        "t": {"type": "timestamp", "bring": "@received"}, "a": {"type": "float", "bring": "[v]", "on_error": "null"},
        "f": column("float"), "i": column("int"), "s": {"type": "varchar", "compute": text}, "u": column("timestamp"),
    });
    let lookups = json!({"l": {"rows": [{"k": "a", "n": 6}], "key": "k", "by": "@topic[0]"}});
    let rollup =
        json!({"every": "1m", "columns": {"*": ["avg", "sum", "min", "last"], "s": "first"}});
    for filter in [json!(null), json!(text)] {
        let policy = mapping(
            schema.clone(),
            json!({"readings": "r", "where": filter, "lookups": lookups, "rollup": rollup}),
        );
        let Ok(plan) = Plan::compile(&policy) else { return assert_eq!(rows(&policy), 0) };
        assert_eq!(in_session(&plan, false), in_session(&plan, true));
    }
}

fn in_session(plan: &Plan, is_resumed: bool) -> Vec<String> {
    let mut outcomes = Vec::new();
    let mut note = |mapped: rowcast::Mapped<'_>| {
        outcomes.extend(
            mapped
                .outcomes
                .map(|it| it.map_or_else(|reject| reject.to_string(), |row| row.to_string())),
        )
    };
    let mut session = plan.session();
    let mut state = rowcast::State::default();
    for (message, second) in MESSAGES.iter().cycle().zip((0..8).map(|n| n * 25)) {
        let context = Context::at(Timestamp::from_micros(second * 1_000_000)).with_topic("a/b");
        session.push(*message, rowcast::decode::Format::Json, &context, &mut note);
        if is_resumed {
            session.save(&mut state);
            session = plan.session();
            session.trace();
            session.resume(&state).unwrap();
        }
    }
    session.finish(&mut note);
    outcomes
}

/// An instant reads back from its text, and as in chrono. A second line is a `format` for the first.
pub fn timestamp(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some((text, format)) = text.split_once('\n') {
        let column =
            json!({"t": {"type": "timestamp", "format": format, "timezone": "Europe/Berlin"}});
        if let Ok(plan) = Plan::compile(mapping(column, json!({}))) {
            mapped(&plan, json!({"t": text}).to_string().as_bytes());
        }
    } else if let Ok(instant) = text.parse::<Timestamp>() {
        assert_eq!(instant.to_string().parse().ok(), Some(instant));
        if let Ok(theirs) = chrono::DateTime::parse_from_rfc3339(&text) {
            assert_eq!(instant.as_micros(), theirs.timestamp_micros());
        }
    }
}
