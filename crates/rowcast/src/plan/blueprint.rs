//! Values that are computed, and never fail: what does not fit is NULL.

use super::Path;
use crate::value::JsonType;
use crate::value::token::Token;

#[derive(Debug)]
pub(crate) struct Formula {
    pub value: Expr,
    /// What makes the value fit its column.
    pub fit: Option<Function>,
    /// For people.
    pub text: String,
    /// Also counts the values that did not fit.
    pub probe: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Path(Path),
    Text(String),
    /// The message's bytes, as lossy UTF-8.
    Payload,
    /// How many messages came before this one.
    Offset,
    Received,
    /// The first that is neither absent nor null.
    First(Vec<Expr>),
    Through(Box<Expr>, Function),
}

/// A function of a value. But for `TokenName`, it leaves absent and null alone.
#[derive(Clone, Debug)]
pub(crate) enum Function {
    /// A value of another type is null.
    Only(JsonType),
    OnlyToken(Token),
    TokenName,
    /// `""` is null.
    Filled,
    /// As a text column holds it.
    Text,
    /// Likewise, with the keys of objects sorted.
    SortedText,
    /// Compact JSON, in which a string keeps its quotes.
    Json,
    SortedJson,
    /// A number cut toward zero. A float saturates, and an unsigned integer wraps.
    Long,
    /// The instant that it spells.
    Instant,
    /// An instant in milliseconds since 1970.
    Millis,
    Md5,
    /// The entry for its text, if there is one.
    Lookup(foldhash::HashMap<String, String>),
}

impl Expr {
    pub fn through(self, function: Function) -> Self {
        Self::Through(Box::new(self), function)
    }

    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Expr::Path(path) => vec![path],
            Expr::First(all) => all.iter().flat_map(Expr::paths).collect(),
            Expr::Through(inner, _) => inner.paths(),
            Expr::Text(_) | Expr::Payload | Expr::Offset | Expr::Received => Vec::new(),
        }
    }
}

/// Builds a message's one reading by copying values into a new object.
#[derive(Debug)]
pub(crate) struct Blueprint {
    /// The reading as it stands. With one, nothing is copied.
    pub whole: Option<Path>,
    pub always: Vec<Transfer>,
    /// Its text chooses among `by_key`.
    pub key: Expr,
    pub by_key: foldhash::HashMap<String, Vec<Transfer>>,
    /// Keys of the reading that no column can hold, and that are warned of.
    pub shadowed: &'static [&'static str],
}

#[derive(Debug)]
pub(crate) struct Transfer {
    pub from: Path,
    pub to: Vec<String>,
}
