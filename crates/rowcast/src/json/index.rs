//! Finds a container's child in time that does not grow with the container, since each of its
//! children may be a reading that asks.

use bumpalo::Bump;

use super::tape::{Json, Kind};

/// With no more children than this, looking at each is quicker.
pub(super) const MAX_LINEAR_SEARCH: usize = 24;

/// The children of a container, by their tape indexes.
#[derive(Debug)]
pub(super) enum Children<'a> {
    Elements(&'a [u32]),
    /// Sorted, each key once.
    Members(&'a [(&'a str, Json<'a>)]),
}

impl<'a> Json<'a> {
    #[inline]
    fn children(self, arena: &'a Bump) -> Option<&'a Children<'a>> {
        let is_large = match self.kind() {
            Kind::List => {
                self.descendants() > MAX_LINEAR_SEARCH
                    && self.elements().nth(MAX_LINEAR_SEARCH).is_some()
            }
            _ => {
                self.descendants() > 2 * MAX_LINEAR_SEARCH
                    && self.keys().nth(MAX_LINEAR_SEARCH).is_some()
            }
        };
        if !is_large {
            return None;
        }
        let memo = &self.memo(arena).children;
        if memo.get().is_none() {
            memo.set(Some(arena.alloc(match self.kind() {
                Kind::List => Children::Elements(
                    arena.alloc_slice_copy(&self.elements().map(Json::index).collect::<Vec<_>>()),
                ),
                _ => Children::Members(self.sorted_members(arena)),
            })));
        }
        memo.get()
    }

    /// What [`get`](Self::get) gives; in a CSV row, else the value of that key in another letter case.
    pub(crate) fn member(self, key: &str, arena: &'a Bump) -> Option<Json<'a>> {
        let is_small = self.descendants() <= 2 * MAX_LINEAR_SEARCH;
        let exact = match if is_small { None } else { self.children(arena) } {
            Some(Children::Members(members)) => {
                members.binary_search_by_key(&key, |&(key, _)| key).ok().map(|at| members[at].1)
            }
            _ => self.get(key, arena),
        };
        if exact.is_some() || !self.folds_keys() {
            return exact;
        }
        let key = key.to_lowercase();
        let mut members = self.members();
        members.find(|(name, _)| name.text(arena).to_lowercase() == key).map(|(_, value)| value)
    }

    /// The value at a place in a CSV row that is alone on its tape.
    #[inline(always)]
    pub(crate) fn cell(self, place: u32) -> Option<Json<'a>> {
        Some(2 * place + 2)
            .filter(|&index| (index as usize) < self.tape_length())
            .map(|index| self.at(index))
    }

    /// A list's element, counted from its end if `place` is negative.
    pub(crate) fn element(self, place: i64, arena: &'a Bump) -> Option<Json<'a>> {
        let from_start = |length: usize| {
            usize::try_from(if place < 0 { place + length as i64 } else { place }).ok()
        };
        match self.children(arena) {
            Some(Children::Elements(all)) => {
                all.get(from_start(all.len())?).map(|&index| self.at(index))
            }
            _ => self.elements().nth(from_start(self.elements().count())?),
        }
    }
}
