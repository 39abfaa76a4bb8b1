//! The part of the topic tree that is in view.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowcast::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Answer;
use crate::app::App;
use crate::fates::{self, Fate};
use crate::feed::{self, Topic};
use crate::locked;

/// A branch shows so many of its own at first, and as many more each time that it is asked.
const PAGE: usize = 100;
/// A tree of no more topics than this is shown open.
const FEW: usize = 40;
const DEEPEST: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    /// The branches that were opened or closed by hand, with how many pages of each are shown.
    pages: BTreeMap<String, usize>,
    search: String,
    only_untaken: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'f> {
    path: &'f str,
    /// Its levels below the row above. A branch with one way down is one row.
    label: &'f str,
    depth: usize,
    is_topic: bool,
    /// `None` if nothing is below it.
    is_open: Option<bool>,
    topics: usize,
    untaken: usize,
    rejected: usize,
    messages: u64,
    rate: f64,
    /// The policies of all of its topics, while those are few.
    policies: BTreeSet<&'f str>,
    /// It stands for so many further rows of its branch.
    more: usize,
}

type Entry<'f> = (&'f str, &'f Topic);

fn fate_of(topic: &Topic) -> Option<&Fate> {
    topic.fate.as_ref().map(|(.., fate)| &**fate)
}

fn is_untaken(topic: &Topic) -> bool {
    fate_of(topic).is_some_and(|fate| !fate.is_taken())
}

struct Tree<'f, 'r> {
    request: &'r Request,
    is_small: bool,
    now: Timestamp,
    rows: Vec<Row<'f>>,
}

/// Where the level ends that starts at a byte of a topic.
fn level_end(topic: &str, start: usize) -> usize {
    topic[start..].find('/').map_or(topic.len(), |length| start + length)
}

impl<'f> Tree<'f, '_> {
    fn row(&self, path: &'f str, start: usize, depth: usize, entries: &[Entry<'f>]) -> Row<'f> {
        let fates = || entries.iter().filter_map(|(_, topic)| fate_of(topic));
        let mut policies = BTreeSet::new();
        for id in fates().flat_map(|fate| &fate.policies) {
            policies.extend((policies.len() < 4).then_some(id.as_str()));
        }
        Row {
            path,
            label: &path[start..],
            depth,
            is_topic: entries.iter().any(|(name, _)| *name == path),
            is_open: None,
            topics: entries.len(),
            untaken: entries.iter().filter(|(_, topic)| is_untaken(topic)).count(),
            rejected: fates().filter(|fate| fate.reject.is_some()).count(),
            messages: entries.iter().map(|(_, topic)| topic.count).sum(),
            rate: entries.iter().map(|(_, topic)| topic.rate(self.now)).sum(),
            policies,
            more: 0,
        }
    }

    /// Adds the rows of topics that agree up to the byte `start`, where a level starts.
    fn add(&mut self, entries: Vec<Entry<'f>>, start: usize, depth: usize, pages: usize) {
        let mut branches = BTreeMap::<_, Vec<_>>::new();
        for (name, topic) in entries {
            let end = if depth < DEEPEST { level_end(name, start) } else { name.len() };
            branches.entry(&name[..end]).or_default().push((name, topic));
        }
        let shown = pages.saturating_mul(PAGE);
        let count = branches.len();
        for (number, (mut path, mut entries)) in branches.into_iter().enumerate() {
            if number == shown {
                let parent = &path[..start.saturating_sub(1)];
                let row = Row { more: count - shown, label: "", ..self.row(parent, 0, depth, &[]) };
                return self.rows.push(row);
            }
            let next = |name: &'f str, path: &str| {
                (name.len() > path.len()).then(|| &name[..level_end(name, path.len() + 1)])
            };
            while let Some(longer) = next(entries[0].0, path)
                .filter(|it| entries.iter().all(|(name, _)| next(name, path) == Some(it)))
            {
                path = longer;
            }
            let mut row = self.row(path, start, depth, &entries);
            entries.retain(|(name, _)| *name != path);
            let pages = self
                .request
                .pages
                .get(path)
                .copied()
                .unwrap_or(usize::from(self.is_small || count == 1 && depth == 0));
            row.is_open = (!entries.is_empty()).then_some(pages > 0);
            self.rows.push(row);
            if pages > 0 {
                self.add(entries, path.len() + 1, depth + 1, pages);
            }
        }
    }
}

pub(super) fn rows(app: &App, request: Request) -> Answer {
    let loaded = app.project();
    // Each topic's fate is found anew about every eight seconds, and a few topics' every time.
    let is_few = locked(&app.feed).topics.len() <= 500;
    let turn = feed::now().as_micros() as usize / 1_000_000 % 8;
    fates::refresh(app, &loaded, |name| {
        is_few || name.bytes().map(usize::from).sum::<usize>() % 8 == turn
    });

    let feed = locked(&app.feed);
    let search = request.search.trim().to_lowercase();
    let is_shown = |(name, topic): &(&Arc<str>, &Topic)| {
        (!request.only_untaken || is_untaken(topic))
            && (search.is_empty()
                || name.to_lowercase().contains(&search)
                || rowcast::topic_matches(request.search.trim(), name))
    };
    let entries: Vec<_> =
        feed.topics.iter().filter(is_shown).map(|(name, topic)| (&**name, topic)).collect();
    let now = feed::now();
    let mut tree =
        Tree { request: &request, is_small: entries.len() <= FEW, now, rows: Vec::new() };
    let found = entries.len();
    tree.add(entries, 0, 0, request.pages.get("").copied().unwrap_or(1).max(1));
    let all = || feed.topics.values();
    Ok(json!({
        "rows": tree.rows,
        "found": found,
        "topics": feed.topics.len(),
        "messages": all().map(|topic| topic.count).sum::<u64>(),
        "rate": all().map(|topic| topic.rate(now)).sum::<f64>(),
        "untaken": all().filter(|topic| is_untaken(topic)).count(),
        "leftOut": feed.left_out,
    }))
}
