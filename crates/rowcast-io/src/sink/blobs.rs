//! A folder of files that are named by their content.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use foldhash::HashSet;
use rowcast::{Blob, Code, Reject, Row};

use super::bucket::Bucket;
use crate::model::{Error, Result};
use crate::system::disk::{make_folder, sync_folder, write_atomically};

/// Where blobs go.
#[derive(Clone, Debug)]
pub(crate) enum Blobs {
    /// Into this folder, which is made when the first one comes.
    Folder(PathBuf),
    /// Into this bucket's `blobs`.
    Bucket(Arc<Bucket>),
}

/// Held while a blob is taken into use again, or deleted for lack of use.
static USE: Mutex<()> = Mutex::new(());

/// A blob's time of change says when a row last named it.
fn open_as_used(path: &Path) -> io::Result<File> {
    let _held = USE.lock();
    File::open(path).inspect(|file| _ = file.set_modified(SystemTime::now()))
}

#[cfg(feature = "live")]
pub(crate) fn remove_blob_unless_used(path: &Path, since: SystemTime) -> Result<()> {
    let _held = USE.lock();
    match std::fs::metadata(path).and_then(|metadata| metadata.modified()) {
        Ok(used) if used < since => {
            std::fs::remove_file(path).map_err(|error| Error::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

/// One thread's writing of blobs. With no folder, it drops them.
pub(crate) struct BlobWriter {
    folder: Option<Blobs>,
    /// The current message's blobs that are stored, each as its name and the address of its bytes.
    /// The rows that share a `root` blob share those bytes.
    stored: HashSet<(String, usize)>,
    needs_sync: bool,
    has_given_up: bool,
}

impl BlobWriter {
    pub fn new(folder: Option<Blobs>) -> Self {
        Self { folder, stored: HashSet::default(), needs_sync: false, has_given_up: false }
    }

    #[inline(always)]
    pub fn start_message(&mut self) {
        if !self.stored.is_empty() {
            self.stored = HashSet::default();
        }
    }

    /// Writes a row's blobs. Gives a reject if one's name is taken by other bytes.
    #[inline(always)]
    pub fn store(&mut self, row: &Row<'_>) -> Result<Option<Reject>> {
        if row.blobs().is_empty() { Ok(None) } else { self.store_each(row) }
    }

    #[inline(never)]
    fn store_each(&mut self, row: &Row<'_>) -> Result<Option<Reject>> {
        for blob in row.blobs() {
            if !self.put(blob)? {
                let message = format!("the blob {} exists with other content", blob.name());
                let help = "check that file with md5sum: if it is damaged, remove it and replay \
                            the rejects";
                return Ok(Some(
                    Reject::new(Code::BadBlob, message, help).of_row(row.position(), row.route()),
                ));
            }
        }
        Ok(None)
    }

    fn put(&mut self, blob: &Blob<'_>) -> Result<bool> {
        let Some(place) = self.folder.as_ref().filter(|_| !self.has_given_up) else {
            return Ok(true);
        };
        let key = (blob.name().to_owned(), blob.bytes().as_ptr().addr());
        if self.stored.contains(&key) {
            return Ok(true);
        }
        let folder = match place {
            Blobs::Folder(folder) => folder,
            // A bucket may not be read, so a taken name is trusted.
            Blobs::Bucket(bucket) => {
                let bytes = blob.bytes().to_vec().into();
                bucket.create(&format!("blobs/{}", blob.name()), &bytes, true, false)?;
                self.stored.insert(key);
                return Ok(true);
            }
        };
        let path = folder.join(blob.name());
        let is_same = match open_as_used(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => make_folder(folder)
                .and_then(|()| write_atomically(&path, blob.bytes()))
                .map(|()| true),
            opened => opened.and_then(|file| has_content(file, blob.bytes())),
        };
        let is_same = is_same.map_err(|error| Error::io("write", &path, error))?;
        // A file that was there may have been renamed by a thread that has not synced yet.
        self.needs_sync = true;
        if is_same {
            self.stored.insert(key);
        }
        Ok(is_same)
    }

    /// Drops the blobs that come before the next [`sync`](Self::sync).
    pub fn give_up(&mut self) {
        self.has_given_up = true;
    }

    /// Makes all that was stored durable. This comes before their rows are handed on.
    pub fn sync(&mut self) -> Result<()> {
        self.has_given_up = false;
        match &self.folder {
            Some(Blobs::Folder(folder)) if std::mem::take(&mut self.needs_sync) => {
                sync_folder(folder).map_err(|error| Error::io("write", folder, error))
            }
            _ => Ok(()),
        }
    }
}

fn has_content(mut file: File, bytes: &[u8]) -> io::Result<bool> {
    if file.metadata()?.len() != bytes.len() as u64 {
        return Ok(false);
    }
    let mut buffer = [0; 1 << 15];
    for piece in bytes.chunks(buffer.len()) {
        file.read_exact(&mut buffer[..piece.len()])?;
        if buffer[..piece.len()] != *piece {
            return Ok(false);
        }
    }
    Ok(true)
}
