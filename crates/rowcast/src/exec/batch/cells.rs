//! The cell of a pick.

use bumpalo::Bump;

use super::picks::{INFERRED, LISTED};
use super::recipe::Step;
use super::rule_of;
use crate::exec::cell::blank_value;
use crate::json::{Document, Kind, Node, unescape};
use crate::plan::{Plain, Policy};
use crate::value::{self, Raw, Timestamp, Value};

pub(super) struct Converter<'a, 'r> {
    pub steps: &'r [Step],
    pub policy: &'a Policy,
    pub received: Timestamp,
    pub arena: &'a Bump,
    /// For each column, its cell where the message has nothing for it.
    pub defaults: &'a [Value<'a>],
}

impl<'a> Converter<'a, '_> {
    /// Sets the cells that a row's picks are for. `None` if a value does not suit its column, or is otherwise
    /// unusual.
    #[inline(never)]
    pub fn fill(
        &self,
        row: &mut [Value<'a>],
        picks: &[[u32; 3]],
        text: &'a str,
        nodes: &[Node],
    ) -> Option<()> {
        let steps = self.steps;
        for &[node, cell, column] in picks {
            let token = nodes[node as usize].token(text);
            let cell = &mut row[cell as usize];
            let usual = match steps.get(column as usize) {
                _ if node == 0 => None,
                Some(Step::Plain(plain)) => plain.conversion.apply(token, cell),
                _ if column == INFERRED || !token.is_any([Kind::Plain]) => {
                    value::infer_fast(token, cell)
                }
                _ => None,
            };
            if usual.is_none() {
                *cell = self.other_cell(text, nodes, node, column)?;
            }
        }
        Some(())
    }

    #[inline(never)]
    fn other_cell(
        &self,
        text: &'a str,
        nodes: &[Node],
        node: u32,
        column: u32,
    ) -> Option<Value<'a>> {
        if node == 0 {
            return Some(self.defaults[column as usize]);
        }
        let arena = self.arena;
        let token = nodes[node as usize].token(text);
        let raw = match token.kind() {
            Kind::Null => Raw::Null,
            Kind::False | Kind::True => Raw::Bool(token.kind() == Kind::True),
            Kind::Integer | Kind::Real => Raw::Number(token.spelling()),
            Kind::Plain => Raw::Text(token.spelling()),
            Kind::Escaped => Raw::Text(unescape(token.spelling(), arena)),
            Kind::List | Kind::Object => {
                let is_text =
                    |step: &Step| matches!(step, Step::Plain(it) if it.class == value::Class::Text);
                self.steps.get(column as usize).is_none_or(is_text).then_some(())?;
                let document = Document::new(text, nodes);
                return Some(Value::Text(arena.alloc_str(document.at(node).compact(arena))));
            }
        };
        match (self.steps.get(column as usize), raw) {
            (Some(Step::Plain(_)), _) if raw.is_blank() => {
                blank_value(raw, rule_of(self.policy, column as usize)?, self.received, arena)
            }
            (Some(&Step::Plain(Plain { class, is_epoch, .. })), _) => {
                let raw = if is_epoch { value::epoch_to_datetime(raw).ok()? } else { raw };
                value::convert(raw, class, arena).ok()
            }
            (_, Raw::Text(text)) if column == LISTED => {
                (!text.starts_with('{')).then(|| value::spelled(text))
            }
            (_, Raw::Text(text) | Raw::Number(text)) => Some(Value::Text(text)),
            _ => None,
        }
    }
}
