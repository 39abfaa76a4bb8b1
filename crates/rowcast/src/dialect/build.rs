//! What one compilation gathers: its texts, its diagnostics, and the program so far.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::code::Code;
use crate::compiler::Compiler;
use crate::diagnostic::{CompileError, Diagnostic, Location, SourceFile};
use crate::limits;
use crate::plan::{LookupTable, Probe, Program, Variable};
use crate::source::SourceSettings;
use crate::syntax::tree::{Data, Node};
use crate::syntax::{Span, SyntaxError, range_in, token};
use crate::text::{is_secret_name, nearest, shorten};
use crate::value::name::md5_hex;

/// Of errors, and of warnings. More than this help nobody.
const MOST_REPORTED: usize = 1000;

/// Attributes that AnyLog adds to a policy, or that describe it.
const WITHOUT_EFFECT: &[&str] = &[
    "$schema",
    "company",
    "date",
    "description",
    "group_by_attributes",
    "ledger",
    "map",
    "name",
    "nodes",
    "source_name",
    "storage",
];

pub(crate) struct Build<'c> {
    pub(super) options: &'c Compiler<'c>,
    pub(super) files: Vec<Arc<SourceFile>>,
    /// For each file, the compiler's text that it is, or that it was fetched for.
    pub(super) file_sources: Vec<usize>,
    /// The compiler's text whose settings hold for what is being read or lowered.
    pub source: usize,
    pub(super) program: Program,
    /// The policy and the column that diagnostics are about.
    pub(super) policy: Option<String>,
    pub(super) field: Option<String>,
    pub(super) definitions: usize,
    pub(super) pattern_bytes: usize,
    /// Those of the files that policies name, which are part of their text.
    pub(super) fetched_hashes: String,
    /// Each is compiled once, for all parameter sets.
    pub(super) patterns: HashMap<String, regex::Regex>,
    /// Each is read once, for all that import its policy.
    pub(super) lookup_tables: HashMap<(Span, String), Arc<LookupTable>>,
    reported: Vec<(Span, Diagnostic)>,
    lints: Vec<(Span, Diagnostic)>,
    errors: usize,
    failed_spans: HashSet<Span>,
    /// A definition is lowered once per parameter set, and reported on once.
    seen: HashSet<(Span, Code, String)>,
    /// A text that sets a variable for itself does not share it with the others.
    variables: HashMap<(Option<&'c SourceSettings>, String), u32>,
    probes: HashMap<(Span, String), u32>,
    /// The value of each variable that has been read, by the compiler's text and its name.
    pub(super) read_variables: RefCell<BTreeMap<(usize, String), String>>,
    /// The hashes of those that the scripts of the current policy start from.
    pub(super) script_variables: BTreeMap<String, String>,
}

impl<'c> Build<'c> {
    pub fn new(options: &'c Compiler<'c>) -> Self {
        Self {
            options,
            files: Vec::new(),
            file_sources: Vec::new(),
            source: 0,
            program: Program::default(),
            policy: None,
            field: None,
            definitions: 0,
            pattern_bytes: 0,
            fetched_hashes: String::new(),
            patterns: HashMap::default(),
            lookup_tables: HashMap::default(),
            reported: Vec::new(),
            lints: Vec::new(),
            errors: 0,
            failed_spans: HashSet::default(),
            seen: HashSet::default(),
            variables: HashMap::default(),
            probes: HashMap::default(),
            read_variables: RefCell::default(),
            script_variables: BTreeMap::new(),
        }
    }

    pub fn finish(mut self) -> Result<Program, CompileError> {
        let in_order = |mut found: Vec<(Span, Diagnostic)>| {
            found.sort_by_key(|(span, _)| (span.file, span.start));
            found.into_iter().map(|(_, diagnostic)| diagnostic).collect()
        };
        let diagnostics = in_order(self.reported);
        if self.errors > 0 {
            return Err(CompileError { diagnostics });
        }
        self.program.warnings = diagnostics;
        self.program.lints = in_order(self.lints);
        Ok(self.program)
    }

    pub(super) fn source_of(&self, span: Span) -> usize {
        self.file_sources.get(span.file as usize).copied().unwrap_or_default()
    }

    pub(super) fn settings(&self) -> &'c SourceSettings {
        self.options.settings_of(self.source)
    }

    /// The value that the caller gives `!name` in the current text.
    pub(super) fn given_variable(&self, name: &str) -> Option<&'c str> {
        let value = self.settings().variables.get(name).or(self.options.variables.get(name))?;
        self.note_read(name, value);
        Some(value)
    }

    /// Counts a text that is about to be lowered. `false` if the plan is too large by now.
    pub(super) fn count_text(&mut self, bytes: usize) -> bool {
        self.definitions += bytes / limits::DEFINITION_BYTES;
        self.definitions <= limits::DEFINITIONS
    }

    pub(super) fn has_errors(&self) -> bool {
        self.errors > 0
    }

    fn has_room_for_warning(&self) -> bool {
        self.reported.len() - self.errors < MOST_REPORTED
    }

    fn location(&self, span: Span) -> Option<Location> {
        let file = Arc::clone(self.files.get(span.file as usize)?);
        Some(Location { file, span: span.start as usize..span.end as usize })
    }

    fn fresh(
        &mut self,
        code: Code,
        span: Span,
        message: String,
        help: String,
    ) -> Option<Diagnostic> {
        self.seen.insert((span, code, message.clone())).then(|| Diagnostic {
            help: Some(help).filter(|help| !help.is_empty()),
            policy: self.policy.clone(),
            field: self.field.clone(),
            location: self.location(span),
            ..Diagnostic::warning(code, message)
        })
    }

    /// Reports an error. It gives `None`, so that a lowering can end with it.
    pub(super) fn error<T>(
        &mut self,
        code: Code,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        if self.errors < MOST_REPORTED {
            let error = self.fresh(code, span, message.into(), help.into())?;
            self.reported.push((span, Diagnostic { is_error: true, ..error }));
            self.errors += 1;
            self.failed_spans.insert(span);
        }
        None
    }

    /// [`error`](Self::error), where lowering goes on.
    pub(super) fn fail(
        &mut self,
        code: Code,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.error::<()>(code, span, message, help);
    }

    pub(super) fn warn(
        &mut self,
        code: Code,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        if self.has_room_for_warning() {
            let warning = self.fresh(code, span, message.into(), help.into());
            self.reported.extend(warning.map(|warning| (span, warning)));
        }
    }

    pub(super) fn lint(
        &mut self,
        code: Code,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        if self.lints.len() < MOST_REPORTED {
            let lint = self.fresh(code, span, message.into(), help.into());
            self.lints.extend(lint.map(|lint| (span, lint)));
        }
    }

    /// Reports a fault that a parser found inside a string of the policy.
    pub(super) fn error_inside<T>(
        &mut self,
        node: &Node,
        usual: Code,
        error: SyntaxError<'_>,
    ) -> Option<T> {
        let span = self.span_inside(node, error.at);
        self.error(error.code.unwrap_or(usual), span, error.message, error.help)
    }

    /// Where `part`, a slice of a string node's text, is spelled. Of a variable: the variable.
    pub(super) fn span_inside(&self, node: &Node, part: &str) -> Span {
        let text = node.as_str().unwrap_or_default();
        let span = node.span;
        let range = range_in(text, part);
        let file = self.files.get(span.file as usize);
        let literal = file.and_then(|file| file.text.get(span.start as usize..span.end as usize));
        let literal = literal.unwrap_or_default();
        let (start, end) = if literal == text {
            (range.start, range.end)
        } else if literal.len() == text.len() + 2 && literal.starts_with(['"', '\'']) {
            (range.start + 1, range.end + 1)
        } else if literal.starts_with(['"', '\'']) {
            (
                token::offset_in_literal(literal, range.start),
                token::offset_in_literal(literal, range.end),
            )
        } else {
            return span;
        };
        Span { start: span.start + start as u32, end: span.start + end as u32, ..span }
    }

    /// Reports that an attribute is not of the type that it takes.
    pub(super) fn wrong_type<T>(
        &mut self,
        node: &Node,
        attribute: &str,
        wanted: &str,
        example: &str,
    ) -> Option<T> {
        if let Data::Unbound(_) = node.data {
            self.unbound_in(node);
            return None;
        }
        let message =
            format!("`{}` is {}, and must be {wanted}", shorten(attribute), node.described());
        self.error(Code::BadAttribute, node.span, message, format!("for example: {example}"))
    }

    /// Reports each variable in `node` that gave no value. Tells whether there was one.
    pub(super) fn unbound_in(&mut self, node: &Node) -> bool {
        let mut is_found = false;
        node.visit(&mut |node, _| {
            let Data::Unbound(variable) = &node.data else { return };
            let name = shorten(&variable.name);
            let (code, message) = match &variable.miscast {
                None => (Code::UnboundVariable, format!("the variable `{name}` is not set")),
                Some(text) if !is_secret_name(&name) => {
                    (Code::BadAttribute, format!("\"{}\" does not suit this cast", shorten(text)))
                }
                Some(_) => (Code::BadAttribute, format!("`{name}` does not suit this cast")),
            };
            let policy = self.policy.take();
            self.fail(code, node.span, message, format!("give it a value: --var {name}=VALUE"));
            self.policy = policy;
            is_found = true;
        });
        is_found
    }

    pub(super) fn text<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
        example: &str,
    ) -> Option<&'n str> {
        node.as_str().or_else(|| self.wrong_type(node, attribute, "a string", example))
    }

    /// A boolean attribute of `object`; false where it is absent.
    pub(super) fn flag(&mut self, object: &Node, attribute: &str) -> bool {
        let Some(node) = object.get(attribute) else { return false };
        let example = format!("\"{attribute}\": true");
        node.as_flag()
            .or_else(|| self.wrong_type(node, attribute, "true or false", &example))
            .unwrap_or(false)
    }

    pub(super) fn check_attributes(&mut self, object: &Node, known: &[&str]) {
        for member in object.members() {
            let all = known.iter().chain(WITHOUT_EFFECT);
            let is_known = all.clone().any(|name| *name == member.key);
            if !is_known
                && self.has_room_for_warning()
                && !self.failed_spans.contains(&member.key_span)
            {
                let meant = nearest(&member.key, all);
                let help = match meant {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!("it has no effect; here a policy takes {}", known.join(", ")),
                };
                let message = format!("unknown attribute `{}`", shorten(&member.key));
                // Without one of these, values would be stored wrong.
                if meant.is_some_and(|name| ["apply", "timezone", "null_if"].contains(name)) {
                    self.fail(Code::BadAttribute, member.key_span, message, help);
                } else {
                    self.warn(Code::UnknownAttribute, member.key_span, message, help);
                }
            }
        }
    }

    /// The index of a script's variable.
    pub(super) fn variable(&mut self, name: &str) -> u32 {
        let scope = Some(self.settings()).filter(|settings| settings.variables.contains_key(name));
        let given = self.settings().variables.get(name).or(self.options.variables.get(name));
        if given.is_none() && self.options.hashed_variables.contains(name) {
            let name = shorten(name);
            let message =
                format!("the variable `{name}` was set before, and its value is not kept");
            let help = format!("give it again: --var {name}=VALUE");
            self.fail(Code::UnboundVariable, Span::default(), message, help);
        }
        let initial = given.cloned().unwrap_or_default();
        self.script_variables.insert(name.to_owned(), md5_hex(initial.as_bytes()));
        *self.variables.entry((scope, name.to_owned())).or_insert_with(|| {
            self.program.variables.push(Variable { name: name.to_owned(), initial });
            self.program.variables.len() as u32 - 1
        })
    }

    /// The value of a variable that may be unset, and that goes into rows.
    pub(super) fn optional_variable(&mut self, name: &str) -> Option<&'c str> {
        let value = self.given_variable(name).filter(|value| !value.is_empty());
        self.script_variables
            .insert(name.to_owned(), md5_hex(value.unwrap_or_default().as_bytes()));
        self.program.public_variables.insert(name.to_owned());
        value
    }

    /// A probe that only counts the values with this fate.
    pub(super) fn counter(&mut self, span: Span, fate: &'static str) -> u32 {
        let probe = self.probe(span, "");
        self.program.probes[probe as usize].fate = fate;
        probe
    }

    pub(super) fn probe(&mut self, span: Span, bring: &str) -> u32 {
        let location = self.location(span);
        *self.probes.entry((span, bring.to_owned())).or_insert_with(|| {
            let policy = self.policy.clone().unwrap_or_default();
            let column = self.field.clone().unwrap_or_default();
            self.program.probes.push(Probe {
                policy,
                column,
                bring: bring.to_owned(),
                location,
                fate: "stored as NULL",
            });
            self.program.probes.len() as u32 - 1
        })
    }
}
