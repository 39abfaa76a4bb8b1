//! A Bloom filter of a fixed size, which spares most new keys a look at the disk.

/// 4 MiB.
const WORDS: usize = 1 << 19;
/// With more keys than this, it would let most others pass too.
pub(super) const USEFUL_KEYS: i64 = 8_000_000;

pub(super) struct Filter(Vec<u64>);

/// A key is a hash already. Its three bits are in one word, so that they cost one cache miss.
fn place(key: u128) -> (usize, u64) {
    let bits = [32, 38, 44].into_iter().fold(0, |bits, shift| bits | 1 << ((key >> shift) & 63));
    (key as usize % WORDS, bits)
}

impl Filter {
    pub fn new() -> Self {
        Self(vec![0; WORDS])
    }

    pub fn add(&mut self, key: u128) {
        let (word, bits) = place(key);
        self.0[word] |= bits;
    }

    pub fn may_have(&self, key: u128) -> bool {
        let (word, bits) = place(key);
        self.0[word] & bits == bits
    }
}
