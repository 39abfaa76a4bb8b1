//! What a row gives to each rollup of its policy.

use std::sync::Arc;

use super::message::Run;
use super::trace::Step;
use crate::plan::{Computation, Rollup};
use crate::reject::{Position, Reject};
use crate::row::{Layout, Record, Route};
use crate::value::{Timestamp, Value};

/// A contribution as the executor leaves it, with its route and its layout as indexes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share<'a> {
    pub rollup: &'a Rollup,
    pub route: u32,
    /// Those of the series' columns, and then of the measures.
    pub values: &'a [Value<'a>],
    /// The row's layout and cells, if a `*` may make measures.
    pub row: Option<(u32, &'a [Value<'a>])>,
    pub time: Timestamp,
    pub is_ahead: bool,
    pub follows_key: bool,
    pub position: Position,
}

/// A row as one rollup takes it. [`Windows`](crate::Windows) gathers these.
#[derive(Clone, Copy, Debug)]
pub struct Contribution<'a> {
    pub(crate) share: &'a Share<'a>,
    pub(crate) route: &'a Arc<Route>,
    pub(crate) layouts: &'a [Arc<Layout>],
}

impl<'a> Contribution<'a> {
    /// The rollup's table.
    #[inline]
    pub fn route(&self) -> &'a Arc<Route> {
        self.route
    }

    /// That of its row.
    #[inline]
    pub fn position(&self) -> Position {
        self.share.position
    }

    /// Whether its row was emitted with a key. If that drops the row, this must not count.
    #[inline]
    pub fn follows_key(&self) -> bool {
        self.share.follows_key
    }

    /// The numbers that a `*` has made, by their names.
    pub(crate) fn starred(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let layouts = self.layouts;
        let cells = self
            .share
            .row
            .into_iter()
            .flat_map(move |(layout, cells)| layouts[layout as usize].fields.iter().zip(cells));
        let numbers = cells.filter(|(field, value)| {
            field.is_starred() && matches!(value, Value::Int(_) | Value::Float(_))
        });
        numbers.map(|(field, value)| (field.name.as_str(), *value))
    }
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn contribute(
        &mut self,
        computation: &'a Computation,
        route: u32,
        record: Option<&Record<'a>>,
        first_cell: usize,
    ) -> Result<(), Reject> {
        let arena = self.frame.arena;
        for rollup in &computation.rollups {
            let route = self.state.routes.of_rollup(route, rollup)?;
            let time = self.time(computation);
            let series = &computation.series;
            let values =
                arena.alloc_slice_fill_with(series.len() + rollup.sources.len(), |place| {
                    let column =
                        series.get(place).copied().or_else(|| rollup.sources[place - series.len()]);
                    column.map_or(Value::Null, |column| self.cell_of(column))
                });
            let row = record
                .filter(|_| computation.reads_star && rollup.reads_star())
                .map(|it| (it.layout, &*arena.alloc_slice_copy(&self.cells[first_cell..])));
            let is_ahead = self.is_ahead(time);
            self.trace(|run| Step::RolledUp {
                table: run.state.routes.all[route as usize].table.clone(),
                window: rollup.period.window(time).0.to_string(),
            });
            self.contributions.push(Share {
                rollup,
                route,
                values,
                row,
                time,
                is_ahead,
                follows_key: false,
                position: self.position,
            });
        }
        if computation.memory.is_none() && self.is_ahead(self.time(computation)) {
            self.state.untimely.ahead += 1;
        }
        Ok(())
    }
}
