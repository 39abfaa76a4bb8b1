//! What InfluxDB's clients ask of a server, so that they need only another address.

use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rowcast::Code;
use rowcast::decode::{Format, Label, Precision};
use rowcast::text::shorten;
use serde_json::{Value, json};

use super::{Refusal, header, reply};
use crate::model::Answer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// With the version of the API.
    Write(u8),
    Query,
    Ping,
    Health,
}

fn value_in(form: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn parameter(head: &Parts, name: &str) -> Option<String> {
    value_in(head.uri.query()?.as_bytes(), name)
}

/// The secrets that a request bears in the ways that InfluxDB takes, beside `Bearer`.
pub(super) fn secrets(head: &Parts) -> impl Iterator<Item = String> {
    let authorization = header(head, "authorization").unwrap_or_default();
    let (scheme, given) = authorization.split_once(' ').unwrap_or_default();
    let token = scheme.eq_ignore_ascii_case("token").then(|| given.trim().to_owned());
    let basic = scheme.eq_ignore_ascii_case("basic").then(|| STANDARD.decode(given.trim()).ok());
    let pair = basic.flatten().and_then(|pair| String::from_utf8(pair).ok()).or(token.clone());
    let password = pair.and_then(|pair| Some(pair.split_once(':')?.1.to_owned()));
    token.into_iter().chain(password).chain(parameter(head, "p"))
}

impl Call {
    /// A POST with none of InfluxDB's parameters is a message like any other, and its path the topic.
    pub fn of(head: &Parts) -> Option<Self> {
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        let is_form = || header(head, "content-type").is_some_and(|it| it.contains("urlencoded"));
        match head.uri.path() {
            "/write" => parameter(head, "db").map(|_| Self::Write(1)),
            "/api/v2/write" => parameter(head, "bucket").map(|_| Self::Write(2)),
            "/query" if reads || is_form() || parameter(head, "q").is_some() => Some(Self::Query),
            "/ping" if reads => Some(Self::Ping),
            "/health" if reads => Some(Self::Health),
            _ => None,
        }
    }

    /// The topic of a write.
    pub fn topic(self, head: &Parts) -> Option<String> {
        parameter(head, if self == Self::Write(1) { "db" } else { "bucket" })
    }

    pub fn label(head: &Parts) -> Result<Label, Refusal> {
        let name = parameter(head, "precision").filter(|name| !name.is_empty());
        let name = name.as_deref().unwrap_or("ns");
        let Some((_, precision)) = Precision::NAMED.iter().find(|(known, _)| *known == name) else {
            let cause = format!("the precision `{}` is not known", shorten(name));
            return Err(Refusal::bad(cause, "use ns, us, ms or s"));
        };
        let mut label = Label::from(Format::Influx);
        label.precision = Some(*precision);
        Ok(label)
    }

    /// The answer to a query. `None` if the request has none, and so is a message.
    pub fn query(head: &Parts, body: &[u8]) -> Option<Result<Answer, Refusal>> {
        let in_body =
            || value_in(body, "q").filter(|_| !body.starts_with(b"{") && !body.starts_with(b"["));
        let query = parameter(head, "q").or_else(in_body);
        let query = query.or((head.method != Method::POST).then(String::new))?.to_ascii_lowercase();
        Some(match query.split_whitespace().take(2).eq(["create", "database"]) {
            true => Ok((200, r#"{"results":[{"statement_id":0}]}"#.into())),
            false => Err(Refusal::bad(
                "this service answers no query but CREATE DATABASE",
                "query its destination",
            )),
        })
    }

    /// The response to a call that needs no token and has no body.
    pub fn probe(self, problems: impl FnOnce() -> String) -> Option<Response> {
        Some(signed(match self {
            Self::Ping => StatusCode::NO_CONTENT.into_response(),
            Self::Health => {
                let (status, word) =
                    if problems().is_empty() { (200, "pass") } else { (503, "fail") };
                let body =
                    json!({"name": "rowcast", "status": word, "checks": [], "version": VERSION});
                reply((status, body.to_string().into()))
            }
            Self::Write(_) | Self::Query => return None,
        }))
    }

    /// An answer in InfluxDB's shape. A line that cannot be read is an error, though the others are
    /// stored. A row that its policy rejects is none, since the store keeps it.
    pub fn respond(self, (status, body): Answer) -> Response {
        let is_invalid = |reason: &&Value| reason["code"] == Code::InvalidPayload.as_str();
        if status == 200 && self == Self::Query {
            return signed(reply((status, body)));
        }
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut reasons = answer["reasons"].as_array().into_iter().flatten();
        let (status, message) = match reasons.find(|reason| is_invalid(reason) || status != 200) {
            Some(reason) => {
                let extent = if status == 200 { "partial write: " } else { "" };
                (400, format!("{extent}unable to parse: {}", text(&reason["message"])))
            }
            None if status == 200 => return signed(StatusCode::NO_CONTENT.into_response()),
            None => (status, format!("{}; {}", text(&answer["error"]), text(&answer["help"]))),
        };
        let code = match status {
            401 => "unauthorized",
            403 => "forbidden",
            405 => "method not allowed",
            413 => "request too large",
            415 => "unsupported media type",
            422 => "unprocessable entity",
            503 => "unavailable",
            _ => "invalid",
        };
        let body = match self {
            Self::Write(2) => json!({"code": code, "message": message}),
            _ => json!({"error": message}),
        };
        signed(reply((status, body.to_string().into())))
    }
}

const VERSION: &str = concat!("rowcast-", env!("CARGO_PKG_VERSION"));

/// Clients read the version to know that they have reached a server.
fn signed(mut response: Response) -> Response {
    for (name, value) in [("x-influxdb-version", VERSION), ("x-influxdb-build", "OSS")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
