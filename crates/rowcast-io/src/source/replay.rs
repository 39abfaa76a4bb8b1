//! A store's own rejects, a page at a time.

use std::sync::Arc;

use rowcast::Plan;
use rowcast::decode::{JsonReader, is_binary};

use super::text::Splitter;
use super::{HTTP, Next, Recovery, Source, Start};
use crate::model::{Chunk, Content, Message, RejectFilter, Replay, Replayed, Result, StoredReject};

/// It ends after each page, since only a seek can read the store.
pub(crate) struct ReplaySource {
    filter: RejectFilter,
    settings: Arc<Replay>,
    /// One for each set of flags that the rejects were first mapped with.
    plans: Vec<(serde_json::Value, Plan)>,
    /// The page has the first rejects with an id above this.
    after: i64,
    /// The id of the last one on it.
    page_end: Option<i64>,
    /// Those that come later may be of this very replay.
    last: Option<i64>,
    page: Option<Chunk>,
}

impl ReplaySource {
    pub fn new(
        filter: RejectFilter,
        settings: Replay,
        plans: Vec<(serde_json::Value, Plan)>,
    ) -> Self {
        let settings = Arc::new(settings);
        Self { filter, settings, plans, after: 0, page_end: None, last: None, page: None }
    }

    /// Tells whether there may be another page.
    pub fn turn_page(&mut self) -> bool {
        self.page_end.take().map(|end| self.after = end).is_some()
    }
}

/// The unreadable messages of a request are one reject, a line each. Once all can be read, they are
/// mapped as a list.
fn as_one_message(stored: &StoredReject, payload: Vec<u8>, plan: &Plan) -> Vec<u8> {
    if stored.file != HTTP || stored.policy.is_some() || stored.label.is_some() {
        return payload;
    }
    let mut reader = JsonReader::new(plan.input_kind());
    let frames = Splitter::values_of(&payload, plan.input_kind(), &mut reader);
    let texts: Vec<_> = frames
        .map(|frame| &payload[frame.range])
        .map_while(|text| reader.is_json(text).then_some(text))
        .collect();
    let read: usize = texts.iter().map(|text| text.len() + 1).sum();
    if texts.len() < 2 || read < payload.trim_ascii().len() {
        return payload;
    }
    [b"[", &texts.join(&b',')[..], b"]"].concat()
}

impl Source for ReplaySource {
    fn seek(&mut self, store: &mut dyn Recovery) -> Result<Start> {
        let last = self.last.map_or_else(|| store.last_reject(), Ok)?;
        self.last = Some(last);
        let page = self.page.insert(Chunk::default());
        for mut stored in store.rejects(&self.filter, (self.after, last))? {
            self.page_end = Some(stored.id);
            if self.settings.only.as_ref().is_some_and(|ids| !ids.contains(&stored.id)) {
                continue;
            }
            // One with other flags has come since the plans were made, and waits for the next replay.
            let Some((_, plan)) = self.plans.iter().find(|(flags, _)| *flags == stored.flags)
            else {
                continue;
            };
            let payload = std::mem::take(&mut stored.payload);
            let label = stored.label.clone().unwrap_or_default();
            let is_misread = |_: &_| {
                str::from_utf8(&payload).is_err()
                    && !is_binary(plan, &label, stored.topic.as_deref(), &payload)
            };
            let charset = self.settings.charset.filter(is_misread);
            let payload = charset
                .and_then(|charset| charset.decode(&payload))
                .unwrap_or_else(|| payload.into());
            let payload = as_one_message(&stored, payload, plan);
            let origin = stored.file.as_str().into();
            let topic = stored.topic.as_deref().map(Into::into);
            let record = stored.record.as_deref().map(Into::into);
            let StoredReject { received, is_load_time, .. } = stored;
            let content = Content::Replayed(Box::new(Replayed {
                stored,
                plan: plan.clone(),
                settings: Arc::clone(&self.settings),
                marks: store.marks(),
            }));
            let message = Message::new(&origin, content, payload.into(), received);
            page.messages.push(Message { topic, is_load_time, record, ..message });
        }
        Ok(Start::default())
    }

    fn next(&mut self) -> Result<Next<Chunk>> {
        Ok(self.page.take().map_or(Next::End, Next::Chunk))
    }
}
