//! The grammar of dates and times as devices and people write them.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{is_not, tag_no_case, take_while_m_n};
use nom::character::complete::{alpha1, char, digit1, one_of, space0, space1};
use nom::combinator::{all_consuming, map_opt, not, opt, peek, value};
use nom::sequence::{delimited, preceded, terminated};

use super::{Fault, Timestamp};

type Parsed<'a, T> = nom::IResult<&'a str, T, ()>;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const RFC_2822_ZONES: [(&str, i64); 9] = [
    ("ut", 0),
    ("est", -5),
    ("edt", -4),
    ("cst", -6),
    ("cdt", -5),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
];

#[derive(Clone, Copy)]
struct Date {
    /// Year, month and day; or why a date of this shape cannot be read.
    fields: Result<[u32; 3], Fault>,
    /// `10 Mar 2026`, after which RFC 2822's zones may stand.
    is_rfc_2822: bool,
    /// `Mar 10 08:00:00 UTC 2026`
    names_utc: bool,
}

#[derive(Clone, Copy, Default)]
struct Time {
    fields: [u32; 3],
    micros: i64,
}

/// `text` without the spaces and single quotes around it.
pub(super) fn unwrapped(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map_or(text, str::trim)
}

/// The microseconds in the digits after a point, cut.
#[inline]
pub(super) fn fraction_micros(digits: &[u8]) -> Option<i64> {
    let digit = |place: usize| digits.get(place).map_or(0, |digit| i64::from(digit - b'0'));
    digits.iter().all(u8::is_ascii_digit).then(|| (0..6).fold(0, |n, place| n * 10 + digit(place)))
}

/// Reads a date, and any time and offset after it.
pub(super) fn instant(text: &str) -> Result<Timestamp, Fault> {
    written(text).map(|(instant, _)| instant)
}

/// How much of an instant a text gives. What it leaves out is read as midnight, and as UTC.
#[derive(Clone, Copy)]
pub(super) enum Written {
    Instant,
    /// A date and a time, with no offset.
    Local,
    Date,
    Time,
}

pub(super) fn written(text: &str) -> Result<(Timestamp, Written), Fault> {
    let weekday = (named(WEEKDAYS), opt(one_of(",.")), space0);
    let body = alt((ctime, (date, opt(preceded(time_separator, time)))));
    let (rest, (date, time)) =
        preceded(opt(weekday), body).parse(text).map_err(|_| Fault::NotTimestamp)?;
    let fields = date.fields?;
    // `2026-03-10-05` is more likely an hour than an offset.
    if time.is_none() && rest.starts_with('-') {
        return Err(Fault::NotTimestamp);
    }
    let Time { fields: clock, micros } = time.unwrap_or_default();
    let written = match time {
        _ if date.names_utc || !rest.trim().is_empty() => Written::Instant,
        Some(_) => Written::Local,
        None => Written::Date,
    };
    Ok((
        Timestamp::from_fields(fields, clock, micros - zone(rest, date.is_rfc_2822)? * 60_000_000)?,
        written,
    ))
}

/// Reads a time with no date, as an instant on some day. `None` if the text is no such thing.
pub(super) fn time_of_day(text: &str) -> Option<Result<Timestamp, Fault>> {
    let (rest, time) = preceded(peek((digit1, char(':'))), time).parse(unwrapped(text)).ok()?;
    let at_offset = |minutes: i64| {
        Timestamp::from_fields([2000, 1, 1], time.fields, time.micros - minutes * 60_000_000)
    };
    Some(zone(rest, false).and_then(at_offset))
}

fn digits<'a>(fewest: usize, most: usize) -> impl Parser<&'a str, Output = u32, Error = ()> {
    map_opt(take_while_m_n(fewest, most, |c: char| c.is_ascii_digit()), |n: &str| n.parse().ok())
}

/// All the digits here, if there are as many as asked for.
fn field<'a>(fewest: usize, most: usize) -> impl Parser<&'a str, Output = u32, Error = ()> {
    terminated(digits(fewest, most), not(digit1))
}

/// The place, from 1, of the name that three or more letters begin.
fn named<'a>(names: &'static str) -> impl Parser<&'a str, Output = u32, Error = ()> {
    map_opt(alpha1, move |word: &str| {
        let begins =
            |name: &str| name.get(..word.len()).is_some_and(|n| n.eq_ignore_ascii_case(word));
        if word.len() < 3 {
            return None;
        }
        let place = names.split(' ').position(begins)?;
        Some(place as u32 + 1)
    })
}

fn year(input: &str) -> Parsed<'_, Result<u32, Fault>> {
    alt((field(4, 4).map(Ok), value(Err(Fault::TwoDigitYear), field(2, 2)))).parse(input)
}

fn date(input: &str) -> Parsed<'_, Date> {
    let plain = |fields| Date { fields, is_rfc_2822: false, names_utc: false };
    let gap = || (opt(one_of("-/.")), opt(char(',')), space0);
    let ordinal = alt((tag_no_case("st"), tag_no_case("nd"), tag_no_case("rd"), tag_no_case("th")));
    let mut ordinal_day = terminated(field(1, 2), opt(ordinal));
    let day = ordinal_day.parse(input).ok();
    if let Some((rest, day)) = day
        && let Ok((rest, (_, month, _, year))) = (gap(), named(MONTHS), gap(), year).parse(rest)
    {
        return Ok((
            rest,
            Date {
                fields: year.map(|year| [year, month, day]),
                is_rfc_2822: true,
                names_utc: false,
            },
        ));
    }
    let month = alt((field(1, 2), named(MONTHS)));
    alt((
        (field(4, 4), one_of("-/."), month, one_of("-/."), field(1, 2))
            .map(|(year, _, month, _, day)| Ok([year, month, day])),
        (digits(4, 4), digits(2, 2), field(2, 2)).map(|(year, month, day)| Ok([year, month, day])),
        (field(1, 2), one_of("-/."), field(1, 2), one_of("-/."), year).map(
            |(a, mark, b, _, year)| match (mark, year?) {
                ('.', year) => Ok([year, b, a]),
                (_, year) if a > 12 || b > 12 || a == b => Ok([year, a.min(b), a.max(b)]),
                _ => Err(Fault::AmbiguousDate),
            },
        ),
        (named(MONTHS), gap(), ordinal_day, gap(), year)
            .map(|(month, _, day, _, year)| Ok([year?, month, day])),
    ))
    .map(plain)
    .parse(input)
}

/// `Mar 10 08:00:00 2026`, as C's `ctime` and `date -u` write it.
fn ctime(input: &str) -> Parsed<'_, (Date, Option<Time>)> {
    let utc = opt((alt((tag_no_case("utc"), tag_no_case("gmt"))), space1));
    (named(MONTHS), space1, field(1, 2), space1, time, space1, utc, field(4, 4))
        .map(|(month, _, day, _, time, _, utc, year)| {
            (
                Date {
                    fields: Ok([year, month, day]),
                    is_rfc_2822: false,
                    names_utc: utc.is_some(),
                },
                Some(time),
            )
        })
        .parse(input)
}

fn time_separator(input: &str) -> Parsed<'_, ()> {
    let spaced = (opt(char(',')), space1, opt((tag_no_case("at"), space1)));
    alt((value((), one_of("Tt")), value((), spaced))).parse(input)
}

fn time(input: &str) -> Parsed<'_, Time> {
    let fraction = || {
        let digits = map_opt(digit1, |digits: &str| fraction_micros(digits.as_bytes()));
        opt(preceded(one_of(".,"), digits)).map(Option::unwrap_or_default)
    };
    let half_day = || {
        let gap = take_while_m_n(0, 2, |c| matches!(c, ' ' | '\u{a0}' | '\u{202f}'));
        let letters = alt((tag_no_case("m"), tag_no_case(".m.")));
        delimited(gap, one_of("aApP"), (letters, not(alpha1)))
    };
    let extended = (
        field(1, 2),
        preceded(char(':'), field(2, 2)),
        opt((preceded(char(':'), field(2, 2)), fraction())),
    );
    let basic = (digits(2, 2), digits(2, 2), opt((field(2, 2), fraction())));
    let hour_alone = terminated(field(1, 2), peek(half_day())).map(|hour| (hour, 0, None));
    let (rest, ((hour, minute, seconds), half)) =
        (alt((extended, basic, hour_alone)), opt(half_day())).parse(input)?;
    let hour = match (half, hour) {
        (None, _) | (Some('p' | 'P'), 12..) => hour,
        (Some('a' | 'A'), ..=12) => hour % 12,
        (Some('p' | 'P'), 1..) => hour + 12,
        _ => return Err(nom::Err::Error(())),
    };
    let (second, micros) = seconds.unwrap_or_default();
    Ok((rest, Time { fields: [hour, minute, second], micros }))
}

/// The offset, in minutes, that the whole of `text` gives.
fn zone(text: &str, is_rfc_2822: bool) -> Result<i64, Fault> {
    let text = text.trim_start();
    let size = alt((
        (digits(2, 2), opt(preceded(opt(char(':')), digits(2, 2)))),
        (field(1, 1), opt(preceded(char(':'), digits(2, 2)))),
    ));
    let offset = map_opt((space0, one_of("+-"), size), |(_, sign, (hours, minutes))| {
        let minutes = minutes.unwrap_or(0);
        let size = (hours < 24 && minutes < 60).then(|| i64::from(hours * 60 + minutes))?;
        Some(if sign == '-' { -size } else { size })
    });
    // Go ends a time in ` UTC`; mail and JavaScript name the zone in parentheses.
    let remark = (space1, alt((delimited(char('('), is_not(")"), char(')')), tag_no_case("utc"))));
    let utc = alt((tag_no_case("z"), tag_no_case("utc"), tag_no_case("gmt")));
    if let Ok((_, minutes)) =
        all_consuming(preceded(opt(utc), opt(terminated(offset, opt(remark))))).parse(text)
    {
        return Ok(minutes.unwrap_or(0));
    }
    match RFC_2822_ZONES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some((_, hours)) if is_rfc_2822 => Ok(hours * 60),
        _ if text.bytes().all(|byte| byte.is_ascii_alphabetic()) => Err(Fault::ZoneName),
        _ => Err(Fault::NotTimestamp),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2026-3-10 20:00",
            "2026.03.10 20:00:00",
            "20260310 200000",
            "20260310T2100+0100",
            "Tue, 10 Mar 2026 15:00:00 EST",
            "Tue, 10 Mar 2026 21:00:00 +0100 (CET)",
            "Tue Mar 10 20:00:00 2026",
            "Tue Mar 10 20:00:00 UTC 2026",
            "Tue Mar 10 2026 21:00:00 GMT+0100 (Central European Standard Time)",
            "Tuesday, March 10th, 2026 at 8 p.m.",
            "Mar. 10, 2026, 8:00:00\u{202f}PM",
            "10-MAR-2026 20:00",
            "2026-03-10 20:00:00 +0000 UTC",
        ] {
            let read = instant(text).map(|instant| instant.to_string());
            assert_eq!(read.as_deref(), Ok("2026-03-10T20:00:00.000000Z"), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_says_why() {
        for (text, fault) in [
            ("03/04/2026", Fault::AmbiguousDate),
            ("10 Mar 26 08:00 GMT", Fault::TwoDigitYear),
            ("2026-03-10 08:00 EST", Fault::ZoneName),
            ("13/13/2026", Fault::NoSuchDate),
            ("2026-03-10 13:00 AM", Fault::NotTimestamp),
            ("2026-03-10T08:00+25:00", Fault::NotTimestamp),
            ("2026-03-10T08:30.5", Fault::NotTimestamp),
            ("2026-03-10-05", Fault::NotTimestamp),
            ("0001-01-01T00:00+01:00", Fault::YearRange),
        ] {
            assert_eq!(instant(text), Err(fault), "{text}");
        }
    }
}
