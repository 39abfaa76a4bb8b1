//! A text of a compilation, the settings that are for it alone, and how a plan records them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// Settings for the policies of one text, and for those that the [`Loader`](crate::Loader) finds
/// for it. See [`Compiler::source_with`](crate::Compiler::source_with).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[must_use]
pub struct SourceSettings {
    pub(crate) topics: Vec<String>,
    pub(crate) variables: BTreeMap<String, String>,
}

impl SourceSettings {
    /// Settings that change nothing.
    pub const fn new() -> Self {
        Self { topics: Vec::new(), variables: BTreeMap::new() }
    }

    /// Adds an MQTT filter. The filters take the place of each policy's `topic`.
    pub fn topic(mut self, filter: impl Into<String>) -> Self {
        self.topics.push(filter.into());
        self
    }

    /// Sets `!name`, over what [`Compiler::var`](crate::Compiler::var) gives.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.variables.is_empty()
    }
}

#[derive(Clone)]
pub(crate) struct Source {
    pub name: String,
    pub text: Vec<u8>,
    pub settings: SourceSettings,
}

impl Source {
    /// The text with its settings, and with `defaults` for those that it lacks.
    pub fn over(&self, defaults: &SourceSettings) -> Self {
        let mut settings = defaults.clone();
        settings.variables.extend(self.settings.variables.clone());
        if !self.settings.topics.is_empty() {
            settings.topics.clone_from(&self.settings.topics);
        }
        Self { settings, ..self.clone() }
    }
}

/// What a plan's flags say of one text. They know it by its ids, since its name is a path that
/// depends on the working folder.
pub(crate) struct SourceRecord {
    pub ids: Vec<String>,
    pub settings: SourceSettings,
}

impl SourceRecord {
    pub fn to_json(&self) -> Value {
        json!({"ids": self.ids, "topics": self.settings.topics, "vars": self.settings.variables})
    }

    pub fn from_json(record: &Value) -> Self {
        let settings = SourceSettings {
            topics: strings(&record["topics"]),
            variables: variables(&record["vars"]),
        };
        Self { ids: strings(&record["ids"]), settings }
    }
}

pub(crate) fn strings(list: &Value) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(crate) fn variables(object: &Value) -> BTreeMap<String, String> {
    let members = object.as_object().into_iter().flatten();
    members.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect()
}
