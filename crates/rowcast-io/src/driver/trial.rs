//! Maps a file without storing it, to learn something before its first row is stored.

use std::sync::Arc;

use super::feed::{self, Feed};
use super::mapped::{Fate, Mapped};
use super::worker::Worker;
use super::writer::Writer;
use super::{Options, Policies};
use crate::model::{Conflict, Content, Error, ErrorKind, Result};
use crate::source::{Next, Source, Start};

/// A worker of its own leaves no trace in the findings, the windows or the blobs.
fn worker(policies: &Arc<Policies>, options: &Options, writer: &mut Writer<'_>) -> Worker {
    let mut worker = Worker::new(policies, &Options { blobs: None, ..options.clone() }, writer);
    worker.output.rollups.open = None;
    worker
}

/// Tells a worker's memory which series a file has newer rows of. It reads on only while it has met
/// one of which the file may be a backfill.
pub(super) fn survey(
    source: &mut dyn Source,
    owner: &mut Worker,
    writer: &mut Writer<'_>,
    policies: &Arc<Policies>,
    options: &Options,
) -> Result<()> {
    let mut worker = worker(policies, options, writer);
    worker.session.swap_series(&mut owner.session);
    worker.session.set_surveying(true);
    let mut read = || loop {
        match source.next()? {
            Next::Chunk(chunk)
                if chunk.messages.iter().all(|it| !matches!(it.content, Content::Finish)) =>
            {
                worker.map(chunk)?
            }
            _ => return Ok(()),
        };
        if !worker.session.may_be_backfill() {
            return Ok(());
        }
    };
    // What is wrong with the input shows again when it is loaded.
    let result = read()
        .or_else(|error: Error| if error.kind() == ErrorKind::Input { Ok(()) } else { Err(error) });
    worker.session.set_surveying(false);
    worker.session.swap_series(&mut owner.session);
    result
}

/// Fails if a table would get rows that it may have already. Otherwise it tells whether it came to the end.
pub(super) fn run(
    source: &mut dyn Source,
    start: &Start,
    writer: &mut Writer<'_>,
    policies: &Arc<Policies>,
    options: &Options,
) -> Result<bool> {
    let mut workers = vec![worker(policies, options, writer)];
    let keeps_keys = writer.traits.keeps_keys;
    let check_all = |mut feed: Feed<'_>| loop {
        match feed.next()? {
            Next::Chunk(work) => check(&feed.map(work)?, keeps_keys)?,
            next => return Ok(matches!(next, Next::End)),
        }
    };
    if !start.is_parallel || workers[0].session.is_ordered() {
        return check_all(Feed::Inline(source, &mut workers[0]));
    }
    workers.resize_with(options.threads.max(1), || worker(policies, options, writer));
    feed::on_workers(source, &mut workers, check_all)
}

fn check(Mapped { chunk, log, .. }: &Mapped, keeps_keys: bool) -> Result<()> {
    for row in log.rows.iter().filter(|row| row.fate == Fate::New) {
        let table = &log.tables[row.table as usize];
        let Some(held) = &table.held else { continue };
        let applies = |conflict: &&Conflict| match conflict.yields_to_key {
            true => table.has_keyless_rows || !keeps_keys,
            false => {
                held.floor(row.entry()) == 0
                    && !conflict.exempt[row.entry()]
                    && log.mark(chunk, row.unit) <= conflict.until
            }
        };
        if let Some(Conflict { cause, .. }) = held.conflicts.iter().find(applies) {
            let (database, table) = &table.name;
            let message = format!(
                "{} is not loaded: `{database}.{table}` {cause}",
                log.message(chunk, row.unit).origin
            );
            let help = "pass --again to load all of it regardless, which may double rows, or --table to load it \
                        into another table";
            return Err(Error::new(message, help).of_input());
        }
    }
    Ok(())
}
