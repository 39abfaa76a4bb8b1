//! A table with a row for each series and window of time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::value::arithmetic::Number;
use crate::value::period::Period;
use crate::value::{Class, ColumnType, Raw};

#[derive(Debug)]
pub(crate) struct Rollup {
    pub shape: Arc<RollupShape>,
    pub period: Period,
    /// The column of each measure, unless a `*` makes that.
    pub sources: Vec<Option<u32>>,
    pub keep: Option<std::time::Duration>,
}

/// The columns of a rollup. An open window is saved with them, so a field may be added but not changed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RollupShape {
    pub every: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// With none, the row's table and `every`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub clock: String,
    pub series: Vec<(String, ColumnType)>,
    pub measures: Vec<Measure>,
    /// Those of every other number that a `*` makes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starred: Vec<Reducer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Measure {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// Each once. With `Avg`, also `Count`.
    pub reducers: Vec<Reducer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reducer {
    Avg,
    Sum,
    Min,
    Max,
    Count,
    First,
    Last,
}

impl Reducer {
    pub const ALL: [(&str, Reducer); 7] = [
        ("avg", Self::Avg),
        ("sum", Self::Sum),
        ("min", Self::Min),
        ("max", Self::Max),
        ("count", Self::Count),
        ("first", Self::First),
        ("last", Self::Last),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl Rollup {
    /// Whether a `*` may make one of its measures.
    pub fn reads_star(&self) -> bool {
        !self.shape.starred.is_empty() || self.sources.contains(&None)
    }

    /// The name of its table, for rows of this one.
    pub fn table_for(&self, table: &str) -> String {
        self.shape.table.clone().unwrap_or_else(|| format!("{table}_{}", self.shape.every))
    }
}

/// How a column of a rollup is merged, where two rows are of one window. NULL is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// The window's start. With the series' columns, it tells which rows those are.
    Start,
    /// A column of the series, in which NULL is a value like any other.
    Series,
    /// The sum of two integers.
    Add,
    /// That of two floats: see [`sum`](Self::sum).
    Sum,
    /// See [`average`](Self::average). The column at this place has the counts.
    Average(usize),
    /// The lower value.
    Least,
    /// The higher value.
    Greatest,
    /// The value whose time, in the column at this place, is earlier; else the old one.
    First(usize),
    /// The value whose time is later; else the new one.
    Last(usize),
}

impl Merge {
    /// The decimal sum of two floats, in which 0.1 and 0.2 are 0.3.
    pub fn sum(a: f64, b: f64) -> f64 {
        Number::of_float(a).zip(Number::of_float(b)).map_or(a + b, |(a, b)| a.plus(&b).to_float())
    }

    /// The average of the values of two windows, from that of each and its count. Where their sums have
    /// up to 15 digits, it is exactly that of all the values.
    pub fn average(a: (f64, i64), b: (f64, i64)) -> Option<f64> {
        let sum = |(average, count): (f64, i64)| {
            let rounded = Number::of(Raw::Number(&format!("{:.14e}", average * count as f64))).ok();
            let is_exact = |sum: &Number| sum.over(&count.into()).to_float() == average;
            rounded
                .filter(|sum| count > 0 && is_exact(sum))
                .or_else(|| Some(Number::of_float(average)?.times(&count.into())))
        };
        let count = a.1.checked_add(b.1).filter(|&count| count > 0)?;
        Some(sum(a)?.plus(&sum(b)?).over(&count.into()).to_float())
    }
}

impl Measure {
    /// That of a number which a `*` has made.
    pub fn starred(name: &str, shape: &RollupShape) -> Self {
        Self {
            name: name.to_owned(),
            column_type: ColumnType::FLOAT,
            reducers: shape.starred.clone(),
        }
    }
}

impl RollupShape {
    /// What tells its table from those of its policy's other rollups.
    pub fn label(&self) -> String {
        [Some(&self.every), self.zone.as_ref(), self.table.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Zones differ by quarters of an hour, so a window that divides one is the same in all.
    pub fn period(&self) -> String {
        const QUARTER_HOUR: i64 = 900_000_000;
        let micros = crate::value::period::duration(&self.every).unwrap_or(1);
        let zone = self.zone.as_deref().filter(|_| QUARTER_HOUR % micros != 0);
        format!("{micros} {}", zone.unwrap_or_default())
    }

    /// Each column's name, type and merge, with further measures. `has_times` adds, after each first or
    /// last value, the time that a database merges it by.
    pub fn columns(
        &self,
        further: &[Measure],
        has_times: bool,
    ) -> Vec<(String, ColumnType, Merge)> {
        let mut columns = vec![(self.clock.clone(), ColumnType::TIMESTAMP, Merge::Start)];
        columns.extend(
            self.series.iter().map(|(name, its_type)| (name.clone(), *its_type, Merge::Series)),
        );
        columns.push(("count".to_owned(), ColumnType::BIGINT, Merge::Add));
        for Measure { name, column_type, reducers } in self.measures.iter().chain(further) {
            let is_timed =
                |reducer: &&Reducer| has_times && matches!(reducer, Reducer::First | Reducer::Last);
            let before_count = reducers.iter().take_while(|reducer| **reducer != Reducer::Count);
            let count = columns.len()
                + before_count.clone().count()
                + before_count.filter(is_timed).count();
            for reducer in reducers {
                let (its_type, merge) = match reducer {
                    Reducer::Avg => (ColumnType::FLOAT, Merge::Average(count)),
                    Reducer::Sum if column_type.class == Class::Float => {
                        (ColumnType::FLOAT, Merge::Sum)
                    }
                    Reducer::Sum | Reducer::Count => (ColumnType::BIGINT, Merge::Add),
                    Reducer::Min => (*column_type, Merge::Least),
                    Reducer::Max => (*column_type, Merge::Greatest),
                    Reducer::First => (*column_type, Merge::First(columns.len() + 1)),
                    Reducer::Last => (*column_type, Merge::Last(columns.len() + 1)),
                };
                columns.push((format!("{name}_{}", reducer.name()), its_type, merge));
                if is_timed(&reducer) {
                    let merge =
                        if *reducer == Reducer::First { Merge::Least } else { Merge::Greatest };
                    columns.push((
                        format!("_{name}_{}_at", reducer.name()),
                        ColumnType::TIMESTAMP,
                        merge,
                    ));
                }
            }
        }
        columns
    }
}
