//! The folders that files go into.

use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Datelike, Timelike};
use rowcast::files::{FileSettings, PathPart};
use rowcast::schema::Route;

use super::batch::HOUR;
use crate::model::TableName;
use crate::sink::names::{database_name, table_name};
use crate::system::disk::named_like;

pub(super) fn path(file_settings: &FileSettings, route: &Route, hour: i32) -> String {
    let time = DateTime::from_timestamp_micros(i64::from(hour) * HOUR).unwrap_or_default();
    let mut path = String::new();
    for piece in file_settings.above.iter().chain(&file_settings.partition) {
        _ = match piece {
            PathPart::Text(text) => path.write_str(text),
            PathPart::Dbms => path.write_str(&database_name(&route.dbms)),
            PathPart::Table => path.write_str(&table_name(&route.table)),
            PathPart::Year => write!(path, "{:04}", time.year()),
            PathPart::Month => write!(path, "{:02}", time.month()),
            PathPart::Day => write!(path, "{:02}", time.day()),
            PathPart::Hour => write!(path, "{:02}", time.hour()),
        };
    }
    path + &file_settings.below
}

/// How many hours in a row have one folder for sure. `None` if all have.
pub(super) fn period(pieces: &[PathPart]) -> Option<i32> {
    let hours = |piece: &PathPart| match piece {
        PathPart::Hour => Some(1),
        PathPart::Year | PathPart::Month | PathPart::Day => Some(24),
        _ => None,
    };
    pieces.iter().filter_map(hours).min()
}

/// The keys of the levels that are `key=value`.
pub(super) fn keys(file_settings: &FileSettings) -> Vec<String> {
    let pieces = file_settings.above.iter().chain(&file_settings.partition);
    let text: String =
        pieces.map(|piece| if let PathPart::Text(text) = piece { text } else { "0" }).collect();
    text.split('/').filter_map(|level| Some(level.split_once('=')?.0.to_owned())).collect()
}

pub(crate) fn of_table(root: &Path, (dbms, table): &TableName) -> PathBuf {
    root.join(dbms).join(table)
}

/// The files at any depth, in the order of their paths, but for hidden ones and rowcast's state.
pub(crate) fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut open = vec![folder.to_owned()];
    std::iter::from_fn(move || {
        loop {
            let path = open.pop()?;
            if !path.is_dir() {
                return Some(path);
            }
            let is_data = |path: &PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                !(name.starts_with('.')
                    || name.starts_with("_rowcast")
                    || path.is_symlink() && path.is_dir())
            };
            open.extend(named_like(&path, "").into_iter().filter(is_data).rev());
        }
    })
    .filter(|path| path.is_file())
}

/// What cannot be looked into counts as having some, such as a link to a disk that is not mounted.
pub(super) fn has_files(folder: &Path) -> bool {
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(error) => {
            let is_broken_link = |path: &Path| path.is_symlink() && !path.exists();
            return error.kind() != ErrorKind::NotFound || folder.ancestors().any(is_broken_link);
        }
    };
    entries.into_iter().any(|entry| {
        entry.map_or(true, |entry| match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => has_files(&entry.path()),
            false => !entry.file_name().to_string_lossy().starts_with('.'),
        })
    })
}

/// The tables that have a folder.
pub(crate) fn tables_in(root: &Path) -> Vec<TableName> {
    let folders = |above: &Path| {
        let all = named_like(above, "").into_iter().filter(|path| path.is_dir());
        all.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .filter(|name| !name.starts_with("_rowcast"))
    };
    let of_database = |dbms: String| {
        Vec::from_iter(folders(&root.join(&dbms)).map(|table| (dbms.clone(), table)))
    };
    folders(root).flat_map(of_database).collect()
}
