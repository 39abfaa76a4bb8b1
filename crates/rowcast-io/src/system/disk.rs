//! Durable steps on a local disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::model::{Error, Result};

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
    fill_and_rename(temporary_in(&path.with_file_name("."), TEMPORARY)?, path, bytes)
}

fn fill_and_rename(mut file: NamedTempFile, path: &Path, bytes: &[u8]) -> io::Result<()> {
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

/// [`make_folder`], for its owner alone.
pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    make_folder(path)?;
    make_private(path, 0o700)
}

/// Gives a path these permissions, where the system has such. Only its owner could.
pub(crate) fn make_private(path: &Path, mode: u32) -> io::Result<()> {
    #[cfg(unix)]
    match fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(error),
        // FAT and some shares have no permissions.
        _ => {}
    }
    Ok(())
}

/// Opens a file to write it. If it is new, only its owner can read it.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

/// Replaces a file of state durably. Only its owner can read it.
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.with_file_name(".");
    let file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(&folder);
    let written = file.and_then(|file| fill_and_rename(file, path, bytes));
    written.and_then(|()| sync_folder(&folder)).map_err(|error| Error::io("write", path, error))
}

/// A file of state, or `None` if there is none.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::io("read", path, error)),
    }
}

/// The id in a file, which is made with a new one if it is not there.
pub(crate) fn id_in(path: &Path, new: String) -> Result<String> {
    match read_text(path)? {
        Some(id) => Ok(id.trim().to_owned()),
        None => write_durably(path, new.as_bytes()).map(|()| new),
    }
}

/// It does not open the file, since closing it would end SQLite's locks on it.
pub(crate) fn is_readable(path: &Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok();
    #[cfg(not(unix))]
    path.exists()
}

pub(crate) fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

/// The paths in a folder whose names start with `prefix`, in order.
pub(crate) fn named_like(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let alike = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = alike.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The free bytes of the disk of a path, if those are under a fifth of it, and under 64 MiB.
#[cfg(unix)]
pub(crate) fn last_room(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    (disk.f_bavail < disk.f_blocks / 5 && free < 64 << 20).then_some(free)
}

#[cfg(not(unix))]
pub(crate) fn last_room(_: &Path) -> Option<u64> {
    None
}
