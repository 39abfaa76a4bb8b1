//! What a store remembers of its sessions: the client id, and the filters that a broker has.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Broker, Filter};
use crate::model::{Error, Result};
use crate::system::disk::write_durably;
use crate::system::fresh_id;

const CLIENT_FILE: &str = "_rowcast.client";
const SESSION_FILES: &str = "_rowcast.session-";

pub(crate) struct MqttSession {
    /// `None` for a session that is not kept.
    file: Option<PathBuf>,
    pub(super) id: String,
    pub(super) subscriptions: Subscriptions,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Subscriptions {
    pub filters: Vec<Filter>,
    /// Otherwise the broker may lack some of them.
    pub is_sure: bool,
}

fn read(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::io("read", path, error)),
    }
}

/// Of the 23 letters and digits that every broker takes, two are left for a number.
fn fresh_client_id() -> String {
    format!("rowcast{}", &fresh_id()[..14])
}

impl MqttSession {
    /// A session that ends with its connection.
    pub fn temporary() -> Self {
        Self { file: None, id: fresh_client_id(), subscriptions: Subscriptions::default() }
    }

    pub fn has_client_id(folder: &Path) -> bool {
        folder.join(CLIENT_FILE).exists()
    }

    /// Moves the client id and the sessions to a folder, unless that has an id of its own.
    pub fn move_all(from: &Path, to: &Path) -> Result<()> {
        let Some(id) = read(&from.join(CLIENT_FILE))?.filter(|_| !Self::has_client_id(to)) else {
            return Ok(());
        };
        for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(SESSION_FILES) {
                let text = read(&entry.path())?.unwrap_or_default();
                write_durably(&to.join(entry.file_name()), text.as_bytes())?;
            }
        }
        write_durably(&to.join(CLIENT_FILE), id.as_bytes())?;
        let old = from.join(CLIENT_FILE);
        std::fs::remove_file(&old).map_err(|error| Error::io("remove", old, error))
    }

    /// That of a state's folder, which is made once.
    pub fn client_id(folder: &Path) -> Result<String> {
        let path = folder.join(CLIENT_FILE);
        let new = fresh_client_id();
        match read(&path)? {
            Some(id) => Ok(id.trim().to_owned()),
            None => write_durably(&path, new.as_bytes()).map(|()| new),
        }
    }

    /// The session of a store's client with this `number`, from 0.
    pub fn of(folder: &Path, broker: &Broker, number: usize) -> Result<Self> {
        let id = broker.client_id.clone().map_or_else(|| Self::client_id(folder), Ok)?;
        let id = if number == 0 { id } else { format!("{id}{number}") };
        let hash = xxhash_rust::xxh3::xxh3_64(format!("{broker} {id}").as_bytes());
        let file = folder.join(format!("{SESSION_FILES}{hash:016x}"));
        let subscriptions =
            read(&file)?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        Ok(Self { file: Some(file), id, subscriptions })
    }

    pub(super) fn is_persistent(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn remember(&mut self, subscriptions: Subscriptions) -> Result<()> {
        let has_changed = subscriptions != self.subscriptions;
        self.subscriptions = subscriptions;
        let text = serde_json::json!(self.subscriptions).to_string();
        match &self.file {
            Some(file) if has_changed => write_durably(file, text.as_bytes()),
            _ => Ok(()),
        }
    }
}
