//! The folders that are one service's alone.

use std::fs::File;
use std::path::{Path, PathBuf};

use rowcast::schema::{segment, suffixed};

use super::owner::{Candidate, Owner};
use super::{PlaceKind, Sources, Target};
use crate::model::{Error, Result};
use crate::source::mqtt::MqttSession;
use crate::source::spool::{self, Spool};
use crate::system::{disk, lock};

/// In a local store, what starts the names of the folders of its services after the first.
const FURTHER: &str = "_rowcast.service-";

pub(super) struct State {
    /// The one of the destinations' state folders that has the spool and the MQTT sessions.
    pub home: PathBuf,
    /// Each folder that was chosen for it, with what that records.
    pub owned: Vec<(PathBuf, Owner)>,
    _locks: Vec<File>,
}

fn with_suffix(folder: &Path, suffix: impl std::fmt::Display) -> PathBuf {
    let mut folder = folder.to_owned();
    folder.as_mut_os_string().push(format!("-{suffix}"));
    folder
}

fn automatic_name(number: impl std::fmt::Display) -> String {
    format!("service-{number}")
}

impl State {
    /// Locks each destination's state folder, which for a URL may first be chosen.
    pub fn claim(targets: &mut [Target], sources: &Sources, service: &Owner) -> Result<Self> {
        let mut locks = Vec::new();
        let mut owned = Vec::new();
        let mut states_folder = None;
        for index in 0..targets.len() {
            let (earlier, rest) = targets.split_at_mut(index);
            let target = &mut rest[0];
            if target.location.kind != PlaceKind::Folder && target.destination.state.is_none() {
                let all = states_folder.insert(target.state.with_file_name(""));
                disk::make_private_folder(all)
                    .map_err(|error| Error::io("make the folder", &all, error))?;
                let _choosing = lock::claim(all, "_rowcast.choosing")?;
                owned.push(choose_for_url(target, all, service)?);
                locks.push(lock::lock_service(&target.state)?);
                continue;
            }
            // PostgreSQL keeps no catalog there, and so may share another's folder.
            let real = target.state.canonicalize().ok();
            if real.is_none() || earlier.iter().all(|other| other.state.canonicalize().ok() != real)
            {
                locks.push(lock::lock_service(&target.state)?);
            }
        }
        for folder in states_folder.iter().flat_map(|all| disk::named_like(all, "")) {
            Candidate::at(folder, "NAME".to_owned()).warn_if_orphaned();
        }
        let home = match &*targets {
            [only] if owned.is_empty() && only.destination.state.is_none() => {
                owned.push_mut(choose_in_store(&only.state, service, true)?).0.clone()
            }
            _ => {
                let home = choose_home(targets);
                if owned.iter().all(|(folder, _)| *folder != home) {
                    owned.push(choose_in_store(&home, service, false)?);
                }
                home
            }
        };
        if sources.kafka.is_none() {
            super::members::record(&home, targets)?;
        }
        Ok(Self { home, owned, _locks: locks })
    }

    /// What a store calls this service.
    pub fn service_name(&self, target: &Target) -> Result<String> {
        match target.location.kind == PlaceKind::Postgres
            || self.home.parent() == Some(&target.state)
        {
            true => MqttSession::client_id(&self.home),
            false => Ok("serve".to_owned()),
        }
    }

    /// What a store calls the spool. One in another's folder needs a name that its own cannot have.
    pub fn spool_name(&self, target: &Target) -> Result<String> {
        match target.state == self.home {
            true => self.service_name(target),
            false => MqttSession::client_id(&self.home),
        }
    }
}

/// Adding a destination, or changing their order, must not change it.
fn choose_home(targets: &[Target]) -> PathBuf {
    let has_spool = |target: &Target| Spool::is_in(&target.state.join(spool::FOLDER));
    let rank = |target: &&Target| {
        let is_remote = target.location.kind != PlaceKind::Folder;
        (
            !has_spool(target),
            !MqttSession::has_client_id(&target.state),
            is_remote,
            target.address.clone(),
        )
    };
    let home =
        targets.iter().min_by_key(rank).map(|target| target.state.clone()).unwrap_or_default();
    for target in targets.iter().filter(|target| target.state != home && has_spool(target)) {
        let help = "start a service with that destination alone, which will store them";
        tracing::warn!(
            help,
            "the spool in {} may hold messages that are not stored",
            target.state.display()
        );
    }
    home
}

/// Records a service in the folder that is its own, or else in a new one.
fn settle(
    mut service: Owner,
    candidates: &[Candidate],
    chosen: Option<&Candidate>,
    new_folder: impl Fn(&str) -> PathBuf,
) -> Result<(PathBuf, Owner)> {
    let folder = if let Some(Candidate { folder, owner, .. }) = chosen {
        service.name.clone_from(&owner.name);
        service.is_named = owner.is_named;
        service.server = service.server.or(owner.server.clone());
        service.addresses.retain(|address| !owner.addresses.contains(address));
        service.addresses.splice(..0, owner.addresses.clone());
        folder.clone()
    } else if service.is_named {
        new_folder(&suffixed(&segment(&service.name), &service.name))
    } else {
        let is_free = |number: &usize| {
            candidates.iter().all(|one| {
                one.owner.name != automatic_name(number)
                    && one.folder != new_folder(&number.to_string())
            })
        };
        let number = (1..).find(is_free).unwrap_or_default();
        service.name = automatic_name(number);
        new_folder(&number.to_string())
    };
    if chosen.is_some_and(|chosen| chosen.is_running) {
        let message = format!("the service {} is running already", service.name);
        return Err(Error::new(message, "stop it first, or give this one another --name"));
    } else if !folder.is_dir() {
        disk::make_private_folder(&folder)
            .map_err(|error| Error::io("make the folder", &folder, error))?;
    }
    service.save(&folder)?;
    Ok((folder, service))
}

/// Among the folders in `all`, those of its destination are known by the server or by the address.
fn choose_for_url(target: &mut Target, all: &Path, service: &Owner) -> Result<(PathBuf, Owner)> {
    let usual = target.state.clone();
    let numbered =
        |suffix: &str| if suffix == "1" { usual.clone() } else { with_suffix(&usual, suffix) };
    let mut service = service.clone();
    service.addresses = vec![target.address.clone()];
    service.server = target.server_id();
    let mut candidates = Vec::new();
    for folder in disk::named_like(all, "").into_iter().filter(|folder| folder.is_dir()) {
        let number =
            folder.to_string_lossy().rsplit('-').next().and_then(|last| last.parse::<u8>().ok());
        let number = number
            .filter(|number| numbered(&number.to_string()) == folder)
            .or((folder == usual).then_some(1));
        let candidate = Candidate::at(folder, automatic_name(number.unwrap_or_default()));
        let Owner { addresses, server, .. } = &candidate.owner;
        if number.is_some()
            || server.is_some() && *server == service.server
            || addresses.iter().any(|address| on_loopback(address) == on_loopback(&target.address))
        {
            candidates.push(candidate);
        }
    }
    let chosen = service.choose(&candidates, false)?;
    let (folder, owner) = settle(service, &candidates, chosen, numbered)?;
    target.state.clone_from(&folder);
    target.address.clone_from(&owner.addresses[0]);
    Ok((folder, owner))
}

/// An address, with one spelling for this machine and for a host's name.
fn on_loopback(address: &str) -> String {
    let Some((server, database)) =
        address.strip_prefix("postgres://").and_then(|rest| rest.split_once('/'))
    else {
        return address.to_owned();
    };
    let (host, port) = server.rsplit_once(':').unwrap_or((server, ""));
    let is_local = matches!(host, "127.0.0.1" | "[::1]") || host.starts_with("%2F");
    format!("{}:{port}/{database}", if is_local { "localhost" } else { host }.to_ascii_lowercase())
}

/// The first service of a local store has the store's folder. If it `has_room`, each other one has a folder in that.
fn choose_in_store(store: &Path, service: &Owner, has_room: bool) -> Result<(PathBuf, Owner)> {
    let further = disk::named_like(store, FURTHER).into_iter().filter(|_| has_room);
    let folders = [store.to_owned()].into_iter().chain(further);
    let mut candidates: Vec<_> =
        folders.map(|folder| Candidate::at(folder, automatic_name(1))).collect();
    // It is this process that has the store's lock.
    candidates[0].is_running = false;
    if service.is_named
        && !candidates[0].owner.is_named
        && service.choose(&candidates, true)?.is_none()
    {
        // Giving the one service of a store a name does not make it another.
        let mut unnamed = service.clone();
        unnamed.is_named = false;
        if unnamed.choose(&candidates[..1], true)?.is_some() {
            candidates[0].owner.name.clone_from(&service.name);
            candidates[0].owner.is_named = true;
        }
    }
    let chosen = service.choose(&candidates, true)?;
    if chosen.is_none() && !has_room {
        let name = &candidates[0].owner.name;
        if candidates[0].is_in_use() {
            let message = format!(
                "the spool and the sessions in {} are those of the service {name}",
                store.display()
            );
            return Err(Error::new(
                message,
                format!(
                    "pass --name {name} to go on as that one, or give this one another state folder"
                ),
            ));
        }
        return settle(service.clone(), &[], None, |_| store.to_owned());
    }
    let settled = settle(service.clone(), &candidates, chosen, |suffix| {
        store.join(format!("{FURTHER}{suffix}"))
    })?;
    for other in candidates.iter().filter(|other| other.folder != settled.0) {
        other.warn_if_orphaned();
    }
    Ok(settled)
}
