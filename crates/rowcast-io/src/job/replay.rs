//! Maps a store's rejects again.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rowcast::decode::InputKind;
use rowcast::internal::StageExt;
use rowcast::{Mapper, Plan, Position, Reject, Row};

use crate::error::Result;
use crate::pipeline::{Encoder, Observer, Origin, Tally};
use crate::sink::state::{Failure, Kept, RejectFilter, Scope, row_name};
use crate::sink::writer::Writer;
use crate::sink::{BatchEncoder, BlobWriter};
use crate::source::{Charset, Envelope};

/// How rejects are replayed.
#[derive(Clone, Debug, Default)]
pub struct Replay {
    /// Which of them.
    pub filter: RejectFilter,
    /// Where the rows are numbered anew, map all of a partly stored message.
    pub whole: bool,
    /// Drop those that now give no row.
    pub drop_skipped: bool,
    /// Map the rejects of the policy with this id, which the plan lacks.
    pub for_policy: Option<String>,
    /// The encoding of payloads that are not UTF-8.
    pub charset: Option<Charset>,
}

/// Why a rejected message is still kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stay {
    /// It fails again.
    Fails,
    /// It now gives no row.
    Skipped,
    /// It is partly stored, and the policy's `readings` or `params` have changed.
    Renumbered,
    /// It was not kept whole.
    Incomplete,
    /// It is of a policy with this id, which the plan lacks.
    OtherPolicy(String),
}

/// What a replay did.
#[derive(Debug, Default)]
pub struct Replayed {
    /// Rejected messages that are now gone.
    pub mended: u64,
    /// Those that are not.
    pub staying: BTreeMap<Stay, u64>,
}

struct Job<'j> {
    replay: &'j Replay,
    writer: &'j mut Writer,
    observer: &'j mut dyn Observer,
    encoder: BatchEncoder,
    blobs: BlobWriter,
    tally: Tally,
}

fn position(outcome: &std::result::Result<Row<'_>, Reject>) -> Position {
    outcome.as_ref().map_or_else(Reject::position, Row::position)
}

impl Replay {
    /// Replays the rejects of `writer`'s store. `plans` has one for each set of flags that they
    /// were first mapped with.
    pub fn run(
        &self,
        writer: &mut Writer,
        plans: &[(serde_json::Value, Plan)],
        observer: &mut dyn Observer,
    ) -> Result<Replayed> {
        let (mut after, last) = (0, writer.last_reject()?);
        let (blobs, encoder, tally) =
            (BlobWriter::new(Some(writer.blobs())), writer.encoder(), Tally::default());
        let mut job = Job { replay: self, writer, observer, encoder, blobs, tally };
        let mut mappers: Vec<_> = plans.iter().map(|(_, plan)| plan.mapper()).collect();
        let mut replayed = Replayed::default();
        loop {
            let page = job.writer.rejects(&self.filter, (after, last))?;
            for kept in &page {
                after = kept.id;
                // One with other flags has come since the plans were made, and waits for the next
                // replay.
                let Some(index) = plans.iter().position(|(flags, _)| *flags == kept.flags) else {
                    continue;
                };
                let (plan, mapper) = (&plans[index].1, &mut mappers[index]);
                match job.one(kept, plan, mapper)? {
                    Some(stay) => *replayed.staying.entry(stay).or_default() += 1,
                    None => replayed.mended += 1,
                }
            }
            job.blobs.sync()?;
            job.writer.write(&job.encoder.take(), None)?;
            if job.writer.is_due() {
                job.writer.commit()?;
            }
            if !job.observer.advance(&std::mem::take(&mut job.tally)) || page.is_empty() {
                return Ok(replayed);
            }
        }
    }
}

impl Job<'_> {
    fn one(&mut self, kept: &Kept, plan: &Plan, mapper: &mut Mapper) -> Result<Option<Stay>> {
        let entry = (0..plan.ids().count() as u32)
            .find(|&entry| Some(plan.entry_key(entry)) == kept.policy.as_deref());
        match &kept.policy {
            _ if !kept.is_replayable => return Ok(Some(Stay::Incomplete)),
            Some(id) if entry.is_none() && kept.policy != self.replay.for_policy => {
                return Ok(Some(Stay::OtherPolicy(id.clone())));
            }
            _ => {}
        }
        let is_utf8 = std::str::from_utf8(&kept.payload).is_ok();
        let decoded = self
            .replay
            .charset
            .filter(|_| !is_utf8)
            .and_then(|charset| charset.decode(&kept.payload));
        let payload = decoded.as_ref().map_or(kept.payload.as_slice(), String::as_bytes);
        let message = Envelope { payload, topic: kept.topic.as_deref(), received: kept.received };
        let mut context = message.context();
        if plan.input_kind() == InputKind::Bytes {
            let mut stage = plan.stage();
            self.writer.resume_stage(&mut stage, None)?;
            context = stage.pass(context);
            self.writer.note_stage(&stage, None)?;
        }
        let outcomes = mapper.map(payload, &context);
        self.tally.messages += u64::from(outcomes.messages().min(1));

        let elements: HashSet<_> = kept.failures.iter().map(|failure| failure.element).collect();
        let outcomes = outcomes.filter(|outcome| {
            let Position { element, policy, .. } = position(outcome);
            let is_own = entry.zip(policy).is_none_or(|(entry, (given_to, _))| entry == given_to);
            is_own && (elements.contains(&None) || elements.contains(&Some(element)))
        });
        let Some(wanted) =
            self.wanted(kept, plan, outcomes.clone().map(|outcome| position(&outcome)))
        else {
            return Ok(Some(Stay::Renumbered));
        };

        let (mut rejects, mut answered, mut has_rows) = (Vec::new(), HashSet::default(), false);
        self.blobs.start_message();
        for outcome in outcomes {
            let position = position(&outcome);
            let Some(scope) =
                Failure::scopes(position).into_iter().find(|scope| wanted.contains(scope))
            else {
                continue;
            };
            answered.insert(scope);
            let reject = match outcome {
                Ok(row) => self.row(&row, kept, plan)?,
                Err(reject) => Some(reject),
            };
            has_rows |= reject.is_none();
            rejects.extend(reject);
        }
        // Only the server knows which rows it takes.
        if self.writer.is_shared() && has_rows {
            let (stored, refused) = self.writer.write(&self.encoder.take(), None)?;
            (has_rows, self.tally.rows) = (stored > 0, self.tally.rows - refused.len() as u64);
            rejects.extend(refused.into_iter().map(|(_, reject)| reject));
        }
        for reject in &rejects {
            self.tally.count(reject);
            self.observer.reject(
                reject,
                Origin { file: &kept.file, line: kept.line, column: None, topic: message.topic },
            );
        }

        let is_unanswered = |failure: &&Failure| {
            [failure.scope(), (failure.element, None), (None, None)]
                .iter()
                .all(|scope| !answered.contains(scope))
        };
        let silent: Vec<_> = kept
            .failures
            .iter()
            .filter(is_unanswered)
            .filter(|_| !self.replay.drop_skipped)
            .cloned()
            .collect();
        let is_partly_stored = kept.is_partly_stored || has_rows;
        let base = Kept {
            id: 0,
            token: String::new(),
            payload: payload.to_vec(),
            is_partly_stored,
            ..kept.clone()
        };
        let mut records = base.split(rejects.iter(), plan, |_| false);
        let stay = [(!records.is_empty(), Stay::Fails), (!silent.is_empty(), Stay::Skipped)]
            .into_iter()
            .find(|(holds, _)| *holds);
        let mut stay = stay.map(|(_, stay)| stay);
        // A message that could not be read is owed to each policy that it was first given to.
        if kept.policy.is_none() && records.iter().all(|record| record.policy.is_some()) {
            for id in self.missing_policies(kept, plan) {
                stay.get_or_insert_with(|| Stay::OtherPolicy(id.to_owned()));
                records.push(Kept { policy: Some(id.to_owned()), ..base.clone() });
            }
        }
        match records.iter_mut().find(|record| record.policy == kept.policy) {
            Some(same) => same.failures.extend(silent),
            None if silent.is_empty() => {}
            None => records.push(Kept { failures: silent, ..base }),
        }
        records.iter_mut().take(1).for_each(|first| first.id = kept.id);
        self.writer.keep(&records, Some(kept.id))?;
        Ok(stay)
    }

    fn missing_policies<'k>(&self, kept: &'k Kept, plan: &Plan) -> impl Iterator<Item = &'k str> {
        let (first, now) = (kept.flags["policies"].as_array(), plan.flags()["policies"].as_array());
        let missing =
            first.into_iter().flatten().filter(move |id| !now.is_some_and(|now| now.contains(id)));
        missing
            .filter_map(|id| id.as_str())
            .filter(|id| self.replay.for_policy.as_deref() != Some(id))
    }

    /// The scopes to map. `None` if the rows that failed can no longer be told from those stored.
    fn wanted(
        &self,
        kept: &Kept,
        plan: &Plan,
        positions: impl Iterator<Item = Position>,
    ) -> Option<HashSet<Scope>> {
        let of_rows = kept.failures.iter().filter(|failure| failure.reading.is_some());
        let shapes: HashMap<_, _> =
            of_rows.map(|failure| (failure.element, failure.shape.as_deref())).collect();
        let is_renumbered = |position: &Position| {
            let shape = position
                .policy
                .filter(|_| position.row.is_some())
                .map(|(_, policy)| plan.shape(policy));
            shapes.get(&Some(position.element)).is_some_and(|old| *old != shape)
        };
        let renumbered: HashSet<Scope> =
            positions.filter(is_renumbered).map(|p| (Some(p.element), None)).collect();
        let is_safe = renumbered.is_empty() || !kept.is_partly_stored || self.replay.whole;
        let same = kept
            .failures
            .iter()
            .filter(|failure| !renumbered.contains(&(failure.element, None)))
            .map(Failure::scope);
        is_safe.then(|| same.chain(renumbered.iter().copied()).collect())
    }

    /// Stores a row, unless a killed replay already did. Gives a reject if the store refuses it.
    fn row(&mut self, row: &Row<'_>, kept: &Kept, plan: &Plan) -> Result<Option<Reject>> {
        if let Some(reject) = self.writer.admit(row, &mut self.blobs)? {
            return Ok(Some(reject));
        }
        let name = row_name(row.position(), plan);
        self.writer.log_replay(kept, row.route(), &name)?;
        if self.writer.mark_replayed(kept, row.route(), &name) {
            self.tally.rows += 1;
            self.encoder.row(row, 0, kept.received);
        }
        Ok(None)
    }
}
