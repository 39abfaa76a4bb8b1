//! Files, pipes and replays.

use std::sync::Arc;

use rowcast::Plan;

use super::{Case, Fixture, ROWS, Sequel, Trial, WINDOWS, at_each_point, drive};
use crate::model::{ChunkSize, RejectFilter, Replay};
use crate::sink::Role;
use crate::source::file::{FileSource, Reader};
use crate::source::pipe::Pipe;
use crate::source::replay::ReplaySource;
use crate::source::spool::{Spool, SpoolReader};
use crate::source::text::{Input, Reading};
use crate::source::{Next, Source, Start};

const BOTH: &[Sequel] = &[Sequel::Retry, Sequel::Restart];

fn reader<F: Fixture>(trial: &Trial<'_, F>, plan: Plan) -> Reader {
    let path = trial.folder.join("in.jsonl");
    let text = trial.case.messages.join("\n") + "\n";
    std::fs::write(&path, &text).unwrap();
    Reader {
        input: Input { path: Some(path), size: Some(text.len() as u64) },
        reading: Reading::default(),
        plan,
        chunk_size: ChunkSize::AtMost(4),
        bytes_read: Arc::default(),
        is_stopping: Arc::default(),
    }
}

fn load<F: Fixture>(case: &Case) {
    at_each_point::<F>(case, Role::Load, BOTH, |trial| {
        trial
            .completes(|driver| drive(driver, FileSource::new(reader(trial, trial.plan()), false)));
    });
}

pub(crate) fn from_a_file<F: Fixture>() {
    load::<F>(&ROWS);
}

pub(crate) fn windows_from_a_file<F: Fixture>() {
    load::<F>(&WINDOWS);
}

/// The rows for a table that is not admitted are rejects, and are not stored too.
pub(crate) fn within_a_limit<F: Fixture>() {
    const MESSAGES: &[&str] = &[r#"{"d":"a","n":1}"#, r#"{"d":"b","n":2}"#, r#"{"d":"a","n":3}"#];
    load::<F>(&Case {
        messages: MESSAGES,
        numbers: &[1.0, 3.0],
        rejected: &MESSAGES[1..2],
        max_tables: 1,
        ..ROWS
    });
}

/// A pipe cannot be read again, so it goes through a spool.
pub(crate) fn from_a_pipe<F: Fixture>() {
    at_each_point::<F>(&ROWS, Role::Stream, BOTH, |trial| {
        let mut reader = reader(trial, trial.plan());
        reader.input.size = None;
        let open = || Spool::open(&trial.folder.join("spool"), 1, 1 << 20, |_| {}).unwrap();
        let mut pipe = Pipe::new(&reader, None).unwrap();
        loop {
            match pipe.next().unwrap() {
                // Each opening begins a segment, and so a chunk.
                Next::Chunk(chunk) => _ = open().append(&chunk.messages, false).unwrap(),
                Next::Idle => {}
                _ => break,
            }
        }
        trial.completes(|driver| {
            let spool = open();
            spool.close(None);
            drive(driver, SpoolReader::new(&spool, 0, "test", Start::default()))
        });
    });
}

pub(crate) fn from_a_replay<F: Fixture>() {
    at_each_point::<F>(&ROWS, Role::Replay, BOTH, |trial| {
        let failing = Plan::compile(ROWS.policy.replace("float", "uuid")).unwrap();
        let file = FileSource::new(reader(trial, failing.clone()), false);
        trial.undisturbed(failing, |driver| drive(driver, file)).unwrap();
        assert!(trial.numbers().is_empty());
        trial.completes(|driver| {
            let plans = vec![(trial.plan().flags().clone(), trial.plan())];
            drive(driver, ReplaySource::new(RejectFilter::default(), Replay::default(), plans))
        });
    });
}
