//! Lowers `rollup` and `raw`.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::Lowering;
use crate::code::Code;
use crate::plan::{Action, Column, Computation, Measure, OnConflict, Reducer, Rollup, RollupShape};
use crate::syntax::tree::{Member, Node};
use crate::text::shorten;
use crate::value::period::Period;
use crate::value::{Class, ColumnType, name};

const ATTRIBUTES: &[&str] = &["every", "columns", "table", "timezone", "keep"];
const EXAMPLE: &str = r#""rollup": [{"every": "1m", "columns": {"temp": ["avg", "max"]}}]"#;

/// A type that holds the values of all of a column's alternatives.
fn common_type(column: &Column) -> ColumnType {
    let wider = |a: ColumnType, b: ColumnType| match (a.class, b.class) {
        (_, Class::Null) => a,
        (Class::Null, _) => b,
        (this, that) if this == that => a,
        (Class::Integer | Class::Float, Class::Integer | Class::Float) => ColumnType::FLOAT,
        _ => ColumnType::VARCHAR,
    };
    column.rules().filter_map(|rule| rule.column_type).reduce(wider).unwrap_or(ColumnType::VARCHAR)
}

impl Lowering<'_, '_> {
    pub(super) fn rollups(
        &mut self,
        body: &Node,
        columns: &[Column],
        computation: &mut Computation,
    ) {
        let written = body.get("rollup").map_or(&[][..], Node::one_or_many);
        computation.keeps_raw = body.get("raw").is_none() || self.build.flag(body, "raw");
        if let Some(raw) = body.get("raw").filter(|_| !computation.keeps_raw) {
            if written.is_empty() {
                self.build.fail(
                    Code::BadAttribute,
                    raw.span,
                    "without a rollup, this policy would store nothing",
                    format!("add {EXAMPLE}"),
                );
            } else if body.get("key").is_some() {
                let message = "a `key` drops repeats only among rows that are stored";
                self.build.fail(Code::BadAttribute, raw.span, message, "remove one of the two");
            }
        }
        let overwrites = |node: &&Node| {
            node.as_str()
                .is_some_and(|word| !word.eq_ignore_ascii_case(OnConflict::Ignore.as_str()))
        };
        if let Some(node) =
            body.get("on_conflict").filter(overwrites).filter(|_| !written.is_empty())
        {
            let message = "a rollup cannot take back a row that a later one overwrites";
            self.build.fail(
                Code::BadAttribute,
                node.span,
                message,
                "write \"ignore\", or give the rollup a policy of its own",
            );
        }
        let own = self
            .build
            .options
            .table
            .as_deref()
            .or(self.instance.table.and_then(Node::as_str))
            .map(name::lowered);
        let mut tables = HashSet::from_iter(own.clone().filter(|_| computation.keeps_raw));
        for node in written {
            let Some(rollup) = self.rollup(node, columns, computation) else { continue };
            let table = rollup.table_for(own.as_deref().unwrap_or_default());
            if !tables.insert(name::lowered(&table)) {
                let message = "the policy fills this rollup's table already";
                self.build.fail(
                    Code::BadAttribute,
                    node.opening(),
                    message,
                    "give it a \"table\" of its own",
                );
            }
            self.build.program.has_rollups = true;
            computation.rollups.push(rollup);
        }
    }

    fn rollup(
        &mut self,
        node: &Node,
        columns: &[Column],
        computation: &Computation,
    ) -> Option<Rollup> {
        let node = self.build.strict_object(node, "rollup", ATTRIBUTES)?;
        let every = self.build.required(node, "every", "\"1m\"")?;
        let micros = self.duration(every, "every");
        let zone = node.get("timezone").and_then(|node| self.zone(node));
        let keep = node.get("keep").and_then(|node| self.duration(node, "keep"));
        let table = node.get("table").and_then(|table| {
            let text = self.build.text(table, "table", "\"table\": \"hourly\"")?;
            self.fixed_name("table", table, text).map(|_| text.to_owned())
        });
        let of = |&place: &u32| &columns[place as usize];
        let mut shape = RollupShape {
            every: every.as_str()?.split_whitespace().collect(),
            zone: zone.map(|zone| zone.name().to_owned()),
            table,
            clock: computation
                .clock
                .as_ref()
                .map_or("timestamp", |place| &of(place).name)
                .to_owned(),
            series: computation
                .series
                .iter()
                .map(of)
                .map(|column| (column.name.clone(), common_type(column)))
                .collect(),
            measures: Vec::new(),
            starred: Vec::new(),
        };
        let listed = node.get("columns");
        if let Some(other) = listed.filter(|listed| !listed.is_object()) {
            return self.build.wrong_type(other, "columns", "an object", EXAMPLE);
        }
        let listed = listed.map_or(&[][..], Node::members);
        let named: Vec<_> =
            listed.iter().filter_map(|member| self.place_of(&member.key).ok()).collect();
        let has_star = columns
            .iter()
            .flat_map(|column| &column.alternatives)
            .any(|it| matches!(it.action, Action::Star(_)));
        let mut sources = Vec::new();
        for member in listed {
            let Some(reducers) = self.reducers(member) else { continue };
            let mut add = |source: Option<u32>, name: &str, column_type| {
                sources.push(source);
                shape.measures.push(Measure {
                    name: name.to_owned(),
                    column_type,
                    reducers: reducers.clone(),
                });
            };
            if member.key == "*" {
                for (column, place) in columns
                    .iter()
                    .zip(0..)
                    .filter(|(_, it)| !named.contains(it) && !computation.series.contains(it))
                {
                    if column.is_stored()
                        && matches!(common_type(column).class, Class::Integer | Class::Float)
                    {
                        add(Some(place), &column.name, common_type(column));
                    }
                }
                shape.starred = if has_star { reducers } else { Vec::new() };
            } else if has_star && self.place_of(&member.key).is_err() {
                add(None, &name::lowered(&member.key), ColumnType::FLOAT);
            } else if let Some(place) = self.named_column(&member.key, member.key_span) {
                self.check_reducers(member, &reducers, common_type(of(&place)));
                add(Some(place), &of(&place).name, common_type(of(&place)));
            }
        }
        let mut names = HashSet::default();
        if let Some((name, ..)) = shape
            .columns(&[], true)
            .into_iter()
            .find(|(name, ..)| !names.insert(name.to_lowercase()))
        {
            let message = format!("this rollup would have two columns named `{}`", shorten(&name));
            self.build.fail(
                Code::DuplicateColumn,
                node.opening(),
                message,
                "rename the column in \"schema\"",
            );
        }
        let keep = keep.map(|micros| Duration::from_micros(micros.unsigned_abs()));
        Some(Rollup {
            shape: Arc::new(shape),
            period: Period { micros: micros?, zone },
            sources,
            keep,
        })
    }

    fn reducers(&mut self, member: &Member) -> Option<Vec<Reducer>> {
        let written = super::all(
            member
                .value
                .one_or_many()
                .iter()
                .map(|node| self.build.word(node, "function", &Reducer::ALL)),
        )?;
        let mut reducers = Vec::new();
        for reducer in written {
            for one in
                [reducer].into_iter().chain((reducer == Reducer::Avg).then_some(Reducer::Count))
            {
                reducers.extend((!reducers.contains(&one)).then_some(one));
            }
        }
        if reducers.is_empty() {
            return self.build.error(
                Code::BadAttribute,
                member.value.span,
                "this list has no function",
                "add one, such as \"avg\"",
            );
        }
        Some(reducers)
    }

    fn check_reducers(&mut self, member: &Member, reducers: &[Reducer], column_type: ColumnType) {
        let is_number = matches!(column_type.class, Class::Integer | Class::Float | Class::Bool);
        let suits = |reducer: &&Reducer| match reducer {
            Reducer::Avg | Reducer::Sum => is_number,
            Reducer::Min | Reducer::Max => is_number || column_type.class.is_temporal(),
            Reducer::Count | Reducer::First | Reducer::Last => true,
        };
        if let Some(reducer) = reducers.iter().find(|reducer| !suits(reducer)) {
            let message = format!(
                "`{}` is {column_type}, which has no `{}`",
                shorten(&member.key),
                reducer.name()
            );
            self.build.fail(
                Code::BadAttribute,
                member.value.span,
                message,
                "count, first and last take any column",
            );
        }
    }
}
