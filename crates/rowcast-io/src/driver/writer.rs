//! An open sink with its transaction: the one place that writes and commits.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use rowcast::decode::Decoder;
use rowcast::{Code, Reject, Session, Timestamp};

use super::limits::{Limits, Tables};
use super::mapped::{Fate, Log, Mapped};
use super::progress::Progress;
use super::rejects::{self, Notices};
use crate::model::{Error, Ledger, RejectFilter, Result, StoredReject, Stream, Tally};
use crate::sink::catalog::Catalog;
use crate::sink::{Refusal, Sink, Traits};
use crate::source::{Recovery, Start};

pub(super) struct Writer<'s> {
    pub sink: Box<dyn Sink + 's>,
    pub traits: Traits,
    pub progress: Progress,
    tables: Tables,
    decoder: Decoder,
    /// Whose windows the session has.
    stream: Option<String>,
    uncommitted: Tally,
    pub dirty_since: Option<Instant>,
}

/// What a chunk has come to, for its observer.
pub(super) struct Written {
    pub tally: Tally,
    pub notices: Notices,
}

pub(super) struct Committed {
    pub tally: Tally,
    pub offsets: Vec<(Stream, u64)>,
}

impl<'s> Writer<'s> {
    pub fn new(
        mut sink: Box<dyn Sink + 's>,
        ledger: Ledger,
        limits: Limits,
        decoder: Decoder,
    ) -> Result<Self> {
        let recovered = sink.recover()?;
        Ok(Self {
            traits: sink.traits(),
            sink,
            progress: Progress::new(ledger, recovered.databases),
            tables: Tables::new(limits, recovered.tables),
            decoder,
            stream: None,
            uncommitted: Tally::default(),
            dirty_since: None,
        })
    }

    fn catalog(&mut self) -> Result<&mut dyn Catalog> {
        self.sink.catalog().ok_or_else(|| Error::bug("the sink has no catalog"))
    }

    fn note_change(&mut self) {
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// The catalog's key of a part of the session's memory. `None` if that part is not kept.
    fn memory_key(&self, part: &str) -> Option<String> {
        match part {
            Session::OFFSET => Some(part.to_owned()),
            _ => Some(format!("{part} of {}", self.stream.as_ref()?)),
        }
    }

    /// Has a session go on from the store's memory of a stream.
    pub fn restore(&mut self, session: &mut Session, start: &Start) -> Result<()> {
        self.stream.clone_from(&start.stream);
        if !session.is_ordered() || self.sink.catalog().is_none() {
            return Ok(());
        }
        let mut memory = Vec::new();
        for part in [Some(Session::OFFSET), (!start.is_fresh).then_some(Session::WINDOWS)] {
            if let Some((part, key)) = part.and_then(|part| Some((part, self.memory_key(part)?))) {
                memory.extend(self.catalog()?.value(&key)?.map(|value| (part, value)));
            }
        }
        session.restore(memory.iter().map(|(part, value)| (*part, value.as_str()))).map_err(
            |error| {
                let message = format!("the store's open windows cannot be used: {error}");
                Error::caused(message, error).with_help("use the rowcast that wrote them")
            },
        )
    }

    /// Has the next commit include a session's memory. All that it has given must be written.
    pub fn save_memory(&mut self, session: &mut Session) -> Result<()> {
        if self.sink.catalog().is_none() {
            return Ok(());
        }
        for (part, value) in session.take_changes() {
            if let Some(key) = self.memory_key(part) {
                self.catalog()?.set_value(&key, value.as_deref())?;
                self.progress.has_catalog_changes = true;
                self.note_change();
            }
        }
        Ok(())
    }

    /// Drops a load's rejects. Until that is committed, no database may hold the load again.
    pub fn reset_load(&mut self, index: usize) -> Result<()> {
        let load = &mut self.progress.ledger.loads[index];
        load.record.is_finished = false;
        if let Some(log) = self.sink.catalog().and_then(Catalog::replay_log) {
            log.forget_load(&load.id)?;
        }
        self.progress.change_loads([index]);
        self.note_change();
        Ok(())
    }

    /// Notes that the loads of `--again` are complete.
    pub fn end_run(&mut self) {
        let loads = self.progress.ledger.end_run();
        if !loads.is_empty() {
            self.progress.change_loads(loads);
            self.note_change();
        }
    }

    pub fn expire_rejects(&mut self, cutoff: Timestamp) -> Result<()> {
        if self.catalog()?.expire_rejects(cutoff)? {
            self.note_change();
        }
        Ok(())
    }

    /// Turns the rows of the tables that are beyond the limits into rejects.
    pub fn admit(&mut self, Mapped { batch, log, .. }: &mut Mapped) {
        let mut verdicts = Vec::new();
        for table in &log.tables {
            let name = (table.new_rows > 0).then(|| self.sink.table_name(&table.route));
            verdicts.push(name.map_or(Ok(()), |name| self.tables.admit(&name)));
        }
        batch.admitted = verdicts.iter().map(std::result::Result::is_ok).collect();
        if batch.admitted.contains(&false) {
            for index in 0..log.rows.len() {
                let row = &log.rows[index];
                if let (Err(reject), Fate::New) = (&verdicts[row.table as usize], row.fate) {
                    log.refuse(index, reject.clone());
                }
            }
        }
    }

    /// Writes the rows and rejects of a chunk that is admitted. With `counts_policies`, the tally has
    /// the rows of each policy.
    pub fn write(&mut self, mapped: Mapped, counts_policies: bool) -> Result<Written> {
        let Mapped { chunk, batch, mut log } = mapped;
        self.note_change();
        let with_rows = log.tables.iter().filter(|table| table.new_rows > 0);
        let databases = with_rows.map(|table| self.sink.table_name(&table.route).0).collect();
        for Refusal { row, cause, help } in self.sink.write(batch, &chunk)? {
            log.refuse(row as usize, Reject::new(Code::RefusedRow, cause, help));
        }
        let catalog = self.sink.catalog();
        let notices =
            rejects::keep(&chunk, &mut log, catalog, &mut self.progress, &mut self.decoder)?;
        self.progress.advance(self.sink.catalog(), &chunk.position, databases)?;
        for table in log.tables.iter().filter(|table| table.new_rows > 0) {
            *log.tally.tables.entry(self.sink.table_name(&table.route)).or_default() +=
                table.new_rows;
        }
        if counts_policies {
            count_policies(&mut log);
        }
        self.uncommitted.add(&log.tally);
        Ok(Written { tally: log.tally, notices })
    }

    /// Makes all that was written durable, with its positions.
    pub fn commit(&mut self) -> Result<Committed> {
        let (commit, offsets) = self.progress.record(self.sink.catalog())?;
        self.sink.commit(&commit, &mut self.uncommitted).map_err(Error::of_commit)?;
        self.dirty_since = None;
        Ok(Committed { tally: std::mem::take(&mut self.uncommitted), offsets })
    }
}

fn count_policies(log: &mut Log) {
    let entry_of = |row: &super::mapped::RowNote| row.position.policy.map_or(0, |(entry, _)| entry);
    let mut counts = foldhash::HashMap::<&str, u64>::default();
    for row in log.rows.iter().filter(|row| row.fate == Fate::New) {
        *counts.entry(log.plan(row.unit).entry_key(entry_of(row))).or_default() += 1;
    }
    let counts = counts.into_iter().map(|(policy, rows)| (policy.to_owned(), rows)).collect();
    log.tally.policies = counts;
}

impl Recovery for Writer<'_> {
    #[cfg(feature = "live")]
    fn offset(&mut self, stream: &Stream) -> Result<Option<u64>> {
        self.sink.catalog().map_or(Ok(None), |catalog| self.progress.offset(catalog, stream))
    }

    #[cfg(feature = "live")]
    fn floor(&mut self, stream: &Stream, start: Option<u64>) -> Option<Arc<crate::model::Floor>> {
        self.progress.floor(stream, start)
    }

    #[cfg(feature = "kafka")]
    fn store_id(&mut self) -> Result<String> {
        const KEY: &str = "id";
        if let Some(id) = self.catalog()?.value(KEY)? {
            return Ok(id);
        }
        let id = crate::system::fresh_id();
        self.catalog()?.set_value(KEY, Some(&id))?;
        self.commit().map(|_| id)
    }

    fn ledger(&mut self, head: &[u8]) -> Result<Option<&mut Ledger>> {
        let Some(catalog) = self.sink.catalog() else { return Ok(None) };
        self.progress.claim_loads(catalog, head)?;
        Ok(Some(&mut self.progress.ledger))
    }

    fn rejects_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<StoredReject>> {
        self.catalog()?.rejects_of(load, span)
    }

    fn rejects(&mut self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<StoredReject>> {
        self.catalog()?.rejects(filter, ids)
    }

    fn last_reject(&mut self) -> Result<i64> {
        self.catalog()?.last_reject()
    }

    fn marks(&self) -> Arc<HashSet<String>> {
        Arc::clone(&self.progress.marks)
    }
}
