//! The type of one column that a person has picked.

use bumpalo::Bump;

use super::scalars::{Scalars, Type};
use super::{names, times};
use crate::json::{Json, Kind};

pub(crate) struct Guess {
    key: String,
    scalars: Scalars,
    may_be_absent: bool,
    /// The times of the last message, after its address.
    times: (usize, Vec<crate::Timestamp>),
}

impl Guess {
    pub fn new(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            scalars: Scalars::default(),
            may_be_absent: false,
            times: (0, Vec::new()),
        }
    }

    pub fn add<'a>(&mut self, value: Option<Json<'a>>, message: Json<'a>, arena: &'a Bump) {
        let Some(value) = value else { return self.may_be_absent = true };
        if value.kind() != Kind::Null && self.times.0 != message.address() {
            self.times = (message.address(), Vec::new());
            times::gather(message, "", &mut self.times.1, arena);
        }
        self.scalars.add(value, &self.times.1, arena);
    }

    /// Whoever picks it sees its rows at once, so a number in quotes is taken for one.
    fn column_type(&self) -> Type {
        let best = self.scalars.best_type(&self.key);
        let meant = self
            .scalars
            .other_type(&self.key)
            .filter(|it| best == Type::Text && matches!(it, Type::Bool | Type::Int | Type::Float));
        self.scalars.widened(meant.unwrap_or(best), &self.key)
    }

    pub fn type_name(&self) -> &'static str {
        self.column_type().name()
    }

    pub fn is_clock(&self) -> bool {
        self.column_type().is_instant() && !self.may_be_absent
    }

    /// Those that follow its bring, each after a comma.
    pub fn attributes(&self) -> String {
        self.column_type().attributes(self.may_be_absent)
    }
}

/// What the keys down to a value name its column.
pub(crate) fn column_name(keys: &[String]) -> String {
    names::joined(keys.iter().map(String::as_str)).unwrap_or_else(|| "value".to_owned())
}
