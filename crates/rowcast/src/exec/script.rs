//! Runs scripts.

use bumpalo::collections::String as ArenaString;

use super::expr::Failure;
use super::message::Run;
use super::trace::Step;
use crate::code::Code;
use crate::limits;
use crate::plan::{Command, Expr, Ignore, Statement};
use crate::reject::Reject;
use crate::text::shorten;
use crate::value::{self, Class, Raw, Value};

/// Variables hold text. A counter keeps its number until something reads it as text.
#[derive(Clone, Copy)]
pub(super) enum Variable<'a> {
    Text(&'a str),
    Counter(i64),
}

/// How a script ended.
pub(super) enum Flow {
    Next,
    Ignore(Ignore),
    Switch(u32),
    /// A column's `on_error` drops the row.
    SkipRow,
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn script(&mut self, script: &'a [Statement]) -> Result<Flow, Reject> {
        for statement in script {
            if statement.test.as_ref().is_some_and(|test| !self.holds(test)) {
                continue;
            }
            self.trace(|_| Step::Ran { statement: statement.text.clone() });
            match statement.command {
                Command::Ignore(scope) => return Ok(Flow::Ignore(scope)),
                Command::Switch(policy) => return Ok(Flow::Switch(policy)),
                Command::Add { target, from, step } => {
                    let sum = match self.variables[from as usize] {
                        Variable::Counter(count) => count.checked_add(step),
                        Variable::Text(text) => {
                            self.integer(text).and_then(|n| n.checked_add(step))
                        }
                    };
                    let sum = sum.ok_or_else(|| self.cannot_count(statement, from))?;
                    self.variables[target as usize] = Variable::Counter(sum);
                }
                Command::Assign(target, ref parts) if let [Expr::Text(text, None)] = &parts[..] => {
                    self.variables[target as usize] = Variable::Text(text);
                }
                Command::Assign(target, ref parts) => {
                    self.variables[target as usize] =
                        Variable::Text(self.joined(parts, statement)?);
                }
            }
        }
        Ok(Flow::Next)
    }

    fn integer(&self, text: &'a str) -> Option<i64> {
        match value::convert(Raw::Text(text), Class::Integer, self.frame.arena) {
            Ok(Value::Int(number)) => Some(number),
            Ok(_) => Some(0),
            Err(_) => None,
        }
    }

    #[cold]
    fn cannot_count(&self, statement: &Statement, from: u32) -> Reject {
        let name = &self.program.variables[from as usize].name;
        let text = self.variable(from);
        let reason = format!("`!{name}` is \"{}\", which gives no 64-bit integer", shorten(text));
        failed(statement, &reason, "test the value with `if` before counting with it")
    }

    fn joined(&mut self, parts: &'a [Expr], statement: &Statement) -> Result<&'a str, Reject> {
        let arena = self.frame.arena;
        let mut text = ArenaString::new_in(arena);
        for part in parts {
            let part = self.value(part).map_err(|failure| {
                let reason = match failure {
                    Failure::Cast(text, cast) => {
                        format!("\"{}\" does not suit `{}`", shorten(text), cast.suffix())
                    }
                    _ => "a part has no value".to_owned(),
                };
                failed(statement, &reason, "remove the cast, or test the value with `if` first")
            })?;
            let part = self.raw(&part).text(arena);
            if parts.len() == 1 {
                return Ok(part);
            }
            self.joined_bytes = self.joined_bytes.saturating_add(part.len());
            if self.joined_bytes > limits::JOINED_BYTES {
                let reason = "scripts have joined more than 64 MiB of text for this message";
                return Err(failed(statement, reason, "do not add to a variable in every row"));
            }
            text.push_str(part);
        }
        Ok(text.into_bump_str())
    }

    pub(super) fn variable(&self, index: u32) -> &'a str {
        match self.variables[index as usize] {
            Variable::Text(text) => text,
            Variable::Counter(count) => self.frame.digits(count),
        }
    }
}

fn failed(statement: &Statement, reason: &str, help: &str) -> Reject {
    Reject::new(
        Code::ScriptFailed,
        format!("`{}` failed: {reason}", shorten(&statement.text)),
        help,
    )
}
