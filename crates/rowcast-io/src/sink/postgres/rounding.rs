//! How a column that someone else has typed would change a value without complaint.

use super::column::accepted_by;
use super::field::as_text;
use crate::sink::classes::Classes;
use crate::sink::rows::Cell;

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    None,
    Single,
    Double,
    /// It keeps so many decimals. Below 0, it rounds to tens and more.
    Decimals(i64),
    Date,
    /// It keeps so many decimals of a second.
    Clock {
        decimals: usize,
        has_date: bool,
        has_zone: bool,
    },
}

/// How many decimals a number needs.
fn decimals(text: &str) -> i64 {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let zeros = whole
        .bytes()
        .chain(fraction.bytes())
        .rev()
        .position(|digit| (b'1'..=b'9').contains(&digit));
    zeros.map_or(i64::MIN, |zeros| {
        (fraction.len() as i64 - zeros as i64).saturating_sub(exponent.parse().unwrap_or(0))
    })
}

impl Rounding {
    /// A type that rowcast gave a managed table is widened instead.
    pub fn of(type_name: &str, is_managed: bool) -> Self {
        let (name, rest) = type_name.split_once(['(', ' ']).unwrap_or((type_name, ""));
        let digits = rest.split_once(')').map(|(digits, _)| digits);
        match (name, digits) {
            _ if is_managed && accepted_by(type_name) != Classes::MAX
                || type_name.ends_with(']') =>
            {
                Self::None
            }
            ("real", _) => Self::Single,
            ("double", _) => Self::Double,
            ("money", _) => Self::Decimals(2),
            ("numeric", Some(digits)) => Self::Decimals(
                digits.split_once(',').and_then(|(_, scale)| scale.parse().ok()).unwrap_or(0),
            ),
            ("date", _) => Self::Date,
            ("time" | "timestamp", _) => Self::Clock {
                decimals: digits.and_then(|digits| digits.parse().ok()).unwrap_or(6),
                has_date: name == "timestamp",
                has_zone: rest.ends_with("with time zone"),
            },
            _ => Self::None,
        }
    }

    #[inline]
    pub fn changes(self, cell: Cell, text: &[u8]) -> bool {
        !matches!(self, Self::None)
            && as_text(cell, text).is_some_and(|text| self.changes_text(text.trim()))
    }

    fn changes_text(self, text: &str) -> bool {
        let (before_clock, clock) = text.split_once(':').unwrap_or((text, ""));
        match self {
            Self::None => false,
            Self::Single => text
                .parse()
                .is_ok_and(|number: f64| (number as f32).to_string() != number.to_string()),
            Self::Double => text.parse().is_ok_and(|number: i128| number as f64 as i128 != number),
            Self::Decimals(most) => decimals(text) > most,
            Self::Date => !clock.is_empty(),
            Self::Clock { decimals, has_date, has_zone } => {
                let fraction = clock.split_once('.').map_or("", |(_, rest)| rest);
                let offset = clock.split_once(['+', '-']).map_or("", |(_, offset)| offset);
                fraction
                    .bytes()
                    .take_while(u8::is_ascii_digit)
                    .skip(decimals)
                    .any(|digit| digit != b'0')
                    || !has_date && before_clock.len() > 2
                    || !has_zone && offset.contains(|digit| matches!(digit, '1'..='9'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_would_change_is_found() {
        for (type_name, unchanged, changed) in [
            (
                "timestamp(0) with time zone",
                "2026-01-01T23:59:59.000000Z",
                "2026-01-01T23:59:59.750000Z",
            ),
            (
                "timestamp without time zone",
                "2026-01-01T10:00:00.5+00:00",
                "2026-01-01T10:00:00+02:00",
            ),
            ("time(1) without time zone", "10:00:00.900000", "10:00:00.95"),
            ("time without time zone", "10:00:00", "2026-01-01T10:00:00Z"),
            ("date", "2026-01-01", "2026-01-01T10:00:00Z"),
            ("numeric(4,1)", "0.50", "25e-2"),
            ("numeric(5,-2)", "-1.2e3", "149"),
            ("numeric(5,-2)", "0", "10"),
            ("real", "0.1", "16777217"),
            ("double precision", "9007199254740992", "9007199254740993"),
            ("money", "0.12", "0.125"),
        ] {
            let rounding = Rounding::of(type_name, false);
            assert_eq!(
                [unchanged, changed].map(|text| rounding.changes_text(text)),
                [false, true],
                "{type_name}"
            );
        }
    }
}
