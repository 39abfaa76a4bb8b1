//! What rowcast's other crates need beyond the public API. It may change in any release.

use std::sync::Arc;

pub use bumpalo::Bump as Arena;
pub use simdutf8::basic::from_utf8;

pub use crate::code::Code;
pub use crate::coverage::Coverage;
pub use crate::describe::{ColumnOutline, Outline, outlines};
pub use crate::dialect::edited;
pub use crate::exec::{
    Excused, Findings, Payload, Reader, Skip, Skips, Step, recording_warning, repaired_json,
};
pub use crate::json::{Json, Kind, is_number, write_string};
use crate::plan::{Action, Star, TopicFilter};
pub use crate::plan::{
    Cap, Client, Codec, FileFormat, Filing, Form, Intake, Key, Naming, OnConflict, Piece, note,
};
pub use crate::reject::Position;
pub use crate::row::{Field, Layout, Route};
pub use crate::syntax::bring::bracketed;
pub use crate::syntax::repair::respelled;
pub use crate::value::name::{destination, lowered, segment, suffixed};
pub use crate::value::{Class, ColumnType};
pub use crate::words::{is_unprintable, nearest, printable, shorten, shorten_to};
use crate::{
    CompileError, Compiler, Diagnostic, Mapper, Outcomes, Plan, Reject, Row, Stage, Timestamp,
    Value, value,
};

/// The limits of the language.
pub mod limits {
    pub use crate::limits::{DEPTH, MESSAGE_BYTES, POLICY_BYTES};
}

/// The policies that a compiler's texts declare, each as its id and its JSON. One with no id gets
/// one.
///
/// # Errors
/// If they do not compile.
pub fn declared(mut compiler: Compiler<'_>) -> Result<(Plan, Vec<(String, String)>), CompileError> {
    compiler.is_for_registry = true;
    compiler.compile_with(|loaded| {
        loaded.policies.iter().map(|p| (p.id.clone(), p.to_json())).collect()
    })
}

/// Compiles every policy in a compiler's texts, even one that would not run.
///
/// # Errors
/// If one does not compile.
pub fn check(mut compiler: Compiler<'_>) -> Result<Plan, CompileError> {
    compiler.compiles_all = true;
    compiler.compile()
}

/// What a value of a message is in a column of this class; with `as_epoch`, under
/// `epoch_to_datetime`. `None` where it would be rejected.
pub fn converted<'a>(
    json: Json<'a>,
    class: Class,
    as_epoch: bool,
    arena: &'a Arena,
) -> Option<Value<'a>> {
    let raw = value::Raw::of(json, arena);
    value::convert(if as_epoch { value::epoch_to_datetime(raw).ok()? } else { raw }, class, arena)
        .ok()
}

/// An MQTT filter as a broker takes it. `None` if it is malformed.
pub fn topic_filter(text: &str) -> Option<String> {
    Some(TopicFilter::parse(text)?.as_str().to_owned())
}

/// An instant as a table holds it.
#[inline]
pub fn timestamp_text(instant: Timestamp) -> [u8; 27] {
    instant.to_ascii()
}

/// A context's receive time and topic.
pub fn context_parts<'a>(context: &crate::Context<'a>) -> (Timestamp, Option<&'a str>) {
    (context.received, context.topic)
}

/// Appends a value as JSON.
pub fn write_value(out: &mut Vec<u8>, value: &Value<'_>) {
    value.write_json(out);
}

/// More of a [`Plan`].
pub trait PlanExt {
    /// Warnings about what is legal but surely wrong, or not portable.
    fn lints(&self) -> &[Diagnostic];
    /// The ids and the settings, which together tell one load of a file from another.
    fn identity(&self) -> &str;
    /// The entries' keys as `policies`, and the caller's `dbms`, `table` and `vars`.
    fn flags(&self) -> &serde_json::Value;
    /// Changes when the policies' content does.
    fn fingerprint(&self) -> &str;
    /// What a [`Position`]'s first policy is called. No two are called the same.
    fn entry_key(&self, entry: u32) -> &str;
    /// For a [`Position`]'s second policy: changes when the numbering of its rows does.
    fn shape(&self, policy: u32) -> &str;
    /// The `never-found` warnings for what several mappers have seen.
    fn never_found(&self, findings: &Findings) -> Vec<Diagnostic>;
    /// The values that several mappers did not reject, though they did not suit their columns.
    fn excused(&self, findings: &Findings) -> Vec<Excused>;
    /// A warning if it has a key, for a destination that cannot keep one.
    fn unkept_key(&self) -> Option<Diagnostic>;
    /// Whether a column of it makes files.
    fn has_blobs(&self) -> bool;
    /// The clients that its scripts run.
    fn clients(&self) -> &[Client];
    /// The `topic` filters of the policies that no subscription names.
    fn topics(&self) -> Vec<&str>;
    /// What it takes for a message.
    fn intake(&self) -> Intake;
    /// What its policy says about files.
    fn filing(&self) -> Option<&Filing>;
}

impl PlanExt for Plan {
    fn excused(&self, findings: &Findings) -> Vec<Excused> {
        findings.excused(&self.program)
    }

    fn unkept_key(&self) -> Option<Diagnostic> {
        let policy = self.program.policies.iter().find(|policy| policy.key.is_some())?;
        let message =
            format!("the policy `{}` has a key, but files keep every row", shorten(&policy.id));
        let help = "drop repeats when you read the files, or write to a database";
        Some(Diagnostic::warning(Code::KeyNotKept, message).with_help(help))
    }

    fn has_blobs(&self) -> bool {
        let columns = self
            .program
            .policies
            .iter()
            .flat_map(|policy| &policy.sets)
            .flat_map(|set| &set.columns);
        columns.flat_map(|column| &column.alternatives).any(|own| match &own.action {
            Action::Cell(rule) => rule.blob.is_some(),
            Action::Star(Star::Named { rule, .. }) => rule.blob.is_some(),
            _ => false,
        })
    }

    fn clients(&self) -> &[Client] {
        &self.program.clients
    }

    fn topics(&self) -> Vec<&str> {
        let unnamed = self.program.entries.iter().filter(|entry| entry.filter.is_none());
        let gates =
            unnamed.filter_map(|entry| self.program.policies[entry.policy as usize].gate.as_ref());
        gates.flat_map(|gate| &gate.topics).map(TopicFilter::as_str).collect()
    }

    fn intake(&self) -> Intake {
        self.program.intake
    }

    fn filing(&self) -> Option<&Filing> {
        self.program.filing.as_ref()
    }

    fn lints(&self) -> &[Diagnostic] {
        &self.program.lints
    }

    fn identity(&self) -> &str {
        &self.program.identity
    }

    fn flags(&self) -> &serde_json::Value {
        &self.program.flags
    }

    fn fingerprint(&self) -> &str {
        &self.program.fingerprint
    }

    fn entry_key(&self, entry: u32) -> &str {
        &self.program.entries[entry as usize].key
    }

    fn shape(&self, policy: u32) -> &str {
        &self.program.policies[policy as usize].shape
    }

    fn never_found(&self, findings: &Findings) -> Vec<Diagnostic> {
        findings.warnings(&self.program)
    }
}

/// More of a [`Stage`].
pub trait StageExt {
    /// How many messages it has given.
    fn offset(&self) -> u64;
    /// When its first window of time ends.
    fn next_end(&self) -> Option<Timestamp>;
    /// Its open windows as JSON, if it has any.
    fn windows(&self) -> Option<String>;
    /// Goes on from an earlier stage's offset and windows.
    fn resume(&mut self, offset: u64, windows: Option<&str>) -> serde_json::Result<()>;
    /// Numbers a message that goes past any windows.
    fn pass<'c>(&mut self, context: crate::Context<'c>) -> crate::Context<'c>;
}

impl StageExt for Stage {
    fn next_end(&self) -> Option<Timestamp> {
        self.first_end()
    }

    fn offset(&self) -> u64 {
        self.offset
    }

    fn windows(&self) -> Option<String> {
        self.saved()
    }

    fn resume(&mut self, offset: u64, windows: Option<&str>) -> serde_json::Result<()> {
        self.offset = offset;
        self.restore(windows)
    }

    fn pass<'c>(&mut self, context: crate::Context<'c>) -> crate::Context<'c> {
        self.numbered(context)
    }
}

/// More of a [`Mapper`].
pub trait MapperExt {
    /// Like [`Mapper::map`]. Text needs no check of its encoding.
    fn map_payload<'a>(
        &'a mut self,
        message: Payload<'a>,
        context: &crate::Context<'a>,
    ) -> Outcomes<'a>;
    /// The values that it has not rejected since the last call, though they did not suit their columns.
    fn take_excused(&mut self) -> Vec<Excused>;
    /// Makes it record [`Step`]s.
    fn trace(&mut self);
    /// While it traces: a warning for each column, and each other path, that never found anything.
    fn never_matched(&self) -> Vec<Diagnostic>;
    /// What its brings have found.
    fn into_findings(self) -> Findings;
}

impl MapperExt for Mapper {
    #[inline(always)]
    fn map_payload<'a>(
        &'a mut self,
        message: Payload<'a>,
        context: &crate::Context<'a>,
    ) -> Outcomes<'a> {
        self.run(Some(message), context)
    }

    fn take_excused(&mut self) -> Vec<Excused> {
        self.state.findings.take_excused(&self.program)
    }

    fn trace(&mut self) {
        self.state.trace = Some(Vec::new());
    }

    fn never_matched(&self) -> Vec<Diagnostic> {
        let mut warnings = self.never_found();
        let said: foldhash::HashSet<_> =
            warnings.iter().map(|w| (w.policy.clone(), w.message.clone())).collect();
        warnings.extend(
            self.state
                .path_findings
                .warnings()
                .filter(|w| !said.contains(&(w.policy.clone(), w.message.clone()))),
        );
        warnings
    }

    fn into_findings(self) -> Findings {
        self.state.findings
    }
}

/// More of [`Outcomes`].
pub trait OutcomesExt<'a> {
    /// How many messages the text held: a list is as many as its elements.
    fn messages(&self) -> u32;
    /// The skipped rows, by reason.
    fn skips(&self) -> &'a Skips;
    /// What a tracing mapper did.
    fn steps(&self) -> &'a [Step];
}

impl<'a> OutcomesExt<'a> for Outcomes<'a> {
    #[inline]
    fn messages(&self) -> u32 {
        self.messages
    }

    #[inline]
    fn skips(&self) -> &'a Skips {
        self.skips
    }

    fn steps(&self) -> &'a [Step] {
        self.steps
    }
}

/// More of a [`Row`].
pub trait RowExt<'a> {
    /// Its destination.
    fn route(&self) -> &'a Arc<Route>;
    /// Its columns.
    fn layout(&self) -> &'a Arc<Layout>;
    /// A value for each column.
    fn values(&self) -> &'a [Value<'a>];
    /// What it tells a file beside its cells, at the places of [`note`].
    fn notes(&self) -> &'a [Value<'a>];
    /// Where it stands among its message's results.
    fn position(&self) -> Position;
    /// Appends its cells as a JSON object; with `whole`, inside one with its destination and
    /// source.
    fn write_json(&self, out: &mut Vec<u8>, whole: bool);
}

impl<'a> RowExt<'a> for Row<'a> {
    #[inline]
    fn route(&self) -> &'a Arc<Route> {
        self.route
    }

    #[inline]
    fn layout(&self) -> &'a Arc<Layout> {
        self.layout
    }

    #[inline]
    fn values(&self) -> &'a [Value<'a>] {
        &self.values[..self.layout.fields.len()]
    }

    #[inline]
    fn notes(&self) -> &'a [Value<'a>] {
        &self.values[self.layout.fields.len()..]
    }

    #[inline]
    fn position(&self) -> Position {
        self.record.position()
    }

    #[inline]
    fn write_json(&self, out: &mut Vec<u8>, whole: bool) {
        if whole { self.write_record(out) } else { self.write_cells(out) }
    }
}

/// More of a [`Reject`].
pub trait RejectExt {
    /// One that a source or a store makes: of a whole message, or of the row at a position and
    /// for a database.
    fn made(code: Code, message: String, help: &str, row: Option<(Position, &str)>) -> Self;
    /// The database that its row was for, where that is known.
    fn dbms(&self) -> Option<&str>;
    /// Where it stands among its message's results.
    fn position(&self) -> Position;
    /// The byte of the message at which it stopped being JSON.
    fn offset(&self) -> Option<usize>;
}

impl RejectExt for Reject {
    fn made(code: Code, message: String, help: &str, row: Option<(Position, &str)>) -> Self {
        let mut reject = Reject::new(code, message, help);
        if let Some((position, dbms)) = row {
            reject.reason().position = position;
            reject.reason().dbms = Some(dbms.to_owned());
        }
        reject
    }

    fn dbms(&self) -> Option<&str> {
        self.0.dbms.as_deref()
    }

    fn position(&self) -> Position {
        self.0.position
    }

    fn offset(&self) -> Option<usize> {
        self.0.offset
    }
}
