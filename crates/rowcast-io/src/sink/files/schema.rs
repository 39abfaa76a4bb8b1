//! The one schema that holds all of some rows, whatever their columns and types.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::files::RecordSchema;
use rowcast::schema::{Class, Field, Layout};
use rowcast::text::write_string;

use super::cell::{self, Cell, NO_ENTRY};
use super::dictionary::DictionaryEntry;
use super::queue;
use super::types::{Type, Types};
use crate::sink::classes::{ANY, Classes, WIDE, bit};
use crate::sink::names::{EXTRA, SOURCE, stored_names};
use crate::sink::siblings::first_kind;

/// What limits the columns' names and number.
pub(super) struct Rules {
    /// The keys of Hive partitions, which readers would let win over a column.
    pub reserved: Vec<String>,
    pub max_columns: usize,
    /// What a `*` column of numbers takes.
    pub numbers: Classes,
}

struct Seen {
    name: String,
    classes: Classes,
    /// The class that it has while it has no value. Without one it is left out until then.
    declared: Option<Class>,
    /// Where types are kept, the one that it first had.
    kept: Option<Type>,
}

/// Columns as they gather. They widen, unless they keep their types.
#[derive(Default)]
pub(super) struct Columns {
    seen: Vec<Seen>,
    by_name: HashMap<String, usize>,
    /// By shape: the column of each field, and of any source.
    targets: Vec<Option<Box<[usize]>>>,
    extra: Option<usize>,
    keeps_types: bool,
    /// A column has got its type since this was last cleared.
    pub has_new_types: bool,
}

impl Columns {
    /// They start with these, and each keeps its first type.
    pub fn keeping(types: Types) -> Self {
        let mut columns = Self { keeps_types: true, ..Self::default() };
        for (name, kept) in types {
            let index = columns.column(name, None);
            columns.seen[index].kept = Some(kept);
        }
        columns.extra = columns.by_name.get(EXTRA).copied();
        columns
    }

    pub fn keeps_types(&self) -> bool {
        self.keeps_types
    }

    pub fn types(&self) -> Types {
        self.seen.iter().filter_map(|seen| Some((seen.name.clone(), seen.kept?))).collect()
    }

    /// Their [`Lookup`](crate::sink::siblings::Lookup).
    pub fn kinds(&self, layout: &Layout, rules: &Rules) -> Vec<Classes> {
        let kind = |(field, name): (&Field, String)| match self.by_name.get(&name) {
            Some(&index) => self.seen[index].kept.map_or(0, Type::takes),
            None if self.has_room_for(field, rules) => 0,
            None => ANY,
        };
        layout.fields.iter().zip(names(layout, rules)).map(kind).collect()
    }

    fn has_room_for(&self, field: &Field, rules: &Rules) -> bool {
        let internal =
            usize::from(self.extra.is_some()) + usize::from(self.by_name.contains_key(SOURCE));
        field.declared.is_some() && !field.is_starred()
            || self.seen.len() - internal < rules.max_columns
    }

    /// Gives a column its type for good, if these values are its first.
    fn keep_type(&mut self, index: usize, classes: Classes, rules: &Rules) {
        let Seen { name, kept, .. } = &mut self.seen[index];
        let new = match *kept {
            None if classes != 0 => {
                Type::taking(classes | first_kind(name, classes, rules.numbers))
            }
            // Only names that clash could bring this about, and no value may be bent then either.
            Some(old) if classes & !old.takes() != 0 => Type::Any,
            _ => return,
        };
        *kept = Some(new);
        self.has_new_types = true;
    }

    fn column(&mut self, name: String, declared: Option<Class>) -> usize {
        let index = *self.by_name.entry(name).or_insert_with_key(|name| {
            self.seen.push(Seen { name: name.clone(), classes: 0, declared, kept: None });
            self.seen.len() - 1
        });
        let seen = &mut self.seen[index];
        seen.declared = seen.declared.or(declared);
        if self.keeps_types && seen.kept.is_none() {
            seen.kept = declared.map(Type::declared);
            self.has_new_types |= declared.is_some();
        }
        index
    }

    /// Makes room for rows of a shape whose fields hold values of `classes`.
    pub fn absorb(
        &mut self,
        shape: usize,
        layout: &Layout,
        classes: impl Iterator<Item = Classes>,
        rules: &Rules,
    ) {
        self.targets.resize(self.targets.len().max(shape + 1), None);
        let targets = self.targets[shape].take().unwrap_or_else(|| self.targets_of(layout, rules));
        for (&target, classes) in targets.iter().zip(classes) {
            let is_text = classes != 0 && Some(target) == self.extra;
            let classes = if is_text { bit(Class::Text) } else { classes };
            if self.keeps_types {
                self.keep_type(target, classes, rules);
            } else {
                self.seen[target].classes |= classes;
            }
        }
        self.targets[shape] = Some(targets);
    }

    fn targets_of(&mut self, layout: &Layout, rules: &Rules) -> Box<[usize]> {
        let mut targets = Vec::with_capacity(layout.fields.len() + 1);
        for (field, name) in layout.fields.iter().zip(names(layout, rules)) {
            if self.has_room_for(field, rules) || self.by_name.contains_key(&name) {
                targets.push(self.column(name, field.declared.map(|kind| kind.class)));
            } else {
                let extra = self.column(EXTRA.to_owned(), None);
                self.extra = Some(extra);
                targets.push(extra);
            }
        }
        if layout.has_source {
            targets.push(self.column(SOURCE.to_owned(), Some(Class::Text)));
        }
        targets.into()
    }

    /// Keeps the columns for shapes that are numbered anew.
    pub fn forget_shapes(&mut self) {
        self.targets = Vec::new();
    }

    pub fn schema<'s>(
        &'s self,
        shapes: &'s [Arc<Layout>],
        dictionary: &'s [DictionaryEntry],
        record_schema: &'static RecordSchema,
    ) -> Schema<'s> {
        let is_included = |&index: &usize| {
            let seen = &self.seen[index];
            seen.classes != 0 || seen.declared.is_some() || seen.kept.is_some()
        };
        let mut order: Vec<_> = (0..self.seen.len()).filter(is_included).collect();
        if let Some(sorted) = record_schema.sorted_after.and_then(|fixed| order.get_mut(fixed..)) {
            sorted.sort_by_key(|&index| &self.seen[index].name);
        }
        order.sort_by_key(|&index| {
            [SOURCE, EXTRA].iter().position(|internal| *internal == self.seen[index].name)
        });
        let mut positions = vec![None; self.seen.len()];
        for (position, &index) in order.iter().enumerate() {
            positions[index] = Some(position);
        }
        let column = |&index: &usize| {
            let Seen { name, classes, declared, kept } = &self.seen[index];
            let widened =
                || Kind::of(if *classes == 0 { declared.map_or(0, bit) } else { *classes });
            let kind = kept.map_or_else(widened, Type::kind);
            Column { name, kind, is_required: record_schema.required.contains(&name.as_str()) }
        };
        let mut columns: Vec<_> = order.iter().map(column).collect();
        // No format has a file without a column, and a row of NULLs is still a row.
        if columns.is_empty() {
            columns.push(Column { name: EXTRA, kind: Kind::Text, is_required: false });
        }
        Schema { columns, record_schema, gathered: self, shapes, dictionary, positions }
    }
}

fn names(layout: &Layout, rules: &Rules) -> Vec<String> {
    stored_names(layout.fields.iter().map(|field| field.name.as_str()), &rules.reserved, false)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Int,
    Float,
    Text,
    Timestamp,
    Date,
    Time,
}

impl Kind {
    /// The narrowest that changes no value of these classes.
    fn of(classes: Classes) -> Self {
        let kinds = [
            (bit(Class::Bool), Self::Bool),
            (bit(Class::Integer) | WIDE, Self::Int),
            (bit(Class::Integer) | bit(Class::Float), Self::Float),
            (bit(Class::Timestamp), Self::Timestamp),
            (bit(Class::Date), Self::Date),
            (bit(Class::Time), Self::Time),
        ];
        let fitting = kinds.into_iter().find(|(holds, _)| classes != 0 && classes & !holds == 0);
        fitting.map_or(Self::Text, |(_, kind)| kind)
    }
}

pub(super) struct Column<'s> {
    pub name: &'s str,
    pub kind: Kind,
    #[cfg_attr(not(any(feature = "avro", feature = "parquet")), expect(dead_code))]
    pub is_required: bool,
}

pub(super) struct Schema<'s> {
    pub columns: Vec<Column<'s>>,
    #[cfg_attr(not(feature = "avro"), expect(dead_code))]
    pub record_schema: &'static RecordSchema,
    gathered: &'s Columns,
    shapes: &'s [Arc<Layout>],
    pub dictionary: &'s [DictionaryEntry],
    /// Of each gathered column, among `columns`.
    positions: Vec<Option<usize>>,
}

impl Schema<'_> {
    /// Has `take` take each cell of some rows off its bytes, given the numbers of its row and its column.
    /// `None` if that cannot be, since some values are gathered into `_extra`.
    #[cfg(feature = "parquet")]
    #[inline(always)]
    pub fn cells<'a>(
        &'a self,
        bytes: &'a [u8],
        mut take: impl FnMut([usize; 2], &mut &'a [u8]),
    ) -> Option<()> {
        self.gathered.extra.is_none().then_some(())?;
        for (row, (shape, mut rest, _)) in queue::rows_with_tails(bytes).enumerate() {
            for &target in self.gathered.targets[shape as usize].as_deref().unwrap_or_default() {
                match self.positions[target] {
                    Some(column) => take([row, column], &mut rest),
                    None => _ = cell::decode(&mut rest, self.dictionary),
                }
            }
        }
        Some(())
    }

    /// Gives `each` every row: a cell for each column, and the line that the row notes. A cell has
    /// its column's kind, but for an integer among floats, and anything among text.
    #[inline]
    pub fn rows<E>(
        &self,
        bytes: &[u8],
        mut each: impl FnMut(&[Cell<'_>], Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut cells = vec![Cell::Null; self.columns.len()];
        let mut extra = Vec::new();
        for (shape, mut rest) in queue::rows(bytes) {
            cells.fill(Cell::Null);
            extra.clear();
            let targets = self.gathered.targets[shape as usize].as_deref().unwrap_or_default();
            for (field, &target) in targets.iter().enumerate() {
                match (cell::decode(&mut rest, self.dictionary), self.positions[target]) {
                    (None | Some(Cell::Null), _) | (_, None) => {}
                    (Some(cell), _) if Some(target) == self.gathered.extra => {
                        extra.push(if extra.is_empty() { b'{' } else { b',' });
                        write_string(&mut extra, &self.shapes[shape as usize].fields[field].name);
                        extra.push(b':');
                        cell.value().write_json(&mut extra);
                    }
                    (Some(cell), Some(position)) => cells[position] = cell,
                }
            }
            let _name = cell::decode(&mut rest, self.dictionary);
            let line = match cell::decode(&mut rest, self.dictionary) {
                Some(Cell::Text(line, _)) => Some(line),
                _ => None,
            };
            if extra.is_empty() {
                each(&cells, line)?;
            } else {
                extra.push(b'}');
                each(&[&cells[..cells.len() - 1], &[Cell::Text(&extra, NO_ENTRY)]].concat(), line)?;
            }
        }
        Ok(())
    }
}
