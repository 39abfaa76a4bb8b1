//! Reads attributes of the usual kinds, and reports those that are not.

use super::build::Build;
use crate::code::Code;
use crate::plan::TopicFilter;
use crate::syntax::tree::{Data, Node};
use crate::text::{nearest, shorten};

pub(super) fn one_of<'w>(written: &str, words: impl Iterator<Item = &'w str> + Clone) -> String {
    match nearest(written, words.clone()) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("write one of {}", words.collect::<Vec<_>>().join(", ")),
    }
}

impl Build<'_> {
    pub(super) fn topic_filter(&mut self, node: &Node, attribute: &str) -> Option<TopicFilter> {
        let written = self.text(node, attribute, "plant/+/data/#")?;
        TopicFilter::parse(written).or_else(|| {
            let message = format!("`{}` is not a topic filter", shorten(written));
            let help =
                "`+` stands for one whole level, and `#` for all that follow: plant/+/data/#";
            self.error(Code::BadAttribute, node.span, message, help)
        })
    }

    /// What a word stands for.
    pub(super) fn word<T: Copy>(
        &mut self,
        node: &Node,
        attribute: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let text = self.text(node, attribute, &format!("\"{attribute}\": \"{}\"", choices[0].0))?;
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, choice)| *choice).or_else(|| {
            let message = format!("`{attribute}` cannot be `{}`", shorten(text));
            self.error(
                Code::BadAttribute,
                node.span,
                message,
                one_of(text, choices.iter().map(|(word, _)| *word)),
            )
        })
    }

    /// What an attribute's word stands for; the first choice where it is absent.
    pub(super) fn choice<T: Copy>(
        &mut self,
        object: &Node,
        attribute: &str,
        choices: &[(&str, T)],
    ) -> T {
        object
            .get(attribute)
            .and_then(|node| self.word(node, attribute, choices))
            .unwrap_or(choices[0].1)
    }

    /// An attribute that is a whole number of at least `least`.
    pub(super) fn count(&mut self, object: &Node, attribute: &str, least: u64) -> Option<u64> {
        let node = object.get(attribute)?;
        if let Some(text) = node.as_text()
            && let Ok(count) = text.trim().parse()
            && count >= least
        {
            return Some(count);
        }

        let message = format!("`{attribute}` must be a whole number, at least {least}");
        self.error(
            Code::BadAttribute,
            node.span,
            message,
            format!("for example: \"{attribute}\":  60"),
        )
    }

    /// An attribute that is an object with these attributes.
    pub(super) fn object<'n>(
        &mut self,
        parent: &'n Node,
        attribute: &str,
        known: &[&str],
    ) -> Option<&'n Node> {
        self.as_object(parent.get(attribute)?, attribute, known)
    }

    pub(super) fn as_object<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
        known: &[&str],
    ) -> Option<&'n Node> {
        if !node.is_object() {
            let example = format!("{{\"{}\": …}}", known.join("\": …, \""));
            return self.wrong_type(node, attribute, "an object", &example);
        }
        self.check_attributes(node, known);
        Some(node)
    }

    /// The same for an object in which an attribute without effect would leave wrong rows.
    pub(super) fn strict_object<'n>(
        &mut self,
        node: &'n Node,
        attribute: &str,
        known: &[&str],
    ) -> Option<&'n Node> {
        for member in node
            .members()
            .iter()
            .filter(|it| it.key != "description" && !known.contains(&it.key.as_str()))
        {
            let message =
                format!("`{}` has no attribute `{}`", shorten(attribute), shorten(&member.key));
            self.fail(
                Code::BadAttribute,
                member.key_span,
                message,
                one_of(&member.key, known.iter().copied()),
            );
        }
        self.as_object(node, attribute, known)
    }

    pub(super) fn list<'n>(&mut self, parent: &'n Node, attribute: &str) -> &'n [Node] {
        match parent.get(attribute) {
            Some(Node { data: Data::List(items), .. }) => items,
            Some(node) => self
                .wrong_type(node, attribute, "a list", &format!("\"{attribute}\": [{{…}}, {{…}}]"))
                .unwrap_or_default(),
            None => &[],
        }
    }

    pub(super) fn required<'n>(
        &mut self,
        object: &'n Node,
        attribute: &str,
        example: &str,
    ) -> Option<&'n Node> {
        object.get(attribute).or_else(|| {
            let help = format!("add it: \"{attribute}\": {example}");
            self.error(
                Code::BadAttribute,
                object.opening(),
                format!("this has no `{attribute}`"),
                help,
            )
        })
    }

    /// An attribute that is a path below the destination. It ends in `/`, unless it is empty.
    pub(super) fn sub_path(&mut self, object: &Node, attribute: &str) -> Option<String> {
        let node = object.get(attribute)?;
        let levels = self
            .text(node, attribute, "\"plant/raw\"")?
            .split('/')
            .filter(|level| !matches!(*level, "" | "."));
        let is_unsafe = |level: &str| {
            level == ".."
                || level.len() > 200
                || level.contains(|c: char| c == '\\' || c.is_control())
        };
        if levels.clone().any(is_unsafe) {
            let message = format!("`{attribute}` must be a path that stays below the destination");
            return self.error(
                Code::BadAttribute,
                node.span,
                message,
                "join short names with /, and leave out `..` and backslashes",
            );
        }
        Some(levels.flat_map(|level| [level, "/"]).collect())
    }
}
