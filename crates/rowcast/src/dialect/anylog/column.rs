//! Lowers one definition of a schema entry.

use super::constant::ConstantRole;
use super::path::{self, Origin};
use super::{Lowering, refinement, star};
use crate::code::Code;
use crate::plan::{
    Action, Apply, BlobRule, Bring, CellRule, Constant, Definition, Formula, Missing, Name, Path,
    Place, Refinement, Source, StarNames, Step, Term,
};
use crate::syntax::Span;
use crate::syntax::tree::{Data, Member, Node};
use crate::text::{nearest, shorten};
use crate::value::blob::{self, Decoding};
use crate::value::{Class, ColumnType, Value};

pub(super) const ATTRIBUTES: &[&str] = &[
    "type",
    "bring",
    "value",
    "default",
    "optional",
    "root",
    "apply",
    "dbms",
    "table",
    "condition",
    "script",
    "blob",
    "hash",
    "extension",
    "compute",
    "store",
    crate::dialect::shorthand::IF_ABSENT,
];

/// What a schema entry's key makes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Named,
    Star,
    Control,
}

impl Role {
    pub fn of(entry: &Member) -> Self {
        let key = entry.key.as_str();
        if key.len() > 4 && key.starts_with("__") && key.ends_with("__") {
            Role::Control
        } else if key == "*" {
            Role::Star
        } else {
            Role::Named
        }
    }
}

impl<'l> Lowering<'l, '_> {
    pub(super) fn definition(&mut self, entry: &'l Member, node: &'l Node) -> Option<Definition> {
        if !node.is_object() {
            let example = format!("\"{}\": {{\"type\": \"float\"}}", shorten(&entry.key));
            return self.build.wrong_type(
                node,
                &entry.key,
                "an object, or a list of them",
                &example,
            );
        }
        let is_star = Role::of(entry) == Role::Star;
        if !self.build.count_text(node.span.end.saturating_sub(node.span.start) as usize) {
            return None;
        }
        self.refuse_bare_steps(node);
        self.build.check_attributes(
            node,
            &[ATTRIBUTES, refinement::ATTRIBUTES, if is_star { star::ATTRIBUTES } else { &[] }]
                .concat(),
        );
        let names = if is_star { self.star_names(node) } else { StarNames::default() };
        let is_root = self.build.flag(node, "root");
        self.lint_needless_root(node, is_root);
        let origin = if is_root { Origin::Message } else { Origin::Reading };
        let [dbms, table] = ["dbms", "table"].map(|attribute| {
            let name = node.get(attribute)?;
            let text = name
                .as_text()
                .or_else(|| self.build.text(name, attribute, "\"table\": \"boiler\""))?;
            self.fixed_name(attribute, name, text)
        });
        let condition = self.condition(node, origin);
        let script = self.script(node, Origin::Reading);
        self.build.program.has_stars |= is_star;
        self.note_extensions(node, &["compute", "store"]);
        let is_stored = node.get("store").is_none() || self.build.flag(node, "store");
        let action = match Role::of(entry) {
            Role::Control => Action::Nothing,
            Role::Star => Action::Star(self.star(entry, node, origin)?),
            Role::Named => {
                let rule = self.cell(entry, node, origin)?;
                self.lint_cell(node, &rule);
                Action::Cell(rule)
            }
        };
        if let Some(store) = node.get("store").filter(|_| !is_stored)
            && !matches!(action, Action::Cell(CellRule { blob: None, .. }))
        {
            let message = "only a declared column that is no blob can be left out of its rows";
            return self.build.error(
                Code::BadAttribute,
                store.span,
                message,
                "remove this; a `*` has \"exclude\"",
            );
        }
        Some(Definition { dbms, table, condition, script, action, names, is_stored })
    }

    pub(super) fn cell(
        &mut self,
        entry: &Member,
        node: &'l Node,
        origin: Origin,
    ) -> Option<CellRule> {
        let column_type = self.column_type(entry, node);
        let is_blob_type = node
            .get("type")
            .and_then(Node::as_str)
            .is_some_and(|t| t.trim().eq_ignore_ascii_case("blob"));
        let is_blob = self.build.flag(node, "blob") || is_blob_type;
        let mut written = node.get("apply").map_or(&[][..], Node::one_or_many);
        let decoder = written
            .last()
            .and_then(Node::as_str)
            .filter(|last| is_blob && matches!(*last, "base64decoding" | "opencv"));
        written = &written[..written.len() - usize::from(decoder.is_some())];
        if let Some(list) = node.get("apply").filter(|apply| matches!(apply.data, Data::List(_))) {
            self.not_portable(list.opening(), "a list of steps");
        }
        let mut steps = self.steps(written);
        // A stated unit wins over the guess.
        if matches!(steps.last(), Some(Step::EpochToDatetime)) && refinement::has_unit(node) {
            steps.pop();
        }
        let apply = match steps.last() {
            Some(Step::EpochToDatetime) => Some(Apply::EpochToDatetime),
            Some(Step::JsonDump) => Some(Apply::JsonDump),
            _ => None,
        };
        // AnyLog's one function needs no refinement of its own.
        let lone = if apply.is_some() && written.len() == 1 { steps.pop() } else { None };
        let mut refinement = self.refinement(
            node,
            column_type.unwrap_or(ColumnType::parse("timestamp")),
            steps,
            origin,
        );
        if Role::of(entry) == Role::Star {
            refinement.get_or_insert_default();
        }
        if let Some(refinement) = &mut refinement
            && let Some(step) = lone
        {
            refinement.steps.push(step);
        }
        let blob = is_blob.then(|| self.blob(node, decoder, column_type.flatten(), origin));

        // With an unknown type, constants are read as text, so that they add no errors of their
        // own.
        let constant_type = column_type.unwrap_or(Some(ColumnType::VARCHAR));
        let is_optional = self.build.flag(node, "optional");
        let missing = match node.member("default") {
            Some(member) => self
                .with_param(&member.value)
                .and_then(|n| self.constant(n, constant_type, apply, ConstantRole::Default))
                .map(Missing::Default),
            None => Some(
                if is_optional || Role::of(entry) == Role::Star && node.get("compute").is_some() {
                    Missing::Null
                } else {
                    Missing::Reject
                },
            ),
        };
        let source = match self.cell_source(
            entry,
            node,
            origin,
            constant_type,
            apply,
            refinement.as_deref(),
        )? {
            _ if constant_type.is_some_and(|declared| declared.class == Class::Null) => {
                Source::Constant(Constant::Value(Value::Null))
            }
            Source::Constant(Constant::Text(text)) if is_blob => Source::Bring {
                bring: Bring::new(vec![Term::Text(text.clone())], &text),
                probe: None,
            },
            other => other,
        };
        let blob = match blob {
            Some(rule) => Some(rule?),
            None => None,
        };
        Some(CellRule {
            source,
            column_type: column_type?,
            missing: missing?,
            apply,
            blob,
            refinement,
        })
    }

    /// `Some(None)` where each value has its own.
    fn column_type(&mut self, entry: &Member, node: &Node) -> Option<Option<ColumnType>> {
        const COMMON: &str =
            "the usual types are varchar, int, float, bool, timestamp, date, time and uuid";
        let is_inferred = |written: &Node| written.as_str().is_some_and(|text| text.trim() == "*");
        if Role::of(entry) == Role::Star && node.get("type").is_none_or(is_inferred) {
            return Some(None);
        }
        let Some(written) = node.get("type") else {
            let span = if entry.value.is_object() { entry.key_span } else { node.opening() };
            let message = format!("the column `{}` has no type", shorten(&entry.key));
            return self.build.error(
                Code::BadAttribute,
                span,
                message,
                format!("add a \"type\": {COMMON}"),
            );
        };
        let text = self.build.text(written, "type", "\"type\": \"float\"")?;
        if self.inline().is_some() && path::is_bring(text) {
            return Some(None);
        }
        if let Some(column_type) = ColumnType::parse(text) {
            return Some(Some(column_type));
        }

        let typo = if text.eq_ignore_ascii_case("number") {
            Some("float")
        } else {
            nearest(text, ColumnType::names())
        };
        let help = typo.map_or(COMMON.to_owned(), |name| format!("did you mean `{name}`?"));
        self.build.error(
            Code::UnknownType,
            written.span,
            format!("unknown type `{}`", shorten(text)),
            help,
        )
    }

    /// A definition's `bring`, with any parameter filled in. `Some(None)` where it is null or empty.
    pub(super) fn written_bring(&mut self, node: &'l Node) -> Option<Option<&'l Node>> {
        let Some(bring) = node.get("bring") else { return Some(None) };
        let bring = self.with_param(bring)?;
        let is_blank = matches!(bring.data, Data::Null) || bring.as_str() == Some("");
        Some(if is_blank { None } else { Some(bring) })
    }

    fn cell_source(
        &mut self,
        entry: &Member,
        node: &'l Node,
        origin: Origin,
        column_type: Option<ColumnType>,
        apply: Option<Apply>,
        refinement: Option<&Refinement>,
    ) -> Option<Source> {
        let is_changed = refinement.is_some_and(|refinement| !refinement.preserves_valid_values());
        let written = self.written_bring(node)?;
        if let Some(compute) = node.get("compute") {
            if let Some(other) = written.or(node.get("value")) {
                let message = "the column has a `compute` too, which stands in place of this";
                return self.build.error(
                    Code::BadAttribute,
                    other.span,
                    message,
                    "remove one of the two",
                );
            }
            let compute = self.with_param(compute)?;
            let (value, text) = self.formula(compute, "compute", origin)?;
            let probe = self.build.probe(compute.span, text);
            return Some(Source::Computed(Box::new(Formula::new(value, text, Some(probe)))));
        }
        let (bring, written) = match (written, node.member("value")) {
            (Some(written), _) => {
                let bring = self.bring(written, origin)?;
                self.warn_if_constant(written, &bring);
                (bring, written)
            }
            (None, Some(value)) => {
                let value = self.with_param(&value.value)?;
                if let Some(group) = self.group(value) {
                    return Some(Source::Bring { bring: group?, probe: None });
                }
                if !value.as_str().is_some_and(path::is_bring) {
                    self.lint_literal(value);
                    if is_changed && let Some(bring) = constant_bring(value) {
                        return Some(Source::Bring { bring, probe: None });
                    }
                    return self
                        .constant(value, column_type, apply, ConstantRole::Value)
                        .map(Source::Constant);
                }
                (self.bring(value, origin)?, value)
            }
            (None, None) if Role::of(entry) == Role::Star => {
                self.note_read(&[], origin.base());
                let whole = Path::new(Place::Whole(self.start(origin)), "the reading", Vec::new());
                return Some(Source::Bring { bring: Bring::of(whole), probe: None });
            }
            (None, None) => {
                // A column that only carries a parameter is not meant to be found.
                let is_label = node
                    .get("default")
                    .and_then(Node::as_str)
                    .is_some_and(|d| d.starts_with("params."));
                let bring = Bring::of(self.key_path(&entry.key, origin));
                let probe = (!is_label).then(|| self.build.probe(entry.key_span, &bring.text));
                return Some(Source::Bring { bring, probe });
            }
        };
        let is_numeric =
            column_type.is_some_and(|it| matches!(it.class, Class::Integer | Class::Float));
        let reads_text =
            |step: &Step| matches!(step, Step::Regex(_) | Step::Map(..) | Step::Json(_));
        if is_numeric
            && !refinement.is_some_and(|refinement| refinement.steps.iter().any(reads_text))
        {
            self.refuse_arithmetic(written)?;
        }
        match path::constant_text(&bring) {
            Some(text) if !is_changed => {
                let constant = Node { span: written.span, data: Data::String(text) };
                self.constant(&constant, column_type, apply, ConstantRole::Bring)
                    .map(Source::Constant)
            }
            _ => Some(Source::Bring {
                probe: Some(self.build.probe(written.span, &bring.text)),
                bring,
            }),
        }
    }

    fn blob(
        &mut self,
        node: &Node,
        function: Option<&str>,
        column_type: Option<ColumnType>,
        origin: Origin,
    ) -> Option<BlobRule> {
        let span_of = |attribute| node.get(attribute).map_or(node.opening(), |node| node.span);
        if column_type.is_some_and(|declared| declared.class != Class::Text) {
            let message = "a blob column holds its file's name, which is text";
            self.build.fail(
                Code::BadAttribute,
                span_of("type"),
                message,
                "make it \"type\": \"varchar\"",
            );
        }
        let is_md5 = |hash: &Node| {
            hash.as_flag() == Some(true)
                || hash.as_str().is_some_and(|h| h.eq_ignore_ascii_case("md5"))
        };
        if node.get("hash").is_some_and(|hash| !is_md5(hash) && !self.build.unbound_in(hash)) {
            let help = "write \"hash\": \"md5\", or leave it out";
            self.build.fail(
                Code::BadAttribute,
                span_of("hash"),
                "a blob is always named by its MD5",
                help,
            );
        }
        let extension = match node.get("extension") {
            None => Name::Missing,
            Some(written) if written.is_object() => self.name("extension", written, origin)?,
            Some(written) => {
                let help =
                    "an extension is 1 to 16 letters, digits and inner dots, such as \"tar.gz\"";
                let text = self.build.text(written, "extension", "\"jpeg\"")?;
                let Some(bare) = blob::extension(text) else {
                    let message = "this is no file extension";
                    return self.build.error(Code::BadAttribute, written.span, message, help);
                };
                Name::Fixed(bare.to_owned())
            }
        };
        let decoding = match (function, &extension) {
            (Some("base64decoding"), _) => Decoding::Base64,
            (None, _) => Decoding::Text,
            (_, Name::Fixed(text)) => self.pixels(text, span_of("extension"))?,
            (_, Name::Missing) => self.pixels("", span_of("apply"))?,
            _ => self.pixels("png", span_of("apply"))?,
        };
        Some(BlobRule { decoding, extension })
    }

    fn pixels(&mut self, extension: &str, span: Span) -> Option<Decoding> {
        match Decoding::pixels(extension) {
            Ok(decoding) => Some(decoding),
            Err(help) => self.build.error(
                Code::BadAttribute,
                span,
                "`opencv` cannot encode this image",
                help,
            ),
        }
    }
}

/// A constant as a bring, so that it goes through what a brought value does.
fn constant_bring(value: &Node) -> Option<Bring> {
    let text = value.as_text().map(str::to_owned).or_else(|| Some(value.as_flag()?.to_string()))?;
    if text.trim().eq_ignore_ascii_case("now()") {
        return Some(Bring::of(Path::new(Place::Received, text, Vec::new())));
    }
    Some(Bring::new(vec![Term::Text(text.clone())], &text))
}
