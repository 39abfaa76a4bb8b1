//! The filters and the policy of a group of topics, tried on all that was kept of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::census::Kept;
use super::sorting::{Group, format_of};
use super::{Census, Kind, ReadyPolicies, Share, filters};
use crate::decode::{Format, Recorded, SparkplugTopic, Viewer};
use crate::infer::Sampler;
use crate::{Code, Plan, Reject, schema};

const SAMPLES: usize = 12;
const SAMPLE_BYTES: usize = 256 << 10;
/// A draft is made from so many messages, and tried on the rest.
const DRAFTED_FROM: usize = 5000;
const NAME_CHARS: usize = 40;

/// Gives each draft an id, a database and a table of its own.
pub(super) struct Names {
    ids: BTreeSet<String>,
    /// Those of ready policies, whose tables messages may name.
    databases: BTreeSet<String>,
}

impl Names {
    pub fn new(ready: &ReadyPolicies<'_>, taken: &BTreeSet<String>) -> Self {
        let ids = ready.ids().map(str::to_owned).chain(taken.iter().cloned()).collect();
        Self { ids, databases: ready.ids().map(|id| id.replace('-', "_")).collect() }
    }

    /// From the levels that all of the filters have.
    fn claim(&mut self, filters: &[Share]) -> [String; 3] {
        let levels = |share: &Share| share.filter.split('/').map(str::to_owned).collect::<Vec<_>>();
        let all: Vec<_> = filters.iter().map(levels).collect();
        let is_common =
            |(place, level): &(usize, &String)| all.iter().all(|it| it.get(*place) == Some(level));
        let common =
            all.iter().take(1).flat_map(|first| first.iter().enumerate()).filter(is_common);
        let name = |(_, level): (usize, &String)| {
            let level: String = level
                .trim_matches(|c: char| !c.is_alphanumeric())
                .chars()
                .take(NAME_CHARS)
                .collect();
            schema::destination(&level).ok().filter(|_| level.contains(char::is_alphanumeric))
        };
        let mut words: Vec<_> = common.filter_map(name).collect();
        let mut dbms = if words.len() > 1 { words.remove(0) } else { "mqtt".to_owned() };
        if self.databases.contains(&dbms) {
            dbms += "_other";
        }
        let table = words[words.len().saturating_sub(2)..].join("_");
        let table = if table.is_empty() { "messages".to_owned() } else { table };
        let tables = std::iter::once(table.clone()).chain((2..).map(|n| format!("{table}_{n}")));
        let mut free = tables.map(|table| (format!("{dbms}-{table}").replace('_', "-"), table));
        let (id, table) = free.find(|(id, _)| self.ids.insert(id.clone())).unwrap_or_default();
        [id, dbms, table]
    }
}

/// `plant/edgex/#`, for a topic with a level that is a product's name.
fn product_filter(topic: &str, id: &str) -> Option<String> {
    let place =
        topic.split('/').position(|level| level.replace('_', "-").eq_ignore_ascii_case(id))?;
    Some(Vec::from_iter(topic.split('/').take(place + 1).chain(["#"])).join("/"))
}

fn shares(census: &Census, group: &Group<'_>) -> Vec<Share> {
    let own: BTreeSet<_> = group.topics.iter().copied().collect();
    let foreign =
        census.topics.keys().chain(&census.foreign).map(|it| &**it).filter(|it| !own.contains(it));
    // A node's births and deaths have topics of their own, which may not have been heard.
    let namespace = |topic: &str| Some(format!("{}spBv1.0/#", topic.split_once("spBv1.0/")?.0));
    let with_topics = |filters: BTreeSet<String>| {
        let topics = |filter: &str| {
            own.iter()
                .filter(|it| crate::topic_matches(filter, it))
                .map(|it| (*it).to_owned())
                .collect()
        };
        Vec::<(String, Vec<String>)>::from_iter(
            filters.into_iter().map(|filter| (filter.clone(), topics(&filter))),
        )
    };
    // All that is below a product's name is that product's, also the devices that were silent.
    let is_clear = |filter: &String| {
        !foreign
            .clone()
            .any(|other| crate::topic_matches(filter, other) || other.starts_with(['+', '#']))
    };
    let root = |topic: &&str| {
        let id = group.ready.as_deref()?;
        namespace(topic).or_else(|| product_filter(topic, id))
    };
    let roots: BTreeSet<_> = own.iter().filter_map(root).collect();
    let mut covered = with_topics(
        roots.into_iter().filter(|it| it.ends_with("spBv1.0/#") || is_clear(it)).collect(),
    );
    let rest = own
        .iter()
        .copied()
        .filter(|topic| covered.iter().all(|(filter, _)| !crate::topic_matches(filter, topic)));
    covered.extend(filters::cover(Vec::from_iter(rest).into_iter(), foreign));
    let share = |(filter, topics): (String, Vec<String>)| Share {
        messages: topics
            .iter()
            .filter_map(|topic| census.topics.get(topic.as_str()))
            .map(|it| it.count)
            .sum(),
        format: topics
            .first()
            .and_then(|it| Some(format_of(it, census.topics.get(it.as_str())?)))
            .unwrap_or_default(),
        topics: topics.len(),
        filter,
    };
    covered.into_iter().map(share).collect()
}

/// What a policy does with some messages.
#[derive(Default)]
struct Trial {
    rejected: Option<(u64, Reject)>,
    /// The numbers of the messages with a reject.
    failing: BTreeSet<u64>,
    unborn_nodes: Vec<String>,
}

fn try_out(plan: &Plan, kept: &[&Kept]) -> Trial {
    let mut trial = Trial::default();
    let mut unborn = BTreeSet::new();
    let mut session = plan.session();
    for Kept { number, message, .. } in kept {
        let mut first = None;
        session.push_labelled(message.labelled(), &message.context(), |mut mapped| {
            first = first.take().or_else(|| mapped.outcomes.find_map(Result::err));
        });
        let nodes = session.take_node_events().rebirth_topics;
        let Some(reject) = first else { continue };
        trial.failing.insert(*number);
        if reject.code() == Code::UnknownAlias.as_str() {
            unborn.extend(nodes);
        } else {
            trial.rejected.get_or_insert((0, reject)).0 += 1;
        }
    }
    let born = kept.iter().filter(|kept| kept.message.is_birth());
    for topic in born.filter_map(|kept| SparkplugTopic::parse(kept.message.topic.as_deref()?)) {
        unborn.remove(&topic.node_command());
    }
    Trial { unborn_nodes: unborn.into_iter().collect(), ..trial }
}

/// A typed draft; or if that rejects more, one that takes any document, or else any bytes.
fn draft(
    kept: &[&Kept],
    format: Format,
    names: &[String; 3],
    filters: &[Share],
) -> (String, Trial) {
    let filters: Vec<_> = filters.iter().map(|share| share.filter.as_str()).collect();
    let attempt = |format, is_typed: bool| {
        let mut sampler = Sampler::default();
        let mut viewer = Viewer::default();
        let by_novelty = kept
            .iter()
            .filter(|it| it.is_new_shape)
            .chain(kept.iter().filter(|it| !it.is_new_shape));
        for kept in by_novelty.take(DRAFTED_FROM) {
            viewer.view_as(&kept.message, format, |document| {
                _ = document.map(|it| sampler.add(it.text, &it.context))
            });
        }
        let mut draft = sampler.draft();
        draft.loosen(&filters, format);
        if !is_typed {
            draft.drop_columns();
        }
        let text = draft.policy(&names[0], &names[1], &names[2]);
        let trial = Plan::compile(&text).ok().map(|plan| try_out(&plan, kept));
        trial.map(|trial| (text, trial))
    };
    let failures = |attempt: &Option<(String, Trial)>| {
        attempt.as_ref().map_or(usize::MAX, |(_, it)| it.failing.len())
    };
    let mut best = attempt(format, true);
    if failures(&best) > 0 {
        best = std::cmp::min_by_key(best, attempt(format, false), failures);
    }
    // A few damaged messages are better kept as rejects than all of them as bytes.
    if failures(&best) > kept.len() / 2 {
        best = attempt(Format::Bytes, false);
    }
    best.unwrap_or_default()
}

/// Each topic gives one in turn, so that many are among them.
fn samples(census: &Census, group: &Group<'_>, trial: &Trial) -> Vec<Arc<Recorded>> {
    let is_fit = |kept: &&Kept| {
        kept.is_new_shape
            && kept.message.payload.len() <= SAMPLE_BYTES
            && !trial.failing.contains(&kept.number)
    };
    let ranked = group
        .topics
        .iter()
        .flat_map(|topic| census.topics[*topic].kept.iter().filter(is_fit).zip(0..SAMPLES));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(kept, rank)| (*rank, kept.number));
    let mut chosen: Vec<_> = ranked.into_iter().take(SAMPLES).map(|(kept, _)| kept).collect();
    let node = |topic: &str| SparkplugTopic::parse(topic).map(|it| it.node_command());
    let nodes: BTreeSet<_> =
        chosen.iter().filter_map(|kept| node(kept.message.topic.as_deref()?)).collect();
    let last = chosen.iter().map(|kept| kept.number).max().unwrap_or(0);
    let of_nodes =
        group.topics.iter().filter(|topic| node(topic).is_some_and(|it| nodes.contains(&it)));
    let births = of_nodes.flat_map(|topic| &census.topics[*topic].kept);
    chosen.extend(births.filter(|kept| kept.message.is_birth() && kept.number < last));
    chosen.sort_by_key(|kept| kept.number);
    chosen.dedup_by_key(|kept| kept.number);
    chosen.into_iter().map(|kept| Arc::clone(&kept.message)).collect()
}

pub(super) fn kind(
    census: &Census,
    group: &Group<'_>,
    ready: &ReadyPolicies<'_>,
    names: &mut Names,
) -> Kind {
    let filters = shares(census, group);
    let mut kept: Vec<_> =
        group.topics.iter().flat_map(|topic| &census.topics[*topic].kept).collect();
    kept.sort_by_key(|kept| kept.number);
    let known = group.ready.as_deref().and_then(|id| ready.get(id));
    let (id, policy, trial) = match known {
        Some(policy) => {
            (policy.id.to_owned(), policy.text.to_owned(), try_out(&policy.plan, &kept))
        }
        None => {
            let names = names.claim(&filters);
            let (text, trial) = draft(&kept, group.format, &names, &filters);
            let [id, ..] = names;
            (id, text, trial)
        }
    };
    Kind {
        id,
        policy,
        is_ready: known.is_some(),
        format: group.format,
        filters,
        samples: samples(census, group, &trial),
        rejected: trial.rejected,
        unborn_nodes: trial.unborn_nodes,
    }
}
