//! The types that keep all of a path's values unchanged in meaning.

use std::collections::BTreeSet;

use crate::Value;
use crate::json::{Json, Kind, is_number};
use crate::schema::{Class, destination};
use crate::value::{Raw, convert, epoch_to_datetime};
use bumpalo::Bump;

use super::names;

/// A key with more values than this is no key to route by.
const MAX_ROUTING_NAMES: usize = 50;
/// A float holds every integer up to this.
const EXACT_IN_FLOAT: u64 = 1 << 53;
/// The years 2000 to 2099, in microseconds.
const PLAUSIBLE: std::ops::Range<i64> = 946_684_800_000_000..4_102_444_800_000_000;
const SHORTEST_FILE: usize = 128;

/// In order of preference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Bool,
    Date,
    Timestamp,
    Time,
    Epoch,
    Int,
    Float,
    Text,
}

impl Type {
    const ALL: [Type; 7] =
        [Type::Bool, Type::Date, Type::Timestamp, Type::Time, Type::Epoch, Type::Int, Type::Float];

    pub fn name(self) -> &'static str {
        ["bool", "date", "timestamp", "time", "timestamp", "int", "float", "varchar"][self as usize]
    }

    pub fn is_instant(self) -> bool {
        matches!(self, Type::Timestamp | Type::Epoch)
    }

    /// Stricter than a column is: `"007"` would convert to an int, and `1` to a bool.
    fn suits<'a>(self, json: Json<'a>, text: Option<&str>, arena: &'a Bump) -> bool {
        let number = match (text, json.kind()) {
            (Some(text), _) => is_number(text),
            (None, kind @ (Kind::Integer | Kind::Real)) => Some(kind),
            (None, _) => None,
        };
        let value = |class| converted(json, class, self == Type::Epoch, arena);
        let is_calendar = |is_shaped: fn(&str) -> bool| {
            text.is_some_and(|text| text.parse::<f64>().is_err() && is_shaped(text.trim()))
        };
        match self {
            Type::Bool => {
                matches!(json.kind(), Kind::True | Kind::False)
                    || matches!(text, Some("true" | "false"))
            }
            Type::Date => {
                is_calendar(|text| text.len() == 10 && !text.starts_with('\''))
                    && value(Class::Date).is_some()
            }
            Type::Timestamp => {
                is_calendar(|text| text.parse::<f64>().is_err())
                    && value(Class::Timestamp).is_some()
            }
            Type::Time => {
                is_calendar(|text| text.split(':').count() == 3 && text.find(':') == Some(2))
                    && value(Class::Time).is_some()
            }
            Type::Epoch if number.is_none() => Type::Timestamp.suits(json, text, arena),
            Type::Epoch => {
                let Some(Value::Timestamp(at)) = value(Class::Timestamp) else { return false };
                PLAUSIBLE.contains(&at.as_micros())
            }
            Type::Int => number == Some(Kind::Integer) && value(Class::Integer).is_some(),
            Type::Float if number == Some(Kind::Integer) => {
                let Some(Value::Int(whole)) = value(Class::Integer) else { return false };
                whole.unsigned_abs() <= EXACT_IN_FLOAT
            }
            // `12e3` in quotes is more likely hex.
            Type::Float => {
                number.is_some()
                    && text.is_none_or(|text| text.contains(['.', '+', '-']))
                    && value(Class::Float).is_some()
            }
            Type::Text => true,
        }
    }
}

#[derive(Default)]
pub(super) struct Scalars {
    /// A bit for each type that some value does not suit.
    unsuited: u8,
    has_value: bool,
    has_string: bool,
    /// Some epoch is as short as an ordinary count could be.
    has_short_number: bool,
    /// Its strings, while all can name a table and they are few.
    names: BTreeSet<String>,
    is_nameless: bool,
    /// What the first value that looks like a file needs: its `apply` and its extension.
    blob: Option<(&'static str, &'static str)>,
}

impl Scalars {
    pub fn add<'a>(&mut self, json: Json<'a>, arena: &'a Bump) {
        let text = matches!(json.kind(), Kind::Plain | Kind::Escaped).then(|| json.text(arena));
        if !self.is_nameless && !text.is_some_and(|text| self.names.contains(text)) {
            if let Some(name) = text
                && self.names.len() < MAX_ROUTING_NAMES
                && name.len() <= 64
                && destination(name).is_ok()
            {
                self.names.insert(name.to_owned());
            } else {
                self.is_nameless = true;
                self.names.clear();
            }
        }
        if json.kind() == Kind::Null || text == Some("") {
            return;
        }
        for candidate in Type::ALL {
            if self.allows(candidate) && !candidate.suits(json, text, arena) {
                self.unsuited |= 1 << candidate as u8;
            }
        }
        self.has_value = true;
        self.has_string |= text.is_some();
        self.has_short_number |= self.allows(Type::Epoch)
            && json.spelling().bytes().take_while(u8::is_ascii_digit).count() < 13;
        self.blob = self.blob.or_else(|| text.map_or_else(|| pixels(json), base64));
    }

    fn allows(&self, candidate: Type) -> bool {
        self.unsuited & 1 << candidate as u8 == 0
    }

    pub fn best_type(&self, key: &str) -> Type {
        let is_meant = |candidate: &Type| match candidate {
            Type::Epoch => {
                names::is_time(key)
                    || !self.has_short_number && !names::is_label(key) && !names::is_amount(key)
            }
            Type::Int | Type::Float => !(self.has_string && names::is_label(key)),
            _ => true,
        };
        Type::ALL
            .into_iter()
            .filter(|&candidate| self.has_value && self.allows(candidate))
            .find(is_meant)
            .unwrap_or(Type::Text)
    }

    pub fn few_names(&self) -> Option<&BTreeSet<String>> {
        Some(&self.names).filter(|names| names.len() > 1)
    }

    pub fn blob(&self) -> Option<(&'static str, &'static str)> {
        self.blob
    }
}

fn base64(text: &str) -> Option<(&'static str, &'static str)> {
    let data = match text.split_once(";base64,") {
        Some((_, data)) if text.starts_with("data:") => data,
        _ => text,
    };
    let starts = [("/9j/", "jpeg"), ("iVBORw0KGgo", "png"), ("R0lGOD", "gif"), ("JVBERi", "pdf")];
    let known = starts
        .into_iter()
        .find(|(start, _)| data.starts_with(start))
        .map(|(_, extension)| extension);
    let is_symbol = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(&byte);
    let is_file = (known.is_some() || data.len() >= SHORTEST_FILE)
        && data.bytes().all(is_symbol)
        && !data.bytes().all(|b| b.is_ascii_hexdigit());
    is_file.then(|| ("base64decoding", known.unwrap_or("bin")))
}

fn pixels(json: Json<'_>) -> Option<(&'static str, &'static str)> {
    let is_side = |list: Json<'_>| list.elements().nth(7).is_some();
    let first_row = json.elements().next().filter(|&row| is_side(json) && is_side(row))?;
    let first = first_row.elements().next()?;
    (first.elements().next().unwrap_or(first).kind() == Kind::Integer).then_some(("opencv", "png"))
}

/// What a value is in a column of this class; with `as_epoch`, under `epoch_to_datetime`. `None`
/// where it would be rejected.
fn converted<'a>(
    json: Json<'a>,
    class: Class,
    as_epoch: bool,
    arena: &'a Bump,
) -> Option<Value<'a>> {
    let raw = Raw::of(json, arena);
    let raw = if as_epoch { epoch_to_datetime(raw).ok()? } else { raw };
    convert(raw, class, arena).ok()
}
