//! Decimals whose digits fit 128 bits, as nearly all do. What does not fit gives `None`.

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut power = 1;
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10;
        power += 1;
    }
    powers
};
/// Those that a float holds exactly.
pub(super) const FLOAT_POWERS: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut power = 1;
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10.0;
        power += 1;
    }
    powers
};
/// Well inside the range that any number has, so that no result needs a check of that.
const MOST_SCALE: u32 = 350;
pub(super) const QUOTIENT_DIGITS: u32 = 34;

/// `digits` over ten to the `scale`.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub(crate) struct Short {
    pub digits: i128,
    pub scale: i32,
}

#[inline(always)]
fn product(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

impl Short {
    #[inline(always)]
    pub fn new(digits: i128, scale: i32) -> Option<Self> {
        (scale.unsigned_abs() <= MOST_SCALE && digits != i128::MIN)
            .then_some(Self { digits, scale })
    }

    /// Reads up to 18 digits, with a minus and a point.
    #[inline(always)]
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        if !unsigned.first()?.is_ascii_digit() || unsigned.len() > 18 {
            return None;
        }
        let mut digits = 0_i64;
        let mut scale = None;
        for (at, &byte) in unsigned.iter().enumerate() {
            match (byte, scale) {
                (b'0'..=b'9', _) => digits = digits * 10 + i64::from(byte - b'0'),
                (b'.', None) => scale = Some((unsigned.len() - at - 1) as i32),
                _ => return None,
            }
        }
        let digits = if unsigned.len() < text.len() { -digits } else { digits };
        Some(Self { digits: digits.into(), scale: scale.unwrap_or(0) })
    }

    /// The shortest spelling of a float with few decimals. Two decimals of up to 15 digits are never
    /// the same float, so any such that gives it back is that one.
    #[inline(always)]
    pub fn of_float(float: f64) -> Option<Self> {
        [2, 4, 7].into_iter().find_map(|scale: i32| {
            let power = FLOAT_POWERS[scale as usize];
            let digits = (float * power + 0.5_f64.copysign(float)) as i64;
            (digits.unsigned_abs() < 1_000_000_000_000_000 && digits as f64 / power == float)
                .then_some(Self { digits: digits.into(), scale })
        })
    }

    /// The nearest float, where both parts are exact as floats, so that it is rounded just once.
    #[inline(always)]
    pub fn to_float(self) -> Option<f64> {
        let digits = i64::try_from(self.digits).ok().filter(|n| n.unsigned_abs() <= 1 << 53)?;
        let power = FLOAT_POWERS.get(self.scale.unsigned_abs() as usize)?;
        Some(if self.scale < 0 { digits as f64 * power } else { digits as f64 / power })
    }

    /// Without the zeros at its end.
    pub fn trimmed(mut self) -> Self {
        for step in [16, 4, 1] {
            while self.digits != 0 && self.digits % POWERS[step] == 0 {
                self.digits /= POWERS[step];
                self.scale -= step as i32;
            }
        }
        self
    }

    /// Its digits at a scale that is no less than its own.
    #[inline(always)]
    pub fn digits_at(self, scale: i32) -> Option<i128> {
        product(self.digits, *POWERS.get(usize::try_from(scale - self.scale).ok()?)?)
    }

    /// The digits of both at one scale, and that scale.
    #[inline(always)]
    pub fn aligned(self, other: Self) -> Option<(i128, i128, i32)> {
        if self.scale == other.scale {
            return Some((self.digits, other.digits, self.scale));
        }
        let scale = self.scale.max(other.scale);
        Some((self.digits_at(scale)?, other.digits_at(scale)?, scale))
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Option<Self> {
        Self::new(product(self.digits, other.digits)?, self.scale + other.scale)
    }

    /// Long division, with the last digit rounded half up.
    #[inline(always)]
    pub fn over(self, other: Self) -> Option<Self> {
        let divisor = u64::try_from(other.digits.unsigned_abs()).ok().filter(|&n| n > 0)?;
        let dividend = self.digits.unsigned_abs();
        if dividend >= POWERS[QUOTIENT_DIGITS as usize] as u128 {
            return None;
        }
        let (quotient, steps) =
            match u64::try_from(dividend).ok().and_then(|n| n.checked_mul(10_000)) {
                _ if divisor == 1 => (dividend, 0),
                Some(scaled) if scaled % divisor == 0 => ((scaled / divisor).into(), 4),
                _ => long_division(dividend, divisor.into()),
            };
        let sign = if (self.digits < 0) == (other.digits < 0) { 1 } else { -1 };
        Self::new(sign * quotient as i128, self.scale - other.scale + steps as i32)
    }

    /// Cut to so many decimals. `is_raised` gets the sign and what is cut off, out of how much, and
    /// tells whether the last digit moves away from zero.
    #[inline(always)]
    pub fn cut(self, scale: i32, is_raised: impl Fn(bool, u128, u128) -> bool) -> Option<Self> {
        let Ok(places @ 1..) = usize::try_from(self.scale - scale) else { return Some(self) };
        let unit = *POWERS.get(places)?;
        let kept = self.digits / unit;
        let rest = (self.digits - kept * unit).unsigned_abs();
        let is_raised = rest > 0 && is_raised(self.digits < 0, rest, unit as u128);
        Self::new(kept + if is_raised { self.digits.signum() } else { 0 }, scale)
    }
}

/// The quotient's digits, and how many of them follow the point.
#[inline(never)]
fn long_division(dividend: u128, divisor: u128) -> (u128, u32) {
    let mut quotient = dividend / divisor;
    let mut rest = dividend - quotient * divisor;
    let mut steps = 0;
    while rest > 0 {
        let known = quotient.checked_ilog10().map_or(0, |power| power + 1);
        let step = (QUOTIENT_DIGITS - known).min(19);
        if step == 0 {
            return (quotient + u128::from(2 * rest >= divisor), steps);
        }
        let power = POWERS[step as usize] as u128;
        let next = rest * power / divisor;
        rest = rest * power - next * divisor;
        quotient = quotient * power + next;
        steps += step;
    }
    (quotient, steps)
}
