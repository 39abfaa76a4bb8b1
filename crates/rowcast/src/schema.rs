//! The tables that rows go to: their names, columns, types and keys.

pub use crate::plan::{Key, OnConflict};
pub use crate::row::{Field, Layout, Route};
pub use crate::value::name::{destination, lowered, md5_hex, segment, suffixed};
pub use crate::value::{Class, ColumnType};
