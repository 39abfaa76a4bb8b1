//! The `Idempotency-Key`s of the last 24 hours: the newest in memory, and the rest in sorted runs.
//!
//! Keys are random, so one growing index would write a page for each. A run is a SQLite file that is
//! written once, in order. Runs of like size are merged, so that a look-up asks only a few.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};

use super::filter::{Filter, USEFUL_KEYS};
use crate::model::{Answer, Error, Result};
use crate::system::{disk, now, sqlite_uri};

pub(crate) const FOLDER: &str = "_rowcast.keys";
const PREFIX: &str = "_rowcast.";
const HOUR: i64 = 3_600_000_000;
const LIFETIME: i64 = 24 * HOUR;
/// A run that spans this long is merged no further, so that it can go soon after its keys.
const LONGEST_SPAN: i64 = 6 * HOUR;
/// SQLite attaches at most 10 files.
const MOST_MERGED: usize = 8;
const TABLE: &str =
    "keys (key BLOB PRIMARY KEY, body INT, received INT, status INT, reply TEXT) WITHOUT ROWID";

#[derive(Clone)]
pub(crate) struct Request {
    pub body: u64,
    /// In microseconds.
    pub received: i64,
    pub answer: Answer,
}

type Recent = HashMap<u128, Request>;

/// Its file is named by these three numbers, and by chance.
#[derive(Clone)]
pub(super) struct Run {
    path: PathBuf,
    newest: i64,
    oldest: i64,
    keys: i64,
}

type Merge = JoinHandle<Result<Option<Run>>>;

pub(super) struct Keys {
    folder: PathBuf,
    recent: Recent,
    /// Those that are being written.
    frozen: Option<Arc<Recent>>,
    /// A merge takes long, and new keys must not gather meanwhile. With it, the path of each of its runs.
    merging: Option<(Merge, Vec<PathBuf>)>,
    /// Most replies are like the one before, and share its text.
    last_reply: Arc<str>,
    /// The oldest first.
    runs: Vec<(Run, Connection)>,
    /// Of all keys, unless the runs had too many or could not be read.
    filter: Option<Filter>,
}

/// The work of writing a run.
pub(super) struct Flush {
    folder: PathBuf,
    recent: Arc<Recent>,
    merged: Vec<Run>,
}

fn failure(path: &Path, error: rusqlite::Error) -> Error {
    let help = "make room; or if it is damaged, delete it, which forgets some idempotency keys";
    Error::caused(format!("cannot use {}: {error}", path.display()), error).with_help(help)
}

fn cutoff() -> i64 {
    now().as_micros() - LIFETIME
}

impl Run {
    fn at(path: PathBuf) -> Option<Self> {
        let mut numbers = path
            .file_name()?
            .to_str()?
            .strip_prefix(PREFIX)?
            .split('-')
            .map(|number| number.parse().ok());
        Some(Self {
            newest: numbers.next()??,
            oldest: numbers.next()??,
            keys: numbers.next()??,
            path,
        })
    }

    fn uri(&self) -> String {
        sqlite_uri(&self.path, "mode=ro&immutable=1")
    }

    fn open(self) -> Result<(Self, Connection)> {
        let opened = Connection::open(self.uri()).and_then(|connection| {
            connection.pragma_update(None, "cache_size", -256).map(|()| connection)
        });
        let connection = opened.map_err(|error| failure(&self.path, error))?;
        Ok((self, connection))
    }
}

impl Keys {
    pub fn open(home: &Path) -> Result<Self> {
        let folder = home.join(FOLDER);
        disk::sweep(&folder, disk::TEMPORARY, |_| false);
        let runs = disk::named_like(&folder, "").into_iter().filter_map(Run::at).map(Run::open);
        let runs = runs.collect::<Result<_>>()?;
        let mut keys = Self {
            folder,
            recent: Recent::default(),
            frozen: None,
            merging: None,
            last_reply: Arc::default(),
            runs,
            filter: None,
        };
        keys.expire();
        keys.filter = keys.new_filter();
        Ok(keys)
    }

    /// Tells whether any run has gone.
    fn expire(&mut self) -> bool {
        let cutoff = cutoff();
        let before = self.runs.len();
        for (run, _) in self.runs.extract_if(.., |(run, _)| run.newest < cutoff) {
            // One that cannot be removed goes at the next start.
            _ = fs::remove_file(run.path);
        }
        self.runs.len() < before
    }

    /// No keys may be frozen.
    fn new_filter(&self) -> Option<Filter> {
        let count: i64 = self.runs.iter().map(|(run, _)| run.keys).sum();
        let mut filter = (count <= USEFUL_KEYS).then(Filter::new)?;
        self.recent.keys().for_each(|&key| filter.add(key));
        for (_, connection) in &self.runs {
            let mut select = connection.prepare("SELECT key FROM keys").ok()?;
            for key in select.query_map([], |row| row.get(0)).ok()? {
                filter.add(u128::from_be_bytes(key.ok()?));
            }
        }
        Some(filter)
    }

    pub fn insert(&mut self, key: u128, mut request: Request) {
        if request.answer.1 != self.last_reply {
            self.last_reply = request.answer.1;
        }
        request.answer.1 = Arc::clone(&self.last_reply);
        if let Some(filter) = &mut self.filter {
            filter.add(key);
        }
        self.recent.insert(key, request);
    }

    pub fn get(&mut self, key: u128) -> Result<Option<Request>> {
        if self.filter.as_ref().is_some_and(|filter| !filter.may_have(key)) {
            return Ok(None);
        }
        let frozen = self.frozen.as_ref().and_then(|frozen| frozen.get(&key));
        let mut found = self.recent.get(&key).or(frozen).cloned();
        for (run, connection) in self.runs.iter().rev() {
            if found.is_some() {
                break;
            }
            let read = |row: &rusqlite::Row<'_>| {
                let body = row.get::<_, i64>(1)?.cast_unsigned();
                Ok(Request { body, received: row.get(2)?, answer: (row.get(3)?, row.get(4)?) })
            };
            let statement = connection.prepare_cached("SELECT * FROM keys WHERE key = ?1");
            let row = statement.and_then(|mut select| select.query_row([key.to_be_bytes()], read));
            found = row.optional().map_err(|error| failure(&run.path, error))?;
        }
        Ok(found.filter(|request| request.received >= cutoff()))
    }

    /// Sets the recent keys apart to be written. [`thaw`](Self::thaw) must follow.
    pub fn freeze(&mut self) -> Flush {
        let recent = Arc::new(std::mem::take(&mut self.recent));
        self.frozen = Some(Arc::clone(&recent));
        Flush { folder: self.folder.clone(), recent, merged: Vec::new() }
    }

    /// Takes the run that was written; or after a failure, takes its keys back.
    pub fn thaw(&mut self, written: Result<Option<Run>>) -> Result<()> {
        let frozen = self.frozen.take().unwrap_or_default();
        match written.and_then(|run| run.map(Run::open).transpose()) {
            Ok(run) => self.runs.extend(run),
            Err(error) => {
                let newer = std::mem::replace(&mut self.recent, Arc::unwrap_or_clone(frozen));
                self.recent.extend(newer);
                return Err(error);
            }
        }
        if self.merging.as_ref().is_none_or(|(thread, _)| thread.is_finished()) {
            self.finish_merge();
            if self.expire() {
                self.filter = self.new_filter();
            }
            self.begin_merge();
        }
        Ok(())
    }

    /// Merges the youngest runs of like size. Where there are more than one merge takes, their oldest.
    fn begin_merge(&mut self) {
        let mut keys = 0;
        let is_merged = |run: &&Run| {
            let is_alike = keys == 0 || run.keys <= keys + keys / 2;
            keys += run.keys;
            is_alike && now().as_micros() - run.oldest < LONGEST_SPAN
        };
        let alike: Vec<_> =
            self.runs.iter().rev().map(|(run, _)| run).take_while(is_merged).cloned().collect();
        let merged = alike[alike.len().saturating_sub(MOST_MERGED)..].to_vec();
        if merged.len() > 1 {
            let paths = merged.iter().map(|run| run.path.clone()).collect();
            let flush = Flush { folder: self.folder.clone(), recent: Arc::default(), merged };
            self.merging =
                std::thread::Builder::new().spawn(move || flush.write()).ok().zip(Some(paths));
        }
    }

    /// Waits for any merge, and puts its run in the place of the others. After a failure, they stay.
    pub fn finish_merge(&mut self) {
        let Some((thread, paths)) = self.merging.take() else { return };
        let written = thread.join().unwrap_or_else(|_| Err(Error::thread_died()));
        match written.and_then(|run| run.map(Run::open).transpose()) {
            Ok(run) => {
                let place =
                    self.runs.iter().position(|(run, _)| paths.contains(&run.path)).unwrap_or(0);
                // One that stays only repeats keys.
                self.runs
                    .extract_if(.., |(run, _)| paths.contains(&run.path))
                    .for_each(|(old, _)| _ = fs::remove_file(old.path));
                self.runs.splice(place..place, run);
            }
            Err(error) => error.warn("the idempotency keys stay in more files meanwhile"),
        }
    }
}

impl Flush {
    /// `None` if there are no new keys.
    pub fn write(self) -> Result<Option<Run>> {
        let times = self.recent.values().map(|request| request.received);
        let spans = self.merged.iter().flat_map(|run| [run.oldest, run.newest]);
        let times = times.chain(spans);
        let Some((oldest, newest)) = times.clone().min().zip(times.max()) else { return Ok(None) };
        let keys = self.recent.len() as i64 + self.merged.iter().map(|run| run.keys).sum::<i64>();

        let unwritable = |error| Error::io("write in", &self.folder, error);
        disk::make_private_folder(&self.folder).map_err(unwritable)?;
        let file = tempfile::Builder::new().prefix(disk::TEMPORARY).tempfile_in(&self.folder);
        let file = file.map_err(unwritable)?;
        self.fill(file.path()).map_err(|error| failure(&self.folder, error))?;
        file.as_file().sync_all().map_err(unwritable)?;
        let path = self
            .folder
            .join(format!("{PREFIX}{newest}-{oldest}-{keys}-{}", crate::system::fresh_id()));
        file.persist(&path).map_err(|refusal| unwritable(refusal.error))?;
        disk::sync_folder(&self.folder).map_err(unwritable)?;
        Ok(Some(Run { path, newest, oldest, keys }))
    }

    fn fill(&self, path: &Path) -> rusqlite::Result<()> {
        let connection = Connection::open(sqlite_uri(path, "mode=rw"))?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;
            CREATE TABLE {TABLE}; CREATE TEMP TABLE {TABLE}"
        ))?;
        let mut sources = Vec::new();
        for (number, run) in self.merged.iter().rev().enumerate() {
            connection.execute(&format!("ATTACH ?1 AS run{number}"), [run.uri()])?;
            connection.execute_batch(&format!("PRAGMA run{number}.cache_size = 16"))?;
            sources.push(format!("SELECT * FROM run{number}.keys UNION ALL "));
        }
        let mut recent: Vec<_> = self.recent.iter().collect();
        recent.sort_unstable_by_key(|(key, _)| **key);
        connection.execute_batch("BEGIN")?;
        let mut insert = connection.prepare("INSERT INTO temp.keys VALUES (?, ?, ?, ?, ?)")?;
        for (key, Request { body, received, answer: (status, reply) }) in recent {
            insert.execute(params![
                key.to_be_bytes(),
                body.cast_signed(),
                received,
                status,
                reply
            ])?;
        }
        connection.execute_batch(&format!(
            "REPLACE INTO main.keys {}SELECT * FROM temp.keys ORDER BY 1; COMMIT",
            sources.concat()
        ))
    }
}

#[test]
fn a_key_is_known_for_a_day_across_merges_and_restarts() {
    let home = tempfile::tempdir().unwrap();
    let mut keys = Keys::open(home.path()).unwrap();
    for key in 0..40_u128 {
        let age = if key < 2 { LIFETIME + HOUR } else { HOUR };
        let answer = (200, key.to_string().into());
        keys.insert(key, Request { body: u64::MAX, received: now().as_micros() - age, answer });
        let flush = keys.freeze();
        keys.thaw(flush.write()).unwrap();
        keys.finish_merge();
    }
    assert!((1..=6).contains(&keys.runs.len()));
    let mut keys = Keys::open(home.path()).unwrap();
    for key in 0..41 {
        let found =
            keys.get(key).unwrap().map(|request| (request.body, request.answer.1.to_string()));
        assert_eq!(found, (2..40).contains(&key).then(|| (u64::MAX, key.to_string())));
    }
}
