//! The crate's folders import one way only.

#![cfg(test)]

use std::path::Path;

/// Each may import only those before it.
const LAYERS: [&str; 6] = ["model", "system", "source", "sink", "driver", "job"];

/// The files below a path that name a later layer, each with that layer.
fn upward_imports(path: &Path, later: &[&str], found: &mut Vec<String>) {
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            upward_imports(&entry.unwrap().path(), later, found);
        }
    } else if !path.ends_with("contract.rs") {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let code: String = code.collect::<String>().split_whitespace().collect();
        // A path through the crate's root could hide a layer behind a name that it exports.
        let below_root = code.split("crate::").skip(1);
        let is_allowed = |rest: &&str| {
            LAYERS.iter().any(|layer| rest.starts_with(layer) && !later.contains(layer))
        };
        let named = below_root.filter(|rest| !is_allowed(rest));
        found.extend(named.map(|rest| format!("{}: crate::{rest:.20}", path.display())));
        let climbs = later.iter().filter(|layer| code.contains(&format!("super::super::{layer}")));
        found.extend(climbs.map(|layer| format!("{}: {layer}", path.display())));
    }
}

#[test]
fn each_folder_imports_only_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let entries = source.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let known = [&LAYERS[..], &["contract", "lib.rs"]].concat();
    let unknown: Vec<_> = entries.filter(|name| !known.iter().any(|known| name == known)).collect();
    assert!(unknown.is_empty(), "give these a place among the layers: {unknown:?}");

    let mut found = Vec::new();
    for (index, layer) in LAYERS.iter().enumerate() {
        upward_imports(&source.join(layer), &LAYERS[index + 1..], &mut found);
    }
    assert!(found.is_empty(), "{found:#?}");
}
