//! The files that a text's policies name, found without compiling them.

use super::{Build, Loaded};
use crate::Compiler;
use crate::syntax::tree::Node;

/// The `file` of each lookup in a text. A folder of policies may hold those too, and they are none.
pub fn lookup_files(text: &[u8]) -> Vec<String> {
    if memchr::memmem::find(text, b"lookups").is_none() {
        return Vec::new();
    }
    let options = Compiler::new();
    let mut loaded = Loaded::default();
    loaded.read(&mut Build::new(&options), "policy", text);
    let lookups = loaded
        .policies
        .iter()
        .filter_map(|policy| policy.body.get("lookups"))
        .flat_map(Node::members);
    lookups.filter_map(|lookup| Some(lookup.value.get("file")?.as_str()?.to_owned())).collect()
}
