//! Which service a state folder belongs to, so that none takes another's spool or session.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rowcast::{Plan, topic_matches};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Sources;
use crate::model::{Error, Result};
use crate::source::mqtt::{Filter, MqttSession};
use crate::source::spool::{self, Spool};
use crate::system::{disk, lock};

const FILE: &str = "_rowcast.owner";

/// What a service is known by.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Owner {
    /// One that it was given, or `service-1` and so on.
    pub name: String,
    pub is_named: bool,
    /// Each spelling of its destination, the first one first.
    pub addresses: Vec<String>,
    /// What a database calls itself.
    pub server: Option<String>,
    policies: BTreeSet<String>,
    fingerprint: String,
    brokers: BTreeSet<String>,
    topics: BTreeSet<String>,
    port: Option<u16>,
    /// Another with the same settings would take a share of the messages, and not a copy.
    #[serde(skip)]
    may_have_twins: bool,
}

/// A state folder of the same destination.
pub(super) struct Candidate {
    pub folder: PathBuf,
    /// One of format 1 is known only by its filters.
    pub owner: Owner,
    pub is_running: bool,
    has_spool: bool,
    has_session: bool,
}

impl Owner {
    pub fn new(plan: &Plan, sources: &Sources) -> Self {
        let brokers =
            sources.brokers.iter().map(|(broker, _)| format!("{broker} {:?}", broker.client_id));
        let filters: Vec<_> = sources.brokers.iter().map(|(_, filters)| filters.clone()).collect();
        let mut owner = Self {
            name: sources.name.clone().unwrap_or_default(),
            is_named: sources.name.is_some(),
            brokers: brokers
                .chain(sources.kafka.iter().map(|kafka| kafka.servers.clone()))
                .collect(),
            topics: sources.kafka.iter().flat_map(|kafka| kafka.topics.clone()).collect(),
            port: sources
                .http
                .as_ref()
                .and_then(|http| Some(http.listener.local_addr().ok()?.port())),
            may_have_twins: filters
                .iter()
                .flatten()
                .all(|filter| filter.topic.starts_with("$share/")),
            ..Self::default()
        };
        owner.update(plan, &filters);
        owner
    }

    /// Takes in a reload.
    pub fn update(&mut self, plan: &Plan, filters: &[Vec<Filter>]) {
        let signatures = plan.signatures().iter();
        self.policies = signatures
            .map(|one| json!([one.key, one.destination, one.variables]).to_string())
            .collect();
        self.fingerprint = plan.fingerprint().to_owned();
        if !filters.is_empty() {
            self.topics = filters.iter().flatten().map(|filter| filter.topic.clone()).collect();
        }
    }

    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_str(&disk::read_text(&folder.join(FILE)).ok()??).ok()
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let text = json!(self).to_string();
        if disk::read_text(&folder.join(FILE))?.is_some_and(|old| old == text) {
            return Ok(());
        }
        disk::write_durably(&folder.join(FILE), text.as_bytes())
    }

    /// The candidate that is this service's, or `None` if it is new. A store that has one writer at a
    /// time `is_exclusive`, and so is seldom shared.
    pub fn choose<'c>(
        &self,
        candidates: &'c [Candidate],
        is_exclusive: bool,
    ) -> Result<Option<&'c Candidate>> {
        if self.is_named {
            return Ok(candidates.iter().find(|one| one.owner.name == self.name));
        }
        let candidates = candidates.iter().filter(|one| is_exclusive || !one.owner.is_named);
        let (running, idle): (Vec<_>, Vec<_>) = candidates.partition(|one| one.is_running);
        let among = |test: &dyn Fn(&Candidate) -> bool| -> Vec<&Candidate> {
            idle.iter().copied().filter(|one| test(one)).collect()
        };
        let is_twin =
            |one: &Candidate| self.is_like(&one.owner) && self.fingerprint == one.owner.fingerprint;
        let closest = |one: &&Candidate| (one.owner.port != self.port, !one.has_spool);
        if let Some(same) = among(&is_twin).into_iter().min_by_key(closest) {
            return Ok(Some(same));
        } else if let Some(twin) = running.iter().find(|one| is_twin(one)) {
            let message =
                format!("{} is running with the same policies and filters", twin.owner.name);
            let help =
                "pass --group to share the messages with it, or --name to store each of them again";
            return if self.may_have_twins { Ok(None) } else { Err(Error::new(message, help)) };
        }
        let is_unknown = |one: &Candidate| one.owner.policies.is_empty();
        let has_same_sources = |one: &Candidate| match one.has_session {
            true => one.owner.topics.is_subset(&self.topics),
            // A spool alone tells nothing, unless no other service was ever there.
            false => one.has_spool && self.port.is_some() && idle.len() + running.len() == 1,
        };
        let matches = [
            among(&|one| self.is_like(&one.owner)),
            among(&|one| self.has_grown_from(&one.owner)),
            among(&|one| is_unknown(one) && one.has_session && one.owner.topics == self.topics),
            among(&|one| is_unknown(one) && has_same_sources(one)),
        ];
        let sure = matches.into_iter().find(|found| !found.is_empty());
        let is_sure = sure.is_some();
        match sure.unwrap_or_else(|| among(&|one| self.may_be(one))).as_slice() {
            // A folder with nothing to lose may be anyone's.
            [] => Ok(among(&|one| !one.is_in_use() && (is_exclusive || is_unknown(one)))
                .first()
                .copied()),
            [only]
                if is_sure
                    || is_exclusive && (!only.has_spool || self.shares_policy(&only.owner)) =>
            {
                Ok(Some(only))
            }
            doubtful => Err(cannot_tell(doubtful)),
        }
    }

    /// By its id, or by its table.
    fn shares_policy(&self, old: &Self) -> bool {
        let parts = |owner: &Self| -> Vec<Value> {
            owner.policies.iter().flat_map(|text| serde_json::from_str(text)).collect()
        };
        let old = parts(old);
        parts(self).iter().any(|new| old.iter().any(|old| old[0] == new[0] || old[1] == new[1]))
    }

    /// Whether a filter of one is, or covers, a filter of the other.
    fn shares_topic(&self, old: &Self) -> bool {
        let meets = |new: &String| {
            old.topics
                .iter()
                .any(|old| old == new || topic_matches(old, new) || topic_matches(new, old))
        };
        self.topics.iter().any(meets)
    }

    /// But for the text of its policies.
    fn is_like(&self, old: &Self) -> bool {
        self.policies == old.policies && self.brokers == old.brokers && self.topics == old.topics
    }

    /// By a policy, which may widen the filters, or by a filter.
    fn has_grown_from(&self, old: &Self) -> bool {
        let has_more_policies = self.policies.len() > old.policies.len()
            && (old.topics.is_empty() || self.shares_topic(old));
        let has_more_topics = !old.topics.is_empty() && old.topics.is_subset(&self.topics);
        !old.policies.is_empty()
            && old.policies.is_subset(&self.policies)
            && old.brokers == self.brokers
            && (has_more_policies || has_more_topics)
    }

    fn may_be(&self, Candidate { owner: old, has_spool, has_session, .. }: &Candidate) -> bool {
        let is_unknown = old.policies.is_empty();
        let shares_topic = (is_unknown || old.brokers == self.brokers) && self.shares_topic(old);
        let shares_port =
            self.port.is_some() && (old.port == self.port || is_unknown && !has_session);
        (*has_spool || *has_session)
            && (!old.policies.is_disjoint(&self.policies) || shares_topic || shares_port)
    }
}

fn cannot_tell(candidates: &[&Candidate]) -> Error {
    let described = |Candidate { owner, folder, .. }: &&Candidate| {
        let topics = Vec::from_iter(owner.topics.iter().map(String::as_str)).join(", ");
        let topics = if topics.is_empty() { topics } else { format!(", which read {topics}") };
        format!("{} (in {}{topics})", owner.name, folder.display())
    };
    let names: Vec<_> = candidates.iter().map(described).collect();
    Error::new(
        format!(
            "this may be a new service, or with other settings it may be {}",
            names.join(" or ")
        ),
        format!(
            "pass --name {} to go on as that one, or --name with a new name",
            candidates[0].owner.name
        ),
    )
}

impl Candidate {
    /// `name` is for a folder of format 1.
    pub fn at(folder: PathBuf, name: String) -> Self {
        let topics = MqttSession::topics_in(&folder);
        Self {
            has_session: !topics.is_empty(),
            owner: Owner::read(&folder).unwrap_or(Owner { name, topics, ..Owner::default() }),
            is_running: lock::has_service(&folder),
            has_spool: Spool::is_in(&folder.join(spool::FOLDER)),
            folder,
        }
    }

    /// Whether another service that took it could make it lose messages.
    pub fn is_in_use(&self) -> bool {
        self.has_spool || self.has_session
    }

    /// Reports its spool, if no service is there to store it.
    pub fn warn_if_orphaned(&self) {
        if self.has_spool && !self.is_running {
            let place =
                self.owner.addresses.first().map(|to| format!(" into {to}")).unwrap_or_default();
            let help = format!(
                "to store them, start that service{place} again, with --name {}",
                self.owner.name
            );
            tracing::warn!(
                help,
                "the spool in {} may hold messages that are not stored",
                self.folder.display()
            );
        }
    }
}
