//! What a column does to its value beyond giving it a type.

use regex::Regex;

use super::{Bring, Constant, Hop};
use crate::value::arithmetic::Number;
use crate::value::clock::Clock;
use crate::value::unpack::Unpack;
use crate::value::{DecimalMark, Raw};

#[derive(Debug, Default)]
pub(crate) struct Refinement {
    pub null_if: Vec<Literal>,
    pub steps: Vec<Step>,
    /// That which the column or its policy states.
    pub decimal: Option<DecimalMark>,
    pub clock: Option<Clock>,
    pub add: Option<Addition>,
    pub min: Option<Constant>,
    pub max: Option<Constant>,
    /// With the probe that counts its uses. `None` rejects.
    pub on_error: Option<(OnError, u32)>,
    /// For people.
    pub text: String,
}

impl Refinement {
    /// Whether a value that suits its column is stored as it is.
    pub fn preserves_valid_values(&self) -> bool {
        self.leaves_numbers() && self.decimal != Some(DecimalMark::Comma)
    }

    /// The same for a number that is no text.
    #[inline]
    pub fn leaves_numbers(&self) -> bool {
        self.steps.is_empty() && self.clock.is_none() && self.has_no_more()
    }

    pub fn has_only_steps_and_clock(&self) -> bool {
        self.decimal.is_none() && self.has_no_more()
    }

    /// Whether it has nothing but any steps, clock and decimal mark.
    fn has_no_more(&self) -> bool {
        self.null_if.is_empty() && self.add.is_none() && self.min.is_none() && self.max.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnError {
    Null,
    Default,
    Skip,
}

/// A value that a policy writes.
#[derive(Debug)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
}

impl Literal {
    pub fn raw(&self) -> Raw<'_> {
        match self {
            Self::Null => Raw::Null,
            Self::Bool(flag) => Raw::Bool(*flag),
            Self::Number(text) => Raw::Number(text),
            Self::Text(text) => Raw::Text(text),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Step {
    EpochToDatetime,
    JsonDump,
    Scale(Number),
    Divide(Number),
    Offset(Number),
    /// To this many decimals.
    Round(i64),
    Truncate,
    /// Joins the two halves in which JavaScript keeps an integer of 64 bits.
    Long,
    Bit(u32),
    Signed(u32),
    Map(foldhash::HashMap<String, Literal>, Option<Literal>),
    Json(Vec<Hop>),
    Regex(Regex),
    Lower,
    Upper,
    Trim,
    Base64,
    Radix(u32),
    Unpack(Unpack),
}

impl Step {
    pub fn takes_number(&self) -> bool {
        use Step::*;
        matches!(self, Scale(_) | Divide(_) | Offset(_) | Round(_) | Truncate | Bit(_) | Signed(_))
    }
}

/// A duration that is added to an instant: the product of the factors, in a unit.
#[derive(Debug)]
pub(crate) struct Addition {
    /// Each with its probe, unless it is a number.
    pub factors: Vec<(Bring, Option<u32>)>,
    /// The unit is ten to this power of microseconds.
    pub power: i64,
}

/// A name that is brought, and then changed.
#[derive(Debug)]
pub(crate) struct Derived {
    pub bring: Bring,
    pub steps: Vec<Step>,
    pub default: Option<String>,
}
