//! A `.proto` file with those that it imports, read through a loader.

use std::collections::BTreeMap;
use std::io;

use prost_reflect::DescriptorPool;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::limits;
use crate::text::shorten;
use crate::value::name::md5_hex;

/// The parser and the compiler recurse for each of these.
const NESTING: usize = 64;
const FILES: usize = 200;

/// The cause, and the fix.
type Failure = (String, &'static str);

pub(crate) struct Sources {
    first: String,
    /// By the names that import them.
    files: BTreeMap<String, File>,
    /// Changes when any of them does.
    pub hash: String,
}

fn broken(error: protox::Error) -> Failure {
    // Only this form has the file, the line and the column.
    (format!("{error:?}"), "mend the .proto file")
}

fn nesting(text: &str) -> usize {
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

impl Sources {
    /// An import is looked for in the folder of the first file, and then in each folder above that.
    pub fn read(
        path: &str,
        load: &dyn Fn(&str) -> io::Result<Option<Vec<u8>>>,
    ) -> Result<Self, Failure> {
        let folders = path.rmatch_indices('/').map(|(at, _)| &path[..=at]).chain([""]);
        let first = path.rsplit('/').next().unwrap_or(path).to_owned();
        let mut wanted = vec![first.clone()];
        let mut sources = Self { first, files: BTreeMap::new(), hash: String::new() };
        let mut size = 0;
        while let Some(name) = wanted.pop() {
            if sources.files.contains_key(&name)
                || GoogleFileResolver::new().open_file(&name).is_ok()
            {
                continue;
            }
            let is_first = sources.files.is_empty();
            let shown = shorten(if is_first { path } else { &name });
            let mut folders = folders.clone().take(if is_first { 1 } else { usize::MAX });
            let found = folders.find_map(|folder| load(&format!("{folder}{name}")).transpose());
            let help = "a path starts at the policy's folder, and an import at the first file's";
            let bytes = found
                .ok_or_else(|| (format!("there is no file {shown}"), help))?
                .map_err(|error| (format!("cannot read {shown}: {error}"), help))?;
            let text = String::from_utf8_lossy(&bytes);
            size += bytes.len();
            if size > limits::POLICY_BYTES
                || sources.files.len() == FILES
                || nesting(&text) > NESTING
            {
                let help = "the files may have 2 MiB, be 200, and nest 64 levels deep";
                return Err((format!("{shown} is beyond a limit"), help));
            }
            let file =
                File::from_source(&name, text.trim_start_matches('\u{feff}')).map_err(broken)?;
            wanted.extend(file.file_descriptor_proto().dependency.iter().cloned());
            sources.hash += &md5_hex(&bytes);
            sources.files.insert(name, file);
        }
        Ok(sources)
    }

    pub fn compile(self) -> Result<DescriptorPool, Failure> {
        let first = self.first.clone();
        let mut resolver = ChainFileResolver::new();
        resolver.add(self);
        resolver.add(GoogleFileResolver::new());
        let mut compiler = protox::Compiler::with_file_resolver(resolver);
        Ok(compiler.open_file(first).map_err(broken)?.descriptor_pool())
    }
}

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        self.files.get(name).cloned().ok_or_else(|| protox::Error::file_not_found(name))
    }
}
