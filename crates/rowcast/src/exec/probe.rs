//! Notices brings that never find anything, and what they may have meant.

use super::frame::Frame;
use crate::code::Code;
use crate::diagnostic::Diagnostic;
use crate::json::Json;
use crate::plan::{Path, Place, Program, Start};
use crate::syntax::bring::bracketed;
use crate::words::{distance, shorten};

/// So that a search for a slip stays cheap in an object of any size.
const KEYS_TRIED: usize = 200;

/// What the brings of a plan have found so far, in one mapper or in several.
#[derive(Clone, Default)]
pub struct Findings(Vec<Finding>);

#[derive(Clone, Default)]
struct Finding {
    is_found: bool,
    misses: u64,
    suggestion: Option<Suggestion>,
}

/// How unlikely it is, and the sentence.
type Suggestion = (usize, String);

impl Findings {
    pub(crate) fn new(program: &Program) -> Self {
        Self(vec![Finding::default(); program.probes.len()])
    }

    #[inline(always)]
    pub(super) fn note<'p>(
        &mut self,
        probe: u32,
        is_found: bool,
        paths: impl Iterator<Item = &'p Path>,
        frame: &Frame<'_, '_>,
    ) {
        let finding = &mut self.0[probe as usize];
        finding.is_found |= is_found;
        if !finding.is_found {
            finding.misses += 1;
            if finding.misses <= 16 || finding.misses.is_power_of_two() {
                finding.consider(nearest(paths, frame));
            }
        }
    }

    #[inline(always)]
    pub(super) fn note_found(&mut self, probe: u32) {
        self.0[probe as usize].is_found = true;
    }

    /// Adds what another mapper of the same plan has found.
    pub fn merge(&mut self, other: Findings) {
        self.0.resize(other.0.len(), Finding::default());
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            mine.is_found |= theirs.is_found;
            mine.misses += theirs.misses;
            mine.consider(theirs.suggestion);
        }
    }

    pub(crate) fn warnings(&self, program: &Program) -> Vec<Diagnostic> {
        let probed = self.0.iter().zip(&program.probes);
        let missed = probed.filter(|(finding, _)| !finding.is_found && finding.misses > 0);
        missed
            .map(|(finding, probe)| {
                let message = format!("`{}` was never found", shorten(&probe.bring));
                let help = match &finding.suggestion {
                    Some((_, suggestion)) => suggestion,
                    None => "`rowcast explain POLICY INPUT` lists the keys that no column reads",
                };
                Diagnostic {
                    policy: Some(probe.policy.clone()),
                    field: Some(probe.column.clone()),
                    location: probe.location.clone(),
                    ..Diagnostic::warning(Code::NeverFound, message).with_help(help)
                }
            })
            .collect()
    }
}

impl Finding {
    fn consider(&mut self, other: Option<Suggestion>) {
        self.suggestion = self.suggestion.take().into_iter().chain(other).min();
    }
}

#[cold]
pub(super) fn nearest<'p>(
    paths: impl Iterator<Item = &'p Path>,
    frame: &Frame<'_, '_>,
) -> Option<Suggestion> {
    paths.filter_map(|path| suggestion(path, frame)).min()
}

/// What an absent path may have been meant to be.
pub(super) fn suggestion(path: &Path, frame: &Frame<'_, '_>) -> Option<Suggestion> {
    let (start, is_either) = match path.place {
        Place::At(slot) | Place::FileSize(slot) => (slot.start, false),
        Place::Either(..) => (Start::Message, true),
        _ => return None,
    };
    let search = |start| Search { frame, keys: &path.keys }.below(frame.start(start)?);
    let slip = |(cost, path): Suggestion| (cost, format!("did you mean `{}`?", shorten(&path)));
    let here = search(start).filter(|(cost, _)| *cost > 0).map(slip);
    let there = match start {
        Start::Reading => search(Start::Message).map(|found| (found, "add")),
        Start::Message => search(Start::Reading).map(|found| (found, "remove")),
    };
    let there = there.filter(|_| frame.reading.is_some_and(|r| r.index() != frame.message.index()));
    let there = there.and_then(|((cost, path), verb)| match (is_either, cost) {
        (true, 1..) => Some(slip((cost, path))),
        (false, 0) => {
            let place = if start == Start::Reading { "message" } else { "reading" };
            Some((0, format!("`{}` is in the {place}: {verb} \"root\": true.", shorten(&path))))
        }
        _ => None,
    });
    here.into_iter().chain(there).min()
}

struct Search<'s, 'a, 'm> {
    frame: &'s Frame<'a, 'm>,
    keys: &'s [String],
}

impl<'a> Search<'_, 'a, '_> {
    /// The path most like `keys` that is there, at cost 0 if it is `keys` itself.
    fn below(&self, start: Json<'a>) -> Option<Suggestion> {
        let arena = self.frame.arena;
        let nested = start.members().take(KEYS_TRIED).filter_map(|(key, inner)| {
            let (cost, path) = self.respelled(inner, false)?;
            Some((cost + 2, bracketed(key.text(arena)) + &path))
        });
        self.respelled(start, true).into_iter().chain(nested).min()
    }

    fn respelled(&self, mut json: Json<'a>, allows_slips: bool) -> Option<Suggestion> {
        let (mut total, mut path) = (0, String::new());
        for wanted in self.keys {
            if let Some(element) =
                wanted.parse().ok().and_then(|n| json.elements().take(KEYS_TRIED).nth(n))
            {
                (json, path) = (element, format!("{path}[{wanted}]"));
                continue;
            }
            let candidates = json.members().take(KEYS_TRIED).filter_map(|(key, value)| {
                let key = key.text(self.frame.arena);
                let slip = || Some(distance(wanted, Some(key).filter(|_| allows_slips)?)? + 1);
                Some((if key == wanted { 0 } else { slip()? }, key, value))
            });
            let (cost, key, value) = candidates.min_by_key(|&(cost, ..)| cost)?;
            (total, json, path) = (total + cost, value, path + &bracketed(key));
        }
        Some((total, path))
    }
}
