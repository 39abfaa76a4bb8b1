//! Rejected messages, as the state database keeps them.

use std::path::Path;

use rowcast::{Plan, Position, Reject, Timestamp};
use rusqlite::types::Type;
use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{STATE, fresh_id};
use crate::error::Result;
use crate::pipeline::Origin;
use crate::sink::lock::lock;
use crate::sink::sqlite::{Database, database_path, has_table};
use crate::source::Envelope;

const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS _rowcast_rejects (
      id INTEGER PRIMARY KEY AUTOINCREMENT,
      token TEXT NOT NULL,
      load TEXT,
      unfinished INTEGER NOT NULL,
      file TEXT NOT NULL,
      line INTEGER,
      topic TEXT,
      received TEXT NOT NULL,
      policy TEXT,
      flags TEXT NOT NULL,
      code TEXT NOT NULL,
      message TEXT NOT NULL,
      failures TEXT NOT NULL,
      partly_stored INTEGER NOT NULL,
      replayable INTEGER NOT NULL,
      payload BLOB NOT NULL,
      offset INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS _rowcast_rejects_by_place ON _rowcast_rejects (load, offset);
    CREATE TABLE IF NOT EXISTS _rowcast_replays (
      load TEXT, dbms TEXT, offset INTEGER, row TEXT, PRIMARY KEY (load, dbms, offset, row)
    ) WITHOUT ROWID";

/// A message's further failures are kept with their codes and places, but without their words.
const WORDED_FAILURES: usize = 100;

/// One failed row of a rejected message, or its failure as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The stable code.
    pub code: String,
    /// What was wrong.
    pub message: String,
    /// How to mend it.
    pub help: String,
    /// The column.
    pub field: Option<String>,
    /// Which message of a list of them. `None` where none could be read.
    pub element: Option<u32>,
    /// The parameter set. `None` where the policy failed as a whole.
    pub set: Option<u32>,
    /// The reading, likewise.
    pub reading: Option<u32>,
    /// What numbered the rows.
    pub shape: Option<String>,
}

/// The element, and the parameter set and reading, that a failure is of. `None` stands for all.
pub(crate) type Scope = (Option<u32>, Option<(u32, u32)>);

/// What tells a row from its message's others.
pub(crate) fn row_name(position: Position, plan: &Plan) -> String {
    let (set, reading) = position.row.unwrap_or_default();
    format!(
        "{}/{set}/{reading}/{}",
        position.element,
        position.policy.map_or("", |(entry, _)| plan.entry_key(entry))
    )
}

impl Failure {
    pub(crate) fn scope(&self) -> Scope {
        (self.element, self.set.zip(self.reading))
    }

    /// The scopes of the failures that an outcome at `position` may answer.
    pub(crate) fn scopes(position: Position) -> [Scope; 3] {
        [(Some(position.element), position.row), (Some(position.element), None), (None, None)]
    }

    fn of(reject: &Reject, plan: &Plan, is_worded: bool) -> Self {
        let (position, words) =
            (
                reject.position(),
                |text: &str| if is_worded { text.to_owned() } else { String::new() },
            );
        Self {
            code: reject.code().to_owned(),
            message: words(reject.message()),
            help: words(reject.help()),
            field: reject.field().map(str::to_owned),
            element: reject.offset().is_none().then_some(position.element),
            set: position.row.map(|(set, _)| set),
            reading: position.row.map(|(_, reading)| reading),
            shape: position.policy.map(|(_, policy)| plan.shape(policy).to_owned()),
        }
    }
}

/// A rejected message, for one policy.
#[derive(Clone, Debug)]
pub struct Kept {
    /// Its number, which no other reject of the store ever has. 0 until it is stored.
    pub id: i64,
    /// What a replay commits with its rows. Unlike the number, it outlives the state database.
    pub(crate) token: String,
    pub(crate) load: Option<String>,
    /// Where the message ends in its load's text.
    pub(crate) offset: u64,
    pub(crate) is_unfinished: bool,
    /// The input that it came from.
    pub file: String,
    /// Its line there.
    pub line: Option<u64>,
    /// Its topic.
    pub topic: Option<String>,
    /// When it was received.
    pub received: Timestamp,
    /// `None` where it failed before any policy had it.
    pub policy: Option<String>,
    /// The `dbms`, `table` and `vars` that it was mapped with.
    pub flags: serde_json::Value,
    /// At least one.
    pub failures: Vec<Failure>,
    /// Some of its rows under this policy are stored.
    pub is_partly_stored: bool,
    /// The payload is the whole message.
    pub is_replayable: bool,
    /// Its bytes.
    pub payload: Vec<u8>,
}

impl Kept {
    /// A record with no policy and no failures yet.
    pub(crate) fn new(message: &Envelope<'_>, origin: Origin<'_>, plan: &Plan) -> Self {
        Self {
            id: 0,
            token: String::new(),
            load: None,
            offset: 0,
            is_unfinished: false,
            file: origin.file.to_owned(),
            line: origin.line,
            topic: message.topic.map(str::to_owned),
            received: message.received,
            policy: None,
            flags: plan.flags().clone(),
            failures: Vec::new(),
            is_partly_stored: false,
            is_replayable: true,
            payload: message.payload.to_vec(),
        }
    }

    /// A record like this one for each policy that `rejects` are of. `has_rows` tells whether a
    /// policy, by its place, stored rows of the message; with `None`, whether any did.
    pub(crate) fn split<'r>(
        &self,
        rejects: impl Iterator<Item = &'r Reject>,
        plan: &Plan,
        has_rows: impl Fn(Option<u32>) -> bool,
    ) -> Vec<Kept> {
        let mut records = std::collections::BTreeMap::new();
        for reject in rejects {
            let entry = reject.position().policy.map(|(entry, _)| entry);
            let record = records.entry(entry).or_insert_with(|| Kept {
                policy: entry.map(|entry| plan.entry_key(entry).to_owned()),
                failures: Vec::new(),
                is_partly_stored: self.is_partly_stored || has_rows(entry),
                ..self.clone()
            });
            record.failures.push(Failure::of(
                reject,
                plan,
                record.failures.len() < WORDED_FAILURES,
            ));
        }
        records.into_values().collect()
    }

    pub(crate) fn insert(&self, connection: &Connection) -> rusqlite::Result<()> {
        let sql = "INSERT INTO _rowcast_rejects VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?, \
                   ?, ?, ?, ?, ?, ?, ?)";
        let (code, message) =
            self.failures.first().map(|first| (&first.code, &first.message)).unzip();
        let values = params![
            self.id,
            if self.token.is_empty() { fresh_id() } else { self.token.clone() },
            self.load,
            self.is_unfinished,
            self.file,
            self.line,
            self.topic,
            self.received.to_string(),
            self.policy,
            self.flags.to_string(),
            code,
            message,
            to_json(&self.failures)?,
            self.is_partly_stored,
            self.is_replayable,
            self.payload,
            self.offset,
        ];
        connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    pub(crate) fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let received = row.get::<_, String>(7)?.parse();
        Ok(Self {
            id: row.get(0)?,
            token: row.get(1)?,
            load: row.get(2)?,
            offset: row.get(16)?,
            is_unfinished: row.get(3)?,
            file: row.get(4)?,
            line: row.get(5)?,
            topic: row.get(6)?,
            received: received.map_err(|error| {
                rusqlite::Error::FromSqlConversionFailure(7, Type::Text, Box::new(error))
            })?,
            policy: row.get(8)?,
            flags: from_json(row, 9)?,
            failures: from_json(row, 12)?,
            is_partly_stored: row.get(13)?,
            is_replayable: row.get(14)?,
            payload: row.get_ref(15)?.as_bytes()?.to_vec(),
        })
    }
}

pub(crate) fn create_table(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(TABLE)
}

pub(crate) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(crate) fn from_json<T: DeserializeOwned>(
    row: &rusqlite::Row<'_>,
    index: usize,
) -> rusqlite::Result<T> {
    serde_json::from_slice(row.get_ref(index)?.as_bytes()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, error.into()))
}

/// Which rejects a command is about. By default, all.
#[derive(Clone, Debug, Default)]
pub struct RejectFilter {
    /// Those with one of these codes.
    pub codes: Vec<String>,
    /// Those that were received before this.
    pub before: Option<Timestamp>,
}

const FILTER: &str = "(?2 IS NULL OR received < ?2) AND (?1 = '[]' OR EXISTS (
    SELECT 1 FROM json_each(failures) f WHERE f.value ->> 'code' IN (SELECT value FROM \
                      json_each(?1))))";
/// A message is dropped only if all of its failures were asked for.
const NO_OTHER_CODE: &str = "(?1 = '[]' OR NOT EXISTS (
    SELECT 1 FROM json_each(failures) f WHERE f.value ->> 'code' NOT IN (SELECT value FROM \
                             json_each(?1))))";

impl RejectFilter {
    fn values(&self) -> rusqlite::Result<(String, Option<String>)> {
        Ok((to_json(&self.codes)?, self.before.map(|instant| instant.to_string())))
    }

    /// The first of the rejects whose ids are in `ids`: as many as are sensible to hold at once.
    pub(crate) fn page(
        &self,
        connection: &Connection,
        ids: (i64, i64),
    ) -> rusqlite::Result<Vec<Kept>> {
        const PAGE_BYTES: usize = 4 << 20;
        let (mut page, mut bytes) = (Vec::new(), 0);
        if !has_table(connection, "_rowcast_rejects")? {
            return Ok(page);
        }
        let (codes, before) = self.values()?;
        let sql = format!(
            "SELECT * FROM _rowcast_rejects WHERE id > ?3 AND id <= ?4 AND {FILTER} ORDER BY id"
        );
        let mut statement = connection.prepare_cached(&sql)?;
        let mut rows = statement.query(params![codes, before, ids.0, ids.1])?;
        while let Some(row) = rows.next()?.filter(|_| bytes < PAGE_BYTES) {
            let kept = Kept::read(row)?;
            bytes += kept.payload.len() + 1024 * kept.failures.len();
            page.push(kept);
        }
        Ok(page)
    }
}

/// Gives `each` a store's rejects, oldest first. A writer may be at work meanwhile.
pub fn list_rejects(
    folder: &Path,
    filter: &RejectFilter,
    each: impl FnMut(Kept) -> Result<()>,
) -> Result<()> {
    let state = super::inspect(folder)?;
    for_pages(|ids| state.with(|connection| filter.page(connection, ids)), each)
}

pub(crate) fn for_pages(
    mut page: impl FnMut((i64, i64)) -> Result<Vec<Kept>>,
    mut each: impl FnMut(Kept) -> Result<()>,
) -> Result<()> {
    let mut after = 0;
    loop {
        let page = page((after, i64::MAX))?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.id;
        page.into_iter().try_for_each(&mut each)?;
    }
}

/// Drops rejects, and tells how many.
pub fn clear_rejects(folder: &Path, filter: &RejectFilter) -> Result<usize> {
    super::inspect(folder)?;
    let _lock = lock(folder, true)?;
    let mut state = Database::open(&database_path(folder, STATE), false)?;
    let count = state.change(|connection| {
        create_table(connection)?;
        connection.execute(
            &format!("DELETE FROM _rowcast_rejects WHERE {FILTER} AND {NO_OTHER_CODE}"),
            filter.values()?,
        )
    })?;
    state.commit().map(|()| count)
}
