//! Finds the loads of a file's text, and those of similar texts.

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::Reader;
use super::sample::{self, Overlap, Sampler};
use crate::model::{Error, Form, HEAD_BYTES, Ledger, Result, Sample};
use crate::source::Recovery;
use crate::source::text::Splitter;

/// The loads that have read a file's text, as far as they went.
pub(super) struct Relatives {
    pub form: Form,
    /// It is somewhere in the text.
    pub splitter: Option<Splitter>,
    /// Those that the text goes on from.
    pub prefixes: Vec<usize>,
    /// Those that went on from all of the text, as it grew.
    pub successors: Vec<usize>,
    /// Those that start with the same 4 KiB, and are neither.
    pub alike: Vec<usize>,
}

impl Relatives {
    /// A load may have read the same bytes in another encoding, or with their line ends as they are.
    pub fn find(
        ledger: &Ledger,
        reader: &Reader,
        splitter: Splitter,
        is_again: bool,
    ) -> Result<Self> {
        let usual = reader.reading.form();
        let mut best = Self::in_form(ledger, usual, splitter)?;
        if is_again || best.all().next().is_some() && best.alike.is_empty() {
            return Ok(best);
        }
        let of_format_1 = [Form::VERBATIM, Form { is_verbatim: true, ..usual }];
        let mut tried = vec![usual];
        for form in ledger.forms.iter().flat_map(|form| form.map_or(of_format_1, |form| [form; 2]))
        {
            if tried.contains(&form) {
                continue;
            }
            tried.push(form);
            let other = reader
                .quietly()
                .open(form, None)
                .and_then(|splitter| Self::in_form(ledger, form, splitter));
            best = other
                .into_iter()
                .find(|other| other.reach(ledger) > best.reach(ledger))
                .unwrap_or(best);
        }
        if best.form.charset.is_none() && usual.charset.is_some_and(|named| named.is_multi_byte()) {
            let message = format!("{} was already loaded as UTF-8", reader.input.name());
            let help = "to add the messages that were rejected then, pass this --encoding to `rowcast \
                        rejects replay`";
            return Err(Error::new(message, help));
        }
        Ok(best)
    }

    fn in_form(ledger: &Ledger, form: Form, mut splitter: Splitter) -> Result<Self> {
        let head = splitter.head().to_vec();
        let mut prefixes = Vec::new();
        let mut alike = Vec::new();
        for index in ledger.candidates(&head) {
            let furthest = ledger.loads[index].furthest();
            if splitter.reaches(furthest)? {
                prefixes.push(index);
            } else if furthest.head == (HEAD_BYTES, XxHash3_64::oneshot(&head)) {
                alike.push(index);
            }
        }
        let mut successors = Vec::new();
        if head.len() < HEAD_BYTES || !alike.is_empty() {
            successors
                .extend(ledger.with_end(splitter.end()?).filter(|index| !prefixes.contains(index)));
            alike.retain(|index| !successors.contains(index));
        }
        Ok(Self { form, splitter: Some(splitter), prefixes, successors, alike })
    }

    pub fn all(&self) -> impl Iterator<Item = usize> + Clone {
        self.prefixes.iter().chain(&self.successors).copied()
    }

    fn reach(&self, ledger: &Ledger) -> u64 {
        self.all().map(|index| ledger.loads[index].furthest().offset).max().unwrap_or(0)
    }
}

/// What a reading of the whole file, before any of it is stored, has shown.
pub(super) struct Survey {
    /// For the store to keep.
    pub sampler: Sampler,
    /// The numbers of the loads that share messages with it.
    pub overlaps: HashMap<i64, Overlap>,
}

impl Survey {
    /// Samples what comes after an offset. It fails if a checksum does.
    pub fn of(reader: &Reader, form: Form, after: u64, store: &mut dyn Recovery) -> Result<Self> {
        let mut splitter = reader.quietly().open(form, None)?;
        splitter.drop_checkpoints();
        let origin = reader.input.name().into();
        let mut samplers = [sample::KEPT, sample::PROBED].map(Sampler::new);
        while !reader.is_stopping()
            && let Some((text, _)) = reader.reading.next_message(&mut splitter, &origin)?
        {
            for (hash, end) in sample::hashes(&text) {
                for sampler in &mut samplers {
                    sampler.add(hash);
                    if end <= after {
                        sampler.start_here();
                    }
                }
            }
        }
        samplers.iter_mut().for_each(Sampler::finish);
        let [sampler, probes] = samplers;
        let weights: HashMap<u64, u32> = probes.samples.into_iter().collect();
        let mut overlaps = HashMap::<i64, Overlap>::default();
        let mut hashes: Vec<_> = weights.keys().copied().collect();
        hashes.sort_unstable();
        store.find_samples(&hashes, &mut |load, (hash, weight): Sample| {
            overlaps.entry(load).or_default().add((weight, weights[&hash]));
        })?;
        Ok(Self { sampler, overlaps })
    }
}
