//! A project's files. Every write goes through here, and stays in its folder.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rowcast::Plan;
use rowcast::decode::Recorded;
use rowcast::discover::Kind;
use rowcast_io::Error;
use rowcast_io::output::write_atomically;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

use crate::cases;

const BIRTHS: &str = "births.jsonl";
const HEADING: &str =
    "# `rowcast serve` in this folder stores the messages, and `rowcast studio` shows them.\n";

/// The folder of a project file, which need not be there yet.
pub struct ProjectFolder {
    root: PathBuf,
    file_name: PathBuf,
}

fn outside(path: &Path) -> Error {
    Error::new(
        format!("`{}` is outside the project's folder", path.display()),
        "give a path below it, such as policies/pumps.json",
    )
}

/// The project file spells a path with `/` on every system.
pub(crate) fn spelled(path: &Path) -> String {
    Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/")
}

/// One text stands alone, several make a list, and none make no key.
fn insert_texts(table: &mut dyn TableLike, key: &str, texts: &[String]) {
    match texts {
        [] => {}
        [only] => _ = table.insert(key, only.into()),
        several => _ = table.insert(key, Item::Value(Array::from_iter(several).into())),
    }
}

impl ProjectFolder {
    /// Makes the folder if it is not there.
    ///
    /// # Errors
    /// If that fails.
    pub fn of(project_file: &Path) -> Result<Self, Error> {
        let folder = project_file.with_file_name(".");
        let root =
            fs::create_dir_all(folder.components().as_path()).and_then(|()| folder.canonicalize());
        let root = root.map_err(|error| Error::io("make", &folder, error))?;
        Ok(Self { root, file_name: project_file.file_name().unwrap_or_default().into() })
    }

    /// Its real path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A file's path from the folder, if it is there and below it.
    pub(crate) fn relative(&self, path: &Path) -> Option<PathBuf> {
        Some(path.canonicalize().ok()?.strip_prefix(&self.root).ok()?.to_owned())
    }

    /// Where a relative path leads, unless it or a link in it leaves the folder.
    fn resolve(&self, relative: &Path) -> Result<PathBuf, Error> {
        let is_plain = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
        let path = self.root.join(relative);
        let existing =
            path.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&self.root);
        let inside = self
            .relative(existing)
            .filter(|_| relative.components().all(is_plain) || relative == self.file_name);
        let rest = path.strip_prefix(existing).unwrap_or(Path::new(""));
        inside
            .map(|inside| self.root.iter().chain(&inside).chain(rest).collect())
            .ok_or_else(|| outside(relative))
    }

    /// `None` if there is no such file.
    pub(crate) fn read(&self, relative: &Path) -> Result<Option<Vec<u8>>, Error> {
        match fs::read(self.resolve(relative)?) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| Error::io("read", relative, error)),
        }
    }

    pub(crate) fn write(&self, relative: &Path, bytes: &[u8]) -> Result<(), Error> {
        let path = self.resolve(relative)?;
        let permissions = path.metadata().map(|old| old.permissions());
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| write_atomically(&path, bytes))
            .and_then(|()| permissions.map_or(Ok(()), |old| fs::set_permissions(&path, old)))
            .map_err(|error| Error::io("write", relative, error))
    }

    /// `folder/stem.json`, with a number in it if that is taken.
    pub(crate) fn free_name(&self, folder: &str, stem: &str) -> PathBuf {
        let stem = stem.replace(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'), "-");
        let names = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}-{n}")));
        let mut paths = names.map(|name| Path::new(folder).join(name + ".json"));
        paths.find(|path| self.root.join(path).symlink_metadata().is_err()).unwrap_or_default()
    }

    /// Keeps some samples of a policy's file as a case, in place of the one that it kept before. Names its file.
    pub(crate) fn keep_case(
        &self,
        policy: &Path,
        plan: &Plan,
        samples: &[Arc<Recorded>],
    ) -> Result<PathBuf, Error> {
        let stem = policy.file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("{stem} maps its samples");
        let usual = Path::new("tests").join(format!("{stem}.json"));
        let old = self
            .read(&usual)?
            .and_then(|bytes| serde_json::from_slice::<Vec<serde_json::Value>>(&bytes).ok());
        let is_its_own = matches!(old.as_deref(), Some([only]) if only["name"] == name);
        let path = if is_its_own { usual } else { self.free_name("tests", &stem) };
        let text = cases::case_file(&name, &format!("../{}", spelled(policy)), plan, samples);
        self.write(&path, text.as_bytes()).map(|()| path)
    }

    /// Changes the project file, and keeps its comments.
    fn edit(&self, change: impl FnOnce(&mut DocumentMut)) -> Result<(), Error> {
        let old = self.read(&self.file_name)?;
        let text = old.as_deref().map_or(Some(String::new()), rowcast::edit::text_of);
        let mut document: DocumentMut =
            text.and_then(|text| text.parse().ok()).ok_or_else(|| {
                Error::new(
                    format!("{} cannot be read", self.file_name.display()),
                    "`rowcast check` shows the fault",
                )
            })?;
        let before = document.to_string();
        change(&mut document);
        let has_crlf =
            old.as_ref().is_some_and(|bytes| bytes.windows(2).any(|pair| pair == b"\r\n"));
        match (old, document.to_string()) {
            (_, after) if after == before => Ok(()),
            (None, after) => self.write(&self.file_name, format!("{HEADING}{after}").as_bytes()),
            (_, after) if has_crlf => {
                self.write(&self.file_name, after.replace('\n', "\r\n").as_bytes())
            }
            (_, after) => self.write(&self.file_name, after.as_bytes()),
        }
    }

    /// Has the project run a policy, on these topics if there are any.
    pub(crate) fn list_policy(&self, reference: &str, filters: &[String]) -> Result<(), Error> {
        let mut entry = Table::new();
        entry.insert("use", reference.into());
        insert_texts(&mut entry, "topic", filters);
        self.edit(|document| {
            match document.entry("policy").or_insert(ArrayOfTables::new().into()) {
                Item::ArrayOfTables(tables) => tables.push(entry),
                Item::Value(Value::Array(list)) => list.push(entry.into_inline_table()),
                lone => {
                    let first = std::mem::take(lone).into_value().into_iter();
                    *lone = Item::Value(
                        Array::from_iter(first.chain([entry.into_inline_table().into()])).into(),
                    );
                }
            }
        })
    }

    /// Has each entry that names one policy name another. Tells whether there was any.
    pub(crate) fn replace_policy(&self, old: &Path, new: &str) -> Result<bool, Error> {
        fn rename(value: &mut Value, old: &Path, new: &str) -> bool {
            match value {
                Value::Array(list) => {
                    list.iter_mut().map(|it| rename(it, old, new)).filter(|is| *is).count() > 0
                }
                Value::InlineTable(table) => {
                    table.get_mut("use").is_some_and(|it| rename(it, old, new))
                }
                _ if value.as_str().map(Path::new) != Some(old) => false,
                _ => {
                    let decor = value.decor().clone();
                    *value = new.into();
                    *value.decor_mut() = decor;
                    true
                }
            }
        }
        let mut count = 0;
        self.edit(|document| {
            let values: Vec<_> = match document.get_mut("policy") {
                Some(Item::ArrayOfTables(tables)) => {
                    tables.iter_mut().filter_map(|it| it.get_mut("use")?.as_value_mut()).collect()
                }
                Some(Item::Table(table)) => {
                    table.get_mut("use").and_then(Item::as_value_mut).into_iter().collect()
                }
                other => other.and_then(Item::as_value_mut).into_iter().collect(),
            };
            count =
                values.into_iter().map(|value| rename(value, old, new)).filter(|is| *is).count();
        })?;
        Ok(count > 0)
    }

    /// Adds filters to the entry of a policy that has some. Tells whether there is one.
    pub(crate) fn widen_policy(&self, reference: &Path, filters: &[String]) -> Result<bool, Error> {
        let mut is_found = false;
        self.edit(|document| {
            let entries: Vec<&mut dyn TableLike> = match document.get_mut("policy") {
                Some(Item::ArrayOfTables(tables)) => tables.iter_mut().map(|it| it as _).collect(),
                Some(Item::Value(Value::Array(list))) => {
                    list.iter_mut().filter_map(|it| Some(it.as_inline_table_mut()? as _)).collect()
                }
                other => other.and_then(Item::as_table_like_mut).into_iter().collect(),
            };
            let mut own = entries.into_iter().filter(|entry| {
                entry.get("use").and_then(Item::as_str).map(Path::new) == Some(reference)
            });
            let Some(topic) = own.find_map(|entry| entry.get_mut("topic")?.as_value_mut()) else {
                return;
            };
            let mut all =
                topic.as_array().cloned().unwrap_or_else(|| Array::from_iter(topic.as_str()));
            all.extend(filters);
            *topic = all.into();
            is_found = true;
        })?;
        Ok(is_found)
    }

    /// Puts flags at the top of the project file. One with no value is a switch.
    pub(crate) fn add_keys(&self, flags: &[(String, Option<String>)]) -> Result<(), Error> {
        self.edit(|document| {
            for (name, value) in flags {
                let pair =
                    value.as_deref().and_then(|it| it.split_once('=')).filter(|_| name == "var");
                let new = value.as_ref().map_or(Value::from(true), Value::from);
                match (pair, document.get_mut(name).and_then(Item::as_value_mut)) {
                    (Some((variable, text)), _) => document["vars"][variable] = text.into(),
                    (None, Some(Value::Array(list))) => list.push(new),
                    (None, Some(old)) => *old = Array::from_iter([old.clone(), new]).into(),
                    (None, None) => document[name] = Item::Value(new),
                }
            }
        })
    }

    /// Gives the project the keys of `[mqtt]`, unless it has a broker.
    ///
    /// # Errors
    /// If its file cannot be read or written.
    pub fn name_broker(&self, keys: &[(&str, Vec<String>)]) -> Result<(), Error> {
        if keys.is_empty() {
            return Ok(());
        }
        self.edit(|document| {
            let table = document.entry("mqtt").or_insert(Table::new().into()).as_table_like_mut();
            let is_unnamed = |table: &&mut dyn TableLike| {
                !table.contains_key("url") && !table.contains_key("address")
            };
            let Some(table) = table.filter(is_unnamed) else { return };
            for (key, values) in keys {
                insert_texts(table, key, values);
            }
        })
    }

    /// Keeps Sparkplug births for the project's service, in place of any that were kept before.
    ///
    /// # Errors
    /// If a file cannot be written.
    pub fn keep_births(&self, births: &[Arc<Recorded>]) -> Result<(), Error> {
        let mut text = Vec::new();
        births.iter().for_each(|birth| birth.write_line(&mut text));
        let mut is_ours = false;
        self.edit(|document| {
            let is_free = self.root.join(BIRTHS).symlink_metadata().is_err();
            if is_free && !births.is_empty() && !document.contains_key("births") {
                document.insert("births", BIRTHS.into());
            }
            is_ours = document.get("births").and_then(Item::as_str) == Some(BIRTHS);
        })?;
        if is_ours && !births.is_empty() { self.write(BIRTHS.as_ref(), &text) } else { Ok(()) }
    }

    /// Puts `rebirth` into the project file, turned off: it writes to the plant's nodes, so a person turns it on.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn offer_rebirth(&self) -> Result<(), Error> {
        self.edit(|document| {
            if !document.contains_key("rebirth") {
                let comment = "  # With true, Sparkplug nodes are asked for the births that name their aliases.";
                document.insert("rebirth", Item::Value(Value::from(false).decorated(" ", comment)));
            }
        })
    }

    /// Writes the policy of a kind and its case, and names the policy's file. `is_listed` tells whether the
    /// project runs a file already, as it does those of a folder that it names.
    ///
    /// # Errors
    /// If a file cannot be written.
    pub fn add_kind(
        &self,
        kind: &Kind,
        is_listed: impl FnOnce(&Path) -> bool,
    ) -> Result<PathBuf, Error> {
        let path = self.free_name("policies", &kind.id);
        let filters = Vec::from_iter(
            kind.filters.iter().filter(|_| kind.is_ready).map(|it| it.filter.clone()),
        );
        self.write(&path, kind.policy.as_bytes())?;
        self.enlist(&path, &filters, is_listed)?;
        if let Some(plan) = Plan::compile(&kind.policy).ok().filter(|_| !kind.samples.is_empty()) {
            self.keep_case(&path, &plan, &kind.samples)?;
        }
        Ok(path)
    }

    /// Has the project run a new file, on these topics if there are any.
    pub(crate) fn enlist(
        &self,
        path: &Path,
        filters: &[String],
        is_listed: impl FnOnce(&Path) -> bool,
    ) -> Result<(), Error> {
        if !is_listed(path) {
            return self.list_policy(&spelled(path), filters);
        }
        if filters.is_empty() {
            return Ok(());
        }
        // A second entry would run it twice, so the filters go into its text.
        let text = self.read(path)?.as_deref().and_then(rowcast::edit::text_of).unwrap_or_default();
        self.write(path, rowcast::edit::with_topics(&text, filters).as_bytes())
    }
}
