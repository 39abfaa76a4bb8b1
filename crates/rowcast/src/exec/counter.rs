//! How much a counter has grown, through resets, wraps and jitter.

use crate::value::Value;
use crate::value::arithmetic::Number;
use crate::value::scalar::Scalar;

/// Its slots: the remembered value and its time, and where that is a fall to 0, the two before.
pub(super) const SLOTS: usize = 4;

pub(super) struct Growth {
    pub amount: Number,
    /// The time of the value that it is measured from.
    pub since: i64,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Plain,
    Jitter,
    FallToZero,
}

/// `None` if nothing is remembered.
#[inline(always)]
pub(super) fn growth(slots: &[Scalar], new: &Number, wrap: Option<&Number>) -> Option<Growth> {
    let remembered =
        |at: usize| Some((Number::of_value(slots[at].value())?, slots[at + 1].integer()?));
    if let Some((before, since)) = remembered(2).filter(|(before, _)| new.compare(before).is_ge()) {
        return Some(Growth { amount: new.minus(&before), since, kind: Kind::Plain });
    }
    let (old, since) = remembered(0)?;
    let rise = new.minus(&old);
    if !rise.is_negative() {
        return Some(Growth { amount: rise, since, kind: Kind::Plain });
    }
    let amount = match wrap {
        // A counter that was beyond its wrap has not wrapped there.
        Some(wrap) if rise.times(&(-2).into()).compare(wrap).is_gt() => {
            Some(if old.compare(wrap).is_gt() { new.clone() } else { rise.plus(wrap) })
        }
        None if rise.times(&(-10).into()).compare(&old.abs()).is_ge() => Some(new.clone()),
        _ => None,
    };
    Some(match amount {
        Some(amount) => Growth {
            amount,
            since,
            kind: if new.is_zero() { Kind::FallToZero } else { Kind::Plain },
        },
        None => Growth { amount: 0.into(), since, kind: Kind::Jitter },
    })
}

/// Remembers a row's value, if it is a number.
#[inline(always)]
pub(super) fn remember(slots: &mut [Scalar], value: Value<'_>, time: i64, wrap: Option<&Number>) {
    match (&mut *slots, value) {
        ([Scalar::Float(old), Scalar::Int(since), Scalar::Null, ..], Value::Float(new))
            if *old <= new =>
        {
            *old = new;
            *since = time;
        }
        ([Scalar::Int(old), Scalar::Int(since), Scalar::Null, ..], Value::Int(new))
            if *old <= new =>
        {
            *old = new;
            *since = time;
        }
        _ => remember_any(slots, value, time, wrap),
    }
}

#[inline(never)]
fn remember_any(slots: &mut [Scalar], value: Value<'_>, time: i64, wrap: Option<&Number>) {
    let Some(new) = Number::of_value(value) else { return };
    let kind = growth(slots, &new, wrap).map_or(Kind::Plain, |growth| growth.kind);
    let (current, before) = slots[..SLOTS].split_at_mut(2);
    match kind {
        Kind::FallToZero => before.swap_with_slice(current),
        Kind::Plain => before.fill(Scalar::Null),
        Kind::Jitter => return before.fill(Scalar::Null),
    }
    slots[0] = value.into();
    slots[1] = Scalar::Int(time);
}
