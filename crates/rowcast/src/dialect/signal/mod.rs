//! Lowers the settings of a Signal storage destination.

mod blueprint;
mod fields;

use std::time::Duration;

use super::build::Build;
use super::load::Declared;
use super::projection::{self, CODECS, Kind, Projection};
use crate::code::Code;
use crate::plan::{
    Action, Column, Condition, Expr, FileFormat, FileSettings, Formula, Function, InputKind,
    Naming, PathPart, Policy, Readings, RecordSchema, Star, Start,
};
use crate::syntax::Span;
use crate::syntax::tree::{Data, Node};
use crate::value::{JsonType, name};
use fields::Fields;

const ATTRIBUTES: &[&str] = &[
    "id",
    "pipeline_id",
    "org_id",
    "prefix",
    "format",
    "compression",
    "batch_size",
    "batch_interval_seconds",
    "schema_mode",
    "schema_columns",
    "blueprint",
];
/// The built-in fields that no output field replaces.
const PROTECTED: &[&str] = &["event_name", "source_event_name"];
const FIXED: [&str; 3] = ["message_id", "event_name", "event_timestamp"];
const INFERRED_SCHEMA: RecordSchema =
    RecordSchema { sorted_after: Some(FIXED.len()), ..RecordSchema::PLAIN };

const KINDS: [Kind; 5] = [
    ("string", "varchar", None),
    ("int64", "bigint", Some(Function::Only(JsonType::Number))),
    ("double", "float", Some(Function::Only(JsonType::Number))),
    ("boolean", "bool", Some(Function::Only(JsonType::Bool))),
    ("timestamp", "timestamp", None),
];

pub(super) fn lower(build: &mut Build<'_>, declared: &Declared) -> Policy {
    let body = &declared.body;
    let mut projection = Projection::new(build, declared);
    let build = &mut *projection.build;
    build.check_attributes(body, ATTRIBUTES);
    build.required(body, "pipeline_id", "\"orders\"");
    let [pipeline, org] = ["pipeline_id", "org_id"].map(|attribute| {
        let node = body.get(attribute)?;
        match node.as_text().or_else(|| build.text(node, attribute, "\"orders\""))? {
            "" if attribute == "pipeline_id" => build.error(
                Code::BadAttribute,
                node.span,
                "the pipeline's id is empty",
                "name it: \"orders\"",
            ),
            text => Some(text),
        }
    });
    let is_canonical =
        build.choice(body, "schema_mode", &[("canonical", true), ("blueprint", false)]);
    build.program.input_kind = InputKind::Objects;
    build.program.file_settings = Some(file_settings(build, body, pipeline.unwrap_or_default()));

    let (blueprint, vendor_names) = blueprint::lower(&mut projection, body, is_canonical);
    let fields = Fields { pipeline, org, vendor_names, is_canonical };
    let note = |name: &str, type_name, value| {
        let formula = Formula::new(value, name, None);
        (name.to_owned(), Action::Note(projection::rule(type_name, formula, None)))
    };
    let whole = Expr::path(projection.path(Start::Message, ""));
    let notes = [
        note("the file's hour", "timestamp", fields::event_time(&mut projection)),
        note("the file's name", "varchar", fields::message_id(&mut projection)),
        note(
            "the line in JSON",
            "varchar",
            Expr::first(Vec::from_iter(is_canonical.then_some(whole))),
        ),
    ];
    projection.columns.extend(notes.map(|(name, action)| Column::only(&name, action)));

    let mut record_schema = &RecordSchema::PLAIN;
    if is_canonical {
        if body.get("schema_mode").is_none()
            && let Some(ignored) = body.get("schema_columns")
        {
            let message = "`schema_columns` is ignored in canonical mode, which is the default";
            projection.build.lint(
                Code::LikelyMistake,
                ignored.span,
                message,
                "add \"schema_mode\": \"blueprint\"",
            );
        }
        for name in fields::CANONICAL {
            fields.add(&mut projection, name);
        }
    } else if !declared_columns(&mut projection, body, &fields) {
        inferred_columns(&mut projection, &fields);
        record_schema = &INFERRED_SCHEMA;
    }
    let table = projection.build.options.table.as_deref().unwrap_or("events");
    projection.finish(
        &declared.id,
        "signal",
        table,
        Readings::Built(Box::new(blueprint)),
        record_schema,
    )
}

fn file_settings(build: &mut Build<'_>, body: &Node, pipeline: &str) -> FileSettings {
    let formats =
        [("parquet", FileFormat::Parquet), ("csv", FileFormat::Csv), ("json", FileFormat::Jsonl)];
    let format = build.choice(body, "format", &formats);
    let codec = build.choice(body, "compression", &CODECS);
    FileSettings {
        is_for_dir: false,
        dir: None,
        format,
        codec,
        json_extension: "json",
        above: vec![PathPart::Text(build.sub_path(body, "prefix").unwrap_or_default())],
        partition: PathPart::hive(true),
        below: name::segment(pipeline) + "/",
        naming: Naming::Noted,
        roll_bytes: None,
        roll_rows: Some(build.count(body, "batch_size", 1).unwrap_or(1000)),
        roll_every: Some(Duration::from_secs(
            build.count(body, "batch_interval_seconds", 0).unwrap_or(60),
        )),
        cap: None,
    }
}

/// A column's name, type and source, each with its place.
type Written<'n> = [Option<(&'n str, Span)>; 3];

/// Tells whether there are any.
fn declared_columns(projection: &mut Projection<'_, '_>, body: &Node, fields: &Fields<'_>) -> bool {
    let Some(mut node) = body.get("schema_columns") else { return false };
    let listed;
    if node.as_str().is_some_and(|text| text.trim_start().starts_with('[')) {
        listed = projection.build.embedded(node);
        let Some(list) = &listed else { return true };
        node = list;
    }
    let columns: Vec<_> =
        node.one_or_many().iter().flat_map(|item| written(projection.build, item)).collect();
    for &[name, kind, source] in &columns {
        let kind = projection.kind(&KINDS, kind);
        let Some(name) = name else { continue };
        let (text, span) = source.unwrap_or(name);
        let path = Node { span, data: Data::String(text.to_owned()) };
        if text.is_empty() || projection.dotted(&path, "source").is_some() {
            let value = fields.value(projection, text);
            projection.declare(name, kind, value, (text, span));
        }
    }
    !columns.is_empty()
}

/// Lines of `name[:type[:source]]`, or one object.
fn written<'n>(build: &mut Build<'_>, node: &'n Node) -> Vec<Written<'n>> {
    let stated = |[name, kind, source]: Written<'n>| {
        let filled = |part: Option<(&'n str, Span)>| part.filter(|(text, _)| !text.is_empty());
        [name, filled(kind), filled(source)]
    };
    if let Some(text) = node.as_str() {
        let line = |line: &'n str| {
            let mut parts = line
                .splitn(3, ':')
                .map(str::trim)
                .map(|part| (part, build.span_inside(node, part)));
            stated([parts.next(), parts.next(), parts.next()])
        };
        return text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).map(line).collect();
    }
    let attributes = ["name", "type", "source"];
    if build.as_object(node, "a column", &attributes).is_some() {
        build.required(node, "name", "\"value\"");
    }
    vec![stated(attributes.map(|attribute| {
        let part = node.get(attribute)?;
        Some((
            build.text(part, attribute, "{\"name\": \"value\", \"type\": \"double\"}")?,
            part.span,
        ))
    }))]
}

fn inferred_columns(projection: &mut Projection<'_, '_>, fields: &Fields<'_>) {
    for name in FIXED {
        fields.add(projection, name);
    }
    // This one is a column only where the output has it, and then holds the built-in field.
    let name = "source_event_name";
    fields.add(projection, name);
    let test = Expr::Present(Box::new(Expr::path(projection.path(Start::Reading, name))));
    let condition = Condition::new(test, "the output has it");
    if let Some(column) = projection.columns.pop() {
        projection.columns.push(column.when(condition));
    }
    projection.read(Start::Reading, "");
    let except = FIXED.into_iter().chain([name]).map(str::to_owned).collect();
    projection.columns.push(Column::only("*", Action::Star(Star::Fields { except })));
}
