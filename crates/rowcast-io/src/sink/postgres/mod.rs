//! PostgreSQL: a schema for each dbms. Rows, rejects and checkpoints share one transaction, and any
//! number of writers may work at once.

mod books;
mod column;
mod field;
mod insert;
mod link;
mod rounding;
mod server;
mod table;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use rowcast::schema::{Layout, Route};
use rowcast::{Code, Position, Reject};

pub use server::Server;

use super::sqlite::{Batch, Group};
use super::writer::{Role, Settings, Written, too_many};
use crate::error::{Error, Result};
use insert::Insertion;
use link::Link;
use table::{Needs, Table};

/// The fields of all layouts whose names are kept.
const CACHED_FIELDS: usize = 100_000;

type Names = Arc<[String]>;

/// A group on its way into its table.
struct Load<'g> {
    key: (String, String),
    group: &'g Group,
    /// Those of each run's columns.
    names: Vec<Names>,
    needs: Needs,
}

struct Writing<'w> {
    text: &'w [u8],
    written: &'w mut Written,
    refused: Vec<(u32, Reject)>,
}

#[derive(PartialEq, Eq)]
enum Fit {
    Kept,
    /// It was changed to fit, and is no longer held.
    Changed,
    Refused(String),
}

pub(crate) struct Postgres {
    link: Link,
    settings: Settings,
    /// By schema and name. They are locked in this order.
    tables: BTreeMap<(String, String), Table>,
    /// By the layout's address, which is its alone while the layout is held here.
    names: HashMap<usize, (Arc<Layout>, Names)>,
    cached_fields: usize,
    /// The loads that were changed before this transaction have been read.
    loads_seen: i64,
    conflicts: u64,
    /// Why, for each change that has failed in this batch.
    failed_changes: HashMap<String, String>,
}

impl Postgres {
    pub fn open(server: &Server, settings: &Settings) -> Result<Self> {
        let mut link = Link::open(server)?;
        books::make(&mut link)?;
        link.is_unattended = matches!(settings.role, Role::Service | Role::Replay);
        match settings.role {
            // A service that is paused must not keep the others waiting for long.
            Role::Service => link
                .run("SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'")?,
            Role::Replay
                if link
                    .query("SELECT WHERE pg_try_advisory_lock(hashtext('rowcast'), 1)", &[])?
                    .is_empty() =>
            {
                return Err(Error::new(
                    format!("another rowcast is replaying the rejects of {server}"),
                    "wait for that one to end",
                ));
            }
            _ => {}
        }
        let sql = "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                   JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0) WHERE description LIKE 'rowcast%'";
        let own = link.query(sql, &[])?.into_iter().map(|row| (row.get(0), row.get(1)));
        let tables =
            own.map(|names: (String, String)| (names.clone(), Table::new(names))).collect();
        let (names, cached_fields, loads_seen, conflicts, failed_changes) = Default::default();
        Ok(Self {
            link,
            settings: settings.clone(),
            tables,
            names,
            cached_fields,
            loads_seen,
            conflicts,
            failed_changes,
        })
    }

    /// Why a table cannot be made; `None` if it is there or can be.
    pub fn refusal(&mut self, route: &Route, position: Position) -> Option<Reject> {
        let (names, Settings { max_databases, max_tables, .. }) =
            (table::names(&route.dbms, &route.table), &self.settings);
        if self.tables.contains_key(&names) {
            return None;
        }
        let schemas: foldhash::HashSet<_> = self.tables.keys().map(|(schema, _)| schema).collect();
        if !schemas.contains(&names.0) && schemas.len() >= *max_databases {
            return Some(too_many("databases", *max_databases, route, position));
        } else if self.tables.len() >= *max_tables {
            return Some(too_many("tables", *max_tables, route, position));
        }
        self.tables.insert(names.clone(), Table::new(names));
        None
    }

    /// The names of the columns of each run.
    fn names_of(&mut self, group: &Group) -> Vec<Names> {
        if self.cached_fields > CACHED_FIELDS {
            (self.names, self.cached_fields) = Default::default();
        }
        let names = |layout: &Arc<Layout>| {
            let (_, names) = self.names.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
                self.cached_fields += layout.fields.len() + 1;
                (Arc::clone(layout), table::column_names(layout).into())
            });
            Arc::clone(names)
        };
        group.runs.iter().map(|run| &run.layout).map(names).collect()
    }

    /// Whether a batch is known to need another definition, which is best made between commits.
    pub fn would_define(&mut self, batch: &Batch) -> bool {
        self.link.has_changes
            && batch.groups.iter().any(|group| {
                let needs = Needs::of(group, &self.names_of(group));
                let table = self.tables.get(&table::names(&group.route.dbms, &group.route.table));
                table.map_or(self.tables.len() < self.settings.max_tables, |table| {
                    !table.fits(&needs, &self.settings)
                })
            })
    }

    /// Writes a batch. Gives the rejects with their frames.
    pub fn write(&mut self, batch: &Batch, written: &mut Written) -> Result<Vec<(u32, Reject)>> {
        let (mut writing, mut groups) =
            (Writing { text: &batch.text, written, refused: Vec::new() }, Vec::new());
        self.failed_changes.clear();
        for group in &batch.groups {
            if self.refusal(&group.route, Position::default()).is_none() {
                groups.push(self.load_of(group));
                continue;
            }
            let refusal = |&(frame, position)| Some((frame, self.refusal(&group.route, position)?));
            writing.refused.extend(group.rows.iter().filter_map(refusal));
        }
        groups.sort_by(|a, b| a.key.cmp(&b.key));
        // A change of definition may end the transaction, and with it the hold on each table.
        while !groups
            .iter()
            .try_fold(true, |all, own| Ok::<_, Error>(self.ready(own)? != Fit::Changed && all))?
        {
        }
        groups.iter().try_for_each(|own| self.store(own, &mut writing))?;
        self.link.send_waiting(false).map(|()| writing.refused)
    }

    fn load_of<'g>(&mut self, group: &'g Group) -> Load<'g> {
        let (key, names) =
            (table::names(&group.route.dbms, &group.route.table), self.names_of(group));
        Load { key, needs: Needs::of(group, &names), group, names }
    }

    fn store(&mut self, load: &Load<'_>, writing: &mut Writing<'_>) -> Result<()> {
        let (Load { key, group, names, .. }, mut fit) = (load, Fit::Changed);
        while fit == Fit::Changed {
            fit = self.ready(load)?;
        }
        let failed = match fit {
            // A column that is sent for one row would be NULL, and not its default, in the others.
            Fit::Kept if self.tables[key].has_defaults && group.runs.len() > 1 => {
                return group
                    .parts(usize::MAX)
                    .try_for_each(|part| self.store_part(&part, writing));
            }
            Fit::Refused(_) if group.rows.len() > 1 => {
                return group.parts(1).try_for_each(|part| self.store_part(&part, writing));
            }
            Fit::Refused(cause) => vec![(0, cause)],
            _ => {
                let done = Insertion::run(
                    &mut self.link,
                    &self.tables[key],
                    (group, writing.text),
                    names,
                )?;
                self.conflicts += done.conflicts;
                done.refused
            }
        };
        *writing.written.entry(key.clone()).or_default() +=
            (group.rows.len() - failed.len()) as u64;
        for (place, cause) in failed {
            let ((frame, position), help) =
                (group.rows[place], "change the policy or the table, and replay the rejects");
            let message =
                format!("PostgreSQL cannot store the row in `{}.{}`: {cause}", key.0, key.1);
            let reject =
                Reject::new(Code::RefusedRow, message, help).of_row(position, &group.route.dbms);
            writing.refused.push((frame, reject));
        }
        Ok(())
    }

    fn store_part(&mut self, part: &Group, writing: &mut Writing<'_>) -> Result<()> {
        let load = self.load_of(part);
        self.store(&load, writing)
    }

    /// Holds a table, and makes it fit.
    fn ready(&mut self, Load { key, needs, .. }: &Load<'_>) -> Result<Fit> {
        let Self { link, settings, tables, failed_changes, .. } = self;
        let table = tables.get_mut(key).ok_or_else(|| Error::fault("a table is not known"))?;
        let held = table.hold(link);
        if held.is_ok() && table.fits(needs, settings) {
            return Ok(Fit::Kept);
        }
        let (attempt, server) =
            (table.attempt(needs, settings), format!("cannot use {}: ", link.server));
        if let Some(cause) = failed_changes.get(&attempt) {
            return Ok(Fit::Refused(cause.clone()));
        }
        let changed = held.and_then(|()| link.define(|link| table.fit(link, needs, settings)));
        let (path, fits) = (table.path(), table.fits(needs, settings));
        tables.values_mut().for_each(|table| table.is_held = false);
        let (cause, help) = match &changed {
            Ok(()) if fits => return Ok(Fit::Changed),
            Ok(()) => ("it does not take new columns".to_owned(), None),
            Err(error) if error.is_of_rows => {
                (error.to_string().replace(&server, ""), error.help())
            }
            Err(_) => return changed.map(|()| Fit::Changed),
        };
        if !link.is_unattended {
            let help = help.filter(|help| !help.contains("server's log"));
            let help = help.unwrap_or(
                "change the table, declare the column's type in the policy, or pass --table",
            );
            return Err(Error::new(
                format!("{server}{path} cannot be made to fit its rows: {cause}"),
                help,
            ));
        }
        Ok(Fit::Refused(failed_changes.entry(attempt).or_insert(cause).clone()))
    }

    /// Gives the number of rows that met their key.
    pub fn commit(&mut self) -> Result<u64> {
        self.link.commit()?;
        self.tables.values_mut().for_each(|table| table.is_held = false);
        Ok(std::mem::take(&mut self.conflicts))
    }

    pub fn build_indexes(&mut self) -> Result<()> {
        table::build_indexes(&mut self.link)
    }
}
