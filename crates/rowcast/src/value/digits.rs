//! Quick readings of the numbers that most messages hold. Each gives what `str::parse` does.

/// The value of eight digits.
#[inline(always)]
fn eight(digits: [u8; 8]) -> u64 {
    let ones = u64::from_le_bytes(digits) & 0x0f0f_0f0f_0f0f_0f0f;
    let pairs = ones.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// For a text that the scanner has found to be an integer.
#[inline(always)]
pub(super) fn scanned_integer(text: &str) -> Option<i64> {
    if text.len() > 19 || text.starts_with('-') {
        return text.parse().ok();
    }
    let (eights, rest) = text.as_bytes().as_chunks();
    let start = eights.iter().fold(0, |sum, &digits| sum * 100_000_000 + eight(digits));
    rest.iter().fold(start, |sum, digit| sum * 10 + u64::from(digit & 15)).try_into().ok()
}

#[inline(always)]
pub(super) fn finite(text: &str) -> Option<f64> {
    short_decimal(text.as_bytes())
        .or_else(|| text.parse().ok().filter(|number: &f64| number.is_finite()))
}

/// A few digits with a point, as most readings are. Both numbers are exact as floats, so their
/// quotient is rounded just once.
#[inline(always)]
fn short_decimal(text: &[u8]) -> Option<f64> {
    const POWERS: [f64; 8] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    if !matches!(text.len(), 2..=8) {
        return None;
    }
    let mut digits = 0_u32;
    let mut decimals = None;
    for (at, &byte) in text.iter().enumerate() {
        match (byte, decimals) {
            (b'0'..=b'9', _) => digits = digits * 10 + u32::from(byte - b'0'),
            (b'.', None) => decimals = Some(text.len() - at - 1),
            _ => return None,
        }
    }
    Some(f64::from(digits) / POWERS.get(decimals.unwrap_or(0))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_decimals_are_read_as_the_standard_library_reads_them() {
        for digits in (0..9_999_999).step_by(997).map(|n| n.to_string()) {
            for text in (0..=digits.len()).map(|at| format!("{}.{}", &digits[..at], &digits[at..]))
            {
                assert_eq!(short_decimal(text.as_bytes()), text.parse().ok(), "{text}");
            }
        }
        assert_eq!(
            [".", "..", "1.2.", "1e3"].map(|text| short_decimal(text.as_bytes())),
            [None; 4]
        );
    }

    #[test]
    fn integers_are_too() {
        for digits in [
            "9223372036854775807",
            "9223372036854775808",
            "-9223372036854775808",
            "99999999999999999999",
            "10203040506070809010",
        ] {
            for text in (2..=digits.len()).map(|length| &digits[..length]) {
                assert_eq!(scanned_integer(text), text.parse().ok(), "{text}");
            }
        }
    }
}
