//! A plan in words.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::Plan;
use crate::plan::{
    Action, Blueprint, Bring, CellRule, Column, Constant, Deadband, Definition, Gate, Lookup,
    Missing, Name, Place, Policy, Readings, Source, Star, Start, Statement, TopicFilter, Transfer,
};
use crate::text::optional;
use crate::value::blob::Decoding;
use crate::value::{ColumnType, Value};

/// What one policy does.
#[derive(Debug, Serialize)]
pub struct Outline {
    /// Its id.
    pub id: String,
    /// Which messages it gets.
    pub takes: String,
    /// Its statements.
    pub script: Vec<String>,
    /// What it makes a row for.
    pub readings: String,
    /// Its condition.
    pub condition: Option<String>,
    /// Its database.
    pub dbms: String,
    /// Its table.
    pub table: String,
    /// Its source.
    pub source: Option<String>,
    /// The columns of its key.
    pub key: Option<Vec<String>>,
    /// What a row does whose key is there.
    pub on_conflict: Option<&'static str>,
    /// What it looks up, and what it does with a row that has its cells, each as a phrase.
    pub computation: Vec<String>,
    /// Each alternative of each column, for each parameter set.
    pub sets: Vec<Vec<ColumnOutline>>,
    /// The tables that differ in their declared columns.
    #[serde(skip)]
    pub tables: Vec<TableOutline>,
    #[serde(skip)]
    is_fixed: bool,
}

impl Outline {
    /// Its database and table, unless messages choose either.
    pub fn fixed_destination(&self) -> Option<(&str, &str)> {
        self.is_fixed.then_some((&self.dbms, &self.table))
    }
}

/// A table's database, name and columns.
type TableOutline = (String, String, Vec<(String, ColumnType)>);

/// What one alternative of a column does.
#[derive(Debug, Serialize)]
pub struct ColumnOutline {
    /// The column's name.
    pub name: String,
    /// Its type, where it declares one.
    #[serde(rename = "type")]
    pub column_type: Option<String>,
    /// When it applies.
    pub when: Option<String>,
    /// Its statements.
    pub script: Vec<String>,
    /// Where its value comes from.
    pub value: String,
    /// Whether it gives a column at all.
    #[serde(skip)]
    pub is_stored: bool,
}

/// An outline of each policy of a plan, those that are only switched to among them.
pub fn outlines(plan: &Plan) -> Vec<Outline> {
    let program = &*plan.program;
    let outline = |(policy, index): (&Policy, u32)| {
        let entries = program.entries.iter().filter(|entry| entry.policy == index);
        let takes = entries.map(|entry| match &entry.filter {
            Some(filter) => format!("messages on {}", filter.as_str()),
            None => "every message".to_owned(),
        });
        let takes = takes.reduce(|a, b| format!("{a}, and {b}"));
        let folding = if takes.is_some() { program.aggregate.as_ref() } else { None };
        let has_readings = matches!(policy.readings, Readings::At(_) | Readings::Walks(_));
        let column = |column: &Column| {
            column
                .alternatives
                .iter()
                .filter(|d| !matches!(d.action, Action::Note(_)))
                .map(|d| alternative(column, d, has_readings))
                .collect::<Vec<_>>()
        };
        let format = policy.payload.decoding.map(|index| program.decodings[index as usize].format);
        Outline {
            id: policy.id.clone(),
            takes: takes.unwrap_or_else(|| "messages that a script switches to it".to_owned())
                + &policy.gate.as_deref().map(gate).unwrap_or_default()
                + &optional(", as ", format, "").to_string(),
            script: folding
                .map(|aggregate| aggregate.text.clone())
                .into_iter()
                .chain(texts(&policy.script))
                .collect(),
            readings: match &policy.readings {
                Readings::Message => "the message".to_owned(),
                Readings::At(path) | Readings::ListOrNone(path) => {
                    format!("each element of {}", path.text)
                }
                Readings::Built(blueprint) => built(blueprint),
                Readings::Walks(walks) => format!(
                    "each element of {}",
                    walks
                        .iter()
                        .map(|walk| walk.text.as_str())
                        .collect::<Vec<_>>()
                        .join(", or else ")
                ),
                Readings::Tags { pattern, column } => format!(
                    "each set of keys that match {pattern}, in columns named {}",
                    name(column)
                ),
            },
            condition: policy.condition.as_ref().map(|condition| condition.text.clone()),
            dbms: destination(&policy.dbms),
            table: destination(&policy.table),
            source: policy.source.as_ref().map(name),
            key: policy.key.as_ref().map(|key| key.columns.clone()),
            on_conflict: policy.key.as_ref().map(|key| key.on_conflict.as_str()),
            computation: computation(policy),
            sets: policy
                .sets
                .iter()
                .map(|set| set.columns.iter().flat_map(column).collect())
                .collect(),
            tables: tables(policy),
            is_fixed: matches!((&policy.dbms, &policy.table), (Name::Fixed(_), Name::Fixed(_))),
        }
    };
    program.policies.iter().zip(0..).map(outline).collect()
}

fn computation(policy: &Policy) -> Vec<String> {
    let lookup = |lookup: &Lookup| {
        let by: Vec<_> = lookup.by.iter().map(|bring| bring.text.as_str()).collect();
        format!("looks up {} by {}, among {} rows", lookup.name, by.join(", "), lookup.table.len())
    };
    let mut phrases: Vec<_> = policy.lookups.iter().map(lookup).collect();
    let Some((set, computation)) =
        policy.sets.first().and_then(|set| Some((set, set.computation.as_ref()?)))
    else {
        return phrases;
    };
    let name = |&place: &u32| set.columns[place as usize].name.as_str();
    phrases.extend(computation.filter.iter().map(|filter| format!("only where {}", filter.text)));
    if computation.memory.is_some() || !computation.rollups.is_empty() {
        let series: Vec<_> =
            ["table"].into_iter().chain(computation.series.iter().map(name)).collect();
        phrases.push(format!(
            "a series for each {}, timed by {}",
            series.join(", "),
            computation.clock.as_ref().map_or("the receive time", name)
        ));
    }
    if let Some(on_change) =
        computation.memory.as_ref().and_then(|memory| memory.on_change.as_ref())
    {
        let band = |it: &Deadband| {
            format!(
                "{} changes by over {}{}",
                name(&it.column),
                it.width.text(),
                if it.is_percent { "%" } else { "" }
            )
        };
        let any = on_change.columns.is_empty().then(|| "a value changes".to_owned());
        let heartbeat =
            on_change.heartbeat.map(|micros| format!("{} s have passed", micros / 1_000_000));
        let reasons: Vec<_> =
            on_change.columns.iter().map(band).chain(any).chain(heartbeat).collect();
        phrases.push(format!("a row only when {}", reasons.join(", or ")));
    }
    for rollup in &computation.rollups {
        let columns: Vec<_> =
            rollup.shape.columns(&[], false).into_iter().map(|(name, ..)| name).collect();
        let starred = if rollup.shape.starred.is_empty() { "" } else { ", and the numbers of `*`" };
        let table = rollup.table_for(&destination(&policy.table));
        phrases.push(format!(
            "every {}, a row of {table}: {}{starred}",
            rollup.shape.every,
            columns.join(", ")
        ));
    }
    phrases.extend((!computation.keeps_raw).then(|| "no other rows are stored".to_owned()));
    phrases
}

fn gate(gate: &Gate) -> String {
    let listed = |text: &str, filters: &[TopicFilter]| {
        let all = filters
            .iter()
            .map(|filter| filter.as_str().to_owned())
            .reduce(|a, b| format!("{a} or {b}"));
        all.map(|all| format!(", {text} {all}"))
    };
    let decodes = gate.decodes.iter().map(|decode| {
        let spelling = optional(" in ", decode.spelling.map(|spelling| spelling.name()), "");
        format!(", with {} decoded from {}{spelling}", decode.text, decode.decoding.format)
    });
    listed("if on", &gate.topics)
        .into_iter()
        .chain(listed("unless on", &gate.excluded))
        .chain(decodes)
        .collect()
}

fn built(blueprint: &Blueprint) -> String {
    if let Some(path) = &blueprint.whole {
        return format!("the message, with {} as its output", path.text);
    }
    let copies = |transfers: &[Transfer]| {
        let each =
            transfers.iter().map(|copy| format!("{} from {}", copy.to.join("."), copy.from.text));
        each.reduce(|a, b| format!("{a}, {b}")).unwrap_or_else(|| "nothing".to_owned())
    };
    let by_key: BTreeSet<_> = blueprint
        .by_key
        .iter()
        .map(|(key, transfers)| format!("; for {key} also {}", copies(transfers)))
        .collect();
    format!(
        "the message, whose output has {}{}",
        copies(&blueprint.always),
        String::from_iter(by_key)
    )
}

fn texts(script: &[Statement]) -> Vec<String> {
    script.iter().map(|statement| statement.text.clone()).collect()
}

/// A database's or a table's name.
pub(crate) fn destination(rule: &Name) -> String {
    if let Name::Fixed(text) = rule { crate::value::name::lowered(text) } else { name(rule) }
}

fn name(name: &Name) -> String {
    match name {
        Name::Fixed(text) => text.clone(),
        Name::Brought(bring) => format!("from {}", bring.text),
        Name::Derived(derived) => {
            let steps = if derived.steps.is_empty() { "" } else { ", through its steps" };
            let default = derived.default.as_ref().map(|default| format!(", else {default}"));
            format!("from {}{steps}{}", derived.bring.text, default.unwrap_or_default())
        }
        Name::Missing => "none".to_owned(),
    }
}

fn alternative(column: &Column, definition: &Definition, has_readings: bool) -> ColumnOutline {
    let named = [("dbms", &definition.dbms), ("table", &definition.table)];
    let named = named
        .into_iter()
        .filter_map(|(what, name)| Some(format!("the {what} is {}", name.as_ref()?)));
    let when = named.chain(definition.condition.iter().map(|condition| condition.text.clone()));
    let (column_type, value) = match &definition.action {
        Action::Nothing | Action::Note(_) => (None, "no column".to_owned()),
        Action::Cell(rule) => {
            (rule.column_type.map(|declared| declared.to_string()), cell(rule, has_readings))
        }
        Action::Star(Star::Every { start: Start::Message, .. }) => {
            (None, "a column for each key of the message".to_owned())
        }
        Action::Star(Star::Fields { .. }) => {
            (None, "a column for each other field of the output".to_owned())
        }
        Action::Star(Star::Every { .. }) => {
            (None, "a column for each key of the reading".to_owned())
        }
        Action::Star(Star::Named { name: column_name, rule }) => (
            rule.column_type.map(|declared| declared.to_string()),
            format!(
                "a column named {}: {}",
                name(column_name),
                cell(rule, has_readings).trim_end_matches("; required")
            ),
        ),
        Action::Star(Star::Tags) => (None, "a column for each key that matched".to_owned()),
        Action::Star(Star::Listed { paths, .. }) => {
            let paths: Vec<_> = paths.iter().map(|path| path.text.as_str()).collect();
            (None, format!("a column for each value in {}", paths.join(", ")))
        }
    };
    let when = when.reduce(|a, b| format!("{a} and {b}"));
    let script = texts(&definition.script);
    ColumnOutline {
        name: column.name.clone(),
        column_type,
        when,
        script,
        value: value
            + &definition.names.text
            + if definition.is_stored { "" } else { "; not stored" },
        is_stored: !matches!(definition.action, Action::Nothing),
    }
}

fn constant(constant: &Constant) -> String {
    match constant {
        Constant::Now => "the receive time".to_owned(),
        Constant::Value(Value::Null) => "NULL".to_owned(),
        Constant::Value(value) => value.to_string(),
        Constant::Text(text) => format!("{text:?}"),
    }
}

fn cell(rule: &CellRule, has_readings: bool) -> String {
    let bring: &Bring = match &rule.source {
        Source::Constant(value) => return constant(value),
        Source::Projected(formula, _) => return formula.summary.text.clone(),
        Source::Computed(formula) => &formula.summary,
        Source::Bring { bring, .. } => bring,
    };
    let is_root = has_readings
        && matches!(rule.source, Source::Bring { .. })
        && bring.reads_only_message()
        && !bring.text.starts_with('@');
    let mut text = format!("{}{}", bring.text, if is_root { " of the message" } else { "" });
    match (&rule.refinement, rule.apply) {
        (Some(refinement), _) if !refinement.text.is_empty() => {
            text += &format!(", {}", refinement.text)
        }
        (None, Some(apply)) => text += &format!(", through {}", apply.as_str()),
        _ => {}
    }
    if let Some(blob) = &rule.blob {
        text += match blob.decoding {
            Decoding::Text => ", stored as a file",
            Decoding::Base64 => ", decoded from base64 into a file",
            #[cfg(feature = "image")]
            Decoding::Pixels(_) => ", encoded as an image file",
        };
    }
    match &rule.missing {
        Missing::Reject if bring.paths().all(|path| matches!(path.place, Place::Whole(_))) => text,
        Missing::Reject => text + "; required",
        Missing::Null => text + "; NULL if absent",
        Missing::Default(value) => format!("{text}; {} if missing", constant(value)),
    }
}

fn tables(policy: &Policy) -> Vec<TableOutline> {
    const MAX_TABLES: usize = 100;
    let columns = || policy.sets.iter().flat_map(|set| &set.columns);
    let choices = |destination: &Name, stated: fn(&Definition) -> &Option<String>| -> Vec<String> {
        let stated: BTreeSet<_> = columns()
            .flat_map(|column| &column.alternatives)
            .filter_map(|d| stated(d).clone())
            .collect();
        match destination {
            Name::Fixed(text) => vec![crate::value::name::lowered(text)],
            other => stated.into_iter().chain([format!("<{}>", name(other))]).collect(),
        }
    };
    let databases = choices(&policy.dbms, |d| &d.dbms);
    let tables = choices(&policy.table, |d| &d.table);
    let table = |(dbms, table): (&String, &String)| {
        let suits = |d: &&Definition| {
            d.dbms.as_ref().is_none_or(|name| name == dbms)
                && d.table.as_ref().is_none_or(|name| name == table)
        };
        let mut seen = BTreeSet::new();
        let declared =
            columns().filter_map(|column| match &column.alternatives.iter().find(suits)?.action {
                Action::Cell(rule) if column.is_stored() && seen.insert(&column.name) => {
                    Some((column.name.clone(), rule.column_type?))
                }
                _ => None,
            });
        (dbms.clone(), table.clone(), declared.collect())
    };
    let pairs = databases.iter().flat_map(|dbms| tables.iter().map(move |table| (dbms, table)));
    pairs.take(if policy.has_columns { MAX_TABLES } else { 0 }).map(table).collect()
}
