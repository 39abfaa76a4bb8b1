//! From the flags of a destination, and what the policy says of it, to a store's settings.

mod whereabouts;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use rowcast::Plan;
use rowcast::files::{Codec, FileFormat, FileSettings, Naming, PathPart};
use rowcast_io::internal::{
    Access, Bucket, Files, Place, Role, Settings, has_databases, last_choice,
};
use serde::{Deserialize, Serialize};

use crate::args::{Global, cores};
use crate::failure::Error;
use crate::quantity::{seconds, size};
use crate::render::{Reporter, shell_word};
pub use whereabouts::{PlaceKind, Whereabouts};

pub const DEFAULT_STORE: &str = "rowcast-data";
const LIVE_ROLL: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct StoreFlags {
    #[command(flatten)]
    pub whereabouts: Whereabouts,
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

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Partition {
    Day,
    Hour,
    None,
}

/// What flags have said about files. The state keeps it for commands that say nothing.
#[derive(Default, Serialize, Deserialize)]
struct Choice {
    format: Option<FileFormat>,
    compression: Option<Codec>,
    partition: Option<Partition>,
    raw_csv: bool,
    /// The destination is the policy's own `dir`.
    is_own: bool,
}

/// A store that is ready to be opened.
pub struct Destination {
    /// The folder or the URL.
    pub name: String,
    /// The folder of its state.
    pub state: PathBuf,
    pub settings: Settings,
    pub is_remote: bool,
    /// The flags that find it again, as words of a shell.
    pub flags: String,
    /// The folders that are written, and so are no input.
    pub folders: Vec<PathBuf>,
}

impl Destination {
    /// Refuses a plan that it cannot serve, and warns of one that it serves in part.
    pub fn check(&self, plan: &Plan, reporter: &mut Reporter) -> Result<(), Error> {
        reporter
            .diagnostics(plan.unkept_key().filter(|_| self.settings.files.is_some()).as_slice());
        if self.settings.is_shared() && self.settings.blobs.is_none() && plan.has_blobs() {
            return Err(Error::new(
                "the policy has blobs, and PostgreSQL holds only their names",
                "pass --blobs DIR",
            ));
        }
        Ok(())
    }
}

impl StoreFlags {
    pub fn retry_for(&self) -> Duration {
        self.retry_for
    }

    /// The destination, unless it is a URL or is said to hold files.
    pub fn sqlite_folder(&self) -> Option<&Path> {
        let out = self.whereabouts.out();
        let is_folder = matches!(Whereabouts::kind_of(out), Ok(PlaceKind::Folder));
        (is_folder && self.format.is_none_or(|format| format == Format::Sqlite)).then_some(out)
    }

    /// `own` is what the policy says about files.
    pub fn resolve(
        &self,
        own: Option<&FileSettings>,
        role: Role,
        (global, reporter): (&Global, &Reporter),
    ) -> Result<Destination, Error> {
        let mut place = self.whereabouts.clone();
        let is_own = own.is_some_and(|own| own.is_for_dir)
            && place.out.is_none()
            && self.format != Some(Format::Sqlite);
        if is_own {
            let no_dir = || {
                Error::new(
                    "the sink has no `dir` to write to",
                    "add one to it, such as \"dir\": \"archive\", or pass --out",
                )
            };
            let dir = Path::new(own.and_then(|own| own.dir.as_ref()).ok_or_else(no_dir)?);
            let below_home =
                dir.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            place.out = Some(below_home.unwrap_or_else(|| dir.to_owned()));
        }
        let (postgres, url, state) = (place.server()?, place.url()?, place.state()?);
        let address = if postgres.is_some() { None } else { place.address()? };
        if postgres.is_some() && self.format.is_some() {
            return Err(Error::new("--format is not for PostgreSQL", "leave it out"));
        }
        let has_filing = is_own || own.is_some_and(|own| !own.is_for_dir);
        let last = if self.format.is_none() && (!has_filing || role == Role::Replay) {
            last_choice(&state)?
        } else {
            None
        };
        // One export must not divert all later rows from the databases beside it.
        let last = last.filter(|_| role == Role::Replay || !has_databases(place.out()));
        let last: Option<Choice> = last.and_then(|text| serde_json::from_str(&text).ok());
        let is_sqlite = match self.format {
            Some(format) => format == Format::Sqlite,
            None if postgres.is_some() => true,
            None => last.is_none() && address.is_none() && (!has_filing || role == Role::Replay),
        };
        let name = url.clone().unwrap_or_else(|| place.out().display().to_string());
        let files = if is_sqlite {
            self.refuse_file_name(place.out())?;
            self.refuse_for_database(address.is_some(), postgres.is_some()).map(|()| None)?
        } else {
            let is_own = is_own || own.is_some() && last.as_ref().is_some_and(|last| last.is_own);
            let choice = Choice { is_own, ..self.choice(last.unwrap_or_default()) };
            let place = match &address {
                Some(address) => Place::Bucket(Arc::new(Bucket::connect(
                    address,
                    self.access(global, role, reporter),
                )?)),
                None => Place::Folder(place.out().to_owned()),
            };
            let file_settings =
                self.file_settings(own.filter(|own| is_own || !own.is_for_dir), &choice, role);
            let (raw_csv, choice) = (choice.raw_csv, serde_json::json!(choice).to_string());
            Some(Files { place, file_settings, raw_csv, threads: cores(), choice })
        };
        let Self { max_tables, max_databases, .. } = *self;
        let (blobs, max_columns) = (self.blobs.clone(), self.max_columns.into());
        let settings = Settings {
            files,
            postgres,
            blobs,
            indexes: !self.no_index,
            role,
            max_columns,
            max_tables,
            max_databases,
        };
        let state_flag =
            place.state.as_ref().map(|state| format!(" --state {}", shell_word(state.display())));
        Ok(Destination {
            flags: format!("--out {}{}", shell_word(&name), state_flag.unwrap_or_default()),
            folders: [place.out().to_owned(), state.clone()]
                .into_iter()
                .chain(self.blobs.clone())
                .collect(),
            is_remote: url.is_some(),
            name,
            state,
            settings,
        })
    }

    fn refuse_file_name(&self, out: &Path) -> Result<(), Error> {
        match out.extension().and_then(|extension| extension.to_str()) {
            Some(format @ ("parquet" | "avro" | "csv" | "jsonl"))
                if self.format.is_none() && !out.is_dir() =>
            {
                Err(Error::new(
                    format!("{} would be a folder of SQLite files", out.display()),
                    format!(
                        "pass --format {format} for a folder of such files, or --format sqlite"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    fn refuse_for_database(&self, is_bucket: bool, is_postgres: bool) -> Result<(), Error> {
        let FileFlags { compression, partition, roll_size, roll_every, raw_csv, .. } = &self.files;
        let given = [
            (is_bucket, "a URL"),
            (self.whereabouts.state.is_some() && !is_postgres, "--state"),
            (compression.is_some(), "--compression"),
            (partition.is_some(), "--partition"),
            (roll_size.is_some(), "--roll-size"),
            (roll_every.is_some(), "--roll-every"),
            (*raw_csv, "--raw-csv"),
        ];
        given.iter().filter(|(is_given, _)| *is_given).try_for_each(|(_, what)| {
            Err(Error::new(
                format!("{what} is for files, and the rows would go into a database"),
                "pass --format parquet, avro, csv or jsonl",
            ))
        })
    }

    fn choice(&self, last: Choice) -> Choice {
        let format = self.format.map(|format| match format {
            Format::Avro => FileFormat::Avro,
            Format::Csv => FileFormat::Csv,
            Format::Jsonl => FileFormat::Jsonl,
            Format::Parquet | Format::Sqlite => FileFormat::Parquet,
        });
        let compression = self.files.compression.map(|compression| match compression {
            Compression::Snappy => Codec::Snappy,
            Compression::Zstd => Codec::Zstd,
            Compression::Gzip => Codec::Gzip,
            Compression::None => Codec::None,
        });
        Choice {
            format: format.or(last.format),
            compression: compression.or(last.compression),
            partition: self.files.partition.or(last.partition),
            raw_csv: self.files.raw_csv || last.raw_csv,
            ..last
        }
    }

    /// Flags win over the policy.
    fn file_settings(
        &self,
        own: Option<&FileSettings>,
        choice: &Choice,
        role: Role,
    ) -> FileSettings {
        let usual = FileSettings {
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
            roll_every: Some(LIVE_ROLL),
            cap: None,
        };
        let base = own.cloned().unwrap_or(usual);
        let format = choice.format.unwrap_or(base.format);
        let is_text = matches!(format, FileFormat::Csv | FileFormat::Jsonl);
        FileSettings {
            format,
            // A policy's own compression is for the formats that hold it inside.
            codec: choice.compression.unwrap_or(if is_text { Codec::None } else { base.codec }),
            partition: match choice.partition {
                Some(Partition::Day) => PathPart::hive(false),
                Some(Partition::Hour) => PathPart::hive(true),
                Some(Partition::None) => Vec::new(),
                None => base.partition,
            },
            roll_bytes: self.files.roll_size.or(base.roll_bytes),
            roll_every: self
                .files
                .roll_every
                .or(base.roll_every.filter(|_| matches!(role, Role::Stream | Role::Service))),
            ..base
        }
    }

    fn access(&self, global: &Global, role: Role, reporter: &Reporter) -> Access {
        let (style, is_quiet) = (global.diagnostics, global.quiet);
        Access {
            instance_credentials: self.files.instance_credentials,
            retry_for: self.retry_for,
            // The spool keeps what a service could not upload.
            is_stopping: if role == Role::Service {
                Arc::clone(&reporter.is_interrupted)
            } else {
                Arc::default()
            },
            on_retry: Arc::new(move |error| Reporter::new(style, is_quiet).setback(error)),
        }
    }
}
