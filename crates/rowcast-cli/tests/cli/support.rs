use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rusqlite::types::Value as Sql;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

/// An empty folder to work in, with its own registry.
pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A policy into `d.t` with this schema, and with the attributes of `more`.
pub fn policy(schema: &str, more: &str) -> String {
    let unstated =
        ["dbms", "table"].into_iter().filter(|key| !more.contains(&format!("\"{key}\"")));
    let destination: String =
        unstated.map(|key| format!(r#""{key}": "{}", "#, &key[..1])).collect();
    format!(r#"{{"mapping": {{"id": "p", {destination}"schema": {{{schema}}}, {more}}}}}"#)
}

/// A line for each number: `{"n":N}`.
pub fn numbered(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect()
}

/// The distinct values of the column `n`, in order.
pub fn distinct_numbers(rows: &[Value]) -> Vec<u32> {
    let numbers: std::collections::BTreeSet<_> =
        rows.iter().map(|row| row["n"].as_u64().unwrap() as u32).collect();
    numbers.into_iter().collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the policy `p.json` and the messages `in.jsonl`.
    pub fn with(policy: &str, messages: impl AsRef<[u8]>) -> Self {
        let sandbox = Self::new();
        sandbox.write("p.json", policy).write("in.jsonl", messages);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The paths of the files below a folder, in order, but for rowcast's state.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let found =
            self.sh(&format!("cd {folder} && find . -type f ! -name '_rowcast*' | LC_ALL=C sort"));
        found.stdout.lines().map(|line| line[2..].to_owned()).collect()
    }

    /// The rows of all JSON Lines files below a folder.
    pub fn rows(&self, folder: &str) -> Vec<Value> {
        self.files(folder)
            .iter()
            .flat_map(|file| json_lines(&self.read(&format!("{folder}/{file}"))))
            .collect()
    }

    pub fn shell(&self, line: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_rowcast")).parent().unwrap();
        let mut command = Command::new("bash");
        command.args(["-c", line]).current_dir(&self.0).env_clear().stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command
            .env("HOME", self.path("home"))
            .env("ROWCAST_REGISTRY", self.path("registry"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Runs a line of shell.
    pub fn sh(&self, line: &str) -> Ran {
        Ran::of(self.shell(line).spawn().unwrap())
    }

    /// Runs `rowcast`, which must end with `status`.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ran {
        let ran = self.sh(&format!("rowcast {arguments}"));
        assert_eq!(ran.status, status, "{ran:#?}");
        ran
    }

    /// Starts `rowcast` with a pipe for its input.
    pub fn spawn(&self, arguments: &str) -> Child {
        self.shell(&format!("exec rowcast {arguments}")).stdin(Stdio::piped()).spawn().unwrap()
    }

    pub fn open(&self, dbms: &str) -> rusqlite::Connection {
        fs::create_dir_all(self.path("rowcast-data")).unwrap();
        rusqlite::Connection::open(self.path(&format!("rowcast-data/{dbms}.db"))).unwrap()
    }

    /// A query's rows, as a list of lists.
    #[track_caller]
    pub fn sql(&self, dbms: &str, sql: &str) -> Value {
        let connection = self.open(dbms);
        let mut statement = connection.prepare(sql).unwrap();
        let cell = |cell| match cell {
            Sql::Null => Value::Null,
            Sql::Integer(number) => json!(number),
            Sql::Real(number) => json!(number),
            Sql::Text(text) => json!(text),
            Sql::Blob(bytes) => json!(String::from_utf8_lossy(&bytes)),
        };
        let width = statement.column_count();
        let rows = statement.query_map([], |row| {
            (0..width).map(|n| row.get(n).map(cell)).collect::<Result<Value, _>>()
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// The first cell of each of a query's rows.
    #[track_caller]
    pub fn column(&self, dbms: &str, sql: &str) -> Value {
        self.sql(dbms, sql).as_array().unwrap().iter().map(|row| row[0].clone()).collect()
    }

    pub fn reject_codes(&self) -> Value {
        self.run("rejects list", 0).lines().iter().map(|reject| reject["code"].clone()).collect()
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn lines(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    pub fn diagnostics(&self) -> Vec<Value> {
        json_lines(&self.stderr)
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "`{text}` is not in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "`{text}` is not in:\n{}", self.stdout);
        self
    }
}
