//! Lowers a policy's choice of messages and readings, and its key.

use super::Lowering;
use super::path::hop;
use super::series::class_of;
use crate::code::Code;
use crate::plan::{
    Action, Base, ColumnSet, Constant, Decode, Gate, Hop, Key, Missing, OnConflict, Path, Place,
    Readings, Source, TopicFilter, Walk,
};
use crate::syntax::bring::{self, Anchor};

use crate::syntax::tree::{Data, Node};
use crate::text::{nearest, shorten};
use crate::value::{Class, name};

pub(super) const ATTRIBUTES: &[&str] = &[
    "topic",
    "exclude_topics",
    "payload",
    "decode",
    "split",
    "decimal",
    "on_error",
    "key",
    "on_conflict",
];

impl Lowering<'_, '_> {
    pub(super) fn gate(&mut self, body: &Node) -> Option<Box<Gate>> {
        let [topics, excluded] = ["topic", "exclude_topics"].map(|attribute| {
            let filters = body.get(attribute)?.one_or_many().iter();
            Some(
                filters
                    .filter_map(|node| self.build.topic_filter(node, attribute))
                    .collect::<Vec<TopicFilter>>(),
            )
        });
        if let Some(empty) = body.get("topic")
            && empty.one_or_many().is_empty()
        {
            self.build.fail(
                Code::BadAttribute,
                empty.span,
                "this list has no filter",
                "to take every topic, remove it",
            );
        }
        let decode = body.get("decode");
        if let Some(node) = decode.filter(|node| !node.is_object()) {
            self.build.wrong_type::<()>(
                node,
                "decode",
                "an object",
                "\"decode\": {\"[payload]\": \"base64\"}",
            );
        }
        let decodes = decode.map_or(&[][..], Node::members).iter().filter_map(|member| {
            let wrapping = self.wrapping(&member.value);
            let hops = self.plain_hops(
                &Node { span: member.key_span, data: Data::String(member.key.clone()) },
                "decode",
            )?;
            self.build.program.reads.insert(hops.iter().map(Hop::pattern).collect());
            let (spelling, decoding) = wrapping?;
            Some(Decode { hops, spelling, decoding, text: member.key.clone() })
        });
        let gate = Gate {
            decodes: decodes.collect(),
            topics: topics.unwrap_or_default(),
            excluded: excluded.unwrap_or_default(),
        };
        if gate.decodes.is_empty() && gate.topics.is_empty() && gate.excluded.is_empty() {
            return None;
        }
        Some(Box::new(gate))
    }

    /// The paths of a chain that start at the message, and need no reading.
    fn message_paths<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
    ) -> Option<Vec<bring::Path<'n>>> {
        let text = self.build.text(node, attribute, "\"[key]\"")?.trim();
        let paths = match bring::chain(text) {
            Ok(("", paths)) => paths,
            Err(nom::Err::Failure(error)) => {
                return self.build.error_inside(node, Code::BadBring, error);
            }
            _ => {
                return self.build.error(
                    Code::BadBring,
                    node.span,
                    format!("`{attribute}` takes a path"),
                    "put each key in brackets: [body][data]",
                );
            }
        };
        let needs_reading = |path: &&bring::Path<'_>| {
            !matches!(path.anchor, None | Some(Anchor::Root))
                || path
                    .steps
                    .iter()
                    .any(|&(_, step)| matches!(hop(step), Hop::ReadingKey | Hop::ReadingIndex))
        };
        if let Some(path) = paths.iter().find(needs_reading) {
            let message = format!("`{attribute}` takes a path of keys from the top");
            return self.build.error(
                Code::BadBring,
                self.build.span_inside(node, path.text),
                message,
                "leave out what starts with @",
            );
        }
        if paths.iter().any(|path| path.steps.len() > crate::limits::DEPTH) {
            return self.build.error(
                Code::BadBring,
                node.span,
                "this path has more than 128 steps",
                "no message is that deep",
            );
        }
        Some(paths)
    }

    /// One path that leads to one value.
    pub(super) fn plain_hops(&mut self, node: &Node, attribute: &str) -> Option<Vec<Hop>> {
        let paths = self.message_paths(node, attribute)?;
        let hops: Vec<_> = paths[0].steps.iter().map(|&(_, step)| hop(step)).collect();
        if paths.len() > 1 || hops.iter().any(Hop::is_walk) {
            let message = format!("`{attribute}` takes the path of one value");
            return self.build.error(
                Code::BadBring,
                node.span,
                message,
                "leave out `:`, `[*]` and `[]`",
            );
        }
        Some(hops)
    }

    pub(super) fn walked_readings(&mut self, node: &Node) -> Option<Readings> {
        self.not_portable(node.span, "`readings` as a path");
        // With errors too, columns are to be lowered as those of readings.
        self.readings = Some(Vec::new());
        let walk = |path: &bring::Path<'_>| {
            let mut hops: Vec<_> = path.steps.iter().map(|&(_, step)| hop(step)).collect();
            if hops.last().is_some_and(|last| !last.is_walk()) {
                hops.push(Hop::Each);
            }
            let keys =
                hops.iter().take_while(|hop| !hop.is_walk()).map(Hop::pattern).collect::<Vec<_>>();
            let text: String = path.steps[..keys.len().min(path.steps.len())]
                .iter()
                .map(|(text, _)| *text)
                .collect();
            Walk {
                head: Path::new(Place::Followed(Base::Message), text, keys),
                hops,
                text: path.text.to_owned(),
            }
        };
        let walks: Vec<_> = self.message_paths(node, "readings")?.iter().map(walk).collect();
        self.readings = Some(walks[0].head.keys.clone());
        self.reading_patterns =
            walks.iter().map(|walk| walk.hops.iter().map(Hop::pattern).collect()).collect();
        Some(Readings::Walks(walks))
    }

    pub(super) fn key(&mut self, body: &Node, sets: &[ColumnSet]) -> Option<Key> {
        let on_conflict = self.build.choice(body, "on_conflict", &OnConflict::ALL);
        let Some(node) = body.get("key") else {
            let span = body.get("on_conflict")?.span;
            return self.build.error(
                Code::BadAttribute,
                span,
                "`on_conflict` needs a `key`",
                "name the columns that identify a row: \"key\": [\"device\", \"ts\"]",
            );
        };
        if node.one_or_many().is_empty() {
            return self.build.error(
                Code::BadAttribute,
                node.span,
                "this key has no column",
                "name some, or remove it",
            );
        }
        let mut columns = Vec::new();
        for item in node.one_or_many() {
            let Some(name) = self.key_column(item, sets) else { continue };
            if columns.contains(&name) {
                self.build.fail(
                    Code::BadAttribute,
                    item.span,
                    "the key has this column twice",
                    "remove one",
                );
            }
            columns.push(name);
        }
        let has_clock = |set: &ColumnSet| {
            set.columns
                .iter()
                .any(|column| column.is_stored() && class_of(column) == Some(Class::Timestamp))
        };
        if let Some(node) = body
            .get("on_conflict")
            .filter(|_| on_conflict == OnConflict::Newest && !sets.iter().all(has_clock))
        {
            let message =
                "only a timestamp column tells which row is the newest, and the policy has none";
            self.build.fail(
                Code::BadAttribute,
                node.span,
                message,
                "add one, or write \"replace\"",
            );
        }
        Some(Key { columns, on_conflict })
    }

    fn key_column(&mut self, item: &Node, sets: &[ColumnSet]) -> Option<String> {
        let written = self.build.text(item, "key", "\"key\": [\"device\", \"ts\"]")?;
        let is_declared = |action: &Action| !matches!(action, Action::Nothing | Action::Star(_));
        let declared = || {
            sets.iter().flat_map(|set| &set.columns).filter(|column| {
                column
                    .alternatives
                    .iter()
                    .all(|definition| is_declared(&definition.action) && definition.is_stored)
            })
        };
        let wanted = name::lowered(written);
        let mut same = declared().filter(|column| column.name.to_lowercase() == wanted).peekable();
        let Some(name) = same.peek().map(|column| column.name.clone()) else {
            let mut all = sets.iter().flat_map(|set| &set.columns);
            let is_unstored =
                all.any(|column| !column.is_stored() && column.name.to_lowercase() == wanted);
            let kind = if is_unstored { "stored" } else { "declared" };
            let help = match nearest(written, declared().take(1000).map(|column| &column.name)) {
                _ if is_unstored => {
                    "a key is kept in the table: remove the column's \"store\"".to_owned()
                }
                Some(other) => format!("did you mean `{other}`?"),
                None => "give it an entry of its own in \"schema\"".to_owned(),
            };
            return self.build.error(
                Code::BadAttribute,
                item.span,
                format!("no {kind} column is named `{}`", shorten(written)),
                help,
            );
        };
        let uses_now = |action: &Action| {
            let Action::Cell(rule) = action else { return false };
            match (&rule.source, &rule.missing) {
                (Source::Constant(Constant::Now), _) | (_, Missing::Default(Constant::Now)) => true,
                (Source::Bring { bring, .. }, _) => bring.text.trim() == "@received",
                (Source::Computed(formula), _) => {
                    formula.summary.paths().any(|path| path.place == Place::Received)
                }
                _ => false,
            }
        };
        if same
            .flat_map(|column| &column.alternatives)
            .any(|definition| uses_now(&definition.action))
        {
            let message = format!("the key column `{}` uses the receive time", shorten(&name));
            self.build.warn(Code::UnstableKey, item.span, message, "a message that is sent again then gets another key: take the time from the message");
        }
        Some(name)
    }
}
