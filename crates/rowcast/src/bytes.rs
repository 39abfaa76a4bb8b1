//! Comparing and copying short byte strings, for which a call to `memcmp` or `memcpy` costs more
//! than the work.

/// By a count of bytes, the mask that keeps so many of a block.
pub(crate) const FIRST_BYTES: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut count = 0;
    while count < 16 {
        masks[count] = (1 << (8 * count)) - 1;
        count += 1;
    }
    masks
};

/// So many of a block's first bytes, and then zeros.
#[inline(always)]
pub(crate) fn first_bytes(block: &[u8; 16], count: usize) -> u128 {
    u128::from_le_bytes(*block) & FIRST_BYTES[count.min(16)]
}

#[inline(always)]
pub(crate) fn is_same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => have_same_ends::<4>(a, b),
            8..=16 => have_same_ends::<8>(a, b),
            17..=32 => have_same_ends::<16>(a, b),
            2..4 => have_same_ends::<2>(a, b),
            1 => a[0] == b[0],
            0 => true,
            _ => a == b,
        }
}

/// Appends the first `length` bytes of `source`. It is quick if they are at most `N`, and `source`
/// has at least `N`.
#[inline(always)]
pub(crate) fn append<const N: usize>(out: &mut Vec<u8>, source: &[u8], length: usize) {
    match source.first_chunk::<N>() {
        Some(block) if length <= N => {
            let end = out.len() + length;
            out.extend_from_slice(block);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&source[..length]),
    }
}

/// Appends what `fill` writes at the start of `N` bytes, of which it gives the length. No place among those
/// needs a check.
#[inline(always)]
pub(crate) fn append_with<const N: usize>(
    out: &mut Vec<u8>,
    fill: impl FnOnce(&mut [u8; N]) -> Option<usize>,
) -> Option<()> {
    let start = out.len();
    out.extend_from_slice(&[0; N]);
    let length = out.last_chunk_mut().and_then(fill);
    out.truncate(start + length.unwrap_or(0));
    length.map(drop)
}

/// Text that is appended often, with a copy of fixed size if it is short.
#[derive(Debug)]
pub(crate) struct Padded<const N: usize> {
    block: [u8; N],
    pub bytes: Box<[u8]>,
}

impl<const N: usize> Padded<N> {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            block: std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)),
            bytes: bytes.into(),
        }
    }

    /// Writes it at the start of some room, and gives its length.
    #[inline(always)]
    pub fn fill(&self, room: &mut [u8]) -> Option<usize> {
        *room.first_chunk_mut()? = self.block;
        Some(self.bytes.len()).filter(|&length| length <= N)
    }

    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        if append_with::<N>(out, |room| self.fill(room)).is_none() {
            out.extend_from_slice(&self.bytes);
        }
    }
}
