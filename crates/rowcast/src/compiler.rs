//! Compiles policies into a plan.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use crate::diagnostic::{CompileError, Diagnostic};
use crate::dialect::{self, Build, Loaded};
use crate::mapper::Mapper;
use crate::plan::{Action, Client, FileSettings, InputKind, Program, Star, TopicFilter};
use crate::session::{Session, Stage};
use crate::text::shorten;
use crate::{Code, Findings};

/// Compiled policies, ready to map messages.
///
/// It never changes, is cheap to clone, and can be shared between threads. Each thread maps with
/// its own [`Mapper`].
#[derive(Clone)]
pub struct Plan {
    pub(crate) program: Arc<Program>,
}

impl Plan {
    /// Compiles a policy of any dialect, a JSON list of policies, or an AnyLog script. For several texts, a
    /// destination or variables, use a [`Compiler`].
    ///
    /// # Errors
    /// With every error that the text has, each at its place.
    pub fn compile(text: impl AsRef<[u8]>) -> Result<Self, CompileError> {
        Compiler::new().source("policy", text).compile()
    }

    /// What is doubtful in the policies, in the order of the text.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.program.warnings
    }

    /// The ids of the policies that are given each message, in order.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let program = &*self.program;
        program.entries.iter().map(|entry| program.policies[entry.policy as usize].id.as_str())
    }

    /// A stage for one stream of messages. Only an EdgeCommons policy needs one.
    pub fn stage(&self) -> Stage {
        Stage::new(Arc::clone(&self.program))
    }

    /// A mapper for one thread.
    pub fn mapper(&self) -> Mapper {
        Mapper::new(Arc::clone(&self.program))
    }

    /// A session for one stream of messages.
    pub fn session(&self) -> Session {
        Session::new(self)
    }

    /// Warnings about what is legal but surely wrong, or not portable.
    pub fn lints(&self) -> &[Diagnostic] {
        &self.program.lints
    }

    /// The ids and the settings, which together tell one load of a file from another.
    pub fn identity(&self) -> &str {
        &self.program.identity
    }

    /// The entries' keys as `policies`, and the compiler's `dbms`, `table` and `vars`.
    pub fn flags(&self) -> &serde_json::Value {
        &self.program.flags
    }

    /// Changes when the policies' content does.
    pub fn fingerprint(&self) -> &str {
        &self.program.fingerprint
    }

    /// What the first policy of a [`Position`](crate::Position) is called. No two are called the
    /// same.
    pub fn entry_key(&self, entry: u32) -> &str {
        self.program.entries.get(entry as usize).map_or("", |entry| &entry.key)
    }

    /// For the second policy of a [`Position`](crate::Position): changes when the numbering of its
    /// rows does.
    pub fn shape(&self, policy: u32) -> &str {
        self.program.policies.get(policy as usize).map_or("", |policy| &policy.shape)
    }

    /// The `never-found` warnings for what its sessions have seen.
    pub fn never_found(&self, findings: &Findings) -> Vec<Diagnostic> {
        findings.warnings(&self.program)
    }

    /// A warning if it has a key, for a destination that cannot keep one.
    pub fn unkept_key(&self) -> Option<Diagnostic> {
        let policy = self.program.policies.iter().find(|policy| policy.key.is_some())?;
        let message =
            format!("the policy `{}` has a key, but files keep every row", shorten(&policy.id));
        let help = "drop repeats when you read the files, or write to a database";
        Some(Diagnostic::warning(Code::KeyNotKept, message).with_help(help))
    }

    /// Whether a column of it makes files.
    pub fn has_blobs(&self) -> bool {
        let sets = self.program.policies.iter().flat_map(|policy| &policy.sets);
        let columns = sets.flat_map(|set| &set.columns);
        columns.flat_map(|column| &column.alternatives).any(|definition| match &definition.action {
            Action::Cell(rule) => rule.blob.is_some(),
            Action::Star(Star::Named { rule, .. }) => rule.blob.is_some(),
            _ => false,
        })
    }

    /// The clients that its scripts run.
    pub fn clients(&self) -> &[Client] {
        &self.program.clients
    }

    /// The `topic` filters of the policies that no subscription names.
    pub fn topics(&self) -> Vec<&str> {
        let unnamed = self.program.entries.iter().filter(|entry| entry.filter.is_none());
        let gates =
            unnamed.filter_map(|entry| self.program.policies[entry.policy as usize].gate.as_ref());
        gates.flat_map(|gate| &gate.topics).map(TopicFilter::as_str).collect()
    }

    /// What it takes for a message.
    pub fn input_kind(&self) -> InputKind {
        self.program.input_kind
    }

    /// What its policy says about files.
    pub fn file_settings(&self) -> Option<&FileSettings> {
        self.program.file_settings.as_ref()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.ids().collect::<Vec<_>>()).finish()
    }
}

/// What a compilation may fetch from outside its texts. By default it finds nothing.
pub trait Loader {
    /// The content of the file that a script's `process` names, or `None` if there is no such file.
    ///
    /// # Errors
    /// If the file is there but cannot be read. That fails the compilation.
    fn file(&self, _path: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The value of a script's `$NAME`.
    fn environment(&self, _name: &str) -> Option<String> {
        None
    }

    /// For a policy that is imported or subscribed to but was not given: a name for diagnostics,
    /// and a text that holds it.
    ///
    /// # Errors
    /// If the policy is there but cannot be read. That fails the compilation.
    fn policy(&self, _id: &str) -> io::Result<Option<(String, Vec<u8>)>> {
        Ok(None)
    }
}

struct NoLoader;

impl Loader for NoLoader {}

/// Gathers texts and settings, and compiles them into one [`Plan`].
///
/// ```
/// let policy = r#"{"mapping": {"id": "m", "table": !line, "schema": {"v": {"type": "int"}}}}"#;
/// let plan = rowcast::Compiler::new()
///     .source("meter.json", policy)
///     .dbms("plant")
///     .var("line", "north")
///     .compile()?;
/// assert!(plan.ids().eq(["m"]));
/// # Ok::<(), rowcast::CompileError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Compiler<'l> {
    sources: Vec<(String, Vec<u8>)>,
    pub(crate) dbms: Option<String>,
    pub(crate) table: Option<String>,
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) loader: &'l dyn Loader,
    /// A policy that is to be registered may lack an id and a destination.
    pub(crate) is_for_registry: bool,
    /// Also compile the policies that no subscription names.
    pub(crate) compiles_all: bool,
}

impl<'l> Compiler<'l> {
    /// A compiler with no texts and no settings.
    pub fn new() -> Self {
        let (sources, dbms, table, variables, is_for_registry, compiles_all) = Default::default();
        Self { sources, dbms, table, variables, loader: &NoLoader, is_for_registry, compiles_all }
    }

    /// Adds a text, as [`Plan::compile`] takes it, in UTF-8 or UTF-16. Diagnostics call it `name`.
    pub fn source(mut self, name: impl Into<String>, text: impl AsRef<[u8]>) -> Self {
        self.sources.push((name.into(), text.as_ref().to_vec()));
        self
    }

    /// Sends every row to this database, whatever the policies say.
    pub fn dbms(self, name: impl Into<String>) -> Self {
        Self { dbms: Some(name.into()), ..self }
    }

    /// Sends every row to this table, whatever the policies say.
    pub fn table(self, name: impl Into<String>) -> Self {
        Self { table: Some(name.into()), ..self }
    }

    /// Sets `!name`, in policy text and for scripts.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Lets the texts reach files, the environment and other policies.
    pub fn loader(self, loader: &'l dyn Loader) -> Self {
        Self { loader, ..self }
    }

    /// Compiles the texts together. Every policy in them sees every message.
    ///
    /// # Errors
    /// With every error that the texts have, each at its place.
    pub fn compile(&self) -> Result<Plan, CompileError> {
        self.compile_with(|_| ()).map(|(plan, ())| plan)
    }

    /// Compiles every policy in the texts, even one that would not run.
    ///
    /// # Errors
    /// If one does not compile.
    pub fn check(mut self) -> Result<Plan, CompileError> {
        self.compiles_all = true;
        self.compile()
    }

    /// The policies that the texts declare, each as its id and its JSON. One with no id gets one,
    /// and none needs a destination.
    ///
    /// # Errors
    /// If they do not compile.
    pub fn declared(mut self) -> Result<(Plan, Vec<(String, String)>), CompileError> {
        self.is_for_registry = true;
        self.compile_with(|loaded| {
            loaded.policies.iter().map(|policy| (policy.id.clone(), policy.to_json())).collect()
        })
    }

    /// Also gives what `look` makes of the policies as they are written.
    pub(crate) fn compile_with<T>(
        &self,
        look: impl FnOnce(&Loaded) -> T,
    ) -> Result<(Plan, T), CompileError> {
        let (mut build, mut loaded) = (Build::new(self), Loaded::default());
        for (name, text) in &self.sources {
            loaded.read(&mut build, name, text);
        }
        if self.sources.is_empty() {
            loaded.read(&mut build, "policy", b"");
        }
        let seen = look(&loaded);
        dialect::link(&mut build, loaded);
        let mut program = build.finish()?;
        program.entry_sets = program
            .entries
            .iter()
            .map(|entry| program.policies[entry.policy as usize].sets.len())
            .sum();
        let mut ids: Vec<_> = program.entries.iter().map(|entry| &entry.key).collect();
        ids.sort();
        program.identity =
            serde_json::json!([ids, self.dbms, self.table, self.variables]).to_string();
        program.flags = serde_json::json!({
            "policies": ids, "dbms": self.dbms, "table": self.table, "vars": self.variables,
        });
        Ok((Plan { program: Arc::new(program) }, seen))
    }
}

impl Default for Compiler<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Compiler<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.sources.iter().map(|(name, _)| name).collect();
        f.debug_struct("Compiler").field("sources", &names).finish_non_exhaustive()
    }
}
