//! What the project's policies do with each topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowcast::decode::Recorded;
use rowcast::{Plan, Session, Skip, topic_matches};
use serde::Serialize;

use crate::app::{App, Loaded};
use crate::locked;

/// How many of a topic's last messages are tried.
const TRIED: usize = 4;

#[derive(Default, Serialize)]
pub struct Fate {
    /// The ids of the policies that map it.
    pub policies: BTreeSet<String>,
    /// Why one of its messages is rejected.
    pub reject: Option<String>,
    /// A policy asks for it by its topic, and leaves its messages out.
    pub is_skipped: bool,
}

impl Fate {
    pub fn is_taken(&self) -> bool {
        !self.policies.is_empty() || self.reject.is_some() || self.is_skipped
    }

    fn note(&mut self, plan: &Plan, session: &mut Session, message: &Recorded) {
        let asks = |filter: &&str| {
            *filter != "#" && message.topic.as_deref().is_some_and(|it| topic_matches(filter, it))
        };
        self.is_skipped |= plan.topics().iter().any(asks);
        session.push_labelled(message.labelled(), &message.context(), |mapped| {
            let is_on_purpose = |(reason, _)| matches!(reason, Skip::Where | Skip::Unchanged);
            self.is_skipped |= mapped.outcomes.skips().by_reason().any(is_on_purpose);
            let mut positions: Vec<_> =
                mapped.outcomes.contributions().map(|it| it.position()).collect();
            for outcome in mapped.outcomes.filter(|_| !mapped.is_window) {
                positions.push(outcome.map_or_else(
                    |reject| {
                        self.reject.get_or_insert_with(|| reject.message().to_owned());
                        reject.position()
                    },
                    |row| row.position(),
                ));
            }
            let entries = positions.into_iter().filter_map(|position| position.policy);
            self.policies.extend(
                entries.filter_map(|(entry, _)| plan.ids().nth(entry as usize).map(str::to_owned)),
            );
        });
    }
}

/// Finds the fate of each topic that has none under these policies, and again that of those which `is_watched`.
pub fn refresh(app: &App, loaded: &Loaded, is_watched: impl Fn(&str) -> bool) {
    let feed = locked(&app.feed);
    let stale = feed.topics.iter().filter(|(name, topic)| {
        let is_current = |(revision, count, _): &(u64, u64, _)| {
            *revision == loaded.revision && (*count == topic.count || !is_watched(name))
        };
        !topic.fate.as_ref().is_some_and(is_current)
    });
    let last = |topic: &crate::feed::Topic| {
        Vec::from_iter(topic.recent.iter().skip(topic.recent.len().saturating_sub(TRIED)).cloned())
    };
    let stale: Vec<_> =
        stale.map(|(name, topic)| (Arc::clone(name), topic.count, last(topic))).collect();
    let births = if stale.is_empty() { Vec::new() } else { feed.births() };
    drop(feed);

    let mut sessions: Vec<_> = loaded.plans.iter().map(|plan| (plan, plan.session())).collect();
    let mut fate_of = |messages: &[Arc<Recorded>]| {
        let mut fate = Fate::default();
        for (plan, session) in &mut sessions {
            messages.iter().for_each(|message| fate.note(plan, session, message));
        }
        Arc::new(fate)
    };
    // An old birth or death would undo what the last births say, so those topics come last.
    let mut stale = stale;
    stale.sort_by_key(|(name, ..)| name.contains("BIRTH/") || name.contains("DEATH/"));
    fate_of(&births);
    let found: Vec<_> = stale
        .into_iter()
        .map(|(name, count, messages)| (name, count, fate_of(&messages)))
        .collect();
    let mut feed = locked(&app.feed);
    for (name, count, fate) in found {
        if let Some(topic) = feed.topics.get_mut(&name) {
            topic.fate = Some((loaded.revision, count, fate));
        }
    }
}
