//! Drafts a policy that maps all of some sample messages.

mod names;
mod profile;
mod scalars;

pub use profile::Profile;

use rowcast::internal::{bracketed, shorten};
use serde_json::Value;

use crate::render::counted;
use profile::Shape;
use scalars::Type;

/// Below the store's limit, past which `*` takes over.
const MOST_COLUMNS: usize = 900;

struct Column<'p> {
    name: String,
    keys: Vec<&'p str>,
    shape: &'p Shape,
    column_type: Type,
    is_root: bool,
    may_be_absent: bool,
}

impl Column<'_> {
    fn path(&self) -> String {
        self.keys.iter().map(|key| bracketed(key)).collect()
    }
}

pub struct Draft<'p> {
    profile: &'p Profile,
    readings: Option<&'p str>,
    columns: Vec<Column<'p>>,
    /// Some values have no column of their own, so `*` stores them.
    needs_star: bool,
}

impl<'p> Draft<'p> {
    pub fn of(profile: &'p Profile) -> Self {
        let message = &profile.root;
        let mut draft = Self { profile, readings: None, columns: Vec::new(), needs_star: false };
        let readings = readings(message);
        if let Some((key, list, element)) = readings {
            draft.readings = Some(key);
            // A message with an empty list keeps its row only if no column needs the reading.
            draft.gather(element, &[], false, list.empty_lists + list.nulls > 0);
        }
        draft.needs_star |= !message.is_plain_object();
        draft.gather(message, &[], readings.is_some(), message.objects < message.count);
        draft.needs_star |= draft.columns.is_empty();
        if let Some(time) = draft
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.column_type.is_instant())
            .min_by_key(|(_, column)| {
                (
                    column.is_root,
                    !column.keys.last().is_some_and(|key| names::is_time(key)),
                    column.may_be_absent,
                )
            })
        {
            let place = time.0;
            draft.columns[..=place].rotate_right(1);
        }
        names::assign(&mut draft.columns);
        draft
    }

    fn gather(&mut self, object: &'p Shape, above: &[&'p str], is_root: bool, may_be_absent: bool) {
        for (key, shape) in &object.members {
            let keys = [above, &[key]].concat();
            let may_be_absent = may_be_absent || shape.count < object.objects;
            if is_root && above.is_empty() && Some(key.as_str()) == self.readings {
                continue;
            } else if shape.is_plain_object() && !shape.members.is_empty() {
                self.gather(shape, &keys, is_root, may_be_absent || shape.nulls > 0);
            } else if self.columns.len() < MOST_COLUMNS {
                let column_type = shape.scalars.best_type(key);
                self.columns.push(Column {
                    name: String::new(),
                    keys,
                    shape,
                    column_type,
                    is_root,
                    may_be_absent,
                });
            } else {
                self.needs_star = true;
            }
        }
    }

    pub fn policy(&self, id: &str, dbms: &str, table: &str) -> String {
        let text = |text: &str| Value::from(text).to_string();
        let has_time = self
            .columns
            .iter()
            .any(|column| column.column_type.is_instant() || column.name == "timestamp");
        let mut lines = Vec::from_iter(
            (!has_time)
                .then(|| r#""timestamp": {"type": "timestamp", "value": "now()"}"#.to_owned()),
        );
        for column in &self.columns {
            let options = [
                (column.is_root, r#", "root": true"#),
                (column.column_type == Type::Epoch, r#", "apply": "epoch_to_datetime""#),
                (column.may_be_absent, r#", "default": null"#),
            ];
            let options: String =
                options.into_iter().filter(|(holds, _)| *holds).map(|(_, option)| option).collect();
            let (name, type_name, bring) =
                (text(&column.name), column.column_type.name(), text(&column.path()));
            lines.push(format!(r#"{name}: {{"type": "{type_name}", "bring": {bring}{options}}}"#));
        }
        lines.extend(self.needs_star.then(|| r#""*": {"type": "*", "bring": ["*"]}"#.to_owned()));
        let head = [
            ("id", id),
            ("dbms", dbms),
            ("table", table),
            ("readings", self.readings.unwrap_or_default()),
        ];
        let head = head.map(|(key, value)| format!("    \"{key}\": {},\n", text(value))).concat();
        format!(
            "{{\n  \"mapping\": {{\n{head}    \"schema\": {{\n      {}\n    }}\n  }}\n}}\n",
            lines.join(",\n      ")
        )
    }

    /// What was drafted, and what the user may want instead.
    pub fn notes(&self) -> Vec<String> {
        let mut notes =
            vec![format!("Drafted from {}.", counted(self.profile.messages(), "message"))];
        let bring = |column: &Column<'_>| Value::from(format!("bring {}", column.path()));
        let routes = self
            .columns
            .iter()
            .filter(|column| column.column_type == Type::Text && !column.may_be_absent);
        let routes = routes.filter_map(|column| {
            Some((
                names::routing_rank(column.keys.last()?),
                column,
                column.shape.scalars.few_names()?,
            ))
        });
        // With no telling name, a key must at least repeat its values.
        let routes = routes.filter(|(rank, column, names)| {
            rank.is_some() || names.len() as u64 * 4 <= column.shape.count
        });
        if let Some((_, column, names)) =
            routes.min_by_key(|(rank, column, _)| (rank.unwrap_or(usize::MAX), !column.is_root))
        {
            let examples =
                names.iter().take(3).map(|name| shorten(name)).collect::<Vec<_>>().join(", ");
            let values = counted(names.len() as u64, "value");
            notes.push(format!("{} has {values}, such as {examples}. To route rows to a table for each, set \"table\": {}", column.path(), bring(column)));
        }
        for column in &self.columns {
            let (path, name) = (column.path(), &column.name);
            if let Some((apply, extension)) = column.shape.scalars.blob() {
                let attributes =
                    format!(r#""blob": true, "apply": "{apply}", "extension": "{extension}""#);
                notes.push(format!(
                    "{path} looks like a file. To store it as one, add to `{name}`: {attributes}"
                ));
            } else if column.keys.len() == 1
                && column.shape.element.as_ref().is_some_and(|element| element.objects > 0)
                && column.is_root == self.readings.is_some()
            {
                let key = Value::from(column.keys[0]);
                notes.push(format!("{path} is a list, kept as JSON text. For a row per element, write a policy with \"readings\": {key}"));
            }
        }
        notes
    }
}

/// The top-level list that holds the substance of every message: its key, itself, and its elements.
fn readings(message: &Shape) -> Option<(&str, &Shape, &Shape)> {
    let lists = message
        .members
        .iter()
        .filter(|_| message.is_plain_object() && message.nulls == 0)
        .filter_map(|(key, list)| {
            let element = list
                .element
                .as_deref()
                .filter(|element| element.is_plain_object() && element.nulls == 0)?;
            let is_always_list =
                list.count == message.count && list.lists + list.nulls == list.count;
            (is_always_list && !key.is_empty() && !element.members.is_empty()).then_some((
                key.as_str(),
                list,
                element,
            ))
        });
    let is_substance = |(key, _, element): &(&str, &Shape, &Shape)| {
        names::is_readings(key) || element.values() >= message.values() - message.count
    };
    lists.filter(is_substance).max_by_key(|(_, _, element)| element.values())
}
