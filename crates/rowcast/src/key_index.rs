//! Byte strings, numbered in the order in which they came. A million take little more than their bytes.

use std::hash::BuildHasher;

/// What stands between the parts of a key. No text holds it.
pub(crate) const SEPARATOR: u8 = 0xff;

#[derive(Debug, Default)]
pub(crate) struct KeyIndex {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    numbers: hashbrown::HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

#[inline(always)]
fn key<'k>(bytes: &'k [u8], ends: &[usize], number: u32) -> &'k [u8] {
    let start = number.checked_sub(1).map_or(0, |before| ends[before as usize]);
    &bytes[start..ends[number as usize]]
}

impl KeyIndex {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, number: u32) -> &[u8] {
        key(&self.bytes, &self.ends, number)
    }

    #[inline(always)]
    pub fn find(&self, wanted: &[u8]) -> Option<u32> {
        let is_its =
            |&number: &u32| crate::bytes::is_same(key(&self.bytes, &self.ends, number), wanted);
        self.numbers.find(self.hasher.hash_one(wanted), is_its).copied()
    }

    /// Adds a key that it lacks.
    pub fn add(&mut self, new: &[u8]) -> u32 {
        self.bytes.extend_from_slice(new);
        self.ends.push(self.bytes.len());
        let hash = |&number: &u32| self.hasher.hash_one(key(&self.bytes, &self.ends, number));
        let number = self.ends.len() as u32 - 1;
        self.numbers.insert_unique(hash(&number), number, hash);
        number
    }
}
