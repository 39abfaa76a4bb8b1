//! What a database's names stand for. SQLite has no index on that, so asking for each of thousands of
//! tables would take time by the square of their number.

use foldhash::HashMap;
use rusqlite::{Connection, Result};

/// It is read once a transaction, so it lacks what that has made since.
#[derive(Default)]
pub(super) struct Schema(Option<HashMap<String, (String, String)>>);

impl Schema {
    /// The kind and the definition of what has a name.
    pub fn entry(
        &mut self,
        connection: &Connection,
        name: &str,
    ) -> Result<Option<(String, String)>> {
        let entries = match &mut self.0 {
            Some(entries) => entries,
            none => {
                let sql = "SELECT lower(name), type, ifnull(sql, '') FROM sqlite_schema WHERE type <> 'trigger'";
                let mut statement = connection.prepare_cached(sql)?;
                let rows =
                    statement.query_map([], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?;
                none.insert(rows.collect::<Result<_>>()?)
            }
        };
        Ok(entries.get(&name.to_ascii_lowercase()).cloned())
    }
}
