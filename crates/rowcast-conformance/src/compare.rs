//! Compares what a program gave with what a case expects.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use serde_json::Value;

use crate::case::{Case, Record};
use crate::program::{Observed, Reported};

const RELATIVE_TOLERANCE: f64 = 1e-12;

/// A line for each way in which the case fails. None if it passes.
pub fn differences(case: &Case, observed: &Observed) -> Vec<String> {
    let mut lines = Vec::from_iter(observed.fault.clone());
    let errors = observed.of_severity("error");
    if case.errors.is_empty() && !errors.is_empty() {
        return errors
            .iter()
            .map(|error| format!("unexpected error[{}]: {}", error.code, error.message))
            .collect();
    }
    for (severity, expected) in [("error", &case.errors), ("warning", &case.warnings)] {
        let found = codes(&observed.of_severity(severity));
        let missing = expected.iter().filter(|code| !found.contains(code));
        lines.extend(missing.map(|code| format!("expected the {severity} {code}, got {found:?}")));
    }
    let rejects = observed.of_severity("reject");
    if codes(&rejects) != case.rejects {
        lines.push(format!("rejects: expected {:?}, got {:?}", case.rejects, codes(&rejects)));
        lines.extend(rejects.iter().map(|reject| format!("  {}: {}", reject.code, reject.message)));
    }
    rows(case, observed, &mut lines);
    blobs(case, observed, &mut lines);
    let status = if case.errors.is_empty() { i32::from(!case.rejects.is_empty()) } else { 2 };
    if observed.status != Some(status) && (lines.is_empty() || observed.status.is_none()) {
        let found = observed.status.map_or("none".to_owned(), |status| status.to_string());
        lines.push(format!("exit status: expected {status}, got {found}"));
    }
    lines
}

pub(crate) fn codes(reported: &[&Reported]) -> Vec<String> {
    reported.iter().map(|reported| reported.code.clone()).collect()
}

fn rows(case: &Case, observed: &Observed, lines: &mut Vec<String>) {
    for index in 0..case.rows.len().max(observed.lines.len()) {
        let number = index + 1;
        match (case.rows.get(index), observed.lines.get(index)) {
            (Some(expected), Some(line)) => {
                lines.extend(row(expected, line).iter().map(|cell| format!("row {number}, {cell}")))
            }
            (Some(expected), None) => lines
                .push(format!("row {number} is missing: {}", Value::from(expected.row.clone()))),
            (None, Some(line)) => lines.push(format!("row {number} is not expected: {line}")),
            (None, None) => {}
        }
    }
}

/// The cells in which a printed row differs.
pub(crate) fn row(expected: &Record, line: &str) -> Vec<String> {
    let Ok(found) = serde_json::from_str::<Record>(line) else {
        return vec![format!("which is no row: {line}")];
    };
    let outside = [
        ("dbms", &expected.dbms, &found.dbms),
        ("table", &expected.table, &found.table),
        ("source", &expected.source, &found.source),
    ];
    let outside =
        outside.map(|(name, expected, found)| (name.to_owned(), expected.as_ref(), found.as_ref()));
    let names: BTreeSet<_> = expected.row.keys().chain(found.row.keys()).collect();
    let inside = names
        .into_iter()
        .map(|name| (format!("column `{name}`"), expected.row.get(name), found.row.get(name)));
    let difference = |(name, expected, found): (String, Option<&Value>, Option<&Value>)| {
        let expected = expected.unwrap_or(&Value::Null);
        let found = found.unwrap_or(&Value::Null);
        (!is_match(expected, found)).then(|| format!("{name}: expected {expected}, got {found}"))
    };
    outside.into_iter().chain(inside).filter_map(difference).collect()
}

pub(crate) fn is_match(expected: &Value, found: &Value) -> bool {
    if let Some(pattern) = expected.get("matches").and_then(Value::as_str) {
        let whole = regex::Regex::new(&format!(r"\A(?:{pattern})\z"));
        return whole.is_ok_and(|whole| found.as_str().is_some_and(|text| whole.is_match(text)));
    }
    match (expected.as_f64(), found.as_f64()) {
        (Some(a), Some(b)) if expected.is_f64() && found.is_f64() => {
            (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs())
        }
        _ => expected == found,
    }
}

fn blobs(case: &Case, observed: &Observed, lines: &mut Vec<String>) {
    for (name, bytes) in &observed.blobs {
        let md5 = format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()));
        if name.split('.').next() != Some(&md5) {
            lines.push(format!("blob {name} is not named by its MD5"));
        }
    }
    let Some(expected) = &case.blobs else { return };
    for name in expected.keys().chain(observed.blobs.keys()).collect::<BTreeSet<_>>() {
        match (expected.get(name), observed.blobs.get(name)) {
            (None, _) => lines.push(format!("blob {name} is not expected")),
            (_, None) => lines.push(format!("blob {name} is missing")),
            (Some(text), bytes) if STANDARD.decode(text).ok().as_ref() != bytes => {
                lines.push(format!("blob {name} has other bytes"))
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::is_match;

    #[test]
    fn integers_differ_from_floats_and_patterns_match_whole() {
        assert!(
            is_match(&json!(0.3), &json!(0.1 + 0.2))
                && !is_match(&json!(0.3), &json!(0.300_000_001))
        );
        assert!(!is_match(&json!(7), &json!(7.0)) && !is_match(&json!(1), &json!(true)));
        assert!(!is_match(&json!(9_007_199_254_740_993_i64), &json!(9_007_199_254_740_992_i64)));
        assert!(
            is_match(&json!({"matches": "a|b+"}), &json!("bb"))
                && !is_match(&json!({"matches": "a|b+"}), &json!("ab"))
        );
    }
}
