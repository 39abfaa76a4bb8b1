//! An HTTP server whose requests are messages.

mod body;
mod encoding;
mod influx;
mod server;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};

use prometheus_client::encoding::prometheus_text;
use rowcast::decode::{self, Format, Label};
use rowcast::schema::destination;
use rowcast::text::shorten;
use rowcast::{Code, Plan, Reject};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};
use twox_hash::{XxHash3_64, XxHash3_128};

use influx::Call;
use server::Handler;
pub(crate) use server::answer;

use super::HTTP;
use super::inbox::{Outlet, Sender};
use crate::model::{Answer, Content, Message, Receipt, Result, Routing, Tag};
use crate::system::metrics::Metrics;
use crate::system::{locked, now};

/// What all bodies in flight may take, beside one of the largest size.
const BUDGET_BYTES: usize = 16 << 20;

/// How many rejects a reply describes.
const REASONS: usize = 5;

/// Where and how requests are taken.
pub struct Http {
    /// It is bound already.
    pub listener: TcpListener,
    /// What a request must bear.
    pub token: Option<String>,
    /// Whether `dbms` and `table` headers are heeded.
    pub allows_routing: bool,
}

/// What it takes to tell how a body is written.
pub(crate) struct Formats {
    /// Gives the plan that is running now.
    pub plan: Box<dyn Fn() -> Plan + Send + Sync>,
    /// It comes before a request's `Content-Type`.
    pub assumed: Option<Format>,
}

struct Intake {
    formats: Formats,
    token: Option<String>,
    allows_routing: bool,
    outlet: Outlet,
    budget: Arc<Semaphore>,
}

/// A request of which nothing is stored: its status, the cause and the fix.
struct Refusal(StatusCode, String, &'static str);

impl Refusal {
    fn bad(message: impl Into<String>, help: &'static str) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into(), help)
    }

    fn counted(self, metrics: &Metrics) -> Answer {
        let Self(status, error, help) = self;
        metrics.http_refusals.get_or_create(&vec![("status", status.as_u16().to_string())]).inc();
        (status.as_u16(), json!({"error": error, "help": help}).to_string().into())
    }

    fn busy() -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            "the request cannot be stored now".to_owned(),
            "send it again",
        )
    }
}

fn reply((status, body): Answer) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::OK);
    let mut response = Response::new([&body, "\n"].concat().into());
    *response.status_mut() = status;
    let mut set =
        |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(CONTENT_TYPE, "application/json");
    match status {
        StatusCode::SERVICE_UNAVAILABLE => set(RETRY_AFTER, "1"),
        StatusCode::UNAUTHORIZED => set(WWW_AUTHENTICATE, "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => set(ALLOW, "POST, PUT"),
        _ => {}
    }
    response
}

impl Http {
    /// Ends when the service has stopped, and its requests are answered.
    pub(crate) async fn run(self, outlet: Outlet, formats: Formats) -> Result<()> {
        let Self { listener, token, allows_routing } = self;
        let budget = Arc::new(Semaphore::new(BUDGET_BYTES + outlet.max_message_bytes));
        let is_stopping = outlet.is_stopping.clone();
        let intake = Arc::new(Intake { formats, token, allows_routing, outlet, budget });
        answer(listener, intake, is_stopping).await
    }
}

impl Handler for Intake {
    async fn respond(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let mut call = Call::of(&head);
        let metrics = &self.outlet.metrics;
        if let Some(response) = call.and_then(|call| call.probe(|| metrics.problems())) {
            return response;
        }
        let answer = self
            .admit(&head, body, &mut call)
            .await
            .unwrap_or_else(|refusal| refusal.counted(metrics));
        match call {
            Some(call) => call.respond(answer),
            None => reply(answer),
        }
    }
}

pub(crate) fn key_is_taken(metrics: &Metrics) -> Answer {
    let message = "this Idempotency-Key came before, with another body or topic".to_owned();
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, message, "give each request a key of its own")
        .counted(metrics)
}

pub(crate) fn answer_to(receipt: &Receipt) -> Answer {
    let Receipt { messages, rows, skipped, rejects, unreadable, .. } = receipt;
    let rejected = rejects.len() as u64 + unreadable.saturating_sub(1);
    let mut body = format!(
        r#"{{"messages":{messages},"rows":{rows},"skipped":{skipped},"rejected":{rejected}"#
    );
    let is_undecoded = |reject: &&Reject| reject.code() == Code::InvalidPayload.as_str();
    if rejected > 0 {
        let reason = |reject: &Reject| {
            json!({
                "code": reject.code(), "message": reject.message(), "help": reject.help(),
                "policy": reject.policy(), "field": reject.field(),
            })
        };
        let others = rejects.iter().filter(|reject| !is_undecoded(reject));
        let first = rejects.iter().filter(is_undecoded).chain(others).take(REASONS);
        let reasons: serde_json::Value = first.map(reason).collect();
        body += &format!(r#","reasons":{reasons}"#);
    }
    let undecoded = rejects.iter().filter(is_undecoded).filter(|it| it.policy().is_none()).count();
    let is_read = *unreadable.max(&(undecoded as u64)) < *messages || *rows > 0;
    let status = if is_read { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    (status.as_u16(), (body + "}").into())
}

impl Handler for Metrics {
    async fn respond(&self, request: Request) -> Response {
        match request.uri().path() {
            "/metrics" => {
                ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], self.text()).into_response()
            }
            "/healthz" => match self.problems() {
                none if none.is_empty() => "ok\n".into_response(),
                problems => (StatusCode::SERVICE_UNAVAILABLE, problems).into_response(),
            },
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}

fn header(head: &Parts, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into_owned())
        .filter(|text| !text.is_empty())
}

/// A browser names a page's site in `Origin`. A site can have its own name lead here, so only an address
/// shows that it is this service.
fn is_from_a_web_page(head: &Parts) -> bool {
    let Some(origin) = header(head, "origin") else { return false };
    let host = header(head, "host").unwrap_or_default();
    let is_address =
        host.parse::<SocketAddr>().is_ok() || host.split(':').next() == Some("localhost");
    !is_address || origin != format!("http://{host}")
}

/// Clients write it bare or, as its draft standard says, in quotes.
fn idempotency_key(head: &Parts) -> Option<&[u8]> {
    let key = head.headers.get("idempotency-key")?.as_bytes();
    let unquoted = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\""));
    Some(unquoted.unwrap_or(key)).filter(|key| !key.is_empty())
}

/// Of AnyLog's `data where topic = NAME`, or `data topic=NAME`.
fn topic_of_command(command: &str) -> Option<&str> {
    let after = |(at, key): (usize, &str)| command[at + key.len()..].trim_start().strip_prefix('=');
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
    let of_command = || Some(topic_of_command(&header(head, "command")?)?.to_owned());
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
    fn check(&self, head: &Parts, call: Option<Call>) -> std::result::Result<Routing, Refusal> {
        let given =
            head.headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let given = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .map(|(_, token)| token.trim_ascii());
        let is_same = |given: &[u8], token: &str| bool::from(given.ct_eq(token.as_bytes()));
        if let Some(token) = &self.token
            && !given.is_some_and(|given| is_same(given, token))
            && !call.is_some_and(|_| {
                influx::secrets(head).any(|given| is_same(given.as_bytes(), token))
            })
        {
            let help = "send the header `Authorization: Bearer TOKEN`";
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong".to_owned(),
                help,
            ));
        }
        if self.token.is_none() && is_from_a_web_page(head) {
            let help = "if a web page is to send messages, give the service a token, and put a proxy before it";
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "the request is from another site's web page".to_owned(),
                help,
            ));
        }
        if !matches!(head.method, Method::POST | Method::PUT) && call != Some(Call::Query) {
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
            Some(text) => destination(&text).map(|_| Some(text.clone())).map_err(|why| {
                Refusal::bad(
                    format!("the header `{name}` is \"{}\", which {why}", shorten(&text)),
                    "give another name",
                )
            }),
            None => Ok(None),
        };
        Ok(Routing { dbms: routed("dbms")?, table: routed("table")? })
    }

    /// A `call` that proves to be none becomes `None`.
    async fn admit(
        &self,
        head: &Parts,
        body: Body,
        call: &mut Option<Call>,
    ) -> std::result::Result<Answer, Refusal> {
        let write = call.filter(|call| matches!(call, Call::Write(_)));
        let (label, topic) = match write {
            Some(write) => (Call::label(head), write.topic(head).filter(|topic| !topic.is_empty())),
            None => {
                let stated =
                    || Label::of_media_type(&header(head, "content-type").unwrap_or_default());
                (Ok(self.formats.assumed.map_or_else(stated, Label::from)), topic(head))
            }
        };
        let is_binary = {
            let plan = (self.formats.plan)();
            let label = label.as_ref().cloned().unwrap_or_default();
            let topic = topic.clone();
            move |start: &[u8]| decode::is_binary(&plan, &label, topic.as_deref(), start)
        };
        let allowed = self.check(head, *call).and_then(|routing| Ok((routing, label?)));
        let limit = self.outlet.max_message_bytes;
        let ((routing, label), bytes, permit) =
            body::read(head, body, allowed, is_binary, &self.budget, limit).await?;
        if call.take_if(|call| *call == Call::Query).is_some()
            && let Some(answer) = Call::query(head, &bytes)
        {
            *call = Some(Call::Query);
            return answer;
        }
        // A key that is used again for another topic or table is as wrong as for another body.
        let content_hash = || {
            let texts = [&topic, &routing.dbms, &routing.table]
                .map(|text| text.as_deref().unwrap_or_default().as_bytes());
            texts.into_iter().fold(XxHash3_64::oneshot(&bytes), |hash, text| {
                XxHash3_64::oneshot_with_seed(hash, text)
            })
        };
        let tag = match idempotency_key(head) {
            Some(key) => Some(Tag::Request {
                key: XxHash3_128::oneshot(key),
                body: content_hash(),
                answer: None,
            }),
            // InfluxDB overwrites, so its clients send such a write again whenever they are in doubt.
            None if write.is_some() && decode::has_all_timestamps(&bytes) => {
                let body =
                    XxHash3_64::oneshot_with_seed(content_hash(), label.to_string().as_bytes());
                Some(Tag::Request {
                    key: XxHash3_128::oneshot_with_seed(body, &bytes),
                    body,
                    answer: None,
                })
            }
            None => None,
        };
        let receipt = Arc::new(Mutex::default());
        let message = Message {
            tag,
            topic: topic.map(Into::into),
            routing,
            reply: Some(Arc::clone(&receipt)),
            ..Message::new(&HTTP.into(), Content::Body(label), bytes, now())
        };
        let (sender, stored) = oneshot::channel();
        self.outlet.send(vec![message], Sender::Request(sender), permit);
        stored.await.map_err(|_| Refusal::busy())?;
        let receipt = std::mem::take(&mut *locked(&receipt));
        if receipt.is_too_large {
            let cause = "the rows and rejects of the request would take too much memory".to_owned();
            return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, cause, body::SEND_LESS));
        }
        Ok(receipt.answer.clone().unwrap_or_else(|| answer_to(&receipt)))
    }
}
