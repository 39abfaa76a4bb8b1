//! The rules for the names of databases, tables, columns and sources.

use md5::{Digest, Md5};
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::limits;

fn is_letter_or_digit(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric();
    }
    c.general_category_group() == GeneralCategoryGroup::Letter
        || c.general_category() == GeneralCategory::DecimalNumber
}

/// A declared column's name: trimmed, with `_` for all but letters, marks and digits.
pub(crate) fn cleaned(text: &str) -> String {
    let is_mark =
        |c: char| !c.is_ascii() && c.general_category_group() == GeneralCategoryGroup::Mark;
    text.trim().chars().map(|c| if is_letter_or_digit(c) || is_mark(c) { c } else { '_' }).collect()
}

/// A name that comes from data: cleaned, in lower case.
pub fn lowered(text: &str) -> String {
    cleaned(&text.to_lowercase())
}

/// A database's or a table's name; or what follows it in a sentence that says why it is none.
pub fn destination(text: &str) -> Result<String, &'static str> {
    const TOO_LONG: &str = "is longer than 128 bytes";
    // No character is under a quarter of its bytes in a name, so a long text need not be read.
    if text.trim().len() > 4 * limits::NAME_BYTES {
        return Err(TOO_LONG);
    }
    let name = lowered(text);
    if name.len() > limits::NAME_BYTES {
        Err(TOO_LONG)
    } else if !name.chars().any(is_letter_or_digit) {
        Err("has no letter or digit")
    } else {
        Ok(name)
    }
}

/// A name without its letter case, spaces, `-`, `_` and `.`, in which spellings of one name differ.
pub(crate) fn essence(text: &str) -> String {
    text.to_lowercase().replace(|c: char| c.is_whitespace() || matches!(c, '-' | '_' | '.'), "")
}

/// A row's source: in lower case, with `_` for spaces.
pub(crate) fn source<'a>(text: &'a str, arena: &'a bumpalo::Bump) -> &'a str {
    if !text.is_ascii() {
        return arena.alloc_str(&text.to_lowercase().replace(' ', "_"));
    }
    let lowered = text.bytes().map(|b| if b == b' ' { b'_' } else { b.to_ascii_lowercase() });
    std::str::from_utf8(arena.alloc_slice_fill_iter(lowered)).unwrap_or_default()
}

/// An id as one level of a path. Readers of data lakes pass over a name that starts with `.` or
/// `_`, so none does.
pub fn segment(id: &str) -> String {
    let is_allowed = |c: char| is_letter_or_digit(c) || matches!(c, '-' | '.');
    let short = id[..id.floor_char_boundary(limits::NAME_BYTES)].chars();
    let safe =
        short.map(|c| if is_allowed(c) { c } else { '_' }).collect::<String>().replace("..", "__");
    if safe.starts_with(is_letter_or_digit) { safe } else { format!("x{safe}") }
}

/// The name for a column whose own is taken. `keys` is its path, joined by `.`.
pub fn suffixed(name: &str, keys: &str) -> String {
    format!("{name}_{}", &md5_hex(keys.as_bytes())[..4])
}

/// The hash by which a store knows a blob, or the value of a variable.
pub fn md5_hex(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}
