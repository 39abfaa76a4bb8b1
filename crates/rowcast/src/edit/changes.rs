//! The changes that a click or a form makes.

use serde::Deserialize;

use super::form::{self, Field, SEPARATOR, Setting};
use super::pick::{self, Picked};
use super::splice::{self, quoted, range};
use super::tree::{Branch, Step};
use crate::decode::Format;
use crate::schema::{Class, ColumnType, lowered};
use crate::syntax::bring::bracketed;
use crate::syntax::tree::{Data, Member, Node};
use crate::text::shorten;
use crate::{infer, json};

/// A change to one policy.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are as plain as their names")]
pub enum Change {
    /// Adds a column for the value at a place in a message, unless it has one.
    AddValue { steps: Vec<Step> },
    /// Adds a column for a level of the topic, from 0, unless it has one.
    AddLevel { level: usize },
    /// Adds a column that is computed.
    AddFormula,
    /// Makes a row for each value in the list or the object at a place in a message.
    WalkOver { steps: Vec<Step> },
    /// Sets a field of a column, or with `""` clears it.
    Set { column: String, field: Field, value: String },
    /// Likewise for the policy.
    Configure { setting: Setting, value: String },
    /// Removes a column.
    Remove { column: String },
}

/// Why a change cannot be made, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct EditError(String);

type Edited<T = ()> = Result<T, EditError>;

fn refusal<T>(text: impl Into<String>) -> Edited<T> {
    Err(EditError(text.into()))
}

/// A policy with only a time, to pick columns for.
pub fn blank_policy(id: &str, dbms: &str, table: &str, filters: &[&str], format: Format) -> String {
    let sampler = infer::Sampler::default();
    let mut draft = sampler.draft();
    draft.loosen(filters, format);
    draft.keep_only_time();
    draft.policy(id, dbms, table)
}

/// A text whose policies all have these filters for their `topic`, or with none, have no `topic`.
pub fn with_topics(text: &str, filters: &[String]) -> String {
    let count = form::forms(text).map_or(0, |forms| forms.len());
    let mut editor = Editor::new(text, 0);
    for policy in 0..count {
        editor.policy = policy;
        // It parses, so this cannot fail.
        _ = editor.configure(Setting::Topic, &filters.join(SEPARATOR));
    }
    editor.text
}

/// Changes one of the policies of a text.
#[derive(Clone, Debug)]
pub struct Editor {
    text: String,
    policy: usize,
}

fn columns(body: &Node) -> &[Member] {
    body.get("schema").map_or(&[], Node::members)
}

/// What a column brings, also where its name says it.
fn bring_of(entry: &Member) -> Option<String> {
    let has = |attribute| entry.value.member(attribute).is_some();
    match entry.value.get("bring") {
        Some(bring) => bring.as_str().map(str::to_owned),
        None => (form::has_form(entry) && !has("value") && !has("compute"))
            .then(|| bracketed(&entry.key)),
    }
}

fn is_root(entry: &Member) -> bool {
    entry.value.get("root").and_then(Node::as_flag) == Some(true)
}

/// Its path, and whether that starts at the message, in whichever way it says so.
fn place_of(entry: &Member) -> Option<(String, bool)> {
    let bring = bring_of(entry)?;
    let below_root = bring.strip_prefix("@root").filter(|rest| rest.starts_with('['));
    Some(below_root.map_or((bring.clone(), is_root(entry)), |rest| (rest.to_owned(), true)))
}

fn class_of(definition: &Node) -> Option<Class> {
    Some(ColumnType::parse(definition.get("type")?.as_str()?)?.class)
}

/// What is typed into a field that may hold more than a string.
fn literal(value: &str) -> String {
    let is_written = value.starts_with(['{', '!']) || value.starts_with("[\"");
    if is_written && splice::parse(value).is_some() { value.to_owned() } else { quoted(value) }
}

impl Editor {
    /// For the policy at this place among the text's [`forms`](super::forms).
    pub fn new(text: impl Into<String>, policy: usize) -> Self {
        Self { text: text.into(), policy }
    }

    /// The text as it is now.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Makes a change, and names the column that it was about. `documents` are JSON samples, from which a new
    /// column's type is guessed.
    ///
    /// # Errors
    /// If the text is no policy, or the change does not suit it. The text is then as it was.
    pub fn apply(&mut self, change: &Change, documents: &[String]) -> Edited<Option<String>> {
        let mut next = self.clone();
        let column = match change {
            Change::AddValue { steps } => Some(next.add_value(steps, documents)?),
            Change::AddLevel { level } => Some(next.add_level(*level)?),
            Change::AddFormula => {
                Some(next.add_column("formula", r#"{"type": "float", "compute": "0"}"#)?)
            }
            Change::WalkOver { steps } => next.walk_over(steps).map(|()| None)?,
            Change::Set { column, field: Field::Name, value } => {
                Some(next.rename(column, value.trim())?)
            }
            Change::Set { column, field, value } => {
                next.set(column, *field, value).map(|()| Some(column.clone()))?
            }
            Change::Configure { setting, value } => {
                next.configure(*setting, value).map(|()| None)?
            }
            Change::Remove { column } => next.remove_column(column).map(|()| None)?,
        };
        next.body()?;
        *self = next;
        Ok(column)
    }

    /// The places in a message that a column brings, each with the column's name.
    pub fn picked(&self, message: &Branch) -> Vec<(Vec<Step>, String)> {
        let Ok(body) = self.body() else { return Vec::new() };
        let brought: foldhash::HashMap<_, _> = columns(&body)
            .iter()
            .rev()
            .filter_map(|entry| Some((place_of(entry)?, &entry.key)))
            .collect();
        let mut found = Vec::new();
        message.visit(&mut Vec::new(), &mut |_, steps| {
            let Picked { path, is_root, .. } = Picked::of(&body, steps);
            found.extend(
                brought.get(&(path, is_root)).map(|name| (steps.to_vec(), (*name).clone())),
            );
        });
        found
    }

    /// Likewise, the levels of the topic.
    pub fn picked_levels(&self) -> Vec<(usize, String)> {
        let level = |entry: &Member| {
            bring_of(entry)?.strip_prefix("@topic[")?.strip_suffix(']')?.parse().ok()
        };
        let body = self.body().ok();
        body.iter()
            .flat_map(columns)
            .filter_map(|entry| Some((level(entry)?, entry.key.clone())))
            .collect()
    }

    fn body(&self) -> Edited<Node> {
        let Some(document) = splice::parse(&self.text) else {
            return refusal("The text has a syntax error. Mend that first, or undo.");
        };
        let body = splice::bodies(&document).nth(self.policy).cloned();
        body.map_or_else(
            || refusal("The text holds no mapping policy, so only typing can change it."),
            Ok,
        )
    }

    fn entry(&self, column: &str) -> Edited<Member> {
        let entry = columns(&self.body()?)
            .iter()
            .find(|entry| entry.key == column && form::has_form(entry))
            .cloned();
        entry.map_or_else(
            || refusal(format!("`{}` can only be changed in the text.", shorten(column))),
            Ok,
        )
    }

    fn put(&mut self, column: &str, attribute: &str, value: Option<&str>) -> Edited {
        let definition = self.entry(column)?.value;
        match value {
            Some(value) => splice::set(&mut self.text, &definition, attribute, value, None),
            None => splice::remove(&mut self.text, &definition, attribute),
        }
        Ok(())
    }

    fn schema(&mut self) -> Edited<Node> {
        let body = self.body()?;
        if !body.get("schema").is_some_and(Node::is_object) {
            splice::set(&mut self.text, &body, "schema", "{}", None);
        }
        self.body()?.get("schema").cloned().map_or_else(|| refusal("The policy has no schema."), Ok)
    }

    /// Under this name, or with a number after it.
    fn add_column(&mut self, name: &str, definition: &str) -> Edited<String> {
        let schema = self.schema()?;
        let mut names =
            std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}_{n}")));
        let is_free =
            |name: &String| schema.members().iter().all(|entry| lowered(&entry.key) != *name);
        let name = names.find(is_free).unwrap_or_default();
        splice::set(&mut self.text, &schema, &name, definition, Some("*"));
        Ok(name)
    }

    fn remove_column(&mut self, column: &str) -> Edited {
        let schema = self.schema()?;
        splice::remove(&mut self.text, &schema, column);
        schema.member(column).map_or(Ok(()), |entry| self.keep_from_star(entry, ""))
    }

    /// A `*` would store the value of an entry again, unless the entry's `name` is the one that it would give it.
    fn keep_from_star(&mut self, entry: &Member, name: &str) -> Edited {
        let path = bring_of(entry).filter(|path| {
            path.starts_with('[') && !path.contains([':', ' ', '\'']) && !is_root(entry)
        });
        let starred = path.map(|path| lowered(&path.trim_matches(['[', ']']).replace("][", "_")));
        let schema = self.schema()?;
        let star = schema.get("*").filter(|star| star.is_object());
        let Some((star, starred)) = star.zip(starred.filter(|it| *it != lowered(name))) else {
            return Ok(());
        };
        let old = star.get("exclude").map_or(&[][..], Node::one_or_many);
        if old.iter().all(|known| known.as_str() != Some(&starred)) {
            let all = old
                .iter()
                .map(|known| self.text[range(known.span)].to_owned())
                .chain([quoted(&starred)]);
            let list = format!("[{}]", Vec::from_iter(all).join(", "));
            splice::set(&mut self.text, star, "exclude", &list, None);
        }
        Ok(())
    }

    fn column_that_brings(&self, path: &str, from_root: bool) -> Edited<Option<String>> {
        let brings = |entry: &&Member| place_of(entry) == Some((path.to_owned(), from_root));
        Ok(columns(&self.body()?).iter().find(brings).map(|entry| entry.key.clone()))
    }

    fn add_value(&mut self, steps: &[Step], documents: &[String]) -> Edited<String> {
        let body = self.body()?;
        let picked = Picked::of(&body, steps);
        if let Some(column) = self.column_that_brings(&picked.path, picked.is_root)? {
            return Ok(column);
        }
        let guess = picked.guess(documents);
        let root = if picked.is_root { r#", "root": true"# } else { "" };
        let definition = format!(
            r#"{{"type": "{}", "bring": {}{root}{}}}"#,
            guess.type_name(),
            quoted(&picked.path),
            guess.attributes()
        );
        // A message's own time is better than that of its arrival.
        let is_arrival =
            |entry: &&Member| entry.value.get("value").and_then(Node::as_str) == Some("now()");
        let mut times =
            columns(&body).iter().filter(|entry| class_of(&entry.value) == Some(Class::Timestamp));
        let name = match times.next().filter(is_arrival).filter(|_| guess.is_clock()) {
            Some(entry) => {
                self.text.replace_range(range(entry.value.span), &definition);
                entry.key.clone()
            }
            None => self.add_column(&infer::column_name(&picked.keys), &definition)?,
        };
        self.keep_from_star(&self.entry(&name)?, &name).map(|()| name)
    }

    fn add_level(&mut self, level: usize) -> Edited<String> {
        let path = format!("@topic[{level}]");
        if let Some(column) = self.column_that_brings(&path, false)? {
            return Ok(column);
        }
        let is_first = columns(&self.body()?).iter().all(|entry| entry.key != "device");
        let name = if is_first { "device".to_owned() } else { format!("topic_{level}") };
        self.add_column(&name, &format!(r#"{{"type": "varchar", "bring": "{path}"}}"#))
    }

    fn walk_over(&mut self, steps: &[Step]) -> Edited {
        let step = |step: &Step| match step {
            Step::Key(key) => bracketed(key),
            Step::Index(_) => "[*]".to_owned(),
        };
        let readings = steps.iter().map(step).chain(["[*]".to_owned()]).collect::<String>();
        let body = self.body()?;
        let had_readings = body.get("readings").is_some_and(|it| it.as_str() != Some(""));
        self.configure(Setting::Readings, &readings)?;
        // The columns that it has go on reading what they read.
        let list = pick::spelled(steps);
        for entry in columns(&body).iter().filter(|entry| !had_readings && form::has_form(entry)) {
            let bring = bring_of(entry).filter(|bring| !bring.starts_with('@'));
            let inside = bring.as_deref().and_then(|bring| bring.strip_prefix(&list));
            match inside.map(|rest| {
                rest.split_once(']')
                    .filter(|(index, _)| index.trim_start_matches('[').parse::<usize>().is_ok())
            }) {
                Some(None) if inside == Some("") => self.remove_column(&entry.key)?,
                Some(Some((_, ""))) => self.put(&entry.key, "bring", Some("\"@reading\""))?,
                Some(Some((_, rest))) => self.put(&entry.key, "bring", Some(&quoted(rest)))?,
                _ if bring.is_some() || entry.value.member("compute").is_some() => {
                    self.put(&entry.key, "root", Some("true"))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn rename(&mut self, column: &str, name: &str) -> Edited<String> {
        let is_taken = |entry: &Member| entry.key != column && lowered(&entry.key) == lowered(name);
        if name.is_empty() || name == "*" || name.starts_with("__") {
            return refusal("A column needs a name, which is not * and does not start with __.");
        } else if columns(&self.body()?).iter().any(is_taken) {
            return refusal(format!("Another column is named `{}`.", shorten(name)));
        }
        let entry = self.entry(column)?;
        if let Some(bring) = bring_of(&entry).filter(|_| entry.value.member("bring").is_none()) {
            self.put(column, "bring", Some(&quoted(&bring)))?;
        }
        self.text.replace_range(range(entry.key_span), &quoted(name));
        self.keep_from_star(&entry, name)?;
        Ok(name.to_owned())
    }

    fn set(&mut self, column: &str, field: Field, value: &str) -> Edited {
        let definition = self.entry(column)?.value;
        let is_text = class_of(&definition) == Some(Class::Text);
        let is_bare = value == "null"
            || !is_text && (json::is_number(value).is_some() || value.parse::<bool>().is_ok());
        let written = match field {
            Field::Scale => return self.scale(column, &definition, value.trim()),
            _ if value.is_empty() => None,
            Field::Optional => Some("true".to_owned()),
            Field::NullIf => {
                let item = |it: &str| {
                    if json::is_number(it).is_some() { it.to_owned() } else { quoted(it) }
                };
                Some(format!("[{}]", Vec::from_iter(value.split(SEPARATOR).map(item)).join(", ")))
            }
            Field::Default if is_bare => Some(value.to_owned()),
            Field::Bring | Field::Compute | Field::Type => Some(quoted(value)),
            _ => Some(literal(value)),
        };
        self.put(column, field.attribute(), written.as_deref())?;
        let is_temporal = || {
            self.entry(column)
                .ok()
                .and_then(|it| class_of(&it.value))
                .is_none_or(Class::is_temporal)
        };
        let is_epoch = definition.get("apply").and_then(Node::as_str) == Some("epoch_to_datetime");
        let displaced: &[&str] = match field {
            Field::Bring if written.is_some() => &["compute", "value"],
            Field::Compute if written.is_some() => &["bring", "value"],
            Field::Type if !is_temporal() => {
                &["apply", "timezone", "format", "unit"][usize::from(!is_epoch)..]
            }
            _ => &[],
        };
        displaced.iter().try_for_each(|attribute| self.put(column, attribute, None))
    }

    fn scale(&mut self, column: &str, definition: &Node, factor: &str) -> Edited {
        if !factor.is_empty() && json::is_number(factor).is_none() {
            return refusal("The scale is a number, such as 0.1.");
        }
        let old = form::scale_step(definition).map(|step| step.span);
        let steps = definition.get("apply").map_or(&[][..], Node::one_or_many);
        let new = (!factor.is_empty()).then(|| format!(r#"{{"scale": {factor}}}"#));
        let mut all: Vec<_> =
            steps.iter().map(|step| Some(self.text[range(step.span)].to_owned())).collect();
        match steps.iter().position(|step| Some(step.span) == old) {
            Some(place) => all[place] = new,
            // What makes a time or rounds must have the scaled number.
            None => {
                let is_last = |step: &Node| matches!(&step.data, Data::String(name) if name != "trim" && name != "long");
                all.insert(
                    steps
                        .iter()
                        .position(|step| is_last(step) || step.member("round").is_some())
                        .unwrap_or(steps.len()),
                    new,
                )
            }
        }
        let all: Vec<_> = all.into_iter().flatten().collect();
        let apply = if all.len() > 1 {
            Some(format!("[{}]", all.join(", ")))
        } else {
            all.into_iter().next()
        };
        self.put(column, "apply", apply.as_deref())?;
        if class_of(definition) == Some(Class::Integer)
            && factor.parse::<f64>().is_ok_and(|it| it.fract() != 0.0)
        {
            self.put(column, "type", Some("\"float\""))?;
        }
        Ok(())
    }

    fn configure(&mut self, setting: Setting, value: &str) -> Edited {
        let body = self.body()?;
        let written = match setting {
            _ if value.is_empty() => {
                splice::remove(&mut self.text, &body, setting.attribute());
                return Ok(());
            }
            Setting::Topic if value.contains(SEPARATOR) => {
                format!("[{}]", Vec::from_iter(value.split(SEPARATOR).map(quoted)).join(", "))
            }
            Setting::Readings => quoted(value),
            _ => literal(value),
        };
        splice::set(&mut self.text, &body, setting.attribute(), &written, Some("schema"));
        Ok(())
    }
}
