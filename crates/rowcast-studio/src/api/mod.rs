//! What the page asks, a file for each view. A request and its answer are JSON.
//!
//! A fault of the user's is an answer like any other, `{"error": …}`, since the page shows it as one.

mod chart;
mod data;
mod documents;
mod messages;
mod overview;
mod preview;
mod rejects;
mod samples;
mod service;
mod suggestions;
mod topics;
mod units;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use rowcast::text::without_passwords;
use rowcast_io::Error;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::app::App;

/// The page sends no more of a dropped file.
const BODY_BYTES: usize = 17 << 20;

type Answer = Result<Value, Error>;

/// A request that says nothing.
#[derive(serde::Deserialize)]
struct Nothing {}

fn capitalised(text: &str) -> String {
    let stop = if text.ends_with('?') { "" } else { "." };
    let mut chars = text.trim_end_matches('.').chars();
    chars
        .next()
        .map(|first| format!("{}{}{stop}", first.to_uppercase(), chars.as_str()))
        .unwrap_or_default()
}

/// The cause and the fix, for the page.
pub fn sentence(error: &Error) -> String {
    let parts = [error.to_string().as_str(), error.help().unwrap_or_default()].map(capitalised);
    without_passwords(parts.join(" ").trim_end()).into_owned()
}

/// Does some work where it may block.
async fn answer(work: impl FnOnce() -> Answer + Send + 'static) -> Json<Value> {
    let failed = |_| {
        Err(Error::new(
            "the studio has failed at this",
            "its terminal says more; please report that",
        ))
    };
    let answer = tokio::task::spawn_blocking(work).await.unwrap_or_else(failed);
    Json(answer.unwrap_or_else(|error| json!({"error": sentence(&error)})))
}

fn call<R: DeserializeOwned + Send + 'static>(
    handler: fn(&App, R) -> Answer,
) -> MethodRouter<Arc<App>> {
    post(async move |State(app): State<Arc<App>>, Json(request): Json<R>| {
        answer(move || handler(&app, request)).await
    })
}

pub fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/overview", call(overview::overview))
        .route("/connect", call(overview::connect))
        .route("/topics", call(topics::rows))
        .route("/topic", call(messages::of_topic))
        .route("/add-messages", post(messages::add))
        .route("/suggest", call(suggestions::suggest))
        .route("/adopt", call(suggestions::adopt))
        .route("/open", call(documents::open))
        .route("/save", call(documents::save))
        .route("/samples", call(samples::take))
        .route("/sample", call(samples::one))
        .route("/preview", call(preview::preview))
        .route("/origin", call(preview::origin))
        .route("/complete", call(preview::complete))
        .route("/change", call(preview::change))
        .route("/tables", call(data::tables))
        .route("/rows", call(data::rows))
        .route("/sql", call(data::sql))
        .route("/csv", get(data::csv))
        .route("/chart", call(chart::chart))
        .route("/rejects", call(rejects::groups))
        .route("/mend", call(rejects::mend))
        .route("/replay", call(rejects::replay))
        .route("/service", call(service::status))
        .route("/start", call(service::start))
        .route("/stop", call(service::stop))
        .route("/load", call(service::load))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
}
