//! Conditions and scripts, with their paths, variables and imports resolved.

use super::Bring;
use crate::syntax::Cast;
use crate::value::JsonType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Contains,
    StartsWith,
    EndsWith,
}

impl Comparison {
    /// Whether it takes texts that spell numbers for those.
    pub fn reads_numbers(self, has_number: bool) -> bool {
        match self {
            Self::Equal | Self::NotEqual => has_number,
            Self::AtMost | Self::AtLeast | Self::Less | Self::Greater => true,
            Self::Contains | Self::StartsWith | Self::EndsWith => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ignore {
    Attribute,
    Event,
    Script,
}

#[derive(Debug)]
pub(crate) enum Operand {
    Bring(Bring),
    Variable(u32, Option<Cast>),
    Text(String, Option<Cast>),
    /// A bare word in JSON's spelling of a number.
    Number(String),
    Null,
}

#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Present(Operand),
    /// With whether the policy says that text which meets a number has a decimal comma.
    Compare(Box<(Operand, Comparison, Operand)>, bool),
    Is(Operand, JsonType),
    Matches(Operand, regex::Regex),
    /// The reading is neither an object nor a list.
    IsScalar,
}

#[derive(Debug)]
pub(crate) struct Condition {
    pub test: Test,
    /// As the policy writes it.
    pub text: String,
}

#[derive(Debug)]
pub(crate) enum Command {
    Assign(u32, Vec<Operand>),
    Add {
        target: u32,
        from: u32,
        step: i64,
    },
    Ignore(Ignore),
    /// To this one of the program's policies.
    Switch(u32),
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub test: Option<Test>,
    pub command: Command,
    /// As the policy writes it.
    pub text: String,
}
