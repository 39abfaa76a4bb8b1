//! `rowcast infer`

use std::path::PathBuf;

use rowcast::decode::InputKind;
use rowcast::infer::Sampler;
use rowcast_io::Origin;
use rowcast_io::input::Input;

use crate::args::{Global, InputFlags};
use crate::destination::DEFAULT_STORE;
use crate::failure::{Error, Outcome};
use crate::policies::Policies;
use crate::registry::BUILT_IN;
use crate::render::{Reporter, print_json};

/// Draft a policy from sample messages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowcast infer messages.jsonl --dbms plant --table boiler > \
                        boiler.json")]
pub struct Args {
    /// Files or folders of messages [default: standard input]
    input: Vec<PathBuf>,
    /// The policy's id [default: the table's name]
    #[arg(long)]
    id: Option<String>,
    /// The database that rows go to
    #[arg(long, default_value = "data", value_name = "NAME", value_parser = name)]
    dbms: String,
    /// The table that rows go to [default: named after the first file]
    #[arg(long, value_name = "NAME", value_parser = name)]
    table: Option<String>,
    #[command(flatten)]
    input_flags: InputFlags,
}

fn name(text: &str) -> Result<String, String> {
    rowcast::schema::destination(text).map_err(|why| format!("it {why}"))
}

fn name_after(input: &Input) -> Option<String> {
    let file = input.path.as_ref().filter(|_| input.size.is_some())?.file_name()?.to_str()?;
    name(file.split('.').next()?).ok()
}

pub fn run(args: &Args, global: &Global, reporter: &mut Reporter) -> Outcome {
    let inputs = super::inputs(&args.input, &[DEFAULT_STORE.into()], reporter)?;
    let mut sampler = Sampler::default();
    let reading = args.input_flags.reading();
    for input in &inputs {
        let file = &input.name();
        reading.for_each_document(input, InputKind::Values, |line, document| {
            let added = document.and_then(|document| match document.text {
                [] => Ok(()),
                text => sampler.add(text, &document.context),
            });
            if let Err(reject) = added {
                reporter.tally.messages += 1;
                reporter.tally.rowless.rejected += 1;
                reporter.tally.count(&reject);
                reporter
                    .reject(&reject, Origin { file, line: Some(line), column: None, topic: None });
                reporter.flush();
            }
            Ok(())
        })?;
    }
    reporter.tally.messages += sampler.messages();
    if sampler.messages() == 0 {
        return Err(Error::new(
            "there is no message to draft a policy from",
            "give a file of JSON messages",
        )
        .into());
    }
    let table = args
        .table
        .clone()
        .or_else(|| name_after(inputs.first()?))
        .unwrap_or_else(|| "messages".to_owned());
    let id = args.id.as_deref().filter(|id| !id.is_empty()).unwrap_or(&table);
    let draft = sampler.draft();
    print_json(draft.policy(id, &args.dbms, &table).as_bytes())?;
    let fit = sampler.best_fit(BUILT_IN, &Policies::new(global));
    let fit = fit.map(|id| {
        format!(
            "The built-in policy `{id}` fits these messages. See it with: rowcast policy show {id}"
        )
    });
    reporter.summary(&Vec::from_iter(draft.notes().into_iter().chain(fit)));
    Ok(reporter.status())
}
