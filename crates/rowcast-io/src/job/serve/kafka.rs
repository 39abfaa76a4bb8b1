//! From Kafka: a member of a consumer group, whose offsets move only with its rows.
//!
//! Whatever goes wrong, a rebalance too, has one cure: drop what is not committed, and read each
//! partition again from the store's offset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::Recorder;
use super::storing::Storing;
use super::trouble::Trouble;
use super::{Context, TICK};
use crate::error::Result;
use crate::sink::writer::Advance;
use crate::source::live::kafka::{Consumer, Partition};

/// How far a partition has come.
#[derive(Default)]
struct Progress {
    /// What the store's offset is expected to be.
    stored: Option<i64>,
    /// After the messages that were written since.
    written: Option<i64>,
}

pub(super) struct Member {
    pub context: Arc<Context>,
    pub consumer: Consumer,
    pub storing: Storing,
    pub recorder: Option<Recorder>,
}

impl Member {
    pub fn run(mut self) -> Result<()> {
        let mut trouble = Trouble::new(&self.context, "the store");
        while !self.context.is_stopping() {
            let pause = match self.consume(&mut trouble) {
                Ok(()) => Duration::ZERO,
                Err(error) => trouble.failed(&error),
            };
            self.storing.drop_uncommitted();
            // A member that does not poll is put out of its group.
            let until = Instant::now() + pause;
            while Instant::now() < until && !self.context.is_stopping() {
                self.consumer.poll(Duration::ZERO);
                std::thread::sleep(TICK / 2);
            }
            self.consumer.check()?;
        }
        Ok(())
    }

    /// Ends when the service stops, or the partitions have moved.
    fn consume(&mut self, trouble: &mut Trouble) -> Result<()> {
        let mut progress = BTreeMap::<Partition, Progress>::new();
        for partition in self.consumer.assignment()? {
            let stored = self.storing.offset(&self.consumer.stream(&partition))?;
            progress.insert(partition, Progress { stored, written: None });
        }
        self.consumer.rewind(progress.iter().map(|(partition, own)| (partition, own.stored)))?;
        let holds_rows = self.context.settings.files.is_some();
        loop {
            let is_last = self.context.is_stopping();
            let records = if is_last { Vec::new() } else { self.consumer.poll(TICK) };
            if self.consumer.has_moved() || self.consumer.check().is_err() {
                return Ok(());
            }
            if self.storing.is_wanted() {
                if !self.commit(&mut progress)? {
                    return Ok(());
                }
                self.storing.give_way(None)?;
            }
            self.storing.tend(!holds_rows)?;
            let until = self.storing.closing_time().filter(|_| records.is_empty());
            let (messages, has_work) = (
                Vec::from_iter(records.iter().map(|(_, message)| message)),
                !records.is_empty() || until.is_some(),
            );
            let report = has_work.then(|| self.storing.write(&messages, until)).transpose()?;
            for (partition, message) in &records {
                progress.entry(Partition::clone(partition)).or_default().written =
                    message.place.as_ref().map(|(_, offset)| offset + 1);
            }
            let is_due = is_last || self.storing.is_due() || has_work && !holds_rows;
            if is_due && !self.commit(&mut progress)? {
                return Ok(());
            }
            trouble.passed(has_work);
            report.into_iter().for_each(|report| _ = report.publish(&self.context));
            self.recorder.iter_mut().for_each(|recorder| recorder.add(&messages, &self.context));
            if is_last {
                return Ok(());
            }
        }
    }

    /// `false` if another member has moved an offset: then nothing is committed.
    fn commit(&mut self, progress: &mut BTreeMap<Partition, Progress>) -> Result<bool> {
        let moved: Vec<_> = progress
            .iter()
            .filter_map(|(partition, own)| Some((partition.clone(), own.stored, own.written?)))
            .collect();
        let advance = |(partition, from, next): &(Partition, _, _)| Advance {
            stream: self.consumer.stream(partition),
            from: *from,
            next: *next,
        };
        if !self.storing.advance(&Vec::from_iter(moved.iter().map(advance)))? {
            return Ok(false);
        }
        self.storing.commit(None)?;
        progress.values_mut().for_each(|own| own.stored = own.written.take().or(own.stored));
        // With files, the group's offsets are the only ones.
        let is_only_record = self.context.settings.files.is_some() || self.context.is_stopping();
        self.consumer
            .commit(moved.iter().map(|(partition, _, next)| (partition, *next)), is_only_record);
        Ok(true)
    }
}
