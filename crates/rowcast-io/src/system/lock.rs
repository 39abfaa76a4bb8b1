//! A store has one writer at a time. A service lends it to a short job that asks.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::model::{Error, Result};

/// Held by a service for as long as it runs.
const SERVICE: &str = "_rowcast.service";
/// Held by a job that wants the store of a service, or has it.
const TURN: &str = "_rowcast.turn";
/// A service may first have to upload what it holds.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(150);

/// Keeps other writers out until it is dropped, or the process ends.
pub(crate) struct Lock {
    _store: File,
    _turn: Option<File>,
}

fn try_lock(file: &File, folder: &Path) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", folder, error)),
    }
}

fn create(folder: &Path, name: &str) -> Result<File> {
    super::disk::open_private(&folder.join(name))
        .map_err(|error| Error::io("write in", folder, error))
}

pub(crate) fn is_held(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn busy(folder: &Path) -> Error {
    Error::new(
        format!("another rowcast is writing to {}", folder.display()),
        "a store has one writer at a time: wait for that one to end, or choose another --out or \
         --state",
    )
}

/// Takes a store. One that `asks` gets it from a service too.
pub(crate) fn lock(folder: &Path, asks: bool) -> Result<Lock> {
    let store = if cfg!(unix) {
        File::open(folder).map_err(|error| Error::io("open", folder, error))?
    } else {
        create(folder, "_rowcast.lock")?
    };
    let turn = (asks && has_service(folder)).then(|| create(folder, TURN)).transpose()?;
    if let Some(turn) = &turn {
        turn.lock().map_err(|error| Error::io("lock", folder, error))?;
    }
    let started = Instant::now();
    while !try_lock(&store, folder)? {
        if turn.is_none() || started.elapsed() > HANDOVER_TIMEOUT {
            return Err(busy(folder));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(Lock { _store: store, _turn: turn })
}

/// Keeps other services out, also while the store is lent.
#[cfg(feature = "live")]
pub(crate) fn lock_service(folder: &Path) -> Result<File> {
    super::disk::make_folder(folder)
        .map_err(|error| Error::io("make the folder", folder, error))?;
    try_claim(folder, SERVICE)?.ok_or_else(|| busy(folder))
}

/// Locks a file of its own. `None` if another process has it.
pub(crate) fn try_claim(folder: &Path, name: &str) -> Result<Option<File>> {
    let file = create(folder, name)?;
    Ok(try_lock(&file, folder)?.then_some(file))
}

/// Likewise, but waits for it.
#[cfg(feature = "live")]
pub(crate) fn claim(folder: &Path, name: &str) -> Result<File> {
    let file = create(folder, name)?;
    file.lock().map(|()| file).map_err(|error| Error::io("lock", folder, error))
}

pub(crate) fn is_asked_for(folder: &Path) -> bool {
    is_held(&folder.join(TURN))
}

pub(crate) fn has_service(folder: &Path) -> bool {
    is_held(&folder.join(SERVICE))
}
