//! Inserts a table's rows, many to a statement.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::Value;
use rowcast::schema::Layout;
use rowcast::text::write_string;
use rusqlite::Connection;
use rusqlite::types::{Assign, ToSql};

use super::database::Fault;
use super::table::{Table, Target};
use super::{Settings, quoted};
use crate::sink::classes::Classes;
use crate::sink::names::EXTRA;
use crate::sink::rows::{Cell, Group};
use crate::sink::siblings::Siblings;

/// Rows per statement. Each size takes what is left over by the one before.
const STATEMENT_ROWS: [usize; 3] = [64, 8, 1];
/// A longer statement takes more memory than it saves time.
const STATEMENT_VALUES: usize = 1024;
/// The fields of all of a table's cached bindings.
const CACHED_FIELDS: usize = 4096;

/// How the rows of one layout are inserted.
struct Binding {
    /// Held, so that no other layout gets its address.
    layout: Arc<Layout>,
    /// What the table is known to keep, for each field.
    admitted: Vec<Classes>,
    /// The cells of a row that are bound, and those that go into `_extra`.
    bound: Vec<usize>,
    extra: Vec<usize>,
    /// The statement up to its first row.
    start: String,
    /// What follows its last row, for a key; and the columns that the table had then.
    end: String,
    table_width: usize,
    statements: [Option<String>; STATEMENT_ROWS.len()],
}

pub(super) struct Inserter {
    pub table: Table,
    bindings: HashMap<usize, Binding>,
    cached_fields: usize,
    siblings: Siblings,
}

impl Inserter {
    pub fn new(table: Table) -> Self {
        Self {
            table,
            bindings: HashMap::default(),
            cached_fields: 0,
            siblings: Siblings::default(),
        }
    }

    /// Inserts a group's rows.
    pub fn insert(
        &mut self,
        connection: &Connection,
        group: &Group,
        text: &[u8],
        settings: &Settings,
    ) -> Result<(), Fault> {
        for (run, mut cells, classes) in group.each_run() {
            let width = run.width();
            let binding = self.bindings.get_mut(&Arc::as_ptr(&run.layout).addr());
            if let Some(binding) =
                binding.filter(|binding| binding.is_ready_for(classes, &self.table))
            {
                binding.insert(connection, cells, width, text)?;
                continue;
            }
            let lookup = |layout: &Layout| self.table.kinds(layout, settings);
            for (run, classes) in run.by_kind(cells, text, &mut self.siblings, &lookup) {
                let cells = cells.split_off(..run.rows * width).unwrap_or_default();
                self.binding(connection, &run.layout, &classes, settings)?
                    .insert(connection, cells, width, text)?;
            }
        }
        self.siblings.tell(&group.route);
        Ok(())
    }

    fn binding(
        &mut self,
        connection: &Connection,
        layout: &Arc<Layout>,
        classes: &[Classes],
        settings: &Settings,
    ) -> Result<&mut Binding, Fault> {
        if self.cached_fields > CACHED_FIELDS + layout.fields.len() {
            self.bindings = HashMap::default();
            self.cached_fields = 0;
        }
        let binding = self.bindings.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
            self.cached_fields += layout.fields.len();
            Binding {
                layout: Arc::clone(layout),
                admitted: vec![0; classes.len()],
                bound: Vec::new(),
                extra: Vec::new(),
                start: String::new(),
                end: String::new(),
                table_width: 0,
                statements: Default::default(),
            }
        });
        if !binding.is_ready_for(classes, &self.table) {
            for (admitted, new) in binding.admitted.iter_mut().zip(classes) {
                *admitted |= new;
            }
            let targets = self.table.admit(connection, layout, &binding.admitted, settings)?;
            binding.end = self.table.upsert_clause(connection, layout, &targets, settings)?;
            binding.table_width = self.table.width();
            binding.set_targets(&self.table.name, &targets);
        }
        Ok(binding)
    }
}

impl Binding {
    #[inline]
    fn is_ready_for(&self, classes: &[Classes], table: &Table) -> bool {
        let is_admitted =
            self.admitted.iter().zip(classes).all(|(admitted, new)| new & !admitted == 0);
        let is_stale = !self.end.is_empty() && self.table_width != table.width();
        is_admitted && !is_stale && !self.start.is_empty()
    }

    fn set_targets(&mut self, table: &str, targets: &[Target]) {
        self.bound.clear();
        self.extra.clear();
        self.statements.fill(None);

        let mut names = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            match target {
                Target::Column(name) => {
                    names.push(quoted(name));
                    self.bound.push(index);
                }
                Target::Extra => self.extra.push(index),
                Target::Nowhere => {}
            }
        }
        if !self.extra.is_empty() {
            names.push(quoted(EXTRA));
        }
        // A load that fails is rolled back whole, so a statement need not be able to undo itself.
        self.start = match names.is_empty() {
            true => format!("INSERT INTO {} DEFAULT VALUES", quoted(table)),
            false => format!("INSERT OR FAIL INTO {} ({}) VALUES ", quoted(table), names.join(",")),
        };
    }

    fn insert(
        &mut self,
        connection: &Connection,
        mut cells: &[Cell],
        width: usize,
        text: &[u8],
    ) -> Result<(), Fault> {
        let values = self.bound.len() + usize::from(!self.extra.is_empty());
        for (size, sql) in STATEMENT_ROWS.into_iter().zip(&mut self.statements) {
            let size = size.min(STATEMENT_VALUES.checked_div(values).unwrap_or(0)).max(1);
            if cells.len() < size * width {
                continue;
            }
            let sql = sql.get_or_insert_with(|| {
                let row = if values == 0 {
                    String::new()
                } else {
                    format!("({})", vec!["?"; values].join(","))
                };
                self.start.clone() + &vec![row; size].join(",") + &self.end
            });
            let mut statement = connection.prepare_cached(sql)?;
            while let Some(rows) = cells.split_off(..size * width) {
                let mut parameter = 0;
                statement.clear_bindings();
                for row in rows.chunks_exact(width) {
                    for &index in &self.bound {
                        parameter += 1;
                        match row[index] {
                            Cell::Null => {}
                            Cell::Int(number) => statement.raw_bind_parameter(parameter, number)?,
                            Cell::Float(number) => {
                                statement.raw_bind_parameter(parameter, number)?
                            }
                            Cell::Bool(flag) => statement.raw_bind_parameter(parameter, flag)?,
                            cell => {
                                statement.raw_bind_parameter(parameter, Lent(cell.bytes(text)))?
                            }
                        }
                    }
                    if !self.extra.is_empty() {
                        parameter += 1;
                        statement.raw_bind_parameter(
                            parameter,
                            extra_json(&self.layout, &self.extra, row, text),
                        )?;
                    }
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

/// Text that SQLite reads where it is. A copy of each would take a quarter of the time of an insert.
struct Lent<'t>(&'t [u8]);

impl ToSql for Lent<'_> {
    #[inline(always)]
    #[expect(unsafe_code, reason = "rusqlite has no safe way to bind without a copy")]
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        // SAFETY: only `Binding::insert` binds it, to a cached statement that it drops before its borrow of
        // the text ends. That drop clears the bindings.
        unsafe { assign.assign_text_slice(self.0, rusqlite::ffi::SQLITE_STATIC()) }
    }
}

/// The values that have no column, as a JSON object; `None` if all are NULL.
pub(crate) fn extra_json(
    layout: &Layout,
    fields: &[usize],
    row: &[Cell],
    text: &[u8],
) -> Option<String> {
    let mut json = Vec::new();
    for &index in fields {
        let value = match row[index] {
            Cell::Null => continue,
            Cell::Bool(flag) => Value::Bool(flag),
            Cell::Int(number) => Value::Int(number),
            Cell::Float(number) => Value::Float(number),
            cell => Value::Text(str::from_utf8(cell.bytes(text)).unwrap_or_default()),
        };
        json.push(if json.is_empty() { b'{' } else { b',' });
        write_string(&mut json, &layout.fields[index].name);
        json.push(b':');
        value.write_json(&mut json);
    }
    (!json.is_empty()).then(|| String::from_utf8_lossy(&json).into_owned() + "}")
}
