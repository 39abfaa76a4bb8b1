//! Which values a column keeps unchanged, and what it is widened to for others.

use rowcast::internal::Class;

use crate::sink::batch::{Classes, bit};
use crate::sink::sqlite::{Cell, quoted};

/// Beside the classes: an integer that a double does not hold.
pub(super) const WIDE: Classes = 1 << 15;
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;
pub(super) const TIMESTAMP: &str = "timestamp with time zone";

/// Each type as the catalog spells it, with what it keeps. The narrowest comes first.
const TYPES: [(&str, Classes); 8] = [
    ("bigint", bit(Class::Integer) | WIDE),
    ("double precision", bit(Class::Integer) | bit(Class::Float)),
    ("numeric", bit(Class::Integer) | bit(Class::Float) | WIDE),
    ("boolean", bit(Class::Bool)),
    ("uuid", bit(Class::Uuid)),
    (TIMESTAMP, bit(Class::Timestamp)),
    ("date", bit(Class::Date)),
    ("time without time zone", bit(Class::Time)),
];

/// The narrowest type that keeps values of all these classes.
pub(super) fn type_for(classes: Classes) -> &'static str {
    TYPES
        .iter()
        .find(|(_, keeps)| classes != 0 && classes & !keeps == 0)
        .map_or("text", |(name, _)| name)
}

/// What a type of rowcast's own keeps. Any other is left as it is, and so counts as keeping all.
pub(super) fn kept_by(name: &str) -> Classes {
    TYPES.iter().find(|(own, _)| *own == name).map_or(Classes::MAX, |(_, keeps)| *keeps)
}

/// A column's value as the text from which its wider type reads it, with all of its digits.
pub(super) fn as_text(column: &str, type_name: &str) -> String {
    match type_name {
        TIMESTAMP => format!(r#"to_char({}, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#, quoted(column)),
        "date" => format!("to_char({}, 'YYYY-MM-DD')", quoted(column)),
        _ => format!("{}::text", quoted(column)),
    }
}

/// How someone else's column would change a value without complaint.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    None,
    Single,
    Double,
    Decimals(usize),
    /// A date drops a time, and a time a date.
    Longest(usize),
}

impl Rounding {
    pub fn of(type_name: &str) -> Self {
        let inside = |start: &str| type_name.strip_prefix(start)?.split(')').next();
        match (type_name, inside("numeric(")) {
            ("real", _) => Self::Single,
            ("double precision", _) => Self::Double,
            ("date", _) => Self::Longest("2026-01-01".len()),
            ("time without time zone", _) => Self::Longest("00:00:00.000000".len()),
            (_, Some(digits)) => Self::Decimals(
                digits.split_once(',').and_then(|(_, scale)| scale.parse().ok()).unwrap_or(0),
            ),
            _ => Self::None,
        }
    }

    #[inline]
    pub fn changes(self, cell: Cell) -> bool {
        match (self, cell) {
            (Self::Single, Cell::Float(number)) => {
                (number as f32).to_string() != number.to_string()
            }
            (Self::Single, Cell::Int(number)) => number.unsigned_abs() > 1 << 24,
            (Self::Double, Cell::Int(number)) => number.unsigned_abs() > EXACT_IN_DOUBLE,
            (Self::Decimals(most), Cell::Float(number)) => {
                number.to_string().split_once('.').is_some_and(|(_, own)| own.len() > most)
            }
            (Self::Longest(most), Cell::Text { length, .. }) => length as usize > most,
            _ => false,
        }
    }
}
