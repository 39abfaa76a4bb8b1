//! The columns that identify a row.

/// The columns that identify a row of a table.
#[derive(Clone, Debug)]
pub struct Key {
    /// Their names, as the policy's columns have them.
    pub columns: Vec<String>,
    /// What a row does when the table already has its key.
    pub on_conflict: OnConflict,
}

/// What a row does when its table already has its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnConflict {
    /// Nothing.
    Ignore,
    /// It takes the other's place.
    Replace,
    /// Its values that are not NULL overwrite the other's.
    Merge,
    /// It takes the other's place, unless its first timestamp column is earlier.
    Newest,
}

impl OnConflict {
    pub(crate) const ALL: [(&str, Self); 4] = [
        ("ignore", Self::Ignore),
        ("replace", Self::Replace),
        ("merge", Self::Merge),
        ("newest", Self::Newest),
    ];

    /// As a policy writes it.
    pub fn as_str(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}
