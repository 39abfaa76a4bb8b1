//! Mapping usual messages at once gives what mapping each under a trace does, which takes no shortcut.

#![cfg(test)]

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rowcast::decode::Payload;
use rowcast::{Context, Outcomes, Plan, Timestamp};
use serde_json::{Value, json};

const KEYS: [&str; 9] = [
    "a",
    "b",
    "c",
    "A",
    "",
    r"\u0061",
    "sixteen_bytes_ab",
    "sixteen_bytes_abc",
    "sixteen_bytes_abd",
];
const SCALARS: &str = r#"null|true|false|0|1|-0|7|-12\.50|[1-9]{1,9}\.[0-9]{1,9}|1e3|1e999|1773129600(000){0,3}|9223372036854775808|""|" 5"|"\.5"|"(x|X|ab|Ab|é|É|K|K|1|1\.0|10|true|nan)"|"a\\nb"|"\{\\"a\\":1\}"|"2026-0[23]-30T08:00:00Z""#;

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    vec((select(&KEYS[..]), value), 0..5).prop_map(|members| {
        let members = members.iter().map(|(key, value)| format!("\"{key}\":{value}"));
        format!("{{{}}}", Vec::from_iter(members).join(","))
    })
}

/// Messages of a few shapes, in which `?` is where a scalar goes.
fn messages() -> impl Strategy<Value = Vec<String>> {
    let scalar = || Just("?".to_owned());
    let list = vec(prop_oneof![object(scalar()), scalar()], 0..3)
        .prop_map(|all| format!("[{}]", all.join(",")));
    let shape = object(prop_oneof![6 => scalar(), 1 => object(scalar()), 2 => list]);
    let scalars = vec(SCALARS, 1..6);
    (vec(shape, 1..4), scalars, vec(any::<u64>(), 120)).prop_map(|(shapes, scalars, dice)| {
        let message = |&die: &u64| {
            let mut parts = shapes[die as usize % shapes.len()].split('?');
            let first = parts.next().unwrap().to_owned();
            parts.zip(1..).fold(first, |text, (part, place)| {
                text + &scalars[die.rotate_right(5 * place) as usize % scalars.len()] + part
            })
        };
        dice.iter().map(message).collect()
    })
}

fn path() -> impl Strategy<Value = &'static str> {
    select(
        &["[a]", "[b]", "[c]", "[a][b]", "[b][0]", "[sixteen_bytes_ab]", "[sixteen_bytes_abc]"][..],
    )
}

/// What is more than one path into the message.
fn other_bring() -> impl Strategy<Value = &'static str> {
    let brings = [
        "[a]:[b]",
        "[c]:@root[b][-1]",
        "[a]:@topic[1]",
        "@topic",
        "@topic[2]",
        "@topic[-1]",
        "@topic[9]",
        "@key",
        "@root",
    ];
    select(brings.to_vec())
}

/// A column that only the general path maps.
fn other_column() -> impl Strategy<Value = Value> {
    let kind = select(vec![
        json!({"type": "varchar"}),
        json!({"type": "float"}),
        json!({"type": "timestamp"}),
        json!({"type": "varchar", "apply": {"regex": "^(?:(x|A)|1|a)"}}),
        json!({"type": "timestamp", "unit": "s"}),
        json!({"type": "timestamp", "unit": "ns", "timezone": "Asia/Tokyo"}),
        json!({"type": "timestamp", "apply": ["long", "epoch_to_datetime"]}),
    ]);
    let more = select(vec![
        ("optional", json!(false)),
        ("default", Value::Null),
        ("optional", json!(true)),
        ("on_error", json!("null")),
    ]);
    (kind, prop_oneof![path(), other_bring()], more).prop_map(
        |(mut column, bring, (key, value))| {
            column["bring"] = bring.into();
            column[key] = value;
            column
        },
    )
}

fn column() -> impl Strategy<Value = Value> {
    let kind = select(&["varchar", "varchar", "float", "int", "bool", "timestamp", "date"][..]);
    let more = select(vec![
        json!({}),
        json!({"default": null}),
        json!({"default": null, "root": true}),
        json!({"default": null, "on_error": "null"}),
        json!({"optional": true}),
    ]);
    let brought = (kind, path(), more).prop_map(|(kind, path, mut column)| {
        column["type"] = kind.into();
        column["bring"] = path.into();
        column
    });
    let others = select(vec![
        json!({"type": "timestamp", "bring": "[a]", "apply": "epoch_to_datetime", "default": "now()"}),
        json!({"type": "varchar", "bring": "[b]", "default": "none"}),
        json!({"type": "int", "value": 3}),
    ]);
    prop_oneof![3 => brought, 1 => others]
}

fn policy() -> impl Strategy<Value = Value> {
    let star = select(vec![Value::Null, Value::Null, json!("*"), json!(["a", "b"])]);
    let more = select(vec![
        json!({"table": "t"}),
        json!({"table": "t", "key": ["x"]}),
        json!({"table": "t", "source": "bring [c]"}),
        json!({"table": "t", "readings": "b"}),
        json!({"table": "bring [a]"}),
        json!({"table": "bring [a]", "readings": "b"}),
    ]);
    (column(), column(), star, more).prop_map(|(x, a, star, mut mapping)| {
        mapping["schema"] = json!({"x": x, "a": a});
        if !star.is_null() {
            mapping["schema"]["*"] = json!({"type": "*", "bring": star});
        }
        mapping
    })
}

fn condition() -> impl Strategy<Value = String> {
    let word =
        || select(&["x", "ab", "'É'", "k", "''", "1", "'1'", "10", "-12.5", "true", "!v"][..]);
    let operand = || prop_oneof![2 => path(), 1 => other_bring(), 1 => word()];
    let how = select(&["==", "!=", "<", ">=", "contains", "startswith", "endswith"][..]);
    let test = prop_oneof![
        4 => (operand(), how, prop_oneof![operand(), word()]).prop_map(|(a, how, b)| format!("{a} {how} {b}")),
        1 => (path(), word(), word()).prop_map(|(a, b, c)| format!("{a} in ({b}, {c})")),
        1 => (path(), "is number|is string|is null|is list|matches '\\^(x|a\\.|1|t|\\$)'|").prop_map(|(a, b)| format!("{a} {b}")),
    ];
    test.prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), "and|or|and not", inner)
            .prop_map(|(a, joint, b)| format!("({a}) {joint} ({b})"))
    })
}

fn plan(mut mapping: Value) -> Plan {
    mapping["id"] = "p".into();
    mapping["dbms"] = "d".into();
    let text = json!({"mapping": mapping}).to_string();
    rowcast::Compiler::new().source("p", text).var("v", "Ab").compile().unwrap()
}

fn described(outcomes: Outcomes<'_>) -> Vec<String> {
    let row = |row: rowcast::Row<'_>| {
        format!("{} {:?} {:?} {row}", row.table(), row.source(), row.position())
    };
    let warnings = Vec::from_iter(outcomes.warnings().iter().map(ToString::to_string));
    outcomes.map(|it| it.map_or_else(|reject| reject.to_string(), row)).chain(warnings).collect()
}

/// What messages give, with what was never found; and how many of them were usual.
fn mapped(plan: &Plan, messages: &[String], is_traced: bool) -> (Vec<String>, usize) {
    let mut session = plan.session();
    if is_traced {
        session.trace();
    }
    let context = Context::at(Timestamp::from_micros(0)).with_topic("x/Ab/10/");
    let mut text = String::new();
    let spans = Vec::from_iter(messages.iter().map(|message| {
        text += message;
        text.len() - message.len()..text.len()
    }));
    let mut rest = &spans[..];
    let mut found = Vec::new();
    let mut usual = 0;
    while let [first, ..] = rest {
        let mut taken = 1;
        if let Some(outcomes) = session.push_usual(&text, rest, &context) {
            taken = outcomes.messages() as usize;
            usual += taken;
            found.extend(described(outcomes));
        } else {
            session.push_json(Payload::Text(&text[first.clone()]), &context, |it| {
                found.extend(described(it.outcomes))
            });
        }
        rest = &rest[taken..];
    }
    found.extend(plan.never_found(session.findings()).iter().map(|it| it.message().to_owned()));
    found.extend(session.take_on_error_counts().iter().map(|it| it.count.to_string()));
    (found, usual)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]

    #[test]
    fn a_batch_changes_no_row(mapping in policy(), messages in messages()) {
        let plan = plan(mapping);
        prop_assert_eq!(mapped(&plan, &messages, false).0, mapped(&plan, &messages, true).0);
    }

    #[test]
    fn branches_and_shortcuts_change_no_row(condition in condition(), mut first in prop_oneof![column(), other_column()], messages in messages()) {
        first["condition"] = condition.into();
        let plan = plan(json!({"table": "t", "schema": {"x": [first, {"type": "varchar", "value": "else"}]}}));
        prop_assert_eq!(mapped(&plan, &messages, false), mapped(&plan, &messages, true));
    }
}

#[test]
fn messages_whose_keys_come_and_go_are_usual_once_their_table_is_known() {
    let number = json!({"type": "float", "default": null});
    let plan = plan(json!({"table": "t", "schema": {"a": number, "b": number, "never": number}}));
    let texts = [r#"{"a": 1, "b": 2.5}"#, r#"{"b": 3, "other": []}"#, "{}"];
    let messages = Vec::from_iter(texts.iter().cycle().take(3000).map(|&text| text.to_owned()));
    let (found, usual) = mapped(&plan, &messages, false);
    assert!(found[2998].ends_with(r#"{"a":null,"b":3.0,"never":null}"#));
    assert_eq!(found[3000..], ["`[never]` was never found"]);
    assert!(usual > 2900, "{usual}");
}

#[test]
fn a_remembered_match_is_of_its_own_pattern_and_text() {
    let cut = |pattern| json!({"type": "varchar", "bring": "[id]", "apply": {"regex": pattern}});
    let plan =
        plan(json!({"table": "t", "schema": {"head": cut("^[0-9]+"), "tail": cut("-(.*)")}}));
    let numbers = || (0..9000).chain(0..9000);
    let messages =
        Vec::from_iter(numbers().map(|n| json!({"id": format!("{n}-é{}", n % 7)}).to_string()));
    for (row, n) in mapped(&plan, &messages, false).0.iter().zip(numbers()) {
        assert!(row.ends_with(&format!(r#"{{"head":"{n}","tail":"é{}"}}"#, n % 7)), "{row}");
    }
}
