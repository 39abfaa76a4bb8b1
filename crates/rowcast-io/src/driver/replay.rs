//! Which outcomes of a rejected message a replay is after, and what is left of the reject then.

use foldhash::{HashMap, HashSet};
use rowcast::{Code, Contribution, Outcomes, Position, Reject, Row};

use super::mapped::{Fate, Log};
use super::progress::Progress;
use crate::model::{Chunk, Content, Failure, Replayed, Scope, Stay, StoredReject};
use crate::sink::names::database_name;

type Outcome<'a> = std::result::Result<Row<'a>, Reject>;

/// One reject's replay.
pub(super) struct Attempt {
    /// The place of its policy in the plan.
    pub entry: Option<u32>,
    /// Why it is left as it is.
    obstacle: Option<Stay>,
    /// The scopes that have given a row or a reject.
    answered: HashSet<Scope>,
    /// Where its payload gives several documents, the unit and the place of each.
    pub parts: Vec<(u32, u32)>,
    /// The database, the document and the place of each row that has gone into a rollup.
    pub counted: Vec<(String, Option<u32>, Position)>,
}

fn position(outcome: &Outcome<'_>) -> Position {
    outcome.as_ref().map_or_else(Reject::position, Row::position)
}

impl Attempt {
    pub fn new(Replayed { stored, plan, settings, .. }: &Replayed) -> Self {
        let mut entries = 0..plan.ids().count() as u32;
        let entry = entries.find(|&entry| Some(plan.entry_key(entry)) == stored.policy.as_deref());
        let obstacle = match &stored.policy {
            _ if !stored.is_replayable => Some(Stay::Incomplete),
            Some(id) if entry.is_none() && stored.policy != settings.for_policy => {
                Some(Stay::OtherPolicy(id.clone()))
            }
            _ => None,
        };
        Self {
            entry,
            obstacle,
            answered: HashSet::default(),
            parts: Vec::new(),
            counted: Vec::new(),
        }
    }

    pub fn can_map(&self) -> bool {
        self.obstacle.is_none()
    }

    /// Tells whether one of several documents may be mapped. They answer the whole reject.
    pub fn takes_part(&mut self, Replayed { stored, settings, .. }: &Replayed) -> bool {
        if stored.is_partly_stored && !settings.whole {
            self.obstacle = Some(Stay::Renumbered);
        }
        self.answered.insert((None, None));
        self.can_map()
    }

    /// The outcomes that stand where the failures stood, and what the rollups have not had of them.
    pub fn select<'a>(
        &mut self,
        replayed: &Replayed,
        outcomes: Outcomes<'a>,
    ) -> (Vec<Outcome<'a>>, Vec<Contribution<'a>>) {
        let failures = replayed.stored.failures.iter();
        let elements: HashSet<_> = failures.clone().map(|failure| failure.element).collect();
        let entry = self.entry;
        let is_its = |Position { element, policy, .. }: Position| {
            entry.zip(policy).is_none_or(|(entry, (given_to, _))| entry == given_to)
                && (elements.contains(&None) || elements.contains(&Some(element)))
        };
        let contributions = outcomes.contributions().filter(|it| is_its(it.position()));
        let outcomes = outcomes.filter(|outcome| is_its(position(outcome)));
        let positions = outcomes
            .clone()
            .map(|outcome| position(&outcome))
            .chain(contributions.clone().map(|it| it.position()));
        let Some(wanted) = wanted(replayed, positions) else {
            self.obstacle = Some(Stay::Renumbered);
            return Default::default();
        };
        let mut is_wanted = |position| {
            let scope = Failure::scopes(position).into_iter().find(|scope| wanted.contains(scope));
            self.answered.extend(scope);
            scope.is_some()
        };
        // A row that only its table has refused went into the rollups then.
        let is_refusal = |failure: &&Failure| {
            [Code::RefusedRow, Code::TooManyTables].iter().any(|code| code.as_str() == failure.code)
        };
        let counted: HashSet<_> = failures.filter(is_refusal).map(Failure::scope).collect();
        let is_new = |it: &Contribution<'_>| !counted.contains(&Failure::scopes(it.position())[0]);
        (
            outcomes.filter(|outcome| is_wanted(position(outcome))).collect(),
            contributions.filter(|it| is_wanted(it.position())).filter(is_new).collect(),
        )
    }

    /// What is left of the reject, and why anything is.
    fn remains<'r>(
        &self,
        replayed: &Replayed,
        base: StoredReject,
        rejects: impl Iterator<Item = &'r Reject>,
    ) -> (Vec<StoredReject>, Option<Stay>) {
        let Replayed { stored, plan, settings, .. } = replayed;
        let is_silent = |failure: &&Failure| {
            let scopes = [failure.scope(), (failure.element, None), (None, None)];
            !settings.drop_skipped && !scopes.iter().any(|scope| self.answered.contains(scope))
        };
        let silent: Vec<_> = stored.failures.iter().filter(is_silent).cloned().collect();
        let mut records = base.for_each_policy(rejects, plan, |_| false);
        let mut stay = (!records.is_empty()).then_some(Stay::Fails);
        stay = stay.or((!silent.is_empty()).then_some(Stay::Skipped));
        // A message that could not be read is owed to each policy that it was first given to.
        if stored.policy.is_none() && records.iter().all(|record| record.policy.is_some()) {
            for id in missing_policies(replayed) {
                stay.get_or_insert_with(|| Stay::OtherPolicy(id.to_owned()));
                records.push(StoredReject { policy: Some(id.to_owned()), ..base.clone() });
            }
        }
        match records.iter_mut().find(|record| record.policy == stored.policy) {
            Some(same) => same.failures.extend(silent),
            None if silent.is_empty() => {}
            None => records.push(StoredReject { failures: silent, ..base }),
        }
        if let Some(first) = records.first_mut() {
            first.id = stored.id;
        }
        (records, stay)
    }
}

/// The scopes to map. `None` if the rows that failed can no longer be told from those stored.
fn wanted(
    Replayed { stored, plan, settings, .. }: &Replayed,
    positions: impl Iterator<Item = Position>,
) -> Option<HashSet<Scope>> {
    let of_rows = stored.failures.iter().filter(|failure| failure.reading.is_some());
    let shapes: HashMap<_, _> =
        of_rows.map(|failure| (failure.element, failure.shape.as_deref())).collect();
    let is_renumbered = |position: &Position| {
        let policy = position.policy.filter(|_| position.row.is_some());
        let shape = policy.map(|(_, policy)| plan.shape(policy));
        shapes.get(&Some(position.element)).is_some_and(|old| *old != shape)
    };
    let renumbered: HashSet<Scope> =
        positions.filter(is_renumbered).map(|position| (Some(position.element), None)).collect();
    let is_safe = renumbered.is_empty() || !stored.is_partly_stored || settings.whole;
    let is_same = |failure: &&Failure| !renumbered.contains(&(failure.element, None));
    let same = stored.failures.iter().filter(is_same).map(Failure::scope);
    is_safe.then(|| same.chain(renumbered.iter().copied()).collect())
}

fn missing_policies(
    Replayed { stored, plan, settings, .. }: &Replayed,
) -> impl Iterator<Item = &str> {
    let now = plan.flags()["policies"].as_array();
    let first = stored.flags["policies"].as_array().into_iter().flatten();
    let missing = first.filter(move |id| !now.is_some_and(|now| now.contains(id)));
    missing.filter_map(|id| id.as_str()).filter(|id| settings.for_policy.as_deref() != Some(id))
}

/// Counts a chunk's replays, and has their rows marked. Gives the ids of the rejects that were
/// mapped, and the records that take their place.
pub(super) fn settle(
    chunk: &Chunk,
    log: &mut Log,
    progress: &mut Progress,
) -> (Vec<i64>, Vec<StoredReject>) {
    let mut mapped = Vec::new();
    let mut successors = Vec::new();
    for (unit, attempt) in std::mem::take(&mut log.replays) {
        let message = log.message(chunk, unit);
        let Content::Replayed(replayed) = &message.content else { continue };
        let mut stay = attempt.obstacle.clone();
        if stay.is_none() {
            if progress.commits_databases_apart() {
                mark_rows(replayed, log, unit, None, progress);
                for &(unit, index) in &attempt.parts {
                    mark_rows(replayed, log, unit, Some(index), progress);
                }
                for (dbms, part, position) in &attempt.counted {
                    let mark = replayed.stored.mark(*part, *position, &replayed.plan);
                    progress.database(&database_name(dbms)).marks.push(mark);
                }
            }
            let stored = &replayed.stored;
            let base = StoredReject {
                id: 0,
                token: String::new(),
                payload: message.bytes.clone(),
                is_partly_stored: stored.is_partly_stored
                    || log.stored_rows(unit).next().is_some()
                    || !attempt.counted.is_empty(),
                ..stored.clone()
            };
            let rest = &log.rejects[log.rejects.partition_point(|(of, _)| *of < unit)..];
            let rejects = rest.iter().take_while(|(of, _)| *of == unit).map(|(_, reject)| reject);
            let (records, reason) = attempt.remains(replayed, base, rejects);
            mapped.push(stored.id);
            successors.extend(records);
            stay = reason;
        }
        match stay {
            Some(stay) => *log.tally.staying.entry(stay).or_default() += 1,
            None => log.tally.mended += 1,
        }
    }
    (mapped, successors)
}

/// A database commits a mark with each replayed row, since the reject goes only with the catalog's commit.
fn mark_rows(
    Replayed { stored, plan, .. }: &Replayed,
    log: &Log,
    unit: u32,
    part: Option<u32>,
    progress: &mut Progress,
) {
    for row in log.stored_rows(unit).filter(|row| row.fate == Fate::New) {
        let (database, _) = &log.tables[row.table as usize].name;
        progress.database(database).marks.push(stored.mark(part, row.position, plan));
    }
}
