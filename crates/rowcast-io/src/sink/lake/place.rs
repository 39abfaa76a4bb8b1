//! Where files appear, each whole or not at all, and never in place of another.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Result};
use crate::sink::bucket::Bucket;
use crate::sink::disk;
use crate::sink::state::fresh_id;

/// A destination of files.
#[derive(Clone, Debug)]
pub enum Place {
    /// On a local disk.
    Folder(PathBuf),
    /// In cloud storage.
    Bucket(Arc<Bucket>),
}

pub(super) struct Publisher {
    pub place: Place,
    /// What starts the names of unfinished files. Writers with other states have their own.
    temporary: String,
    /// The folders with names that are not yet durable.
    unsynced: Mutex<BTreeSet<PathBuf>>,
}

impl Publisher {
    pub fn open(place: Place, state: &Path) -> Result<Self> {
        let mut temporary = disk::TEMPORARY.to_owned();
        if let Place::Folder(root) = &place {
            disk::make_folder(root).map_err(|error| Error::io("make the folder", root, error))?;
            let state = state
                .canonicalize()
                .ok()
                .filter(|state| root.canonicalize().is_ok_and(|root| root != *state));
            let owner = state.map_or(0, |state| {
                xxhash_rust::xxh3::xxh3_64(state.as_os_str().as_encoded_bytes())
            });
            temporary += &format!("{owner:x}-");
            disk::sweep(root, &temporary);
        }
        Ok(Self { place, temporary, unsynced: Mutex::default() })
    }

    /// Makes a file of what `write` writes, and gives its path. `stem` includes its folder, and
    /// `is_unique` if no other run would choose it.
    pub fn publish(
        &self,
        (stem, extension): (&str, &str),
        is_unique: bool,
        write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<String> {
        let first = format!("{stem}.{extension}");
        let another = || format!("{stem}-{}.{extension}", &fresh_id()[..8]);
        let mut name = first.clone();
        match &self.place {
            Place::Folder(root) => {
                let failed = |error| Error::io("write", root.join(&first), error);
                let mut file = disk::temporary_in(root, &self.temporary).map_err(failed)?;
                write(file.as_file_mut())
                    .and_then(|()| file.as_file().sync_all())
                    .map_err(failed)?;
                let path = root.join(&first);
                let folders = path.ancestors().skip(1).take(first.split('/').count());
                folders.clone().take(1).try_for_each(std::fs::create_dir_all).map_err(failed)?;
                while let Err(refusal) = file.persist_noclobber(root.join(&name)) {
                    if refusal.error.kind() != io::ErrorKind::AlreadyExists {
                        return Err(failed(refusal.error));
                    }
                    (file, name) = (refusal.file, another());
                }
                self.unsynced
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(folders.map(Path::to_owned));
            }
            Place::Bucket(bucket) => {
                let mut bytes = Vec::new();
                write(&mut bytes).map_err(|error| Error::io("write", &first, error))?;
                let bytes = Arc::new(bytes);
                while !bucket.create(&name, &bytes, is_unique)? {
                    name = another();
                }
            }
        }
        Ok(name)
    }

    /// Makes all that was published durable.
    pub fn sync(&self) -> Result<()> {
        let folders =
            std::mem::take(&mut *self.unsynced.lock().unwrap_or_else(PoisonError::into_inner));
        folders.iter().try_for_each(|folder| {
            disk::sync_folder(folder).map_err(|error| Error::io("write", folder, error))
        })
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
                match std::fs::remove_file(&path) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        return Err(Error::io("remove", path, error));
                    }
                    _ => {}
                }
                // Only a folder that is empty goes.
                _ = path
                    .ancestors()
                    .skip(1)
                    .take(name.matches('/').count())
                    .try_for_each(std::fs::remove_dir);
                Ok(())
            }
            Place::Bucket(bucket) => bucket.remove(name),
        }
    }
}
