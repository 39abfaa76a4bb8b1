//! Drafts a policy that maps all of some sample messages.

use serde_json::Value;

use super::profile::{Profile, Shape};
use super::scalars::Type;
use super::{names, nesting};
use crate::decode::Format;
use crate::syntax::bring::bracketed;
use crate::text::shorten;

/// Below the store's limit, past which `*` takes over.
const MAX_COLUMNS: usize = 900;
const RECEIVE_TIME: &str = r#""timestamp": {"type": "timestamp", "value": "now()"}"#;
const STAR: &str = r#""*": {"type": "*", "bring": ["*"]}"#;

/// Where a column's path starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Reading,
    Parent,
    Message,
}

pub(super) struct Column<'p> {
    pub name: String,
    pub keys: Vec<&'p str>,
    shape: &'p Shape,
    column_type: Type,
    pub scope: Scope,
    may_be_absent: bool,
}

impl Column<'_> {
    fn path(&self) -> String {
        let start = if self.scope == Scope::Parent { "@parent" } else { "" };
        self.keys.iter().fold(start.to_owned(), |path, key| path + &bracketed(key))
    }
}

/// A policy that stores some samples.
pub struct Draft<'p> {
    profile: &'p Profile,
    readings: Option<&'p str>,
    /// In place of `readings`, where a plain key cannot name them.
    walks: Vec<nesting::Walk<'p>>,
    /// Some messages lack the readings, so a second policy stores them.
    has_others: bool,
    columns: Vec<Column<'p>>,
    /// Some values have no column of their own, so `*` stores them.
    needs_star: bool,
    format: Format,
    /// Those of its `payload`, each as JSON.
    options: Vec<String>,
    /// Only one that is [loosened](Self::loosen) has them.
    filters: Option<Vec<String>>,
}

impl<'p> Draft<'p> {
    pub(super) fn of(profile: &'p Profile, format: Format) -> Self {
        let message = &profile.root;
        let mut draft = Self {
            profile,
            readings: None,
            walks: Vec::new(),
            has_others: false,
            columns: Vec::new(),
            needs_star: false,
            format,
            options: Vec::new(),
            filters: None,
        };
        let walks = nesting::walks(message);
        if let Some((inner, outer)) = walks.split_last() {
            draft.gather(
                inner.element.members.iter(),
                inner.element.count,
                &[],
                Scope::Reading,
                false,
            );
            for parent in outer {
                draft.gather_beside(parent.element, &inner.keys, 0, Scope::Parent);
            }
            draft.gather_beside(message, &walks[0].keys, 0, Scope::Message);
            draft.walks = walks;
        } else if let Some((place, element)) = readings(message) {
            let (key, list) = &message.members[place];
            draft.readings = Some(key.as_str());
            draft.has_others = list.count < message.count;
            // A message with an empty list keeps its row only if no column needs the reading.
            draft.gather(
                element.members.iter(),
                element.objects,
                &[],
                Scope::Reading,
                list.empty_lists + list.nulls > 0,
            );
            let beside = message.members.iter().filter(|(other, shape)| {
                other != key && (list.count == message.count || shape.seen_with >> place & 1 == 1)
            });
            draft.gather(beside, message.objects, &[], Scope::Message, false);
        } else {
            draft.needs_star = !message.is_plain_object();
            draft.gather(message.members.iter(), message.count, &[], Scope::Reading, false);
        }
        draft.needs_star |= draft.columns.is_empty();
        let times =
            draft.columns.iter().enumerate().filter(|(_, column)| column.column_type.is_instant());
        let best_time = times.min_by_key(|(_, column)| {
            let is_named_as_time = column.keys.last().is_some_and(|key| names::is_time(key));
            (column.scope, !is_named_as_time, column.may_be_absent)
        });
        if let Some((place, _)) = best_time {
            draft.columns[..=place].rotate_right(1);
        }
        names::assign(&mut draft.columns);
        draft
    }

    /// Adds columns for what lies beside the `keys` down to a walk, from the one at `depth` on.
    fn gather_beside(&mut self, shape: &'p Shape, keys: &[&'p str], depth: usize, scope: Scope) {
        let Some(next) = keys.get(depth) else { return };
        let others = shape.members.iter().filter(|(key, _)| key != next);
        self.gather(others, shape.count, &keys[..depth], scope, false);
        for (_, below) in shape.members.iter().filter(|(key, _)| key == next) {
            self.gather_beside(below, keys, depth + 1, scope);
        }
    }

    /// The name and the bring of each column for what is in no value: keys, and levels of topics.
    fn labels(&self) -> Vec<(String, String)> {
        let keys = self.walks.iter().rev().zip([("name", "@key"), ("parent", "@parent_key")]);
        let keys = keys
            .filter(|(walk, _)| walk.is_keyed)
            .map(|(_, (name, bring))| (name.to_owned(), bring.to_owned()));
        let brings = self.profile.topics.brings();
        let is_only = brings.len() == 1;
        let level = |bring: String| {
            let name = if is_only {
                "device".to_owned()
            } else {
                format!("topic_{}", bring.trim_matches(|c: char| !c.is_ascii_digit()))
            };
            (name, bring)
        };
        let free = |(mut name, bring): (String, String)| {
            while self.columns.iter().any(|column| column.name == name) {
                name =
                    format!("{}_{name}", if bring.starts_with("@topic") { "topic" } else { "key" });
            }
            (name, bring)
        };
        brings.into_iter().map(level).chain(keys.rev()).map(free).collect()
    }

    /// Adds columns for the members of an object that was seen `count` times.
    fn gather(
        &mut self,
        members: impl Iterator<Item = &'p (String, Shape)>,
        count: u64,
        above: &[&'p str],
        scope: Scope,
        may_be_absent: bool,
    ) {
        for (key, shape) in members {
            let keys = [above, &[key]].concat();
            let may_be_absent = may_be_absent || shape.count < count;
            if shape.is_plain_object() && !shape.members.is_empty() {
                self.gather(shape.members.iter(), shape.count, &keys, scope, may_be_absent);
            } else if self.columns.len() < MAX_COLUMNS {
                let column_type = shape.scalars.best_type(key);
                self.columns.push(Column {
                    name: String::new(),
                    keys,
                    shape,
                    column_type,
                    scope,
                    may_be_absent,
                });
            } else {
                self.needs_star = true;
            }
        }
    }

    /// The key of the readings, if some messages lack it.
    fn optional_readings(&self) -> Option<&'p str> {
        if self.has_others { self.readings } else { None }
    }

    /// Gives its `payload` an option, such as the `encoding` of CSV.
    pub fn add_option(&mut self, name: &str, value: &str) {
        self.options.push(format!("{}: {}", Value::from(name), Value::from(value)));
    }

    /// For live topics, of which the samples have shown only a little: it takes fractions, gaps and new keys.
    pub(crate) fn loosen(&mut self, filters: &[&str], format: Format) {
        self.filters =
            Some(filters.iter().map(|filter| Value::from(*filter).to_string()).collect());
        self.format = format;
        self.needs_star = true;
        for column in &mut self.columns {
            column.may_be_absent = true;
            column.column_type =
                column.shape.scalars.widened(column.column_type, column.keys.last().unwrap_or(&""));
        }
    }

    /// Leaves all values to a `*`.
    pub(crate) fn drop_columns(&mut self) {
        self.columns.clear();
        self.walks.clear();
        self.readings = None;
    }

    pub(crate) fn keep_only_time(&mut self) {
        self.drop_columns();
        self.needs_star = false;
    }

    /// The line of its `*`, which leaves out what has a column under another name.
    fn star(&self) -> String {
        let own = self
            .columns
            .iter()
            .filter(|column| self.filters.is_some() && column.scope == Scope::Reading);
        let renamed = own.filter_map(|column| {
            let name = crate::schema::lowered(&column.keys.join("_"));
            (name != column.name).then(|| Value::from(name).to_string())
        });
        match Vec::from_iter(renamed).join(", ").as_str() {
            "" => STAR.to_owned(),
            names => STAR.replace('}', &format!(r#", "exclude": [{names}]}}"#)),
        }
    }

    /// The lines of its `topic` and its `payload`, where it needs those.
    fn choice(&self) -> String {
        let topic = match self.filters.as_deref().unwrap_or_default() {
            [] => String::new(),
            [only] => format!("    \"topic\": {only},\n"),
            several => format!("    \"topic\": [{}],\n", several.join(", ")),
        };
        topic + &self.payload()
    }

    fn payload(&self) -> String {
        match (self.format.name(), self.options.join(", ").as_str()) {
            ("json", _) => String::new(),
            (name, "") => format!("    \"payload\": \"{name}\",\n"),
            (name, more) => format!("    \"payload\": {{\"format\": \"{name}\", {more}}},\n"),
        }
    }

    /// Its text, with this id and destination.
    pub fn policy(&self, id: &str, dbms: &str, table: &str) -> String {
        let text = |text: &str| Value::from(text).to_string();
        let is_live = self.filters.is_some();
        let clock = self.columns.iter().position(|column| column.column_type.is_instant());
        let is_name_taken = self.columns.iter().any(|column| column.name == "timestamp");
        let mut lines = Vec::new();
        match (clock, is_name_taken) {
            (None, false) => lines.push(RECEIVE_TIME.to_owned()),
            (None, true) if is_live => {
                lines.push(RECEIVE_TIME.replacen("timestamp", "received_at", 1))
            }
            _ => {}
        }
        for (name, bring) in self.labels() {
            let default = if bring.starts_with("@topic") { r#", "default": null"# } else { "" };
            lines.push(format!(r#""{name}": {{"type": "varchar", "bring": "{bring}"{default}}}"#));
        }
        for (place, column) in self.columns.iter().enumerate() {
            let root = if column.scope == Scope::Message { r#", "root": true"# } else { "" };
            let options = match is_live && clock == Some(place) {
                true => {
                    format!(r#"{root}{}, "default": "now()""#, column.column_type.attributes(false))
                }
                false => root.to_owned() + &column.column_type.attributes(column.may_be_absent),
            };
            let name = text(&column.name);
            let type_name = column.column_type.name();
            let bring = text(&column.path());
            let offer =
                column.keys.last().and_then(|key| column.shape.scalars.other_type(key)).map(offer);
            let offer = offer.unwrap_or_default();
            lines.push(format!(
                r#"{offer}{name}: {{"type": "{type_name}", "bring": {bring}{options}}}"#
            ));
        }
        if self.needs_star {
            lines.push(self.star());
        }
        let Some(readings) = self.optional_readings() else {
            let path: String = self.walks.iter().map(nesting::Walk::path).collect();
            let readings = self.readings.unwrap_or(&path);
            // AnyLog wants `readings`, even where it is empty.
            let count = if readings.is_empty() && self.filters.is_some() { 3 } else { 4 };
            return mapping(&[id, dbms, table, readings][..count], &self.choice(), &lines) + "\n";
        };
        let other_id = format!("{id}-other");
        let other_table = format!("{}_other", &table[..table.floor_char_boundary(120)]);
        let script = text(&format!(
            "if not {} then streaming data change policy other",
            bracketed(readings)
        ));
        let switch = format!(
            "    \"import\": {{\"other\": {}}},\n    \"script\": [{script}],\n",
            text(&other_id)
        );
        let other = mapping(
            &[&other_id, dbms, &other_table, ""],
            "",
            &[RECEIVE_TIME.replacen("timestamp", "received_at", 1), STAR.to_owned()],
        );
        format!(
            "[{}, {other}]\n",
            mapping(&[id, dbms, table, readings], &(self.choice() + &switch), &lines)
        )
    }

    /// What was drafted, and what the user may want instead.
    pub fn notes(&self) -> Vec<String> {
        let mut notes =
            vec![format!("Drafted from {}.", counted(self.profile.messages(), "message"))];
        if let Some(key) = self.optional_readings() {
            notes.push(format!(
                "Some messages have no {}. A second policy stores those in a table of their own.",
                bracketed(key)
            ));
        }
        if !self.walks.is_empty() || !self.labels().is_empty() || self.format != Format::Json {
            notes.push("It uses extensions, which AnyLog itself lacks. `rowcast check --portable` lists them.".to_owned());
        }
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
        if let Some((_, column, names)) = routes.min_by_key(|(rank, column, _)| {
            (rank.unwrap_or(usize::MAX), std::cmp::Reverse(column.scope))
        }) {
            let examples =
                names.iter().take(3).map(|name| shorten(name)).collect::<Vec<_>>().join(", ");
            let values = counted(names.len() as u64, "value");
            notes.push(format!(
                "{} has {values}, such as {examples}. To route rows to a table for each, set \
                 \"table\": {}",
                column.path(),
                bring(column)
            ));
        }
        for column in &self.columns {
            let path = column.path();
            let name = &column.name;
            if let Some((apply, extension)) = column.shape.scalars.blob() {
                let attributes =
                    format!(r#""blob": true, "apply": "{apply}", "extension": "{extension}""#);
                notes.push(format!(
                    "{path} looks like a file. To store it as one, add to `{name}`: {attributes}"
                ));
            } else if column.keys.len() == 1
                && column.shape.element.as_ref().is_some_and(|element| element.objects > 0)
                && self.walks.is_empty()
                && (column.scope == Scope::Message) == self.readings.is_some()
            {
                let key = Value::from(column.keys[0]);
                notes.push(format!(
                    "{path} is a list, kept as JSON text. For a row per element, write a policy \
                     with \"readings\": {key}"
                ));
            }
        }
        notes
    }
}

/// A line of comment for a column whose values may be meant as another type.
fn offer(other: Type) -> String {
    let meaning = match other {
        Type::Bool => "booleans",
        Type::Int | Type::Float => "numbers",
        Type::Date => "dates",
        _ => "times",
    };
    let apply = other.attributes(false);
    format!(
        "// If the next column's values are {meaning}, write \"type\": \"{}\"{apply}\n      ",
        other.name()
    )
}

/// A policy's text, from its id, dbms, table and readings, more attributes, and its columns.
fn mapping(names: &[&str], more: &str, columns: &[String]) -> String {
    let head = ["id", "dbms", "table", "readings"].iter().zip(names);
    let head: String =
        head.map(|(key, name)| format!("    \"{key}\": {},\n", Value::from(*name))).collect();
    format!(
        "{{\n  \"mapping\": {{\n{head}{more}    \"schema\": {{\n      {}\n    }}\n  }}\n}}",
        columns.join(",\n      ")
    )
}

/// The top-level list that holds the substance of most messages: its place, and its elements.
fn readings(message: &Shape) -> Option<(usize, &Shape)> {
    if message.is_incomplete {
        return None;
    }
    let members = message.members.iter().enumerate().take(u128::BITS as usize);
    let lists = members.filter_map(|(place, (key, list))| {
        let element = list
            .element
            .as_deref()
            .filter(|element| element.is_plain_object() && element.nulls == 0)?;
        let is_usual = list.lists + list.nulls == list.count && 2 * list.count >= message.count;
        let is_substance =
            names::is_readings(key) || element.values() >= message.values() - list.count;
        (is_usual && is_substance && !key.is_empty() && !element.members.is_empty())
            .then_some((place, element))
    });
    lists.max_by_key(|(_, element)| element.values())
}

/// `1,234 messages`
fn counted(count: u64, noun: &str) -> String {
    let mut digits = count.to_string();
    let mut place = digits.len();
    while place > 3 {
        place -= 3;
        digits.insert(place, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}
