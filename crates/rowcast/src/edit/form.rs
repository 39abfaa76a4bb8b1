//! A policy's text as the fields of a form.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::splice::{self, range};
use crate::syntax::tree::{Member, Node};

/// What a form says of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Field {
    /// Its name.
    Name,
    /// Its `type`.
    Type,
    /// Its `bring`.
    Bring,
    /// Its `compute`.
    Compute,
    /// Its `default`.
    Default,
    /// Its `timezone`.
    Timezone,
    /// Its `format`.
    Format,
    /// The step `scale` of its `apply`.
    Scale,
    /// Its `optional`: `true`, or nothing.
    Optional,
    /// Its `null_if`, with ` , ` between values.
    NullIf,
}

/// What a form says of a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Setting {
    /// Its `dbms`.
    Dbms,
    /// Its `table`.
    Table,
    /// Its `topic`, with ` , ` between filters.
    Topic,
    /// Its `readings`.
    Readings,
}

/// One of the policies of a text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PolicyForm {
    /// Its id.
    pub id: String,
    /// Its place in the text.
    pub span: Range<usize>,
    /// A value that is no string is here as it is written.
    pub settings: BTreeMap<Setting, String>,
    /// In their order.
    pub columns: Vec<ColumnForm>,
}

/// One entry of a schema.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnForm {
    /// Its name.
    pub name: String,
    /// Its place in the text, with its name.
    pub span: Range<usize>,
    /// Those that it has. `None` if it is a `*`, a script, a list of alternatives or borrowed, and so has no form.
    pub fields: Option<BTreeMap<Field, String>>,
}

pub(super) const SEPARATOR: &str = " , ";

impl Field {
    /// The attribute that holds it.
    pub(super) fn attribute(self) -> &'static str {
        [
            "", "type", "bring", "compute", "default", "timezone", "format", "apply", "optional",
            "null_if",
        ][self as usize]
    }
}

impl Setting {
    pub(super) fn attribute(self) -> &'static str {
        ["dbms", "table", "topic", "readings"][self as usize]
    }
}

/// The types that a form offers.
pub fn type_names() -> [&'static str; 9] {
    ["float", "int", "bigint", "bool", "varchar", "timestamp", "date", "time", "uuid"]
}

fn shown(text: &str, node: &Node) -> String {
    node.as_str().unwrap_or(&text[range(node.span)]).to_owned()
}

fn listed(text: &str, node: &Node) -> String {
    Vec::from_iter(node.one_or_many().iter().map(|item| shown(text, item))).join(SEPARATOR)
}

/// The step that scales, among a column's.
pub(super) fn scale_step(definition: &Node) -> Option<&Node> {
    definition.get("apply")?.one_or_many().iter().find(|step| step.member("scale").is_some())
}

pub(super) fn has_form(entry: &Member) -> bool {
    entry.value.is_object() && entry.key != "*" && !entry.key.starts_with("__")
}

fn column(text: &str, entry: &Member) -> ColumnForm {
    use Field::*;
    let value = |field: Field| match field {
        Name => Some(entry.key.clone()),
        Scale => scale_step(&entry.value)?.get("scale").map(|node| shown(text, node)),
        Optional => {
            entry.value.get("optional")?.as_flag().filter(|is| *is).map(|is| is.to_string())
        }
        NullIf => entry.value.get("null_if").map(|node| listed(text, node)),
        _ => entry.value.member(field.attribute()).map(|member| shown(text, &member.value)),
    };
    let all = [Name, Type, Bring, Compute, Default, Timezone, Format, Scale, Optional, NullIf];
    ColumnForm {
        name: entry.key.clone(),
        span: entry.key_span.start as usize..entry.value.span.end as usize,
        fields: has_form(entry)
            .then(|| all.into_iter().filter_map(|field| Some((field, value(field)?))).collect()),
    }
}

fn policy(text: &str, body: &Node) -> PolicyForm {
    let setting = |setting: Setting| {
        let node = body.get(setting.attribute())?;
        let value = if setting == Setting::Topic { listed(text, node) } else { shown(text, node) };
        Some((setting, value))
    };
    PolicyForm {
        id: body.get("id").map(|id| shown(text, id)).unwrap_or_default(),
        span: range(body.span),
        settings: [Setting::Dbms, Setting::Table, Setting::Topic, Setting::Readings]
            .into_iter()
            .filter_map(setting)
            .collect(),
        columns: body
            .get("schema")
            .map_or(&[][..], Node::members)
            .iter()
            .map(|entry| column(text, entry))
            .collect(),
    }
}

/// The mapping and transform policies of a text. `None` while it is no JSON.
pub fn forms(text: &str) -> Option<Vec<PolicyForm>> {
    Some(splice::bodies(&splice::parse(text)?).map(|body| policy(text, body)).collect())
}
