//! A table's definition: read in each transaction, and created, added to and widened as rows need.

use foldhash::HashMap;
use rowcast::schema::{Class, Layout, suffixed};

use super::column::{self, TIMESTAMP};
use super::connection::Connection;
use super::field::Binary;
use crate::model::{Error, ErrorKind, Result};
use crate::sink::classes::{Classes, EXACT_IN_DOUBLE, WIDE, bit};
use crate::sink::names::{EXTRA, SOURCE, quoted, stored_names, table_name};
use crate::sink::rows::{Cell, Group};
use crate::sink::{Role, Settings};

/// The comment on each table that rowcast made, and so may widen.
const OWN_MARK: &str = "rowcast";
const LONGEST_NAME: usize = 63;
/// PostgreSQL allows 1,600.
const MOST_COLUMNS: usize = 1500;
/// A row of so many fits a page, whatever its values.
const COLUMNS_THAT_FIT: usize = 200;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// PostgreSQL would cut a longer name, and so merge two.
fn shortened(name: &str) -> String {
    if name.len() <= LONGEST_NAME {
        return name.to_owned();
    }
    let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
    format!("{}_{hash:016x}", &name[..name.floor_char_boundary(LONGEST_NAME - 17)])
}

pub(super) fn names(dbms: &str, table: &str) -> (String, String) {
    let is_reserved = dbms.starts_with("pg_") || dbms == "information_schema";
    let schema = if is_reserved { format!("t_{dbms}").into() } else { table_name(dbms) };
    (shortened(&schema), shortened(&table_name(table)))
}

pub(super) fn column_names(layout: &Layout) -> Vec<String> {
    let stored = stored_names(layout.fields.iter().map(|field| field.name.as_str()), &[], false);
    let own = |name: &String| {
        if SYSTEM_COLUMNS.contains(&name.as_str()) { suffixed(name, name) } else { shortened(name) }
    };
    stored.iter().map(own).chain(layout.has_source.then(|| SOURCE.to_owned())).collect()
}

/// What some rows need of a column.
pub(super) struct Need {
    name: String,
    classes: Classes,
    declared: Option<Class>,
    is_starred: bool,
}

/// What a group needs of its table.
pub(super) struct Needs {
    columns: Vec<Need>,
    /// Each key that a policy has; an empty one where it has none.
    keys: Vec<Vec<String>>,
}

/// The names of a layout's key, among those of its columns.
pub(super) fn key_of(layout: &Layout, names: &[String]) -> Vec<String> {
    layout
        .key
        .iter()
        .flat_map(|(_, places)| places)
        .flatten()
        .map(|&place| names[place].clone())
        .collect()
}

impl Needs {
    /// `names` has those of each run.
    pub fn of(group: &Group, names: &[std::sync::Arc<[String]>]) -> Self {
        let (mut needs, mut places) =
            (Self { columns: Vec::new(), keys: Vec::new() }, HashMap::default());
        let (mut classes, mut cells) = (group.classes.iter(), group.cells.as_slice());
        for (run, names) in group.runs.iter().zip(names) {
            let own = cells.split_off(..run.rows * names.len()).unwrap_or_default();
            for (index, name) in names.iter().enumerate() {
                let field = run.layout.fields.get(index);
                let declared =
                    field.map_or(Some(Class::Text), |field| field.declared.map(|own| own.class));
                let mut classes =
                    field.and_then(|_| classes.next().copied()).unwrap_or(bit(Class::Text));
                let is_wide = |cell: &Cell| matches!(cell, Cell::Int(number) if number.unsigned_abs() > EXACT_IN_DOUBLE);
                if classes & bit(Class::Integer) != 0
                    && own.iter().skip(index).step_by(names.len()).any(is_wide)
                {
                    classes |= WIDE;
                }
                let is_starred =
                    declared.is_none() || field.is_some_and(|field| field.is_starred());
                let place = *places.entry(name.as_str()).or_insert_with(|| {
                    needs.columns.push(Need {
                        name: name.clone(),
                        classes: 0,
                        declared,
                        is_starred,
                    });
                    needs.columns.len() - 1
                });
                needs.columns[place].classes |= classes;
            }
            let key = key_of(&run.layout, names);
            needs.keys.extend(Some(key).filter(|key| !needs.keys.contains(key)));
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
    /// The columns that a row which replaces another leaves alone.
    pub fixed: Vec<String>,
    exists: bool,
    pub has_defaults: bool,
    /// It has no rule that could refuse a row which fits its types.
    pub takes_any_row: bool,
    pub is_own: bool,
    /// Each unique index, with its columns.
    keys: Vec<(String, Vec<String>)>,
    /// It was read in this transaction, and cannot change until that ends.
    pub is_held: bool,
}

/// A step toward a table that keeps some rows.
#[derive(Debug)]
enum Change<'n> {
    Add(&'n str, &'static str),
    Widen(&'n str, Classes),
    Key(&'n [String]),
}

fn is_same(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|name| b.contains(name))
}

pub(super) fn listed<'n>(columns: impl IntoIterator<Item = &'n String>) -> String {
    columns.into_iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

impl Table {
    pub fn new((schema, name): (String, String)) -> Self {
        Self { schema, name, ..Self::default() }
    }

    pub fn path(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.name))
    }

    fn read(&mut self, connection: &mut Connection) -> Result<()> {
        let sql = "SELECT obj_description(c.oid, 'pg_class'), \
              ARRAY(SELECT json_build_array(attname, format_type(atttypid, atttypmod), attidentity <> '' OR attgenerated <> '' OR \
                  EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey)))::text \
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped), \
              ARRAY(SELECT json_build_array(i.relname, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey)))::text \
                FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL), \
              EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atthasdef), \
              relkind = 'r' AND NOT (relhastriggers OR relhasrules OR relrowsecurity OR relispartition) AND relchecks = 0 AND \
                NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attnotnull) AND \
                NOT EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid AND i.relname !~ '^_rowcast_index_') AND \
                has_table_privilege(c.oid, 'INSERT') \
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2";
        let rows = connection.query(sql, &[&self.schema, &self.name])?;
        let texts = |index: usize| rows.iter().flat_map(move |row| row.get::<_, Vec<&str>>(index));
        let columns: Vec<(String, String, bool)> =
            texts(1).filter_map(|text| serde_json::from_str(text).ok()).collect();
        self.keys = texts(2).filter_map(|text| serde_json::from_str(text).ok()).collect();
        self.fixed = columns
            .iter()
            .filter(|(.., is_fixed)| *is_fixed)
            .map(|(name, ..)| name.clone())
            .collect();
        self.types = columns.into_iter().map(|(name, type_name, _)| (name, type_name)).collect();
        (self.exists, self.has_defaults) = (!rows.is_empty(), rows.iter().any(|row| row.get(3)));
        self.is_own = rows.first().is_none_or(|row| {
            row.get::<_, Option<&str>>(0).is_some_and(|text| text.starts_with(OWN_MARK))
        });
        self.takes_any_row = self.is_own
            && !self.has_defaults
            && rows.iter().any(|row| row.get(4))
            && self.types.len() <= COLUMNS_THAT_FIT
            && self.types.values().all(|own| Binary::of(own).is_some());
        Ok(())
    }

    /// Reads it, and keeps it from changing until the transaction ends.
    pub fn hold(&mut self, connection: &mut Connection) -> Result<()> {
        connection.begin()?;
        if !self.exists {
            self.read(connection)?;
        }
        if self.exists && !self.is_held {
            connection.undoably(|connection| {
                connection.run(&format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", self.path()))
            })?;
            self.is_held = true;
            self.read(connection)?;
        }
        Ok(())
    }

    fn changes<'n>(&self, needs: &'n Needs, settings: &Settings) -> Vec<Change<'n>> {
        let ours = [SOURCE, EXTRA].iter().filter(|name| self.types.contains_key(**name)).count();
        let (mut changes, mut width, mut needs_extra) =
            (Vec::new(), self.types.len() - ours, false);
        for Need { name, classes, declared, is_starred } in &needs.columns {
            match self.types.get(name) {
                Some(own) if self.is_own && classes & !column::kept_by(own) != 0 => {
                    changes.push(Change::Widen(name, *classes))
                }
                Some(_) => {}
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
        changes.extend(
            (needs_extra && !self.types.contains_key(EXTRA)).then_some(Change::Add(EXTRA, "jsonb")),
        );
        let has_own_key = self.keys.iter().any(|(name, _)| name.starts_with("_rowcast_key_"));
        let is_kept = |key: &&Vec<String>| {
            if key.is_empty() {
                !has_own_key
            } else {
                self.keys.iter().any(|(_, own)| is_same(own, key))
            }
        };
        changes.extend(needs.keys.iter().filter(|key| !is_kept(key)).map(|key| Change::Key(key)));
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

    /// Makes it keep these rows. No other writer of rowcast changes a definition meanwhile.
    pub fn fit(
        &mut self,
        connection: &mut Connection,
        needs: &Needs,
        settings: &Settings,
    ) -> Result<()> {
        self.read(connection)?;
        let (changes, path) = (self.changes(needs, settings), self.path());
        if !self.exists {
            if connection
                .query("SELECT FROM pg_namespace WHERE nspname = $1", &[&self.schema])?
                .is_empty()
            {
                connection.run(&format!("CREATE SCHEMA {}", quoted(&self.schema)))?;
            }
            connection
                .run(&format!("CREATE TABLE {path} (); COMMENT ON TABLE {path} IS '{OWN_MARK}'"))?;
        } else if !changes.is_empty() {
            // Before the search for wide integers, so that none comes after it.
            connection.run(&format!("LOCK TABLE {path}"))?;
        }
        let (mut steps, mut keys, mut timestamp) = (Vec::new(), Vec::new(), None);
        for change in changes {
            match change {
                Change::Add(name, type_name) => {
                    timestamp = timestamp.or((type_name == TIMESTAMP).then_some(name));
                    steps.push(format!("ADD COLUMN {} {type_name}", quoted(name)));
                }
                Change::Widen(name, classes) => {
                    steps.push(self.widening(connection, name, classes)?)
                }
                Change::Key(key) => keys.push(key),
            }
        }
        if !steps.is_empty() {
            connection.run(&format!("ALTER TABLE {path} {}", steps.join(", ")))?;
        }
        let is_first =
            settings.indexes && self.is_own && self.types.values().all(|own| own != TIMESTAMP);
        if let Some(name) = timestamp.filter(|_| is_first) {
            // Sorting once is far quicker than keeping order.
            match settings.role {
                Role::Load => connection
                    .query(
                        "INSERT INTO _rowcast.indexes_owed VALUES ($1, $2, $3)",
                        &[&self.schema, &self.name, &name],
                    )
                    .map(drop)?,
                _ => connection.run(&index_sql(&self.schema, &self.name, name))?,
            }
        }
        keys.into_iter().try_for_each(|key| self.add_key(connection, key, needs))?;
        self.read(connection)
    }

    fn widening(
        &self,
        connection: &mut Connection,
        name: &str,
        classes: Classes,
    ) -> Result<String> {
        let (old, column) = (&self.types[name], quoted(name));
        let mut held = column::kept_by(old);
        let sql = format!(
            "SELECT FROM {} WHERE {column} NOT BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE} LIMIT 1",
            self.path()
        );
        if old == "bigint" && connection.query(&sql, &[])?.is_empty() {
            held &= !WIDE;
        }
        let new = column::type_for(held | classes);
        Ok(format!("ALTER COLUMN {column} TYPE {new} USING {}::{new}", column::as_text(name, old)))
    }

    fn add_key(
        &mut self,
        connection: &mut Connection,
        key: &[String],
        needs: &Needs,
    ) -> Result<()> {
        let (path, own) = (self.path(), shortened(&format!("_rowcast_key_{}", self.name)));
        let refusal = |(message, help): (String, String)| {
            Error::unusable(&connection.server, &message)
                .with_help(help)
                .with_kind(ErrorKind::Refused)
        };
        let is_filled = |column: &String| needs.columns.iter().any(|need| need.name == *column);
        let in_the_way = self.keys.iter().find(|(name, columns)| {
            name.starts_with("_rowcast_key_") || columns.iter().all(is_filled)
        });
        if let Some((name, columns)) = in_the_way {
            let index = format!("{}.{}", quoted(&self.schema), quoted(name));
            return Err(refusal(crate::sink::sqlite::other_key(&path, (&index, columns), key)));
        }
        let repeats = refusal(crate::sink::sqlite::repeats(&path, key));
        match connection.client.batch_execute(&format!(
            "CREATE UNIQUE INDEX {} ON {path} ({})",
            quoted(&own),
            listed(key)
        )) {
            Err(error) if error.code() == Some(&postgres::error::SqlState::UNIQUE_VIOLATION) => {
                Err(repeats)
            }
            other => other
                .map(|()| self.keys.push((own, key.to_vec())))
                .map_err(|error| connection.server.failure(&error)),
        }
    }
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
    let next = "WITH owed AS (DELETE FROM _rowcast.indexes_owed WHERE ctid = (SELECT ctid FROM _rowcast.indexes_owed LIMIT 1) RETURNING *) \
                SELECT *, EXISTS (SELECT FROM information_schema.columns WHERE (table_schema, table_name, column_name) = (dbms, tbl, col)) FROM owed";
    while !connection.query("SELECT FROM _rowcast.indexes_owed LIMIT 1", &[])?.is_empty() {
        connection.define(|connection| {
            let owed = connection.query(next, &[])?;
            owed.iter()
                .filter(|row| row.get(3))
                .try_for_each(|row| connection.run(&index_sql(row.get(0), row.get(1), row.get(2))))
        })?;
    }
    Ok(())
}
