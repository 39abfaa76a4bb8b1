//! One topic's messages, and those that are pasted or dropped.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use rowcast::decode::{Format, Recorded, Viewer};
use rowcast::text::shorten_to;
use rowcast::{Context, edit};
use rowcast_io::Error;
use rowcast_io::input::Input;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, answer};
use crate::app::App;
use crate::{fates, feed, locked};

const SHOWN_MESSAGES: usize = 20;
const SHOWN_DOCUMENTS: usize = 20;
const SHOWN_BYTES: usize = 4000;

/// A viewer that knows the names of Sparkplug's aliases.
pub(super) fn viewer(births: &[Arc<Recorded>]) -> Viewer {
    let mut viewer = Viewer::default();
    births.iter().for_each(|birth| viewer.view(birth, |_| {}));
    viewer
}

/// A message as it came, and as a tree for each of its documents.
pub(super) fn shown(message: &Recorded, viewer: &mut Viewer) -> Value {
    let mut trees = Vec::new();
    let mut fault = None;
    viewer.view(message, |document| {
        if trees.len() < SHOWN_DOCUMENTS {
            match document.and_then(|it| edit::trees(&it.typed())) {
                Ok(more) => trees.extend(more),
                Err(reject) => _ = fault.get_or_insert(reject.message().to_owned()),
            }
        }
    });
    let start = &message.payload[..message.payload.len().min(SHOWN_BYTES)];
    let format = message.format();
    let is_binary =
        matches!(format, Format::Bytes | Format::Cbor | Format::Msgpack | Format::Sparkplug)
            && !start.starts_with(b"{");
    let raw = match is_binary {
        true => Vec::from_iter(start.iter().map(|byte| format!("{byte:02x}"))).join(" "),
        false => String::from_utf8_lossy(start).into_owned(),
    };
    json!({
        "topic": message.topic.as_deref(),
        "received": message.received.as_micros() / 1000,
        "format": format.to_string(),
        "bytes": message.payload.len(),
        "raw": raw,
        "trees": trees,
        "fault": fault,
    })
}

#[derive(Deserialize)]
pub(super) struct TopicRequest {
    name: String,
}

pub(super) fn of_topic(app: &App, request: TopicRequest) -> Answer {
    fates::refresh(app, &app.project(), |name| name == request.name);
    let feed = locked(&app.feed);
    let topic = feed.topics.get(request.name.as_str()).ok_or_else(|| {
        Error::new(
            format!("nothing has come on `{}`", shorten_to(&request.name, 80)),
            "choose another topic",
        )
    })?;
    let recent: Vec<_> = topic.recent.iter().rev().take(SHOWN_MESSAGES).cloned().collect();
    let fate = topic.fate.as_ref().map(|(.., fate)| Arc::clone(fate)).unwrap_or_default();
    let (count, rate, births) = (topic.count, topic.rate(feed::now()), feed.births());
    drop(feed);
    let mut viewer = viewer(&births);
    Ok(json!({
        "count": count,
        "rate": rate,
        "isTaken": fate.is_taken(),
        "policies": fate.policies,
        "reject": fate.reject,
        "messages": Value::from_iter(recent.iter().map(|message| shown(message, &mut viewer))),
    }))
}

#[derive(Deserialize)]
pub(super) struct Origin {
    /// That of the file, whose extension may say its format. With none, the text was pasted.
    name: Option<String>,
    topic: Option<String>,
}

pub(super) async fn add(
    State(app): State<Arc<App>>,
    Query(origin): Query<Origin>,
    body: Bytes,
) -> Json<Value> {
    answer(move || add_body(&app, origin, &body)).await
}

fn add_body(app: &App, origin: Origin, body: &[u8]) -> Answer {
    let name = origin.name.as_deref().unwrap_or("Pasted");
    let mut reading = rowcast_io::input::Reading::default();
    reading.topic = origin.topic.filter(|topic| !topic.is_empty());
    // Files are read from disk, with their compression, their encoding and their records.
    let endings = name
        .rsplitn(3, '.')
        .take(name.matches('.').count().min(2))
        .filter(|it| it.chars().all(char::is_alphanumeric));
    let suffix = endings
        .take_while(|it| it.len() <= 8)
        .fold(String::new(), |suffix, ending| format!(".{ending}{suffix}"));
    let failed = |error| Error::io("write in", app.folder.root(), error);
    let copy = tempfile::Builder::new()
        .prefix(".rowcast-")
        .suffix(&suffix)
        .tempfile_in(app.folder.root())
        .map_err(failed)?;
    std::fs::write(&copy, body).map_err(failed)?;
    let inputs = Input::list(&[copy.path().to_owned()], &[])?;
    let read = inputs.first().map_or(Ok(Vec::new()), |input| feed::read(input, &reading));
    let is_word = origin.name.is_none()
        && !body.trim_ascii_start().starts_with(b"{")
        && !body.trim_ascii().contains(&b'\n');
    let messages = match read {
        // As a broker would carry it.
        _ if is_word && !body.trim_ascii().is_empty() => {
            let context = Context::at(feed::now());
            let context =
                reading.topic.as_deref().map_or(context, |topic| context.with_topic(topic));
            vec![Arc::new(Recorded::of(body.trim_ascii(), Format::Mqtt.into(), &context))]
        }
        other => other?,
    };
    let mut feed = locked(&app.feed);
    let first = messages.first().ok_or_else(|| {
        Error::new("there is no message in it", "give JSON, CSV, line protocol or a recording")
    })?;
    let shown = first.topic.as_deref().map_or_else(|| name.replace('/', " "), str::to_owned);
    let count = messages.len();
    messages.into_iter().for_each(|message| feed.add(message, Some(name)));
    Ok(json!({"name": shown, "count": count}))
}
