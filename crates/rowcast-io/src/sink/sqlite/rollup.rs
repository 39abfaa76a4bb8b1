//! A rollup's table: a row for a window that is there is merged into it.

use rowcast::schema::Merge;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::database::Fault;
use super::key::NOTE_CONFLICT;
use super::quoted;
use crate::sink::windows;

/// Gives a connection the decimal arithmetic that merges take.
pub(super) fn add_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function("_rowcast_sum", 2, flags, |call| {
        Ok(call.get::<Option<f64>>(0)?.zip(call.get(1)?).map(|(a, b)| Merge::sum(a, b)))
    })?;
    connection.create_scalar_function("_rowcast_average", 4, flags, |call| {
        let side = |place| {
            Ok::<_, rusqlite::Error>(call.get::<Option<f64>>(place)?.zip(call.get(place + 1)?))
        };
        Ok(side(0)?.zip(side(2)?).and_then(|(a, b)| Merge::average(a, b)))
    })
}

/// No value that rowcast stores is a blob, so an empty one can stand for NULL.
fn target(columns: &[String]) -> String {
    let series = columns[1..].iter().map(|name| format!(", ifnull({}, x'')", quoted(name)));
    format!("({}{})", quoted(&columns[0]), String::from_iter(series))
}

/// Gives a table the index on its windows; or refuses it.
pub(super) fn establish(
    connection: &Connection,
    table: &str,
    indexes: &mut Vec<(String, Vec<String>)>,
    key: &windows::WindowKey,
) -> Result<(), Fault> {
    let columns = &key.columns;
    let refused = |(cause, fix)| Err(Fault::Refused(cause, fix));
    let prefix = key.index_prefix();
    match indexes.iter().find(|(name, _)| name.starts_with(windows::INDEX)) {
        Some((name, _)) if name.starts_with(&prefix) => return Ok(()),
        Some((name, _)) => {
            return refused(windows::other_series_refusal(&quoted(table), &quoted(name)));
        }
        None => {}
    }
    let name = prefix + table;
    let sql =
        format!("CREATE UNIQUE INDEX {} ON {} {}", quoted(&name), quoted(table), target(columns));
    match connection.execute_batch(&sql) {
        Err(error)
            if error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation) =>
        {
            return refused(windows::repeats_refusal(&quoted(table), columns));
        }
        other => other?,
    }
    indexes.push((name, vec![String::new()]));
    Ok(())
}

/// What ends an insert of these columns.
pub(super) fn upsert(
    key: &[String],
    names: &[&String],
    merges: &[Merge],
    row_id: Option<&str>,
) -> String {
    let assignment = |(place, merge): (usize, &Merge)| {
        let old = quoted(names[place]);
        let new = format!("excluded.{old}");
        let by_time = |time: usize, is_kept: &str| {
            format!("iif({0} {is_kept} excluded.{0}, {old}, {new})", quoted(names[time]))
        };
        let merged = match *merge {
            Merge::Start | Merge::Series => return None,
            Merge::Add => format!("{old} + {new}"),
            Merge::Sum => format!("_rowcast_sum({old}, {new})"),
            Merge::Average(count) => {
                // A window that was counted before the rollup had an average gets none.
                let count = quoted(names[count]);
                let average = format!("_rowcast_average({old}, {count}, {new}, excluded.{count})");
                return Some(format!(
                    "{old} = iif({old} ISNULL AND {count} > 0, NULL, coalesce({average}, {old}, {new}))"
                ));
            }
            Merge::Least => format!("min({old}, {new})"),
            Merge::Greatest => format!("max({old}, {new})"),
            Merge::First(time) => by_time(time, "<="),
            Merge::Last(time) => by_time(time, ">"),
        };
        Some(format!("{old} = coalesce({merged}, {old}, {new})"))
    };
    let assignments: Vec<_> = merges.iter().enumerate().filter_map(assignment).collect();
    format!(
        " ON CONFLICT {} DO UPDATE SET {} WHERE {NOTE_CONFLICT}({}, 1)",
        target(key),
        assignments.join(", "),
        row_id.unwrap_or("NULL")
    )
}
