//! Users' text, made safe to quote in a diagnostic or to print as JSON.

use std::fmt::{self, Display, Write};

pub use crate::json::write_string;
pub use crate::secret::{is_secret_name, without_passwords, without_secrets};

const SHOWN_CHARS: usize = 60;

/// `text` with each control character, and each that reorders a line, spelled as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            c if is_unprintable(c) => _ = write!(shown, "\\u{:04x}", u32::from(c)),
            c => shown.push(c),
        }
    }
    shown
}

/// Whether a terminal would act on `c` instead of showing it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of `text`, short and safe enough to quote in a sentence.
pub fn shorten(text: &str) -> String {
    shorten_to(text, SHOWN_CHARS)
}

/// At most `chars` characters of `text`, safe for a terminal, with `…` where it is cut.
pub fn shorten_to(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// Displays `part` between two texts, or nothing if there is none.
pub(crate) fn optional(before: &str, part: Option<impl Display>, after: &str) -> impl Display {
    fmt::from_fn(move |f| match &part {
        Some(part) => write!(f, "{before}{part}{after}"),
        None => Ok(()),
    })
}

/// The candidate that `wanted` is most likely a slip for.
pub fn nearest<T: AsRef<str>>(wanted: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(wanted, candidate.as_ref())?, candidate)))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// How far apart two names are, or `None` if one is no plausible slip for the other.
pub(crate) fn distance(a: &str, b: &str) -> Option<usize> {
    if a.len().max(b.len()) > 200 {
        return None;
    }
    let folded = |name: &str| -> String {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    };
    let a = folded(a);
    let b = folded(b);
    let shorter = a.chars().count().min(b.chars().count());
    let edits = strsim::osa_distance(&a, &b);
    if shorter > 0 && edits <= shorter / 3 {
        Some(edits)
    } else if shorter >= 3 && (a.contains(&b) || b.contains(&a)) {
        Some(100 + edits)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_punctuation_are_the_smallest_slips() {
        assert_eq!(nearest("device_id", ["devices", "DeviceID"]), Some("DeviceID"));
        assert_eq!(nearest("brnig", ["type", "bring"]), Some("bring"));
        assert_eq!(nearest("temp", ["rpm", "temperature"]), Some("temperature"));
        assert_eq!(nearest("v", ["w", "value"]), None);
    }

    #[test]
    fn quoted_text_cannot_drive_a_terminal() {
        assert_eq!(shorten("a\u{1b}[2J\n\u{202e}"), "a\\u001b[2J\\n\\u202e");
        assert_eq!(shorten(&"é".repeat(61)), "é".repeat(60) + "…");
    }
}
