//! The `rowcast` command.

mod allocator;
mod args;
mod commands;
mod destination;
mod failure;
mod live;
mod policies;
mod project;
mod quantity;
mod render;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::failure::Status;
use crate::project::{CommandLine, Refusal};
use crate::render::{Log, Reporter};

fn main() -> ExitCode {
    allocator::tune_heap();
    allocator::stop_sqlite_statistics();
    let line =
        CommandLine::parse(std::env::args_os().collect()).unwrap_or_else(|error| exit_with(&error));
    let (cli, settings) = match line.resolve() {
        Ok(resolved) => resolved,
        Err(refusal) => {
            return refuse(refusal, Reporter::new(line.global.diagnostics, line.global.quiet));
        }
    };
    // With this signal caught, a file-size limit is an error that can be explained.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default());
    Log::install(&cli.global);
    let mut reporter = Reporter::new(cli.global.diagnostics, cli.global.quiet);
    let status = commands::dispatch(cli.command, &settings, &cli.global, &mut reporter);
    let status = status.unwrap_or_else(|failure| reporter.failure(&failure));
    reporter.flush();
    ExitCode::from(status as u8)
}

/// clap repeats the argument that it refuses, and that may hold a password.
fn exit_with(error: &clap::Error) -> ! {
    let text = error.render().to_string();
    let hidden = rowcast::text::without_secrets(&text);
    if !error.use_stderr() || hidden == text {
        error.exit();
    }
    _ = std::io::stderr().write_all(hidden.as_bytes());
    std::process::exit(error.exit_code())
}

fn refuse(refusal: Refusal, mut reporter: Reporter) -> ExitCode {
    match refusal {
        Refusal::Usage(error) => exit_with(&error),
        Refusal::Project(errors) => reporter.diagnostics(&errors),
        Refusal::Job(error) => reporter.error(&error),
    }
    reporter.summary(&[]);
    reporter.flush();
    ExitCode::from(Status::Unable as u8)
}
