//! The SQLite sink: a pool of connections to a folder's databases, which commit one by one.

use foldhash::{HashMap, HashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::database::{Database, table_names};
use super::{LocalCatalog, database_names, database_path, quoted, records, upgrade};
use crate::model::{Chunk, ChunkSize, Commit, DatabaseRecords, Holding, Result, Tally};
use crate::sink::catalog::Catalog;
use crate::sink::names::database_name;
use crate::sink::rows::{Group, RowEncoder, Rows};
use crate::sink::{AnyEncoder, Backlog, Batch, Recovered, Refusal, Role, Settings, Sink, Traits};
use crate::system::{cores, failpoint, in_parallel};

/// Each takes up to three file descriptors. Rows for the others wait for the next commit.
const OPEN_DATABASES: usize = 48;
/// Each holds a sort in memory.
const INDEXING_THREADS: usize = 4;
const WAITING_BYTES: usize = 16 << 20;

pub(crate) struct Sqlite {
    folder: PathBuf,
    settings: Settings,
    /// Before the catalog, so that they are closed while that holds the lock.
    databases: BTreeMap<String, Pooled>,
    catalog: LocalCatalog,
    open: usize,
    waiting_bytes: usize,
    /// Nothing was written since the last commit.
    has_committed: bool,
    /// Those of all databases, by their load.
    holdings: HashMap<String, Vec<Holding>>,
}

/// A database, open or not.
struct Pooled {
    path: PathBuf,
    role: Role,
    connection: Option<Database>,
    owes_indexes: bool,
    /// Each is a batch, and the place of one of its groups.
    waiting: Vec<(Arc<Rows>, usize)>,
    /// A batch whose rollups follow keys, and the rows of it that those have dropped.
    dropped: (Weak<Rows>, HashSet<u32>),
    /// For its next commit.
    holdings: Vec<Holding>,
}

impl Pooled {
    fn new(path: PathBuf, role: Role, owes_indexes: bool) -> Self {
        Self {
            path,
            role,
            connection: None,
            owes_indexes,
            waiting: Vec::new(),
            dropped: Default::default(),
            holdings: Vec::new(),
        }
    }

    fn connect(&mut self) -> Result<&mut Database> {
        Ok(match &mut self.connection {
            Some(open) => open,
            none if self.role == Role::Load => none.insert(Database::open_for_load(&self.path)?),
            none => none.insert(Database::open(&self.path)?),
        })
    }

    /// Inserts the rows that wait. Gives those of the last group that its table refuses.
    fn insert_waiting(&mut self, settings: &Settings) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        for (rows, group) in self.waiting.clone() {
            let group = &rows.groups[group];
            if rows.leaders.is_empty() {
                refusals = self.insert(group, &rows.text, settings)?;
                continue;
            } else if !Weak::ptr_eq(&self.dropped.0, &Arc::downgrade(&rows)) {
                self.dropped = (Arc::downgrade(&rows), HashSet::default());
            }
            refusals.clear();
            if group.is_rollup() {
                let followers = group.followers(&rows.leaders, &self.dropped.1);
                let kept = followers.as_ref().unwrap_or(group);
                self.connect()?.conflicts_of(group).merged +=
                    (group.rows.len() - kept.rows.len()) as u64;
                if !kept.rows.is_empty() {
                    refusals = self.insert(kept, &rows.text, settings)?;
                }
                continue;
            }
            // Only one at a time do they show which its key drops.
            for single in group.parts(1, &rows.text) {
                let before = self.connect()?.conflicts_of(group).dropped;
                refusals.extend(self.insert(&single, &rows.text, settings)?);
                if self.connect()?.conflicts_of(group).dropped > before {
                    self.dropped.1.extend(single.rows);
                }
            }
        }
        Ok(refusals)
    }

    fn insert(&mut self, group: &Group, text: &[u8], settings: &Settings) -> Result<Vec<Refusal>> {
        if matches!(settings.role, Role::Service | Role::Replay) {
            return self.connect()?.insert_what_fits(group, text, settings);
        }
        self.owes_indexes |= self.connect()?.insert(group, text, settings)?;
        Ok(Vec::new())
    }
}

impl Sqlite {
    pub fn open(folder: &Path, settings: &Settings) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            settings: settings.clone(),
            databases: BTreeMap::new(),
            catalog: LocalCatalog::open(folder, settings.role, ".", None)?,
            open: 0,
            waiting_bytes: 0,
            has_committed: false,
            holdings: HashMap::default(),
        })
    }

    fn pooled(&mut self, name: String) -> &mut Pooled {
        self.databases.entry(name).or_insert_with_key(|name| {
            Pooled::new(database_path(&self.folder, name), self.settings.role, false)
        })
    }
}

impl Sink for Sqlite {
    fn catalog(&mut self) -> Option<&mut dyn Catalog> {
        Some(&mut self.catalog)
    }

    fn recover(&mut self) -> Result<Recovered> {
        let mut tables = BTreeMap::new();
        let mut all = DatabaseRecords::default();
        for name in database_names(&self.folder)? {
            let path = database_path(&self.folder, &name);
            let Some(mut database) = Database::inspect(&path)? else { continue };
            database.upgrade(|connection| upgrade::database(connection, &name))?;
            for mut holding in holdings_in(&mut database)? {
                holding.table.0.clone_from(&name);
                self.holdings.entry(holding.load.clone()).or_default().push(holding);
            }
            database.with(|connection| records::read(connection, &name, &mut all))?;
            let names = database.with(table_names)?;
            tables
                .insert(name.clone(), names.iter().map(|name| name.to_ascii_lowercase()).collect());
            // A killed load may have left it so.
            if database.has_rollback_journal()? {
                database.use_wal()?;
            }
            self.databases
                .insert(name, Pooled::new(path, self.settings.role, database.owes_indexes()?));
        }
        Ok(Recovered { tables, databases: Some(all) })
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(RowEncoder::default())
    }

    fn write(&mut self, batch: Batch, _: &Chunk) -> Result<Vec<Refusal>> {
        if std::mem::take(&mut self.has_committed) {
            self.databases
                .values_mut()
                .flat_map(|pooled| &mut pooled.connection)
                .try_for_each(Database::share)?;
        }
        let (rows, admitted) = batch.into_parts::<Rows>()?;
        let rows = Arc::new(rows);
        let settings = self.settings.clone();
        let mut refusals = Vec::new();
        for (index, group) in
            rows.groups.iter().enumerate().filter(|(_, group)| admitted[group.table])
        {
            let has_room = self.open < OPEN_DATABASES;
            let pooled = self.pooled(database_name(&group.route.dbms).into_owned());
            let is_open = pooled.connection.is_some();
            pooled.waiting.push((Arc::clone(&rows), index));
            if is_open || has_room {
                refusals.extend(pooled.insert_waiting(&settings)?);
                pooled.waiting.clear();
                self.open += usize::from(!is_open);
            } else if matches!(settings.role, Role::Service | Role::Replay) {
                // Which rows it refuses must be known now, so they are tried, and rolled back.
                refusals.extend(pooled.insert_waiting(&settings)?);
                pooled.connection = None;
            }
        }
        if Arc::strong_count(&rows) > 1 {
            self.waiting_bytes += rows.bytes();
        }
        Ok(refusals)
    }

    fn commit(&mut self, commit: &Commit, tally: &mut Tally) -> Result<()> {
        self.waiting_bytes = 0;
        self.has_committed = true;
        for (name, pooled) in &mut self.databases {
            let Some(part) = commit.databases.get(name) else { continue };
            let stays_open = pooled.connection.is_some();
            pooled.insert_waiting(&self.settings)?;
            pooled.waiting.clear();
            let holdings = std::mem::take(&mut pooled.holdings);
            let database = pooled.connect()?;
            database.change(|connection| {
                holdings.iter().try_for_each(|holding| records::hold(connection, holding))?;
                records::write(connection, part)
            })?;
            failpoint::step(|| database.commit())?;
            for (table, conflicts) in database.conflicts.drain() {
                tally.count_conflicts(&(name.clone(), table), conflicts);
            }
            pooled.connection.take_if(|_| !stays_open);
        }
        self.catalog.commit_last()
    }

    fn hold(&mut self, holding: &Holding) -> Result<()> {
        self.pooled(holding.table.0.clone()).holdings.push(holding.clone());
        self.holdings.entry(holding.load.clone()).or_default().push(holding.clone());
        Ok(())
    }

    fn holdings(&mut self, load: &str) -> Result<Vec<Holding>> {
        Ok(self.holdings.get(load).cloned().unwrap_or_default())
    }

    fn traits(&self) -> Traits {
        Traits { keeps_keys: true, chunk_size: ChunkSize::Times(2), ..Traits::default() }
    }

    fn backlog(&self) -> Backlog {
        if self.waiting_bytes > WAITING_BYTES { Backlog::Due } else { Backlog::Cheap }
    }

    fn close(&mut self, is_done: bool) -> Result<()> {
        let mut owing = Vec::new();
        for mut pooled in std::mem::take(&mut self.databases).into_values() {
            let builds_indexes = is_done && pooled.owes_indexes;
            if pooled.connection.is_none() && !builds_indexes {
                continue;
            }
            let was_open = pooled.connection.is_some();
            drop_spent_marks(pooled.connect()?, &self.catalog.database)?;
            pooled.connection.take_if(|_| !was_open);
            owing.extend(builds_indexes.then_some(pooled));
        }
        if owing.is_empty() {
            return Ok(());
        }
        // A large sort spills into temporary files, which must stay inside the store. SQLite has one folder
        // for those of all connections.
        let spill_into = |folder: &str| {
            self.catalog.database.with(|it| it.pragma_update(None, "temp_store_directory", folder))
        };
        let folder = self.folder.to_str().filter(|folder| !folder.is_empty());
        folder.map_or(Ok(()), spill_into)?;
        let build = |mut pooled: Pooled| pooled.connect()?.build_indexes(folder.is_some());
        in_parallel(owing, cores().min(INDEXING_THREADS), build).and(spill_into(""))
    }
}

/// A database's holdings. Those of the tables that are gone or empty are dropped for good. A table with a
/// trigger may pass its rows on, and so never counts as empty.
fn holdings_in(database: &mut Database) -> Result<Vec<Holding>> {
    let mut holdings = database.with(records::holdings)?;
    let is_plain: HashMap<String, bool> = database.with(|connection| {
        let sql = "SELECT lower(tbl_name), min(type = 'table') FROM sqlite_schema WHERE type <> 'index' GROUP BY 1";
        connection.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
    })?;
    let mut released = BTreeSet::new();
    for table in BTreeSet::from_iter(holdings.iter().map(|holding| &holding.table)) {
        let sql = format!("SELECT 1 FROM {}", quoted(&table.1));
        let holds_rows = match is_plain.get(&table.1.to_ascii_lowercase()) {
            Some(true) => database.with(|connection| connection.prepare(&sql)?.exists([]))?,
            other => other.is_some(),
        };
        if !holds_rows {
            database.change(|connection| records::release(connection, table))?;
            released.insert(table.clone());
        }
    }
    holdings.retain(|holding| !released.contains(&holding.table));
    database.commit().map(|_| holdings)
}

/// A mark has done its work once its reject is gone.
fn drop_spent_marks(database: &mut Database, catalog: &Database) -> Result<()> {
    let marks = database.with(records::marks)?;
    let tokens: Vec<_> = marks.iter().filter_map(|mark| mark.split('/').next()).collect();
    let sql = "SELECT token FROM _rowcast_rejects WHERE token IN (SELECT value FROM json_each(?1))";
    if tokens.is_empty()
        || catalog
            .with(|connection| connection.prepare(sql)?.exists([records::to_json(&tokens)]))?
    {
        return Ok(());
    }
    database.change(|connection| connection.execute_batch("DROP TABLE _rowcast_replayed"))?;
    database.commit().map(drop)
}
