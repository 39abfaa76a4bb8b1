//! The mappings that make an event's output.

use foldhash::HashMap;

use super::{PROTECTED, fields};
use crate::code::Code;
use crate::dialect::projection::Projection;
use crate::plan::{Blueprint, Start, Transfer};
use crate::syntax::tree::Node;

/// Also gives the vendor's name for each event that has one.
pub(super) fn lower(
    projection: &mut Projection<'_, '_>,
    body: &Node,
    is_canonical: bool,
) -> (Blueprint, HashMap<String, String>) {
    let mut vendor_names = HashMap::default();
    let shadowed = if is_canonical { &[] } else { PROTECTED };
    let mut blueprint = Blueprint {
        whole: None,
        always: Vec::new(),
        key: fields::source_name(projection),
        by_key: HashMap::default(),
        shadowed,
    };
    let Some(node) = projection.build.object(body, "blueprint", &["global", "events"]) else {
        let properties = projection.path(Start::Message, "properties");
        projection.readings = Some(properties.keys.clone());
        return (Blueprint { whole: Some(properties), ..blueprint }, vendor_names);
    };
    if let Some(global) = projection.build.object(node, "global", &["mappings"]) {
        blueprint.always = transfers(projection, global, shadowed);
    }
    let events = node.get("events");
    if let Some(events) = events.filter(|events| !events.is_object()) {
        projection.build.wrong_type::<()>(
            events,
            "events",
            "an object",
            "{\"Order Placed\": {\"mappings\": […]}}",
        );
    }
    for member in events.map_or(&[][..], Node::members) {
        let build = &mut *projection.build;
        let Some(event) =
            build.as_object(&member.value, &member.key, &["vendor_event_name", "mappings"])
        else {
            continue;
        };
        let name = event
            .get("vendor_event_name")
            .and_then(|name| build.text(name, "vendor_event_name", "\"purchase\""));
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            vendor_names.insert(member.key.clone(), name.to_owned());
        }
        blueprint.by_key.insert(member.key.clone(), transfers(projection, event, shadowed));
    }
    (blueprint, vendor_names)
}

fn transfers(
    projection: &mut Projection<'_, '_>,
    owner: &Node,
    shadowed: &[&str],
) -> Vec<Transfer> {
    let mappings = projection.build.list(owner, "mappings");
    let transfer = |node| {
        projection.build.as_object(node, "a mapping", &["source", "target"])?;
        let [source, target] = ["source", "target"].map(|attribute| {
            let path = projection.build.required(node, attribute, "\"properties.total\"")?;
            Some((projection.dotted(path, attribute)?, path.span))
        });
        let (source, _) = source?;
        let (target, span) = target?;
        let to: Vec<_> = target.split('.').map(str::to_owned).collect();
        if shadowed.contains(&to[0].as_str()) {
            let message = format!("the built-in `{}` wins over this field", to[0]);
            projection.build.warn(
                Code::NameCollision,
                span,
                message,
                "choose another target; to rename an event, give it a `vendor_event_name`",
            );
        }
        projection.read(Start::Message, source);
        Some(Transfer { from: projection.path(Start::Message, source), to })
    };
    mappings.iter().filter_map(transfer).collect()
}
