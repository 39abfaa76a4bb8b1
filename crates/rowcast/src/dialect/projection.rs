//! What the EdgeCommons and Signal dialects share: dotted paths, settings, and columns of formulas.

use foldhash::HashSet;

use super::attribute::one_of;
use super::build::Build;
use super::load::Declared;
use crate::code::Code;
use crate::plan::{
    Action, CellRule, Codec, Column, ColumnSet, Expr, Formula, Function, Missing, Name, Path,
    Place, Policy, Readings, RecordSchema, Selector, Slot, Source, Start,
};
use crate::syntax::Span;
use crate::syntax::tree::Node;
use crate::text::shorten;
use crate::value::{ColumnType, name};

/// A type's name in a dialect, the column's type, and what makes a value fit that.
pub(super) type Kind = (&'static str, &'static str, Option<Function>);

pub(super) struct Projection<'p, 'c> {
    pub build: &'p mut Build<'c>,
    pub columns: Vec<Column>,
    /// The keys from the message to its readings, where they are a part of it.
    pub readings: Option<Vec<String>>,
    selectors: [Selector; 2],
    names: HashSet<String>,
}

impl<'p, 'c> Projection<'p, 'c> {
    pub fn new(build: &'p mut Build<'c>, declared: &Declared) -> Self {
        build.policy = Some(declared.id.clone());
        Self {
            build,
            columns: Vec::new(),
            readings: None,
            selectors: Default::default(),
            names: HashSet::default(),
        }
    }

    /// Keys joined by `.`; with none, the start itself.
    pub fn path(&mut self, start: Start, dotted: &str) -> Path {
        let keys: Vec<_> = if dotted.is_empty() {
            Vec::new()
        } else {
            dotted.split('.').map(str::to_owned).collect()
        };
        let index =
            self.selectors[start as usize].add(keys.iter().map(|key| (key.as_str(), false)));
        let place =
            if keys.is_empty() { Place::Whole(start) } else { Place::At(Slot { start, index }) };
        Path::new(place, dotted, keys)
    }

    /// The value at a path, which then counts as read.
    pub fn read(&mut self, start: Start, dotted: &str) -> Expr {
        let path = self.path(start, dotted);
        let reads = &mut self.build.program.reads;
        if start == Start::Message {
            reads.insert(path.keys.clone());
        } else if let Some(readings) = &self.readings {
            reads.insert([readings.as_slice(), &path.keys].concat());
        }
        Expr::path(path)
    }

    /// The text of a dotted path that a policy gives.
    pub fn dotted<'n>(&mut self, node: &'n Node, attribute: &str) -> Option<&'n str> {
        let text = self.build.text(node, attribute, "\"body.signal.id\"")?;
        if text.split('.').any(str::is_empty) || text.split('.').count() > crate::limits::DEPTH {
            let message = format!("`{}` is not a path", shorten(text));
            return self.build.error(
                Code::BadAttribute,
                node.span,
                message,
                "join 1 to 128 keys with single dots: body.signal.id",
            );
        }
        if text.starts_with(['[', '$']) {
            let help = "join keys with dots, and nothing else: body.signal.id";
            self.build.lint(
                Code::LikelyMistake,
                node.span,
                "this is read as keys joined by dots",
                help,
            );
        }
        Some(text)
    }

    pub fn add(&mut self, name: &str, type_name: &str, value: Expr, text: &str) {
        let formula = Formula::new(value, text, None);
        self.columns.push(Column::only(name, Action::Cell(rule(type_name, formula, None))));
    }

    /// Adds a column that the policy declares, with its name's place.
    pub fn declare(
        &mut self,
        (name, span): (&str, Span),
        (_, type_name, fit): Kind,
        value: Expr,
        (text, place): (&str, Span),
    ) {
        if name.is_empty() || name.contains('\0') {
            self.build.fail(
                Code::BadAttribute,
                span,
                "this is no name for a column",
                "give it a name, with no NUL in it",
            );
        } else if !self.names.insert(name.to_owned()) {
            let message = format!("there are two columns named `{}`", shorten(name));
            self.build.fail(Code::DuplicateColumn, span, message, "rename or remove one");
        }
        self.build.field = Some(name.to_owned());
        let probe = Some(self.build.probe(place, text));
        self.build.field = None;
        self.build.definitions += 1;
        let formula = Formula::new(value, text, probe);
        self.columns.push(Column::only(name, Action::Cell(rule(type_name, formula, fit))));
    }

    /// The kind that `written` names; the first where there is none.
    pub fn kind(&mut self, kinds: &[Kind], written: Option<(&str, Span)>) -> Kind {
        let found = written.and_then(|(text, span)| {
            kinds.iter().find(|kind| kind.0.eq_ignore_ascii_case(text)).or_else(|| {
                let help = one_of(text, kinds.iter().map(|kind| kind.0));
                self.build.error(
                    Code::UnknownType,
                    span,
                    format!("unknown type `{}`", shorten(text)),
                    help,
                )
            })
        });
        found.unwrap_or(&kinds[0]).clone()
    }

    /// The policy, into the caller's dbms, or else this one.
    pub fn finish(
        self,
        id: &str,
        dbms: &str,
        table: &str,
        readings: Readings,
        record_schema: &'static RecordSchema,
    ) -> Policy {
        let [selector, reading] = self.selectors;
        self.build.policy = None;
        Policy {
            id: id.to_owned(),
            selector,
            paths: Vec::new(),
            script: Vec::new(),
            readings,
            condition: None,
            dbms: Name::Fixed(self.build.options.dbms.as_deref().unwrap_or(dbms).to_owned()),
            table: Name::Fixed(table.to_owned()),
            source: None,
            sets: vec![ColumnSet {
                selector: reading,
                columns: self.columns,
                paths: Vec::new(),
                keeps_empty: false,
                computation: None,
            }],
            has_columns: true,
            shape: name::md5_hex(format!("{:?}", self.readings).as_bytes()),
            record_schema,
            gate: None,
            splits_lists: true,
            payload: Default::default(),
            key: None,
            lookups: Vec::new(),
        }
    }
}

pub(super) fn rule(type_name: &str, formula: Formula, fit: Option<Function>) -> CellRule {
    let column_type = ColumnType::parse(type_name);
    CellRule {
        source: Source::Projected(Box::new(formula), fit),
        column_type,
        missing: Missing::Null,
        apply: None,
        blob: None,
        refinement: None,
    }
}

pub(super) const CODECS: [(&str, Codec); 4] = [
    ("snappy", Codec::Snappy),
    ("zstd", Codec::Zstd),
    ("gzip", Codec::Gzip),
    ("none", Codec::None),
];
