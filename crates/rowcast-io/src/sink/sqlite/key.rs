//! A table's key: its unique index, and what an insert does where it meets that.

use std::sync::{Arc, Mutex};

use rowcast::schema::OnConflict;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::database::Fault;
use super::quoted;
use crate::model::Conflicts;
use crate::sink::names::{EXTRA, quoted_list};
use crate::system::locked;

/// Notes a conflict, and gives its second argument: whether the row that is there is changed. The first
/// is the id of that row, if that is wanted.
pub(super) const NOTE_CONFLICT: &str = "_rowcast_conflict";

/// The rows that have met their key.
#[derive(Default)]
pub(super) struct Met {
    pub conflicts: Conflicts,
    /// The ids of those that they have changed.
    pub changed: Vec<i64>,
}

/// Lets a connection's inserts note their conflicts.
pub(super) fn watch(connection: &Connection) -> rusqlite::Result<Arc<Mutex<Met>>> {
    let conflicts = Arc::new(Mutex::new(Met::default()));
    let shared = Arc::clone(&conflicts);
    connection.create_scalar_function(
        NOTE_CONFLICT,
        2,
        FunctionFlags::SQLITE_DIRECTONLY,
        move |call| {
            let changes: bool = call.get(1)?;
            let mut met = locked(&shared);
            met.conflicts.add(Conflicts { met: 1, dropped: (!changes).into(), merged: 0 });
            met.changed.extend(call.get_raw(0).as_i64().ok().filter(|_| changes));
            Ok(changes)
        },
    )?;
    Ok(conflicts)
}

fn index_name(table: &str) -> String {
    format!("_rowcast_key_{table}")
}

/// The statement that gives a table its key.
pub(super) fn create_key_sql(table: &str, key: &[String]) -> String {
    format!(
        "CREATE UNIQUE INDEX {} ON {} ({})",
        quoted(&index_name(table)),
        quoted(table),
        quoted_list(key)
    )
}

/// A table's unique indexes over whole columns, each with those.
pub(super) fn read(
    connection: &Connection,
    table: &str,
) -> rusqlite::Result<Vec<(String, Vec<String>)>> {
    let sql = "SELECT l.name, ifnull(c.name, '') \
               FROM pragma_index_list(?1) l, pragma_index_info(l.name) c \
               WHERE l.\"unique\" AND NOT l.partial ORDER BY l.name, c.seqno";
    let mut statement = connection.prepare_cached(sql)?;
    let pairs: Vec<(String, String)> =
        statement.query_map([table], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let index = |rows: &[(String, String)]| {
        (rows[0].0.clone(), rows.iter().map(|(_, column)| column.clone()).collect())
    };
    Ok(pairs.chunk_by(|a, b| a.0 == b.0).map(index).collect())
}

fn duplicates_query(table: &str, key: &[String]) -> String {
    format!("SELECT {0}, count(*) FROM {table} GROUP BY {0} HAVING count(*) > 1", quoted_list(key))
}

/// The cause and the fix, where a table has repeats of a key. Its name is in quotes.
pub(crate) fn duplicates_refusal(table: &str, key: &[String]) -> (String, String) {
    (
        format!("{table} already has rows that share a value of the key ({})", quoted_list(key)),
        format!(
            "delete the repeats, or send the rows to another table; this finds them: {}",
            duplicates_query(table, key)
        ),
    )
}

/// Likewise, where it has another key in an index.
pub(crate) fn other_key_refusal(
    table: &str,
    index: &str,
    columns: &[String],
    key: &[String],
) -> (String, String) {
    let (wanted, change) = match key {
        [] => ("none".to_owned(), "to do without a key,".to_owned()),
        _ => (
            format!("({})", quoted_list(key)),
            format!(
                "to change the key, see that `{}` finds no row, and",
                duplicates_query(table, key)
            ),
        ),
    };
    (
        format!("{table} has the key ({}), and the policy has {wanted}", quoted_list(columns)),
        format!(
            "give the policy \"key\": [{}], or another table; {change} run `DROP INDEX {index}`",
            quoted_list(columns)
        ),
    )
}

/// Makes `key`, which may be empty, the table's; or refuses it. `filled` are the rows' columns.
pub(super) fn establish(
    connection: &Connection,
    table: &str,
    indexes: &mut Vec<(String, Vec<String>)>,
    key: &[String],
    filled: &[&String],
) -> Result<(), Fault> {
    let is_key = |columns: &[String]| {
        columns.len() == key.len()
            && key.iter().all(|name| columns.iter().any(|other| name.eq_ignore_ascii_case(other)))
    };
    let is_filled = |column: &String| filled.iter().any(|name| name.eq_ignore_ascii_case(column));
    let conflicting = indexes.iter().find(|(name, columns)| {
        let is_managed = name.eq_ignore_ascii_case(&index_name(table));
        !is_key(columns) && (is_managed || !key.is_empty() && columns.iter().all(is_filled))
    });
    if let Some((name, columns)) = conflicting {
        let (cause, fix) = other_key_refusal(&quoted(table), &quoted(name), columns, key);
        return Err(Fault::Refused(cause, fix));
    }
    if key.is_empty() || indexes.iter().any(|(_, columns)| is_key(columns)) {
        return Ok(());
    }
    match connection.execute_batch(&create_key_sql(table, key)) {
        Err(error)
            if error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation) =>
        {
            let (cause, fix) = duplicates_refusal(&quoted(table), key);
            Err(Fault::Refused(cause, fix))
        }
        Err(error) => Err(error.into()),
        Ok(()) => {
            indexes.push((index_name(table), key.to_vec()));
            Ok(())
        }
    }
}

/// What ends an insert. `filled` are its columns, and `all` those of the table that can be set. A row
/// that is there keeps its values if it is later by the column `clock`.
pub(super) fn upsert<'c>(
    key: &[String],
    on_conflict: OnConflict,
    filled: &[&String],
    all: impl Iterator<Item = &'c String>,
    row_id: Option<&str>,
    clock: Option<&String>,
) -> String {
    let is_later =
        clock.map(|clock| format!("ifnull({0} > excluded.{0}, {0} NOTNULL)", quoted(clock)));
    let replaced = |name: &String| format!("{0} = excluded.{0}", quoted(name));
    let merged = |name: &String| {
        let old = quoted(name);
        let new = format!("excluded.{old}");
        let onto = |under: &str, over: &str| match name.as_str() {
            EXTRA => format!("coalesce(json_patch({under}, {over}), {over}, {under})"),
            _ => format!("ifnull({over}, {under})"),
        };
        match &is_later {
            Some(is_later) => {
                format!("{old} = iif({is_later}, {}, {})", onto(&new, &old), onto(&old, &new))
            }
            None => format!("{old} = {}", onto(&old, &new)),
        }
    };
    let is_value = |name: &&String| !key.iter().any(|column| column.eq_ignore_ascii_case(name));
    let mut changes: Vec<_> = match on_conflict {
        OnConflict::Ignore => Vec::new(),
        OnConflict::Replace | OnConflict::Newest => all.filter(is_value).map(replaced).collect(),
        OnConflict::Merge => filled.iter().copied().filter(is_value).map(merged).collect(),
    };
    let takes = match &is_later {
        _ if changes.is_empty() => "0".to_owned(),
        Some(is_later) if on_conflict != OnConflict::Merge => format!("NOT {is_later}"),
        _ => "1".to_owned(),
    };
    if changes.is_empty() {
        changes.push(replaced(&key[0]));
    }
    format!(
        " ON CONFLICT ({}) DO UPDATE SET {} WHERE {NOTE_CONFLICT}({}, {takes})",
        quoted_list(key),
        changes.join(", "),
        row_id.unwrap_or("NULL")
    )
}
