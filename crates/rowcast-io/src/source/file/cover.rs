//! Works out, from the holdings of earlier loads, what each table has of a text.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcast::decode::Format;
use rowcast::schema::md5_hex;
use rowcast::text::shorten;
use rowcast::{Plan, Timestamp};

use super::Reader;
use crate::model::{Conflict, Coverage, Held, Holding, LoadState, PolicyRecord, TableName};

/// The policies of a load that is about to run.
pub(super) struct Policies {
    /// By entry.
    pub entries: Vec<(String, PolicyRecord)>,
    destination_flags: [Option<String>; 2],
}

/// A load, with the tables that still hold its rows.
pub(super) struct Earlier<'l> {
    pub load: &'l LoadState,
    pub holdings: &'l [Holding],
}

impl Earlier<'_> {
    fn is_of(&self, holding: &Holding, policy: &str) -> bool {
        holding.policy == policy
            || holding.policy == Holding::FORMAT_1 && self.load.record.policies.contains_key(policy)
    }

    fn described(&self) -> String {
        let time = Timestamp::from_micros(self.load.record.received).to_string();
        format!("the load of {} on {}", self.load.record.file, time.get(..10).unwrap_or_default())
    }
}

/// A setting that both have, with different values.
fn difference<'p>(old: &PolicyRecord, new: &'p PolicyRecord) -> Option<&'p str> {
    let differs = |(name, value): &(&String, &String)| {
        old.settings.get(*name).is_some_and(|old| old != *value)
    };
    new.settings.iter().find(differs).map(|(name, _)| name.as_str())
}

impl Policies {
    pub fn of(reader: &Reader, format: Format) -> Self {
        let topic = reader
            .reading
            .topic
            .as_deref()
            .map_or(String::new(), |topic| md5_hex(topic.as_bytes()));
        let flags = [("--topic", topic), ("--input-format", format!("{format:?}"))];
        let entry = |signature: &rowcast::Signature| {
            let variables = signature
                .variables
                .iter()
                .map(|(name, hash)| (format!("--var {name}"), hash.clone()));
            let settings = flags
                .clone()
                .map(|(flag, value)| (flag.to_owned(), value))
                .into_iter()
                .chain(variables);
            let destination = Some(signature.destination.clone());
            (signature.key.clone(), PolicyRecord { destination, settings: settings.collect() })
        };
        let destination_flags =
            ["dbms", "table"].map(|flag| reader.plan.flags()[flag].as_str().map(str::to_owned));
        Self { entries: reader.plan.signatures().iter().map(entry).collect(), destination_flags }
    }

    pub fn record(&self) -> BTreeMap<String, PolicyRecord> {
        self.entries.iter().cloned().collect()
    }

    /// What a load must have for this one to be its continuation, but for the text of its policies.
    pub fn identity(&self, plan: &Plan, patterns: &[String]) -> String {
        let sources = plan.flags()["sources"].as_array().into_iter().flatten();
        let mut topics: Vec<_> = sources
            .map(|source| source["topics"].to_string())
            .filter(|topics| topics != "[]")
            .collect();
        topics.sort();
        md5_hex(serde_json::json!([self.record(), topics, patterns]).to_string().as_bytes())
    }

    /// Whether a load had an entry's policy with the same settings. A replay may have added one.
    fn was_in(&self, entry: usize, load: &LoadState) -> Option<bool> {
        let (key, new) = &self.entries[entry];
        Some(difference(load.record.policies.get(key)?, new).is_none())
    }

    fn held<'c>(&self, coverage: &'c mut Coverage, table: &TableName) -> &'c mut Held {
        let none = vec![0; self.entries.len()];
        let new = || Held { earlier: none.clone(), own: none, ..Held::default() };
        let inherited = coverage.of(table).cloned();
        coverage.tables.entry(table.clone()).or_insert_with(|| inherited.unwrap_or_else(new))
    }

    /// `relatives` are the loads of the text, and `own` the id of the one that goes on.
    pub fn coverage(&self, relatives: &[Earlier<'_>], own: Option<&str>) -> Coverage {
        let mut coverage = Coverage { mapped: vec![0; self.entries.len()], ..Coverage::default() };
        let mut holdings = Vec::new();
        for earlier in relatives {
            let load = earlier.load;
            let read = load.record.checkpoint.mark();
            coverage.loads.push(load.id.clone());
            coverage.read = coverage.read.max(read);
            for (entry, (key, new)) in self.entries.iter().enumerate() {
                let old = load.record.policies.get(key).and_then(|old| old.destination.as_ref());
                if self.was_in(entry, load) == Some(true)
                    && old.is_none_or(|old| Some(old) == new.destination.as_ref())
                {
                    coverage.mapped[entry] = coverage.mapped[entry].max(read);
                }
            }
            holdings.extend(earlier.holdings.iter().map(|holding| (earlier, holding)));
        }
        // One that stands for every table comes first, for the others to inherit.
        holdings.sort_by_key(|(_, holding)| &holding.table);
        for (earlier, holding) in holdings {
            self.add_holding(self.held(&mut coverage, &holding.table), earlier, holding, own);
        }
        coverage
    }

    fn add_holding(
        &self,
        held: &mut Held,
        earlier: &Earlier<'_>,
        holding: &Holding,
        own: Option<&str>,
    ) {
        let load = earlier.load;
        let mark = load.mark_in(&holding.table.0);
        // Format 1 did not record its tables, so with other flags this may or may not be one of them.
        if holding.load == Holding::FORMAT_1
            && load
                .record
                .destination_flags
                .as_ref()
                .is_some_and(|old| *old != self.destination_flags)
        {
            let cause = format!(
                "may have rows from {}, which had another --dbms or --table",
                earlier.described()
            )
            .into();
            return held.conflicts.push(Conflict {
                cause,
                until: mark,
                exempt: vec![false; self.entries.len()],
                yields_to_key: false,
            });
        }
        let floors = if own == Some(&load.id) { &mut held.own } else { &mut held.earlier };
        let mut is_continued = false;
        let mut changed = None;
        for (entry, (key, new)) in
            self.entries.iter().enumerate().filter(|(_, (key, _))| earlier.is_of(holding, key))
        {
            match load.record.policies.get(key).and_then(|old| difference(old, new)) {
                Some(setting) => changed = Some(setting),
                None => {
                    floors[entry] = floors[entry].max(mark);
                    is_continued = true;
                }
            }
        }
        held.replayed = held.replayed.max(2 * holding.replayed);
        if is_continued && changed.is_none() {
            return;
        }
        let policy = Some(&holding.policy).filter(|key| !key.is_empty()).or(load
            .record
            .policies
            .keys()
            .next());
        let how = match changed {
            Some(setting) => format!("with another {setting}"),
            None => format!("by the policy `{}`", shorten(policy.map_or("", String::as_str))),
        };
        held.conflicts.push(Conflict {
            cause: format!("has rows from the same messages, from {}, {how}", earlier.described())
                .into(),
            until: mark,
            exempt: (0..self.entries.len())
                .map(|entry| self.was_in(entry, load) == Some(true))
                .collect(),
            yields_to_key: false,
        });
    }

    /// Takes in a load whose text is not this one, but is `like` it in some way.
    pub fn add_similar(&self, coverage: &mut Coverage, similar: &Earlier<'_>, like: &str) {
        let cause: Arc<str> = format!("has rows from {}, which {like}", similar.described()).into();
        for holding in similar.holdings {
            let conflict = Conflict {
                cause: Arc::clone(&cause),
                until: u64::MAX,
                exempt: Vec::new(),
                yields_to_key: true,
            };
            self.held(coverage, &holding.table).conflicts.push(conflict);
        }
    }

    /// Whether every table that a load had rows for still has them.
    pub fn is_intact(&self, load: &LoadState, coverage: &Coverage) -> bool {
        load.given().all(|(table, policy, mark)| {
            let entry = self.entries.iter().position(|(key, _)| key == policy);
            entry.is_none_or(|entry| {
                coverage.of(&table).is_some_and(|held| held.floor(entry) >= mark)
            })
        })
    }
}
