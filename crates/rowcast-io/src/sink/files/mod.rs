//! Rows as Parquet, Avro, CSV or JSON Lines files, on disk or in a bucket.
//!
//! No file is held open. Rows wait in a `queue` for each partition, and a file is written in one
//! go, when it is full or at a commit. By then all of its columns and their types are known.

mod batch;
mod cap;
mod cell;
#[cfg(test)]
mod contract;
mod dictionary;
mod drain;
pub(crate) mod folder;
mod format;
pub(crate) mod listing;
pub(crate) mod manifest;
mod publisher;
mod queue;
mod recovery;
mod roll;
mod schema;
mod settings;
mod sorting;
mod types;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use rowcast::files::RecordSchema;
use rowcast::schema::Layout;
use tempfile::TempPath;

pub(crate) use publisher::Place;
pub(crate) use settings::Files;

use super::catalog::Catalog;
use super::siblings::Siblings;
use super::sqlite::LocalCatalog;
use super::{AnyEncoder, Backlog, Batch, Recovered, Refusal, Role, Settings, Sink, Traits};
use crate::model::{Chunk, Commit, Error, Holding, Position, Result, TableName, Tally};
use crate::system::{disk, failpoint};
use batch::{RecordEncoder, Records};
use dictionary::DictionaryCache;
use drain::is_full;
use manifest::Manifest;
use publisher::{Publisher, Staged};
use queue::{Queue, Spill};
use recovery::Mirror;
use roll::Roller;
use schema::{Columns, Rules};

/// The catalog's key of the files that are committed, and may not have appeared yet.
const STAGED: &str = "staged files";

/// In a file's name, what comes before the millisecond by which the time of its last row has passed.
pub(crate) const UNTIL: &str = "-until";

/// The memory of one queue, and of all.
const QUEUE_BYTES: usize = 128 << 10;
const MEMORY_BYTES: usize = 8 << 20;
/// A commit is due at each of these: so much input, so much spilled, or so much bookkeeping.
const INPUT_BYTES: u64 = (1 << 30) - (1 << 20);
const SPILLED_BYTES: u64 = 4 << 30;
const BOOKKEEPING_BYTES: usize = 48 << 20;

struct Table {
    name: TableName,
    siblings: Siblings,
    record_schema: &'static RecordSchema,
    /// The layouts of the rows that wait. A row names its own by its place here.
    shapes: Vec<Arc<Layout>>,
    by_layout: HashMap<usize, u32>,
    /// They last from one commit to the next, so that later files are never narrower.
    columns: Columns,
    /// That of its last file.
    ratio: Option<f64>,
}

struct Partition {
    table: usize,
    folder: String,
    queue: Queue,
    /// The place of its last row among all that have gathered.
    last_row: u64,
    /// The latest that its rows are filed under.
    last_hour: i32,
}

/// What has gathered since the last commit.
#[derive(Default)]
struct Gathered {
    partitions: Vec<Partition>,
    by_period: HashMap<(usize, i32), usize>,
    by_folder: HashMap<(usize, String), usize>,
    since: Option<Instant>,
    rows: u64,
    input_bytes: u64,
    memory_bytes: usize,
    bookkeeping_bytes: usize,
    has_full_file: bool,
    staged: Vec<(Staged, TempPath)>,
}

pub(crate) struct FileSink {
    roller: Roller,
    period: Option<i32>,
    tables: Vec<Table>,
    by_name: HashMap<(String, String, &'static RecordSchema), usize>,
    gathered: Gathered,
    committed: Vec<Staged>,
    /// How many more files a sink that stops when it is full has room for.
    room: usize,
    catalog: LocalCatalog,
    mirror: Mirror,
    role: Role,
}

/// What the catalog calls a place.
fn destination(place: &Place, state: &Path) -> Result<String> {
    let root = match place {
        Place::Bucket(bucket) => return Ok(bucket.address().to_string()),
        Place::Folder(root) => root,
    };
    let real = disk::make_folder(root).and_then(|()| root.canonicalize());
    let real = real.map_err(|error| Error::io("make the folder", root, error))?;
    let is_state = state.canonicalize().is_ok_and(|state| state == real);
    Ok(if is_state { ".".to_owned() } else { real.display().to_string() })
}

impl FileSink {
    pub fn open(files: &Files, state: &Path, settings: &Settings) -> Result<Self> {
        let file_settings = &files.file_settings;
        format::check(file_settings.format)?;
        let destination = destination(&files.place, state)?;
        let mut catalog =
            LocalCatalog::open(state, settings.role, &destination, Some(&files.choice))?;
        cap::migrate_journal(state, &mut catalog.database)?;
        let listed = catalog.value(STAGED)?;
        let committed: Vec<_> =
            serde_json::from_str(listed.as_deref().unwrap_or("[]")).map_err(|error| {
                let message = format!("the staged files in {} cannot be read", state.display());
                Error::caused(message, error).with_help("use the rowcast that wrote them")
            })?;
        let publisher = Publisher::open(files.place.clone(), state, &committed);
        let mut room = usize::MAX;
        if let Some(cap) = file_settings.cap.filter(|cap| !cap.drops_oldest) {
            let present = cap::present(cap, cap.files, &mut catalog.database, &publisher)?;
            room = cap.files.saturating_sub(present.len());
            catalog.database.commit()?;
        }
        let roller = Roller {
            files: files.clone(),
            rules: Rules {
                reserved: folder::keys(file_settings),
                max_columns: settings.max_columns,
                numbers: types::numbers_in(file_settings.format),
            },
            publisher,
            spill: Spill::new(state),
            numbered: 0.into(),
            dictionary: Default::default(),
        };
        Ok(Self {
            roller,
            period: folder::period(&file_settings.partition),
            tables: Vec::new(),
            by_name: HashMap::default(),
            gathered: Gathered::default(),
            committed,
            room,
            catalog,
            mirror: Mirror::Unread,
            role: settings.role,
        })
    }

    /// Writes the files that are full, and spills what memory is not to hold.
    fn roll_and_spill(&mut self, touched: &[usize]) -> Result<()> {
        let is_full = |&index: &usize| {
            let partition = &self.gathered.partitions[index];
            is_full(&self.roller.files, &self.tables[partition.table], &partition.queue)
        };
        if touched.iter().any(is_full) {
            match self.roller.files.file_settings.cap {
                Some(_) => self.gathered.has_full_file = true,
                None => self.roll(false)?,
            }
        }
        let spilled = self.spill(touched);
        spilled.map_err(|error| {
            Error::io("write a temporary file in", &self.roller.spill.folder, error)
        })
    }

    fn spill(&mut self, touched: &[usize]) -> std::io::Result<()> {
        let Gathered { partitions, memory_bytes, .. } = &mut self.gathered;
        if *memory_bytes > MEMORY_BYTES {
            *memory_bytes = 0;
            for partition in partitions.iter_mut() {
                partition.queue.spill(&mut self.roller.spill, true)?;
            }
        }
        for &index in touched {
            let queue = &mut partitions[index].queue;
            if queue.bytes_in_memory() > QUEUE_BYTES {
                queue.spill(&mut self.roller.spill, false)?;
            }
        }
        Ok(())
    }

    /// Whether all that was written is in files, so that a commit makes none.
    fn is_drained(&self) -> bool {
        self.gathered.partitions.iter().all(|partition| partition.queue.rows == 0)
    }
}

impl Sink for FileSink {
    fn catalog(&mut self) -> Option<&mut dyn Catalog> {
        Some(&mut self.catalog)
    }

    fn recover(&mut self) -> Result<Recovered> {
        // A service takes messages while its bucket is away, and reads that when it has the first row.
        if self.role != Role::Service || matches!(self.roller.files.place, Place::Folder(_)) {
            self.read_place()?;
            self.catalog.database.commit()?;
        }
        let mut recovered = Recovered::default();
        for (dbms, table) in Manifest::of(&self.catalog)?.tables() {
            recovered.tables.entry(dbms).or_default().insert(table);
        }
        Ok(recovered)
    }

    fn hold(&mut self, holding: &Holding) -> Result<()> {
        self.note_change();
        self.catalog.hold(holding)
    }

    fn encoder(&self) -> Box<dyn AnyEncoder> {
        Box::new(RecordEncoder::new(DictionaryCache::new(&self.roller.dictionary)))
    }

    fn write(&mut self, batch: Batch, chunk: &Chunk) -> Result<Vec<Refusal>> {
        let touched = self.queue(batch.rows()?, &batch.admitted)?;
        if matches!(chunk.position, Position::File(_)) {
            self.note_change();
        }
        if !touched.is_empty() {
            self.gathered.since.get_or_insert_with(Instant::now);
        }
        let sizes = chunk.messages.iter().map(|message| message.size() as u64);
        self.gathered.input_bytes += sizes.sum::<u64>();
        self.roll_and_spill(&touched).map(|()| Vec::new())
    }

    fn commit(&mut self, _: &Commit, _: &mut Tally) -> Result<()> {
        failpoint::step(|| match self.roller.files.file_settings.cap {
            Some(cap) if !self.is_drained() => self.roll_within(cap),
            _ => self.roll(true),
        })?;
        for (staged, mut path) in std::mem::take(&mut self.gathered).staged {
            // If the commit fails, the next opening removes it.
            path.disable_cleanup(true);
            self.committed.push(staged);
        }
        if !self.committed.is_empty() {
            self.roller.publisher.sync(&[])?;
            let list = serde_json::json!(self.committed).to_string();
            self.catalog.set_value(STAGED, Some(&list))?;
        }
        self.roller.spill = Spill::new(&self.roller.spill.folder);
        for index in 0..self.tables.len() {
            if std::mem::take(&mut self.tables[index].columns.has_new_types) {
                let Table { name, columns, .. } = &self.tables[index];
                manifest::save_types(
                    &mut self.catalog,
                    name,
                    self.roller.files.file_settings.format,
                    &columns.types(),
                )?;
                self.note_change();
            }
            let table = &mut self.tables[index];
            table.shapes = Vec::new();
            table.by_layout = HashMap::default();
            table.columns.forget_shapes();
        }
        self.catalog.commit()
    }

    fn publish(&mut self, tally: &mut Tally) -> Result<()> {
        if self.committed.is_empty() {
            return self.write_manifest();
        }
        self.read_place()?;
        self.publish_committed(tally)?;
        // A killed run may not have written it.
        if self.committed.iter().any(Staged::is_resumed) {
            self.note_change();
        }
        self.write_manifest()?;
        self.committed.clear();
        self.catalog.set_value(STAGED, None)?;
        self.catalog.commit()
    }

    fn backlog(&self) -> Backlog {
        let Gathered { since, input_bytes, bookkeeping_bytes, has_full_file, .. } = self.gathered;
        let waited = since.zip(self.roller.files.file_settings.roll_every);
        let is_due = has_full_file
            || self.gathered.partitions.len() > self.room
            || input_bytes >= INPUT_BYTES
            || self.roller.spill.length >= SPILLED_BYTES
            || bookkeeping_bytes >= BOOKKEEPING_BYTES
            || waited.is_some_and(|(since, most)| since.elapsed() >= most);
        if is_due {
            Backlog::Due
        } else if self.is_drained() {
            Backlog::Cheap
        } else {
            Backlog::Gathering
        }
    }

    /// If the batch needs files beside those of the waiting rows, and there is no room for all.
    fn must_commit_before(&mut self, batch: &Batch) -> Result<bool> {
        let records: &Records = batch.rows()?;
        let new_file = |entry: &batch::Entry| {
            let batch::Group { route, layout, .. } = &records.groups[entry.group as usize];
            let table =
                self.by_name.get(&(route.dbms.clone(), route.table.clone(), layout.record_schema));
            let folder = folder::path(&self.roller.files.file_settings, route, entry.hour);
            let is_known = table.is_some_and(|&table| {
                self.gathered.by_folder.contains_key(&(table, folder.clone()))
            });
            (!is_known).then_some((entry.group, folder))
        };
        let new: HashSet<_> = records.entries.iter().filter_map(new_file).collect();
        Ok(!self.is_drained() && self.gathered.partitions.len() + new.len() > self.room)
    }

    fn traits(&self) -> Traits {
        self.roller.files.traits()
    }
}
