//! Durable steps on a local disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// What starts the name of a file that is not yet whole.
pub(crate) const TEMPORARY: &str = ".rowcast-tmp-";

/// A new file with the usual permissions, which goes unless it is given a name.
pub(crate) fn temporary_in(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).make_in(folder, |path| File::create_new(path))
}

/// Removes what a killed writer left, unless it `stays`. Only the one writer with this prefix may.
pub(crate) fn sweep(folder: &Path, prefix: &str, stays: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && !stays(name)) {
            // One that cannot be removed is only litter.
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Writes a file under a temporary name, syncs it, and renames it. The rename itself is durable
/// once the folder is synced.
///
/// # Errors
/// If the file cannot be written. Then any file that had the name is as it was.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = temporary_in(&path.with_file_name("."), TEMPORARY)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|refusal| refusal.error)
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

/// [`write_atomically`], with the rename made durable.
#[cfg(feature = "live")]
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> crate::model::Result<()> {
    let written =
        write_atomically(path, bytes).and_then(|()| path.parent().map_or(Ok(()), sync_folder));
    written.map_err(|error| crate::model::Error::io("write", path, error))
}
