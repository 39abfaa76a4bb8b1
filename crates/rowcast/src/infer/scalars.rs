//! The types that keep all of a path's values unchanged in meaning.

use std::collections::BTreeSet;

use crate::json::{Json, Kind, is_number};
use crate::schema::{Class, destination};
use crate::value::{Decimal, Raw, convert};
use crate::{Timestamp, Value};
use bumpalo::Bump;

use super::{names, times};

/// A key with more values than this is no key to route by.
const MAX_ROUTING_NAMES: usize = 50;
/// A float holds every integer up to this.
const EXACT_IN_FLOAT: u64 = 1 << 53;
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

    /// What follows the bring of such a column, each after a comma.
    pub fn attributes(self, may_be_absent: bool) -> String {
        let apply = if self == Type::Epoch { r#", "apply": "epoch_to_datetime""# } else { "" };
        format!("{apply}{}", if may_be_absent { r#", "optional": true"# } else { "" })
    }

    /// Whether a column of it takes a value, and keeps all that it says. `text` is that of a string.
    fn suits<'a>(self, json: Json<'a>, text: Option<&str>, arena: &'a Bump) -> bool {
        let number = match (text, json.kind()) {
            (Some(text), _) => is_number(text),
            (None, kind @ (Kind::Integer | Kind::Real)) => Some(kind),
            (None, _) => None,
        };
        let value = |class| converted(json, class, arena);
        let is_calendar = |is_shaped: fn(&str) -> bool| {
            text.is_some_and(|text| text.parse::<f64>().is_err() && is_shaped(text.trim()))
        };
        match self {
            Type::Bool => {
                matches!(json.kind(), Kind::True | Kind::False)
                    || matches!(text, Some("true" | "false"))
            }
            Type::Date => is_calendar(|text| text.len() <= 10) && times::of(json, arena).is_some(),
            Type::Timestamp => is_calendar(|_| true) && times::of(json, arena).is_some(),
            Type::Time => {
                is_calendar(|text| {
                    text.split(':').count() == 3 && text.find(':') == Some(2) && text.len() <= 15
                }) && value(Class::Time).is_some()
            }
            Type::Epoch => times::of(json, arena).is_some(),
            Type::Int => number == Some(Kind::Integer) && value(Class::Integer).is_some(),
            Type::Float if number == Some(Kind::Integer) => {
                let Some(Value::Int(whole)) = value(Class::Integer) else { return false };
                whole.unsigned_abs() <= EXACT_IN_FLOAT
            }
            Type::Float => number.is_some() && is_exact_in_float(text.unwrap_or(json.spelling())),
            Type::Text => true,
        }
    }
}

/// Whether the nearest float has all of a number's digits.
fn is_exact_in_float(number: &str) -> bool {
    let Some((exact, float)) = Decimal::parse(number).zip(number.parse::<f64>().ok()) else {
        return false;
    };
    let (digits, _) = exact.leading_digits(400);
    let decimals = digits.trim_start_matches('-').trim_end_matches('0').len().saturating_sub(1);
    Decimal::parse(&format!("{float:.decimals$e}")).is_some_and(|near| near.compare(exact).is_eq())
}

#[derive(Default)]
pub(super) struct Scalars {
    /// A bit for each type that some value does not suit.
    unsuited: u8,
    has_value: bool,
    has_string: bool,
    /// Some value would be a time only if it is meant as one.
    has_doubtful_time: bool,
    /// Some such value is near no time of its message.
    has_lone_time: bool,
    /// Its strings, while all can name a table and they are few.
    names: BTreeSet<String>,
    is_nameless: bool,
    /// What the first value that looks like a file needs: its `apply` and its extension.
    blob: Option<(&'static str, &'static str)>,
}

impl Scalars {
    /// `times` are those that its message is sure to have.
    pub fn add<'a>(&mut self, json: Json<'a>, times: &[Timestamp], arena: &'a Bump) {
        let text = json.is_string().then(|| json.text(arena));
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
        if (self.allows(Type::Epoch) || self.allows(Type::Time))
            && !text.is_some_and(times::is_unmistakable)
        {
            self.has_doubtful_time = true;
            self.has_lone_time |=
                !times::of(json, arena).is_some_and(|time| times::is_near(time, times));
        }
        self.blob = self.blob.or_else(|| text.map_or_else(|| pixels(json), base64));
    }

    fn allows(&self, candidate: Type) -> bool {
        self.unsuited & 1 << candidate as u8 == 0
    }

    /// Those that take all of its values, in order of preference.
    fn candidates(&self) -> impl Iterator<Item = Type> {
        Type::ALL.into_iter().filter(|&candidate| self.has_value && self.allows(candidate))
    }

    /// The type that changes no value. Quotes may hold an id or a version, so a string stays one unless it is
    /// a time.
    pub fn best_type(&self, key: &str) -> Type {
        let is_time = !self.has_doubtful_time
            || names::is_time(key)
            || !self.has_lone_time && !names::is_label(key) && !names::is_amount(key);
        let is_meant = |candidate: &Type| match candidate {
            Type::Bool | Type::Int | Type::Float => !self.has_string,
            _ => is_time,
        };
        self.candidates().find(is_meant).unwrap_or(Type::Text)
    }

    /// Another type that its values may be meant to have.
    pub fn other_type(&self, key: &str) -> Option<Type> {
        let best = self.best_type(key);
        let is_likely =
            |other: &Type| !matches!(other, Type::Int | Type::Float) || !names::is_label(key);
        self.candidates().take_while(|&other| other != best).find(is_likely)
    }

    /// A measurement that was whole in a few samples will have a fraction soon.
    pub fn widened(&self, guessed: Type, key: &str) -> Type {
        let is_measured = guessed == Type::Int && !names::is_label(key) && !names::is_count(key);
        if is_measured && self.allows(Type::Float) { Type::Float } else { guessed }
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

/// What a value is in a column of this class. `None` where it would be rejected.
fn converted<'a>(json: Json<'a>, class: Class, arena: &'a Bump) -> Option<Value<'a>> {
    convert(Raw::of(json, arena), class, arena).ok()
}
