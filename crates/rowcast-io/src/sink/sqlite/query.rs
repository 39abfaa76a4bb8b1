//! Reads a store.

use std::collections::BTreeSet;
use std::path::Path;

use rowcast::text::nearest;
use rowcast::{Timestamp, Value};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;

use super::database::{Database, connect, reading_uri, table_names};
use super::{CATALOG, LocalCatalog, database_names, database_path, quoted, records};
use crate::model::{Error, Result, StoredLoad};

/// A table of a store.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its database.
    pub dbms: String,
    /// Its name.
    pub table: String,
    /// How many rows it has.
    pub rows: i64,
    /// Its columns' names.
    pub columns: Vec<String>,
}

/// A file that was loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoadInfo {
    /// Its name when it was last read.
    pub file: String,
    /// How much of its text is loaded.
    pub bytes: u64,
    /// When that was.
    pub received: Timestamp,
    /// Whether it was read to its end.
    pub is_finished: bool,
}

/// Takes the result of a query.
pub trait Answer {
    /// The columns' names. They come first.
    fn columns(&mut self, names: &[&str]) -> Result<()>;
    /// One row.
    fn row(&mut self, values: &[Value<'_>]) -> Result<()>;
}

/// Gives `each` the store's databases in turn, so that only one is open at a time.
fn visit(
    folder: &Path,
    mut each: impl FnMut(&str, &Connection) -> rusqlite::Result<()>,
) -> Result<()> {
    let names = if folder.is_dir() { database_names(folder)? } else { Vec::new() };
    if names.is_empty()
        && LocalCatalog::inspect(folder).and(LocalCatalog::file_choice(folder))?.is_some()
    {
        let message = format!("{} holds files, and `query` reads SQLite", folder.display());
        return Err(Error::new(message, "read them with DuckDB or a like tool"));
    }
    for name in names {
        if let Some(database) = Database::inspect(&database_path(folder, &name))? {
            database.with(|connection| each(&name, connection))?;
        }
    }
    Ok(())
}

/// A store's tables and loads.
///
/// # Errors
/// If the folder is no SQLite store, or cannot be read.
pub fn describe(folder: &Path) -> Result<(Vec<TableInfo>, Vec<LoadInfo>)> {
    let mut tables = Vec::new();
    visit(folder, |dbms, connection| {
        for table in table_names(connection)? {
            let rows = connection.query_row(
                &format!("SELECT count(*) FROM {}", quoted(&table)),
                [],
                |row| row.get(0),
            )?;
            let mut names = connection.prepare("SELECT name FROM pragma_table_info(?1)")?;
            let columns =
                names.query_map([&table], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
            tables.push(TableInfo { dbms: dbms.to_owned(), table, rows, columns });
        }
        Ok(())
    })?;
    let has_catalog = database_path(folder, CATALOG).exists();
    let records = if has_catalog {
        LocalCatalog::inspect(folder)?.database.with(records::loads)?
    } else {
        Vec::new()
    };
    let info = |StoredLoad { record, .. }| LoadInfo {
        file: record.file,
        bytes: record.checkpoint.offset,
        received: Timestamp::from_micros(record.received),
        is_finished: record.is_finished,
    };
    Ok((tables, records.into_iter().map(info).collect()))
}

/// Runs one statement that only reads.
///
/// # Errors
/// If the store cannot be read, the statement is wrong or would write, or `answer` fails.
pub fn query(folder: &Path, sql: &str, answer: &mut dyn Answer) -> Result<()> {
    let mut tables = Vec::new();
    visit(folder, |dbms, connection| {
        tables.extend(
            table_names(connection)?
                .into_iter()
                .map(|table| (dbms.to_owned(), table.to_lowercase())),
        );
        Ok(())
    })?;
    tables.extend(
        ["_rowcast_rejects", "_rowcast_loads"].map(|table| (CATALOG.to_owned(), table.to_owned())),
    );
    let failed = |error| sql_error(&error, &tables);
    let mut names = needed(sql, &tables)?;
    // Where the words of a statement do not show a database, SQLite's complaint does.
    let connection = loop {
        let connection = attached(folder, &names).map_err(failed)?;
        let complaint = connection.prepare(sql).err().map(|error| error.to_string().to_lowercase());
        let missing = complaint
            .as_deref()
            .and_then(|text| text.strip_prefix("no such table: ")?.split(' ').next());
        let more = missing
            .map(|table| needed(&format!("from {table}"), &tables))
            .transpose()?
            .unwrap_or_default();
        if more.is_subset(&names) {
            break connection;
        }
        names.extend(more);
    };
    let mut statement = connection.prepare(sql).map_err(failed)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(only_reads());
    }
    answer.columns(&statement.column_names().collect::<Vec<_>>())?;
    let (count, mut rows) = (statement.column_count(), statement.raw_query());
    while let Some(row) = rows.next().map_err(failed)? {
        let cells = (0..count)
            .map(|index| row.get_ref(index))
            .collect::<rusqlite::Result<Vec<_>>>()
            .map_err(failed)?;
        let texts: Vec<_> = cells.iter().map(text).collect();
        let value = |(cell, text): (&ValueRef<'_>, _)| match *cell {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => Value::Int(number),
            ValueRef::Real(number) if number.is_finite() => Value::Float(number),
            _ => Value::Text(text),
        };
        answer.row(
            &cells.iter().zip(texts.iter().map(AsRef::as_ref)).map(value).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

/// A cell that JSON has no other type for. Bytes that are no text are spelled as SQL spells them.
fn text<'a>(cell: &ValueRef<'a>) -> std::borrow::Cow<'a, str> {
    match *cell {
        ValueRef::Real(number) if !number.is_finite() => number.to_string().into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => std::str::from_utf8(bytes).map_or_else(
            |_| {
                format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
                    .into()
            },
            Into::into,
        ),
        _ => "".into(),
    }
}

/// The databases that a statement names, or whose tables it names alone. SQLite attaches only a
/// few.
fn needed<'t>(sql: &str, tables: &'t [(String, String)]) -> Result<BTreeSet<&'t str>> {
    let lowered = sql.to_lowercase().replace(['"', '`', '[', ']'], "");
    let code = lowered.split('\'').step_by(2).collect::<Vec<_>>().join(" ");
    let words: Vec<_> = code
        .split(|c: char| c.is_ascii() && !c.is_alphanumeric() && !"_.".contains(c))
        .filter(|w| !w.is_empty())
        .collect();
    let mut names = BTreeSet::new();
    for (at, word) in words.iter().enumerate() {
        let qualifier = word.split_once('.').map(|(dbms, _)| dbms);
        let is_meant = |(dbms, table): &&(String, String)| {
            qualifier.map_or(table == word, |named| named == alias(dbms))
        };
        let meant: BTreeSet<_> =
            tables.iter().filter(is_meant).map(|(dbms, _)| dbms.as_str()).collect();
        match (meant.first(), meant.len(), at.checked_sub(1).map(|before| words[before])) {
            (Some(first), 2.., Some("from" | "join")) => {
                let message = format!("several databases have a table `{word}`");
                return Err(Error::new(
                    message,
                    format!("name one, as in {}.{word}", alias(first)),
                ));
            }
            (Some(only), 1, _) => _ = names.insert(*only),
            _ => {}
        }
    }
    Ok(names)
}

/// SQLite keeps the name `temp` for itself.
fn alias(dbms: &str) -> &str {
    if dbms == "temp" { "t_temp" } else { dbms }
}

fn attached(folder: &Path, names: &BTreeSet<&str>) -> rusqlite::Result<Connection> {
    let uri = |name| reading_uri(&database_path(folder, name));
    let mut connection =
        connect(&if names.contains("main") { uri("main") } else { ":memory:".to_owned() })?;
    for &name in names.iter().filter(|name| **name != "main") {
        connection.execute("ATTACH ?1 AS ?2", [&uri(name), alias(name)])?;
    }
    connection.pragma_update(None, "query_only", true)?;
    // Otherwise a misspelled "column" is a string, and every row has it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, pragma_value } => {
            let describes =
                ["info", "list", "check"].iter().any(|ending| pragma_name.ends_with(ending));
            if describes || pragma_value.is_none() {
                Authorization::Allow
            } else {
                Authorization::Deny
            }
        }
        _ => Authorization::Allow,
    }))?;
    Ok(connection)
}

fn only_reads() -> Error {
    Error::new(
        "`query` runs one statement, which only reads",
        "give a SELECT; to change the data, use sqlite3 on the file",
    )
}

fn sql_error(error: &rusqlite::Error, tables: &[(String, String)]) -> Error {
    let message = match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        rusqlite::Error::MultipleStatement => return only_reads(),
        other => other.to_string(),
    };
    if message.contains("not authorized") {
        return only_reads();
    }
    if message.contains("too many attached") {
        return Error::new("a query can read at most 10 databases", "run it for a few at a time");
    }
    let names = tables.iter().map(|(dbms, table)| format!("{}.{table}", alias(dbms)));
    let help =
        match message.strip_prefix("no such table: ").and_then(|wanted| nearest(wanted, names)) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "the SQL is SQLite's, a table is `dbms.table`, and text goes in single \
                     quotes; with no SQL, `query` lists the tables"
                .to_owned(),
        };
    Error::new(format!("the query failed: {message}"), help)
}
