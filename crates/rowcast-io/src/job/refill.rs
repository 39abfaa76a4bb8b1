//! Squares a part of a file that is read again with the rejects that it gave before.

use foldhash::{HashMap, HashSet};
use rowcast::{Plan, Position, Reject};

use crate::error::Result;
use crate::pipeline::Rejected;
use crate::sink::Batch;
use crate::sink::sqlite::database_name;
use crate::sink::state::{Failure, Kept, Scope, row_name};
use crate::sink::writer::{Standing, Writer};
use crate::source::Chunk;

/// A kept reject, with its failures' scopes.
type Pending = (Kept, HashSet<Scope>);

/// Leaves in `rejects` only those that are new, or whose rows were lost with a deleted database.
/// A kept reject loses each failure whose row the refill has stored.
pub(super) fn reconcile(
    writer: &mut Writer,
    load: &Standing,
    (chunk, batch): (&Chunk, &Batch),
    rejects: &mut Vec<Rejected>,
    plan: &Plan,
) -> Result<()> {
    let is_new =
        |frame: u32| chunk.frames[frame as usize].is_unfinished || chunk.end_of(frame) > load.floor;
    if load.lagging.is_empty() {
        rejects.retain(|rejected| is_new(rejected.frame));
        return Ok(());
    }
    let span = (chunk.offset, chunk.checkpoint.offset.min(load.floor));
    let (mut pending, mut replays) = (HashMap::<u64, Vec<Pending>>::default(), HashMap::default());
    for kept in writer.rejects_of(&load.id, span)? {
        let scopes = kept.failures.iter().map(Failure::scope).collect();
        pending.entry(kept.offset).or_default().push((kept, scopes));
    }
    for (offset, row, dbms) in writer.replays_of(&load.id, span)? {
        // A failure of a whole message stands for any row of it.
        *replays.entry((offset, None)).or_default() |= load.lagging.contains(&dbms);
        replays.insert((offset, Some(row)), load.lagging.contains(&dbms));
    }
    let is_refilled = |dbms: &str| load.lagging.contains(&*database_name(dbms));
    let covers = |(kept, scopes): &Pending, position: Position| {
        let is_own =
            |(entry, _)| kept.policy.as_deref().is_none_or(|key| key == plan.entry_key(entry));
        position.policy.is_none_or(|policy| {
            is_own(policy) && Failure::scopes(position).iter().any(|scope| scopes.contains(scope))
        })
    };

    let was_lost = |offset: u64, reject: &Reject| {
        let position = reject.position();
        let replayed = replays.get(&(offset, position.row.map(|_| row_name(position, plan))));
        let is_kept =
            pending.get(&offset).is_some_and(|all| all.iter().any(|one| covers(one, position)));
        !is_kept && replayed.copied().unwrap_or_else(|| reject.dbms().is_some_and(is_refilled))
    };
    rejects.retain(|rejected| {
        is_new(rejected.frame) || was_lost(chunk.end_of(rejected.frame), &rejected.reject)
    });

    for (route, frame, position) in batch.rows().filter(|(route, ..)| is_refilled(&route.dbms)) {
        for one in pending
            .get_mut(&chunk.end_of(frame))
            .into_iter()
            .flatten()
            .filter(|one| covers(one, position))
        {
            // A wider failure stays, and its replay passes over the marked row.
            if !one.1.remove(&(Some(position.element), position.row)) {
                writer.mark_replayed(&one.0, route, &row_name(position, plan));
            }
        }
    }
    for (mut kept, scopes) in
        pending.into_values().flatten().filter(|(kept, scopes)| scopes.len() < kept.failures.len())
    {
        kept.failures.retain(|failure| scopes.contains(&failure.scope()));
        let (id, stays) = (kept.id, !kept.failures.is_empty());
        writer
            .keep(stays.then_some(Kept { is_partly_stored: true, ..kept }).as_slice(), Some(id))?;
    }
    Ok(())
}
