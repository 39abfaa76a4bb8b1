//! Compact JSON: no white space, with the message's key order and number spellings.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::escape::escape;
use super::tape::{Json, Kind};

/// The text of so many is measured first: text that grows in an arena leaves its old selves behind.
const MANY_VALUES: usize = 4096;

#[derive(Clone, Copy)]
struct Style<'s> {
    sorts: bool,
    /// A node, and the text that stands for it.
    replaced: Option<(u32, &'s str)>,
}

impl<'a> Json<'a> {
    /// This value as compact JSON.
    pub fn compact(self, arena: &'a Bump) -> &'a str {
        self.written(false, arena)
    }

    /// Likewise, with the keys of objects sorted. A long text is made once, so a plan must not ask
    /// for both forms.
    pub(crate) fn sorted(self, arena: &'a Bump) -> &'a str {
        self.written(true, arena)
    }

    /// Likewise, with `text` in the place of a value inside it.
    pub(crate) fn compact_with(self, inner: Self, text: &str, arena: &'a Bump) -> &'a str {
        self.made(Style { sorts: false, replaced: Some((inner.index(), text)) }, arena)
    }

    fn made(self, style: Style<'_>, arena: &'a Bump) -> &'a str {
        let size = if self.descendants() > MANY_VALUES { self.most_bytes() } else { 64 };
        let mut out = ArenaVec::with_capacity_in(size, arena);
        self.write_compact(&mut out, style, arena);
        std::str::from_utf8(out.into_bump_slice()).unwrap_or_default()
    }

    /// At least the length of its compact form, but for text that needs more escapes than it had.
    fn most_bytes(self) -> usize {
        let inner = (0..=self.descendants() as u32).map(|n| self.at(self.index() + n));
        let bytes = |json: Self| match json.kind() {
            Kind::List | Kind::Object => 3,
            Kind::Plain | Kind::Escaped => json.spelling().len() + 3,
            _ => json.spelling().len() + 1,
        };
        inner.map(bytes).sum()
    }

    fn written(self, sorts: bool, arena: &'a Bump) -> &'a str {
        let make = || self.made(Style { sorts, replaced: None }, arena);
        if self.is_container() { self.memoized(arena, make) } else { make() }
    }

    fn write_compact(self, out: &mut ArenaVec<'a, u8>, style: Style<'_>, arena: &'a Bump) {
        if let Some((_, text)) = style.replaced.filter(|&(index, _)| index == self.index()) {
            return out.extend_from_slice_copy(text.as_bytes());
        }
        match self.kind() {
            Kind::Plain | Kind::Escaped => write_string(out, self.text(arena)),
            Kind::List => {
                out.push(b'[');
                for (n, element) in self.elements().enumerate() {
                    if n > 0 {
                        out.push(b',');
                    }
                    element.write_compact(out, style, arena);
                }
                out.push(b']');
            }
            Kind::Object => {
                out.push(b'{');
                let members = if style.sorts {
                    self.sorted_members(arena)
                } else {
                    self.distinct_members(arena)
                };
                for (n, (key, value)) in members.iter().enumerate() {
                    if n > 0 {
                        out.push(b',');
                    }
                    write_string(out, key);
                    out.push(b':');
                    value.write_compact(out, style, arena);
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice_copy(self.spelling().as_bytes()),
        }
    }

    pub(crate) fn sorted_members(self, arena: &'a Bump) -> &'a [(&'a str, Json<'a>)] {
        let members = arena.alloc_slice_copy(self.distinct_members(arena));
        members.sort_unstable_by_key(|&(key, _)| key);
        members
    }

    /// An object's members, each key once: in its first place, with its last value.
    pub fn distinct_members(self, arena: &'a Bump) -> &'a [(&'a str, Json<'a>)] {
        const MAX_LINEAR_SEARCH: usize = 24;
        let count = self.members().count();
        let mut members: ArenaVec<'a, (&str, Json<'a>)> = ArenaVec::with_capacity_in(count, arena);
        let mut places = foldhash::HashMap::default();
        for (key, value) in self.members() {
            let key = key.text(arena);
            let place = if count <= MAX_LINEAR_SEARCH {
                members.iter().position(|(seen, _)| *seen == key).unwrap_or(members.len())
            } else {
                *places.entry(key).or_insert(members.len())
            };
            match members.get_mut(place) {
                Some(member) => member.1 = value,
                None => members.push((key, value)),
            }
        }
        members.into_bump_slice()
    }
}

fn write_string(out: &mut ArenaVec<'_, u8>, text: &str) {
    out.push(b'"');
    escape(text.as_bytes(), |piece| out.extend_from_slice_copy(piece));
    out.push(b'"');
}
