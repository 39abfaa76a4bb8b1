//! What SQLite and PostgreSQL share of a rollup's table: the unique index on its windows.

use rowcast::schema::{Layout, Merge, md5_hex};

use super::names::quoted_list;

/// What the name of every such index starts with.
pub(super) const INDEX: &str = "_rowcast_window_";

/// The names of a rollup's columns that tell its windows apart, with the start first.
pub(super) fn columns<'n>(
    layout: &Layout,
    names: impl IntoIterator<Item = &'n String>,
) -> Option<Vec<String>> {
    let merges = layout.rollup.as_ref()?.merges.iter().zip(names);
    let mut key: Vec<_> = merges
        .filter(|(merge, _)| matches!(merge, Merge::Start | Merge::Series))
        .map(|(_, name)| name.clone())
        .collect();
    key.get_mut(1..)?.sort();
    Some(key)
}

/// What the name of the index on these columns starts with.
pub(super) fn index_prefix(columns: &[String]) -> String {
    format!("{INDEX}{}_", &md5_hex(quoted_list(columns).to_lowercase().as_bytes())[..8])
}

/// The cause and the fix, where a table has its windows by other columns. Both names are in quotes.
pub(super) fn other_series_refusal(table: &str, index: &str) -> (String, String) {
    (
        format!("{table} holds a rollup with another `series`, or another timestamp column"),
        format!(
            "give the rollup another \"table\"; or if the series has only gained columns, run `DROP INDEX {index}`"
        ),
    )
}

/// Likewise, where it has rows that are no rollup's.
pub(super) fn repeats_refusal(table: &str, columns: &[String]) -> (String, String) {
    (
        format!(
            "{table} already has rows that share their ({}), so it holds no such rollup",
            quoted_list(columns)
        ),
        "give the rollup another \"table\"".to_owned(),
    )
}
