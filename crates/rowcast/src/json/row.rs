//! The tape of a CSV row, filled straight from its cells.
//!
//! All rows under one header have the same keys, so only their values change, and each path is at the
//! same index in all. The keys are kept after the rows, in one text.

use std::ops::Range;

use super::scan::number;
use super::search::{cell_end, plain_run_end};
use super::shape::SelectorCache;
use super::tape::{Document, Kind, Node};

#[derive(Default)]
pub(crate) struct RowTape {
    text: String,
    nodes: Vec<Node>,
    selector_cache: SelectorCache,
    /// Where the text spells what an empty cell is.
    null_at: usize,
    separator: u8,
    trusts_points: bool,
}

impl RowTape {
    /// Takes some rows, and the keys of their header. Tells whether those need no escapes.
    pub fn begin(
        &mut self,
        rows: &str,
        keys: &[String],
        separator: u8,
        trusts_points: bool,
    ) -> bool {
        rows.clone_into(&mut self.text);
        self.text += "\nnull";
        self.null_at = rows.len() + 1;
        self.nodes.clear();
        self.nodes.push(Node::new(Kind::Object, 0, 1 + 2 * keys.len()));
        for key in keys {
            let start = self.text.len();
            self.text += key;
            self.nodes.extend([Node::new(Kind::Plain, start, self.text.len()); 2]);
        }
        self.selector_cache = SelectorCache::default();
        self.separator = separator;
        self.trusts_points = trusts_points;
        plain_run_end(self.text.as_bytes(), rows.len() + 1) == self.text.len()
    }

    pub fn shrink(&mut self) {
        self.text.clear();
        self.text.shrink_to(crate::limits::LARGE_BYTES);
    }

    /// Reads a row that has a cell for each key, none of which needs an escape. Tells whether one is
    /// a number.
    #[inline(always)]
    pub fn read(&mut self, row: Range<usize>) -> Option<bool> {
        let bytes = self.text.as_bytes();
        let mut has_number = false;
        let mut at = row.start;
        for [_, value] in self.nodes[1..].as_chunks_mut().0 {
            let first = *bytes.get(at).filter(|_| at <= row.end)?;
            let start = at + usize::from(first == b'"');
            let numeral = matches!(bytes[start], b'0'..=b'9' | b'-')
                .then(|| number(bytes, start).ok())
                .flatten();
            let end = match numeral {
                _ if first == b'"' => plain_run_end(bytes, start),
                Some((end, _)) if bytes[end] == self.separator || end == row.end => end,
                _ => cell_end(bytes, start, self.separator),
            };
            at = end + usize::from(first == b'"');
            if first == b'"' && bytes[end] != b'"'
                || at != row.end && *bytes.get(at)? != self.separator
            {
                return None;
            }
            at += 1;
            let kind = match (numeral, &bytes[start..end]) {
                (Some((last, kind)), _)
                    if last == end && (kind == Kind::Integer || self.trusts_points) =>
                {
                    has_number = true;
                    kind
                }
                (_, []) => {
                    *value = Node::new(Kind::Null, self.null_at, self.null_at + "null".len());
                    continue;
                }
                (_, b"true") => Kind::True,
                (_, b"false") => Kind::False,
                (_, [b' ', ..] | [0xef, 0xbb, 0xbf, ..]) => return None,
                _ => Kind::Plain,
            };
            *value = Node::new(kind, start, end);
        }
        (at == row.end + 1).then_some(has_number)
    }

    /// The row that was last read.
    #[inline(always)]
    pub fn document(&self) -> Document<'_> {
        self.selector_cache.rewind();
        let mut document = Document::new(&self.text, &self.nodes);
        document.selector_cache = Some(&self.selector_cache);
        document.folds_keys = true;
        document
    }
}
