//! Decimals that stay in two registers. What does not fit, or is not exact, gives `None`.

use std::cmp::Ordering;
use std::num::NonZeroU32;

use super::arithmetic::Number;
use super::short::{FLOAT_POWERS, Short};

pub(super) const POWERS: [i64; 19] = {
    let mut powers = [1; 19];
    let mut power = 1;
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10;
        power += 1;
    }
    powers
};
/// A float holds every integer up to this.
const EXACT: u64 = 1 << 53;

#[derive(Clone, Copy)]
pub(crate) struct Small {
    digits: i64,
    /// One more than its decimals, so that an `Option` of it needs no third word.
    places: NonZeroU32,
}

impl From<i64> for Small {
    #[inline(always)]
    fn from(digits: i64) -> Self {
        Self { digits, places: NonZeroU32::MIN }
    }
}

impl Small {
    #[inline(always)]
    fn new(digits: i64, scale: u32) -> Option<Self> {
        (scale < POWERS.len() as u32)
            .then(|| Self { digits, places: NonZeroU32::MIN.saturating_add(scale) })
    }

    #[inline(always)]
    fn scale(self) -> u32 {
        self.places.get() - 1
    }

    #[inline(always)]
    pub fn of_short(short: Short) -> Option<Self> {
        let digits = i64::try_from(short.digits).ok()?;
        match u32::try_from(short.scale) {
            Ok(scale) => Self::new(digits, scale),
            Err(_) => {
                Some(digits.checked_mul(*POWERS.get(short.scale.unsigned_abs() as usize)?)?.into())
            }
        }
    }

    #[inline(always)]
    pub fn of_number(number: &Number) -> Option<Self> {
        if let Number::Short(short) = *number { Self::of_short(short) } else { None }
    }

    #[inline(always)]
    pub fn of_float(float: f64) -> Option<Self> {
        Self::of_short(Short::of_float(float)?)
    }

    /// The digits of both at one scale, and that scale.
    #[inline(always)]
    fn aligned(self, other: Self) -> Option<(i64, i64, u32)> {
        let scale = self.scale().max(other.scale());
        let digits = |it: Self| it.digits.checked_mul(*POWERS.get((scale - it.scale()) as usize)?);
        Some((digits(self)?, digits(other)?, scale))
    }

    #[inline(always)]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        self.aligned(other).map(|(a, b, _)| a.cmp(&b))
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Option<Self> {
        let (a, b, scale) = self.aligned(other)?;
        Self::new(a.checked_add(b)?, scale)
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Option<Self> {
        let (a, b, scale) = self.aligned(other)?;
        Self::new(a.checked_sub(b)?, scale)
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Option<Self> {
        Self::new(self.digits.checked_mul(other.digits)?, self.scale() + other.scale())
    }

    /// If the quotient has at most four more decimals.
    #[inline(always)]
    pub fn over(self, other: Self) -> Option<Self> {
        let dividend = self.digits.checked_mul(POWERS[4])?;
        let quotient =
            dividend.checked_div(other.digits).filter(|it| it * other.digits == dividend)?;
        Self::new(quotient, (self.scale() + 4).checked_sub(other.scale())?)
    }

    #[inline(always)]
    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    #[inline(always)]
    pub fn to_integer(self) -> Option<i64> {
        let unit = *POWERS.get(self.scale() as usize)?;
        (unit == 1 || self.digits % unit == 0).then(|| self.digits / unit)
    }

    #[inline(always)]
    pub fn to_float(self) -> Option<f64> {
        let power = FLOAT_POWERS.get(self.scale() as usize)?;
        (self.digits.unsigned_abs() <= EXACT).then(|| self.digits as f64 / power)
    }

    /// The float nearest to the quotient. One of integers that floats hold is too far from a tie for its
    /// rounding to 34 digits to matter.
    #[inline(always)]
    pub fn float_over(self, other: Self) -> Option<f64> {
        let (a, b, _) = self.aligned(other)?;
        (b != 0 && a.unsigned_abs().max(b.unsigned_abs()) <= EXACT)
            .then(|| a as f64 / b as f64 + 0.0)
    }
}
