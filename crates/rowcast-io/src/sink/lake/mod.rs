//! Rows as Parquet, Avro, CSV or JSON Lines files, on disk or in a bucket.
//!
//! No file is held open. Rows wait in a `queue` for each partition, and a file is written in one
//! go, when it is full or at a commit. By then all of its columns and their types are known.

mod batch;
mod cap;
mod cell;
mod drain;
mod files;
mod folder;
mod format;
mod place;
mod queue;
mod roll;
mod schema;
mod words;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use rowcast::files::RecordSchema;
use rowcast::schema::{Layout, Route};
use rowcast::{Position, Reject};

use super::sqlite::{Database, database_name, table_name};
use super::writer::{Settings, Written, too_many};
use crate::error::{Error, Result};
pub use batch::{Batch, BatchEncoder};
use drain::is_full;
pub use files::Files;
pub use place::Place;
use place::Publisher;
use queue::{Queue, Spill};
use roll::Roller;
use schema::{Columns, Rules};

/// The memory of one queue, and of all.
const QUEUE_BYTES: usize = 512 << 10;
const MEMORY_BYTES: usize = 32 << 20;
/// A commit is due at each of these: so much input, so much spilled, or so much bookkeeping.
const INPUT_BYTES: u64 = (1 << 30) - (1 << 20);
const SPILLED_BYTES: u64 = 4 << 30;
const BOOKKEEPING_BYTES: usize = 48 << 20;

/// How many files have come and gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileCounts {
    /// Those that were written.
    pub made: u64,
    /// Those that were deleted to make room.
    pub dropped: u64,
}

struct Table {
    form: &'static RecordSchema,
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
    paths: Vec<String>,
}

pub(crate) struct Lake {
    roller: Roller,
    period: Option<i32>,
    tables: Vec<Table>,
    by_name: HashMap<(String, String, &'static RecordSchema), usize>,
    databases: HashMap<String, HashSet<String>>,
    limits: (usize, usize),
    gathered: Gathered,
    /// How many more files a sink that stops when it is full has room for.
    room: usize,
    pub counts: FileCounts,
}

impl Lake {
    pub fn open(
        files: &Files,
        folder: &Path,
        settings: &Settings,
        state: &mut Database,
    ) -> Result<Self> {
        format::check(files.file_settings.format)?;
        let roller = Roller {
            files: files.clone(),
            rules: Rules {
                reserved: folder::keys(&files.file_settings),
                max_columns: settings.max_columns,
            },
            publisher: Publisher::open(files.place.clone(), folder)?,
            journal: files
                .file_settings
                .cap
                .map(|_| cap::Journal::open(folder, state))
                .transpose()?,
            spill: Spill::new(folder),
            numbered: 0.into(),
            words: Default::default(),
        };
        let (tables, by_name, databases, gathered, counts) = Default::default();
        let (period, limits) = (
            folder::period(&files.file_settings.partition),
            (settings.max_databases, settings.max_tables),
        );
        let room = match files.file_settings.cap.filter(|cap| !cap.drops_oldest) {
            Some(cap) => cap
                .files
                .saturating_sub(cap::present((cap, cap.files), state, &roller.publisher)?.len()),
            None => usize::MAX,
        };
        Ok(Self { roller, period, tables, by_name, databases, limits, gathered, room, counts })
    }

    pub fn encoder(&self) -> BatchEncoder {
        BatchEncoder::new(words::Lexicon::new(&self.roller.words))
    }

    /// Why a table cannot be made; `None` if it is there or can be.
    pub fn refusal(&mut self, route: &Route, position: Position) -> Option<Reject> {
        let (most_databases, most_tables) = self.limits;
        match self.databases.get(&route.dbms) {
            Some(tables) if tables.contains(&route.table) => None,
            None if self.databases.len() >= most_databases => {
                Some(too_many("databases", most_databases, route, position))
            }
            _ if self.tables.len() >= most_tables => {
                Some(too_many("tables", most_tables, route, position))
            }
            _ => {
                self.databases.entry(route.dbms.clone()).or_default().insert(route.table.clone());
                None
            }
        }
    }

    /// The table and the shape of a group's rows.
    fn admit(&mut self, group: &batch::Group) -> (usize, u32) {
        let (route, layout) = (&group.route, &group.layout);
        let index = *self
            .by_name
            .entry((route.dbms.clone(), route.table.clone(), layout.form))
            .or_insert_with(|| {
                let (shapes, by_layout, columns, ratio) = Default::default();
                self.tables.push(Table { form: layout.form, shapes, by_layout, columns, ratio });
                self.tables.len() - 1
            });
        let table = &mut self.tables[index];
        let shape = *table.by_layout.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
            self.gathered.bookkeeping_bytes +=
                layout.fields.iter().map(|field| 3 * field.name.len() + 200).sum::<usize>();
            table.shapes.push(Arc::clone(layout));
            table.shapes.len() as u32 - 1
        });
        if table.form.sorted_after.is_none() {
            table.columns.absorb(
                shape as usize,
                layout,
                group.classes.iter().copied(),
                &self.roller.rules,
            );
        }
        (index, shape)
    }

    fn partition(&mut self, table: usize, route: &Route, hour: i32) -> usize {
        let Gathered { partitions, by_period, by_folder, bookkeeping_bytes, .. } =
            &mut self.gathered;
        *by_period
            .entry((table, self.period.map_or(0, |hours| hour.div_euclid(hours))))
            .or_insert_with(|| {
                let folder = folder::path(&self.roller.files.file_settings, route, hour);
                *bookkeeping_bytes += 2 * folder.len() + 400;
                *by_folder.entry((table, folder.clone())).or_insert_with(|| {
                    partitions.push(Partition {
                        table,
                        folder,
                        queue: Queue::default(),
                        last_row: 0,
                    });
                    partitions.len() - 1
                })
            })
    }

    /// Takes the rows that `input_bytes` of input gave. Gives the rejects with their frames.
    pub fn write(
        &mut self,
        batch: &Batch,
        input_bytes: u64,
        written: &mut Written,
    ) -> Result<Vec<(u32, Reject)>> {
        let admit = |group: &batch::Group| {
            self.refusal(&group.route, Position::default()).is_none().then(|| self.admit(group))
        };
        let admitted: Vec<_> = batch.groups.iter().map(admit).collect();
        // For each group: its rows, and its last hour with that hour's partition.
        let mut seen = vec![(0, None); admitted.len()];
        let (mut refused, mut touched, mut start) = (Vec::new(), Vec::new(), 0);
        for entry in &batch.entries {
            let cells = &batch.cells[std::mem::replace(&mut start, entry.end)..entry.end];
            let (route, (count, last)) =
                (&batch.groups[entry.group as usize].route, &mut seen[entry.group as usize]);
            let Some((table, shape)) = admitted[entry.group as usize] else {
                refused.extend(
                    self.refusal(route, entry.position).map(|reject| (entry.frame, reject)),
                );
                continue;
            };
            let index = match *last {
                Some((hour, index)) if hour == entry.hour => index,
                _ => *touched.push_mut(self.partition(table, route, entry.hour)),
            };
            (*count, *last) = (*count + 1, Some((entry.hour, index)));
            let partition = &mut self.gathered.partitions[index];
            self.gathered.memory_bytes += partition.queue.push(shape, cells);
            (partition.last_row, self.gathered.rows) = (self.gathered.rows, self.gathered.rows + 1);
        }
        for (group, (count, _)) in
            batch.groups.iter().zip(seen).filter(|(_, (count, _))| *count > 0)
        {
            *written
                .entry((
                    database_name(&group.route.dbms).into(),
                    table_name(&group.route.table).into(),
                ))
                .or_default() += count;
            self.gathered.since.get_or_insert_with(Instant::now);
        }
        self.gathered.input_bytes += input_bytes;
        self.relieve(&touched).map(|()| refused)
    }

    /// Writes the files that are full, and spills what memory is not to hold.
    fn relieve(&mut self, touched: &[usize]) -> Result<()> {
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
        let (Gathered { partitions, memory_bytes, .. }, spill) =
            (&mut self.gathered, &mut self.roller.spill);
        let spilled = if *memory_bytes > MEMORY_BYTES {
            *memory_bytes = 0;
            partitions.iter_mut().try_for_each(|partition| partition.queue.spill(spill, true))
        } else {
            touched.iter().try_for_each(|&index| match &mut partitions[index].queue {
                queue if queue.bytes_in_memory() > QUEUE_BYTES => queue.spill(spill, false),
                _ => Ok(()),
            })
        };
        spilled.map_err(|error| Error::io("write a temporary file in", &spill.folder, error))
    }

    /// Whether a batch needs files beside those of the waiting rows, and there is no room for all.
    pub fn would_overflow(&self, batch: &Batch) -> bool {
        if self.room == usize::MAX || self.is_idle() {
            return false;
        }
        let new_file = |entry: &batch::Entry| {
            let batch::Group { route, layout, .. } = &batch.groups[entry.group as usize];
            let table = self.by_name.get(&(route.dbms.clone(), route.table.clone(), layout.form));
            let folder = folder::path(&self.roller.files.file_settings, route, entry.hour);
            let is_known = table.is_some_and(|&table| {
                self.gathered.by_folder.contains_key(&(table, folder.clone()))
            });
            (!is_known).then_some((entry.group, folder))
        };
        let new: HashSet<_> = batch.entries.iter().filter_map(new_file).collect();
        self.gathered.partitions.len() + new.len() > self.room
    }

    /// Hears that the state has committed too.
    pub fn settle(&self) {
        self.roller.journal.iter().for_each(cap::Journal::clear);
    }

    /// Whether all that was written is in files, so that a commit makes none.
    pub fn is_idle(&self) -> bool {
        self.gathered.partitions.iter().all(|partition| partition.queue.rows == 0)
    }

    pub fn is_due(&self) -> bool {
        let Gathered { since, input_bytes, bookkeeping_bytes, has_full_file, .. } = self.gathered;
        has_full_file
            || self.gathered.partitions.len() > self.room
            || input_bytes >= INPUT_BYTES
            || self.roller.spill.length >= SPILLED_BYTES
            || bookkeeping_bytes >= BOOKKEEPING_BYTES
            || since
                .zip(self.roller.files.file_settings.roll_every)
                .is_some_and(|(since, most)| since.elapsed() >= most)
    }

    /// Puts every row into a durable file. The state's commit comes next.
    pub fn commit(&mut self, state: &mut Database) -> Result<()> {
        match self.roller.files.file_settings.cap {
            Some(cap) if !self.is_idle() => self.roll_within(cap, state)?,
            _ => self.roll(true)?,
        }
        self.roller.publisher.sync()?;
        let paths = std::mem::take(&mut self.gathered).paths;
        if !paths.is_empty() {
            cap::record(state, &paths)?;
        }
        self.roller.spill = Spill::new(&self.roller.spill.folder);
        for table in &mut self.tables {
            (table.shapes, table.by_layout) = Default::default();
            table.columns.forget_shapes();
        }
        Ok(())
    }
}
