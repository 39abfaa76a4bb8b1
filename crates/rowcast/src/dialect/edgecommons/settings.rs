//! All of an EdgeCommons policy but its columns: files, the partition key, and the aggregate.

use std::time::Duration;

use crate::code::Code;
use crate::dialect::build::Build;
use crate::dialect::projection::{CODECS, Projection};
use crate::plan::{
    Aggregate, FileFormat, FileLimit, FileSettings, Length, Naming, PathPart, Reducer,
};
use crate::syntax::tree::Node;
use crate::text::shorten;

const SINK: &[&str] = &[
    "type",
    "dir",
    "format",
    "compression",
    "mode",
    "rows",
    "partitionBy",
    "maxFileBytes",
    "rollEverySecs",
    "maxFiles",
    "onFull",
];
const BESIDE_SINK: &[&str] = &["id", "sink", "publish", "partitionKey", "aggregate"];
/// Ten thousand years.
const LONGEST_WINDOW: i64 = 315_569_520_000_000;

pub(super) fn check_outline(build: &mut Build<'_>, body: &Node) {
    if body.get("sink").is_some() {
        build.check_attributes(body, BESIDE_SINK);
    } else {
        build.check_attributes(body, &[SINK, BESIDE_SINK].concat());
    }
    let sink =
        if body.get("sink").is_some() { build.object(body, "sink", SINK) } else { Some(body) };
    if let Some(kind) = sink.and_then(|sink| build.required(sink, "type", "\"file\"")) {
        build.word(kind, "type", &[("file", ())]);
    }
}

pub(super) fn partition_key<'n>(projection: &mut Projection<'_, '_>, body: &'n Node) -> &'n str {
    let publish = projection.build.object(body, "publish", &["partitionKey"]);
    let node = publish.and_then(|publish| publish.get("partitionKey")).or(body.get("partitionKey"));
    node.and_then(|node| projection.dotted(node, "partitionKey")).unwrap_or("body.signal.id")
}

pub(super) fn file_settings(build: &mut Build<'_>, sink: &Node) -> FileSettings {
    let dir = sink.get("dir").and_then(|node| build.text(node, "dir", "\"dir\": \"archive\""));
    let drops_oldest = build.choice(sink, "onFull", &[("dropOldest", true), ("stop", false)]);
    let mut unless_zero = |attribute| build.count(sink, attribute, 0).filter(|&count| count > 0);
    let seconds = unless_zero("rollEverySecs");
    let files = unless_zero("maxFiles");
    FileSettings {
        is_for_dir: true,
        dir: dir.filter(|dir| !dir.is_empty()).map(str::to_owned),
        format: build.choice(
            sink,
            "format",
            &[("parquet", FileFormat::Parquet), ("avro", FileFormat::Avro)],
        ),
        codec: build.choice(sink, "compression", &CODECS),
        json_extension: "jsonl",
        above: Vec::new(),
        partition: folder(build, sink).unwrap_or_default(),
        below: String::new(),
        naming: Naming::Numbered,
        roll_bytes: Some(build.count(sink, "maxFileBytes", 1).unwrap_or(128 << 20)),
        roll_rows: None,
        roll_every: seconds.map(Duration::from_secs),
        cap: files.map(|files| FileLimit { files: files as usize, drops_oldest }),
    }
}

fn folder(build: &mut Build<'_>, sink: &Node) -> Option<Vec<PathPart>> {
    let template = build.sub_path(sink, "partitionBy")?.replace("{yyyy-MM-dd}", "{yyyy}-{MM}-{dd}");
    let is_fixed = |key: &&str| {
        let schemas = [&super::SAMPLE_SCHEMA, &super::RAW_SCHEMA];
        let union = super::SAMPLE_SCHEMA.avro_union.map_or(&[][..], |(_, members)| members);
        schemas
            .iter()
            .flat_map(|schema| schema.required)
            .chain(union)
            .any(|name| name.eq_ignore_ascii_case(key))
    };
    let mut keys = template.split('/').filter_map(|level| Some(level.split_once('=')?.0));
    if let Some(key) = keys.find(is_fixed) {
        let message = format!("readers would take the folder `{key}=` for the column of that name");
        return build.error(
            Code::BadAttribute,
            sink.get("partitionBy")?.span,
            message,
            "give the folder another name",
        );
    }
    let mut parts = template.split('{');
    let mut pieces = vec![PathPart::text(parts.next()?)];
    for part in parts {
        let (field, rest) = match part.split_once('}') {
            Some(("yyyy", rest)) => (PathPart::Year, rest),
            Some(("MM", rest)) => (PathPart::Month, rest),
            Some(("dd", rest)) => (PathPart::Day, rest),
            Some(("HH", rest)) => (PathPart::Hour, rest),
            _ => {
                let written = part.split_inclusive('}').next().unwrap_or_default();
                let message =
                    format!("`{{{}` is no field of a time", shorten(written.trim_end_matches('/')));
                let help = "the fields are {yyyy}, {MM}, {dd}, {HH} and {yyyy-MM-dd}";
                return build.error(
                    Code::BadAttribute,
                    sink.get("partitionBy")?.span,
                    message,
                    help,
                );
            }
        };
        pieces.extend([field, PathPart::text(rest)]);
    }
    Some(pieces)
}

pub(super) fn aggregate(
    projection: &mut Projection<'_, '_>,
    body: &Node,
    key: &str,
) -> Option<Aggregate> {
    let node = projection.build.object(body, "aggregate", &["window", "by", "fn"])?;
    let by = node.get("by").and_then(|by| projection.dotted(by, "by")).unwrap_or(key);
    let build = &mut *projection.build;
    let window = build.required(node, "window", "\"10s\"");
    let length = window.and_then(|window| {
        window.as_text().and_then(length).or_else(|| {
            let help = "give a whole number above 0 with ms, s, m or h, such as \"10s\"; or a number of values";
            build.error(Code::BadAttribute, window.span, "this is no window", help)
        })
    });
    let named = build.required(node, "fn", "[\"avg\", \"max\"]")?;
    let mut reducers = Vec::new();
    if named.one_or_many().is_empty() {
        build.fail(
            Code::BadAttribute,
            named.span,
            "this names no reducer",
            "for example: [\"avg\", \"max\"]",
        );
    }
    for name in named.one_or_many() {
        if let Some(reducer) = build.word(name, "fn", &Reducer::ALL)
            && !reducers.contains(&reducer)
        {
            reducers.push(reducer);
        }
    }
    let names: Vec<_> = reducers.iter().map(|reducer| reducer.name()).collect();
    let unit = if matches!(length?, Length::Values(_)) { " values" } else { "" };
    let text = format!(
        "the samples of each {by} are folded into windows of {}{unit}, by {}",
        window?.as_text()?,
        names.join(", ")
    );
    Some(Aggregate {
        length: length?,
        by: by.split('.').map(str::to_owned).collect(),
        reducers,
        text,
    })
}

fn length(text: &str) -> Option<Length> {
    let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
    let number =
        text.trim().strip_suffix(unit)?.parse::<i64>().ok().filter(|&number| number > 0)?;
    let millis = match unit.trim_start() {
        "" => return Some(Length::Values(number.unsigned_abs())),
        "ms" => 1,
        "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        _ => return None,
    };
    number.checked_mul(millis).filter(|&length| length <= LONGEST_WINDOW).map(Length::Millis)
}
