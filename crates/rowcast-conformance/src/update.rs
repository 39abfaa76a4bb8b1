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
    let mut text = String::new();
    let mut copied = 0;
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
    members.retain(|(key, _)| !matches!(key.as_str(), "rows" | "rejects" | "blobs"));
    let rows =
        if rows.is_empty() { "[]".to_owned() } else { format!("[{}\n{indent}  ]", rows.join(",")) };
    members.push(("rows".to_owned(), rows));
    if !rejects.is_empty() {
        members.push(("rejects".to_owned(), Value::from(rejects).to_string()));
    }
    if case.blobs.is_some() {
        members.push(("blobs".to_owned(), Value::Object(blobs.collect()).to_string()));
    }
    let lines: Vec<_> =
        members.iter().map(|(key, json)| format!("\n{indent}  \"{key}\": {json}")).collect();
    Ok(format!("{{{}\n{indent}}}", lines.join(",")))
}

/// A printed row, with each expected pattern that still matches in its cell's place.
fn with_patterns(expected: &Record, line: &str) -> String {
    let found = serde_json::from_str::<Record>(line).map(|found| found.row).unwrap_or_default();
    let mut line = line.to_owned();
    for (name, pattern) in &expected.row {
        let key = Value::from(name.as_str());
        if pattern.is_object()
            && let Some(cell) = found.get(name)
            && compare::is_match(pattern, cell)
            && let Some((before, after)) = line.rsplit_once(&format!("{key}:{cell}"))
        {
            line = format!("{before}{key}:{pattern}{after}");
        }
    }
    line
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
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                members.push((key, value.get().to_owned()));
            }
            Ok(members)
        }
    }
    serde_json::Deserializer::from_str(text).deserialize_map(InOrder)
}
