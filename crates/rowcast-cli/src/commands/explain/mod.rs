//! `rowcast explain`

mod json;
mod text;

use std::path::PathBuf;

use rowcast::internal::{
    self, Coverage, MapperExt, OutcomesExt, Outline, PlanExt, Reader, Skip, Step,
};
use rowcast::{Diagnostic, Plan};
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
                    create_table_sql(table, columns, outline.source.is_some()),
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
    let (mut mapper, mut reader) = (plan.mapper(), Reader::default());
    let (mut coverage, mut preview) = (Coverage::new(plan), Preview::default());
    mapper.trace();
    super::for_messages(inputs, &args.input_flags, |file, line, message| {
        let is_traced = args.limit.is_none_or(|limit| tally.messages < limit);
        let mut show =
            |steps: &[Step]| if is_traced { style.message(file, line, steps) } else { Ok(()) };
        let message = match message {
            Ok(message) if !message.payload.is_empty() => message,
            Ok(_) => {
                tally.messages += 1;
                tally.skips.count(Skip::EmptyPayload);
                return show(&[Step::Skipped { reason: Skip::EmptyPayload.as_str() }]);
            }
            Err(reject) => {
                tally.messages += 1;
                tally.count(&reject);
                return show(&[Step::Rejected(reject)]);
            }
        };
        if let Ok((json, arena)) = reader.read(message.payload) {
            coverage.add(json, arena);
        }
        let outcomes = mapper.map(message.payload, &message.context());
        show(outcomes.steps())?;
        tally.messages += u64::from(outcomes.messages());
        tally.skips.add(outcomes.skips());
        for outcome in outcomes {
            match outcome {
                Ok(row) => tally.rows += preview.add(&row).map(|()| 1)?,
                Err(reject) => tally.count(&reject),
            }
        }
        Ok(())
    })?;
    Ok(Ending {
        tables: preview.definitions()?,
        never_found: mapper.never_matched(),
        unread: coverage.unread(),
    })
}
