//! From POLICY arguments to a compiler.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rowcast::text::nearest;
use rowcast::{Compiler, Loader, Plan, limits};
use rowcast_io::internal::Input;

use crate::args::{Global, PolicyFlags};
use crate::failure::{Error, Failure};
use crate::registry::Registry;
use crate::render::Reporter;

/// In a folder of policies, these are notes, messages or a store.
const OTHER_FILES: &[&str] =
    &["md", "jsonl", "ndjson", "gz", "zst", "db", "db-wal", "db-shm", "db-journal"];

/// Policy texts, and all that compiling them may reach.
pub struct Policies {
    pub registry: Registry,
    /// Each text with its name.
    pub texts: Vec<(String, Vec<u8>)>,
    /// The files that they came from.
    pub files: Vec<PathBuf>,
}

/// Reads just enough of a file for the compiler to see whether it is too large.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limits::POLICY_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// The file beside a missing one whose name is most like its own.
fn similar_file(missing: &Path) -> Option<PathBuf> {
    let name = missing.extension().and(missing.file_name())?.to_str()?;
    let entries = Path::new(".").join(missing.parent()?).read_dir().ok()?.flatten();
    let names = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|other| other != name);
    Some(missing.with_file_name(nearest(name, names)?))
}

impl Policies {
    pub fn new(global: &Global) -> Self {
        Self {
            registry: Registry::new(global.registry.as_deref()),
            texts: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn read<'p>(
        global: &Global,
        arguments: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<Self, Error> {
        let mut policies = Self::new(global);
        arguments.into_iter().try_for_each(|argument| policies.add(argument)).map(|()| policies)
    }

    fn add(&mut self, argument: &Path) -> Result<(), Error> {
        let read = |path: &Path| read(path).map_err(|error| Error::io("read", path, error));
        let mut found = Vec::new();
        if argument.is_dir() {
            for path in
                Input::list(&[argument.to_owned()], &[])?.into_iter().filter_map(|input| input.path)
            {
                if !path
                    .extension()
                    .is_some_and(|extension| OTHER_FILES.iter().any(|other| extension == *other))
                {
                    found.extend(
                        Some(read(&path)?)
                            .filter(|text| !rowcast_conformance::is_case_file(text))
                            .map(|text| (path, text)),
                    );
                }
            }
        } else if argument.exists() || argument == Path::new("-") {
            found.push((argument.to_owned(), read(argument)?));
        }
        if found.is_empty() {
            let noun = if argument.is_dir() {
                "policy in the folder"
            } else {
                "policy file, folder or id"
            };
            let text = self.registry.get(&argument.to_string_lossy(), noun).map_err(|error| {
                match similar_file(argument) {
                    Some(other) => Error::new(
                        error.to_string(),
                        format!("did you mean `{}`?", other.display()),
                    ),
                    None => error,
                }
            })?;
            self.texts.extend(Some(text).filter(|text| !self.texts.contains(text)));
        }
        for (path, text) in found {
            // A file that is named twice would double its rows.
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            if !self.files.contains(&real) {
                self.texts.push((path.display().to_string(), text));
                self.files.push(real);
            }
        }
        Ok(())
    }

    pub fn compiler(&self, flags: &PolicyFlags) -> Compiler<'_> {
        let compiler = Compiler::new().loader(self);
        let compiler =
            self.texts.iter().fold(compiler, |compiler, (name, text)| compiler.source(name, text));
        let compiler = flags.dbms.iter().fold(compiler, Compiler::dbms);
        let compiler = flags.table.iter().fold(compiler, Compiler::table);
        flags.variables.iter().fold(compiler, |compiler, (name, value)| compiler.var(name, value))
    }

    /// Compiles a command's policies, and reports their warnings. Gives their files too.
    pub fn plan(
        first: &PathBuf,
        flags: &PolicyFlags,
        global: &Global,
        reporter: &mut Reporter,
    ) -> Result<(Plan, Vec<PathBuf>), Failure> {
        let policies = Self::read(global, [first].into_iter().chain(&flags.more))?;
        let plan = policies.compiler(flags).compile()?;
        reporter.diagnostics(plan.warnings());
        Ok((plan, policies.files))
    }
}

impl Loader for Policies {
    fn file(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        Some(Path::new(path)).filter(|path| path.is_file()).map(read).transpose()
    }

    fn environment(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn policy(&self, id: &str) -> io::Result<Option<(String, Vec<u8>)>> {
        self.registry.find(id)
    }
}
