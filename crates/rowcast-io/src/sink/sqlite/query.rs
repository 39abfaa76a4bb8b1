//! Reads a store.

use std::collections::BTreeSet;
use std::path::Path;

use rowcast::Value;
use rowcast::text::nearest;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};

use super::database::{Database, connect, reading_uri, table_names};
use super::{CATALOG, LocalCatalog, database_names, database_path, quoted, records};
use crate::model::{Error, QueryResult, Result, StoredLoad, TableInfo, too_slow};
use crate::system::disk;

/// SQLite's limit, beside the main database.
const MOST_ATTACHED: usize = 10;

/// Gives `each` the store's databases in turn, so that only one is open at a time.
fn visit(
    folder: &Path,
    mut each: impl FnMut(&str, &Connection) -> rusqlite::Result<()>,
) -> Result<()> {
    let names = if folder.is_dir() { database_names(folder)? } else { Vec::new() };
    if names.is_empty() {
        LocalCatalog::inspect(folder)?;
    }
    for name in names {
        if let Some(database) = Database::inspect(&database_path(folder, &name))? {
            database.with(|connection| each(&name, connection))?;
        }
    }
    Ok(())
}

pub(crate) fn tables(folder: &Path) -> Result<Vec<TableInfo>> {
    let mut tables = Vec::new();
    visit(folder, |dbms, connection| {
        for table in table_names(connection)? {
            let count = format!("SELECT count(*) FROM {}", quoted(&table));
            let rows = connection.query_row(&count, [], |row| row.get(0))?;
            let mut names = connection.prepare("SELECT name, type FROM pragma_table_info(?1)")?;
            let columns = names
                .query_map([&table], |row| row.try_into())?
                .collect::<rusqlite::Result<_>>()?;
            let sql_name = format!("{}.{}", quoted(alias(dbms)), quoted(&table));
            tables.push(TableInfo::of_database((dbms.to_owned(), table), sql_name, rows, columns));
        }
        Ok(())
    })?;
    Ok(tables)
}

/// The loads in a folder's catalog, if it has one that this user may read.
pub(crate) fn loads(folder: &Path) -> Result<Vec<StoredLoad>> {
    if !disk::is_readable(&database_path(folder, CATALOG)) {
        return Ok(Vec::new());
    }
    LocalCatalog::inspect(folder)?.database.with(records::loads)
}

pub(crate) fn query(folder: &Path, sql: &str, answer: &mut dyn QueryResult) -> Result<()> {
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
    let limit = answer.time_limit();
    let failed = |error: rusqlite::Error| match limit {
        Some(limit) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
            too_slow(limit)
        }
        _ => sql_error(&error, &tables),
    };
    let lowered = sql.to_lowercase();
    let tokens = tokens(&lowered);
    let names = needed(&tokens, &tables, false)?;
    if !can_attach(&names) {
        return Err(Error::new(
            "a query can read at most 10 databases",
            "run it for a few at a time",
        ));
    }
    let mut connection = attached(folder, &names).map_err(failed)?;
    // Where only a name can stand, SQLite takes a string for one.
    if connection.prepare(sql).is_err()
        && let Ok(more) = needed(&tokens, &tables, true)
        && can_attach(&more)
    {
        connection = attached(folder, &more).map_err(failed)?;
    }
    if let Some(limit) = limit {
        let start = std::time::Instant::now();
        connection
            .progress_handler(100_000, Some(move || start.elapsed() > limit))
            .map_err(failed)?;
    }
    let mut statement = connection.prepare(sql).map_err(failed)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(only_reads());
    }
    answer.columns(&statement.column_names().collect::<Vec<_>>())?;
    let count = statement.column_count();
    let mut rows = statement.raw_query();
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

/// A name, a keyword, a string or one character of punctuation, without its quotes.
struct Token<'s> {
    text: &'s str,
    is_string: bool,
}

/// A doubled quote ends one token and starts another, which does no harm to a search for names.
fn tokens(mut sql: &str) -> Vec<Token<'_>> {
    fn until<'s>(text: &'s str, end: &str) -> (&'s str, &'s str) {
        text.split_once(end).unwrap_or((text, ""))
    }
    let ends_name = |c: char| c.is_ascii() && !c.is_alphanumeric() && c != '_';
    let mut tokens = Vec::new();
    loop {
        sql = sql.trim_ascii_start();
        let (text, rest) = match sql.as_bytes() {
            [] => return tokens,
            [b'-', b'-', ..] => ("", until(sql, "\n").1),
            [b'/', b'*', ..] => ("", until(&sql[2..], "*/").1),
            [b'[', ..] => until(&sql[1..], "]"),
            [b'"' | b'`' | b'\'', ..] => until(&sql[1..], &sql[..1]),
            _ => sql.split_at(sql.find(ends_name).unwrap_or(sql.len()).max(1)),
        };
        if !text.is_empty() {
            tokens.push(Token { text, is_string: sql.starts_with('\'') });
        }
        sql = rest;
    }
}

/// The databases that a statement names, or whose tables it names alone. SQLite attaches only a
/// few.
fn needed<'t>(
    tokens: &[Token<'_>],
    tables: &'t [(String, String)],
    with_strings: bool,
) -> Result<BTreeSet<&'t str>> {
    let mut names = BTreeSet::new();
    for (at, token) in tokens.iter().enumerate() {
        let before = tokens[..at].last().filter(|other| !other.is_string).map(|other| other.text);
        if before == Some(".") || token.is_string && !with_strings {
            continue;
        }
        let is_qualifier =
            tokens.get(at + 1).is_some_and(|next| next.text == "." && !next.is_string);
        let is_meant = |(dbms, table): &&(String, String)| {
            token.text == if is_qualifier { alias(dbms) } else { table }
        };
        let meant: BTreeSet<_> =
            tables.iter().filter(is_meant).map(|(dbms, _)| dbms.as_str()).collect();
        match (meant.first(), meant.len(), before) {
            (Some(first), 2.., Some("from" | "join")) => return Err(ambiguous(token.text, first)),
            (Some(only), 1, _) => _ = names.insert(*only),
            _ => {}
        }
    }
    Ok(names)
}

fn can_attach(names: &BTreeSet<&str>) -> bool {
    names.iter().filter(|name| **name != "main").count() <= MOST_ATTACHED
}

fn ambiguous(table: &str, first_dbms: &str) -> Error {
    Error::new(
        format!("several databases have a table `{table}`"),
        format!("name one, as in {}.{table}", alias(first_dbms)),
    )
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
    if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied) {
        return only_reads();
    }
    let message = match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        rusqlite::Error::MultipleStatement => return only_reads(),
        other => other.to_string(),
    };
    // The query has failed either way: SQLite's text only chooses the advice.
    let missing = message.strip_prefix("no such table: ");
    let lowered = missing.map(str::to_lowercase);
    let mut owners = tables.iter().filter(|(_, table)| Some(table) == lowered.as_ref());
    if let Some((dbms, table)) = owners.next()
        && owners.next().is_some()
    {
        return ambiguous(table, dbms);
    }
    let names = tables.iter().map(|(dbms, table)| format!("{}.{table}", alias(dbms)));
    let help = match missing.and_then(|wanted| nearest(wanted, names)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "the SQL is SQLite's, a table is `dbms.table`, and text goes in single \
                     quotes; with no SQL, `query` lists the tables"
            .to_owned(),
    };
    Error::new(format!("the query failed: {message}"), help)
}
