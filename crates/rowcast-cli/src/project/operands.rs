//! What a command's positional arguments stand for, now that POLICY and DEST may be left out.

use std::path::{Path, PathBuf};

use super::flags::Invocation;
use super::sniff;
use crate::args::Global;
use crate::failure::Error;

#[derive(Default)]
pub struct Operands {
    pub policies: Vec<PathBuf>,
    pub inputs: Vec<PathBuf>,
    /// The DEST of `query`.
    pub store: Option<PathBuf>,
    pub sql: Option<String>,
    /// The command line says what to work on, so `rowcast.toml` is not read.
    pub are_complete: bool,
}

impl Operands {
    pub fn new(
        invocation: &Invocation<'_>,
        global: &Global,
        project_file: Option<&Path>,
    ) -> Result<Self, Error> {
        if invocation.takes_policy() {
            return Self::with_policy(invocation, global, project_file);
        }
        Ok(match invocation.name() {
            "query" => Self::of_query(invocation),
            "test" => {
                let inputs = invocation.paths("path");
                Self { are_complete: !inputs.is_empty(), inputs, ..Self::default() }
            }
            _ => Self {
                are_complete: !invocation.has("out") || invocation.is_given("out"),
                ..Self::default()
            },
        })
    }

    fn with_policy(
        invocation: &Invocation<'_>,
        global: &Global,
        project_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut policies = invocation.paths("policy");
        let mut inputs = invocation.paths("input");
        if let (Some(first), Some(project_file)) = (policies.first(), project_file)
            && invocation.has("input")
        {
            let is_policy = if sniff::is_stream(first) {
                // A look at a stream would use it up. A policy on standard input leaves nothing
                // to map.
                let leaves_no_input =
                    first == Path::new("-") && inputs.is_empty() && invocation.name() != "explain";
                global.config.is_none() && !leaves_no_input
            } else {
                sniff::is_policy(first, global, project_file)
            };
            if !is_policy {
                inputs.splice(..0, policies.drain(..));
            }
        }
        if !inputs.is_empty() && invocation.is_given("mqtt") {
            return Err(Error::new("--mqtt cannot be used with INPUT", "leave one of them out"));
        }
        Ok(Self { are_complete: !policies.is_empty(), policies, inputs, ..Self::default() })
    }

    fn of_query(invocation: &Invocation<'_>) -> Self {
        let mut store = invocation.paths("dest").pop();
        if let Some(named) = invocation.paths("dest_flag").pop() {
            let sql = store.map(|sql| sql.to_string_lossy().into_owned());
            return Self { are_complete: true, store: Some(named), sql, ..Self::default() };
        }
        let is_statement = |first: &mut PathBuf| {
            !first.exists() && first.to_string_lossy().contains(char::is_whitespace)
        };
        let sql = invocation.paths("sql").pop().or_else(|| store.take_if(is_statement));
        let sql = sql.map(|sql| sql.to_string_lossy().into_owned());
        Self { are_complete: store.is_some(), store, sql, ..Self::default() }
    }
}
