//! A row, or a whole message, that could not be mapped.

use std::sync::Arc;

use crate::code::Code;
use crate::row::Route;
use crate::text::optional;

/// Beyond so many further columns that fail, a reject gives only their names.
const WORDED_COLUMNS: usize = 8;

/// Where in a message's results a row or a reject stands. Replaying a reject finds its row by this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Which message of a list of messages.
    pub element: u32,
    /// The policy that was given the message, and the one that mapped it after any switches.
    /// `None` where the message could not be read.
    pub policy: Option<(u32, u32)>,
    /// The parameter set and the reading. `None` where the policy failed as a whole.
    pub row: Option<(u32, u32)>,
}

/// A row, or a whole message, that could not be mapped.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{}: {}{} (help: {})",
    self.code(),
    optional("column `", self.field(), "`: "),
    self.message(),
    self.help()
)]
pub struct Reject(pub(crate) Arc<Reason>);

#[derive(Clone, Debug)]
pub(crate) struct Reason {
    pub code: Code,
    pub message: String,
    pub help: String,
    pub policy: Option<String>,
    pub field: Option<String>,
    /// The row's further columns that failed.
    pub other_fields: Vec<String>,
    pub position: Position,
    /// The table that the row was for, where that is known.
    pub route: Option<Arc<Route>>,
    /// The byte of the message at which it stopped being JSON.
    pub offset: Option<usize>,
    pub entries: Vec<u32>,
}

impl Reject {
    /// For a source or a store that cannot take a whole message.
    pub fn new(code: Code, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self(Arc::new(Reason {
            code,
            message: message.into(),
            help: help.into(),
            policy: None,
            field: None,
            other_fields: Vec::new(),
            position: Position::default(),
            route: None,
            offset: None,
            entries: Vec::new(),
        }))
    }

    /// Makes it the reject of one row, which was for this table.
    #[must_use]
    pub fn of_row(mut self, position: Position, route: &Arc<Route>) -> Self {
        self.reason().position = position;
        self.reason().route = Some(Arc::clone(route));
        self
    }

    pub(crate) fn reason(&mut self) -> &mut Reason {
        Arc::make_mut(&mut self.0)
    }

    pub(crate) fn at(mut self, offset: usize) -> Self {
        self.reason().offset = Some(offset);
        self
    }

    pub(crate) fn in_field(mut self, name: &str) -> Self {
        self.reason().field = Some(name.to_owned());
        self
    }

    /// Makes it a row's failure, or tells of it in the one that the row has.
    pub(crate) fn add_to(self, failure: &mut Option<Self>) {
        let Some(first) = failure else { return *failure = Some(self) };
        let first = first.reason();
        let field = self.field().unwrap_or_default();
        if first.other_fields.len() < WORDED_COLUMNS {
            first.message += &format!("; column `{field}` fails too: {}", self.message());
            if !first.help.contains(self.help()) {
                first.help += &format!(". For `{field}`: {}", self.help());
            }
        } else {
            first.message += &format!("; so does `{field}`");
        }
        first.other_fields.push(field.to_owned());
    }

    /// The stable code, such as `type-mismatch`.
    pub fn code(&self) -> &'static str {
        self.0.code.as_str()
    }

    /// What is wrong, with the path and the value. The wording may change between releases.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How to mend it.
    pub fn help(&self) -> &str {
        &self.0.help
    }

    /// The id of the policy that failed. `None` where the message could not be read at all.
    pub fn policy(&self) -> Option<&str> {
        self.0.policy.as_deref()
    }

    /// The name of the first column that failed. The message tells of any others.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// The names of all columns that failed.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.field().into_iter().chain(self.0.other_fields.iter().map(String::as_str))
    }

    /// The table that its row was for, where that is known.
    pub fn route(&self) -> Option<&Route> {
        self.0.route.as_deref()
    }

    /// Where it stands among its message's results.
    pub fn position(&self) -> Position {
        self.0.position
    }

    /// For one that is of no policy, where the policies read its payload in different formats: the
    /// [entries](crate::Plan::entry_key) that lack its rows.
    pub fn entries(&self) -> &[u32] {
        &self.0.entries
    }

    /// The byte of the message at which it stopped being JSON.
    pub fn offset(&self) -> Option<usize> {
        self.0.offset
    }
}
