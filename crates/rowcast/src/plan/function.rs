//! What an expression can call.

use std::ops::RangeInclusive;

use crate::value::JsonType;
use crate::value::period::Period;
use crate::value::token::Token;

#[derive(Clone, Debug)]
pub(crate) enum Function {
    Math(Math),
    Aggregate(Summary),
    String(TextFunction),
    Coalesce,
    FloorTime(Period),
    /// The rest are the dialects', and never fail. But for `TokenName`, they leave absent and null alone.
    ///
    /// A value of another type is null.
    Only(JsonType),
    OnlyToken(Token),
    TokenName,
    /// `""` is null.
    Filled,
    /// As a text column holds it.
    Text,
    /// Likewise, with the keys of objects sorted.
    SortedText,
    /// Compact JSON, in which a string keeps its quotes.
    Json,
    SortedJson,
    /// A number cut toward zero. A float saturates, and an unsigned integer wraps.
    Long,
    /// The instant that it spells.
    Instant,
    /// An instant in milliseconds since 1970.
    Millis,
    Md5,
    /// The entry for its text, if there is one.
    Lookup(foldhash::HashMap<String, String>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Math {
    Abs,
    Round,
    Floor,
    Ceil,
    Pow,
    Atan2,
    Bits,
    /// One that only floats have.
    Real(fn(f64) -> f64),
}

/// A function of several values, or of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Summary {
    Min,
    Max,
    Sum,
    Avg,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TextFunction {
    Length,
    Concat,
    Lower,
    Upper,
    Trim,
    Replace,
    Substr,
    Split,
}

impl Function {
    /// Each that a policy can name, with how it is called, and how many arguments that takes.
    pub const NAMED: [(&str, Self, RangeInclusive<usize>); 26] = {
        use {Math::*, Summary::*, TextFunction::*};
        const MANY: RangeInclusive<usize> = 1..=usize::MAX;
        [
            ("abs(x)", Self::Math(Abs), 1..=1),
            ("round(x[, places])", Self::Math(Round), 1..=2),
            ("floor(x)", Self::Math(Floor), 1..=1),
            ("ceil(x)", Self::Math(Ceil), 1..=1),
            ("sqrt(x)", Self::Math(Real(f64::sqrt)), 1..=1),
            ("pow(x, exponent)", Self::Math(Pow), 2..=2),
            ("exp(x)", Self::Math(Real(f64::exp)), 1..=1),
            ("ln(x)", Self::Math(Real(f64::ln)), 1..=1),
            ("log10(x)", Self::Math(Real(f64::log10)), 1..=1),
            ("sin(x)", Self::Math(Real(f64::sin)), 1..=1),
            ("cos(x)", Self::Math(Real(f64::cos)), 1..=1),
            ("atan2(y, x)", Self::Math(Atan2), 2..=2),
            ("bits(x, lowest, count)", Self::Math(Bits), 3..=3),
            ("min(a, b, …)", Self::Aggregate(Min), MANY),
            ("max(a, b, …)", Self::Aggregate(Max), MANY),
            ("sum(a, b, …)", Self::Aggregate(Sum), MANY),
            ("avg(a, b, …)", Self::Aggregate(Avg), MANY),
            ("length(x)", Self::String(Length), 1..=1),
            ("concat(a, b, …)", Self::String(Concat), MANY),
            ("lower(text)", Self::String(Lower), 1..=1),
            ("upper(text)", Self::String(Upper), 1..=1),
            ("trim(text)", Self::String(Trim), 1..=1),
            ("replace(text, old, new)", Self::String(Replace), 3..=3),
            ("substr(text, start[, count])", Self::String(Substr), 2..=3),
            ("split(text, separator, index)", Self::String(Split), 3..=3),
            ("coalesce(a, b, …)", Self::Coalesce, MANY),
        ]
    };
}

impl Function {
    /// Whether it is a dialect's, which takes one value as it is found and cannot fail.
    #[inline(always)]
    pub fn is_projection(&self) -> bool {
        !matches!(
            self,
            Self::Math(_)
                | Self::Aggregate(_)
                | Self::String(_)
                | Self::Coalesce
                | Self::FloorTime(_)
        )
    }
}
