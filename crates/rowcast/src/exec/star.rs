//! The cells of a `*` column. Their keys go into the row's signature, which gives their names.

use super::layout::{self, Token};
use super::message::Run;
use super::script::Flow;
use super::tags::Tag;
use crate::code::Code;
use crate::json::{Document, Json, Kind};
use crate::limits;
use crate::plan::{CellRule, Name, OnError, Source, Star};
use crate::reject::Reject;
use crate::text::shorten;
use crate::value::{self, Class, Raw, Value};

impl<'a> Run<'a, '_> {
    pub(super) fn star(&mut self, star: &'a Star, tags: &[Tag<'a>]) -> Result<Flow, Reject> {
        let arena = self.frame.arena;
        self.last_cell = self.cells.len() + limits::ROW_CELLS;
        match star {
            Star::Every { start, listed } => match self.frame.start(*start) {
                Some(object) if object.kind() == Kind::Object => {
                    for (key, value) in object.members() {
                        if self.cells.len() > self.last_cell {
                            break;
                        }
                        layout::sign_key(&mut self.state.signature, key.bytes_with_tail(arena));
                        if listed.iter().any(|listed| listed.as_bytes() == key.bytes(arena)) {
                            self.flatten_listed(value);
                        } else {
                            self.flatten(value);
                        }
                    }
                }
                Some(other) => {
                    self.state.signature.push(Token::Bare as u8);
                    self.push_inferred(other);
                }
                None => {}
            },
            Star::Listed { paths, probe } => {
                let mut is_found = false;
                for (index, path) in paths.iter().enumerate() {
                    let Some(value) = self.frame.json(path) else { continue };
                    is_found = true;
                    self.state.signature.push(Token::Listed as u8);
                    layout::sign_number(&mut self.state.signature, index);
                    let of_message = self.cell_mark;
                    self.cell_mark =
                        if path.lookup().is_some() { self.mark_of_path(path) } else { of_message };
                    self.flatten_listed(value);
                    self.cell_mark = of_message;
                }
                self.state.findings.note(*probe, is_found, paths.iter(), &self.frame);
            }
            Star::Named { name, rule } => {
                if let Flow::SkipRow = self.named(name, rule)? {
                    return Ok(Flow::SkipRow);
                }
            }
            Star::Fields { except } => self.fields(except),
            Star::Tags => {
                for tag in tags {
                    if tag.column.is_empty() {
                        let message =
                            format!("the key \"{}\" gives no column name", shorten(tag.key));
                        let help =
                            "make the column's group in \"re_match\" match at least one character";
                        return Err(Reject::new(Code::MissingValue, message, help));
                    }
                    self.state.signature.push(Token::Tag as u8);
                    layout::sign_text(&mut self.state.signature, tag.column.as_bytes());
                    layout::sign_text(&mut self.state.signature, tag.key.as_bytes());
                    self.flatten(tag.value);
                }
            }
        }
        self.state.signature.push(Token::Close as u8);
        Ok(Flow::Next)
    }

    #[inline(never)]
    fn named(&mut self, name: &'a Name, rule: &'a CellRule) -> Result<Flow, Reject> {
        let found = match &rule.source {
            Source::Bring { bring, probe } => self.probed(bring, *probe),
            Source::Computed(formula) if !formula.is_deferred => self.found(&formula.value),
            _ => Raw::Null,
        };
        if matches!(found, Raw::Absent) {
            return Ok(Flow::Next);
        }
        let text = self.checked_name(name)?;
        if text.is_empty() {
            return self.nameless(name, rule);
        }
        self.state.signature.push(Token::Named as u8);
        layout::sign_text(&mut self.state.signature, text.as_bytes());
        let is_as_found = rule.column_type.is_none()
            && rule.refinement.as_ref().is_none_or(|refinement| refinement.steps.is_empty());
        match found {
            _ if super::computed::is_deferred(rule) => self.defer(rule, 0, true),
            Raw::Nested(json) if is_as_found => self.flatten(json),
            _ => return self.cell_or_skip(rule).map(|value| self.push_or_skip(value)),
        }
        Ok(Flow::Next)
    }

    /// With no name there is no column to be NULL, so any `on_error` but a skip adds nothing.
    #[cold]
    fn nameless(&mut self, name: &'a Name, rule: &CellRule) -> Result<Flow, Reject> {
        if let Some((on_error, probe)) =
            rule.refinement.as_ref().and_then(|refinement| refinement.on_error)
        {
            self.state.findings.count_on_error(probe);
            return Ok(if on_error == OnError::Skip { Flow::SkipRow } else { Flow::Next });
        }
        let message = format!(
            "`{}` gives no column name",
            shorten(name.bring().map_or("", |bring| &bring.text))
        );
        Err(Reject::new(
            Code::MissingValue,
            message,
            "give \"name\" a fallback: {\"bring\": …, \"default\": \"unnamed\"}",
        ))
    }

    fn fields(&mut self, except: &[String]) {
        let arena = self.frame.arena;
        for &(key, json) in
            self.frame.reading.map_or(&[][..], |reading| reading.sorted_members(arena))
        {
            if json.is(Kind::Null) || except.iter().any(|name| name == key) {
                continue;
            }
            self.state.signature.push(Token::Field as u8);
            layout::sign_text(&mut self.state.signature, key.as_bytes());
            let (value, spelling) = match Raw::of(json, arena) {
                raw @ Raw::Number(text) => (
                    value::convert(raw, Class::Float, arena).unwrap_or(Value::Text(text)),
                    Value::Text(text),
                ),
                _ => (value::infer(json, arena), Value::Null),
            };
            self.push(value);
            self.push(spelling);
        }
    }

    #[inline(always)]
    fn flatten(&mut self, json: Json<'a>) {
        if json.is(Kind::Object) {
            self.flatten_object(json);
        } else {
            self.push_inferred(json);
        }
    }

    #[inline(always)]
    fn push_inferred(&mut self, json: Json<'a>) {
        let arena = self.frame.arena;
        if self.cell_mark.is_none()
            && self.push_with(|cell| value::infer_fast(json.token(), cell)).is_some()
        {
            return;
        }
        self.push(match (value::infer(json, arena), self.cell_mark) {
            (Value::Text(cell), Some(mark)) => mark.typed(cell, arena),
            (value, _) => value,
        });
    }

    fn flatten_object(&mut self, object: Json<'a>) {
        self.state.signature.push(Token::Open as u8);
        for (key, value) in object.members() {
            if self.cells.len() > self.last_cell {
                break;
            }
            layout::sign_key(&mut self.state.signature, key.bytes_with_tail(self.frame.arena));
            self.flatten(value);
        }
        self.state.signature.push(Token::Close as u8);
    }

    /// A listed key's string may hold a number, a boolean or an object.
    fn flatten_listed(&mut self, json: Json<'a>) {
        let arena = self.frame.arena;
        if !json.is_string() {
            return self.flatten(json);
        }
        let text = json.text(arena);
        let is_braced = text.starts_with('{') && text.ends_with('}');
        if is_braced && let Some(object) = Document::embedded(text, arena) {
            self.flatten_object(object);
        } else if self.cell_mark.is_some() {
            self.push_inferred(json);
        } else {
            self.push(value::spelled(text));
        }
    }
}
