//! Each decoder reads back what an encoder has written.

#![cfg(test)]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use prost::Message;
use rowcast::decode::{Decoder, Format, Labelled, Verdict};
use rowcast::{Compiler, Context, Loader, Plan, Timestamp};
use serde_json::{Value, json};

const PROTO: &str = "syntax = \"proto3\"; message Reading { sint32 a = 1; optional double b = 2; \
                     repeated int64 c = 3; string d = 4; fixed64 e = 5; }";

struct Files;

impl Loader for Files {
    fn file(&self, _: &str) -> std::io::Result<Option<Vec<u8>>> {
        Ok(Some(PROTO.into()))
    }
}

fn plan(payload: Value, schema: Value) -> Plan {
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

/// The documents of some messages, each of which has a topic. None may be rejected.
fn documents_on(payload: Value, messages: &[(&str, &[u8])]) -> Vec<Value> {
    let mut decoder = Decoder::new(&plan(payload, json!({"*": {}})));
    let mut documents = Vec::new();
    for (topic, bytes) in messages {
        let labelled = Labelled { bytes, label: &Format::Mqtt.into(), offset: 0 };
        decoder.decode(labelled, &context(topic), |decoded| match decoded.verdict {
            Verdict::Document => {
                documents.push(serde_json::from_slice(decoded.document.text).unwrap())
            }
            Verdict::Rejected(reject) => panic!("{reject}"),
            Verdict::Skipped(_) => {}
        });
    }
    documents
}

fn documents(payload: Value, bytes: &[u8]) -> Vec<Value> {
    documents_on(payload, &[("a", bytes)])
}

fn rows(plan: &Plan, payload: &[u8]) -> Vec<Value> {
    let mut rows = Vec::new();
    plan.session().push(payload, Format::Mqtt, &context("a"), |mapped| {
        rows.extend(mapped.outcomes.map(|row| json!(row.unwrap())));
    });
    rows
}

fn finite() -> impl Strategy<Value = f64> {
    any::<f64>().prop_filter("finite", |x| x.is_finite())
}

fn json_value() -> impl Strategy<Value = Value> {
    // An encoder may shorten a double that 32 bits hold, which then has a shorter spelling too.
    let double = finite().prop_filter("not single", |&x| f64::from(x as f32) != x);
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Value::from(n >> shift)),
        any::<u64>().prop_map(Value::from),
        double.prop_map(Value::from),
        "(?s).{0,40}".prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 64, 20, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..20).prop_map(Value::from),
            btree_map("(?s).{0,6}", inner, 0..20).prop_map(Value::from_iter),
        ]
    })
}

fn in_msgpack(value: &Value) -> rmpv::Value {
    match value {
        Value::Null => rmpv::Value::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(n) if n.is_f64() => n.as_f64().unwrap().into(),
        Value::Number(n) => n.as_u64().map_or_else(|| n.as_i64().unwrap().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(list) => list.iter().map(in_msgpack).collect(),
        Value::Object(map) => {
            Vec::from_iter(map.iter().map(|(k, v)| (k.as_str().into(), in_msgpack(v)))).into()
        }
    }
}

fn in_cbor(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// A field's value in line protocol, and as JSON.
fn field() -> impl Strategy<Value = (String, Value)> {
    prop_oneof![
        any::<i64>().prop_map(|n| (format!("{n}i"), json!(n))),
        any::<u64>().prop_map(|n| (format!("{n}u"), json!(n))),
        finite().prop_map(|x| (format!("{x:e}"), json!(x))),
        (-999..999_i32).prop_map(|n| (n.to_string(), json!(f64::from(n)))),
        select(vec!["t", "True", "F", "false"])
            .prop_map(|w| (w.into(), json!(w.starts_with(['t', 'T'])))),
        "[a\" ,=\\\\\né]{0,8}"
            .prop_map(|text| (format!("\"{}\"", escaped(&text, "\"\\")), json!(text))),
    ]
}

fn line() -> impl Strategy<Value = (String, Value)> {
    let name = "[a-z][a-z ,=\\\\é]{0,6}";
    let parts =
        (name, btree_map(name, name, 0..3), btree_map(name, field(), 1..4), any::<Option<i64>>());
    parts.prop_map(|(name, tags, fields, time)| {
        let key = |text: &str| escaped(text, ", =\\");
        let written_tags =
            String::from_iter(tags.iter().map(|(k, v)| format!(",{}={}", key(k), key(v))));
        let written =
            Vec::from_iter(fields.iter().map(|(k, (v, _))| format!("{}={v}", key(k)))).join(",");
        let mut line = format!("{}{written_tags} {written}", escaped(&name, ", \\"));
        let fields = Value::from_iter(fields.into_iter().map(|(k, (_, v))| (k, v)));
        let mut metric = json!({"name": name, "tags": tags, "fields": fields});
        if let Some(time) = time {
            line += &format!(" {time}");
            metric["timestamp"] = json!(time);
        }
        (line, metric)
    })
}

#[derive(Clone, PartialEq, Message)]
struct Metric {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    alias: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    datatype: Option<u32>,
    #[prost(uint32, optional, tag = "10")]
    int_value: Option<u32>,
    #[prost(uint64, optional, tag = "11")]
    long_value: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct SparkplugPayload {
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
}

#[derive(Clone, PartialEq, Message)]
struct Reading {
    #[prost(sint32, tag = "1")]
    a: i32,
    #[prost(double, optional, tag = "2")]
    b: Option<f64>,
    #[prost(int64, repeated, tag = "3")]
    c: Vec<i64>,
    #[prost(string, tag = "4")]
    d: String,
    #[prost(fixed64, tag = "5")]
    e: u64,
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn cbor(value in json_value()) {
        prop_assert_eq!(documents(json!("cbor"), &in_cbor(&value)), [value]);
    }

    #[test]
    fn msgpack(value in json_value()) {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &in_msgpack(&value)).unwrap();
        prop_assert_eq!(documents(json!("msgpack"), &bytes), [value]);
    }

    #[test]
    fn influx(lines in vec(line(), 1..5), ending in select(vec!["\n", "\r\n"])) {
        let (lines, metrics): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
        prop_assert_eq!(documents(json!("influx"), lines.join(ending).as_bytes()), metrics);
    }

    #[test]
    fn csv_in_any_dialect(
        cells in vec(("[a-z0-9][a-z0-9 ,;|\t\"\né.]{0,9}", -99_999..99_999), 1..9),
        separator in select(b",;\t|".to_vec()),
        has_comma: bool,
        quoting in select(vec![csv::QuoteStyle::Necessary, csv::QuoteStyle::Always]),
        title in select(vec!["", "Export of line 2\r\n\r\n", "\u{feff}"]),
    ) {
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(separator).quote_style(quoting).terminator(csv::Terminator::CRLF);
        let mut writer = builder.from_writer(Vec::from(title));
        writer.write_record(["NOTE", "Level"]).unwrap();
        let mark = if has_comma && separator != b',' { "," } else { "." };
        let level = |hundredths: i32| f64::from(hundredths) / 100.0;
        for (note, hundredths) in &cells {
            writer.write_record([note, &format!("{:.2}", level(*hundredths)).replace('.', mark)]).unwrap();
        }
        let plan = plan(json!("csv"), json!({"note": {"type": "varchar"}, "level": {"type": "float"}}));
        let wanted = Vec::from_iter(cells.iter().map(|(note, n)| json!({"note": note, "level": level(*n)})));
        prop_assert_eq!(rows(&plan, &writer.into_inner().unwrap()), wanted);
    }

    #[test]
    fn sparkplug_integers_however_they_are_extended(cases in vec((0..4_u32, any::<i64>(), 0..3_usize), 1..9)) {
        let mut birth = SparkplugPayload::default();
        let mut data = SparkplugPayload::default();
        let mut wanted = Vec::new();
        for ((size, random, extension), alias) in cases.into_iter().zip(0..) {
            let width = 8 << size;
            let number = random >> (64 - width);
            let bits = number.cast_unsigned() & u64::MAX >> (64 - [width, width.max(32), 64][extension]);
            let int_value = u32::try_from(bits).ok().filter(|_| width < 64);
            let bare = Metric { alias: Some(alias), int_value, long_value: int_value.is_none().then_some(bits), ..Metric::default() };
            birth.metrics.push(Metric { name: Some(format!("m{alias}")), datatype: Some(size + 1), ..bare.clone() });
            data.metrics.push(bare);
            wanted.push(json!({"name": format!("m{alias}"), "alias": alias, "type": format!("Int{width}"), "value": number}));
        }
        let [birth, data] = [birth, data].map(|payload| payload.encode_to_vec());
        let read = documents_on(json!("sparkplug"), &[("spBv1.0/g/NBIRTH/n", &birth), ("spBv1.0/g/NDATA/n", &data)]);
        prop_assert_eq!(read, vec![json!({"metrics": wanted}); 2]);
    }

    #[test]
    #[cfg_attr(not(feature = "protobuf"), ignore = "needs the `protobuf` feature")]
    fn protobuf(a in -2..2, b in proptest::option::of(finite()), c: Vec<i64>, d in ".{0,3}", e: u64) {
        let mut wanted = json!({"a": a, "c": c, "d": d, "e": e});
        if let Some(b) = b {
            wanted["b"] = json!(b);
        }
        let payload = json!({"format": "protobuf", "proto": "r.proto", "message": "Reading"});
        prop_assert_eq!(documents(payload, &Reading { a, b, c, d, e }.encode_to_vec()), [wanted]);
    }

    #[test]
    fn senml(records in vec(("[a-z]{1,4}", -99..99_i64, -99..99_i64), 1..9), base in proptest::option::of(1_i64 << 29..1 << 31), is_cbor: bool) {
        let label = |name: &str, number: i8| if is_cbor { ciborium::Value::from(number) } else { name.into() };
        let mut pack = Vec::from_iter(records.iter().map(|(name, time, value)| {
            vec![(label("n", 0), name.as_str().into()), (label("t", 6), (*time).into()), (label("v", 2), (*value).into())]
        }));
        pack[0].extend([(label("bn", -2), "dev/".into()), (label("bv", -5), 1000.into())]);
        pack[0].extend(base.map(|time| (label("bt", -3), time.into())));
        let pack = ciborium::Value::Array(pack.into_iter().map(ciborium::Value::Map).collect());
        let mut bytes = Vec::new();
        if is_cbor { ciborium::into_writer(&pack, &mut bytes).unwrap() } else { bytes = serde_json::to_vec(&pack).unwrap() }
        let resolved = |(name, time, value): &(String, i64, i64)| {
            json!({"n": format!("dev/{name}"), "t": base.unwrap_or(1_700_000_000) + time, "v": 1000 + value})
        };
        prop_assert_eq!(documents(json!("senml"), &bytes), Vec::from_iter(records.iter().map(resolved)));
    }

    #[test]
    fn text_and_bytes(lines in vec("[!-~][\\PC]{0,9}", 1..5)) {
        let payload = lines.join("\r\n");
        prop_assert_eq!(documents(json!("text"), payload.as_bytes()), Vec::from_iter(lines.into_iter().map(Value::from)));
        let hex = String::from_iter(payload.bytes().map(|byte| format!("{byte:02x}")));
        prop_assert_eq!(documents(json!("bytes"), payload.as_bytes()), [hex]);
    }

    #[test]
    fn unpack_in_each_order(number: i32, before in vec(any::<u8>(), 0..3)) {
        let [a, b, c, d] = number.to_be_bytes();
        for (order, bytes) in [("big", [a, b, c, d]), ("little", [d, c, b, a]), ("word-swap", [c, d, a, b]), ("byte-swap", [b, a, d, c])] {
            let step = json!({"unpack": "int32", "from": "base64", "at": before.len(), "order": order});
            let plan = plan(json!("json"), json!({"v": {"type": "int", "apply": step}}));
            let message = json!({"v": STANDARD.encode([&before[..], &bytes].concat())});
            prop_assert_eq!(rows(&plan, message.to_string().as_bytes()), [json!({"v": number})]);
        }
    }
}
