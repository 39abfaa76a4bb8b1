//! A destination that is checked against its plan, and ready to be opened.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowcast::Plan;
use rowcast::files::FileSettings;
use rowcast::schema::FixedTable;
use rowcast::text::shorten;

use super::layout::Choice;
use super::{Destination, Location, PlaceKind, Site, StoreFormat, real_path};
use crate::driver::{Driver, Observer, Options, Patience, is_selected};
use crate::model::{Error, Result};
use crate::sink::blobs::Blobs;
use crate::sink::bucket::{Access, Bucket};
use crate::sink::files::{FileSink, Files, Place, manifest};
#[cfg(feature = "postgres")]
use crate::sink::postgres::{Postgres, Server};
use crate::sink::sqlite::{LocalCatalog, Sqlite, has_databases};
use crate::sink::{Role, Settings, Sink};

pub(crate) struct Target {
    pub destination: Destination,
    pub location: Location,
    /// What tells it from other places.
    pub address: String,
    pub state: PathBuf,
    backend: Backend,
    settings: Settings,
}

#[derive(Clone)]
enum Backend {
    Sqlite,
    Files(Box<Files>),
    #[cfg(feature = "postgres")]
    Postgres(Server),
}

impl Backend {
    fn open(&self, state: &Path, settings: &Settings) -> Result<Box<dyn Sink>> {
        Ok(match self {
            Self::Sqlite => Box::new(Sqlite::open(state, settings)?),
            Self::Files(files) => Box::new(FileSink::open(files, state, settings)?),
            #[cfg(feature = "postgres")]
            Self::Postgres(server) => Box::new(Postgres::open(server, settings)?),
        })
    }
}

impl Target {
    /// Checks that they can all be written at once. `is_stopping` ends the waiting of their uploads.
    pub fn resolve_all(
        destinations: &[Destination],
        plan: &Plan,
        role: Role,
        is_stopping: &Arc<AtomicBool>,
        observer: &dyn Observer,
    ) -> Result<Vec<Self>> {
        let mut targets = Vec::<Self>::new();
        for destination in destinations {
            let target = Self::resolve(destination, Some(plan), role, is_stopping)?;
            for earlier in &targets {
                target.check_beside(earlier)?;
            }
            targets.push(target);
        }
        if targets.is_empty() {
            return Err(Error::new("there is no destination", "give at least one"));
        }
        let has_files = targets.iter().any(|target| target.location.has_files);
        if let Some(warning) = plan.unkept_key().filter(|_| has_files) {
            observer.warning(&warning, None);
        }
        Ok(targets)
    }

    pub fn resolve(
        destination: &Destination,
        plan: Option<&Plan>,
        role: Role,
        is_stopping: &Arc<AtomicBool>,
    ) -> Result<Self> {
        let of_policy = plan.and_then(Plan::file_settings);
        let is_policy_dir = of_policy.is_some_and(|sink| sink.is_for_dir)
            && destination.to.is_none()
            && destination.format != Some(StoreFormat::Sqlite);
        let site = match of_policy.filter(|_| is_policy_dir) {
            Some(sink) => Site::parse(&policy_dir(sink)?)?,
            None => destination.site()?,
        };
        let state = destination.state_of(&site)?;
        let names_files = is_policy_dir || of_policy.is_some_and(|sink| !sink.is_for_dir);
        // A replay's rows go where the others went.
        let follows_policy = names_files && role != Role::Replay;
        let mut last = None;
        if destination.format.is_none() && !follows_policy {
            let text = match (LocalCatalog::file_choice(&state)?, &site) {
                (None, Site::Folder(folder)) if !has_databases(folder) => {
                    manifest::file_choice(folder)?
                }
                (text, _) => text,
            };
            last = text.and_then(|text| serde_json::from_str::<Choice>(&text).ok());
        }
        let files = |place, last: Option<Choice>| {
            let mut choice = last.unwrap_or_default().updated(destination);
            choice.is_policy_dir = is_policy_dir || of_policy.is_some() && choice.is_policy_dir;
            let of_policy = of_policy.filter(|sink| choice.is_policy_dir || !sink.is_for_dir);
            Backend::Files(Box::new(Files {
                place,
                file_settings: choice.file_settings(destination, of_policy, role),
                raw_csv: choice.raw_csv,
                choice: serde_json::json!(choice).to_string(),
            }))
        };
        let backend = match (&site, destination.format) {
            #[cfg(feature = "postgres")]
            (Site::Postgres(_), Some(_)) => {
                return Err(Error::new("--format is not for PostgreSQL", "leave it out"));
            }
            #[cfg(feature = "postgres")]
            (Site::Postgres(server), None) => Backend::Postgres(server.clone()),
            (Site::Bucket(_), Some(StoreFormat::Sqlite)) => return Err(only_for_files("a URL")),
            (Site::Bucket(address), _) => {
                let access = Access {
                    instance_credentials: destination.instance_credentials,
                    retry_for: destination.retry_for,
                    is_stopping: Arc::clone(is_stopping),
                };
                files(Place::Bucket(Arc::new(Bucket::connect(address, access)?)), last)
            }
            (Site::Folder(_), Some(StoreFormat::Sqlite)) => Backend::Sqlite,
            (Site::Folder(folder), format) => {
                // One export must not divert all later rows from the databases beside it.
                let last = last.filter(|_| role == Role::Replay || !has_databases(folder));
                if format.is_some() || last.is_some() || follows_policy {
                    files(Place::Folder(folder.clone()), last)
                } else {
                    refuse_file_name(folder)?;
                    Backend::Sqlite
                }
            }
        };
        let files = if let Backend::Files(files) = &backend { Some(files.clone()) } else { None };
        let target = Self {
            destination: destination.clone(),
            location: Location {
                name: site.name(),
                kind: site.kind(),
                has_files: files.is_some(),
                files,
            },
            address: site.address(),
            state,
            backend,
            settings: destination.settings(role),
        };
        target.check(plan).map(|()| target)
    }

    /// Refuses settings that it would ignore, and a plan that it cannot serve.
    pub fn check(&self, plan: Option<&Plan>) -> Result<()> {
        let destination = &self.destination;
        let is_postgres = self.location.kind == PlaceKind::Postgres;
        let for_files = [
            (destination.state.is_some() && !is_postgres, "--state"),
            (destination.compression.is_some(), "--compression"),
            (destination.partition.is_some(), "--partition"),
            (destination.roll_size.is_some(), "--roll-size"),
            (destination.roll_every.is_some(), "--roll-every"),
            (destination.raw_csv, "--raw-csv"),
        ];
        let is_ignored = |(is_given, _): &&(bool, _)| *is_given && !self.location.has_files;
        if let Some((_, flag)) = for_files.iter().find(is_ignored) {
            return Err(only_for_files(flag));
        }
        if let Some(pattern) = destination.tables.iter().find(|text| !text.contains(['.', '*'])) {
            let pattern = shorten(pattern);
            return Err(Error::new(
                format!("no table can meet `{pattern}`, since `tables` is matched on `dbms.table`"),
                format!("write \"{pattern}.*\" for a database, or \"*.{pattern}\" for a table"),
            ));
        }
        if is_postgres && destination.blobs.is_none() && plan.is_some_and(Plan::has_blobs) {
            let message = "the policy has blobs, and PostgreSQL holds only their names";
            return Err(Error::new(message, "pass --blobs DIR"));
        }
        let Some(plan) = plan else { return Ok(()) };
        let Some(files) = self.files() else { return check_keys(plan, &destination.tables) };
        manifest::check_types(files, &self.state, plan, self.settings.role != Role::Service)
    }

    fn check_beside(&self, other: &Self) -> Result<()> {
        let name = &self.location.name;
        if self.address == other.address {
            let message = format!("{name} is the destination twice");
            return Err(Error::new(message, "name it once, with all of its `tables`"));
        }
        for (outer, inner) in [(self, other), (other, self)] {
            if outer.destination.keep.is_some()
                && Path::new(&inner.address).starts_with(&outer.address)
            {
                let Location { name, .. } = &inner.location;
                let message = format!(
                    "{name} is inside {}, whose `keep` would delete its files",
                    outer.location.name
                );
                return Err(Error::new(message, "put the two folders side by side"));
            }
        }
        let has_catalog_here = |target: &Self| target.location.kind != PlaceKind::Postgres;
        let shares_state = real_path(&self.state) == real_path(&other.state);
        if shares_state && has_catalog_here(self) && has_catalog_here(other) {
            let message =
                format!("{} and {name} have one folder for their state", other.location.name);
            return Err(Error::new(message, "give each its own `state` in the project file"));
        }
        Ok(())
    }

    #[cfg(all(feature = "live", feature = "postgres"))]
    pub fn server(&self) -> Option<&Server> {
        if let Backend::Postgres(server) = &self.backend { Some(server) } else { None }
    }

    /// What its database calls itself, if that answers soon.
    #[cfg(feature = "live")]
    pub fn server_id(&self) -> Option<String> {
        #[cfg(feature = "postgres")]
        if let Some(server) = self.server().cloned() {
            let (sender, id) = std::sync::mpsc::channel();
            std::thread::Builder::new().spawn(move || sender.send(server.id())).ok()?;
            return id.recv_timeout(std::time::Duration::from_secs(2)).ok()?;
        }
        None
    }

    pub fn files(&self) -> Option<&Files> {
        if let Backend::Files(files) = &self.backend { Some(files) } else { None }
    }

    /// The folders that it writes, which are no input.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let folder = (self.location.kind == PlaceKind::Folder).then(|| self.address.clone().into());
        [folder, Some(self.state.clone()), self.destination.blobs.clone()].into_iter().flatten()
    }

    fn blobs(&self) -> Blobs {
        match (&self.destination.blobs, self.files().map(|files| &files.place)) {
            (Some(folder), _) => Blobs::Folder(folder.clone()),
            (None, Some(Place::Bucket(bucket))) => Blobs::Bucket(Arc::clone(bucket)),
            (None, Some(Place::Folder(root))) => Blobs::Folder(root.join("blobs")),
            (None, None) => Blobs::Folder(self.state.join("blobs")),
        }
    }

    /// A job's options, with what this destination says.
    pub fn options(&self, job: &Options) -> Options {
        let format =
            self.files().map(|files| serde_json::json!(files.file_settings.format).to_string());
        // A bucket has tried its requests again itself.
        let is_bucket = self.location.kind == PlaceKind::Bucket;
        Options {
            file_format: format.unwrap_or_default(),
            blobs: Some(self.blobs()),
            tables: self.destination.tables.clone(),
            limits: self.destination.limits(),
            patience: Patience::Limited(if is_bucket {
                Duration::ZERO
            } else {
                self.destination.retry_for
            }),
            ..job.clone()
        }
    }

    pub fn driver(&self, options: Options) -> Driver<'static> {
        let backend = self.backend.clone();
        let state = self.state.clone();
        let settings = self.settings.clone();
        Driver::new(move || backend.open(&state, &settings), options)
    }
}

/// A table has one key or none, and would turn away the rows of a policy that has another.
fn check_keys(plan: &Plan, patterns: &[String]) -> Result<()> {
    let mut firsts = foldhash::HashMap::default();
    for FixedTable { dbms, table, policy, key } in plan.fixed_tables() {
        let key =
            key.map(|key| BTreeSet::from_iter(key.columns.iter().map(|name| name.to_lowercase())));
        let name = format!("{dbms}.{table}");
        let (first, its_key) = firsts.entry(name.clone()).or_insert((policy, key.clone()));
        if *its_key != key && is_selected(patterns, &dbms, &table) {
            let message = format!(
                "the policies `{}` and `{}` both fill `{name}`, and do not have the same key",
                shorten(first),
                shorten(policy)
            );
            return Err(Error::new(
                message,
                "give both the same \"key\", or each a table of its own",
            ));
        }
    }
    Ok(())
}

fn policy_dir(sink: &FileSettings) -> Result<PathBuf> {
    let Some(dir) = sink.dir.as_ref().map(Path::new) else {
        let help = "add one to it, such as \"dir\": \"archive\", or pass --out";
        return Err(Error::new("the sink has no `dir` to write to", help));
    };
    let below_home = dir.strip_prefix("~").ok().zip(std::env::home_dir());
    Ok(below_home.map_or_else(|| dir.to_owned(), |(rest, home)| home.join(rest)))
}

fn only_for_files(what: &str) -> Error {
    let message = format!("{what} is for files, and the rows would go into a database");
    Error::new(message, "pass --format parquet, avro, csv or jsonl")
}

fn refuse_file_name(folder: &Path) -> Result<()> {
    match folder.extension().and_then(|extension| extension.to_str()) {
        Some(format @ ("parquet" | "avro" | "csv" | "jsonl")) if !folder.is_dir() => {
            Err(Error::new(
                format!("{} would be a folder of SQLite files", folder.display()),
                format!("pass --format {format} for a folder of such files, or --format sqlite"),
            ))
        }
        _ => Ok(()),
    }
}
