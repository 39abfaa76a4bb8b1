//! A module for each command.

pub mod check;
pub mod explain;
pub mod infer;
pub mod map;
pub mod policy;
pub mod query;
mod reference;
pub mod rejects;
pub mod run;
pub mod serve;
pub mod test;

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::CommandFactory;
use rowcast::Reject;
use rowcast::decode::InputKind;
use rowcast_io::internal::{Envelope, Input, Opener, Splitter, each_message};

use crate::args::{Cli, Command, Global, InputFlags};
use crate::failure::{Error, Outcome, Status};
use crate::project::Settings;
use crate::render::{Reporter, print};

pub fn dispatch(
    command: Command,
    settings: &Settings,
    global: &Global,
    reporter: &mut Reporter,
) -> Outcome {
    let text = match command {
        Command::Map(args) => return map::run(&args, settings, global, reporter),
        Command::Run(args) => return run::run(&args, settings, global, reporter),
        Command::Serve(args) => return serve::run(&args, settings, global, reporter),
        Command::Check(args) => return check::run(&args, settings, global, reporter),
        Command::Explain(args) => return explain::run(&args, settings, global, reporter),
        Command::Infer(args) => return infer::run(&args, global, reporter),
        Command::Test(args) => return test::run(&args, settings, global),
        Command::Policy(args) => return policy::run(&args, global, reporter),
        Command::Rejects(args) => return rejects::run(&args, settings, global, reporter),
        Command::Query(args) => return query::run(&args, settings),
        Command::Schema => include_str!("../policy.schema.json").into(),
        Command::Reference => reference::markdown().into_bytes(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rowcast", &mut script);
            script
        }
    };
    Ok(print(text).map(|()| Status::Done)?)
}

/// What INPUT arguments stand for.
fn inputs(
    paths: &[PathBuf],
    excluded: &[PathBuf],
    reporter: &mut Reporter,
) -> Result<Vec<Input>, Error> {
    let inputs = Input::list(paths, excluded)?;
    if paths.is_empty() && std::io::stdin().is_terminal() {
        reporter.note("Reading messages from the terminal. End with Ctrl-D, or name a file.");
    } else if inputs.is_empty() {
        reporter.note("There is no file to read in that folder.");
    }
    Ok(inputs)
}

/// Gives `each` the file, the line and the content of every message, on this thread.
fn for_messages(
    inputs: &[Input],
    flags: &InputFlags,
    input_kind: InputKind,
    mut each: impl FnMut(&str, u64, Result<Envelope<'_>, Reject>) -> Result<(), Error>,
) -> Result<(), Error> {
    let reading = flags.reading(input_kind);
    inputs.iter().try_for_each(|input| {
        let (file, splitter) = (input.name(), Splitter::open(input, &reading, Default::default())?);
        let mut opener = Opener::new(&reading, &splitter, flags.now);
        each_message(splitter, &mut opener, |line, message| each(&file, line, message))
    })
}
