//! Gives each path of a policy its place.

use super::Lowering;
use crate::code::Code;
use crate::plan::{Bring, Path, Place, Readings, Slot, Start, Term};
use crate::syntax::bring::{self, Step, bracketed};
use crate::syntax::tree::Node;
use crate::words::shorten;

/// Where a path starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Message,
    Reading,
    /// The message, or where the path is absent there, the reading.
    Either,
}

/// A key, and whether it may also index a list.
type Key<'k> = (&'k str, bool);

/// The keys up to the first `[]` or `[*]`.
fn leading_keys<'k>(steps: &[(&str, Step<'k>)]) -> Vec<Key<'k>> {
    let key = |(_, step): &(&str, Step<'k>)| match *step {
        Step::Key(key) => Some((key, false)),
        Step::Digits(key) => Some((key, true)),
        Step::Every | Step::Each => None,
    };
    steps.iter().map_while(key).collect()
}

fn owned(keys: &[Key<'_>]) -> Vec<String> {
    keys.iter().map(|(key, _)| (*key).to_owned()).collect()
}

/// The text of a bring that has no path.
pub(super) fn constant_text(bring: &Bring) -> Option<String> {
    bring
        .terms
        .iter()
        .map(|term| if let Term::Text(text) = term { Some(text.as_str()) } else { None })
        .collect()
}

/// Whether a `value` is a bring and not a constant.
pub(super) fn is_bring(text: &str) -> bool {
    text.trim_start().starts_with('[') || bring::after_keyword(text).is_some()
}

impl Lowering<'_, '_> {
    pub(super) fn readings_at(&mut self, keys: &[Key<'_>]) -> Readings {
        let place = Place::At(self.slot(Start::Message, keys));
        self.readings = Some(owned(keys));
        let text = keys.iter().map(|(key, _)| bracketed(key)).collect();
        Readings::At(Path { place, text, keys: owned(keys) })
    }

    /// The list that the first `[r][]` of an inline mapping names.
    pub(super) fn inline_readings(&mut self) -> Option<Readings> {
        let body = &self.instance.declared.body;
        let columns =
            body.get("schema")?.members().iter().filter_map(|column| column.value.get("value"));
        let texts =
            columns.chain(body.get("table")).chain(body.get("dbms")).filter_map(Node::as_str);
        let terms = texts
            .filter(|text| is_bring(text))
            .flat_map(|text| bring::parse(text).unwrap_or_default());
        let mut paths = terms
            .flat_map(|term| if let bring::Term::Chain(paths) = term { paths } else { Vec::new() });
        let keys = paths.find_map(|path| {
            Some(leading_keys(&path.steps)).filter(|k| k.len() < path.steps.len())
        })?;
        (!keys.is_empty()).then(|| self.readings_at(&keys))
    }

    /// Where the paths of `origin` start. With no readings, the reading is the message.
    pub(super) fn start(&self, origin: Origin) -> Start {
        if origin == Origin::Reading && self.readings.is_some() {
            Start::Reading
        } else {
            Start::Message
        }
    }

    fn slot(&mut self, start: Start, keys: &[Key<'_>]) -> Slot {
        let selector = if start == Start::Message { &mut self.message } else { &mut self.reading };
        Slot { start, index: selector.add(keys.iter().copied()) }
    }

    pub(super) fn note_read(&mut self, keys: &[Key<'_>], origin: Origin) {
        let in_reading = [self.readings.clone().unwrap_or_default(), owned(keys)].concat();
        let starts = [(Origin::Message, in_reading), (Origin::Reading, owned(keys))];
        self.build.program.reads.extend(
            starts.into_iter().filter(|(unless, _)| origin != *unless).map(|(_, keys)| keys),
        );
    }

    fn placed(&mut self, text: String, keys: &[Key<'_>], origin: Origin) -> Path {
        let start = self.start(origin);
        self.note_read(keys, origin);
        let place = match (origin, keys) {
            (_, []) => Place::Whole(start),
            (Origin::Either, _) if self.readings.is_some() => {
                Place::Either(self.slot(Start::Message, keys), self.slot(Start::Reading, keys))
            }
            (Origin::Reading, [("file_size", _)]) if self.follows_blob => {
                Place::FileSize(self.slot(start, keys))
            }
            _ => Place::At(self.slot(start, keys)),
        };
        Path { place, text, keys: owned(keys) }
    }

    /// The path of one key, whatever it holds.
    pub(super) fn key_path(&mut self, key: &str, origin: Origin) -> Path {
        self.placed(bracketed(key), &[(key, false)], origin)
    }

    /// A path that is written inside `node`.
    pub(super) fn path(
        &mut self,
        node: &Node,
        path: &bring::Path<'_>,
        origin: Origin,
    ) -> Option<Path> {
        let (before, is_inline) = (leading_keys(&path.steps), self.inline().is_some());
        let Some(((walk, _), steps_after)) = path.steps[before.len()..].split_first() else {
            let origin =
                if is_inline && self.readings.is_some() { Origin::Message } else { origin };
            return Some(self.placed(path.text.to_owned(), &before, origin));
        };
        let after = leading_keys(steps_after);
        let walks_readings = self.readings.as_deref().unwrap_or_default() == owned(&before);
        if walks_readings
            && after.len() == steps_after.len()
            && (is_inline || origin == Origin::Either)
        {
            return Some(self.placed(path.text.to_owned(), &after, Origin::Reading));
        }
        let (message, help) = match (is_inline, before.first()) {
            (true, _) => (
                "a topic can take its rows from one list only",
                "give the other list a topic of its own".into(),
            ),
            (false, key) => (
                "a bring gives one value, and cannot walk a list",
                format!(
                    "for a row per element, set \"readings\": \"{}\" and start the path at the \
                     element; a key that is a star goes in quotes",
                    shorten(key.map_or("KEY", |(key, _)| key))
                ),
            ),
        };
        self.build.error(Code::BadBring, self.build.span_inside(node, walk), message, help)
    }

    pub(super) fn chain(
        &mut self,
        node: &Node,
        paths: &[bring::Path<'_>],
        origin: Origin,
    ) -> Option<Term> {
        let paths: Vec<_> = paths.iter().map(|path| self.path(node, path, origin)).collect();
        self.paths.extend(paths.iter().flatten().cloned());
        paths.into_iter().collect::<Option<_>>().map(Term::Chain)
    }

    pub(super) fn bring(&mut self, node: &Node, origin: Origin) -> Option<Bring> {
        let text = self.build.text(node, "bring", "\"bring\": \"[temperature]\"")?;
        let terms = match bring::parse(text) {
            Ok(terms) => terms,
            Err(error) => return self.build.error_inside(node, Code::BadBring, error),
        };
        self.lint_colons(node, &terms);
        let lower = |term: &bring::Term<'_>| match term {
            bring::Term::Text(text) => Some(Term::Text((*text).to_owned())),
            bring::Term::Chain(paths) => self.chain(node, paths, origin),
        };
        let terms: Vec<_> = terms.iter().map(lower).collect();
        Some(Bring::new(
            terms.into_iter().collect::<Option<_>>()?,
            bring::after_keyword(text).unwrap_or(text),
        ))
    }

    pub(super) fn warn_if_constant(&mut self, node: &Node, bring: &Bring) {
        if bring.paths().next().is_none() {
            let help = format!(
                "are brackets missing? To read a key, write \"[{}]\"",
                shorten(&bring.text)
            );
            self.build.warn(
                Code::ConstantBring,
                node.span,
                "this bring has no path, so it is a constant",
                help,
            );
        }
    }

    /// In a transform, what `re.group(N)` brings. `None` for any other text.
    pub(super) fn group(&mut self, node: &Node) -> Option<Option<Bring>> {
        let (groups, text) = (self.groups?, node.as_str()?.trim());
        let number = text.strip_prefix("re.group(")?.strip_suffix(')')?.trim().parse().ok();
        Some(match number.filter(|&number| number < groups) {
            Some(n) => Some(Bring::of(Path {
                place: Place::Group(n),
                text: text.to_owned(),
                keys: Vec::new(),
            })),
            None => {
                let help = "groups are the parentheses of `re_match`, numbered from 1";
                self.build.error(
                    Code::BadAttribute,
                    node.span,
                    "the pattern has no such group",
                    help,
                )
            }
        })
    }
}
