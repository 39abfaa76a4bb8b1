//! The files and pipes that a command names.

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::{Error, Result};

/// A file, a named pipe, or standard input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Input {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// The bytes on disk. Only a regular file, which can be read again, has them.
    pub size: Option<u64>,
}

impl Input {
    pub(crate) fn standard() -> Self {
        Self { path: None, size: None }
    }

    /// What `paths` stand for: none or `-` is standard input, and a folder is the files below it in
    /// name order, without dot-files and `excluded`.
    ///
    /// # Errors
    /// If a path is missing, or a folder cannot be read.
    pub fn list(paths: &[PathBuf], excluded: &[PathBuf]) -> Result<Vec<Input>> {
        let stdin = Self::standard();
        if paths.is_empty() {
            return Ok(vec![stdin]);
        }
        let mut inputs = Vec::new();
        for path in paths {
            if path.as_os_str() == "-" {
                inputs.push(stdin.clone());
            } else {
                let mut skipped =
                    excluded.iter().filter_map(|path| path.canonicalize().ok()).collect();
                gather(path, &mut skipped, &mut inputs)?;
            }
        }
        Ok(inputs)
    }

    /// Whether one of `paths` stands for input that may pause, and cannot be read again.
    pub fn has_pipe(paths: &[PathBuf]) -> bool {
        let is_pipe = |path: &PathBuf| {
            !path.is_dir()
                && Self::list(std::slice::from_ref(path), &[])
                    .is_ok_and(|one| one[0].size.is_none())
        };
        paths.is_empty() || paths.iter().any(is_pipe)
    }

    /// What diagnostics call it.
    pub fn name(&self) -> String {
        self.path.as_ref().map_or("<stdin>".to_owned(), |path| path.display().to_string())
    }
}

/// `passed` also holds the folders above, so that a link to one of them does not loop.
fn gather(path: &Path, skipped: &mut Vec<PathBuf>, inputs: &mut Vec<Input>) -> Result<()> {
    let unreadable = |error| Error::io("read", path, error);
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_dir() {
        // `/dev/stdin` and its like can stand for a file, but opening them again may not rewind it.
        let is_file =
            metadata.is_file() && !path.starts_with("/dev/fd") && path != Path::new("/dev/stdin");
        inputs.push(Input { path: Some(path.to_owned()), size: is_file.then_some(metadata.len()) });
        return Ok(());
    }
    let entries = fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries = entries.map_err(unreadable)?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let folder = path.canonicalize().map_err(unreadable)?;
    let is_store = skipped.contains(&folder);
    skipped.push(folder);
    for child in entries.iter().map(fs::DirEntry::path) {
        let real = child.canonicalize().map_err(|error| Error::io("read", &child, error))?;
        let is_stored = is_store && is_part_of_store(&child);
        if !skipped.contains(&real) && !is_stored && (real.is_file() || real.is_dir()) {
            gather(&child, skipped, inputs)?;
        }
    }
    skipped.pop();
    Ok(())
}

/// For input that lies in the store's own folder.
fn is_part_of_store(path: &Path) -> bool {
    let extension = path.extension().and_then(|extension| extension.to_str());
    let is_state =
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_rowcast."));
    is_state
        || path.ends_with("blobs")
        || matches!(extension, Some("db" | "db-wal" | "db-shm" | "db-journal"))
}
