//! No policy text and no message panics, and what comes out is well formed.

#![cfg(test)]

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rowcast::{Context, Plan, Timestamp, internal};

const POLICIES: &[&str] = &[
    r#"[{"mapping": {"id": "p", "dbms": "bring [d]:[a][0] 'x'", "table": "bring [r][*][k]", "readings": "r", "source": {"bring": "[d]", "default": "s"},
        "import": {"o": "q"}, "params": [["[v]", 1], ["[k]", "2"]], "condition": "if not ([k] == z or [v] < -5.int)",
        "script": ["x = [d] + 'y'", "if [o] then streaming data change policy o"],
        "schema": {"t": {"type": "timestamp", "default": "now()", "apply": "epoch_to_datetime"}, "day": {"type": "date", "bring": "[t]", "optional": true},
          "v": [{"type": "float", "table": "a", "bring": "params.0"}, {"type": "varchar(3)", "default": "params.1", "script": "n = incr !n 2"}],
          "f": {"type": "blob", "root": true, "apply": "base64decoding", "extension": "bin", "default": null}, "*": {"bring": ["*", "a"]}}}},
       {"mapping": {"id": "q", "schema": {"u": {"type": "uuid", "default": null}, "c": {"type": "time", "bring": "[t]", "default": "08:00"},
          "i": {"type": "blob", "apply": "opencv", "extension": "png", "optional": true}, "v": {"type": "int", "default": 0}, "*": {"bring": ["a"], "root": true}}}}]"#,
    r#"{"transform": {"id": "t", "dbms": "d", "table": "re.group(1)", "column": "re.group(3)", "re_match": "^([a-z]*)(\\d*)\\.?(.*)$",
        "schema": {"id": {"type": "int", "value": "re.group(2)", "default": 0}}}}"#,
    "# comment\nset db = \"farm\"\nif not !t then t = !db + x\n<p = {'mapping': {'id': 'p', \
     'dbms': !db,\n 'table': !t, 'schema': {}}}>\nset policy p [mapping][schema][v] = {\"type\": \
     \"bool\"} and [mapping][script] + \"x = 1\"\nblockchain insert where policy = !p\nprocess \
     !t/x.al\n<do run msg client where broker = local and topic = (name = a/# and policy = p) and \
     topic = (name = * dbms = d dynamic = true\ncolumn.v.float = bring [r][][v] and column.k = \
     (type = \"bring [k]\" and value = \"[d]\" and optional = true))>",
];

const MESSAGES: &[&str] = &[
    r#"{"d": "plant", "f": "aGF5", "a": "{\"b\": 1}", "r": [{"k": "a", "v": "1.5", "t": 1773129600.5, "V": {"é": [1]}}, {"k": "b", "t": "10 Mar 2026 8:00 PM +01:00"}]}"#,
    r#"[{"o": 1, "d": "x", "r": {"k": "c", "i": [[[1, 2, 3]]], "v": 4e1, "t": "2026-03-10T08:00:00.045Z", "u": "{00112233-4455-6677-8899-aabbccddeeff}"}}, 7]"#,
    "{'pump1.flow': NaN, 'pump1.a': {'b': None}, 'd': '\\ud83d\\ude00', 'v': True, // note\n}",
];

const PIECES: &[&str] = &[
    "",
    "\"",
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "<",
    ">",
    ",",
    ":",
    "=",
    "!",
    "#",
    "\n",
    "\r",
    " ",
    "\0",
    "é",
    "\u{2003}",
    "😀",
    "*",
    "[]",
    "[*]",
    "null",
    "0",
    "-",
    ".",
    "e",
    "99999999999999999999",
    "1e999",
    "\\u00e9",
    "\\ud800",
    "\\n",
    " and ",
    "params.9",
    "!x.int",
    "now()",
    "{}",
    "+",
    "$",
];

/// One of `seeds`, with a few stretches replaced.
fn mutated(seeds: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((any::<Index>(), 0..5_usize, select(PIECES)), 0..4);
    (select(seeds), edits).prop_map(|(seed, edits)| {
        let mut bytes = seed.as_bytes().to_vec();
        for (at, length, piece) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), piece.bytes());
        }
        bytes
    })
}

/// Gives the number of rows.
fn exercise(policy: &[u8], message: &[u8]) -> usize {
    let compiled = Plan::compile(policy);
    for diagnostic in compiled.as_ref().map_or_else(|error| error.diagnostics(), Plan::warnings) {
        assert!(
            diagnostic.location().is_some_and(|at| at.text().get(at.span()).is_some()),
            "{diagnostic}"
        );
    }
    let Ok(plan) = compiled else { return 0 };
    assert!(!internal::outlines(&plan).is_empty());
    let mut results = [false, true].map(|is_traced| {
        let mut mapper = plan.mapper();
        if is_traced {
            internal::MapperExt::trace(&mut mapper);
        }
        let outcomes = mapper.map(message, &Context::at(Timestamp::from_micros(0)));
        outcomes
            .map(|outcome| {
                outcome
                    .map(|row| (row.to_string(), row.cells().len()))
                    .map_err(|reject| reject.to_string())
            })
            .collect::<Vec<_>>()
    });
    // Tracing takes the general rules for every cell, so this also checks the quick ones.
    assert_eq!(results[0], results[1]);
    results[0].retain(Result::is_ok);
    for (json, cells) in results[0].iter().flatten() {
        assert_eq!(
            serde_json::from_str::<serde_json::Map<_, _>>(json).unwrap().len(),
            *cells,
            "{json}"
        );
    }
    results[0].len()
}

#[test]
fn the_seeds_reach_rows() {
    for policy in POLICIES {
        assert!(
            MESSAGES
                .iter()
                .map(|message| exercise(policy.as_bytes(), message.as_bytes()))
                .sum::<usize>()
                > 0,
            "{policy}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn no_damaged_policy_panics(policy in mutated(POLICIES), message in select(MESSAGES)) {
        exercise(&policy, message.as_bytes());
    }

    #[test]
    fn no_damaged_message_panics(policy in select(POLICIES), message in mutated(MESSAGES)) {
        exercise(policy.as_bytes(), &message);
    }

    #[test]
    fn no_bytes_panic(bytes in prop_oneof![any::<Vec<u8>>(), prop::collection::vec(select(PIECES), 0..12).prop_map(|p| p.concat().into_bytes())]) {
        exercise(&bytes, b"{}");
        exercise(POLICIES[0].as_bytes(), &bytes);
    }
}
