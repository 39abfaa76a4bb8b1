//! Which classes of values a column has met.

use rowcast::schema::Class;

/// A set of classes.
pub(super) type Classes = u16;

/// Beside the classes: an integer that no float holds exactly.
pub(super) const WIDE: Classes = 1 << 15;
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;

pub(super) const fn bit(class: Class) -> Classes {
    1 << class as u8
}

/// Beside the classes: text that stands for no value, and so says nothing of its column's kind.
pub(super) const PLACEHOLDER: Classes = 1 << 14;
pub(super) const NUMBERS: Classes = bit(Class::Integer) | bit(Class::Float) | WIDE;
pub(super) const ANY: Classes = Classes::MAX;

/// What a `*` value may be, in a database's column that keeps these classes.
pub(super) fn kind_of_column(keeps: Classes) -> Classes {
    if keeps & NUMBERS != 0 { keeps | NUMBERS } else { keeps }
}
