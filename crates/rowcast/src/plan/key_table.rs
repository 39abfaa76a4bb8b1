//! A hash table of the keys that a policy reads in one object, made so that hardly any two collide.
//!
//! Whether a message's key is wanted is then no branch, which matters where keys come and go.

/// How many multipliers are tried for one without a collision.
const TRIES: u64 = 64;

/// A key's length, and its first sixteen bytes.
type Head = (usize, u128);

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    bytes: [u64; 2],
    length: u32,
    slots: [u32; 2],
    /// It has several keys, or one that its head does not tell from others.
    is_unsure: bool,
}

#[derive(Clone, Debug)]
pub(super) struct KeyTable {
    buckets: Box<[Bucket]>,
    multiplier: u64,
}

impl KeyTable {
    /// Each key comes with its slots.
    pub fn new<'k>(keys: impl ExactSizeIterator<Item = (&'k [u8], [u32; 2])> + Clone) -> Self {
        let size = (4 * keys.len()).next_power_of_two();
        let mut best = Self::with(0, size, keys.clone());
        for attempt in 1..TRIES.min(TRIES * TRIES / size as u64) {
            if best.1 == 0 {
                break;
            }
            best = std::cmp::min_by_key(best, Self::with(attempt, size, keys.clone()), |it| it.1);
        }
        best.0
    }

    /// Also counts the collisions.
    fn with<'k>(
        attempt: u64,
        size: usize,
        keys: impl Iterator<Item = (&'k [u8], [u32; 2])>,
    ) -> (Self, usize) {
        let multiplier = twox_hash::XxHash3_64::oneshot(&attempt.to_le_bytes()) | 1;
        let mut table = Self { buckets: vec![Bucket::default(); size].into(), multiplier };
        let mut collisions = 0;
        for (key, slots) in keys {
            let mut head = [0; 16];
            head[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
            let head = u128::from_le_bytes(head);
            let place = table.place((key.len(), head));
            let bucket = &mut table.buckets[place];
            let is_taken = bucket.slots != [0; 2];
            collisions += usize::from(is_taken);
            let is_unsure = is_taken || key.len() > 16;
            *bucket = Bucket { bytes: halves(head), length: key.len() as u32, slots, is_unsure };
        }
        (table, collisions)
    }

    #[inline(always)]
    fn place(&self, (length, head): Head) -> usize {
        let [low, high] = halves(head);
        let mixed = (low ^ high.rotate_left(29)).wrapping_add(length as u64);
        let product = u128::from(mixed) * u128::from(self.multiplier);
        (product as u64 ^ (product >> 64) as u64) as usize & (self.buckets.len() - 1)
    }

    /// Those of a key, which are 0 if it is not wanted. `None` if its head does not settle that.
    #[inline(always)]
    pub fn slots(&self, head: Head) -> Option<[u32; 2]> {
        let bucket = &self.buckets[self.place(head)];
        let [low, high] = halves(head.1);
        let difference = (bucket.bytes[0] ^ low)
            | (bucket.bytes[1] ^ high)
            | (u64::from(bucket.length) ^ head.0 as u64);
        (!bucket.is_unsure)
            .then(|| std::hint::select_unpredictable(difference == 0, bucket.slots, [0; 2]))
    }
}

#[inline(always)]
fn halves(block: u128) -> [u64; 2] {
    [block as u64, (block >> 64) as u64]
}
