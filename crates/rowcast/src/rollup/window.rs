//! One series in one window of time, and the row that this gives.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::total::Total;
use crate::code::Code;
use crate::exec::Contribution;
use crate::plan::{Measure, Program, RecordSchema, RollupShape};
use crate::reject::{Position, Reject};
use crate::row::{Field, Layout, Record, RollupLayout, Route, Row};
use crate::value::scalar::Scalar;
use crate::value::{self, Class, Raw, Timestamp, Value};

/// One rollup into one table.
#[derive(Debug)]
pub(super) struct Target {
    pub route: Arc<Route>,
    pub shape: Arc<RollupShape>,
    /// The first two of a [`Position`]'s policies, and the key of that entry.
    pub policy: (u32, u32),
    pub entry: String,
    /// Its rows are for a database to merge.
    pub is_merged: bool,
    /// That of a row with no measures from a `*`.
    pub layout: OnceLock<Arc<Layout>>,
}

/// What a window has gathered. Stores keep these, so a field may be added but not changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    /// In microseconds.
    pub start: i64,
    pub end: i64,
    count: i64,
    totals: Box<[Total]>,
    /// Those of the measures that a `*` has made, in the order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    starred: Vec<(Box<str>, Total)>,
}

/// A window with all that it takes to make its row, whatever has become of its policy.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved<C> {
    dbms: String,
    table: String,
    spelling: String,
    essence: String,
    pub policy: String,
    rollup: Arc<RollupShape>,
    pub series: Arc<[Scalar]>,
    pub window: C,
    /// When its last row was received, while it is open.
    #[serde(default)]
    pub arrival: i64,
}

/// A window of a rollup that has closed. It displays as JSON, which
/// [`Windows::reopen`](crate::Windows::reopen) reads.
#[derive(Clone, Debug)]
pub struct Window {
    pub(super) target: Arc<Target>,
    pub(super) series: Arc<[Scalar]>,
    pub(super) contents: Contents,
    pub(super) layout: Arc<Layout>,
}

impl Contents {
    pub fn new((start, end): (Timestamp, Timestamp), shape: &RollupShape) -> Self {
        let totals = vec![Total::default(); shape.measures.len()].into();
        Self {
            start: start.as_micros(),
            end: end.as_micros(),
            count: 0,
            totals,
            starred: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, contribution: &Contribution<'_>) {
        let share = contribution.share;
        let shape = &*share.rollup.shape;
        let time = share.time.as_micros();
        self.count += 1;
        for ((total, measure), value) in
            self.totals.iter_mut().zip(&shape.measures).zip(&share.values[shape.series.len()..])
        {
            total.add(*value, time, &measure.reducers);
        }
        if share.row.is_some() {
            self.add_starred(contribution, shape, time);
        }
    }

    #[inline(never)]
    fn add_starred(&mut self, contribution: &Contribution<'_>, shape: &RollupShape, time: i64) {
        for (name, value) in contribution.starred() {
            if let Some(place) = shape.measures.iter().position(|measure| measure.name == name) {
                self.totals[place].add(value, time, &shape.measures[place].reducers);
            } else if !shape.starred.is_empty() {
                let place = self
                    .starred
                    .binary_search_by(|(known, _)| (**known).cmp(name))
                    .unwrap_or_else(|place| {
                        self.starred.insert(place, (name.into(), Total::default()));
                        place
                    });
                self.starred[place].1.add(value, time, &shape.starred);
            }
        }
    }

    /// About how much memory it takes.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.totals) + 2 * size_of_val(&*self.starred)
    }

    pub fn starred_names(&self) -> Vec<Box<str>> {
        self.starred.iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Target {
    pub fn layout(&self, starred: &[Box<str>]) -> Arc<Layout> {
        let further: Vec<_> =
            starred.iter().map(|name| Measure::starred(name, &self.shape)).collect();
        let columns = self.shape.columns(&further, self.is_merged);
        let mut taken = foldhash::HashSet::default();
        let field = |(name, column_type, _): &(String, _, _)| {
            let name = if taken.insert(name.to_lowercase()) {
                name.clone()
            } else {
                value::name::suffixed(name, name)
            };
            Field::new(name, Some(*column_type), None)
        };
        Arc::new(Layout {
            fields: columns.iter().map(field).collect(),
            has_source: false,
            record_schema: &RecordSchema::PLAIN,
            key: None,
            spellings: Vec::new(),
            rollup: Some(RollupLayout {
                label: self.shape.label(),
                period: self.shape.period(),
                merges: columns.iter().map(|(.., merge)| *merge).collect(),
            }),
        })
    }

    pub fn saved(&self, series: &Arc<[Scalar]>, window: &Contents, arrival: i64) -> String {
        let Route { dbms, table, spelling, essence, .. } = &*self.route;
        let [dbms, table, spelling, essence, policy] =
            [dbms, table, spelling, essence, &self.entry].map(String::clone);
        let saved = Saved {
            dbms,
            table,
            spelling,
            essence,
            policy,
            rollup: Arc::clone(&self.shape),
            series: Arc::clone(series),
            window,
            arrival,
        };
        serde_json::to_string(&saved).unwrap_or_default()
    }
}

impl Saved<Contents> {
    pub fn read(text: &[u8]) -> serde_json::Result<Self> {
        let saved: Self = serde_json::from_slice(text)?;
        let are_names = [&saved.dbms, &saved.table]
            .iter()
            .all(|name| value::name::destination(name).as_ref() == Ok(name));
        let is_whole = saved.series.len() == saved.rollup.series.len()
            && saved.window.totals.len() == saved.rollup.measures.len();
        if are_names && is_whole {
            Ok(saved)
        } else {
            Err(serde::de::Error::custom("its parts do not fit each other"))
        }
    }

    pub fn target(&self, program: &Program, is_merged: bool) -> Target {
        let mut route = Route::new(self.dbms.clone(), self.table.clone(), self.essence.clone());
        route.spelling.clone_from(&self.spelling);
        let entry = program.entries.iter().position(|entry| entry.key == self.policy).unwrap_or(0);
        Target {
            route: Arc::new(route),
            shape: Arc::clone(&self.rollup),
            policy: (entry as u32, program.entries.get(entry).map_or(0, |entry| entry.policy)),
            entry: self.policy.clone(),
            is_merged,
            layout: OnceLock::new(),
        }
    }
}

impl Window {
    /// Gives `with` its row; or a reject, if a sum is beyond its column.
    pub fn with_row<T>(&self, with: impl FnOnce(Result<Row<'_>, Reject>) -> T) -> T {
        let Self { target, contents, layout, .. } = self;
        let shape = &*target.shape;
        let mut values = Vec::with_capacity(layout.fields.len());
        values.push(Value::Timestamp(Timestamp::from_micros(contents.start)));
        values.extend(self.series.iter().map(Scalar::value));
        values.push(Value::Int(contents.count));
        let declared = shape
            .measures
            .iter()
            .zip(&contents.totals)
            .map(|(it, total)| (&it.reducers, it.column_type.class, total));
        let starred =
            contents.starred.iter().map(|(_, total)| (&shape.starred, Class::Float, total));
        let position = Position { element: 0, policy: Some(target.policy), row: Some((0, 0)) };
        for (reducers, class, total) in declared.chain(starred) {
            for &reducer in reducers {
                let Some((value, time)) = total.reduced(reducer, class) else {
                    let reject = Reject::new(
                        Code::OutOfRange,
                        "the sum of this window is beyond its column's type",
                        "roll up a float column, or a shorter window",
                    );
                    return with(Err(reject
                        .in_field(&layout.fields[values.len()].name)
                        .of_row(position, &target.route)));
                };
                values.push(value);
                values.extend(time.filter(|_| target.is_merged));
            }
        }
        let arena = Bump::new();
        let mut values: Vec<Value<'_>> = values;
        for (value, class) in values
            .iter_mut()
            .zip(layout.fields.iter().filter_map(|field| Some(field.declared?.class)))
        {
            *value = match (*value, class) {
                (Value::Int(number), Class::Float) => Value::Float(number as f64),
                (Value::Text(text), Class::Date | Class::Time) => {
                    value::convert(Raw::Text(text), class, &arena).unwrap_or(Value::Null)
                }
                (Value::Null | Value::Text(_), _) => continue,
                (other, Class::Text) => Value::Text(arena.alloc_str(&other.to_string())),
                _ => continue,
            };
        }
        let record = Record { cells_end: values.len(), policy: target.policy, ..Record::REJECT };
        with(Ok(Row { route: &target.route, layout, values: &values, record: &record }))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target.saved(&self.series, &self.contents, 0))
    }
}
