//! An HTTP server whose requests are messages.

mod body;
mod server;

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use rowcast::Reject;
use rowcast::schema::destination;
use rowcast::text::shorten;
use serde_json::json;
use tokio::sync::{Semaphore, oneshot};

pub(crate) use server::answer;

use super::{Form, Message, Outlet, Parcel, Receipt, Routing, Verdict, now};
use crate::error::Result;

/// What all bodies in flight may take, beside one of the largest size.
const BUDGET_BYTES: usize = 16 << 20;

/// Where and how requests are taken.
pub struct Http {
    /// It is bound already.
    pub listener: TcpListener,
    /// What a request must bear.
    pub token: Option<String>,
    /// Whether `dbms` and `table` headers are heeded.
    pub allows_routing: bool,
}

struct Intake {
    token: Option<String>,
    allows_routing: bool,
    outlet: Outlet,
    room: Arc<Semaphore>,
}

/// A request of which nothing is stored: its status, the cause and the fix.
struct Refusal(StatusCode, String, &'static str);

impl Refusal {
    fn bad(message: impl Into<String>, help: &'static str) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into(), help)
    }

    fn busy() -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            "the request cannot be stored now".to_owned(),
            "send it again",
        )
    }
}

fn reply(status: StatusCode, body: String) -> Response {
    let mut response = (status, body + "\n").into_response();
    let more = match status {
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST, PUT")),
        _ => None,
    };
    for (name, value) in more.into_iter().chain([(CONTENT_TYPE, "application/json")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Http {
    /// Ends when the service has stopped, and its requests are answered.
    pub(crate) async fn run(self, outlet: Outlet) -> Result<()> {
        let Self { listener, token, allows_routing } = self;
        let (room, is_stopping) = (
            Arc::new(Semaphore::new(BUDGET_BYTES + outlet.max_message_bytes)),
            outlet.is_stopping.clone(),
        );
        let intake = Arc::new(Intake { token, allows_routing, outlet, room });
        answer(listener, Router::new().fallback(take).with_state(intake), is_stopping).await
    }
}

async fn take(State(intake): State<Arc<Intake>>, request: Request) -> Response {
    match intake.admit(request).await {
        Ok(Verdict { tally, reasons }) => {
            let broken = tally.rejects.get("invalid-json").copied().unwrap_or(0);
            let has_json = broken < tally.messages || tally.rows > 0;
            let reason = |reject: &Reject| json!({"code": reject.code(), "message": reject.message(), "help": reject.help(), "policy": reject.policy(), "field": reject.field()});
            let (skipped, rejected) = (tally.skips.total(), tally.rejected());
            let mut body = format!(
                r#"{{"messages":{},"rows":{},"skipped":{skipped},"rejected":{rejected}"#,
                tally.messages, tally.rows
            );
            if !reasons.is_empty() {
                body += &format!(
                    r#","reasons":{}"#,
                    reasons.iter().map(reason).collect::<serde_json::Value>()
                );
            }
            reply(if has_json { StatusCode::OK } else { StatusCode::BAD_REQUEST }, body + "}")
        }
        Err(Refusal(status, error, help)) => {
            intake.outlet.metrics.refused(status.as_u16());
            reply(status, json!({"error": error, "help": help}).to_string())
        }
    }
}

/// Takes as long whatever the first difference is.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && std::hint::black_box(a.iter().zip(b).fold(0, |sum, (a, b)| sum | (a ^ b))) == 0
}

fn header(head: &Parts, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into_owned())
        .filter(|text| !text.is_empty())
}

/// Of AnyLog's `data where topic = NAME`, or `data topic=NAME`.
fn commanded(command: &str) -> Option<&str> {
    let after =
        |(at, word): (usize, &str)| command[at + word.len()..].trim_start().strip_prefix('=');
    let value = command
        .match_indices("topic")
        .find_map(after)
        .filter(|_| command.starts_with("data"))?
        .trim_start();
    match value.strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(&value[..1]).next(),
        None => value.split_whitespace().next(),
    }
}

fn topic(head: &Parts) -> Option<String> {
    let of_command = || Some(commanded(&header(head, "command")?)?.to_owned());
    let of_path = || {
        Some(
            percent_encoding::percent_decode_str(head.uri.path().strip_prefix('/')?)
                .decode_utf8_lossy()
                .into_owned(),
        )
    };
    header(head, "topic").or_else(of_command).or_else(of_path).filter(|topic| !topic.is_empty())
}

impl Intake {
    fn check(&self, head: &Parts) -> std::result::Result<Routing, Refusal> {
        let given =
            head.headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .map(|(_, token)| token.trim_ascii());
        if self
            .token
            .as_ref()
            .is_some_and(|token| !given.is_some_and(|given| is_same(given, token.as_bytes())))
        {
            let help = "send the header `Authorization: Bearer TOKEN`";
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong".to_owned(),
                help,
            ));
        }
        if !matches!(head.method, Method::POST | Method::PUT) {
            return Err(Refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "this address only takes messages".to_owned(),
                "use POST or PUT",
            ));
        }
        let routed = |name: &str| match header(head, name) {
            Some(_) if !self.allows_routing => Err(Refusal::bad(
                format!("the header `{name}` is not allowed"),
                "leave it out, or start the service with --allow-routing-headers",
            )),
            Some(text) => destination(&text).map(Some).map_err(|why| {
                Refusal::bad(
                    format!("the header `{name}` is \"{}\", which {why}", shorten(&text)),
                    "give another name",
                )
            }),
            None => Ok(None),
        };
        Ok([routed("dbms")?, routed("table")?])
    }

    async fn admit(&self, request: Request) -> std::result::Result<Verdict, Refusal> {
        let (head, body) = request.into_parts();
        let (routing, bytes, _room) =
            body::read(&head, body, self.check(&head), &self.room, self.outlet.max_message_bytes)
                .await?;
        let message = Message {
            form: Form::Body,
            bytes,
            topic: topic(&head),
            received: now(),
            routing,
            place: None,
        };
        let (reply, verdict) = oneshot::channel();
        self.outlet.send(Parcel { messages: vec![message], receipt: Receipt::Reply(reply), _room });
        verdict.await.map_err(|_| Refusal::busy())
    }
}
