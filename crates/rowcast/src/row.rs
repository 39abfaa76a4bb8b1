//! A mapped row.

use std::fmt;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::bytes::{Padded, append_with};
use crate::code::Code;
use crate::json::{Room, write_string};
use crate::plan::{Key, Merge, RecordSchema};
use crate::reject::{Position, Reject};
use crate::value::{ColumnType, Value};

/// A name that takes more, with its punctuation, is written more slowly.
const NAME_BYTES: usize = 48;

/// A database and a table. Rows with one destination share it.
#[derive(Debug)]
pub struct Route {
    /// The database's name.
    pub dbms: String,
    /// The table's name.
    pub table: String,
    /// The table's name as it was written.
    pub spelling: String,
    /// What tells the two names, as they were written, from others that are cleaned to the same.
    pub essence: String,
    pub(crate) dbms_spelling: String,
    /// What tells its table from every other, in the key of a series.
    pub(crate) identity: Vec<u8>,
    /// `{"dbms":"…","table":"…"`
    json: Padded<64>,
}

impl Route {
    pub(crate) fn new(dbms: String, table: String, essence: String) -> Self {
        let mut json = b"{\"dbms\":".to_vec();
        write_string(&mut json, &dbms);
        json.extend(b",\"table\":");
        write_string(&mut json, &table);
        let has_marks = essence.contains(|c: char| !c.is_alphanumeric() && c != '.');
        let marked = if has_marks { format!("{table} {essence}") } else { table.clone() };
        let identity = [dbms.as_bytes(), marked.as_bytes()].join(&crate::key_index::SEPARATOR);
        Self {
            dbms,
            table,
            essence,
            identity,
            dbms_spelling: String::new(),
            spelling: String::new(),
            json: Padded::new(json),
        }
    }

    /// The same with another table.
    #[must_use]
    pub fn with_table(&self, table: String) -> Self {
        Self {
            spelling: self.spelling.clone(),
            ..Self::new(self.dbms.clone(), table, self.essence.clone())
        }
    }
}

/// The columns of a row, in order. Rows with the same columns share it.
#[derive(Debug)]
pub struct Layout {
    /// A field for each of the row's values.
    pub fields: Vec<Field>,
    /// Whether the policy has a `source`, even if this row has none.
    pub has_source: bool,
    /// What a file of such rows is like.
    pub record_schema: &'static RecordSchema,
    /// The policy's key, and the place of each of its columns that the row has.
    pub key: Option<(Key, Vec<Option<usize>>)>,
    /// The `*` columns whose names other keys may be cleaned to as well.
    pub spellings: Vec<Spelling>,
    /// Only the row of a rollup has this.
    pub rollup: Option<RollupLayout>,
}

/// What a store must know of the rows of a rollup.
#[derive(Clone, Debug)]
pub struct RollupLayout {
    /// What tells it from the other rollups of its policy.
    pub label: String,
    /// It is the same for rollups whose windows are.
    pub period: String,
    /// One for each field.
    pub merges: Vec<Merge>,
}

/// A key with punctuation, as it was written.
#[derive(Clone, Debug)]
pub struct Spelling {
    /// Its column's place in the layout.
    pub place: usize,
    /// With the keys above it, joined by dots.
    pub text: String,
    /// What tells it from other keys of that name: its punctuation, but for spaces, `-`, `_` and `.`.
    pub marks: String,
}

impl Layout {
    /// The same columns under other names: `name` is given each one's place and its name.
    #[must_use]
    pub fn renamed(&self, name: impl Fn(usize, &str) -> String) -> Self {
        let renamed = |(place, field): (usize, &Field)| {
            Field::new(name(place, &field.name), field.declared, field.origin.clone())
        };
        let fields = self.fields.iter().enumerate().map(renamed).collect();
        Self {
            fields,
            key: self.key.clone(),
            spellings: Vec::new(),
            rollup: self.rollup.clone(),
            ..*self
        }
    }

    /// Why a row with these values has no key, where it needs one.
    pub(crate) fn missing_key(&self, values: &[Value<'_>]) -> Option<Reject> {
        let (key, places) = self.key.as_ref()?;
        let help = "give the column a \"default\" that is not null, or take it out of \"key\"";
        let mut failure = None;
        for (name, place) in key.columns.iter().zip(places) {
            if place.is_none_or(|place| values[place] == Value::Null) {
                let message = "this column is a part of the key, and has no value";
                Reject::new(Code::MissingValue, message, help).in_field(name).add_to(&mut failure);
            }
        }
        failure
    }
}

/// One column of a [`Layout`].
#[derive(Debug)]
pub struct Field {
    /// The column's name.
    pub name: String,
    /// The declared type. `None` where each value has its own.
    pub declared: Option<ColumnType>,
    /// The path of a `*` column's value.
    pub(crate) origin: Option<String>,
    /// `,"name":`
    json: Padded<NAME_BYTES>,
}

impl Field {
    /// Whether the data gave its name.
    pub fn is_starred(&self) -> bool {
        self.origin.is_some()
    }

    pub(crate) fn new(name: String, declared: Option<ColumnType>, origin: Option<String>) -> Self {
        let mut json = vec![b','];
        write_string(&mut json, &name);
        json.push(b':');
        Self { name, declared, origin, json: Padded::new(json) }
    }
}

/// The file that a blob column names.
#[derive(Clone, Copy)]
pub struct Blob<'a> {
    pub(crate) name: &'a str,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Blob<'a> {
    /// The MD5 of the bytes in hex, and the column's extension. It is safe as a file's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The file's content.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl fmt::Debug for Blob<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.name, self.bytes.len())
    }
}

/// A row of typed cells with its destination. It borrows from its message and its mapper.
///
/// It displays as a JSON object of its cells, and serialises as a map of them.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub(crate) route: &'a Arc<Route>,
    pub(crate) layout: &'a Arc<Layout>,
    /// A value for each field, and then the notes.
    pub(crate) values: &'a [Value<'a>],
    pub(crate) record: &'a Record<'a>,
}

/// A row as the executor leaves it, with its route and its layout as indexes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub route: u32,
    pub layout: u32,
    /// Where the row's cells end. They start where the last row's end.
    pub cells_end: usize,
    pub source: Option<&'a str>,
    pub blobs: &'a [Blob<'a>],
    /// These three are its [`Position`].
    pub element: u32,
    pub policy: (u32, u32),
    pub row: (u32, u32),
}

impl Record<'_> {
    /// Keeps the place of the next reject. No row ends at 0, because each has a cell.
    pub const REJECT: Self = Self {
        route: 0,
        layout: 0,
        cells_end: 0,
        source: None,
        blobs: &[],
        element: 0,
        policy: (0, 0),
        row: (0, 0),
    };

    pub fn position(&self) -> Position {
        Position { element: self.element, policy: Some(self.policy), row: Some(self.row) }
    }
}

impl<'a> Row<'a> {
    /// The database's name.
    pub fn dbms(&self) -> &'a str {
        &self.route.dbms
    }

    /// The table's name.
    pub fn table(&self) -> &'a str {
        &self.route.table
    }

    /// What the policy's `source` gave.
    pub fn source(&self) -> Option<&'a str> {
        self.record.source
    }

    /// Each column's name and value, in the policy's order.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let names = self.layout.fields.iter().map(|field| field.name.as_str());
        names.zip(self.values.iter().copied())
    }

    /// The value of the column with exactly this name.
    pub fn get(&self, column: &str) -> Option<Value<'a>> {
        self.cells().find(|(name, _)| *name == column).map(|(_, value)| value)
    }

    /// The files that this row's blob columns name. Store them before the row.
    pub fn blobs(&self) -> &'a [Blob<'a>] {
        self.record.blobs
    }

    /// Its destination, which rows that go to one table mostly share.
    #[inline]
    pub fn route(&self) -> &'a Arc<Route> {
        self.route
    }

    /// The same row with its columns [renamed](Layout::renamed).
    #[inline]
    #[must_use]
    pub fn with_layout(self, layout: &'a Arc<Layout>) -> Self {
        Self { layout, ..self }
    }

    /// The same row with another destination.
    #[inline]
    #[must_use]
    pub fn with_route(self, route: &'a Arc<Route>) -> Self {
        Self { route, ..self }
    }

    /// Its columns.
    #[inline]
    pub fn layout(&self) -> &'a Arc<Layout> {
        self.layout
    }

    /// A value for each column.
    #[inline]
    pub fn values(&self) -> &'a [Value<'a>] {
        &self.values[..self.layout.fields.len()]
    }

    /// What it tells a file beside its cells, at the places of [`note`](crate::files::note).
    #[inline]
    pub fn notes(&self) -> &'a [Value<'a>] {
        &self.values[self.layout.fields.len()..]
    }

    /// Where it stands among its message's results.
    #[inline]
    pub fn position(&self) -> Position {
        self.record.position()
    }

    /// Appends the cells as a JSON object.
    pub fn write_cells(&self, out: &mut Vec<u8>) {
        let open = out.len();
        for (field, value) in self.layout.fields.iter().zip(self.values) {
            let usual = append_with::<{ NAME_BYTES + size_of::<Room>() }>(
                out,
                #[inline(always)]
                |room| {
                    let name = field.json.fill(room)?;
                    Some(name + value.short_json(room[name..].first_chunk_mut()?)?)
                },
            );
            if usual.is_none() {
                out.extend_from_slice(&field.json.bytes);
                value.write_json(out);
            }
        }
        // A row has a cell, and the first one's comma becomes the brace.
        out[open] = b'{';
        out.push(b'}');
    }

    /// Appends the destination, the source and the cells as a JSON object.
    ///
    /// That is `{"dbms":"plant","table":"pumps","row":{"bar":2.5}}`, for example, with no line end.
    pub fn write_record(&self, out: &mut Vec<u8>) {
        self.route.json.append_to(out);
        if let Some(source) = self.record.source {
            out.extend_from_slice(b",\"source\":");
            write_string(out, source);
        }
        out.extend_from_slice(b",\"row\":");
        self.write_cells(out);
        out.push(b'}');
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.write_cells(&mut json);
        f.write_str(&String::from_utf8_lossy(&json))
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.layout.fields.len()))?;
        for (name, value) in self.cells() {
            map.serialize_entry(name, &value)?;
        }
        map.end()
    }
}
