//! The tables that rows go to: their names, columns, types and keys.

pub use crate::plan::{Key, Merge, OnConflict};
pub use crate::row::{Field, Layout, RollupLayout, Route, Spelling};
pub use crate::value::name::{destination, lowered, md5_hex, segment, suffixed};
pub use crate::value::{Class, ColumnType};

/// A table that a policy names outright.
#[derive(Debug)]
pub struct FixedTable<'p> {
    /// Its database.
    pub dbms: String,
    /// Its name.
    pub table: String,
    /// The policy's id.
    pub policy: &'p str,
    /// The policy's key.
    pub key: Option<&'p Key>,
}
