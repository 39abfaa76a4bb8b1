//! What a destination of files holds: its loads, and each table's columns.
//!
//! The catalog commits this with the rows. A copy beside the data lets another catalog go on from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rowcast::Plan;
use rowcast::explain::{Outline, outlines};
use rowcast::files::FileFormat;
use rowcast::schema::ColumnType;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::types::{Type, Types};
use super::{Files, Place, folder, format};
use crate::model::{Error, Holding, Result, StoredLoad, TableName};
use crate::sink::catalog::Catalog;
use crate::sink::sqlite::LocalCatalog;
use crate::system::disk;

pub(crate) const FILE: &str = "_rowcast.manifest";
const FORMAT: u32 = 2;
/// What starts the catalog's key of a table's columns.
const COLUMNS: &str = "columns of ";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    /// How files were last written.
    #[serde(default)]
    choice: Option<String>,
    loads: Vec<StoredLoad>,
    holdings: Vec<Holding>,
    /// By [`table_key`].
    columns: BTreeMap<String, Types>,
}

/// What a place has said about its copy.
pub(super) enum Copy {
    Found(Manifest),
    Absent,
    /// The credentials may not read it, so none is kept.
    Forbidden,
}

fn table_key((dbms, table): &TableName, format: FileFormat) -> String {
    format!("{dbms}/{table}/{}", json!(format).as_str().unwrap_or_default())
}

fn table_of(key: &str) -> Option<TableName> {
    let mut parts = key.split('/').map(str::to_owned);
    parts.next().zip(parts.next())
}

pub(super) fn types(
    catalog: &mut LocalCatalog,
    table: &TableName,
    format: FileFormat,
) -> Result<Option<Types>> {
    let text = catalog.value(&format!("{COLUMNS}{}", table_key(table, format)))?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
}

pub(super) fn save_types(
    catalog: &mut LocalCatalog,
    table: &TableName,
    format: FileFormat,
    types: &Types,
) -> Result<()> {
    catalog.set_value(
        &format!("{COLUMNS}{}", table_key(table, format)),
        Some(&json!(types).to_string()),
    )
}

impl Copy {
    pub fn read(place: &Place) -> Result<Self> {
        let (name, bytes) = match place {
            Place::Folder(root) if !root.join(FILE).exists() => return Ok(Self::Absent),
            Place::Folder(root) if !disk::is_readable(&root.join(FILE)) => {
                return Ok(Self::Forbidden);
            }
            Place::Folder(root) => (
                root.display().to_string(),
                disk::read_text(&root.join(FILE))?.unwrap_or_default().into(),
            ),
            Place::Bucket(bucket) => match bucket.read(FILE)? {
                Some(Some(bytes)) => (bucket.address().to_string(), bytes),
                Some(None) => return Ok(Self::Absent),
                None => return Ok(Self::Forbidden),
            },
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(newer) = value["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            let message = format!(
                "{name}/{FILE} has format version {newer}, and this rowcast knows versions up to {FORMAT}"
            );
            return Err(Error::new(message, "use the newer rowcast that wrote it"));
        }
        Ok(serde_json::from_value(value).map_or_else(
            |_| {
                tracing::warn!(
                    help = "it is made again from the state",
                    "{name}/{FILE} is damaged"
                );
                Self::Absent
            },
            Self::Found,
        ))
    }
}

impl Manifest {
    pub fn of(catalog: &LocalCatalog) -> Result<Self> {
        let (mut loads, holdings) = catalog.ledger()?;
        // SQLite files in the same folder have their own.
        loads.retain(|load| !load.record.file_format.is_empty());
        let read = |(key, text): (String, String)| Some((key, serde_json::from_str(&text).ok()?));
        let columns = catalog.values_under(COLUMNS)?.into_iter().filter_map(read).collect();
        Ok(Self { format: FORMAT, choice: catalog.own_file_choice()?, loads, holdings, columns })
    }

    pub fn write(&self, place: &Place) -> Result<()> {
        let text = json!(self).to_string();
        match place {
            Place::Folder(root) => disk::write_durably(&root.join(FILE), text.as_bytes()),
            Place::Bucket(bucket) => bucket.replace(FILE, text.into()),
        }
    }

    /// Gives a catalog what it lacks of this.
    pub fn merge_into(self, catalog: &mut LocalCatalog) -> Result<()> {
        let own = Self::of(catalog)?;
        let marks: BTreeMap<_, _> =
            own.loads.iter().map(|load| (&load.id, load.record.checkpoint.mark())).collect();
        for load in self
            .loads
            .iter()
            .filter(|load| marks.get(&load.id) < Some(&load.record.checkpoint.mark()))
        {
            catalog.save_load(load)?;
        }
        let known = BTreeSet::from_iter(&own.holdings);
        for holding in self.holdings.iter().filter(|holding| !known.contains(holding)) {
            catalog.hold(holding)?;
        }
        for (key, theirs) in self.columns {
            let mut types = own.columns.get(&key).cloned().unwrap_or_default();
            let names = BTreeSet::from_iter(types.iter().map(|(name, _)| name.clone()));
            types.extend(theirs.into_iter().filter(|(name, _)| !names.contains(name)));
            if types.len() > names.len() {
                catalog.set_value(&format!("{COLUMNS}{key}"), Some(&json!(types).to_string()))?;
            }
        }
        Ok(())
    }

    /// Those that it knows of.
    pub fn tables(&self) -> BTreeSet<TableName> {
        let held = self
            .holdings
            .iter()
            .map(|holding| holding.table.clone())
            .filter(|table| !table.0.is_empty());
        held.chain(self.columns.keys().filter_map(|key| table_of(key))).collect()
    }

    pub fn column_names(&self, table: &TableName) -> Vec<String> {
        let types = self.columns.iter().find(|(key, _)| table_of(key).as_ref() == Some(table));
        types.into_iter().flat_map(|(_, types)| types).map(|(name, _)| name.clone()).collect()
    }

    /// Has a catalog forget a table that has no file.
    pub fn drop_table(&self, table: &TableName, catalog: &mut LocalCatalog) -> Result<()> {
        for key in self.columns.keys().filter(|key| table_of(key).as_ref() == Some(table)) {
            catalog.set_value(&format!("{COLUMNS}{key}"), None)?;
        }
        catalog.release(table)
    }

    /// Refuses a plan that declares another type than a column has in its files.
    fn check(&self, files: &Files, plan: &Plan) -> Result<()> {
        let outlines = outlines(plan);
        let writers: Vec<_> =
            plan.signatures().iter().map(|it| Holding::writer(it, None)).collect();
        let format = files.file_settings.format;
        let named = outlines.iter().filter_map(Outline::fixed_destination);
        let mut tables = self.tables();
        tables.extend(named.map(|(dbms, table)| folder::names(dbms, table)));
        for table in tables {
            let types = match self.columns.get(&table_key(&table, format)) {
                Some(types) => types.clone(),
                None if matches!(files.place, Place::Folder(_)) => {
                    format::types_in_files(files, &table)
                }
                None => continue,
            };
            let has_written = || {
                self.holdings
                    .iter()
                    .any(|held| held.table == table && writers.contains(&held.policy))
            };
            let writes = |outline: &&Outline| match outline.fixed_destination() {
                Some((dbms, name)) => folder::names(dbms, name) == table,
                None => has_written(),
            };
            let columns: Vec<_> = outlines
                .iter()
                .filter(writes)
                .flat_map(|outline| outline.sets.iter().flatten())
                .collect();
            for (name, kept) in &types {
                let declared = columns.iter().filter(|column| column.name == *name);
                let declared =
                    declared.filter_map(|column| ColumnType::parse(column.column_type.as_deref()?));
                let mut declared =
                    declared.map(|declared| Type::declared(declared.class)).peekable();
                if let Some(&first) = declared.peek()
                    && !declared.any(|declared| kept.serves(declared))
                    && !matches!(&files.place, Place::Folder(root) if !folder::has_files(&folder::of_table(root, &table)))
                {
                    return Err(changed_type(&table, name, *kept, first));
                }
            }
        }
        Ok(())
    }
}

fn changed_type((dbms, table): &TableName, column: &str, kept: Type, declared: Type) -> Error {
    let kept = kept.name();
    Error::new(
        format!(
            "`{column}` is {kept} in the files of `{dbms}.{table}`, and the policy now declares it {}",
            declared.name()
        ),
        format!(
            "readers take one type for all files, so keep it {kept}, give the column a new name and a \"bring\", or \
             send the rows to another table with --table"
        ),
    )
}

/// Refuses a plan that declares another type than a column has in its files. A bucket is asked only if
/// it `may_wait` for that, and the state is new.
pub(crate) fn check_types(files: &Files, state: &Path, plan: &Plan, may_wait: bool) -> Result<()> {
    if !files.has_table_folders() {
        return Ok(());
    } else if LocalCatalog::file_choice(state)?.is_some() {
        return Manifest::of(&LocalCatalog::inspect(state)?)?.check(files, plan);
    }
    let is_asked = may_wait || matches!(files.place, Place::Folder(_));
    match is_asked.then(|| Copy::read(&files.place)).transpose()? {
        Some(Copy::Found(manifest)) => manifest.check(files, plan),
        _ => Manifest::default().check(files, plan),
    }
}

/// Whether one plan declares a type for a column that another does not.
#[cfg(feature = "live")]
pub(crate) fn has_other_types(new: &Plan, old: &Plan) -> bool {
    let declared = |plan: &Plan| {
        let columns = outlines(plan).into_iter().flat_map(|outline| outline.sets).flatten();
        BTreeSet::from_iter(columns.map(|column| (column.name, column.column_type)))
    };
    !declared(new).is_subset(&declared(old))
}

/// How a folder's files were last written, by its manifest.
pub(crate) fn file_choice(folder: &Path) -> Result<Option<String>> {
    Ok(match Copy::read(&Place::Folder(folder.to_owned()))? {
        Copy::Found(manifest) => manifest.choice,
        Copy::Absent | Copy::Forbidden => None,
    })
}
