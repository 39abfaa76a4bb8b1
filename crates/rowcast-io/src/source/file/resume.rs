//! Finds the load that a file belongs to, and where that goes on.

use xxhash_rust::xxh3::xxh3_64;

use super::Reader;
use crate::model::{
    Charset, Checkpoint, Error, HEAD_BYTES, Ledger, LoadRecord, LoadState, Outcome, Result,
};
use crate::source::text::{Reading, Splitter};
use crate::system::{fresh_id, now};

pub(super) struct Found {
    pub load: usize,
    pub outcome: Outcome,
    /// None of the load's rows is left.
    pub is_reset: bool,
}

/// Leaves `splitter` where the load goes on. `None` for an earlier version of a file that has since
/// been loaded further. `attempted` is the load that a failed attempt at this very input began.
pub(super) fn find(
    ledger: &mut Ledger,
    reader: &Reader,
    splitter: &mut Splitter,
    is_again: bool,
    attempted: Option<&str>,
) -> Result<Option<Found>> {
    let file = reader.input.name();
    let head = splitter.head().to_vec();
    let mut candidates = ledger.candidates(&head);
    if is_again {
        candidates.retain(|&index| {
            let LoadState { id, record, .. } = &ledger.loads[index];
            record.is_again && (!ledger.started.contains(id) || attempted == Some(id))
        });
    } else {
        check_encoding(ledger, reader)?;
    }
    let has_work = |load: &LoadState| (!load.record.is_finished, load.behind().next().is_some());
    let matches = matching(ledger, &candidates, splitter)?;
    let known = matches.into_iter().max_by_key(|&index| has_work(&ledger.loads[index]));
    if known.is_none() && !is_again {
        let whole_head = (HEAD_BYTES, xxh3_64(&head));
        let mut loads = candidates.iter().map(|&index| &ledger.loads[index]);
        let alike = loads.rfind(|load| load.furthest().head == whole_head && !load.is_emptied());
        let is_short = head.len() < HEAD_BYTES;
        if (is_short || alike.is_some()) && ledger.has_end(splitter.skip_to(u64::MAX)?) {
            return Ok(None);
        } else if let Some(load) = alike {
            return Err(diverges(&file, load));
        }
    }

    let load = known.unwrap_or_else(|| ledger.index_of(&fresh_id()));
    let state = &mut ledger.loads[load];
    if known.is_none() {
        state.record = LoadRecord { is_again, is_finished: true, ..LoadRecord::default() };
    }
    ledger.started.insert(state.id.clone());
    let is_reset = state.is_emptied();
    let (from, outcome) = restart(state, reader, is_reset)?;
    if splitter.position() != from.offset {
        *splitter = reader.open()?;
        if from.offset > 0 && !splitter.reaches(&from)? {
            let message = format!("{file} changed while it was read");
            return Err(Error::new(message, "run the same command again"));
        }
    }
    splitter.resume(from);
    Ok(Some(Found { load, outcome, is_reset }))
}

/// Those of `candidates` whose text so far is the splitter's.
fn matching(ledger: &Ledger, candidates: &[usize], splitter: &mut Splitter) -> Result<Vec<usize>> {
    let mut matches = Vec::new();
    for &index in candidates {
        if splitter.reaches(ledger.loads[index].furthest())? {
            matches.push(index);
        }
    }
    Ok(matches)
}

fn diverges(file: &str, load: &LoadState) -> Error {
    let earlier = &load.record.file;
    let offset = load.furthest().offset;
    let message = format!(
        "{file} starts like {earlier}, which was loaded up to byte {offset}, but differs before that"
    );
    Error::new(message, "pass --again to load all of it regardless, which may double rows")
}

/// Refuses a file that was loaded as UTF-8 before: in a multi-byte encoding the same bytes are
/// another text, and so would be another load.
fn check_encoding(ledger: &Ledger, reader: &Reader) -> Result<()> {
    if !reader.reading.charset.is_some_and(Charset::is_decoded_as_a_stream) {
        return Ok(());
    }
    let is_known = |reading: Reading| {
        let mut splitter =
            Reader { reading, bytes_read: Default::default(), ..reader.clone() }.open()?;
        let candidates = ledger.candidates(splitter.head());
        let matches = matching(ledger, &candidates, &mut splitter)?;
        Ok(matches.iter().any(|&index| ledger.loads[index].furthest().offset > 0))
    };
    let as_utf8 = Reading { charset: None, ..reader.reading.clone() };
    if is_known(as_utf8).unwrap_or(false) && !is_known(reader.reading.clone())? {
        let message = format!("{} was already loaded as UTF-8", reader.input.name());
        let help = "to add the messages that were rejected then, pass this --encoding to `rowcast \
                    rejects replay`";
        return Err(Error::new(message, help));
    }
    Ok(())
}

/// Readies a load to go on. Gives the checkpoint to go on from, and why.
fn restart(load: &mut LoadState, reader: &Reader, is_reset: bool) -> Result<(Checkpoint, Outcome)> {
    let file = reader.input.name();
    let fingerprint = reader.plan.fingerprint();
    if load.record.is_finished || is_reset {
        load.record.fingerprint = fingerprint.to_owned();
        load.record.received = reader.reading.now.unwrap_or_else(now).as_micros();
    } else if load.record.fingerprint != fingerprint {
        let message =
            format!("the load of {file} is unfinished, and the policy has changed since it began");
        let help = "finish it with the policy as it was, or pass --again to load all of the file \
                    anew, which doubles rows";
        return Err(Error::new(message, help));
    }
    load.record.file = file;
    load.refilling = load.behind().map(|(name, _)| name.clone()).collect();
    let lowest = load.behind().map(|(_, reached)| reached).min_by_key(|reached| reached.offset);
    let from = lowest.clone().unwrap_or_else(|| load.record.checkpoint.clone());
    let outcome = match (load.record.is_finished, lowest, from.offset) {
        (true, Some(_), _) => Outcome::Refilled,
        (true, None, 0) => Outcome::New,
        (true, None, offset) => Outcome::Grown(offset),
        (false, _, offset) => Outcome::Resumed(offset),
    };
    if is_reset {
        load.record.checkpoint = Checkpoint::default();
        load.refilling.clear();
        load.replayed_into.clear();
    }
    load.refilled = load.refilling.iter().cloned().collect();
    Ok((from, outcome))
}
