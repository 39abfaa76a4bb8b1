//! The tables in a folder of files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::manifest::Copy;
use super::{Place, folder, format};
use crate::model::{Result, TableInfo, TableName};

/// Files that are in no table's folder, as the other dialects write them, are listed with no name.
pub(crate) fn tables(root: &Path) -> Result<Vec<TableInfo>> {
    let manifest = match Copy::read(&Place::Folder(root.to_owned()))? {
        Copy::Found(manifest) => manifest,
        Copy::Absent | Copy::Forbidden => Default::default(),
    };
    let mut by_table = BTreeMap::<_, Vec<PathBuf>>::new();
    for file in folder::files_below(root).filter(|file| !file.starts_with(root.join("blobs"))) {
        let above =
            file.parent().and_then(|above| above.strip_prefix(root).ok()).unwrap_or(Path::new(""));
        let mut levels = above.iter().map(|level| level.to_string_lossy().into_owned());
        let table =
            levels.next().zip(levels.next()).filter(|(a, b)| !a.contains('=') && !b.contains('='));
        by_table.entry(table.unwrap_or_default()).or_default().push(file);
    }
    let info = |(name, files): (TableName, Vec<PathBuf>)| TableInfo {
        rows: files.iter().map(|file| format::rows_in(file)).sum(),
        files: Some(files.len() as i64),
        columns: manifest.column_names(&name),
        classes: Vec::new(),
        sql_name: String::new(),
        dbms: name.0,
        table: name.1,
    };
    Ok(by_table.into_iter().map(info).collect())
}
