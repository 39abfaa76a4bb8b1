//! What every view shows of the project and its broker.

use std::path::Path;

use rowcast::edit;
use rowcast_io::Error;
use serde_json::{Value, json};

use super::{Answer, Nothing, sentence};
use crate::app::App;
use crate::folder::spelled;
use crate::{Login, PolicyFile, locked};

pub(super) fn ids_of(file: &PolicyFile) -> Vec<String> {
    let forms = edit::text_of(&file.bytes).and_then(|text| edit::forms(&text));
    forms.into_iter().flatten().map(|form| form.id).collect()
}

/// Its path in the project, or else its name.
pub(super) fn label_of(app: &App, file: &PolicyFile) -> String {
    app.folder
        .relative(Path::new(&file.name))
        .map_or_else(|| file.name.clone(), |path| spelled(&path))
}

fn description(text: &str) -> Option<String> {
    let whole: Value = serde_json::from_str(text).ok()?;
    Some(whole.get(0).unwrap_or(&whole)["mapping"]["description"].as_str()?.to_owned())
}

pub(super) fn overview(app: &App, _: Nothing) -> Answer {
    let loaded = app.project();
    let policy = |file: &PolicyFile| json!({"name": label_of(app, file), "ids": ids_of(file), "isBroken": loaded.broken.contains(&file.name)});
    let broker = {
        let link = locked(&app.link);
        let listener = link.lookout.as_ref().map(|lookout| &lookout.listener);
        let retried = listener
            .and_then(|it| it.failure())
            .map(|cause| sentence(&Error::new(cause, "it is tried again")));
        link.address.as_ref().map(|address| {
            json!({
                "address": address,
                "isConnected": listener.is_some_and(|it| it.is_connected()),
                "failure": link.refusal.as_ref().map(sentence).or(retried),
            })
        })
    };
    let ready = app
        .host
        .ready_policies()
        .iter()
        .map(|it| json!({"id": it.id, "description": description(it.text)}));
    Ok(json!({
        "folder": app.folder.root().to_string_lossy(),
        "problem": loaded.problem,
        "policies": Value::from_iter(loaded.project.policies.iter().map(policy)),
        "broker": broker,
        "topics": locked(&app.feed).topics.len(),
        "hasInputs": !app.host.inputs().0.is_empty(),
        "isStoring": app.storing.is_running(),
        "ready": Value::from_iter(ready),
        "types": edit::type_names(),
    }))
}

pub(super) fn connect(app: &App, login: Login) -> Answer {
    if app.storing.is_running() {
        return Err(Error::new(
            "the studio is storing from its broker",
            "stop that first, under Service",
        ));
    }
    let mut choices = app.choices();
    choices.login = Some(Login { url: login.url.trim().to_owned(), ..login });
    let broker = app.host.project(&choices)?.broker;
    let (broker, filters) = broker
        .ok_or_else(|| Error::new("there is no address", "type one, such as mqtt://localhost"))?;
    app.look_at(broker, &filters)?;
    *locked(&app.choices) = choices;
    app.reread();
    Ok(json!({}))
}
