//! Squares the catalog with the place: with its manifest, and with the tables that are still there.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::{self, Copy, Manifest};
use super::types::Types;
use super::{FileSink, Place, folder, format};
use crate::model::{Holding, Result, TableName};
use crate::sink::catalog::Catalog;

/// How the manifest beside the data stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mirror {
    Unread,
    Current,
    Stale,
    /// It may not be read, or written.
    Unkept,
}

impl FileSink {
    /// Takes in the manifest, and forgets the tables that have no file, unless that is done.
    pub(super) fn read_place(&mut self) -> Result<()> {
        if self.mirror != Mirror::Unread {
            return Ok(());
        }
        let copy = Copy::read(&self.roller.files.place)?;
        let is_found = matches!(copy, Copy::Found(_));
        self.mirror =
            if matches!(copy, Copy::Forbidden) { Mirror::Unkept } else { Mirror::Current };
        if let Copy::Found(found) = copy {
            found.merge_into(&mut self.catalog)?;
        }
        self.name_tables_of_format_1()?;
        let own = Manifest::of(&self.catalog)?;
        let dropped = self.without_files(own.tables(), is_found);
        for table in &dropped {
            own.drop_table(table, &mut self.catalog)?;
        }
        // The copy goes first, or it would bring those back.
        if !dropped.is_empty() || !is_found && !own.tables().is_empty() {
            self.note_change();
            self.write_manifest()?;
        }
        Ok(())
    }

    pub(super) fn note_change(&mut self) {
        if self.mirror == Mirror::Current {
            self.mirror = Mirror::Stale;
        }
    }

    pub(super) fn write_manifest(&mut self) -> Result<()> {
        if self.mirror != Mirror::Stale {
            return Ok(());
        }
        let place = &self.roller.files.place;
        self.mirror = match Manifest::of(&self.catalog)?.write(place) {
            Ok(()) => Mirror::Current,
            // Credentials that only create objects are enough.
            Err(error)
                if matches!(place, Place::Bucket(_))
                    && error.kind() != crate::model::ErrorKind::Transient =>
            {
                error.warn("the rows are stored, but only the state folder knows which: keep that");
                Mirror::Unkept
            }
            Err(error) => return Err(error),
        };
        Ok(())
    }

    /// The loads of format 1 may have rows in any table. A local folder shows which tables those are.
    fn name_tables_of_format_1(&mut self) -> Result<()> {
        let files = &self.roller.files;
        let any = Holding::of_format_1(TableName::default());
        if let Place::Folder(root) = &files.place
            && files.has_table_folders()
            && self.catalog.holdings(Holding::FORMAT_1)?.contains(&any)
        {
            folder::upgrade(root)?;
            self.catalog.release(&any.table)?;
            for table in folder::tables_in(root) {
                self.catalog.hold(&Holding::of_format_1(table))?;
            }
        }
        Ok(())
    }

    /// Those that are known to have no file. A bucket is asked only if it has shown its manifest.
    fn without_files(
        &self,
        mut tables: BTreeSet<TableName>,
        may_list: bool,
    ) -> BTreeSet<TableName> {
        let files = &self.roller.files;
        let mut listed = BTreeMap::new();
        tables.retain(|table| {
            let is_coming =
                self.committed.iter().any(|file| file.is_in(&format!("{}/{}/", table.0, table.1)));
            files.has_table_folders()
                && !is_coming
                && match &files.place {
                    Place::Folder(root) => !folder::has_files(&folder::of_table(root, table)),
                    Place::Bucket(bucket) => {
                        let list = || may_list.then(|| bucket.folders_in(&table.0)).flatten();
                        listed
                            .entry(table.0.clone())
                            .or_insert_with(list)
                            .as_ref()
                            .is_some_and(|all| !all.contains(&table.1))
                    }
                }
        });
        tables
    }

    /// A table's columns so far. If they were not recorded, its files may tell them.
    pub(super) fn types_of(&mut self, table: &TableName) -> Result<Types> {
        let files = &self.roller.files;
        let format = files.file_settings.format;
        if let Some(types) = manifest::types(&mut self.catalog, table, format)? {
            return Ok(types);
        }
        // Only an earlier release can have left files in a bucket with no record of their types.
        let may_tell = matches!(files.place, Place::Folder(_))
            || self.mirror != Mirror::Unkept
                && !self.catalog.holdings(Holding::FORMAT_1)?.is_empty();
        let types = if may_tell { format::types_in_files(files, table) } else { Types::new() };
        if !types.is_empty() {
            manifest::save_types(&mut self.catalog, table, format, &types)?;
        }
        Ok(types)
    }
}
