//! PostgreSQL: a schema for each dbms. Rows, rejects and checkpoints share one transaction, and any
//! number of writers may work at once.

mod books;
mod column;
mod insert;
mod link;
mod server;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use rowcast::Reject;
use rowcast::internal::{Code, Layout, Position, RejectExt, Route};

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
}

impl Postgres {
    pub fn open(server: &Server, settings: &Settings) -> Result<Self> {
        let mut link = Link::open(server)?;
        books::make(&mut link)?;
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
        let (names, cached_fields, loads_seen, conflicts) = Default::default();
        Ok(Self {
            link,
            settings: settings.clone(),
            tables,
            names,
            cached_fields,
            loads_seen,
            conflicts,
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
        let (mut refused, mut groups) = (Vec::new(), Vec::new());
        for group in &batch.groups {
            if self.refusal(&group.route, Position::default()).is_some() {
                refused.extend(group.rows.iter().filter_map(|&(frame, position)| {
                    Some((frame, self.refusal(&group.route, position)?))
                }));
                continue;
            }
            let names = self.names_of(group);
            groups.push((
                table::names(&group.route.dbms, &group.route.table),
                Needs::of(group, &names),
                group,
                names,
            ));
        }
        groups.sort_by(|a, b| a.0.cmp(&b.0));
        // A change of definition may end the transaction, and with it the hold on each table.
        while !groups
            .iter()
            .try_fold(true, |all, (key, needs, ..)| self.ready(key, needs).map(|was| all && was))?
        {
        }
        for (key, _, group, names) in groups {
            let Insertion { refused: failed, conflicts, .. } =
                Insertion::run(&mut self.link, &self.tables[&key], (group, &batch.text), &names)?;
            self.conflicts += conflicts;
            *written.entry(key).or_default() += (group.rows.len() - failed.len()) as u64;
            refused.extend(failed.into_iter().map(|(place, cause)| {
                let (frame, position) = group.rows[place];
                let help = "change the policy or the table, and replay the rejects";
                (
                    frame,
                    Reject::made(
                        Code::RefusedRow,
                        format!("PostgreSQL cannot store the row: {cause}"),
                        help,
                        Some((position, &group.route.dbms)),
                    ),
                )
            }));
        }
        Ok(refused)
    }

    /// Holds a table, and tells whether it fitted. If not, it is made to.
    fn ready(&mut self, key: &(String, String), needs: &Needs) -> Result<bool> {
        let Some(table) = self.tables.get_mut(key) else {
            return Err(Error::fault("a table is not known"));
        };
        table.hold(&mut self.link)?;
        if table.fits(needs, &self.settings) {
            return Ok(true);
        }
        self.link.define(|link| table.fit(link, needs, &self.settings))?;
        if !table.fits(needs, &self.settings) {
            return Err(Error::new(
                format!(
                    "cannot use {}: {} does not take the changes that its rows need",
                    self.link.server,
                    table.path()
                ),
                "send the rows to another table",
            ));
        }
        self.tables.values_mut().for_each(|table| table.is_held = false);
        Ok(false)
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
