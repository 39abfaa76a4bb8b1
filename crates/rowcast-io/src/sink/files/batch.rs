//! A chunk's rows, each with the hour that it is filed under.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::files::note;
use rowcast::schema::{Class, Layout, Route};
use rowcast::{Row, Value};

use super::cell;
use super::dictionary::DictionaryCache;
use crate::sink::classes::Classes;
use crate::sink::{Encoder, Slot};

pub(super) const HOUR: i64 = 3_600_000_000;

/// The rows of one table and one layout.
pub(super) struct Group {
    /// Its [`Slot::table`].
    pub table: usize,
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
}

/// The rows of one chunk.
#[derive(Default)]
pub(super) struct Records {
    pub groups: Vec<Group>,
    pub entries: Vec<Entry>,
    pub cells: Vec<u8>,
}

pub(super) struct RecordEncoder {
    dictionary: DictionaryCache,
    batch: Records,
    /// By the table and the address of a layout, which the group keeps from being used again.
    groups: HashMap<(u32, usize), u32>,
    /// For each table, the last of those.
    last_groups: Vec<(usize, u32)>,
}

impl RecordEncoder {
    pub fn new(dictionary: DictionaryCache) -> Self {
        Self {
            dictionary,
            batch: Records::default(),
            groups: HashMap::default(),
            last_groups: Vec::new(),
        }
    }

    #[inline(never)]
    fn find_group(&mut self, row: &Row<'_>, table: u32) -> u32 {
        let layout = row.layout();
        let address = Arc::as_ptr(layout).addr();
        let groups = &mut self.batch.groups;
        let index = *self.groups.entry((table, address)).or_insert_with(|| {
            let mut classes =
                layout.fields.iter().map(|field| field.declared.map(|kind| kind.class));
            groups.push(Group {
                table: table as usize,
                route: Arc::clone(row.route()),
                layout: Arc::clone(layout),
                classes: vec![0; layout.fields.len()],
                clock: classes.position(|class| class == Some(Class::Timestamp)),
            });
            groups.len() as u32 - 1
        });
        self.last_groups.resize(self.last_groups.len().max(table as usize + 1), (0, 0));
        self.last_groups[table as usize] = (address, index);
        index
    }
}

impl Encoder for RecordEncoder {
    type Batch = Records;

    #[inline]
    fn row(&mut self, row: &Row<'_>, slot: Slot) {
        let layout = row.layout();
        let index = match self.last_groups.get(slot.table as usize) {
            Some(&(address, index)) if address == Arc::as_ptr(layout).addr() => index,
            _ => self.find_group(row, slot.table),
        };
        let Records { groups, entries, cells } = &mut self.batch;
        let group = &mut groups[index as usize];
        let values = row.values();
        let notes = row.notes();
        let mut spellings = notes.iter().skip(note::SPELLINGS);
        for ((value, field), classes) in values.iter().zip(&layout.fields).zip(&mut group.classes) {
            if field.declared.is_some_and(|declared| declared.class == Class::Float)
                && let Some(class) = cell::encode_float(cells, value)
            {
                *classes |= class;
                continue;
            }
            let spelling =
                if notes.is_empty() || field.declared.is_some() { None } else { spellings.next() };
            *classes |= match (value, spelling) {
                (Value::Float(number), Some(Value::Text(text))) => {
                    cell::encode_spelled(cells, *number, text)
                }
                _ => cell::encode(cells, value, &mut self.dictionary),
            };
        }
        if layout.has_source {
            cell::encode(
                cells,
                &row.source().map_or(Value::Null, Value::Text),
                &mut self.dictionary,
            );
        }
        for note in notes.get(note::NAME..=note::LINE).unwrap_or_default() {
            cell::encode(cells, note, &mut self.dictionary);
        }
        let time = match notes.get(note::TIME).or_else(|| values.get(group.clock?)) {
            Some(&Value::Timestamp(instant)) => instant,
            _ => slot.received,
        };
        let hour = time.as_micros().div_euclid(HOUR) as i32;
        entries.push(Entry { group: index, hour, end: cells.len() });
    }

    fn take(&mut self) -> Records {
        self.groups.clear();
        self.last_groups.clear();
        let with_room = |used: usize| (used + used / 8).min(1 << 20);
        let entries = Vec::with_capacity(with_room(self.batch.entries.len()));
        let cells = Vec::with_capacity(with_room(self.batch.cells.len()));
        std::mem::replace(&mut self.batch, Records { groups: Vec::new(), entries, cells })
    }
}
