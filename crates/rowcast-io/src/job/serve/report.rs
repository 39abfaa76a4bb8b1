//! What became of a group of messages: for their senders, the log and the metrics.

use rowcast::{Diagnostic, Plan, Position};

use super::Context;
use super::mapping::Stretch;
use crate::pipeline::{Origin, Rejected, Tally};
use crate::source::live::{Form, Message, Verdict};

/// How many rejects a reply words.
const REASONS: usize = 5;

#[derive(Default)]
pub(super) struct Report {
    /// One for each message.
    pub verdicts: Vec<Verdict>,
    tally: Tally,
    rows: Vec<(String, u64)>,
    rejects: Vec<(&'static str, Rejected)>,
    warnings: Vec<Diagnostic>,
}

/// What stands for a file's name in a message's rejects.
pub(super) fn source_of(message: &Message) -> &'static str {
    if message.form == Form::Body { "<http>" } else { "<broker>" }
}

impl Report {
    /// Adds a stretch whose rejects are in order, and gives its batch back.
    pub fn add<B>(&mut self, stretch: Stretch<'_, B>) -> B {
        let mut rejects = stretch.rejects.into_iter().peekable();
        let of_messages = stretch.tallies.into_iter().map(|(end, tally)| (end, tally, true));
        for (end, tally, is_message) in of_messages.chain([(u32::MAX, stretch.closed, false)]) {
            let mut verdict = Verdict { tally, reasons: Vec::new() };
            while let Some(rejected) = rejects.next_if(|rejected| rejected.frame < end) {
                verdict.tally.count(&rejected.reject);
                verdict
                    .reasons
                    .extend((verdict.reasons.len() < REASONS).then(|| rejected.reject.clone()));
                let source = stretch
                    .units
                    .get(rejected.frame as usize)
                    .map_or("<window>", |unit| source_of(unit.of));
                self.rejects.push((source, rejected));
            }
            self.tally.add(&verdict.tally);
            self.verdicts.extend(is_message.then_some(verdict));
        }
        self.warnings.extend(stretch.warnings.into_iter().map(|(_, warning)| warning));
        stretch.batch
    }

    /// Counts rows by policy: those that were `made`, but for those that were `refused`.
    pub fn count_rows(
        &mut self,
        plan: &Plan,
        made: impl Iterator<Item = Position>,
        refused: impl Iterator<Item = Position>,
    ) {
        let mut counts = Vec::<i64>::new();
        for (position, step) in made.map(|own| (own, 1)).chain(refused.map(|own| (own, -1))) {
            let entry = position.policy.map_or(0, |(entry, _)| entry as usize);
            counts.resize(counts.len().max(entry + 1), 0);
            counts[entry] += step;
        }
        let named = counts.into_iter().zip(0..).filter(|(count, _)| *count > 0);
        self.rows
            .extend(named.map(|(count, entry)| (plan.entry_key(entry).to_owned(), count as u64)));
    }

    /// Tells the log and the metrics, and gives the verdicts.
    pub fn publish(self, context: &Context) -> Vec<Verdict> {
        let origin = Origin { file: "<live>", line: None, column: None, topic: None };
        self.warnings.iter().for_each(|warning| context.log.warning(warning, origin));
        for (file, rejected) in &self.rejects {
            context.log.reject(
                &rejected.reject,
                Origin { file, topic: rejected.topic.as_deref(), ..origin },
            );
        }
        let mut counts = context.metrics.counts();
        counts.tally.add(&self.tally);
        self.rows
            .into_iter()
            .for_each(|(policy, rows)| *counts.rows.entry(policy).or_default() += rows);
        for (_, Rejected { reject, .. }) in &self.rejects {
            *counts
                .rejects
                .entry((reject.policy().unwrap_or_default().to_owned(), reject.code()))
                .or_default() += 1;
        }
        self.verdicts
    }
}
