//! Errors and warnings as plain data.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::code::Code;
use crate::text::optional;

/// A policy's text and the name that diagnostics give it.
#[derive(Debug)]
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
}

/// An error in a policy, or a warning about a policy or a message.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{}{}[{}]: {message}{}",
    optional("", .location.as_ref().map(Location::position), ": "),
    if *.is_error { "error" } else { "warning" },
    .code.as_str(),
    optional(" (help: ", .help.as_ref(), ")")
)]
pub struct Diagnostic {
    pub(crate) code: Code,
    pub(crate) is_error: bool,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    pub(crate) policy: Option<String>,
    pub(crate) field: Option<String>,
    pub(crate) location: Option<Location>,
}

impl Diagnostic {
    pub(crate) fn warning(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            is_error: false,
            message: message.into(),
            help: None,
            policy: None,
            field: None,
            location: None,
        }
    }

    /// An error in a text that the caller reads, such as a file of settings, so that it can be shown
    /// as those of policies are.
    pub fn error_at(code: Code, message: impl Into<String>, location: Location) -> Self {
        Self { is_error: true, location: Some(location), ..Self::warning(code, message) }
    }

    /// Says how to mend it.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// The stable code, such as `unknown-type`.
    pub fn code(&self) -> &'static str {
        self.code.as_str()
    }

    /// Whether this stops the policy from compiling. Otherwise it is a warning.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// What is wrong. The wording may change between releases.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// How to mend it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The id of the policy concerned.
    pub fn policy(&self) -> Option<&str> {
        self.policy.as_deref()
    }

    /// The name of the column concerned.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// The place in the policy's text.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }
}

/// A stretch of a policy's text.
#[derive(Clone)]
pub struct Location {
    pub(crate) file: Arc<SourceFile>,
    pub(crate) span: Range<usize>,
}

impl Location {
    /// The bytes `span` of a text whose lines end with `\n`.
    pub fn new(file: impl Into<String>, text: impl Into<String>, span: Range<usize>) -> Self {
        Self { file: Arc::new(SourceFile { name: file.into(), text: text.into() }), span }
    }

    /// The name under which the text was given.
    pub fn file(&self) -> &str {
        &self.file.name
    }

    /// The whole text as UTF-8, without a byte order mark, and with `\n` ending each line.
    pub fn text(&self) -> &str {
        &self.file.text
    }

    /// The bytes of [`text`](Self::text) that are at fault.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The line on which the span starts, from 1.
    pub fn line(&self) -> usize {
        self.before().bytes().filter(|&byte| byte == b'\n').count() + 1
    }

    /// The character of that line at which the span starts, from 1.
    pub fn column(&self) -> usize {
        self.before().chars().rev().take_while(|&c| c != '\n').count() + 1
    }

    /// `file:line:column`
    fn position(&self) -> String {
        format!("{}:{}:{}", self.file(), self.line(), self.column())
    }

    fn before(&self) -> &str {
        self.file.text.get(..self.span.start).unwrap_or_default()
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.position())
    }
}

/// Why a policy did not compile: all of its errors, with its warnings.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", error_lines(.diagnostics))]
pub struct CompileError {
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl CompileError {
    /// The errors and warnings, in the order of the text. At least one is an error.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

fn error_lines(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error);
    errors.map(Diagnostic::to_string).collect::<Vec<_>>().join("\n")
}
