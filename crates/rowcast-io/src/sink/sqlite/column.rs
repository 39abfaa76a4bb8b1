//! Which values a column keeps unchanged, and what it is relaxed to for others.

use rowcast::schema::{Class, ColumnType};

use crate::sink::classes::{Classes, bit};

/// Each class that has values, with the type that a `*` column gets for it.
const TYPES: [(Class, &str); 8] = [
    (Class::Text, "VARCHAR"),
    (Class::Integer, "BIGINT"),
    (Class::Float, "FLOAT"),
    (Class::Bool, "BOOL"),
    (Class::Uuid, "UUID"),
    (Class::Timestamp, "TIMESTAMP"),
    (Class::Date, "DATE"),
    (Class::Time, "TIME"),
];

fn set(classes: &[Class]) -> Classes {
    classes.iter().map(|&class| bit(class)).sum()
}

/// The narrowest declared type that keeps values of all these classes. `""` is no type.
pub(super) fn type_for(classes: Classes) -> &'static str {
    match TYPES.iter().find(|(class, _)| bit(*class) == classes) {
        Some((_, name)) => name,
        None if classes == set(&[Class::Integer, Class::Float]) => "NUMERIC",
        None => "",
    }
}

/// The first of these classes, for a sentence.
pub(super) fn described(classes: Classes) -> &'static str {
    TYPES.iter().find(|(class, _)| bit(*class) & classes != 0).map_or("", |(_, name)| name)
}

/// The classes that a column which rowcast declared is meant for.
pub(super) fn classes_of_managed(declared: &str) -> Classes {
    match (declared, ColumnType::parse(declared)) {
        ("NUMERIC", _) => set(&[Class::Integer, Class::Float]),
        (_, Some(known)) => bit(known.class) & !bit(Class::Null),
        (_, None) => Classes::MAX,
    }
}

/// The classes that someone else's column keeps unchanged, by SQLite's rules for affinity.
pub(super) fn classes_of_foreign(declared: &str, is_strict: bool) -> Classes {
    use Class::*;
    let declared = declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    if has(&["INT"]) {
        set(&[Integer, Bool])
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        set(&[Text, Uuid, Timestamp, Date, Time])
    } else if has(&["BLOB"]) || declared.is_empty() || is_strict && declared == "ANY" {
        Classes::MAX
    } else if has(&["REAL", "FLOA", "DOUB"]) {
        set(&[Float])
    } else {
        set(&[Integer, Float, Bool, Uuid, Timestamp, Date, Time])
    }
}
