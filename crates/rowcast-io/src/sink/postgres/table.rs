//! A table's definition: read in each transaction, and created, added to and widened as rows need.

use foldhash::HashMap;
use postgres::error::SqlState;
use rowcast::schema::{Class, Layout, Route, suffixed};

use super::column::{self, TIMESTAMP};
use super::connection::Connection;
use super::field::Binary;
use super::width::{COLUMNS_THAT_FIT, OVERFLOW};
use super::{keyless, rollup};
use crate::model::{Error, ErrorKind, Result, TableName};
use crate::sink::classes::{ANY, Classes, EXACT_IN_DOUBLE, WIDE, bit, kind_of_column};
use crate::sink::names::{EXTRA, SOURCE, quoted, quoted_list, stored_names, table_name};
use crate::sink::rows::{Cell, Group};
use crate::sink::siblings::{Siblings, has_kind_in_database};
use crate::sink::sqlite::{duplicates_refusal, other_key_refusal};
use crate::sink::{Role, Settings, windows};

/// The comment on each table that rowcast made, and so may widen. It is also on each column that is for
/// text alone: one without it may have been widened to text, and takes any value.
pub(super) const MANAGED_MARK: &str = "rowcast";
const LONGEST_NAME: usize = 63;
/// PostgreSQL allows 1,600.
const MOST_COLUMNS: usize = 1500;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// A table's comment, its columns, its unique indexes, whether it has defaults, whether it is
/// free of rules that could refuse a row, and the index on its windows.
const DEFINITION: &str = "
    SELECT
      obj_description(c.oid, 'pg_class'),
      ARRAY(
        SELECT json_build_array(
          attname,
          format_type(atttypid, atttypmod),
          attidentity <> '' OR attgenerated <> '' OR EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey)),
      col_description(c.oid, attnum)
    )::text
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
      ARRAY(
        SELECT json_build_array(
          i.relname,
          ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey))
        )::text
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL),
      EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atthasdef),
      relkind = 'r'
        AND NOT (relhastriggers OR relhasrules OR relrowsecurity OR relispartition)
        AND relchecks = 0
        AND NOT EXISTS (
          SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attnotnull)
        AND NOT EXISTS (
          SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid
          WHERE indrelid = c.oid AND i.relname !~ '^_rowcast_index_')
        AND has_table_privilege(c.oid, 'INSERT'),
      (SELECT min(i.relname::text) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = c.oid AND i.relname ~ '^_rowcast_window_')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = $1 AND relname = $2";

/// PostgreSQL would cut a longer name, and so merge two.
fn shortened(name: &str) -> String {
    if name.len() <= LONGEST_NAME {
        return name.to_owned();
    }
    let hash = twox_hash::XxHash3_64::oneshot(name.as_bytes());
    format!("{}_{hash:016x}", &name[..name.floor_char_boundary(LONGEST_NAME - 17)])
}

pub(crate) fn names(dbms: &str, table: &str) -> (String, String) {
    let is_reserved = dbms.starts_with("pg_") || dbms == "information_schema";
    let schema = if is_reserved { format!("t_{dbms}").into() } else { table_name(dbms) };
    (shortened(&schema), shortened(&table_name(table)))
}

pub(super) fn column_names(layout: &Layout) -> Vec<String> {
    let stored = stored_names(layout.fields.iter().map(|field| field.name.as_str()), &[], false);
    let legal = |name: &String| {
        if SYSTEM_COLUMNS.contains(&name.as_str()) { suffixed(name, name) } else { shortened(name) }
    };
    stored.iter().map(legal).chain(layout.has_source.then(|| SOURCE.to_owned())).collect()
}

/// What some rows need of a column.
pub(super) struct Need {
    name: String,
    classes: Classes,
    declared: Option<Class>,
    is_starred: bool,
}

/// What a group needs of its table.
#[derive(Default)]
pub(super) struct Needs {
    columns: Vec<Need>,
    /// Each key that a policy has; an empty one where it has none.
    keys: Vec<Vec<String>>,
    /// The columns that tell a rollup's windows apart.
    window: Option<windows::WindowKey>,
}

/// The names of a layout's key, among those of its columns.
pub(super) fn key_of(layout: &Layout, names: &[String]) -> Vec<String> {
    layout
        .key
        .iter()
        .flat_map(|(_, positions)| positions)
        .flatten()
        .map(|&position| names[position].clone())
        .collect()
}

fn is_wide(cell: &Cell) -> bool {
    matches!(cell, Cell::Int(number) if number.unsigned_abs() > EXACT_IN_DOUBLE)
}

impl Needs {
    pub fn has_keyless_rows(&self) -> bool {
        self.keys.iter().any(Vec::is_empty)
    }

    /// `names` has those of each run.
    pub fn of(group: &Group, names: &[std::sync::Arc<[String]>]) -> Self {
        let mut needs = Self::default();
        let mut positions = HashMap::default();
        let mut classes = group.classes.iter();
        let mut cells = group.cells.as_slice();
        for (run, names) in group.runs.iter().zip(names) {
            let run_cells = cells.split_off(..run.rows * names.len()).unwrap_or_default();
            for (index, name) in names.iter().enumerate() {
                let field = run.layout.fields.get(index);
                let declared =
                    field.map_or(Some(Class::Text), |field| field.declared.map(|kind| kind.class));
                let mut classes =
                    field.and_then(|_| classes.next().copied()).unwrap_or(bit(Class::Text));

                if classes & bit(Class::Integer) != 0
                    && run_cells.iter().skip(index).step_by(names.len()).any(is_wide)
                {
                    classes |= WIDE;
                }
                let is_starred =
                    declared.is_none() || field.is_some_and(|field| field.is_starred());
                let position = *positions.entry(name.as_str()).or_insert_with(|| {
                    needs.columns.push(Need {
                        name: name.clone(),
                        classes: 0,
                        declared,
                        is_starred,
                    });
                    needs.columns.len() - 1
                });
                needs.columns[position].classes |= classes;
            }
            needs.window =
                needs.window.take().or_else(|| windows::WindowKey::of(&run.layout, names.iter()));
            let key = key_of(&run.layout, names);
            if !needs.keys.contains(&key) {
                needs.keys.push(key);
            }
        }
        needs
    }
}

#[derive(Default)]
pub(super) struct Table {
    schema: String,
    name: String,
    /// Each column's type, by its name.
    pub types: HashMap<String, String>,
    /// What each takes of a `*` column's values.
    kinds: HashMap<String, Classes>,
    /// It grows whenever those change.
    pub version: u64,
    /// With the version that they are of.
    siblings: (u64, Siblings),
    /// The columns that a row which replaces another leaves alone.
    pub fixed: Vec<String>,
    exists: bool,
    pub has_defaults: bool,
    /// It has no rule that could refuse a row which fits its types.
    pub takes_any_row: bool,
    pub is_managed: bool,
    /// Each unique index, with its columns.
    keys: Vec<(String, Vec<String>)>,
    window_index: Option<String>,
    /// It was read in this transaction, and cannot change until that ends.
    pub is_locked: bool,
}

/// A step toward a table that keeps some rows.
#[derive(Debug)]
enum Change<'n> {
    Add(&'n str, &'static str),
    Widen(&'n str, Classes),
    Key(&'n [String]),
    Window(&'n windows::WindowKey),
}

fn is_same(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|name| b.contains(name))
}

impl Table {
    pub fn new((schema, name): TableName) -> Self {
        Self { schema, name, ..Self::default() }
    }

    pub fn path(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.name))
    }

    fn read(&mut self, connection: &mut Connection) -> Result<()> {
        let rows = connection.query(DEFINITION, &[&self.schema, &self.name])?;
        let texts = |index: usize| rows.iter().flat_map(move |row| row.get::<_, Vec<&str>>(index));
        let columns: Vec<(String, String, bool, Option<String>)> =
            texts(1).filter_map(|text| serde_json::from_str(text).ok()).collect();
        self.keys = texts(2).filter_map(|text| serde_json::from_str(text).ok()).collect();
        self.fixed = columns
            .iter()
            .filter(|(_, _, is_fixed, _)| *is_fixed)
            .map(|(name, ..)| name.clone())
            .collect();
        let kind = |(name, type_name, _, comment): &(String, String, bool, Option<String>)| {
            let is_for_text = type_name == "text"
                && comment.as_ref().is_some_and(|text| text.starts_with(MANAGED_MARK));
            (
                name.clone(),
                if is_for_text {
                    bit(Class::Text)
                } else {
                    kind_of_column(column::accepted_by(type_name))
                },
            )
        };
        let kinds = columns.iter().map(kind).collect();
        if kinds != self.kinds || self.exists == rows.is_empty() {
            self.kinds = kinds;
            self.version += 1;
        }
        self.types = columns.into_iter().map(|(name, type_name, ..)| (name, type_name)).collect();
        self.exists = !rows.is_empty();
        self.window_index = rows.first().and_then(|row| row.get(5));
        self.has_defaults = rows.iter().any(|row| row.get(3));
        self.is_managed = rows.first().is_none_or(|row| {
            row.get::<_, Option<&str>>(0).is_some_and(|text| text.starts_with(MANAGED_MARK))
        });
        self.takes_any_row = self.is_managed
            && !self.has_defaults
            && rows.iter().any(|row| row.get(4))
            && self.types.len() <= COLUMNS_THAT_FIT
            && self.types.values().all(|type_name| Binary::of(type_name).is_some());
        Ok(())
    }

    /// Reads it, and keeps it from changing until the transaction ends.
    pub fn lock(&mut self, connection: &mut Connection) -> Result<()> {
        connection.begin()?;
        if !self.exists {
            self.read(connection)?;
        }
        if self.exists && !self.is_locked {
            let locked = connection.in_savepoint(|connection| {
                connection.run(&format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", self.path()))
            });
            self.is_locked = locked.is_ok();
            let was_read = self.read(connection);
            // A service makes a table again that has been dropped. A load would leave it a part of its file.
            if self.exists || !connection.is_unattended {
                locked?;
            }
            was_read?;
        }
        Ok(())
    }

    /// Some rows with each value for a column of its kind, as it was last read. `None` if they are so.
    pub fn by_kind(&mut self, group: &Group, text: &[u8], settings: &Settings) -> Option<Group> {
        if self.siblings.0 != self.version {
            self.siblings = (self.version, Siblings::default());
        }
        let is_full = self.width() >= settings.max_columns.min(MOST_COLUMNS);
        let lookup = |layout: &Layout| {
            let kind = |(place, name): (usize, String)| match self.kinds.get(&name) {
                _ if !self.is_managed || !has_kind_in_database(layout, place) => ANY,
                Some(kind) => *kind,
                None if is_full => ANY,
                None => 0,
            };
            column_names(layout)
                .into_iter()
                .take(layout.fields.len())
                .enumerate()
                .map(kind)
                .collect()
        };
        group.by_kind(text, &mut self.siblings.1, &lookup)
    }

    pub fn tell_of_siblings(&mut self, route: &Route) {
        self.siblings.1.tell(route);
    }

    fn width(&self) -> usize {
        self.types.len()
            - [SOURCE, EXTRA].iter().filter(|name| self.types.contains_key(**name)).count()
    }

    fn changes<'n>(&self, needs: &'n Needs, settings: &Settings) -> Vec<Change<'n>> {
        let mut changes = Vec::new();
        let mut width = self.width();
        let mut needs_extra = false;
        for Need { name, classes, declared, is_starred } in &needs.columns {
            match self.types.get(name) {
                Some(type_name)
                    if self.is_managed && classes & !column::accepted_by(type_name) != 0 =>
                {
                    changes.push(Change::Widen(name, *classes))
                }
                Some(_) => {}
                None if name == OVERFLOW => needs_extra |= *classes != 0,
                None if *classes == 0 && declared.is_none() => {}
                None if *is_starred && width >= settings.max_columns.min(MOST_COLUMNS) => {
                    needs_extra = true
                }
                None => {
                    width += usize::from(name != SOURCE);
                    changes.push(Change::Add(
                        name,
                        column::type_for(classes | declared.map_or(0, bit)),
                    ));
                }
            }
        }
        // COPY needs a column, and a row of NULLs is still a row.
        needs_extra |= self.types.is_empty() && changes.is_empty();
        if needs_extra && !self.types.contains_key(EXTRA) {
            changes.push(Change::Add(EXTRA, "jsonb"));
        }
        let has_managed_key = self.keys.iter().any(|(name, _)| name.starts_with("_rowcast_key_"));
        let is_in_place = |key: &&Vec<String>| {
            if key.is_empty() {
                !has_managed_key
            } else {
                self.keys.iter().any(|(_, columns)| is_same(columns, key))
            }
        };
        changes
            .extend(needs.keys.iter().filter(|key| !is_in_place(key)).map(|key| Change::Key(key)));
        let is_indexed = |key: &&windows::WindowKey| {
            self.window_index.as_ref().is_some_and(|name| name.starts_with(&key.index_prefix()))
        };
        changes.extend(needs.window.as_ref().filter(|key| !is_indexed(key)).map(Change::Window));
        changes
    }

    /// What tells one attempt to change it from another.
    pub fn attempt(&self, needs: &Needs, settings: &Settings) -> String {
        format!("{} {:?}", self.path(), self.changes(needs, settings))
    }

    /// Whether it keeps these rows, as it was last read.
    pub fn fits(&self, needs: &Needs, settings: &Settings) -> bool {
        self.exists && self.changes(needs, settings).is_empty()
    }

    /// Makes it keep these rows. No other writer of rowcast changes a definition meanwhile. If one has
    /// since it was last read, their values may be for other columns, and it tells that it did nothing.
    pub fn fit(
        &mut self,
        connection: &mut Connection,
        needs: &Needs,
        settings: &Settings,
    ) -> Result<bool> {
        let version = self.version;
        self.read(connection)?;
        if self.version != version {
            return Ok(false);
        }
        let changes = self.changes(needs, settings);
        let path = self.path();
        if !self.exists {
            let sql = "SELECT FROM pg_namespace WHERE nspname = $1";
            if connection.query(sql, &[&self.schema])?.is_empty() {
                connection.run(&format!("CREATE SCHEMA {}", quoted(&self.schema)))?;
            }
            connection.run(&format!(
                "CREATE TABLE {path} (); ALTER TABLE {path} REPLICA IDENTITY FULL; COMMENT ON TABLE {path} IS '{MANAGED_MARK}'"
            ))?;
        } else if !changes.is_empty() {
            // Before the search for wide integers, so that none comes after it.
            connection.run(&format!("LOCK TABLE {path}"))?;
        }
        let mut steps = Vec::new();
        let mut keys = Vec::new();
        let mut window = None;
        let mut timestamp = None;
        let mut comments = String::new();
        for change in changes {
            match change {
                Change::Add(name, type_name) => {
                    timestamp = timestamp.or((type_name == TIMESTAMP).then_some(name));
                    steps.push(format!("ADD COLUMN {} {type_name}", quoted(name)));
                    if type_name == "text" && self.is_managed {
                        comments += &format!(
                            "; COMMENT ON COLUMN {path}.{} IS '{MANAGED_MARK}'",
                            quoted(name)
                        );
                    }
                }
                Change::Widen(name, classes) => {
                    steps.push(self.widening(connection, name, classes)?)
                }
                Change::Key(key) => keys.push(key),
                Change::Window(key) => window = Some(key),
            }
        }
        if !steps.is_empty() {
            connection.run(&format!("ALTER TABLE {path} {}{comments}", steps.join(", ")))?;
        }
        let is_first = settings.indexes
            && window.is_none()
            && self.is_managed
            && self.types.values().all(|type_name| type_name != TIMESTAMP);
        if let Some(name) = timestamp.filter(|_| is_first) {
            // Sorting once is far quicker than keeping order.
            if settings.role == Role::Load {
                let sql = "INSERT INTO _rowcast.indexes_owed VALUES ($1, $2, $3)";
                connection.query(sql, &[&self.schema, &self.name, &name])?;
            } else {
                connection.run(&index_sql(&self.schema, &self.name, name))?;
            }
        }
        for key in keys {
            self.add_key(connection, key, needs)?;
        }
        if let Some(key) = window {
            self.index_windows(connection, key)?;
        }
        self.read(connection).map(|()| true)
    }

    fn index_windows(&self, connection: &mut Connection, key: &windows::WindowKey) -> Result<()> {
        let columns = &key.columns;
        let path = self.path();
        if let Some(other) = &self.window_index {
            let index = format!("{}.{}", quoted(&self.schema), quoted(other));
            return Err(refusal(connection, windows::other_series_refusal(&path, &index)));
        }
        let name = quoted(&shortened(&(key.index_prefix() + &self.name)));
        let sql = format!("CREATE UNIQUE INDEX {name} ON {path} {}", rollup::target(columns, ""));
        create_unique_index(connection, &sql, windows::repeats_refusal(&path, columns))
    }

    fn widening(
        &self,
        connection: &mut Connection,
        name: &str,
        classes: Classes,
    ) -> Result<String> {
        let old = &self.types[name];
        let column = quoted(name);
        let mut stored = column::accepted_by(old);
        let sql = format!(
            "SELECT FROM {} WHERE {column} NOT BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE} \
             LIMIT 1",
            self.path()
        );
        if old == "bigint" && connection.query(&sql, &[])?.is_empty() {
            stored &= !WIDE;
        }
        let new = column::type_for(stored | classes);
        Ok(format!("ALTER COLUMN {column} TYPE {new} USING {}::{new}", column::as_text(name, old)))
    }

    fn add_key(
        &mut self,
        connection: &mut Connection,
        key: &[String],
        needs: &Needs,
    ) -> Result<()> {
        keyless::refuse_key(connection, &(self.schema.clone(), self.name.clone()))?;
        let path = self.path();
        let key_index = shortened(&format!("_rowcast_key_{}", self.name));
        let is_filled = |column: &String| needs.columns.iter().any(|need| need.name == *column);
        let conflicting = self.keys.iter().find(|(name, columns)| {
            name.starts_with("_rowcast_key_") || columns.iter().all(is_filled)
        });
        if let Some((name, columns)) = conflicting {
            let index = format!("{}.{}", quoted(&self.schema), quoted(name));
            return Err(refusal(connection, other_key_refusal(&path, &index, columns, key)));
        }
        let sql =
            format!("CREATE UNIQUE INDEX {} ON {path} ({})", quoted(&key_index), quoted_list(key));
        create_unique_index(connection, &sql, duplicates_refusal(&path, key))?;
        self.keys.push((key_index, key.to_vec()));
        Ok(())
    }
}

fn refusal(connection: &Connection, (cause, fix): (String, String)) -> Error {
    Error::unusable(&connection.server, &cause).with_help(fix).with_kind(ErrorKind::Refused)
}

/// `repeats` has the cause and the fix, for a table whose rows do not allow it.
fn create_unique_index(
    connection: &mut Connection,
    sql: &str,
    repeats: (String, String),
) -> Result<()> {
    connection.client.batch_execute(sql).map_err(|error| match error.code() {
        Some(&SqlState::UNIQUE_VIOLATION) => refusal(connection, repeats),
        _ => connection.server.failure(&error),
    })
}

fn index_sql(schema: &str, table: &str, column: &str) -> String {
    let index = quoted(&shortened(&format!("_rowcast_index_{table}")));
    format!(
        "CREATE INDEX IF NOT EXISTS {index} ON {}.{} ({})",
        quoted(schema),
        quoted(table),
        quoted(column)
    )
}

/// Builds the indexes that loads put off.
pub(super) fn build_indexes(connection: &mut Connection) -> Result<()> {
    let next = "
        WITH owed AS (
          DELETE FROM _rowcast.indexes_owed
          WHERE ctid = (SELECT ctid FROM _rowcast.indexes_owed LIMIT 1) RETURNING *)
        SELECT *, EXISTS (
          SELECT FROM information_schema.columns
          WHERE (table_schema, table_name, column_name) = (dbms, tbl, col))
        FROM owed";
    while !connection.query("SELECT FROM _rowcast.indexes_owed LIMIT 1", &[])?.is_empty() {
        connection.run_ddl(|connection| {
            for row in connection.query(next, &[])?.iter().filter(|row| row.get(3)) {
                connection.run(&index_sql(row.get(0), row.get(1), row.get(2)))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
