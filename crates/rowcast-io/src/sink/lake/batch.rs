//! A chunk's rows, each with the hour that it is filed under.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::files::note;
use rowcast::schema::{Class, Layout, Route};
use rowcast::{Position, Row, Timestamp, Value};

use super::cell;
use super::words::Lexicon;
use crate::sink::batch::Classes;

pub(super) const HOUR: i64 = 3_600_000_000;

/// The rows of one table and one layout.
pub(super) struct Group {
    pub route: Arc<Route>,
    pub layout: Arc<Layout>,
    /// For each field, the classes of its values.
    pub classes: Vec<Classes>,
    /// The first timestamp column.
    clock: Option<usize>,
}

pub(super) struct Entry {
    pub group: u32,
    /// Since 1970.
    pub hour: i32,
    /// Where its cells end: its values, any source, and any name and line of its notes.
    pub end: usize,
    pub frame: u32,
    pub position: Position,
}

/// The rows of one chunk.
#[derive(Default)]
pub struct Batch {
    pub(super) groups: Vec<Group>,
    pub(super) entries: Vec<Entry>,
    pub(super) cells: Vec<u8>,
}

impl Batch {
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Route, u32, Position)> {
        self.entries
            .iter()
            .map(|row| (&*self.groups[row.group as usize].route, row.frame, row.position))
    }
}

/// Makes batches.
pub struct BatchEncoder {
    lexicon: Lexicon,
    batch: Batch,
    /// By the addresses of a route and a layout, which the group keeps from being used again.
    groups: HashMap<(usize, usize), u32>,
}

impl Clone for BatchEncoder {
    fn clone(&self) -> Self {
        Self::new(self.lexicon.clone())
    }
}

impl BatchEncoder {
    pub(super) fn new(lexicon: Lexicon) -> Self {
        Self { lexicon, batch: Batch::default(), groups: HashMap::default() }
    }

    #[inline]
    pub fn row(&mut self, row: &Row<'_>, frame: u32, received: Timestamp) {
        let (Batch { groups, entries, cells }, route, layout) =
            (&mut self.batch, row.route(), row.layout());
        let index = *self
            .groups
            .entry((Arc::as_ptr(route).addr(), Arc::as_ptr(layout).addr()))
            .or_insert_with(|| {
                let mut classes =
                    layout.fields.iter().map(|field| field.declared.map(|own| own.class));
                let clock = classes.position(|class| class == Some(Class::Timestamp));
                let classes = vec![0; layout.fields.len()];
                groups.push(Group {
                    route: Arc::clone(route),
                    layout: Arc::clone(layout),
                    classes,
                    clock,
                });
                groups.len() as u32 - 1
            });
        let (group, values, notes) = (&mut groups[index as usize], row.values(), row.notes());
        let mut spellings = notes.iter().skip(note::SPELLINGS);
        for ((value, field), classes) in values.iter().zip(&layout.fields).zip(&mut group.classes) {
            let spelling =
                if notes.is_empty() || field.declared.is_some() { None } else { spellings.next() };
            *classes |= match (value, spelling) {
                (Value::Float(number), Some(Value::Text(text))) => {
                    cell::encode_spelled(cells, *number, text)
                }
                _ => cell::encode(cells, value, &mut self.lexicon),
            };
        }
        if layout.has_source {
            cell::encode(cells, &row.source().map_or(Value::Null, Value::Text), &mut self.lexicon);
        }
        for note in notes.get(note::NAME..=note::LINE).unwrap_or_default() {
            cell::encode(cells, note, &mut self.lexicon);
        }
        let time = match notes.get(note::TIME).or_else(|| values.get(group.clock?)) {
            Some(&Value::Timestamp(instant)) => instant,
            _ => received,
        };
        let hour = time.as_micros().div_euclid(HOUR) as i32;
        entries.push(Entry {
            group: index,
            hour,
            end: cells.len(),
            frame,
            position: row.position(),
        });
    }

    pub fn take(&mut self) -> Batch {
        self.groups.clear();
        let with_room = |used: usize| (used + used / 8).min(1 << 20);
        let entries = Vec::with_capacity(with_room(self.batch.entries.len()));
        let cells = Vec::with_capacity(with_room(self.batch.cells.len()));
        std::mem::replace(&mut self.batch, Batch { groups: Vec::new(), entries, cells })
    }
}
