//! Lowers a schema, once for each parameter set.

use foldhash::HashMap;

use super::column::Role;
use super::{Lowering, too_large};
use crate::code::Code;
use crate::limits;
use crate::plan::{
    Action, Base, CellRule, Column, ColumnSet, Condition, Constant, Definition, Expr, Missing,
    Place, Slot, Source, Star, Start,
};
use crate::syntax::tree::{Data, Member, Node};
use crate::text::shorten;
use crate::value::{ColumnType, name};

const EXAMPLE: &str = "\"schema\": {\"value\": {\"type\": \"float\", \"bring\": \"[value]\"}}";

impl<'l> Lowering<'l, '_> {
    /// The columns under each parameter set, and whether any is more than a control entry.
    pub(super) fn column_sets(&mut self) -> (Vec<ColumnSet>, bool) {
        let entries = self.entries();
        let names = self.names(entries);
        let places = entries
            .iter()
            .zip(&names)
            .flat_map(|(entry, name)| parts(entry).into_iter().map(move |_| (entry, name)));
        let declared = places.zip(0..).filter(|((entry, _), _)| Role::of(entry) == Role::Named);
        self.declared = declared.map(|((_, name), place)| (name.to_lowercase(), place)).collect();
        let base = self.reading.clone();
        let parameter_sets = self.parameter_sets();
        let mut sets = Vec::new();
        // Each entry is at least one definition, so this is known before their memory is spent.
        let least = entries.len() * parameter_sets.len();
        if least > limits::DEFINITIONS {
            self.build.definitions += least;
        }
        for &params in &parameter_sets {
            self.params = params;
            self.follows_blob = false;
            let mut columns = Vec::new();
            for (entry, name) in entries.iter().zip(&names) {
                self.add_columns(entry, name, &mut columns);
            }
            self.current_column = None;
            self.build.field = None;
            if self.inline().is_some_and(|inline| inline.is_dynamic) {
                stamp_scalars(&mut columns);
            }
            if self.groups.is_some() {
                columns.push(Column::only("*", Action::Star(Star::Tags)));
            }
            let computation = self.computation(&mut columns);
            let selector = std::mem::replace(&mut self.reading, base.clone());
            self.build.definitions += base.slots() - 1;
            sets.push(ColumnSet {
                selector,
                keeps_empty: keeps_empty(&columns),
                columns,
                computation,
                paths: std::mem::take(&mut self.paths),
            });
            if self.build.definitions > limits::DEFINITIONS {
                too_large(self.build, self.instance.declared.head);
                break;
            }
        }
        self.lint_unused_params(&parameter_sets);
        let has_columns =
            self.groups.is_some() || entries.iter().any(|entry| Role::of(entry) != Role::Control);
        (sets, has_columns)
    }

    fn entries(&mut self) -> &'l [Member] {
        let declared = self.instance.declared;
        let schema = declared.body.get("schema");
        match schema {
            Some(node) if !node.is_object() => {
                self.build.wrong_type(node, "schema", "an object", EXAMPLE)
            }
            Some(node) if !node.members().is_empty() => Some(node.members()),
            _ if self.groups.is_some() => None,
            _ => {
                let span = schema.map_or(declared.head, |node| node.span);
                self.build.error(
                    Code::MissingSchema,
                    span,
                    "this policy has no columns",
                    format!("add {EXAMPLE}"),
                )
            }
        }
        .unwrap_or_default()
    }

    fn names(&mut self, entries: &[Member]) -> Vec<String> {
        let mut taken = HashMap::default();
        let name_of = |entry: &Member| {
            if Role::of(entry) != Role::Named {
                return entry.key.clone();
            }
            let name = name::cleaned(&entry.key);
            if name.is_empty() {
                let help = "name it; to read an empty key, add \"bring\": \"['']\"";
                self.build.fail(
                    Code::BadAttribute,
                    entry.key_span,
                    "this column has no name",
                    help,
                );
            } else if let Some(other) = taken.insert(name.to_lowercase(), entry.key.clone()) {
                let message =
                    format!("`{}` and `{}` are one column", shorten(&other), shorten(&entry.key));
                let help = "names that differ only in letter case or punctuation are the same: \
                            rename one, and give it a \"bring\"";
                self.build.fail(Code::DuplicateColumn, entry.key_span, message, help);
            }
            name
        };
        entries.iter().map(name_of).collect()
    }

    /// At least one; `None` where the policy has no parameters.
    fn parameter_sets(&mut self) -> Vec<Option<&'l Node>> {
        const EXAMPLE: &str = "\"params\": [[\"inlet\", \"[t1]\"], [\"outlet\", \"[t2]\"]]";
        let mut sets = Vec::new();
        let params = match self.instance.declared.body.get("params") {
            Some(params) if self.groups.is_none() => params,
            _ => return vec![None],
        };
        for set in params.one_or_many() {
            let Data::List(items) = &set.data else {
                self.build.wrong_type::<()>(set, "params", "a list of lists", EXAMPLE);
                continue;
            };
            for item in
                items.iter().filter(|item| matches!(item.data, Data::List(_) | Data::Object(_)))
            {
                self.build.wrong_type::<()>(
                    item,
                    "a parameter",
                    "a string, number, boolean or null",
                    EXAMPLE,
                );
            }
            sets.push(Some(set));
        }
        if sets.is_empty() { vec![None] } else { sets }
    }

    /// `node`, or the parameter that it names.
    pub(super) fn with_param(&mut self, node: &'l Node) -> Option<&'l Node> {
        let digits = node.as_str().and_then(|text| text.strip_prefix("params."));
        let Some(digits) =
            digits.filter(|d| !d.is_empty() && d.bytes().all(|b| b.is_ascii_digit()))
        else {
            return Some(node);
        };
        let Some(set) = self.params else {
            let help = "add \"params\": [[…], […]], with a list for each row";
            return self.build.error(Code::BadParam, node.span, "the policy has no `params`", help);
        };
        let index = digits.parse().unwrap_or(usize::MAX);
        let items = set.one_or_many();
        self.used_params.insert(index);
        if !self.build.count_text(items.get(index).and_then(Node::as_text).map_or(0, str::len)) {
            return None;
        }
        items.get(index).or_else(|| {
            let message = format!(
                "the parameter set {} has no element {}",
                shorten(&set.compact()),
                shorten(digits)
            );
            self.build.error(
                Code::BadParam,
                node.span,
                message,
                "elements are numbered from 0, and every set needs this one",
            )
        })
    }

    fn add_columns(&mut self, entry: &'l Member, name: &str, columns: &mut Vec<Column>) {
        let parts = parts(entry);
        if parts.len() > 1 {
            self.not_portable(entry.key_span, "a `*` with several definitions");
        }
        for nodes in parts {
            self.current_column = Some(columns.len() as u32);
            columns.push(self.column(entry, nodes, name));
        }
    }

    fn column(&mut self, entry: &'l Member, nodes: &'l [Node], name: &str) -> Column {
        self.build.field = Some(name.to_owned());
        if nodes.is_empty() {
            let help = "give it a definition, such as {\"type\": \"float\"}";
            self.build.fail(
                Code::BadAttribute,
                entry.value.span,
                "this list has no alternative",
                help,
            );
        }
        self.build.definitions += nodes.len();
        let alternatives: Vec<_> =
            nodes.iter().filter_map(|node| self.definition(entry, node)).collect();
        if alternatives.len() == nodes.len() {
            self.lint_unreachable(nodes, &alternatives);
        }
        let is_blob =
            |d: &Definition| matches!(&d.action, Action::Cell(rule) if rule.blob.is_some());
        self.follows_blob |= alternatives.iter().any(is_blob);
        Column::new(name, alternatives)
    }
}

/// The definitions of each column of an entry. Those of a `*` are no alternatives: each adds its columns.
fn parts(entry: &Member) -> Vec<&[Node]> {
    match entry.value.one_or_many() {
        nodes @ [_, _, ..] if Role::of(entry) == Role::Star => nodes.chunks(1).collect(),
        nodes => vec![nodes],
    }
}

/// Gives a dynamic topic's bare scalars their receive time.
fn stamp_scalars(columns: &mut Vec<Column>) {
    if !columns.iter().any(|column| column.name.eq_ignore_ascii_case("timestamp")) {
        let condition = Condition::new(Expr::IsScalar, "the message is a bare value");
        let source = Source::Constant(Constant::Now);
        let column_type = ColumnType::parse("timestamp");
        let rule = CellRule {
            source,
            column_type,
            missing: Missing::Null,
            apply: None,
            blob: None,
            refinement: None,
        };
        columns.insert(0, Column::only("timestamp", Action::Cell(rule)).when(condition));
    }
}

/// Whether some column reads the message, and none needs the reading.
fn keeps_empty(columns: &[Column]) -> bool {
    let at = |place: Place, start| match place {
        Place::At(Slot { start: found, .. }) | Place::Whole(found) => found == start,
        Place::Followed(Base::Message | Base::Parent(_)) => start == Start::Message,
        Place::Followed(Base::Record | Base::Lookup(_)) => false,
        Place::Followed(_) | Place::Key | Place::Index | Place::ParentKey(_) => {
            start == Start::Reading
        }
        _ => false,
    };
    let reads = |action: &Action, start| match action {
        Action::Cell(rule) => {
            rule.source.bring().is_some_and(|it| it.paths().any(|path| at(path.place, start)))
        }
        Action::Star(Star::Every { start: found, .. }) => *found == start,
        Action::Star(Star::Listed { paths, .. }) => paths.iter().any(|path| at(path.place, start)),
        _ => false,
    };
    let is_required =
        |action: &Action| matches!(action, Action::Cell(CellRule { missing: Missing::Reject, .. }));
    let mut actions =
        columns.iter().flat_map(|column| &column.alternatives).map(|definition| &definition.action);
    actions.clone().any(|action| reads(action, Start::Message))
        && !actions.any(|action| is_required(action) && reads(action, Start::Reading))
}
