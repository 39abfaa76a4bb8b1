//! How files are written.

use std::time::Duration;

use rowcast::files::{Codec, FileFormat, FileSettings, Naming, PathPart};

use super::Place;
use super::folder;
use crate::model::{ChunkSize, TableName};
use crate::sink::Traits;

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub place: Place,
    /// In which folders, formats and sizes. Here `roll_every` holds for any input.
    pub file_settings: FileSettings,
    /// Whether CSV leaves text alone that a spreadsheet would take for a formula.
    pub raw_csv: bool,
    /// What the catalog keeps, so that a later job can write the same way.
    pub choice: String,
}

impl Files {
    /// Where a policy has none.
    pub fn usual_settings() -> FileSettings {
        FileSettings {
            is_for_dir: false,
            dir: None,
            format: FileFormat::Parquet,
            codec: Codec::Snappy,
            json_extension: "jsonl",
            above: vec![PathPart::Dbms, PathPart::text("/"), PathPart::Table, PathPart::text("/")],
            partition: PathPart::hive(false),
            below: String::new(),
            naming: Naming::Unique,
            roll_bytes: None,
            roll_rows: None,
            roll_every: Some(Duration::from_secs(60)),
            cap: None,
        }
    }

    /// Whether each table has a folder of its own, `dbms/table`, as in a mapping policy's layout.
    pub fn has_table_folders(&self) -> bool {
        self.file_settings.above == Self::usual_settings().above
    }

    /// What reads all files of a table in DuckDB. `root` is what the destination is called.
    pub fn duckdb_call(&self, root: &str, (dbms, table): &TableName) -> Option<String> {
        let (function, extension, more) = match self.file_settings.format {
            FileFormat::Parquet => ("read_parquet", "parquet", ""),
            FileFormat::Avro => ("read_avro", "avro", ""),
            FileFormat::Csv => (
                "read_csv",
                "csv*",
                ", header = true, allow_quoted_nulls = false, sample_size = -1",
            ),
            FileFormat::Jsonl => ("read_json", "jsonl*", ", sample_size = -1"),
        };
        let files = format!("{}/{dbms}/{table}/**/*.{extension}", root.trim_end_matches('/'))
            .replace('\'', "''");
        self.has_table_folders()
            .then(|| format!("{function}('{files}', union_by_name = true{more})"))
    }

    pub(super) fn roll_bytes(&self) -> u64 {
        let usual = if matches!(self.place, Place::Folder(_)) { 128 << 20 } else { 32 << 20 };
        self.file_settings.roll_bytes.unwrap_or(usual)
    }

    pub(super) fn traits(&self) -> Traits {
        let usual = Traits {
            table_name: folder::names,
            chunk_size: ChunkSize::Times(2),
            ..Traits::default()
        };
        let Some(cap) = self.file_settings.cap else { return usual };
        // Under a limit on files, each is committed as it fills, so a chunk must be smaller.
        let messages = if cap.drops_oldest { (self.roll_bytes() >> 13).max(1) } else { 1 };
        Traits {
            chunk_size: ChunkSize::AtMost(messages as usize),
            may_commit_early: !cap.drops_oldest,
            ..usual
        }
    }
}
