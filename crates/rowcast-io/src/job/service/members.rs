//! Which destinations share a spool and an MQTT session, so that leaving one out loses nothing.

use std::fs;
use std::path::{Path, PathBuf};

use super::Target;
use crate::model::{Error, Result};
use crate::source::deliveries::KEYS_FOLDER;
use crate::source::mqtt::MqttSession;
use crate::source::spool::{self, Spool};
use crate::system::disk::{remove_if_there, write_durably};

/// In the home folder: the address of each destination, a line each.
const READERS: &str = "_rowcast.readers";
/// In each other state folder: the path of the home folder.
const HOME: &str = "_rowcast.home";

fn readers_of(home: &Path) -> Vec<String> {
    let text = fs::read_to_string(home.join(READERS)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Refuses to go on while an earlier start's spool would be stranded, or be deleted before one of its
/// readers has it. Otherwise it brings that start's MQTT session along.
pub(super) fn record(home: &Path, targets: &[Target]) -> Result<()> {
    let real_home = home.canonicalize().map_err(|error| Error::io("use", home, error))?;
    let is_member = |address: &String| targets.iter().any(|target| target.address == *address);
    if let Some(absent) = readers_of(home).iter().find(|address| !is_member(address))
        && Spool::is_in(&home.join(spool::FOLDER))
    {
        let message = format!(
            "the spool may hold messages that {absent} lacks, and that is no destination now"
        );
        return Err(refusal(message, &home.join(READERS)));
    }
    for target in targets {
        let pointer = target.state.join(HOME);
        let former = fs::read_to_string(&pointer).ok().map(PathBuf::from);
        let is_left =
            |former: &PathBuf| *former != real_home && readers_of(former).contains(&target.address);
        if let Some(former) = former.filter(is_left) {
            if Spool::is_in(&former.join(spool::FOLDER)) {
                let message = format!(
                    "the spool in {} may hold messages that {} lacks, and its destination is left out",
                    former.display(),
                    target.location.name
                );
                return Err(refusal(message, &pointer));
            }
            MqttSession::move_all(&former, home)?;
            // On another disk they stay, and only a retry from before this start is stored again.
            _ = fs::rename(former.join(KEYS_FOLDER), home.join(KEYS_FOLDER));
        }
        let is_guest = target.state.canonicalize().is_ok_and(|state| state != real_home);
        replace(&pointer, is_guest.then(|| real_home.display().to_string()))?;
    }
    let addresses = targets.iter().map(|target| target.address.clone() + "\n");
    replace(&home.join(READERS), (targets.len() > 1).then(|| addresses.collect()))
}

fn refusal(message: String, record: &Path) -> Error {
    let help = format!(
        "run the service with its earlier destinations until they have caught up; or to give those \
         messages up, delete {}",
        record.display()
    );
    Error::new(message, help)
}

fn replace(path: &Path, text: Option<String>) -> Result<()> {
    match text {
        Some(text) => write_durably(path, text.as_bytes()),
        None => remove_if_there(path),
    }
}
