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
