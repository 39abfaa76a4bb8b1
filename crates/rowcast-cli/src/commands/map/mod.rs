//! `rowcast map`

mod grid;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use rowcast::Plan;
use rowcast_io::internal::{
    self as io, Blobs, Encoder, Input, JsonLines, Opener, Pipeline, Service, Sources, Splitter,
};

use crate::args::{Global, InputFlags, PolicyFlags};
use crate::failure::{Error, Outcome, Status};
use crate::live::{LiveLog, MqttFlags};
use crate::policies::Policies;
use crate::project::Settings;
use crate::render::{CsvFlags, Reporter, RowFormat, print_json};

/// Print the rows that messages give, and store nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast map policy.json messages.jsonl --format table")]
pub struct Args {
    /// A policy file, a folder of them, or the id of a registered or built-in policy [default: the project's]
    #[arg(id = "policy", value_name = "POLICY")]
    _policy: Option<PathBuf>,
    /// Files or folders of messages [default: standard input]
    #[arg(id = "input", value_name = "INPUT", conflicts_with = "mqtt")]
    _input: Vec<PathBuf>,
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
    #[command(flatten)]
    mqtt: MqttFlags,
}

pub fn run(args: &Args, settings: &Settings, global: &Global, reporter: &mut Reporter) -> Outcome {
    let (plan, mut excluded) = Policies::plan(settings, &args.policy_flags, global, reporter)?;
    if args.mqtt.mqtt.is_some() {
        return match RowFormat::or_default(args.format) {
            format @ (RowFormat::Jsonl | RowFormat::Rows) => preview(
                args,
                plan,
                (global, reporter),
                JsonLines::new(format == RowFormat::Jsonl),
                |text| text.map_or(Ok(()), |text| print_json(&text)),
            ),
            format => {
                let mut grid = grid::Grid::new((format == RowFormat::Csv).then_some(args.csv));
                preview(args, plan, (global, reporter), grid::Cells::default(), move |rows| {
                    grid.take(rows)
                })
            }
        };
    }
    if !args.mqtt.subscriptions().is_empty() {
        return Err(Error::new(
            "--subscribe is for a broker",
            "pass --mqtt, or give the policy a `topic`",
        )
        .into());
    }
    excluded.extend(args.blobs.iter().cloned().chain([crate::destination::DEFAULT_STORE.into()]));
    let inputs = super::inputs(&settings.inputs, &excluded, reporter)?;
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
        || !reporter.on_error_counts.is_empty();
    reporter.summary(&if has_news { reporter.totals() } else { Vec::new() });
    Ok(status.max(reporter.status()))
}

/// Shows the rows of a broker's messages until it is interrupted.
fn preview<E: Encoder>(
    args: &Args,
    plan: Plan,
    (global, reporter): (&Global, &mut Reporter),
    encoder: E,
    show: impl FnMut(Option<E::Batch>) -> Result<(), Error> + Send + 'static,
) -> Outcome {
    let mut brokers = args.mqtt.brokers(&plan, None, None)?;
    // As a member of a script's group, it would take messages from the services.
    for filter in brokers.iter_mut().flat_map(|(_, filters)| filters) {
        let unshared = filter.topic.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        filter.topic = unshared.map_or(filter.topic.as_str(), |(_, topic)| topic).to_owned();
    }
    let topics: Vec<_> = brokers
        .iter()
        .flat_map(|(_, filters)| filters)
        .map(|filter| filter.topic.as_str())
        .collect();
    let mut ready = Some(format!("ready: reading {}. End with Ctrl-C.", topics.join(", ")));
    let sources = Sources {
        brokers,
        max_message_bytes: args.input_flags.max_message_size,
        ..Sources::default()
    };
    let (same, log) = (plan.clone(), Arc::new(LiveLog::new(global)));
    let policies = io::Policies { plan, routed: Box::new(move |_| Ok(same.clone())) };
    reporter.catch_interrupts();
    let service = Service::preview(
        policies,
        sources,
        (encoder, args.blobs.clone().map(Blobs::Folder)),
        log.clone(),
        show,
    )?;
    super::serve::attend(service, &log, reporter, |service, reporter| {
        ready.take_if(|_| service.is_ready()).into_iter().for_each(|line| reporter.note(line));
    })?;
    reporter.summary(&reporter.totals());
    Ok(Status::Done)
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
        let (reading, mut status) = (flags.reading(self.plan.input_kind()), Status::Done);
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
        self.reporter.on_error_counts = self.plan.on_error_counts(&findings);
        Ok(status)
    }
}
