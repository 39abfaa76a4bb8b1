//! The functions of numbers, of several values and of texts.

use super::expr::{Evaluated, Operand, nothing_among};
use super::message::Run;
use crate::json::Kind;
use crate::limits;
use crate::plan::{Expr, Function, Math, Summary, TextFunction};
use crate::value::arithmetic::Number;
use crate::value::{self, Class, Fault, Raw, Value};

/// Up to this exponent a power is exact.
const EXACT_POWER: u128 = 1024;

/// An argument with its value.
#[derive(Clone)]
struct Argument<'a>(&'a Expr, Operand<'a>);

/// Where a position, which may count from the end, lies among so many.
fn position(written: i64, count: impl FnOnce() -> usize) -> Option<usize> {
    let distance = written.unsigned_abs() as usize;
    if written < 0 { count().checked_sub(distance) } else { Some(distance) }
}

fn exact_power(base: &Number, exponent: i128) -> Option<Number> {
    let mut result = Number::from(1);
    for bit in (0..=exponent.unsigned_abs().checked_ilog2().unwrap_or(0)).rev() {
        result = result.times(&result).bounded().ok()?;
        if exponent.unsigned_abs() >> bit & 1 == 1 {
            result = result.times(base).bounded().ok()?;
        }
    }
    match exponent {
        0.. => Some(result),
        _ => Number::from(1).over(Some(&result).filter(|it| !it.is_zero())?).bounded().ok(),
    }
}

impl<'a> Run<'a, '_> {
    #[inline(never)]
    pub(super) fn call(&self, function: &'a Function, arguments: &'a [Expr]) -> Evaluated<'a> {
        match function {
            Function::Coalesce => return self.coalesce(arguments),
            Function::Aggregate(summary) => return self.summary(*summary, arguments),
            Function::String(TextFunction::Concat) => return self.concat(arguments),
            Function::Math(_) | Function::String(_) | Function::FloorTime(_) => {}
            _ => {
                return Ok(Operand::Raw(
                    self.project(function, self.raw(&self.value(&arguments[0])?)),
                ));
            }
        }
        // One that is left out stands for 0.
        let argument = |place: usize| match arguments.get(place) {
            Some(expr) => self.value(expr).map(|value| Argument(expr, value)),
            None => Ok(Argument(&Expr::Null, Operand::Number(0.into()))),
        };
        let all = [argument(0)?, argument(1)?, argument(2)?];
        if let Some(nothing) = nothing_among(&[&all[0].1, &all[1].1, &all[2].1]) {
            return Ok(nothing);
        }
        match function {
            Function::Math(math) => self.math(*math, all).map(Operand::Number),
            Function::String(text) => self.of_text(*text, all, arguments.len()),
            Function::FloorTime(period) => {
                match value::convert(self.raw(&all[0].1), Class::Timestamp, self.frame.arena) {
                    Ok(Value::Timestamp(instant)) => {
                        Ok(Operand::Raw(Raw::Instant(period.window(instant).0)))
                    }
                    Ok(_) => Ok(Operand::NULL),
                    Err(fault) => Err(self.failure(all[0].0, &all[0].1, fault)),
                }
            }
            _ => Ok(Operand::NULL),
        }
    }

    /// Of nothing but absent values it is absent, so that a misspelt key is noticed.
    fn coalesce(&self, arguments: &'a [Expr]) -> Evaluated<'a> {
        let mut first = Operand::Raw(Raw::Absent);
        for expr in arguments {
            match self.value(expr)? {
                Operand::Raw(Raw::Absent) => {}
                Operand::Raw(Raw::Null) => first = Operand::NULL,
                value => return Ok(value),
            }
        }
        Ok(first)
    }

    fn whole(&self, Argument(expr, value): &Argument<'a>) -> Evaluated<'a, i128> {
        self.number(expr, value.clone())?
            .to_integer()
            .ok_or_else(|| self.failure(expr, value, Fault::NotWhole))
    }

    fn count(&self, argument: &Argument<'a>) -> Evaluated<'a, i64> {
        Ok(self.whole(argument)?.clamp(i32::MIN.into(), i32::MAX.into()) as i64)
    }

    fn math(&self, math: Math, [first, second, third]: [Argument<'a>; 3]) -> Evaluated<'a, Number> {
        let fails = |Argument(expr, value): &Argument<'a>, fault| self.failure(expr, value, fault);
        let x = self.number(first.0, first.1.clone())?;
        let y = || self.number(second.0, second.1.clone());
        let real =
            |result: f64| Number::of_float(result).ok_or_else(|| fails(&first, Fault::NotFinite));
        match math {
            Math::Abs => Ok(x.abs()),
            Math::Round => Ok(x.rounded(self.count(&second)?)),
            Math::Floor => Ok(x.floor()),
            Math::Ceil => Ok(x.ceil()),
            Math::Real(function) => real(function(x.to_float())),
            Math::Atan2 => real(x.to_float().atan2(y()?.to_float())),
            Math::Pow => {
                let exponent = y()?;
                match exponent.to_integer().filter(|whole| whole.unsigned_abs() <= EXACT_POWER) {
                    Some(whole) if let Some(power) = exact_power(&x, whole) => Ok(power),
                    _ => real(x.to_float().powf(exponent.to_float())),
                }
            }
            Math::Bits => {
                let word = x
                    .to_integer()
                    .filter(|word| (i64::MIN.into()..=u64::MAX.into()).contains(word));
                let word = word.ok_or_else(|| fails(&first, Fault::StepNeedsInteger))?;
                match (self.count(&second)?, self.count(&third)?) {
                    (..0 | 64.., _) => Err(fails(&second, Fault::NotBitRange)),
                    (lowest, count) if count < 1 || lowest + count > 64 => {
                        Err(fails(&third, Fault::NotBitRange))
                    }
                    (lowest, count) => {
                        Ok(Number::of_word(word as u64 >> lowest & u64::MAX >> (64 - count)))
                    }
                }
            }
        }
    }

    fn summary(&self, summary: Summary, arguments: &'a [Expr]) -> Evaluated<'a> {
        let is_extreme = matches!(summary, Summary::Min | Summary::Max);
        let wanted = if summary == Summary::Min {
            std::cmp::Ordering::Less
        } else {
            std::cmp::Ordering::Greater
        };
        let mut result = Operand::NULL;
        let mut count = 0_i64;
        let mut add = |expr: &'a Expr, value: Operand<'a>| {
            result = match (std::mem::replace(&mut result, Operand::NULL), value) {
                (old, Operand::Raw(Raw::Absent | Raw::Null)) => {
                    result = old;
                    return Ok(());
                }
                (Operand::Raw(Raw::Null), new @ Operand::Raw(Raw::Instant(_))) if is_extreme => new,
                (Operand::Raw(Raw::Instant(old)), Operand::Raw(Raw::Instant(new))) => {
                    Operand::Raw(Raw::Instant(if new.cmp(&old) == wanted { new } else { old }))
                }
                (Operand::Raw(Raw::Instant(_)), new) => {
                    return Err(self.failure(expr, &new, Fault::NotAmongInstants));
                }
                (old, new) => Operand::Number(match (old, self.number(expr, new)?) {
                    (Operand::Number(old), new) if !is_extreme => old.plus(&new),
                    (Operand::Number(old), new) if new.compare(&old) != wanted => old,
                    (_, new) => new,
                }),
            };
            count += 1;
            Ok(())
        };
        for expr in arguments {
            match self.value(expr)? {
                Operand::Raw(Raw::Nested(list)) if list.is(Kind::List) => {
                    list.elements().try_for_each(|element| {
                        add(expr, Operand::Raw(Raw::of(element, self.frame.arena)))
                    })?
                }
                value => add(expr, value)?,
            }
        }
        let Operand::Number(total) = &result else { return Ok(result) };
        let number =
            if summary == Summary::Avg { total.over(&count.into()) } else { total.clone() };
        number
            .bounded()
            .map(Operand::Number)
            .map_err(|_| self.failure(&Expr::Null, &result, Fault::ArithmeticRange))
    }

    fn text(&self, operand: &Operand<'a>) -> &'a str {
        self.raw(operand).text(self.frame.arena)
    }

    /// Fails if a text of this length is more than the message may still take.
    fn check_length(
        &self,
        length: usize,
        expr: &'a Expr,
        value: &Operand<'a>,
    ) -> Evaluated<'a, ()> {
        let fits = length < limits::LONG_TEXT || self.room().is_ok_and(|room| length < room / 4);
        if fits { Ok(()) } else { Err(self.failure(expr, value, Fault::LongText)) }
    }

    fn concat(&self, arguments: &'a [Expr]) -> Evaluated<'a> {
        let mut joined = bumpalo::collections::String::new_in(self.frame.arena);
        let mut nothing = None;
        for expr in arguments {
            let value = self.value(expr)?;
            nothing = nothing_among(&[nothing.as_ref().unwrap_or(&value), &value]);
            let text = self.text(&value);
            self.check_length(joined.len() + text.len(), expr, &value)?;
            joined.push_str(text);
        }
        Ok(nothing.unwrap_or(Operand::Raw(Raw::Text(joined.into_bump_str()))))
    }

    fn of_text(
        &self,
        function: TextFunction,
        [first, second, third]: [Argument<'a>; 3],
        count: usize,
    ) -> Evaluated<'a> {
        let arena = self.frame.arena;
        let number = |length: usize| Ok(Operand::Number((length as i64).into()));
        match (function, &first.1) {
            (TextFunction::Length, Operand::Raw(Raw::Nested(json))) if json.is(Kind::List) => {
                return number(json.elements().count());
            }
            (TextFunction::Length, Operand::Raw(Raw::Nested(_))) => {
                return Err(self.failure(first.0, &first.1, Fault::NotText));
            }
            _ => {}
        }
        let text = self.text(&first.1);
        let made = |made: String| {
            self.check_length(made.len(), first.0, &first.1).map(|()| &*arena.alloc_str(&made))
        };
        let result = match function {
            TextFunction::Length => return number(text.chars().count()),
            TextFunction::Concat => text,
            TextFunction::Lower => made(text.to_lowercase())?,
            TextFunction::Upper => made(text.to_uppercase())?,
            TextFunction::Trim => text.trim(),
            TextFunction::Replace => match [&second, &third].map(|it| self.text(&it.1)) {
                ["", _] => text,
                [old, new] => {
                    self.check_length(
                        text.len()
                            .saturating_add(text.matches(old).count().saturating_mul(new.len())),
                        first.0,
                        &first.1,
                    )?;
                    made(text.replace(old, new))?
                }
            },
            TextFunction::Substr => {
                let offset = |text: &str, chars| {
                    text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at)
                };
                let rest = &text[offset(
                    text,
                    position(self.count(&second)?, || text.chars().count()).unwrap_or(0),
                )..];
                if count < 3 {
                    rest
                } else {
                    &rest[..offset(rest, self.count(&third)?.max(0) as usize)]
                }
            }
            TextFunction::Split => {
                let separator = self.text(&second.1);
                let most = if separator.is_empty() { 1 } else { usize::MAX };
                let place = position(self.count(&third)?, || text.splitn(most, separator).count());
                let Some(part) = place.and_then(|place| text.splitn(most, separator).nth(place))
                else {
                    return Ok(Operand::NULL);
                };
                part
            }
        };
        // A part of a cell, such as that before its unit, has the cell's decimal mark.
        Ok(match (first.1, function) {
            (_, TextFunction::Replace) if self.text(&second.1).contains([',', '.']) => {
                Operand::Raw(Raw::Text(result))
            }
            (Operand::Cell(_, mark), _) => Operand::Cell(result, mark),
            _ => Operand::Raw(Raw::Text(result)),
        })
    }
}
