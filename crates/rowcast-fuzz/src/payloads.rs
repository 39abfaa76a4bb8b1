//! The targets of the formats that are not JSON.

use std::sync::LazyLock;

use rowcast::decode::{Cut, Cutter, Extent, Format, Label, Labelled};
use rowcast::{Compiler, Context, Loader, Mapped, Plan, Timestamp};
use serde_json::{Value, json};

const PROTO: &str = r#"syntax = "proto3";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
enum Mode { OFF = 0; RUN = 1; }
message M {
  string a = 1; sint32 b = 2; Mode c = 3; optional float d = 4; repeated int64 e = 5; repeated M f = 6;
  map<int32, M> g = 7; google.protobuf.Timestamp h = 8; google.protobuf.Value i = 9; bytes j = 10;
}"#;

struct Files;

impl Loader for Files {
    fn file(&self, _: &str) -> std::io::Result<Option<Vec<u8>>> {
        Ok(Some(PROTO.into()))
    }
}

fn plan(payload: Value) -> Plan {
    let schema = json!({
        "a": {"type": "float", "default": null, "on_error": "null"},
        "whole": {"type": "varchar", "bring": "@root", "default": null},
        "*": {},
    });
    let policy =
        json!({"id": "p", "dbms": "d", "table": "t", "payload": payload, "schema": schema});
    Compiler::new()
        .loader(&Files)
        .source("p", json!({"mapping": policy}).to_string())
        .compile()
        .unwrap()
}

fn context(topic: &str) -> Context<'_> {
    Context::at(Timestamp::from_micros(1_700_000_000_000_000)).with_topic(topic)
}

/// Each row, and the code of each reject. What a decoder has made must be JSON.
fn outcomes(mapped: Mapped<'_>) -> Vec<Result<String, &'static str>> {
    let is_decoded = mapped.part.is_some();
    let outcomes =
        mapped.outcomes.map(|it| it.map(|row| row.to_string()).map_err(|reject| reject.code()));
    let outcomes = Vec::from_iter(outcomes);
    assert!(!is_decoded || !outcomes.contains(&Err("invalid-json")));
    outcomes
}

/// Each document of a payload gives the same again from what a reject would keep of it.
fn as_messages<'m>(plan: &Plan, messages: impl IntoIterator<Item = (&'m str, &'m [u8])>) {
    let mut session = plan.session();
    for (topic, payload) in messages {
        session.push(payload, Format::Mqtt, &context(topic), |mapped| {
            let part = mapped.part;
            let first = outcomes(mapped);
            let Some(part) = part.filter(|_| first.iter().any(Result::is_ok)) else { return };
            let (bytes, label) = part.label.standalone(part.bytes);
            let label = &label.to_string().parse().unwrap();
            let mut again = Vec::new();
            let kept = Labelled { bytes: &bytes, label, offset: 0 };
            plan.session()
                .replay(kept, &context(topic), None, |mapped| again.extend(outcomes(mapped)));
            assert_eq!(again, first);
        });
    }
    let mut saved = rowcast::State::default();
    session.save(&mut saved);
    plan.session().resume(&saved).unwrap();
}

/// The records of a file of which `step` more bytes come at a time, and their label.
fn records(plan: &Plan, file: &[u8], step: usize) -> Option<(Vec<std::ops::Range<usize>>, Label)> {
    let mut cutter = Cutter::open(plan, &Label::default(), None, file, Extent::All).ok()??;
    let mut records = Vec::new();
    let mut at = 0;
    let mut read = 0;
    while !cutter.is_json() {
        let extent = if read == file.len() { Extent::All } else { Extent::Start };
        let rest = &file[at..read];
        let plain = cutter.plain_line(rest, at as u64).filter(|_| step < file.len());
        at += usize::from(plain.is_some());
        match plain
            .map_or_else(|| cutter.next(rest, at as u64, extent).ok(), |it| Some(Cut::Record(it)))?
        {
            Cut::Pass(length) => at += length,
            Cut::Record(length) => {
                records.push(at..at + length);
                at += length;
            }
            Cut::More if read < file.len() => read = file.len().min(read.saturating_add(step)),
            _ => break,
        }
    }
    Some((records, cutter.label().clone()))
}

/// A file is cut alike however it is read, and its records map together as they do one by one.
fn as_file(plan: &Plan, file: &[u8]) {
    let found = records(plan, file, usize::MAX);
    assert_eq!(found, records(plan, file, 1 + file.len() / 16));
    let Some((records, label)) = found else { return };
    let mut session = plan.session();
    let mut together = Vec::new();
    let whole = Labelled { bytes: file, label: &label, offset: 0 };
    session.push_records(whole, records.iter().cloned(), &context("a"), |_, it| {
        together.extend(outcomes(it))
    });
    let mut apart = Vec::new();
    for range in records {
        session.push_labelled(Labelled { bytes: &file[range], ..whole }, &context("a"), |it| {
            apart.extend(outcomes(it))
        });
    }
    assert_eq!(together, apart);
}

fn check(plan: &Plan, bytes: &[u8]) {
    static UNLABELLED: LazyLock<Plan> = LazyLock::new(|| self::plan(Value::Null));
    as_messages(plan, [("a", bytes)]);
    as_file(plan, bytes);
    let detected = Labelled { bytes, label: &Label::default().detecting(), offset: 0 };
    UNLABELLED.session().push_labelled(detected, &context("a"), |mapped| _ = outcomes(mapped));
}

macro_rules! formats {
    ($($name:ident: $payload:tt,)*) => {$(
        /// A payload of this format, and a file of it.
        pub fn $name(bytes: &[u8]) {
            static PLAN: LazyLock<Plan> = LazyLock::new(|| plan(json!($payload)));
            check(&PLAN, bytes);
        }
    )*};
}

formats! {
    csv: "csv",
    influx: "influx",
    cbor: "cbor",
    msgpack: "msgpack",
    senml: "senml",
    protobuf: {"format": "protobuf", "proto": "m.proto", "message": "M"},
}

/// The same as `text` and as `bytes`.
pub fn text(bytes: &[u8]) {
    static PLANS: LazyLock<[Plan; 2]> =
        LazyLock::new(|| ["text", "bytes"].map(|it| plan(json!(it))));
    PLANS.iter().for_each(|plan| check(plan, bytes));
}

/// Messages of one node, with the byte 0xFE between them. The first byte of each chooses its topic.
pub fn sparkplug(bytes: &[u8]) {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| plan(json!("sparkplug")));
    const TOPICS: [&str; 6] = [
        "spBv1.0/g/NBIRTH/n",
        "spBv1.0/g/NDATA/n",
        "spBv1.0/g/DBIRTH/n/d",
        "spBv1.0/g/DDATA/n/d",
        "spBv1.0/g/DDEATH/n/d",
        "spBv1.0/g/NDEATH/n",
    ];
    let messages = bytes.split(|&byte| byte == 0xfe).filter_map(<[u8]>::split_first);
    as_messages(
        &PLAN,
        messages.map(|(topic, payload)| (TOPICS[usize::from(*topic) % TOPICS.len()], payload)),
    );
}
