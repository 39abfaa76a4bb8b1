//! Runs a case through a `map` command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::case::{Case, as_text};

const DEFAULT_NOW: &str = "2026-01-02T03:04:05Z";
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// An implementation of `rowcast map`: a program, and any arguments that come before `map`.
#[derive(Clone, Debug)]
pub struct Program(pub Vec<OsString>);

/// What a program gave for a case.
#[derive(Debug)]
pub struct Observed {
    pub(crate) status: Option<i32>,
    pub(crate) lines: Vec<String>,
    pub(crate) diagnostics: Vec<Reported>,
    pub(crate) blobs: BTreeMap<String, Vec<u8>>,
    /// How it broke the protocol.
    pub(crate) fault: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Reported {
    pub severity: String,
    #[serde(default)]
    pub code: String,
    #[serde(default)]
    pub message: String,
}

impl Observed {
    /// Whether the program got as far as rows and rejects.
    pub fn has_mapped(&self) -> bool {
        matches!(self.status, Some(0 | 1)) && self.fault.is_none()
    }

    pub(crate) fn of_severity(&self, severity: &str) -> Vec<&Reported> {
        self.diagnostics.iter().filter(|reported| reported.severity == severity).collect()
    }
}

impl Program {
    /// Runs a case in a temporary folder.
    ///
    /// # Errors
    /// If the program cannot be started, or the folder cannot be written.
    pub fn run(&self, case: &Case) -> io::Result<Observed> {
        let folder = tempfile::tempdir()?;
        let [policy, input, blobs, stdout, stderr] =
            ["policy.json", "input.jsonl", "blobs", "stdout", "stderr"]
                .map(|name| folder.path().join(name));
        for (name, text) in &case.files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, text)?;
        }
        fs::write(&policy, case.policy.as_deref().map(as_text).unwrap_or_default())?;
        fs::write(
            &input,
            case.input.iter().map(|message| as_text(message) + "\n").collect::<String>(),
        )?;

        let (program, leading) = self.0.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(leading).arg("map");
        command.args([
            case.policy_file.as_ref().unwrap_or(&policy),
            case.input_file.as_ref().unwrap_or(&input),
        ]);
        command.args(flags(case, &blobs)).stdin(Stdio::null());
        let status = wait(command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?))?;

        let lines = |path| {
            fs::read(path).map(|bytes| {
                String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect::<Vec<_>>()
            })
        };
        let mut fault = status.is_none().then(|| "it did not end within a minute".to_owned());
        let mut diagnostics = Vec::new();
        for line in lines(&stderr)? {
            match serde_json::from_str(&line) {
                Ok(reported) => diagnostics.push(reported),
                Err(_) => {
                    _ = fault.get_or_insert(format!("standard error is not JSON Lines: {line}"))
                }
            }
        }
        let blobs = read_blobs(&blobs)?;
        Ok(Observed {
            status: status.and_then(|status| status.code()),
            lines: lines(&stdout)?,
            diagnostics,
            blobs,
            fault,
        })
    }
}

/// A program that makes no blob need not make their folder.
fn read_blobs(folder: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut blobs = BTreeMap::new();
    let Ok(entries) = fs::read_dir(folder) else { return Ok(blobs) };
    for entry in entries {
        let entry = entry?;
        blobs.insert(entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?);
    }
    Ok(blobs)
}

fn flags(case: &Case, blobs: &Path) -> Vec<String> {
    let options = &case.options;
    let named = [
        ("format", Some("jsonl")),
        ("diagnostics", Some("json")),
        ("blobs", blobs.to_str()),
        ("now", Some(options.now.as_deref().unwrap_or(DEFAULT_NOW))),
        ("dbms", options.dbms.as_deref()),
        ("table", options.table.as_deref()),
        ("topic", options.topic.as_deref()),
        ("input-format", options.input_format.as_deref()),
    ];
    let named = named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    let text =
        |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    named
        .chain(options.vars.iter().map(|(name, value)| format!("--var={name}={}", text(value))))
        .collect()
}

/// `None` if the program had to be killed.
fn wait(command: &mut Command) -> io::Result<Option<ExitStatus>> {
    let mut child = command.spawn()?;
    let started = Instant::now();
    while started.elapsed() < TIME_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(50)),
        );
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}
