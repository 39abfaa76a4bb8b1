//! The scanner against serde_json, which differs only in refusing numbers beyond a double and
//! nesting of exactly 128.

use bumpalo::Bump;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use super::*;

/// Reads a value through the tape alone. `None` if it holds a number beyond a double.
fn read<'a>(json: Json<'a>, arena: &'a Bump) -> Option<Value> {
    Some(match json.kind() {
        Kind::Null => Value::Null,
        Kind::False => false.into(),
        Kind::True => true.into(),
        Kind::Integer | Kind::Real => Value::Number(json.spelling().parse().ok()?),
        Kind::Plain | Kind::Escaped => json.text(arena).into(),
        Kind::List => json.elements().map(|item| read(item, arena)).collect::<Option<_>>()?,
        Kind::Object => json
            .members()
            .map(|(key, value)| Some((key.text(arena), read(value, arena)?)))
            .collect::<Option<_>>()?,
    })
}

fn agrees_with_serde_json(text: &str) -> Result<(), TestCaseError> {
    let arena = Bump::new();
    let ours = Document::embedded(text, &arena);
    let theirs = serde_json::from_str::<Value>(text).ok();
    prop_assert_eq!(&ours.and_then(|json| read(json, &arena)), &theirs, "{:?}", text);
    if let (Some(json), Some(value)) = (ours, theirs) {
        let compact = json.compact(&arena);
        prop_assert_eq!(serde_json::from_str::<Value>(compact).ok(), Some(value));
        // No node has the index of this stand-in, so nothing is replaced, and no text is taken as it is.
        prop_assert_eq!(compact, json.compact_with(json.at(u32::MAX), "", &arena));
    }
    // A short text is read a byte or a block at a time. With bytes after it, it is read by windows, and
    // then by its shape.
    let mut expected = Vec::new();
    let expected = scan(text, &mut expected).map(|()| expected);
    let mut shapes = Shapes::default();
    for _ in 0..2 {
        let mut nodes = Vec::new();
        prop_assert_eq!(&shapes.scan(text, &mut nodes).map(|_| nodes), &expected, "{:?}", text);
    }
    Ok(())
}

/// JSON in every spelling, with repeated keys and surrogates that may not pair.
fn json_text() -> impl Strategy<Value = String> {
    let string = r#""([a-c é温😀\x7f#!]{1,9}|\\["\\/bfnrt]|\\u00[0-9a-fA-F]{2}|\\ud83d\\ude00|\\u2[0-9]{3}){0,4}""#;
    let scalar = prop_oneof![
        8 => string,
        8 => r"-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?",
        4 => "true|false|null",
        1 => r#""(\\u[dD][89a-f]00){1,2}""#,
    ];
    scalar.prop_recursive(5, 40, 5, move |inner| {
        let padded = ("[ \t\r\n]{0,2}", inner, "[ \n]?").prop_map(|(a, b, c)| a + &b + &c).boxed();
        let key = prop_oneof![string, r#""[ab]" ?"#];
        let member = (key, padded.clone()).prop_map(|(key, value)| format!("{key}:{value}"));
        prop_oneof![
            prop::collection::vec(padded, 0..5).prop_map(|all| format!("[{}]", all.join(","))),
            prop::collection::vec(member, 0..5).prop_map(|all| format!("{{{}}}", all.join(","))),
        ]
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn json_reads_as_in_serde_json(text in json_text()) {
        agrees_with_serde_json(&text)?;
    }

    #[test]
    fn damaged_json_reads_as_in_serde_json(
        text in json_text(),
        place in any::<prop::sample::Index>(),
        removed in 0..3usize,
        inserted in r#"[\x00\x1f\x0c\n "\\,:\[\]{}0-9eE+./ué-]{0,2}"#,
    ) {
        let mut chars: Vec<char> = text.chars().collect();
        let start = place.index(chars.len());
        chars.splice(start..chars.len().min(start + removed), inserted.chars());
        agrees_with_serde_json(&String::from_iter(chars))?;
    }

    #[test]
    fn strings_are_written_as_by_serde_json(text in r#"[\x00-\x23\\a-cé😀\x7f]{0,24}|[a-c]{0,20}["\\\x1fé]?[a-c]{0,20}"#) {
        let mut out = Vec::new();
        write_string(&mut out, &text);
        prop_assert_eq!(out, serde_json::to_vec(&text).unwrap());
    }
}

#[test]
fn every_character_reads_as_in_serde_json_at_every_place_in_a_word() {
    for c in (0..=0x17f).filter_map(char::from_u32) {
        for before in (1..18).chain(30..35).chain(46..51) {
            let letters = "x".repeat(before);
            let digits = "1".repeat(before);
            agrees_with_serde_json(&format!("[\"{letters}{c}yyyyyyyy\"]")).unwrap();
            agrees_with_serde_json(&format!("[{digits}{c}2        ]")).unwrap();
            agrees_with_serde_json(&format!("[-0.{digits}{c}2]")).unwrap();
        }
    }
}

#[test]
fn a_text_with_no_spaces_is_compact_only_if_no_key_repeats() {
    for (text, compact) in [
        (r#"{"a":[],"b":{},"c":[1,{"d":"e"}]}"#, r#"{"a":[],"b":{},"c":[1,{"d":"e"}]}"#),
        (r#"[{"ab":1,"cb":2,"ab":3}]"#, r#"[{"ab":3,"cb":2}]"#),
        (r#"[[ ],{"a":1 },"\u0041"]"#, r#"[[],{"a":1},"A"]"#),
    ] {
        let arena = Bump::new();
        assert_eq!(Document::embedded(text, &arena).unwrap().compact(&arena), compact);
    }
}

#[test]
fn nesting_of_128_and_numbers_beyond_a_double_are_accepted() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(scan(&nested(128), &mut Vec::new()), Ok(()));
    assert_eq!(scan(&nested(129), &mut Vec::new()), Err(ScanError::TooDeep(128)));
    assert_eq!(scan("1e999", &mut Vec::new()), Ok(()));
}
