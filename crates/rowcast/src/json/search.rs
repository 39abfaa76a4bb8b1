//! Finds the end of a run of bytes, sixteen at a time.

use wide::u8x16;

#[inline(always)]
pub(super) fn block_at(bytes: &[u8], at: usize) -> Option<&[u8; 16]> {
    if at < bytes.len().saturating_sub(15) { bytes.get(at..at + 16)?.try_into().ok() } else { None }
}

/// The first position from `at` whose byte `ends` the run, or else the end of `bytes`.
#[inline(always)]
fn run_end(
    bytes: &[u8],
    mut at: usize,
    ends: impl Fn(u8x16) -> u8x16,
    ends_one: impl Fn(u8) -> bool,
) -> usize {
    while let Some(block) = block_at(bytes, at) {
        let hits = ends(u8x16::from_array(*block)).to_bitmask();
        if hits != 0 {
            return at + hits.trailing_zeros() as usize;
        }
        at += 16;
    }
    let left = bytes.len().saturating_sub(at);
    match bytes.last_chunk() {
        // The last block overlaps what is already passed, and those hits are shifted out.
        Some(block) => {
            at + ((ends(u8x16::from_array(*block)).to_bitmask() | 1 << 16) >> (16 - left))
                .trailing_zeros() as usize
        }
        None => at + bytes.iter().skip(at).position(|&byte| ends_one(byte)).unwrap_or(left),
    }
}

#[inline(always)]
pub(super) fn needs_escape(block: u8x16) -> u8x16 {
    // Flipping bit 1 puts the quote (0x22) right after the control characters.
    let flipped = block ^ u8x16::splat(2);
    flipped.min(u8x16::splat(0x20)).simd_eq(flipped) | block.simd_eq(u8x16::splat(b'\\'))
}

/// The position of the first quote, backslash or control character, or else the end.
#[inline(always)]
pub(crate) fn plain_run_end(bytes: &[u8], at: usize) -> usize {
    run_end(bytes, at, needs_escape, |byte| byte ^ 2 <= 0x20 || byte == b'\\')
}

/// The same, or that of a separator before it.
#[inline(always)]
pub(super) fn cell_end(bytes: &[u8], at: usize, separator: u8) -> usize {
    let ends = |block: u8x16| needs_escape(block) | block.simd_eq(u8x16::splat(separator));
    run_end(bytes, at, ends, |byte| byte ^ 2 <= 0x20 || byte == b'\\' || byte == separator)
}

/// The position of the first such byte, or else the end. For one that is near, this beats `memchr`.
#[inline(always)]
pub(crate) fn find_near(bytes: &[u8], at: usize, wanted: u8) -> usize {
    run_end(bytes, at, |block| block.simd_eq(u8x16::splat(wanted)), |byte| byte == wanted)
}

#[inline(always)]
fn is_no_digit(block: u8x16) -> u8x16 {
    let value = block ^ u8x16::splat(b'0');
    value.max(u8x16::splat(10)).simd_eq(value)
}

/// The position of the first byte that is no digit, or else the end.
#[inline(always)]
pub(crate) fn digit_run_end(bytes: &[u8], at: usize) -> usize {
    run_end(bytes, at, is_no_digit, |byte| !byte.is_ascii_digit())
}

/// A bit for each byte that is no digit.
#[inline(always)]
pub(super) fn other_than_digits(block: &[u8; 16]) -> u32 {
    is_no_digit(u8x16::from_array(*block)).to_bitmask()
}
