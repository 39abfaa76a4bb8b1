//! Exact readings of a number's digits, so that no integer and no epoch passes through a float.

use std::cmp::Ordering;

/// A number in decimal digits: `whole.fraction` times ten to the `exponent`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decimal<'a> {
    negative: bool,
    /// Without leading zeros.
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Decimal<'a> {
    /// Reads a sign, digits with an optional point, and an exponent, with white space around.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (negative, rest) = split_sign(text.trim_ascii().as_bytes());
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => {
                let (negative, rest) = split_sign(rest);
                let (digits @ [_, ..], []) = split_digits(rest) else { return None };
                // Far beyond any count of digits, and far from overflow.
                let size =
                    digits.iter().fold(0, |n, d| (n * 10 + i64::from(d - b'0')).min(1 << 59));
                if negative { -size } else { size }
            }
            _ => return None,
        };
        let zeros = whole.iter().take_while(|&&digit| digit == b'0').count();
        Some(Self { negative, whole: &whole[zeros..], fraction, exponent })
    }

    fn digits(self) -> impl Iterator<Item = u8> + 'a {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The digits from the first that is not 0, and how many of them stand before the point.
    /// `None` for zero.
    fn significant(self) -> Option<(impl Iterator<Item = u8> + 'a, i64)> {
        let zeros = self.digits().position(|digit| digit != 0)?;
        Some((self.digits().skip(zeros), self.whole.len() as i64 - zeros as i64 + self.exponent))
    }

    /// Whether the number is below zero.
    pub fn is_negative(self) -> bool {
        self.negative && self.significant().is_some()
    }

    /// How many digits the whole part has: 0 or less below 1.
    pub fn whole_digits(self) -> i64 {
        self.significant().map_or(0, |(_, before_point)| before_point)
    }

    /// The sign and the first digits that count, and how many of them stand before the point.
    pub fn leading_digits(self, most: usize) -> (String, i64) {
        let Some((digits, before_point)) = self.significant() else { return ("0".to_owned(), 1) };
        let digits = digits.take(most).map(|digit| char::from(b'0' + digit));
        (self.negative.then_some('-').into_iter().chain(digits).collect(), before_point)
    }

    /// The number times ten to the `power`, rounded down, and whether that is exact.
    /// `None` beyond 38 digits.
    pub fn floor_scaled(self, power: i64) -> Option<(i128, bool)> {
        let Some((mut digits, before_point)) = self.significant() else { return Some((0, true)) };
        let whole_digits = before_point + power;
        if whole_digits > 38 {
            return None;
        }
        let size =
            (0..whole_digits).fold(0, |n, _| n * 10 + i128::from(digits.next().unwrap_or(0)));
        let exact = digits.all(|digit| digit == 0);
        Some((if self.negative { -size - i128::from(!exact) } else { size }, exact))
    }

    /// Compares by value, whatever the spellings.
    pub fn compare(self, other: Decimal<'_>) -> Ordering {
        let signed =
            |negative: bool, order: Ordering| if negative { order.reverse() } else { order };
        match (self.significant(), other.significant()) {
            (None, None) => Ordering::Equal,
            (Some(_), None) => signed(self.negative, Ordering::Greater),
            (None, Some(_)) => signed(other.negative, Ordering::Less),
            _ if self.negative != other.negative => signed(self.negative, Ordering::Greater),
            (Some((mut ours, our_size)), Some((mut theirs, their_size))) => {
                let mut order = our_size.cmp(&their_size);
                while order == Ordering::Equal {
                    match (ours.next(), theirs.next()) {
                        (None, None) => break,
                        (a, b) => order = a.unwrap_or(0).cmp(&b.unwrap_or(0)),
                    }
                }
                signed(self.negative, order)
            }
        }
    }
}

fn split_sign(bytes: &[u8]) -> (bool, &[u8]) {
    match bytes {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, bytes),
    }
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal<'_> {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn numbers_compare_by_value() {
        let rising = ["-1e999", "-10", "-2", "-0.001", "0", "1e-999", ".5", "9007199254740992"];
        let rising = [&rising[..], &["9007199254740993", "1e99999999999999999999"]].concat();
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(number(a).compare(number(b)), i.cmp(&j), "{a} {b}");
            }
        }
        for (a, b) in [("-0", "0.0e5"), ("007", "0.70E+1"), ("100", "1e2")] {
            assert_eq!(number(a).compare(number(b)), Ordering::Equal, "{a} {b}");
        }
    }

    #[test]
    fn scaling_rounds_toward_the_past() {
        assert_eq!(number("1.25").floor_scaled(1), Some((12, false)));
        assert_eq!(number("-1.25").floor_scaled(1), Some((-13, false)));
        assert_eq!(number("0.00042e5").floor_scaled(0), Some((42, true)));
        assert_eq!(number("0e999999").floor_scaled(0), Some((0, true)));
        assert_eq!(number("1e38").floor_scaled(0), None);
    }
}
