//! How rows are laid out in files, where a policy has a say in that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The format of a file of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "they are named as the formats are")]
pub enum FileFormat {
    Parquet,
    Avro,
    Csv,
    Jsonl,
}

/// How a file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "they are named as the codecs are")]
pub enum Codec {
    Snappy,
    Zstd,
    Gzip,
    None,
}

/// A part of a folder's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathPart {
    /// As it stands. It never leaves the destination.
    Text(String),
    /// The row's database.
    Dbms,
    /// The row's table.
    Table,
    /// Of the row's time in UTC, in four digits.
    Year,
    /// Likewise in two digits, as are the next two.
    Month,
    /// Of the month.
    Day,
    /// Of the day.
    Hour,
}

/// How a file gets its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// By the clock and by chance, so that no two writers choose the same.
    Unique,
    /// `part-<unix ms>-<number>`
    Numbered,
    /// By its first row's note.
    Noted,
}

/// A limit on the number of files.
#[derive(Clone, Copy, Debug)]
pub struct FileLimit {
    /// At least 1.
    pub files: usize,
    /// Whether the oldest file makes room. If not, the work stops.
    pub drops_oldest: bool,
}

/// Where files go, and when each ends.
#[derive(Clone, Debug)]
pub struct FileSettings {
    /// Whether these settings are for `dir` alone, and not for a destination that the caller names.
    pub is_for_dir: bool,
    /// The policy's own destination.
    pub dir: Option<String>,
    /// The files' format.
    pub format: FileFormat,
    /// Their compression.
    pub codec: Codec,
    /// The extension of JSON Lines.
    pub json_extension: &'static str,
    /// Their folder is this, the partition, and `below`. Each is empty or ends in `/`.
    pub above: Vec<PathPart>,
    /// The levels that a row's time gives.
    pub partition: Vec<PathPart>,
    /// The last level.
    pub below: String,
    /// Their names.
    pub naming: Naming,
    /// The size at which a file ends. With `None`, the destination decides.
    pub roll_bytes: Option<u64>,
    /// The most rows in a file.
    pub roll_rows: Option<u64>,
    /// How long a row of live input may wait for its file.
    pub roll_every: Option<Duration>,
    /// The most files.
    pub cap: Option<FileLimit>,
}

impl PathPart {
    /// `yyyy=2026/mm=09/dd=15/`, and with `by_hour` then `hh=10/`.
    pub fn hive(by_hour: bool) -> Vec<PathPart> {
        let levels =
            [("yyyy=", Self::Year), ("mm=", Self::Month), ("dd=", Self::Day), ("hh=", Self::Hour)];
        let level = |(key, value): (&str, _)| [Self::text(key), value, Self::text("/")];
        levels.into_iter().take(3 + usize::from(by_hour)).flat_map(level).collect()
    }

    /// A piece that stands as it is.
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// What a file of a policy's rows is like, beyond their columns.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct RecordSchema {
    /// The full name of the Avro record.
    pub record: &'static str,
    /// The columns that are never NULL.
    pub required: &'static [&'static str],
    /// In Avro, these columns hold `""` for NULL.
    pub blank_in_avro: &'static [&'static str],
    /// In Avro, these columns are one union of this name. At most one of them has a value.
    pub avro_union: Option<(&'static str, &'static [&'static str])>,
    /// What ends the stem of a numbered file.
    pub mark: &'static str,
    /// Each file has just the columns of its own rows, sorted after this many.
    pub sorted_after: Option<usize>,
}

impl RecordSchema {
    /// With nothing of its own.
    pub const PLAIN: RecordSchema = RecordSchema {
        record: "rowcast.Row",
        required: &[],
        blank_in_avro: &[],
        avro_union: None,
        mark: "",
        sorted_after: None,
    };
}

/// What a row tells a file beside its cells, by place among its notes.
pub mod note {
    /// The time that it is filed under.
    pub const TIME: usize = 0;
    /// The name for a file that starts with it.
    pub const NAME: usize = 1;
    /// Its line in JSON Lines, if that is not its cells.
    pub const LINE: usize = 2;
    /// From here on: the spelling of each value that has no declared type.
    pub const SPELLINGS: usize = 3;
}
