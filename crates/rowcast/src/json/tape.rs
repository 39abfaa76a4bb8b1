//! The tape: a message's values in order, as spans of its text.
//!
//! `{"a":[1,2]}` is five nodes: object, `a`, list, `1`, `2`. A container knows the index of the
//! node after its last descendant, so passing over it costs nothing.

use std::cell::Cell;
use std::ops::Range;

use bumpalo::Bump;

use super::escape::unescape;
use super::index::Children;
use super::search::block_at;
use super::shape::SelectorCache;
use crate::bytes::{FIRST_BYTES, is_same};
use crate::limits;

/// A value's JSON type, as far as the scanner tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// `null`
    Null,
    /// `false`
    False,
    /// `true`
    True,
    /// A number with no point and no exponent.
    Integer,
    /// Any other number.
    Real,
    /// A string with no escapes.
    Plain,
    /// A string with escapes.
    Escaped,
    /// A list.
    List,
    /// An object.
    Object,
}

/// Four bits of kind, then 30 of start and 30 of end. A string's span lies inside its quotes. A
/// container's end is a node index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node(u64);

impl Node {
    #[inline(always)]
    pub fn new(kind: Kind, start: usize, end: usize) -> Self {
        Self(kind as u64 | (start as u64) << 4 | (end as u64) << 34)
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        use Kind::*;
        const KINDS: [Kind; 16] = {
            let o = Object;
            [Null, False, True, Integer, Real, Plain, Escaped, List, o, o, o, o, o, o, o, o]
        };
        KINDS[self.0 as usize & 15]
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.0 & 15 == kind as u64
    }

    #[inline(always)]
    pub(super) fn start(self) -> usize {
        (self.0 >> 4) as usize & ((1 << 30) - 1)
    }

    #[inline(always)]
    pub(super) fn end(self) -> usize {
        (self.0 >> 34) as usize
    }

    #[inline(always)]
    pub fn is_container(self) -> bool {
        self.0 & 15 >= Kind::List as u64
    }

    /// The position after a scalar.
    #[inline(always)]
    pub(super) fn after(self) -> usize {
        self.end() + usize::from(self.0 & 15 >= Kind::Plain as u64)
    }

    /// The length of a string and its first sixteen bytes, with zeros after a shorter one. `None` if it has
    /// escapes, or its text is too short to read so many.
    #[inline(always)]
    pub fn head(self, text: &[u8]) -> Option<(usize, u128)> {
        self.is(Kind::Plain).then_some(())?;
        let block = match block_at(text, self.start()) {
            Some(block) => u128::from_le_bytes(*block),
            None => {
                u128::from_le_bytes(*text.last_chunk()?)
                    >> (8 * ((self.start() + 16 - text.len()) % 16))
            }
        };
        let length = self.end() - self.start();
        Some((length, block & FIRST_BYTES[length.min(16)]))
    }

    /// As if the text began at `start`; and the step for [`moved`](Self::moved).
    pub(super) fn relative_to(self, start: usize) -> (Self, u64) {
        let step = Self::new(Kind::Null, 1, usize::from(!self.is_container())).0;
        (Self(self.0 - step * start as u64), step)
    }

    #[inline(always)]
    pub(super) fn moved(self, step: u64, bytes: usize) -> Self {
        Self(self.0 + step * bytes as u64)
    }
}

/// A scalar, with no tie to its tape.
#[derive(Clone, Copy)]
pub(crate) struct Token<'a> {
    node: Node,
    text: &'a str,
}

impl Node {
    /// That of a container has no meaning but its kind.
    #[inline(always)]
    pub fn token(self, text: &str) -> Token<'_> {
        Token { node: self, text }
    }
}

impl<'a> Token<'a> {
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.node.kind()
    }

    #[inline(always)]
    pub fn is_any<const N: usize>(self, kinds: [Kind; N]) -> bool {
        kinds.iter().fold(0_u32, |set, &kind| set | 1 << kind as u32) >> (self.node.0 & 15) & 1 == 1
    }

    /// As the message spells it; a string without its quotes.
    #[inline(always)]
    pub fn spelling(self) -> &'a str {
        self.text.get(self.node.start()..self.node.end()).unwrap_or_default()
    }

    /// All of the message, so that whole words can be read, and where that spelling is in it.
    #[inline(always)]
    pub fn place(self) -> (&'a [u8], Range<usize>) {
        (self.text.as_bytes(), self.node.start()..self.node.end())
    }
}

/// A scanned text with its tape.
#[derive(Debug)]
pub(crate) struct Document<'a> {
    text: &'a str,
    nodes: &'a [Node],
    /// That of its shape, if it was read by one.
    pub selector_cache: Option<&'a SelectorCache>,
    /// It is a CSV row, whose keys are found in any letter case.
    pub folds_keys: bool,
    /// One for each node, in pages that are made as they are needed.
    memos: Cell<Option<&'a [MemoPage<'a>]>>,
}

type MemoPage<'a> = Cell<Option<&'a [Memo<'a>]>>;
const MEMOS_IN_PAGE: usize = 64;

/// What was costly to make of a node. Every row may ask for the same.
#[derive(Debug, Default)]
pub(super) struct Memo<'a> {
    long_text: Cell<Option<&'a &'a str>>,
    pub children: Cell<Option<&'a Children<'a>>>,
}

impl<'a> Document<'a> {
    #[inline(always)]
    pub fn new(text: &'a str, nodes: &'a [Node]) -> Self {
        Self { text, nodes, selector_cache: None, folds_keys: false, memos: Cell::new(None) }
    }

    /// Scans JSON that a message holds in a string.
    pub fn embedded(text: &'a str, arena: &'a Bump) -> Option<Json<'a>> {
        let has_too_many = text.len() > limits::EMBEDDED_VALUES
            && super::count_values(text.as_bytes()) > limits::EMBEDDED_VALUES;
        if text.len() > limits::MESSAGE_BYTES || has_too_many {
            return None;
        }
        let mut nodes = Vec::new();
        super::scan(text, &mut nodes).ok()?;
        Some(arena.alloc(Document::new(text, arena.alloc_slice_copy(&nodes))).at(0))
    }

    #[inline(always)]
    pub fn at(&'a self, index: u32) -> Json<'a> {
        Json { document: self, index }
    }
}

/// One value of a scanned message.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a> {
    document: &'a Document<'a>,
    index: u32,
}

impl<'a> Json<'a> {
    #[inline(always)]
    pub(super) fn node(self) -> Node {
        self.document.nodes[self.index as usize]
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        self.index
    }

    #[inline(always)]
    pub(crate) fn selector_cache(self) -> Option<&'a SelectorCache> {
        self.document.selector_cache
    }

    #[inline(always)]
    pub(crate) fn folds_keys(self) -> bool {
        self.document.folds_keys
    }

    /// The same value, with keys that are found as those of another are.
    pub(crate) fn folding_like(self, other: Self, arena: &'a Bump) -> Self {
        let plain = Document::new(self.document.text, self.document.nodes);
        arena.alloc(Document { folds_keys: other.folds_keys(), ..plain }).at(self.index)
    }

    #[inline(always)]
    pub(crate) fn is_string(self) -> bool {
        matches!(self.kind(), Kind::Plain | Kind::Escaped)
    }

    /// What tells it from every other value, of any tape.
    pub(crate) fn address(self) -> usize {
        std::ptr::from_ref(&self.document.nodes[self.index as usize]).addr()
    }

    /// The value at another index of the same tape.
    #[inline(always)]
    pub(crate) fn at(self, index: u32) -> Self {
        Self { index, ..self }
    }

    #[inline(always)]
    pub(crate) fn tape_length(self) -> usize {
        self.document.nodes.len()
    }

    /// Null or `""`.
    #[inline(always)]
    pub(crate) fn is_blank(self) -> bool {
        self.is(Kind::Null) || self.is_empty_string()
    }

    #[inline(always)]
    pub(crate) fn is_empty_string(self) -> bool {
        let node = self.node();
        node.is(Kind::Plain) && node.start() == node.end()
    }

    /// The value's type.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.node().kind()
    }

    /// A scalar as the message spells it; a string without its quotes.
    #[inline(always)]
    pub fn spelling(self) -> &'a str {
        self.token().spelling()
    }

    /// All the text of its document.
    #[inline(always)]
    pub(crate) fn source(self) -> &'a str {
        self.document.text
    }

    #[inline(always)]
    pub(crate) fn token(self) -> Token<'a> {
        self.node().token(self.document.text)
    }

    /// A string's or a key's text.
    #[inline(always)]
    pub fn text(self, arena: &'a Bump) -> &'a str {
        let spelling = self.spelling();
        if self.is(Kind::Escaped) {
            self.memoized(arena, || unescape(spelling, arena))
        } else {
            spelling
        }
    }

    /// This value's text as `make` gives it, which for a long one is done once.
    #[inline(never)]
    pub(super) fn memoized(self, arena: &'a Bump, make: impl FnOnce() -> &'a str) -> &'a str {
        if let Some(text) = self.known_memo().and_then(|memo| memo.long_text.get()) {
            return text;
        }
        let text = make();
        if text.len() >= limits::LONG_TEXT {
            self.memo(arena).long_text.set(Some(arena.alloc(text)));
        }
        text
    }

    fn known_memo(self) -> Option<&'a Memo<'a>> {
        let index = self.index as usize;
        Some(&self.document.memos.get()?[index / MEMOS_IN_PAGE].get()?[index % MEMOS_IN_PAGE])
    }

    pub(super) fn memo(self, arena: &'a Bump) -> &'a Memo<'a> {
        fn made<'a, T: Default>(
            cell: &Cell<Option<&'a [T]>>,
            count: usize,
            arena: &'a Bump,
        ) -> &'a [T] {
            let all = cell.get().unwrap_or_else(|| arena.alloc_slice_fill_default(count));
            cell.set(Some(all));
            all
        }
        let index = self.index as usize;
        let pages = made(&self.document.memos, self.tape_length().div_ceil(MEMOS_IN_PAGE), arena);
        &made(&pages[index / MEMOS_IN_PAGE], MEMOS_IN_PAGE, arena)[index % MEMOS_IN_PAGE]
    }

    /// Whether it is a list or an object.
    #[inline(always)]
    pub fn is_container(self) -> bool {
        self.node().is_container()
    }

    /// A key's text, without checking that the span lies between characters.
    #[inline(always)]
    pub(crate) fn bytes(self, arena: &'a Bump) -> &'a [u8] {
        let (from_start, length) = self.bytes_with_tail(arena);
        &from_start[..length]
    }

    /// [`bytes`](Self::bytes) with whatever follows them, and their length.
    #[inline(always)]
    pub(crate) fn bytes_with_tail(self, arena: &'a Bump) -> (&'a [u8], usize) {
        let node = self.node();
        if node.is(Kind::Escaped) {
            let text = unescape(self.spelling(), arena);
            return (text.as_bytes(), text.len());
        }
        (&self.document.text.as_bytes()[node.start()..], node.end() - node.start())
    }

    #[inline(always)]
    pub(crate) fn is(self, kind: Kind) -> bool {
        self.node().is(kind)
    }

    /// The index of the node after this value.
    #[inline(always)]
    fn after(self) -> u32 {
        let node = self.node();
        if node.is_container() { node.end() as u32 } else { self.index + 1 }
    }

    /// A list's elements; none for any other value.
    #[inline]
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> + Clone {
        let end = if self.is(Kind::List) { self.after() } else { 0 };
        let mut next = self.index + 1;
        std::iter::from_fn(move || {
            if next >= end {
                return None;
            }
            let element = self.at(next);
            next = element.after();
            Some(element)
        })
    }

    /// An object's keys and values, repeated keys included; none for any other value.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> + Clone {
        self.keys().map(move |(_, value)| (self.at(value - 1), self.at(value)))
    }

    /// The same as the node of each key, with the index of its value.
    #[inline(always)]
    pub(crate) fn keys(self) -> impl Iterator<Item = (Node, u32)> + Clone {
        let node = self.node();
        let nodes = &self.document.nodes[..if node.is(Kind::Object) { node.end() } else { 0 }];
        let mut next = self.index as usize + 1;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let value = *nodes.get(next + 1)?;
                let member = (*nodes.get(next)?, next as u32 + 1);
                next = if value.is_container() { value.end() } else { next + 2 };
                Some(member)
            },
        )
    }

    /// An object's value for `key`: of repeated keys, the last.
    pub fn get(self, key: &str, arena: &'a Bump) -> Option<Json<'a>> {
        let text = self.source().as_bytes();
        let mut found = None;
        for (name, value) in self.keys() {
            let is_it = match name.is(Kind::Plain) {
                true => {
                    name.end() - name.start() == key.len()
                        && is_same(&text[name.start()..name.end()], key.as_bytes())
                }
                false => self.at(value - 1).text(arena) == key,
            };
            if is_it {
                found = Some(self.at(value));
            }
        }
        found
    }

    /// The value that these keys lead down to.
    pub(crate) fn below(self, keys: &[impl AsRef<str>], arena: &'a Bump) -> Option<Json<'a>> {
        keys.iter().try_fold(self, |json, key| json.get(key.as_ref(), arena))
    }

    /// How many keys and values it holds, at any depth.
    #[inline]
    pub(crate) fn descendants(self) -> usize {
        if self.is_container() { self.node().end() - self.index as usize - 1 } else { 0 }
    }

    /// Whether this is a list that stands for its elements, each a message of its own.
    pub fn is_list_of_messages(self) -> bool {
        self.kind() == Kind::List
            && self.elements().next().is_none_or(|first| first.kind() == Kind::Object)
    }
}
