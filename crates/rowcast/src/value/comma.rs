//! Numbers that are written with a decimal comma.

use bumpalo::Bump;

use super::{Decimal, Fault, Raw};

const GROUPERS: [char; 7] = ['.', '\'', '’', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];

/// The number that a string such as `1.234,5` spells. A word, and any other value, stays as it is.
pub(crate) fn pointed<'a>(raw: Raw<'a>, arena: &'a Bump) -> Result<Raw<'a>, Fault> {
    let Raw::Text(text) = raw else { return Ok(raw) };
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_whole = |c: char| c.is_ascii_digit() || GROUPERS.contains(&c);
    let (whole, rest) =
        unsigned.split_at(unsigned.find(|c| !is_whole(c)).unwrap_or(unsigned.len()));
    let sign = &text[..text.len() - unsigned.len()];
    let plain = [sign, &whole.replace(GROUPERS, ""), &rest.replacen(',', ".", 1)].concat();
    if Decimal::parse(&plain).is_some() && is_in_threes(whole) {
        Ok(Raw::Text(arena.alloc_str(&plain)))
    } else if Decimal::parse(&text.replace(GROUPERS, "").replace(',', "")).is_some() {
        Err(Fault::NotDecimalComma)
    } else {
        Ok(raw)
    }
}

/// `0.500` is not: it is likelier a half than five hundred.
fn is_in_threes(whole: &str) -> bool {
    let Some(grouper) = whole.chars().find(|c| GROUPERS.contains(c)) else { return true };
    let mut groups = whole.split(grouper);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group))
}
