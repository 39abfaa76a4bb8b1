//! Sends a table's rows: by COPY, or under a key by one INSERT. A row that fails costs only itself.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Write;
use std::sync::Arc;

use foldhash::HashMap;
use rowcast::schema::{Layout, OnConflict};
use serde_json::Map;

use super::connection::{Connection, Fault};
use super::field::{BINARY_END, BINARY_START, Binary, as_text, write_field};
use super::rounding::Rounding;
use super::table::{Table, key_of, listed};
use super::waiting::PIECE_BYTES;
use crate::model::Result;
use crate::sink::names::{EXTRA, quoted};
use crate::sink::rows::{Cell, Group};
use crate::sink::sqlite::extra_json;

const MISFIT: &str = "a value is not of its column's type";

/// Where the cells of one layout go.
struct Aim<'g> {
    layout: &'g Layout,
    /// For each of the columns, its cell.
    cells: Vec<Option<usize>>,
    /// The cells that have no column.
    extra: Vec<usize>,
    rule: Option<(Vec<String>, OnConflict)>,
}

struct Row<'g> {
    place: usize,
    aim: usize,
    cells: &'g [Cell],
}

pub(super) struct Insertion<'g> {
    table: &'g Table,
    text: &'g [u8],
    /// Those that any of the rows has.
    columns: Vec<String>,
    aims: Vec<Aim<'g>>,
    /// Each row's place in its group, and why.
    pub refused: Vec<(usize, String)>,
    pub conflicts: u64,
}

impl<'g> Insertion<'g> {
    /// `names` has those of each run.
    pub fn run(
        connection: &mut Connection,
        table: &'g Table,
        (group, text): (&'g Group, &'g [u8]),
        names: &[Arc<[String]>],
    ) -> Result<Self> {
        let (columns, aims, refused, conflicts) = Default::default();
        let mut insertion = Self { table, text, columns, aims, refused, conflicts };
        if table.takes_any_row {
            // With all of its columns, every batch has the same statement.
            insertion.columns.extend(table.types.keys().cloned());
            insertion.columns.sort();
        }
        let mut rows = insertion.aim(group, names);
        let roundings: Vec<_> = insertion
            .columns
            .iter()
            .map(|name| Rounding::of(&table.types[name], table.is_own))
            .collect();
        let has_nul = memchr::memchr(0, text).is_some();
        let may_object = has_nul || roundings.iter().any(|own| !matches!(own, Rounding::None));
        rows.retain(|row| {
            let cause = may_object.then(|| insertion.objection(row, &roundings, has_nul)).flatten();
            cause.map(|cause| insertion.refused.push((row.place, cause))).is_none()
        });
        if let Some(types) = insertion.binary_types().filter(|_| table.takes_any_row) {
            insertion.leave_waiting(connection, &rows, &types);
            return Ok(insertion);
        }
        let same_rule: Vec<_> = rows
            .chunk_by(|a, b| {
                a.aim == b.aim || insertion.aims[a.aim].rule == insertion.aims[b.aim].rule
            })
            .collect();
        same_rule.into_iter().try_for_each(|rows| insertion.send(connection, rows))?;
        Ok(insertion)
    }

    fn aim(&mut self, group: &'g Group, names: &[Arc<[String]>]) -> Vec<Row<'g>> {
        let (mut rows, mut rest) = (Vec::with_capacity(group.rows.len()), group.cells.as_slice());
        let (mut places, mut by_layout) =
            (HashMap::from_iter(self.columns.iter().cloned().zip(0..)), HashMap::default());
        for (run, names) in group.runs.iter().zip(names) {
            let aim = *by_layout.entry(Arc::as_ptr(&run.layout).addr()).or_insert_with(|| {
                let rule = run
                    .layout
                    .key
                    .as_ref()
                    .map(|(key, _)| (key_of(&run.layout, names), key.on_conflict));
                let mut aim =
                    Aim { layout: &run.layout, cells: Vec::new(), extra: Vec::new(), rule };
                for (cell, name) in names.iter().enumerate() {
                    if !self.table.types.contains_key(name) {
                        aim.extra.push(cell);
                        continue;
                    }
                    let place = *places.entry(name.clone()).or_insert(self.columns.len());
                    self.columns.extend((place == self.columns.len()).then(|| name.clone()));
                    aim.cells.resize(self.columns.len().max(aim.cells.len()), None);
                    aim.cells[place] = Some(cell);
                }
                self.aims.push(aim);
                self.aims.len() - 1
            });
            for _ in 0..run.rows {
                rows.push(Row {
                    place: rows.len(),
                    aim,
                    cells: rest.split_off(..names.len()).unwrap_or_default(),
                });
            }
        }
        self.aims.iter_mut().for_each(|aim| aim.cells.resize(self.columns.len(), None));
        let has_extra = self.table.types.contains_key(EXTRA);
        // With no column at all, any one that may be NULL will do.
        let last = if has_extra {
            Some(EXTRA)
        } else {
            self.table.types.keys().min().map(String::as_str).filter(|_| self.columns.is_empty())
        };
        self.columns.extend(last.map(str::to_owned));
        rows
    }

    /// Why a row is not even sent.
    fn objection(&self, row: &Row<'_>, roundings: &[Rounding], has_nul: bool) -> Option<String> {
        let mut cells = self.aims[row.aim].cells.iter().zip(roundings).zip(&self.columns);
        cells.find_map(|((cell, rounding), name)| match row.cells[(*cell)?] {
            cell if rounding.changes(cell, self.text) => Some(format!(
                "the column `{name}` is {}, which would change the value",
                self.table.types[name]
            )),
            cell if has_nul && cell.bytes(self.text).contains(&0) => {
                Some(format!("the text for `{name}` holds a NUL"))
            }
            _ => None,
        })
    }

    /// Halves the rows until those that fail are alone.
    fn send(&mut self, connection: &mut Connection, rows: &[Row<'_>]) -> Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        connection.mark()?;
        let sent = match &self.aims[first.aim].rule {
            Some((key, on_conflict)) => self.upsert(connection, rows, key, *on_conflict),
            None => self.copy(connection, rows).map(|()| 0),
        };
        match sent {
            Ok(conflicts) => self.conflicts += conflicts,
            Err(Fault::Failed(error)) => return Err(error),
            Err(Fault::Refused(cause)) => {
                connection.run("ROLLBACK TO attempt")?;
                match rows.split_at(rows.len() / 2) {
                    ([], _) => self.refused.push((first.place, cause)),
                    (before, after) => {
                        self.send(connection, before).and_then(|()| self.send(connection, after))?
                    }
                }
            }
        }
        Ok(())
    }

    fn extra(&self, row: &Row<'_>) -> Option<String> {
        let aim = &self.aims[row.aim];
        extra_json(aim.layout, &aim.extra, row.cells, self.text)
    }

    fn write_text_row(&self, out: &mut Vec<u8>, row: &Row<'_>) {
        let aim = &self.aims[row.aim];
        for cell in &aim.cells {
            write_field(out, cell.map_or(Cell::Null, |cell| row.cells[cell]), self.text);
        }
        if aim.cells.len() < self.columns.len() {
            let json = self.extra(row).unwrap_or_default();
            let cell = if json.is_empty() {
                Cell::Null
            } else {
                Cell::Text { start: 0, length: json.len() as u32 }
            };
            write_field(out, cell, json.as_bytes());
        }
        out.pop();
        out.push(b'\n');
    }

    fn write_binary_row(&self, out: &mut Vec<u8>, row: &Row<'_>, types: &[Binary]) -> Option<()> {
        out.extend_from_slice(&(types.len() as u16).to_be_bytes());
        let mut cells = self.aims[row.aim]
            .cells
            .iter()
            .map(|cell| cell.map_or(Cell::Null, |cell| row.cells[cell]));
        types
            .iter()
            .try_for_each(|own| own.write(out, cells.next().unwrap_or(Cell::Null), self.text))
    }

    /// Only a table of our own has been made to fit each value.
    fn binary_types(&self) -> Option<Vec<Binary>> {
        let binary = |name| {
            Binary::of(&self.table.types[name]).filter(|_| self.table.is_own && name != EXTRA)
        };
        self.columns.iter().map(binary).collect()
    }

    fn copy_sql(&self, format: &str) -> String {
        format!(
            "COPY {} ({}) FROM STDIN (FORMAT {format})",
            self.table.path(),
            listed(&self.columns)
        )
    }

    fn leave_waiting(&mut self, connection: &mut Connection, rows: &[Row<'_>], types: &[Binary]) {
        connection.has_changes = true;
        let waiting = connection.waiting.of(self.copy_sql("binary"));
        for row in rows {
            let start = waiting.bytes.len();
            if self.write_binary_row(&mut waiting.bytes, row, types).is_some() {
                waiting.count += 1;
            } else {
                waiting.bytes.truncate(start);
                self.refused.push((row.place, MISFIT.to_owned()));
            }
        }
    }

    fn copy(
        &self,
        connection: &mut Connection,
        rows: &[Row<'_>],
    ) -> std::result::Result<(), Fault> {
        let types = self.binary_types();
        let (format, start, end): (_, &[u8], &[u8]) =
            if types.is_some() { ("binary", BINARY_START, BINARY_END) } else { ("text", b"", b"") };
        let sql = self.copy_sql(format);
        let sent = connection.prepared(&sql).and_then(|statement| {
            let (mut stream, mut piece) = (connection.client.copy_in(&statement)?, start.to_vec());
            for row in rows {
                match &types {
                    Some(types) if self.write_binary_row(&mut piece, row, types).is_none() => {
                        return Ok(None);
                    }
                    Some(_) => {}
                    None => self.write_text_row(&mut piece, row),
                }
                if piece.len() >= PIECE_BYTES {
                    // If this fails, so does the end.
                    _ = stream.write_all(&piece);
                    piece.clear();
                }
            }
            _ = stream.write_all(&[&piece, end].concat());
            stream.finish().map(Some)
        });
        let sent = sent.map_err(|error| connection.fault(&error))?;
        sent.map(drop).ok_or_else(|| Fault::Refused(MISFIT.to_owned()))
    }

    /// One statement cannot change a row twice, so rows with one key are first made one, in their
    /// order. Gives the number of conflicts.
    fn upsert(
        &self,
        connection: &mut Connection,
        rows: &[Row<'_>],
        key: &[String],
        on_conflict: OnConflict,
    ) -> std::result::Result<u64, Fault> {
        // In the order of their keys, two writers' rows do not deadlock.
        let mut by_key = BTreeMap::<_, Map<_, _>>::new();
        for row in rows {
            let cells = self.aims[row.aim].cells.iter().zip(&self.columns);
            let mut object: Map<_, _> = cells
                .filter_map(|(cell, name)| {
                    Some((name.clone(), as_text(row.cells[(*cell)?], self.text)?.into()))
                })
                .collect();
            object.extend(
                self.extra(row)
                    .and_then(|json| Some((EXTRA.to_owned(), serde_json::from_str(&json).ok()?))),
            );
            match (
                by_key.entry(Vec::from_iter(
                    key.iter().map(|name| object.get(name).map(ToString::to_string)),
                )),
                on_conflict,
            ) {
                (Entry::Vacant(new), _) => _ = new.insert(object),
                (Entry::Occupied(_), OnConflict::Ignore) => {}
                (Entry::Occupied(mut old), OnConflict::Replace) => _ = old.insert(object),
                (Entry::Occupied(mut old), OnConflict::Merge) => merge(old.get_mut(), object),
            }
        }
        let change = |name: &String| match (on_conflict, name.as_str()) {
            (OnConflict::Merge, EXTRA) => {
                format!("{0} = coalesce(t.{0} || excluded.{0}, excluded.{0}, t.{0})", quoted(name))
            }
            (OnConflict::Merge, _) => format!("{0} = coalesce(excluded.{0}, t.{0})", quoted(name)),
            _ => format!("{0} = excluded.{0}", quoted(name)),
        };
        let mut changed: Vec<_> = match on_conflict {
            OnConflict::Ignore => Vec::new(),
            OnConflict::Replace => {
                self.table.types.keys().filter(|name| !self.table.fixed.contains(name)).collect()
            }
            OnConflict::Merge => self.columns.iter().collect(),
        };
        changed.retain(|name| !key.contains(name));
        changed.sort();
        let action = match changed.into_iter().map(change).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => "NOTHING".to_owned(),
            changes => format!("UPDATE SET {changes}"),
        };
        // As in a COPY, the text for a column of JSON is read as JSON.
        let value = |name: &String| match self.table.types[name].as_str() {
            own @ ("json" | "jsonb") if name != EXTRA => {
                format!("({} #>> '{{}}')::{own}", quoted(name))
            }
            _ => quoted(name),
        };
        let values = Vec::from_iter(self.columns.iter().map(value)).join(", ");
        let (path, columns, key_columns) = (self.table.path(), listed(&self.columns), listed(key));
        let count = match action.as_str() {
            "NOTHING" => "done".to_owned(),
            // This sees the table as it was before.
            _ => format!(
                "sent WHERE NOT EXISTS (SELECT FROM {path} old WHERE ({key_columns}) = (sent.{}) OFFSET 0)",
                Vec::from_iter(key.iter().map(|name| quoted(name))).join(", sent.")
            ),
        };
        let sql = format!(
            "WITH sent AS (SELECT {columns} FROM json_populate_recordset(NULL::{path}, $1::text::json)), \
             done AS (INSERT INTO {path} AS t ({columns}) SELECT {values} FROM sent ON CONFLICT ({key_columns}) DO {action} RETURNING 1) \
             SELECT count(*) FROM {count}"
        );
        let json = serde_json::Value::from_iter(by_key.into_values()).to_string();
        let new = connection
            .prepared(&sql)
            .and_then(|statement| connection.client.query_one(&statement, &[&json]));
        Ok(rows.len() as u64
            - new.map_err(|error| connection.fault(&error))?.get::<_, i64>(0) as u64)
    }
}

fn merge(old: &mut Map<String, serde_json::Value>, new: Map<String, serde_json::Value>) {
    for (name, value) in new {
        match (old.get_mut(&name), value) {
            (Some(serde_json::Value::Object(extra)), serde_json::Value::Object(more)) => {
                extra.extend(more)
            }
            (_, value) => _ = old.insert(name, value),
        }
    }
}
