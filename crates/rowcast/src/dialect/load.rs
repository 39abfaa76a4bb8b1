//! Reads the texts of a compilation into policies and subscriptions.

use std::sync::Arc;

use super::build::Build;
use super::deployment;
use super::inline::{Inline, Subscription, Target};
use crate::code::Code;
use crate::diagnostic::SourceFile;
use crate::limits;
use crate::syntax::relaxed::Reader;
use crate::syntax::tree::{Data, Member, Node, Unbound};
use crate::syntax::{Cast, Span, Text, finish, token};
use crate::text::{nearest, shorten};
use crate::value::{self, Raw, Value, name};

#[derive(Clone)]
pub(super) enum Kind {
    Mapping,
    Transform,
    Inline(Inline),
    EdgeCommons,
    Signal,
}

/// A policy as it is written.
#[derive(Clone)]
pub(crate) struct Declared {
    pub(super) kind: Kind,
    /// Empty where it has none, which is an error.
    pub id: String,
    /// The word that says which kind it is.
    pub(super) head: Span,
    pub(super) body: Node,
    pub(super) in_script: bool,
    /// Its script has subscriptions, which say whether it runs.
    pub(super) is_by_subscription: bool,
}

impl Declared {
    /// The policy as indented JSON, with its id.
    pub fn to_json(&self) -> String {
        let member = |key: &str, value| Member { key: key.to_owned(), key_span: self.head, value };
        let node = |data| Node { span: self.head, data };
        let id = member("id", node(Data::String(self.id.clone())));
        let others = self.body.members().iter().filter(|member| member.key != "id").cloned();
        let body = node(Data::Object([id].into_iter().chain(others).collect()));
        let word = match self.kind {
            Kind::EdgeCommons => return body.pretty(),
            Kind::Signal => "signal",
            Kind::Transform => "transform",
            Kind::Mapping | Kind::Inline(_) => "mapping",
        };
        node(Data::Object(vec![member(word, body)])).pretty()
    }
}

#[derive(Default)]
pub(crate) struct Loaded {
    pub policies: Vec<Declared>,
    pub(super) subscriptions: Vec<Subscription>,
}

impl Loaded {
    /// Adds what one text declares. Its content says whether it is JSON or a script.
    pub fn read(&mut self, build: &mut Build<'_>, name: &str, bytes: &[u8]) {
        let Some((file, source)) = build.add_file(name, bytes) else { return };
        if token::skip_blank(&source.text).starts_with(['{', '[']) {
            self.read_json(build, Text { file, whole: &source.text });
        } else {
            deployment::read(build, self, file, &source);
        }
    }

    /// Whether the texts declare a policy with this id, or subscribe to one.
    pub fn names(&self, id: &str) -> bool {
        let is_target = |subscription: &Subscription| match &subscription.target {
            Target::Named(ids) => ids.iter().any(|named| named.as_text() == Some(id)),
            Target::Own(policy) => policy.id == id,
        };
        self.policies.iter().any(|policy| policy.id == id)
            || self.subscriptions.iter().any(is_target)
    }

    fn read_json(&mut self, build: &mut Build<'_>, text: Text<'_>) {
        let Some(document) = build.document(text) else { return };
        build.unbound_in(&document);
        if document.one_or_many().is_empty() {
            build.fail(Code::Syntax, document.span, "this list holds no policy", EXAMPLE);
        }
        let first = self.policies.len();
        for node in document.one_or_many() {
            if node.is_policy() {
                let policies = declared(build, node, false, &self.policies[first..]);
                self.policies.extend(policies);
            } else if let Some(policy) = of_another_dialect(build, node) {
                self.policies.push(policy);
            } else {
                not_a_policy(build, node);
            }
        }
    }
}

pub(super) const EXAMPLE: &str =
    "a policy is {\"mapping\": {\"id\": …, \"dbms\": …, \"table\": …, \"schema\": {…}}}";

fn of_another_dialect(build: &mut Build<'_>, whole: &Node) -> Option<Declared> {
    let is_sink = |member: &&Member| member.value.as_str() == Some("file");
    let (kind, head, body) = match whole.member("signal").filter(|signal| signal.value.is_object())
    {
        Some(signal) => {
            build.check_attributes(whole, &["signal"]);
            (Kind::Signal, signal.key_span, &signal.value)
        }
        None => (
            Kind::EdgeCommons,
            whole.member("sink").or(whole.member("type").filter(is_sink))?.key_span,
            whole,
        ),
    };
    let id = match body
        .get("id")
        .or(body.get("pipeline_id"))
        .and_then(Node::as_text)
        .filter(|id| !id.is_empty())
    {
        Some(id) => id.to_owned(),
        None if build.options.is_for_registry => name::md5_hex(whole.compact().as_bytes()),
        None if matches!(kind, Kind::Signal) => String::new(),
        None => super::edgecommons::usual_id(body),
    };
    Some(Declared {
        kind,
        id,
        head,
        body: body.clone(),
        in_script: false,
        is_by_subscription: false,
    })
}

fn not_a_policy(build: &mut Build<'_>, node: &Node) {
    let slip = |member: &Member| {
        Some((
            member.key_span,
            nearest(&member.key, ["mapping", "transform", "sink", "signal"])
                .filter(|word| *word != member.key)?,
        ))
    };
    let (span, help) = match node.members().iter().find_map(slip) {
        Some((span, word)) => (span, format!("did you mean `{word}`?")),
        None if node.member("schema").is_some() => {
            (node.opening(), "wrap it: {\"mapping\": {…}}".to_owned())
        }
        None => (node.opening(), format!("{EXAMPLE}; `rowcast infer` drafts one from messages")),
    };
    build.fail(
        Code::Syntax,
        span,
        "this is not a policy: it has no `mapping`, `transform`, `sink` or `signal` object",
        help,
    );
}

/// The policies in an object that [`Node::is_policy`]. They may borrow columns of the `earlier` ones.
pub(super) fn declared(
    build: &mut Build<'_>,
    whole: &Node,
    in_script: bool,
    earlier: &[Declared],
) -> Vec<Declared> {
    build.check_attributes(whole, &["mapping", "transform"]);
    if let (Some(_), Some(second)) = (whole.member("mapping"), whole.member("transform")) {
        build.fail(
            Code::Syntax,
            second.key_span,
            "an object holds one policy",
            "put several in a list: [{…}, {…}]",
        );
    }
    let declare = |(word, kind)| {
        let Member { key_span: head, value: body, .. } = whole.member(word)?;
        if !body.is_object() {
            return build.wrong_type(body, word, "an object", EXAMPLE);
        }
        let id = match body.get("id").filter(|id| id.as_str() != Some("")) {
            Some(id) => id.as_text().map(str::to_owned),
            None if in_script || build.options.is_for_registry => {
                Some(name::md5_hex(whole.compact().as_bytes()))
            }
            None => None,
        };
        let mut body = body.clone();
        super::shorthand::expand(build, &mut body, earlier);
        Some(Declared {
            kind,
            id: id.unwrap_or_default(),
            head: *head,
            body,
            in_script,
            is_by_subscription: false,
        })
    };
    [("mapping", Kind::Mapping), ("transform", Kind::Transform)]
        .into_iter()
        .filter_map(declare)
        .collect()
}

/// What `!name` stands for, given the variable's text.
pub(super) fn bound(name: &str, text: Option<&str>, cast: Option<Cast>) -> Data {
    let unbound =
        || Data::Unbound(Unbound { name: name.to_owned(), miscast: text.map(str::to_owned) });
    let Some(text) = text else { return unbound() };
    match value::convert(Raw::Text(text), cast.unwrap_or(Cast::Str).class(), &bumpalo::Bump::new())
    {
        Ok(Value::Text(text)) => Data::String(text.to_owned()),
        Ok(Value::Bool(flag)) => Data::Bool(flag),
        Ok(number @ (Value::Int(_) | Value::Float(_))) => Data::Number(number.to_string()),
        _ => unbound(),
    }
}

impl Build<'_> {
    /// Decodes a text and gives it its number.
    pub(super) fn add_file(&mut self, name: &str, bytes: &[u8]) -> Option<(u32, Arc<SourceFile>)> {
        let file = self.files.len() as u32;
        let earlier: usize = self.files.iter().map(|file| file.text.len()).sum();
        let is_too_large = earlier + bytes.len() > limits::POLICY_BYTES;
        let (text, is_whole) = if is_too_large { (String::new(), true) } else { decoded(bytes) };
        let source = Arc::new(SourceFile { name: name.to_owned(), text });
        self.files.push(Arc::clone(&source));
        self.file_sources.push(self.source);
        let end = source.text.len() as u32;
        let at_end = Span { file, start: end, end };
        if is_too_large {
            let help = "is this the input, given in the policy's place?";
            return self.error(
                Code::Syntax,
                at_end,
                "policy files may hold at most 2 MiB in all",
                help,
            );
        }
        if !is_whole {
            return self.error(
                Code::Syntax,
                at_end,
                "the text is not UTF-8 from here on",
                "save the file as UTF-8",
            );
        }
        Some((file, source))
    }

    /// Parses a text that is one relaxed JSON value.
    pub(super) fn document(&mut self, text: Text<'_>) -> Option<Node> {
        let variable = |name: &str, cast| bound(name, self.given_variable(name), cast);
        let mut reader = Reader::new(text, &variable);
        let parsed = finish(reader.document(text.whole));
        self.warn_of_repeats(reader.repeated);
        match parsed {
            Ok((_, document)) => Some(document),
            Err(error) => self.error(Code::Syntax, text.span(error.at), error.message, error.help),
        }
    }

    /// Parses the JSON that a string holds. Its errors are drawn in that text alone.
    pub(super) fn embedded(&mut self, string: &Node) -> Option<Node> {
        let name = format!("a string in {}", self.files.get(string.span.file as usize)?.name);
        let (file, source) = self.add_file(&name, string.as_str()?.as_bytes())?;
        self.document(Text { file, whole: &source.text })
    }

    pub(super) fn warn_of_repeats(&mut self, repeated: Vec<(String, Span)>) {
        for (key, span) in repeated {
            let message = format!("`{}` is given twice, and this one wins", shorten(&key));
            self.warn(Code::DuplicateKey, span, message, "remove or rename one of them");
        }
    }
}

/// The text, up to any byte that is none, with `\n` line ends; and whether that is all of it.
pub(crate) fn decoded(bytes: &[u8]) -> (String, bool) {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let mut chars = char::decode_utf16(pairs.iter().copied().map(unit)).peekable();
        let text = std::iter::from_fn(|| chars.next_if(Result::is_ok)?.ok()).collect::<String>();
        (text, odd.is_empty() && chars.peek().is_none())
    };
    let (text, is_whole) = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => bytes.utf8_chunks().next().map_or((String::new(), true), |chunk| {
            (chunk.valid().to_owned(), chunk.invalid().is_empty())
        }),
    };
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\u{1a}']);
    (text.replace("\r\n", "\n").replace('\r', "\n"), is_whole)
}
