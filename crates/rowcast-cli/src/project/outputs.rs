//! From `--out`, `[[out]]` and the flags that they share, to the settings of each destination.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::FromArgMatches;
use rowcast_io::{Destination, PlaceKind};

use super::Refusal;
use super::file::{OutputEntry, Project};
use super::flags::{self, Invocation, Key};
use crate::destination::StoreFlags;
use crate::failure::Error;
use crate::quantity::lifetime;

// The settings of one destination. Each of its flags is a key of `[[out]]`.
#[derive(clap::Args)]
pub struct Output {
    #[command(flatten)]
    store: StoreFlags,
    /// From a folder or PostgreSQL, delete rows, files, rejects and blobs that are older than this, such as 30d
    #[arg(long, value_name = "TIME", value_parser = lifetime, help_heading = "Store")]
    keep: Option<Duration>,
}

pub fn is_same_place(first: &Path, second: &Path) -> bool {
    Destination::new(first).is_same_place(&Destination::new(second))
}

/// A destination, while its keys are gathered.
struct Draft {
    entry: OutputEntry,
    kind: PlaceKind,
}

impl Draft {
    fn key(&self, name: &str) -> Option<&Key> {
        self.entry.keys.iter().find(|key| key.name() == name)
    }

    fn holds_files(&self) -> bool {
        self.kind == PlaceKind::Bucket
            || self.key("format").is_some_and(|format| format.values != ["sqlite"])
    }

    fn is_suited_by(&self, key: &Key) -> bool {
        match key.name() {
            "format" if key.values == ["sqlite"] => self.kind == PlaceKind::Folder,
            "format" => self.kind != PlaceKind::Postgres,
            "state" => self.kind == PlaceKind::Postgres || self.holds_files(),
            "keep" => self.kind != PlaceKind::Bucket,
            _ => key.flag.get_help_heading() != Some("Files") || self.holds_files(),
        }
    }

    fn set(&mut self, key: &Key) {
        self.entry.keys.retain(|other| other.name() != key.name());
        self.entry.keys.push(key.clone());
    }
}

/// `store` is a destination that an argument names.
pub fn resolve(
    invocation: &Invocation<'_>,
    store: Option<PathBuf>,
    project: Option<&Project>,
) -> Result<Vec<Destination>, Refusal> {
    let listed = project.map_or(&[][..], |project| &project.outputs);
    let named: Vec<_> = store.into_iter().chain(invocation.paths("out")).collect();
    let mut drafts = drafts(&named, listed)?;

    let command = flags::output_command();
    let given = flags::keys_of(&command).filter(|_| invocation.has("out"));
    let given: Vec<_> = given.filter_map(|flag| invocation.key_like(flag)).collect();
    let defaults = project.map_or(&[][..], |project| &project.output_defaults);
    // The format says which of the other keys suit a destination, so it is settled first.
    for is_format in [true, false] {
        let is_due = |key: &&Key| (key.name() == "format") == is_format;
        for key in defaults.iter().filter(is_due) {
            apply_default(&mut drafts, key, listed, named.is_empty());
        }
        for key in given.iter().filter(is_due) {
            apply_flag(&mut drafts, key);
        }
        if is_format && given.iter().any(|key| key.name() == "format") {
            for draft in &mut drafts {
                let keys = draft
                    .entry
                    .keys
                    .iter()
                    .filter(|key| draft.is_suited_by(key) || key.name() == "format");
                draft.entry.keys = keys.cloned().collect();
            }
        }
    }

    let mut outputs = Vec::new();
    for Draft { entry, .. } in drafts {
        let mut args: Vec<_> = entry.keys.iter().flat_map(Key::args).collect();
        if let Some(to) = entry.to {
            let mut arg = OsString::from("--out=");
            arg.push(to);
            args.push(arg);
        }
        let output = Output::from_arg_matches(&command.clone().try_get_matches_from(args)?)?;
        let destination = outputs.push_mut(Destination::from(output.store));
        destination.keep = output.keep;
        destination.tables = entry.tables;
        if let Some(project) = project {
            destination.fallback = project.default_store();
        }
    }
    Ok(outputs)
}

fn drafts(named: &[PathBuf], listed: &[OutputEntry]) -> Result<Vec<Draft>, Error> {
    let mut entries = if named.is_empty() { listed.to_vec() } else { Vec::new() };
    for (index, place) in named.iter().enumerate() {
        if !named[..index].iter().any(|earlier| is_same_place(earlier, place)) {
            let is_it =
                |entry: &&OutputEntry| entry.to.as_ref().is_some_and(|to| is_same_place(to, place));
            let entry = listed.iter().find(is_it).cloned().unwrap_or_default();
            entries.push(OutputEntry { to: Some(place.clone()), ..entry });
        }
    }
    if entries.is_empty() {
        entries.push(OutputEntry::default());
    }
    let draft = |entry: OutputEntry| {
        let kind =
            entry.to.as_deref().map_or(Ok(PlaceKind::Folder), |to| Destination::new(to).kind())?;
        Ok(Draft { entry, kind })
    };
    entries.into_iter().map(draft).collect()
}

/// A flag that suits no destination goes to all, so that it is refused and not ignored.
fn apply_flag(drafts: &mut [Draft], key: &Key) {
    let suits_none = !drafts.iter().any(|draft| draft.is_suited_by(key));
    for draft in drafts.iter_mut().filter(|draft| suits_none || draft.is_suited_by(key)) {
        draft.set(key);
    }
}

/// Likewise for a key at the top of the file, but only where the file chose the destinations.
fn apply_default(drafts: &mut [Draft], key: &Key, listed: &[OutputEntry], are_from_file: bool) {
    let suits_none = are_from_file && !drafts.iter().any(|draft| draft.is_suited_by(key));
    for draft in drafts {
        let is_listed = |place: &PathBuf| {
            listed.iter().filter_map(|entry| entry.to.as_ref()).any(|to| is_same_place(to, place))
        };
        // The checkpoints of the project's destination would tell another that it has the rows.
        let is_foreign_state = key.name() == "state"
            && !listed.is_empty()
            && !draft.entry.to.as_ref().is_some_and(is_listed);
        if draft.key(key.name()).is_none()
            && !is_foreign_state
            && (suits_none || draft.is_suited_by(key))
        {
            draft.set(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::project::CommandLine;

    const PROJECT: &str = r#"
        policy = "tasmota"
        keep = "1d"
        [[out]]
        to = "postgres://ingest@db/plant"
        tables = ["tasmota.*"]
        keep = "90d"
        [[out]]
        to = "s3://lake/raw"
        format = "parquet"
        [[out]]
        to = "local"
    "#;

    /// For each destination: its tables, its days to keep, and whether it has a folder for state.
    fn resolved(flags: &str) -> Vec<(Vec<String>, Option<u64>, bool)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, PROJECT).unwrap();
        let line = format!("rowcast serve --config {} {flags}", file.path().display());
        let line = CommandLine::parse(line.split_whitespace().map(Into::into).collect()).unwrap();
        let Ok((_, settings)) = line.resolve() else { panic!("it was refused") };
        let summary = |output: rowcast_io::Destination| {
            let days = output.keep.map(|keep| keep.as_secs() / 86_400);
            (output.tables, days, output.state.is_some())
        };
        settings.destinations.into_iter().map(summary).collect()
    }

    #[test]
    fn a_flag_wins_in_each_destination_that_it_suits() {
        let tables = vec!["tasmota.*".to_owned()];
        assert_eq!(
            resolved(""),
            [(tables.clone(), Some(90), false), (vec![], None, false), (vec![], Some(1), false)]
        );
        assert_eq!(
            resolved("--keep 7d --state s"),
            [(tables, Some(7), true), (vec![], None, true), (vec![], Some(7), false)]
        );
        assert_eq!(resolved("--out s3://lake/raw"), [(vec![], None, false)]);
        assert_eq!(resolved("--out postgres://ingest@db/plant"), resolved("")[..1]);
        assert_eq!(
            resolved("--out a --out b --out ./a"),
            [(vec![], Some(1), false), (vec![], Some(1), false)]
        );
    }
}
