//! Instants in UTC, to the microsecond.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use bumpalo::Bump;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use wide::u8x16;

use super::{Decimal, Fault, calendar};

const DAY: i64 = 86_400_000_000;
/// Days from 0000-03-01 to 1970-01-01. Counting from March puts the leap day last.
const EPOCH_DAY: i64 = 719_468;

/// An instant in UTC, in whole microseconds, in the years 1 to 9999.
///
/// It displays as `2026-03-10T08:00:00.045000Z`, so text order is time order, and parses from
/// whatever a `timestamp` column takes. Conversions from wider types cut toward the past, and
/// clamp to that range.
///
/// ```
/// let instant: rowcast::Timestamp = "10.03.2026 09:00 +01:00".parse()?;
/// assert_eq!(instant.to_string(), "2026-03-10T08:00:00.000000Z");
/// # Ok::<(), rowcast::ParseTimestampError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    const MIN: i64 = -62_135_596_800_000_000;
    const MAX: i64 = 253_402_300_799_999_999;

    /// The instant that many microseconds after 1970 began, clamped to the years 1 to 9999.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN, Self::MAX))
    }

    /// Microseconds since 1970 began.
    pub fn as_micros(self) -> i64 {
        self.0
    }

    #[inline]
    pub(crate) fn checked(micros: i128) -> Result<Self, Fault> {
        let fitting = i64::try_from(micros).ok().filter(|n| (Self::MIN..=Self::MAX).contains(n));
        fitting.map(Self).ok_or(Fault::YearRange)
    }

    pub(crate) fn plus(self, micros: i64) -> Option<Self> {
        Self::checked(i128::from(self.0) + i128::from(micros)).ok()
    }

    /// An epoch that gives microseconds when multiplied by ten to the `power`.
    pub(super) fn from_epoch(number: Decimal<'_>, power: i64) -> Result<Self, Fault> {
        Self::checked(number.floor_scaled(power).ok_or(Fault::YearRange)?.0)
    }

    /// A date and time in UTC, moved by `extra` microseconds. Second 60 rolls over.
    #[inline(always)]
    pub(super) fn from_fields(
        [year, month, day]: [u32; 3],
        [hour, minute, second]: [u32; 3],
        extra: i64,
    ) -> Result<Self, Fault> {
        // Only the last days of a month need the calendar.
        let is_date = (1..=12).contains(&month)
            && ((1..=28).contains(&day)
                || NaiveDate::from_ymd_opt(year as i32, month, day).is_some());
        if !is_date || hour > 23 || minute > 59 || second > 60 {
            return Err(Fault::NoSuchDate);
        }
        // Years count from March, so that a leap day is the last. 400 more keep them positive.
        let year = u64::from(year) + 400 - u64::from(month < 3);
        let month = u64::from(month + 9) % 12;
        let days = year * 365 + year / 4 - year / 100
            + year / 400
            + (153 * month + 2) / 5
            + u64::from(day);
        let days = days as i64 - 1 - 146_097 - EPOCH_DAY;
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        Self::checked(i128::from(days) * i128::from(DAY) + i128::from(seconds * 1_000_000 + extra))
    }

    /// Reads text, or a number by its length.
    #[inline]
    pub(super) fn read(text: &str) -> Result<Self, Fault> {
        Self::read_rfc3339(text.as_bytes()).unwrap_or_else(|| {
            let text = calendar::unwrapped(text);
            Decimal::parse(text).map_or_else(|| calendar::instant(text), Self::read_number)
        })
    }

    /// `2026-03-10T08:00:00[.f]` with `Z`, `+01:00` or no offset, which most devices send, by position.
    #[inline(always)]
    pub(super) fn read_rfc3339(bytes: &[u8]) -> Option<Result<Self, Fault>> {
        let (head, tail) = bytes.split_first_chunk::<19>()?;
        // What is left of each byte after the layout's: a digit's value, and 0 for punctuation.
        let values =
            u8x16::from_array(*head.last_chunk()?) ^ u8x16::from_array(*b"0-00-00T00:00:00");
        let most = u8x16::from_array([9, 0, 9, 9, 0, 9, 9, 0, 9, 9, 0, 9, 9, 0, 9, 9]);
        if values.min(most) != values || !head[..3].iter().all(u8::is_ascii_digit) {
            return None;
        }
        let pair = |at: usize| u32::from(head[at] & 15) * 10 + u32::from(head[at + 1] & 15);
        let (fraction, offset) = match *tail {
            [ref fraction @ .., b'Z'] => (fraction, 0),
            [
                ref fraction @ ..,
                sign @ (b'+' | b'-'),
                a @ b'0'..=b'1',
                b @ b'0'..=b'9',
                b':',
                c @ b'0'..=b'5',
                d @ b'0'..=b'9',
            ] => {
                let minutes =
                    i64::from((a & 1) * 10 + (b & 15)) * 60 + i64::from((c & 15) * 10 + (d & 15));
                (fraction, if sign == b'-' { -minutes } else { minutes })
            }
            _ => (tail, 0),
        };
        let micros = match fraction {
            [] => 0,
            [b'.', digits @ ..] if !digits.is_empty() => calendar::fraction_micros(digits)?,
            _ => return None,
        };
        let micros = micros - offset * 60_000_000;
        let date = [pair(0) * 100 + pair(2), pair(5), pair(8)];
        Some(Self::from_fields(date, [pair(11), pair(14), pair(17)], micros))
    }

    fn read_number(number: Decimal<'_>) -> Result<Self, Fault> {
        if number.is_negative() {
            return Err(Fault::EpochLength);
        }
        let split = |n: i128| [(n / 10_000) as u32, (n / 100 % 100) as u32, (n % 100) as u32];
        match (number.whole_digits(), number.floor_scaled(6)) {
            (9 | 10, _) => Self::from_epoch(number, 6),
            (13, _) => Self::from_epoch(number, 3),
            (16, _) => Self::from_epoch(number, 0),
            (19, _) => Self::from_epoch(number, -3),
            (8, Some((scaled, true))) if scaled % 1_000_000 == 0 => {
                Self::from_fields(split(scaled / 1_000_000), [0; 3], 0)
            }
            (14, Some((scaled, _))) => {
                let whole = scaled / 1_000_000;
                let micros = (scaled % 1_000_000) as i64;
                Self::from_fields(split(whole / 1_000_000), split(whole % 1_000_000), micros)
            }
            (5, _) => Err(Fault::DayNumber),
            _ => Err(Fault::EpochLength),
        }
    }

    pub(crate) fn date(self) -> NaiveDate {
        DateTime::from(self).date_naive()
    }

    pub(crate) fn time(self) -> NaiveTime {
        DateTime::from(self).time()
    }

    pub(crate) fn text(self, arena: &Bump) -> &str {
        std::str::from_utf8(arena.alloc(self.to_ascii())).unwrap_or_default()
    }

    /// As it is displayed, and as a table holds it.
    #[inline]
    pub fn to_ascii(self) -> [u8; 27] {
        let mut text = *b"0000-00-00T00:00:00.000000Z";
        self.fill_digits(&mut text);
        text
    }

    /// Writes the digits into text that has the punctuation.
    #[inline(always)]
    pub(super) fn fill_digits(self, text: &mut [u8; 27]) {
        const PAIRS: [[u8; 2]; 128] = {
            let mut pairs = [[b'0'; 2]; 128];
            let mut n = 0;
            while n < 100 {
                pairs[n] = [b'0' + (n / 10) as u8, b'0' + (n % 10) as u8];
                n += 1;
            }
            pairs
        };
        let since_march_0000 = (self.0 + EPOCH_DAY * DAY) as u64;
        let days = (since_march_0000 / DAY as u64) as u32;
        let micros = since_march_0000 % DAY as u64;
        let century = (4 * days + 3) / 146_097;
        let day_of_century = (4 * days + 3) % 146_097 / 4;
        let year = (4 * day_of_century + 3) / 1461;
        let day_of_year = (4 * day_of_century + 3) % 1461 / 4;
        let month = (5 * day_of_year + 2) / 153;
        let day = (5 * day_of_year + 2) % 153 / 5 + 1;
        let year = century * 100 + year + u32::from(month >= 10);
        let month = if month >= 10 { month - 9 } else { month + 3 };
        let seconds = (micros / 1_000_000) as u32;
        let micros = (micros % 1_000_000) as u32;

        let mut put =
            |at: usize, n: u32| text[at..at + 2].copy_from_slice(&PAIRS[n as usize % 128]);
        put(0, year / 100);
        put(2, year % 100);
        put(5, month);
        put(8, day);
        put(11, seconds / 3600);
        put(14, seconds / 60 % 60);
        put(17, seconds % 60);
        put(20, micros / 10_000);
        put(22, micros / 100 % 100);
        put(24, micros % 100);
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(std::str::from_utf8(&self.to_ascii()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(instant: DateTime<Utc>) -> Self {
        Self::from_micros(instant.timestamp_micros())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(instant: SystemTime) -> Self {
        let micros = match instant.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => i64::try_from(after.as_micros()).unwrap_or(i64::MAX),
            Err(before) => {
                -i64::try_from(before.duration().as_nanos().div_ceil(1000)).unwrap_or(i64::MAX)
            }
        };
        Self::from_micros(micros)
    }
}

impl From<Timestamp> for DateTime<Utc> {
    fn from(instant: Timestamp) -> Self {
        DateTime::from_timestamp_micros(instant.0).unwrap_or_default()
    }
}

impl FromStr for Timestamp {
    type Err = ParseTimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::read(text).map_err(ParseTimestampError)
    }
}

/// Why a text is not a [`Timestamp`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("it {}; write it like 2026-03-10T08:00:00Z", .0.explain().1)]
pub struct ParseTimestampError(Fault);

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn reading_by_position_agrees_with_the_grammar(
            text in r"(0001|2026|9999)-(0[0-2]|1[23])-(0[01]|2[89]|3[12])T(00|2[34]):(00|59|60):(00|6[01])(\.[0-9]{0,10})?(Z|[-+][0-2][0-9]:[0-6][09])?",
        ) {
            if let Some(instant) = Timestamp::read_rfc3339(text.as_bytes()) {
                assert_eq!(instant, calendar::instant(&text), "{text}");
            }
        }
    }

    #[test]
    fn text_agrees_with_chrono_over_the_whole_range() {
        let step = 17 * DAY as usize + 3_723_000_457;
        for micros in (Timestamp::MIN..Timestamp::MAX).step_by(step).chain([-1, Timestamp::MAX]) {
            let instant = Timestamp(micros);
            let expected = DateTime::from(instant).format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
            assert_eq!(instant.to_string(), expected);
            assert_eq!(Timestamp::read(&expected), Ok(instant));
        }
    }
}
