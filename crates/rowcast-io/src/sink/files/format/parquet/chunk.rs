//! One column of a row group, as the contents of its pages.

use foldhash::HashMap;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use crate::sink::files::cell::{self, Cell, NO_ENTRY, put_text, take_text};
use crate::sink::files::dictionary::DictionaryEntry;
use crate::sink::files::schema::Kind;

/// Past these, a dictionary is given up.
const DICTIONARY_BYTES: usize = 256 << 10;
const DICTIONARY_ENTRIES: usize = 8192;
/// The longest text in the statistics.
const EXTREME_BYTES: usize = 64;

pub(super) struct Chunk {
    kind: Kind,
    rows: usize,
    word_tag: u8,
    /// A bit for each row that has a value.
    is_filled: Vec<u8>,
    /// The values in plain encoding; with a dictionary, its entries.
    plain: Vec<u8>,
    /// Booleans, or the numbers of the dictionary's entries.
    packed: Vec<u16>,
    dictionary: Option<Dictionary>,
}

#[derive(Default)]
struct Dictionary {
    by_text: HashMap<Box<[u8]>, u16>,
    /// 1 more than the entry; 0 for none.
    by_entry: Vec<u16>,
}

pub(super) struct Pages {
    pub rows: usize,
    /// With the number of its entries.
    pub dictionary: Option<(Vec<u8>, usize)>,
    pub data: Vec<u8>,
    pub statistics: Statistics,
}

impl Chunk {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            rows: 0,
            word_tag: cell::word_tag(kind),
            is_filled: Vec::new(),
            plain: Vec::new(),
            packed: Vec::new(),
            dictionary: (kind == Kind::Text).then(Dictionary::default),
        }
    }

    /// Starts with so many rows. Those that get no cell are NULL.
    pub fn begin(&mut self, rows: usize) {
        self.rows = rows;
        self.is_filled.clear();
        self.is_filled.resize(rows.div_ceil(8), 0);
    }

    /// Takes a row's cell off `bytes`. Rows come in order.
    #[inline(always)]
    pub fn take_from<'a>(
        &mut self,
        row: usize,
        bytes: &mut &'a [u8],
        dictionary: &'a [DictionaryEntry],
    ) {
        if let Some((word, is_filled)) = cell::take_word(bytes, self.word_tag) {
            let length = self.plain.len() + 8 * usize::from(is_filled);
            self.plain.extend_from_slice(&word);
            self.plain.truncate(length);
            self.is_filled[row / 8] |= u8::from(is_filled) << (row % 8);
        } else if let Some(cell) = cell::decode(bytes, dictionary) {
            self.push(row, cell);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, row: usize, cell: Cell<'_>) {
        match (cell, self.kind) {
            (Cell::Null, _) => return,
            (Cell::Text(text, entry), _) => {
                let dictionary = self.dictionary.as_ref();
                match dictionary.and_then(|dictionary| dictionary.by_entry.get(usize::from(entry)))
                {
                    Some(&index @ 1..) => self.packed.push(index - 1),
                    _ => self.push_text(text, entry),
                }
            }
            (_, Kind::Text) => {
                let mut text = Vec::new();
                cell.write_text(&mut text);
                self.push_text(&text, NO_ENTRY);
            }
            (Cell::Bool(flag), _) => self.packed.push(flag.into()),
            (Cell::Int(number), Kind::Float) => self.plain.extend((number as f64).to_le_bytes()),
            (Cell::Float(number, _), _) => self.plain.extend(number.to_le_bytes()),
            (Cell::Int(n) | Cell::Timestamp(n) | Cell::Time(n), _) => {
                self.plain.extend(n.to_le_bytes())
            }
            (Cell::Date(days), _) => self.plain.extend(days.to_le_bytes()),
        }
        self.is_filled[row / 8] |= 1 << (row % 8);
    }

    fn push_text(&mut self, text: &[u8], entry: u16) {
        let Some(Dictionary { by_text, by_entry }) = &mut self.dictionary else {
            return put_text(&mut self.plain, text);
        };
        let index = by_text.get(text).copied().unwrap_or_else(|| {
            put_text(&mut self.plain, text);
            by_text.insert(text.into(), by_text.len() as u16);
            by_text.len() as u16 - 1
        });
        if entry != NO_ENTRY {
            by_entry.resize(by_entry.len().max(usize::from(entry) + 1), 0);
            by_entry[usize::from(entry)] = index + 1;
        }
        self.packed.push(index);
        if by_text.len() > DICTIONARY_ENTRIES || self.plain.len() > DICTIONARY_BYTES {
            let entries = std::mem::take(&mut self.plain);
            let entries: Vec<_> = texts(&entries).collect();
            for entry in self.packed.drain(..) {
                put_text(&mut self.plain, entries[usize::from(entry)]);
            }
            self.dictionary = None;
        }
    }

    /// Gives the pages, and starts anew.
    pub fn take(&mut self, is_required: bool) -> Pages {
        let mut data = Vec::new();
        if !is_required {
            let levels = self.levels();
            data.extend((levels.len() as u32).to_le_bytes());
            data.extend(levels);
        }
        let entries = self.dictionary.as_ref().map(|dictionary| dictionary.by_text.len());
        let entries = entries.filter(|&entries| entries > 0);
        match entries {
            Some(entries) => {
                let width = (entries.next_power_of_two().trailing_zeros() as u8).max(1);
                data.push(width);
                pack_run(&mut data, &self.packed, width);
            }
            None if self.kind == Kind::Bool => pack(&mut data, &self.packed, 1),
            None => data.extend_from_slice(&self.plain),
        }
        let dictionary = entries.map(|entries| (self.plain.clone(), entries));
        let pages = Pages { rows: self.rows, dictionary, data, statistics: self.statistics() };
        self.plain.clear();
        self.packed.clear();
        self.dictionary = (self.kind == Kind::Text).then(Dictionary::default);
        pages
    }

    /// For each row, whether it has a value.
    fn levels(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let nulls = self.nulls();
        if nulls == 0 || nulls == self.rows {
            put_varint(&mut out, self.rows << 1);
            out.push((nulls == 0).into());
        } else {
            put_varint(&mut out, self.is_filled.len() << 1 | 1);
            out.extend_from_slice(&self.is_filled);
        }
        out
    }

    fn nulls(&self) -> usize {
        self.rows - self.is_filled.iter().map(|bits| bits.count_ones() as usize).sum::<usize>()
    }

    /// The values of a type that takes `N` bytes.
    fn numbers<const N: usize>(&self) -> impl Iterator<Item = [u8; N]> {
        self.plain.as_chunks().0.iter().copied()
    }

    fn statistics(&self) -> Statistics {
        match self.kind {
            Kind::Bool => self.bounded(min_max(self.packed.iter().map(|&flag| flag == 1))).into(),
            Kind::Date => self.bounded(min_max(self.numbers().map(i32::from_le_bytes))).into(),
            Kind::Int | Kind::Timestamp | Kind::Time => {
                self.bounded(min_max(self.numbers().map(i64::from_le_bytes))).into()
            }
            Kind::Float => {
                // The format wants both zeros inside the bounds.
                let widen = |(min, max)| (if min == 0.0 { -0.0 } else { min }, max + 0.0);
                self.bounded(min_max(self.numbers().map(f64::from_le_bytes)).map(widen)).into()
            }
            Kind::Text => {
                let extremes = min_max(texts(&self.plain));
                let bounds =
                    extremes.and_then(|(min, max)| Some((start_of(min).into(), upper_bound(max)?)));
                self.bounded(bounds)
                    .with_min_is_exact(extremes.is_some_and(|(min, _)| min.len() <= EXTREME_BYTES))
                    .with_max_is_exact(extremes.is_some_and(|(_, max)| max.len() <= EXTREME_BYTES))
                    .into()
            }
        }
    }

    fn bounded<T>(&self, bounds: Option<(T, T)>) -> ValueStatistics<T> {
        let (min, max) = bounds.unzip();
        ValueStatistics::new(min, max, None, Some(self.nulls() as u64), false)
    }
}

fn min_max<T: Copy + PartialOrd>(mut values: impl Iterator<Item = T>) -> Option<(T, T)> {
    let first = values.next()?;
    Some(values.fold((first, first), |(min, max), value| {
        (if value < min { value } else { min }, if value > max { value } else { max })
    }))
}

fn start_of(text: &[u8]) -> &str {
    text[..text.len().min(EXTREME_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// A short text that is not below this one.
fn upper_bound(text: &[u8]) -> Option<ByteArray> {
    let start = start_of(text);
    if start.len() == text.len() {
        return Some(start.into());
    }
    let (at, next) = start
        .char_indices()
        .rev()
        .find_map(|(at, c)| Some((at, char::from_u32(u32::from(c) + 1)?)))?;
    Some(format!("{}{next}", &start[..at]).into_bytes().into())
}

fn texts(mut plain: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || take_text(&mut plain))
}

fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Values in the hybrid encoding: one repeated value, or else all of them packed.
fn pack_run(out: &mut Vec<u8>, values: &[u16], width: u8) {
    if values.iter().all(|&value| value == 0) {
        put_varint(out, values.len() << 1);
        out.push(0);
    } else {
        put_varint(out, values.len().div_ceil(8) << 1 | 1);
        pack(out, values, width);
    }
}

/// Eight values at a time, lowest bits first.
fn pack(out: &mut Vec<u8>, values: &[u16], width: u8) {
    for eight in values.chunks(8) {
        let bits =
            eight.iter().rev().fold(0_u128, |bits, &value| bits << width | u128::from(value));
        let end = out.len() + usize::from(width);
        out.extend(bits.to_le_bytes());
        out.truncate(end);
    }
}
