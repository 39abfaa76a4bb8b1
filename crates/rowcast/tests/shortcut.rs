//! Tracing turns the shortcuts of computed columns off, and must change no row.

use proptest::prelude::*;
use rowcast::decode::Format;
use rowcast::{Context, Plan, Timestamp};
use serde_json::json;

fn number() -> impl Strategy<Value = String> {
    (any::<i64>(), 0..64_u32, 0..6_usize).prop_map(|(digits, shift, decimals)| {
        let sign = if digits < 0 { "-" } else { "" };
        let digits = format!("{:01$}", digits.unsigned_abs() >> shift, decimals + 1);
        let (whole, fraction) = digits.split_at(digits.len() - decimals);
        format!("{sign}{whole}.{fraction}").trim_end_matches('.').to_owned()
    })
}

fn sum() -> impl Strategy<Value = String> {
    let names = ["[a]", "[b]", "a", "n", "increase(a)", "increase(n)", "1000", "8", "0"];
    let leaf = prop_oneof![3 => prop::sample::select(names.to_vec()).prop_map(str::to_owned), 1 => number()];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), "[-+*/]", inner)
            .prop_map(|(a, operator, b)| format!("{a} {operator} ({b})"))
    })
}

fn rows(plan: &Plan, messages: &[(String, String)], is_traced: bool) -> Vec<String> {
    let mut session = plan.session();
    if is_traced {
        session.trace();
    }
    let mut rows = Vec::new();
    for (a, b) in messages {
        let message = format!(r#"{{"a": {a}, "b": {b}}}"#);
        session.push(
            message.as_str(),
            Format::Json,
            &Context::at(Timestamp::from_micros(0)),
            |mapped| {
                rows.extend(
                    mapped.outcomes.map(|it| {
                        it.map_or_else(|reject| reject.to_string(), |row| row.to_string())
                    }),
                );
            },
        );
    }
    rows
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]

    #[test]
    fn tracing_changes_no_computed_cell(
        left in sum(),
        right in sum(),
        messages in prop::collection::vec((number(), number()), 12),
    ) {
        let computed = |kind, text: &str| json!({"type": kind, "compute": text, "on_error": "null"});
        let schema = json!({
            "a": {"type": "float"},
            "n": {"type": "int", "compute": "floor([b])"},
            "x": computed("float", &left),
            "y": computed("int", &right),
            "z": computed("bool", &format!("{left} <= {right}")),
        });
        let plan = Plan::compile(json!({"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": schema}}).to_string());
        let plan = plan.unwrap();
        prop_assert_eq!(rows(&plan, &messages, false), rows(&plan, &messages, true));
    }
}
