//! Chooses the load that a file goes on with, or begins a new one.
//!
//! A load goes on only with the same policies, and while its tables have its rows. In any other case the
//! text is mapped from its start, and the rows that a table already holds are dropped.

use foldhash::HashMap;
use rowcast::decode::InputKind;

use super::Reader;
use super::cover::{Earlier, Policies};
use super::relatives::{Relatives, Survey};
use super::sample::{KEPT, Sampler};
use crate::model::{
    Checkpoint, Coverage, Error, HEAD_BYTES, Holding, Ledger, LoadRecord, LoadState, Outcome,
    Result,
};
use crate::source::Recovery;
use crate::source::text::Splitter;
use crate::system::{fresh_id, now};

pub(super) struct Found {
    /// Its place in the ledger.
    pub load: usize,
    /// It is where the load goes on.
    pub splitter: Splitter,
    pub outcome: Outcome,
    pub coverage: Coverage,
    pub sampler: Sampler,
    /// The sampler has had all of the text.
    pub is_sampled: bool,
}

/// The holdings of some loads, by their place in the ledger.
#[derive(Default)]
struct Holdings(HashMap<usize, Vec<Holding>>);

impl Holdings {
    fn fetch(
        &mut self,
        loads: impl Iterator<Item = usize>,
        store: &mut dyn Recovery,
    ) -> Result<()> {
        for index in loads {
            let load = &store.ledger().loads[index];
            let id = load.id.clone();
            let is_of_format_1 = load.record.form.is_none();
            let mut holdings = store.holdings(&id)?;
            if is_of_format_1 {
                holdings.extend(store.holdings(Holding::FORMAT_1)?);
                let LoadState { record, reached, .. } = &store.ledger().loads[index];
                // Among SQLite files, it is at least known which have rows of it.
                let knows_databases = !reached.is_empty() || !record.databases.is_empty();
                holdings.retain(|held| {
                    !held.load.is_empty() || !knows_databases || reached.contains_key(&held.table.0)
                });
            }
            self.0.insert(index, holdings);
        }
        Ok(())
    }

    fn of<'l>(&'l self, ledger: &'l Ledger, index: usize) -> Earlier<'l> {
        Earlier {
            load: &ledger.loads[index],
            holdings: self.0.get(&index).map_or(&[], Vec::as_slice),
        }
    }

    fn of_all<'l>(
        &'l self,
        ledger: &'l Ledger,
        loads: impl Iterator<Item = usize>,
    ) -> Vec<Earlier<'l>> {
        loads.map(|index| self.of(ledger, index)).collect()
    }
}

/// `None` for an earlier version of a file that has since been loaded further. `attempted` is the load
/// that a failed attempt at this very input began.
pub(super) fn find(
    store: &mut dyn Recovery,
    reader: &Reader,
    splitter: Splitter,
    is_again: bool,
    attempted: Option<&str>,
) -> Result<Option<Found>> {
    let policies = Policies::of(reader, splitter.label().format);
    // The exports of one historian all start with the same header.
    let has_own_start = splitter.preamble() < HEAD_BYTES as u64 / 2;
    let ledger = store.ledger();
    let identity = policies.identity(&reader.plan, &ledger.patterns);
    let mut relatives =
        Relatives::find(ledger, reader, splitter, is_again).map_err(Error::of_input)?;
    if is_again {
        relatives.successors.clear();
        relatives.prefixes.retain(|&index| {
            let LoadState { id, record, identity: its, .. } = &ledger.loads[index];
            record.is_again
                && *its == identity
                && (!ledger.started.contains(id) || attempted == Some(id))
        });
    }
    let mut holdings = Holdings::default();
    holdings.fetch(relatives.all(), store)?;
    let ledger = store.ledger();
    let whole = policies.coverage(&holdings.of_all(ledger, relatives.all()), None);
    let is_same_text = |load: &LoadState| load.record.fingerprint == reader.plan.fingerprint();
    let goes_on = |&index: &usize| {
        let load = &ledger.loads[index];
        // EdgeCommons numbers the messages, so they are not mapped twice for a changed setting.
        let is_numbered = reader.plan.input_kind() == InputKind::Bytes && load.record.is_finished;
        load.identity == identity
            && (is_same_text(load) || is_numbered)
            && (is_again || policies.is_intact(load, &whole))
    };
    if relatives.successors.iter().any(goes_on) {
        return Ok(None);
    }
    let own = relatives
        .prefixes
        .iter()
        .copied()
        .filter(goes_on)
        .max_by_key(|&index| ledger.loads[index].record.checkpoint.mark());
    let earlier = holdings.of_all(ledger, relatives.all());
    refuse_changed_policy(&earlier, &identity, reader)?;
    let mut coverage =
        policies.coverage(&earlier, own.map(|index| ledger.loads[index].id.as_str()));
    coverage.may_fail_anew = earlier.iter().all(|one| !is_same_text(one.load))
        && earlier.iter().any(|one| !policies.is_intact(one.load, &whole));

    let from = own.map(|index| ledger.loads[index].record.checkpoint.clone()).unwrap_or_default();
    let has_strangers = !is_again && ledger.loads.len() > relatives.all().count();
    let mut splitter = rewound(reader, &mut relatives, &from).map_err(Error::of_input)?;
    let is_sampled =
        !splitter.is_spent() && (has_strangers || splitter.is_compressed || from.offset > 0);
    let mut sampler = Sampler::new(KEPT);
    if is_sampled {
        let survey = Survey::of(reader, relatives.form, from.offset, store)?;
        if has_strangers {
            let similar =
                similar(store.ledger(), &relatives, &survey, own.is_none() && has_own_start);
            holdings.fetch(similar.iter().map(|(index, _)| *index), store)?;
            for (index, like) in similar {
                policies.add_similar(&mut coverage, &holdings.of(store.ledger(), index), like);
            }
        }
        sampler = survey.sampler;
    }
    splitter.resume(from);

    let ledger = store.ledger();
    // A load that seeks again before it has stored anything stays the same: a backfill's memory has its name.
    let is_unused = |id: &&str| {
        ledger.find(id).is_some_and(|it| ledger.loads[it].record.checkpoint.offset == 0)
    };
    let id = attempted.filter(is_unused).map_or_else(fresh_id, str::to_owned);
    let load = own.unwrap_or_else(|| ledger.index_of(&id, &identity));
    let record = &mut ledger.loads[load].record;
    let outcome = match (own, record.checkpoint.offset) {
        (None, _)
            if coverage.tables.values().all(|held| held.earlier.iter().all(|&mark| mark == 0)) =>
        {
            Outcome::New
        }
        (None, _) => Outcome::Refilled,
        (Some(_), offset) if !record.is_finished => Outcome::Resumed(offset),
        (Some(_), 0) => Outcome::New,
        (Some(_), offset) => Outcome::Grown(offset),
    };
    if own.is_none() {
        let file_format = ledger.file_format.clone();
        *record = LoadRecord {
            is_again,
            is_finished: true,
            file_format,
            policies: policies.record(),
            ..LoadRecord::default()
        };
    }
    if record.is_finished {
        reader.plan.fingerprint().clone_into(&mut record.fingerprint);
        record.received = reader.reading.now.unwrap_or_else(now).as_micros();
    }
    record.form = Some(relatives.form);
    record.file = reader.input.name();
    ledger.started.insert(ledger.loads[load].id.clone());
    Ok(Some(Found { load, splitter, outcome, coverage, sampler, is_sampled }))
}

/// The rest of an unfinished load would not be like its start.
fn refuse_changed_policy(relatives: &[Earlier<'_>], identity: &str, reader: &Reader) -> Result<()> {
    let alike =
        relatives.iter().filter(|one| one.load.identity == identity && !one.holdings.is_empty());
    let Some(furthest) =
        alike.map(|one| &one.load.record).max_by_key(|record| record.checkpoint.mark())
    else {
        return Ok(());
    };
    if furthest.is_finished
        || furthest.checkpoint.offset == 0
        || furthest.fingerprint == reader.plan.fingerprint()
    {
        return Ok(());
    }
    let file = reader.input.name();
    let message =
        format!("the load of {file} is unfinished, and the policy has changed since it began");
    let help = "finish it with the policy as it was, or pass --again to load all of the file anew, which \
                doubles rows";
    Err(Error::new(message, help).of_input())
}

/// A splitter that has just passed over the text before a checkpoint.
fn rewound(reader: &Reader, relatives: &mut Relatives, to: &Checkpoint) -> Result<Splitter> {
    let at_hand = relatives.splitter.take().filter(|splitter| splitter.position() == to.offset);
    if let Some(splitter) = at_hand {
        return Ok(splitter);
    }
    let mut splitter = reader.open(relatives.form, None)?;
    if to.offset > 0 && !splitter.reaches(to)? {
        let message = format!("{} changed while it was read", reader.input.name());
        return Err(Error::new(message, "run the same command again"));
    }
    Ok(splitter)
}

/// The loads of other texts that have too much in common with this one, each with what that is.
fn similar(
    ledger: &Ledger,
    relatives: &Relatives,
    survey: &Survey,
    counts_start: bool,
) -> Vec<(usize, &'static str)> {
    let alike = relatives.alike.iter().filter(|_| counts_start);
    let mut similar: Vec<_> =
        alike.map(|&index| (index, "starts like it but then differs")).collect();
    for (&number, overlap) in &survey.overlaps {
        if let Some(index) = ledger.find_number(number)
            && relatives.all().all(|relative| relative != index)
            && overlap.is_large(ledger.loads[index].record.messages.min(survey.sampler.messages))
        {
            similar.push((index, "shares many of its messages"));
        }
    }
    similar.sort_by_key(|(index, _)| *index);
    similar
}
