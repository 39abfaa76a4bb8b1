//! The command line: its commands, and the flags that several share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use rowcast::Timestamp;
use rowcast::internal::limits;
use rowcast_io::internal::{Charset, Format, Reading, Settings};

use crate::commands::{check, explain, infer, map, policy, query, rejects, run, test};

/// Maps JSON messages into typed table rows, as AnyLog mapping policies say.
#[derive(Parser)]
#[command(name = "rowcast", version, max_term_width = 100, arg_required_else_help = true)]
#[command(after_help = "Example:
  rowcast infer messages.jsonl > policy.json
  rowcast run policy.json messages.jsonl
  rowcast query rowcast-data

Exit status: 0 all went well; 1 it finished, with rejects, failed cases or policy errors found by
`check`; 2 it could not do the job.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    Map(map::Args),
    Run(run::Args),
    Check(check::Args),
    Explain(explain::Args),
    Infer(infer::Args),
    Test(test::Args),
    Policy(policy::Args),
    Rejects(rejects::Args),
    Query(query::Args),
    /// Print the JSON Schema of the policy format, for editors
    #[command(after_help = "Example:\n  rowcast schema > policy.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  rowcast completions bash > \
                            ~/.local/share/bash-completion/completions/rowcast")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the command reference as Markdown
    #[command(hide = true)]
    Reference,
}

#[derive(Args)]
#[command(next_help_heading = "For every command")]
pub struct Global {
    /// Print only errors and rejects on standard error
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// How errors, warnings and rejects are printed
    #[arg(long, global = true, value_enum, default_value_t, value_name = "STYLE")]
    pub diagnostics: Diagnostics,
    /// The folder of registered policies [default: rowcast/policies in your data folder]
    #[arg(
        long,
        global = true,
        env = "ROWCAST_REGISTRY",
        hide_env_values = true,
        value_name = "DIR"
    )]
    pub registry: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Diagnostics {
    #[default]
    Human,
    Json,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// One more policy file, folder or id
    #[arg(long = "policy", value_name = "POLICY")]
    pub more: Vec<PathBuf>,
    /// Send every row to this database
    #[arg(long, value_name = "NAME")]
    pub dbms: Option<String>,
    /// Send every row to this table
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Set !NAME, in policy text and for scripts
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,
}

pub fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((name.trim_start_matches('!').to_owned(), value.to_owned()))
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// `mqtt` reads what `mosquitto_sub -F %j` records
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    input_format: InputFormat,
    /// The encoding, unless it is UTF-8 or has a byte order mark
    #[arg(long, value_name = "NAME")]
    encoding: Option<Charset>,
    /// The topic of messages that carry none
    #[arg(long)]
    topic: Option<String>,
    /// The receive time of messages that carry none [default: the clock]
    #[arg(long, value_name = "TIMESTAMP")]
    pub now: Option<Timestamp>,
    /// Reject a message over this size, in bytes or with KiB, MiB or GiB
    #[arg(long, default_value = "64MiB", value_name = "SIZE", value_parser = size)]
    max_message_size: usize,
    /// How many threads map [default: one per core, at most 8]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum InputFormat {
    #[default]
    Json,
    Mqtt,
}

impl InputFlags {
    pub fn reading(&self) -> Reading {
        let format = match self.input_format {
            InputFormat::Json => Format::Json,
            InputFormat::Mqtt => Format::Mqtt,
        };
        Reading {
            format,
            charset: self.encoding,
            max_message_bytes: self.max_message_size,
            topic: self.topic.clone(),
        }
    }

    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        self.threads.map_or_else(cores, |threads| threads.get().min(256))
    }
}

/// The flags of input, for a command that reads none: a script can pass one set to every command.
#[derive(Args)]
pub struct UnusedFlags {
    #[arg(long, hide = true)]
    input_format: Option<InputFormat>,
    #[arg(long, hide = true)]
    topic: Option<String>,
    #[arg(long, hide = true)]
    now: Option<Timestamp>,
    #[arg(long, hide = true)]
    threads: Option<NonZeroUsize>,
}

/// A whole number and the unit after it.
pub fn quantity(text: &str) -> Option<(u64, String)> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        number.checked_mul(match unit.as_str() {
            "" | "b" => 1,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            "g" | "gib" => 1 << 30,
            "kb" => 1000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            _ => return None,
        })
    });
    let bytes = bytes
        .filter(|bytes| (1..=1 << 30).contains(bytes))
        .ok_or("give a size up to 1GiB, such as 128MiB")?;
    Ok((bytes as usize).min(limits::MESSAGE_BYTES))
}

pub const DEFAULT_STORE: &str = "rowcast-data";

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// The store: a folder of SQLite files
    #[arg(short, long, default_value = DEFAULT_STORE, value_name = "DEST", value_parser = store)]
    pub out: PathBuf,
    /// Where blob files go [default: DEST/blobs]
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
}

fn store(text: &str) -> Result<PathBuf, &'static str> {
    if text.is_empty() || text.contains("://") {
        Err("give the path of a folder")
    } else {
        Ok(text.into())
    }
}

impl StoreFlags {
    pub fn settings(&self, is_bulk: bool) -> Settings {
        let Self { max_tables, max_databases, .. } = *self;
        let (blobs, max_columns) = (self.blobs.clone(), self.max_columns.into());
        Settings { blobs, indexes: !self.no_index, is_bulk, max_columns, max_tables, max_databases }
    }

    /// The folders that are written, and so are no input.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        [self.out.clone()].into_iter().chain(self.blobs.clone())
    }
}
