//! Lowers the settings of an EdgeCommons file sink.

mod settings;

use super::build::Build;
use super::load::Declared;
use super::projection::{Kind, Projection};
use crate::code::Code;
use crate::plan::{
    Command, Expr, Function, Hop, InputKind, Path, Policy, Readings, RecordSchema, Start,
    Statement, Test,
};
use crate::syntax::tree::Node;
use crate::value::JsonType;
use crate::value::token::Token;

const DBMS: &str = "telemetry";
const SAMPLES: &str = "body.samples";

const SAMPLE_SCHEMA: RecordSchema = RecordSchema {
    record: "edgestreamlog.SignalSample",
    required: &["valueType", "tsMs", "offset"],
    blank_in_avro: &[
        "signalId",
        "signalName",
        "adapter",
        "instance",
        "quality",
        "qualityRaw",
        "sourceTs",
        "serverTs",
    ],
    avro_union: Some(("value", &["valueDouble", "valueLong", "valueBool", "valueString"])),
    ..RecordSchema::PLAIN
};
const RAW_SCHEMA: RecordSchema = RecordSchema {
    record: "edgestreamlog.RawMessage",
    required: &["offset", "partitionKey", "tsMs", "payload"],
    ..RecordSchema::PLAIN
};
const UNMAPPED_SCHEMA: RecordSchema = RecordSchema { mark: "_unmapped", ..RAW_SCHEMA };
const PROJECTION_SCHEMA: RecordSchema =
    RecordSchema { record: "edgestreamlog.Projection", ..RecordSchema::PLAIN };

const KINDS: [Kind; 5] = [
    ("string", "varchar", Some(Function::SortedText)),
    ("long", "bigint", Some(Function::Long)),
    ("double", "float", Some(Function::Only(JsonType::Number))),
    ("bool", "bool", Some(Function::Only(JsonType::Bool))),
    ("json", "varchar", Some(Function::SortedJson)),
];

/// The sink's object, in a policy that may be just that.
fn sink(body: &Node) -> &Node {
    body.get("sink").unwrap_or(body)
}

/// An id for a policy that states none.
pub(super) fn usual_id(body: &Node) -> String {
    let is_raw = sink(body).get("mode").and_then(Node::as_str) == Some("raw");
    if is_raw { "edgecommons-raw" } else { "edgecommons" }.to_owned()
}

/// `unmapped` gives the place of the policy that [`lower_unmapped`] makes.
pub(super) fn lower(
    build: &mut Build<'_>,
    declared: &Declared,
    unmapped: impl FnOnce() -> u32,
) -> Policy {
    let body = &declared.body;
    let mut projection = Projection::new(build, declared);
    let key = settings::partition_key(&mut projection, body);
    settings::check_outline(projection.build, body);
    projection.build.program.input_kind = InputKind::Bytes;
    projection.build.program.file_settings =
        Some(settings::file_settings(projection.build, sink(body)));
    projection.build.program.aggregate = settings::aggregate(&mut projection, body, key);

    let is_raw = projection.build.choice(sink(body), "mode", &[("rows", false), ("raw", true)]);
    let table =
        projection.build.options.table.as_deref().unwrap_or(if is_raw { "raw" } else { "rows" });
    if is_raw {
        raw(&mut projection, key);
        return projection.finish(&declared.id, DBMS, table, Readings::Message, &RAW_SCHEMA);
    }
    if let Some(rows) = projection.build.object(sink(body), "rows", &["explode", "columns"]) {
        let readings = declared_columns(&mut projection, rows);
        return projection.finish(&declared.id, DBMS, table, readings, &PROJECTION_SCHEMA);
    }
    let samples = projection.path(Start::Message, SAMPLES);
    projection.readings = Some(elements_of(&samples));
    sample_columns(&mut projection);
    let is_list = Expr::Is(Box::new(Expr::path(samples.clone())), JsonType::List);
    let script = vec![Statement {
        test: Some(Test::new(Expr::Not(Box::new(is_list)))),
        command: Command::Switch(unmapped()),
        text: format!("a message in which {SAMPLES} is no list is unmapped"),
    }];
    Policy {
        script,
        ..projection.finish(
            &declared.id,
            DBMS,
            table,
            Readings::ListOrNone(samples),
            &SAMPLE_SCHEMA,
        )
    }
}

/// Where the messages go that the default projection cannot take.
pub(super) fn lower_unmapped(build: &mut Build<'_>, declared: &Declared) -> Policy {
    let mut projection = Projection::new(build, declared);
    let reads = projection.build.program.reads.clone();
    let key = settings::partition_key(&mut projection, &declared.body);
    raw(&mut projection, key);
    // What is not read of the mapped messages is still worth telling.
    projection.build.program.reads = reads;
    projection.finish(
        &format!("{} (unmapped)", declared.id),
        DBMS,
        "unmapped",
        Readings::Message,
        &UNMAPPED_SCHEMA,
    )
}

fn elements_of(list: &Path) -> Vec<String> {
    [&list.keys[..], &[Hop::Each.pattern()]].concat()
}

fn add_time(projection: &mut Projection<'_, '_>) {
    projection.add(
        "tsMs",
        "bigint",
        Expr::Received.through(Function::Millis),
        "the receive time in milliseconds",
    );
}

fn add_offset(projection: &mut Projection<'_, '_>) {
    projection.add("offset", "bigint", Expr::Offset, "the number of messages before");
}

fn raw(projection: &mut Projection<'_, '_>, key: &str) {
    add_offset(projection);
    let found = projection.read(Start::Message, key).through(Function::SortedText);
    projection.add(
        "partitionKey",
        "varchar",
        Expr::first(vec![found, Expr::text(String::new())]),
        key,
    );
    add_time(projection);
    projection.build.program.reads.insert(Vec::new());
    projection.add("payload", "varchar", Expr::Payload, "the message as it came");
}

fn sample_columns(projection: &mut Projection<'_, '_>) {
    let string = |found: Expr| found.through(Function::Only(JsonType::String));
    let tags = projection.read(Start::Message, "tags").through(Function::Only(JsonType::Object));
    projection.add("tags", "varchar", tags.through(Function::SortedText), "tags");
    for (name, path) in [
        ("signalId", "body.signal.id"),
        ("signalName", "body.signal.name"),
        ("adapter", "body.device.adapter"),
        ("instance", "body.device.instance"),
    ] {
        let found = projection.read(Start::Message, path);
        projection.add(name, "varchar", string(found), path);
    }
    let value = projection.read(Start::Reading, "value");
    let only = |token| value.clone().through(Function::OnlyToken(token));
    projection.add("valueDouble", "float", only(Token::Double), "value, if a double");
    projection.add(
        "valueLong",
        "bigint",
        only(Token::Long).through(Function::Long),
        "value, if a long",
    );
    projection.add("valueBool", "bool", only(Token::Boolean), "value, if a boolean");
    projection.add(
        "valueString",
        "varchar",
        only(Token::String).through(Function::SortedText),
        "value, if anything else",
    );
    projection.add("valueType", "varchar", value.through(Function::TokenName), "the type of value");
    for spellings in [
        &["quality"][..],
        &["qualityRaw", "quality_raw"],
        &["sourceTs", "source_ts"],
        &["serverTs", "server_ts"],
    ] {
        let found = spellings.iter().map(|key| projection.read(Start::Reading, key)).collect();
        projection.add(
            spellings[0],
            "varchar",
            string(Expr::first(found)),
            &spellings.join(" or "),
        );
    }
    add_time(projection);
    add_offset(projection);
}

fn declared_columns(projection: &mut Projection<'_, '_>, rows: &Node) -> Readings {
    let explode = rows.get("explode").and_then(|node| projection.dotted(node, "explode"));
    let list = explode.map(|explode| projection.path(Start::Message, explode));
    projection.readings = list.as_ref().map(elements_of);
    let columns = projection.build.list(rows, "columns");
    if columns.is_empty() {
        let help = "add \"columns\": [{\"name\": \"id\", \"path\": \"body.signal.id\"}], or remove `rows` for the default projection";
        let span = rows.get("columns").map_or(rows.opening(), |node| node.span);
        projection.build.fail(Code::MissingSchema, span, "this projection has no columns", help);
    }
    for column in columns {
        declared_column(projection, column, explode);
    }
    list.map_or(Readings::Message, Readings::ListOrNone)
}

fn declared_column(
    projection: &mut Projection<'_, '_>,
    node: &Node,
    explode: Option<&str>,
) -> Option<()> {
    let build = &mut *projection.build;
    build.as_object(node, "a column", &["name", "path", "type"])?;
    let name = build.required(node, "name", "\"id\"");
    let path = build.required(node, "path", "\"body.signal.id\"");
    let kind = node
        .get("type")
        .and_then(|node| Some((build.text(node, "type", "\"double\"")?, node.span)));
    let name = name.and_then(|node| Some((build.text(node, "name", "\"id\"")?, node.span)));
    let kind = projection.kind(&KINDS, kind);
    let text = projection.dotted(path?, "path")?;
    let below = explode.and_then(|explode| text.strip_prefix(explode)?.strip_prefix("[]"));
    let value = match below
        .and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') })
    {
        Some(rest) => projection.read(Start::Reading, rest),
        None => {
            if let Some((list, _)) = text.split_once("[]") {
                let help = format!(
                    "a projection walks one list, which `explode` names: \"explode\": \"{list}\""
                );
                projection.build.warn(
                    Code::LikelyMistake,
                    path?.span,
                    "this `[]` is read as a part of a key",
                    help,
                );
            }
            projection.read(Start::Message, text)
        }
    };
    projection.declare(name?, kind, value, (text, path?.span));
    Some(())
}
