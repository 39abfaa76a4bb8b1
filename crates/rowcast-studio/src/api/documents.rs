//! Opens policies, and saves them.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rowcast::decode::Format;
use rowcast::schema::md5_hex;
use rowcast::text::without_secrets;
use rowcast::{SourceSettings, edit};
use rowcast_io::Error;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::overview::{ids_of, label_of};
use super::samples::Source;
use super::{Answer, sentence, suggestions};
use crate::app::App;
use crate::folder::spelled;
use crate::{PolicyFile, locked};

const EXTENSIONS: [&str; 3] = ["json", "jsonc", "al"];

/// A policy that is open in the page.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    /// What the project calls it. A new one has no name there yet.
    pub name: Option<String>,
    /// Where it is saved, from the project's folder.
    pub path: String,
    pub text: String,
    /// The hash of what that file held when it was opened, if it was there.
    pub version: Option<String>,
    /// Those that the project is to give a new one.
    pub filters: Vec<String>,
}

impl Document {
    fn listed(&self, app: &App) -> Option<PolicyFile> {
        let loaded = app.project();
        loaded.project.policies.iter().find(|file| Some(label_of(app, file)) == self.name).cloned()
    }

    /// Its text with the settings that it has in the project, or will have.
    pub fn file(&self, app: &App) -> PolicyFile {
        let new = || PolicyFile {
            name: app.folder.root().join(&self.path).to_string_lossy().into_owned(),
            reference: PathBuf::new(),
            bytes: Vec::new(),
            settings: self.filters.iter().fold(SourceSettings::new(), SourceSettings::topic),
        };
        PolicyFile { bytes: self.text.clone().into_bytes(), ..self.listed(app).unwrap_or_else(new) }
    }
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Opening {
    File { name: String },
    Ready { id: String },
    Suggestion { topic: String },
    Blank { topic: String },
}

fn new_document(app: &App, id: &str, text: String, filters: Vec<String>) -> Document {
    Document {
        name: None,
        path: spelled(&app.folder.free_name("policies", id)),
        text,
        version: None,
        filters,
    }
}

fn of_file(app: &App, file: &PolicyFile) -> Result<Document, Error> {
    let name = label_of(app, file);
    let text = edit::text_of(&file.bytes)
        .ok_or_else(|| Error::new(format!("{name} is no text"), "save it as UTF-8"))?;
    if edit::forms(&text).is_none_or(|forms| forms.is_empty()) && without_secrets(&text) != text {
        let help = "give that as a variable, or open the file in an editor";
        return Err(Error::new(
            format!("{name} holds a password, which the page must not get"),
            help,
        ));
    }
    Ok(match app.folder.relative(Path::new(&file.name)) {
        Some(_) => Document {
            path: name.clone(),
            name: Some(name),
            text,
            version: Some(md5_hex(&file.bytes)),
            filters: Vec::new(),
        },
        // It is built in, or outside the project, so a copy takes its place.
        None => {
            let id = ids_of(file).into_iter().next().unwrap_or_else(|| "policy".to_owned());
            Document { name: Some(name), ..new_document(app, &id, text, Vec::new()) }
        }
    })
}

/// With `is_blank`, it has no columns yet.
fn of_suggestion(app: &App, topic: String, is_blank: bool) -> Result<(Document, Source), Error> {
    suggestions::check_sound(app)?;
    let kind = suggestions::kinds(app, Some(&topic)).0.into_iter().next();
    let kind =
        kind.ok_or_else(|| Error::new("nothing has come on this topic", "choose another"))?;
    let filters = Vec::from_iter(kind.filters.iter().map(|share| share.filter.clone()));
    let source = if filters.is_empty() {
        Source::Topic { name: topic }
    } else {
        Source::Filters { filters: filters.clone() }
    };
    if !is_blank {
        return Ok((
            new_document(
                app,
                &kind.id,
                kind.policy,
                if kind.is_ready { filters } else { Vec::new() },
            ),
            source,
        ));
    }
    let id = if kind.is_ready { format!("my-{}", kind.id) } else { kind.id };
    let (dbms, table) = id.split_once('-').unwrap_or(("data", &id));
    let filters = Vec::from_iter(filters.iter().map(String::as_str));
    let format = if kind.format == Format::Mqtt { Format::Json } else { kind.format };
    let text = edit::blank_policy(&id, dbms, &table.replace('-', "_"), &filters, format);
    Ok((new_document(app, &id, text, Vec::new()), source))
}

pub(super) fn open(app: &App, opening: Opening) -> Answer {
    let (document, source) = match opening {
        Opening::File { name } => {
            let loaded = app.reread();
            let file = loaded.project.policies.iter().find(|file| label_of(app, file) == name);
            let file = file.ok_or_else(|| {
                Error::new(format!("the project has no policy `{name}`"), "choose another")
            })?;
            (of_file(app, file)?, Source::Policy { name })
        }
        Opening::Ready { id } => {
            let ready = app.host.ready_policies().iter().find(|ready| ready.id == id);
            let ready = ready.ok_or_else(|| {
                Error::new(format!("there is no ready policy `{id}`"), "choose another")
            })?;
            (new_document(app, &id, ready.text.to_owned(), Vec::new()), Source::Ready { id })
        }
        Opening::Suggestion { topic } => of_suggestion(app, topic, false)?,
        Opening::Blank { topic } => of_suggestion(app, topic, true)?,
    };
    Ok(json!({"document": document, "source": source}))
}

/// Whether the project, or the command line, runs a file of its folder.
pub(super) fn is_listed(app: &App, path: &Path) -> bool {
    app.reread()
        .project
        .policies
        .iter()
        .any(|file| app.folder.relative(Path::new(&file.name)).as_deref() == Some(path))
}

/// A new project file gets what the command line says, so that a bare `rowcast serve` does the same.
fn found_project(app: &App) -> Result<(), Error> {
    let given = app.choices().policies;
    for reference in &given {
        let inside = app.folder.relative(reference).map(|path| spelled(&path));
        app.folder.list_policy(
            &inside.unwrap_or_else(|| reference.to_string_lossy().into_owned()),
            &[],
        )?;
    }
    locked(&app.choices).policies.clear();
    app.folder.add_keys(&app.host.other_keys())
}

/// After the policies have changed: the project gets its broker, and a service the policies. Gives why that
/// goes on with the old ones.
pub(super) fn settle(app: &App, needs_project: bool) -> Result<Option<String>, Error> {
    if (needs_project || app.host.project_file().exists())
        && app.lacks_project.swap(false, Ordering::Relaxed)
    {
        found_project(app)?;
    }
    let choices = app.choices();
    if app.host.project_file().exists() {
        app.folder.name_broker(&app.host.broker_keys(&choices))?;
    }
    app.reread();
    let reloaded =
        locked(&app.storing.service).as_ref().map(|service| app.host.reload(&choices, service));
    Ok(reloaded
        .and_then(Result::err)
        .map(|error| format!("Storing goes on with the old policies. {}", sentence(&error))))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Saving {
    document: Document,
    /// The user has seen that the file has changed.
    overwrites: bool,
    /// The samples to keep as a case.
    case_of: Option<String>,
}

/// A copy takes the place of the policy that it was made from.
fn list_copy(app: &App, original: &PolicyFile, path: &Path) -> Result<(), Error> {
    let is_given =
        |choices: &crate::Choices| choices.policies.iter().position(|it| *it == original.reference);
    let mut choices = locked(&app.choices);
    match is_given(&choices) {
        Some(place) => choices.policies[place] = app.folder.root().join(path),
        None => _ = app.folder.replace_policy(&original.reference, &spelled(path))?,
    }
    Ok(())
}

pub(super) fn save(app: &App, Saving { document, overwrites, case_of }: Saving) -> Answer {
    let _writing = locked(&app.writing);
    let path = Path::new(&document.path);
    let on_disk = app.folder.read(path)?;
    if !path.extension().is_some_and(|extension| {
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
    }) {
        return Err(Error::new(
            "the name of a policy's file ends in .json",
            "choose one such as policies/pumps.json",
        ));
    } else if on_disk.as_deref().map(md5_hex) != document.version && !overwrites {
        return Ok(json!({"conflict": if on_disk.is_some() { "changed" } else { "deleted" }}));
    }
    app.reread();
    let original = document.listed(app);
    let is_copy = |file: &&PolicyFile| app.folder.relative(Path::new(&file.name)).is_none();
    if original.as_ref().filter(is_copy).is_some_and(|file| {
        Path::new(&file.name).is_file() && !file.name.ends_with(&*file.reference.to_string_lossy())
    }) {
        let help = "start the studio in that folder to change it";
        return Err(Error::new("this policy is one of a folder outside the project", help));
    }
    let plan = app.host.compile(&[document.file(app)], None);
    let has_crlf = on_disk.is_some_and(|bytes| bytes.windows(2).any(|pair| pair == b"\r\n"));
    let bytes = if has_crlf { document.text.replace('\n', "\r\n") } else { document.text.clone() }
        .into_bytes();
    app.folder.write(path, &bytes)?;
    match original.as_ref().filter(is_copy) {
        Some(original) => list_copy(app, original, path)?,
        None if original.is_none() => {
            app.folder.enlist(path, &document.filters, |path| is_listed(app, path))?
        }
        None => {}
    }
    let set = case_of.map(|id| app.samples(&id)).filter(|set| !set.samples.is_empty());
    let case = match set.zip(plan.ok()) {
        Some((set, plan)) => Some(app.folder.keep_case(path, &plan, &set.for_case())?),
        None => None,
    };
    app.folder.keep_births(
        &locked(&app.feed)
            .births()
            .into_iter()
            .filter(|it| it.format() == Format::Sparkplug)
            .collect::<Vec<_>>(),
    )?;
    let warning = settle(app, original.as_ref().is_some_and(|file| is_copy(&file)))?;
    let bytes = app.folder.read(path)?.unwrap_or_default();
    let text = edit::text_of(&bytes).unwrap_or(document.text);
    let saved = Document {
        name: Some(document.path.clone()),
        version: Some(md5_hex(&bytes)),
        filters: Vec::new(),
        text,
        path: document.path,
    };
    Ok(json!({"document": saved, "case": case.as_deref().map(spelled), "warning": warning}))
}
