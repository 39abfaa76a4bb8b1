//! Samples as a case of `rowcast test`.

use std::sync::Arc;

use rowcast::decode::{Format, Label, Labelled, Recorded};
use rowcast::{Context, Plan, Timestamp};
use serde_json::Value;

/// A case file in which some messages give what they give now. `policy_file` is from its folder.
pub fn case_file(name: &str, policy_file: &str, plan: &Plan, samples: &[Arc<Recorded>]) -> String {
    let mut lines = Vec::new();
    let mut rows = Vec::new();
    let mut rejects = Vec::new();
    let mut note = |mapped: rowcast::Mapped<'_>| {
        for outcome in mapped.outcomes {
            match outcome {
                Ok(row) => row.write_record(rows.push_mut(Vec::new())),
                Err(reject) => rejects.push(reject.code()),
            }
        }
    };
    let mut session = plan.session();
    for sample in samples {
        // From its line, since that is what the case will give the policy.
        let line = lines.push_mut(Vec::new());
        sample.write_line(line);
        session.push(
            line.trim_ascii_end(),
            Format::Recording,
            &Context::at(sample.received),
            &mut note,
        );
    }
    session.finish(&mut note);
    let list = |items: &[Vec<u8>]| {
        let items = items
            .iter()
            .map(|item| format!("\n      {}", String::from_utf8_lossy(item.trim_ascii_end())));
        format!("[{}\n    ]", Vec::from_iter(items).join(","))
    };
    let rejects = if rejects.is_empty() {
        String::new()
    } else {
        format!(",\n    \"rejects\": {}", Value::from(rejects))
    };
    format!(
        "[\n  {{\n    \"name\": {},\n    \"policy_file\": {},\n    \"options\": {{\"input_format\": \"mqtt\"}},\n    \
         \"input\": {},\n    \"rows\": {}{rejects}\n  }}\n]\n",
        Value::from(name),
        Value::from(policy_file),
        list(&lines),
        list(&rows),
    )
}

/// The messages of a text with one in each line, or of a recording.
pub fn messages_in<'t>(lines: impl Iterator<Item = &'t str>, now: Timestamp) -> Vec<Arc<Recorded>> {
    let label = Label::default();
    let message = |line: &str| {
        Recorded::new(
            Labelled { bytes: line.as_bytes(), label: &label, offset: 0 },
            &Context::at(now),
        )
    };
    lines
        .filter(|line| !line.trim().is_empty())
        .filter_map(|line| message(line).ok())
        .map(Arc::new)
        .collect()
}

/// The input of all cases of a file.
pub fn inputs_of(file: &[u8], now: Timestamp) -> Vec<Arc<Recorded>> {
    #[derive(serde::Deserialize)]
    struct Case<'t> {
        #[serde(default, borrow)]
        input: Vec<&'t serde_json::value::RawValue>,
    }
    let cases: Vec<Case<'_>> = serde_json::from_slice(file).unwrap_or_default();
    messages_in(cases.iter().flat_map(|case| &case.input).map(|raw| raw.get()), now)
}
