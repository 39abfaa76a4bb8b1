//! A folder of files that are named by their content.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rowcast::internal::{Code, RejectExt, RowExt};
use rowcast::{Blob, Reject, Row};

use crate::error::{Error, Result};

const TEMPORARY: &str = ".rowcast-tmp-";

/// The folder that blobs go to. It is made when the first one comes.
#[derive(Clone, Debug)]
pub struct Blobs(pub PathBuf);

impl Blobs {
    /// Removes what a killed writer left half written. Only the folder's one writer may.
    pub(crate) fn sweep(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for entry in
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY))
        {
            // One that stays is only litter.
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Writes a file under a temporary name, syncs it, and renames it. The rename itself is durable
/// once the folder is synced.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    let number = WRITTEN.fetch_add(1, Ordering::Relaxed);
    let temporary = path.with_file_name(format!("{TEMPORARY}{}-{number}", std::process::id()));
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    write().inspect_err(|_| _ = fs::remove_file(&temporary))
}

/// Makes a folder's list of names durable, where the system has such a step.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// Makes a folder, durably.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|path| !path.is_dir()).filter_map(Path::parent).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(sync_folder)
}

/// One thread's writing of blobs. With no folder, it drops them.
pub(crate) struct BlobWriter {
    folder: Option<Blobs>,
    /// The current message's blobs that are stored, each as its name and the address of its bytes.
    /// The rows that share a `root` blob share those bytes.
    stored: foldhash::HashSet<(String, usize)>,
    needs_sync: bool,
}

impl BlobWriter {
    pub fn new(folder: Option<Blobs>) -> Self {
        Self { folder, stored: Default::default(), needs_sync: false }
    }

    #[inline(always)]
    pub fn start_message(&mut self) {
        if !self.stored.is_empty() {
            self.stored = Default::default();
        }
    }

    /// Writes a row's blobs. Gives a reject if one's name is taken by other bytes.
    #[inline]
    pub fn store(&mut self, row: &Row<'_>) -> Result<Option<Reject>> {
        for blob in row.blobs() {
            if !self.put(blob)? {
                let message = format!("the blob {} exists with other content", blob.name());
                let help = "check that file with md5sum: if it is damaged, remove it and replay \
                            the rejects";
                return Ok(Some(Reject::made(
                    Code::BadBlob,
                    message,
                    help,
                    Some((row.position(), row.dbms())),
                )));
            }
        }
        Ok(None)
    }

    fn put(&mut self, blob: &Blob<'_>) -> Result<bool> {
        let Some(Blobs(folder)) = &self.folder else { return Ok(true) };
        let key = (blob.name().to_owned(), blob.bytes().as_ptr().addr());
        if self.stored.contains(&key) {
            return Ok(true);
        }
        let path = folder.join(blob.name());
        let is_same = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => make_folder(folder)
                .and_then(|()| write_atomically(&path, blob.bytes()))
                .map(|()| true),
            opened => opened.and_then(|file| holds(file, blob.bytes())),
        };
        let is_same = is_same.map_err(|error| Error::io("write", &path, error))?;
        // A file that was there may have been renamed by a thread that has not synced yet.
        self.needs_sync = true;
        self.stored.extend(is_same.then_some(key));
        Ok(is_same)
    }

    /// Makes all that was stored durable. This comes before their rows are handed on.
    pub fn sync(&mut self) -> Result<()> {
        match &self.folder {
            Some(Blobs(folder)) if std::mem::take(&mut self.needs_sync) => {
                sync_folder(folder).map_err(|error| Error::io("write", folder, error))
            }
            _ => Ok(()),
        }
    }
}

fn holds(mut file: File, bytes: &[u8]) -> io::Result<bool> {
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
