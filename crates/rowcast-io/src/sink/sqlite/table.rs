//! A table's definition: created, added to and relaxed as rows need.

use foldhash::HashMap;
use rowcast::schema::{Class, ColumnType, Layout, OnConflict, suffixed};
use rusqlite::Connection;

use super::database::Fault;
use super::schema::Schema;
use super::{Role, Settings, ages, column, key, quoted, rollup};
use crate::sink::classes::{ANY, Classes, bit, kind_of_column};
use crate::sink::names::{EXTRA, SOURCE, stored_names};
use crate::sink::rows::clock_of;
use crate::sink::siblings::has_kind_in_database;
use crate::sink::windows;

/// In the definition of each table that rowcast made, and so may relax.
pub(super) const MANAGED_MARK: &str = "/* rowcast */";

/// Where a field's values go.
pub(super) enum Target {
    Column(String),
    /// Into the JSON of `_extra`.
    Extra,
    /// The field has had only NULL, and has no column yet.
    Nowhere,
}

struct Column {
    name: String,
    declared: String,
    accepts: Classes,
    is_managed: bool,
    /// It is generated or a primary key, so a row that replaces another leaves it alone.
    is_fixed: bool,
}

pub(super) struct Table {
    pub name: String,
    /// By name in ASCII lower case, as SQLite compares them. Empty until the table exists.
    columns: HashMap<String, Column>,
    is_managed: bool,
    is_strict: bool,
    has_timestamp: bool,
    unique_indexes: Vec<(String, Vec<String>)>,
    /// A timestamp column that was just made, and is the table's first.
    pub to_index: Option<String>,
}

fn definition(name: &str, declared: &str) -> String {
    format!("{} {declared}", quoted(name)).trim_end().to_owned()
}

fn create(table: &str, columns: impl Iterator<Item = String>) -> String {
    format!(
        "CREATE TABLE {} ( {MANAGED_MARK}\n  {}\n)",
        quoted(table),
        columns.collect::<Vec<_>>().join(",\n  ")
    )
}

/// The statements that create a table with these declared columns, and its key. Those with no type
/// are left for their first value.
pub(super) fn create_table_sql(
    table: &str,
    columns: &[(String, ColumnType)],
    has_source: bool,
    key: Option<&[String]>,
) -> String {
    let names = stored_names(columns.iter().map(|(name, _)| name.as_str()), &[], true);
    let declared = names
        .iter()
        .zip(columns)
        .map(|(name, (_, kind))| definition(name, &kind.to_string().to_uppercase()));
    let table = super::table_name(table);
    let key = key.map(|key| format!(";\n{}", key::create_key_sql(&table, key)));
    create(&table, declared.chain(has_source.then(|| definition(SOURCE, "VARCHAR"))))
        + &key.unwrap_or_default()
}

impl Table {
    /// The table as the database has it, which may be not at all.
    pub fn read(connection: &Connection, name: &str, schema: &mut Schema) -> Result<Self, Fault> {
        let mut table = Self {
            name: name.to_owned(),
            columns: HashMap::default(),
            is_managed: true,
            is_strict: false,
            has_timestamp: false,
            unique_indexes: Vec::new(),
            to_index: None,
        };
        let Some((kind, sql)) = schema.entry(connection, name)? else { return Ok(table) };
        if kind != "table" {
            let help = format!("drop or rename the {kind}, or send the rows to another table");
            return Err(Fault::Refused(
                format!("`{name}` is not a table, but of the kind `{kind}`"),
                help,
            ));
        }
        table.is_managed = sql.contains(MANAGED_MARK);
        table.unique_indexes = key::read(connection, name)?;
        let strictness = "SELECT 1 FROM pragma_table_list(?1) WHERE strict";
        table.is_strict = sql.to_ascii_uppercase().contains("STRICT")
            && connection.prepare_cached(strictness)?.exists([name])?;
        let mut statement = connection
            .prepare_cached("SELECT name, type, pk OR hidden FROM pragma_table_xinfo(?1)")?;
        for column in statement.query_map([name], |row| <(String, String, bool)>::try_from(row))? {
            let (name, declared, is_fixed) = column?;
            let is_managed = table.is_managed && sql.contains(&definition(&name, &declared));
            table.cache_column(&name, &declared, is_managed).is_fixed = is_fixed;
        }
        Ok(table)
    }

    fn cache_column(&mut self, name: &str, declared: &str, is_managed: bool) -> &mut Column {
        let accepts = if is_managed {
            column::classes_of_managed(declared)
        } else {
            column::classes_of_foreign(declared, self.is_strict)
        };
        self.has_timestamp |= declared == "TIMESTAMP";
        let column = Column {
            name: name.to_owned(),
            declared: declared.to_owned(),
            accepts,
            is_managed,
            is_fixed: false,
        };
        self.columns.entry(name.to_ascii_lowercase()).insert_entry(column).into_mut()
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// A name for its row ids, if it is a table whose rows have [`ages`].
    pub fn row_id(&self) -> Option<&'static str> {
        ages::row_id(|name| self.columns.contains_key(name))
            .filter(|_| self.is_managed && self.has_timestamp)
    }

    fn is_full(&self, settings: &Settings) -> bool {
        let internal =
            [SOURCE, EXTRA].iter().filter(|name| self.columns.contains_key(**name)).count();
        self.columns.len() - internal >= settings.max_columns
    }

    /// Its [`Lookup`](crate::sink::siblings::Lookup).
    pub fn kinds(&self, layout: &Layout, settings: &Settings) -> Vec<Classes> {
        let kind =
            |(place, name): (usize, String)| match self.columns.get(&name.to_ascii_lowercase()) {
                _ if !self.is_managed || !has_kind_in_database(layout, place) => ANY,
                Some(column) if column.is_managed => kind_of_column(column.accepts),
                None if !self.is_full(settings) => 0,
                _ => ANY,
            };
        self.names(layout).into_iter().enumerate().map(kind).collect()
    }

    /// The names of a layout's columns here. SQLite ignores letter case, so where messages spell
    /// the names, the spelling that came first keeps its column for good.
    fn names(&self, layout: &Layout) -> Vec<String> {
        let is_spelled_by_data = layout.record_schema.sorted_after.is_some();
        let spelled = |name: &String| match self.columns.get(&name.to_ascii_lowercase()) {
            Some(other) if is_spelled_by_data && other.is_managed && other.name != *name => {
                suffixed(name, name)
            }
            _ => name.clone(),
        };
        let names: Vec<_> = layout.fields.iter().map(|field| spelled(&field.name)).collect();
        stored_names(names.iter().map(String::as_str), &[], true)
    }

    /// Gives the table the key of a layout that it has admitted. Gives what ends an insert of that.
    pub fn upsert_clause(
        &mut self,
        connection: &Connection,
        layout: &Layout,
        targets: &[Target],
        settings: &Settings,
    ) -> Result<String, Fault> {
        if layout.key.is_none() && layout.rollup.is_none() && self.unique_indexes.is_empty() {
            return Ok(String::new());
        }
        let extra = EXTRA.to_owned();
        let name = |index: usize| match &targets[index] {
            Target::Column(name) => Some(name),
            Target::Extra => Some(&extra),
            Target::Nowhere => None,
        };
        let mut filled: Vec<_> = (0..targets.len()).filter_map(name).collect();
        if let Some((rollup, key)) =
            layout.rollup.as_ref().zip(windows::WindowKey::of(layout, filled.iter().copied()))
        {
            rollup::establish(connection, &self.name, &mut self.unique_indexes, &key)?;
            return Ok(rollup::upsert(&key.columns, &filled, &rollup.merges, self.row_id()));
        }
        filled.sort();
        filled.dedup();
        let positions = layout.key.iter().flat_map(|(_, positions)| positions).flatten();
        let key: Vec<_> = positions.filter_map(|&position| name(position).cloned()).collect();
        key::establish(connection, &self.name, &mut self.unique_indexes, &key, &filled)?;
        let all =
            self.columns.values().filter(|column| !column.is_fixed).map(|column| &column.name);
        Ok(match &layout.key {
            Some((declared, _)) if !key.is_empty() => {
                let keeps_later =
                    settings.role == Role::Replay || declared.on_conflict == OnConflict::Newest;
                let clock = clock_of(layout).filter(|_| keeps_later).and_then(name);
                key::upsert(&key, declared.on_conflict, &filled, all, self.row_id(), clock)
            }
            _ => String::new(),
        })
    }

    /// Makes the table fit for rows of a layout whose fields hold values of `classes`.
    pub fn admit(
        &mut self,
        connection: &Connection,
        layout: &Layout,
        classes: &[Classes],
        settings: &Settings,
    ) -> Result<Vec<Target>, Fault> {
        let is_new = self.columns.is_empty();
        let mut added = Vec::new();
        let mut targets = Vec::new();
        for ((field, name), &classes) in layout.fields.iter().zip(self.names(layout)).zip(classes) {
            let declared = match field.declared {
                _ if self.columns.contains_key(&name.to_ascii_lowercase()) => {
                    self.widen(connection, &name, classes)?;
                    targets.push(Target::Column(name));
                    continue;
                }
                None if classes == 0 => {
                    targets.push(Target::Nowhere);
                    continue;
                }
                _ if (field.is_starred() || field.declared.is_none()) && self.is_full(settings) => {
                    targets.push(Target::Extra);
                    continue;
                }
                Some(declared) => declared.to_string().to_uppercase(),
                None => column::type_for(classes).to_owned(),
            };
            // The index on a rollup's windows starts with its time.
            let is_indexed = self.is_managed && settings.indexes && layout.rollup.is_none();
            if declared == "TIMESTAMP" && !self.has_timestamp && is_indexed {
                self.to_index = Some(name.clone());
            }
            self.cache_column(&name, &declared, self.is_managed);
            added.push(definition(&name, &declared));
            targets.push(Target::Column(name));
        }
        // SQLite has no table without a column, and a row of NULLs is still a row.
        let is_empty = self.columns.is_empty() && !layout.has_source;
        let needs_extra = is_empty || targets.iter().any(|target| matches!(target, Target::Extra));
        for name in [layout.has_source.then_some(SOURCE), needs_extra.then_some(EXTRA)]
            .into_iter()
            .flatten()
        {
            if !self.columns.contains_key(name) {
                self.cache_column(name, "VARCHAR", self.is_managed);
                added.push(definition(name, "VARCHAR"));
            }
            self.widen(connection, name, bit(Class::Text))?;
        }
        if is_new {
            connection.execute_batch(&create(&self.name, added.into_iter()))?;
        } else {
            for column in added {
                connection.execute_batch(&format!(
                    "ALTER TABLE {} ADD COLUMN {column}",
                    quoted(&self.name)
                ))?;
            }
        }
        if layout.has_source {
            targets.push(Target::Column(SOURCE.to_owned()));
        }
        Ok(targets)
    }

    /// Relaxes a column's declared type in place. Stored values are not touched.
    fn widen(
        &mut self,
        connection: &Connection,
        name: &str,
        classes: Classes,
    ) -> Result<(), Fault> {
        let column = &self.columns[&name.to_ascii_lowercase()];
        if classes & !column.accepts == 0 {
            return Ok(());
        }
        if !column.is_managed {
            let table = &self.name;
            let declared = &column.declared;
            let brought = column::described(classes & !column.accepts);
            return Err(Fault::Refused(
                format!(
                    "`{table}.{name}` is {declared}, which would change a {brought} value, and \
                     rowcast did not make it"
                ),
                format!(
                    "give the policy's column a type that suits {declared}, or send the rows to \
                     another table with --table"
                ),
            ));
        }
        let name = column.name.clone();
        let relaxed = column::type_for(column.accepts | classes);
        // With its space, a definition cannot be mistaken for the end of a name that holds quotes.
        let spaced = |declared: &str| format!(" {}", definition(&name, declared));
        // The procedure of https://sqlite.org/lang_altertable.html for changes that leave rows
        // alone.
        let version: i64 =
            connection.pragma_query_value(None, "schema_version", |row| row.get(0))?;
        connection.pragma_update(None, "writable_schema", "ON")?;
        connection.execute(
            "UPDATE sqlite_schema SET sql = replace(sql, ?1, ?2) WHERE type = 'table' AND name = \
             ?3 COLLATE NOCASE",
            [&spaced(&column.declared), &spaced(relaxed), &self.name],
        )?;
        connection.pragma_update(None, "schema_version", version + 1)?;
        connection.pragma_update(None, "writable_schema", "RESET")?;
        self.cache_column(&name, relaxed, true);
        Ok(())
    }
}
