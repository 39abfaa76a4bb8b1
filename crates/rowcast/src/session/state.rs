//! What a session remembers, as keys and values that a caller can save.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Session;
use crate::Windows;
use crate::exec::{BACKFILL, SERIES};

/// A session's state as a value. It serialises as a map of texts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct State(BTreeMap<String, String>);

/// Saved state that this release cannot read.
#[derive(Debug, thiserror::Error)]
#[error("the saved `{key}` cannot be read: {cause}")]
pub struct StateError {
    key: String,
    #[source]
    cause: serde_json::Error,
}

impl StateError {
    pub(crate) fn new(key: &str, cause: serde_json::Error) -> Self {
        Self { key: crate::text::shorten(key), cause }
    }
}

impl Session {
    /// The key of the number of messages so far, which goes on from one stream to the next.
    pub const OFFSET: &str = "offset";
    /// The key of the open windows of an EdgeCommons `aggregate`, which belong to one stream.
    pub const WINDOWS: &str = "windows";
    /// What the key of each Sparkplug node's births starts with.
    pub const BIRTHS: &str = "births of ";
    /// What the key of each series starts with.
    pub const SERIES: &str = SERIES;

    /// Brings a state up to date, at a cost that follows what has changed. It must be the one that the
    /// session was last saved to or [resumed](Self::resume) from; for a new session, an empty one.
    pub fn save(&mut self, state: &mut State) {
        self.take_changes(|key, value| match value {
            Some(value) => _ = state.0.insert(key.to_owned(), value.to_owned()),
            None => _ = state.0.remove(key),
        });
    }

    /// Goes on from a state, in place of its own. The policies may have changed since it was saved.
    ///
    /// # Errors
    /// If the state is damaged, or a newer rowcast wrote it.
    pub fn resume(&mut self, state: &State) -> Result<(), StateError> {
        self.forget_stream();
        self.forget_series();
        state.0.iter().try_for_each(|(key, value)| self.restore(key, value))
    }

    /// For a store of keys and values: gives `each` every key that has changed since the last call, with its
    /// value, or with `None` if it is gone. Commit them with the rows that the session has given.
    pub fn take_changes(&mut self, mut each: impl FnMut(&str, Option<&str>)) {
        for (node, saved) in self.decoder.births().take_changes() {
            each(&format!("{}{node}", Self::BIRTHS), saved.as_deref());
        }
        if let Some(stage) = self.stage.as_ref().filter(|_| std::mem::take(&mut self.has_changed)) {
            each(Self::OFFSET, Some(&stage.offset.to_string()));
            each(Self::WINDOWS, stage.saved().as_deref());
        }
        if let Some(memory) = &mut self.mapper.state.memory {
            memory.take_changes(&mut each);
        }
        if let Some(windows) = &mut self.windows {
            windows.take_changes(&mut each);
        }
    }

    /// Drops its births, its count of messages and the windows of an `aggregate`.
    pub fn forget_stream(&mut self) {
        self.has_changed = false;
        self.decoder.births().clear();
        if let Some(stage) = &mut self.stage {
            *stage = super::Stage::new(std::sync::Arc::clone(&self.mapper.program));
        }
    }

    /// Drops its series, and the windows of its rollups.
    pub fn forget_series(&mut self) {
        self.mapper.state.memory.iter_mut().for_each(|memory| memory.clear());
        self.windows.iter_mut().for_each(Windows::clear);
    }

    /// Takes in one key and value that [`take_changes`](Self::take_changes) gave.
    ///
    /// # Errors
    /// If the value is damaged, or a newer rowcast wrote it.
    pub fn restore(&mut self, key: &str, value: &str) -> Result<(), StateError> {
        let restored = match (key, &mut self.stage, &mut self.mapper.state.memory) {
            _ if let Some(node) = key.strip_prefix(Self::BIRTHS) => {
                self.decoder.births().restore(node, value)
            }
            (Self::OFFSET, Some(stage), _) => {
                serde_json::from_str(value).map(|offset| stage.offset = offset)
            }
            (Self::WINDOWS, Some(stage), _) => stage.restore(value),
            (_, _, Some(memory)) if key.starts_with(SERIES) || key.starts_with(BACKFILL) => {
                memory.restore(key, value)
            }
            _ => {
                return self.windows.as_mut().map_or(Ok(()), |windows| windows.restore(key, value));
            }
        };
        restored.map_err(|cause| StateError::new(key, cause))
    }

    /// Sets how many series it may remember. The row of any further one is a `too-many-series` reject.
    pub fn set_max_series(&mut self, limit: usize) {
        if let Some(memory) = &mut self.mapper.state.memory {
            memory.max_series = limit;
        }
    }

    /// Whether it remembers any series.
    pub fn has_series(&self) -> bool {
        self.mapper.state.memory.as_ref().is_some_and(|memory| !memory.is_empty())
    }

    /// Says that the messages up to the next [`finish`](Self::finish) are a file with this name; with `None`,
    /// that they are none. While a file has had only rows that are older than a series' memory, it is a
    /// backfill, and they are computed by themselves. `is_repeat` says that the memory has seen it before.
    ///
    /// Gives what the keys of that backfill's state start with.
    pub fn begin_file(&mut self, name: Option<&str>, is_repeat: bool) -> Option<String> {
        let memory = self.mapper.state.memory.as_mut()?;
        memory.begin_file(name, is_repeat);
        name.map(|_| memory.backfill_prefix())
    }

    /// Exchanges its series for those of another session of the same plan.
    pub fn swap_series(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.mapper.state.memory, &mut other.mapper.state.memory);
    }

    /// While this is set, the file's rows change no memory, and only show which series it has newer rows of.
    /// Their older ones are then late, and no backfill.
    pub fn set_surveying(&mut self, is_surveying: bool) {
        if let Some(memory) = &mut self.mapper.state.memory {
            memory.set_surveying(is_surveying);
        }
    }

    /// Whether the survey has met a series of which it has seen only older rows.
    pub fn may_be_backfill(&self) -> bool {
        self.mapper.state.memory.as_ref().is_some_and(|memory| memory.may_be_backfill())
    }
}
