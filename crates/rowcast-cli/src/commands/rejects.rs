//! `rowcast rejects`

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use rowcast::text::{nearest, shorten};
use rowcast::{Code, Timestamp};
use rowcast_io::internal::{
    Charset, Failure as FailedRow, Kept, RejectFilter, Replay, Role, Stay, Writer,
};
use serde::Serialize;

use crate::args::{Global, PolicyFlags, UnusedFlags};
use crate::destination::{StoreFlags, Whereabouts};
use crate::failure::{Error, Failure, Outcome, Status};
use crate::policies::Policies;
use crate::project::Settings;
use crate::quantity::duration;
use crate::render::{Cell, Reporter, RowFormat, Table, counted, print, print_json};

/// Show, map again, or drop what a store rejected
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast rejects list --out plant-data")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the rejected messages
    #[command(
        after_help = "Example:\n  rowcast rejects list --out plant-data --code type-mismatch"
    )]
    List {
        /// How they are printed [default: table on a terminal, else jsonl]
        #[arg(short, long, value_enum)]
        format: Option<ListFormat>,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        _store: Whereabouts,
    },
    Replay(Box<ReplayArgs>),
    /// Drop rejected messages for good
    #[command(after_help = "Example:\n  rowcast rejects clear --out plant-data --older-than 30d")]
    Clear {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        _store: Whereabouts,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ListFormat {
    Jsonl,
    Table,
}

impl ListFormat {
    pub fn is_table(chosen: Option<Self>) -> bool {
        chosen
            .map_or(RowFormat::or_default(None) == RowFormat::Table, |format| format == Self::Table)
    }
}

/// Map the failed rows again, and drop each reject that now succeeds
///
/// Each keeps its receive time, and its --dbms, --table and --var unless they are given here.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast rejects replay policy.json --out plant-data")]
struct ReplayArgs {
    /// The mended policy: a file, a folder or an id [default: the project's]
    #[arg(id = "policy", value_name = "POLICY")]
    _policy: Option<PathBuf>,
    /// Where `readings` or `params` have changed, map all of a partly stored message
    #[arg(long)]
    whole: bool,
    /// Drop the rejects that now give no row
    #[arg(long)]
    drop_skipped: bool,
    /// Also map the rejects of this policy, whose id has since changed
    #[arg(long, value_name = "ID")]
    for_policy: Option<String>,
    /// The encoding of messages that were rejected for not being UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<Charset>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    _store: StoreFlags,
    #[command(flatten)]
    policy_flags: PolicyFlags,
    #[command(flatten)]
    _unused: UnusedFlags,
}

#[derive(clap::Args)]
struct Filter {
    /// Only messages with a failure of this code; for `clear`, with no other
    #[arg(long = "code", value_name = "CODE", value_parser = code)]
    codes: Vec<String>,
    /// Only those received longer ago than this, such as 90s, 15m, 12h or 30d
    #[arg(long, value_name = "AGE", value_parser = duration)]
    older_than: Option<Duration>,
}

fn code(text: &str) -> Result<String, String> {
    let codes = Code::ALL.iter().map(|code| code.as_str());
    match nearest(text, codes) {
        Some(code) if code == text => Ok(code.to_owned()),
        Some(code) => Err(format!("did you mean {code}?")),
        None => Err("there is no such code; `rowcast rejects list` shows each reject's".to_owned()),
    }
}

impl Filter {
    fn resolved(&self) -> RejectFilter {
        let now = Timestamp::from(std::time::SystemTime::now()).as_micros();
        RejectFilter {
            codes: self.codes.clone(),
            before: self
                .older_than
                .map(|age| Timestamp::from_micros(now.saturating_sub(age.as_micros() as i64))),
        }
    }
}

pub fn run(args: &Args, settings: &Settings, global: &Global, reporter: &mut Reporter) -> Outcome {
    let store = &settings.sole_output()?.store.whereabouts;
    match &args.action {
        Action::Replay(args) => return replay(args, settings, global, reporter),
        Action::List { format, filter, .. } => {
            let mut table = ListFormat::is_table(*format)
                .then(|| Table::new(&["id", "from", "code", "column", "message", "payload"]));
            let mut count = 0;
            store.list_rejects(&filter.resolved(), |kept| {
                count += 1;
                table.as_mut().map_or_else(|| print_record(&kept), |table| add_row(table, &kept))
            })?;
            table
                .iter_mut()
                .filter(|table| !table.rows.is_empty())
                .try_for_each(|table| print(table.draw()))?;
            if count == 0 && table.is_some() {
                reporter.note("There are no such rejects.");
            }
        }
        Action::Clear { filter, .. } => {
            reporter.note(format!(
                "Dropped {}",
                counted(store.clear_rejects(&filter.resolved())? as u64, "reject")
            ));
        }
    }
    Ok(Status::Done)
}

fn add_row(table: &mut Table, kept: &Kept) -> Result<(), Error> {
    let from = kept.line.map_or(kept.file.clone(), |line| format!("{}:{line}", kept.file));
    let payload = shorten(&String::from_utf8_lossy(&kept.payload));
    for FailedRow { code, field, message, .. } in &kept.failures {
        let texts =
            [&from, code, field.as_deref().unwrap_or_default(), message, &payload].map(Cell::from);
        table.rows.push([Cell::Number(kept.id.to_string())].into_iter().chain(texts).collect());
    }
    if table.rows.len() >= Table::PAGE_ROWS { print(table.draw()) } else { Ok(()) }
}

fn print_record(kept: &Kept) -> Result<(), Error> {
    #[derive(Serialize)]
    struct Record<'k> {
        id: i64,
        code: &'k str,
        message: &'k str,
        help: &'k str,
        policy: &'k Option<String>,
        field: &'k Option<String>,
        file: &'k str,
        line: Option<u64>,
        topic: &'k Option<String>,
        received: String,
        flags: &'k serde_json::Value,
        partly_stored: bool,
        failures: Vec<serde_json::Value>,
        payload: &'k str,
        /// The exact bytes, where they are not text.
        #[serde(skip_serializing_if = "Option::is_none")]
        payload_base64: Option<String>,
    }
    let Some(FailedRow { code, message, help, field, .. }) = kept.failures.first() else {
        return Ok(());
    };
    let failure = |FailedRow { code, message, field, element, set, reading, .. }: &FailedRow| {
        serde_json::json!({
            "code": code, "message": message, "field": field,
            "element": element, "set": set, "reading": reading,
        })
    };
    let Kept { id, file, line, topic, policy, flags, .. } = kept;
    let payload = &*String::from_utf8_lossy(&kept.payload);
    let payload_base64 = (payload.as_bytes() != kept.payload)
        .then(|| base64::engine::general_purpose::STANDARD.encode(&kept.payload));
    let (received, partly_stored, failures) = (
        kept.received.to_string(),
        kept.is_partly_stored,
        kept.failures.iter().map(failure).collect(),
    );
    let record = Record {
        id: *id,
        code,
        message,
        help,
        policy,
        field,
        file,
        line: *line,
        topic,
        received,
        flags,
        partly_stored,
        failures,
        payload,
        payload_base64,
    };
    print_json((serde_json::to_string(&record).unwrap_or_default() + "\n").as_bytes())
}

fn replay(
    args: &ReplayArgs,
    settings: &Settings,
    global: &Global,
    reporter: &mut Reporter,
) -> Outcome {
    let output = settings.sole_output()?;
    let policies = Policies::of_command(settings, &args.policy_flags, global)?;
    let filter = args.filter.resolved();
    // Every plan is compiled first, so that a faulty policy changes nothing.
    let mut plans = Vec::<(serde_json::Value, _)>::new();
    output.store.whereabouts.list_rejects(&filter, |kept| {
        if plans.iter().all(|(flags, _)| *flags != kept.flags) {
            let plan = policies.compiler(&args.policy_flags).defaults_from(&kept.flags).compile();
            plans.push((kept.flags, plan));
        }
        Ok(())
    })?;
    let plans = plans
        .into_iter()
        .map(|(flags, plan)| Ok((flags, plan?)))
        .collect::<Result<Vec<_>, Failure>>()?;
    reporter.diagnostics(plans.first().map_or(&[], |(_, plan)| plan.warnings()));

    let mut store = output.store.resolve(
        plans.first().and_then(|(_, plan)| plan.file_settings()),
        Role::Replay,
        (global, reporter),
    )?;
    plans.iter().take(1).try_for_each(|(_, plan)| store.check(plan, reporter))?;
    let mut writer = Writer::open(&store.state, "", std::mem::take(&mut store.settings))?;
    reporter.catch_interrupts();
    let ReplayArgs { whole, drop_skipped, encoding: charset, .. } = *args;
    let replay =
        Replay { filter, whole, drop_skipped, for_policy: args.for_policy.clone(), charset };
    let replayed = replay.run(&mut writer, &plans, reporter)?;
    let mut lines = super::run::tables(&writer);
    writer.close(true)?;
    reporter.conflicts = writer.conflicts();

    lines.extend(reporter.totals());
    lines.push(format!("{} mended", counted(replayed.mended, "rejected message")));
    lines.extend(
        replayed
            .staying
            .iter()
            .map(|(stay, count)| format!("{count} still kept: {}", reason(stay))),
    );
    reporter.summary(&lines);
    Ok(reporter.status().max(Status::faults_if(!replayed.staying.is_empty())))
}

fn reason(stay: &Stay) -> String {
    match stay {
        Stay::Fails => "failing again".to_owned(),
        Stay::Skipped => "giving no row now; --drop-skipped drops them".to_owned(),
        Stay::Renumbered => "partly stored, and `readings` or `params` have changed; --whole maps \
                             all of their rows"
            .to_owned(),
        Stay::Incomplete => {
            "not whole messages, so they cannot be replayed; `rejects clear` drops them".to_owned()
        }
        Stay::OtherPolicy(id) => format!(
            "of the policy `{id}`; give that one, or pass --for-policy {}",
            crate::render::shell_word(id)
        ),
    }
}
