//! Quick ways to read and write the numbers that most messages hold. Each gives what the general one does.

use std::ops::Range;

use super::short::FLOAT_POWERS;
use super::small::POWERS;
use crate::bytes::FIRST_BYTES;
use crate::json::{Room, Token, digit_run_end};

/// The value of eight digits.
#[inline(always)]
fn eight(digits: [u8; 8]) -> u64 {
    let ones = u64::from_le_bytes(digits) & 0x0f0f_0f0f_0f0f_0f0f;
    let pairs = ones.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// So many always fit 64 bits.
const MOST_DIGITS: usize = 19;

#[inline(always)]
const fn ten_to(power: usize) -> u64 {
    POWERS[power].cast_unsigned()
}

/// The value of up to 19 digits, in a time that hardly depends on their number. `None` for more.
#[inline(always)]
fn digits_at(text: &[u8], digits: Range<usize>) -> Option<u64> {
    let one_by_one =
        |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit & 15));
    let before = text.get(..digits.end).filter(|_| digits.len() <= MOST_DIGITS)?;
    let Some(last) = before.last_chunk() else { return before.get(digits).map(one_by_one) };
    let last = u128::from_le_bytes(*last) & !FIRST_BYTES[16_usize.saturating_sub(digits.len())];
    let high = eight((last as u64).to_le_bytes());
    let low = eight(((last >> 64) as u64).to_le_bytes());
    let top = if digits.len() > 16 { one_by_one(&text[digits.start..digits.end - 16]) } else { 0 };
    Some(top * ten_to(16) + high * ten_to(8) + low)
}

/// For a token that the scanner has found to be an integer.
#[inline(always)]
pub(super) fn scanned_integer(token: Token<'_>) -> Option<i64> {
    let (text, span) = token.place();
    let is_negative = *text.get(span.start)? == b'-';
    let size = i128::from(digits_at(text, span.start + usize::from(is_negative)..span.end)?);
    if is_negative { -size } else { size }.try_into().ok()
}

pub(super) fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The same for a token.
#[inline(always)]
pub(super) fn finite_token(token: Token<'_>) -> Option<f64> {
    let (text, span) = token.place();
    short_decimal(text.get(..span.end)?, span.len()).or_else(|| other_decimal(token))
}

#[inline(never)]
fn other_decimal(token: Token<'_>) -> Option<f64> {
    let (text, span) = token.place();
    long_decimal(text, span).or_else(|| finite(token.spelling()))
}

/// A number of up to 19 digits, of which at most 18 follow the point once any exponent has moved it.
#[inline(always)]
fn long_decimal(text: &[u8], span: Range<usize>) -> Option<f64> {
    let is_negative = *text.get(span.start)? == b'-';
    let start = span.start + usize::from(is_negative);
    let whole = start..digit_run_end(text, start);
    let fraction = match text.get(whole.end) {
        Some(b'.') => whole.end + 1..digit_run_end(text, whole.end + 1),
        _ => whole.end..whole.end,
    };
    let exponent = match *text.get(fraction.end..span.end)? {
        [] => 0,
        [b'e' | b'E', sign @ (b'+' | b'-'), tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => {
            isize::from((tens & 15) * 10 + (ones & 15)) * if sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let divisor = POWERS.get(fraction.len().checked_add_signed(-exponent)?)?.cast_unsigned();
    let count = whole.len() + fraction.len();
    (!whole.is_empty() && count <= MOST_DIGITS).then_some(())?;
    let digits = digits_at(text, whole)? * ten_to(fraction.len()) + digits_at(text, fraction)?;
    // Up to 15 digits are exact as a float, as each of these powers is.
    let size =
        if count <= 15 { digits as f64 / divisor as f64 } else { quotient(digits, divisor)? };
    Some(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63))
}

/// The nearest float. The quotient has bits to spare, and the lowest stands for any remainder, so it
/// is rounded just once.
#[inline(always)]
fn quotient(dividend: u64, divisor: u64) -> Option<f64> {
    let up = dividend.leading_zeros();
    let down = divisor.leading_zeros();
    let dividend = u128::from(dividend.checked_shl(up)?) << 62;
    let divisor = u128::from(divisor.checked_shl(down)?);
    let quotient = dividend / divisor;
    let bits = quotient as i64 | i64::from(quotient * divisor != dividend);
    Some(bits as f64 * f64::from_bits(u64::from(1023 - 62 + down - up) << 52))
}

const BYTES: u64 = u64::MAX / 255;

/// The last `length` bytes of a text, if they are a few digits with any sign and point, as most readings
/// are. Both numbers are exact as floats, so their quotient is rounded just once.
#[inline(always)]
fn short_decimal(text: &[u8], length: usize) -> Option<f64> {
    let is_negative = *text.get(text.len().wrapping_sub(length))? == b'-';
    let padding = 8_usize.checked_sub(length - usize::from(is_negative)).filter(|&it| it < 8)?;
    let values =
        (u64::from_le_bytes(*text.last_chunk()?) ^ (BYTES * 0x30)) & u64::MAX << (8 * padding);
    // The lowest bit of each byte that is no digit.
    let point = (((values & (BYTES * 0x7f)) + BYTES * 0x76) | values) >> 7 & BYTES;
    let is_one_point =
        (point & point.wrapping_sub(1) == 0) & (values & (point * 0xff) == point * 0x1e);
    if !is_one_point | (padding == 7) & (point != 0) {
        return None;
    }
    let whole = point.saturating_sub(1);
    let digits = eight(((values & whole) << 8 | values & !(whole | (point * 0xff))).to_le_bytes());
    let size = f64::from(digits as u32) / FLOAT_POWERS[point.leading_zeros() as usize / 8 % 8];
    Some(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63))
}

/// A byte for each digit of a number below 100,000,000, the first lowest.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = (pairs * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// Writes an integer of up to 16 digits, with no branch on their number. Gives the length.
#[inline(always)]
pub(super) fn short_integer(room: &mut Room, integer: i64) -> Option<usize> {
    let size = Some(integer.unsigned_abs()).filter(|&size| size < ten_to(16))?;
    let digits = u128::from(eight_digits(size / ten_to(8)))
        | u128::from(eight_digits(size % ten_to(8))) << 64;
    let leading = (digits | 1 << 120).trailing_zeros() as usize / 8;
    let text = (digits | (u128::MAX / 255 * 0x30)) >> (8 * leading);
    let sign = usize::from(integer < 0);
    room[0] = b'-';
    room[sign..][..16].copy_from_slice(&text.to_le_bytes());
    Some(sign + 16 - leading)
}

/// Writes a float as zmij does, and gives the length. One of up to five digits and three decimals needs no
/// search for its shortest spelling, since no two decimals of so few digits are the same float.
#[inline(always)]
pub(super) fn write_float(room: &mut Room, float: f64) -> usize {
    // Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f64 = (1_u64 << 52) as f64;
    let shifted = float.abs() * 1000.0 + ROUNDER;
    let thousandths = shifted.to_bits().wrapping_sub(ROUNDER.to_bits());
    if (thousandths >= 100_000_000) | ((shifted - ROUNDER) / 1000.0 != float.abs()) {
        return write_any_float(room, float);
    }
    let digits = eight_digits(thousandths);
    let leading = (digits | 1 << 32).trailing_zeros() as usize / 8;
    let trailing = (digits | 1 << 40).leading_zeros() as usize / 8;
    let text = digits | (BYTES * 0x30);
    let whole = (text & 0xff_ffff_ffff | u64::from(b'.') << 40) >> (8 * leading);
    let sign = usize::from(float.is_sign_negative());
    room[0] = b'-';
    room[sign..][..8].copy_from_slice(&whole.to_le_bytes());
    room[sign + 6 - leading..][..4].copy_from_slice(&((text >> 40) as u32).to_le_bytes());
    sign + 9 - leading - trailing
}

#[inline(never)]
fn write_any_float(room: &mut Room, float: f64) -> usize {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(float).as_bytes();
    room[..text.len()].copy_from_slice(text);
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{Kind, Node};
    use crate::value::Value;

    fn short(text: &str) -> Option<u64> {
        short_decimal(format!("9.9-9.9-{text}").as_bytes(), text.len()).map(f64::to_bits)
    }

    #[test]
    fn short_decimals_are_read_as_the_standard_library_reads_them() {
        for digits in (0..9_999_999).step_by(997).map(|n| n.to_string()) {
            let pointed =
                (0..=digits.len()).map(|at| format!("{}.{}", &digits[..at], &digits[at..]));
            for text in pointed.chain([digits.clone()]).flat_map(|it| [format!("-{it}"), it]) {
                assert_eq!(short(&text), text.parse().ok().map(f64::to_bits), "{text}");
            }
        }
        for text in
            ["", "-", ".", "-.", "..", "1.2.", "1e3", "--1", "1-", "1/2", "1:", "é1", "123456789"]
        {
            assert_eq!(short(text), None, "{text}");
        }
    }

    #[test]
    fn floats_are_written_as_zmij_writes_them() {
        let thousandths =
            (0..3000).chain((0..110_000_000).step_by(4999)).chain(99_999_990..100_000_010);
        let floats = thousandths.flat_map(|n| [1.0, 1e3, 1e4].map(|scale| f64::from(n) / scale));
        for float in
            floats.chain([f64::MAX, 1e-300, 4.5e12]).flat_map(|it| [it, -it, it.next_down()])
        {
            let mut out = Vec::new();
            Value::Float(float).write_json(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), zmij::Buffer::new().format(float));
        }
    }

    /// At the start of a text, and far inside one.
    fn tokens(spelling: &str, kind: Kind, mut check: impl FnMut(Token<'_>)) {
        for (before, after) in [("", ""), ("1234567890123456789,", ",1234567890123456789")] {
            let text = [before, spelling, after].concat();
            check(Node::new(kind, before.len(), before.len() + spelling.len()).token(&text));
        }
    }

    #[test]
    fn integers_are_read_and_written_as_the_standard_library_does() {
        for digits in [
            "9223372036854775807",
            "9223372036854775808",
            "-9223372036854775808",
            "-9223372036854775809",
            "99999999999999999999",
            "10000000000000000000",
            "10203040506070809010",
            "0",
        ] {
            let starts = (1..=digits.len()).map(|length| &digits[..length]);
            for text in starts.filter(|&text| text != "-") {
                tokens(text, Kind::Integer, |it| {
                    assert_eq!(scanned_integer(it), text.parse().ok(), "{text}")
                });
                if let Ok(integer) = text.parse() {
                    let mut out = Vec::new();
                    Value::Int(integer).write_json(&mut out);
                    assert_eq!(out, text.as_bytes());
                }
            }
        }
    }

    fn reads_as_the_standard_library_does(text: &str) {
        let expected = finite(text).map(f64::to_bits);
        tokens(text, Kind::Plain, |it| {
            assert_eq!(finite_token(it).map(f64::to_bits), expected, "{text}")
        });
    }

    #[test]
    fn a_decimal_between_two_floats_goes_to_the_nearer_or_the_even() {
        for whole in (1_u64 << 52..).take(40).chain((1 << 53..).take(40)) {
            for fraction in ["", ".0", ".001", ".499", ".5", ".500", ".501", ".999"] {
                reads_as_the_standard_library_does(&format!("{whole}{fraction}"));
            }
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(20_000))]

        #[test]
        fn long_decimals_are_read_as_the_standard_library_reads_them(
            text in r"-?0{0,2}[0-9]{0,12}(\.0{0,9}[0-9]{0,18})?([eE][-+]?[01]?[0-9])?[x.]{0,1}",
            float in 0.0..1e4_f64,
        ) {
            reads_as_the_standard_library_does(&text);
            reads_as_the_standard_library_does(&float.to_string());
        }
    }
}
