//! What clap's definitions say of the flags: which are keys, and which a command line has.

use std::error::Error as _;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::{Resettable, ValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use rowcast::text::nearest;

use super::Output;

/// The commands that work on a project. The others take only the keys that every command has.
const PROJECT_COMMANDS: &[&str] =
    &["serve", "run", "map", "check", "explain", "test", "rejects", "query"];
/// The file spells `policy` and `out` as tables, and `leave` is for one start.
const NOT_KEYS: &[&str] = &["help", "version", "config", "no-config", "policy", "out", "leave"];

/// A flag with the values that the file or the command line gives it.
#[derive(Clone)]
pub struct Key {
    pub flag: Arg,
    /// A switch has `true` or `false`.
    pub values: Vec<OsString>,
}

impl Key {
    pub fn name(&self) -> &str {
        name(&self.flag)
    }

    pub fn is_off(&self) -> bool {
        is_switch(&self.flag) && self.values != ["true"]
    }

    /// The key as arguments of a command line.
    pub fn args(&self) -> Vec<OsString> {
        let arg = |value: &OsString| {
            let mut arg = OsString::from(format!("--{}", self.name()));
            if !is_switch(&self.flag) {
                arg.push("=");
                arg.push(value);
            }
            arg
        };
        self.values.iter().filter(|_| !self.is_off()).map(arg).collect()
    }
}

pub fn name(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

pub fn is_switch(flag: &Arg) -> bool {
    !flag.get_action().takes_values()
}

pub fn is_repeatable(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

pub fn takes_path(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == ValueParser::path_buf().type_id()
}

/// Whether its values are like `NAME=VALUE`.
pub fn takes_pairs(flag: &Arg) -> bool {
    flag.get_value_names().unwrap_or_default().iter().any(|name| name.contains('='))
}

/// Two commands may give one name to flags that differ, as with `--format`.
fn is_same(first: &Arg, second: &Arg) -> bool {
    first.get_long() == second.get_long()
        && first.get_value_parser().type_id() == second.get_value_parser().type_id()
}

/// Tries a value on the flag's parser. The error is the help.
pub fn check_value(flag: &Arg, value: &str) -> Result<(), String> {
    let alone = Arg::new("value").long("value").value_parser(flag.get_value_parser().clone());
    let args = ["rowcast".to_owned(), format!("--value={value}")];
    let Err(error) = Command::new("rowcast").arg(alone).try_get_matches_from(args) else {
        return Ok(());
    };
    let choices = flag.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    Err(match (nearest(value, &choices), error.source()) {
        (Some(choice), _) => format!("did you mean `{choice}`?"),
        _ if !choices.is_empty() => format!("it takes {}", choices.join(", ")),
        (None, Some(reason)) if reason.is::<std::num::ParseIntError>() => {
            "give a whole number in its range".to_owned()
        }
        (None, Some(reason))
            if !reason.to_string().contains(value) || !value.contains(['@', '?', '=']) =>
        {
            reason.to_string()
        }
        _ => format!("give it what --{} takes", name(flag)),
    })
}

/// A flag may require another that only the project file has.
pub fn without_requirements(command: Command) -> Command {
    command.mut_args(|flag| flag.requires(Resettable::Reset)).mut_subcommands(without_requirements)
}

/// The flags of one destination, as a command that parses to an [`Output`].
pub fn output_command() -> Command {
    let mut command = Output::augment_args(Command::new("rowcast").no_binary_name(true));
    command.build();
    command
}

/// The flags of a command that are keys.
pub fn keys_of(command: &Command) -> impl Iterator<Item = &Arg> {
    command
        .get_arguments()
        .filter(|flag| flag.get_long().is_some_and(|long| !NOT_KEYS.contains(&long)))
}

/// The commands whose flags are keys.
pub fn project_commands(root: &Command) -> impl Iterator<Item = &Command> {
    let commands = PROJECT_COMMANDS.iter().filter_map(|name| root.find_subcommand(name));
    commands.flat_map(|command| [command].into_iter().chain(command.get_subcommands()))
}

/// Whether `command` refuses the two flags together.
pub fn are_in_conflict(command: &Command, first: &Arg, second: &Arg) -> bool {
    let excludes = |flag: &Arg, other: &Arg| {
        let defined = command.get_arguments().find(|defined| defined.get_id() == flag.get_id());
        let conflicts = defined
            .filter(|flag| !flag.is_global_set())
            .map(|flag| command.get_arg_conflicts_with(flag));
        conflicts.unwrap_or_default().iter().any(|excluded| excluded.get_id() == other.get_id())
    };
    excludes(first, second) || excludes(second, first)
}

/// The command that is run, with what its command line gives.
pub struct Invocation<'a> {
    command: &'a Command,
    matches: &'a ArgMatches,
    works_on_project: bool,
}

impl<'a> Invocation<'a> {
    pub fn new(mut command: &'a Command, mut matches: &'a ArgMatches) -> Self {
        let works_on_project =
            matches.subcommand_name().is_some_and(|name| PROJECT_COMMANDS.contains(&name));
        while let Some((name, inner_matches)) = matches.subcommand()
            && let Some(inner_command) = command.find_subcommand(name)
        {
            command = inner_command;
            matches = inner_matches;
        }
        Self { command, matches, works_on_project }
    }

    /// The command's last word. It is empty for one that does not work on a project.
    pub fn name(&self) -> &str {
        if self.works_on_project { self.command.get_name() } else { "" }
    }

    pub fn has(&self, id: &str) -> bool {
        self.works_on_project && self.command.get_arguments().any(|flag| flag.get_id() == id)
    }

    pub fn takes_policy(&self) -> bool {
        self.has("policy")
    }

    /// Whether the command line or the environment gives the argument.
    pub fn is_given(&self, id: &str) -> bool {
        self.command.get_arguments().any(|flag| flag.get_id() == id)
            && matches!(
                self.matches.value_source(id),
                Some(ValueSource::CommandLine | ValueSource::EnvVariable)
            )
    }

    fn values(&self, id: &str) -> Vec<OsString> {
        let values = if self.is_given(id) { self.matches.get_raw(id) } else { None };
        values.into_iter().flatten().map(OsStr::to_owned).collect()
    }

    pub fn paths(&self, id: &str) -> Vec<PathBuf> {
        self.values(id).into_iter().map(PathBuf::from).collect()
    }

    /// The names among an argument's `NAME=VALUE`s.
    pub fn pair_names(&self, id: &str) -> Vec<String> {
        self.values(id).iter().map(|pair| pair_name(pair)).collect()
    }

    /// What the command line gives a flag that is defined as `flag` is.
    pub fn key_like(&self, flag: &Arg) -> Option<Key> {
        let defined = self.command.get_arguments().find(|defined| is_same(defined, flag))?;
        let values = self.values(defined.get_id().as_str());
        (!values.is_empty()).then(|| Key { flag: flag.clone(), values })
    }

    /// The flags on the command line that another command has too, each with any value.
    pub fn flags_shared_with(&self, other: &Command) -> Vec<(String, Option<OsString>)> {
        let is_shared = |flag: &&Arg| {
            flag.get_long().is_some()
                && other.get_arguments().any(|theirs| is_same(flag, theirs))
                && self.matches.try_contains_id(flag.get_id().as_str()).is_ok()
                && self.matches.value_source(flag.get_id().as_str())
                    == Some(ValueSource::CommandLine)
        };
        let flags = self.command.get_arguments().filter(is_shared).flat_map(|flag| {
            let values = self.values(flag.get_id().as_str()).into_iter();
            values.map(|value| (name(flag).to_owned(), Some(value).filter(|_| !is_switch(flag))))
        });
        flags.collect()
    }

    /// What a key of the file adds to the command line: nothing where a flag says otherwise.
    pub fn args_for(&self, key: &Key) -> Vec<OsString> {
        let Some(flag) = self.command.get_arguments().find(|flag| is_same(flag, &key.flag)) else {
            return Vec::new();
        };
        // The broker is the service's: `map` reads its standard input unless it is told otherwise.
        let is_unwanted_source = self.name() == "map"
            && flag.get_help_heading() == Some("MQTT")
            && !self.is_given("mqtt");
        let is_excluded = self.command.get_arguments().any(|other| {
            self.is_given(other.get_id().as_str()) && are_in_conflict(self.command, flag, other)
        });
        if is_unwanted_source || is_excluded || !self.works_on_project && !flag.is_global_set() {
            return Vec::new();
        }
        let id = flag.get_id().as_str();
        let mut key = key.clone();
        if takes_pairs(flag) {
            let given = self.pair_names(id);
            key.values.retain(|pair| !given.contains(&pair_name(pair)));
        } else if self.is_given(id) {
            key.values.clear();
        }
        key.args()
    }
}

fn pair_name(pair: &OsStr) -> String {
    let pair = pair.to_string_lossy();
    pair.split('=').next().unwrap_or_default().trim_start_matches('!').to_owned()
}
