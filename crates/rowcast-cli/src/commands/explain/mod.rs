//! `rowcast explain`

mod json;
mod text;

use std::path::PathBuf;

use rowcast::internal::{
    self, Coverage, MapperExt, OutcomesExt, Outline, PlanExt, Reader, Skip, Step,
};
use rowcast::{Context, Diagnostic, Mapper, Plan};
use rowcast_io::internal::{Input, Preview, Tally, create_table_sql, database_name};

use crate::args::{Global, InputFlags, PolicyFlags};
use crate::failure::{Error, Outcome};
use crate::policies::Policies;
use crate::render::Reporter;

/// Show what a policy does and, with messages, where each value came from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast explain policy.json messages.jsonl")]
pub struct Args {
    /// A policy file, a folder of them, or the id of a registered or built-in policy
    policy: PathBuf,
    /// Messages to trace; - is standard input
    input: Vec<PathBuf>,
    /// How it is printed
    #[arg(short, long, value_enum, default_value_t)]
    format: Format,
    /// Trace only the first N messages. All are still read
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    policy_flags: PolicyFlags,
    #[command(flatten)]
    input_flags: InputFlags,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

/// What is known once all messages are read.
#[derive(Default)]
struct Ending {
    /// Each table's database and definition.
    tables: Vec<(String, String)>,
    never_found: Vec<Diagnostic>,
    unread: Vec<String>,
}

/// Prints an explanation as it comes.
trait Style {
    fn plan(&mut self, outlines: &[Outline]) -> Result<(), Error>;
    fn message(&mut self, file: &str, line: u64, steps: &[Step]) -> Result<(), Error>;
    fn end(&mut self, ending: &Ending) -> Result<(), Error>;
}

pub fn run(args: &Args, global: &Global, reporter: &mut Reporter) -> Outcome {
    let (plan, excluded) = Policies::plan(&args.policy, &args.policy_flags, global, reporter)?;
    reporter.diagnostics(
        &plan
            .lints()
            .iter()
            .filter(|lint| lint.code() != "not-portable")
            .cloned()
            .collect::<Vec<_>>(),
    );
    let inputs = if args.input.is_empty() {
        Vec::new()
    } else {
        super::inputs(&args.input, &excluded, reporter)?
    };
    let style: &mut dyn Style = match args.format {
        Format::Text => &mut text::Text,
        Format::Json => &mut json::Json::default(),
    };
    let outlines = internal::outlines(&plan);
    style.plan(&outlines)?;
    let mut ending = trace(args, &plan, &inputs, style, &mut reporter.tally)?;
    if ending.tables.is_empty() {
        for outline in &outlines {
            let table = |(dbms, table, columns): &(String, String, Vec<_>)| {
                (
                    database_name(dbms).into_owned(),
                    create_table_sql(
                        table,
                        columns,
                        outline.source.is_some(),
                        outline.key.as_deref(),
                    ),
                )
            };
            ending.tables.extend(
                outline.tables.iter().filter(|(_, _, columns)| !columns.is_empty()).map(table),
            );
        }
    }
    style.end(&ending)?;
    reporter.summary(&if inputs.is_empty() { Vec::new() } else { reporter.totals() });
    Ok(reporter.status())
}

fn trace(
    args: &Args,
    plan: &Plan,
    inputs: &[Input],
    style: &mut dyn Style,
    tally: &mut Tally,
) -> Result<Ending, Error> {
    let (mut stage, mut reader, mut coverage) =
        (plan.stage(), Reader::default(), Coverage::new(plan));
    let mut tracer = Tracer {
        mapper: plan.mapper(),
        preview: Preview::default(),
        style,
        tally,
        limit: args.limit,
    };
    tracer.mapper.trace();
    for input in inputs.chunks(1) {
        let mut last = (String::new(), 0);
        super::for_messages(input, &args.input_flags, plan.intake(), |file, line, message| {
            last = (file.to_owned(), line);
            let (step, messages) = match message {
                Ok(message) if !message.payload.is_empty() => {
                    let mut messages = 1;
                    let mut result = Ok(());
                    stage.push(message.payload, &message.context(), |payload, context| {
                        if let Ok((json, arena)) = reader.read(payload) {
                            coverage.add(json, arena);
                        }
                        if result.is_ok() {
                            result =
                                tracer.map(payload, context, &last).map(|count| messages = count);
                        }
                    });
                    (result.map(|()| None)?, messages)
                }
                Ok(_) => {
                    tracer.tally.skips.count(Skip::EmptyPayload);
                    (Some(Step::Skipped { reason: Skip::EmptyPayload.as_str() }), 1)
                }
                Err(reject) => {
                    tracer.tally.count(&reject);
                    (Some(Step::Rejected(reject)), 1)
                }
            };
            if step.is_some() && tracer.is_shown() {
                tracer.style.message(file, line, step.as_slice())?;
            }
            tracer.tally.messages += u64::from(messages);
            Ok(())
        })?;
        let mut results = Vec::new();
        stage.finish(|payload, context| results.push(tracer.map(payload, context, &last)));
        results.into_iter().try_for_each(|result| result.map(drop))?;
    }
    Ok(Ending {
        tables: tracer.preview.definitions()?,
        never_found: tracer.mapper.never_matched(),
        unread: coverage.unread(),
    })
}

struct Tracer<'t> {
    mapper: Mapper,
    preview: Preview,
    style: &'t mut dyn Style,
    tally: &'t mut Tally,
    limit: Option<u64>,
}

impl Tracer<'_> {
    fn is_shown(&self) -> bool {
        self.limit.is_none_or(|limit| self.tally.messages < limit)
    }

    /// Gives the number of messages that the text held.
    fn map(
        &mut self,
        payload: &[u8],
        context: &Context<'_>,
        (file, line): &(String, u64),
    ) -> Result<u32, Error> {
        let is_shown = self.is_shown();
        let outcomes = self.mapper.map(payload, context);
        if is_shown {
            self.style.message(file, *line, outcomes.steps())?;
        }
        self.tally.skips.add(outcomes.skips());
        for outcome in outcomes.clone() {
            match outcome {
                Ok(row) => self.tally.rows += self.preview.add(&row).map(|()| 1)?,
                Err(reject) => self.tally.count(&reject),
            }
        }
        Ok(outcomes.messages())
    }
}
