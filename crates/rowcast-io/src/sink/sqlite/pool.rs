//! The SQLite sink: a pool of connections to a folder's databases, which commit one by one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::database::{Database, table_names};
use super::{LocalCatalog, database_names, database_path, records};
use crate::model::{Chunk, Commit, DatabaseRecords, Result, Tally};
use crate::sink::catalog::Catalog;
use crate::sink::names::database_name;
use crate::sink::rows::{RowEncoder, Rows};
use crate::sink::{AnyEncoder, Backlog, Batch, Recovered, Refusal, Role, Settings, Sink};
use crate::system::failpoint;

/// Each takes up to three file descriptors. Rows for the others wait for the next commit.
const OPEN_DATABASES: usize = 48;
const WAITING_BYTES: usize = 16 << 20;

pub(crate) struct Sqlite {
    folder: PathBuf,
    settings: Settings,
    /// Before the catalog, so that they are closed while that holds the lock.
    databases: BTreeMap<String, Pooled>,
    catalog: LocalCatalog,
    open: usize,
    waiting_bytes: usize,
}

/// A database, open or not.
struct Pooled {
    path: PathBuf,
    connection: Option<Database>,
    has_rollback_journal: bool,
    owes_indexes: bool,
    /// Each is a batch, and the place of one of its groups.
    waiting: Vec<(Arc<Rows>, usize)>,
}

impl Pooled {
    fn new(path: PathBuf, has_rollback_journal: bool, owes_indexes: bool) -> Self {
        Self { path, connection: None, has_rollback_journal, owes_indexes, waiting: Vec::new() }
    }

    fn connect(&mut self) -> Result<&mut Database> {
        Ok(match &mut self.connection {
            Some(open) => open,
            none => none.insert(Database::open(&self.path, self.has_rollback_journal)?),
        })
    }

    fn flush(&mut self, settings: &Settings) -> Result<()> {
        for (rows, group) in std::mem::take(&mut self.waiting) {
            self.owes_indexes |=
                self.connect()?.insert(&rows.groups[group], &rows.text, settings)?;
        }
        Ok(())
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
        })
    }

    /// Sets `has_begun` as soon as a part is durable.
    fn commit_each(
        &mut self,
        commit: &Commit,
        tally: &mut Tally,
        has_begun: &mut bool,
    ) -> Result<()> {
        let mut finish = |database: &mut Database| {
            failpoint::step(|| database.commit().map(|has_changed| *has_begun |= has_changed))
        };
        if commit.is_catalog_first {
            finish(&mut self.catalog.database)?;
        }
        for (name, pooled) in &mut self.databases {
            let Some(part) = commit.databases.get(name) else { continue };
            let stays_open = pooled.connection.is_some();
            pooled.flush(&self.settings)?;
            let database = pooled.connect()?;
            database.change(|connection| records::write(connection, part))?;
            finish(database)?;
            tally.conflicts += database.take_conflicts();
            pooled.connection.take_if(|_| !stays_open);
        }
        finish(&mut self.catalog.database)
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
            let Some(database) = Database::inspect(&path)? else { continue };
            database.with(|connection| records::read(connection, &name, &mut all))?;
            let names = database.with(table_names)?;
            tables
                .insert(name.clone(), names.iter().map(|name| name.to_ascii_lowercase()).collect());
            // A killed load may have left both of these behind.
            if database.has_rollback_journal()? {
                database.use_wal()?;
            }
            self.databases.insert(name, Pooled::new(path, false, database.owes_indexes()?));
        }
        Ok(Recovered { tables, databases: Some(all) })
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(RowEncoder::default())
    }

    fn write(&mut self, batch: Batch, _: &Chunk) -> Result<Vec<Refusal>> {
        let (rows, admitted) = batch.into_parts::<Rows>()?;
        let rows = Arc::new(rows);
        let role = self.settings.role;
        let mut refusals = Vec::new();
        for (index, group) in rows.groups.iter().enumerate() {
            if !admitted[group.table] {
                continue;
            }
            let name = database_name(&group.route.dbms).into_owned();
            let pooled = self.databases.entry(name).or_insert_with_key(|name| {
                let path = database_path(&self.folder, name);
                let is_bulk = role == Role::Load && !path.exists();
                Pooled::new(path, is_bulk, false)
            });
            if role == Role::Service {
                let database = pooled.connect()?;
                refusals.extend(database.insert_what_fits(group, &rows.text, &self.settings)?);
                continue;
            }
            pooled.waiting.push((Arc::clone(&rows), index));
            if pooled.connection.is_some() || self.open < OPEN_DATABASES {
                self.open += usize::from(pooled.connection.is_none());
                pooled.flush(&self.settings)?;
            }
        }
        if Arc::strong_count(&rows) > 1 {
            self.waiting_bytes += rows.bytes();
        }
        Ok(refusals)
    }

    fn commit(&mut self, commit: &Commit, tally: &mut Tally) -> Result<()> {
        self.waiting_bytes = 0;
        let mut has_begun = false;
        let result = self.commit_each(commit, tally, &mut has_begun);
        result.map_err(|error| if has_begun { error } else { error.rolled_back() })
    }

    fn backlog(&self) -> Backlog {
        if self.waiting_bytes > WAITING_BYTES { Backlog::Due } else { Backlog::Cheap }
    }

    /// Leaves each database in WAL mode.
    fn close(&mut self, is_done: bool) -> Result<()> {
        for mut pooled in std::mem::take(&mut self.databases).into_values() {
            let builds_indexes = is_done && pooled.owes_indexes;
            if pooled.connection.is_none() && !builds_indexes && !pooled.has_rollback_journal {
                continue;
            }
            let database = pooled.connect()?;
            drop_spent_marks(database, &self.catalog.database)?;
            if builds_indexes {
                database.build_indexes()?;
            }
            database.use_wal()?;
        }
        Ok(())
    }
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
