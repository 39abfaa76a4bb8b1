//! Finds where reading resumes after a broken value.

use super::between::LOOK_AHEAD;
use super::{Frame, FrameKind, List, Phase, Splitter, line_end};

/// A search for the line at which reading resumes.
#[derive(Clone, Copy)]
pub(super) struct Broken {
    pub searched: usize,
    /// Where the value broke. `None` if the input ended first.
    at: Option<usize>,
    fault: Option<&'static str>,
}

impl Splitter {
    pub(super) fn broken(
        &mut self,
        at: Option<usize>,
        fault: Option<&'static str>,
    ) -> Option<Frame> {
        let searched =
            if self.dropped.is_some() { at.unwrap_or(self.window.rest().len()) } else { 0 };
        self.phase = Phase::Broken(Broken { searched, at, fault });
        None
    }

    /// Ends a broken frame before the line at which reading resumes.
    pub(super) fn recover(&mut self, mut broken: Broken) -> Option<Frame> {
        let rest = self.window.rest();
        let is_all = self.window.is_at_end;
        let (length, is_unfinished, stays_in_list) = loop {
            let end = line_end(&rest[broken.searched..]).map(|length| broken.searched + length);
            let next = end.and_then(|end| next_line(&rest[end..]));
            let is_one_line = !self.place.spans_lines;
            let (end, (start, indent, first)) = match (end, next) {
                (Some(end), Some(next)) => (end, next),
                (Some(end), None)
                    if is_one_line
                        && self.place.list.is_none()
                        && !matches!(rest[0], b'{' | b'[') =>
                {
                    break (end, false, false);
                }
                (Some(end), None) if is_all && is_one_line && broken.at.is_some() => {
                    break (end, false, false);
                }
                _ if is_all => break (rest.trim_ascii_end().len(), true, false),
                _ => {
                    broken.searched = end.unwrap_or(rest.len());
                    self.phase = Phase::Broken(broken);
                    return None;
                }
            };
            if let Some(List { indent: Some(list_indent), .. }) = self.place.list
                && (first == b'{' && indent == list_indent
                    || first == b']' && indent < list_indent.max(1))
            {
                break (end, false, true);
            }
            if is_one_line
                && !looks_pretty(&rest[..end], broken.at, indent > self.place.column, first)
            {
                break (end, false, false);
            }
            self.place.spans_lines = true;
            if indent == 0 && matches!(first, b'{' | b'[') {
                break (end, false, false);
            }
            broken.searched = end + start;
        };
        if let Some(list) = self.place.list.take() {
            self.place.list = stays_in_list.then_some(List { wants_comma: false, ..list });
            self.place.owes_bracket = !stays_in_list;
        }
        Some(self.cut(
            length,
            broken.fault.map_or(FrameKind::Value, |fault| FrameKind::Fault(fault.into())),
            is_unfinished,
        ))
    }
}

/// Of the first line in `text` that is not blank: where its text starts, its indent, and that byte.
fn next_line(text: &[u8]) -> Option<(usize, usize, u8)> {
    let is_text =
        |(at, byte): (usize, &u8)| at == LOOK_AHEAD || !byte.is_ascii_whitespace() && *byte != 0;
    let start = text.iter().enumerate().position(is_text)?;
    let indent = text[..start].iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    Some((start, indent, text[start]))
}

/// Whether a broken value goes on in the next line, which starts with `next`.
fn looks_pretty(first_line: &[u8], broken_at: Option<usize>, is_indented: bool, next: u8) -> bool {
    let is_sound_so_far = broken_at.is_none_or(|at| at > first_line.len());
    match (first_line.trim_ascii_end(), next) {
        ([b'{' | b'[', .., b'['] | [b'['], b'{' | b'[') => is_indented && is_sound_so_far,
        (_, b'{' | b'[') => false,
        ([b'{' | b'['], _) => true,
        ([b'{' | b'[', ..], _) => is_indented && (is_sound_so_far || matches!(next, b'"' | b'\'')),
        _ => false,
    }
}
