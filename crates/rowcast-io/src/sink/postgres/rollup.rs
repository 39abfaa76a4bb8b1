//! A rollup's table: the server merges a row for a window that is there into it.

use rowcast::schema::Merge;

use super::connection::Connection;
use crate::model::Result;
use crate::sink::Role;
use crate::sink::names::{quoted, quoted_list};

/// A factor that gives a quotient of numerics more digits than a float has.
const ONE: &str = "1.00000000000000000000000000000000";

/// The columns of a rollup's rows.
#[derive(PartialEq)]
pub(super) struct Merging {
    pub key: Vec<String>,
    pub names: Vec<String>,
    pub merges: Vec<Merge>,
}

/// Waits for the writers that this transaction could deadlock with. A service's has one statement for a
/// table, in the order of its windows, so services need not wait for each other.
pub(super) fn take_turn(connection: &mut Connection, role: Role) -> Result<()> {
    let mode = if role == Role::Service { "_shared" } else { "" };
    connection.begin()?;
    connection
        .query(&format!("SELECT pg_advisory_xact_lock{mode}(hashtext('rowcast'), 17)"), &[])
        .map(drop)
}

/// Arrays are equal where both have NULL. `table` is `""`, or a name and a dot.
pub(super) fn target(key: &[String], table: &str) -> String {
    let series = key[1..].iter().map(|name| format!(", (ARRAY[{table}{}])", quoted(name)));
    format!("({table}{}{})", quoted(&key[0]), String::from_iter(series))
}

/// The sum that an average stands for, as [`Merge::average`] finds it. A float becomes a numeric of 15
/// digits, and its text one of all that it has.
fn sum_of(average: &str, count: &str) -> String {
    let rounded = format!("({average} * {count})::numeric");
    format!(
        "CASE WHEN ({rounded} * {ONE} / nullif({count}, 0))::float8 = {average} THEN {rounded} ELSE {average}::text::numeric * {count} END"
    )
}

impl Merging {
    /// What makes one row of those of a statement that share a window, since it cannot change one twice.
    fn aggregate(&self, place: usize) -> String {
        let name = quoted(&self.names[place]);
        let other = |place: usize| quoted(&self.names[place]);
        let first = |order: String| {
            format!("(array_agg({name} ORDER BY {order}) FILTER (WHERE {name} IS NOT NULL))[1]")
        };
        match self.merges[place] {
            Merge::Start | Merge::Series => name,
            Merge::Add => format!("sum({name})"),
            Merge::Sum => format!("sum({name}::text::numeric)"),
            Merge::Average(count) => {
                format!(
                    "sum({}) * {ONE} / nullif(sum({}), 0)",
                    sum_of(&name, &other(count)),
                    other(count)
                )
            }
            Merge::Least => first(name.clone()),
            Merge::Greatest => first(format!("{name} DESC")),
            Merge::First(time) => first(format!("{}, _rowcast_place", other(time))),
            Merge::Last(time) => first(format!("{} DESC, _rowcast_place DESC", other(time))),
        }
    }

    fn assignment(&self, place: usize) -> Option<String> {
        let sides = |place: usize| {
            ["t", "excluded"].map(|table| format!("{table}.{}", quoted(&self.names[place])))
        };
        let [old, new] = sides(place);
        let by_time = |time, is_kept| {
            format!("CASE WHEN {} THEN {old} ELSE {new} END", sides(time).join(is_kept))
        };
        let merged = match self.merges[place] {
            Merge::Start | Merge::Series => return None,
            Merge::Add => format!("{old} + {new}"),
            Merge::Sum => format!("{old}::text::numeric + {new}::text::numeric"),
            Merge::Average(count) => {
                let [old_count, new_count] = sides(count);
                let sums = [sum_of(&old, &old_count), sum_of(&new, &new_count)].join(" + ");
                let average = format!("({sums}) * {ONE} / nullif({old_count} + {new_count}, 0)");
                // A window that was counted before the rollup had an average gets none.
                return Some(format!(
                    "{} = CASE WHEN {old} IS NULL AND {old_count} > 0 THEN NULL ELSE coalesce({average}, {old}, {new}) END",
                    quoted(&self.names[place])
                ));
            }
            Merge::Least => format!("least({old}, {new})"),
            Merge::Greatest => format!("greatest({old}, {new})"),
            Merge::First(time) => by_time(time, " <= "),
            Merge::Last(time) => by_time(time, " > "),
        };
        Some(format!("{} = coalesce({merged}, {old}, {new})", quoted(&self.names[place])))
    }

    /// It takes the rows as JSON, and counts the windows that are new.
    pub fn sql(&self, path: &str) -> String {
        let places = || 0..self.names.len();
        let aggregates = Vec::from_iter(places().map(|place| self.aggregate(place))).join(", ");
        let assignments =
            Vec::from_iter(places().filter_map(|place| self.assignment(place))).join(", ");
        let columns = quoted_list(&self.names);
        let key = quoted_list(&self.key);
        format!(
            "WITH sent ({columns}) AS (SELECT {aggregates} FROM ({}) numbered GROUP BY {key}), \
             done AS (INSERT INTO {path} AS t ({columns}) SELECT * FROM sent ORDER BY {key} \
               ON CONFLICT {} DO UPDATE SET {assignments}) \
             SELECT count(*) FROM sent WHERE NOT EXISTS (SELECT FROM {path} old WHERE {} = {} OFFSET 0)",
            numbered_rows(path),
            target(&self.key, ""),
            target(&self.key, "old."),
            target(&self.key, "sent."),
        )
    }
}

/// The rows of the first parameter, each with its place among them, from 1, as `_rowcast_place`.
pub(super) fn numbered_rows(path: &str) -> String {
    format!(
        "SELECT typed.*, list.place AS _rowcast_place \
         FROM json_array_elements($1::text::json) WITH ORDINALITY list (object, place), \
         json_populate_record(NULL::{path}, list.object) typed"
    )
}
