//! The second try for a message that is not strict JSON.

use super::token::{self, skip_blank};
use crate::json::write_string;
use crate::value::Decimal;

/// `text` with comments and trailing commas dropped, single quotes doubled, Python's constants
/// respelled, `12.`, `.5` and `+3` made JSON, and `NaN` and infinities made null. What is still wrong is left for the scanner.
pub(crate) fn repair(text: &str) -> String {
    String::from_utf8(repair_until(text, usize::MAX).0).unwrap_or_default()
}

/// Where in `text` the token starts that is at `offset` once it is repaired.
pub(crate) fn origin(text: &str, offset: usize) -> usize {
    repair_until(text, offset).1
}

fn repair_until(text: &str, offset: usize) -> (Vec<u8>, usize) {
    let mut out = Vec::with_capacity(text.len().min(offset) + text.len() / 16);
    let mut rest = skip_blank(text);
    while let Some(first) = rest.chars().next() {
        let after = if let Ok((after, word)) = token::word(rest) {
            match respelled(word) {
                Some(constant) => out.extend(constant.bytes()),
                None => write_word(&mut out, word),
            }
            // Two words must not become one.
            if !after.starts_with([',', ']', '}']) {
                out.push(b' ');
            }
            after
        } else if let Ok((after, string)) = token::string(rest) {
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
            // Nothing mends this, so the rest stays as it is.
            let into_rest = offset.saturating_sub(out.len()).min(rest.len());
            out.extend(rest.bytes());
            return (out, text.len() - rest.len() + into_rest);
        };
        if out.len() > offset {
            break;
        }
        rest = skip_blank(after);
    }
    (out, text.len() - rest.len())
}

/// Gives a number a digit on each side of its point, and no plus sign.
fn write_word(out: &mut Vec<u8>, word: &str) {
    if Decimal::parse(word).is_none() {
        return out.extend(word.bytes());
    }
    let mut rest = word.strip_prefix('+').unwrap_or(word);
    if let Some((whole, fraction)) = rest.split_once('.') {
        out.extend(whole.bytes());
        out.extend(if whole.ends_with(|c: char| c.is_ascii_digit()) { "." } else { "0." }.bytes());
        if !fraction.starts_with(|c: char| c.is_ascii_digit()) {
            out.push(b'0');
        }
        rest = fraction;
    }
    out.extend(rest.bytes());
}

/// JSON's word for one of the bare words that a message may hold.
pub fn respelled(word: &str) -> Option<&'static str> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let is_not_finite = ["nan", "inf", "infinity"].iter().any(|w| w.eq_ignore_ascii_case(unsigned));
    if is_not_finite { Some("null") } else { token::constant(word) }
}
