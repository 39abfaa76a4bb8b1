//! Squares a part of a file that is read again with the rejects that it gave before.

use foldhash::{HashMap, HashSet};
use rowcast::{Plan, Position, Reject};

use super::mapped::{Fate, Log};
use super::progress::Progress;
use crate::model::{Chunk, Failure, Result, Scope, StoredReject, row_name};
use crate::sink::catalog::Catalog;
use crate::sink::names::database_name;

/// A stored reject, with the scopes of those of its failures that still hold.
struct Pending {
    stored: StoredReject,
    scopes: HashSet<Scope>,
}

impl Pending {
    fn covers(&self, position: Position, plan: &Plan) -> bool {
        let Some((entry, _)) = position.policy else { return true };
        self.stored.policy.as_deref().is_none_or(|key| key == plan.entry_key(entry))
            && Failure::scopes(position).iter().any(|scope| self.scopes.contains(scope))
    }
}

/// Leaves in the log only the rejects that are new, or whose rows were lost with a deleted database.
/// A stored reject loses each failure whose row the refill has stored: it gives the id of each such
/// reject, and what is left of it.
pub(super) fn reconcile(
    load: &str,
    chunk: &Chunk,
    log: &mut Log,
    catalog: &mut dyn Catalog,
    progress: &mut Progress,
) -> Result<Vec<(i64, Option<StoredReject>)>> {
    let Some(message) = chunk.messages.first() else { return Ok(Vec::new()) };
    let Some(floor) = message.floor.as_deref().filter(|floor| message.offset < floor.catalog)
    else {
        return Ok(Vec::new());
    };
    let plan = &log.plans[0];
    let is_refilled = |dbms: &str| floor.refilling.contains(&*database_name(dbms));
    let span = (message.offset, floor.catalog.min(message.offset + message.size() as u64));
    let mut pending = HashMap::<u64, Vec<Pending>>::default();
    // Whether a replay's row is gone, by its message's end and its name.
    let mut replays = HashMap::default();
    if !floor.refilling.is_empty() {
        for stored in catalog.rejects_of(load, span)? {
            let scopes = stored.failures.iter().map(Failure::scope).collect();
            pending.entry(stored.offset).or_default().push(Pending { stored, scopes });
        }
        for row in catalog.replay_log().map_or(Ok(Vec::new()), |log| log.rows_of(load, span))? {
            let is_gone = floor.refilling.contains(&row.database);
            // A failure of a whole message stands for any row of it.
            *replays.entry((row.offset, None)).or_default() |= is_gone;
            replays.insert((row.offset, Some(row.name)), is_gone);
        }
    }

    let was_lost = |end: u64, reject: &Reject| {
        let position = reject.position();
        let replayed = replays.get(&(end, position.row.map(|_| row_name(position, plan))));
        let is_kept = pending.get(&end).into_iter().flatten().any(|one| one.covers(position, plan));
        !is_kept && replayed.copied().unwrap_or_else(|| reject.dbms().is_some_and(is_refilled))
    };
    log.rejects.retain(|(unit, reject)| {
        let frame = log.units[*unit as usize].frame(chunk);
        let end = message.end_of(frame);
        frame.is_unfinished || end > floor.catalog || was_lost(end, reject)
    });

    for row in log.rows.iter().filter(|row| row.fate != Fate::Refused) {
        let dbms = &log.route(row).dbms;
        let of_message = pending.get_mut(&log.end(chunk, row.unit)).filter(|_| is_refilled(dbms));
        for one in of_message.into_iter().flatten().filter(|one| one.covers(row.position, plan)) {
            // A wider failure stays, and its replay passes over the marked row.
            if !one.scopes.remove(&(Some(row.position.element), row.position.row)) {
                let mark = one.stored.mark(row.position, plan);
                progress.database(&database_name(dbms)).marks.push(mark);
            }
        }
    }
    let mut changed = Vec::new();
    for Pending { mut stored, scopes } in pending.into_values().flatten() {
        if scopes.len() < stored.failures.len() {
            stored.failures.retain(|failure| scopes.contains(&failure.scope()));
            stored.is_partly_stored = true;
            changed.push((stored.id, Some(stored).filter(|left| !left.failures.is_empty())));
        }
    }
    Ok(changed)
}
