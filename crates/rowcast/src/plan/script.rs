//! Scripts, with their paths, variables and imports resolved.

use super::{Expr, Test};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ignore {
    Attribute,
    Event,
    Script,
}

#[derive(Debug)]
pub(crate) enum Command {
    Assign(u32, Vec<Expr>),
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
