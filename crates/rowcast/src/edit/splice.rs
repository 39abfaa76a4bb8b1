//! Changes one member of an object in its text, and leaves the rest of that as it is.

use std::ops::Range;

use crate::syntax::relaxed::Reader;
use crate::syntax::tree::{Data, Member, Node, Unbound};
use crate::syntax::{Span, Text, token};

pub(super) fn range(span: Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(super) fn parse(text: &str) -> Option<Node> {
    let variable = |name: &str, _| Data::Unbound(Unbound { name: name.to_owned(), miscast: None });
    Reader::new(Text { file: 0, whole: text }, &variable).document(text).ok().map(|(_, node)| node)
}

/// The body of each mapping and transform policy.
pub(super) fn bodies(document: &Node) -> impl Iterator<Item = &Node> {
    let all =
        document.one_or_many().iter().filter_map(|it| it.get("mapping").or(it.get("transform")));
    all.filter(|body| body.is_object())
}

/// What stands before a place in its line, if that is only white space.
fn indent(text: &str, at: usize) -> Option<&str> {
    let before = &text[text[..at].rfind('\n')? + 1..at];
    before.trim().is_empty().then_some(before)
}

/// The place after the comma that follows a member, if one does.
fn after_comma(text: &str, member: &Member) -> Option<usize> {
    let rest = token::skip_blank(&text[member.value.span.end as usize..]).strip_prefix(',')?;
    Some(text.len() - rest.len())
}

/// Gives a key a value. A new one goes before the key `before`, or else last.
pub(super) fn set(text: &mut String, object: &Node, key: &str, value: &str, before: Option<&str>) {
    if let Some(member) = object.member(key) {
        return text.replace_range(range(member.value.span), value);
    }
    let new = format!("{}: {value}", quoted(key));
    if let Some(next) = before.and_then(|key| object.member(key)) {
        let at = next.key_span.start as usize;
        let gap = indent(text, at).map_or(" ".to_owned(), |indent| format!("\n{indent}"));
        return text.insert_str(at, &format!("{new},{gap}"));
    }
    let Some(last) = object.members().iter().max_by_key(|member| member.key_span) else {
        return text.insert_str(object.span.start as usize + 1, &new);
    };
    let end = last.value.span.end as usize;
    let Some(indent) = indent(text, last.key_span.start as usize).map(str::to_owned) else {
        return text.insert_str(end, &format!(", {new}"));
    };
    // A comment at the end of the line stays with the member that it is about.
    let comma = after_comma(text, last);
    let from = comma.unwrap_or(end);
    let line = text[from..].split('\n').next().unwrap_or_default();
    let at = if token::skip_blank(line).is_empty() { from + line.len() } else { from };
    text.insert_str(at, &format!("\n{indent}{new}{}", if comma.is_some() { "," } else { "" }));
    if comma.is_none() {
        text.insert(end, ',');
    }
}

pub(super) fn remove(text: &mut String, object: &Node, key: &str) {
    let Some(member) = object.member(key) else { return };
    let comma = after_comma(text, member);
    let mut start = member.key_span.start as usize;
    let mut end = comma.unwrap_or(member.value.span.end as usize);
    let after = &text[end..];
    let spaces = after.len() - after.trim_start_matches([' ', '\t']).len();
    match indent(text, start) {
        Some(indent) if after[spaces..].starts_with('\n') => {
            start -= indent.len();
            end += spaces + 1;
        }
        _ if comma.is_some() => end += spaces,
        Some(_) => {}
        None => start = text[..start].trim_end_matches(' ').len(),
    }
    let earlier = object.members().iter().filter(|other| other.key_span < member.key_span);
    let last_comma =
        earlier.max_by_key(|other| other.key_span).and_then(|other| after_comma(text, other));
    text.replace_range(start..end, "");
    if let Some(after) = last_comma.filter(|_| comma.is_none()) {
        text.remove(after - 1);
    }
}
