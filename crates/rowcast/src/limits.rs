//! The limits that keep time and memory in proportion to the input. All are inclusive.

/// Levels of nesting in a message or a policy.
pub const DEPTH: usize = 128;
/// Bytes in a message: what a tape node can address.
pub const MESSAGE_BYTES: usize = (1 << 30) - 1;
/// Rows from one message: readings times parameter sets, over all policies.
pub(crate) const ROWS: usize = 1_000_000;
/// Bytes of memory for the rows of one message.
pub(crate) const OUTPUT_BYTES: usize = 1 << 31;
/// Bytes of text in the rows of one message, which a long value in every row can multiply.
pub(crate) const TEXT_BYTES: usize = 1 << 30;
/// Bytes in the column names of one row, which a long key above many others can multiply.
pub(crate) const COLUMN_NAME_BYTES: usize = 64 << 20;
/// Bytes that scripts join with `+` for one message.
pub(crate) const JOINED_BYTES: usize = 64 << 20;
/// Bytes in a policy file.
pub const POLICY_BYTES: usize = 16 << 20;
/// Column definitions in a plan, counted once per parameter set and per importing policy.
pub(crate) const DEFINITIONS: usize = 500_000;
/// Bytes in a database or table name.
pub(crate) const NAME_BYTES: usize = 128;
/// `change policy` switches for one message.
pub(crate) const SWITCHES: usize = 8;
/// Work on a text of this many bytes is remembered, in case each row of its message repeats it.
pub(crate) const LONG_TEXT: usize = 512;
/// Bytes of new text for the rows of one message, beyond eight times its own size.
pub(crate) const MADE_BYTES: usize = 256 << 20;
/// From this many bytes on, memory is asked for before it is counted on.
pub(crate) const LARGE_BYTES: usize = 8 << 20;
/// Likewise for rows.
pub(crate) const MANY_ROWS: usize = 16_384;
