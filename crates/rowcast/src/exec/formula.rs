//! The dialects' functions, and a blueprint's reading.

use bumpalo::Bump;

use super::message::Run;
use crate::code::Code;
use crate::diagnostic::Diagnostic;
use crate::json::{Document, Json, Kind, write_string};
use crate::plan::{Blueprint, CellRule, Expr, Formula, Function};
use crate::reject::Reject;
use crate::value::token::{self, Token};
use crate::value::{self, Class, JsonType, Raw, Value, name};

impl<'a> Run<'a, '_> {
    #[inline(never)]
    pub(super) fn projected(
        &mut self,
        formula: &'a Formula,
        fit: Option<&'a Function>,
        rule: &CellRule,
    ) -> Value<'a> {
        let class = rule.column_type.map_or(Class::Text, |declared| declared.class);
        let found = self.found(&formula.value);
        let fitted = if let Some(function) = fit { self.project(function, found) } else { found };
        let value = value::convert(fitted, class, self.frame.arena).unwrap_or(Value::Null);
        if let Some(probe) = formula.probe {
            self.state.findings.note(
                probe,
                !matches!(found, Raw::Absent),
                formula.summary.paths(),
                &self.frame,
            );
            if value == Value::Null && !found.is_nothing() {
                self.state.findings.count_on_error(probe);
            }
        }
        value
    }

    /// The value of an expression; null if it fails.
    #[inline(always)]
    pub(super) fn found(&self, expr: &'a Expr) -> Raw<'a> {
        self.raw_value(expr).unwrap_or(Raw::Null)
    }

    /// The same, or `None` if it fails. What only passes values on needs no operands.
    #[inline(always)]
    fn raw_value(&self, expr: &'a Expr) -> Option<Raw<'a>> {
        match expr {
            Expr::Bring(bring) => Some(self.frame.bring(bring)),
            _ => self.raw_compound(expr),
        }
    }

    fn raw_compound(&self, expr: &'a Expr) -> Option<Raw<'a>> {
        match expr {
            Expr::Text(text, None) => Some(Raw::Text(text)),
            Expr::Call(Function::Coalesce, all) => {
                let mut first = Raw::Absent;
                for expr in all {
                    match self.raw_value(expr)? {
                        Raw::Absent => {}
                        Raw::Null => first = Raw::Null,
                        raw => return Some(raw),
                    }
                }
                Some(first)
            }
            Expr::Call(function, all) if function.is_projection() => {
                Some(self.project(function, self.raw_value(&all[0])?))
            }
            _ => self.value(expr).ok().map(|value| self.raw(&value)),
        }
    }

    pub(super) fn project(&self, function: &'a Function, raw: Raw<'a>) -> Raw<'a> {
        let arena = self.frame.arena;
        let only_if = |holds: bool| if holds { raw } else { Raw::Null };
        let number =
            |number: Option<i64>| number.map_or(Raw::Null, |n| Raw::Number(self.frame.digits(n)));
        match (function, raw) {
            (Function::TokenName, _) => Raw::Text(Token::of(raw).name()),
            (_, Raw::Absent | Raw::Null) => raw,
            (Function::Only(wanted), _) => only_if(JsonType::of(raw) == Some(*wanted)),
            (Function::OnlyToken(wanted), _) => only_if(Token::of(raw) == *wanted),
            (Function::Filled, _) => only_if(!raw.is_blank()),
            (Function::SortedText | Function::SortedJson, Raw::Nested(json)) => {
                Raw::Text(json.sorted(arena))
            }
            (Function::Json | Function::SortedJson, Raw::Text(text)) => {
                let mut quoted = Vec::new();
                write_string(&mut quoted, text);
                Raw::Text(arena.alloc_str(&String::from_utf8_lossy(&quoted)))
            }
            (Function::Text | Function::SortedText | Function::Json | Function::SortedJson, _) => {
                Raw::Text(raw.text(arena))
            }
            (Function::Long, Raw::Number(text)) => number(token::long(text)),
            (Function::Millis, Raw::Instant(at)) => number(Some(at.as_micros().div_euclid(1000))),
            (Function::Long | Function::Millis, _) => Raw::Null,
            (Function::Instant, _) => match value::convert(raw, Class::Timestamp, arena) {
                Ok(Value::Timestamp(instant)) => Raw::Instant(instant),
                _ => Raw::Null,
            },
            (Function::Md5, _) => {
                Raw::Text(arena.alloc_str(&name::md5_hex(raw.text(arena).as_bytes())))
            }
            (Function::Lookup(entries), _) => {
                entries.get(raw.text(arena)).map_or(raw, |entry| Raw::Text(entry))
            }
            (
                Function::Math(_)
                | Function::Aggregate(_)
                | Function::String(_)
                | Function::Coalesce
                | Function::FloorTime(_),
                _,
            ) => raw,
        }
    }

    pub(super) fn built(
        &mut self,
        blueprint: &'a Blueprint,
        policy: &str,
    ) -> Result<Option<Json<'a>>, Reject> {
        let arena = self.frame.arena;
        if let Some(path) = &blueprint.whole {
            let reading = self.frame.json(path);
            let is_there = |key: &&&str| reading.is_some_and(|json| json.get(key, arena).is_some());
            for key in blueprint.shadowed.iter().filter(is_there) {
                let message =
                    format!("`{}.{key}` is not stored, because `{key}` is built in", path.text);
                let mut warning = Diagnostic::warning(Code::NameCollision, message)
                    .with_help("to keep it, map it to another name in a blueprint");
                warning.policy = Some(policy.to_owned());
                warning.field = Some((*key).to_owned());
                self.state.warnings.push(warning);
            }
            return Ok(reading);
        }
        let keyed = blueprint.by_key.get(self.found(&blueprint.key).text(arena));
        let mut object = Draft::Object(Vec::new());
        for transfer in blueprint.always.iter().chain(keyed.into_iter().flatten()) {
            if let Some(json) = self.frame.json(&transfer.from).filter(|json| !json.is(Kind::Null))
            {
                object.put(&transfer.to, json, arena);
            }
        }
        object.scanned(arena).map(Some)
    }
}

/// A JSON value that is being put together from parts of messages.
pub(super) enum Draft<'a> {
    Part(Json<'a>),
    Object(Vec<(&'a str, Draft<'a>)>),
}

impl<'a> Draft<'a> {
    /// What is on the way and is no object is written over.
    fn put(&mut self, keys: &'a [String], json: Json<'a>, arena: &'a Bump) {
        let Some((key, rest)) = keys.split_first() else {
            *self = Self::Part(json);
            return;
        };
        if let Self::Part(old) = *self {
            let members = old.distinct_members(arena).iter();
            *self = Self::Object(members.map(|&(key, value)| (key, Self::Part(value))).collect());
        }
        if let Self::Object(members) = self {
            let place = members.iter().position(|(name, _)| name == key).unwrap_or(members.len());
            if place == members.len() {
                members.push((key, Self::Object(Vec::new())));
            }
            members[place].1.put(rest, json, arena);
        }
    }

    fn write(&self, out: &mut Vec<u8>, arena: &'a Bump) {
        match self {
            Self::Part(json) => out.extend_from_slice(json.compact(arena).as_bytes()),
            Self::Object(members) => {
                out.push(b'{');
                for (n, (key, value)) in members.iter().enumerate() {
                    if out.len() > crate::limits::JOINED_BYTES {
                        return;
                    }
                    if n > 0 {
                        out.push(b',');
                    }
                    write_string(out, key);
                    out.push(b':');
                    value.write(out, arena);
                }
                out.push(b'}');
            }
        }
    }

    fn scanned(&self, arena: &'a Bump) -> Result<Json<'a>, Reject> {
        let mut text = Vec::new();
        self.write(&mut text, arena);
        Document::embedded(arena.alloc_str(&String::from_utf8_lossy(&text)), arena).ok_or_else(|| {
            let message = "what the policy builds of this message is over 256 MiB, or more than 128 levels deep";
            Reject::new(Code::TooLarge, message, "copy less of the message, or to shorter paths")
        })
    }
}
