//! PostgreSQL: a schema for each dbms. Rows, rejects and checkpoints share one transaction, and any
//! number of writers may work at once.

mod ages;
mod catalog;
pub(crate) mod chart;
mod column;
mod connection;
#[cfg(test)]
mod contract;
mod field;
mod holdings;
mod insert;
mod keyless;
mod pending;
#[cfg(feature = "live")]
pub(crate) mod presence;
#[cfg(feature = "live")]
pub(crate) mod prune;
pub(crate) mod query;
mod rollup;
mod rounding;
mod schema;
mod security;
mod server;
mod settings;
mod table;
mod width;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rowcast::schema::Layout;

pub(crate) use server::Server;
pub(crate) use table::names;

use super::catalog::Catalog;
use super::rows::{Group, RowEncoder, Rows};
use super::{AnyEncoder, Batch, Recovered, Refusal, Role, Settings, Sink, Traits};
use crate::model::{
    Chunk, ChunkSize, Commit, Conflicts, Error, ErrorKind, Result, TableName, Tally,
};
use crate::system::failpoint;
use connection::Connection;
use insert::{Insertion, Purpose};
use table::{Needs, Table};

/// The fields of all layouts whose names are kept.
const CACHED_FIELDS: usize = 100_000;

/// How finely it is known when rows were stored.
const MARK_INTERVAL: Duration = Duration::from_secs(1);

type Names = Arc<[String]>;

/// A group on its way into its table.
struct Bound<'g> {
    key: TableName,
    source: &'g Group,
    /// In its place, if it has values for siblings.
    by_kind: Option<Group>,
    /// That of the table which the rest is for. `None` before that is read.
    version: Option<u64>,
    /// Those of each run's columns.
    names: Vec<Names>,
    needs: Needs,
}

impl<'g> Bound<'g> {
    fn new(source: &'g Group) -> Self {
        let key = names(&source.route.dbms, &source.route.table);
        Self {
            key,
            source,
            by_kind: None,
            version: None,
            names: Vec::new(),
            needs: Needs::default(),
        }
    }

    fn group(&self) -> &Group {
        self.by_kind.as_ref().unwrap_or(self.source)
    }

    fn all_admitted(batch: &'g Batch) -> Result<Vec<Self>> {
        let groups = batch.rows::<Rows>()?.groups.iter();
        Ok(groups.filter(|group| batch.admitted[group.table]).map(Self::new).collect())
    }
}

#[derive(PartialEq, Eq)]
enum Fit {
    Locked,
    /// It was changed to fit, and is no longer locked.
    Changed,
    Refused(String),
}

pub(crate) struct Postgres {
    connection: Connection,
    settings: Settings,
    /// They are locked in this order.
    tables: BTreeMap<TableName, Table>,
    /// By the layout's address, which is its alone while the layout is held here.
    names: HashMap<usize, (Arc<Layout>, Names)>,
    cached_fields: usize,
    /// What keys have done since the last commit.
    conflicts: Tally,
    /// The tables that it has said it fills with no key.
    keyless: HashSet<TableName>,
    /// Why, for each change that has failed in this batch.
    failed_changes: HashMap<String, String>,
    /// The rows of this batch that are not stored.
    refusals: Vec<Refusal>,
    /// Those that a key has dropped, if rollups follow them.
    dropped: Option<HashSet<u32>>,
    last_mark: Instant,
}

impl Postgres {
    pub fn open(server: &Server, settings: &Settings) -> Result<Self> {
        let mut connection = Connection::open(server)?;
        schema::make(&mut connection)?;
        connection.is_unattended = matches!(settings.role, Role::Service | Role::Replay);
        if settings.role == Role::Service {
            // A service that is paused must not keep the others waiting for long.
            connection
                .run("SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'")?;
            keyless::enter(&mut connection)?;
        }
        let sole_replay = "SELECT WHERE pg_try_advisory_lock(hashtext('rowcast'), 1)";
        if settings.role == Role::Replay && connection.query(sole_replay, &[])?.is_empty() {
            let message = format!("another rowcast is replaying the rejects of {server}");
            return Err(Error::new(message, "wait for that one to end"));
        }
        Ok(Self {
            connection,
            settings: settings.clone(),
            tables: BTreeMap::new(),
            names: HashMap::default(),
            cached_fields: 0,
            conflicts: Tally::default(),
            keyless: HashSet::default(),
            failed_changes: HashMap::default(),
            refusals: Vec::new(),
            dropped: None,
            last_mark: Instant::now(),
        })
    }

    /// The names of the columns of each run.
    fn names_of(&mut self, table: &TableName, group: &Group) -> Vec<Names> {
        if self.cached_fields > CACHED_FIELDS {
            self.names = HashMap::default();
            self.cached_fields = 0;
        }
        let mut names = |layout: &Arc<Layout>| {
            let (_, names) = self.names.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
                self.cached_fields += layout.fields.len() + 1;
                (Arc::clone(layout), table::column_names(layout).into())
            });
            Arc::clone(names)
        };
        let types = &self.tables[table].types;
        let is_numeric =
            |name: &str| types.get(name).is_some_and(|type_name| type_name == "numeric");
        group
            .each_run()
            .map(|(run, cells, _)| width::fitted(names(&run.layout), run, cells, is_numeric))
            .collect()
    }

    /// Works out what a group needs of its table, as that was last read.
    fn bind(&mut self, bound: &mut Bound<'_>, text: &[u8]) {
        let table = self.tables.get_mut(&bound.key);
        let Some(table) = table.filter(|table| bound.version != Some(table.version)) else {
            return;
        };
        bound.version = Some(table.version);
        bound.by_kind = table.by_kind(bound.source, text, &self.settings);
        bound.names = self.names_of(&bound.key, bound.group());
        bound.needs = Needs::of(bound.group(), &bound.names);
    }

    fn store(&mut self, bound: &mut Bound<'_>, text: &[u8]) -> Result<()> {
        let mut fit = Fit::Changed;
        while fit == Fit::Changed {
            fit = self.prepare_table(bound, text)?;
        }
        let Bound { key, names, .. } = &*bound;
        let group = bound.group();
        let failed = match fit {
            // A column that is sent for one row would be NULL, and not its default, in the others.
            Fit::Locked if self.tables[key].has_defaults && group.runs.len() > 1 => {
                return self.store_in_parts(group, usize::MAX, text);
            }
            Fit::Refused(_) if group.rows.len() > 1 => return self.store_in_parts(group, 1, text),
            Fit::Refused(cause) => vec![(0, cause)],
            _ => {
                let table = &self.tables[key];
                let is_replay = self.settings.role == Role::Replay;
                let purpose = Purpose { is_replay, notes_dropped: self.dropped.is_some() };
                let Insertion { conflicts, refused, dropped, .. } =
                    Insertion::run(&mut self.connection, table, group, text, names, purpose)?;
                if let Some(all) = &mut self.dropped {
                    all.extend(dropped.into_iter().map(|place| group.rows[place]));
                }
                self.conflicts.count_conflicts(key, conflicts);
                if bound.needs.has_keyless_rows() {
                    self.note_keyless(key)?;
                }
                refused
            }
        };
        let (schema, table) = key;
        self.refusals.extend(failed.into_iter().map(|(place, cause)| Refusal {
            row: group.rows[place],
            cause: format!("PostgreSQL cannot store the row in `{schema}.{table}`: {cause}"),
            help: "change the policy or the table, and replay the rejects".to_owned(),
        }));
        Ok(())
    }

    fn note_keyless(&mut self, table: &TableName) -> Result<()> {
        if self.settings.role == Role::Service && !self.keyless.contains(table) {
            keyless::note(&mut self.connection, table)?;
            self.keyless.insert(table.clone());
        }
        Ok(())
    }

    fn store_in_parts(&mut self, group: &Group, most_rows: usize, text: &[u8]) -> Result<()> {
        for part in group.parts(most_rows, text) {
            self.store(&mut Bound::new(&part), text)?;
        }
        Ok(())
    }

    /// Locks a table, and makes it fit.
    fn prepare_table(&mut self, bound: &mut Bound<'_>, text: &[u8]) -> Result<Fit> {
        let table =
            self.tables.entry(bound.key.clone()).or_insert_with(|| Table::new(bound.key.clone()));
        let locked = table.lock(&mut self.connection);
        self.bind(bound, text);
        let Bound { key, needs, source, .. } = &*bound;
        let Self { connection, settings, tables, failed_changes, .. } = self;
        let table = tables.get_mut(key).ok_or_else(|| Error::bug("a table is not known"))?;
        if locked.is_ok() && table.fits(needs, settings) {
            return Ok(Fit::Locked);
        }
        let attempt = table.attempt(needs, settings);
        if let Some(cause) = failed_changes.get(&attempt) {
            return Ok(Fit::Refused(cause.clone()));
        }
        let mut is_current = true;
        let fit = |connection: &mut Connection| {
            table.fit(connection, needs, settings).map(|has_fitted| is_current = has_fitted)
        };
        let changed = locked.and_then(|()| connection.run_ddl(fit));
        let path = table.path();
        let fits = table.fits(needs, settings);
        if changed.is_ok() && is_current {
            table.tell_of_siblings(&source.route);
        }
        release(tables);
        let (cause, help) = match &changed {
            Ok(()) if fits || !is_current => return Ok(Fit::Changed),
            Ok(()) => ("it does not take new columns", None),
            Err(error) if error.kind() == ErrorKind::Refused => (error.detail(), error.help()),
            Err(_) => return changed.map(|()| Fit::Changed),
        };
        if !connection.is_unattended {
            let detail = format!("{path} cannot be made to fit its rows: {cause}");
            let error = Error::unusable(&connection.server, &detail);
            let help = help.unwrap_or(server::CHANGE_TABLE);
            return Err(error.with_help(help).with_kind(ErrorKind::Refused));
        }
        Ok(Fit::Refused(failed_changes.entry(attempt).or_insert(cause.to_owned()).clone()))
    }
}

/// Notes that the transaction which locked them has ended.
fn release(tables: &mut BTreeMap<TableName, Table>) {
    for table in tables.values_mut() {
        table.is_locked = false;
    }
}

impl Sink for Postgres {
    fn catalog(&mut self) -> Option<&mut dyn Catalog> {
        Some(&mut self.connection)
    }

    fn recover(&mut self) -> Result<Recovered> {
        let sql = "SELECT nspname::text, relname::text FROM pg_class c \
                   JOIN pg_namespace n ON n.oid = relnamespace \
                   JOIN pg_description d ON (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0) \
                   WHERE description LIKE 'rowcast%'";
        let mut recovered = Recovered::default();
        for row in self.connection.query(sql, &[])? {
            recovered.tables.entry(row.get(0)).or_default().insert(row.get(1));
        }
        Ok(recovered)
    }

    fn expect(&mut self, table: &TableName, has_key: bool) -> Result<()> {
        if has_key {
            keyless::refuse_key(&mut self.connection, table)
        } else {
            self.note_keyless(table)
        }
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(RowEncoder::default())
    }

    fn write(&mut self, batch: Batch, _: &Chunk) -> Result<Vec<Refusal>> {
        self.failed_changes.clear();
        let Rows { text, leaders, .. } = batch.rows()?;
        self.dropped = (!leaders.is_empty()).then(HashSet::default);
        let mut groups = Bound::all_admitted(&batch)?;
        groups.sort_by(|a, b| a.key.cmp(&b.key));
        // Once it has new rows, nothing would show that it was emptied.
        for bound in groups.iter().filter(|bound| !self.tables.contains_key(&bound.key)) {
            holdings::release_if_empty(&mut self.connection, &bound.key)?;
        }
        // A change of definition may end the transaction, and with it the lock on each table.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for bound in &mut groups {
                has_changed |= self.prepare_table(bound, text)? == Fit::Changed;
            }
        }
        groups.sort_by_key(|bound| bound.source.is_rollup());
        if groups.last().is_some_and(|bound| bound.source.is_rollup()) {
            rollup::take_turn(&mut self.connection, self.settings.role)?;
        }
        for bound in &mut groups {
            let Some(kept) =
                self.dropped.as_ref().and_then(|dropped| bound.source.followers(leaders, dropped))
            else {
                self.store(bound, text)?;
                continue;
            };
            let merged = (bound.source.rows.len() - kept.rows.len()) as u64;
            self.conflicts
                .count_conflicts(&bound.key, Conflicts { merged, ..Conflicts::default() });
            if !kept.rows.is_empty() {
                self.store(&mut Bound::new(&kept), text)?;
            }
        }
        self.connection.send_pending(false)?;
        Ok(std::mem::take(&mut self.refusals))
    }

    fn commit(&mut self, _: &Commit, tally: &mut Tally) -> Result<()> {
        failpoint::step(|| self.connection.commit())?;
        release(&mut self.tables);
        tally.add(&std::mem::take(&mut self.conflicts));
        if self.last_mark.elapsed() >= MARK_INTERVAL {
            self.last_mark = Instant::now();
            // The commit is made, and a failure here would only have its rows count as younger.
            _ = ages::mark(&mut self.connection).or_else(|_| self.connection.run("ROLLBACK"));
        }
        Ok(())
    }

    /// If the batch needs another definition: other writers may be waiting for that table.
    fn must_commit_before(&mut self, batch: &Batch) -> Result<bool> {
        if !self.connection.has_changes {
            return Ok(false);
        }
        for mut bound in Bound::all_admitted(batch)? {
            self.bind(&mut bound, &batch.rows::<Rows>()?.text);
            if !self
                .tables
                .get(&bound.key)
                .is_some_and(|table| table.fits(&bound.needs, &self.settings))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn traits(&self) -> Traits {
        // Each table of a chunk may be a COPY, and more is mapped while one is sent.
        let chunk_size = ChunkSize::Times(4);
        Traits {
            chunk_size,
            is_shared: true,
            may_commit_early: true,
            keeps_keys: true,
            table_name: names,
            ..Traits::default()
        }
    }

    fn close(&mut self, is_done: bool) -> Result<()> {
        ages::mark(&mut self.connection)?;
        if is_done { table::build_indexes(&mut self.connection) } else { Ok(()) }
    }
}
