//! `rowcast map`

mod grid;

use std::ops::ControlFlow;
use std::path::PathBuf;

use rowcast::Plan;
use rowcast::internal::PlanExt;
use rowcast_io::internal::{Blobs, Encoder, Input, JsonLines, Opener, Pipeline, Splitter};

use crate::args::{Global, InputFlags, PolicyFlags};
use crate::failure::{Error, Outcome, Status};
use crate::policies::Policies;
use crate::render::{CsvFlags, Reporter, RowFormat, print_json};

/// Print the rows that messages give, and store nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast map policy.json messages.jsonl --format table")]
pub struct Args {
    /// A policy file, a folder of them, or the id of a registered or built-in policy
    policy: PathBuf,
    /// Files or folders of messages [default: standard input]
    input: Vec<PathBuf>,
    /// How rows are printed [default: table on a terminal, else jsonl]
    #[arg(short, long, value_enum)]
    format: Option<RowFormat>,
    /// Write blob files into this folder
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
    #[command(flatten)]
    csv: CsvFlags,
    #[command(flatten)]
    policy_flags: PolicyFlags,
    #[command(flatten)]
    input_flags: InputFlags,
}

pub fn run(args: &Args, global: &Global, reporter: &mut Reporter) -> Outcome {
    let (plan, mut excluded) = Policies::plan(&args.policy, &args.policy_flags, global, reporter)?;
    excluded.extend(args.blobs.iter().cloned().chain([crate::destination::DEFAULT_STORE.into()]));
    let inputs = super::inputs(&args.input, &excluded, reporter)?;
    let mut job = Job { args, plan: &plan, inputs: &inputs, reporter };
    let status = match RowFormat::or_default(args.format) {
        format @ (RowFormat::Jsonl | RowFormat::Rows) => job
            .map(&JsonLines::new(format == RowFormat::Jsonl), |text| {
                text.map_or(Ok(()), |text| print_json(&text))
            })?,
        format => {
            let mut grid = grid::Grid::new((format == RowFormat::Csv).then_some(args.csv));
            let status = job.map(&grid::Cells::default(), |rows| grid.take(rows))?;
            grid.flush().map(|()| status)?
        }
    };
    let has_news = reporter.tally.rejected() + reporter.tally.skips.total() > 0
        || !reporter.excused.is_empty();
    reporter.summary(&if has_news { reporter.totals() } else { Vec::new() });
    Ok(status.max(reporter.status()))
}

struct Job<'j> {
    args: &'j Args,
    plan: &'j Plan,
    inputs: &'j [Input],
    reporter: &'j mut Reporter,
}

impl Job<'_> {
    /// Gives `show` each batch, and `None` while a pipe pauses.
    fn map<E: Encoder>(
        &mut self,
        encoder: &E,
        mut show: impl FnMut(Option<E::Batch>) -> Result<(), Error>,
    ) -> Result<Status, Error> {
        let (flags, blobs) = (&self.args.input_flags, self.args.blobs.clone().map(Blobs::Folder));
        let (reading, mut status) = (flags.reading(self.plan.intake()), Status::Done);
        let mut pipeline = Pipeline::new(self.plan, encoder, blobs.as_ref(), flags.threads());
        for input in self.inputs {
            let (file, mut is_output_sound) = (input.name(), true);
            let result = Splitter::open(input, &reading, Default::default()).and_then(|splitter| {
                let now =
                    flags.now.or_else(|| input.size.map(|_| std::time::SystemTime::now().into()));
                let opener = Opener::new(&reading, &splitter, now);
                pipeline.run(splitter.without_checkpoints(), &opener, |mapped, _| {
                    let batch = mapped.map(|mut mapped| {
                        mapped.report(&file, self.reporter);
                        mapped.batch
                    });
                    if batch.is_some() || input.size.is_none() {
                        show(batch).inspect_err(|_| is_output_sound = false)?;
                    }
                    Ok(ControlFlow::Continue(()))
                })
            });
            match result {
                Ok(_) => {}
                Err(error) if is_output_sound => {
                    self.reporter.error(&error);
                    status = Status::Unable;
                }
                Err(error) => return Err(error),
            }
        }
        let findings = pipeline.findings();
        self.reporter.diagnostics(&self.plan.never_found(&findings));
        self.reporter.excused = self.plan.excused(&findings);
        Ok(status)
    }
}
