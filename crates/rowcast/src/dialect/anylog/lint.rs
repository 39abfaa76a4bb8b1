//! What is legal but surely wrong.

use foldhash::HashSet;

use super::Lowering;
use crate::code::Code;
use crate::plan::{Apply, CellRule, Definition};
use crate::syntax::tree::Node;
use crate::syntax::{Span, bring, range_in};
use crate::value::{Class, name};

impl Lowering<'_, '_> {
    pub(super) fn not_portable(&mut self, span: Span, what: &str) {
        self.build.lint(
            Code::NotPortable,
            span,
            format!("{what} is an extension"),
            "AnyLog itself does not know it",
        );
    }

    /// For each of these attributes that an object has.
    pub(super) fn note_extensions(&mut self, object: &Node, attributes: &[&str]) {
        for name in attributes {
            if object.get(name).is_some()
                && let Some(member) = object.member(name)
            {
                self.not_portable(member.key_span, &format!("`{}`", member.key));
            }
        }
    }

    pub(super) fn lint_needless_root(&mut self, definition: &Node, is_root: bool) {
        if is_root
            && self.readings.is_none()
            && let Some(root) = definition.member("root")
        {
            let message = "`root` changes nothing, because the policy has no `readings`";
            let help = "name the list that holds the readings in \"readings\", or remove this";
            self.build.lint(Code::NeedlessRoot, root.key_span, message, help);
        }
    }

    /// Text that is taken as it is written, but looks meant as something else.
    pub(super) fn lint_literal(&mut self, node: &Node) {
        let help = match node.as_str().unwrap_or_default() {
            text if text.contains("re.group(") => {
                "`re.group(N)` works only alone, and only in a transform"
            }
            text if text.starts_with("params.") => {
                "`params.N` works only in a column's bring, value or default"
            }
            _ => return,
        };
        self.build.lint(Code::LikelyMistake, node.span, "this is taken as it is written", help);
    }

    pub(super) fn lint_readings(&mut self, node: &Node, key: &str) {
        if bring::after_keyword(key).is_some() {
            let help = "leave out the word: \"readings\": \"data\", or \"[body][data]\"";
            self.build.lint(
                Code::LikelyMistake,
                node.span,
                "`readings` takes a key or a path, and not a bring",
                help,
            );
        }
    }

    pub(super) fn lint_colons(&mut self, node: &Node, terms: &[bring::Term<'_>]) {
        let text = node.as_str().unwrap_or_default();
        for pair in terms.windows(2) {
            if let [bring::Term::Chain(_), bring::Term::Text(colon @ ":")] = pair
                && !text[..range_in(text, colon).start].ends_with(['"', '\''])
            {
                let help = "for a fallback, write paths with no spaces, [a]:[b], or add a \
                            \"default\"; for a colon, put it in quotes";
                self.build.lint(
                    Code::LikelyMistake,
                    self.build.span_inside(node, colon),
                    "this colon is joined as text",
                    help,
                );
            }
        }
    }

    pub(super) fn lint_cell(&mut self, node: &Node, rule: &CellRule) {
        let holds_time = rule
            .column_type
            .is_none_or(|declared| declared.class.is_temporal() || declared.class == Class::Text);
        if rule.apply == Some(Apply::EpochToDatetime)
            && !holds_time
            && let Some(apply) = node.get("apply")
        {
            let help = "make it \"type\": \"timestamp\", or remove this";
            self.build.lint(
                Code::LikelyMistake,
                apply.span,
                "this makes a time, which the column cannot hold",
                help,
            );
        }
        if rule.blob.is_none()
            && let Some(member) = node.member("extension").or(node.member("hash"))
        {
            self.build.lint(
                Code::LikelyMistake,
                member.key_span,
                "this changes nothing outside a blob",
                "add \"blob\": true",
            );
        }
    }

    pub(super) fn lint_unused_params(&mut self, sets: &[Option<&Node>]) {
        let mut linted = 0;
        for items in sets.iter().flatten().map(|set| set.one_or_many()) {
            for (index, item) in items.iter().enumerate().skip(linted) {
                if !self.used_params.contains(&index) {
                    let help = format!(
                        "use it as a column's \"bring\", \"value\" or \"default\": \
                         \"params.{index}\""
                    );
                    self.build.lint(
                        Code::UnusedParam,
                        item.span,
                        format!("nothing reads parameter {index}"),
                        help,
                    );
                }
            }
            linted = linted.max(items.len());
        }
    }

    /// The name that all of the policy's rows have for `dbms` or `table`.
    fn only_name(&self, attribute: &str, node: Option<&Node>) -> Option<String> {
        let options = self.build.options;
        let callers = if attribute == "dbms" { &options.dbms } else { &options.table };
        let is_literal =
            |text: &&str| bring::after_keyword(text).is_none() && self.groups.is_none();
        let text = match callers {
            Some(text) => text,
            None => node?.as_text().filter(is_literal)?,
        };
        name::destination(text).ok()
    }

    pub(super) fn lint_unreachable(&mut self, nodes: &[Node], alternatives: &[Definition]) {
        let only = [
            self.only_name("dbms", self.instance.dbms),
            self.only_name("table", self.instance.table),
        ];
        let mut unconditional = HashSet::default();
        for (node, definition) in nodes.iter().zip(alternatives) {
            let [dbms, table] = [&definition.dbms, &definition.table].map(Option::as_deref);
            let is_root = node.get("root").and_then(Node::as_flag) == Some(true);
            let condition =
                definition.condition.as_ref().map(|condition| (condition.text.as_str(), is_root));
            let is_shadowed = [None, dbms].into_iter().any(|dbms| {
                [None, table].into_iter().any(|table| {
                    [None, condition].iter().any(|c| unconditional.contains(&(dbms, table, *c)))
                })
            });
            let is_elsewhere = only
                .iter()
                .zip([dbms, table])
                .any(|(only, stated)| only.as_deref().zip(stated).is_some_and(|(a, b)| a != b));
            let help = match (is_shadowed, is_elsewhere) {
                (true, _) => Some(
                    "the first that applies is used, and an earlier one always does: put this \
                     before it",
                ),
                (_, true) => {
                    Some("the policy sends no row to its dbms and table: check their spelling")
                }
                _ => None,
            };
            if let Some(help) = help {
                self.build.lint(
                    Code::UnreachableAlternative,
                    node.span,
                    "this alternative can never apply",
                    help,
                );
            }
            // A script can change a variable between two tests of one condition.
            if !definition.may_be_ignored()
                && !condition.is_some_and(|(text, _)| text.contains('!'))
            {
                unconditional.insert((dbms, table, condition));
            }
        }
    }
}
