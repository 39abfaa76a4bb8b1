//! Decimal arithmetic, in which 110 times 1.1 is 121.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::num::NonZero;

use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::short::{QUOTIENT_DIGITS, Short};
use super::{Decimal, Fault, Raw, Value};

/// What any number keeps.
const DIGITS: u64 = 76;
/// Digits before or after the point. It is beyond any double, and keeps the work on a number small.
const MAGNITUDE: i64 = 400;

/// Both kinds give the same results. The short one is many times as quick.
#[derive(Clone, Debug)]
pub(crate) enum Number {
    Short(Short),
    Long(Box<BigDecimal>),
}

impl From<i64> for Number {
    #[inline(always)]
    fn from(integer: i64) -> Self {
        Self::scaled(integer, 0)
    }
}

impl Default for Number {
    fn default() -> Self {
        Self::scaled(0, 0)
    }
}

impl From<BigDecimal> for Number {
    fn from(long: BigDecimal) -> Self {
        let long = long.normalized();
        let (digits, scale) = long.as_bigint_and_scale();
        let short = || Short::new(digits.to_i128()?, scale.try_into().ok()?);
        short().map_or_else(|| Self::Long(Box::new(long.clone())), Self::Short)
    }
}

impl Number {
    /// `digits` over ten to the `scale`.
    #[inline(always)]
    pub fn scaled(digits: i64, scale: u8) -> Self {
        Self::Short(Short { digits: digits.into(), scale: scale.into() })
    }

    pub fn of_word(word: u64) -> Self {
        Self::Short(Short { digits: word.into(), scale: 0 })
    }

    /// The number that a value is, or that a string spells.
    #[inline(always)]
    pub fn of(raw: Raw<'_>) -> Result<Self, Fault> {
        match raw {
            Raw::Number(text) | Raw::Text(text) if let Some(short) = Short::parse(text) => {
                Ok(Self::Short(short))
            }
            _ => Self::of_decimal(raw.decimal().ok_or(Fault::StepNeedsNumber)?),
        }
    }

    #[inline(never)]
    fn of_decimal(number: Decimal<'_>) -> Result<Self, Fault> {
        let (digits, before_point) = number.leading_digits(DIGITS as usize);
        if before_point.abs() > MAGNITUDE {
            return Err(Fault::ArithmeticRange);
        }
        let scale = digits.trim_start_matches('-').len() as i64 - before_point;
        Ok(match digits.parse().ok().and_then(|digits| Short::new(digits, scale as i32)) {
            Some(short) => Self::Short(short),
            None => BigDecimal::new(digits.parse().unwrap_or_default(), scale).into(),
        })
    }

    /// A float as its shortest spelling, if it is finite.
    #[inline(always)]
    pub fn of_float(float: f64) -> Option<Self> {
        let spelled = || Self::of(Raw::Number(zmij::Buffer::new().format(float))).ok();
        Short::of_float(float).map(Self::Short).or_else(spelled)
    }

    /// The number that a cell is, or spells. A boolean is 1 or 0.
    #[inline(always)]
    pub fn of_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(integer) => Some(integer.into()),
            Value::Float(float) => Self::of_float(float),
            Value::Bool(flag) => Some(i64::from(flag).into()),
            Value::Text(text) => Self::of(Raw::Text(text)).ok(),
            _ => None,
        }
    }

    fn long(&self) -> Cow<'_, BigDecimal> {
        match self {
            Self::Short(short) => {
                Cow::Owned(BigDecimal::new({ short.digits }.into(), short.scale.into()))
            }
            Self::Long(long) => Cow::Borrowed(long),
        }
    }

    /// An operation in its quick form, or where that gives up, in its slow one.
    #[inline(always)]
    fn with(
        &self,
        other: &Self,
        quick: impl FnOnce(Short, Short) -> Option<Short>,
        slow: fn(&BigDecimal, &BigDecimal) -> BigDecimal,
    ) -> Self {
        #[cold]
        fn slowly(
            a: &Number,
            b: &Number,
            slow: fn(&BigDecimal, &BigDecimal) -> BigDecimal,
        ) -> Number {
            slow(&a.long(), &b.long()).into()
        }
        match (self, other) {
            (Self::Short(a), Self::Short(b)) if let Some(result) = quick(*a, *b) => {
                Self::Short(result)
            }
            _ => slowly(self, other, slow),
        }
    }

    /// A result as the operand of the next step: within the digits and the range of any number.
    #[inline(always)]
    pub fn bounded(self) -> Result<Self, Fault> {
        let Self::Long(long) = self else { return Ok(self) };
        match long.order_of_magnitude() {
            MAGNITUDE.. => Err(Fault::ArithmeticRange),
            tiny if tiny < -MAGNITUDE => Ok(0.into()),
            _ => Ok(to_digits(&long, DIGITS).into()),
        }
    }

    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        match self {
            Self::Short(short) => short.digits == 0,
            Self::Long(long) => long.is_zero(),
        }
    }

    #[inline(always)]
    pub fn is_negative(&self) -> bool {
        match self {
            Self::Short(short) => short.digits < 0,
            Self::Long(long) => long.is_negative(),
        }
    }

    #[inline(always)]
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Short(a), Self::Short(b)) if let Some((a, b, _)) = a.aligned(*b) => a.cmp(&b),
            _ => self.long().cmp(&other.long()),
        }
    }

    #[inline(always)]
    pub fn plus(&self, other: &Self) -> Self {
        let quick = |a: Short, b| {
            a.aligned(b).and_then(|(a, b, scale)| Short::new(a.checked_add(b)?, scale))
        };
        self.with(other, quick, |a, b| a + b)
    }

    #[inline(always)]
    pub fn minus(&self, other: &Self) -> Self {
        let quick = |a: Short, b| {
            a.aligned(b).and_then(|(a, b, scale)| Short::new(a.checked_sub(b)?, scale))
        };
        self.with(other, quick, |a, b| a - b)
    }

    #[inline(always)]
    pub fn times(&self, other: &Self) -> Self {
        self.with(other, Short::times, |a, b| a * b)
    }

    /// `other` is not zero.
    #[inline(always)]
    pub fn over(&self, other: &Self) -> Self {
        self.with(other, Short::over, |a, b| {
            to_digits(&(a / b), a.digits().max(QUOTIENT_DIGITS.into()))
        })
    }

    /// It has the sign of `self`. `other` is not zero.
    pub fn remainder(&self, other: &Self) -> Self {
        let quick = |a: Short, b| {
            a.aligned(b).and_then(|(a, b, scale)| Short::new(a.checked_rem(b)?, scale))
        };
        self.with(other, quick, |a, b| a % b)
    }

    pub fn negated(&self) -> Self {
        Self::from(0).minus(self)
    }

    pub fn abs(self) -> Self {
        if self.is_negative() { self.negated() } else { self }
    }

    #[inline(always)]
    fn cut(&self, decimals: i64, mode: RoundingMode) -> Self {
        let is_raised = |is_negative: bool, rest: u128, unit: u128| match mode {
            RoundingMode::HalfUp => rest >= unit / 2,
            RoundingMode::Floor => is_negative,
            RoundingMode::Ceiling => !is_negative,
            _ => false,
        };
        let decimals = decimals.clamp(-2 * MAGNITUDE, 2 * MAGNITUDE);
        match self {
            Self::Short(short) if let Some(cut) = short.cut(decimals as i32, is_raised) => {
                Self::Short(cut)
            }
            _ => self.long().with_scale_round(decimals, mode).into(),
        }
    }

    pub fn rounded(&self, decimals: i64) -> Self {
        self.cut(decimals, RoundingMode::HalfUp)
    }

    pub fn truncated(&self) -> Self {
        self.cut(0, RoundingMode::Down)
    }

    pub fn floor(&self) -> Self {
        self.cut(0, RoundingMode::Floor)
    }

    pub fn ceil(&self) -> Self {
        self.cut(0, RoundingMode::Ceiling)
    }

    /// Times ten to the `power`, rounded down.
    pub fn floor_scaled(&self, power: i64) -> Option<i64> {
        self.times(&Self::Short(Short::new(1, -power as i32)?))
            .floor()
            .to_integer()?
            .try_into()
            .ok()
    }

    /// `None` if it has a fraction, or over 38 digits.
    pub fn to_integer(&self) -> Option<i128> {
        let Self::Short(short) = *self else { return None };
        if short.digits == 0 {
            return Some(0);
        }
        if short.scale > 0 { short.trimmed() } else { short }.digits_at(0)
    }

    /// The nearest float, which may be infinite.
    #[inline(always)]
    pub fn to_float(&self) -> f64 {
        match self {
            Self::Short(short) if let Some(float) = short.to_float() => float,
            _ => self.parsed_float(),
        }
    }

    #[inline(never)]
    fn parsed_float(&self) -> f64 {
        let Self::Short(short) = *self else { return self.text().parse().unwrap_or(f64::NAN) };
        let [mut digits, mut power] = [itoa::Buffer::new(); 2];
        let mut text = [0; 48];
        let mut length = 0;
        for part in [digits.format(short.digits), "e", power.format(-short.scale)] {
            text[length..][..part.len()].copy_from_slice(part.as_bytes());
            length += part.len();
        }
        std::str::from_utf8(&text[..length])
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or(f64::NAN)
    }

    /// Plain digits, with no zeros at the end of a fraction.
    pub fn text(&self) -> String {
        match self.to_integer() {
            Some(whole) => whole.to_string(),
            None => self.long().normalized().to_plain_string(),
        }
    }
}

/// `with_prec` would round a negative number toward zero.
fn to_digits(number: &BigDecimal, digits: u64) -> BigDecimal {
    number.with_precision_round(
        digits.try_into().unwrap_or(NonZero::<u64>::MIN),
        RoundingMode::HalfUp,
    )
}

/// The integer that a value is or spells, if 64 bits hold it with or without a sign.
pub(crate) fn word(raw: Raw<'_>) -> Result<i128, Fault> {
    match raw.decimal().and_then(|number: Decimal<'_>| number.floor_scaled(0)) {
        Some((whole, true)) if (i64::MIN.into()..=u64::MAX.into()).contains(&whole) => Ok(whole),
        _ => Err(Fault::StepNeedsInteger),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn short() -> impl Strategy<Value = Number> {
        let digits = (any::<i128>(), 16..128_u32).prop_map(|(digits, shift)| digits >> shift);
        (digits, -25..25).prop_map(|(digits, scale)| Number::Short(Short { digits, scale }))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn short_numbers_give_what_long_ones_do(a in short(), b in short(), places in -5..9_i64) {
            let results = |a: &Number, b: &Number| {
                let mut all = vec![a.plus(b), a.minus(b), a.times(b), a.rounded(places)];
                all.extend([a.floor(), a.ceil(), a.truncated()]);
                if !b.is_zero() {
                    all.extend([a.over(b), a.remainder(b)]);
                }
                (all.iter().map(Number::text).collect::<Vec<_>>(), a.compare(b), a.to_float())
            };
            let long = |number: &Number| Number::Long(Box::new(number.long().into_owned()));
            prop_assert_eq!(results(&a, &b), results(&long(&a), &long(&b)));
        }

        #[test]
        fn a_float_is_its_shortest_spelling(digits in any::<i64>(), shift in 0..63_u32, scale in 0..12) {
            let float: f64 = format!("{}e-{scale}", digits >> shift).parse().unwrap();
            // Two spellings can be equally short and equally near.
            let text = Number::of_float(float).unwrap().text();
            prop_assert_eq!((text.parse(), text.len()), (Ok(float), float.to_string().len()));
        }
    }
}
