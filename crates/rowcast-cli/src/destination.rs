//! The flags of a destination.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use rowcast::files::{Codec, FileFormat};
use rowcast_io::{Destination, StoreFormat};

use crate::quantity::{seconds, size};

pub const DEFAULT_STORE: &str = "rowcast-data";

/// The flags that find a store.
#[derive(Args, Clone)]
#[command(next_help_heading = "Store")]
pub struct PlaceFlags {
    /// A folder, or a URL: postgres://, s3://, gs://, az:// or abfss://. It may be repeated [default: rowcast-data]
    #[arg(short, long, value_name = "DEST", action = clap::ArgAction::Append)]
    out: Option<PathBuf>,
    /// Where a service's spool is kept, and for files also rejects and checkpoints [default: DEST, or for a URL a folder in your data folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(Args)]
pub struct StoreFlags {
    #[command(flatten)]
    place: PlaceFlags,
    /// What rows are stored as [default: as DEST was last written, else sqlite; for a bucket, parquet]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
    /// Where blob files go [default: DEST/blobs; PostgreSQL has none]
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
    /// Do not index each new table's first timestamp column
    #[arg(long)]
    no_index: bool,
    /// Past this many columns, a table's further `*` values go into the JSON column _extra
    #[arg(long, default_value_t = 1000, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1998))]
    max_columns: u16,
    /// Past this many tables, rows for a new one are rejected
    #[arg(long, default_value_t = 2000, value_name = "N")]
    max_tables: usize,
    /// Past this many databases, rows for a new one are rejected
    #[arg(long, default_value_t = 256, value_name = "N")]
    max_databases: usize,
    /// How long a failing upload, or a database that went away, is tried again
    #[arg(long, default_value = "2m", value_name = "TIME", value_parser = seconds)]
    retry_for: Duration,
    #[command(flatten)]
    files: FileFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Files")]
struct FileFlags {
    /// How files are compressed. snappy leaves CSV and JSON Lines as they are [default: snappy]
    #[arg(long, value_enum, value_name = "CODEC")]
    compression: Option<Compression>,
    /// The span of time that a folder holds [default: day]
    #[arg(long, value_enum, value_name = "SPAN")]
    partition: Option<Partition>,
    /// End a file at about this size [default: 128MiB, or 32MiB in a bucket]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    roll_size: Option<u64>,
    /// Write rows that have waited this long, such as 30s or 5m [default: 60s for live input]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    roll_every: Option<Duration>,
    /// In CSV, do not put ' before text that a spreadsheet would take for a formula
    #[arg(long)]
    raw_csv: bool,
    /// With no credentials in the environment, ask the cloud's instance metadata service
    #[arg(long)]
    instance_credentials: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Sqlite,
    Parquet,
    Avro,
    Csv,
    Jsonl,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    Snappy,
    Zstd,
    Gzip,
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Partition {
    Day,
    Hour,
    None,
}

impl From<StoreFlags> for Destination {
    fn from(flags: StoreFlags) -> Self {
        let mut destination = Self::default();
        destination.to = flags.place.out;
        destination.state = flags.place.state;
        destination.format = flags.format.map(|format| match format {
            Format::Sqlite => StoreFormat::Sqlite,
            Format::Parquet => StoreFormat::Files(FileFormat::Parquet),
            Format::Avro => StoreFormat::Files(FileFormat::Avro),
            Format::Csv => StoreFormat::Files(FileFormat::Csv),
            Format::Jsonl => StoreFormat::Files(FileFormat::Jsonl),
        });
        destination.blobs = flags.blobs;
        destination.indexes = !flags.no_index;
        destination.max_columns = flags.max_columns.into();
        destination.max_tables = flags.max_tables;
        destination.max_databases = flags.max_databases;
        destination.retry_for = flags.retry_for;
        destination.compression = flags.files.compression.map(|compression| match compression {
            Compression::Snappy => Codec::Snappy,
            Compression::Zstd => Codec::Zstd,
            Compression::Gzip => Codec::Gzip,
            Compression::None => Codec::None,
        });
        destination.partition = flags.files.partition.map(|partition| match partition {
            Partition::Day => rowcast_io::Partition::Day,
            Partition::Hour => rowcast_io::Partition::Hour,
            Partition::None => rowcast_io::Partition::None,
        });
        destination.roll_size = flags.files.roll_size;
        destination.roll_every = flags.files.roll_every;
        destination.raw_csv = flags.files.raw_csv;
        destination.instance_credentials = flags.files.instance_credentials;
        destination
    }
}
