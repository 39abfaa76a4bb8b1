//! Reads a store, in a transaction that cannot write.

use postgres::SimpleQueryMessage;
use postgres::error::SqlState;
use postgres::types::Type;
use rowcast::Value;

use super::Server;
use super::connection::Connection;
use super::server::cause;
use crate::model::{Error, QueryResult, Result, TableInfo, too_slow};
use crate::sink::names::quoted;

/// Those that the user may read.
const TABLES: &str = "
SELECT nspname::text, relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|_rowcast$|information_schema$)'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
ORDER BY 1, 2";

/// The name and the type of each.
pub(super) fn table_columns(
    connection: &mut Connection,
    schema: &str,
    table: &str,
) -> Result<Vec<(String, String)>> {
    let sql = "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute \
               WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    let rows = connection.query(sql, &[&format!("{}.{}", quoted(schema), quoted(table))])?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

pub(super) fn reader(server: &Server) -> Result<Connection> {
    let mut connection = Connection::open(server)?;
    connection.run("SET datestyle = ISO; BEGIN READ ONLY")?;
    Ok(connection)
}

pub(crate) fn tables(server: &Server) -> Result<Vec<TableInfo>> {
    let mut connection = reader(server)?;
    let mut tables = Vec::new();
    for row in connection.query(TABLES, &[])? {
        let name: (String, String) = (row.get(0), row.get(1));
        let sql_name = format!("{}.{}", quoted(&name.0), quoted(&name.1));
        let rows = connection
            .query(&format!("SELECT count(*) FROM {sql_name}"), &[])?
            .first()
            .map(|row| row.get(0));
        let columns = table_columns(&mut connection, &name.0, &name.1)?;
        tables.push(TableInfo::of_database(name, sql_name, rows, columns));
    }
    Ok(tables)
}

pub(crate) fn query(server: &Server, sql: &str, answer: &mut dyn QueryResult) -> Result<()> {
    let mut connection = reader(server)?;
    let limit = answer.time_limit();
    if let Some(limit) = limit {
        connection.run(&format!("SET LOCAL statement_timeout = {}", limit.as_millis()))?;
    }
    let only_reads = || {
        Error::new(
            "`query` runs one statement, which only reads",
            "give a SELECT; to change the data, use psql",
        )
    };
    let failed = |error: postgres::Error| match error.code() {
        None => server.failure(&error),
        Some(&SqlState::QUERY_CANCELED) if let Some(limit) = limit => too_slow(limit),
        Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => only_reads(),
        Some(_) => {
            let help = "give one SELECT in PostgreSQL's SQL, in which a table is `dbms.table`; with no SQL, `query` lists the tables";
            Error::new(format!("the query failed: {}", cause(&error)), help)
        }
    };
    let statement = connection.client.prepare(sql).map_err(failed)?;
    // A cursor takes nothing but a query, and holds only a page of its rows here.
    let declared =
        connection.client.execute(&format!("DECLARE answer NO SCROLL CURSOR FOR {sql}"), &[]);
    declared.map_err(|error| match error.code() {
        Some(&SqlState::SYNTAX_ERROR | &SqlState::FEATURE_NOT_SUPPORTED) => only_reads(),
        _ => failed(error),
    })?;
    let columns = statement.columns();
    answer.columns(&Vec::from_iter(columns.iter().map(|column| column.name())))?;
    let mut has_more = true;
    while std::mem::take(&mut has_more) {
        for message in connection.client.simple_query("FETCH 1000 FROM answer").map_err(failed)? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            has_more = true;
            let cell = |(place, column): (usize, &postgres::Column)| {
                row.get(place).map_or(Value::Null, |text| {
                    typed(text, column.type_()).unwrap_or(Value::Text(text))
                })
            };
            answer.row(&Vec::from_iter(columns.iter().enumerate().map(cell)))?;
        }
    }
    Ok(())
}

/// `None` where only its text keeps a value whole.
fn typed(text: &str, kind: &Type) -> Option<Value<'static>> {
    let float = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float);
    match *kind {
        Type::BOOL => Some(Value::Bool(text == "t")),
        Type::INT2 | Type::INT4 | Type::INT8 => text.parse().ok().map(Value::Int),
        Type::FLOAT4 | Type::FLOAT8 => float(),
        Type::NUMERIC if text.contains('.') => float(),
        Type::NUMERIC => text.parse().ok().map(Value::Int),
        Type::TIMESTAMPTZ => text.parse().ok().map(Value::Timestamp),
        _ => None,
    }
}
