//! Lowers one mapping or transform policy.

mod choice;
mod column;
mod constant;
mod expr;
mod lint;
mod lookup;
mod order;
mod path;
mod payload;
mod refinement;
mod rollup;
mod schema;
mod script;
mod series;
mod star;
mod step;
pub(crate) mod vocabulary;

use foldhash::{HashMap, HashSet};

use super::build::Build;
use super::inline::{Inline, TopicTable};
use super::load::{Declared, Kind};
use crate::code::Code;
use crate::plan::{
    Bring, Derived, Hop, Lookup, Name, Needs, OnError, Path, PayloadRule, Place, Policy, Readings,
    RecallKind, RecordSchema, Selector, Term, Walk,
};
use crate::syntax::tree::{Data, Node};
use crate::syntax::{Span, bring};
use crate::text::shorten;
use crate::value::{DecimalMark, name};
use path::Origin;

const MAPPING_ATTRIBUTES: &[&str] = &[
    "id",
    "dbms",
    "table",
    "source",
    "readings",
    "schema",
    "params",
    "condition",
    "script",
    "import",
];
const TRANSFORM_ATTRIBUTES: &[&str] = &[
    "id",
    "dbms",
    "table",
    "column",
    "re_match",
    "schema",
    "source",
    "condition",
    "script",
    "import",
];

/// A policy with the attributes that it states or inherits.
#[derive(Clone, Copy)]
pub(super) struct Instance<'d> {
    pub declared: &'d Declared,
    pub dbms: Option<&'d Node>,
    pub table: Option<&'d Node>,
    pub source: Option<&'d Node>,
    pub readings: Option<&'d Node>,
    pub needs_destination: bool,
    /// It stands for the part of the policy that takes what the rest cannot.
    pub is_fallback: bool,
}

impl<'d> Instance<'d> {
    pub fn of(declared: &'d Declared, importer: Option<&Self>) -> Self {
        let stated = |attribute| declared.body.get(attribute);
        Self {
            declared,
            dbms: stated("dbms").or_else(|| importer?.dbms),
            table: stated("table").or_else(|| importer?.table),
            source: stated("source").or_else(|| importer?.source),
            readings: stated("readings").or_else(|| importer?.readings),
            needs_destination: false,
            is_fallback: false,
        }
    }
}

struct Lowering<'l, 'c> {
    build: &'l mut Build<'c>,
    instance: Instance<'l>,
    /// Each import's name, with its place among the program's policies.
    imports: &'l HashMap<&'l str, u32>,
    message: Selector,
    reading: Selector,
    /// The path of the readings. With none, every path starts at the message.
    readings: Option<Vec<String>>,
    /// The patterns of each path to readings.
    reading_patterns: Vec<Vec<String>>,
    /// Some path needs a reading's place in its list.
    needs_walk: bool,
    default_on_error: Option<OnError>,
    decimal: Option<DecimalMark>,
    needs: Needs,
    /// How many groups a transform's pattern has, the whole match too.
    groups: Option<usize>,
    /// The parameter set being lowered, and the places that any set is read at.
    params: Option<&'l Node>,
    used_params: HashSet<usize>,
    follows_blob: bool,
    paths: Vec<Path>,
    lookups: Vec<Lookup>,
    /// The place of each declared column in a set, by its name in lower case.
    declared: HashMap<String, u32>,
    current_column: Option<u32>,
    /// These two are of the set being lowered.
    references: Vec<order::Reference>,
    recalled: Vec<(u32, RecallKind, Span)>,
    /// The names of what a series remembers, and the wrap of each column's first counter.
    slots: Vec<String>,
    wraps: HashMap<String, String>,
}

/// All of the parts, if none failed. Each is lowered even so, for its errors.
fn all<T>(parts: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    parts.collect::<Vec<_>>().into_iter().collect()
}

pub(super) fn too_large(build: &mut Build<'_>, span: Span) {
    let message =
        "the policies make more than 100,000 definitions, counting each column, path and statement";
    build.fail(Code::BadAttribute, span, message, "use fewer parameter sets, imports or topics");
}

/// Lowers a policy. With errors reported, the result is only there to keep its place.
pub(super) fn lower(
    build: &mut Build<'_>,
    instance: Instance<'_>,
    imports: &HashMap<&str, u32>,
) -> Policy {
    build.policy = Some(instance.declared.id.clone()).filter(|id| !id.is_empty());
    let lowering = Lowering {
        build,
        instance,
        imports,
        message: Selector::default(),
        reading: Selector::default(),
        readings: None,
        reading_patterns: Vec::new(),
        needs_walk: false,
        default_on_error: None,
        decimal: None,
        needs: Needs::default(),
        groups: None,
        params: None,
        used_params: HashSet::default(),
        follows_blob: false,
        paths: Vec::new(),
        lookups: Vec::new(),
        declared: HashMap::default(),
        current_column: None,
        references: Vec::new(),
        recalled: Vec::new(),
        slots: Vec::new(),
        wraps: HashMap::default(),
    };
    let policy = lowering.policy();
    build.policy = None;
    policy
}

impl<'l> Lowering<'l, '_> {
    fn inline(&self) -> Option<&'l Inline> {
        if let Kind::Inline(inline) = &self.instance.declared.kind { Some(inline) } else { None }
    }

    fn policy(mut self) -> Policy {
        let Instance { declared, dbms, table, source, .. } = self.instance;
        let body = &declared.body;
        self.check_outline();
        self.note_extensions(body, choice::ATTRIBUTES);
        self.note_extensions(body, series::ATTRIBUTES);
        self.default_on_error = self.on_error(body).flatten();
        self.decimal = self.decimal_mark(body);
        let decoding = self.payload(body);
        let splits_lists = body.get("split").is_none() || self.build.flag(body, "split");
        let gate = self.gate(body);
        let readings = match declared.kind {
            Kind::Inline(_) => self.inline_readings(),
            Kind::Transform => self.tags(),
            _ => self.stated_readings(),
        };
        self.lower_lookups(body);
        let script = self.script(body, Origin::Message);
        let condition = self.condition(body, Origin::Either);
        let options = self.build.options;
        let dbms = self.destination("dbms", dbms, options.dbms.as_deref());
        let table = match self.inline().and_then(|inline| inline.table.as_ref()) {
            Some(from_topic) if options.table.is_none() => topic_table(from_topic),
            _ => self.destination("table", table, options.table.as_deref()),
        };
        let source = source.and_then(|node| self.source(node));
        let paths = std::mem::take(&mut self.paths);
        let (mut sets, has_columns) = self.column_sets();
        let key = self.key(body, &sets);
        let memory_shape = self.memory_shape();
        for rule in sets.iter_mut().filter_map(|set| set.computation.as_mut()?.memory.as_mut()) {
            rule.shape = memory_shape;
        }

        for (attribute, name) in [("dbms", &dbms), ("table", &table)] {
            if has_columns && self.instance.needs_destination && matches!(name, Name::Missing) {
                self.report_missing_destination(attribute);
            }
        }
        let numbering = ["params", "re_match"]
            .map(|key| body.get(key).map(Node::compact).filter(|p| p != "[]"));
        let shape = name::md5_hex(
            serde_json::json!([self.reading_patterns, numbering]).to_string().as_bytes(),
        );
        let id = declared.id.clone();
        let selector = self.message;
        let readings = match readings {
            Some(Readings::At(head)) if self.needs_walk => {
                let hops = head
                    .keys
                    .iter()
                    .map(|key| Hop::Key(key.clone(), key.parse().ok()))
                    .chain([Hop::Each])
                    .collect();
                Readings::Walks(vec![Walk { hops, text: head.text.clone(), head }])
            }
            Some(walks @ Readings::Walks(_)) => {
                for set in &mut sets {
                    set.keeps_empty = false;
                }
                walks
            }
            other => other.unwrap_or(Readings::Message),
        };
        let mut policy = Policy {
            id,
            selector,
            paths,
            script,
            readings,
            condition,
            dbms,
            table,
            source,
            sets,
            has_columns,
            shape,
            record_schema: &RecordSchema::PLAIN,
            gate,
            splits_lists,
            key,
            payload: PayloadRule::default(),
            lookups: self.lookups,
        };
        let mut needs = Needs { decimal: self.decimal, ..self.needs };
        needs.takes_any |= matches!(policy.readings, Readings::Tags { .. } | Readings::Walks(_));
        if self.decimal.is_none() {
            needs.add_numbers_of(&policy);
        }
        let imports = self.imports.values().copied().collect();
        policy.payload = PayloadRule { decoding, decimal: self.decimal, needs, imports };
        policy
    }

    fn report_missing_destination(&mut self, attribute: &str) {
        let message = format!("this policy does not say which {attribute} its rows go to");
        let help = match self.inline() {
            Some(_) => format!("add `{attribute} = NAME` to the topic, or pass --{attribute} NAME"),
            None => format!(
                "add \"{attribute}\": \"NAME\" or \"bring [key]\", or pass --{attribute} NAME"
            ),
        };
        self.build.fail(Code::MissingDestination, self.instance.declared.head, message, help);
    }

    fn check_outline(&mut self) {
        let Declared { kind, id, head, body, .. } = self.instance.declared;
        let is_transform = matches!(kind, Kind::Transform);
        let known = vocabulary::policy_attributes(is_transform);
        self.refuse_column_attributes(body);
        self.build.check_attributes(body, &known);
        match body.get("id").filter(|node| node.as_text().is_none()) {
            Some(node) => {
                _ = self.build.wrong_type::<()>(node, "id", "a string", "\"id\": \"boiler\"")
            }
            None if id.is_empty() => {
                self.build.fail(
                    Code::MissingId,
                    *head,
                    "this policy has no id",
                    "add one: \"id\": \"boiler\"",
                );
            }
            None => {}
        }
        if let Some(node) = body.get("paths").filter(|node| !node.is_object()) {
            self.build.wrong_type::<()>(
                node,
                "paths",
                "an object",
                "\"paths\": {\"value\": \"[value]:[v]\"}",
            );
        }
        if let Some(node) = body.get("import").filter(|node| !node.is_object()) {
            self.build.wrong_type::<()>(
                node,
                "import",
                "an object",
                "\"import\": {\"NAME\": \"policy id\"}",
            );
        }
    }

    fn stated_readings(&mut self) -> Option<Readings> {
        let node = self.instance.readings?;
        let key = self
            .build
            .text(node, "readings", "\"readings\": \"readings\"")
            .filter(|key| !key.is_empty())?;
        if !matches!(bring::path(key), Err(nom::Err::Error(_))) {
            return self.walked_readings(node);
        }
        self.lint_readings(node, key);
        Some(self.readings_at(&[(key, false)]))
    }

    fn tags(&mut self) -> Option<Readings> {
        let Declared { body, head, .. } = self.instance.declared;
        let mut required = |attribute, example: &str| {
            let message = format!("this transform has no `{attribute}`");
            body.get(attribute).or_else(|| {
                self.build.error(Code::BadAttribute, *head, message, format!("add {example}"))
            })
        };
        const PATTERN: &str = r#""re_match": "^(\\w+)\\.(.+)$""#;
        let written = required("re_match", PATTERN);
        let column = required("column", "\"column\": \"re.group(2)\"");
        // Until the pattern is known to be sound, no group is beyond it.
        self.groups = Some(usize::MAX);
        let written = written?;
        let text = self.build.text(written, "re_match", PATTERN)?;
        let pattern = self.pattern(text, written.span, Code::BadAttribute)?;
        self.groups = Some(pattern.captures_len());
        Some(Readings::Tags { pattern, column: self.name("column", column?, Origin::Either)? })
    }

    /// `{"bring": …, "apply": …, "default": …}`
    fn derived_name(&mut self, node: &Node, origin: Origin) -> Option<Name> {
        self.refuse_bare_steps(node);
        self.build.check_attributes(node, &["bring", "apply", "default"]);
        let default = node.get("default").and_then(|node| {
            node.as_text().or_else(|| {
                self.build.wrong_type(node, "default", "a string", "\"default\": \"unknown\"")
            })
        });
        let default = default.filter(|text| !text.is_empty()).map(str::to_owned);
        let steps = self.steps(node.get("apply").map_or(&[][..], Node::one_or_many));
        let Some(written) = node.get("bring").filter(|node| node.as_str() != Some("")) else {
            return Some(default.map_or(Name::Missing, Name::Fixed));
        };
        let bring = self.group(written).unwrap_or_else(|| self.bring(written, origin))?;
        self.warn_if_constant(written, &bring);
        Some(Name::Derived(Box::new(Derived { bring, steps, default })))
    }

    /// A literal, a `bring …`, a transform's group, or an object.
    fn name(&mut self, attribute: &str, node: &Node, origin: Origin) -> Option<Name> {
        if node.is_object() {
            self.not_portable(node.opening(), &format!("an object as `{attribute}`"));
            self.build.required(node, "bring", "\"[key]\"")?;
            return self.derived_name(node, origin);
        }
        let example = format!("\"{attribute}\": \"boiler\", or \"bring [key]\"");
        let text = node
            .as_text()
            .or_else(|| self.build.wrong_type(node, attribute, "a string", &example))?;
        if let Some(group) = self.group(node) {
            return group.map(Name::Brought);
        }
        if bring::after_keyword(text).is_some() {
            let bring = self.bring(node, origin)?;
            return Some(path::constant_text(&bring).map_or(Name::Brought(bring), Name::Fixed));
        }
        if text.contains(['[', ']']) || bring::is_anchored(text) {
            let message = format!("this {attribute} is taken as it is written, brackets and all");
            let help = format!("to read it from the message, write \"bring {}\"", shorten(text));
            self.build.warn(Code::ConstantBring, node.span, message, help);
        }
        self.lint_literal(node);
        Some(Name::Fixed(text.to_owned()))
    }

    fn destination(&mut self, attribute: &str, node: Option<&Node>, callers: Option<&str>) -> Name {
        let is_needed = |node: &&Node| callers.is_none() || !matches!(node.data, Data::Unbound(_));
        // It is lowered even where the caller's name wins, for its errors.
        let stated =
            node.filter(is_needed).map(|node| match self.name(attribute, node, Origin::Either) {
                Some(Name::Fixed(text)) if text.is_empty() && callers.is_some() => Name::Missing,
                Some(Name::Fixed(text)) => {
                    // A store tells tables apart by the name as it is written.
                    let is_valid = self.fixed_name(attribute, node, &text).is_some();
                    Name::Fixed(if is_valid { text } else { String::new() })
                }
                Some(Name::Derived(derived)) => {
                    if let Some((default, text)) = node.get("default").zip(derived.default.as_ref())
                    {
                        self.fixed_name(attribute, default, text);
                    }
                    Name::Derived(derived)
                }
                other => other.unwrap_or(Name::Fixed(String::new())),
            });
        match callers {
            Some(text) => Name::Fixed(text.to_owned()),
            None => stated.unwrap_or(Name::Missing),
        }
    }

    fn fixed_name(&mut self, attribute: &str, node: &Node, text: &str) -> Option<String> {
        match name::destination(text) {
            Ok(name) => Some(name),
            Err(why) => {
                let message = format!("the {attribute} name \"{}\" {why}", shorten(text));
                let help = "a name needs a letter or a digit, and at most 128 bytes";
                self.build.error(Code::BadAttribute, node.span, message, help)
            }
        }
    }

    fn source(&mut self, node: &Node) -> Option<Name> {
        if !node.is_object() {
            let name = self.name("source", node, Origin::Either);
            return if node.as_str() == Some("") { None } else { name };
        }
        self.note_extensions(node, &["apply"]);
        self.derived_name(node, Origin::Either)
    }
}

fn topic_table(from_topic: &TopicTable) -> Name {
    let (place, text, prefix) = match from_topic {
        TopicTable::Whole => (Place::Topic, "the topic", ""),
        TopicTable::LastLevel { prefix } => {
            (Place::TopicLevels(-1, None), "the topic's last level", prefix.as_str())
        }
    };
    let path = Path::new(place, text, Vec::new());
    let text = if prefix.is_empty() { text.to_owned() } else { format!("{prefix} and {text}") };
    Name::Brought(Bring::new(vec![Term::Text(prefix.to_owned()), Term::Chain(vec![path])], &text))
}
