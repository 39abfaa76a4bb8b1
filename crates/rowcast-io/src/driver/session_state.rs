//! Keeps a session's state in the catalog: its births, its series and its open windows.

use std::sync::Arc;

use rowcast::{Plan, Session, StateError, Windows};
use twox_hash::XxHash3_64;

use super::worker::Worker;
use crate::model::{Error, ErrorKind, Result};
use crate::sink::catalog::Catalog;
use crate::source::Start;
use crate::system::fresh_id;

/// The keys of births are this, whose they are, ` of ` and the node.
const BIRTHS: &str = "births for ";
/// PostgreSQL indexes no key that is much longer.
const NODE_BYTES: usize = 2000;
/// With a policy's id after it, the key of a token that each load and replay of its series replaces.
const REVISION: &str = "revision of ";
/// With a service's own prefix after it, the key of a hash of the births that it was given.
const GIVEN: &str = "given ";
/// How many changes go to the catalog at once.
const CHANGES: usize = 4096;

/// Which part of the catalog's state the session has.
#[derive(Default)]
pub(super) struct SessionState {
    /// Whose windows of an `aggregate` it has.
    stream: Option<String>,
    /// What the keys of its Sparkplug births start with. A replay has none, and reads those of all.
    births: Option<String>,
    has_all_births: bool,
    /// Series and the windows of rollups are the store's, and last from one input to the next.
    has_series: bool,
    is_live: bool,
    /// The key of each revision that its series depend on, with what that was when they were read.
    revisions: Vec<(String, Option<String>)>,
    /// What the next commit saves before the session's changes.
    unsaved: Vec<(String, Option<String>)>,
    /// Sparkplug births that a service starts with, as a session gives them.
    given_births: Arc<[(String, String)]>,
}

fn unreadable(error: StateError) -> Error {
    let message = format!("the store's memory of earlier messages cannot be used: {error}");
    Error::caused(message, error).with_help("use the rowcast that wrote it")
}

impl SessionState {
    pub fn new(plan: &Plan, given_births: Arc<[(String, String)]>) -> Self {
        let ids = plan.ids().filter(|_| plan.has_memory());
        let key = |id: &str| format!("{REVISION}{:016x}", XxHash3_64::oneshot(id.as_bytes()));
        let keys: std::collections::BTreeSet<_> = ids.map(key).collect();
        Self {
            revisions: keys.into_iter().map(|key| (key, None)).collect(),
            given_births,
            ..Self::default()
        }
    }

    /// The catalog's key of a part of the state. `None` if that part is not kept.
    fn key(&self, part: &str) -> Option<String> {
        match part {
            Session::WINDOWS => Some(format!("{part} of {}", self.stream.as_ref()?)),
            _ if let Some(node) = part.strip_prefix(Session::BIRTHS) => {
                let fits = node.len() <= NODE_BYTES && !node.contains('\0');
                Some(format!("{}{node}", self.births.as_ref().filter(|_| fits)?))
            }
            _ => Some(part.to_owned()),
        }
    }

    /// Has a worker go on from the store's memory.
    pub fn restore(
        &mut self,
        worker: &mut Worker,
        start: &Start,
        catalog: Option<&mut dyn Catalog>,
    ) -> Result<()> {
        let session = &mut worker.session;
        let file = start.is_file.then(|| start.stream.clone().unwrap_or_else(fresh_id));
        let Some(catalog) = catalog else {
            session.begin_file(file.as_deref(), false);
            return Ok(());
        };
        if !std::mem::replace(&mut self.has_series, true) {
            session.forget_series();
            for (key, revision) in &mut self.revisions {
                *revision = catalog.value(key)?;
            }
            if session.is_ordered() {
                catalog.each_value(Session::SERIES, &mut |key, value| {
                    session.restore(key, value).map_err(unreadable)
                })?;
            }
            if let Some(open) = &mut worker.output.rollups.open {
                open.clear();
                catalog.each_value(Windows::PREFIX, &mut |key, value| {
                    open.restore(key, value).map_err(unreadable)
                })?;
            }
        }
        if let Some(backfill) =
            session.begin_file(file.as_deref(), start.is_repeat).filter(|_| !start.is_fresh)
        {
            catalog.each_value(&backfill, &mut |key, value| {
                session.restore(key, value).map_err(unreadable)
            })?;
        }
        self.restore_stream(session, start, catalog)
    }

    fn restore_stream(
        &mut self,
        session: &mut Session,
        start: &Start,
        catalog: &mut dyn Catalog,
    ) -> Result<()> {
        self.stream.clone_from(&start.stream);
        self.is_live = start.is_live;
        // A file goes on from the births of the files before it, and a service only from its own.
        self.births = start.stream.as_ref().map(|stream| match start.is_live {
            true => format!("{BIRTHS}{:016x} of ", XxHash3_64::oneshot(stream.as_bytes())),
            false => format!("{BIRTHS}files of "),
        });
        let is_next_page = self.births.is_none() && self.has_all_births;
        self.has_all_births = self.births.is_none();
        if !session.is_ordered() || is_next_page {
            return Ok(());
        }
        session.forget_stream();
        catalog.each_value(self.births.as_deref().unwrap_or(BIRTHS), &mut |key, value| {
            let Some((_, node)) = key.split_once(" of ") else { return Ok(()) };
            session.restore(&format!("{}{node}", Session::BIRTHS), value).map_err(unreadable)
        })?;
        self.take_given_births(session, catalog)?;
        for part in [Some(Session::OFFSET), (!start.is_fresh).then_some(Session::WINDOWS)]
            .into_iter()
            .flatten()
        {
            if let Some(value) =
                self.key(part).map(|key| catalog.value(&key)).transpose()?.flatten()
            {
                session.restore(part, &value).map_err(unreadable)?;
            }
        }
        Ok(())
    }

    /// Only once, and only for nodes that the store does not know: its own births are later.
    fn take_given_births(
        &mut self,
        session: &mut Session,
        catalog: &mut dyn Catalog,
    ) -> Result<()> {
        self.unsaved.clear();
        let Some(prefix) = self.births.as_ref().filter(|_| !self.given_births.is_empty()) else {
            return Ok(());
        };
        let marker = format!("{GIVEN}{prefix}");
        let hash = Some(format!(
            "{:016x}",
            XxHash3_64::oneshot(format!("{:?}", self.given_births).as_bytes())
        ));
        if catalog.value(&marker)? == hash {
            return Ok(());
        }
        self.unsaved.push((marker, hash));
        for (part, value) in Arc::clone(&self.given_births).iter() {
            if let Some(key) = self.key(part)
                && catalog.value(&key)?.is_none()
            {
                session.restore(part, value).map_err(unreadable)?;
                self.unsaved.push((key, Some(value.clone())));
            }
        }
        Ok(())
    }

    /// A load or a replay may change the series of a service that writes to PostgreSQL meanwhile.
    fn revise(&self, catalog: &mut dyn Catalog) -> Result<()> {
        for (key, known) in &self.revisions {
            if !self.is_live {
                catalog.set_values(&[(key.clone(), Some(fresh_id()))])?;
            } else if catalog.value(key)? != *known {
                let error = Error::new(
                    "another command has changed the policies' memory",
                    "it is read again",
                );
                return Err(error.with_kind(ErrorKind::Superseded));
            }
        }
        Ok(())
    }

    /// Puts what has changed into the catalog's transaction. Tells whether anything has.
    pub fn save(&mut self, worker: &mut Worker, catalog: Option<&mut dyn Catalog>) -> Result<bool> {
        let Some(catalog) = catalog else { return Ok(false) };
        let has_births = !self.unsaved.is_empty();
        if has_births {
            catalog.set_values(&std::mem::take(&mut self.unsaved))?;
        }
        let has_changed = self.save_changes(worker, catalog)?;
        if has_changed {
            self.revise(catalog)?;
        }
        Ok(has_changed || has_births)
    }

    fn save_changes(&self, worker: &mut Worker, catalog: &mut dyn Catalog) -> Result<bool> {
        let mut changes = Vec::new();
        let mut saved = Ok(false);
        let mut each = |part: &str, value: Option<&str>| {
            changes.extend(self.key(part).map(|key| (key, value.map(str::to_owned))));
            if changes.len() == CHANGES {
                if saved.is_ok() {
                    saved = catalog.set_values(&changes).map(|()| true);
                }
                changes.clear();
            }
        };
        worker.session.take_changes(&mut each);
        if let Some(open) = &mut worker.output.rollups.open {
            open.take_changes(&mut each);
        }
        if changes.is_empty() {
            saved
        } else {
            saved.and_then(|_| catalog.set_values(&changes)).map(|()| true)
        }
    }
}
