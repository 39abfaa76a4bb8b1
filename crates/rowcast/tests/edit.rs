//! What an editor does to a policy's text.

#![cfg(test)]

use proptest::prelude::*;
use rowcast::edit::{self, Change, Editor, TokenKind};
use rowcast::{Context, Plan, Timestamp};
use serde_json::{Value, json};

const POLICY: &str = r#"// Pumps
{"mapping": {"id": "p", "dbms": "d", "table": "t",
  "schema": {
    "timestamp": {"type": "timestamp", "value": "now()"},  # until the clock is set
    'bar': {"type": "int"}  // in tenths, ü
  }}}
"#;
const MESSAGE: &str = r#"{"ts": 1773129600, "bar": 25, "Motor Amps": "11.5", "parts": [{"id": 7, "kg": 2}, {"id": 8}]}"#;

fn apply(text: &str, changes: Value) -> Result<String, edit::EditError> {
    let mut editor = Editor::new(text, 0);
    for change in serde_json::from_value::<Vec<Change>>(changes).unwrap() {
        editor.apply(&change, &[MESSAGE.to_owned()])?;
    }
    Ok(editor.text().to_owned())
}

fn set(column: &str, field: &str, value: &str) -> Value {
    json!({"kind": "set", "column": column, "field": field, "value": value})
}

fn pick(steps: Value) -> Value {
    json!({"kind": "add_value", "steps": steps})
}

fn rows(text: &str) -> Value {
    let context = Context::at(Timestamp::from_micros(0)).with_topic("hall/p1");
    Plan::compile(text)
        .unwrap()
        .mapper()
        .map(MESSAGE, &context)
        .map(|row| json!(row.unwrap()))
        .collect()
}

#[test]
fn a_new_column_goes_after_the_comment_of_the_last_and_leaves_no_trace() {
    let added = apply(POLICY, json!([pick(json!(["Motor Amps"]))])).unwrap();
    let line = r#""motor_amps": {"type": "float", "bring": "[Motor Amps]"}"#;
    assert_eq!(
        added,
        POLICY.replace("}  // in tenths, ü", &format!("}},  // in tenths, ü\n    {line}"))
    );
    assert_eq!(apply(&added, json!([pick(json!(["Motor Amps"]))])).unwrap(), added);
    assert_eq!(apply(&added, json!([{"kind": "remove", "column": "motor_amps"}])).unwrap(), POLICY);
}

#[test]
fn clicks_and_fields_give_the_rows_that_they_say() {
    let changes = json!([
        pick(json!(["ts"])),
        {"kind": "add_level", "level": 1},
        set("bar", "name", "pressure"),
        set("pressure", "scale", "0.1"),
        {"kind": "walk_over", "steps": ["parts"]},
        pick(json!(["parts", 0, "id"])),
        pick(json!(["parts", 0, "kg"])),
        set("id", "null_if", "n/a , 8"),
        set("kg", "default", "1"),
        {"kind": "add_formula"},
        set("formula", "compute", "kg * pressure"),
    ]);
    let text = apply(POLICY, changes).unwrap();
    let row = |id: Value, kg: f64| json!({"timestamp": "2026-03-10T08:00:00.000000Z", "pressure": 2.5, "device": "p1", "id": id, "kg": kg, "formula": kg * 2.5});
    assert_eq!(rows(&text), json!([row(json!(7), 2.0), row(json!(null), 1.0)]));
    assert!(
        ["// Pumps", "# until the clock is set", "// in tenths, ü"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
}

#[test]
fn a_star_does_not_bring_back_what_was_renamed_or_removed() {
    let text = r#"{"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": {"bar": {"type": "int"},
        "ts": {"type": "int"}, "*": {"type": "*", "exclude": ["parts"]}}}}"#;
    let text =
        apply(text, json!([set("bar", "name", "p"), {"kind": "remove", "column": "ts"}])).unwrap();
    assert_eq!(rows(&text), json!([{"p": 25, "motor_amps": "11.5"}]));
}

#[test]
fn a_change_that_cannot_be_made_says_why() {
    let refusal = |text: &str, change: Value| apply(text, json!([change])).unwrap_err().to_string();
    assert_eq!(
        refusal(POLICY, set("bar", "name", "Timestamp")),
        "Another column is named `Timestamp`."
    );
    assert!(refusal(POLICY, set("bar", "scale", "a tenth")).contains("is a number"));
    assert!(refusal(&POLICY[..60], set("bar", "type", "float")).contains("syntax error"));
}

#[test]
fn a_text_is_coloured_and_completed_while_it_is_unfinished() {
    let text = r#"{"mapping": {"schema": {"kw": {"compute": "round([a]) * !k", # x
        "bring": "[mo"#;
    let of_kind = |kind| {
        Vec::from_iter(
            edit::tokens(text).into_iter().filter(|it| it.kind == kind).map(|it| &text[it.span]),
        )
    };
    let kinds = [
        TokenKind::Column,
        TokenKind::Function,
        TokenKind::Path,
        TokenKind::Variable,
        TokenKind::Comment,
    ];
    assert_eq!(kinds.map(of_kind), [["\"kw\""], ["round"], ["[a]"], ["!k"], ["# x"]]);
    let words = |text: &str| edit::completions(text, text.len(), &[MESSAGE.to_owned()]).words;
    assert_eq!(words(text), ["[Motor Amps]"]);
    assert_eq!(words(r#"{"mapping": {"schema": {"a": {"timez"#), ["timezone"]);
    assert_eq!(words(r#"{"mapping": {"schema": {"a": {"timezone": "berl"#), ["Europe/Berlin"]);
}

proptest! {
    #[test]
    fn no_text_breaks_the_editor(at in 0..POLICY.len(), cut in 0..9_usize, typed in r#"["'\\\[\]{},:@!#/ü😀 \na-c0]{0,6}"#) {
        let [start, end] = [at, at + cut].map(|place| POLICY.floor_char_boundary(place));
        let text = format!("{}{typed}{}", &POLICY[..start], &POLICY[end..]);
        let tokens = edit::tokens(&text);
        prop_assert!(tokens.iter().all(|it| text.get(it.span.clone()).is_some()) && tokens.is_sorted_by_key(|it| it.span.start));
        prop_assert!(text.get(edit::completions(&text, at, &[MESSAGE.to_owned()]).span).is_some());
        let fields = ["name", "bring", "default", "scale", "timezone"].map(|field| set("bar", field, &typed));
        let others = [pick(json!([typed])), json!({"kind": "walk_over", "steps": [typed]}), json!({"kind": "remove", "column": "bar"})];
        for change in fields.into_iter().chain(others) {
            prop_assert!(apply(&text, json!([change])).ok().is_none_or(|changed| edit::forms(&changed).is_some()));
        }
    }
}
