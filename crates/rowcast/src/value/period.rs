//! Lengths of time, and the windows that they cut time into.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::Timestamp;
use super::clock::from_local;

pub(crate) const DAY: i64 = 86_400_000_000;
const UNITS: [(&str, i64); 4] =
    [("s", DAY / 86_400), ("m", DAY / 1440), ("h", DAY / 24), ("d", DAY)];
const LONGEST: i64 = 100 * 366 * DAY;

/// The microseconds of `15m`, `2s`, `1h` or `7d`.
pub(crate) fn duration(text: &str) -> Option<i64> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: i64 = text.strip_suffix(unit)?.parse().ok()?;
    let (_, micros) = UNITS.iter().find(|(name, _)| *name == unit.trim_start())?;
    count.checked_mul(*micros).filter(|length| (1..=LONGEST).contains(length))
}

/// Windows of one length: from the epoch on, or in a zone from each local midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Period {
    pub micros: i64,
    pub zone: Option<Tz>,
}

impl Period {
    /// The start and the end of the window that an instant is in.
    #[inline]
    pub fn window(self, instant: Timestamp) -> (Timestamp, Timestamp) {
        let at = instant.as_micros();
        let start = at - at.rem_euclid(self.micros);
        let local = self.zone.and_then(|zone| self.local_window(at, zone));
        let (start, end) = local.unwrap_or((start, start + self.micros));
        (Timestamp::from_micros(start), Timestamp::from_micros(end))
    }

    /// Windows go by the wall clock, so a shift of eight hours has nine when that goes back. Those of an
    /// hour or less come twice then.
    fn local_window(self, at: i64, zone: Tz) -> Option<(i64, i64)> {
        let utc = DateTime::from_timestamp_micros(at)?.naive_utc();
        let offset = i64::from(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc());
        let wall = at + offset * 1_000_000;
        let origin = if self.micros < DAY { wall - wall.rem_euclid(DAY) } else { 0 };
        let start = wall - (wall - origin).rem_euclid(self.micros);
        let end = start
            + if self.micros < DAY { self.micros.min(origin + DAY - start) } else { self.micros };
        let is_short = self.micros <= DAY / 24;
        let instant = |wall: i64| {
            let (before, after) = from_local(Timestamp::from_micros(wall), zone).ok()?;
            Some(
                if is_short && before < after && after.as_micros() <= at { after } else { before }
                    .as_micros(),
            )
        };
        let first = instant(start)?.min(at);
        Some((first, if is_short { first + end - start } else { instant(end)? }))
    }
}
