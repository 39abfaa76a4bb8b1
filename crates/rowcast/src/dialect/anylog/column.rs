//! Lowers one definition of a schema entry.

use super::Lowering;
use super::constant::Use;
use super::path::{self, Origin};
use crate::code::Code;
use crate::plan::{
    Action, Apply, BlobRule, Bring, CellRule, Constant, Definition, Missing, Source, Star, Term,
};
use crate::syntax::tree::{Data, Member, Node};
use crate::syntax::{Span, bring};
use crate::value::blob::{self, Decoding};
use crate::value::{Class, ColumnType, Value};
use crate::words::{nearest, shorten};

const ATTRIBUTES: &[&str] = &[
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
];
const FUNCTIONS: [&str; 4] = ["epoch_to_datetime", "json_dump", "base64decoding", "opencv"];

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
        self.build.check_attributes(node, ATTRIBUTES);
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
        let (condition, script) =
            (self.condition(node, origin), self.script(node, Origin::Reading));
        let action = match Role::of(entry) {
            Role::Control => Action::Nothing,
            Role::Star => Action::Star(self.star(entry, node, origin)?),
            Role::Named => Action::Cell(
                self.cell(entry, node, origin).inspect(|rule| self.lint_cell(node, rule))?,
            ),
        };
        Some(Definition { dbms, table, condition, script, action })
    }

    fn cell(&mut self, entry: &Member, node: &'l Node, origin: Origin) -> Option<CellRule> {
        let column_type = self.column_type(entry, node);
        let is_blob_type = node
            .get("type")
            .and_then(Node::as_str)
            .is_some_and(|t| t.trim().eq_ignore_ascii_case("blob"));
        let is_blob = self.build.flag(node, "blob") || is_blob_type;
        let function = node.get("apply").and_then(|apply| self.function(apply, is_blob));
        let apply = [Apply::EpochToDatetime, Apply::JsonDump]
            .into_iter()
            .find(|a| Some(a.as_str()) == function);
        let blob = is_blob.then(|| self.blob(node, function, column_type.flatten()));

        // With an unknown type, constants are read as text, so that they add no errors of their
        // own.
        let typed = (column_type.unwrap_or(Some(ColumnType::VARCHAR)), apply);
        let is_optional = self.build.flag(node, "optional");
        let missing = match node.member("default") {
            Some(member) => self
                .with_param(&member.value)
                .and_then(|n| self.constant(n, typed, Use::Default))
                .map(Missing::Default),
            None => Some(if is_optional { Missing::Null } else { Missing::Reject }),
        };
        let source = match self.cell_source(entry, node, origin, typed)? {
            _ if typed.0.is_some_and(|declared| declared.class == Class::Null) => {
                Source::Constant(Constant::Value(Value::Null))
            }
            Source::Constant(Constant::Text(text)) if is_blob => Source::Bring {
                bring: Bring::new(vec![Term::Text(text.clone())], &text),
                probe: None,
            },
            other => other,
        };
        let blob = blob.map_or(Some(None), |rule| rule.map(Some))?;
        Some(CellRule { source, column_type: column_type?, missing: missing?, apply, blob })
    }

    /// `Some(None)` for an inline column whose type is a bring.
    fn column_type(&mut self, entry: &Member, node: &Node) -> Option<Option<ColumnType>> {
        const COMMON: &str =
            "the usual types are varchar, int, float, bool, timestamp, date, time and uuid";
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
        ColumnType::parse(text).map(Some).or_else(|| {
            let slip = if text.eq_ignore_ascii_case("number") {
                Some("float")
            } else {
                nearest(text, ColumnType::names())
            };
            let help = slip.map_or(COMMON.to_owned(), |name| format!("did you mean `{name}`?"));
            self.build.error(
                Code::UnknownType,
                written.span,
                format!("unknown type `{}`", shorten(text)),
                help,
            )
        })
    }

    fn cell_source(
        &mut self,
        entry: &Member,
        node: &'l Node,
        origin: Origin,
        typed: (Option<ColumnType>, Option<Apply>),
    ) -> Option<Source> {
        let written =
            node.get("bring").map_or(Some(None), |bring| self.with_param(bring).map(Some))?;
        let written =
            written.filter(|bring| !matches!(bring.data, Data::Null) && bring.as_str() != Some(""));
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
                    return self.constant(value, typed, Use::Value).map(Source::Constant);
                }
                (self.bring(value, origin)?, value)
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
        match path::constant_text(&bring) {
            Some(text) => {
                let constant = Node { span: written.span, data: Data::String(text) };
                self.constant(&constant, typed, Use::Bring).map(Source::Constant)
            }
            None => Some(Source::Bring {
                probe: Some(self.build.probe(written.span, &bring.text)),
                bring,
            }),
        }
    }

    fn function(&mut self, node: &Node, is_blob: bool) -> Option<&'static str> {
        let text = self.build.text(node, "apply", "\"apply\": \"epoch_to_datetime\"")?;
        match FUNCTIONS.into_iter().find(|name| *name == text) {
            Some(name @ ("base64decoding" | "opencv")) if !is_blob => {
                let message = format!("`{name}` makes a file, and this column is no blob");
                self.build.error(Code::BadAttribute, node.span, message, "add \"blob\": true")
            }
            Some(name) => Some(name),
            None => {
                let help = match nearest(text, FUNCTIONS) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!("the functions are {}", FUNCTIONS.join(", ")),
                };
                self.build.error(
                    Code::UnknownApply,
                    node.span,
                    format!("unknown function `{}`", shorten(text)),
                    help,
                )
            }
        }
    }

    fn blob(
        &mut self,
        node: &Node,
        function: Option<&str>,
        column_type: Option<ColumnType>,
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
            None => None,
            Some(written) => {
                Some(blob::extension(self.build.text(written, "extension", "\"jpeg\"")?).or_else(
                    || {
                        let help = "an extension is 1 to 16 letters, digits and inner dots, such \
                                    as \"tar.gz\"";
                        self.build.error(
                            Code::BadAttribute,
                            written.span,
                            "this is no file extension",
                            help,
                        )
                    },
                )?)
            }
        };
        let decoding = match function {
            Some("base64decoding") => Decoding::Base64,
            Some("opencv") => self.pixels(
                extension,
                span_of(if extension.is_some() { "extension" } else { "apply" }),
            )?,
            _ => Decoding::Text,
        };
        Some(BlobRule { decoding, extension: extension.map(str::to_owned) })
    }

    fn pixels(&mut self, extension: Option<&str>, span: Span) -> Option<Decoding> {
        let report = |help| {
            self.build.fail(Code::BadAttribute, span, "`opencv` cannot encode this image", help)
        };
        Decoding::pixels(extension.unwrap_or_default()).map_err(report).ok()
    }

    fn star(&mut self, entry: &Member, node: &'l Node, origin: Origin) -> Option<Star> {
        for member in
            ["apply", "value", "blob"].iter().filter_map(|attribute| node.member(attribute))
        {
            let message = format!("`{}` has no effect on `*`", member.key);
            self.build.warn(
                Code::UnknownAttribute,
                member.key_span,
                message,
                "declare a column for the key that needs it",
            );
        }
        let written =
            node.get("bring").map_or(Some(None), |bring| self.with_param(bring).map(Some))?;
        let written =
            written.filter(|bring| !matches!(bring.data, Data::Null) && bring.as_str() != Some(""));
        let (mut is_every, mut paths) = (written.is_none(), Vec::new());
        for item in written.map_or(&[][..], Node::one_or_many) {
            match self.build.text(item, "bring", "\"bring\": [\"fields\", \"tags\"]")? {
                "*" | "[*]" => is_every = true,
                text => match bring::path(text) {
                    Ok(("", path)) => {
                        let message = "AnyLog's `*` takes keys, and this is a path";
                        self.build.lint(
                            Code::NotPortable,
                            item.span,
                            message,
                            "name a top-level key, without brackets",
                        );
                        paths.push(self.path(item, &path, origin)?);
                    }
                    _ => paths.push(self.key_path(text, origin)),
                },
            }
        }
        if is_every {
            self.note_read(&[], origin);
            let listed = paths
                .into_iter()
                .filter(|path| path.keys.len() == 1)
                .flat_map(|path| path.keys)
                .collect();
            return Some(Star::Every { start: self.start(origin), listed });
        }
        let text: Vec<_> = paths.iter().map(|path| path.text.as_str()).collect();
        let probe =
            self.build.probe(written.map_or(entry.key_span, |node| node.span), &text.join(", "));
        Some(Star::Listed { paths, probe })
    }
}
