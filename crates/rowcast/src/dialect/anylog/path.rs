//! Gives each path of a policy its place.

use super::Lowering;
use crate::code::Code;
use crate::dialect::attribute::one_of;
use crate::plan::{Base, Bring, Hop, Path, Place, Readings, Slot, Start, Term};
use crate::syntax::bring::{self, Anchor, Step, bracketed};
use crate::syntax::tree::{Member, Node};
use crate::text::shorten;

/// A path takes as much memory as a definition of this length.
const PATH_BYTES: usize = crate::limits::DEFINITION_BYTES;

/// Where a path starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Message,
    Reading,
    /// The message, or where the path is absent there, the reading.
    Either,
}

impl Origin {
    pub fn base(self) -> Base {
        match self {
            Origin::Message => Base::Message,
            Origin::Reading => Base::Reading,
            Origin::Either => Base::Either,
        }
    }
}

/// A key, and whether it may also index a list.
type Key<'k> = (&'k str, bool);

pub(super) fn hop(step: Step<'_>) -> Hop {
    match step {
        Step::Key(key) => Hop::Key(key.to_owned(), None),
        Step::Digits(key) | Step::Back(key) => Hop::Key(key.to_owned(), key.parse().ok()),
        Step::ReadingKey => Hop::ReadingKey,
        Step::ReadingIndex => Hop::ReadingIndex,
        Step::Every => Hop::Every,
        Step::Each => Hop::Each,
    }
}

/// A level or a range of levels of the topic.
fn topic_levels(step: Step<'_>) -> Option<Place> {
    let (Step::Key(text) | Step::Digits(text) | Step::Back(text)) = step else { return None };
    let end = |text: &str| {
        if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) }
    };
    Some(match text.split_once(':') {
        Some((from, to)) => Place::TopicLevels(end(from)?.unwrap_or(0), end(to)?),
        None => text.parse().ok().map(|level: i32| {
            Place::TopicLevels(level, level.checked_add(1).filter(|&next| next != 0))
        })?,
    })
}

/// The steps that a selector can take, up to the first that it cannot.
fn leading_keys<'k>(steps: &[(&str, Step<'k>)]) -> Vec<Key<'k>> {
    let key = |(_, step): &(&str, Step<'k>)| match *step {
        Step::Key(key) => Some((key, false)),
        Step::Digits(key) => Some((key, true)),
        _ => None,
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
    text.trim_start().starts_with('[')
        || bring::is_anchored(text.trim_start())
        || bring::after_keyword(text).is_some()
}

impl Lowering<'_, '_> {
    pub(super) fn readings_at(&mut self, keys: &[Key<'_>]) -> Readings {
        let place = Place::At(self.slot(Start::Message, keys));
        self.readings = Some(owned(keys));
        let text: String = keys.iter().map(|(key, _)| bracketed(key)).collect();
        self.reading_patterns = vec![[owned(keys), vec![Hop::Each.pattern()]].concat()];
        Readings::At(Path::new(place, text, owned(keys)))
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
            let keys = leading_keys(&path.steps);
            let &(_, next) = path.steps.get(keys.len())?;
            (path.anchor.is_none() && hop(next).is_walk()).then_some(keys)
        })?;
        if keys.is_empty() {
            return None;
        }
        Some(self.readings_at(&keys))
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

    pub(super) fn note_read(&mut self, patterns: &[String], base: Base) {
        let is_walk = |step: &str| [Hop::EACH, Hop::EVERY].contains(&step);
        if base == Base::Record {
            return;
        }
        match patterns.first().filter(|key| !is_walk(key)) {
            Some(key) => _ = self.needs.keys.insert(key.to_lowercase()),
            None => self.needs.takes_any = true,
        }
        let mut starts: Vec<&[String]> = Vec::new();
        if matches!(base, Base::Message | Base::Either) || self.reading_patterns.is_empty() {
            starts.push(&[]);
        }
        if base != Base::Message {
            for reading in &self.reading_patterns {
                let levels = if let Base::Parent(levels) = base { levels } else { 0 };
                let walks = reading.iter().enumerate().rev().filter(|(_, step)| is_walk(step));
                let end = walks.map(|(place, _)| place + 1).nth(levels).unwrap_or(0);
                starts.push(if levels > 0 { &reading[..end] } else { reading });
            }
        }
        self.build.program.reads.extend(starts.into_iter().map(|start| [start, patterns].concat()));
    }

    fn placed(&mut self, text: String, keys: &[Key<'_>], origin: Origin) -> Path {
        let start = self.start(origin);
        self.note_read(&owned(keys), origin.base());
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
        Path::new(place, text, owned(keys))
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
        let is_inline = self.inline().is_some();
        let is_extended = |&(_, step): &(&str, Step<'_>)| {
            matches!(step, Step::Back(_) | Step::ReadingKey | Step::ReadingIndex)
        };
        if path.anchor.is_some() || path.steps.iter().any(is_extended) {
            self.not_portable(self.build.span_inside(node, path.text), "this path");
        }
        let is_up = |(text, _): &&(&str, Step<'_>)| {
            path.anchor == Some(Anchor::Parent) && *text == "[@parent]"
        };
        let ups = path.steps.iter().take_while(is_up).count();
        let path = &bring::Path { steps: path.steps[ups..].to_vec(), ..*path };
        if let (Some(Anchor::Parent), [("[@parent_key]", _)]) = (path.anchor, path.steps.as_slice())
        {
            return Some(Path::new(Place::ParentKey(ups + 2), path.text, Vec::new()));
        }
        let base = match path.anchor {
            None if is_inline && self.readings.is_some() => Base::Message,
            None => origin.base(),
            Some(Anchor::Root) => Base::Message,
            Some(Anchor::Reading) => Base::Reading,
            Some(Anchor::Record) => Base::Record,
            Some(Anchor::Parent) => Base::Parent(ups + 1),
            Some(Anchor::Lookup) => return self.lookup_path(node, path),
            Some(anchor) => return self.outside_message(node, path, anchor),
        };
        let is_walk = |&(_, step): &(&str, Step<'_>)| hop(step).is_walk();
        let Some(place) = path.steps.iter().position(is_walk) else {
            return Some(self.stepped(path.text, &path.steps, base));
        };
        let before = leading_keys(&path.steps);
        let (walk, _) = path.steps[place];
        let after = &path.steps[place + 1..];
        let walks_readings = path.anchor.is_none()
            && before.len() == place
            && self.readings.as_deref().unwrap_or_default() == owned(&before);
        if walks_readings && !after.iter().any(is_walk) && (is_inline || origin == Origin::Either) {
            return Some(self.stepped(path.text, after, Base::Reading));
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

    fn stepped(&mut self, text: &str, steps: &[(&str, Step<'_>)], base: Base) -> Path {
        let keys = leading_keys(steps);
        match base {
            _ if keys.len() < steps.len() => {}
            Base::Message => return self.placed(text.to_owned(), &keys, Origin::Message),
            Base::Reading => return self.placed(text.to_owned(), &keys, Origin::Reading),
            Base::Either => return self.placed(text.to_owned(), &keys, Origin::Either),
            Base::Parent(_) | Base::Record | Base::Lookup(_) => {}
        }
        let hops: Vec<_> = steps.iter().map(|&(_, step)| hop(step)).collect();
        self.needs_walk |=
            hops.iter().any(|hop| matches!(hop, Hop::ReadingKey | Hop::ReadingIndex));
        let keys: Vec<_> = hops.iter().map(Hop::pattern).collect();
        self.note_read(&keys, base);
        let base =
            if self.readings.is_none() && base != Base::Record { Base::Message } else { base };
        Path { hops, ..Path::new(Place::Followed(base), text, keys) }
    }

    /// A path to what the message itself does not hold as a value.
    fn outside_message(
        &mut self,
        node: &Node,
        path: &bring::Path<'_>,
        anchor: Anchor,
    ) -> Option<Path> {
        self.needs_walk |= anchor == Anchor::Index;
        let place = match (anchor, path.steps.as_slice()) {
            (Anchor::Topic, []) => Some(Place::Topic),
            (Anchor::Topic, &[(_, step)]) => topic_levels(step),
            (Anchor::Key, []) => Some(Place::Key),
            (Anchor::Index, []) => Some(Place::Index),
            (Anchor::ParentKey, []) => Some(Place::ParentKey(1)),
            (Anchor::Received, []) => Some(Place::Received),
            (Anchor::Format, []) => Some(Place::Format),
            (Anchor::Format, [("[unit]", _)]) => Some(Place::FormatUnit),
            _ => None,
        };
        if let Some(place) = place {
            return Some(Path::new(place, path.text, Vec::new()));
        }

        let help = match anchor {
            Anchor::Topic => {
                "a topic takes one level or range: @topic[1], @topic[-1] or @topic[1:-1]"
            }
            Anchor::Named => {
                "write it out: `paths`, `readings` and the list of a `*` take no @path"
            }
            _ => "it is one value; to join a key to it, put a space between them",
        };
        self.build.error(
            Code::BadBring,
            self.build.span_inside(node, path.text),
            match anchor {
                Anchor::Named => "a named path cannot stand here",
                _ => "this path has a step that finds nothing",
            },
            help,
        )
    }

    pub(super) fn chain(
        &mut self,
        node: &Node,
        paths: &[bring::Path<'_>],
        origin: Origin,
    ) -> Option<Term> {
        if !self.build.count_text(paths.iter().map(|path| PATH_BYTES + path.text.len()).sum()) {
            return None;
        }
        let lower = |path: &bring::Path<'_>| match path.anchor {
            Some(Anchor::Named) => self.named_paths(node, path, origin),
            _ => Some(vec![self.path(node, path, origin)?]),
        };
        let paths = super::all(paths.iter().map(lower))?.concat();
        self.paths.extend(paths.iter().cloned());
        Some(Term::Chain(paths))
    }

    /// Those that `@path[value]` stands for, each with any further steps.
    fn named_paths(
        &mut self,
        node: &Node,
        used: &bring::Path<'_>,
        origin: Origin,
    ) -> Option<Vec<Path>> {
        const EXAMPLE: &str = r#""paths": {"value": "[value]:[v]"}"#;
        let all = self.instance.declared.body.get("paths").map_or(&[][..], Node::members);
        let name = if let Some((_, Step::Key(name))) = used.steps.first() { name } else { "" };
        let Some(Member { value: definition, .. }) = all.iter().find(|member| member.key == name)
        else {
            let help = match all {
                [] => format!("declare it first: {EXAMPLE}"),
                _ => one_of(name, all.iter().take(1000).map(|member| member.key.as_str())),
            };
            let message = format!("the policy has no path named `{}`", shorten(name));
            return self.build.error(
                Code::BadBring,
                self.build.span_inside(node, used.text),
                message,
                help,
            );
        };
        let chain = match bring::chain(self.build.text(definition, name, EXAMPLE)?.trim()) {
            Ok(("", chain)) if chain.iter().all(|path| path.anchor != Some(Anchor::Named)) => chain,
            Err(nom::Err::Failure(error)) => {
                return self.build.error_inside(definition, Code::BadBring, error);
            }
            _ => {
                let message =
                    "a name stands for a path of the message, or for several with `:` between them";
                return self.build.error(
                    Code::BadBring,
                    definition.span,
                    message,
                    format!("for example: {EXAMPLE}"),
                );
            }
        };
        let further: String = used.steps[1..].iter().map(|(text, _)| *text).collect();
        let lower = |path: &bring::Path<'_>| {
            self.build.count_text(PATH_BYTES + path.text.len() + further.len()).then_some(())?;
            let whole = bring::Path { steps: [&path.steps, &used.steps[1..]].concat(), ..*path };
            Some(Path {
                text: format!("{}{further}", path.text),
                ..self.path(definition, &whole, origin)?
            })
        };
        super::all(chain.iter().map(lower))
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

    /// A bring joins its terms as text, so in a numeric column a sum or a product is never what it seems.
    pub(super) fn refuse_arithmetic(&mut self, node: &Node) -> Option<()> {
        let terms = node.as_str().and_then(|text| bring::parse(text).ok()).unwrap_or_default();
        let has_path = terms.iter().any(|term| matches!(term, bring::Term::Chain(_)));
        let mut previous = None;
        for term in terms.iter().filter(|_| has_path) {
            let bring::Term::Text(text) = term else {
                previous = Some('0');
                continue;
            };
            for (at, c) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
                let is_sign = matches!(previous.replace(c), None | Some('e' | 'E'));
                if "*/%^×÷".contains(c) || "+-".contains(c) && !is_sign {
                    let span = self.build.span_inside(node, &text[at..at + c.len_utf8()]);
                    let help = "write \"compute\" in place of \"bring\"";
                    return self.build.error(
                        Code::BadBring,
                        span,
                        "a bring joins text, and does not calculate",
                        help,
                    );
                }
            }
        }
        Some(())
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
        let groups = self.groups?;
        let text = node.as_str()?.trim();
        let number = text.strip_prefix("re.group(")?.strip_suffix(')')?.trim().parse().ok();
        Some(match number.filter(|&number| number < groups) {
            Some(n) => Some(Bring::of(Path::new(Place::Group(n), text, Vec::new()))),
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
