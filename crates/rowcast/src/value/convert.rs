//! Gives a raw value a column's type, or says why it cannot have it.

use bumpalo::Bump;

use super::digits::{finite, finite_token, scanned_integer};
use super::{Class, Decimal, DecimalMark, Fault, Raw, Timestamp, Value, calendar};
use crate::json::{self, Json, Kind, Token};

/// Converts a value that is present. Nothing, and `""` outside a text column, is NULL.
#[inline(always)]
pub(crate) fn convert<'a>(raw: Raw<'a>, class: Class, arena: &'a Bump) -> Result<Value<'a>, Fault> {
    if raw.is_blank() {
        let is_text = class == Class::Text && !raw.is_nothing();
        return Ok(if is_text { Value::Text("") } else { Value::Null });
    }
    match class {
        Class::Text => Ok(Value::Text(raw.text(arena))),
        Class::Integer => integer(raw).map(Value::Int),
        Class::Float => float(raw),
        Class::Bool => boolean(raw).map(Value::Bool),
        Class::Uuid => uuid(raw, arena).map(Value::Text),
        Class::Timestamp => timestamp(raw).map(Value::Timestamp),
        Class::Date => timestamp(raw).map(|instant| Value::Date(instant.date())),
        Class::Time => time(raw),
        Class::Null => Ok(Value::Null),
    }
}

/// The same for a text that a locale wrote. With no class, it has the type that `*` gives a CSV cell.
#[inline(never)]
pub(crate) fn convert_cell<'a>(
    raw: Raw<'a>,
    class: Option<Class>,
    mark: DecimalMark,
    arena: &'a Bump,
) -> Result<Value<'a>, Fault> {
    match (class, raw) {
        (None, Raw::Text(cell)) => Ok(mark.typed(cell, arena)),
        (None, _) => Ok(inferred(raw, arena)),
        (Some(Class::Bool), Raw::Text(cell))
            if let flag @ Value::Bool(_) = mark.typed(cell, arena) =>
        {
            Ok(flag)
        }
        (Some(class @ (Class::Integer | Class::Float)), _) => {
            convert(mark.number(raw, arena)?, class, arena)
        }
        (Some(class), _) => convert(raw, class, arena),
    }
}

/// The quick way to a column's type, for the few kinds of value that nearly all of its cells are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    Text,
    Float,
    Integer,
    Bool,
    Timestamp,
    /// A timestamp by `epoch_to_datetime`.
    Epoch,
    None,
}

impl Conversion {
    pub fn to(class: Class, is_epoch: bool) -> Self {
        match (class, is_epoch) {
            (Class::Text, false) => Self::Text,
            (Class::Float, false) => Self::Float,
            (Class::Integer, false) => Self::Integer,
            (Class::Bool, false) => Self::Bool,
            (Class::Timestamp, false) => Self::Timestamp,
            (Class::Timestamp, true) => Self::Epoch,
            _ => Self::None,
        }
    }

    /// Sets `cell` to what [`convert`] gives. It writes in place, because a value that is copied just after
    /// it is made stalls the processor.
    #[inline(always)]
    pub fn apply<'a>(self, token: Token<'a>, cell: &mut Value<'a>) -> Option<()> {
        use Kind::{False, Integer, Plain, Real, True};
        match self {
            Self::Text if token.is_any([Plain, Integer, Real, True, False]) => {
                *cell = Value::Text(Some(token.spelling()).filter(|text| !text.is_empty())?);
            }
            Self::Float if token.is_any([Integer, Real, Plain]) => {
                *cell = Value::Float(finite_token(token)?)
            }
            Self::Integer if token.is_any([Integer]) => *cell = Value::Int(scanned_integer(token)?),
            Self::Bool if token.is_any([True, False]) => *cell = Value::Bool(token.is_any([True])),
            Self::Timestamp | Self::Epoch => {
                *cell = Value::Timestamp(usual_instant(token, self == Self::Epoch)?)
            }
            _ => return None,
        }
        Some(())
    }
}

#[inline(never)]
fn usual_instant(token: Token<'_>, is_epoch: bool) -> Option<Timestamp> {
    let (text, span) = token.place();
    match token.kind() {
        Kind::Plain => Timestamp::read_rfc3339(text.get(span)?)?.ok(),
        // These lengths are epochs of the unit that their size suggests, with no `apply` too.
        Kind::Integer if is_epoch || matches!(span.len(), 10 | 13 | 16 | 19) => {
            whole_epoch(scanned_integer(token)?.try_into().ok()?).ok()
        }
        _ => None,
    }
}

/// A value in the type that it has in the message, as a `*` column holds it.
#[inline(always)]
pub(crate) fn infer<'a>(json: Json<'a>, arena: &'a Bump) -> Value<'a> {
    let mut value = Value::Null;
    match infer_fast(json.token(), &mut value) {
        Some(()) => value,
        None => Value::Text(Raw::of(json, arena).text(arena)),
    }
}

/// Sets `cell` to the same, unless it is a container, has escapes, or is a number that only text can hold.
#[inline(always)]
pub(crate) fn infer_fast<'a>(token: Token<'a>, cell: &mut Value<'a>) -> Option<()> {
    match token.kind() {
        Kind::Null => *cell = Value::Null,
        kind @ (Kind::False | Kind::True) => *cell = Value::Bool(kind == Kind::True),
        Kind::Integer => *cell = Value::Int(scanned_integer(token)?),
        Kind::Real => *cell = Value::Float(finite_token(token)?),
        Kind::Plain => *cell = Value::Text(token.spelling()),
        Kind::Escaped | Kind::List | Kind::Object => return None,
    }
    Some(())
}

/// Makes a number an instant, in the unit that its size suggests. Other values pass.
#[inline]
pub(crate) fn epoch_to_datetime(raw: Raw<'_>) -> Result<Raw<'_>, Fault> {
    if let Raw::Number(text) = raw
        && let Ok(epoch) = text.parse()
    {
        return whole_epoch(epoch).map(Raw::Instant);
    }
    let Some(number) = raw.decimal() else { return Ok(raw) };
    let power = match number.whole_digits() {
        ..=11 => 6,
        12..=14 => 3,
        15..=17 => 0,
        _ => -3,
    };
    Timestamp::from_epoch(number, power).map(Raw::Instant)
}

#[inline]
fn whole_epoch(epoch: u64) -> Result<Timestamp, Fault> {
    let micros = match epoch {
        epoch @ ..100_000_000_000 => epoch * 1_000_000,
        epoch @ 100_000_000_000..100_000_000_000_000 => epoch * 1000,
        epoch @ 100_000_000_000_000..100_000_000_000_000_000 => epoch,
        epoch => epoch / 1000,
    };
    Timestamp::checked(micros.into())
}

fn integer(raw: Raw<'_>) -> Result<i64, Fault> {
    let text = match raw {
        Raw::Bool(flag) => return Ok(flag.into()),
        Raw::Number(text) | Raw::Text(text) => text,
        _ => return Err(Fault::NotInteger),
    };
    text.parse().or_else(|_| {
        let number = Decimal::parse(text).ok_or_else(|| not_a_number(text, Fault::NotInteger))?;
        match number.floor_scaled(0) {
            Some((_, false)) => Err(Fault::Fraction),
            Some((whole, true)) => whole.try_into().map_err(|_| Fault::IntegerRange),
            None => Err(Fault::IntegerRange),
        }
    })
}

#[inline]
fn float(raw: Raw<'_>) -> Result<Value<'static>, Fault> {
    let text = match raw {
        Raw::Bool(flag) => return Ok(Value::Float(f64::from(u8::from(flag)))),
        Raw::Number(text) => text,
        Raw::Text(text) => text.trim_ascii(),
        _ => return Err(Fault::NotNumber),
    };
    // Rust's grammar for a float is ours, with the words for NaN and infinity.
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(Value::Float(number)),
        Ok(_) if Decimal::parse(text).is_some() => Err(Fault::FloatRange),
        Ok(_) => Ok(Value::Null),
        Err(_) => Err(not_a_number(text, Fault::NotNumber)),
    }
}

#[cold]
pub(crate) fn not_a_number(text: &str, otherwise: Fault) -> Fault {
    let has_comma = text.contains(',') && Decimal::parse(&text.replace([',', '.'], "")).is_some();
    if has_comma { Fault::DecimalComma } else { otherwise }
}

fn boolean(raw: Raw<'_>) -> Result<bool, Fault> {
    let is_one_of = |text: &str, words: [&str; 4]| {
        words.iter().any(|w| text.trim_ascii().eq_ignore_ascii_case(w))
    };
    match raw {
        Raw::Bool(flag) => Ok(flag),
        Raw::Number(_) => match integer(raw) {
            Ok(bit @ (0 | 1)) => Ok(bit == 1),
            _ => Err(Fault::NotBool),
        },
        Raw::Text(text) if is_one_of(text, ["true", "1", "yes", "on"]) => Ok(true),
        Raw::Text(text) if is_one_of(text, ["false", "0", "no", "off"]) => Ok(false),
        _ => Err(Fault::NotBool),
    }
}

fn uuid<'a>(raw: Raw<'_>, arena: &'a Bump) -> Result<&'a str, Fault> {
    let (Raw::Text(text) | Raw::Number(text)) = raw else { return Err(Fault::NotUuid) };
    let text = text.trim_ascii();
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let mut digits = bare.chars().filter(|&c| c != '-');
    let mut uuid = bumpalo::collections::String::with_capacity_in(36, arena);
    for place in 0..36 {
        uuid.push(match place {
            8 | 13 | 18 | 23 => '-',
            _ => digits.next().filter(char::is_ascii_hexdigit).ok_or(Fault::NotUuid)?,
        });
    }
    uuid.make_ascii_lowercase();
    if digits.next().is_some() {
        return Err(Fault::NotUuid);
    }
    Ok(uuid.into_bump_str())
}

#[inline]
fn timestamp(raw: Raw<'_>) -> Result<Timestamp, Fault> {
    match raw {
        Raw::Instant(instant) => Ok(instant),
        Raw::Number(text) | Raw::Text(text) => Timestamp::read(text),
        _ => Err(Fault::NotTimestamp),
    }
}

fn time(raw: Raw<'_>) -> Result<Value<'static>, Fault> {
    let alone = if let Raw::Text(text) = raw { calendar::time_of_day(text) } else { None };
    match alone.unwrap_or_else(|| timestamp(raw)) {
        Ok(instant) => Ok(Value::Time(instant.time())),
        Err(Fault::NotTimestamp) => Err(Fault::NotTime),
        Err(fault) => Err(fault),
    }
}

/// The number or boolean that `text` is exactly; else the text.
pub(crate) fn spelled(text: &str) -> Value<'_> {
    let value = match (text, json::is_number(text)) {
        ("true", _) => Some(Value::Bool(true)),
        ("false", _) => Some(Value::Bool(false)),
        (_, Some(Kind::Integer)) => text.parse().ok().map(Value::Int),
        (_, Some(_)) => finite(text).map(Value::Float),
        _ => None,
    };
    value.unwrap_or(Value::Text(text))
}

/// A value in the type that it would have as a key that is not listed.
pub(crate) fn inferred_unlisted<'a>(raw: Raw<'a>, arena: &'a Bump) -> Value<'a> {
    if let Raw::Text(text) = raw { Value::Text(text) } else { inferred(raw, arena) }
}

/// A value in the type that it would have as a listed key.
pub(crate) fn inferred<'a>(raw: Raw<'a>, arena: &'a Bump) -> Value<'a> {
    match raw {
        Raw::Absent | Raw::Null => Value::Null,
        Raw::Instant(instant) => Value::Timestamp(instant),
        other => spelled(other.text(arena)),
    }
}
