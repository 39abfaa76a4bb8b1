//! Builds the files of `policies/` into the binary.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The link is there for `cargo package`. A checkout on Windows may have made it a plain file.
    let folder =
        Path::new(if Path::new("policies").is_dir() { "policies" } else { "../../policies" });
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(id) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
            entries.push(format!("({id:?}, {:?}),", fs::read_to_string(&path)?));
        }
    }
    entries.sort();
    let generated = PathBuf::from(env::var("OUT_DIR")?).join("built_in.rs");
    Ok(fs::write(generated, format!("&[{}]", entries.concat()))?)
}
