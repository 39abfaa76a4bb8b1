//! Finds the built-in policy that some samples fit.

use crate::explain::Step;
use crate::{Compiler, Context, Loader, Plan, Timestamp};

const MAX_SAMPLES: usize = 200;
const MAX_BYTES: usize = 4 << 20;
/// The score that a policy needs: a point for each of its paths in a message, on average.
const MIN_SCORE: f64 = 2.0;
/// The points for a topic that a policy asks for, or that starts with its id.
const TOPIC_SCORE: usize = 2;

/// The first messages, each with its topic.
#[derive(Default)]
pub struct Samples {
    messages: Vec<(Vec<u8>, Option<String>, Timestamp)>,
    bytes: usize,
}

impl Samples {
    pub fn add(&mut self, payload: &[u8], context: &Context<'_>) {
        if self.messages.len() < MAX_SAMPLES && self.bytes < MAX_BYTES {
            self.bytes += payload.len();
            self.messages.push((
                payload.to_vec(),
                context.topic.map(str::to_owned),
                context.received,
            ));
        }
    }

    /// Of policies as ids and texts, the one that knows the most about the samples.
    pub fn best_fit<'p>(
        &self,
        policies: &[(&'p str, &str)],
        loader: &impl Loader,
    ) -> Option<&'p str> {
        let scored = policies.iter().filter_map(|&(id, text)| {
            let plan = Compiler::new().loader(loader).source(id, text).compile().ok()?;
            // The other dialects take anything.
            if plan.file_settings().is_some() {
                return None;
            }
            Some((self.score(&plan, id, text)?, id))
        });
        let variant = |id: &str| {
            policies
                .iter()
                .any(|(other, _)| id.strip_prefix(other).is_some_and(|rest| rest.starts_with('-')))
        };
        let fitting = scored.filter(|(score, id)| *score >= MIN_SCORE && !variant(id));
        fitting.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
    }

    /// How many of the paths that a plan names are in a message, on average. `None` if it fails
    /// on many, or stores few.
    fn score(&self, plan: &Plan, id: &str, text: &str) -> Option<f64> {
        let mut mapper = plan.mapper();
        mapper.trace();
        let mut score = 0;
        let mut stored = 0;
        let mut failed = 0;
        for (payload, topic, received) in &self.messages {
            let now = Context::at(*received);
            let context = topic.as_deref().map_or(now, |topic| now.with_topic(topic));
            let outcomes = mapper.map(payload, &context);
            let found = outcomes.steps().iter().filter_map(|step| match step {
                Step::Cell { path: Some(path), raw: Some(_), .. }
                    if path.contains('[') && !path.starts_with("@topic") =>
                {
                    Some(path)
                }
                _ => None,
            });
            let starred = outcomes.steps().iter().flat_map(|step| match step {
                Step::Emitted { starred, .. } => starred.as_slice(),
                _ => &[],
            });
            let objects = starred
                .filter_map(|[_, path, _]| Some(path.strip_prefix('[')?.split_once("][")?.0));
            let listed = objects.filter(|key| text.contains(&format!("\"{key}\"")));
            let found = foldhash::HashSet::from_iter(found.map(String::as_str).chain(listed)).len();
            failed += usize::from(outcomes.clone().any(|outcome| outcome.is_err()));
            if outcomes.clone().any(|outcome| outcome.is_ok()) {
                let minds_topic = topic.as_ref().is_some_and(|topic| {
                    topic.starts_with(id) && found > 0
                        || mapper.map(payload, &now.with_topic("-")).next().is_none()
                });
                score += found + usize::from(minds_topic) * TOPIC_SCORE;
                stored += 1;
            }
        }
        let all = self.messages.len();
        (2 * stored >= all && 5 * failed <= all).then(|| score as f64 / all as f64)
    }
}
