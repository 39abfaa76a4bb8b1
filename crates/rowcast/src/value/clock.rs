//! Times in a stated unit, format or zone.

use chrono::format::{Fixed, Item, Parsed, StrftimeItems};
use chrono::{DateTime, MappedLocalTime, NaiveDate, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{Tz, TzOffset};

use super::calendar::{self, Written};
use super::{Class, Decimal, Fault, Raw, Timestamp, Value, convert};

/// Each unit, as a power of ten of microseconds.
pub(crate) const UNITS: [(&str, i64); 4] = [("s", 6), ("ms", 3), ("us", 0), ("ns", -3)];

#[derive(Debug, Default)]
pub(crate) struct Clock {
    pub unit: Option<i64>,
    pub formats: Vec<Vec<Item<'static>>>,
    pub zone: Option<Tz>,
    pub ambiguous: Option<Side>,
}

/// Which offset a local time has that falls into a change of the clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Before,
    After,
    /// In a repeated hour, what comes next in its series.
    Order,
}

pub(crate) const SIDES: [(&str, Side); 3] =
    [("earlier", Side::Before), ("later", Side::After), ("order", Side::Order)];

/// A receive time that is nearer than this to one reading of a local time settles it.
const NEAR_MICROS: u64 = 30 * 60 * 1_000_000;

/// Compiles a strftime pattern; or says how to mend it.
pub(crate) fn format(pattern: &str) -> Result<Vec<Item<'static>>, &'static str> {
    // In Python this is a fraction. chrono would count nanoseconds, and read `.5` as none.
    let pattern = pattern.replace(".%f", "%.f");
    if pattern.contains(",%f") {
        return Err(
            "%f counts nanoseconds: give the fraction's digits, as in \",%3f\" or \",%6f\"",
        );
    }
    let items = StrftimeItems::new(&pattern).parse_to_owned();
    let items =
        items.map_err(|_| "the fields are those of strftime, such as \"%d.%m.%Y %H:%M:%S%.f\"")?;
    if items.contains(&Item::Fixed(Fixed::TimezoneName)) {
        return Err(
            "%Z would pass over a zone's name without heeding it: write the name as it stands, and add \"timezone\"",
        );
    }
    let has_field = items.iter().any(|item| matches!(item, Item::Numeric(..) | Item::Fixed(_)));
    if has_field {
        Ok(items)
    } else {
        Err("it has no field, such as %Y: write it like \"%d.%m.%Y %H:%M\"")
    }
}

/// Whether a format can give a value of a class: it reads back an instant that it has written.
pub(crate) fn is_complete(items: &[Item<'_>], class: Class) -> bool {
    let sample = DateTime::from_timestamp_nanos(1_700_000_000_123_456_789);
    let mut text = String::new();
    // Some fields, such as `%#z`, can only be read.
    sample.format_with_items(items.iter()).write_to(&mut text).is_err()
        || formatted(&text, items, class).is_some()
}

impl Clock {
    /// Converts a value that is not blank, for a timestamp, date or time column. `arrival` is a
    /// receive time that is the message's own. Where order must choose, it gives the earlier instant, and
    /// sets `later`.
    pub fn convert<'a>(
        &self,
        raw: Raw<'a>,
        class: Class,
        arrival: Option<Timestamp>,
        later: &mut Option<Timestamp>,
        arena: &'a bumpalo::Bump,
    ) -> Result<Value<'a>, Fault> {
        let (Raw::Number(text) | Raw::Text(text)) = raw else { return convert(raw, class, arena) };
        let (as_utc, written) = match (self.unit, raw.decimal()) {
            (Some(power), Some(number)) => {
                (Timestamp::from_epoch(number, power)?, Written::Instant)
            }
            _ if self.formats.is_empty() => without_format(calendar::unwrapped(text), class)?,
            _ => self
                .formats
                .iter()
                .find_map(|items| formatted(text.trim(), items, class))
                .ok_or(Fault::NotInFormat)??,
        };
        let is_as_written = matches!(
            (written, class),
            (Written::Instant, _) | (Written::Date, Class::Date) | (Written::Time, Class::Time)
        );
        let typed = |instant| convert(Raw::Instant(instant), class, arena);
        let Some(zone) = self.zone.filter(|_| !is_as_written) else { return typed(as_utc) };
        let (before, after) = from_local(as_utc, zone)?;
        let distance = |instant: Timestamp| {
            let micros = instant.as_micros().abs_diff(arrival?.as_micros());
            (micros < NEAR_MICROS).then_some((micros, instant))
        };
        match self.ambiguous {
            _ if before == after => typed(before),
            Some(Side::Before) => typed(before),
            Some(Side::After) => typed(after),
            Some(Side::Order) if before < after => {
                *later = Some(after);
                typed(before)
            }
            // A date alone is the start of its day, and in a date column both readings may be one day.
            _ if matches!(written, Written::Date) || typed(before) == typed(after) => typed(before),
            _ => match distance(before).into_iter().chain(distance(after)).min() {
                Some((_, nearest)) => typed(nearest),
                None if before < after => Err(Fault::RepeatedHour),
                None => Err(Fault::SkippedHour),
            },
        }
    }
}

fn without_format(text: &str, class: Class) -> Result<(Timestamp, Written), Fault> {
    if let Some(number) = Decimal::parse(text) {
        let written = match number.whole_digits() {
            8 => Written::Date,
            14 => Written::Local,
            _ => Written::Instant,
        };
        return Ok((Timestamp::read(text)?, written));
    }
    if class == Class::Time
        && let Some(time) = calendar::time_of_day(text)
    {
        return Ok((time?, Written::Time));
    }
    calendar::written(text)
}

/// `None` if the text is not in this format.
fn formatted(
    text: &str,
    items: &[Item<'_>],
    class: Class,
) -> Option<Result<(Timestamp, Written), Fault>> {
    let mut fields = Parsed::new();
    chrono::format::parse(&mut fields, text, items.iter()).ok()?;
    let offset = fields.offset();
    let checked =
        |micros: i64, written| {
            let micros = i128::from(micros) - i128::from(offset.unwrap_or(0)) * 1_000_000;
            Some(Timestamp::checked(micros).map(|instant| {
                (instant, if offset.is_some() { Written::Instant } else { written })
            }))
        };
    if fields.timestamp().is_some() {
        let local = fields.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
        return checked(local.and_utc().timestamp_micros(), Written::Instant);
    }
    // chrono takes `26` under %Y for the year 26.
    if fields.year().is_some_and(|year| !text.contains(&format!("{year:04}"))) {
        return None;
    }
    let has_time = fields.hour_mod_12().or(fields.minute()).or(fields.second()).is_some();
    if has_time && fields.minute().or(fields.second()).is_none() {
        fields.set_minute(0).ok()?;
    }
    let time = if has_time { fields.to_naive_time().ok()? } else { NaiveTime::MIN };
    let has_date =
        fields.day().or(fields.ordinal()).or(fields.month()).is_some() || fields.year().is_some();
    let (date, written) = match (has_date || class != Class::Time, has_time) {
        (true, true) => (fields.to_naive_date().ok()?, Written::Local),
        (true, false) => (fields.to_naive_date().ok()?, Written::Date),
        (false, _) => (NaiveDate::default(), Written::Time),
    };
    checked(date.and_time(time).and_utc().timestamp_micros(), written)
}

/// A local time by the offsets before and after any change of the clocks that it falls into.
pub(super) fn from_local(as_utc: Timestamp, zone: Tz) -> Result<(Timestamp, Timestamp), Fault> {
    let local = DateTime::from(as_utc).naive_utc();
    let beside = |days| zone.offset_from_utc_datetime(&(local + TimeDelta::days(days)));
    let (before, after) = match zone.offset_from_local_datetime(&local) {
        MappedLocalTime::Single(offset) => (offset, offset),
        MappedLocalTime::Ambiguous(before, after) => (before, after),
        MappedLocalTime::None => (beside(-1), beside(1)),
    };
    let instant = |offset: TzOffset| {
        let seconds = i128::from(offset.fix().local_minus_utc());
        Timestamp::checked(i128::from(as_utc.as_micros()) - seconds * 1_000_000)
    };
    Ok((instant(before)?, instant(after)?))
}
