//! Decimal arithmetic, in which 110 times 1.1 is 121.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::{Decimal, Fault, Raw};

/// What a quotient keeps, and what any number does.
const QUOTIENT_DIGITS: u64 = 34;
const DIGITS: u64 = 76;
/// Digits before or after the point. It is beyond any double, and keeps the work on a number small.
const MAGNITUDE: i64 = 400;

#[derive(Clone, Debug)]
pub(crate) struct Number(BigDecimal);

impl Number {
    /// The number that a value is, or that a string spells.
    pub fn of(raw: Raw<'_>) -> Result<Self, Fault> {
        let number = raw.decimal().ok_or(Fault::StepNeedsNumber)?;
        let (digits, before_point) = number.leading_digits(DIGITS as usize);
        if before_point.abs() > MAGNITUDE {
            return Err(Fault::ArithmeticRange);
        }
        let scale = digits.trim_start_matches('-').len() as i64 - before_point;
        Ok(Self(BigDecimal::new(digits.parse().unwrap_or_default(), scale)))
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_zero()
    }

    pub fn times(self, other: &Self) -> Self {
        Self(self.0 * &other.0)
    }

    /// `other` is not zero.
    pub fn over(self, other: &Self) -> Self {
        let digits = QUOTIENT_DIGITS.max(self.0.digits());
        Self((self.0 / &other.0).with_prec(digits))
    }

    pub fn plus(self, other: &Self) -> Self {
        Self(self.0 + &other.0)
    }

    pub fn rounded(self, decimals: i64) -> Self {
        Self(self.0.with_scale_round(decimals, RoundingMode::HalfUp))
    }

    pub fn truncated(self) -> Self {
        Self(self.0.with_scale_round(0, RoundingMode::Down))
    }

    /// Times ten to the `power`, rounded down.
    pub fn floor_scaled(self, power: i64) -> Option<i64> {
        (self.0 * BigDecimal::new(1.into(), -power))
            .with_scale_round(0, RoundingMode::Floor)
            .to_i64()
    }

    /// Plain digits, with no zeros at the end of a fraction.
    pub fn text(&self) -> String {
        self.0.normalized().to_plain_string()
    }
}

/// The integer that a value is or spells, if 64 bits hold it with or without a sign.
pub(crate) fn word(raw: Raw<'_>) -> Result<i128, Fault> {
    match raw.decimal().and_then(|number: Decimal<'_>| number.floor_scaled(0)) {
        Some((whole, true)) if (i64::MIN.into()..=u64::MAX.into()).contains(&whole) => Ok(whole),
        _ => Err(Fault::StepNeedsInteger),
    }
}
