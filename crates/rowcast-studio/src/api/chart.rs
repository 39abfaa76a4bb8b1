//! A table's values over time.

use rowcast::Timestamp;
use rowcast_io::query::{ChartQuery, Extent};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Answer;
use crate::app::App;

const MOST_PIXELS: usize = 4000;
/// More cannot be told apart.
const MOST_LINES: usize = 12;

#[derive(Deserialize)]
pub(super) struct Request {
    dbms: String,
    table: String,
    time: String,
    values: Vec<String>,
    series: Vec<String>,
    search: String,
    /// In milliseconds since 1970.
    span: Option<[f64; 2]>,
    pixels: usize,
}

pub(super) fn chart(app: &App, mut request: Request) -> Answer {
    request.values.truncate(MOST_LINES);
    let instant = |millis: f64| Timestamp::from_micros((millis * 1000.0) as i64);
    let mut query = ChartQuery::default();
    query.pixels = request.pixels.clamp(1, MOST_PIXELS);
    query.most_series = MOST_LINES / request.values.len().max(1);
    query.span = request.span.map(|[start, end]| instant(start)..instant(end));
    (query.dbms, query.table, query.time) = (request.dbms, request.table, request.time);
    (query.values, query.series, query.search) = (request.values, request.series, request.search);
    let chart = app.store().chart(&query)?;

    let mut lines = Vec::new();
    for (series, extents) in &chart.series {
        for (column, pixels) in query.values.iter().zip(extents.chunks(query.pixels)) {
            let point = |(pixel, &[least, greatest]): (usize, &Extent)| {
                (least <= greatest).then(|| json!([pixel, least, greatest]))
            };
            let points: Vec<_> = pixels.iter().enumerate().filter_map(point).collect();
            lines.extend(
                (!points.is_empty())
                    .then(|| json!({"series": series, "column": column, "points": points})),
            );
        }
    }
    Ok(json!({
        "span": chart.span.map(|span| [span.start, span.end].map(|time| time.as_micros() as f64 / 1000.0)),
        "pixels": query.pixels,
        "lines": Value::from(lines),
        "hasMore": chart.has_more,
        "rows": chart.rows,
    }))
}
