//! The loop: from one seek of a source to its end, or to a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use rowcast::Timestamp;

use super::feed::{Feed, Work};
use super::retry::Retry;
use super::writer::{Committed, Writer};
use super::{Ending, Observer, Options, Policies, rejects};
use crate::model::{Chunk, Content, ErrorKind, Floor, Message, Position, Result, Stream, Tally};
use crate::sink::Backlog;
use crate::source::{Next, Start};
use crate::system::{TICK, ago, lock, locked, now};

/// Short enough that, with the commit itself, a row is durable within a second.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// A message has its receive time a moment before it is mapped.
const CLOCK_LAG: Duration = Duration::from_millis(200);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// What lasts from one seek of a source to the next.
pub(super) struct Run<'r> {
    pub observer: &'r dyn Observer,
    pub retry: Retry,
    /// How far the observer has heard of each stream, or with `None` of the file.
    pub reported: HashMap<Option<Stream>, u64>,
    /// An earlier source's work is not committed yet, and this one could not repeat it.
    pub carries_over: bool,
}

pub(super) struct Pump<'p, 's, 'r> {
    pub writer: &'p mut Writer<'s>,
    pub options: &'p Options,
    pub policies: &'p Arc<Policies>,
    pub totals: &'p mut Tally,
    pub run: &'p mut Run<'r>,
    pub start: Start,
}

/// Tells whether an interval has passed since `last`, and if so starts the next.
fn has_passed(interval: Duration, last: &mut Instant) -> bool {
    let has_passed = last.elapsed() >= interval;
    if has_passed {
        *last = Instant::now();
    }
    has_passed
}

impl Pump<'_, '_, '_> {
    /// `None` if the sink is to be opened again, and the source to seek.
    pub fn run(&mut self, mut feed: Feed<'_>) -> Result<Option<Ending>> {
        let feed = &mut feed;
        if self.start.is_live {
            self.drop_rejects(feed)?;
        }
        self.repeat_tick(feed)?;
        let mut last_expiry = Instant::now();
        let mut last_look = Instant::now();
        let mut last_rejected = 0;
        let ending = loop {
            let work = match feed.next() {
                Ok(Next::Chunk(work)) => Some(work),
                Ok(Next::Idle) => None,
                #[cfg(feature = "kafka")]
                Ok(Next::Moved) => return Ok(None),
                Ok(Next::End) => break Ok(Ending::Complete),
                Ok(Next::Stopped) => break Ok(Ending::Stopped),
                Err(error) if error.kind() == ErrorKind::Input => break Err(error),
                Err(error) => return Err(error),
            };
            let lends = self.options.lends.as_ref().filter(|_| has_passed(TICK, &mut last_look));
            let newest = Arc::clone(&locked(&self.options.policies));
            if !Arc::ptr_eq(&newest, self.policies)
                || lends.is_some_and(|it| lock::is_asked_for(it))
            {
                return self.hand_over(&newest, feed).map(|()| None);
            }
            let rejected = self.totals.rejected();
            let has_new_rejects = std::mem::replace(&mut last_rejected, rejected) < rejected;
            if self.start.is_live
                && (has_new_rejects || has_passed(EXPIRY_INTERVAL, &mut last_expiry))
            {
                self.drop_rejects(feed)?;
            }
            match work {
                Some(work) => self.store(work, feed)?,
                None => self.idle(feed)?,
            }
        };
        self.save_memory(feed)?;
        if self.start.is_live || self.start.commits_at_end || self.writer.traits.is_shared {
            self.commit(feed)?;
        }
        ending.map(Some)
    }

    fn drop_rejects(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        loop {
            let cutoff = self.options.keep.map(|keep| ago(keep).into());
            let dropped = self.writer.drop_rejects(cutoff)?;
            if dropped.rejects_dropped.is_empty() {
                return Ok(());
            }
            self.commit(feed)?;
            self.run.observer.progress(&dropped);
        }
    }

    fn store(&mut self, work: Work, feed: &mut Feed<'_>) -> Result<()> {
        let may_commit_early = self.writer.traits.may_commit_early;
        if may_commit_early {
            self.save_memory(feed)?;
        }
        let mut mapped = feed.map(work)?;
        self.writer.admit(&mut mapped);
        if may_commit_early && self.writer.sink.must_commit_before(&mapped.batch)? {
            let committed = self.commit_written()?;
            self.acknowledge(committed, feed)?;
        }
        let reached = reach(&mapped.chunk);
        let needs_commit = mapped.chunk.needs_commit;
        let written = self.writer.write(mapped, self.start.is_live)?;
        let mut committed = None;
        if needs_commit || self.is_due() {
            self.save_memory(feed)?;
            committed = self.commit_written()?;
        }
        // What is read again after a failure is in the log and the metrics already.
        let is_repeat = |(stream, offset): &(_, u64)| self.run.reported.get(stream) >= Some(offset);
        if reached.is_empty() || !reached.iter().all(is_repeat) {
            self.run.reported.extend(reached);
            written.notices.tell(self.run.observer);
            self.run.observer.progress(&written.tally);
        }
        self.acknowledge(committed, feed)
    }

    fn idle(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        if self.is_due() {
            self.commit(feed)?;
        }
        let until = Timestamp::from(ago(CLOCK_LAG));
        let next_tick = feed.sole_worker().and_then(|worker| worker.next_tick());
        let follows_clock = self.start.follows_clock && self.writer.traits.takes_rows;
        if follows_clock && next_tick.is_some_and(|time| time <= until) {
            self.tick(until, None, feed)?;
        }
        self.run.retry.passed(false, self.run.observer);
        self.run.observer.progress(&Tally::default());
        self.writer.sink.idle()
    }

    fn is_due(&self) -> bool {
        match self.writer.sink.backlog() {
            Backlog::Due => true,
            Backlog::Gathering => false,
            Backlog::Cheap => self
                .writer
                .dirty_since
                .is_some_and(|since| self.start.is_live || since.elapsed() >= COMMIT_INTERVAL),
        }
    }

    fn save_memory(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        feed.sole_worker().map_or(Ok(()), |worker| self.writer.save_memory(worker))
    }

    fn commit(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        self.save_memory(feed)?;
        let committed = self.commit_written()?;
        self.acknowledge(committed, feed)
    }

    /// Commits with the session's memory as it was last saved. `None` if there was nothing to commit.
    fn commit_written(&mut self) -> Result<Option<Committed>> {
        if self.writer.dirty_since.is_none() {
            return Ok(None);
        }
        let started = Instant::now();
        let committed = self.writer.commit()?;
        self.totals.add(&committed.tally);
        self.run.carries_over = false;
        self.run.observer.committed(started.elapsed(), committed.tally.conflicts);
        Ok(Some(committed))
    }

    fn acknowledge(&mut self, committed: Option<Committed>, feed: &mut Feed<'_>) -> Result<()> {
        let Some(committed) = committed else { return Ok(()) };
        self.writer.sink.publish(self.totals)?;
        self.run.retry.passed(true, self.run.observer);
        feed.ack(&committed.offsets);
        Ok(())
    }

    /// Commits, so that the sink can be closed for other policies, or for another process.
    fn hand_over(&mut self, newest: &Policies, feed: &mut Feed<'_>) -> Result<()> {
        // Another policy may fold messages otherwise.
        if newest.plan.fingerprint() != self.policies.plan.fingerprint()
            && feed.sole_worker().is_some_and(|worker| worker.is_ordered(false))
            && self.writer.traits.takes_rows
        {
            let finish =
                Message::new(&rejects::WINDOW.into(), Content::Finish, Bytes::new(), now());
            self.store(Work::Unmapped(finish.into()), feed)?;
        }
        self.commit(feed)
    }

    /// Where databases commit one by one, a tick needs a position of its own. It is committed alone.
    fn clock(&self) -> Option<Stream> {
        let is_needed = self.start.follows_clock && self.writer.progress.commits_databases_apart();
        Some(Stream::Clock(self.start.stream.as_deref().filter(|_| is_needed)?.into()))
    }

    fn tick(
        &mut self,
        time: Timestamp,
        floor: Option<Arc<Floor>>,
        feed: &mut Feed<'_>,
    ) -> Result<()> {
        let needs_commit = self.clock().is_some();
        if needs_commit {
            self.commit(feed)?;
        }
        let offset = time.as_micros() as u64;
        let tick = Message::new(&rejects::WINDOW.into(), Content::Tick, Bytes::new(), time);
        let position = Position::Offsets(Vec::from_iter(self.clock().map(|clock| (clock, offset))));
        let chunk = Chunk { position, needs_commit, ..Message { offset, floor, ..tick }.into() };
        self.store(Work::Unmapped(chunk), feed)
    }

    /// Closes the windows whose rows a database has committed just before a failure.
    fn repeat_tick(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        let Some(clock) =
            self.clock().filter(|_| feed.sole_worker().is_some_and(|it| it.is_ordered(false)))
        else {
            return Ok(());
        };
        let Writer { sink, progress, .. } = self.writer;
        let stored = sink.catalog().map_or(Ok(None), |catalog| progress.offset(catalog, &clock))?;
        let Some(floor) = progress.floor(&clock, stored.unwrap_or(0)..=u64::MAX) else {
            return Ok(());
        };
        self.tick(Timestamp::from_micros(floor.highest() as i64), Some(floor), feed)
    }
}

/// How far a chunk goes in each stream, or with `None` in its file.
fn reach(chunk: &Chunk) -> Vec<(Option<Stream>, u64)> {
    match &chunk.position {
        Position::None => Vec::new(),
        Position::File(position) if position.end.is_some() => vec![(None, u64::MAX)],
        Position::File(_) => {
            chunk.messages.iter().map(|text| (None, text.offset + text.size() as u64)).collect()
        }
        Position::Offsets(offsets) => {
            offsets.iter().map(|(stream, offset)| (Some(stream.clone()), *offset)).collect()
        }
    }
}
