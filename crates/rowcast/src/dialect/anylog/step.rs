//! Lowers `apply`.

use regex::{Regex, RegexBuilder};

use super::Lowering;
use crate::code::Code;
use crate::limits;
use crate::plan::{Literal, Step};
use crate::syntax::Span;
use crate::syntax::tree::{Data, Node};
use crate::text::{nearest, shorten};
use crate::value::Raw;
use crate::value::arithmetic::Number;
use crate::value::unpack::{ByteOrder, ByteSpelling, NumberKind, Unpack};

const SMALL_PATTERN: usize = 8 << 10;
/// A pattern is compiled forward and backward, and has a cache.
const PATTERN_PARTS: usize = 3;

pub(super) const PLAIN_STEPS: [&str; 10] = [
    "epoch_to_datetime",
    "json_dump",
    "base64decoding",
    "opencv",
    "round",
    "truncate",
    "long",
    "lower",
    "upper",
    "trim",
];
/// Each step that is an object, with a value for an example.
pub(super) const OBJECT_STEPS: [(&str, &str); 11] = [
    ("scale", "0.1"),
    ("divide", "1.8"),
    ("offset", "-40"),
    ("round", "2"),
    ("bit", "2"),
    ("signed", "16"),
    ("map", "{\"ON\": true}"),
    ("json", "\"[key]\""),
    ("regex", "\"^(.+)s$\""),
    ("radix", "16"),
    ("unpack", "\"int16\", \"from\": \"hex\""),
];

/// Each with its width in bytes.
const PACKED_TYPES: [(&str, (NumberKind, usize)); 12] = [
    ("int8", (NumberKind::Signed, 1)),
    ("int16", (NumberKind::Signed, 2)),
    ("int24", (NumberKind::Signed, 3)),
    ("int32", (NumberKind::Signed, 4)),
    ("int64", (NumberKind::Signed, 8)),
    ("uint8", (NumberKind::Unsigned, 1)),
    ("uint16", (NumberKind::Unsigned, 2)),
    ("uint24", (NumberKind::Unsigned, 3)),
    ("uint32", (NumberKind::Unsigned, 4)),
    ("uint64", (NumberKind::Unsigned, 8)),
    ("float32", (NumberKind::Float, 4)),
    ("float64", (NumberKind::Float, 8)),
];
const BYTE_ORDERS: [(&str, ByteOrder); 4] = [
    ("big", ByteOrder::Abcd),
    ("little", ByteOrder::Dcba),
    ("word-swap", ByteOrder::Cdab),
    ("byte-swap", ByteOrder::Badc),
];

fn is_step(key: &str) -> bool {
    let mut names =
        PLAIN_STEPS.into_iter().chain(OBJECT_STEPS.map(|(name, _)| name)).chain(["else"]);
    names.any(|name| name.eq_ignore_ascii_case(key))
}

impl Lowering<'_, '_> {
    pub(super) fn steps(&mut self, nodes: &[Node]) -> Vec<Step> {
        self.build.definitions += nodes.len();
        nodes.iter().filter_map(|node| self.step(node)).collect()
    }

    /// A step that stands beside `bring` would leave every value as it came.
    pub(super) fn refuse_bare_steps(&mut self, definition: &Node) {
        for member in definition.members().iter().filter(|member| is_step(&member.key)) {
            let name = member.key.to_lowercase();
            let step = match OBJECT_STEPS.iter().any(|(known, _)| *known == name) {
                _ if name == "else" => "{\"map\": {…}, \"else\": …}".to_owned(),
                _ if matches!(member.value.data, Data::Null) => continue,
                true => format!("{{\"{name}\": {}}}", shorten(&member.value.compact())),
                false => format!("\"{name}\""),
            };
            let message = format!("`{name}` is a step, and does nothing outside `apply`");
            let help =
                format!("write \"apply\": {step}; several steps go in a list, in their order");
            self.build.fail(Code::BadAttribute, member.key_span, message, help);
        }
    }

    /// Likewise for what only a column heeds.
    pub(super) fn refuse_column_attributes(&mut self, policy: &Node) {
        for name in ["apply", "scale", "divide", "offset", "null_if", "timezone", "ambiguous"] {
            if let Some(member) = policy.get(name).and(policy.member(name)) {
                let message = format!("`{name}` does nothing on a policy");
                let place =
                    if is_step(name) { "the \"apply\" of each column" } else { "each column" };
                let help = format!("move it into {place} that it is for");
                self.build.fail(Code::BadAttribute, member.key_span, message, help);
            }
        }
    }

    fn step(&mut self, node: &Node) -> Option<Step> {
        if node.is_object() {
            self.not_portable(node.span, "this step");
            return self.step_with_value(node);
        }
        let word = node.as_str().or_else(|| {
            self.build.wrong_type(
                node,
                "apply",
                "a name, an object, or a list of them",
                "\"apply\": [\"trim\", {\"scale\": 0.1}]",
            )
        })?;
        let step = match word {
            "epoch_to_datetime" => return Some(Step::EpochToDatetime),
            "json_dump" => return Some(Step::JsonDump),
            "opencv" => {
                let help = "add \"blob\": true, and make this the last step";
                return self.build.error(
                    Code::BadAttribute,
                    node.span,
                    "`opencv` makes a file, and this is no blob's last step",
                    help,
                );
            }
            "base64decoding" => Step::Base64,
            "round" => Step::Round(0),
            "long" => Step::Long,
            "truncate" => Step::Truncate,
            "lower" => Step::Lower,
            "upper" => Step::Upper,
            "trim" => Step::Trim,
            _ => return self.unknown_step(word, node.span),
        };
        self.not_portable(node.span, "this step");
        Some(step)
    }

    fn unknown_step(&mut self, name: &str, span: Span) -> Option<Step> {
        let names = PLAIN_STEPS.into_iter().chain(OBJECT_STEPS.map(|(name, _)| name));
        let typo = nearest(name, names).map(|near| {
            (
                near,
                OBJECT_STEPS
                    .iter()
                    .find(|(step, _)| *step == near && (near != "round" || name == near)),
            )
        });
        let (code, help) = match typo {
            Some((near, None)) if near == name => {
                (Code::BadAttribute, format!("it takes no value: write \"{near}\" alone"))
            }
            Some((near, Some((_, value)))) if near == name => {
                (Code::BadAttribute, format!("it takes a value: {{\"{near}\": {value}}}"))
            }
            Some((near, Some((_, value)))) => {
                (Code::UnknownApply, format!("did you mean `{{\"{near}\": {value}}}`?"))
            }
            Some((near, None)) => (Code::UnknownApply, format!("did you mean `{near}`?")),
            None => {
                let objects = OBJECT_STEPS.map(|(name, _)| name).join(", ");
                (
                    Code::UnknownApply,
                    format!(
                        "the functions are {}; and as objects, {objects}",
                        PLAIN_STEPS.join(", ")
                    ),
                )
            }
        };
        let what = if code == Code::UnknownApply {
            "unknown function"
        } else {
            "this is not how to write"
        };
        self.build.error(code, span, format!("{what} `{}`", shorten(name)), help)
    }

    fn unpack(&mut self, node: &Node, number: &Node) -> Option<Step> {
        let known = ["unpack", "from", "at", "order"];
        let build = &mut *self.build;
        for member in node.members().iter().filter(|member| !known.contains(&&*member.key)) {
            let message = format!("`unpack` has no `{}`", shorten(&member.key));
            let help =
                "beside it stand from, at and order; a further step goes after it, in a list";
            build.fail(Code::BadAttribute, member.key_span, message, help);
        }
        let packed_type = build.word(number, "unpack", &PACKED_TYPES);
        let order = build.choice(node, "order", &BYTE_ORDERS);
        let at = build.count(node, "at", 0).unwrap_or(0) as usize;
        let from = build.required(node, "from", "\"hex\", or base64, bytes or registers")?;
        let from = build.word(from, "from", &ByteSpelling::NAMED)?;
        let (kind, width) = packed_type?;
        if width == 3 && matches!(order, ByteOrder::Cdab | ByteOrder::Badc) {
            let message = "three bytes make no whole words to swap";
            return build.error(Code::BadAttribute, number.span, message, "use big or little");
        }
        Some(Step::Unpack(Unpack { kind, width, from, at, order }))
    }

    fn step_with_value(&mut self, node: &Node) -> Option<Step> {
        if let Some(number) = node.get("unpack") {
            return self.unpack(node, number);
        }
        let mut members = node
            .members()
            .iter()
            .filter(|member| member.key != "else" || node.member("map").is_none());
        let (Some(member), None) = (members.next(), members.next()) else {
            let help = "for several, write a list: [{\"scale\": 0.1}, {\"offset\": -40}]";
            return self.build.error(
                Code::BadAttribute,
                node.span,
                "a step is an object with one key",
                help,
            );
        };
        let name = member.key.as_str();
        let value = &member.value;
        let Some((_, example)) = OBJECT_STEPS.iter().find(|(known, _)| *known == name) else {
            return self.unknown_step(name, member.key_span);
        };
        if self.build.unbound_in(value) {
            return None;
        }
        let number = value.as_text().and_then(|text| Number::of(Raw::Text(text)).ok());
        let whole = value.as_text().and_then(|text| text.parse::<i16>().ok());
        let (step, wanted) = match name {
            "scale" => (number.map(Step::Scale), "a number"),
            "divide" => (
                number.filter(|number| !number.is_zero()).map(Step::Divide),
                "a number other than 0",
            ),
            "offset" => (number.map(Step::Offset), "a number"),
            "round" => (
                whole.filter(|n| (-400..=400).contains(n)).map(|n| Step::Round(n.into())),
                "a number of decimals",
            ),
            "bit" => (
                whole.filter(|n| (0..64).contains(n)).map(|n| Step::Bit(n as u32)),
                "a place from 0 to 63",
            ),
            "signed" => (
                whole.filter(|n| [8, 16, 32, 64].contains(n)).map(|n| Step::Signed(n as u32)),
                "8, 16, 32 or 64",
            ),
            "radix" => (
                whole.filter(|n| [2, 8, 16].contains(n)).map(|n| Step::Radix(n as u32)),
                "2, 8 or 16",
            ),
            "unpack" => (None, "the type of a number"),
            "map" if value.is_object() => {
                self.build.definitions += value.members().len() / 8;
                let entries = value
                    .members()
                    .iter()
                    .map(|entry| (entry.key.clone(), literal(&entry.value)))
                    .collect();
                return Some(Step::Map(
                    entries,
                    node.member("else").map(|member| literal(&member.value)),
                ));
            }
            "map" => (None, "an object"),
            "json" => return self.plain_hops(value, "json").map(Step::Json),
            _ => {
                let pattern = self.build.text(value, name, example)?;
                return self.pattern(pattern, value.span, Code::BadAttribute).map(Step::Regex);
            }
        };
        step.or_else(|| {
            self.build.error(
                Code::BadAttribute,
                value.span,
                format!("`{name}` takes {wanted}"),
                format!("for example: {{\"{name}\": {example}}}"),
            )
        })
    }

    pub(super) fn pattern(&mut self, text: &str, span: Span, code: Code) -> Option<Regex> {
        if let Some(known) = self.build.patterns.get(text) {
            return Some(known.clone());
        }
        // The crate tells a pattern's size only by refusing it, so the limit is raised in steps.
        let mut size = SMALL_PATTERN;
        let compiled = loop {
            if self.build.pattern_bytes + PATTERN_PARTS * size > limits::PATTERN_BYTES {
                self.build.pattern_bytes = limits::PATTERN_BYTES;
                let help =
                    "use fewer or simpler ones; [0-9] and [a-z] take far less than \\d and \\w";
                return self.build.error(
                    code,
                    span,
                    "the patterns take more than 64 MiB in all",
                    help,
                );
            }
            match RegexBuilder::new(text).size_limit(size).build() {
                Err(regex::Error::CompiledTooBig(_)) => size *= 4,
                other => break other,
            }
        };
        self.build.pattern_bytes += PATTERN_PARTS * size;
        let pattern = match compiled {
            Ok(pattern) => pattern,
            Err(error) => {
                let reason = error.to_string();
                let reason = shorten(reason.rsplit("error: ").next().unwrap_or_default());
                let help = "patterns are those of Rust's regex crate, which has no look-around or back-references";
                return self.build.error(code, span, format!("this is no pattern: {reason}"), help);
            }
        };
        self.build.patterns.insert(text.to_owned(), pattern.clone());
        Some(pattern)
    }
}

pub(super) fn literal(node: &Node) -> Literal {
    match &node.data {
        Data::Null => Literal::Null,
        Data::Bool(flag) => Literal::Bool(*flag),
        Data::Number(text) => Literal::Number(text.clone()),
        Data::String(text) => Literal::Text(text.clone()),
        Data::List(_) | Data::Object(_) | Data::Unbound(_) => Literal::Text(node.compact()),
    }
}
