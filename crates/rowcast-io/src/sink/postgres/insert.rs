//! Sends a table's rows: by COPY, or under a key by one INSERT. A row that fails costs only itself.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Write;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rowcast::schema::{Layout, OnConflict};
use serde_json::Map;

use super::connection::{Connection, Fault};
use super::field::{BINARY_END, BINARY_START, Binary, as_text, write_field};
use super::pending::PIECE_BYTES;
use super::rollup::{Merging, numbered_rows};
use super::rounding::Rounding;
use super::table::{Table, key_of};
use crate::model::{Conflicts, Result};
use crate::sink::names::{EXTRA, quoted, quoted_list};
use crate::sink::rows::{Cell, Group, clock_of};
use crate::sink::sqlite::extra_json;
use crate::sink::windows;

const MISFIT: &str = "a value is not of its column's type";

/// Where the cells of one layout go.
struct Mapping<'g> {
    layout: &'g Layout,
    /// For each of the columns, its cell.
    cells: Vec<Option<usize>>,
    /// The cells that have no column.
    extra: Vec<usize>,
    rule: Option<Rule>,
    merging: Option<Merging>,
}

/// What a row does whose key is there.
#[derive(PartialEq)]
struct Rule {
    key: Vec<String>,
    on_conflict: OnConflict,
    /// For a replay and for `newest`: the column by which a row that is there may be the newer one.
    clock: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Purpose {
    pub is_replay: bool,
    /// It is to find out which rows a key drops.
    pub notes_dropped: bool,
}

struct Row<'g> {
    position: usize,
    mapping: usize,
    cells: &'g [Cell],
}

pub(super) struct Insertion<'g> {
    table: &'g Table,
    text: &'g [u8],
    /// Those that any of the rows has.
    columns: Vec<String>,
    mappings: Vec<Mapping<'g>>,
    /// Each row's place in its group, and why.
    pub refused: Vec<(usize, String)>,
    pub conflicts: Conflicts,
    /// The places of those that a key has dropped, if that is asked for.
    pub dropped: Vec<usize>,
    notes_dropped: bool,
}

impl<'g> Insertion<'g> {
    /// `names` has those of each run.
    pub fn run(
        connection: &mut Connection,
        table: &'g Table,
        group: &'g Group,
        text: &'g [u8],
        names: &[Arc<[String]>],
        Purpose { is_replay, notes_dropped }: Purpose,
    ) -> Result<Self> {
        let mut insertion = Self {
            table,
            text,
            columns: Vec::new(),
            mappings: Vec::new(),
            refused: Vec::new(),
            conflicts: Conflicts::default(),
            dropped: Vec::new(),
            notes_dropped,
        };
        if table.takes_any_row {
            // With all of its columns, every batch has the same statement.
            insertion.columns.extend(table.types.keys().cloned());
            insertion.columns.sort();
        }
        let mut rows = insertion.map_rows(group, names, is_replay);
        let roundings: Vec<_> = insertion
            .columns
            .iter()
            .map(|name| Rounding::of(&table.types[name], table.is_managed))
            .collect();
        let has_nul = memchr::memchr(0, text).is_some();
        if has_nul || roundings.iter().any(|rounding| !matches!(rounding, Rounding::None)) {
            rows.retain(|row| {
                let Some(cause) = insertion.refusal(row, &roundings, has_nul) else { return true };
                insertion.refused.push((row.position, cause));
                false
            });
        }
        if let Some(types) = insertion.binary_types().filter(|_| table.takes_any_row) {
            insertion.defer_copy(connection, &rows, &types);
            return Ok(insertion);
        }
        let same_rule: Vec<_> = rows
            .chunk_by(|a, b| {
                let [this, that] = [a, b].map(|row| &insertion.mappings[row.mapping]);
                a.mapping == b.mapping || this.rule == that.rule && this.merging == that.merging
            })
            .collect();
        for rows in same_rule {
            insertion.send(connection, rows)?;
        }
        Ok(insertion)
    }

    fn map_rows(
        &mut self,
        group: &'g Group,
        names: &[Arc<[String]>],
        is_replay: bool,
    ) -> Vec<Row<'g>> {
        let mut rows = Vec::with_capacity(group.rows.len());
        let mut rest = group.cells.as_slice();
        let mut positions = HashMap::from_iter(self.columns.iter().cloned().zip(0..));
        let mut by_layout = HashMap::default();
        for (run, names) in group.runs.iter().zip(names) {
            let layout = (Arc::as_ptr(&run.layout).addr(), Arc::as_ptr(names).addr());
            let mapping = *by_layout.entry(layout).or_insert_with(|| {
                let is_newest = run
                    .layout
                    .key
                    .as_ref()
                    .is_some_and(|(key, _)| key.on_conflict == OnConflict::Newest);
                let merging = run
                    .layout
                    .rollup
                    .as_ref()
                    .zip(windows::WindowKey::of(&run.layout, names.iter()));
                let merging = merging.map(|(rollup, key)| Merging {
                    key: key.columns,
                    names: names.to_vec(),
                    merges: rollup.merges.clone(),
                });
                let clock = clock_of(&run.layout)
                    .filter(|_| is_replay || is_newest)
                    .map(|place| names[place].clone());
                let rule = run.layout.key.as_ref().map(|(key, _)| Rule {
                    key: key_of(&run.layout, names),
                    on_conflict: key.on_conflict,
                    clock,
                });
                let mut mapping = Mapping {
                    layout: &run.layout,
                    cells: Vec::new(),
                    extra: Vec::new(),
                    rule,
                    merging,
                };
                for (cell, name) in names.iter().enumerate() {
                    if !self.table.types.contains_key(name) {
                        mapping.extra.push(cell);
                        continue;
                    }
                    let position = *positions.entry(name.clone()).or_insert(self.columns.len());
                    if position == self.columns.len() {
                        self.columns.push(name.clone());
                    }
                    mapping.cells.resize(self.columns.len().max(mapping.cells.len()), None);
                    mapping.cells[position] = Some(cell);
                }
                self.mappings.push(mapping);
                self.mappings.len() - 1
            });
            for _ in 0..run.rows {
                rows.push(Row {
                    position: rows.len(),
                    mapping,
                    cells: rest.split_off(..names.len()).unwrap_or_default(),
                });
            }
        }
        for mapping in &mut self.mappings {
            mapping.cells.resize(self.columns.len(), None);
        }
        if self.table.types.contains_key(EXTRA) {
            self.columns.push(EXTRA.to_owned());
        } else if self.columns.is_empty()
            && let Some(first) = self.table.types.keys().min()
        {
            // With no column at all, any one that may be NULL will do.
            self.columns.push(first.clone());
        }
        rows
    }

    /// Why a row is not even sent.
    fn refusal(&self, row: &Row<'_>, roundings: &[Rounding], has_nul: bool) -> Option<String> {
        let mut cells = self.mappings[row.mapping].cells.iter().zip(roundings).zip(&self.columns);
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
        connection.set_savepoint()?;
        let mut dropped = Vec::new();
        let sent = match &self.mappings[first.mapping] {
            Mapping { merging: Some(merging), .. } => self.merge(connection, rows, merging),
            Mapping { rule: Some(rule), .. } => self.upsert(connection, rows, rule, &mut dropped),
            _ => self.copy(connection, rows).map(|()| Conflicts::default()),
        };
        self.dropped.append(&mut dropped);
        match sent {
            Ok(conflicts) => self.conflicts.add(conflicts),
            Err(Fault::Failed(error)) => return Err(error),
            Err(Fault::Refused(cause)) => {
                connection.run("ROLLBACK TO attempt")?;
                match rows.split_at(rows.len() / 2) {
                    ([], _) => self.refused.push((first.position, cause)),
                    (before, after) => {
                        self.send(connection, before)?;
                        self.send(connection, after)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn extra(&self, row: &Row<'_>) -> Option<String> {
        let mapping = &self.mappings[row.mapping];
        extra_json(mapping.layout, &mapping.extra, row.cells, self.text)
    }

    fn write_text_row(&self, out: &mut Vec<u8>, row: &Row<'_>) {
        let mapping = &self.mappings[row.mapping];
        for cell in &mapping.cells {
            write_field(out, cell.map_or(Cell::Null, |cell| row.cells[cell]), self.text);
        }
        if mapping.cells.len() < self.columns.len() {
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
        let mut cells = self.mappings[row.mapping]
            .cells
            .iter()
            .map(|cell| cell.map_or(Cell::Null, |cell| row.cells[cell]));
        for binary in types {
            binary.write(out, cells.next().unwrap_or(Cell::Null), self.text)?;
        }
        Some(())
    }

    /// Only a managed table has been made to fit each value.
    fn binary_types(&self) -> Option<Vec<Binary>> {
        let binary = |name| {
            Binary::of(&self.table.types[name]).filter(|_| self.table.is_managed && name != EXTRA)
        };
        self.columns.iter().map(binary).collect()
    }

    fn copy_sql(&self, format: &str) -> String {
        format!(
            "COPY {} ({}) FROM STDIN (FORMAT {format})",
            self.table.path(),
            quoted_list(&self.columns)
        )
    }

    fn defer_copy(&mut self, connection: &mut Connection, rows: &[Row<'_>], types: &[Binary]) {
        connection.has_changes = true;
        let pending = connection.pending.of(self.copy_sql("binary"));
        for row in rows {
            let start = pending.bytes.len();
            if self.write_binary_row(&mut pending.bytes, row, types).is_some() {
                pending.count += 1;
            } else {
                pending.bytes.truncate(start);
                self.refused.push((row.position, MISFIT.to_owned()));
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
            let mut stream = connection.client.copy_in(&statement)?;
            let mut piece = start.to_vec();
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

    fn answer(
        connection: &mut Connection,
        sql: &str,
        rows: serde_json::Value,
    ) -> std::result::Result<postgres::Row, Fault> {
        let answer = connection
            .prepared(sql)
            .and_then(|statement| connection.client.query_one(&statement, &[&rows.to_string()]));
        answer.map_err(|error| connection.fault(&error))
    }

    fn merge(
        &self,
        connection: &mut Connection,
        rows: &[Row<'_>],
        merging: &Merging,
    ) -> std::result::Result<Conflicts, Fault> {
        let objects = rows.iter().map(|row| self.object(row)).collect();
        let new: i64 = Self::answer(connection, &merging.sql(&self.table.path()), objects)?.get(0);
        Ok(Conflicts { merged: rows.len() as u64 - new as u64, ..Conflicts::default() })
    }

    fn upsert(
        &self,
        connection: &mut Connection,
        rows: &[Row<'_>],
        rule: &Rule,
        dropped: &mut Vec<usize>,
    ) -> std::result::Result<Conflicts, Fault> {
        let (places, objects): (Vec<_>, Vec<_>) = self.deduplicated(rows, rule).unzip();
        let answer = Self::answer(connection, &self.upsert_sql(rule), objects.into())?;
        if self.notes_dropped {
            let written: HashSet<_> = answer
                .get::<_, Vec<i64>>(2)
                .into_iter()
                .map(|place| places[place as usize - 1])
                .collect();
            dropped.extend(
                rows.iter().map(|row| row.position).filter(|place| !written.contains(place)),
            );
        }
        let lacking = |place| rows.len() as u64 - answer.get::<_, i64>(place) as u64;
        let may_drop = rule.on_conflict == OnConflict::Ignore || rule.clock.is_some();
        Ok(Conflicts { met: lacking(0), dropped: if may_drop { lacking(1) } else { 0 }, merged: 0 })
    }

    fn object(&self, row: &Row<'_>) -> Map<String, serde_json::Value> {
        let mut object = Map::new();
        for (cell, name) in self.mappings[row.mapping].cells.iter().zip(&self.columns) {
            if let Some(text) = cell.and_then(|cell| as_text(row.cells[cell], self.text)) {
                object.insert(name.clone(), text.into());
            }
        }
        if let Some(extra) = self.extra(row).and_then(|json| serde_json::from_str(&json).ok()) {
            object.insert(EXTRA.to_owned(), extra);
        }
        object
    }

    /// One statement cannot change a row twice, so rows with one key are made one, in their order. Each
    /// comes after the place of the first of them.
    fn deduplicated(
        &self,
        rows: &[Row<'_>],
        Rule { key, on_conflict, clock }: &Rule,
    ) -> impl Iterator<Item = (usize, Map<String, serde_json::Value>)> {
        // In the order of their keys, two writers' rows do not deadlock.
        let mut by_key = BTreeMap::<Vec<_>, (usize, Map<_, _>)>::new();
        for row in rows {
            let object = self.object(row);
            let key_values = key.iter().map(|name| object.get(name).map(ToString::to_string));
            let (_, old) = match by_key.entry(key_values.collect()) {
                Entry::Occupied(old) => old.into_mut(),
                Entry::Vacant(new) => {
                    new.insert((row.position, object));
                    continue;
                }
            };
            match (on_conflict, is_later(old, &object, clock.as_deref())) {
                (OnConflict::Merge, true) => {
                    let later = std::mem::replace(old, object);
                    merge(old, later);
                }
                (OnConflict::Merge, false) => merge(old, object),
                (OnConflict::Replace | OnConflict::Newest, false) => *old = object,
                _ => {}
            }
        }
        by_key.into_values()
    }

    /// What `DO UPDATE` sets.
    fn assignments(&self, Rule { key, on_conflict, clock }: &Rule) -> Vec<String> {
        let mut changed: Vec<_> = match on_conflict {
            OnConflict::Ignore => Vec::new(),
            OnConflict::Replace | OnConflict::Newest => {
                self.table.types.keys().filter(|name| !self.table.fixed.contains(name)).collect()
            }
            OnConflict::Merge => self.columns.iter().collect(),
        };
        changed.retain(|name| !key.contains(name));
        changed.sort();
        let merged = |name: &String, under: &str, over: &str| match name.as_str() {
            EXTRA => format!(
                "coalesce({under}.{0} || {over}.{0}, {over}.{0}, {under}.{0})",
                quoted(name)
            ),
            _ => format!("coalesce({over}.{0}, {under}.{0})", quoted(name)),
        };
        let assignment = |name: &String| match (on_conflict, clock) {
            (OnConflict::Merge, Some(clock)) => format!(
                "{} = CASE WHEN {} THEN {} ELSE {} END",
                quoted(name),
                stored_is_later(clock),
                merged(name, "excluded", "t"),
                merged(name, "t", "excluded")
            ),
            (OnConflict::Merge, None) => {
                format!("{} = {}", quoted(name), merged(name, "t", "excluded"))
            }
            _ => format!("{0} = excluded.{0}", quoted(name)),
        };
        changed.into_iter().map(assignment).collect()
    }

    /// It takes the rows as JSON, and counts those that are new, and those that are written. It may
    /// also give the places of those.
    fn upsert_sql(&self, rule: &Rule) -> String {
        let Rule { key, on_conflict, clock } = rule;
        // As in a COPY, the text for a column of JSON is read as JSON.
        let value = |name: &String| match self.table.types[name].as_str() {
            json @ ("json" | "jsonb") if name != EXTRA => {
                format!("({} #>> '{{}}')::{json}", quoted(name))
            }
            _ => quoted(name),
        };
        let values = Vec::from_iter(self.columns.iter().map(value)).join(", ");
        let path = self.table.path();
        let columns = quoted_list(&self.columns);
        let key_columns = quoted_list(key);
        let assignments = self.assignments(rule).join(", ");
        let (action, new_rows) = if assignments.is_empty() {
            ("NOTHING".to_owned(), "done".to_owned())
        } else {
            let sent_key = Vec::from_iter(key.iter().map(|name| quoted(name))).join(", sent.");
            // This sees the table as it was before.
            let new_rows = format!(
                "sent WHERE NOT EXISTS \
                 (SELECT FROM {path} old WHERE ({key_columns}) = (sent.{sent_key}) OFFSET 0)"
            );
            let guard = clock.as_deref().filter(|_| *on_conflict != OnConflict::Merge);
            let guard = guard.map(|clock| format!(" WHERE NOT {}", stored_is_later(clock)));
            (format!("UPDATE SET {assignments}{}", guard.unwrap_or_default()), new_rows)
        };
        let (sent, returned, places) = match self.notes_dropped {
            true => (
                numbered_rows(&path),
                key_columns.as_str(),
                format!(", ARRAY(SELECT _rowcast_place FROM sent JOIN done USING ({key_columns}))"),
            ),
            false => (
                format!(
                    "SELECT {columns} FROM json_populate_recordset(NULL::{path}, $1::text::json)"
                ),
                "1",
                String::new(),
            ),
        };
        format!(
            "WITH sent AS ({sent}), \
             done AS (\
               INSERT INTO {path} AS t ({columns}) SELECT {values} FROM sent \
               ON CONFLICT ({key_columns}) DO {action} RETURNING {returned}) \
             SELECT count(*), (SELECT count(*) FROM done){places} FROM {new_rows}"
        )
    }
}

/// Timestamps are written so that the order of their texts is that of time.
fn is_later(
    row: &Map<String, serde_json::Value>,
    other: &Map<String, serde_json::Value>,
    clock: Option<&str>,
) -> bool {
    let [time, other] = [row, other].map(|row| row.get(clock?)?.as_str());
    time > other
}

/// A row with no time is earlier than any that has one.
fn stored_is_later(clock: &str) -> String {
    format!("coalesce(t.{0} > excluded.{0}, t.{0} IS NOT NULL)", quoted(clock))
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
