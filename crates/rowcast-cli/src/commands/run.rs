//! `rowcast run`

use std::path::{Path, PathBuf};
use std::time::Instant;

use indicatif::HumanCount;
use rowcast_io::internal::{FileCounts, Input, Loader, Loading, Outcome as Loaded, Role, Writer};

use crate::args::{Global, InputFlags, PolicyFlags};
use crate::destination::{Destination, StoreFlags};
use crate::failure::{Error, Outcome, Status};
use crate::policies::Policies;
use crate::project::Settings;
use crate::render::{Reporter, counted, shell_word};

const LISTED_TABLES: usize = 30;

/// Store the rows that messages give: in SQLite or PostgreSQL, or as Parquet, Avro, CSV or JSON Lines files
///
/// A file is loaded once. After a kill, a full disk or a power cut, the same command goes on from
/// its last checkpoint.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast run policy.json logs/ --out plant-data")]
pub struct Args {
    /// A policy file, a folder of them, or the id of a registered or built-in policy [default: the project's]
    #[arg(id = "policy", value_name = "POLICY")]
    _policy: Option<PathBuf>,
    /// Files or folders of messages [default: standard input]
    #[arg(id = "input", value_name = "INPUT")]
    _input: Vec<PathBuf>,
    /// Load each file from its start, even if the store already has its rows
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    _store: StoreFlags,
    #[command(flatten)]
    policy_flags: PolicyFlags,
    #[command(flatten)]
    input_flags: InputFlags,
}

pub fn run(args: &Args, settings: &Settings, global: &Global, reporter: &mut Reporter) -> Outcome {
    let started = Instant::now();
    let output = settings.sole_output()?;
    let (plan, mut excluded) = Policies::plan(settings, &args.policy_flags, global, reporter)?;
    let is_live = Input::has_pipe(&settings.inputs);
    let store = output.store.resolve(
        plan.file_settings(),
        if is_live { Role::Stream } else { Role::Load },
        (global, reporter),
    )?;
    refuse_own_output(&settings.inputs, &store)?;
    store.check(&plan, reporter)?;
    excluded.extend(store.folders.iter().cloned());
    let inputs = super::inputs(&settings.inputs, &excluded, reporter)?;
    let mut writer = Writer::open(&store.state, plan.identity(), store.settings.clone())?;
    reporter.catch_interrupts();
    // Rows of a pipe that wait for their file cannot be read again.
    #[cfg(unix)]
    if is_live && std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        _ = signal_hook::flag::register(
            signal_hook::consts::SIGHUP,
            reporter.is_interrupted.clone(),
        );
    }

    let (flags, bytes_read) = (&args.input_flags, Default::default());
    let (reading, threads) = (flags.reading(plan.input_kind()), flags.threads());
    let loading = Loading {
        reading,
        now: flags.now,
        threads,
        is_again: args.again,
        retry_for: output.store.retry_for(),
        bytes_read,
    };
    let mut loader = Loader::new(&plan, &mut writer, loading.clone());
    let (mut status, mut lines, mut known) = (Status::Done, Vec::new(), Vec::new());
    for input in &inputs {
        reporter.track(input, &loading.bytes_read);
        let file = input.name();
        match loader.load(input, reporter) {
            Ok(None) => break,
            Ok(Some(Loaded::New)) => {}
            Ok(Some(Loaded::Known)) => known.push(file),
            Ok(Some(Loaded::Resumed(at))) => {
                lines.push(format!("{file}: resumed at byte {}", HumanCount(at)))
            }
            Ok(Some(Loaded::Grown(at))) => lines.push(format!(
                "{file}: already loaded up to byte {}, and read on from there",
                HumanCount(at)
            )),
            Ok(Some(Loaded::Refilled)) => {
                lines.push(format!("{file}: read again, to refill a database that was missing"))
            }
            Err(error) if loader.is_broken() => return Err(error.into()),
            Err(error) => {
                reporter.error(&error);
                status = Status::Unable;
            }
        }
    }
    reporter.untrack();
    let (findings, is_interrupted) = (loader.findings(), reporter.status() == Status::Interrupted);
    // What a part of a file lacks, the rest may have had.
    if lines.is_empty() && !is_interrupted {
        reporter.diagnostics(&plan.never_found(&findings));
    }
    reporter.on_error_counts = plan.on_error_counts(&findings);
    if let Some(first) = known.first() {
        let files =
            if known.len() == 1 { first.clone() } else { counted(known.len() as u64, "file") };
        lines.push(format!(
            "{files}: already loaded, so nothing is added (--again loads it regardless)"
        ));
    }
    lines.extend(tables(&writer));
    writer.close(!is_interrupted)?;
    reporter.conflicts = writer.conflicts();

    let (mut totals, seconds) = (reporter.totals(), started.elapsed().as_secs_f64());
    totals[0] += &format!(
        " in {seconds:.2} s ({} rows/s)",
        HumanCount((reporter.tally.rows as f64 / seconds) as u64)
    );
    lines.extend(totals.into_iter().chain(next_steps(&store, writer.file_counts(), reporter)));
    lines.extend(is_interrupted.then(|| {
        "Interrupted. What was read is committed, and the same command goes on from there."
            .to_owned()
    }));
    reporter.summary(&lines);
    Ok(status.max(reporter.status()))
}

/// A line for each table that got rows.
pub fn tables(writer: &Writer) -> Vec<String> {
    let written = writer.written().iter().take(LISTED_TABLES);
    let named: Vec<_> =
        written.map(|((dbms, table), rows)| (format!("{dbms}.{table}"), *rows)).collect();
    let width = named.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let more = Some(writer.written().len() - named.len()).filter(|&more| more > 0);
    let lines =
        named.iter().map(|(name, rows)| format!("{name:width$}  {}", counted(*rows, "row")));
    lines.chain(more.map(|more| format!("and {}", counted(more as u64, "more table")))).collect()
}

/// Files that are written into a folder of input could not be told from input the next time.
fn refuse_own_output(inputs: &[PathBuf], store: &Destination) -> Result<(), Error> {
    let out = Path::new(&store.name).canonicalize().ok().filter(|_| store.settings.files.is_some());
    if out.is_some() && inputs.iter().any(|input| input.canonicalize().ok() == out) {
        let message = format!("{} is both the input and the destination", store.name);
        return Err(Error::new(
            message,
            "write into another folder; it may be one below the input",
        ));
    }
    Ok(())
}

fn next_steps(store: &Destination, files: Option<FileCounts>, reporter: &Reporter) -> Vec<String> {
    let name = shell_word(&store.name);
    let mut lines = vec![match files {
        Some(files) => format!("The data is in {name}: {}", counted(files.made, "new file")),
        None if store.is_remote => format!("The data is in {name}"),
        None => format!("The data is in {name}. See it with: rowcast query {name}"),
    }];
    let dropped = files.map(|files| files.dropped).filter(|&dropped| dropped > 0);
    lines.extend(
        dropped.map(|count| {
            format!("{} deleted, to stay within maxFiles", counted(count, "old file"))
        }),
    );
    let rejects =
        format!("The rejects are kept. See them with: rowcast rejects list {}", store.flags);
    lines.extend((reporter.tally.rejected() > 0).then_some(rejects));
    lines
}
