//! Rows as a database takes them: by table, in order, with their text in one buffer.

use std::io::Write;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rowcast::schema::{Class, ColumnType, Field, Layout, Route};
use rowcast::{Row, Value};

use super::classes::{Classes, NUMBERS, PLACEHOLDER, bit};
use super::siblings::{Lookup, Siblings, classes_of_text};
use super::{Encoder, Slot};

/// Beyond this, a list of cells grows in steps, since doubling could pass the limit on memory.
const MANY_CELLS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(crate) enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text { start: usize, length: u32 },
}

impl Cell {
    fn classes(self, field: &Field, text: &[u8]) -> Classes {
        match (self, field.declared) {
            (Self::Null, _) => 0,
            (_, Some(declared)) => bit(declared.class),
            (Self::Bool(_), _) => bit(Class::Bool),
            (Self::Int(_), _) => bit(Class::Integer),
            (Self::Float(_), _) => bit(Class::Float),
            (Self::Text { .. }, _) => classes_of_text(self.bytes(text)),
        }
    }

    /// Its text, in that of its batch; nothing for any other value.
    #[inline]
    pub fn bytes(self, text: &[u8]) -> &[u8] {
        if let Self::Text { start, length } = self {
            &text[start..][..length as usize]
        } else {
            &[]
        }
    }
}

/// Rows for one table.
pub(crate) struct Group {
    /// Its [`Slot::table`].
    pub table: usize,
    pub route: Arc<Route>,
    pub runs: Vec<Run>,
    /// Each row's values, and then its source if its layout has one.
    pub cells: Vec<Cell>,
    /// For each run and each of its fields, the classes of the values.
    pub classes: Vec<Classes>,
    /// Each row's [`Slot::index`].
    pub rows: Vec<u32>,
}

impl Group {
    pub fn is_rollup(&self) -> bool {
        self.runs.iter().any(|run| run.layout.rollup.is_some())
    }

    /// Its rows, but for those whose leaders were dropped. `None` if none was.
    pub fn followers(&self, leaders: &HashMap<u32, u32>, dropped: &HashSet<u32>) -> Option<Group> {
        let is_dropped =
            |row: &u32| leaders.get(row).is_some_and(|leader| dropped.contains(leader));
        if !self.rows.iter().any(is_dropped) {
            return None;
        }
        let route = Arc::clone(&self.route);
        let mut kept = Group {
            table: self.table,
            route,
            runs: Vec::new(),
            cells: Vec::new(),
            classes: Vec::new(),
            rows: Vec::new(),
        };
        let mut rows = self.rows.iter();
        for (run, cells, classes) in self.each_run() {
            let before = kept.rows.len();
            for (cells, row) in
                cells.chunks_exact(run.width()).zip(&mut rows).filter(|(_, row)| !is_dropped(row))
            {
                kept.cells.extend_from_slice(cells);
                kept.rows.push(*row);
            }
            if kept.rows.len() > before {
                kept.runs
                    .push(Run { layout: Arc::clone(&run.layout), rows: kept.rows.len() - before });
                kept.classes.extend_from_slice(classes);
            }
        }
        Some(kept)
    }

    /// Each run, with its cells and its classes.
    pub fn each_run(&self) -> impl Iterator<Item = (&Run, &[Cell], &[Classes])> {
        let mut cells = self.cells.as_slice();
        let mut classes = self.classes.as_slice();
        self.runs.iter().map(move |run| {
            let cells = cells.split_off(..run.rows * run.width()).unwrap_or_default();
            (run, cells, classes.split_off(..run.layout.fields.len()).unwrap_or_default())
        })
    }

    /// The same rows, with each value for a column of its kind. `None` if they are known to be so.
    #[cfg(feature = "postgres")]
    pub(super) fn by_kind(
        &self,
        text: &[u8],
        siblings: &mut Siblings,
        lookup: Lookup<'_>,
    ) -> Option<Group> {
        if self.each_run().all(|(run, _, classes)| siblings.fit(&run.layout, classes, lookup)) {
            return None;
        }
        let all =
            self.each_run().flat_map(|(run, cells, _)| run.by_kind(cells, text, siblings, lookup));
        let (runs, classes): (_, Vec<_>) = all.unzip();
        let route = Arc::clone(&self.route);
        Some(Group {
            table: self.table,
            route,
            runs,
            cells: self.cells.clone(),
            classes: classes.concat(),
            rows: self.rows.clone(),
        })
    }

    /// Its rows in groups of one layout, and of at most so many.
    pub fn parts(&self, most_rows: usize, text: &[u8]) -> impl Iterator<Item = Group> {
        let mut cells = self.cells.as_slice();
        let mut rows = self.rows.as_slice();
        let sizes = self.runs.iter().flat_map(move |run| {
            (0..run.rows)
                .step_by(most_rows)
                .map(move |start| (&run.layout, most_rows.min(run.rows - start)))
        });
        sizes.map(move |(layout, count)| {
            let width = layout.fields.len() + usize::from(layout.has_source);
            let cells = cells.split_off(..count * width).unwrap_or_default().to_vec();
            let classes = |(index, field): (usize, &Field)| {
                let column = cells.iter().skip(index).step_by(width);
                column.fold(0, |all, cell| all | cell.classes(field, text)) & !PLACEHOLDER
            };
            let classes = layout.fields.iter().enumerate().map(classes).collect();
            let runs = vec![Run { layout: Arc::clone(layout), rows: count }];
            let rows = rows.split_off(..count).unwrap_or_default().to_vec();
            Group { table: self.table, route: Arc::clone(&self.route), runs, cells, classes, rows }
        })
    }
}

/// The place of a layout's first timestamp column.
pub(crate) fn clock_of(layout: &Layout) -> Option<usize> {
    let is_timestamp =
        |field: &Field| field.declared.is_some_and(|declared| declared.class == Class::Timestamp);
    layout.fields.iter().position(is_timestamp)
}

/// Consecutive rows with one layout.
pub(crate) struct Run {
    pub layout: Arc<Layout>,
    pub rows: usize,
}

impl Run {
    /// How many cells each row has.
    pub fn width(&self) -> usize {
        self.layout.fields.len() + usize::from(self.layout.has_source)
    }

    /// The same rows as runs in which each value goes to a column of its kind, with their classes.
    pub(super) fn by_kind(
        &self,
        cells: &[Cell],
        text: &[u8],
        siblings: &mut Siblings,
        lookup: Lookup<'_>,
    ) -> Vec<(Run, Vec<Classes>)> {
        let mut runs = Vec::<(Run, Vec<Classes>)>::new();
        let mut values = Vec::new();
        for row in cells.chunks_exact(self.width()) {
            values.clear();
            values.extend(
                row.iter().zip(&self.layout.fields).map(|(cell, field)| cell.classes(field, text)),
            );
            let layout = siblings.place(&self.layout, &values, NUMBERS, lookup);
            let (run, classes) = match runs.last_mut() {
                Some(last) if Arc::ptr_eq(&last.0.layout, &layout) => last,
                _ => runs.push_mut((Run { layout, rows: 0 }, vec![0; values.len()])),
            };
            run.rows += 1;
            for (classes, value) in classes.iter_mut().zip(&values) {
                *classes |= value & !PLACEHOLDER;
            }
        }
        runs
    }
}

/// The rows of one chunk.
#[derive(Default)]
pub(crate) struct Rows {
    pub groups: Vec<Group>,
    pub text: Vec<u8>,
    /// By the index of a rollup's row, its [`Slot::leader`].
    pub leaders: HashMap<u32, u32>,
}

impl Rows {
    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let group = |group: &Group| size_of_val(&*group.cells) + size_of_val(&*group.rows) + 512;
        self.text.capacity() + self.groups.iter().map(group).sum::<usize>()
    }
}

#[derive(Default)]
pub(crate) struct RowEncoder {
    batch: Rows,
    /// The place of each table's group.
    groups: Vec<Option<usize>>,
}

impl RowEncoder {
    #[inline]
    fn group(&mut self, table: usize, route: &Arc<Route>) -> usize {
        if table >= self.groups.len() {
            self.groups.resize(table + 1, None);
        }
        *self.groups[table].get_or_insert_with(|| {
            self.batch.groups.push(Group {
                table,
                route: Arc::clone(route),
                runs: Vec::new(),
                cells: Vec::new(),
                classes: Vec::new(),
                rows: Vec::new(),
            });
            self.batch.groups.len() - 1
        })
    }
}

#[inline(always)]
fn cell(value: &Value<'_>, text: &mut Vec<u8>) -> Cell {
    let start = text.len();
    match *value {
        Value::Null => return Cell::Null,
        Value::Bool(flag) => return Cell::Bool(flag),
        Value::Int(number) => return Cell::Int(number),
        Value::Float(number) => return Cell::Float(number),
        Value::Text(string) => text.extend_from_slice(string.as_bytes()),
        Value::Timestamp(instant) => text.extend_from_slice(&instant.to_ascii()),
        other => _ = write!(text, "{other}"),
    }
    Cell::Text { start, length: (text.len() - start) as u32 }
}

impl Encoder for RowEncoder {
    type Batch = Rows;

    #[inline]
    fn row(&mut self, row: &Row<'_>, slot: Slot) {
        let index = self.group(slot.table as usize, row.route());
        let group = &mut self.batch.groups[index];
        let text = &mut self.batch.text;
        let layout = row.layout();
        match group.runs.last_mut() {
            Some(run) if Arc::ptr_eq(&run.layout, layout) => run.rows += 1,
            _ => {
                group.runs.push(Run { layout: Arc::clone(layout), rows: 1 });
                group.classes.resize(group.classes.len() + layout.fields.len(), 0);
            }
        }
        if group.cells.len() > MANY_CELLS
            && group.cells.spare_capacity_mut().len() <= layout.fields.len()
        {
            group.cells.reserve_exact(MANY_CELLS);
        }
        let first_class = group.classes.len() - layout.fields.len();
        for ((value, field), classes) in
            row.values().iter().zip(&layout.fields).zip(&mut group.classes[first_class..])
        {
            if let Some(found) = ColumnType::of(value) {
                *classes |= bit(field.declared.unwrap_or(found).class);
            }
            group.cells.push(cell(value, text));
        }
        if layout.has_source {
            group.cells.push(cell(&row.source().map_or(Value::Null, Value::Text), text));
        }
        group.rows.push(slot.index);
        if let Some(leader) = slot.leader {
            self.batch.leaders.insert(slot.index, leader);
        }
    }

    fn take(&mut self) -> Rows {
        self.groups.clear();
        // The keys of the other rows say which of theirs count.
        self.batch.groups.sort_by_key(Group::is_rollup);
        std::mem::take(&mut self.batch)
    }
}
