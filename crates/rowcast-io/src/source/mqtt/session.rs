//! What a store remembers of its sessions: the client id, and the filters that a broker has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Broker, Filter};
use crate::model::{Error, Result};
use crate::system::disk::{id_in, named_like, read_text, write_durably};
use crate::system::fresh_id;

const CLIENT_FILE: &str = "_rowcast.client";
const SESSION_FILES: &str = "_rowcast.session-";

pub(crate) struct MqttSession {
    /// `None` for a session that is not kept.
    file: Option<PathBuf>,
    pub(super) id: String,
    /// What tells it from other sessions in the spool.
    pub key: u64,
    pub(super) subscriptions: Subscriptions,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Subscriptions {
    pub filters: Vec<Filter>,
    /// Otherwise the broker may lack some of them.
    pub is_sure: bool,
    /// The topics of those that it has granted.
    #[serde(default)]
    pub granted: BTreeSet<String>,
    /// Those that it had granted before the last that brought retained messages.
    #[serde(default)]
    pub earlier: BTreeSet<String>,
    /// By a subscription's identifier, the filters whose copies are kept in place of its own.
    #[serde(default)]
    pub outranked_by: BTreeMap<u32, Vec<String>>,
}

/// Of the 23 letters and digits that every broker takes, two are left for a number.
fn fresh_client_id() -> String {
    format!("rowcast{}", &fresh_id()[..14])
}

impl Subscriptions {
    fn read(file: &Path) -> Result<Self> {
        let text = read_text(file)?.unwrap_or_default();
        let mut read: Self = serde_json::from_str(&text).unwrap_or_default();
        // Format 1 did not list them.
        if read.is_sure && !text.contains("\"granted\":") {
            read.granted = read.filters.iter().map(|filter| filter.topic.clone()).collect();
        }
        Ok(read)
    }
}

impl MqttSession {
    /// A session that ends with its connection.
    pub fn temporary() -> Self {
        Self { file: None, id: fresh_client_id(), key: 0, subscriptions: Subscriptions::default() }
    }

    pub fn has_client_id(folder: &Path) -> bool {
        folder.join(CLIENT_FILE).exists()
    }

    /// Moves the client id and the sessions to a folder, unless that has an id of its own.
    pub fn move_all(from: &Path, to: &Path) -> Result<()> {
        let Some(id) = read_text(&from.join(CLIENT_FILE))?.filter(|_| !Self::has_client_id(to))
        else {
            return Ok(());
        };
        for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(SESSION_FILES) {
                let text = read_text(&entry.path())?.unwrap_or_default();
                write_durably(&to.join(entry.file_name()), text.as_bytes())?;
            }
        }
        write_durably(&to.join(CLIENT_FILE), id.as_bytes())?;
        let old = from.join(CLIENT_FILE);
        std::fs::remove_file(&old).map_err(|error| Error::io("remove", old, error))
    }

    /// That of a state's folder, which is made once.
    pub fn client_id(folder: &Path) -> Result<String> {
        id_in(&folder.join(CLIENT_FILE), fresh_client_id())
    }

    /// The topics of the filters that a folder's sessions have.
    pub fn topics_in(folder: &Path) -> BTreeSet<String> {
        let sessions = named_like(folder, SESSION_FILES).into_iter();
        let filters =
            sessions.flat_map(|file| Subscriptions::read(&file).unwrap_or_default().filters);
        filters.map(|filter| filter.topic).collect()
    }

    /// The session of a store's client with this `number`, from 0.
    pub fn of(folder: &Path, broker: &Broker, number: usize) -> Result<Self> {
        let id = broker.client_id.clone().map_or_else(|| Self::client_id(folder), Ok)?;
        let id = if number == 0 { id } else { format!("{id}{number}") };
        let key = twox_hash::XxHash3_64::oneshot(format!("{broker} {id}").as_bytes());
        let file = folder.join(format!("{SESSION_FILES}{key:016x}"));
        Ok(Self { subscriptions: Subscriptions::read(&file)?, file: Some(file), id, key })
    }

    pub(super) fn is_persistent(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn remember(&mut self, change: impl FnOnce(&mut Subscriptions)) -> Result<()> {
        let before = self.subscriptions.clone();
        change(&mut self.subscriptions);
        let text = serde_json::json!(self.subscriptions).to_string();
        match &self.file {
            Some(file) if before != self.subscriptions => write_durably(file, text.as_bytes()),
            _ => Ok(()),
        }
    }
}
