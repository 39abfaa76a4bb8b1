//! Which topics belong together: by the ready policy that knows them, or else by their payloads' shape.

use std::collections::{BTreeMap, BTreeSet};

use super::census::{Heard, Kept};
use super::{Census, ReadyPolicies, filters};
use crate::decode::{Format, SparkplugTopic, Viewer};
use crate::exec::Reader;
use crate::infer::built_in::Samples;
use crate::json::Kind;

/// How many of a topic's messages show its shape.
const LOOKED_AT: usize = 8;
/// How many of a group's messages are tried on the ready policies.
const TRIED: usize = 12;
const MOST_KEYS: usize = 200;

pub(super) struct Group<'c> {
    pub topics: Vec<&'c str>,
    pub format: Format,
    /// The id of its ready policy.
    pub ready: Option<String>,
}

/// What the topics of one group agree in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    format_name: &'static str,
    levels: usize,
    /// Those at the top of its documents, with no digits. Bare values have none.
    keys: BTreeSet<String>,
}

impl Shape {
    fn resembles(&self, other: &Self) -> bool {
        let shared = self.keys.intersection(&other.keys).count();
        (self.format_name, self.levels) == (other.format_name, other.levels)
            && 2 * shared >= self.keys.len().max(other.keys.len())
    }
}

pub(super) fn format_of(topic: &str, heard: &Heard) -> Format {
    if SparkplugTopic::parse(topic).is_some() || topic.starts_with("spBv1.0/") {
        return Format::Sparkplug;
    }
    let filled = heard.kept.iter().filter(|kept| !kept.message.payload.is_empty());
    let formats: Vec<_> = filled.take(LOOKED_AT).map(|kept| kept.message.format()).collect();
    // A last will is a word, whatever else its topic carries.
    let votes = |format: &Format| {
        (formats.iter().filter(|it| *it == format).count(), *format != Format::Json)
    };
    let has_number_in_header = |kept: &Kept| {
        let header = kept.message.payload.split(|&byte| byte == b'\n').next().unwrap_or_default();
        String::from_utf8_lossy(header)
            .split([',', ';', '|', '\t'])
            .any(|cell| cell.trim().parse::<f64>().is_ok())
    };
    match formats.iter().copied().max_by_key(votes).unwrap_or_default() {
        // Its first line is data too, and nothing names its cells.
        Format::Csv if heard.kept.iter().any(has_number_in_header) => Format::Text,
        format => format,
    }
}

fn keys_of(
    heard: &Heard,
    format: Format,
    viewer: &mut Viewer,
    reader: &mut Reader,
) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for kept in heard.kept.iter().filter(|kept| kept.is_new_shape).take(LOOKED_AT) {
        viewer.view_as(&kept.message, format, |document| {
            let Some((json, arena)) = document.ok().and_then(|it| reader.read(it.text).ok()) else {
                return;
            };
            let first =
                json.elements().next().filter(|it| it.kind() == Kind::Object).unwrap_or(json);
            let names = first
                .members()
                .map(|(key, _)| key.text(arena).replace(|c: char| c.is_ascii_digit(), ""));
            keys.extend(names.take(MOST_KEYS));
        });
    }
    keys
}

fn samples_of(census: &Census, group: &Group<'_>, viewer: &mut Viewer) -> Samples {
    let mut samples = Samples::default();
    let of_topic = TRIED.div_ceil(group.topics.len());
    let topics = group.topics.iter().step_by(group.topics.len().div_ceil(TRIED));
    for heard in topics.map(|topic| &census.topics[*topic]) {
        for kept in heard.kept.iter().filter(|kept| kept.is_new_shape).take(of_topic) {
            viewer.view_as(&kept.message, group.format, |document| {
                _ = document.map(|it| samples.add(&it.typed(), &it.context));
            });
        }
    }
    samples
}

pub(super) fn groups<'c>(census: &'c Census, ready: &ReadyPolicies<'_>) -> Vec<Group<'c>> {
    let mut viewer = Viewer::default();
    let mut reader = Reader::default();
    // Some products are known by the first or the last level of their topics.
    let mut alike = BTreeMap::<_, Group<'c>>::new();
    for (topic, heard) in &census.topics {
        let format = format_of(topic, heard);
        let keys = match format {
            Format::Sparkplug | Format::Bytes => BTreeSet::new(),
            _ => keys_of(heard, format, &mut viewer, &mut reader),
        };
        let shape = Shape { format_name: format.name(), levels: topic.split('/').count(), keys };
        let ends = [topic.split('/').next(), topic.rsplit('/').next()]
            .map(|level| level.filter(|_| !shape.keys.is_empty()));
        let key = (ready.named_by(topic), ends.map(|level| level.map(without_ids)), shape);
        alike
            .entry(key)
            .or_insert_with(|| Group { topics: Vec::new(), format, ready: None })
            .topics
            .push(topic);
    }

    let mut known = BTreeMap::<&str, Group<'c>>::new();
    let mut drafts = Vec::<(Shape, Group<'c>)>::new();
    for ((named, _, shape), group) in alike {
        let id = ready.reader_of(group.format).or_else(|| {
            let is_tried =
                group.format != Format::Bytes && (named.is_some() || !shape.keys.is_empty());
            is_tried
                .then(|| ready.surest_fit(&samples_of(census, &group, &mut viewer), group.format))
                .flatten()
        });
        let into = match id {
            Some(id) => known.entry(id).or_insert_with(|| Group {
                topics: Vec::new(),
                ready: Some(id.to_owned()),
                ..group
            }),
            None => {
                let place = drafts
                    .iter()
                    .position(|(other, _)| shape.resembles(other))
                    .unwrap_or_else(|| {
                        drafts.push((
                            shape,
                            Group { topics: Vec::new(), format: group.format, ready: None },
                        ));
                        drafts.len() - 1
                    });
                &mut drafts[place].1
            }
        };
        into.topics.extend(group.topics);
    }
    known.into_values().chain(drafts.into_iter().flat_map(|(_, group)| by_root(group))).collect()
}

/// A level with a digit in it mostly names one device of many.
fn without_ids(level: &str) -> &str {
    if level.contains(|c: char| c.is_ascii_digit()) { "" } else { level }
}

/// Topics that share no level are not of one kind, however alike their payloads are.
fn by_root(group: Group<'_>) -> Vec<Group<'_>> {
    let parts = filters::cover(group.topics.iter().copied(), std::iter::empty());
    let part = |(_, topics): (String, Vec<String>)| {
        let topics: BTreeSet<_> = topics.into_iter().collect();
        let own = group.topics.iter().copied().filter(|topic| topics.contains(*topic));
        Group { topics: own.collect(), format: group.format, ready: None }
    };
    parts.into_iter().map(part).collect()
}
