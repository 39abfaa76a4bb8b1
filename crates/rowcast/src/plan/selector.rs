//! A tree of all the paths that a policy reads from one start.
//!
//! One walk over a message finds them all. Each path has a slot, in which the walk puts the tape
//! index of its value, or 0 where it is absent.

use std::sync::OnceLock;

use bumpalo::Bump;

use super::key_table::KeyTable;
use crate::json::{Document, Json, Kind, Node, Span, scan_object};

const FEW_SLOTS: usize = 16;

/// Slot 0 is the start. No path has it, so it also takes the writes that nothing needs.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    branches: Vec<Branch>,
    /// The slots of the first keys, by their lower case. Only CSV needs it.
    folded: OnceLock<foldhash::HashMap<String, Vec<u32>>>,
}

#[derive(Clone, Debug, Default)]
struct Branch {
    keys: Vec<Key>,
    by_key: foldhash::HashMap<Box<[u8]>, usize>,
    /// Made when it is first needed, since keys are added one by one.
    table: OnceLock<KeyTable>,
    /// List indexes with their slots, in order.
    indexes: Vec<(usize, u32)>,
    /// The slots below this one that have paths below them in turn.
    inner: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Key {
    bytes: Box<[u8]>,
    /// `['0']` and `[0]` find the same in an object, but not in a list: each has its own slot.
    slots: [u32; 2],
}

impl Default for Selector {
    fn default() -> Self {
        Self { branches: vec![Branch::default()], folded: OnceLock::new() }
    }
}

impl Selector {
    pub fn slots(&self) -> usize {
        self.branches.len()
    }

    /// The slot of a path. Each step is a key, and whether it may also index a list.
    pub fn add<'k>(&mut self, steps: impl IntoIterator<Item = (&'k str, bool)>) -> u32 {
        let mut parent = None;
        let mut slot = 0;
        for (key, is_index) in steps {
            if let Some(parent) = parent
                && self.branches[slot].keys.is_empty()
            {
                let above: &mut Branch = &mut self.branches[parent];
                above.inner.push(slot as u32);
            }
            let unused = self.branches.len() as u32;
            let child = self.branches[slot].child(key, is_index, unused);
            if child == unused {
                self.branches.push(Branch::default());
            }
            parent = Some(slot);
            slot = child as usize;
        }
        slot as u32
    }

    /// Fills `found` with what each slot finds below `start`.
    #[inline(always)]
    pub fn resolve<'a>(&self, start: Option<Json<'a>>, found: &mut Vec<u32>, arena: &'a Bump) {
        if self.branches.len() == 1 {
            return;
        }
        match start.and_then(|start| Some((start.selector_cache()?, start))) {
            Some((selector_cache, json)) => {
                let index = json.index() | u32::from(json.folds_keys()) << 31;
                let cache_key = (std::ptr::from_ref(self).addr(), index);
                selector_cache.recall(cache_key, found, |found| self.search(start, found, arena));
            }
            None => self.search(start, found, arena),
        }
    }

    /// Scans a message that is an object, and meanwhile fills `found` with what each slot finds below that.
    #[inline(never)]
    pub fn scan(
        &self,
        message: Span<'_>,
        nodes: &mut Vec<Node>,
        found: &mut Vec<u32>,
        arena: &Bump,
    ) -> Option<()> {
        self.clear(found);
        let found = &mut found[..];
        let branch = &self.branches[0];
        let table = branch.table();
        let mut has_escaped_key = false;
        scan_object(
            message,
            nodes,
            #[inline(always)]
            |key, head, value| {
                let slots = head.and_then(|head| table.slots(head));
                let slots = slots.unwrap_or_else(|| {
                    has_escaped_key |= key.kind() == Kind::Escaped;
                    branch.slots(key.token(message.text).spelling().as_bytes())
                });
                for slot in slots {
                    found[slot as usize] = value;
                }
            },
        )?;
        let document = Document::new(message.text, nodes);
        if has_escaped_key {
            found.fill(0);
            self.walk(0, document.at(0), found, arena);
        } else {
            self.walk_below(branch, document.at(0), found, arena);
        }
        Some(())
    }

    #[inline(always)]
    fn clear(&self, found: &mut Vec<u32>) {
        // Most selectors are small, and clearing a fixed few slots needs no call.
        match found.first_chunk_mut() {
            Some(few) if self.branches.len() <= FEW_SLOTS => *few = [0; FEW_SLOTS],
            _ => {
                found.clear();
                found.resize(self.branches.len().max(FEW_SLOTS), 0);
            }
        }
    }

    #[inline(never)]
    fn search<'a>(&self, start: Option<Json<'a>>, found: &mut Vec<u32>, arena: &'a Bump) {
        self.clear(found);
        let Some(start) = start else { return };
        if start.folds_keys() {
            self.find_folded(start, found, arena);
        }
        self.walk(0, start, found, arena);
    }

    /// Finds each key of a row in any letter case. The walk then puts exact matches in their place.
    #[inline(never)]
    fn find_folded<'a>(&self, row: Json<'a>, found: &mut [u32], arena: &'a Bump) {
        let folded = self.folded.get_or_init(|| {
            let mut folded = foldhash::HashMap::<_, Vec<_>>::default();
            for key in &self.branches[0].keys {
                let name = String::from_utf8_lossy(&key.bytes).to_lowercase();
                folded.entry(name).or_default().extend(key.slots);
            }
            folded
        });
        let mut name = String::new();
        for (key, value) in row.members() {
            match key.text(arena) {
                ascii if ascii.is_ascii() => ascii.clone_into(&mut name),
                other => name = other.to_lowercase(),
            }
            name.make_ascii_lowercase();
            for &slot in folded.get(&name).into_iter().flatten() {
                if found[slot as usize] == 0 {
                    found[slot as usize] = value.index();
                }
            }
        }
    }

    fn walk<'a>(&self, slot: u32, json: Json<'a>, found: &mut [u32], arena: &'a Bump) {
        let branch = &self.branches[slot as usize];
        if json.is(Kind::List) {
            let mut elements = json.elements();
            let mut passed = 0;
            let mut last = None;
            for &(index, slot) in &branch.indexes {
                if index >= passed {
                    last = elements.nth(index - passed);
                    passed = index.saturating_add(1);
                }
                found[slot as usize] = last.map_or(0, Json::index);
            }
        }
        let table = branch.table();
        let text = json.source().as_bytes();
        for (key, value) in json.keys() {
            let slots = key.head(text).and_then(|head| table.slots(head));
            for slot in slots.unwrap_or_else(|| branch.slots(json.at(value - 1).bytes(arena))) {
                found[slot as usize] = value;
            }
        }
        self.walk_below(branch, json, found, arena);
    }

    /// Only after all of a branch's keys is it known which of repeated ones counts.
    #[inline(always)]
    fn walk_below<'a>(&self, branch: &Branch, json: Json<'a>, found: &mut [u32], arena: &'a Bump) {
        for &slot in &branch.inner {
            if found[slot as usize] != 0 {
                self.walk(slot, json.at(found[slot as usize]), found, arena);
            }
        }
    }
}

impl Branch {
    #[inline(always)]
    fn table(&self) -> &KeyTable {
        self.table
            .get_or_init(|| KeyTable::new(self.keys.iter().map(|key| (&*key.bytes, key.slots))))
    }

    fn child(&mut self, key: &str, is_index: bool, unused: u32) -> u32 {
        self.table.take();
        let place = *self.by_key.entry(key.as_bytes().into()).or_insert(self.keys.len());
        if place == self.keys.len() {
            self.keys.push(Key { bytes: key.as_bytes().into(), slots: [0; 2] });
        }
        let slot = &mut self.keys[place].slots[usize::from(is_index)];
        if *slot == 0 {
            *slot = unused;
            if is_index && let Ok(index) = key.parse() {
                let place = self.indexes.partition_point(|&(other, _)| other <= index);
                self.indexes.insert(place, (index, unused));
            }
        }
        *slot
    }

    #[inline(never)]
    fn slots(&self, key: &[u8]) -> [u32; 2] {
        self.by_key.get(key).map_or([0; 2], |&place| self.keys[place].slots)
    }
}
