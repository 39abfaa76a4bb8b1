//! The limits that keep time in proportion to the input, and memory within 512 MiB. All are inclusive.

/// Levels of nesting in a message or a policy.
pub const DEPTH: usize = 128;
/// Bytes in a message: what a tape node can address.
pub const MESSAGE_BYTES: usize = (1 << 30) - 1;
/// The size limit of a message, unless its caller sets another.
pub const USUAL_MESSAGE_BYTES: usize = 64 << 20;
/// Rows from one message: readings times parameter sets, over all policies.
pub(crate) const ROWS: usize = 1_000_000;
/// Cells in one row, of which `*` can make any number.
pub(crate) const ROW_CELLS: usize = 100_000;
/// Names in a CSV's header: as many as a spreadsheet has.
pub(crate) const CSV_COLUMNS: usize = 16_384;
/// Bytes in the column names of one row, which a long key above many others can multiply.
pub(crate) const COLUMN_NAME_BYTES: usize = 16 << 20;
/// Bytes in the keys that `*` reads for one row, with a few more for each.
pub(crate) const SIGNATURE_BYTES: usize = 2 << 20;
/// Bytes that scripts join with `+` for one message.
pub(crate) const JOINED_BYTES: usize = 64 << 20;
/// Bytes in all the policy texts of a plan.
pub const POLICY_BYTES: usize = 2 << 20;
/// Bytes in the rows of a lookup, as JSON.
pub(crate) const LOOKUP_BYTES: usize = 1 << 30;
/// The series that a session remembers, unless its caller sets another number.
pub const USUAL_SERIES: usize = 1_000_000;
/// Column definitions in a plan, counted once per parameter set and per importing policy.
pub(crate) const DEFINITIONS: usize = 100_000;
/// A long definition counts once more for each so many bytes of its text.
pub(crate) const DEFINITION_BYTES: usize = 100;
/// Bytes in the compiled patterns of a plan.
pub(crate) const PATTERN_BYTES: usize = 64 << 20;
/// Steps in a path.
pub(crate) const PATH_STEPS: usize = 1000;
/// Bytes in a database or table name.
pub(crate) const NAME_BYTES: usize = 128;
/// `change policy` switches for one message.
pub(crate) const SWITCHES: usize = 8;
/// Work on a text of this many bytes is remembered, in case each row of its message repeats it.
pub(crate) const LONG_TEXT: usize = 512;
/// From this many bytes on, what a message needs is counted before it is taken.
pub(crate) const LARGE_BYTES: usize = 4 << 20;
/// Likewise for rows.
pub(crate) const MANY_ROWS: usize = 16_384;
/// Keys and values in the JSON that a string of a message holds.
pub(crate) const EMBEDDED_VALUES: usize = 4_000_000;

/// The memory that a message and its rows may take, on their way into a store, under a size limit.
pub const fn memory_for(max_message_bytes: usize) -> usize {
    let size = if max_message_bytes > USUAL_MESSAGE_BYTES {
        max_message_bytes
    } else {
        USUAL_MESSAGE_BYTES
    };
    size.saturating_mul(23) / 4
}
