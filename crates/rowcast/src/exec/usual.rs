//! The cells of values that are brought and suit their columns, made in place.
//!
//! Each function adds nothing and gives `None` for any other value, and the whole way is then taken.

use super::cell::blank_value;
use super::message::Run;
use crate::json::{Json, Kind};
use crate::plan::{Bring, CellRule, Column, Gives, Plain, Shortcut, Source, Step, Way};
use crate::value::short::Short;
use crate::value::{Conversion, Raw, Timestamp, Value};

impl<'a> Run<'a, '_> {
    /// Adds the cell that `make` sets.
    #[inline(always)]
    pub(super) fn push_with(
        &mut self,
        make: impl FnOnce(&mut Value<'a>) -> Option<()>,
    ) -> Option<()> {
        self.cells.push(Value::Null);
        let cell = self.cells.last_mut()?;
        let made = make(cell);
        match (made, cell) {
            (None, _) => _ = self.cells.pop(),
            (_, Value::Text(text)) => self.state.text_bytes += text.len(),
            _ => {}
        }
        made
    }

    /// For a column that is one typed path.
    #[inline(always)]
    pub(super) fn push_plain(&mut self, plain: Option<Plain>) -> Option<()> {
        let Plain { slot, conversion, probe, .. } = plain?;
        let token = self.frame.slot(slot)?.token();
        self.push_with(|cell| conversion.apply(token, cell))?;
        self.state.findings.note_found(probe);
        Some(())
    }

    /// For the alternative that a column has taken.
    #[inline(never)]
    pub(super) fn push_usual(&mut self, column: &'a Column, taken: usize) -> Option<()> {
        let rule = column.alternatives[taken].action.rule()?;
        let (way, probe, bring) = match (column.shortcuts[taken], &rule.source) {
            (Shortcut::Constant, Source::Constant(constant)) => {
                self.push(self.constant(constant, rule));
                return Some(());
            }
            (Shortcut::Brought(way, probe), Source::Bring { bring, .. }) => (way, probe, bring),
            (Shortcut::Projected, Source::Projected(formula, fit)) => {
                let value = self.projected(formula, fit.as_ref(), rule);
                self.push(value);
                return Some(());
            }
            _ => return None,
        };
        if bring.gives == Gives::Text {
            let text = self.frame.text(bring.only_path()?).filter(|text| !text.is_empty())?;
            self.push_text(text, way, rule)?;
        } else {
            match self.frame.first_of(bring) {
                None => return self.push_absent(rule, bring, probe),
                Some(json) => self.push_json(json, way, rule)?,
            }
        }
        self.state.findings.note_found(probe);
        Some(())
    }

    #[inline(always)]
    fn push_json(&mut self, json: Json<'a>, way: Way, rule: &'a CellRule) -> Option<()> {
        match (way, json.kind()) {
            (Way::Typed(conversion), _) => self.push_with(
                #[inline(always)]
                |cell| conversion.apply(json.token(), cell),
            ),
            (Way::Epoch(power), Kind::Integer | Kind::Real) => {
                let micros = Short::parse(json.spelling())?.digits_at(power.try_into().ok()?)?;
                self.cells.push(Value::Timestamp(Timestamp::checked(micros).ok()?));
                Some(())
            }
            (Way::Captured, Kind::Plain) if !json.is_empty_string() => {
                self.push_text(json.spelling(), way, rule)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn push_text(&mut self, text: &'a str, way: Way, rule: &'a CellRule) -> Option<()> {
        let text = match (way, rule.refinement.as_ref().map(|it| &it.steps[..])) {
            (Way::Typed(Conversion::Text), _) => text,
            (Way::Captured, Some([Step::Regex(pattern)])) => {
                match self.state.patterns.capture(pattern, text)? {
                    Some(part) => part,
                    None => return self.push_with(|_| Some(())),
                }
            }
            _ => return None,
        };
        self.push(Value::Text(text));
        Some(())
    }

    #[inline(always)]
    fn push_absent(&mut self, rule: &'a CellRule, bring: &Bring, probe: u32) -> Option<()> {
        self.push(blank_value(Raw::Absent, rule, self.frame.context.received, self.frame.arena)?);
        self.state.findings.note(probe, false, bring.paths(), &self.frame);
        Some(())
    }
}
