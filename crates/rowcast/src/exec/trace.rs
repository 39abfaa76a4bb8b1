//! An account of each decision, for `explain`. It costs a branch when it is off.

use super::message::Run;
use crate::limits;
use crate::plan::{
    Apply, Bring, CellRule, Column, Constant, Deadband, Expr, Missing, OnChange, Source, Term,
};
use crate::reject::Reject;
use crate::value::scalar::Scalar;
use crate::value::{Raw, Timestamp, Value};

/// One thing that happened to a message. Values are JSON text, and a long one is cut short.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are as plain as their names")]
pub enum Step {
    /// A policy starts. After a switch, what the last one made is dropped.
    Policy { id: String, element: u32, switches: usize },
    /// A row starts.
    Row { set: Option<u32>, reading: u32 },
    /// A script's statement had its effect.
    Ran { statement: String },
    /// An alternative, counted from 1, did not apply.
    PassedOver { column: String, alternative: usize, reason: &'static str },
    /// A declared column was mapped. It has no result if it failed.
    Cell {
        column: String,
        alternative: Option<usize>,
        path: Option<String>,
        raw: Option<String>,
        acted: Option<String>,
        result: Option<String>,
        /// Of a `compute`.
        operands: Vec<Operand>,
    },
    /// A `where` or an `on_change` was tested, or a `condition` was false. It has no answer if it failed.
    Tested { test: String, operands: Vec<Operand>, holds: Option<bool> },
    /// The row leaves the memory of its series alone, and gets NULL from it.
    Unremembered { reason: &'static str },
    /// The row counts in the window of a rollup that starts at this time.
    RolledUp { table: String, window: String },
    /// The row is made. `starred` has the column, path and value of each `*` cell.
    Emitted { dbms: String, table: String, source: Option<String>, starred: Vec<[String; 3]> },
    /// The row, or the message, is left out.
    Skipped { reason: &'static str },
    /// The row, or the message, failed.
    Rejected(Reject),
}

/// An operand as the policy writes it, and its value, unless that is absent.
pub type Operand = (String, Option<String>);

fn json(value: &Value<'_>) -> String {
    let mut out = Vec::new();
    match *value {
        Value::Text(text) if text.len() > limits::LONG_TEXT => {
            Value::Text(&format!("{}…", &text[..text.floor_char_boundary(limits::LONG_TEXT)]))
                .write_json(&mut out);
        }
        _ => value.write_json(&mut out),
    }
    String::from_utf8_lossy(&out).into_owned()
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn trace(&mut self, step: impl FnOnce(&Self) -> Step) {
        #[cold]
        #[inline(never)]
        fn record<'r, 'm>(run: &mut Run<'r, 'm>, step: impl FnOnce(&Run<'r, 'm>) -> Step) {
            let step = step(run);
            run.state.trace.get_or_insert_default().push(step);
        }
        if self.state.trace.is_some() {
            record(self, step);
        }
    }

    pub(super) fn traced_cell(
        &self,
        column: &Column,
        alternative: usize,
        rule: &'a CellRule,
        result: Option<Value<'_>>,
    ) -> Step {
        let (path, raw, acted) = match &rule.source {
            Source::Constant(Constant::Now) => (None, None, Some("receive time")),
            Source::Constant(_) => (None, None, Some("constant")),
            Source::Projected(formula, _) => (
                Some(formula.summary.text.clone()),
                self.traced_raw(self.found(&formula.value)),
                None,
            ),
            Source::Computed(formula) => {
                let raw = self.value(&formula.value).map(|value| self.raw(&value));
                let acted = match (raw.map(Raw::is_blank), &rule.missing) {
                    (Ok(true), Missing::Default(_)) => Some("default"),
                    _ => rule
                        .refinement
                        .as_ref()
                        .map(|it| it.text.as_str())
                        .filter(|text| !text.is_empty()),
                };
                let raw = raw.map_or(Some("\"no value\"".to_owned()), |raw| self.traced_raw(raw));
                (Some(formula.summary.text.clone()), raw, acted)
            }
            Source::Bring { bring, .. } => {
                let raw = self.frame.bring(bring);
                let acted = match (raw.is_blank(), &rule.missing, rule.apply) {
                    (true, Missing::Default(_), _) => Some("default"),
                    (true, Missing::Null, _) => Some("optional"),
                    (true, Missing::Reject, _) if rule.refinement.is_none() => None,
                    _ if let Some(refinement) = &rule.refinement => Some(refinement.text.as_str()),
                    _ if rule.blob.is_some() => Some("blob"),
                    (_, _, Some(Apply::EpochToDatetime)) if raw.decimal().is_none() => None,
                    (_, _, apply) => apply.map(Apply::as_str),
                };
                (Some(self.path_used(bring).to_owned()), self.traced_raw(raw), acted)
            }
        };
        let alternative = (column.alternatives.len() > 1).then_some(alternative + 1);
        let result = result.as_ref().map(json);
        Step::Cell {
            column: column.name.clone(),
            alternative,
            path,
            raw,
            acted: acted.map(str::to_owned),
            result,
            operands: match &rule.source {
                Source::Computed(formula) => self.traced_operands(&formula.value),
                _ => Vec::new(),
            },
        }
    }

    /// The paths, columns, variables and memories of an expression, each once. One that fails is left out.
    pub(super) fn traced_operands(&self, expr: &'a Expr) -> Vec<Operand> {
        let mut seen = foldhash::HashSet::default();
        let operand = |expr: &'a Expr| {
            let label = self
                .label(expr)
                .filter(|label| !self.is_secret(expr) && seen.insert(label.clone()))?;
            Some((label, self.traced_raw(self.raw(&self.value(expr).ok()?))))
        };
        expr.descendants().filter_map(operand).collect()
    }

    pub(super) fn traced_change(
        &self,
        on_change: &OnChange,
        slots: &[Scalar],
        is_news: bool,
    ) -> Step {
        let (_, policy) = self.position.policy.unwrap_or_default();
        let columns = &self.program.policies[policy as usize].sets[0].columns;
        let emitted = |it: &Deadband| {
            (
                format!("the last emitted {}", columns[it.column as usize].name),
                Some(json(&slots[it.slot as usize].value())),
            )
        };
        let time = slots[on_change.emitted as usize]
            .integer()
            .map(|it| json(&Value::Timestamp(Timestamp::from_micros(it))));
        let operands = on_change
            .columns
            .iter()
            .map(emitted)
            .chain([("the last emitted row's time".to_owned(), time)]);
        Step::Tested {
            test: "on_change".to_owned(),
            operands: operands.collect(),
            holds: Some(is_news),
        }
    }

    fn traced_raw(&self, raw: Raw<'a>) -> Option<String> {
        match raw {
            Raw::Absent => None,
            Raw::Null => Some(json(&Value::Null)),
            Raw::Text(text) => Some(json(&Value::Text(text))),
            other => Some(match other.text(self.frame.arena) {
                text if text.len() > limits::LONG_TEXT => json(&Value::Text(text)),
                text => text.to_owned(),
            }),
        }
    }

    /// Of a chain, the path that had a value; else the whole bring.
    fn path_used<'b>(&self, bring: &'b Bring) -> &'b str {
        let [Term::Chain(paths)] = bring.terms.as_slice() else { return &bring.text };
        let used = paths.iter().find(|path| !self.frame.path(path).is_blank());
        used.map_or(&bring.text, |path| &path.text)
    }

    pub(super) fn traced_row(
        &self,
        route: u32,
        layout: u32,
        source: Option<&str>,
        first_cell: usize,
    ) -> Step {
        let route = &self.state.routes.all[route as usize];
        let cells =
            self.state.layouts.all[layout as usize].fields.iter().zip(&self.cells[first_cell..]);
        let starred =
            cells.filter_map(|(field, value)| Some((field.origin.as_ref()?, field, value)));
        Step::Emitted {
            dbms: route.dbms.clone(),
            table: route.table.clone(),
            source: source.map(str::to_owned),
            starred: starred
                .map(|(path, field, value)| [field.name.clone(), path.clone(), json(value)])
                .collect(),
        }
    }
}
