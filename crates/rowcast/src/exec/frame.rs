//! What paths can reach while one row is made.

use std::cell::Cell;

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;

use crate::json::{Document, Json, Kind};
use crate::mapper::Context;
use crate::plan::{Base, Bring, Gives, Hop, Lookup, Path, Place, Slot, Start, Term};
use crate::value::{Raw, Timestamp};

/// A reading that a walk chose, and what is above it.
#[derive(Clone, Copy)]
pub(super) struct Walked<'a> {
    pub reading: Json<'a>,
    pub key: Option<&'a str>,
    pub index: Option<usize>,
    /// What the walk before this one chose.
    pub parent: Option<&'a Walked<'a>>,
}

/// The value that some hops lead to. They hold no walk.
pub(super) fn follow<'a>(
    start: Json<'a>,
    hops: &[Hop],
    walked: Option<&Walked<'a>>,
    arena: &'a Bump,
) -> Option<Json<'a>> {
    hops.iter().try_fold(start, |json, hop| match hop {
        Hop::Key(_, Some(place)) if json.is(Kind::List) => json.element(*place, arena),
        Hop::Key(key, _) => json.member(key, arena),
        Hop::Cell(place) => json.cell(*place),
        Hop::ReadingKey => json.member(walked?.key?, arena),
        Hop::ReadingIndex if json.is(Kind::List) => json.element(walked?.index? as i64, arena),
        Hop::ReadingIndex => json.member(itoa::Buffer::new().format(walked?.index?), arena),
        Hop::Every | Hop::Each => None,
    })
}

/// The levels in a range; `None` if there is none.
fn levels(topic: &str, from: i32, to: Option<i32>) -> Option<&str> {
    if let Ok(level) = usize::try_from(from)
        && to.is_some_and(|to| to.checked_sub(1) == Some(from))
    {
        let mut levels = topic.as_bytes().split(|&byte| byte == b'/');
        let start = levels.by_ref().take(level).map(|level| level.len() + 1).sum();
        return topic.get(start..start + levels.next()?.len());
    }
    let levels = || topic.as_bytes().split(|&byte| byte == b'/');
    let count = 1 + topic.bytes().filter(|&byte| byte == b'/').count() as i64;
    let place = |place: i32| {
        (i64::from(place) + if place < 0 { count } else { 0 }).clamp(0, count) as usize
    };
    let from = place(from);
    let to = to.map_or(count as usize, place);
    let start_of = |level: usize| levels().take(level).map(|level| level.len() + 1).sum::<usize>();
    (from < to).then(|| &topic[start_of(from)..start_of(to) - 1])
}

pub(super) struct Frame<'a, 'm> {
    pub arena: &'a Bump,
    pub message: Json<'a>,
    /// `None` in the row that an empty list of readings gives.
    pub reading: Option<Json<'a>>,
    /// What the two selectors found, by [`Start`].
    pub found: &'m mut [Vec<u32>; 2],
    /// By [`Start`], any value of the tape that those indexes are into.
    pub tapes: [Json<'a>; 2],
    pub walked: Option<Walked<'a>>,
    pub context: &'m Context<'a>,
    pub topic: Option<&'a str>,
    pub groups: &'a [&'a str],
    pub file_size: Option<usize>,
    pub lookups: &'a [Lookup],
    /// The row that each has for the reading, once that is known.
    pub looked_up: &'a [Cell<Option<Option<Json<'a>>>>],
}

impl<'a> Frame<'a, '_> {
    pub fn start(&self, start: Start) -> Option<Json<'a>> {
        match start {
            Start::Message => Some(self.message),
            Start::Reading => self.reading,
        }
    }

    #[inline(always)]
    pub fn slot(&self, slot: Slot) -> Option<Json<'a>> {
        match self.found[slot.start as usize][slot.index as usize] {
            0 => None,
            index => Some(self.tapes[slot.start as usize].at(index)),
        }
    }

    /// The part of the message that a path leads to.
    #[inline(always)]
    pub fn json(&self, path: &Path) -> Option<Json<'a>> {
        match path.place {
            Place::At(slot) | Place::FileSize(slot) => self.slot(slot),
            Place::Either(first, second) => self.slot(first).or_else(|| self.slot(second)),
            Place::Whole(start) => self.start(start),
            Place::Followed(base) => self.followed(base, &path.hops),
            _ => None,
        }
    }

    /// The receive time, if it is the message's own.
    pub fn arrival(&self) -> Option<Timestamp> {
        (!self.context.is_load_time).then_some(self.context.received)
    }

    fn above(&self, levels: usize) -> Option<&Walked<'a>> {
        std::iter::successors(self.walked.as_ref(), |walked| walked.parent).nth(levels)
    }

    pub fn base(&self, base: Base) -> Option<Json<'a>> {
        match base {
            Base::Message | Base::Either => Some(self.message),
            Base::Reading => self.reading,
            Base::Parent(levels) => Some(self.above(levels).map_or(self.message, |it| it.reading)),
            Base::Record => Document::embedded(self.context.record?, self.arena),
            Base::Lookup(lookup) => self.row_of(lookup as usize),
        }
    }

    #[inline(always)]
    pub fn forget_lookups(&self) {
        for row in self.looked_up {
            row.set(None);
        }
    }

    #[inline(always)]
    pub fn row_of(&self, lookup: usize) -> Option<Json<'a>> {
        self.looked_up[lookup].get().unwrap_or_else(|| {
            let row = self.lookups[lookup].table.find(self.key_for(lookup), self.arena);
            self.looked_up[lookup].set(Some(row));
            row
        })
    }

    /// What the reading asks a lookup for.
    #[inline(always)]
    pub fn key_for(&self, lookup: usize) -> &'a [u8] {
        match &self.lookups[lookup].by[..] {
            [only] => self.bring(only).text(self.arena).as_bytes(),
            parts => {
                let mut key = bumpalo::collections::Vec::new_in(self.arena);
                for part in parts {
                    key.extend_from_slice(self.bring_text(part).as_bytes());
                    key.push(crate::key_index::SEPARATOR);
                }
                key.pop();
                key.into_bump_slice()
            }
        }
    }

    #[inline(never)]
    fn followed(&self, base: Base, hops: &[Hop]) -> Option<Json<'a>> {
        let from = |base| follow(self.base(base)?, hops, self.walked.as_ref(), self.arena);
        match from(base) {
            None if base == Base::Either => from(Base::Reading),
            found => found,
        }
    }

    #[inline]
    pub fn path(&self, path: &Path) -> Raw<'a> {
        if let Some(json) = self.json(path) {
            return Raw::of(json, self.arena);
        }
        let other = match path.place {
            Place::At(_) | Place::Either(..) | Place::Whole(_) | Place::Followed(_) => None,
            Place::FileSize(_) => self.file_size.map(|size| Raw::Number(self.digits(size as i64))),
            Place::Index => self
                .walked
                .and_then(|walked| walked.index)
                .map(|index| Raw::Number(self.digits(index as i64))),
            Place::Received => Some(Raw::Instant(self.context.received)),
            _ => self.text(path).map(Raw::Text),
        };
        other.unwrap_or(Raw::Absent)
    }

    /// What a path gives that leads to the topic, a key or the like.
    #[inline(never)]
    pub fn text(&self, path: &Path) -> Option<&'a str> {
        match path.place {
            Place::Topic => self.topic,
            Place::TopicLevels(from, to) => levels(self.topic?, from, to),
            Place::Key => self.walked?.key,
            Place::ParentKey(levels) => self.above(levels)?.key,
            Place::Format => Some(self.context.provenance.format.name()),
            Place::FormatUnit => self.context.provenance.has_nanoseconds.then_some("ns"),
            Place::Group(n) => self.groups.get(n).copied().filter(|group| !group.is_empty()),
            _ => None,
        }
    }

    /// What a bring finds that [gives JSON](Gives::Json).
    #[inline(always)]
    pub fn first_of(&self, bring: &Bring) -> Option<Json<'a>> {
        match bring.slot {
            Some(slot) => self.slot(slot),
            None => self.first_filled(bring.chain()),
        }
    }

    #[inline(never)]
    fn first_filled(&self, paths: &[Path]) -> Option<Json<'a>> {
        let mut json = None;
        for path in paths {
            json = match path.place {
                Place::At(slot) => self.slot(slot),
                _ => self.json(path),
            };
            if json.is_some_and(|json| !json.is_blank()) {
                break;
            }
        }
        json
    }

    pub fn digits(&self, number: i64) -> &'a str {
        self.arena.alloc_str(itoa::Buffer::new().format(number))
    }

    #[inline(always)]
    pub fn bring(&self, bring: &Bring) -> Raw<'a> {
        match bring.gives {
            Gives::Json => {
                self.first_of(bring).map_or(Raw::Absent, |json| Raw::of(json, self.arena))
            }
            _ => self.terms(&bring.terms),
        }
    }

    #[inline(never)]
    pub fn bring_text(&self, bring: &Bring) -> &'a str {
        self.bring(bring).text(self.arena)
    }

    #[inline]
    fn chain(&self, paths: &[Path]) -> Raw<'a> {
        let mut raw = Raw::Absent;
        for path in paths {
            raw = self.path(path);
            if !raw.is_blank() {
                break;
            }
        }
        raw
    }

    fn terms(&self, terms: &[Term]) -> Raw<'a> {
        if let [Term::Chain(paths)] = terms {
            return self.chain(paths);
        }
        let mut text = ArenaString::with_capacity_in(32, self.arena);
        let mut has_path = false;
        let mut has_value = false;
        for term in terms {
            match term {
                Term::Text(part) => text.push_str(part),
                Term::Chain(paths) => {
                    let raw = self.chain(paths);
                    has_path = true;
                    has_value |= !raw.is_nothing();
                    text.push_str(raw.text(self.arena));
                }
            }
        }
        if has_path && !has_value { Raw::Absent } else { Raw::Text(text.into_bump_str()) }
    }
}
