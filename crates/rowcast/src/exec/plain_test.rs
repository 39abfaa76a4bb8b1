//! Follows the branches of a condition, outside a CSV and with no stated decimal mark. What is not quick to
//! answer goes to the evaluator.

use super::compare::holds_in;
use super::message::Run;
use super::script::Variable;
use crate::bytes::is_same;
use crate::json::{Json, Kind};
use crate::limits;
use crate::plan::{Branch, Bring, Check, Comparison, Form, Gives, Subject, Test, is_no_number};
use crate::value::Raw;
use crate::value::short::Short;

#[inline(always)]
fn form_of_json(json: Option<Json<'_>>) -> Form {
    match json {
        None => Form::ABSENT,
        Some(json) if json.is_empty_string() => Form::EMPTY,
        Some(json) => Form::of(json.kind()),
    }
}

#[inline(always)]
fn of_text(text: Option<&str>) -> (Form, &str) {
    match text {
        None => (Form::ABSENT, ""),
        Some("") => (Form::EMPTY, ""),
        Some(text) => (Form::TEXT, text),
    }
}

impl<'a> Run<'a, '_> {
    #[inline(never)]
    pub(super) fn passes(&self, test: &'a Test) -> bool {
        let mut at = test.first;
        while let Some(branch) = test.branches.get(at as usize) {
            let json = match &branch.subject {
                Subject::Slot(slot) => Some(self.frame.slot(*slot)),
                Subject::Bring(bring) if bring.gives == Gives::Json => {
                    Some(self.frame.first_of(bring))
                }
                _ => None,
            };
            let holds = match (json, &branch.subject) {
                (Some(json), _) => {
                    let form = form_of_json(json);
                    branch
                        .known_answer(form)
                        .or_else(|| self.answer(branch, form, json.map_or("", Json::spelling)))
                }
                (_, &Subject::Variable(index))
                    if let Variable::Text(text) = self.variables[index as usize] =>
                {
                    let (form, text) = of_text(Some(text));
                    branch.known_answer(form).or_else(|| self.answer(branch, form, text))
                }
                (_, Subject::Bring(bring)) => self.answer_about(branch, bring),
                _ => self.evaluated(branch, Form::UNKNOWN),
            };
            // A question that fails makes all of the condition false.
            let Some(holds) = holds else { return false };
            at = branch.next[usize::from(holds)];
        }
        at == Test::HOLDS
    }

    #[inline(never)]
    fn answer_about(&self, branch: &'a Branch, bring: &Bring) -> Option<bool> {
        let (form, text) = match bring.chain() {
            [path] if bring.gives == Gives::Text => of_text(self.frame.text(path)),
            _ => match self.frame.bring(bring) {
                Raw::Absent => of_text(None),
                Raw::Text(text) => of_text(Some(text)),
                Raw::Number(text) => (Form::REAL, text),
                Raw::Null => (Form::of(Kind::Null), ""),
                _ => (Form::UNKNOWN, ""),
            },
        };
        branch.known_answer(form).or_else(|| self.answer(branch, form, text))
    }

    /// The answer for a value of a form that does not settle it, or has not been met.
    #[inline(always)]
    fn answer(&self, branch: &'a Branch, form: Form, text: &'a str) -> Option<bool> {
        let checked = match form {
            _ if text.len() >= limits::LONG_TEXT => None,
            Form::TEXT => self.check_text(&branch.check, text),
            Form::INTEGER | Form::REAL => self.check_number(&branch.check, text),
            _ => None,
        };
        checked.or_else(|| self.evaluated(branch, form))
    }

    #[inline(never)]
    fn evaluated(&self, branch: &'a Branch, form: Form) -> Option<bool> {
        let holds = self.test(&branch.expr).ok()?;
        branch.note_answer(form, holds);
        Some(holds)
    }

    #[inline(always)]
    fn check_text(&self, check: &'a Check, text: &'a str) -> Option<bool> {
        match check {
            Check::OneOf { texts, has_numeral, .. } if !has_numeral || is_no_number(text) => {
                for other in texts {
                    if is_equal_ascii(text, other)? {
                        return Some(true);
                    }
                }
                Some(false)
            }
            Check::Matches(pattern) => Some(self.state.patterns.is_match(pattern, text)),
            Check::Order(..) => self.check_number(check, text),
            Check::Part(how, part) => has_part(text, *how, part.as_bytes()),
            _ => None,
        }
    }

    #[inline(never)]
    fn check_number(&self, check: &'a Check, text: &'a str) -> Option<bool> {
        let number =
            || Short::parse(text).or_else(|| Short::new(text.parse::<i64>().ok()?.into(), 0));
        let order = |left: Short, right| left.aligned(right).map(|(a, b, _)| a.cmp(&b));
        match check {
            // Its form is to settle that.
            Check::OneOf { numbers: Some(numbers), .. } if numbers.is_empty() => None,
            Check::OneOf { numbers: Some(numbers), .. } => {
                let number = number()?;
                numbers
                    .iter()
                    .try_fold(false, |is_one, &other| Some(is_one | order(number, other)?.is_eq()))
            }
            Check::Order(how, other) => holds_in(order(number()?, *other)?, *how),
            // A code comes again, and a reading does not.
            Check::Matches(pattern) if text.len() > 3 => Some(pattern.is_match(text)),
            Check::Matches(pattern) => Some(self.state.patterns.is_match(pattern, text)),
            _ => None,
        }
    }
}

/// `None` if it takes more than ASCII.
#[inline(never)]
fn has_part(text: &str, how: Comparison, part: &[u8]) -> Option<bool> {
    let mut windows = text.is_ascii().then(|| text.as_bytes().windows(part.len()))?;
    let is_it = |window: &[u8]| window.eq_ignore_ascii_case(part);
    Some(match how {
        Comparison::StartsWith => windows.next().is_some_and(is_it),
        Comparison::EndsWith => windows.next_back().is_some_and(is_it),
        _ => windows.any(is_it),
    })
}

/// Whether two texts are equal in any letter case. `None` if that takes more than ASCII.
#[inline(always)]
fn is_equal_ascii(left: &str, right: &str) -> Option<bool> {
    if is_same(left.as_bytes(), right.as_bytes()) {
        return Some(true);
    }
    for (a, b) in left.bytes().zip(right.bytes()) {
        if a != b {
            (a | b).is_ascii().then_some(())?;
            if !a.eq_ignore_ascii_case(&b) {
                return Some(false);
            }
        }
    }
    Some(left.len() == right.len())
}
