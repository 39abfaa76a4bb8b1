//! The messages that a policy is tried on.

use std::path::Path;
use std::sync::Arc;

use rowcast::decode::Recorded;
use rowcast::topic_matches;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::overview::{ids_of, label_of};
use super::rejects::{self, Cause};
use super::{Answer, messages};
use crate::app::{App, SampleSet};
use crate::feed::{self, Topic};
use crate::{cases, fates, locked};

/// A case has so many samples, and the births that they need.
const CASE_SAMPLES: usize = 20;

/// Where samples come from.
#[derive(Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Source {
    Topic {
        name: String,
    },
    Filters {
        filters: Vec<String>,
    },
    /// What one of the project's files takes.
    Policy {
        name: String,
    },
    Ready {
        id: String,
    },
    Rejects {
        cause: Cause,
    },
}

impl SampleSet {
    /// Spread over all of its samples.
    pub fn for_case(&self) -> Vec<Arc<Recorded>> {
        let chosen = self.samples.iter().step_by(self.samples.len().div_ceil(CASE_SAMPLES).max(1));
        self.births.iter().chain(chosen).cloned().collect()
    }

    /// The JSON of its documents.
    pub fn documents(&self) -> Vec<String> {
        let mut viewer = messages::viewer(&self.births);
        let mut documents = Vec::new();
        for sample in &self.samples {
            viewer.view(sample, |found| {
                documents.extend(found.map(|it| String::from_utf8_lossy(&it.typed()).into_owned()))
            });
        }
        documents
    }
}

fn of_ready(app: &App, id: &str) -> Vec<Arc<Recorded>> {
    let ready = app.host.ready_policies().iter().filter(|ready| ready.id == id);
    cases::messages_in(ready.flat_map(|ready| ready.samples.lines()), feed::now())
}

/// Those that it takes; or else those of its case, of the ready policy that it is, or all that there are.
fn of_policy(app: &App, name: &str) -> Vec<Arc<Recorded>> {
    let loaded = app.project();
    fates::refresh(app, &loaded, |_| false);
    let ids = loaded
        .project
        .policies
        .iter()
        .find(|file| label_of(app, file) == name)
        .map(ids_of)
        .unwrap_or_default();
    let is_taken = |_: &str, topic: &Topic| {
        !topic.has_name()
            || topic
                .fate
                .as_ref()
                .is_some_and(|(.., fate)| ids.iter().any(|id| fate.policies.contains(id)))
    };
    let of_case = || {
        let path = Path::new("tests").join(Path::new(name).file_name()?).with_extension("json");
        Some(cases::inputs_of(&app.folder.read(&path).ok()??, feed::now()))
    };
    let ways: [&dyn Fn() -> Vec<Arc<Recorded>>; 4] = [
        &|| locked(&app.feed).samples(is_taken),
        &|| of_case().unwrap_or_default(),
        &|| ids.first().map(|id| of_ready(app, id)).unwrap_or_default(),
        &|| locked(&app.feed).samples(|_, _| true),
    ];
    ways.into_iter().map(|way| way()).find(|samples| !samples.is_empty()).unwrap_or_default()
}

pub(super) fn take(app: &App, source: Source) -> Answer {
    let samples = match &source {
        Source::Topic { name } => locked(&app.feed).samples(|topic, _| topic == name),
        Source::Filters { filters } => {
            locked(&app.feed).samples(|topic, _| filters.iter().any(|it| topic_matches(it, topic)))
        }
        Source::Policy { name } => of_policy(app, name),
        Source::Ready { id } => of_ready(app, id),
        Source::Rejects { cause } => rejects::samples(app, cause)?,
    };
    let node = |message: &Recorded| {
        let (_, below) = message.topic.as_deref()?.split_once("spBv1.0/")?;
        let mut levels = below.split('/').map(str::to_owned);
        levels.next().zip(levels.nth(1))
    };
    let nodes: Vec<_> = samples.iter().filter_map(|sample| node(sample)).collect();
    let mut births = locked(&app.feed).births();
    births.retain(|birth| node(birth).is_some_and(|it| nodes.contains(&it)));
    let count = samples.len();
    let id = app.keep_samples(SampleSet {
        births,
        samples,
        are_rejects: matches!(source, Source::Rejects { .. }),
    });
    Ok(json!({"id": id, "count": count}))
}

#[derive(Deserialize)]
pub(super) struct One {
    set: String,
    index: usize,
}

pub(super) fn one(app: &App, request: One) -> Answer {
    let set = app.samples(&request.set);
    let message = set
        .samples
        .get(request.index)
        .map(|it| messages::shown(it, &mut messages::viewer(&set.births)));
    Ok(json!({"message": message.unwrap_or(Value::Null)}))
}
