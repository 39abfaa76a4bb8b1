//! A row in its series: what the memory gives it, whether it is news, and what it leaves there.

use std::io::Write;

use super::computed::{Draft, Made};
use super::counter;
use super::expr::{Evaluated, Failure, Operand};
use super::memory::{NULL_PART, Place};
use super::message::{Run, Stop};
use super::skip::Skip;
use super::trace::Step;
use crate::code::Code;
use crate::key_index::SEPARATOR;
use crate::plan::{
    CLOCK_SLOT, Computation, Deadband, Expr, MemoryRule, OnChange, Recall, RecallKind,
};
use crate::reject::Reject;
use crate::row::Record;
use crate::value::arithmetic::Number;
use crate::value::period::DAY;
use crate::value::scalar::Scalar;
use crate::value::small::Small;
use crate::value::{Timestamp, Value, name};

/// Longer values stand in a key as their hash, since a database indexes no long keys.
const KEY_BYTES: usize = 300;

/// Where the current row stands in its series.
#[derive(Clone, Copy)]
pub(super) enum Standing {
    /// A column that says so has failed.
    Unknown,
    Next {
        place: Place,
        time: i64,
    },
    Late,
    Ahead,
}

/// Appends a series' values, each after a separator. One that changes its type stays the same.
#[inline(always)]
pub(crate) fn write_key<'v>(key: &mut Vec<u8>, values: impl Iterator<Item = Value<'v>>) {
    for value in values {
        key.push(SEPARATOR);
        match value {
            Value::Text(text) => key.extend_from_slice(text.as_bytes()),
            Value::Int(number) => {
                key.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            }
            Value::Null => key.push(NULL_PART),
            Value::Float(number) => _ = write!(key, "{}", number + 0.0),
            other => _ = write!(key, "{other}"),
        }
    }
}

impl Deadband {
    fn is_passed(&self, emitted: &Scalar, value: Value<'_>) -> bool {
        let is_beyond = || {
            let old = Number::of_value(emitted.value())?;
            let change = Number::of_value(value)?.minus(&old).abs();
            let width = if self.is_percent {
                self.width.times(&old.abs()).times(&Number::scaled(1, 2))
            } else {
                self.width.clone()
            };
            Some(change.compare(&width).is_gt())
        };
        emitted.compare(value).is_none_or(|order| order.is_ne())
            && (self.width.is_zero() || is_beyond().unwrap_or(true))
    }
}

impl<'a> Run<'a, '_> {
    /// A column's final value. One that is not there is NULL.
    #[inline(always)]
    pub(super) fn cell_of(&self, place: u32) -> Value<'a> {
        if let Made::Value(value) = self.made[place as usize] { value } else { Value::Null }
    }

    /// The row's time by the clock of its series.
    #[inline(always)]
    pub(super) fn time(&self, computation: &Computation) -> Timestamp {
        match computation.clock.map(|place| self.cell_of(place)) {
            Some(Value::Timestamp(time)) => time,
            _ => self.frame.context.received,
        }
    }

    #[inline(always)]
    pub(super) fn is_ahead(&self, time: Timestamp) -> bool {
        time.as_micros() > self.frame.context.received.as_micros() + DAY
    }

    /// Finds the row's series, and with that settles any repeated hour.
    pub(super) fn find_series(
        &mut self,
        computation: &Computation,
        rule: &MemoryRule,
        route: Option<u32>,
    ) {
        let has_failed = |&place: &u32| matches!(self.made[place as usize], Made::Failed);
        let Some(route) =
            route.filter(|_| !computation.series.iter().chain(&computation.clock).any(has_failed))
        else {
            return self.standing = Standing::Unknown;
        };
        let mut key = std::mem::take(&mut self.state.series_key);
        key.clone_from(&self.state.routes.all[route as usize].identity);
        let start = key.len();
        write_key(&mut key, computation.series.iter().map(|&place| self.cell_of(place)));
        if key.len() - start > KEY_BYTES {
            let hash = name::md5_hex(&key[start..]);
            key.truncate(start + 1);
            key.extend(hash.bytes());
        }
        let later =
            self.later_instants.iter().find(|(column, _)| Some(*column) == computation.clock);
        let latest = later.map_or_else(|| self.time(computation), |(_, later)| *later);
        let is_ahead = self.is_ahead(self.time(computation));
        let place = self
            .state
            .memory
            .as_mut()
            .filter(|_| !is_ahead)
            .map(|it| it.find(rule.shape, &key, latest.as_micros()));
        self.state.series_key = key;
        let Some(place) = place else { return self.standing = Standing::Ahead };
        while let Some((column, later)) = self.later_instants.pop() {
            let slot = rule
                .ordered
                .iter()
                .find(|(ordered, _)| *ordered == column)
                .map(|(_, slot)| *slot as usize);
            let order =
                slot.and_then(|slot| self.slots(place)?[slot].compare(self.cell_of(column)));
            if order.is_some_and(|order| {
                order.is_gt() || order.is_eq() && !computation.series.is_empty()
            }) {
                self.set_column(column, Value::Timestamp(later));
            }
        }
        let time = self.time(computation).as_micros();
        let clock = self.slots(place).and_then(|slots| slots[CLOCK_SLOT].integer());
        self.standing = if clock.is_some_and(|clock| time < clock) {
            Standing::Late
        } else {
            Standing::Next { place, time }
        };
    }

    #[inline(always)]
    fn slots(&self, place: Place) -> Option<&[Scalar]> {
        self.state.memory.as_ref()?.slots(place)
    }

    /// That of a counter that has not fallen.
    #[inline(always)]
    pub(super) fn usual_increase(&self, recall: &Recall) -> Option<Small> {
        let (Standing::Next { place, .. }, RecallKind::Increase) = (self.standing, recall.kind)
        else {
            return None;
        };
        let old = match self.slots(place)?.get(recall.slot as usize..)? {
            [Scalar::Float(old), _, Scalar::Null, ..] => Small::of_float(*old)?,
            [Scalar::Int(old), _, Scalar::Null, ..] => (*old).into(),
            _ => return None,
        };
        self.small_column(recall.column)?.minus(old).filter(|rise| !rise.is_negative())
    }

    pub(super) fn recalled(&self, expr: &'a Expr, recall: &'a Recall) -> Evaluated<'a> {
        let value = self.column_value(recall.column)?.unwrap_or(Value::Null);
        let (slots, time) = match (self.standing, value) {
            (Standing::Unknown, _) => return Err(&Failure::Inherited),
            (_, Value::Null) | (Standing::Late | Standing::Ahead, _) => return Ok(Operand::NULL),
            (Standing::Next { place, time }, _) => {
                (self.slots(place).map(|slots| &slots[recall.slot as usize..]), time)
            }
        };
        if recall.kind == RecallKind::Previous {
            return Ok(match slots.map_or(Value::Null, |slots| slots[0].value()) {
                Value::Text(text) => self.operand_of(Value::Text(self.frame.arena.alloc_str(text))),
                Value::Bool(flag) => self.operand_of(Value::Bool(flag)),
                Value::Timestamp(instant) => self.operand_of(Value::Timestamp(instant)),
                other => Number::of_value(other).map_or(Operand::NULL, Operand::Number),
            });
        }
        let new = self.number(expr, self.operand_of(value))?;
        Ok(match slots.and_then(|slots| counter::growth(slots, &new, recall.wrap.as_ref())) {
            Some(growth) if recall.kind == RecallKind::Increase => Operand::Number(growth.amount),
            Some(growth) if time > growth.since => {
                Operand::Number(growth.amount.over(&Number::scaled(time - growth.since, 6)))
            }
            _ => Operand::NULL,
        })
    }

    /// Ends a row that `where` has kept, of a policy with memory or rollups.
    #[inline(never)]
    pub(super) fn end_row_of_series(
        &mut self,
        draft: Draft<'a>,
        computation: &'a Computation,
    ) -> Result<(), Stop> {
        let Draft { policy, set, first_cell, .. } = draft;
        let (Some(route), None) = (draft.route, &draft.failure) else { return self.end_row(draft) };
        let reads_row = computation.keeps_raw
            || computation.reads_star
            || policy.source.is_some()
            || computation.memory.is_some();
        let record = match reads_row && self.cells.len() > first_cell {
            true => match self.assemble(policy, set, route, first_cell)? {
                None => return Ok(()),
                record => record,
            },
            false => None,
        };
        let contributions = self.contributions.len();
        let is_news =
            self.contribute(computation, route, record.as_ref(), first_cell).and_then(|()| {
                match &computation.memory {
                    Some(rule) => self.remember(rule, record.as_ref(), first_cell),
                    None => Ok(true),
                }
            });
        match (is_news, record) {
            (Err(reject), _) => {
                self.contributions.truncate(contributions);
                self.reject_row(reject, Some(route), first_cell);
            }
            (Ok(true), Some(record)) if computation.keeps_raw => {
                for contribution in &mut self.contributions[contributions..] {
                    contribution.follows_key = policy.key.is_some();
                }
                self.add_record(record, first_cell);
            }
            (Ok(is_news), _) => {
                self.cells.truncate(first_cell);
                if computation.keeps_raw {
                    self.skip(if is_news { Skip::NoColumns } else { Skip::Unchanged });
                }
            }
        }
        Ok(())
    }

    /// Leaves the row in the memory of its series. Tells whether `on_change` lets it through.
    #[inline(always)]
    fn remember(
        &mut self,
        rule: &'a MemoryRule,
        record: Option<&Record<'a>>,
        first_cell: usize,
    ) -> Result<bool, Reject> {
        let Standing::Next { place, time } = self.standing else {
            let is_late = matches!(self.standing, Standing::Late);
            *if is_late {
                &mut self.state.untimely.late
            } else {
                &mut self.state.untimely.ahead
            } += 1;
            let reason = if is_late {
                "it is older than its series' last row"
            } else {
                "it is over a day ahead of its receive time"
            };
            self.trace(|_| Step::Unremembered { reason });
            return Ok(true);
        };
        let hash = rule
            .on_change
            .as_ref()
            .filter(|it| it.columns.is_empty())
            .and(record)
            .map(|it| self.row_hash(it, first_cell));
        let is_news = rule
            .on_change
            .as_ref()
            .is_none_or(|on_change| self.is_news(on_change, place, time, hash));
        let made = &self.made;
        let cell = |place: u32| {
            if let Made::Value(value) = made[place as usize] { value } else { Value::Null }
        };
        let state = &mut *self.state;
        let Some(memory) = state.memory.as_mut().filter(|memory| !memory.is_surveying()) else {
            return Ok(true);
        };
        let limit = memory.max_series;
        let slots =
            memory.change(place, &state.series_key).ok_or_else(|| too_many_series(limit))?;
        slots[CLOCK_SLOT] = Scalar::Int(time);
        for Recall { kind, column, slot, wrap, .. } in &rule.recalls {
            match (cell(*column), kind) {
                (Value::Null, _) => {}
                (value, RecallKind::Previous) => slots[*slot as usize] = value.into(),
                (value, _) => {
                    counter::remember(&mut slots[*slot as usize..], value, time, wrap.as_ref())
                }
            }
        }
        for &(column, slot) in
            rule.ordered.iter().filter(|(column, _)| cell(*column) != Value::Null)
        {
            slots[slot as usize] = cell(column).into();
        }
        if let Some(OnChange { columns, emitted, .. }) = rule.on_change.as_ref().filter(|_| is_news)
        {
            slots[*emitted as usize] = Scalar::Int(time);
            slots[*emitted as usize + 1] = hash.map_or(Scalar::Null, Scalar::Int);
            for Deadband { column, slot, .. } in columns {
                slots[*slot as usize] = cell(*column).into();
            }
        }
        Ok(is_news)
    }

    fn is_news(
        &mut self,
        on_change: &'a OnChange,
        place: Place,
        time: i64,
        hash: Option<i64>,
    ) -> bool {
        let emitted = on_change.emitted as usize;
        let Some((slots, last)) =
            self.slots(place).and_then(|slots| Some((slots, slots[emitted].integer()?)))
        else {
            return true;
        };
        let is_news = on_change.heartbeat.is_some_and(|heartbeat| time - last >= heartbeat)
            || hash.is_some() && hash != slots[emitted + 1].integer()
            || on_change
                .columns
                .iter()
                .any(|it| it.is_passed(&slots[it.slot as usize], self.cell_of(it.column)));
        self.trace(|run| {
            run.traced_change(on_change, run.slots(place).unwrap_or_default(), is_news)
        });
        is_news
    }

    /// Of the cells that are no timestamps, whatever their order. A NULL is as good as none.
    fn row_hash(&self, record: &Record<'a>, first_cell: usize) -> i64 {
        let fields = &self.state.layouts.all[record.layout as usize].fields;
        let mut text = bumpalo::collections::Vec::with_capacity_in(64, self.frame.arena);
        let cells = fields.iter().zip(&self.cells[first_cell..]);
        let hashes = cells
            .filter(|(_, value)| !matches!(value, Value::Null | Value::Timestamp(_)))
            .map(|(field, value)| {
                text.clear();
                text.extend_from_slice(field.name.as_bytes());
                match *value {
                    Value::Text(string) => text.extend([SEPARATOR].iter().chain(string.as_bytes())),
                    // A `*` gives 20 and 20.0 different types.
                    Value::Int(number) if number as f64 as i64 != number => {
                        text.extend([0].into_iter().chain(number.to_le_bytes()))
                    }
                    Value::Int(number) => text.extend((number as f64).to_le_bytes()),
                    Value::Float(number) => text.extend((number + 0.0).to_le_bytes()),
                    other => text.extend([NULL_PART].into_iter().chain(other.to_string().bytes())),
                }
                twox_hash::XxHash3_64::oneshot(&text)
            });
        hashes.fold(0, u64::wrapping_add).cast_signed()
    }
}

#[cold]
fn too_many_series(limit: usize) -> Reject {
    let message =
        format!("the row's series would be new, and the memory has its limit of {limit} series");
    let help = "if \"series\" names the right columns, raise the limit with --max-series and replay the rejects";
    Reject::new(Code::TooManySeries, message, help)
}
