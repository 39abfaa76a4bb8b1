//! Finds the built-in policy that some samples fit.

use crate::decode::Format;
use crate::explain::Step;
use crate::{Compiler, Context, Loader, Plan, Timestamp};

const MAX_SAMPLES: usize = 200;
const MAX_BYTES: usize = 4 << 20;
/// The score that a policy needs: a point for each of its paths in a message, on average.
const MIN_SCORE: f64 = 2.0;
/// The points for a topic that a policy asks for, and for one that names its product.
const TOPIC_SCORE: usize = 1;
const NAME_SCORE: usize = 3;

/// A draft suits any message, so a ready policy must know more than that to be run unseen.
const SURE_SCORE: f64 = 3.0;

pub(crate) struct Ready<'p> {
    pub id: &'p str,
    pub text: &'p str,
    pub plan: Plan,
}

/// The policies of known products, compiled.
pub struct ReadyPolicies<'p>(Vec<Ready<'p>>);

/// Whether a level of a topic starts with the name of a product, as in `rtl_433/…` or `shellypro2pm-…/…`.
fn names_product(topic: &str, id: &str) -> bool {
    let plain = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
    topic.split('/').any(|level| plain(level).starts_with(&plain(id)))
}

impl<'p> ReadyPolicies<'p> {
    /// From the id and the text of each. One that does not compile by itself is passed over.
    pub fn new(policies: &[(&'p str, &'p str)]) -> Self {
        struct Nothing;
        impl Loader for Nothing {}
        Self::with_loader(policies, &Nothing)
    }

    pub(crate) fn with_loader(policies: &[(&'p str, &'p str)], loader: &impl Loader) -> Self {
        let is_variant = |id: &str| {
            policies
                .iter()
                .any(|(other, _)| id.strip_prefix(other).is_some_and(|rest| rest.starts_with('-')))
        };
        let compiled =
            policies.iter().filter(|(id, _)| !is_variant(id)).filter_map(|&(id, text)| {
                let plan = Compiler::new().loader(loader).source(id, text).compile().ok()?;
                // The other dialects take anything.
                plan.file_settings().is_none().then_some(Ready { id, text, plan })
            });
        Self(compiled.collect())
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &'p str> {
        self.0.iter().map(|ready| ready.id)
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Ready<'p>> {
        self.0.iter().find(|ready| ready.id == id)
    }

    pub(crate) fn named_by(&self, topic: &str) -> Option<&'p str> {
        self.ids().find(|id| names_product(topic, id))
    }

    /// The one that is made for a format.
    pub(crate) fn reader_of(&self, format: Format) -> Option<&'p str> {
        let reads =
            |ready: &&Ready<'_>| ready.plan.program.decodings.iter().any(|it| it.format == format);
        self.0.iter().find(reads).filter(|_| format != Format::Json).map(|ready| ready.id)
    }

    fn fit(&self, samples: &Samples, least: f64) -> Option<&'p str> {
        let scored =
            self.0.iter().filter_map(|it| Some((samples.score(&it.plan, it.id, it.text)?, it.id)));
        scored
            .filter(|(score, _)| *score >= least)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, id)| id)
    }

    /// The one that knows the most about some samples.
    pub(crate) fn best_fit(&self, samples: &Samples) -> Option<&'p str> {
        self.fit(samples, MIN_SCORE)
    }

    /// The same, if there is little doubt. They read no format but JSON, unless they are made for it.
    pub(crate) fn surest_fit(&self, samples: &Samples, format: Format) -> Option<&'p str> {
        self.fit(samples, SURE_SCORE).filter(|_| format == Format::Json)
    }
}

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
                let mut needs_topic = || mapper.map(payload, &now.with_topic("-")).next().is_none();
                score += found
                    + match topic {
                        Some(topic) if names_product(topic, id) => NAME_SCORE,
                        Some(_) if found > 0 && needs_topic() => TOPIC_SCORE,
                        _ => 0,
                    };
                stored += 1;
            }
        }
        let all = self.messages.len();
        (2 * stored >= all && 5 * failed <= all).then(|| score as f64 / all as f64)
    }
}
