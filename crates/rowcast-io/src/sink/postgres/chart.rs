//! Charts a table. The server finds the extents of each pixel.

use postgres::fallible_iterator::FallibleIterator;
use rowcast::Timestamp;

use super::Server;
use super::query::{reader, table_columns};
use super::server::cause;
use crate::model::{Canvas, Chart, ChartQuery, Error, Result, SERIES_JOINT};
use crate::sink::names::{quoted, quoted_list};

pub(crate) fn chart(server: &Server, query: &ChartQuery) -> Result<Chart> {
    let mut connection = reader(server)?;
    let types = table_columns(&mut connection, &query.dbms, &query.table)?;
    let failed = |error: postgres::Error| match error.code() {
        None => server.failure(&error),
        Some(_) => Error::new(
            format!("cannot chart the table: {}", cause(&error)),
            "choose a table and columns that the store has",
        ),
    };
    let table = format!("{}.{}", quoted(&query.dbms), quoted(&query.table));
    let time = quoted(&query.time);
    // Its guess of the number of groups is far too high, and would have it sort.
    connection.run("SET LOCAL timezone = 'UTC'; SET LOCAL enable_sort = off; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")?;
    let ends = || {
        let end = |function| format!("(extract(epoch FROM {function}({time})) * 1000000)::int8");
        let sql = format!(
            "SELECT {}, {} FROM {table} WHERE {time} BETWEEN '0001-01-01' AND '9999-12-31'",
            end("min"),
            end("max")
        );
        let row = connection.client.query_one(&sql, &[]).map_err(failed)?;
        let end = |place| row.get::<_, Option<i64>>(place).map(Timestamp::from_micros);
        Ok::<_, Error>(end(0).zip(end(1)).map(<[_; 2]>::from))
    };
    let Some(mut canvas) = Canvas::new(query, ends)? else { return Ok(Chart::EMPTY) };

    let [start, end] = [canvas.span.start, canvas.span.end].map(Timestamp::from_micros);
    let extent = |name: &String| {
        let is_flag = types.iter().any(|(column, kind)| column == name && kind == "boolean");
        format!(
            ", min({0}{1})::float8, max({0}{1})::float8",
            quoted(name),
            if is_flag { "::int" } else { "" }
        )
    };
    let names = query.series.iter().map(|name| format!(", coalesce({}::text, '')", quoted(name)));
    let groups = if query.series.is_empty() {
        String::new()
    } else {
        format!(", {}", quoted_list(&query.series))
    };
    let sql = format!(
        "SELECT floor(date_part('epoch', {time} - '{start}') * {}::float8), count(*), concat_ws('{SERIES_JOINT}', NULL{}){} \
         FROM {table} WHERE {time} >= '{start}' AND {time} < '{end}' GROUP BY 1{groups}",
        canvas.pixels_per_micro * 1e6,
        String::from_iter(names),
        String::from_iter(query.values.iter().map(extent)),
    );
    let mut rows = connection.client.query_raw(&sql, std::iter::empty::<i32>()).map_err(failed)?;
    while let Some(row) = rows.next().map_err(failed)? {
        let number = |place| row.get::<_, Option<f64>>(place).filter(|it| it.is_finite());
        let extents = (0..query.values.len())
            .map(|place| number(3 + 2 * place).zip(number(4 + 2 * place)).map(Into::into));
        let pixel = (row.get::<_, f64>(0) as usize).min(query.pixels - 1);
        canvas.add(row.get::<_, &str>(2).as_bytes(), pixel, row.get::<_, i64>(1) as u64, extents);
    }
    Ok(canvas.finish())
}
