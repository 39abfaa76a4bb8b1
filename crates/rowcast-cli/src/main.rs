//! The `rowcast` command.

mod args;
mod commands;
mod destination;
mod failure;
mod live;
mod policies;
mod quantity;
mod registry;
mod render;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Parser;

use crate::args::Cli;
use crate::render::Reporter;

fn main() -> ExitCode {
    let cli = Cli::parse();
    // With this signal caught, a file-size limit is an error that can be explained.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default());
    let mut reporter = Reporter::new(cli.global.diagnostics, cli.global.quiet);
    let status = commands::dispatch(cli.command, &cli.global, &mut reporter);
    let status = status.unwrap_or_else(|failure| reporter.failure(&failure));
    reporter.flush();
    ExitCode::from(status as u8)
}
