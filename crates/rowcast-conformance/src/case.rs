//! The case format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// A policy, some messages, and what must come of them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// A sentence that says what holds.
    pub name: String,
    #[serde(default, rename = "spec")]
    _spec: Option<Value>,
    pub(crate) policy: Option<Box<RawValue>>,
    pub(crate) policy_file: Option<PathBuf>,
    #[serde(default)]
    pub(crate) input: Vec<Box<RawValue>>,
    pub(crate) input_file: Option<PathBuf>,
    /// Those beside the policy, by their names.
    #[serde(default)]
    pub(crate) files: BTreeMap<PathBuf, String>,
    #[serde(default)]
    pub(crate) options: Options,
    #[serde(default)]
    pub(crate) rows: Vec<Record>,
    #[serde(default)]
    pub(crate) rejects: Vec<String>,
    #[serde(default)]
    pub(crate) errors: Vec<String>,
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    pub(crate) blobs: Option<BTreeMap<String, String>>,
    /// Where the case stands in its file's text.
    #[serde(skip)]
    pub(crate) span: Range<usize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    pub dbms: Option<String>,
    pub table: Option<String>,
    pub topic: Option<String>,
    pub input_format: Option<String>,
    pub now: Option<String>,
    #[serde(default)]
    pub vars: Map<String, Value>,
}

/// A row as `map` prints it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub dbms: Option<Value>,
    pub table: Option<Value>,
    pub source: Option<Value>,
    pub row: Map<String, Value>,
}

/// A file of cases.
#[derive(Debug)]
pub struct CaseFile {
    pub(crate) text: String,
    /// Its cases, in order.
    pub cases: Vec<Case>,
}

/// Whether a file that was found in a folder is meant to hold cases, even if it is broken.
pub fn is_case_file(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let has_key = |key: &str| {
        text.match_indices(key).any(|(at, _)| text[at + key.len()..].trim_start().starts_with(':'))
    };
    let is_list = text.trim_start_matches('\u{feff}').trim_start().starts_with('[');
    let is_policy = |value: &Value| value.get("mapping").or(value.get("transform")).is_some();
    let lists_policies =
        || serde_json::from_str::<Vec<Value>>(&text).is_ok_and(|list| list.iter().any(is_policy));
    is_list
        && has_key("\"name\"")
        && (has_key("\"policy\"") || has_key("\"policy_file\""))
        && !lists_policies()
}

impl CaseFile {
    /// Reads a list of cases.
    ///
    /// # Errors
    /// With a sentence that names the place and the fault.
    pub fn read(path: &Path) -> Result<Self, String> {
        let in_file = |fault: &dyn std::fmt::Display| format!("{}: {fault}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| in_file(&error))?;
        let json = text.trim_start_matches('\u{feff}');
        let mut cases: Vec<Case> = serde_json::from_str(json).map_err(|error| in_file(&error))?;
        let raw: Vec<&RawValue> = serde_json::from_str(json).map_err(|error| in_file(&error))?;
        for (case, raw) in cases.iter_mut().zip(raw) {
            let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
            case.span = start..start + raw.get().len();
            if case.policy.is_some() == case.policy_file.is_some()
                || case.input_file.is_some() && !case.input.is_empty()
            {
                let fault = "needs one of `policy` and `policy_file`, and at most one of `input` \
                             and `input_file`";
                return Err(in_file(&format!("the case \"{}\" {fault}", case.name)));
            }
            let is_inside =
                |name: &PathBuf| name.components().all(|part| matches!(part, Component::Normal(_)));
            if !case.files.keys().all(is_inside) {
                let fault = "names one of its `files` by a path that leaves the policy's folder";
                return Err(in_file(&format!("the case \"{}\" {fault}", case.name)));
            }
            for file in [&mut case.policy_file, &mut case.input_file].into_iter().flatten() {
                *file = path.with_file_name("").join(&file);
            }
        }
        Ok(Self { text, cases })
    }
}

/// A string's text, or any other value as JSON with no white space, with its numbers as they are spelled.
pub(crate) fn as_text(value: &RawValue) -> String {
    if let Ok(text) = serde_json::from_str(value.get()) {
        return text;
    }
    let mut compact = String::new();
    let mut is_quoted = false;
    let mut is_escaped = false;
    for c in value.get().chars() {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if is_quoted || !c.is_ascii_whitespace() {
            compact.push(c);
        }
    }
    compact
}
