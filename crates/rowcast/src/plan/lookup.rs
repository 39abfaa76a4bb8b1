//! A table that readings are joined to.

use std::sync::Arc;

use bumpalo::Bump;

use super::Bring;
use crate::json::{Document, Json, Node};
use crate::key_index::KeyIndex;
use crate::value::DecimalMark;

#[derive(Debug)]
pub(crate) struct Lookup {
    pub name: String,
    pub table: Arc<LookupTable>,
    /// One for each part of the key.
    pub by: Vec<Bring>,
}

/// Objects by their keys. Each is scanned once, and kept as its text and its tape.
#[derive(Debug, Default)]
pub(crate) struct LookupTable {
    /// Only a CSV has these two.
    pub header: Vec<String>,
    pub mark: Option<DecimalMark>,
    keys: KeyIndex,
    text: String,
    nodes: Vec<Node>,
    /// Where each row ends in those two.
    ends: Vec<(u32, u32)>,
}

impl LookupTable {
    pub fn with_header(header: Vec<String>, mark: DecimalMark) -> Self {
        Self { header, mark: Some(mark), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() > crate::limits::LOOKUP_BYTES
    }

    /// Adds an object; or gives the place of the one that has its key.
    pub fn add(&mut self, key: &[u8], object: &str, nodes: &[Node]) -> Result<(), usize> {
        if let Some(earlier) = self.keys.find(key) {
            return Err(earlier as usize);
        }
        self.keys.add(key);
        self.text.push_str(object);
        self.nodes.extend_from_slice(nodes);
        self.ends.push((self.text.len() as u32, self.nodes.len() as u32));
        Ok(())
    }

    #[inline(always)]
    pub fn find<'a>(&'a self, key: &[u8], arena: &'a Bump) -> Option<Json<'a>> {
        let row = self.keys.find(key)? as usize;
        let start = row.checked_sub(1).map_or((0, 0), |before| self.ends[before]);
        let end = self.ends[row];
        let text = self.text.get(start.0 as usize..end.0 as usize)?;
        Some(arena.alloc(Document::new(text, &self.nodes[start.1 as usize..end.1 as usize])).at(0))
    }

    /// The place of a header, in any letter case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let lower = name.to_lowercase();
        let exact = self.header.iter().position(|header| header == name);
        exact.or_else(|| self.header.iter().position(|header| header.to_lowercase() == lower))
    }
}
