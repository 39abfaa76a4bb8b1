//! Lowers `where`, `series` and `on_change`, and gives each thing that a series remembers its slot.

use super::Lowering;
use super::expr::Site;
use super::order::{Order, formulas, is_ordered};
use super::path::Origin;
use crate::code::Code;
use crate::plan::{
    Column, Comparison, Computation, Condition, Deadband, Expr, Function, MemoryRule, MemoryShape,
    Missing, OnChange, Recall, RecallKind, Source,
};
use crate::syntax::expr as syntax;
use crate::syntax::tree::{Member, Node};
use crate::text::shorten;
use crate::value::arithmetic::Number;
use crate::value::{Class, Raw, name, period};

pub(super) const ATTRIBUTES: &[&str] =
    &["where", "lookups", "paths", "series", "on_change", "rollup", "raw"];

pub(super) fn class_of(column: &Column) -> Option<Class> {
    Some(column.declared_type()?.class)
}

fn skips_first_row(test: &Expr, columns: &[Column]) -> bool {
    match test {
        Expr::All(parts) => parts.iter().any(|part| skips_first_row(part, columns)),
        Expr::Any(parts) => parts.iter().all(|part| skips_first_row(part, columns)),
        Expr::Compare(sides) if !matches!(sides.1, Comparison::Equal | Comparison::NotEqual) => {
            [&sides.0, &sides.2].into_iter().any(|side| starts_null(side, columns))
        }
        _ => false,
    }
}

/// Whether it is sure to be null while nothing is remembered. It looks one column deep.
fn starts_null(expr: &Expr, columns: &[Column]) -> bool {
    match expr {
        Expr::Recall(_) => true,
        Expr::Arithmetic(first, rest) => {
            starts_null(first, columns) || rest.iter().any(|(_, it)| starts_null(it, columns))
        }
        Expr::Call(Function::Math(_), arguments) => {
            arguments.iter().any(|it| starts_null(it, columns))
        }
        Expr::Column(place, _) => columns.get(*place as usize).is_some_and(|column| {
            column.rules().all(|rule| {
                !matches!(rule.missing, Missing::Default(_))
                    && matches!(&rule.source, Source::Computed(it) if starts_null(&it.value, &[]))
            })
        }),
        _ => false,
    }
}

impl Lowering<'_, '_> {
    /// The first of the slots with these names, which are new unless the first is known.
    fn slots(&mut self, names: &[String]) -> u32 {
        if self.slots.is_empty() {
            self.slots = vec!["clock".to_owned(), "input".to_owned()];
        }
        let known = self.slots.iter().position(|name| *name == names[0]);
        known.unwrap_or_else(|| {
            self.slots.extend_from_slice(names);
            self.slots.len() - names.len()
        }) as u32
    }

    fn last_value(&mut self, column: &str) -> u32 {
        self.slots(&[format!("last {}", name::lowered(column))])
    }

    pub(super) fn recall(
        &mut self,
        site: Site<'_>,
        function: &str,
        kind: RecallKind,
        argument: &syntax::Expr<'_>,
        wrap: Option<Number>,
    ) -> Option<Recall> {
        let syntax::Expr::Name(written) = *argument else {
            let help = format!(
                "give the value a column, with \"store\": false if no row is to hold it, and write {function}(COLUMN)"
            );
            return self.fault(
                site,
                function,
                format!("`{function}` takes a declared column"),
                help,
            );
        };
        let column = self.reference(site, written)?;
        let mut name = name::lowered(written);
        let slot = if kind == RecallKind::Previous {
            self.last_value(&name)
        } else {
            // Only a second counter of one column is named by its wrap, so a changed wrap keeps the memory.
            let spelled = wrap.as_ref().map(Number::text).unwrap_or_default();
            if *self.wraps.entry(name.clone()).or_insert_with(|| spelled.clone()) != spelled {
                name = format!("{name}/{spelled}");
            }
            self.slots(
                &["counter", "counted", "before", "counted before"]
                    .map(|part| format!("{part} {name}")),
            )
        };
        self.recalled.push((column, kind, self.build.span_inside(site.node, written)));
        Some(Recall { kind, column, name: written.to_owned(), slot, wrap })
    }

    /// `None` if the columns of a set need nothing beyond being made.
    pub(super) fn computation(&mut self, columns: &mut [Column]) -> Option<Box<Computation>> {
        let body = &self.instance.declared.body;
        let is_needed = |column: &Column| {
            formulas(column).next().is_some()
                || is_ordered(column)
                || column.alternatives.iter().any(|it| !it.is_stored)
        };
        let filter = body.get("where").and_then(|node| self.formula(node, "where", Origin::Either));
        let filter = filter.map(|(test, text)| Condition::new(test, text));
        if !columns.iter().any(is_needed)
            && ["where", "series", "on_change", "rollup", "raw"]
                .iter()
                .all(|it| body.get(it).is_none())
        {
            return None;
        }
        let Order { deferred, needs_memory } = self.order(columns)?;
        let columns = &*columns;
        if let Some((node, filter)) = body.get("where").zip(filter.as_ref())
            && skips_first_row(&filter.test.expr, columns)
        {
            let message =
                "this skips a series' first row, which is then not remembered, and so every row";
            let help = "let the first through, as in coalesce(increase(c), 1) > 0; to store only changes, use \"on_change\"";
            self.build.warn(Code::LikelyMistake, node.span, message, help);
        }
        let is_clock = |&place: &usize| {
            class_of(&columns[place]) == Some(Class::Timestamp) && !needs_memory[place]
        };
        let clock =
            (0..columns.len()).filter(is_clock).min_by_key(|&place| !columns[place].is_stored());
        let mut computation = Computation {
            untimed: deferred.partition_point(|&place| !needs_memory[place as usize]),
            order: deferred,
            filter,
            forgives_errors: self.default_on_error.is_some(),
            series: self.series(body, columns, &needs_memory),
            clock: clock.map(|place| place as u32),
            keeps_raw: true,
            ..Computation::default()
        };
        computation.memory = self.memory(body, columns, &computation, &needs_memory);
        self.rollups(body, columns, &mut computation);
        computation.reads_star = computation.rollups.iter().any(|rollup| rollup.reads_star());
        Some(Box::new(computation))
    }

    /// The place of the column that a key or a string of the policy names.
    pub(super) fn named_column(&mut self, written: &str, span: crate::syntax::Span) -> Option<u32> {
        let message = format!("no declared column is named `{}`", shorten(written));
        self.place_of(written)
            .map_err(|help| self.build.fail(Code::BadAttribute, span, message, help))
            .ok()
    }

    fn series(&mut self, body: &Node, columns: &[Column], needs_memory: &[bool]) -> Vec<u32> {
        let mut series = Vec::new();
        for item in body.get("series").map_or(&[][..], Node::one_or_many) {
            let written = self.build.text(item, "series", "\"series\": [\"device\", \"tag\"]");
            let Some(place) = written.and_then(|written| self.named_column(written, item.span))
            else {
                continue;
            };
            if series.contains(&place) {
                self.build.fail(
                    Code::BadAttribute,
                    item.span,
                    "the series has this column twice",
                    "remove one",
                );
            } else if needs_memory[place as usize] || is_ordered(&columns[place as usize]) {
                let message =
                    "this column needs the memory of its series, and so cannot say which that is";
                self.build.fail(
                    Code::BadAttribute,
                    item.span,
                    message,
                    "name the columns that tell devices or tags apart",
                );
            }
            series.push(place);
        }
        series
    }

    fn memory(
        &mut self,
        body: &Node,
        columns: &[Column],
        computation: &Computation,
        needs_memory: &[bool],
    ) -> Option<MemoryRule> {
        let recalled = std::mem::take(&mut self.recalled);
        for &(place, kind, span) in &recalled {
            let counts = [Class::Integer, Class::Float, Class::Bool, Class::Text].map(Some);
            if kind != RecallKind::Previous
                && class_of(&columns[place as usize])
                    .is_some_and(|class| !counts.contains(&Some(class)))
            {
                let help = "for the seconds between two rows, write ts - previous(ts)";
                self.build.fail(Code::BadExpression, span, "this column holds no counter", help);
            }
        }
        if let Some(member) = body
            .member("on_change")
            .filter(|_| body.get("on_change").is_some() && !recalled.is_empty())
        {
            let message = "`on_change` cannot stand beside `previous`, `increase` or `rate`";
            let help = "the rows that it drops would be missing from sums: give it a policy and a table of its own";
            self.build.fail(Code::BadAttribute, member.key_span, message, help);
        }
        let mut rule = MemoryRule::default();
        let filter = computation.filter.iter().map(|filter| &filter.test.expr);
        for expr in columns.iter().flat_map(formulas).chain(filter).flat_map(Expr::descendants) {
            if let Expr::Recall(recall) = expr
                && rule.recalls.iter().all(|known| known.slot != recall.slot)
            {
                rule.recalls.push(recall.clone());
            }
        }
        for (column, place) in columns.iter().zip(0..).filter(|(column, _)| is_ordered(column)) {
            if needs_memory[place as usize] {
                let message = format!(
                    "`{}` is computed from the memory, so order cannot settle its hour",
                    shorten(&column.name)
                );
                self.build.fail(
                    Code::BadAttribute,
                    self.instance.declared.head,
                    message,
                    "remove its \"ambiguous\"",
                );
            }
            rule.ordered.push((place, self.last_value(&column.name)));
        }
        rule.on_change = body.get("on_change").and_then(|node| self.on_change(node, columns));
        (!rule.recalls.is_empty() || !rule.ordered.is_empty() || rule.on_change.is_some())
            .then_some(rule)
    }

    /// The place of the policy's slots among the program's. A policy that runs twice has one memory.
    pub(super) fn memory_shape(&mut self) -> u32 {
        let shape = MemoryShape {
            policy: self.instance.declared.id.clone(),
            slots: std::mem::take(&mut self.slots),
        };
        let all = &mut self.build.program.memories;
        let place = all.iter().position(|known| *known == shape).unwrap_or(all.len());
        if place == all.len() && !shape.slots.is_empty() {
            all.push(shape);
        }
        place as u32
    }

    fn on_change(&mut self, node: &Node, columns: &[Column]) -> Option<OnChange> {
        let node = self.build.strict_object(node, "on_change", &["columns", "heartbeat"])?;
        let heartbeat = node.get("heartbeat").and_then(|node| self.duration(node, "heartbeat"));
        let listed = node.get("columns");
        if let Some(other) = listed.filter(|listed| !listed.is_object()) {
            return self.build.wrong_type(
                other,
                "columns",
                "an object",
                r#""columns": {"temp": 0.5, "flow": "2%", "state": 0}"#,
            );
        }
        let listed = listed.map_or(&[][..], Node::members);
        let columns = super::all(listed.iter().map(|member| self.deadband(member, columns)))?;
        let emitted = self.slots(&["emitted".to_owned(), "hash".to_owned()]);
        Some(OnChange { columns, heartbeat, emitted })
    }

    pub(super) fn duration(&mut self, node: &Node, attribute: &str) -> Option<i64> {
        let example = format!("\"{attribute}\": \"15m\"");
        let text = self.build.text(node, attribute, &example)?;
        let help = format!("write a whole number above 0 with s, m, h or d: {example}");
        period::duration(text).or_else(|| {
            self.build.error(Code::BadAttribute, node.span, "this is no length of time", help)
        })
    }

    fn deadband(
        &mut self,
        Member { key, key_span, value }: &Member,
        columns: &[Column],
    ) -> Option<Deadband> {
        let column = self.named_column(key, *key_span)?;
        let text = value.as_text().unwrap_or_default().trim();
        let digits = text.strip_suffix('%').unwrap_or(text);
        let Some(width) = Number::of(Raw::Text(digits)).ok().filter(|width| !width.is_negative())
        else {
            let help = "write a number such as 0.5, a share such as \"2%\", or 0 for any change";
            return self.build.error(Code::BadAttribute, value.span, "this is no deadband", help);
        };
        if !width.is_zero()
            && class_of(&columns[column as usize])
                .is_some_and(|class| !matches!(class, Class::Integer | Class::Float))
        {
            let message = format!("`{}` holds no numbers, so it has no deadband", shorten(key));
            return self.build.error(
                Code::BadAttribute,
                value.span,
                message,
                "write 0, for any change",
            );
        }
        let slot = self.slots(&[format!("emitted {}", name::lowered(key))]);
        Some(Deadband { column, slot, width, is_percent: digits.len() < text.len() })
    }
}
