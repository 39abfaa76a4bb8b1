//! Lets in only the page that was opened at the printed address.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // The address holds the token.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

/// The token is the first part of every path, so the page's own files and requests carry it with no cookie.
pub struct Guard {
    pub token: String,
}

/// With any port, since a tunnel may bring the page to another.
fn is_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].contains(&name)
}

impl Guard {
    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let text =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        if !is_loopback(host) {
            Some("The studio answers only at 127.0.0.1 or localhost.\n")
        } else if text(header::ORIGIN)
            .is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
        {
            Some("The studio answers only its own page.\n")
        } else if !bool::from(token.as_bytes().ct_eq(self.token.as_bytes())) {
            Some("This address lacks the token. Open the one that `rowcast studio` has printed.\n")
        } else {
            None
        }
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
