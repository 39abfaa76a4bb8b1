//! `rowcast test`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rowcast::text::printable;
use rowcast_conformance::{CaseFile, Program, differences, is_case_file, updated};
use rowcast_io::input::Input;
use rowcast_io::output::write_atomically;

use crate::args::Global;
use crate::failure::{Error, Outcome, Status};
use crate::project::Settings;
use crate::render::print;

const FORMAT: &str =
    "a case file is [{\"name\": …, \"policy_file\": …, \"input\": […], \"rows\": […]}]";
const SHOWN_DIFFERENCES: usize = 30;

/// Run case files: policies and messages, with the rows that they must give
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast test tests/ --filter boiler")]
pub struct Args {
    /// Case files, or folders that hold some [default: the project's]
    #[arg(id = "path", value_name = "PATH")]
    _path: Vec<PathBuf>,
    /// Run only the cases whose names hold this text, in any letter case
    #[arg(short = 'k', long, visible_alias = "name", value_name = "TEXT")]
    filter: Option<String>,
    /// Write the rows and rejects that come out into each case that fails
    #[arg(long)]
    update: bool,
    /// Run the cases through this program's `map` command
    #[arg(long, value_name = "PROGRAM")]
    against: Option<String>,
}

#[derive(Default)]
struct Counts {
    passed: u64,
    failed: u64,
    updated: u64,
}

pub fn run(args: &Args, settings: &Settings, global: &Global) -> Outcome {
    if settings.inputs.is_empty() {
        let message = "no PATH is given, and no rowcast.toml is read from this folder";
        return Err(Error::new(message, "name case files, or folders that hold some").into());
    }
    let program = program(args, global)?;
    let mut counts = Counts::default();
    for path in case_files(&settings.inputs, &settings.excluded)? {
        run_file(&path, args, &program, &mut counts)?;
    }
    let Counts { passed, failed, updated } = counts;
    if passed + failed + updated == 0 {
        let help = if args.filter.is_some() {
            "no case's name holds the text of --filter"
        } else {
            FORMAT
        };
        return Err(Error::new("there is no case to run", help).into());
    }
    let updated = if args.update { format!(", {updated} updated") } else { String::new() };
    print(format!("{passed} passed, {failed} failed{updated}\n"))?;
    Ok(Status::faults_if(failed > 0))
}

fn program(args: &Args, global: &Global) -> Result<Program, Error> {
    Ok(Program(match &args.against {
        Some(path) if Path::new(path).is_file() => vec![Path::new(".").join(path).into()],
        Some(command) => command.split_whitespace().map(OsString::from).collect(),
        None => {
            let rowcast = std::env::current_exe()
                .map_err(|error| Error::io("find", "rowcast itself", error))?;
            let registry =
                global.registry.iter().flat_map(|folder| ["--registry".into(), folder.into()]);
            // A case says all that it needs, and its policy may be too broken to pass for one.
            [rowcast.into(), "--no-config".into()].into_iter().chain(registry).collect()
        }
    }))
}

fn case_files(paths: &[PathBuf], excluded: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for argument in paths {
        for path in Input::list(std::slice::from_ref(argument), excluded)?
            .into_iter()
            .filter_map(|input| input.path)
        {
            let holds_cases = || {
                std::fs::read(&path)
                    .map(|bytes| is_case_file(&bytes))
                    .map_err(|error| Error::io("read", &path, error))
            };
            if path == *argument
                || path.extension().is_some_and(|extension| extension == "json") && holds_cases()?
            {
                files.push(path);
            }
        }
    }
    Ok(files)
}

fn run_file(path: &Path, args: &Args, program: &Program, counts: &mut Counts) -> Result<(), Error> {
    let read = || CaseFile::read(path).map_err(|fault| Error::new(fault, FORMAT));
    let mut file = read()?;
    let wanted = args.filter.as_deref().unwrap_or_default().to_lowercase();
    let unstartable = |error| {
        Error::io("run", program.0.first().map_or(Path::new("the program"), Path::new), error)
    };
    let mut failing = Vec::new();
    for (index, case) in
        file.cases.iter().enumerate().filter(|(_, case)| case.name.to_lowercase().contains(&wanted))
    {
        let observed = program.run(case).map_err(unstartable)?;
        if differences(case, &observed).is_empty() {
            counts.passed += 1;
        } else {
            failing.push((index, observed));
        }
    }
    if args.update && failing.iter().any(|(_, observed)| observed.has_mapped()) {
        let text = updated(&file, &failing)
            .map_err(|error| Error::new(format!("{}: {error}", path.display()), FORMAT))?;
        write_atomically(path, text.as_bytes()).map_err(|error| Error::io("write", path, error))?;
        file = read()?;
    }
    for (index, observed) in &failing {
        let case = &file.cases[*index];
        let mut lines = differences(case, observed);
        let (verdict, count) = if lines.is_empty() {
            ("updated", &mut counts.updated)
        } else {
            ("FAILED", &mut counts.failed)
        };
        *count += 1;
        let more = lines.drain(lines.len().min(SHOWN_DIFFERENCES)..).count();
        if more > 0 {
            lines.push(format!("and {more} more"));
        }
        let title = printable(&format!("{verdict} {}: {}", path.display(), case.name));
        print(lines.iter().fold(title, |text, line| text + "\n    " + &printable(line)) + "\n")?;
    }
    Ok(())
}
