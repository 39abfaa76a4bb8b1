//! The folders that files go into.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Datelike, Timelike};
use rowcast::files::{FileSettings, PathPart};
use rowcast::schema::Route;

use super::batch::HOUR;
use crate::model::{Error, Result, TableName};
use crate::sink::names::{database_name, table_name};
use crate::system::disk::{self, named_like};

/// The folders of a database and a table. pyarrow and Spark pass over one that starts with `_`.
pub(crate) fn names(dbms: &str, table: &str) -> TableName {
    let seen =
        |name: Cow<'_, str>| if name.starts_with('_') { format!("t_{name}") } else { name.into() };
    (seen(database_name(dbms)), seen(table_name(table)))
}

/// Moves the files that format 1 has put into such a folder to where they go now.
pub(super) fn upgrade(root: &Path) -> Result<()> {
    for old in tables_in(root)
        .into_iter()
        .filter(|(dbms, table)| dbms.starts_with('_') || table.starts_with('_'))
    {
        let from = of_table(root, &old);
        let to = of_table(root, &names(&old.0, &old.1));
        let is_ours =
            |path: &PathBuf| path.file_name().is_some_and(|name| is_part(&name.to_string_lossy()));
        let mut files = files_below(&from).peekable();
        if files.peek().is_none() || !files.all(|file| is_ours(&file)) || to.exists() {
            continue;
        }
        let above = to.parent().unwrap_or(root);
        let moved = disk::make_folder(above).and_then(|()| std::fs::rename(&from, &to));
        moved
            .and_then(|()| disk::sync_folder(above))
            .map_err(|error| Error::io("move", &from, error))?;
        // It goes only if it is empty.
        _ = std::fs::remove_dir(root.join(&old.0));
        let help = "readers pass over a folder that starts with `_`; change any path that names it";
        tracing::warn!(help, "{} is now {}", from.display(), to.display());
    }
    Ok(())
}

/// Whether a name starts as ours do: `part-`, and the milliseconds since 1970.
fn is_part(name: &str) -> bool {
    let millis = name.strip_prefix("part-").and_then(|rest| rest.split_once('-'));
    millis.is_some_and(|(millis, _)| millis.len() == 13 && millis.parse::<u64>().is_ok())
}

pub(super) fn path(file_settings: &FileSettings, route: &Route, hour: i32) -> String {
    let time = DateTime::from_timestamp_micros(i64::from(hour) * HOUR).unwrap_or_default();
    let (dbms, table) = names(&route.dbms, &route.table);
    let mut path = String::new();
    for piece in file_settings.above.iter().chain(&file_settings.partition) {
        _ = match piece {
            PathPart::Text(text) => path.write_str(text),
            PathPart::Dbms => path.write_str(&dbms),
            PathPart::Table => path.write_str(&table),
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
