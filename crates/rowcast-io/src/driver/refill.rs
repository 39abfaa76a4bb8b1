//! Squares a part of a file that is mapped again with the rejects that it gave before.
//!
//! An outcome is owed if no earlier load has dealt with it. A reject that is not owed is dropped, and a
//! stored failure goes when an outcome that is owed takes its place.

use foldhash::HashMap;
use rowcast::{Code, Plan, Position, Reject};

use super::mapped::{Fate, Log};
use crate::model::{Chunk, Coverage, Failure, Result, StoredReject, TableName};
use crate::sink::catalog::Catalog;

/// A row or a reject.
struct Outcome {
    position: Position,
    table: Option<TableName>,
    is_owed: bool,
    /// Its place among the log's rows, or else among its rejects.
    place: std::result::Result<usize, usize>,
}

struct Judge<'j> {
    coverage: &'j Coverage,
    plan: Plan,
    table_name: fn(&str, &str) -> TableName,
}

fn entry_of(position: Position) -> Option<usize> {
    position.policy.map(|(entry, _)| entry as usize)
}

impl Judge<'_> {
    fn is_held(&self, table: &TableName, entry: usize, mark: u64) -> bool {
        self.coverage.of(table).is_some_and(|held| mark <= held.earlier[entry])
    }

    fn owes_reject(&self, position: Position, table: Option<&TableName>, mark: u64) -> bool {
        let coverage = self.coverage;
        let Some(entry) = entry_of(position) else { return mark > coverage.read };
        let is_new = mark > coverage.mapped[entry];
        match table {
            Some(table) if coverage.of(table).is_some_and(|held| mark <= held.replayed) => false,
            Some(table) => is_new || !self.is_held(table, entry, mark),
            None => {
                let holds_any = coverage.tables.values().any(|held| mark <= held.earlier[entry]);
                is_new || coverage.may_fail_anew || !holds_any
            }
        }
    }

    /// Whether an outcome is the row that a stored failure stands for, or one of those rows.
    fn answers(&self, outcome: &Outcome, stored: &StoredReject, failure: &Failure) -> bool {
        let key = entry_of(outcome.position).map(|entry| self.plan.entry_key(entry as u32));
        let is_same_policy = stored.policy.is_none() || stored.policy.as_deref() == key;
        let is_renamed =
            || self.plan.signatures().iter().all(|one| Some(&one.key) != stored.policy.as_ref());
        let table = failure.route.as_ref().map(|(dbms, table)| (self.table_name)(dbms, table));
        Failure::scopes(outcome.position).contains(&failure.scope())
            && match &table {
                Some(_) if table == outcome.table => is_same_policy || is_renamed(),
                Some(other) => is_same_policy && self.coverage.of(other).is_none(),
                None => is_same_policy,
            }
    }
}

/// Leaves in the log only the rejects that are owed. Gives the id of each stored reject that has lost a
/// failure, and what is left of it.
pub(super) fn reconcile(
    chunk: &Chunk,
    log: &mut Log,
    catalog: &mut dyn Catalog,
    table_name: fn(&str, &str) -> TableName,
) -> Result<Vec<(i64, Option<StoredReject>)>> {
    let Some((coverage, message)) = chunk.coverage.as_deref().zip(chunk.messages.first()) else {
        return Ok(Vec::new());
    };
    let judge = Judge { coverage, plan: log.plans[0].clone(), table_name };
    let mut outcomes = HashMap::<u64, Vec<Outcome>>::default();
    let mut is_owed = Vec::new();
    for (place, (unit, reject)) in log.rejects.iter().enumerate() {
        let mark = log.mark(chunk, *unit);
        let position = reject.position();
        let table = reject.route().map(|route| table_name(&route.dbms, &route.table));
        let is_unfinished = log.units[*unit as usize].frame(chunk).is_unfinished;
        is_owed.push(is_unfinished || judge.owes_reject(position, table.as_ref(), mark));
        outcomes.entry(mark / 2).or_default().push(Outcome {
            position,
            table,
            is_owed: is_owed[place],
            place: Err(place),
        });
    }

    let mut stored = Vec::new();
    // The rejects of the windows that close at the end have the offset of the last message.
    let span = (
        message.offset - u64::from(message.bytes.is_empty() && message.offset > 0),
        message.offset + message.size() as u64,
    );
    for load in coverage.loads.iter().filter(|_| 2 * span.0 < coverage.read) {
        stored.extend(
            catalog.rejects_of(load, span)?.into_iter().filter(|stored| !stored.is_unfinished),
        );
    }
    for stored in &stored {
        outcomes.entry(stored.offset).or_default();
    }
    for (place, row) in log
        .rows
        .iter()
        .enumerate()
        .filter(|(_, row)| !stored.is_empty() && row.fate != Fate::Refused)
    {
        let mark = log.mark(chunk, row.unit);
        if let Some(of_message) = outcomes.get_mut(&(mark / 2)) {
            let table = log.tables[row.table as usize].name.clone();
            let is_owed = !judge.is_held(&table, row.entry(), mark);
            of_message.push(Outcome {
                position: row.position,
                table: Some(table),
                is_owed,
                place: Ok(place),
            });
        }
    }

    let mut changed = Vec::new();
    let mut unstored = Vec::new();
    for mut stored in stored {
        let of_message = &outcomes[&stored.offset];
        let mut failures = std::mem::take(&mut stored.failures);
        let count = failures.len();
        failures.retain(|failure| {
            let answers =
                of_message.iter().filter(|outcome| judge.answers(outcome, &stored, failure));
            let stays = answers.clone().all(|outcome| !outcome.is_owed);
            // The other rows that it stood for are still not stored, and each becomes a reject.
            for outcome in answers.filter(|outcome| !stays && !outcome.is_owed) {
                match outcome.place {
                    Ok(row) => unstored.push(row),
                    Err(reject) => is_owed[reject] = true,
                }
            }
            stays
        });
        if failures.len() < count {
            let left = StoredReject { failures, is_partly_stored: true, ..stored };
            changed.push((left.id, Some(left).filter(|left| !left.failures.is_empty())));
        }
    }
    let mut is_owed = is_owed.into_iter();
    log.rejects.retain(|_| is_owed.next().unwrap_or(true));
    unstored.sort_unstable();
    unstored.dedup();
    for place in unstored {
        let row = &mut log.rows[place];
        row.fate = Fate::Refused;
        let message = "this row failed when its file was first loaded, and its table has the file's other rows";
        let reject = Reject::new(Code::RefusedRow, message, "replay the rejects");
        log.rejects
            .push((row.unit, reject.of_row(row.position, &log.tables[row.table as usize].route)));
    }
    Ok(changed)
}
