//! Runs conditions and scripts.

use std::borrow::Cow;
use std::cmp::Ordering;

use bumpalo::collections::String as ArenaString;

use super::message::Run;
use super::trace::Step;
use crate::code::Code;
use crate::limits;
use crate::plan::{Bring, Command, Comparison, Ignore, Operand, Statement, Test};
use crate::reject::Reject;
use crate::syntax::Cast;
use crate::text::shorten;
use crate::value::{self, Class, DecimalMark, JsonType, Raw, Value};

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

/// A value with its text.
type Side<'a> = (Raw<'a>, &'a str);

/// Results by the address of the test, where its two texts are, and whether a side is absent.
pub(super) type Comparisons = foldhash::HashMap<(usize, [(usize, usize); 2], bool), bool>;

/// The text that a cast could not take.
struct CastError<'a>(&'a str, Cast);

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

    fn joined(&mut self, parts: &'a [Operand], statement: &Statement) -> Result<&'a str, Reject> {
        let arena = self.frame.arena;
        let mut text = ArenaString::new_in(arena);
        for part in parts {
            let part = self.operand(part).map_err(|CastError(text, cast)| {
                let reason = format!("\"{}\" does not suit `{}`", shorten(text), cast.suffix());
                failed(statement, &reason, "remove the cast, or test the value with `if` first")
            })?;
            let part = part.text(arena);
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

    fn variable(&self, index: u32) -> &'a str {
        match self.variables[index as usize] {
            Variable::Text(text) => text,
            Variable::Counter(count) => self.frame.digits(count),
        }
    }

    fn operand(&self, operand: &'a Operand) -> Result<Raw<'a>, CastError<'a>> {
        let (text, cast) = match operand {
            Operand::Bring(bring) => return Ok(self.frame.bring(bring)),
            Operand::Null => return Ok(Raw::Null),
            Operand::Number(text) => return Ok(Raw::Number(text)),
            Operand::Variable(index, cast) => (self.variable(*index), *cast),
            Operand::Text(text, cast) => (text.as_str(), *cast),
        };
        let Some(cast) = cast else { return Ok(Raw::Text(text)) };
        let arena = self.frame.arena;
        match value::convert(Raw::Text(text), cast.class(), arena) {
            Ok(Value::Text(text)) => Ok(Raw::Text(text)),
            Ok(Value::Int(number)) => Ok(Raw::Number(self.frame.digits(number))),
            Ok(Value::Float(x)) => Ok(Raw::Number(arena.alloc_str(zmij::Buffer::new().format(x)))),
            Ok(Value::Bool(flag)) => Ok(Raw::Bool(flag)),
            Ok(_) if !text.is_empty() => Ok(Raw::Null),
            _ => Err(CastError(text, cast)),
        }
    }

    #[inline(always)]
    pub(super) fn holds(&self, test: &'a Test) -> bool {
        // Most tests ask whether one path is there, or what it holds.
        let (inner, is_negated) =
            if let Test::Not(inner) = test { (&**inner, true) } else { (test, false) };
        let found = |bring: &Bring| Some(self.frame.slot(bring.slot?));
        let answer = match inner {
            Test::Present(Operand::Bring(bring)) => {
                found(bring).map(|json| json.is_some_and(|it| !it.is_blank()))
            }
            Test::Is(Operand::Bring(bring), wanted) if self.cell_mark.is_none() => found(bring)
                .map(|json| json.is_some_and(|json| JsonType::of_kind(json.kind()) == *wanted)),
            _ => None,
        };
        answer.unwrap_or_else(|| self.evaluate(inner)) != is_negated
    }

    fn evaluate(&self, test: &'a Test) -> bool {
        match test {
            Test::Any(parts) => parts.iter().any(|part| self.holds(part)),
            Test::All(parts) => parts.iter().all(|part| self.holds(part)),
            Test::Not(inner) => !self.holds(inner),
            Test::Present(operand) => self.operand(operand).is_ok_and(|raw| !raw.is_blank()),
            Test::Compare(sides, has_comma) => self.compare(sides, *has_comma).unwrap_or(false),
            Test::Is(operand, wanted) => {
                let has_type = |raw| JsonType::of(raw) == Some(*wanted);
                self.operand(operand).is_ok_and(|raw| has_type(self.cell_as_number(operand, raw)))
            }
            Test::Matches(operand, pattern) => self.operand(operand).is_ok_and(|raw| {
                let text = raw.text(self.frame.arena);
                self.memoized(operand, [text, ""], false, || pattern.is_match(text))
            }),
            Test::IsScalar => self.frame.reading.is_some_and(|json| !json.is_container()),
        }
    }

    /// The number that an operand is, if it is a CSV cell; else the value as it is.
    fn cell_as_number(&self, operand: &Operand, raw: Raw<'a>) -> Raw<'a> {
        let mark = match operand {
            Operand::Bring(bring) => self.mark_of(bring),
            Operand::Variable(..) => self.cell_mark,
            _ => None,
        };
        let (Some(mark), Raw::Text(cell)) = (mark, raw) else { return raw };
        mark.exact_number(cell, self.frame.arena).map_or(raw, Raw::Number)
    }

    fn compare(
        &self,
        &(ref left, how, ref right): &'a (Operand, Comparison, Operand),
        has_comma: bool,
    ) -> Result<bool, CastError<'a>> {
        let is_text = |operand: &Operand| {
            matches!(
                operand,
                Operand::Variable(_, Some(Cast::Str)) | Operand::Text(_, Some(Cast::Str))
            )
        };
        let as_text = is_text(left) || is_text(right);
        let test = left;
        let other = right;
        let mut left = self.operand(left)?;
        let mut right = self.operand(right)?;
        let has_number = matches!(left, Raw::Number(_)) || matches!(right, Raw::Number(_));
        if self.cell_mark.is_some() && !as_text && how.reads_numbers(has_number) {
            left = self.cell_as_number(test, left);
            right = self.cell_as_number(other, right);
        }
        if has_comma
            && !as_text
            && let (Raw::Number(_), text) | (text, Raw::Number(_)) = (&mut left, &mut right)
        {
            *text = DecimalMark::Comma.number(*text, self.frame.arena).unwrap_or(*text);
        }
        let left_text = left.text(self.frame.arena);
        let right_text = right.text(self.frame.arena);
        let relates = || self.relates((left, left_text), how, (right, right_text), as_text);
        Ok(self.memoized(
            test,
            [left_text, right_text],
            left.is_nothing() || right.is_nothing(),
            relates,
        ))
    }

    /// The result of the test that starts with an operand. For long texts it is remembered.
    #[inline(always)]
    fn memoized(
        &self,
        test: &Operand,
        texts: [&str; 2],
        has_nothing: bool,
        holds: impl FnOnce() -> bool,
    ) -> bool {
        if texts[0].len() + texts[1].len() < limits::LONG_TEXT {
            return holds();
        }
        // Texts do not move or change while a message is mapped, so their addresses stand for them.
        let key = (
            std::ptr::from_ref(test).addr(),
            texts.map(|text| (text.as_ptr().addr(), text.len())),
            has_nothing,
        );
        *self.long_comparisons.borrow_mut().get_or_insert_default().entry(key).or_insert_with(holds)
    }

    pub(super) fn relates(
        &self,
        (left, left_text): Side<'a>,
        how: Comparison,
        (right, right_text): Side<'a>,
        as_text: bool,
    ) -> bool {
        // Ids such as `00E1` and `00E2` both spell 0, so two strings are equal only as text.
        let has_number = matches!(left, Raw::Number(_)) || matches!(right, Raw::Number(_));
        let as_text =
            as_text || !has_number && matches!(how, Comparison::Equal | Comparison::NotEqual);
        let order = || {
            if !as_text
                && let Some(left) = left.decimal()
                && let Some(right) = right.decimal()
            {
                left.compare(right)
            } else {
                folded_order(left_text, right_text)
            }
        };
        let are_present = !left.is_nothing() && !right.is_nothing();
        match how {
            Comparison::Equal => order().is_eq(),
            Comparison::NotEqual => order().is_ne(),
            Comparison::AtMost => are_present && order().is_le(),
            Comparison::AtLeast => are_present && order().is_ge(),
            Comparison::Less => are_present && order().is_lt(),
            Comparison::Greater => are_present && order().is_gt(),
            Comparison::Contains => self.folded(left_text).contains(&*self.folded(right_text)),
            Comparison::StartsWith => self.folded(left_text).starts_with(&*self.folded(right_text)),
            Comparison::EndsWith => self.folded(left_text).ends_with(&*self.folded(right_text)),
        }
    }

    fn folded(&self, text: &'a str) -> Cow<'a, str> {
        if !text.is_ascii() || text.len() > 256 {
            return Cow::Owned(lower_case(text).collect());
        }
        let copy = self.frame.arena.alloc_str(text);
        copy.make_ascii_lowercase();
        Cow::Borrowed(copy)
    }
}

/// Letter by letter, so that a sigma folds the same wherever it stands.
fn lower_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase).map(|c| if c == 'ς' { 'σ' } else { c })
}

fn folded_order(a: &str, b: &str) -> Ordering {
    if a.is_ascii() && b.is_ascii() {
        let lower = |byte: u8| byte.to_ascii_lowercase();
        a.bytes().map(lower).cmp(b.bytes().map(lower))
    } else {
        lower_case(a).cmp(lower_case(b))
    }
}

fn failed(statement: &Statement, reason: &str, help: &str) -> Reject {
    Reject::new(
        Code::ScriptFailed,
        format!("`{}` failed: {reason}", shorten(&statement.text)),
        help,
    )
}
