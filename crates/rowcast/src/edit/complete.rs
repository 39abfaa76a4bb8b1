//! What may be typed at a place in a policy.

use std::ops::Range;

use super::tokens::{Quoted, scan};
use super::{form, pick};
use crate::decode::Format;
use crate::dialect::vocabulary;

const MOST: usize = 40;

/// Words, each of which may take the place of what has been typed of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completions {
    /// What has been typed.
    pub span: Range<usize>,
    /// Those that start with it come first.
    pub words: Vec<String>,
}

fn owned<'w>(words: impl IntoIterator<Item = &'w str>) -> Vec<String> {
    words.into_iter().map(str::to_owned).collect()
}

/// The words for a whole string.
fn names_for(string: &Quoted<'_>) -> Vec<String> {
    match (string.is_key, string.in_column(), string.keys) {
        (true, Some([]), _) => owned(vocabulary::column_attributes()),
        (true, Some(["apply"]), _) => owned(vocabulary::object_steps()),
        (true, None, []) => owned(["mapping", "transform"]),
        (true, None, [kind]) => owned(vocabulary::policy_attributes(*kind == "transform")),
        (true, ..) => Vec::new(),
        (false, Some(["type"]), _) => owned(form::type_names()),
        (false, Some(["apply"]), _) => owned(vocabulary::plain_steps()),
        (false, None, [_, "payload"] | [_, "payload", "format"]) => {
            owned(Format::NAMED.map(|(name, _)| name))
        }
        (false, _, [.., "timezone"]) => {
            owned(chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()))
        }
        (false, _, [.., attribute]) => owned(vocabulary::choices(attribute)),
        (false, _, []) => Vec::new(),
    }
}

/// Where the path or the name starts that a text ends in.
fn operand_start(code: &str) -> usize {
    let mut depth = 0;
    let mut start = 0;
    for (at, c) in code.char_indices() {
        match c {
            '[' => depth += 1,
            ']' => depth = 0,
            _ if depth == 0 && !c.is_alphanumeric() && !matches!(c, '_' | '@') => {
                start = at + c.len_utf8()
            }
            _ => {}
        }
    }
    start
}

/// For the place `caret`. `documents` are JSON samples, whose paths are offered.
pub fn completions(text: &str, caret: usize, documents: &[String]) -> Completions {
    let mut found = None;
    scan(text, |token| {
        let Ok(string) = token else { return };
        let spelled = &text[string.span.clone()];
        let is_closed = spelled.len() > 1 && spelled.ends_with(&spelled[..1]);
        let inside = string.span.start + 1..=string.span.end - usize::from(is_closed);
        if !inside.contains(&caret) || !text.is_char_boundary(caret) {
            return;
        }
        let start = *inside.start();
        found = Some(if string.holds_code(text) {
            let is_formula =
                string.keys.last().is_some_and(|key| ["compute", "where"].contains(key));
            let policies = form::forms(text).unwrap_or_default();
            let policy = policies.iter().position(|policy| policy.span.contains(&caret));
            let mut words = pick::paths(text, policy.unwrap_or(0), documents);
            if is_formula {
                let columns = policy.iter().flat_map(|&place| &policies[place].columns);
                words.extend(
                    columns
                        .filter(|it| it.name != "*" && !it.span.contains(&caret))
                        .map(|it| it.name.clone()),
                );
                words.extend(vocabulary::functions().map(|name| format!("{name}(")));
            }
            words.extend(owned(crate::syntax::bring::anchors()));
            (start + operand_start(&text[start..caret]), words)
        } else {
            (start, names_for(&string))
        });
    });
    let Some((start, mut words)) = found else { return Completions::default() };
    let typed = text[start..caret].to_lowercase();
    if words.iter().any(|word| word.to_lowercase() == typed) {
        words.clear();
    }
    words.retain(|word| word.to_lowercase().contains(&typed) && !word.contains(['"', '\\']));
    words.sort_by_key(|word| !word.to_lowercase().starts_with(&typed));
    words.truncate(MOST);
    Completions { span: start..caret, words }
}
