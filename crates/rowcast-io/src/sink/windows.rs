//! What SQLite and PostgreSQL share of a rollup's table: the unique index on its windows.

use rowcast::schema::{Layout, Merge, md5_hex};

use super::names::quoted_list;

/// What the name of every such index starts with.
pub(super) const INDEX: &str = "_rowcast_window_";

/// What tells the windows of a rollup apart.
#[derive(Debug)]
pub(super) struct WindowKey {
    /// The start, and then the series' columns.
    pub columns: Vec<String>,
    period: String,
}

impl WindowKey {
    pub fn of<'n>(layout: &Layout, names: impl IntoIterator<Item = &'n String>) -> Option<Self> {
        let rollup = layout.rollup.as_ref()?;
        let mut columns: Vec<_> = (rollup.merges.iter().zip(names))
            .filter(|(merge, _)| matches!(merge, Merge::Start | Merge::Series))
            .map(|(_, name)| name.clone())
            .collect();
        columns.get_mut(1..)?.sort();
        Some(Self { columns, period: rollup.period.clone() })
    }

    /// What the name of its index starts with.
    pub fn index_prefix(&self) -> String {
        let described = quoted_list(&self.columns).to_lowercase() + &self.period;
        format!("{INDEX}{}_", &md5_hex(described.as_bytes())[..8])
    }
}

/// The cause and the fix, where a table has other windows. Both names are in quotes.
pub(super) fn other_series_refusal(table: &str, index: &str) -> (String, String) {
    (
        format!(
            "{table} holds a rollup with another `series`, `every`, `timezone` or timestamp column"
        ),
        format!(
            "rename that table, or give the rollup another \"table\"; or if the series has only gained columns, run `DROP INDEX {index}`"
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
