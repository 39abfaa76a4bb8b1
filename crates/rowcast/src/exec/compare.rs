//! Tests: whether values are there, and how they compare.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::expr::{Evaluated, Failure, Operand};
use super::message::Run;
use crate::limits;
use crate::plan::{Comparison, Expr, Test};
use crate::syntax::Cast;
use crate::value::arithmetic::Number;
use crate::value::{self, DecimalMark, JsonType, Raw, Timestamp};

/// A value with its text.
type Side<'a> = (Raw<'a>, &'a str);

/// Results by the address of the test, where its two texts are, and whether a side is absent.
pub(super) type Comparisons = foldhash::HashMap<(usize, [(usize, usize); 2], bool), bool>;

/// `None` for a comparison of texts.
#[inline(always)]
pub(super) fn holds_in(order: Ordering, how: Comparison) -> Option<bool> {
    Some(match how {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::AtMost => order.is_le(),
        Comparison::AtLeast => order.is_ge(),
        Comparison::Less => order.is_lt(),
        Comparison::Greater => order.is_gt(),
        Comparison::Contains | Comparison::StartsWith | Comparison::EndsWith => return None,
    })
}

impl<'a> Run<'a, '_> {
    /// For a condition, which cannot fail.
    #[inline(always)]
    pub(super) fn holds(&self, test: &'a Test) -> bool {
        if self.cell_mark.or(self.stated_mark).is_none() && self.state.trace.is_none() {
            return self.passes(test);
        }
        self.test(&test.expr).unwrap_or(false)
    }

    /// A cast that fails makes only its own test false.
    pub(super) fn test(&self, test: &'a Expr) -> Evaluated<'a, bool> {
        if let Expr::Present(operand) = test
            && let Expr::Bring(bring) = &**operand
        {
            return Ok(!self.frame.bring(bring).is_blank());
        }
        match self.try_decide(test) {
            Err(Failure::Cast(..)) => Ok(false),
            other => other,
        }
    }

    #[inline(always)]
    fn try_decide(&self, test: &'a Expr) -> Evaluated<'a, bool> {
        let finds = |parts: &'a [Expr], wanted: bool| {
            parts
                .iter()
                .map(|part| self.test(part))
                .find(|it| it.ok() != Some(!wanted))
                .unwrap_or(Ok(!wanted))
        };
        Ok(match test {
            Expr::Any(parts) => finds(parts, true)?,
            Expr::All(parts) => finds(parts, false)?,
            Expr::Not(inner) => !self.test(inner)?,
            Expr::Present(operand) => !self.raw(&self.value(operand)?).is_blank(),
            Expr::Compare(sides) => {
                self.compare((&sides.0, &self.value(&sides.0)?), sides.1, &sides.2)?
            }
            Expr::In(left, list) => {
                let value = self.value(left)?;
                let mut results =
                    list.iter().map(|right| self.compare((left, &value), Comparison::Equal, right));
                results
                    .find(|it| !matches!(it, Ok(false) | Err(Failure::Cast(..))))
                    .unwrap_or(Ok(false))?
            }
            Expr::Is(operand, wanted) => {
                JsonType::of(self.cell_as_number(&self.value(operand)?)) == Some(*wanted)
            }
            Expr::Matches(operand, pattern) => {
                let text = self.raw(&self.value(operand)?).text(self.frame.arena);
                self.memoized(test, [text, ""], false, || pattern.is_match(text))
            }
            Expr::IsScalar => self.frame.reading.is_some_and(|json| !json.is_container()),
            _ => match self.value(test)? {
                Operand::Raw(Raw::Bool(flag)) => flag,
                Operand::Cell(text, mark)
                    if let value::Value::Bool(flag) = mark.typed(text, self.frame.arena) =>
                {
                    flag
                }
                other => !self.raw(&other).is_blank(),
            },
        })
    }

    /// The number that an operand is, if it is a CSV cell; else the value as it is.
    #[inline(always)]
    fn cell_as_number(&self, operand: &Operand<'a>) -> Raw<'a> {
        let raw = self.raw(operand);
        let Operand::Cell(_, mark) = *operand else { return raw };
        let has_thousands = mark == DecimalMark::Point && self.stated_mark == Some(mark);
        let digits =
            if has_thousands { value::without_thousands(raw, self.frame.arena) } else { raw };
        mark.exact_number(digits.text(self.frame.arena), self.frame.arena).map_or(raw, Raw::Number)
    }

    fn compare(
        &self,
        (left_expr, left): (&'a Expr, &Operand<'a>),
        how: Comparison,
        right_expr: &'a Expr,
    ) -> Evaluated<'a, bool> {
        let arena = self.frame.arena;
        let right = &self.value(right_expr)?;
        if let Some(holds) =
            computed_order((left_expr, left), (right_expr, right)).and_then(|it| holds_in(it, how))
        {
            return Ok(holds);
        }
        let is_text = |expr: &Expr| {
            matches!(expr, Expr::Variable(_, Some(Cast::Str)) | Expr::Text(_, Some(Cast::Str)))
        };
        let as_text = is_text(left_expr) || is_text(right_expr);
        let is_number = |operand: &Operand<'_>| {
            matches!(operand, Operand::Number(_) | Operand::Raw(Raw::Number(_)))
        };
        let reads_numbers = !as_text && how.reads_numbers(is_number(left) || is_number(right));
        let [mut left, mut right] = [left, right]
            .map(|side| if reads_numbers { self.cell_as_number(side) } else { self.raw(side) });
        if self.stated_mark == Some(DecimalMark::Comma)
            && !as_text
            && let (Raw::Number(_), text) | (text, Raw::Number(_)) = (&mut left, &mut right)
        {
            *text = DecimalMark::Comma.number(*text, arena).unwrap_or(*text);
        }
        let texts = [left.text(arena), right.text(arena)];
        let relates = || self.relates((left, texts[0]), how, (right, texts[1]), as_text);
        Ok(self.memoized(right_expr, texts, left.is_nothing() || right.is_nothing(), relates))
    }

    /// The result of the test that an expression is a part of. For long texts it is remembered.
    #[inline(always)]
    fn memoized(
        &self,
        test: &Expr,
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
            Comparison::Contains => self.folded(left_text).contains(&*self.folded(right_text)),
            Comparison::StartsWith => self.folded(left_text).starts_with(&*self.folded(right_text)),
            Comparison::EndsWith => self.folded(left_text).ends_with(&*self.folded(right_text)),
            Comparison::Equal | Comparison::NotEqual => holds_in(order(), how) == Some(true),
            _ => are_present && holds_in(order(), how) == Some(true),
        }
    }

    fn folded(&self, text: &'a str) -> Cow<'a, str> {
        if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            return Cow::Borrowed(text);
        } else if !text.is_ascii() || text.len() > 256 {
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

/// The order of two sides of which one is a calculated number or instant, and the other of its kind.
#[inline(always)]
fn computed_order(left: (&Expr, &Operand<'_>), right: (&Expr, &Operand<'_>)) -> Option<Ordering> {
    let one_way =
        |(expr, computed): (&Expr, &Operand<'_>), other: &Operand<'_>| match (computed, other) {
            (Operand::Number(a), Operand::Number(b)) => Some(a.compare(b)),
            (Operand::Number(a), Operand::Raw(raw @ Raw::Number(_))) => {
                Some(a.compare(&Number::of(*raw).ok()?))
            }
            (Operand::Raw(Raw::Instant(a)), Operand::Raw(Raw::Text(text)))
                if !matches!(expr, Expr::Bring(_)) =>
            {
                Some(a.cmp(&text.parse::<Timestamp>().ok()?))
            }
            _ => None,
        };
    one_way(left, right.1).or_else(|| one_way(right, left.1).map(Ordering::reverse))
}
