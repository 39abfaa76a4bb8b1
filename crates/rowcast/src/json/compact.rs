//! Compact JSON: no white space, with the message's key order and number spellings.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::escape::escape;
use super::index::MAX_LINEAR_SEARCH;
use super::tape::{Json, Kind, Node};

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
        match self.kind() {
            Kind::Plain | Kind::Escaped => return make(),
            Kind::List | Kind::Object => {}
            _ => return self.spelling(),
        }
        let start = self.node().start();
        let as_written = || self.source().get(start..self.compact_end(start)?);
        self.memoized(arena, || (!sorts).then(as_written).flatten().unwrap_or_else(make))
    }

    /// The position after it, if it starts at `at` and its message has it in compact form.
    #[inline(always)]
    fn compact_end(self, at: usize) -> Option<usize> {
        let node = self.node();
        if node.is_container() { self.container_end(at) } else { scalar_end(node, at) }
    }

    fn container_end(self, mut at: usize) -> Option<usize> {
        let start = self.node().start();
        (start == at).then_some(())?;
        for element in self.elements() {
            at = element.compact_end(at + 1)?;
        }
        let text = self.source().as_bytes();
        let spelling = |key: Node| text.get(key.start()..key.end());
        // A bit for each hash of a key, so that few are compared.
        let mut seen = 0_u64;
        for (place, (key, value)) in self.keys().enumerate() {
            at = self.at(value).compact_end(scalar_end(key, at + 1)? + 1)?;
            let hash = (key.end() - key.start()) * 11 + usize::from(*text.get(key.end() - 1)?);
            let is_new = seen >> (hash % 64) & 1 == 0;
            seen |= 1 << (hash % 64);
            if place > MAX_LINEAR_SEARCH
                || !is_new
                    && self.keys().take(place).any(|(other, _)| spelling(other) == spelling(key))
            {
                return None;
            }
        }
        let close = at.max(start + 1);
        matches!(text.get(close), Some(b']' | b'}')).then_some(close + 1)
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
        let count = self.keys().count();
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

/// The position after a scalar, if it starts at `at` and has no escape.
#[inline(always)]
fn scalar_end(node: Node, at: usize) -> Option<usize> {
    let quote = usize::from(node.is(Kind::Plain));
    (node.start() == at + quote && !node.is(Kind::Escaped)).then(|| node.end() + quote)
}

fn write_string(out: &mut ArenaVec<'_, u8>, text: &str) {
    out.push(b'"');
    escape(text.as_bytes(), |piece| out.extend_from_slice_copy(piece));
    out.push(b'"');
}
