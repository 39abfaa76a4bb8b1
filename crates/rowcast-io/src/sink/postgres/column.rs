//! Which values a column keeps unchanged, and what it is widened to for others.

use rowcast::schema::Class;

use crate::sink::classes::{Classes, WIDE, bit};
use crate::sink::names::quoted;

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
        .find(|(_, accepted)| classes != 0 && classes & !accepted == 0)
        .map_or("text", |(name, _)| name)
}

/// What a type that rowcast declares keeps. Any other is left as it is, and so counts as keeping all.
pub(super) fn accepted_by(name: &str) -> Classes {
    TYPES.iter().find(|(known, _)| *known == name).map_or(Classes::MAX, |(_, accepted)| *accepted)
}

/// A column's value as the text from which its wider type reads it, with all of its digits.
pub(super) fn as_text(column: &str, type_name: &str) -> String {
    match type_name {
        TIMESTAMP => format!(r#"to_char({}, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#, quoted(column)),
        "date" => format!("to_char({}, 'YYYY-MM-DD')", quoted(column)),
        _ => format!("{}::text", quoted(column)),
    }
}
