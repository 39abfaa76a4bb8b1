//! Files are staged, a commit lists them, and only then do they appear: each whole or not at all,
//! and never in place of another.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use twox_hash::XxHash3_64;

use crate::model::{Error, Result};
use crate::sink::bucket::Bucket;
use crate::system::{disk, failpoint, in_parallel};

/// Syncs that wait together share one flush of the disk.
const SYNCING_THREADS: usize = 8;
const FOLDERS_A_THREAD: usize = 6;

/// A destination of files.
#[derive(Clone, Debug)]
pub(crate) enum Place {
    Folder(PathBuf),
    Bucket(Arc<Bucket>),
}

/// A whole file that waits for its name. The catalog keeps these. It has appeared once it is gone.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    temporary: String,
    /// With its folder.
    stem: String,
    extension: String,
    /// No other run would choose that name.
    is_unique: bool,
    /// An earlier run may have published it, and been killed before it could tell.
    #[serde(skip, default = "is_read_back")]
    is_resumed: bool,
}

fn is_read_back() -> bool {
    true
}

impl Staged {
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    pub fn is_in(&self, folder: &str) -> bool {
        self.stem.starts_with(folder)
    }

    /// The names to try, which are the same after a restart.
    fn names(&self) -> impl Iterator<Item = String> {
        let Self { temporary, stem, extension, .. } = self;
        let other = move |attempt: u32| {
            let hash = XxHash3_64::oneshot(format!("{temporary}/{attempt}").as_bytes()) as u32;
            format!("{stem}-{hash:08x}.{extension}")
        };
        [format!("{stem}.{extension}")].into_iter().chain((0..).map(other))
    }
}

pub(super) struct Publisher {
    pub place: Place,
    /// The root, so that a rename is enough; for a bucket, the state's folder.
    staging: PathBuf,
    /// What starts the names of staged files. Writers with other states have their own.
    prefix: String,
}

impl Publisher {
    /// Removes the staged files that are not `committed`.
    pub fn open(place: Place, state: &Path, committed: &[Staged]) -> Self {
        let staging = match &place {
            Place::Folder(root) => root.clone(),
            Place::Bucket(_) => state.to_owned(),
        };
        let state = state.canonicalize().ok();
        let apart = state.filter(|state| staging.canonicalize().is_ok_and(|root| root != *state));
        let owner =
            apart.map_or(0, |state| XxHash3_64::oneshot(state.as_os_str().as_encoded_bytes()));
        let prefix = format!("{}{owner:x}-", disk::TEMPORARY);
        disk::sweep(&staging, &prefix, |name| committed.iter().any(|file| file.temporary == name));
        Self { place, staging, prefix }
    }

    /// Stages what `write` writes. The file goes with the path that it also gives, unless that is kept.
    pub fn stage(
        &self,
        stem: String,
        extension: String,
        is_unique: bool,
        write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<(Staged, TempPath)> {
        let failed = |error| match &self.place {
            Place::Folder(root) => {
                Error::io("write", root.join(format!("{stem}.{extension}")), error)
            }
            Place::Bucket(_) => Error::io("write a temporary file in", &self.staging, error),
        };
        let mut file = disk::temporary_in(&self.staging, &self.prefix).map_err(failed)?;
        write(file.as_file_mut()).and_then(|()| file.as_file().sync_all()).map_err(failed)?;
        let temporary = file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let staged = Staged { temporary, stem, extension, is_unique, is_resumed: false };
        Ok((staged, file.into_temp_path()))
    }

    /// Makes durable which files are staged, and that these have appeared.
    pub fn sync(&self, published: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        if let Place::Folder(root) = &self.place {
            let above = published.iter().flat_map(|name| Path::new(name).ancestors().skip(1));
            folders.extend(
                above.map(|folder| root.join(folder)).filter(|folder| *folder != self.staging),
            );
        }
        let sync = |folder: PathBuf| match folder.is_dir() {
            true => disk::sync_folder(&folder).map_err(|error| Error::io("write", folder, error)),
            false => Ok(()),
        };
        let threads = (folders.len() / FOLDERS_A_THREAD).min(SYNCING_THREADS);
        in_parallel(Vec::from_iter(folders), threads, sync)?;
        // The folder that the files have left comes last, so that none is ever in neither place.
        sync(self.staging.clone())
    }

    /// Gives a staged file its name, unless that is done. Gives the name.
    pub fn publish(&self, staged: &Staged) -> Result<String> {
        let path = self.staging.join(&staged.temporary);
        let unreadable = |error| Error::io("read", &path, error);
        if staged.is_resumed && !path.try_exists().map_err(unreadable)? {
            let mut names = staged.names();
            let first = names.next().unwrap_or_default();
            let is_there = |name: &String| matches!(&self.place, Place::Folder(root) if root.join(name).exists());
            return Ok(names.take_while(is_there).last().unwrap_or(first));
        }
        let bytes = match self.place {
            Place::Folder(_) => Vec::new(),
            Place::Bucket(_) => fs::read(&path).map_err(unreadable)?,
        };
        let bytes = bytes::Bytes::from(bytes);
        let create = |name: &str| match &self.place {
            Place::Folder(root) => {
                let target = root.join(name);
                let is_new =
                    rename(&path, &target).map_err(|error| Error::io("write", target, error))?;
                // Where a rename is a link and an unlink, a kill may have come between them.
                Ok(is_new || staged.is_resumed && staged.is_unique)
            }
            Place::Bucket(bucket) => {
                bucket.create(name, &bytes, staged.is_unique, staged.is_resumed)
            }
        };
        let mut names = staged.names();
        let name = loop {
            let name = names.next().unwrap_or_default();
            if failpoint::step(|| create(&name))? {
                break name;
            }
        };
        disk::remove_if_there(&path).map(|()| name)
    }

    /// Of a bucket this is false only if it `asks`, and has the right to.
    pub fn may_have(&self, name: &str, asks: bool) -> bool {
        match &self.place {
            Place::Folder(root) => root.join(name).exists(),
            Place::Bucket(bucket) => !(asks && bucket.lacks(name)),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match &self.place {
            Place::Folder(root) => {
                let path = root.join(name);
                disk::remove_if_there(&path)?;
                // Only a folder that is empty goes.
                let mut folders = path.ancestors().skip(1).take(name.matches('/').count());
                _ = folders.try_for_each(fs::remove_dir);
                Ok(())
            }
            Place::Bucket(bucket) => bucket.remove(name),
        }
    }
}

/// Tells whether the name was free.
fn rename(from: &Path, to: &Path) -> io::Result<bool> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut staged = TempPath::try_from_path(from)?;
    staged.disable_cleanup(true);
    match staged.persist_noclobber(to) {
        Ok(()) => Ok(true),
        Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(refusal.error),
    }
}
