//! Drafts a policy from sample messages.
//!
//! ```
//! use rowcast::{Context, Plan, Timestamp};
//!
//! let mut sampler = rowcast::infer::Sampler::default();
//! sampler.add(br#"{"pump": "p1", "bar": 2.5}"#, &Context::at(Timestamp::from_micros(0)))?;
//! let policy = sampler.draft().policy("pumps", "plant", "pumps");
//! assert!(Plan::compile(policy)?.ids().eq(["pumps"]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod built_in;
mod draft;
mod guess;
mod names;
mod nesting;
mod profile;
mod scalars;
mod times;
mod topics;

pub use draft::Draft;
pub(crate) use guess::{Guess, column_name};

use crate::decode::{Document, Format};
use crate::exec::Reader;
use crate::{Context, Loader, Reject};
use built_in::{ReadyPolicies, Samples};
use profile::Profile;

/// Learns the shape of messages, in bounded memory.
#[derive(Default)]
pub struct Sampler {
    reader: Reader,
    profile: Profile,
    samples: Samples,
    /// That of the last message.
    format: Format,
}

impl Sampler {
    /// Takes in one message: JSON, or a [`Document`] with its context.
    ///
    /// # Errors
    /// If it is no JSON. It then counts for nothing.
    pub fn add(&mut self, message: &[u8], context: &Context<'_>) -> Result<(), Reject> {
        let document = Document { text: message, context: *context };
        let message = &document.typed();
        self.format = document.format();
        let (json, arena) = self.reader.read(message)?;
        self.profile.add(json, arena);
        if let Some(topic) = context.topic {
            self.profile.topics.add(topic, message);
        }
        self.samples.add(message, context);
        Ok(())
    }

    /// How many messages it has taken in.
    pub fn messages(&self) -> u64 {
        self.profile.messages()
    }

    /// A policy that stores them.
    pub fn draft(&self) -> Draft<'_> {
        Draft::of(&self.profile, self.format)
    }

    /// Of some policies, each an id and a text, the one that knows the most about the messages.
    pub fn best_fit<'p>(
        &self,
        policies: &[(&'p str, &str)],
        loader: &impl Loader,
    ) -> Option<&'p str> {
        let best = ReadyPolicies::with_loader(policies, loader).best_fit(&self.samples)?.to_owned();
        policies.iter().map(|(id, _)| *id).find(|id| *id == best)
    }
}
