//! A service's store: opened again after a failure, and lent to a replay that asks for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcast::Timestamp;
use rowcast::decode::InputKind;

use super::mapping::{Mapping, Stretch, stretches};
use super::report::{Report, source_of};
use super::{Context, TICK};
use crate::error::Result;
use crate::pipeline::{Origin, Rejected};
use crate::sink::state::{Kept, fresh_id, meta};
use crate::sink::writer::{Advance, Writer};
use crate::sink::{Batch, BatchEncoder, RowCounts, lock};
use crate::source::Frame;
use crate::source::live::{Message, now};

/// A message has its receive time a moment before it is mapped.
const CLOCK_LAG_MICROS: i64 = 200_000;
const END_OF_TIME: i64 = 253_402_300_799_000_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

struct Open {
    writer: Writer,
    mapping: Mapping<BatchEncoder>,
}

pub(super) struct Storing {
    context: Arc<Context>,
    open: Option<Open>,
    /// The databases that have committed the rows of a commit which then failed. When it is
    /// repeated, they are passed over.
    pub done: BTreeSet<String>,
    looked: Instant,
    pruned: Instant,
}

impl Storing {
    pub fn new(context: &Arc<Context>) -> Self {
        let (context, looked, pruned) = (Arc::clone(context), Instant::now(), Instant::now());
        Self { context, open: None, done: BTreeSet::new(), looked, pruned }
    }

    /// Runs a step. If it fails, all that was not committed is rolled back.
    fn step<T>(&mut self, step: impl FnOnce(&mut Open, &Context) -> Result<T>) -> Result<T> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                let Context { state, settings, .. } = &*self.context;
                let mut writer = Writer::open(state, "", settings.clone())?;
                writer.pass_over(self.done.clone());
                let mut mapping =
                    Mapping::new(self.context.policies(), writer.encoder(), Some(writer.blobs()));
                writer.resume_stage(&mut mapping.stage, Some(&self.context.name))?;
                Open { writer, mapping }
            }
        };
        let result = step(&mut open, &self.context);
        self.done = open.writer.passed_over();
        self.open = Some(open).filter(|_| result.is_ok());
        result
    }

    /// How far the spool is stored.
    pub fn position(&mut self) -> Result<u64> {
        self.step(|open, context| {
            Ok(open
                .writer
                .value(&meta::spool(&context.name))?
                .and_then(|text| text.parse().ok())
                .unwrap_or(0))
        })
    }

    /// The time by which windows are to be closed, if there is one to close.
    pub fn closing_time(&self) -> Option<Timestamp> {
        let until = Timestamp::from_micros(now().as_micros() - CLOCK_LAG_MICROS);
        self.open.as_ref()?.mapping.is_due(until).then_some(until)
    }

    /// Writes rows and rejects, and then closes the windows that are over `until`.
    pub fn write(&mut self, messages: &[&Message], until: Option<Timestamp>) -> Result<Report> {
        self.step(|Open { writer, mapping }, context| {
            let mut report = Report::default();
            for messages in stretches(messages) {
                let mut stretch = mapping.map(messages, until)?;
                store(writer, &mut stretch, &mut report)?;
                report.add(stretch);
            }
            mapping.take_on_error_counts(|policy, column, count| {
                *context.metrics.counts().on_error_counts.entry((policy, column)).or_default() +=
                    count
            });
            Ok(report)
        })
    }

    /// What tells the store from any other.
    pub fn id(&mut self) -> Result<String> {
        self.step(|Open { writer, .. }, _| match writer.value(meta::ID)? {
            Some(id) => Ok(id),
            None => {
                let id = fresh_id();
                writer.set_value(meta::ID, Some(&id)).and_then(|()| writer.commit()).map(|()| id)
            }
        })
    }

    pub fn offset(&mut self, stream: &str) -> Result<Option<i64>> {
        self.step(|open, _| open.writer.offset(stream))
    }

    pub fn advance(&mut self, steps: &[Advance]) -> Result<bool> {
        self.step(|open, _| open.writer.advance(steps))
    }

    pub fn drop_uncommitted(&mut self) {
        (self.open, self.done) = Default::default();
    }

    pub fn is_due(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.writer.is_due())
    }

    /// Makes all that was written durable, with the spool's `position`.
    pub fn commit(&mut self, position: Option<u64>) -> Result<()> {
        self.step(|Open { writer, mapping }, context| {
            let (started, conflicts) = (Instant::now(), writer.conflicts());
            if mapping.policies.plan.input_kind() == InputKind::Bytes {
                writer.note_stage(&mapping.stage, Some(&context.name))?;
            }
            position.iter().try_for_each(|position| {
                writer.set_value(&meta::spool(&context.name), Some(&position.to_string()))
            })?;
            writer.commit()?;
            context.metrics.committed(started.elapsed());
            context.metrics.counts().conflicts += writer.conflicts() - conflicts;
            Ok(())
        })
    }

    /// Whether the policies are new, or another process asks for the store.
    pub fn is_wanted(&mut self) -> bool {
        let Some(Open { mapping, .. }) = &self.open else { return false };
        let looks = self.looked.elapsed() >= TICK;
        if !Arc::ptr_eq(&mapping.policies, &self.context.policies())
            || looks && lock::is_asked_for(&self.context.state)
        {
            return true;
        }
        self.looked = if looks { Instant::now() } else { self.looked };
        false
    }

    /// If the store is wanted, commits with `position` and closes it. Tells whether it did.
    pub fn give_way(&mut self, position: Option<u64>) -> Result<bool> {
        let (is_wanted, newest) = (self.is_wanted(), self.context.policies());
        let Some(Open { mapping, .. }) = self.open.as_ref().filter(|_| is_wanted) else {
            return Ok(false);
        };
        // Another policy may fold messages otherwise.
        if mapping.policies.plan.fingerprint() != newest.plan.fingerprint() {
            self.write(&[], Some(Timestamp::from_micros(END_OF_TIME)))?.publish(&self.context);
        }
        self.commit(position)?;
        self.open = None;
        while lock::is_asked_for(&self.context.state) && !self.context.is_stopping() {
            std::thread::sleep(TICK / 10);
        }
        Ok(true)
    }

    /// Opens the store if it is closed, and drops some old rejects now and then. Those go with the
    /// next commit; with `commits`, at once.
    pub fn tend(&mut self, commits: bool) -> Result<()> {
        let keep = self.context.keep.filter(|_| self.pruned.elapsed() >= PRUNE_INTERVAL);
        self.pruned = keep.map_or(self.pruned, |_| Instant::now());
        self.step(|Open { writer, .. }, _| match keep {
            Some(keep) if writer.drop_rejects(super::prune::cutoff(keep))? && commits => {
                writer.commit()
            }
            _ => Ok(()),
        })
    }
}

/// Writes a stretch, and adds to its rejects the rows that the store refuses.
fn store(writer: &mut Writer, stretch: &mut Stretch<'_, Batch>, report: &mut Report) -> Result<()> {
    let Stretch { plan, units, batch, rejects, tallies, closed, .. } = stretch;
    writer.drop_stored(batch, |frame| {
        units.get(frame as usize)?.of.place.as_ref().map(|(stream, offset)| (&**stream, *offset))
    });
    let (_, refused) = writer.write(batch, None)?;
    report.count_rows(
        plan,
        batch.rows().map(|(_, _, position)| position),
        refused.iter().map(|(_, reject)| reject.position()),
    );
    if rejects.is_empty() && refused.is_empty() {
        return Ok(());
    }
    let mut stored = RowCounts::of(batch);
    for (index, reject) in refused {
        stored.remove(index, reject.position());
        let message = tallies.partition_point(|(end, _)| *end <= index);
        tallies.get_mut(message).map_or(&mut *closed, |(_, tally)| tally).rows -= 1;
        let envelope = units.get(index as usize).map(|unit| unit.envelope());
        let envelope = envelope.unwrap_or(crate::source::Envelope {
            payload: &[],
            topic: None,
            received: now(),
        });
        rejects.push(Rejected::new(reject, index, &Frame::on_line(0), &envelope, false));
    }
    rejects.sort_by_key(|rejected| rejected.frame);
    for of_unit in rejects.chunk_by(|a, b| a.frame == b.frame) {
        let Some(unit) = units.get(of_unit[0].frame as usize) else { continue };
        let origin =
            Origin { file: source_of(unit.of), line: unit.line, column: None, topic: None };
        let whole = Kept {
            is_replayable: unit.fault.is_none(),
            ..Kept::new(&unit.envelope(), origin, plan)
        };
        let records = whole.split(of_unit.iter().map(|own| &own.reject), plan, |entry| {
            stored.has(of_unit[0].frame, entry)
        });
        writer.keep(&records, None)?;
    }
    Ok(())
}
