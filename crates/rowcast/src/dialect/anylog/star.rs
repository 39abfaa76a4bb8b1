//! Lowers one definition of `*`.

use super::path::Origin;
use super::{Lowering, refinement};
use crate::code::Code;
use crate::plan::{Place, Star, StarNames};
use crate::syntax::bring;
use crate::syntax::tree::{Member, Node};
use crate::text::shorten;
use crate::value::name;

pub(super) const ATTRIBUTES: &[&str] = &["prefix", "exclude"];

impl<'l> Lowering<'l, '_> {
    pub(super) fn star_names(&mut self, node: &Node) -> StarNames {
        self.note_extensions(node, ATTRIBUTES);
        let prefix = node
            .get("prefix")
            .and_then(|prefix| self.build.text(prefix, "prefix", "\"prefix\": \"raw_\""));
        let excluded =
            node.get("exclude").filter(|names| !names.one_or_many().is_empty()).and_then(|names| {
                let pattern = |name: &Node| {
                    let text =
                        self.build.text(name, "exclude", "\"exclude\": [\"seq\", \"debug_*\"]")?;
                    Some(text.split('*').map(name::lowered).collect::<Vec<_>>().join(".*"))
                };
                let patterns: Vec<_> = names.one_or_many().iter().filter_map(pattern).collect();
                self.pattern(
                    &format!("^(?:{})$", patterns.join("|")),
                    names.span,
                    Code::BadAttribute,
                )
            });
        let stated =
            |attribute: &&str| Some(format!(", {attribute} {}", node.get(attribute)?.compact()));
        StarNames {
            prefix: prefix.map(name::lowered),
            excluded,
            text: ATTRIBUTES.iter().filter_map(stated).collect(),
        }
    }

    pub(super) fn star(
        &mut self,
        entry: &Member,
        node: &'l Node,
        mut origin: Origin,
    ) -> Option<Star> {
        // To AnyLog, `name` describes a column. Only one that is brought names it.
        let is_brought = |name: &Node| {
            name.is_object()
                || name.as_str().is_some_and(|text| {
                    bring::after_keyword(text).is_some() || super::path::is_bring(text)
                })
        };
        let brings_one_value = node
            .get("bring")
            .and_then(Node::as_str)
            .is_some_and(|text| text != "[*]" && super::path::is_bring(text));
        if let Some(name) = node.get("name")
            && (is_brought(name) || brings_one_value || node.get("compute").is_some())
        {
            self.note_extensions(node, &["name"]);
            let name = self.name("name", name, Origin::Reading);
            let rule = self.cell(entry, node, origin);
            return Some(Star::Named { name: name?, rule: Box::new(rule?) });
        }
        let typed = node
            .member("type")
            .filter(|member| member.value.as_str().is_some_and(|name| name.trim() != "*"));
        let idle = ["apply", "value", "blob", "compute"].iter().chain(refinement::ATTRIBUTES);
        for member in idle.filter_map(|attribute| node.member(attribute)).chain(typed) {
            let message = format!("`{}` has no effect on `*`", member.key);
            let help = "declare a column for the key that needs it";
            let is_harmless = ["type", "value", "blob", "on_error"].contains(&member.key.as_str())
                || member.value.as_str() == Some("json_dump");
            match is_harmless {
                true => self.build.warn(Code::UnknownAttribute, member.key_span, message, help),
                false => self.build.fail(Code::BadAttribute, member.key_span, message, help),
            }
        }
        let written = self.written_bring(node)?;
        let mut is_every = written.is_none();
        let mut paths = Vec::new();
        let is_alone = written.is_some_and(|node| node.one_or_many().len() == 1);
        for item in written.map_or(&[][..], Node::one_or_many) {
            match self.build.text(item, "bring", "\"bring\": [\"fields\", \"tags\"]")? {
                "*" | "[*]" => is_every = true,
                "@reading" | "@root" if is_alone => {
                    self.not_portable(item.span, "this path");
                    is_every = true;
                    origin = if item.as_str() == Some("@root") {
                        Origin::Message
                    } else {
                        Origin::Reading
                    };
                }
                text => match bring::path(text) {
                    Ok(("", path)) => {
                        self.not_portable(item.span, "a path in the list of `*`");
                        let path = self.path(item, &path, origin)?;
                        if !matches!(
                            path.place,
                            Place::At(_)
                                | Place::FileSize(_)
                                | Place::Whole(_)
                                | Place::Followed(_)
                        ) {
                            return self.build.error(
                                Code::BadBring,
                                item.span,
                                "`*` takes parts of the message, and this is none",
                                "declare a column for it",
                            );
                        }
                        paths.push(path);
                    }
                    _ if text.starts_with(['[', '@']) && text.contains('[') => {
                        let help = "write one path, such as [a][b]; a key with brackets goes in quotes, as in ['a[0]']";
                        return self.build.error(
                            Code::BadBring,
                            item.span,
                            "this is neither a key nor a path",
                            help,
                        );
                    }
                    _ => paths.push(self.key_path(text, origin)),
                },
            }
        }
        if is_every {
            if let (Some(other), Some(list)) =
                (paths.iter().find(|path| path.text.starts_with('@')), written)
            {
                let message = format!("`{}` cannot stand beside `*`", shorten(&other.text));
                return self.build.error(
                    Code::BadBring,
                    list.span,
                    message,
                    "make \"*\" a list of definitions, and give it one of its own",
                );
            }
            self.note_read(&[], origin.base());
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
