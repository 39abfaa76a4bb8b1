//! What holds for every draft.

#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rowcast::infer::Sampler;
use rowcast::{Context, Plan, Timestamp};
use serde_json::{Value, json};

/// The rows that some messages give under their own draft. It must be sound, and reject none.
fn rows_of_draft(messages: &[String]) -> Vec<Value> {
    let context = Context::at(Timestamp::from_micros(0));
    let mut sampler = Sampler::default();
    messages.iter().for_each(|message| sampler.add(message.as_bytes(), &context).unwrap());
    let draft = sampler.draft().policy("p", "d", "t");
    let plan = Plan::compile(&draft).unwrap();
    let doubts = plan.warnings().iter().chain(plan.lints());
    assert_eq!(doubts.filter(|doubt| doubt.code() != "not-portable").count(), 0, "{draft}");
    let mut mapper = plan.mapper();
    let mut rows = Vec::new();
    for message in messages {
        rows.extend(mapper.map(message, &context).map(|row| json!(row.unwrap())));
    }
    rows
}

fn message() -> impl Strategy<Value = Value> {
    let keys = [
        "a",
        "A",
        "readings",
        "ts",
        "timestamp",
        "id",
        "",
        "*",
        "0",
        "a b",
        "a[0]",
        "'\"]",
        "__x__",
        "İ",
        "params.0",
        "value",
    ];
    let scalars = json!([
        null,
        true,
        0,
        -1.5,
        1e300,
        u64::MAX,
        1773129600,
        "",
        " ",
        "007",
        "1e999",
        "NaN",
        "true",
        "08:00:00",
        "2026-03-10",
        "13/03/2026 10:00"
    ]);
    let object = move |inner| {
        prop::collection::vec((prop::sample::select(keys.to_vec()), inner), 0..4)
            .prop_map(Value::from_iter)
    };
    let scalar = prop::sample::select(scalars.as_array().unwrap().clone());
    let value = scalar.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![object(inner.clone()), prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    });
    let value = value.boxed();
    let readings = (prop::collection::vec(object(value.clone()), 0..3), value.clone())
        .prop_map(|(list, a)| json!({"readings": list, "a": a}));
    prop_oneof![1 => value.clone(), 3 => object(value), 4 => readings]
}

/// The JSON of values of one kind, many of which could be taken for times or for other numbers.
fn look_alikes() -> impl Strategy<Value = Vec<String>> {
    let kinds = [
        "1[0-9]{9}",
        "[12][0-9]{12}",
        "-?[1-9][0-9]{14,24}",
        "20[0-9]{2}0[1-9][12][0-8]",
        r"(0|-?[1-9][0-9]{0,17})(\.[0-9]{1,20})?",
        r#""[0-9]{1,20}""#,
        r#""[0-9]{1,2}[eE][0-9]{1,2}""#,
        r#""[01]?[1-9]\.0?[1-9]\.(20|00)[0-9]{2}""#,
        r#""[1-9]\.[1-9]/[23][0-9]{3}""#,
        r#""[0-9]\.[0-9]0""#,
        r#""0[0-9]:[0-5][0-9]:[0-5][0-9]""#,
        r#""(true|false|on|NaN|| 7)""#,
        r#"[0-9]|true|"[0-9]"|0\.5"#,
    ];
    prop::sample::select(kinds.to_vec()).prop_flat_map(|kind| prop::collection::vec(kind, 3))
}

/// Whether a cell says just what the JSON of its value did.
fn is_kept(json: &str, cell: &Value) -> bool {
    match cell {
        Value::String(text) => text == json.trim_matches('"'),
        Value::Number(number) if number.is_f64() => {
            let digits = if json.contains('.') { json.trim_end_matches('0') } else { json };
            let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
            format!("{:.decimals$}", number.as_f64().unwrap()) == digits.trim_end_matches('.')
        }
        other => other.to_string().as_str() == json,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_draft_maps_any_samples_with_no_reject(messages in prop::collection::vec(message(), 1..4)) {
        prop_assume!(messages.iter().any(|message| *message != json!([])));
        rows_of_draft(&Vec::from_iter(messages.iter().map(Value::to_string)));
    }

    #[test]
    fn a_draft_keeps_every_value_of_its_samples(columns in prop::collection::vec(look_alikes(), 8)) {
        let keys = ["id", "serial", "version", "firmware", "counter", "total", "value", "x"];
        let message = |n: usize| {
            let members = keys.iter().zip(&columns).map(|(key, all)| format!("\"{key}\":{}", all[n]));
            format!("{{{}}}\n", Vec::from_iter(members).join(","))
        };
        let rows = rows_of_draft(&[0, 1, 2].map(message));
        prop_assert_eq!(rows.len(), 3);
        for (key, values) in keys.iter().zip(&columns) {
            for (json, row) in values.iter().zip(&rows) {
                prop_assert!(is_kept(json, &row[key]), "{key}: {json} became {}", row[key]);
            }
        }
    }
}
