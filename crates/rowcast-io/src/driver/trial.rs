//! Maps a file without storing it, to see whether a table would get rows that it may have already.

use std::sync::Arc;

use super::feed::{self, Feed};
use super::mapped::{Fate, Mapped};
use super::worker::Worker;
use super::writer::Writer;
use super::{Options, Policies};
use crate::model::{Conflict, Error, Result};
use crate::source::{Next, Source, Start};

/// Fails if one would. Otherwise it tells whether it came to the end.
pub(super) fn run(
    source: &mut dyn Source,
    start: &Start,
    writer: &mut Writer<'_>,
    policies: &Arc<Policies>,
    options: &Options,
) -> Result<bool> {
    // Workers of its own leave no trace in the findings, the windows or the blobs.
    let options = Options { blobs: None, ..options.clone() };
    let mut workers = vec![Worker::new(policies, &options, writer)];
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
    workers.resize_with(options.threads.max(1), || Worker::new(policies, &options, writer));
    feed::in_parallel(source, &mut workers, check_all)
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
