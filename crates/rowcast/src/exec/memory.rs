//! What series remember from row to row, and which of that has changed since it was saved.

use serde_json::{Map, Value as Json};

use crate::key_index::{KeyIndex, SEPARATOR};
use crate::limits;
use crate::plan::{CLOCK_SLOT, INPUT_SLOT, MemoryShape};
use crate::value::scalar::Scalar;

/// What a part of a key is where its column is NULL. No text holds it.
pub(super) const NULL_PART: u8 = 0xfe;
/// What the keys of saved series start with.
pub(crate) const SERIES: &str = "series ";
pub(crate) const BACKFILL: &str = "backfill ";

/// The series of one policy.
struct Table {
    shape: MemoryShape,
    keys: KeyIndex,
    /// Those of each series in turn.
    slots: Vec<Scalar>,
    changed: Vec<u32>,
    is_changed: Vec<bool>,
}

/// The file whose messages are coming.
struct File {
    id: i64,
    /// The store has had its messages before, so its rows are no news to any series up to its clock.
    is_repeat: bool,
    /// While it is surveyed: by policy, the series that it has had only older rows of, at first.
    candidates: Option<Vec<KeyIndex>>,
    open_candidates: usize,
}

/// A series, which may be new.
#[derive(Clone, Copy)]
pub(super) struct Place {
    table: u32,
    number: Option<u32>,
}

pub(crate) struct Memory {
    /// For each policy, the store's series and then those of a backfill, which is computed by itself.
    tables: Vec<Table>,
    pub max_series: usize,
    count: usize,
    file: Option<File>,
    /// The saved keys of a backfill that has ended.
    dropped: Vec<String>,
    /// The series that the current message has changed, and their slots as they were.
    journal: Vec<(u32, u32)>,
    undone: Vec<Scalar>,
}

impl Table {
    fn new(shape: &MemoryShape) -> Self {
        Self {
            shape: shape.clone(),
            keys: KeyIndex::default(),
            slots: Vec::new(),
            changed: Vec::new(),
            is_changed: Vec::new(),
        }
    }

    #[inline(always)]
    fn range(&self, number: u32) -> std::ops::Range<usize> {
        let width = self.shape.slots.len();
        number as usize * width..(number as usize + 1) * width
    }

    fn add(&mut self, key: &[u8]) -> u32 {
        self.slots.resize(self.slots.len() + self.shape.slots.len(), Scalar::Null);
        self.is_changed.push(false);
        self.keys.add(key)
    }

    /// A list of the policy, the database, the table and the series' values.
    fn saved_key(&self, prefix: &str, number: u32) -> String {
        let parts = self.keys.get(number).split(|&byte| byte == SEPARATOR);
        let parts = parts.map(|part| std::str::from_utf8(part).ok());
        let parts: Vec<_> = [Some(self.shape.policy.as_str())].into_iter().chain(parts).collect();
        format!("{prefix}{}", serde_json::to_string(&parts).unwrap_or_default())
    }

    fn saved(&self, number: u32) -> Option<String> {
        let slots = &self.slots[self.range(number)];
        let filled = self.shape.slots.iter().zip(slots).filter(|(_, slot)| !slot.is_null());
        let mut text = Vec::new();
        serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut text), filled).ok()?;
        String::from_utf8(text).ok().filter(|_| !slots[CLOCK_SLOT].is_null())
    }
}

/// What a slot starts from that a changed policy has added, for a column that was remembered otherwise.
fn stand_in(slot: &str) -> Option<String> {
    match slot.split_once(' ')? {
        ("last", column) => Some(format!("counter {column}")),
        ("counter", column) => Some(format!("last {column}")),
        ("counted", column) if !column.contains(' ') => Some("clock".to_owned()),
        _ => None,
    }
}

impl Memory {
    pub fn new(shapes: &[MemoryShape]) -> Self {
        Self {
            tables: shapes
                .iter()
                .flat_map(|shape| [Table::new(shape), Table::new(shape)])
                .collect(),
            max_series: limits::USUAL_SERIES,
            count: 0,
            file: None,
            dropped: Vec::new(),
            journal: Vec::new(),
            undone: Vec::new(),
        }
    }

    pub fn is_for(&self, shapes: &[MemoryShape]) -> bool {
        self.tables.iter().step_by(2).map(|table| &table.shape).eq(shapes)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn clear(&mut self) {
        let shapes: Vec<_> =
            self.tables.iter().step_by(2).map(|table| table.shape.clone()).collect();
        *self = Self { max_series: self.max_series, ..Self::new(&shapes) };
    }

    /// With no name, what comes is no file. What a backfill has saved stays saved.
    pub fn begin_file(&mut self, name: Option<&str>, is_repeat: bool) {
        for table in self.tables.iter_mut().skip(1).step_by(2) {
            *table = Table::new(&table.shape);
        }
        let id = |name: &str| (twox_hash::XxHash3_64::oneshot(name.as_bytes()) >> 12).cast_signed();
        self.file =
            name.map(|name| File { id: id(name), is_repeat, candidates: None, open_candidates: 0 });
    }

    /// Drops what a backfill has remembered.
    pub fn end_file(&mut self) {
        let prefix = self.backfill_prefix();
        for table in self.tables.iter().skip(1).step_by(2) {
            self.dropped.extend(
                (0..table.keys.len() as u32).map(|number| table.saved_key(&prefix, number)),
            );
        }
        self.begin_file(None, false);
    }

    pub fn backfill_prefix(&self) -> String {
        format!("{BACKFILL}{:x} ", self.file.as_ref().map_or(0, |file| file.id))
    }

    pub fn set_surveying(&mut self, is_surveying: bool) {
        let policies = self.tables.len() / 2;
        if let Some(file) = &mut self.file {
            file.candidates =
                is_surveying.then(|| (0..policies).map(|_| KeyIndex::default()).collect());
            file.open_candidates = 0;
        }
    }

    pub(super) fn is_surveying(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.candidates.is_some())
    }

    pub fn may_be_backfill(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.open_candidates > 0)
    }

    /// The series of a row of this time: that of the store, unless the file has had only older rows of it.
    #[inline(always)]
    pub(super) fn find(&mut self, shape: u32, key: &[u8], time: i64) -> Place {
        let table = &self.tables[2 * shape as usize];
        let own = Place { table: 2 * shape, number: table.keys.find(key) };
        match (&self.file, self.slots(own)) {
            (Some(file), Some(slots)) if slots[INPUT_SLOT].integer() != Some(file.id) => {
                self.find_in_file(own, key, time)
            }
            _ => own,
        }
    }

    #[inline(never)]
    fn find_in_file(&mut self, own: Place, key: &[u8], time: i64) -> Place {
        let clock = self.slots(own).and_then(|slots| slots[CLOCK_SLOT].integer());
        let apart = Place {
            table: own.table + 1,
            number: self.tables[own.table as usize + 1].keys.find(key),
        };
        let (Some(file), Some(clock), Some(number)) = (&mut self.file, clock, own.number) else {
            return own;
        };
        let candidates = file.candidates.as_mut().map(|all| &mut all[own.table as usize / 2]);
        let is_candidate = candidates.as_ref().is_some_and(|keys| keys.find(key).is_some());
        let is_old = time < clock
            || time == clock && (file.is_repeat || apart.number.is_some() || is_candidate);
        match candidates {
            None if is_old => return apart,
            Some(keys) if is_old && !is_candidate => {
                keys.add(key);
                file.open_candidates += 1;
            }
            Some(_) if !is_old => {
                file.open_candidates -= usize::from(is_candidate);
                let table = &mut self.tables[own.table as usize];
                let start = table.range(number).start;
                table.slots[start + INPUT_SLOT] = Scalar::Int(file.id);
            }
            _ => {}
        }
        own
    }

    #[inline(always)]
    pub(super) fn slots(&self, place: Place) -> Option<&[Scalar]> {
        let table = &self.tables[place.table as usize];
        Some(&table.slots[table.range(place.number?)])
    }

    /// The slots of a series, to change them. `None` if it is new, and there are as many as there may be.
    #[inline(always)]
    pub(super) fn change(&mut self, place: Place, key: &[u8]) -> Option<&mut [Scalar]> {
        let table = &mut self.tables[place.table as usize];
        let is_own = place.table.is_multiple_of(2);
        let number = match place.number {
            Some(number) => number,
            None if is_own && self.count >= self.max_series => return None,
            None => {
                self.count += usize::from(is_own);
                table.add(key)
            }
        };
        if !std::mem::replace(&mut table.is_changed[number as usize], true) {
            table.changed.push(number);
        }
        let range = table.range(number);
        let slots = &mut table.slots[range];
        self.journal.push((place.table, number));
        self.undone.extend_from_slice(slots);
        slots[INPUT_SLOT] = self.file.as_ref().map_or(Scalar::Null, |file| Scalar::Int(file.id));
        Some(slots)
    }

    #[inline(always)]
    pub fn start_message(&mut self) {
        self.journal.clear();
        self.undone.clear();
    }

    #[inline(always)]
    pub(super) fn mark(&self) -> usize {
        self.journal.len()
    }

    /// Undoes the changes since a mark.
    pub(super) fn rewind(&mut self, mark: usize) {
        for (table, number) in self.journal.drain(mark..).rev() {
            let table = &mut self.tables[table as usize];
            let range = table.range(number);
            for slot in table.slots[range].iter_mut().rev() {
                *slot = self.undone.pop().unwrap_or_default();
            }
        }
    }

    pub fn take_changes(&mut self, each: &mut dyn FnMut(&str, Option<&str>)) {
        for key in std::mem::take(&mut self.dropped) {
            each(&key, None);
        }
        let backfill = self.backfill_prefix();
        for (table, prefix) in self.tables.iter_mut().zip([SERIES, &backfill].into_iter().cycle()) {
            for number in std::mem::take(&mut table.changed) {
                table.is_changed[number as usize] = false;
                each(&table.saved_key(prefix, number), table.saved(number).as_deref());
            }
        }
    }

    /// Takes in a saved series. That of another policy or another file is passed over.
    pub fn restore(&mut self, key: &str, saved: &str) -> serde_json::Result<()> {
        let of_backfill = || key.strip_prefix(&self.backfill_prefix()).map(|parts| (parts, 1));
        let Some((parts, offset)) =
            key.strip_prefix(SERIES).map(|parts| (parts, 0)).or_else(of_backfill)
        else {
            return Ok(());
        };
        let parts: Vec<Option<String>> = serde_json::from_str(parts)?;
        let Some((Some(policy), parts)) = parts.split_first() else { return Ok(()) };
        let parts: Vec<_> = parts
            .iter()
            .map(|part| part.as_ref().map_or(&[NULL_PART][..], String::as_bytes))
            .collect();
        let key = parts.join(&SEPARATOR);
        let saved: Map<String, Json> = serde_json::from_str(saved)?;
        for table in self
            .tables
            .iter_mut()
            .skip(offset)
            .step_by(2)
            .filter(|table| table.shape.policy == *policy)
        {
            let known = table.keys.find(&key);
            self.count += usize::from(known.is_none() && offset == 0);
            let number = known.unwrap_or_else(|| table.add(&key));
            let range = table.range(number);
            for (slot, name) in table.slots[range].iter_mut().zip(&table.shape.slots) {
                let value = saved.get(name).or_else(|| saved.get(&stand_in(name)?));
                *slot = value.map(serde::Deserialize::deserialize).transpose()?.unwrap_or_default();
            }
        }
        Ok(())
    }
}
