//! Messages: a validating scanner, the tape that it fills, and JSON as text again.

mod compact;
mod escape;
mod index;
mod row;
mod scan;
mod search;
mod shape;
mod tape;
mod window;

pub use escape::write_string;
pub(crate) use escape::{Room, short_string, unescape, write_utf8};
pub(crate) use row::RowTape;
pub use scan::is_number;
pub(crate) use scan::{ScanError, Span, count_values, scan, scan_object};
pub(crate) use search::{digit_run_end, find_near, plain_run_end};
pub(crate) use shape::Shapes;
pub(crate) use tape::{Document, Node, Token};
pub use tape::{Json, Kind};

#[cfg(test)]
mod tests;
