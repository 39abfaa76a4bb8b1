//! Which tables a destination takes, and how many.

use std::collections::{BTreeMap, BTreeSet};

use rowcast::{Code, Reject};

use crate::model::TableName;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub databases: usize,
    pub tables: usize,
}

/// The tables of a store, kept within limits.
pub(super) struct Tables {
    limits: Limits,
    by_database: BTreeMap<String, BTreeSet<String>>,
    count: usize,
}

impl Tables {
    pub fn new(limits: Limits, by_database: BTreeMap<String, BTreeSet<String>>) -> Self {
        Self { limits, count: by_database.values().map(BTreeSet::len).sum(), by_database }
    }

    /// Counts a table if it is new, or gives the reject of its rows.
    pub fn admit(&mut self, (database, table): &TableName) -> Result<(), Reject> {
        let (what, limit) = match self.by_database.get(database) {
            Some(tables) if tables.contains(table) => return Ok(()),
            None if self.by_database.len() >= self.limits.databases => {
                ("databases", self.limits.databases)
            }
            _ if self.count >= self.limits.tables => ("tables", self.limits.tables),
            _ => {
                self.by_database.entry(database.clone()).or_default().insert(table.clone());
                self.count += 1;
                return Ok(());
            }
        };
        let message = format!(
            "`{database}.{table}` would be new, and the store has its limit of {limit} {what}"
        );
        let help = format!(
            "if the policy routes by the right key, raise the limit with --max-{what} and replay \
             the rejects"
        );
        Err(Reject::new(Code::TooManyTables, message, help))
    }
}

/// Whether a table meets one of some patterns on `dbms.table`, in which `*` is any text. With none,
/// every table does.
pub(crate) fn is_selected(patterns: &[String], dbms: &str, table: &str) -> bool {
    let meets = |pattern: &String| {
        let name = format!("{dbms}.{table}");
        matches(&pattern.to_lowercase(), &name.to_lowercase())
    };
    patterns.is_empty() || patterns.iter().any(meets)
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[test]
fn a_star_is_any_text() {
    for pattern in ["plant.boiler", "*", "plant.*", "*.boiler", "p*.b*r", "plant.boiler*", "**l*l*"]
    {
        assert!(matches(pattern, "plant.boiler"), "{pattern}");
    }
    for pattern in ["", "plant", "plant.boil", "*.boil", "lant.*", "plant.boiler*r", "*l*l*l*"] {
        assert!(!matches(pattern, "plant.boiler"), "{pattern}");
    }
}
