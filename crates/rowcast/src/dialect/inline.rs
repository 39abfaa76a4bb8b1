//! The topics of `run msg client`. One that has its own columns is rewritten as a policy.

use super::deployment::Script;
use super::load::{Declared, Kind};
use crate::code::Code;
use crate::plan::{Client, TopicFilter};
use crate::syntax::command::{Setting, SettingValue};
use crate::syntax::tree::{Data, Member, Node};
use crate::syntax::{Span, Text};

const TOPIC_OPTIONS: &[&str] = &[
    "name",
    "dbms",
    "table",
    "policy",
    "dynamic",
    "table_prefix",
    "table_name_as_topic",
    "qos",
    "persist",
    "flush",
];

/// What an inline mapping can say that a policy cannot.
#[derive(Clone)]
pub(super) struct Inline {
    pub table: Option<TopicTable>,
    /// A bare scalar gets a `timestamp`.
    pub is_dynamic: bool,
}

#[derive(Clone)]
pub(super) enum TopicTable {
    Whole,
    LastLevel { prefix: String },
}

pub(super) struct Subscription {
    pub filter: TopicFilter,
    /// The topic's options, among them the `dbms` and `table` that win over a policy's.
    pub options: Node,
    pub target: Target,
    /// Equal for topics that map the same.
    pub identity: Vec<String>,
}

pub(super) enum Target {
    Named(Vec<Node>),
    Own(Declared),
}

fn member(key: &str, key_span: Span, value: Node) -> Member {
    Member { key: key.to_owned(), key_span, value }
}

fn object(span: Span, members: Vec<Member>) -> Node {
    Node { span, data: Data::Object(members) }
}

fn members(script: &Script<'_, '_>, text: Text<'_>, settings: &[Setting<'_>]) -> Vec<Member> {
    let one = |setting: &Setting<'_>| {
        let span = text.span(setting.key);
        let value = match &setting.value {
            SettingValue::Text(word) => script.sum(text, word),
            SettingValue::Group(inner) => object(span, members(script, text, inner)),
        };
        let is_column = setting.key.starts_with("column.");
        member(
            &if is_column { setting.key.to_owned() } else { setting.key.to_lowercase() },
            span,
            value,
        )
    };
    settings.iter().map(one).collect()
}

/// Adds a client's topics, or tells that it has none.
pub(super) fn subscribe(
    script: &mut Script<'_, '_>,
    text: Text<'_>,
    settings: &[Setting<'_>],
    is_kafka: bool,
) -> bool {
    let (topics, others): (Vec<_>, Vec<_>) =
        members(script, text, settings).into_iter().partition(|member| member.key == "topic");
    let text_of = |node: &Node| match &node.data {
        Data::Unbound(variable) => Err(variable.name.clone()),
        _ => Ok(node.as_text().map_or_else(|| node.compact(), str::to_owned)),
    };
    let options =
        others.iter().map(|option| (option.key.clone(), text_of(&option.value))).collect();
    let mut client = Client { is_kafka, options, topics: Vec::new() };
    let has_topic = !topics.is_empty();
    for Member { key_span, value, .. } in topics {
        let options = match value.data {
            Data::Object(options) => options,
            _ => vec![member("name", key_span, value)],
        };
        let Some(subscription) = topic(script, key_span, options) else { continue };
        let qos = subscription.options.get("qos").and_then(|qos| text_of(qos).ok());
        client.topics.push((subscription.filter.as_str().to_owned(), qos));
        script.loaded.subscriptions.push(subscription);
    }
    if has_topic {
        script.build.program.clients.push(client);
    }
    has_topic
}

fn topic(script: &mut Script<'_, '_>, span: Span, options: Vec<Member>) -> Option<Subscription> {
    let build = &mut *script.build;
    let mut identity: Vec<_> = options
        .iter()
        .filter(|option| !matches!(option.key.as_str(), "qos" | "persist" | "flush"))
        .map(|option| option.key.clone() + &option.value.compact())
        .collect();
    identity.sort();
    let (columns, mut options): (Vec<_>, Vec<_>) =
        options.into_iter().partition(|o| o.key.starts_with("column."));
    let named: Vec<_> =
        options.iter().filter(|o| o.key == "policy").map(|o| o.value.clone()).collect();
    // Look-ups find the first of a repeated option, and the last must win.
    options.reverse();
    let options = object(span, options);
    build.check_attributes(&options, TOPIC_OPTIONS);

    let Some(name) = options.get("name") else {
        return build.error(
            Code::BadAttribute,
            span,
            "this topic has no name",
            "add `name = plant/#`",
        );
    };
    let filter = build.topic_filter(name, "name")?;
    if !named.is_empty() {
        if let Some(column) = columns.first() {
            let message = "a topic takes either a policy or columns";
            build.fail(
                Code::BadAttribute,
                column.key_span,
                message,
                "move this column into the policy",
            );
        }
        return Some(Subscription { filter, options, target: Target::Named(named), identity });
    }

    let is_dynamic = build.flag(&options, "dynamic") || columns.is_empty();
    let table = if build.flag(&options, "table_name_as_topic") {
        Some(TopicTable::Whole)
    } else if is_dynamic && options.get("table").is_none() {
        let prefix = options
            .get("table_prefix")
            .and_then(|n| build.text(n, "table_prefix", "table_prefix = site4"));
        let prefix = prefix.filter(|prefix| !prefix.is_empty()).map(|prefix| format!("{prefix}_"));
        Some(TopicTable::LastLevel { prefix: prefix.unwrap_or_default() })
    } else {
        None
    };
    let mut schema: Vec<_> = columns.into_iter().map(column).collect();
    if is_dynamic {
        schema.push(member("*", span, object(span, Vec::new())));
    }
    let mut body: Vec<_> =
        ["dbms", "table"].iter().filter_map(|key| options.member(key)).cloned().collect();
    body.push(member("schema", span, object(span, schema)));
    let kind = Kind::Inline(Inline { table, is_dynamic });
    let policy = Declared {
        kind,
        id: name.as_str()?.to_owned(),
        head: span,
        body: object(span, body),
        in_script: true,
        is_by_subscription: true,
    };
    Some(Subscription { filter, options, target: Target::Own(policy), identity })
}

/// `column.NAME.TYPE = V` or `column.NAME = (…)`, as an entry of a schema.
fn column(Member { key, key_span, mut value }: Member) -> Member {
    let rest = key.strip_prefix("column.").unwrap_or(&key);
    if let Data::Object(options) = &mut value.data {
        options.reverse();
        return member(rest, key_span, value);
    }
    let mut definition = vec![member("value", key_span, value)];
    let Some((name, type_name)) = rest.rsplit_once('.') else {
        return member(rest, key_span, object(key_span, definition));
    };
    let span = Span { start: key_span.end - type_name.len() as u32, ..key_span };
    definition.push(member("type", span, Node { span, data: Data::String(type_name.to_owned()) }));
    member(name, key_span, object(key_span, definition))
}
