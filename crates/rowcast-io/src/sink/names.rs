//! The names that databases, tables and columns get in a destination.

use std::borrow::Cow;

use foldhash::HashSet;
use rowcast::schema::suffixed;

pub(super) const SOURCE: &str = "_source";
pub(super) const EXTRA: &str = "_extra";

/// A table's name in a store, clear of the names that SQLite and rowcast reserve.
pub(crate) fn table_name(name: &str) -> Cow<'_, str> {
    if name.starts_with("sqlite_") || name.starts_with("_rowcast") {
        format!("t_{name}").into()
    } else {
        name.into()
    }
}

/// A database's name in a folder.
pub(crate) fn database_name(name: &str) -> Cow<'_, str> {
    if name == "blobs" { "t_blobs".into() } else { table_name(name) }
}

/// A name as SQL spells it, in double quotes.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Names as SQL lists them.
pub(super) fn quoted_list<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    names.into_iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

/// `stem`, `stem_2`, `stem_3` and so on.
pub(crate) fn numbered(stem: &str) -> impl Iterator<Item = String> {
    std::iter::once(stem.to_owned()).chain((2..).map(move |n| format!("{stem}_{n}")))
}

/// Each name as it is, or with a suffix if it is one of ours, is among `reserved`, or is empty.
/// With `ignores_case`, also if an earlier one differs from it only in letter case.
pub(super) fn stored_names<'n>(
    names: impl Iterator<Item = &'n str> + Clone,
    reserved: &[String],
    ignores_case: bool,
) -> Vec<String> {
    let reserved = reserved.iter().map(String::as_str).chain([SOURCE, EXTRA, ""]);
    let mut claimed: HashSet<_> = reserved.map(str::to_ascii_lowercase).collect();
    let mut taken: Option<HashSet<_>> = None;
    let stored = |name: &str| {
        let folded = name.to_ascii_lowercase();
        let is_free =
            if ignores_case { claimed.insert(folded) } else { !claimed.contains(&folded) };
        if is_free && !name.contains('\0') {
            return name.to_owned();
        }
        let taken =
            taken.get_or_insert_with(|| names.clone().map(str::to_ascii_lowercase).collect());
        let stem = suffixed(&name.replace('\0', "_"), name);
        numbered(&stem).find(|name| taken.insert(name.to_ascii_lowercase())).unwrap_or_default()
    };
    names.clone().map(stored).collect()
}
