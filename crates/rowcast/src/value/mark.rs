//! Numbers as a locale writes them: with a decimal comma, or with their digits in groups.

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use serde::{Deserialize, Serialize};

use super::{Decimal, Fault, Raw, Value, spelled};

const GROUPERS: [char; 7] = ['.', '\'', '’', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];

/// What stands before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    /// `12.5`
    #[serde(rename = ".")]
    Point,
    /// `12,5`
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    /// The number that a string such as `1.234,5` or `1,234.5` spells. A word, and any other value,
    /// stays as it is.
    pub(crate) fn number<'a>(self, raw: Raw<'a>, arena: &'a Bump) -> Result<Raw<'a>, Fault> {
        let Raw::Text(text) = raw else { return Ok(raw) };
        match self {
            Self::Point => Ok(ungrouped(text.trim(), arena).map_or(raw, Raw::Text)),
            Self::Comma => Ok(pointed(text.trim(), arena)?.map_or(raw, Raw::Text)),
        }
    }

    /// The JSON number that a CSV cell is exactly, if it is one.
    pub(crate) fn exact_number<'a>(self, cell: &'a str, arena: &'a Bump) -> Option<&'a str> {
        let cell = cell.trim();
        let is_numeral = |c: char| c.is_ascii_digit() || ".,-+eE".contains(c);
        // Three points and no comma make an address.
        let is_address = || cell.matches('.').nth(2).is_some() && !cell.contains(',');
        if !cell.chars().all(is_numeral) || is_address() {
            return None;
        }
        let text = match self {
            Self::Point => ungrouped(cell, arena).unwrap_or(cell),
            Self::Comma => pointed(cell, arena).ok()??,
        };
        crate::json::is_number(text).map(|_| text)
    }

    /// A CSV cell in the type that `*` gives it.
    #[inline(never)]
    pub(crate) fn typed<'a>(self, cell: &'a str, arena: &'a Bump) -> Value<'a> {
        let is = |word| cell.trim_ascii().eq_ignore_ascii_case(word);
        match self.exact_number(cell, arena).map(spelled) {
            Some(number @ (Value::Int(_) | Value::Float(_))) => number,
            _ if is("true") || self == Self::Comma && cell == "WAHR" => Value::Bool(true),
            _ if is("false") || self == Self::Comma && cell == "FALSCH" => Value::Bool(false),
            _ => Value::Text(cell),
        }
    }
}

/// `None` for a word.
fn pointed<'a>(text: &'a str, arena: &'a Bump) -> Result<Option<&'a str>, Fault> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_whole = |c: char| c.is_ascii_digit() || GROUPERS.contains(&c);
    let (whole, rest) =
        unsigned.split_at(unsigned.find(|c| !is_whole(c)).unwrap_or(unsigned.len()));
    let mut plain = ArenaString::with_capacity_in(text.len(), arena);
    plain.push_str(&text[..text.len() - unsigned.len()]);
    plain.extend(whole.chars().filter(char::is_ascii_digit));
    plain.extend(rest.starts_with(',').then_some('.'));
    plain.push_str(rest.strip_prefix(',').unwrap_or(rest));
    let grouper = whole.chars().find(|c| GROUPERS.contains(c));
    if Decimal::parse(&plain).is_some() && grouper.is_none_or(|it| is_in_threes(whole, it)) {
        Ok(Some(plain.into_bump_str()))
    } else if Decimal::parse(&text.replace(GROUPERS, "").replace(',', "")).is_some() {
        Err(Fault::NotDecimalComma)
    } else {
        Ok(None)
    }
}

/// After the nine digits of an epoch, a comma can only be a decimal one.
pub(crate) fn pointed_epoch<'a>(raw: Raw<'a>, arena: &'a Bump) -> Raw<'a> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    match raw {
        Raw::Text(text)
            if let Some((whole, fraction)) = text.trim().split_once(',')
                && whole.len() >= 9
                && is_digits(whole)
                && is_digits(fraction) =>
        {
            Raw::Text(arena.alloc_str(&format!("{whole}.{fraction}")))
        }
        _ => raw,
    }
}

/// Only a policy that states a decimal point makes `1,234` a whole number.
pub(crate) fn without_thousands<'a>(raw: Raw<'a>, arena: &'a Bump) -> Raw<'a> {
    match raw {
        Raw::Text(text) if is_in_threes(text.trim().trim_start_matches(['+', '-']), ',') => {
            Raw::Text(arena.alloc_str(&text.replace(',', "")))
        }
        _ => raw,
    }
}

/// The digits of `1,234.5` or `1,234,567`. `1,234` has none, since its comma may be a decimal one.
fn ungrouped<'a>(text: &str, arena: &'a Bump) -> Option<&'a str> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, _) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_sure = whole.matches(',').nth(usize::from(whole.len() == unsigned.len())).is_some();
    if !is_sure || !is_in_threes(whole, ',') || unsigned[whole.len()..].contains(',') {
        return None;
    }
    let plain = arena.alloc_str(&text.replace(',', ""));
    Decimal::parse(plain).is_some().then_some(plain)
}

/// `0.500` is not: it is likelier a half than five hundred.
fn is_in_threes(whole: &str, grouper: char) -> bool {
    let mut groups = whole.split(grouper);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| {
        (1..=3).contains(&first.len()) && !first.starts_with('0') && is_digits(first)
    }) && groups.all(|group| group.len() == 3 && is_digits(group))
}
