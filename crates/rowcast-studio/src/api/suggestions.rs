//! What `rowcast discover` would write, for the topics that no policy takes.

use std::sync::Arc;

use rowcast::Context;
use rowcast::decode::Recorded;
use rowcast::discover::{Census, Kind};
use rowcast::topic_matches;
use rowcast_io::Error;
use serde::Deserialize;
use serde_json::{Value, json};

use super::overview::ids_of;
use super::{Answer, documents};
use crate::app::App;
use crate::folder::spelled;
use crate::{fates, locked};

/// The messages that are looked at, of all topics together.
const LOOKED_AT: usize = 20_000;

#[derive(Deserialize)]
pub(super) struct Request {
    /// With none, all that no policy takes.
    pub topic: Option<String>,
}

fn census(app: &App, topic: Option<&str>) -> Census {
    let loaded = app.reread();
    fates::refresh(app, &loaded, |_| false);
    let mut census = Census::default();
    loaded.project.policies.iter().flat_map(ids_of).for_each(|id| census.avoid_id(&id));
    for filter in loaded.plans.iter().flat_map(|plan| plan.topics()).filter(|filter| *filter != "#")
    {
        if topic.is_none_or(|topic| !topic_matches(filter, topic)) {
            census.avoid_topic(filter.into());
        }
    }
    let feed = locked(&app.feed);
    // A file's messages have no topic, so they are a kind of their own, under its name.
    if let Some((name, file)) =
        topic.and_then(|name| feed.topics.get_key_value(name)).filter(|(_, it)| !it.has_name())
    {
        let stem = name.split('.').next().unwrap_or(name).replace(['+', '#'], " ");
        for message in &file.recent {
            census.add(Recorded::of(
                &message.payload,
                message.label.clone(),
                &Context::at(message.received).with_topic(&stem),
            ));
        }
        return census;
    }
    let of_topic = (LOOKED_AT / feed.topics.len().max(1)).max(2);
    let mut messages = Vec::new();
    for (name, heard) in feed.topics.iter().filter(|(_, heard)| heard.has_name()) {
        if heard.fate.as_ref().is_some_and(|(.., fate)| fate.is_taken()) && Some(&**name) != topic {
            census.avoid_topic(Arc::clone(name));
        } else {
            messages.extend(
                heard.recent.iter().skip(heard.recent.len().saturating_sub(of_topic)).cloned(),
            );
        }
    }
    drop(feed);
    messages.sort_by_key(|message| {
        (
            message.received,
            !message.is_birth(),
            message.topic.as_deref().map(|it| it.contains("/DBIRTH/")),
        )
    });
    messages.into_iter().for_each(|message| census.add(message));
    census
}

/// With a topic, only its kind.
pub(super) fn kinds(app: &App, topic: Option<&str>) -> (Vec<Kind>, Census) {
    let census = census(app, topic);
    let mut kinds = census.kinds(app.ready_policies());
    let Some(topic) = topic else { return (kinds, census) };
    let file =
        locked(&app.feed).topics.get(topic).filter(|it| !it.has_name()).map(|it| it.recent.clone());
    match file {
        Some(messages) => {
            for kind in &mut kinds {
                kind.filters.clear();
                kind.policy = rowcast::edit::with_topics(&kind.policy, &[]);
                kind.samples = messages.iter().take(kind.samples.len()).cloned().collect();
            }
        }
        None => kinds
            .retain(|kind| kind.filters.iter().any(|share| topic_matches(&share.filter, topic))),
    }
    (kinds, census)
}

pub(super) fn suggest(app: &App, request: Request) -> Answer {
    let described = |kind: &Kind| {
        json!({
            "id": kind.id,
            "isReady": kind.is_ready,
            "format": kind.format.to_string(),
            "filters": Value::from_iter(kind.filters.iter().map(|share| share.filter.as_str())),
            "topics": kind.filters.iter().map(|share| share.topics).sum::<usize>(),
        })
    };
    Ok(
        json!({"kinds": Value::from_iter(kinds(app, request.topic.as_deref()).0.iter().map(described))}),
    )
}

/// The topics of a broken policy seem to have none, and would be stored twice once it is mended.
pub(super) fn check_sound(app: &App) -> Result<(), Error> {
    let loaded = app.reread();
    let Some(name) = loaded
        .broken
        .first()
        .map(String::as_str)
        .or(loaded.problem.as_ref().map(|_| "the project file"))
    else {
        return Ok(());
    };
    Err(Error::new(
        format!("`{name}` has an error, so it is not known which topics have a policy"),
        "mend that first",
    ))
}

pub(super) fn adopt(app: &App, request: Request) -> Answer {
    check_sound(app)?;
    let _writing = locked(&app.writing);
    let (kinds, census) = kinds(app, request.topic.as_deref());
    if kinds.is_empty() {
        return Err(Error::new("every topic has a policy already", ""));
    }
    let mut files = Vec::new();
    for kind in &kinds {
        let filters = Vec::from_iter(kind.filters.iter().map(|share| share.filter.clone()));
        let same = app
            .project()
            .project
            .policies
            .iter()
            .find(|file| kind.is_ready && ids_of(file).contains(&kind.id))
            .cloned();
        match same {
            // The project has this product's policy, for other topics.
            Some(file) if app.folder.widen_policy(&file.reference, &filters)? => {
                files.push(super::overview::label_of(app, &file))
            }
            Some(file) => {
                let label = super::overview::label_of(app, &file);
                let help = format!("add {} to its `topic`", filters.join(" and "));
                return Err(Error::new(
                    format!("the project has {label} already, for other topics"),
                    help,
                ));
            }
            None => files
                .push(spelled(&app.folder.add_kind(kind, |path| documents::is_listed(app, path))?)),
        }
    }
    app.folder.keep_births(&census.births())?;
    if kinds.iter().any(|kind| !kind.unborn_nodes.is_empty()) {
        app.folder.offer_rebirth()?;
    }
    Ok(json!({"files": files, "warning": documents::settle(app, false)?}))
}
