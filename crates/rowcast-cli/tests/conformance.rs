//! A named test for each case of `tests/conformance/` and `policies/tests/`.

use std::path::Path;

use libtest_mimic::{Arguments, Failed, Trial};
use rowcast_conformance::{Case, CaseFile, Program, differences};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut trials = Vec::new();
    for folder in ["tests/conformance", "policies/tests"] {
        for entry in root.join(folder).read_dir()? {
            let path = entry?.path();
            let topic = path.file_stem().unwrap_or_default().display();
            let trial =
                |case: Case| Trial::test(format!("{topic}: {}", case.name), move || run(&case));
            trials.extend(CaseFile::read(&path)?.cases.into_iter().map(trial));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn run(case: &Case) -> Result<(), Failed> {
    let registry = tempfile::tempdir()?;
    let program = Program(vec![
        env!("CARGO_BIN_EXE_rowcast").into(),
        "--registry".into(),
        registry.path().into(),
    ]);
    let lines = differences(case, &program.run(case)?);
    if lines.is_empty() { Ok(()) } else { Err(lines.join("\n").into()) }
}
