//! The folders that are one service's alone.

use std::fs::File;
use std::path::{Path, PathBuf};

use rowcast::schema::{segment, suffixed};

use super::{PlaceKind, Sources, Target};
use crate::model::Result;
use crate::source::mqtt::MqttSession;
use crate::source::spool::Spool;
use crate::system::lock;

const MOST_PEERS: usize = 256;

pub(super) struct State {
    /// The one of the destinations' state folders that has the spool and the MQTT sessions.
    pub home: PathBuf,
    _locks: Vec<File>,
}

fn with_suffix(folder: &Path, suffix: impl std::fmt::Display) -> PathBuf {
    let mut folder = folder.to_owned();
    folder.as_mut_os_string().push(format!("-{suffix}"));
    folder
}

impl State {
    /// Locks each destination's state folder, which for a URL may first be chosen.
    pub fn claim(targets: &mut [Target], sources: &Sources) -> Result<Self> {
        let mut filters = sources.brokers.iter().flat_map(|(_, filters)| filters);
        let has_peers = filters.all(|filter| filter.topic.starts_with("$share/"));
        let mut locks = Vec::new();
        for index in 0..targets.len() {
            let (earlier, rest) = targets.split_at_mut(index);
            let target = &mut rest[0];
            let is_chosen =
                target.location.kind != PlaceKind::Folder && target.destination.state.is_none();
            if let Some(name) = sources.name.as_ref().filter(|_| is_chosen) {
                let named = with_suffix(&target.state, suffixed(&segment(name), name));
                warn_of_orphan(&target.state, "start the service once without a name");
                target.state = named;
            }
            // PostgreSQL keeps no catalog there, and so may share another's folder.
            let real = target.state.canonicalize().ok();
            if real.is_some() && earlier.iter().any(|other| other.state.canonicalize().ok() == real)
            {
                continue;
            }
            locks.push(match is_chosen && has_peers {
                true => claim_numbered(&mut target.state)?,
                false => lock::lock_service(&target.state)?,
            });
        }
        // Adding a destination, or changing their order, must not change it.
        let rank = |target: &&Target| {
            let is_remote = target.location.kind != PlaceKind::Folder;
            (
                !Spool::is_in(&target.state),
                !MqttSession::has_client_id(&target.state),
                is_remote,
                target.address.clone(),
            )
        };
        let home =
            targets.iter().min_by_key(rank).map(|target| target.state.clone()).unwrap_or_default();
        for target in
            targets.iter().filter(|target| target.state != home && Spool::is_in(&target.state))
        {
            let help = "start a service with that destination alone, which will store them";
            warn_of_spool(&target.state, help);
        }
        if sources.kafka.is_none() {
            super::members::record(&home, targets)?;
        }
        Ok(Self { home, _locks: locks })
    }

    /// What a store calls this service.
    pub fn service_name(&self, target: &Target) -> Result<String> {
        match target.location.kind {
            PlaceKind::Postgres => MqttSession::client_id(&self.home),
            _ => Ok("serve".to_owned()),
        }
    }

    /// What a store calls the spool. One in another's folder needs a name that its own cannot have.
    pub fn spool_name(&self, target: &Target) -> Result<String> {
        match target.state == self.home {
            true => self.service_name(target),
            false => MqttSession::client_id(&self.home),
        }
    }

    /// What an earlier run has spooled is stored whatever the destination is now.
    pub fn needs_spool(&self, targets: &[Target]) -> bool {
        let is_sqlite = |target: &Target| {
            target.location.kind == PlaceKind::Folder && !target.location.has_files
        };
        !matches!(targets, [only] if is_sqlite(only)) || Spool::is_in(&self.home)
    }
}

/// Takes the first free one of a folder and its `-2`, `-3` and so on.
fn claim_numbered(state: &mut PathBuf) -> Result<File> {
    let others = (2..=MOST_PEERS).map(|number| with_suffix(state, number));
    let mut folders: Vec<_> = [state.clone()].into_iter().chain(others).collect();
    // What an earlier service left in its spool comes first.
    folders.sort_by_cached_key(|folder| !Spool::is_in(folder));
    let free = folders.iter().find_map(|folder| Some((folder, lock::lock_service(folder).ok()?)));
    let Some((folder, lock)) = free else { return lock::lock_service(state) };
    state.clone_from(folder);
    for other in &folders {
        warn_of_orphan(other, "start one more service, which will take it");
    }
    Ok(lock)
}

fn warn_of_orphan(folder: &Path, help: &str) {
    if Spool::is_in(folder) && !lock::has_service(folder) {
        warn_of_spool(folder, help);
    }
}

fn warn_of_spool(folder: &Path, help: &str) {
    tracing::warn!(help, "the spool in {} may hold messages that are not stored", folder.display());
}
