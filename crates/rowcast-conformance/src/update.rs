//! Writes what a program gave into a case file, as what its cases expect.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::case::{Case, CaseFile, Record};
use crate::compare;
use crate::program::Observed;

/// The file's text with the rows, rejects and blobs of some cases, given by index and in order,
/// replaced. All else stays as it is written.
///
/// # Errors
/// If a case is not a JSON object.
pub fn updated(file: &CaseFile, results: &[(usize, Observed)]) -> serde_json::Result<String> {
    let (mut text, mut copied) = (String::new(), 0);
    for (index, observed) in results.iter().filter(|(_, observed)| observed.has_mapped()) {
        let case = &file.cases[*index];
        let line = file.text[..case.span.start].rsplit('\n').next().unwrap_or_default();
        let indent = &line[..line.len() - line.trim_start().len()];
        text.push_str(&file.text[copied..case.span.start]);
        text.push_str(&rewritten(case, &file.text[case.span.clone()], observed, indent)?);
        copied = case.span.end;
    }
    Ok(text + &file.text[copied..])
}

fn rewritten(
    case: &Case,
    text: &str,
    observed: &Observed,
    indent: &str,
) -> serde_json::Result<String> {
    let mut members = members(text)?;
    let old_rows =
        members.iter().find(|(key, _)| key == "rows").map_or("[]", |(_, rows)| rows.as_str());
    let old_rows: Vec<&RawValue> = serde_json::from_str(old_rows)?;
    let row = |(index, line): (usize, &String)| match case.rows.get(index).zip(old_rows.get(index))
    {
        Some((expected, written)) if compare::row(expected, line).is_empty() => {
            format!("\n{indent}    {written}")
        }
        Some((expected, _)) => format!("\n{indent}    {}", with_patterns(expected, line)),
        None => format!("\n{indent}    {line}"),
    };
    let rows: Vec<_> = observed.lines.iter().enumerate().map(row).collect();
    let rejects = compare::codes(&observed.of_severity("reject"));
    let blobs = observed
        .blobs
        .iter()
        .map(|(name, bytes)| (name.clone(), Value::from(STANDARD.encode(bytes))));
    let fresh = [
        (
            "rows",
            Some(if rows.is_empty() {
                "[]".to_owned()
            } else {
                format!("[{}\n{indent}  ]", rows.join(","))
            }),
        ),
        ("rejects", (!rejects.is_empty()).then(|| Value::from(rejects).to_string())),
        ("blobs", case.blobs.is_some().then(|| Value::Object(blobs.collect()).to_string())),
    ];
    members.retain(|(key, _)| fresh.iter().all(|(replaced, _)| key != replaced));
    members.extend(fresh.into_iter().filter_map(|(key, json)| Some((key.to_owned(), json?))));
    let lines: Vec<_> =
        members.iter().map(|(key, json)| format!("\n{indent}  \"{key}\": {json}")).collect();
    Ok(format!("{{{}\n{indent}}}", lines.join(",")))
}

/// A printed row, with each expected pattern that still matches in its cell's place.
fn with_patterns(expected: &Record, line: &str) -> String {
    let found = serde_json::from_str::<Record>(line).map(|found| found.row).unwrap_or_default();
    let patterns = expected.row.iter().filter(|(_, pattern)| pattern.is_object());
    patterns.fold(line.to_owned(), |line, (name, pattern)| {
        let (key, cell) = (
            Value::from(name.as_str()),
            found.get(name).filter(|cell| compare::is_match(pattern, cell)),
        );
        match cell.and_then(|cell| line.rsplit_once(&format!("{key}:{cell}"))) {
            Some((before, after)) => format!("{before}{key}:{pattern}{after}"),
            None => line,
        }
    })
}

/// An object's keys in order, each with its value as it is written.
fn members(text: &str) -> serde_json::Result<Vec<(String, String)>> {
    struct InOrder;
    impl<'de> Visitor<'de> for InOrder {
        type Value = Vec<(String, String)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a case")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let next = || map.next_entry::<String, &RawValue>().transpose();
            std::iter::from_fn(next)
                .map(|member| member.map(|(key, value)| (key, value.get().to_owned())))
                .collect()
        }
    }
    serde_json::Deserializer::from_str(text).deserialize_map(InOrder)
}
