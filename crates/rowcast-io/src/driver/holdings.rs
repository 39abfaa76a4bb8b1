//! Records which tables have got rows: of which load, from which policy, and under which name.

use foldhash::HashSet;
use rowcast::Plan;

use super::mapped::{Fate, Log, RowNote};
use super::names::Claim;
use super::progress::Progress;
use crate::model::{Chunk, Content, Error, ErrorKind, Holding, Position, Result};
use crate::sink::Sink;

/// Those that the sink has been told of since it was opened.
#[derive(Default)]
pub(super) struct Holdings {
    of_writers: HashSet<Holding>,
    /// Only of the current load.
    of_load: HashSet<Holding>,
}

/// One row for each table, entry and fate.
fn representatives<'l>(log: &'l Log, plan: &Plan) -> impl Iterator<Item = &'l RowNote> {
    let entries = plan.signatures().len();
    let mut seen = vec![[false; 3]; log.tables.len() * entries];
    log.rows.iter().filter(move |row| {
        !std::mem::replace(
            &mut seen[row.table as usize * entries + row.entry()][row.fate as usize],
            true,
        )
    })
}

impl Holdings {
    fn record_names(
        &mut self,
        log: &Log,
        sink: &mut dyn Sink,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut of_others = None;
        let filled = log.tables.iter().filter(|table| table.new_rows > 0);
        for claim in filled.flat_map(|table| &table.claims) {
            let Claim { holding, warning } = claim;
            if self.of_writers.contains(holding) {
                continue;
            }
            if sink.traits().is_shared && of_others.is_none() {
                of_others = Some(sink.holdings(Holding::NAME)?);
            }
            let rivals = || of_others.iter().flatten().filter(|other| claim.competes_with(other));
            if rivals().next().is_some() && rivals().all(|other| other != holding) {
                let error = Error::new(
                    "another writer has just given a table or a column to another name",
                    "try again",
                );
                return Err(error.with_kind(ErrorKind::Superseded));
            }
            progress.touch(&holding.table.0, None);
            sink.hold(holding)?;
            self.of_writers.insert(holding.clone());
            if let Some(warning) = warning {
                let help = "to choose the names, give \"table\" or \"name\" an \"apply\", or declare the column";
                tracing::warn!(help, "{warning}");
            }
        }
        Ok(())
    }

    /// Takes in a chunk that is written. `plan` is the job's.
    pub fn record(
        &mut self,
        chunk: &Chunk,
        log: &Log,
        plan: &Plan,
        sink: &mut dyn Sink,
        progress: &mut Progress,
    ) -> Result<()> {
        self.record_names(log, sink, progress)?;
        if chunk.messages.first().is_some_and(|first| matches!(first.content, Content::Replayed(_)))
        {
            return record_replays(chunk, log, sink, progress);
        }
        for row in representatives(log, plan) {
            let table = &log.tables[row.table as usize].name;
            let signature = &plan.signatures()[row.entry()];
            let holding = |load: &str, policy| Holding {
                load: load.to_owned(),
                table: table.clone(),
                policy,
                replayed: 0,
            };
            let rollup = log.tables[row.table as usize].rollup.as_deref();
            let of_writer = holding(Holding::ANY_SOURCE, Holding::writer(signature, rollup));
            if row.fate != Fate::Refused && !self.of_writers.contains(&of_writer) {
                progress.touch(&table.0, None);
                sink.hold(&of_writer)?;
                self.of_writers.insert(of_writer);
            }
            let Position::File(position) = &chunk.position else { continue };
            let load = &mut progress.ledger.loads[position.load];
            load.give(table.clone(), signature.key.clone(), 2 * position.checkpoint.offset);
            let of_load = holding(&load.id, signature.key.clone());
            if row.fate != Fate::Refused && !self.of_load.contains(&of_load) {
                if self.of_load.iter().next().is_some_and(|old| old.load != of_load.load) {
                    self.of_load.clear();
                }
                progress.touch(&table.0, Some((position.load, &position.checkpoint)));
                sink.hold(&of_load)?;
                self.of_load.insert(of_load);
            }
        }
        Ok(())
    }
}

/// A table that a replay has mended rows into holds rows of their load.
fn record_replays(
    chunk: &Chunk,
    log: &Log,
    sink: &mut dyn Sink,
    progress: &mut Progress,
) -> Result<()> {
    let mut furthest = foldhash::HashMap::default();
    for row in log.rows.iter().filter(|row| row.fate != Fate::Refused) {
        if let Content::Replayed(replayed) = &log.message(chunk, row.unit).content
            && let Some(load) = &replayed.stored.load
        {
            let policy = replayed.plan.entry_key(row.entry() as u32);
            let offset = furthest.entry((load, row.table, policy)).or_default();
            *offset = replayed.stored.offset.max(*offset);
        }
    }
    if let Some(catalog) =
        sink.catalog().filter(|_| !furthest.is_empty() && progress.ledger.loads.is_empty())
    {
        progress.read_loads(catalog)?;
    }
    for ((load, table, policy), replayed) in furthest {
        let Some(index) = progress.ledger.find(load) else { continue };
        let table = log.tables[table as usize].name.clone();
        let state = &mut progress.ledger.loads[index];
        let checkpoint = state.record.checkpoint.clone();
        state.give(table.clone(), policy.to_owned(), checkpoint.mark().min(2 * replayed));
        progress.touch(&table.0, Some((index, &checkpoint)));
        progress.change_loads([index]);
        sink.hold(&Holding { load: load.clone(), table, policy: policy.to_owned(), replayed })?;
    }
    Ok(())
}
