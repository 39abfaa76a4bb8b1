//! What a window has gathered of one column.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::plan::Reducer;
use crate::value::arithmetic::Number;
use crate::value::scalar::Scalar;
use crate::value::short::Short;
use crate::value::{Class, Raw, Timestamp, Value};

/// Stores keep these, so a field may be added but not changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Total {
    count: i64,
    #[serde(with = "decimal", skip_serializing_if = "Number::is_zero")]
    sum: Number,
    #[serde(skip_serializing_if = "Scalar::is_null")]
    min: Scalar,
    #[serde(skip_serializing_if = "Scalar::is_null")]
    max: Scalar,
    /// The first and the last value, each after its time in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    ends: Option<Box<[(i64, Scalar); 2]>>,
}

mod decimal {
    use serde::de::Error;

    use super::*;

    pub fn serialize<S: serde::Serializer>(
        number: &Number,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&number.text())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Number, D::Error> {
        Number::of(Raw::Text(&String::deserialize(deserializer)?))
            .map_err(|_| Error::custom("a sum is no number"))
    }
}

impl Total {
    #[inline(always)]
    pub fn add(&mut self, value: Value<'_>, time: i64, reducers: &[Reducer]) {
        if matches!(value, Value::Null) {
            return;
        }
        self.count += 1;
        let mut is_summed = false;
        for reducer in reducers {
            match reducer {
                Reducer::Count => {}
                Reducer::Avg | Reducer::Sum => is_summed = true,
                Reducer::Min => keep_extreme(&mut self.min, value, Ordering::Greater),
                Reducer::Max => keep_extreme(&mut self.max, value, Ordering::Less),
                Reducer::First | Reducer::Last => match &mut self.ends {
                    None => {
                        self.ends = Some(Box::new([(time, value.into()), (time, value.into())]))
                    }
                    Some(ends) if time < ends[0].0 => ends[0] = (time, value.into()),
                    Some(ends) if time >= ends[1].0 => ends[1] = (time, value.into()),
                    Some(_) => {}
                },
            }
        }
        if !is_summed {
            return;
        }
        let short = match value {
            Value::Float(float) => Short::of_float(float),
            Value::Int(integer) => Short::new(integer.into(), 0),
            _ => None,
        };
        // In its place, since a copy of a number costs more than the sum.
        if let (Number::Short(sum), Some(short)) = (&mut self.sum, short)
            && let Some((a, b, scale)) = sum.aligned(short)
            && let Some(total) = a.checked_add(b).and_then(|digits| Short::new(digits, scale))
        {
            *sum = total;
        } else if let Some(number) = Number::of_value(value) {
            self.sum = self.sum.plus(&number);
        }
    }

    /// The value of a reducer, and for a first or a last one its time. `None` for a sum that its column
    /// cannot hold.
    pub fn reduced(
        &self,
        reducer: Reducer,
        class: Class,
    ) -> Option<(Value<'_>, Option<Value<'static>>)> {
        let float =
            |number: &Number| Some(number.to_float()).filter(|it| it.is_finite()).map(Value::Float);
        let end = |place: usize| match &self.ends {
            Some(ends) => (
                ends[place].1.value(),
                Some(Value::Timestamp(Timestamp::from_micros(ends[place].0))),
            ),
            None => (Value::Null, Some(Value::Null)),
        };
        let value = match reducer {
            Reducer::First => return Some(end(0)),
            Reducer::Last => return Some(end(1)),
            Reducer::Count => Value::Int(self.count),
            _ if self.count == 0 => Value::Null,
            Reducer::Avg => float(&self.sum.over(&self.count.into()))?,
            Reducer::Sum if class == Class::Float => float(&self.sum)?,
            Reducer::Sum => Value::Int(self.sum.to_integer()?.try_into().ok()?),
            Reducer::Min => self.min.value(),
            Reducer::Max => self.max.value(),
        };
        Some((value, None))
    }
}

/// A value takes the place of one that stands to it in this order.
#[inline(always)]
fn keep_extreme(extreme: &mut Scalar, value: Value<'_>, beaten: Ordering) {
    if let (Scalar::Float(old), Value::Float(new)) = (&mut *extreme, value) {
        *old = if (*old).partial_cmp(&new) == Some(beaten) { new } else { *old };
    } else if extreme.is_null() || extreme.compare(value) == Some(beaten) {
        *extreme = value.into();
    }
}
