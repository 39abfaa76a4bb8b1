//! Reads a message by the shape of an earlier one.
//!
//! A device sends the same keys in the same order, so two of its messages differ only in their
//! scalars. `{"a":1,"b":"x"}` has the frames `{"a":`, `,"b":` and `}`. A text that has those frames
//! with a scalar between each two is JSON, has the same tape but for offsets, and has each path at
//! the same index.

use std::cell::{Cell, RefCell};

use wide::u8x16;

use super::scan::{SLACK, ScanError, Span, scalar, scan, scan_span};
use super::tape::{Kind, Node};
use super::window::{usual_scalar, window_at};
use crate::bytes::is_same;

const SHAPES: usize = 8;
const HEAD_BYTES: usize = 48;
/// A longer message is not remembered.
const MAX_NODES: usize = 2048;
const MAX_BYTES: usize = 64 << 10;
/// Credit counts nodes. Wasted work spends it, and with none no shape is tried or learned. So where
/// shapes do not repeat, they cost about a sixteenth.
const MAX_CREDIT: isize = 8 * MAX_NODES as isize;
const LEARNING_COST: isize = 4;
const ALLOWANCE_DIVISOR: usize = 16;

/// The text between two scalars.
struct Frame {
    /// Its first bytes, and a bit for each of those that is past its end.
    head: [u8x16; 3],
    unused: u64,
    /// Where it is in its shape's text.
    start: u32,
    length: u32,
    /// The index of the scalar after it.
    scalar: u32,
}

/// A key or a container.
struct Fixture {
    /// As if its frame started at 0, and what moves it by one byte.
    node: Node,
    step: u64,
    index: u32,
    /// The index of the scalar before its frame. In the first frame, it is past the tape.
    anchor: u32,
}

#[derive(Default)]
pub(crate) struct Shape {
    text: Vec<u8>,
    frames: Vec<Frame>,
    fixtures: Vec<Fixture>,
    pub selector_cache: SelectorCache,
}

/// What selectors found in a shape, in the order in which its last message asked.
#[derive(Debug, Default)]
pub(crate) struct SelectorCache {
    all: RefCell<Vec<Selection>>,
    next: Cell<usize>,
    /// What its reader has worked out from the shape alone. It is empty for a new shape.
    pub notes: RefCell<Vec<[u32; 3]>>,
}

#[derive(Debug, Default)]
struct Selection {
    /// A selector's address, and the index of its start. The first is 0 for a spare buffer.
    cache_key: (usize, u32),
    found: Vec<u32>,
}

impl SelectorCache {
    /// Readies it for the next message.
    #[inline(always)]
    pub(super) fn rewind(&self) {
        self.next.set(0);
    }

    /// Fills `found` as `search` would.
    #[inline(always)]
    pub fn recall(
        &self,
        cache_key: (usize, u32),
        found: &mut Vec<u32>,
        search: impl FnOnce(&mut Vec<u32>),
    ) {
        let place = self.next.replace(self.next.get() + 1);
        let mut all = self.all.borrow_mut();
        match all.get(place) {
            Some(known) if known.cache_key == cache_key => found.clone_from(&known.found),
            _ => {
                search(found);
                note(&mut all, place, cache_key, found);
            }
        }
    }
}

#[inline(never)]
fn note(all: &mut Vec<Selection>, place: usize, cache_key: (usize, u32), found: &Vec<u32>) {
    const MAX_SELECTIONS: usize = 512;
    const MAX_SLOTS: usize = 256;
    if place < MAX_SELECTIONS && found.len() <= MAX_SLOTS {
        all.resize_with(all.len().max(place + 1), Selection::default);
        all[place].cache_key = cache_key;
        all[place].found.clone_from(found);
    }
}

impl Frame {
    /// The scalar after it, and the position after that, if a window starts with it and both are usual.
    #[inline(always)]
    fn usual_scalar(&self, window: &[u8; SLACK], at: usize) -> Option<(Node, usize)> {
        let blocks = window.as_chunks().0;
        let same = |place: usize| {
            u64::from(u8x16::from_array(blocks[place]).simd_eq(self.head[place]).to_bitmask())
                << (16 * place)
        };
        let length = self.length as usize;
        let same = match length {
            ..=16 => same(0),
            17..=HEAD_BYTES => same(0) | same(1) | same(2),
            _ => return None,
        };
        (same | self.unused == u64::MAX).then_some(())?;
        usual_scalar(window[length..].first_chunk()?, at + length)
    }
}

impl Shape {
    /// Puts the scalars of a message that has this shape into their places. Else gives the index at which it differs.
    #[inline(always)]
    fn read(&self, Span { text, bytes }: Span<'_>, nodes: &mut Vec<Node>) -> Result<(), u32> {
        let (last, others) = self.frames.split_last().ok_or(0_u32)?;
        if nodes.len() != last.scalar as usize {
            nodes.resize(last.scalar as usize, Node::new(Kind::Null, 0, 0));
        }
        let nodes = &mut nodes[..];
        let mut at = 0;
        for frame in others {
            let usual = window_at(bytes, at).and_then(|window| frame.usual_scalar(window, at));
            (nodes[frame.scalar as usize], at) = match usual {
                Some(scanned) => scanned,
                None => self
                    .other_scalar(frame, bytes, at)
                    .map(|it| (it, it.after()))
                    .ok_or(frame.scalar)?,
            };
        }
        let is_last = |rest| is_same(rest, self.text_of(last));
        text.as_bytes().get(at..).is_some_and(is_last).then_some(()).ok_or(last.scalar)
    }

    #[inline(always)]
    fn text_of(&self, frame: &Frame) -> &[u8] {
        &self.text[frame.start as usize..][..frame.length as usize]
    }

    /// The scalar after a frame, if that is at `at`.
    #[inline(never)]
    fn other_scalar(&self, frame: &Frame, bytes: &[u8], at: usize) -> Option<Node> {
        let end = at + frame.length as usize;
        is_same(bytes.get(at..end)?, self.text_of(frame)).then(|| scalar(bytes, end).ok())?
    }

    /// Adds the keys and the containers to a tape that has the scalars.
    #[inline]
    pub fn complete(&self, nodes: &mut [Node]) {
        for &Fixture { node, step, index, anchor } in &self.fixtures {
            let start = nodes.get(anchor as usize).map_or(0, |scalar| scalar.after());
            nodes[index as usize] = node.moved(step, start);
        }
    }

    fn learn(&mut self, bytes: &[u8], nodes: &[Node]) {
        self.text.clear();
        self.frames.clear();
        self.fixtures.clear();
        self.selector_cache.notes.get_mut().clear();
        for find in self.selector_cache.all.get_mut() {
            find.cache_key = (0, 0);
        }
        let mut start = 0;
        let mut anchor = u32::MAX;
        for (&node, index) in nodes.iter().zip(0..) {
            let is_string = matches!(node.kind(), Kind::Plain | Kind::Escaped);
            let is_key = is_string && bytes[node.after()..].trim_ascii_start().starts_with(b":");
            if is_key || node.is_container() {
                let (node, step) = node.relative_to(start);
                self.fixtures.push(Fixture { node, step, index, anchor });
            } else {
                self.add_frame(&bytes[start..node.start() - usize::from(is_string)], index);
                start = node.after();
                anchor = index;
            }
        }
        self.add_frame(&bytes[start..], nodes.len() as u32);
    }

    fn add_frame(&mut self, text: &[u8], scalar: u32) {
        let mut head = [[0; 16]; 3];
        let kept = text.len().min(HEAD_BYTES);
        head.as_flattened_mut()[..kept].copy_from_slice(&text[..kept]);
        let head = head.map(u8x16::from_array);
        let unused = u64::MAX << kept;
        let start = self.text.len() as u32;
        self.frames.push(Frame { head, unused, start, length: text.len() as u32, scalar });
        self.text.extend_from_slice(text);
    }
}

/// The shapes that were seen lately, the commonest first.
pub(crate) struct Shapes {
    #[expect(clippy::vec_box, reason = "they change places often")]
    all: Vec<Box<Shape>>,
    credit: isize,
    /// Whether they were tried on the last message.
    were_tried: bool,
    /// A copy of a message, with zeros after it.
    padded: Vec<u8>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self { all: Vec::new(), credit: MAX_CREDIT, were_tried: false, padded: Vec::new() }
    }
}

impl Shapes {
    /// Does what [`scan`] does. Gives the selector cache of the text's shape, if that is known.
    #[inline(never)]
    pub fn scan(
        &mut self,
        text: &str,
        nodes: &mut Vec<Node>,
    ) -> Result<Option<&SelectorCache>, ScanError> {
        if text.len() > MAX_BYTES {
            return scan(text, nodes).map(|()| None);
        }
        let mut padded = std::mem::take(&mut self.padded);
        text.as_bytes().clone_into(&mut padded);
        padded.extend_from_slice(&[0; SLACK]);
        let message = Span { text, bytes: &padded };
        let place = self.find(message, nodes);
        let is_json = place.is_some() || scan_span(message, nodes).is_ok();
        self.padded = padded;
        let Some(place) = place else {
            if !is_json {
                scan(text, nodes)?;
            }
            self.learn(text, nodes);
            return Ok(None);
        };
        let shape = self.get(place);
        shape.complete(nodes);
        shape.selector_cache.rewind();
        Ok(Some(&shape.selector_cache))
    }

    /// The place of a message's shape. The tape then has its scalars, and no other node of it.
    #[inline(always)]
    pub fn find(&mut self, message: Span<'_>, nodes: &mut Vec<Node>) -> Option<usize> {
        self.were_tried = self.credit > 0 && message.text.len() <= MAX_BYTES;
        if self.were_tried { self.try_each(message, nodes) } else { None }
    }

    #[inline(never)]
    fn try_each(&mut self, message: Span<'_>, nodes: &mut Vec<Node>) -> Option<usize> {
        for place in 0..self.all.len() {
            match self.all[place].read(message, nodes) {
                Ok(()) => {
                    self.credit = MAX_CREDIT.min(self.credit + nodes.len() as isize);
                    if place > 0 {
                        self.all.swap(place - 1, place);
                    }
                    return Some(place.saturating_sub(1));
                }
                Err(index) => self.credit -= index as isize,
            }
        }
        None
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> &Shape {
        &self.all[place]
    }

    /// Hears of a message for which it has just found no shape, with its tape.
    #[inline]
    pub fn learn(&mut self, text: &str, nodes: &[Node]) {
        self.credit =
            MAX_CREDIT.min(self.credit + nodes.len().div_ceil(ALLOWANCE_DIVISOR) as isize);
        if self.were_tried && nodes.len() <= MAX_NODES {
            self.credit -= LEARNING_COST * nodes.len() as isize;
            self.all.resize_with(SHAPES.min(self.all.len() + 1), Box::default);
            if let Some(shape) = self.all.last_mut() {
                shape.learn(text.as_bytes(), nodes);
            }
        }
    }
}
