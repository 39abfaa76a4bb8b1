//! The second try for a message that is not strict JSON.

use super::token::{self, skip_blank};
use crate::json::write_string;

/// `text` with comments and trailing commas dropped, single quotes doubled, Python's constants
/// respelled, and `NaN` and infinities made null. What is still wrong is left for the scanner.
pub(crate) fn repair(text: &str) -> Option<String> {
    let mut out = Vec::with_capacity(text.len());
    let mut rest = skip_blank(text);
    while let Some(first) = rest.chars().next() {
        rest = if let Ok((after, word)) = token::word(rest) {
            out.extend(respelled(word).unwrap_or(word).bytes());
            // Two words must not become one.
            out.push(b' ');
            after
        } else if matches!(first, '"' | '\'') {
            let (after, string) = token::string(rest).ok()?;
            write_string(&mut out, &string);
            after
        } else if matches!(first, '{' | '}' | '[' | ']' | ':' | ',') {
            let after = skip_blank(&rest[1..]);
            let follows_value = !matches!(out.last(), Some(b'{' | b'[' | b','));
            if !(first == ',' && follows_value && after.starts_with(['}', ']'])) {
                out.push(first as u8);
            }
            after
        } else {
            return None;
        };
        rest = skip_blank(rest);
    }
    String::from_utf8(out).ok()
}

/// JSON's word for one of the bare words that a message may hold.
pub fn respelled(word: &str) -> Option<&'static str> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let is_not_finite = ["nan", "inf", "infinity"].iter().any(|w| w.eq_ignore_ascii_case(unsigned));
    if is_not_finite { Some("null") } else { token::constant(word) }
}
